"""The residual unit, and the four ways in which the papers fill it."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wrn_train.config.network import ModelSettings
from wrn_train.models.narrow_convs import MIN_SAFE_CHANNELS, NarrowConv

Layers = OrderedDict[str, nn.Module]


def conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    narrow = size == 1 and stride > 1 and inputs < MIN_SAFE_CHANNELS
    return (NarrowConv if narrow else nn.Conv2d)(inputs, outputs, size, stride, padding=size // 2, bias=False)


class Unit(nn.Module):
    """exit(shortcut(x) + branch(entry(x))), where a projection may take entry(x) in place of x."""

    def __init__(self, entry: Layers, branch: Layers, shortcut: nn.Module, stride: int) -> None:
        super().__init__()
        self.entry = nn.Sequential(entry)
        self.branch = nn.Sequential(branch)
        self.shortcut = shortcut
        self.exit: nn.Module = nn.Identity()
        self.shake: nn.Module | None = None
        self.shortcut_after_entry = False
        self.stride = stride

    def forward(self, x: Tensor, gate: Tensor | None = None) -> Tensor:
        """`gate` scales the branch: 0 or 1 in training with stochastic depth, its mean at test time."""
        entered = self.entry(x)
        out = self.branch(entered)
        if gate is not None:
            out = self.shake(out, gate) if self.shake is not None and self.training else out * gate
        return self.exit(out + self.shortcut(entered if self.shortcut_after_entry else x))


class ZeroPadShortcut(nn.Module):
    def __init__(self, extra_channels: int, stride: int) -> None:
        super().__init__()
        self.extra_channels = extra_channels
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        if self.stride > 1:
            # Nothing is padded, but by default Inductor's gradient is wrong at the edge of an odd-sized map.
            x = F.avg_pool2d(x, self.stride, ceil_mode=True, count_include_pad=False)
        return F.pad(x, (0, 0, 0, 0, 0, self.extra_channels)) if self.extra_channels else x


class ShakeDrop(nn.Module):
    """Where the gate is 0, scale each element by U(-1, 1) going forward and by U(0, 1) going back."""

    def forward(self, x: Tensor, gate: Tensor) -> Tensor:
        n, c, h, w = x.shape
        alpha, beta = torch.rand(2, n, h, w, c, device=x.device).permute(0, 1, 4, 2, 3)
        forward = (gate + (1 - gate) * (2 * alpha - 1)).to(x.dtype)
        backward = (gate + (1 - gate) * beta).to(x.dtype)
        return x.detach() * forward + (x - x.detach()) * backward


def _convs(model: ModelSettings, inputs: int, inner: int, outputs: int, stride: int) -> Layers:
    """conv, then BN, ReLU, conv for each further kernel."""
    layers = Layers()
    for number, size in enumerate(model.kernels, start=1):
        if number > 1:
            layers[f"bn{number - 1}"] = nn.BatchNorm2d(inputs)
            layers[f"relu{number - 1}"] = nn.ReLU(inplace=True)
            if model.family == "wrn" and model.dropout:
                layers[f"dropout{number - 1}"] = nn.Dropout(model.dropout)
        width = outputs if number == len(model.kernels) else inner
        strided = number == (2 if model.bottleneck else 1)
        layers[f"conv{number}"] = conv(inputs, width, size, stride if strided else 1)
        inputs = width
    return layers


def make_unit(model: ModelSettings, inputs: int, inner: int, outputs: int, stride: int) -> Unit:
    entry, branch = Layers(), _convs(model, inputs, inner, outputs, stride)
    post_activation = model.family == "resnet"
    if not post_activation:
        entry["bn"] = nn.BatchNorm2d(inputs)
        if model.unit in "ac":
            entry["relu"] = nn.ReLU(inplace=True)
    if post_activation or model.unit in "cd":
        branch[f"bn{len(model.kernels)}"] = nn.BatchNorm2d(outputs)

    shortcut: nn.Module
    if model.family == "pyramidnet":
        projects = model.shortcut in ("ac" if stride > 1 else "bc")
        shortcut = ZeroPadShortcut(outputs - inputs, stride)
    else:
        projects = stride > 1 or inputs != outputs
        shortcut = nn.Identity()
    if projects:
        projection = Layers(conv=conv(inputs, outputs, 1, stride))
        if post_activation:
            projection["bn"] = nn.BatchNorm2d(outputs)
        shortcut = nn.Sequential(projection)

    unit = Unit(entry, branch, shortcut, stride)
    unit.shortcut_after_entry = projects and model.family in ("wrn", "preresnet")
    if post_activation:
        unit.exit = nn.ReLU(inplace=True)
    if model.shakedrop:
        unit.shake = ShakeDrop()
    return unit
