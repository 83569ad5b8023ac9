"""TrivialAugment (Müller and Hutter, 2021) with torchvision's wide ranges, for a whole batch at once.

Each image gets one of 14 operations. Running all 14 on all images would waste most of the work, so they are
folded into three that every image passes through: a table of levels, a blend, and an affine lookup. For each
image at most one of the three is not the identity.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

OPERATIONS = (
    "Identity",
    "ShearX",
    "ShearY",
    "TranslateX",
    "TranslateY",
    "Rotate",
    "Brightness",
    "Color",
    "Contrast",
    "Sharpness",
    "Posterize",
    "Solarize",
    "AutoContrast",
    "Equalize",
)
BINS = 31
SHIFTS = torch.linspace(0, 32, BINS).tolist()  # as torchvision rounds them: the middle one falls just short of 16
CHOICES = [(name, sign, index) for name in OPERATIONS for sign in (1, -1) for index in range(BINS)]


def _affine(name: str, strength: float, size: int) -> list[list[float]]:
    """Rows for the source's x and y, given the output's x, y and 1."""
    shear, angle = 0.99 * strength, math.radians(135 * strength)
    shift = math.copysign(int(SHIFTS[round(abs(strength) * (BINS - 1))]), strength)
    cos, sin, centre = math.cos(angle), math.sin(angle), (size - 1) / 2
    matrices: dict[str, list[list[float]]] = {
        "ShearX": [[1, shear, shear / 2], [0, 1, 0]],
        "ShearY": [[1, 0, 0], [shear, 1, shear / 2]],
        "TranslateX": [[1, 0, -shift], [0, 1, 0]],
        "TranslateY": [[1, 0, 0], [0, 1, -shift]],
        "Rotate": [[cos, -sin, centre * (1 - cos + sin)], [sin, cos, centre * (1 - cos - sin)]],
    }
    return matrices.get(name, [[1, 0, 0], [0, 1, 0]])


def _fixed_levels(name: str, strength: float) -> Tensor:
    levels = torch.arange(256.0)
    if name in ("Brightness", "Contrast"):
        return levels * (1 + 0.99 * strength)
    if name == "Posterize":
        step = 2 ** round(6 * abs(strength))
        return levels // step * step
    if name == "Solarize":
        return torch.where(levels >= round(255 * (1 - abs(strength)), 3), 255 - levels, levels)
    return levels


def _amounts(name: str, strength: float) -> list[float]:
    """How far to blend with grey, with the blurred image and with the mean; whether to stretch; whether to equalise."""
    blends = [-0.99 * strength if name == blend else 0.0 for blend in ("Color", "Sharpness", "Contrast")]
    return [*blends, float(name == "AutoContrast"), float(name == "Equalize")]


class TrivialAugment(nn.Module):
    """Looks each image's operation up in tables that are made once."""

    matrices: Tensor
    levels: Tensor
    amounts: Tensor
    grid: Tensor
    interior: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        choices = [(name, sign * index / (BINS - 1)) for name, sign, index in CHOICES]
        self.register_buffer("matrices", torch.tensor([_affine(*choice, size) for choice in choices]))
        self.register_buffer("levels", torch.stack([_fixed_levels(*choice) for choice in choices]))
        amounts = [_amounts(*choice) for choice in choices]
        self.register_buffer("amounts", torch.tensor(amounts))
        y, x = torch.cartesian_prod(torch.arange(size), torch.arange(size)).T.float()
        self.register_buffer("grid", torch.stack([x, y, torch.ones_like(x)]))
        self.register_buffer("interior", F.pad(torch.ones(size - 2, size - 2), (1, 1, 1, 1)).flatten())

    def forward(self, images: Tensor, uniform: Tensor) -> Tensor:
        """uint8 N x H x W x 3, and a number in [0, 1) per image that picks from CHOICES. Gives whole floats."""
        count, size = images.shape[:2]
        choice = (uniform * len(CHOICES)).long().clamp(max=len(CHOICES) - 1)
        to_grey, to_blur, to_mean, stretches, equalizes = self.amounts[choice][:, :, None, None].unbind(1)
        planes = images.view(count, -1, 3).transpose(1, 2).contiguous()
        values, indices = planes.float(), planes.long()
        red, green, blue = values.unbind(1)
        grey = (red * 0.2989).add_(green, alpha=0.587).add_(blue, alpha=0.114).floor_()[:, None]

        levels = self.levels[choice][:, None] + to_mean * grey.mean(2, keepdim=True)
        levels = torch.where(stretches > 0, self._stretched(values), levels)
        levels = torch.where(equalizes > 0, _equalized(indices, self.levels[0]), levels)
        x = levels.gather(2, indices)

        x.lerp_(grey, to_grey).lerp_(_blurred(values, size), to_blur * self.interior)
        x.clamp_(0, 255).floor_()

        column, row = (self.matrices[choice] @ self.grid).round_().unbind(1)
        inside = (torch.minimum(column, row) + 1).clamp_(0, 1) * (size - torch.maximum(column, row)).clamp_(0, 1)
        source = column.add(row, alpha=size).mul_(inside).long()
        x = x.gather(2, source[:, None].expand(-1, 3, -1)).mul_(inside[:, None])
        return torch.stack(x.unbind(1), 2).view(images.shape)

    def _stretched(self, values: Tensor) -> Tensor:
        low, high = values.amin(2, keepdim=True), values.amax(2, keepdim=True)
        return torch.where(high > low, (self.levels[0] - low) * (255 / (high - low)), self.levels[0])


def _equalized(indices: Tensor, identity: Tensor) -> Tensor:
    # Whole numbers add up the same in any order, and floats hold them exactly up to the largest image size.
    ones = identity.new_ones(()).expand(indices.shape)
    histogram = identity.new_zeros(*indices.shape[:2], 256).scatter_add_(2, indices, ones)
    below = histogram.int().cumsum(2, dtype=torch.int32).float() - histogram
    step = ((below * histogram.clamp(max=1)).amax(2, keepdim=True) / 255).floor()
    return torch.where(step > 0, ((below + (step / 2).floor()) / step).floor(), identity)


def _blurred(values: Tensor, size: int) -> Tensor:
    """The 3 x 3 mean with a centre weight of 5. Only the interior is meaningful."""
    flat = values.flatten()
    across = flat.clone()
    across[1:-1].add_(flat[:-2]).add_(flat[2:])
    total = across.add(flat, alpha=4)
    total[size:-size].add_(across[: -2 * size]).add_(across[2 * size :])
    return total.div_(13).round_().view(values.shape)
