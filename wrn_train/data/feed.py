"""Batches on the device: gathered there from resident images, or streamed to it."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wrn_train.config.settings import Settings
from wrn_train.data.draws import draw_epoch
from wrn_train.data.shards import Shards, batch_sizes
from wrn_train.data.splits import Split
from wrn_train.data.workers import Request, Workers

Spans = list[tuple[int, int]]


class Batch(NamedTuple):
    """This rank's share of a training batch of `total` images."""

    images: Tensor
    labels: Tensor
    draws: Tensor
    batch_draws: Tensor
    total: int


class Feed:
    """With `workers`, images are decoded for each batch. Without, the splits must be plain pixel arrays."""

    def __init__(
        self, splits: Mapping[str, Split], device: torch.device, resident: bool, workers: Workers | None = None
    ) -> None:
        self.splits, self.device, self.resident, self.workers = splits, device, resident, workers
        self.labels = {name: torch.from_numpy(split.labels).to(device) for name, split in splits.items()}
        self.pixels = {
            name: torch.from_numpy(split.store).to(device if resident else "cpu")
            for name, split in splits.items()
            if workers is None and isinstance(split.store, np.ndarray)
        }
        self.seconds_waited = 0.0
        self._copies = torch.cuda.Stream(device) if device.type == "cuda" else None

    def training(self, settings: Settings, shards: Shards, epoch: int, first_step: int = 0) -> Iterator[Batch]:
        count, batch_size = len(self.splits["train"]), settings.train.batch_size
        totals = batch_sizes(count, batch_size, settings.train.drop_last)
        drawn = draw_epoch(settings, epoch, count, len(totals))
        order, draws, batch_draws = (
            torch.from_numpy(array).to(self.device) for array in (drawn.order, drawn.per_image, drawn.per_batch)
        )
        labels = self.labels["train"][order]
        own = {total: shards.span(total) for total in set(totals)}
        steps = range(first_step, len(totals))
        spans = [(s * batch_size + own[totals[s]][0], s * batch_size + own[totals[s]][1]) for s in steps]
        images = self._images("train", drawn.order, spans, drawn.crop_seed)
        for step, (start, stop), batch in zip(steps, spans, images, strict=True):
            yield Batch(batch, labels[start:stop], draws[start:stop], batch_draws[step], totals[step])

    def evaluation(self, name: str, batch_size: int, rank: int = 0, ranks: int = 1) -> Iterator[tuple[Tensor, Tensor]]:
        """Ranks take whole batches in turn, so that each image is counted once, in the same company."""
        count = len(self.splits[name])
        spans = [(start, min(count, start + batch_size)) for start in range(0, count, batch_size)][rank::ranks]
        for (start, stop), images in zip(spans, self._images(name, np.arange(count), spans), strict=True):
            yield images, self.labels[name][start:stop]

    def close(self) -> None:
        if self.workers:
            self.workers.close()

    def _images(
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
