"""A bar on a terminal, plain lines elsewhere."""

import logging
import os
import shutil
import sys
import time

from tqdm import tqdm

from wrn_train.logs import PREFIX_VARIABLE
from wrn_train.runs.folder import Row

log = logging.getLogger(__name__)
PLAIN_SECONDS = 60


def _columns() -> int:
    # tqdm's own measuring hides the bar on a terminal that reports a size of zero, as containers' often do.
    return shutil.get_terminal_size().columns - 1


class Progress:
    """Shows the running figures and the time left."""

    def __init__(self, epochs: int, steps_per_epoch: int, steps_done: int, shown: bool) -> None:
        self.epochs, self.steps_per_epoch, self.first = epochs, steps_per_epoch, steps_done
        self.started = self.last_line = time.monotonic()
        self.bar = tqdm(
            total=epochs * steps_per_epoch,
            initial=steps_done,
            disable=not (shown and sys.stderr.isatty() and PREFIX_VARIABLE not in os.environ),
            bar_format="{percentage:3.0f}%|{bar}| {desc}",
            ncols=_columns(),
            nrows=24,
            leave=False,
        )

    def _time_left(self, steps_done: int) -> str:
        """For the whole run, evaluation and checkpoints included."""
        pace = (time.monotonic() - self.started) / max(1, steps_done - self.first)
        return tqdm.format_interval(pace * (self.epochs * self.steps_per_epoch - steps_done))

    def within_epoch(self, epoch: int, step: int, figures: Row, images_per_second: float) -> None:
        done = epoch * self.steps_per_epoch + step
        text = (
            f"loss {figures['train_loss']:.3f}  error {figures['train_error']:.1f}%  "
            f"{images_per_second:,.0f} img/s  {self._time_left(done)} left"
        )
        if not self.bar.disable:
            self.bar.n, self.bar.ncols = done, _columns()
            self.bar.set_description_str(f"epoch {epoch + 1}/{self.epochs}  {text}")
        elif time.monotonic() - self.last_line > PLAIN_SECONDS:
            self._line(f"epoch {epoch + 1}/{self.epochs}  step {step}/{self.steps_per_epoch}  {text}")

    def epoch_done(self, row: Row, share_waiting: float | None, gpu_bytes: int | None) -> None:
        epoch = int(row["epoch"])
        splits = [split for split in ("train", "val", "test") if f"{split}_error" in row]
        errors = [f"{split} {row[split + '_error']:5.2f}%" for split in splits]
        parts = [
            f"epoch {epoch:{len(str(self.epochs))}}/{self.epochs}",
            f"lr {row['lr']:<7.4g}",
            f"loss {row['train_loss']:.3f}",
            f"error: {', '.join(errors)}",
            f"{row['seconds']:.1f} s",
            f"{row['images_per_second']:,.0f} img/s",
        ]
        if share_waiting is not None:
            parts.append(f"{share_waiting:.0%} waiting for data")
        if gpu_bytes is not None:
            parts.append(f"{gpu_bytes / 1e9:.1f} GB")
        if epoch < self.epochs:
            parts.append(f"{self._time_left(epoch * self.steps_per_epoch)} left")
        self._line("  ".join(parts))

    def _line(self, text: str) -> None:
        self.last_line = time.monotonic()
        log.info(text)

    def close(self) -> None:
        self.bar.close()
