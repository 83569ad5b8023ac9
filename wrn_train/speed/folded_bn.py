"""A PyramidNet bottleneck with its first and last BN folded into the 1x1 convs beside them.

Those two BNs work on the wide tensors, which are four times the size of the inner ones. Folded, neither the
first BN's output nor the last conv's ever exists. A 1x1 conv is a product of pixels x channels with its weight.
"""

from typing import Any

import torch
from torch import Tensor, nn

from wrn_train.config.network import ModelSettings
from wrn_train.models.network import Network
from wrn_train.models.pyramidnet import PyramidBlock
from wrn_train.speed.lean_bn import batch_statistics, per_channel, sum_type, track_statistics


def can_fold(model: ModelSettings) -> bool:
    return model.family == "pyramidnet" and model.bottleneck and model.unit == "d"


def _as_pixels(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).reshape(-1, x.shape[1])


def _as_images(pixels: Tensor, like: Tensor) -> Tensor:
    return pixels.view(len(like), *like.shape[2:], -1).permute(0, 3, 1, 2)


def _sum_of_products(a: Tensor, b: Tensor) -> Tensor:
    """a.T @ b in fp32 at least: it sums over every pixel."""
    if a.dtype == sum_type(a):
        return a.T @ b
    return torch.mm(a.T, b, out_dtype=torch.float32) if a.is_cuda else a.T.float() @ b.float()


def _works_in_place(x: Tensor) -> bool:
    """Without the compiler, only operations in place save passes. In 16 bits they would round at each."""
    return x.dtype == sum_type(x) and not torch.compiler.is_compiling()


class _FirstConv(torch.autograd.Function):
    """conv(BN(x)), and x itself, so that the shortcut's gradient is added in the same pass."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, inverse_std: Tensor
    ) -> tuple[Tensor, Tensor]:
        folded = (weight * (scale * inverse_std)).to(x.dtype)
        shift = (weight * bias - folded * mean).sum(1)
        ctx.save_for_backward(x, weight, scale, mean, inverse_std, folded)
        return _as_images(torch.addmm(shift.to(x.dtype), _as_pixels(x), folded.T), x), x.view_as(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, shortcut_gradient: Tensor) -> tuple[Tensor | None, ...]:
        """A BN follows the conv, so `gradient` sums to zero in each channel, and the bias gets none."""
        x, weight, scale, mean, inverse_std, folded = ctx.saved_tensors
        gradient, pixels, direct = _as_pixels(gradient), _as_pixels(x), _as_pixels(shortcut_gradient)
        rounding = gradient.sum(0, dtype=sum_type(x))[:, None] * mean  # which a large mean would amplify
        with_normalised = (_sum_of_products(gradient, pixels) - rounding) * inverse_std
        scale_gradient = (with_normalised * weight).sum(0)
        through_variance = -scale_gradient * scale * inverse_std.square() / len(pixels)
        if _works_in_place(x):
            x_gradient = torch.addcmul(direct, pixels, through_variance).sub_(mean * through_variance)
            x_gradient.addmm_(gradient, folded)
        else:
            x_gradient = (direct + (pixels - mean) * through_variance + gradient @ folded).to(x.dtype)
        return _as_images(x_gradient, x), with_normalised * scale, scale_gradient, torch.zeros_like(scale), None, None


class _LastConv(torch.autograd.Function):
    """BN(conv(x)) + shortcut, with the BN's batch statistics, which follow from the covariance of the narrow x."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, shortcut: Tensor | None, weight: Tensor, scale: Tensor, bias: Tensor, eps: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        pixels = _as_pixels(x)
        x_mean = pixels.mean(0, dtype=sum_type(x))
        covariance = _sum_of_products(pixels, pixels) / len(pixels) - x_mean[:, None] * x_mean
        weighted_covariance = weight @ covariance
        mean, variance = (weight * x_mean).sum(1), (weighted_covariance * weight).sum(1).clamp_min(0)
        inverse_std = (variance + eps).rsqrt()
        folded = (weight * (scale * inverse_std)[:, None]).to(x.dtype)
        shift = bias - (folded * x_mean).sum(1)
        ctx.save_for_backward(x, weight, scale, x_mean, weighted_covariance, inverse_std, folded)
        ctx.mark_non_differentiable(mean, variance)
        ctx.has_shortcut = shortcut is not None

        if shortcut is not None and _works_in_place(x):
            y = shortcut + per_channel(shift)
            y = _as_images(_as_pixels(y).addmm_(pixels, folded.T), x)
        else:
            y = _as_images(pixels @ folded.T, x) + per_channel(shift)
            y = (y if shortcut is None else y + shortcut).to(x.dtype)
        return y, mean, variance

    @staticmethod
    def backward(ctx: Any, y_gradient: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, scale, x_mean, weighted_covariance, inverse_std, folded = ctx.saved_tensors
        gradient, pixels = _as_pixels(y_gradient), _as_pixels(x)
        bias_gradient = gradient.sum(0, dtype=sum_type(x))
        with_centred = _sum_of_products(gradient, pixels) - bias_gradient[:, None] * x_mean
        scale_gradient = (with_centred * weight).sum(1) * inverse_std
        through_variance = (-scale_gradient * scale * inverse_std.square())[:, None]
        weight_gradient = with_centred * (scale * inverse_std)[:, None] + weighted_covariance * through_variance

        # The variance's part of x's gradient is a small square matrix times the centred x.
        mixing = (weight.T @ (weight * through_variance / len(pixels))).to(x.dtype)
        shift = -(folded * bias_gradient[:, None]).sum(0) / len(pixels) - (mixing * x_mean[:, None]).sum(0)
        if _works_in_place(x):
            x_gradient = torch.addmm(shift, gradient, folded).addmm_(pixels, mixing)
        else:
            x_gradient = ((gradient @ folded).to(sum_type(x)) + pixels @ mixing + shift).to(x.dtype)
        shortcut_gradient = y_gradient if ctx.has_shortcut else None
        return _as_images(x_gradient, x), shortcut_gradient, weight_gradient, scale_gradient, bias_gradient, None


class FoldedBlock(PyramidBlock):
    """In evaluation it is the plain block."""

    def forward(self, x: Tensor, gate: Tensor | None = None) -> Tensor:
        if not self.training:
            return super().forward(x, gate)
        first_bn: Any = self.entry[0]
        branch: list[Any] = list(self.branch)
        first_conv, *inner_layers, last_conv, last_bn = branch
        device = x.device.type
        with torch.autocast(device, enabled=False):  # the two functions choose their own types
            statistics = batch_statistics(first_bn, x)
            out, x = _FirstConv.apply(x, first_conv.weight.flatten(1), first_bn.weight, first_bn.bias, *statistics)
        for layer in inner_layers:
            out = layer(out)
        shortcut, count = self.shortcut(x), out.numel() // out.shape[1]
        with torch.autocast(device, enabled=False):
            weight, added = last_conv.weight.flatten(1), shortcut if gate is None else None
            out, mean, variance = _LastConv.apply(out, added, weight, last_bn.weight, last_bn.bias, last_bn.eps)
            track_statistics(last_bn, mean, variance, count)
        return out if gate is None else self.gated(out, gate) + shortcut


def fold(network: nn.Module) -> nn.Module:
    assert isinstance(network, Network)
    for unit in network.units:
        unit.__class__ = FoldedBlock
    return network
