"""The trainer, the parts that it is given, and what surrounds it in a run."""
