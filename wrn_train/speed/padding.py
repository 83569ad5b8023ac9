"""A PyramidNet with its widths rounded up for tensor cores and vector units, that trains exactly as the paper's does.

Spare weights and BN parameters start at zero, so spare channels carry zeros and most spare gradients
vanish by themselves. The exception is a layer that writes into the residual stream: its spare channel is
a real one for a later unit, which sends a gradient back. `gradient_masks` removes those.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wrn_train.config.network import ModelSettings
from wrn_train.models.network import Network
from wrn_train.models.widths import EXPANSION, Width, widths_of

WIDE_SPAN = 128


class AtPaperWidth(nn.Module):
    """Applies a random layer to the real channels only, so that it draws the same noise as unpadded."""

    def __init__(self, layer: nn.Module, channels: int) -> None:
        super().__init__()
        self.layer = layer
        self.channels = channels

    def forward(self, x: Tensor, *gate: Tensor) -> Tensor:
        padding = (0, 0) * (x.dim() - 2) + (0, x.shape[1] - self.channels)
        return F.pad(self.layer(x[:, : self.channels], *gate), padding)


def real_part(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """A view of the entries that the paper's network has."""
    return tensor[tuple(slice(size) for size in shape)]


def copy_padded(target: Tensor, source: Tensor) -> Tensor:
    """Fill the real entries of `target` from `source`, and the spare ones with zeros."""
    real_part(target.zero_(), source.shape).copy_(source)
    return target


def round_up(channels: int, multiple: int) -> int:
    return math.ceil(channels / multiple) * multiple


def usual_multiple(model: ModelSettings) -> int:
    """Each distinct shape has to be tuned and compiled, so a network that widens a lot takes larger steps."""
    widths = widths_of(model)
    return 16 if widths[-1].inner - widths[0].inner > WIDE_SPAN else 8


def padded_widths(model: ModelSettings, multiple: int) -> list[Width]:
    """A bottleneck keeps its ratio of four."""
    padded = []
    for width in widths_of(model):
        inner = round_up(width.inner, multiple)
        padded.append(Width(inner, inner * EXPANSION if model.bottleneck else inner))
    return padded


def pad(network: nn.Module, multiple: int) -> Network:
    assert isinstance(network, Network)
    model, widths = network.settings, widths_of(network.settings)
    padded = Network(model, network.fc.out_features, padded_widths(model, multiple)).to(network.fc.weight.dtype)

    real = network.state_dict()
    for name, tensor in padded.state_dict().items():
        copy_padded(tensor, real[name])
    for unit, width in zip(padded.units, widths, strict=True):
        if unit.shake is not None:
            unit.shake = AtPaperWidth(unit.shake, width.outputs)
    if model.dropout:
        padded.head.dropout = AtPaperWidth(padded.head.get_submodule("dropout"), widths[-1].outputs)
    return padded


def gradient_masks(network: nn.Module) -> dict[nn.Parameter, Tensor]:
    """For each padded parameter that writes into the residual stream: 1 on its real rows, 0 on its spare ones."""
    if not isinstance(network, Network):
        return {}
    masks = {}
    for unit, width in zip(network.units, widths_of(network.settings), strict=True):
        for parameter in (*unit.branch[-1].parameters(), *unit.shortcut.parameters()):
            if len(parameter) > width.outputs:
                masks[parameter] = torch.ones_like(parameter)
                masks[parameter][width.outputs :] = 0
    return masks
