"""Changes to a network that keep its values and the names in its state dict. Each is a `speed.` setting."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn

from wrn_train.config.network import ModelSettings
from wrn_train.speed import padding


class Rewrite(NamedTuple):
    """`suits` says whether `auto` takes it for a network, a device and a precision."""

    apply: Callable[[nn.Module], nn.Module]
    suits: Callable[[ModelSettings, torch.device, str], bool]


def _to_channels_last(network: nn.Module) -> nn.Module:
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


# In the order in which they are applied.
REWRITES = {
    "padding": Rewrite(padding.pad, lambda model, device, precision: model.family == "pyramidnet"),
    "channels_last": Rewrite(_to_channels_last, lambda model, device, precision: True),
}
