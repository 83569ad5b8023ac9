"""A recipe on its own, for one network and data set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from wrn_train.config import presets
from wrn_train.config.base import Flat
from wrn_train.config.presets import Layer
from wrn_train.errors import UserError

TITLES = {"cifar10": "CIFAR-10", "cifar100": "CIFAR-100", "svhn": "SVHN", "imagenet": "ImageNet"}
IMAGE_SIZES = {"cifar": 32, "imagenet": 224}  # for a recipe that gives none


@dataclass(frozen=True)
class Recipe:
    """`reference` is the built-in recipe from which departures are counted, if this one is a user's own."""

    name: str
    title: str
    layout: str
    layers: list[Layer]
    reference: "Recipe | None" = None

    @property
    def values(self) -> Flat:
        return {"data.image_size": IMAGE_SIZES[self.layout]} | presets.merged(self.layers)

    def value_beside(self, key: str, other: str) -> Any:
        """What `other` was in the file that set `key`: the epochs for which milestones were written, say."""
        count = max((number for number, layer in enumerate(self.layers, 1) if key in layer.values), default=0)
        return replace(self, layers=self.layers[:count]).values.get(other)


def recipe_for(layout: str, data_name: str) -> str:
    """The data set whose numbers apply. It goes by what the data is, and not by the name of its file."""
    if layout == "imagenet":
        return "imagenet"
    return data_name if data_name in ("cifar100", "svhn") else "cifar10"


def load(
    name: str, layout: str, data_name: str, config_dirs: Sequence[Path] = (), models_own: str = presets.DEFAULT_RECIPE
) -> Recipe:
    part = recipe_for(layout, data_name)
    layers = presets.layers(f"recipe/{name}", config_dirs, part)
    for layer in layers:
        for key in layer.values:
            if key.startswith("model.") or key == "data.name":
                raise UserError(f"{layer.path}: a recipe cannot set {key}. Put it in a model or an experiment file.")

    title = f"{name} for {TITLES.get(data_name, data_name)}"
    has_part = any(layer.path.stem == part for layer in layers)
    settings_of = part if has_part or part == "imagenet" else "cifar10"
    if settings_of != data_name:
        title += f", with its {TITLES[settings_of]} settings"

    reference, built_in = None, presets.available("recipe")
    if name not in built_in:
        builds_on = [layer.path.stem for layer in layers if layer.path in built_in.values()]
        candidates = [*reversed(builds_on), models_own, presets.DEFAULT_RECIPE]
        reference = load(next(other for other in candidates if other in built_in), layout, data_name)
        title = f"{name} for {TITLES.get(data_name, data_name)}, your own; its departures are from {reference.name}"
    return Recipe(name, title, "imagenet" if part == "imagenet" else "cifar", layers, reference)
