"""Typed settings and their validation. Needs neither torch nor Hydra."""
