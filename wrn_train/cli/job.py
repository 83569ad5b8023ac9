"""The command that a supervisor starts for each rank of a job. Its plan is in the environment."""

import os
from contextlib import suppress

from wrn_train.cli.command import command
from wrn_train.errors import OtherRankFailed, explain
from wrn_train.launch import job
from wrn_train.launch.processes import (
    FAILURE_VARIABLE,
    MAX_REASON_BYTES,
    NEW_PROCESS_STATUS,
    PARENT_VARIABLE,
    PLAN_VARIABLE,
)
from wrn_train.runs.plan import Plan
from wrn_train.signals import stop_with_parent


@command(results_on_stdout=False)
def main(_: list[str]) -> int:
    if parent := os.environ.get(PARENT_VARIABLE):
        stop_with_parent(int(parent))
    try:
        job.execute(Plan.model_validate_json(os.environ[PLAN_VARIABLE]))
    except job.NeedsNewProcess as error:
        _tell_supervisor(str(error))
        return NEW_PROCESS_STATUS
    except Exception as error:
        if not isinstance(error, OtherRankFailed):
            _tell_supervisor(explain(error))
        raise
    return 0


def _tell_supervisor(reason: str) -> None:
    if descriptor := os.environ.get(FAILURE_VARIABLE):
        with suppress(OSError):
            os.write(int(descriptor), reason.encode(errors="backslashreplace")[:MAX_REASON_BYTES] + b"\0")


if __name__ == "__main__":
    raise SystemExit(main())
