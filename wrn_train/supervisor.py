"""The tie between a process and the one of ours that started it: what it reports back, and ending with it."""

import json
import os
import tempfile
from contextlib import suppress

from wrn_train.signals import stop_with_parent

PARENT_VARIABLE, CHANNEL_VARIABLE = "WRN_TRAIN_PARENT", "WRN_TRAIN_CHANNEL"


class Channel:
    """The supervisor's end. It is a file without a name, so that no writer ever waits and nothing is left behind."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.fds = [self.file.fileno()]

    def environment(self) -> dict[str, str]:
        return {PARENT_VARIABLE: str(os.getpid()), CHANNEL_VARIABLE: str(self.file.fileno())}

    def close(self) -> dict[str, str]:
        """The first message on each subject."""
        with self.file:
            self.file.seek(0)
            return dict(json.loads(line) for line in reversed(self.file.readlines()) if line.endswith("\n"))


def tell(subject: str, text: str) -> None:
    if descriptor := os.environ.get(CHANNEL_VARIABLE):
        with suppress(OSError):
            os.write(int(descriptor), f"{json.dumps([subject, text])}\n".encode())


def stop_if_orphaned() -> None:
    if parent := os.environ.get(PARENT_VARIABLE):
        stop_with_parent(int(parent))
