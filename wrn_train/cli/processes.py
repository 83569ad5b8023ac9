"""A run in processes of its own, one per device."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress

from wrn_train.cli.job import COMMAND, PARENT_VARIABLE, PLAN_VARIABLE
from wrn_train.data.cores import usable_cores
from wrn_train.errors import UserError
from wrn_train.signals import GRACE_SECONDS, Interrupted, stop
from wrn_train.training.plan import Plan

POLL_SECONDS = 0.05
SECONDS_AFTER_FAILURE = 10  # for the other ranks to notice by themselves and record it


class Job:
    def __init__(self, plan: Plan, environment: Mapping[str, str] | None = None, jobs_at_once: int = 1) -> None:
        self.plan = plan
        self.record_before = self._record_time()
        ranks = plan.settings.devices
        shared = {**os.environ, **(environment or {})}
        shared |= {PLAN_VARIABLE: plan.model_dump_json(), PARENT_VARIABLE: str(os.getpid())}
        shared["WRN_TRAIN_JOBS"] = str(jobs_at_once)
        if ranks * jobs_at_once > 1:
            shared.setdefault("OMP_NUM_THREADS", str(max(1, usable_cores() // (ranks * jobs_at_once))))
        if ranks > 1:
            shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(_free_port())}
            shared |= {"WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks)}
        places = [{"RANK": str(rank), "LOCAL_RANK": str(rank)} if ranks > 1 else {} for rank in range(ranks)]
        self.processes = [subprocess.Popen(COMMAND, env=shared | place, stdin=subprocess.DEVNULL) for place in places]
        self.deadline: float | None = None
        self.first_failure = 0

    def stop(self, seconds: float = GRACE_SECONDS) -> None:
        """Ask every rank to save and stop. Those still there after `seconds` are killed."""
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
            self._record_death()
            return self.first_failure
        if self.first_failure:
            self.stop(SECONDS_AFTER_FAILURE)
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

    @property
    def recorded_reason(self) -> str | None:
        """Unless the job failed before it could record anything, and the reason is an earlier attempt's."""
        return self.plan.folder.record().reason if self._record_time() != self.record_before else None

    def _record_time(self) -> int | None:
        return (self.plan.folder / "run.json").stat().st_mtime_ns if self.plan.folder.started else None

    def _record_death(self) -> None:
        folder = self.plan.folder
        if self.cause_of_death and folder.started and not folder.finished:
            with suppress(UserError, OSError), folder.locked():
                if folder.record().state == "running":
                    folder.set_state("interrupted" if stop.number else "failed", self.cause_of_death)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
