# `settings` declares every key as null, which means: as the recipe or the default has it.
# Without model= and data=, a run is wrn28_10 on cifar10; without recipe=, the model names its own.
defaults:
  - settings
  - _self_
  - model: null
  - data: null
  - recipe: null
  - experiment: null
  - override hydra/sweeper: tables
  - override hydra/launcher: processes
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# Spelled out because Hydra's own settings refer to them.
devices: 1
run:
  root: runs

hydra:
  # A run names its own folder, so Hydra is kept from making one.
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${run.root}/sweeps/${now:%Y-%m-%d_%H-%M-%S}
    subdir: .
  job:
    name: wrn-train
    chdir: false
