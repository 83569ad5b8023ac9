"""Checkpoints and final weights: written whole, and checked when read."""

import io
import logging
import time
import zipfile
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from wrn_train import files
from wrn_train.errors import UserError, first_line
from wrn_train.runs.folder import FORMAT, LATEST, PREVIOUS, WEIGHTS, RunFolder, check_format

log = logging.getLogger(__name__)
Checkpoint = dict[str, Any]
Tensors = dict[str, Tensor]

MIN_SECONDS, MAX_SECONDS = 3.0, 540.0  # the last step and the write itself must fit into ten minutes
TIME_SHARE = 0.015
ASSUMED_BYTES_PER_SECOND = 300e6


def read_checkpoint(folder: RunFolder, repair: bool = False) -> Checkpoint | None:
    """The newest sound checkpoint. `repair` sets a damaged one aside, so that it cannot displace a good one."""
    damaged: dict[Path, str] = {}
    for path in folder.checkpoints:
        content = path.read_bytes()
        try:
            # torch.load does not look at the checksums that torch.save wrote.
            if broken := zipfile.ZipFile(io.BytesIO(content)).testzip():
                raise ValueError(f"wrong checksum in {broken}")
            checkpoint: Checkpoint = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
            version = checkpoint["format"]
        except Exception as error:
            damaged[path] = first_line(error)[:100]
            continue
        check_format(version, path)
        for other, reason in damaged.items():
            log.warning(f"{other} is damaged ({reason}); using the previous checkpoint.")
            if repair:
                other.replace(folder / "checkpoint.damaged.pt")
        return _from_format_1(checkpoint) if version == 1 else checkpoint
    for path, reason in damaged.items():
        raise UserError(
            f"{path} is damaged ({reason}), and there is no sound earlier checkpoint. "
            "Restore it from a copy, or start a separate run with run.tag=NAME."
        )
    return None


def _from_format_1(checkpoint: Checkpoint) -> Checkpoint:
    """Format 1 knew no optimizer but SGD."""
    checkpoint["optimizer"] = {name: {"momentum_buffer": t} for name, t in checkpoint.pop("momentum").items()}
    checkpoint["train_metrics"] = checkpoint.pop("tally")
    return checkpoint


class CheckpointWriter:
    """Writes in the background, as often as the cost of a checkpoint allows."""

    def __init__(self, folder: RunFolder, state_bytes: int, fixed_seconds: float | None) -> None:
        self.folder = folder
        self.fixed_seconds = fixed_seconds
        self.cost = state_bytes / ASSUMED_BYTES_PER_SECOND
        self.last = time.monotonic()
        self.pool = ThreadPoolExecutor(1)
        self.pending: Future[None] | None = None

    @property
    def interval(self) -> float:
        paced = min(MAX_SECONDS, max(MIN_SECONDS, self.cost / TIME_SHARE))
        return paced if self.fixed_seconds is None else self.fixed_seconds

    def due(self) -> bool:
        if self.pending and self.pending.done():
            self.wait()  # a failed write must stop the run now
        return time.monotonic() - self.last >= self.interval

    def save(self, checkpoint: Checkpoint, started: float) -> None:
        """`started` is when the caller began to gather the checkpoint, which is part of its cost."""
        self.wait()
        self.last = started
        self.pending = self.pool.submit(self._write, checkpoint, started)

    def wait(self) -> None:
        pending, self.pending = self.pending, None
        if pending:
            pending.result()

    def close(self) -> None:
        self.pool.shutdown()
        self.wait()

    def _write(self, checkpoint: Checkpoint, started: float) -> None:
        # Through memory, because torch.save hides a full disk behind an error of its own.
        buffer = io.BytesIO()
        torch.save({"format": FORMAT, **checkpoint}, buffer)
        with files.replacing(self.folder / LATEST, keep_as=self.folder / PREVIOUS) as file:
            file.write(buffer.getbuffer())
        self.cost = time.monotonic() - started


def write_tensors(path: Path, tensors: Tensors) -> None:
    files.write(path, safetensors.torch.save({name: t.contiguous() for name, t in tensors.items()}))


def read_tensors(path: Path) -> Tensors:
    try:
        return safetensors.torch.load(path.read_bytes())
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged ({first_line(error)}). Restore it from a copy.") from None


def result_weights(checkpoint: Checkpoint) -> Tensors:
    return checkpoint.get("ema") or checkpoint["model"]


def read_weights(folder: RunFolder) -> Tensors:
    """The final weights, or the latest ones of an unfinished run."""
    if folder.finished:
        if files.file_digest(folder / WEIGHTS) != folder.result()["weights_digest"]:
            raise UserError(
                f"{folder / WEIGHTS} is not the file that the run wrote. Restore it, or rename result.json "
                "and resume the run, which writes both again from the checkpoint."
            )
        return read_tensors(folder / WEIGHTS)
    checkpoint = read_checkpoint(folder)
    if checkpoint is None:
        raise UserError(f"{folder} has no weights yet: it stopped before its first checkpoint.")
    done = checkpoint["position"]["epoch"]
    log.warning(f"{folder} is unfinished: using its checkpoint, after {done} whole epochs.")
    return result_weights(checkpoint)
