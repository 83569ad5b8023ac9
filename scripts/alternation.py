"""Timing training processes epoch by epoch and in turn, so that a machine's slow spells hit all of them alike."""

import os
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress

import psutil


class Failed(Exception):
    """A contender gave no epoch."""


class OutOfTime(Failed):
    """The benchmark's deadline came first."""


class Contender:
    """Copies of a command that prints a line starting with "epoch" after each. They run only during their turn."""

    def __init__(self, commands: Sequence[Sequence[str]], environment: dict[str, str], deadline: float) -> None:
        self.deadline = deadline
        self.errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.processes = [
            subprocess.Popen(
                [sys.executable, *command],
                env=environment,
                stdout=subprocess.PIPE,
                stderr=self.errors,
                bufsize=0,
                start_new_session=True,
            )
            for command in commands
        ]
        self.peak_bytes = 0
        self.last_line = ""

    @property
    def ended(self) -> bool:
        return any(process.poll() is not None for process in self.processes)

    def epoch(self) -> float:
        """Lets every copy finish one more epoch. Returns the seconds until the last has."""
        started = time.perf_counter()
        for process in self.processes:
            os.killpg(process.pid, signal.SIGCONT)
        waiting = {process.stdout: process for process in self.processes if process.stdout}
        while waiting:
            if time.monotonic() > self.deadline:
                raise OutOfTime("not measured, for lack of time")
            for pipe in select.select(list(waiting), [], [], 0.1)[0]:
                line = pipe.readline().decode()
                if not line:
                    self.errors.seek(0)
                    raise Failed(f"exit status {waiting[pipe].wait()}: {self.errors.read()[-1500:]}")
                if line.startswith("epoch") and " step " not in line:
                    os.killpg(waiting.pop(pipe).pid, signal.SIGSTOP)
                    self.last_line = line
            self.peak_bytes = max(self.peak_bytes, psutil.Process(self.processes[0].pid).memory_info().rss)
        return time.perf_counter() - started

    def close(self) -> None:
        for process in self.processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
        self.errors.close()


def alternate(first: Contender, second: Contender, rounds: int) -> tuple[list[float], list[float]]:
    """The seconds of each one's epochs. Who begins a round changes, so that a drift favours neither."""
    seconds: dict[Contender, list[float]] = {first: [], second: []}
    for number in range(rounds):
        for contender in (second, first) if number % 2 else (first, second):
            seconds[contender].append(contender.epoch())
    return seconds[first], seconds[second]


def ratio(numerators: Sequence[float], denominators: Sequence[float]) -> dict[str, float]:
    """The median over the rounds, and their range."""
    ratios = [a / b for a, b in zip(numerators, denominators, strict=True)]
    return {"ratio": statistics.median(ratios), "lowest": min(ratios), "highest": max(ratios)}
