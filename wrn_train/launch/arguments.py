"""The command line as people type it, turned into overrides that Hydra can parse."""

import argparse
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser

from wrn_train.config import presets
from wrn_train.config.base import show, unknown_setting
from wrn_train.config.presets import GROUPS
from wrn_train.config.settings import DEFAULTS, PATH_KEYS
from wrn_train.errors import UserError, did_you_mean
from wrn_train.files import user_path
from wrn_train.launch.hydra_setup import hydra_errors, quoted, search_path

TABLE_KEYS = ("table", "rows", "cited")
ALL_PATH_KEYS = (*PATH_KEYS, "hydra.sweep.dir", "table")
TEXT_KEYS = (*ALL_PATH_KEYS, "run.tag", "model.block", *(key for key in DEFAULTS if key.endswith(".factory")))
HYDRA_SWEEPS = re.compile(r"(choice|glob|range|sort|shuffle)\(.*\)")
KNOWN = DEFAULTS | dict.fromkeys((*GROUPS, *TABLE_KEYS))


@dataclass
class Arguments:
    """A command line, understood."""

    overrides: list[str] = field(default_factory=list)
    multirun: bool = False
    config_dirs: list[Path] = field(default_factory=list)
    other_sources: list[str] = field(default_factory=list)  # of hydra.searchpath, such as packages
    config_file: Path | None = None
    shown_package: str | None = None  # set under --cfg job; empty for all the settings
    hydra_flags: list[str] = field(default_factory=list)

    def for_hydra(self) -> list[str]:
        return [search_path(self.config_dirs, self.other_sources), *self.overrides, *self.hydra_flags]


def parse(argv: Sequence[str]) -> Arguments:
    found, words = _parse_options(argv)
    values: dict[str, str] = {}
    for position, word in enumerate(words):
        if word.startswith("-"):
            raise _not_an_option(word, words[position + 1 :])
        key, value = _split(word)
        values[key] = value
        found.overrides = [override for override in found.overrides if _split(override)[0] != key]  # the last wins
        found.overrides.append(_override(word, key, value, found))
    if "hydra.sweep.dir" in values and "run.root" not in values:  # where a Hydra user expects a sweep's runs
        found.overrides.append(_override("", "run.root", values["hydra.sweep.dir"], found))
    if found.shown_package is not None and found.multirun:
        raise UserError("--cfg job shows one run's settings. For a sweep, use dry_run=true.")
    if values.keys() & set(TABLE_KEYS) and "table" not in values:
        raise UserError("rows= and cited= would have no effect without table=.")
    if "table" in values and not found.multirun:
        raise UserError(f"A table is many runs, so it needs -m: wrn-train -m table={values['table']}")
    return found


def key_of(override: str) -> str:
    """The setting or group that an override sets. All of a factory's arguments count as one."""
    return re.sub(r"\.args\..*", ".args", override.partition("=")[0].lstrip("+~"))


def override_for(key: str, value: Any) -> str:
    def text(item: Any) -> str:
        if isinstance(item, dict):
            return "{" + ",".join(f"{name}:{text(inner)}" for name, inner in item.items()) + "}"
        if isinstance(item, list | tuple):
            return f"[{','.join(map(text, item))}]"
        return quoted(item) if isinstance(item, str) else show(item)

    return f"++{key}={text(value)}" if ".args" in key else f"{key}={text(value)}"


def _parse_options(argv: Sequence[str]) -> tuple[Arguments, list[str]]:
    """Hydra's options, and the words that are left."""
    parser = argparse.ArgumentParser(prog="wrn-train", add_help=False, allow_abbrev=False)
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--run", "-r", action="store_true")
    parser.add_argument("--config-dir", "-cd", type=user_path)
    parser.add_argument("--config-path", "-cp", type=user_path)
    parser.add_argument("--config-name", "-cn")
    parser.add_argument("--cfg", "-c", choices=["job", "hydra", "all"])
    parser.add_argument("--info", "-i", nargs="?", const="all")
    parser.add_argument("--package", "-p")
    parser.add_argument("--resolve", action="store_true")
    parser.add_argument("--hydra-help", action="store_true")
    options, words = parser.parse_known_args(argv)

    found = Arguments(multirun=options.multirun)
    folders = {"--config-path": options.config_path, "--config-dir": options.config_dir}
    for word in [word for word in words if word.lstrip("+").startswith("hydra.searchpath=")]:
        words.remove(word)
        with hydra_errors():
            sources = OverridesParser.create().parse_override(word).value()
        for source in map(str, sources if isinstance(sources, list) else [sources]):
            if source.startswith("pkg://"):
                found.other_sources.append(source)
            else:
                folders[f"In hydra.searchpath, {source}:"] = user_path(source.removeprefix("file://"))
    for option, folder in folders.items():
        if folder and not folder.is_dir():
            raise UserError(f"{option} {folder} is not a folder.")
        if folder:
            found.config_dirs.append(folder.absolute())
    found.config_file = _config_file(options.config_name, options.config_path, found.config_dirs)
    if found.config_file and found.config_file.parent not in found.config_dirs:
        found.config_dirs.append(found.config_file.parent)

    if options.cfg == "job":
        found.shown_package = options.package or ""
    elif not options.cfg and (options.resolve or options.package):
        raise UserError("--resolve and --package would have no effect without --cfg.")
    else:
        for name in ("cfg", "info", "package"):
            if value := getattr(options, name):
                found.hydra_flags.append(f"--{name}={value}")
        for name in ("resolve", "hydra_help", "multirun"):
            if getattr(options, name):
                found.hydra_flags.append("--" + name.replace("_", "-"))
    return found, words


def _config_file(name: str | None, config_path: Path | None, config_dirs: Sequence[Path]) -> Path | None:
    """The user's file that takes the place of train.yaml, if there is one."""
    if name is None:
        files = [config_path / "train.yaml", config_path / "config.yaml"] if config_path else []
    else:
        file = user_path(name if name.endswith((".yaml", ".yml")) else f"{name}.yaml")
        files = [folder / file for folder in config_dirs or [Path()]]
    if path := next(filter(Path.is_file, files), None):
        return path.absolute()
    if name not in (None, "train", "train.yaml"):
        raise UserError(f"--config-name {name}: there is no {' or '.join(map(str, files))}.")
    return None


def _split(word: str) -> tuple[str, str]:
    key, equals, value = word.partition("=")
    if not equals and not word.startswith("~"):
        hint = ""
        for group in GROUPS:
            for name in presets.spelled_like(word, presets.available(group)):
                hint += f" Did you mean {group}={name}?"
        raise UserError(f"Settings are written key=value, not {word}.{hint}")
    key = key.lstrip("+~").removeprefix("hydra.sweeper.table_")
    return "run.dir" if key == "hydra.run.dir" else key, value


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
    if key_of(key).endswith(".args") and key_of(key) in DEFAULTS:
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
    """The values that are swept, without Hydra's quotes."""
    choices = _split_at_commas(value) if commas_sweep else [value]
    if len(choices) > 1 and key in ALL_PATH_KEYS and user_path(value).exists():
        as_path = shlex.quote(f'{key}="{value}"')
        raise UserError(f"Under -m a comma sweeps, but {value} is an existing path. To mean the path, write {as_path}")
    choices = [text[1:-1] if re.fullmatch(r"'.*'|\".*\"", text) else text for text in choices]
    if not choices or not all(choices):
        raise UserError(f"{key} is empty.")
    return [os.path.expanduser(text) for text in choices] if key in ALL_PATH_KEYS else choices  # noqa: PTH111


def _split_at_commas(value: str) -> list[str]:
    """At those that stand outside brackets, and outside a choice that is quoted as a whole."""
    choices = []
    while True:
        end, depth = 0, 0
        if in_quotes := re.match(r"""('[^']*'|"[^"]*")(?=,|$)""", value):
            end = in_quotes.end()
        while end < len(value) and (value[end] != "," or depth > 0):
            if value[end] in "([{":
                depth += 1
            elif value[end] in ")]}":
                depth -= 1
            end += 1
        choices.append(value[:end])
        if end == len(value):
            return choices
        value = value[end + 1 :]
