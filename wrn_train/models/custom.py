"""A network from the user's own file."""

import inspect
import random
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

import numpy as np
from torch import nn

from wrn_train.config.network import ModelSettings
from wrn_train.config.own_code import source_digest, source_files, split_factory
from wrn_train.errors import UserError

_imported: set[str] = set()


def build(model: ModelSettings, num_classes: int) -> nn.Module:
    path, name = split_factory(str(model.factory))
    factory = getattr(_import(str(model.factory), source_digest(str(model.factory))), name, None)
    if not callable(factory):
        raise UserError(f"model.factory: {path} has no function or class named {name}.")
    arguments = {**model.args, "num_classes": num_classes}
    try:
        inspect.signature(factory).bind(**arguments)
    except TypeError as error:
        raise UserError(f"{name} in {path} must take num_classes and model.args: {error}.") from None
    network = factory(**arguments)
    if not isinstance(network, nn.Module):
        raise UserError(f"model.factory: {name} returned {type(network).__name__}, not an nn.Module.")
    return network


def seed_other_generators(seed: int) -> None:
    """Hand-written layers often draw from Python's or NumPy's generator."""
    random.seed(seed)
    np.random.seed(seed % 2**32)


@cache
def _import(factory: str, digest: str) -> ModuleType:
    path = split_factory(factory)[0]
    # Another run's files of the same names may have been imported before.
    for relative in source_files(factory):
        name = ".".join(Path(relative).with_suffix("").parts).removesuffix(".__init__")
        if name in _imported:
            sys.modules.pop(name, None)
    module = ModuleType(f"wrn_train_user_{digest}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    before = set(sys.modules)
    sys.path.insert(0, str(path.parent))
    # No bytecode: it is matched to its source by whole seconds, so it could hide a quick edit.
    write_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    finally:
        sys.dont_write_bytecode = write_bytecode
        _imported.update(sys.modules.keys() - before)
    return module
