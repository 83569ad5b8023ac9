"""What a sweep would cost, without training it: dry_run=true and estimate=true."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from wrn_train.errors import UserError
from wrn_train.launch import launcher
from wrn_train.launch.processes import Job
from wrn_train.runs.estimate import Estimate, duration
from wrn_train.runs.plan import Plan
from wrn_train.signals import stop

log = logging.getLogger(__name__)


def list_jobs(plans: Sequence[Plan]) -> None:
    from wrn_train.models.cost import cost_of

    lines, to_do = [], 0.0
    for plan in plans:
        settings = plan.settings
        cost = cost_of(settings.model, settings.data.image_size, plan.sizes.classes)
        petaflops = cost.training_flops(plan.images_in_all) / 1e15
        to_do += 0 if plan.folder.finished else petaflops
        state = "done" if plan.done else launcher.outcome(plan)[0].replace("not started", "to do")
        lines.append((state, f"{cost.parameters:,}", settings.train.epochs, f"{petaflops:,.4g}", str(plan.folder)))
    log.info(tabulate(lines, ("state", "parameters", "epochs", "PFLOP", "run"), disable_numparse=True))
    done = sum(plan.done for plan in plans)
    log.info(f"{len(plans)} jobs, {done} done. The others cost {to_do:,.4g} PFLOP of training. Nothing was written.")


def estimate_jobs(plans: Sequence[Plan]) -> None:
    """One seed of each experiment is timed, alone and in a fresh process, so that its memory is its own."""
    experiments: dict[Path, list[Plan]] = defaultdict(list)
    for plan in plans:
        if not plan.folder.finished:
            experiments[Path(plan.path) if plan.settings.run.dir else Path(plan.path).parent].append(plan)
    lines, total, failures = [], 0.0, 0
    for path, seeds in experiments.items():
        job = Job(seeds[0])
        status = job.wait()
        stop.deferred = False
        if status:
            failures += 1
            reason = job.cause_of_death or job.reason or "failed"
            lines.append((path.name, str(len(seeds)), reason.partition(". ")[0], ""))
            continue
        found = Estimate.model_validate_json(job.told["estimate"])
        seconds = sum(found.seconds_left(plan) for plan in seeds)
        total += seconds
        lines.append((path.name, str(len(seeds)), duration(seconds), f"{found.peak_bytes / 1e9:.1f}"))
    log.info("\n" + tabulate(lines, ("experiment", "runs", "time", "peak GB"), disable_numparse=True))
    to_do = sum(map(len, experiments.values()))
    log.info(f"{to_do} of {len(plans)} jobs are to do. One at a time, they take {duration(total)}. No run was written.")
    if failures:
        raise UserError(f"{failures} experiments could not be timed, and are not in that total.")
