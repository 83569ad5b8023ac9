"""wrn-train"""

import os
from collections.abc import Sequence
from functools import partial

import wrn_train
from wrn_train import supervisor
from wrn_train.cli.command import command
from wrn_train.errors import UserError
from wrn_train.placement import Placement, under_torchrun
from wrn_train.signals import stop_with_parent


def main(argv: Sequence[str] | None = None) -> int:
    # Given arguments, this is a call from another program, whose process is not ours to replace.
    return command(results_on_stdout=False)(partial(_train, own_process=argv is None))(argv)


def _train(argv: list[str], own_process: bool) -> int:
    if under_torchrun():
        stop_with_parent(os.getppid())  # torchrun leaves its ranks behind when it is killed
    supervisor.stop_if_orphaned()
    if "--version" in argv:
        print(f"wrn-train {wrn_train.__version__}")
        return 0
    if "--help" in argv or "-h" in argv:
        from wrn_train.cli.help import help_text

        print(help_text())
        return 0

    from wrn_train.cli import hydra_main
    from wrn_train.launch import arguments, job, processes, tasks

    if "--shell-completion" in argv or "-sc" in argv:
        hydra_main.complete(argv)
        return 0

    parsed = arguments.parse(argv)
    if parsed.multirun and under_torchrun():
        raise UserError("torchrun cannot start a sweep. Use wrn-train -m devices=N.")
    try:
        hydra_main.run(parsed, argv)
    except tasks.JobFailed as failure:
        return failure.status
    except job.NeedsNewProcess as error:
        if Placement.current().ranks > 1:
            raise UserError(f"The CUDA graphs could not be recorded: {error}\nAdd speed.graph=false.") from error
        if own_process:
            processes.replace_this_process(error.plan)
        return processes.Job(error.plan).wait()
    return 0
