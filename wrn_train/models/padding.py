"""A PyramidNet with its widths rounded up for tensor cores and vector units, that trains exactly as the paper's does.

Spare weights and BN parameters start at zero, so spare channels carry zeros and most spare gradients
vanish by themselves. The exception is a layer that writes into the residual stream: its spare channel is
a real one for a later unit, which sends a gradient back. `spare_masks` removes those.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wrn_train.config.network import ModelSettings
from wrn_train.models.network import Network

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


def real_part(tensor: Tensor, shape: torch.Size) -> Tensor:
    """A view of the entries that the paper's network has."""
    return tensor[tuple(slice(size) for size in shape)]


def padded_widths(model: ModelSettings) -> list[tuple[int, int]]:
    """Each distinct shape has to be tuned and compiled, so there should be few of them.

    Hence a network that widens a lot takes steps of 16 in place of 8, and a bottleneck keeps its ratio of four.
    """
    widths = model.widths()
    multiple = 16 if widths[-1][0] - widths[0][0] > WIDE_SPAN else 8
    return [(up := math.ceil(inner / multiple) * multiple, up * out // inner) for inner, out in widths]


def padded_copy(network: Network) -> Network:
    model, widths = network.settings, network.settings.widths()
    padded = Network(model, network.fc.out_features, padded_widths(model)).to(network.fc.weight.dtype)

    real = network.state_dict()
    for name, tensor in padded.state_dict().items():
        real_part(tensor.zero_(), real[name].shape).copy_(real[name])
    for unit, (_, outputs) in zip(padded.units, widths, strict=True):
        if unit.shake is not None:
            unit.shake = AtPaperWidth(unit.shake, outputs)
    if model.dropout:
        padded.head.dropout = AtPaperWidth(padded.head.get_submodule("dropout"), widths[-1][1])
    return padded


def spare_masks(padded: Network) -> dict[nn.Parameter, Tensor]:
    """For each parameter that writes into the residual stream: 1 on its real rows, 0 on its spare ones."""
    masks = {}
    for unit, (_, outputs) in zip(padded.units, padded.settings.widths(), strict=True):
        for parameter in (*unit.branch[-1].parameters(), *unit.shortcut.parameters()):
            if len(parameter) > outputs:
                masks[parameter] = torch.ones_like(parameter)
                masks[parameter][outputs:] = 0
    return masks
