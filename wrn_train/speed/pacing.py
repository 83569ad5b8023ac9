"""How far the host may run ahead of a GPU."""

import torch
from torch import Tensor

MAX_STEPS_IN_FLIGHT = 16


class Pacer:
    """Waits for old steps only, so that a signal is soon obeyed and the GPU always has work queued.

    The running sums come along with each wait, as reading them directly would empty the queue.
    """

    def __init__(self, sums: Tensor) -> None:
        self.sums = sums
        self.restart()

    def restart(self) -> None:
        self.steps = 0
        self.pending: tuple[torch.Event, Tensor] | None = None
        self.latest_sums = None if self.sums.is_cuda else self.sums

    def step_queued(self) -> None:
        self.steps += 1
        if not self.sums.is_cuda or self.steps % (MAX_STEPS_IN_FLIGHT // 2):
            return
        if self.pending:
            reached, self.latest_sums = self.pending
            reached.synchronize()
        copy = self.sums.to("cpu", non_blocking=True)
        reached = torch.cuda.Event(blocking=True)  # sleeps, and leaves the core to the loader's workers
        reached.record()
        self.pending = reached, copy
