"""Calling hydra.main, which takes its arguments from sys.argv and its switches from the environment."""

import argparse
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import hydra
from omegaconf import DictConfig

from wrn_train.launch import hydra_setup, tasks
from wrn_train.launch.arguments import Arguments
from wrn_train.launch.user_configs import BUILT_IN_PRIMARY, primary_config
from wrn_train.runs.plan import COMMAND_VARIABLE


class _Escape(BaseException):
    """Carries an error past Hydra, which would put a line of its own before it."""


def run(arguments: Arguments, typed: Sequence[str]) -> None:
    def single_run(config: DictConfig) -> None:
        try:
            if arguments.shown_package is None:
                tasks.train(config)
            else:
                tasks.show_config(config, arguments.shown_package)
        except Exception as error:
            raise _Escape(error) from None

    hydra_setup.check_extras(arguments.overrides)
    task = tasks.train if arguments.multirun else single_run
    try:
        return _main(task, primary_config(arguments.config_file), arguments.for_hydra(), typed)
    except _Escape as escape:
        (error,) = escape.args
    raise error


def complete(argv: Sequence[str]) -> None:
    """Shell completion."""
    _main(tasks.train, BUILT_IN_PRIMARY, argv, argv)


def _main(task: Callable[[DictConfig], Any], config_name: str, argv: Sequence[str], typed: Sequence[str]) -> None:
    hydra_setup.register_plugins()
    # The first makes Hydra raise errors in place of printing them.
    variables = {"HYDRA_FULL_ERROR": "1", COMMAND_VARIABLE: shlex.join(["wrn-train", *typed])}
    with _as_if_typed(argv, variables), _any_help_text(), hydra_setup.hydra_errors():
        hydra.main(f"pkg://{hydra_setup.CONFIG_MODULE}", config_name, version_base="1.3")(task)()


@contextmanager
def _as_if_typed(argv: Sequence[str], variables: dict[str, str]) -> Iterator[None]:
    argv_before, variables_before = sys.argv, {name: os.environ[name] for name in variables if name in os.environ}
    sys.argv = ["wrn-train", *argv]
    os.environ.update(variables)
    try:
        yield
    finally:
        sys.argv = argv_before
        for name in variables:
            del os.environ[name]
        os.environ.update(variables_before)


@contextmanager
def _any_help_text() -> Iterator[None]:
    """From Python 3.14, argparse rejects the lazy object that Hydra gives as one of its help texts."""
    parser: Any = argparse.ArgumentParser
    parser._check_help = lambda *_: None  # hides the method of the base class
    try:
        yield
    finally:
        del parser._check_help
