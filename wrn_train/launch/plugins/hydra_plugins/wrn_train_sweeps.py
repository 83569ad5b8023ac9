"""Hydra accepts only plugins that are defined under the namespace hydra_plugins."""

from hydra.core.config_store import ConfigStore

from wrn_train.launch.launcher import ProcessLauncher
from wrn_train.launch.sweeper import TableSweeper


class Processes(ProcessLauncher):
    pass


class Tables(TableSweeper):
    pass


ConfigStore.instance().store("processes", {"_target_": f"{__name__}.Processes"}, "hydra/launcher")
ConfigStore.instance().store("tables", {"_target_": f"{__name__}.Tables", "params": None}, "hydra/sweeper")
