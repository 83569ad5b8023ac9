"""From a command to processes: composing configs, sweeps, tables into jobs, and Slurm."""
