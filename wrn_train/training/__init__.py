"""The step, the loop and the machinery that makes them fast."""
