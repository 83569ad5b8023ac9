"""A file per command, and Hydra's set-up."""
