"""Hydra set up for this product, and the way from its config to a plan."""

import argparse
import functools
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast
from unittest.mock import patch

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, OverrideParseException
from hydra.plugins.config_source import ConfigSource
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from wrn_train.config import presets
from wrn_train.config.base import flatten, nest
from wrn_train.config.resolve import Resolved, check_keys, resolve
from wrn_train.config.settings import DEFAULTS
from wrn_train.errors import UserError, first_line
from wrn_train.launch.arguments import GROUPS, quoted
from wrn_train.runs.folder import RunFolder
from wrn_train.runs.plan import COMMAND_VARIABLE, Plan, make_plan, plan_resume

CONFIG_MODULE = "wrn_train.configs"
DOOR = str(Path(__file__).parent / "plugins")

_read_header = ConfigSource._get_header_dict


def _find_header(config_text: str) -> dict[str, str | None]:
    """Hydra would miss a "# @package" line behind a byte-order mark, a comment or a "---"."""
    return _read_header("\n".join(re.findall(r"^\ufeff?\s*(#\s*@package .*)", config_text, re.MULTILINE)))


# On import, because a cluster's job composes its config before any function here is called.
ConfigSource._get_header_dict = staticmethod(_find_header)  # type: ignore[method-assign]


def _per_device(amount: int, *, _root_: DictConfig) -> int:
    return amount * _root_.devices


@contextmanager
def hydra_ready() -> Iterator[None]:
    # A package installed as hydra_plugins would not be found in an editable install.
    if DOOR not in sys.path:
        sys.path.append(DOOR)
    OmegaConf.register_new_resolver("per_device", _per_device, replace=True)
    ConfigStore.instance().store("settings", nest(dict.fromkeys(DEFAULTS.keys() - {"model.args"})))
    # From Python 3.14, argparse rejects the lazy object that Hydra gives as one of its help texts.
    with patch.object(argparse.ArgumentParser, "_check_help", lambda *_: None, create=True), hydra_errors():
        yield


@contextmanager
def hydra_errors() -> Iterator[None]:
    try:
        yield
    except OverrideParseException as error:
        raise UserError(f"Cannot read {error.override}: {first_line(error)}.") from error
    except (HydraException, OmegaConfBaseException) as error:
        causes = [first_line(cause) for cause in (error, error.__cause__) if cause and str(cause)]
        message = ": ".join(dict.fromkeys(causes))
        for extra, word in (("slurm", "submitit"), ("optuna", "optuna")):
            if word in message and "ould not" in message:
                message += f". Install wrn-train with its {extra} extra."
        raise UserError(message) from error
    except (YAMLError, UnicodeDecodeError) as error:
        raise UserError(f"A config file is not valid YAML in UTF-8: {' '.join(str(error).split())}") from error


class _Escape(BaseException):
    """Carries an error past Hydra, which would put a line of its own before it."""


def run_hydra(task: Callable[[DictConfig], Any], argv: Sequence[str], typed: Sequence[str]) -> None:
    @functools.wraps(task)
    def alone(config: DictConfig) -> None:
        try:
            task(config)
        except Exception as error:
            raise _Escape(error) from None

    main = hydra.main(f"pkg://{CONFIG_MODULE}", "train", version_base="1.3")(task if "--multirun" in argv else alone)
    # The first variable makes Hydra raise errors in place of printing them.
    variables = {"HYDRA_FULL_ERROR": "1", COMMAND_VARIABLE: shlex.join(["wrn-train", *typed])}
    with hydra_ready(), patch.object(sys, "argv", ["wrn-train", *argv]), patch.dict(os.environ, variables):
        try:
            return main()
        except _Escape as escape:
            (error,) = escape.args
        raise error


def current() -> DictConfig:
    return cast(DictConfig, HydraConfig.get())


@contextmanager
def composer(config_dirs: Sequence[Path]) -> Iterator[Callable[[Sequence[str]], Resolved]]:
    """A function from overrides to settings, for use outside a Hydra job."""
    search = f"hydra.searchpath=[{','.join(quoted(f'file://{folder}') for folder in config_dirs)}]"

    def compose(overrides: Sequence[str]) -> Resolved:
        config = hydra.compose("train", [search, *overrides])
        return resolve(_chosen(config), config_dirs)

    GlobalHydra.instance().clear()
    with hydra_ready(), hydra.initialize_config_module(CONFIG_MODULE, version_base="1.3"):
        yield compose


def config_dirs_of(hydra_config: DictConfig) -> list[Path]:
    return [Path(source.path) for source in hydra_config.runtime.config_sources if source.schema == "file"]


def _chosen(config: DictConfig) -> dict[str, Any]:
    job = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    return cast(dict[str, Any], OmegaConf.to_container(job, resolve=True))


def resolve_job(config: DictConfig, hydra_config: DictConfig) -> Resolved:
    chosen = _chosen(config)
    if hydra_config.run.dir != "." and not chosen["run"]["dir"]:
        chosen["run"]["dir"] = hydra_config.run.dir
    origin, model = chosen["init_from"], chosen["model"]
    if origin and not (model["family"] or model["factory"]) and Path(origin).expanduser().is_dir():
        chosen["model"] = _network_of(RunFolder.existing(origin)) | flatten(model)
    return resolve(chosen, config_dirs_of(hydra_config))


def _network_of(folder: RunFolder) -> dict[str, Any]:
    model = folder.record().settings.model
    if model.factory:
        raise UserError(f"{folder} trained a user's own network, so init_from needs model= as well.")
    recipe = presets.load("model", model.family)["recipe"]
    return model.model_dump(exclude_defaults=True) | model.options | {"recipe": recipe}


def plan_job(config: DictConfig, hydra_config: DictConfig) -> Plan:
    if config.resume:
        plan = _plan_resume(config, hydra_config.overrides.task)
    else:
        plan = make_plan(resolve_job(config, hydra_config))
    if hydra_config.mode.name != "MULTIRUN":
        if plan.settings.jobs:
            raise UserError("jobs would have no effect without -m.")
    elif is_tuning(hydra_config) and not plan.sizes.val:
        raise UserError(
            "Tuning needs a validation split, or it would pick settings by their test error. Add data.val_size=N."
        )
    return plan


def is_tuning(hydra_config: DictConfig) -> bool:
    return hydra_config.runtime.choices["hydra/sweeper"] not in ("tables", "basic")


def _plan_resume(config: DictConfig, overrides: Sequence[str]) -> Plan:
    keys = [override.partition("=")[0].lstrip("+") for override in overrides]
    for key in keys:
        if key in GROUPS:
            raise UserError(f"{key}= cannot be combined with resume=, which takes the run's own settings.")
    chosen = flatten(_chosen(config))
    # These two have a value even when nobody gave one.
    changes = {key: value for key, value in chosen.items() if key in keys or key not in ("devices", "run.root")}
    check_keys(changes)
    return plan_resume(RunFolder.existing(config.resume), changes)
