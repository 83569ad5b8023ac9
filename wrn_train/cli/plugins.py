"""Making a class of this package known to Hydra as a sweeper or launcher."""

from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.plugins.plugin import Plugin


def register_plugin(kind: type[Plugin], group: str, name: str, **options: Any) -> None:
    # Hydra accepts only classes that name hydra_plugins as their home. A real package of that name
    # would not be found in an editable install.
    door = type(kind.__name__, (kind,), {"__module__": "hydra_plugins.wrn_train"})
    Plugins.instance().register(door)
    node = {"_target_": f"{door.__module__}.{door.__name__}", **options}
    ConfigStore.instance().store(group=group, name=name, node=node, provider="wrn-train")
