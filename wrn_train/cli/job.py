"""Carrying out a plan in this process. `python -m wrn_train.cli.job` does so for a supervisor."""

import logging
import os
import sys

from wrn_train.cli.command import command
from wrn_train.errors import CaptureFailed
from wrn_train.signals import stop, stop_with_parent
from wrn_train.training.plan import Plan

log = logging.getLogger("wrn_train")
PLAN_VARIABLE, PARENT_VARIABLE = "WRN_TRAIN_PLAN", "WRN_TRAIN_PARENT"
COMMAND = [sys.executable, "-P", "-m", "wrn_train.cli.job"]


def execute(plan: Plan) -> None:
    from wrn_train.training import session

    try:
        session.train(plan)
    except CaptureFailed:
        _restart_without_graphs(plan)
    stop.deferred = False
    if os.environ.get("RANK", "0") == "0":
        _evaluate_crops(plan)


def _restart_without_graphs(plan: Plan) -> None:
    """A broken capture leaves CUDA's allocator and generator in a state that only a new process is sure to mend."""
    speed = plan.settings.speed.model_copy(update={"graph": "off"})
    plan = plan.model_copy(update={"settings": plan.settings.model_copy(update={"speed": speed})})
    os.execve(COMMAND[0], COMMAND, os.environ | {PLAN_VARIABLE: plan.model_dump_json()})


def _evaluate_crops(plan: Plan) -> None:
    settings, folder = plan.settings, plan.folder
    for crop in folder.missing_crops(settings.run.test_crops):
        from wrn_train.inference.evaluate import evaluate
        from wrn_train.inference.trained import Trained

        # Any code in the folder is what this very plan has just been allowed to run.
        figures = evaluate(Trained(folder, settings.device, allow_code=True), settings.data.root, crop).summary()
        folder.write_json(folder.crop_file(crop), figures)
        log.info(
            f"With crops of {crop}: test error {figures['test_error']:.2f}% (top-5 {figures['test_top5_error']:.2f}%)"
        )


@command(results_on_stdout=False)
def main(_: list[str]) -> None:
    if parent := os.environ.get(PARENT_VARIABLE):
        stop_with_parent(int(parent))
    execute(Plan.model_validate_json(os.environ[PLAN_VARIABLE]))


if __name__ == "__main__":
    raise SystemExit(main())
