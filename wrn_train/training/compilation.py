"""torch.compile, for the whole of a shallow network and unit by unit for a deep one."""

import os

import torch
from torch import nn

from wrn_train import files
from wrn_train.config.network import ModelSettings
from wrn_train.models.cost import Cost
from wrn_train.models.network import Network
from wrn_train.models.padding import padded_widths

MAX_WHOLE_UNITS = 18
# What fusion saves on each value that a conv puts out, and what each distinct unit takes to compile.
# docs/performance.md says where these come from.
SECONDS_SAVED = {"cuda": 3e-11, "cpu": 3e-10}
SECONDS_TO_START, SECONDS_PER_UNIT = 20, 6


def _whole(model: ModelSettings, ranks: int) -> bool:
    # Units of one shape share their code. Under DDP, units also let gradients travel during the backward pass.
    return bool(model.factory) or (ranks == 1 and sum(model.units_per_stage) <= MAX_WHOLE_UNITS)


def repays(model: ModelSettings, cost: Cost, images: int, device: torch.device, ranks: int, padded: bool) -> bool:
    """An estimate and not a timing, so that the same command always makes the same choice."""
    widths = padded_widths(model) if padded else model.widths()
    units = len(widths) if _whole(model, ranks) else len(set(zip([None, *widths], widths, strict=False)))
    saved = images / ranks * cost.activations * SECONDS_SAVED[device.type]
    return saved > SECONDS_TO_START + SECONDS_PER_UNIT * units


def use_cache() -> None:
    """Inductor's own cache is under /tmp, which rarely outlives a job or a reboot."""
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir

    # Importing the compiler writes its default into the environment.
    if os.environ.get("TORCHINDUCTOR_CACHE_DIR", default_cache_dir()) == default_cache_dir():
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(files.cache_dir() / "inductor")


def compile_network(network: nn.Module, ranks: int, backend: str = "inductor") -> None:
    """In place, so that the names in the state dict stay as they are."""
    use_cache()
    config = torch._dynamo.config
    # Every unit shape is a variant of one function, and past these limits the rest would run uncompiled.
    config.recompile_limit = config.accumulated_recompile_limit = 4096
    config.optimize_ddp = False
    built_in = isinstance(network, Network)
    by_unit = isinstance(network, Network) and not _whole(network.settings, ranks)
    for region in network.get_submodule("units").children() if by_unit else [network]:
        region.forward = torch.compile(region.forward, backend=backend, dynamic=False, fullgraph=built_in)


def restore(network: nn.Module) -> None:
    for module in network.modules():
        if hasattr(vars(module).get("forward"), "_torchdynamo_orig_callable"):
            del module.forward
