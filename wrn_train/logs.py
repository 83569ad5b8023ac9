"""Lines for the console and for train.log."""

import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging.handlers import MemoryHandler
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

from wrn_train.placement import Placement

log = logging.getLogger("wrn_train")
PREFIX_VARIABLE = "WRN_TRAIN_LOG_PREFIX"  # set for jobs that share a terminal


class _Console(logging.Handler):
    """Writes above any progress bar, and sends warnings to stderr."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self.stream = stream

    def emit(self, record: logging.LogRecord) -> None:
        stream = sys.stderr if record.levelno >= logging.WARNING else self.stream
        # A closed terminal or pipe is no reason to stop training.
        with suppress(OSError, ValueError), tqdm.external_write_mode(stream, nolock=True):
            prefix = os.environ.get(PREFIX_VARIABLE, "")
            text = "".join(f"{prefix}{line}\n" for line in record.getMessage().split("\n"))
            stream.write(text.encode(stream.encoding or "utf-8", "replace").decode(stream.encoding or "utf-8"))
            stream.flush()


@contextmanager
def _attached(handler: logging.Handler) -> Iterator[None]:
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        with suppress(OSError):
            handler.close()


@contextmanager
def to_console(stream: TextIO) -> Iterator[None]:
    log.setLevel(logging.INFO if Placement.current().rank == 0 else logging.ERROR)
    log.propagate = False
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which from Python 3.14 starts a helper process
    logging.raiseExceptions = False  # a full disk is reported once, by whatever needed the space
    with _attached(_Console(stream)):
        yield


class RunLog(MemoryHandler):
    """Holds the opening lines until the run has a folder."""

    def __init__(self) -> None:
        super().__init__(capacity=1)

    def open(self, path: Path) -> None:
        target = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
        target.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        self.setTarget(target)
        self.flush()

    def note(self, message: str) -> None:
        """A line for the file alone."""
        self.handle(logging.makeLogRecord({"msg": message, "levelno": logging.ERROR}))

    def close(self) -> None:
        target = self.target
        super().close()
        if target:
            target.close()


@contextmanager
def run_log() -> Iterator[RunLog]:
    handler = RunLog()
    with _attached(handler):
        yield handler
