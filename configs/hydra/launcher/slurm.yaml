# Needs the slurm extra. Add your site's hydra.launcher.partition and hydra.launcher.account.
defaults:
  - submitit_slurm

gpus_per_node: ${devices}
cpus_per_task: ${per_device:8}
mem_gb: ${per_device:32}
timeout_min: 720
signal_delay_s: 180  # time to save before the limit
max_num_timeout: 100  # a job that reaches its limit is requeued this often
