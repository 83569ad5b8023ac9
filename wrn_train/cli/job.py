"""The command that a supervisor starts for each rank of a job. Its plan is in the environment."""

import json
import os

from wrn_train import supervisor
from wrn_train.cli.command import command
from wrn_train.launch import job
from wrn_train.launch.processes import NEW_PROCESS_STATUS, PLAN_VARIABLE
from wrn_train.runs.plan import Plan


@command(results_on_stdout=False)
def main(_: list[str]) -> int:
    supervisor.stop_if_orphaned()
    try:
        job.execute(Plan.model_validate(json.loads(os.environ[PLAN_VARIABLE])))
    except job.NeedsNewProcess as error:
        supervisor.tell("failure", str(error))
        return NEW_PROCESS_STATUS
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
