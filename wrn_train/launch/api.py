"""wrn_train.train: the command, called from Python."""

import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wrn_train import supervisor
from wrn_train.errors import UserError
from wrn_train.runs.folder import Row, RunFolder

COMMAND = [sys.executable, "-P", "-m", "wrn_train"]


@dataclass(frozen=True)
class FinishedRun:
    """`metrics` has a row for each epoch, as in metrics.csv, and `result` is result.json."""

    folder: Path
    test_error: float
    metrics: list[Row]
    result: dict[str, Any]

    def __repr__(self) -> str:
        return f"FinishedRun(folder={str(self.folder)!r}, test_error={self.test_error})"


def train(*words: str) -> FinishedRun:
    """Train one run, or resume or look it up, from the words of the command: train("model=wrn16_4", "data=cifar100").

    It trains in a process of its own, so the caller's logging, signal handlers, random numbers, Hydra and GPU
    memory stay as they are. KeyboardInterrupt saves the run before it passes on. A failure raises UserError.
    """
    if "-m" in words or "--multirun" in words:
        raise UserError("wrn_train.train makes one run. For a sweep, call it in a loop, or use wrn-train -m.")
    channel = supervisor.Channel()
    try:
        status = _run_command([*COMMAND, *map(str, words)], channel)
    finally:
        told = channel.close()
    if status:
        ending = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
        raise UserError(told.get("failure") or f"The run {ending}. The same call resumes it.")
    if "folder" not in told or not RunFolder(told["folder"]).finished:
        raise UserError("Nothing was trained, so there is no run to return. Leave out dry_run and --cfg.")
    folder = RunFolder(told["folder"])
    result = folder.result()
    return FinishedRun(folder.path, result["test_error"], folder.metrics(), result)


def _run_command(command: list[str], channel: supervisor.Channel) -> int:
    """Its lines go through sys.stdout, which is all that a notebook shows."""
    with subprocess.Popen(
        command,
        env=os.environ | channel.environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=channel.fds,
        text=True,
        errors="replace",
    ) as process:
        assert process.stdout is not None
        try:
            for line in process.stdout:
                print(line, end="", flush=True)
        except BaseException:
            process.send_signal(signal.SIGINT)
            print(process.communicate()[0], end="")
            raise
    return process.returncode
