"""A run in processes of its own, one per device."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NoReturn

from wrn_train import supervisor
from wrn_train.errors import UserError
from wrn_train.placement import Placement
from wrn_train.runs.plan import Plan
from wrn_train.signals import GRACE_SECONDS, Interrupted, stop

COMMAND = [sys.executable, "-P", "-m", "wrn_train.cli.job"]
PLAN_VARIABLE = "WRN_TRAIN_PLAN"
NEW_PROCESS_STATUS = os.EX_TEMPFAIL
POLL_SECONDS = 0.05
SECONDS_AFTER_FAILURE = 10  # for the other ranks to notice by themselves and record it


class Job:
    """Starts the ranks and sees them to their end."""

    def __init__(self, plan: Plan, environment: Mapping[str, str] | None = None, jobs_at_once: int = 1) -> None:
        self.plan, self.jobs_at_once = plan, jobs_at_once
        self.environment = {**os.environ, **(environment or {})}
        self.stopping = False
        self.reason: str | None = None  # why it failed, in its own words
        self._start()

    def _start(self) -> None:
        ranks = self.plan.settings.devices
        self.channel = supervisor.Channel()
        shared = self.environment | self.channel.environment() | {PLAN_VARIABLE: self.plan.as_json()}
        places = [Placement(rank, ranks, rank, ranks, self.jobs_at_once) for rank in range(ranks)]
        if ranks * self.jobs_at_once > 1:
            shared.setdefault("OMP_NUM_THREADS", str(places[0].cores))
        if ranks > 1:
            shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(_free_port())}
        self.processes = [
            subprocess.Popen(
                COMMAND, env=shared | place.environment(), stdin=subprocess.DEVNULL, pass_fds=self.channel.fds
            )
            for place in places
        ]
        self.deadline: float | None = None
        self.first_failure = 0

    def stop(self) -> None:
        """Ask every rank to save and stop."""
        self.stopping = True
        self._end_within(GRACE_SECONDS)

    def _end_within(self, seconds: float) -> None:
        if self.deadline is None:
            self.deadline = time.monotonic() + seconds
            for process in self.processes:
                process.send_signal(signal.SIGUSR2)

    def poll(self) -> int | None:
        """The exit status, once every rank has ended."""
        codes = [process.poll() for process in self.processes]
        # A rank that was killed is the cause; the others only report its absence.
        self.first_failure = self.first_failure or min((code for code in codes if code), default=0)
        if None not in codes:
            return self._ended()
        if self.first_failure:
            self._end_within(SECONDS_AFTER_FAILURE)
        if self.deadline is not None and time.monotonic() > self.deadline:
            for process in self.processes:
                process.kill()
        return None

    def wait(self) -> int:
        stop.deferred = True
        while (code := self.poll()) is None:
            if stop.number:
                self.stop()
            time.sleep(POLL_SECONDS)
        if stop.number and not self.plan.done:
            raise Interrupted(stop.number)
        return code

    @property
    def cause_of_death(self) -> str | None:
        return f"Killed by {signal.Signals(-self.first_failure).name}." if self.first_failure < 0 else None

    def _ended(self) -> int | None:
        self.told = self.channel.close()
        self.reason = self.told.get("failure")
        if self.first_failure == NEW_PROCESS_STATUS and not (self.stopping or self.plan.capture_failure):
            self.plan = self.plan.model_copy(update={"capture_failure": self.reason})
            self._start()
            return None
        folder = self.plan.folder
        if self.cause_of_death and not self.plan.settings.estimate and folder.started and not folder.finished:
            with suppress(UserError, OSError), folder.locked():
                if folder.record().state == "running":
                    folder.set_state("interrupted" if self.stopping else "failed", self.cause_of_death)
        return self.first_failure


def replace_this_process(plan: Plan) -> NoReturn:
    """Unlike a child, the new process has the GPU's memory to itself."""
    os.execve(COMMAND[0], COMMAND, os.environ | {PLAN_VARIABLE: plan.as_json()})


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
