"""Data sets on disk, and their way to the network."""
