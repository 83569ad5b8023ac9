"""Tables and plots from run folders. Needs no torch."""
