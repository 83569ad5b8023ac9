"""wrn-train"""

import os

import wrn_train
from wrn_train.cli.command import command
from wrn_train.errors import UserError
from wrn_train.signals import stop_with_parent


@command(results_on_stdout=False)
def main(argv: list[str]) -> int:
    under_torchrun = "TORCHELASTIC_RUN_ID" in os.environ
    if under_torchrun:
        stop_with_parent(os.getppid())  # torchrun leaves its ranks behind when it is killed
    if "--version" in argv:
        print(f"wrn-train {wrn_train.__version__}")
        return 0
    if "--help" in argv or "-h" in argv:
        from wrn_train.cli.help import help_text

        print(help_text())
        return 0

    from wrn_train.cli import arguments, compose, tasks

    parsed = arguments.parse(argv)
    if parsed.multirun and under_torchrun:
        raise UserError("torchrun cannot start a sweep. Use wrn-train -m devices=N.")
    try:
        compose.run_hydra(tasks.show_config if parsed.show_config else tasks.train, parsed.for_hydra(), argv)
    except tasks.JobFailed as failure:
        return failure.status
    return 0
