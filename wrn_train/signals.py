"""Requests to stop: by signal, or by the death of the process that started this one."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# submitit pre-empts with SIGUSR2. Supervisors here use it too, as their jobs may be ignoring SIGTERM.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2)
GRACE_SECONDS = 90


class Interrupted(BaseException):
    """A signal asked this process to stop."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


class Stop:
    """The first signal raises Interrupted, unless `deferred` says that someone is polling `number`."""

    def __init__(self) -> None:
        self.number = 0
        self.deferred = False

    def _handle(self, number: int, frame: FrameType | None) -> None:
        first = not self.number
        self.number = self.number or number
        if first and not self.deferred:
            raise Interrupted(number)

    @contextmanager
    def listening(self) -> Iterator[None]:
        self.number, self.deferred = 0, False
        # nohup and submitit mean it when they ignore a signal; a shell ignores SIGINT in any `job &`.
        wanted = [s for s in STOP_SIGNALS if s == signal.SIGINT or signal.getsignal(s) != signal.SIG_IGN]
        previous = {number: signal.signal(number, self._handle) for number in wanted}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)


stop = Stop()


def stop_with_parent(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGUSR2)
        time.sleep(GRACE_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
