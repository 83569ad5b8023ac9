# Checks every job of a grid or a table, and launches those that are not finished.
_target_: hydra_plugins.wrn_train_sweeps.Tables
params: null
