"""Train Wide Residual Networks and PyramidNets as their papers did."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wrn_train.inference.trained import load
    from wrn_train.launch.api import train
    from wrn_train.models.create import create_model

__version__ = "0.1.0"
__all__ = ["create_model", "load", "train"]

_HOMES = {
    "create_model": "wrn_train.models.create",
    "load": "wrn_train.inference.trained",
    "train": "wrn_train.launch.api",
}


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which --help and reports should not pay.
    if name not in _HOMES:
        raise AttributeError(f"module 'wrn_train' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
