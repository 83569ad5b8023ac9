"""Batches on the device: gathered there from resident images, or streamed to it."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wrn_train.data.splits import Split
from wrn_train.data.workers import Request, Workers

Spans = list[tuple[int, int]]


class TestBatch(NamedTuple):
    """uint8 images and their labels."""

    images: Tensor
    labels: Tensor


class DeviceSplits:
    """With `workers`, images are decoded for each batch. Without, the splits must be plain pixel arrays."""

    def __init__(
        self, splits: Mapping[str, Split], device: torch.device, resident: bool, workers: Workers | None = None
    ) -> None:
        self.device, self.resident, self.workers = device, resident, workers
        self.labels = {name: torch.from_numpy(split.labels).to(device) for name, split in splits.items()}
        self.pixels = {
            name: torch.from_numpy(split.store).to(device if resident else "cpu")
            for name, split in splits.items()
            if workers is None and isinstance(split.store, np.ndarray)
        }
        self.seconds_waited = 0.0
        self._copies = torch.cuda.Stream(device) if device.type == "cuda" else None

    def size(self, name: str) -> int:
        return len(self.labels[name])

    def in_order(self, name: str, batch_size: int, rank: int = 0, ranks: int = 1) -> Iterator[TestBatch]:
        """Ranks take whole batches in turn, so that each image is counted once, and in the same batch."""
        count = self.size(name)
        spans = [(start, min(count, start + batch_size)) for start in range(0, count, batch_size)][rank::ranks]
        for (start, stop), images in zip(spans, self.images(name, np.arange(count), spans), strict=True):
            yield TestBatch(images, self.labels[name][start:stop])

    def close(self) -> None:
        if self.workers:
            self.workers.close()

    def images(
        self, name: str, order: np.ndarray, spans: Spans, crop_seed: tuple[int, ...] | None = None
    ) -> Iterator[Tensor]:
        if self.workers:
            return self._stream(self.workers.read(Request(name, order[a:b], crop_seed) for a, b in spans))
        pixels = self.pixels[name]
        indices = torch.from_numpy(order).to(pixels.device)
        batches = (pixels.index_select(0, indices[start:stop]) for start, stop in spans)
        return batches if self.resident else self._stream(batches)

    def _stream(self, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        if self._copies is not None:
            yield from self._copy_ahead(batches, self._copies)
            return
        asked = time.perf_counter()
        for batch in batches:
            self.seconds_waited += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    def _copy_ahead(self, batches: Iterable[Tensor], copies: torch.cuda.Stream) -> Iterator[Tensor]:
        """The host runs ahead of the GPU, so a copy on a stream of its own overlaps the step before.

        For the same reason the host's waiting says little. What counts is the GPU's, between two events.
        """
        compute = torch.cuda.current_stream(self.device)
        gaps: deque[tuple[torch.Event, torch.Event]] = deque()

        def mark() -> torch.Event:
            event = torch.cuda.Event(enable_timing=True)
            event.record(compute)
            return event

        def settle(keep: int) -> None:
            while len(gaps) > keep:
                idle, fed = gaps.popleft()
                fed.synchronize()  # also keeps the host from queueing batches without bound
                self.seconds_waited += idle.elapsed_time(fed) / 1000

        idle = mark()
        for batch in batches:
            with torch.cuda.stream(copies):
                on_device = batch.pin_memory().to(self.device, non_blocking=True)
            compute.wait_stream(copies)
            on_device.record_stream(compute)
            gaps.append((idle, mark()))
            yield on_device
            idle = mark()
            settle(keep=2)
        settle(keep=0)
