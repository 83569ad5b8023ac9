"""A recipe's values for one network and data set."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from wrn_train.config import presets
from wrn_train.config.base import Flat, Section, flatten, parse
from wrn_train.errors import UserError

TITLES = {"cifar10": "CIFAR-10", "cifar100": "CIFAR-100", "svhn": "SVHN", "imagenet": "ImageNet"}


class RecipeFile(Section):
    name: str = "custom"
    extends: str | None = None
    cifar10: dict[str, Any] = Field(default_factory=dict)
    cifar100: dict[str, Any] | None = None
    svhn: dict[str, Any] | None = None
    imagenet: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class Recipe:
    name: str
    title: str
    values: Flat


def choose(content: dict[str, Any], layout: str, data_name: str, config_dirs: Sequence[Path] = ()) -> Recipe:
    files = [parse(RecipeFile, content, "recipe.")]
    while parent := files[0].extends:
        if any(file.extends == parent for file in files[1:]):
            raise UserError(f"recipe.extends={parent} leads in a circle.")
        files.insert(0, parse(RecipeFile, presets.load("recipe", parent, config_dirs), "recipe."))

    # CIFAR-100 and SVHN are written as changes to CIFAR-10, which all other small images borrow.
    parts = ["imagenet" if layout == "imagenet" else "cifar10"]
    if layout == "cifar" and data_name in ("cifar100", "svhn"):
        parts += [data_name] * any(getattr(file, data_name) is not None for file in files)
    values: Flat = {}
    for file in files:
        for part in parts:
            values |= flatten(getattr(file, part) or {})
    name = files[-1].name
    borrowed = "" if parts[-1] == data_name else f", borrowed for {TITLES.get(data_name, data_name)}"
    return Recipe(name, f"{name} for {TITLES[parts[-1]]}{borrowed}", values)
