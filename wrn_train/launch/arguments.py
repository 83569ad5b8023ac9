"""The command line as people type it, turned into overrides that Hydra can parse."""

import argparse
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from wrn_train.cli import command
from wrn_train.config import presets
from wrn_train.config.base import unknown_setting
from wrn_train.config.settings import DEFAULTS
from wrn_train.errors import UserError, did_you_mean

GROUPS = ("model", "data", "recipe", "experiment")
TABLE_KEYS = ("table", "rows", "cited")
PATH_KEYS = ("data.root", "run.root", "run.dir", "resume", "init_from", "hydra.sweep.dir", "table")
TEXT_KEYS = (*PATH_KEYS, "run.tag", "model.block", "model.factory")
HYDRA_SWEEPS = re.compile(r"(choice|glob|range|sort|shuffle)\(.*\)")
KNOWN = DEFAULTS | dict.fromkeys((*GROUPS, *TABLE_KEYS))


@dataclass
class Arguments:
    overrides: list[str] = field(default_factory=list)
    multirun: bool = False
    config_dirs: list[Path] = field(default_factory=list)
    show_config: bool = False
    hydra_flags: list[str] = field(default_factory=list)

    def for_hydra(self) -> list[str]:
        folders = [f"--config-dir={folder}" for folder in self.config_dirs]
        return [*self.overrides, *folders, *self.hydra_flags, *["--multirun"] * self.multirun]


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def parse(argv: Sequence[str]) -> Arguments:
    parser = argparse.ArgumentParser(prog="wrn-train", add_help=False, allow_abbrev=False)
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--config-dir", "-cd", type=command.path)
    parser.add_argument("--cfg", "-c", choices=["job", "hydra", "all"])
    parser.add_argument("--info", "-i", nargs="?", const="all")
    parser.add_argument("--package", "-p")
    parser.add_argument("--resolve", action="store_true")
    parser.add_argument("--hydra-help", action="store_true")
    options, rest = parser.parse_known_args(argv)

    found = Arguments(multirun=options.multirun, show_config=options.cfg == "job" and not options.package)
    if options.config_dir:
        if not options.config_dir.is_dir():
            raise UserError(f"--config-dir {options.config_dir} is not a folder.")
        found.config_dirs.append(options.config_dir.absolute())
    if not found.show_config:
        for name in ("cfg", "info", "package", "resolve", "hydra_help"):
            if value := getattr(options, name):
                found.hydra_flags.append("--" + name.replace("_", "-") + ("" if value is True else f"={value}"))

    seen: dict[str, str] = {}
    for position, word in enumerate(rest):
        if word.startswith("-"):
            raise _not_an_option(word, rest[position + 1 :])
        key, value = _split(word)
        if seen.setdefault(key, value) != value:
            found.overrides = [override for override in found.overrides if _split(override)[0] != key]
        found.overrides.append(_override(word, key, value, found))
    if "hydra.sweep.dir" in seen and "run.root" not in seen:  # where a Hydra user expects a sweep's runs
        found.overrides.append(_override("", "run.root", seen["hydra.sweep.dir"], found))
    if found.show_config and found.multirun:
        raise UserError("--cfg job shows one run's settings. For a sweep, use dry_run=true.")
    if seen.keys() & set(TABLE_KEYS) and "table" not in seen:
        raise UserError("rows= and cited= would have no effect without table=.")
    if "table" in seen and not found.multirun:
        raise UserError(f"A table is many runs, so it needs -m: wrn-train -m table={seen['table']}")
    return found


def _split(word: str) -> tuple[str, str]:
    key, equals, value = word.partition("=")
    if not equals and not word.startswith("~"):
        hints = [f"{group}={n}" for group in GROUPS for n in presets.spelled_like(word, presets.available(group))]
        raise UserError(f"Settings are written key=value, not {word}." + "".join(f" Did you mean {h}?" for h in hints))
    key = key.lstrip("+~")
    return {"hydra.run.dir": "run.dir"}.get(key, key.removeprefix("hydra.sweeper.table_")), value


def _not_an_option(word: str, following: Sequence[str]) -> UserError:
    name, _, value = word.lstrip("-").partition("=")
    value = value or next((text for text in following[:1] if not re.search("^-|=", text)), "true")
    name = name.replace("-", "_")
    same = [key for key in KNOWN if name in (key, key.replace(".", "_"), key.rpartition(".")[2])]
    hint = f" Write {same[0]}={value}." if same else did_you_mean(name, KNOWN)
    return UserError(f"There is no option {word.partition('=')[0]}: settings are written key=value.{hint}")


def _override(word: str, key: str, value: str, found: Arguments) -> str:
    if word.startswith("~"):
        raise UserError(f"{word}: a setting cannot be deleted. Turn it off with 0, false or [].")
    if key.startswith("model.args."):
        return f"++{key}={value}"
    if key not in KNOWN and not key.startswith("hydra"):
        if word.startswith("+") and any((folder / key).is_dir() for folder in found.config_dirs):
            return word  # a config group of the user's own
        raise unknown_setting(key, KNOWN)
    if key == "cited":
        if value.lower() not in ("true", "false"):
            raise UserError(f"cited={value} should be true or false.")
        return f"++hydra.sweeper.table_cited={value}"
    if key in TABLE_KEYS:
        return f"++hydra.sweeper.table_{key}=[{','.join(map(quoted, _choices(key, value, True)))}]"
    if key not in (*GROUPS, *TEXT_KEYS):
        return word if key.startswith("hydra") else f"{key}={value}"
    if value == "null" or (found.multirun and HYDRA_SWEEPS.fullmatch(value)):
        return f"{key}={value}"
    if key in GROUPS:
        if "," in value and not found.multirun:
            raise UserError(f"{key}={value} names several. To run them all, add -m.")
        names = [presets.spelling(key, name.strip(), found.config_dirs) for name in _choices(key, value, True)]
        return f"{key}={','.join(name if name.isascii() else quoted(name) for name in names)}"
    return f"{key}={','.join(map(quoted, _choices(key, value, found.multirun)))}"


def _choices(key: str, value: str, commas_sweep: bool) -> list[str]:
    """Split at the commas that stand outside quotes and brackets, and take off Hydra's quotes."""
    choices = [value]
    if commas_sweep:
        choices = re.findall(
            r"""(?:^|(?<=,))(?:'[^']*'(?=,|$)|"[^"]*"(?=,|$)|(?:\([^()]*\)|\[[^][]*\]|[^,])+)""", value
        )
    if len(choices) > 1 and key in PATH_KEYS and command.path(value).exists():
        raise UserError(
            f"Under -m a comma sweeps, but {value} is an existing path. "
            f"To mean the path, write {shlex.quote(key + '=' + chr(34) + value + chr(34))}"
        )
    choices = [text[1:-1] if re.fullmatch(r"'.*'|\".*\"", text) else text for text in choices]
    if not choices or not all(choices):
        raise UserError(f"{key} is empty.")
    return [os.path.expanduser(text) for text in choices] if key in PATH_KEYS else choices  # noqa: PTH111
