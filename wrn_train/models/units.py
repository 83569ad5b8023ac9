"""The parts that all the papers' residual units share."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wrn_train.config.network import ModelSettings
from wrn_train.models.narrow_convs import MIN_SAFE_CHANNELS, NarrowConv
from wrn_train.models.widths import Width

Layers = OrderedDict[str, nn.Module]


class Unit(nn.Module):
    """exit(branch(entry(x)) + shortcut(x)). Each paper's block fills in the parts that it has."""

    def __init__(self, model: ModelSettings, inputs: int, stride: int) -> None:
        super().__init__()
        self.inputs, self.stride = inputs, stride
        self.entry = nn.Sequential()
        self.branch = nn.Sequential()
        self.shortcut: nn.Module = nn.Identity()
        self.exit: nn.Module = nn.Identity()
        self.shake: nn.Module | None = ShakeDrop() if model.shakedrop else None
        self.shortcut_after_entry = False

    def forward(self, x: Tensor, gate: Tensor | None = None) -> Tensor:
        """`gate` scales the branch: 0 or 1 in training with stochastic depth, its mean at test time."""
        entered = self.entry(x)
        out = self.branch(entered)
        if gate is not None:
            out = self.gated(out, gate)
        return self.exit(out + self.shortcut(entered if self.shortcut_after_entry else x))

    def gated(self, out: Tensor, gate: Tensor) -> Tensor:
        return self.shake(out, gate) if self.shake is not None and self.training else out * gate


class ZeroPadShortcut(nn.Module):
    """A shortcut without weights: pooling or every second pixel where it strides, and zero channels appended."""

    def __init__(self, extra_channels: int, stride: int, pool: bool = True) -> None:
        super().__init__()
        self.extra_channels = extra_channels
        self.stride = stride
        self.pool = pool

    def forward(self, x: Tensor) -> Tensor:
        if self.stride > 1 and not self.pool:
            x = x[:, :, :: self.stride, :: self.stride]
        elif self.stride > 1:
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


def conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    narrow = size == 1 and stride > 1 and inputs < MIN_SAFE_CHANNELS
    kind = NarrowConv if narrow else nn.Conv2d
    return kind(inputs, outputs, size, stride, padding=size // 2, bias=False)


def bn_relu(channels: int, relu: bool = True) -> nn.Sequential:
    layers = Layers(bn=nn.BatchNorm2d(channels))
    if relu:
        layers["relu"] = nn.ReLU(inplace=True)
    return nn.Sequential(layers)


def conv_stack(
    model: ModelSettings, inputs: int, width: Width, stride: int, dropout: float = 0, last_bn: bool = False
) -> nn.Sequential:
    """conv, then BN, ReLU, conv for each further kernel of the block. A bottleneck strides in its 3x3 conv."""
    layers, count = Layers(), len(model.kernels)
    strided = 2 if model.bottleneck else 1
    for number, size in enumerate(model.kernels, start=1):
        outputs = width.outputs if number == count else width.inner
        layers[f"conv{number}"] = conv(inputs, outputs, size, stride if number == strided else 1)
        if number < count or last_bn:
            layers[f"bn{number}"] = nn.BatchNorm2d(outputs)
        if number < count:
            layers[f"relu{number}"] = nn.ReLU(inplace=True)
            if dropout:
                layers[f"dropout{number}"] = nn.Dropout(dropout)
        inputs = outputs
    return nn.Sequential(layers)


def projection(inputs: int, outputs: int, stride: int, bn: bool = False) -> nn.Sequential:
    layers = Layers(conv=conv(inputs, outputs, 1, stride))
    if bn:
        layers["bn"] = nn.BatchNorm2d(outputs)
    return nn.Sequential(layers)
