"""Hydra's launcher for one machine: each job in fresh processes, spread over the visible GPUs."""

import logging
import math
import os
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from wrn_train.errors import UserError
from wrn_train.launch.compose import Composer
from wrn_train.launch.processes import POLL_SECONDS, Job
from wrn_train.logs import PREFIX_VARIABLE
from wrn_train.placement import SHARING_VARIABLE
from wrn_train.runs.plan import Plan
from wrn_train.signals import Interrupted, stop

log = logging.getLogger(__name__)
ELSEWHERE = "running elsewhere"


class ProcessLauncher(Launcher):
    """hydra/launcher=processes"""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.config, self.composer = config, Composer(config, config.hydra)

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        """The way in for other sweepers, such as Optuna's."""
        plans, refusals = {}, []
        for number, overrides in enumerate(job_overrides):
            try:
                plans[number] = self.composer.plan(overrides)
            except UserError as error:
                refusals.append(error)
        # A search may stray into an impossible corner, but if it starts in one, the command is at fault.
        if refusals and (not self.composer.tuning or not (plans or initial_job_idx)):
            raise refusals[0]
        for refusal in refusals:
            log.error(f"A trial is refused, and counts as failed: {refusal}")
        if any(plan.settings.dry_run or plan.settings.estimate for plan in plans.values()):
            raise UserError("dry_run and estimate cannot list the jobs of this sweeper. Check one run without -m.")
        Path(self.config.hydra.sweep.dir).mkdir(parents=True, exist_ok=True)  # Optuna leaves its best trial there
        failed = run_all(list({plan.path: plan for plan in plans.values() if not plan.done}.values()))
        if failed and not self.composer.tuning:
            raise UserError(f"{len(failed)} jobs did not finish.")
        returns = [JobReturn(status=JobStatus.COMPLETED) for _ in job_overrides]
        for number, returned in enumerate(returns):
            returned.return_value = objective(plans[number]) if number in plans else math.inf
        return returns


def objective(plan: Plan) -> float | None:
    """The validation error. A failed trial counts as infinitely bad, since an exception would end the study."""
    return plan.folder.result().get("val_error") if plan.folder.finished else math.inf


def outcome(plan: Plan) -> tuple[str, str]:
    """A job's state, and its result or the reason for having none."""
    folder = plan.folder
    if plan.done:
        return "finished", f"test error {folder.result()['test_error']:.2f}%"
    if folder.finished:
        return "failed", "The evaluation at run.test_crops is missing."
    if not folder.started:
        return "not started", ""
    if folder.in_use:
        return ELSEWHERE, "Another process is training it."
    record = folder.record()
    return "unfinished" if record.state in ("running", "finished") else record.state, record.reason


def visible_gpus() -> list[str]:
    import torch

    from wrn_train.training.hardware import has_gpu

    if not has_gpu():
        return []
    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(index) for index in range(count)]


def run_all(plans: Sequence[Plan]) -> dict[str, str]:
    """Returns, by folder, how each job that did not finish came to its end."""
    if not plans:
        return {}

    def spread(plan: Plan) -> bool:
        return plan.settings.device in ("auto", "cuda")

    load = dict.fromkeys(visible_gpus() if any(map(spread, plans)) else [], 0)
    widest = max(plan.settings.devices for plan in plans)
    if load and widest > len(load):
        raise UserError(f"devices={widest}, but {len(load)} GPUs are visible.")
    at_once = min(len(plans), plans[0].settings.jobs or max(1, len(load) // widest))

    queue = deque(enumerate(plans, start=1))
    running: dict[Job, tuple[str, list[str]]] = {}
    endings = {}
    stop.deferred = True
    while running or (queue and not stop.number):
        while queue and len(running) < at_once and not stop.number:
            number, plan = queue.popleft()
            name = f"[{number}/{len(plans)}]"
            if plan.done or plan.folder.in_use:
                log.info(f"{name} Skipping {plan.folder}, which another process has taken.")
                continue
            gpus = sorted(load, key=load.__getitem__)[: plan.settings.devices] if spread(plan) else []
            load |= {gpu: load[gpu] + 1 for gpu in gpus}
            environment = {"CUDA_VISIBLE_DEVICES": ",".join(gpus)} if gpus else {}
            if gpus:
                environment[SHARING_VARIABLE] = str(math.ceil(at_once * widest / len(load)))
            if at_once > 1:
                environment[PREFIX_VARIABLE] = f"{name} "
            log.info(f"{name} Starting {plan.folder}" + (f" on GPU {','.join(gpus)}" if gpus else ""))
            running[Job(plan, environment, at_once)] = name, gpus
        time.sleep(POLL_SECONDS)
        for job, (name, gpus) in list(running.items()):
            if stop.number:
                job.stop()
            if (code := job.poll()) is None:
                continue
            del running[job]
            load |= {gpu: load[gpu] - 1 for gpu in gpus}
            if not (job.plan.done or stop.number or job.plan.folder.in_use):
                endings[job.plan.path] = job.cause_of_death or job.reason or f"Exit status {code}; see above."
                log.error(f"{name} FAILED: {job.plan.folder}. {endings[job.plan.path]}")
    if stop.number:
        raise Interrupted(stop.number)
    stop.deferred = False
    return endings
