"""The processes of one run, and how they agree. With a single process all of this costs nothing."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from wrn_train.errors import OtherRankFailed, UserError

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1

    @classmethod
    def from_environment(cls) -> "Ranks":
        # Some cluster shells export WORLD_SIZE alone; only a launcher also sets LOCAL_RANK.
        if "LOCAL_RANK" not in os.environ:
            return cls()
        return cls(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))

    @property
    def leader(self) -> bool:
        return self.rank == 0

    @contextmanager
    def joined(self, device: torch.device) -> Iterator[None]:
        if self.count == 1:
            yield
            return
        # Flags travel over gloo, so that agreeing on them does not wait for the GPU.
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        yield
        # Not after an error, when it could wait for a dead rank. The process is about to end anyway.
        dist.destroy_process_group()

    def lead(self, task: Callable[[], T]) -> T:
        """Run `task` on the leader alone, and give every rank its result or its failure."""
        if self.count == 1:
            return task()
        message: list[Any] = [False, None]
        try:
            if self.leader:
                message = [True, task()]
        finally:
            dist.broadcast_object_list(message, device=torch.device("cpu"))
        if not message[0]:
            raise OtherRankFailed
        return message[1]

    def most(self, *values: int) -> list[int]:
        if self.count == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.int64)
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return tensor.tolist()

    def total(self, tensor: Tensor) -> Tensor:
        total = tensor.to("cpu", copy=True)
        if self.count > 1:
            dist.all_reduce(total)
        return total

    def follow_leader(self, tensors: Iterable[Tensor]) -> None:
        if self.count > 1:
            for tensor in tensors:
                dist.broadcast(tensor, 0)

    def require_same(self, value: object, what: str) -> None:
        if self.lead(lambda: value) != value:
            raise UserError(f"Rank {self.rank} has other {what} than rank 0. Give every node the same.")
