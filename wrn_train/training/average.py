"""An exponential moving average of the weights and BN statistics."""

import copy

import torch
from torch import Tensor

from wrn_train.speed.network import FastNetwork


class WeightAverage:
    """`network` is the average of `source`."""

    def __init__(self, source: FastNetwork, decay: float) -> None:
        self.source, self.decay = source, decay
        self.network = copy.copy(source)
        self.network.module = copy.deepcopy(source.module).eval().requires_grad_(False)
        self.rate = torch.zeros((), device=source.device)

    def set_rate(self, steps_done: int) -> None:
        """The share of the new weights starts high, or a short run would end near its initial weights."""
        self.rate.fill_(1 - min(self.decay, (1 + steps_done) / (10 + steps_done)))

    def update(self) -> None:
        averaged = _floats(self.network)
        # _foreach_lerp_ would read its weight back to the host.
        gaps = torch._foreach_sub(_floats(self.source), averaged)
        torch._foreach_mul_(gaps, self.rate)
        torch._foreach_add_(averaged, gaps)


def _floats(network: FastNetwork) -> list[Tensor]:
    return [tensor for tensor in network.module.state_dict().values() if tensor.is_floating_point()]
