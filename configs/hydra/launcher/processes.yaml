# Runs each job in processes of its own, spread over the GPUs of this machine.
_target_: hydra_plugins.wrn_train_sweeps.Processes
