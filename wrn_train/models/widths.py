"""The width of every unit, as each paper defines it. Needs no torch, so that a vast network is refused at once."""

import math
from fractions import Fraction
from typing import NamedTuple

from wrn_train.config.network import ModelSettings
from wrn_train.errors import UserError

MAX_PARAMETERS = 2_000_000_000
EXPANSION = 4  # a bottleneck's output over its inner width


class Width(NamedTuple):
    """The channels inside a unit, and those that it puts out."""

    inner: int
    outputs: int


def wrn_widths(model: ModelSettings) -> list[Width]:
    """16k, 32k and 64k. A ResNet has k = 1, and on ImageNet four stages from 64 up."""
    widths = []
    for stage, units in enumerate(model.units_per_stage):
        base = model.stem_width * 2**stage
        inner = round(base * model.width)
        # WRN-50-2 widens the inside of a bottleneck only.
        outputs = base * EXPANSION if model.bottleneck else inner
        widths += [Width(inner, outputs)] * units
    return widths


def pyramidnet_widths(model: ModelSettings) -> list[Width]:
    """Unit j of N has round(base + alpha j / N) channels, or round(base alpha^(j / N)) if multiplicative."""
    base, count = model.stem_width, sum(model.units_per_stage)
    widths = []
    for j in range(1, count + 1):
        if model.widening == "additive":
            exact = base + Fraction(str(model.alpha)) * Fraction(j, count)
        else:
            exact = Fraction(base * model.alpha ** (j / count))
        inner = math.floor(exact + Fraction(1, 2))  # halves round up, as in the authors' code
        widths.append(Width(inner, inner * EXPANSION if model.bottleneck else inner))
    return widths


def widths_of(model: ModelSettings) -> list[Width]:
    return pyramidnet_widths(model) if model.family == "pyramidnet" else wrn_widths(model)


def check_size(model: ModelSettings) -> None:
    weights = 0
    for inner, outputs in widths_of(model):
        if model.bottleneck:
            weights += 9 * inner * inner + 2 * inner * outputs
        else:
            weights += sum(size * size for size in model.kernels) * inner * inner
    if weights > MAX_PARAMETERS:
        key = "alpha" if model.family == "pyramidnet" else "width"
        raise UserError(
            f"model.depth and model.{key} give about {weights / 1e9:.1f} billion parameters; "
            f"the limit is {MAX_PARAMETERS // 10**9} billion."
        )
