"""The YAML files under configs/, and those in a user's --config-dir."""

import re
from collections.abc import Iterable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from wrn_train.errors import UserError, did_you_mean

BUILT_IN = Path(str(files("wrn_train.configs")))


def available(group: str, config_dirs: Sequence[Path] = ()) -> dict[str, Path]:
    found = {}
    for folder in (*config_dirs, BUILT_IN):
        for path in sorted((folder / group).rglob("*.yaml")):
            found[path.relative_to(folder / group).as_posix().removesuffix(".yaml")] = path
    return found


def spelled_like(typed: str, names: Iterable[str]) -> list[str]:
    """The names that differ from `typed` in case and punctuation at most, as wrn28_10 from WRN-28-10."""

    def words(text: str) -> list[str]:
        return re.findall(r"[^\W\d_]+|\d+", text.lower())

    names = list(names)
    return [typed] if typed in names else [name for name in names if words(name) == words(typed)]


def spelling(group: str, typed: str, config_dirs: Sequence[Path] = ()) -> str:
    names = available(group, config_dirs)
    if matches := spelled_like(typed.removesuffix(".yaml"), names):
        for folder in config_dirs:
            own = folder / group / f"{matches[0]}.yaml"
            # Hydra would take the built-in one without a word.
            if own.is_file() and own.read_bytes() != names[matches[0]].read_bytes():
                raise UserError(f"{own} has the name of a built-in {group}. Give it a name of its own.")
        return matches[0]
    if group == "model":
        choices = "wrn-train --help lists them; other sizes read model=wrn model.depth=34 model.width=10."
    else:
        choices = f"Choose from {', '.join(names)}."
    raise UserError(f"There is no {group} named {typed}.{did_you_mean(typed.lower(), names)} {choices}")


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = OmegaConf.to_container(OmegaConf.create(path.read_text(encoding="utf-8-sig")))
    except (YAMLError, UnicodeError, OmegaConfBaseException, AssertionError) as error:
        raise UserError(f"{path} is not valid YAML in UTF-8: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} should hold keys and values.")
    return {str(key): value for key, value in content.items()}


def load(group: str, name: str, config_dirs: Sequence[Path] = ()) -> dict[str, Any]:
    return read_yaml(available(group, config_dirs)[spelling(group, name, config_dirs)])
