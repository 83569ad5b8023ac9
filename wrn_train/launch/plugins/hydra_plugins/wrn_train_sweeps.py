"""Hydra accepts only launchers and sweepers that are defined under the namespace hydra_plugins."""

from wrn_train.launch.launcher import ProcessLauncher
from wrn_train.launch.sweeper import TableSweeper


class Processes(ProcessLauncher):
    """hydra/launcher=processes"""


class Tables(TableSweeper):
    """hydra/sweeper=tables"""
