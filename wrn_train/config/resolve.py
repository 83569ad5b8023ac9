"""From what the user chose to complete settings: fill in the recipe and refuse what makes no sense."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wrn_train.config import presets, recipes, user_code
from wrn_train.config.base import Flat, flatten, nest, parse, show, unknown_setting
from wrn_train.config.network import ModelSettings, parse_model
from wrn_train.config.settings import DEFAULTS, Settings
from wrn_train.errors import UserError

DEFAULT_MODEL, DEFAULT_DATA = "wrn28_10", "cifar10"
IMAGE_SIZES = {"cifar": 32, "imagenet": 224}
MAX_ZCA_SIZE = 48


@dataclass(frozen=True)
class Resolved:
    settings: Settings
    reference: Settings  # the same network and data under the recipe alone
    recipe: recipes.Recipe
    own_recipe: bool


def resolve(chosen: dict[str, Any], config_dirs: Sequence[Path] = ()) -> Resolved:
    """`chosen` is a tree of settings in which null means: as the recipe or the default has it."""
    given = flatten({key: value for key, value in chosen.items() if key != "recipe"})
    if not given.keys() & {"model.family", "model.factory"}:
        given = flatten({"model": presets.load("model", DEFAULT_MODEL)}) | given
    own_recipe = str(given.pop("model.recipe", "wrn"))
    data_name = str(given.setdefault("data.name", DEFAULT_DATA))
    check_keys(given)
    given |= user_code.locate(given, config_dirs)
    model = parse_model(nest(given)["model"], data_name)
    given = {key: value for key, value in given.items() if not key.startswith("model.")}
    if model.layout == "cifar" and data_name == "imagenet" and "data.image_size" not in given:
        raise UserError(
            f"{model.name} is a network for 32x32 images. For ImageNet, choose one such as model=wrn50_2, "
            "or shrink the images with data.image_size=32."
        )

    content = chosen.get("recipe") or presets.load("recipe", own_recipe, config_dirs)
    recipe = recipes.choose(content, model.layout, data_name, config_dirs)
    check_keys(recipe.values)
    for key in recipe.values:
        if key.startswith("model.") or key == "data.name":
            raise UserError(f"A recipe cannot set {key}. Put it in a model or an experiment file.")
    settings = _apply(model, recipe.values, given)
    check_combinations(settings, given)
    reference = _apply(model, recipe.values, {"data.name": data_name})
    return Resolved(settings, reference, recipe, recipe.name == own_recipe)


def root_variable(data_name: str) -> str:
    return f"WRN_TRAIN_{data_name.upper()}_ROOT"


def default_root(data_name: str) -> str | None:
    return os.path.expanduser(os.environ.get(root_variable(data_name), "")) or None  # noqa: PTH111


def check_keys(values: Flat) -> None:
    for key in values:
        if key.startswith("experiment."):
            raise UserError("An experiment's file must start with the line: # @package _global_")
        if key not in DEFAULTS:
            raise unknown_setting(key, DEFAULTS)


def _apply(model: ModelSettings, recipe: Flat, given: Flat) -> Settings:
    def build(values: Flat) -> Settings:
        return parse(Settings, {**nest(values), "model": model})

    values = {"data.image_size": IMAGE_SIZES[model.layout], **recipe, **given}
    if root := default_root(values["data.name"]):
        values.setdefault("data.root", root)
    draft = build(values)

    # The recipe's own lengths follow the run's; those that the user gives stay as given.
    stretch = draft.train.epochs / recipe.get("train.epochs", draft.train.epochs)
    scaled = {
        "schedule.milestones": [round(epoch * stretch, 9) for epoch in draft.schedule.milestones],
        "schedule.warmup_epochs": round(draft.schedule.warmup_epochs * stretch, 9),
        "augment.cutout": draft.augment.cutout * draft.data.image_size // IMAGE_SIZES[model.layout],
    }
    values |= {key: value for key, value in scaled.items() if key not in given}

    typed = draft.flat()
    for key, reason in _inert(draft):
        if key in given and typed[key] not in (0, []):
            raise UserError(f"{key}={show(given[key])} {reason}.")
        values.pop(key, None)
    return build(values)


def _inert(s: Settings) -> Iterator[tuple[str, str]]:
    """Keys that mean nothing here. A recipe's are dropped, so that they do not reach the hash."""
    large, cosine = s.model.layout == "imagenet", s.schedule.kind == "cosine"
    rules = [
        ("schedule.milestones", cosine, "under schedule.kind=cosine"),
        ("schedule.gamma", cosine or not s.schedule.milestones, "without schedule.milestones"),
        ("optim.nesterov", not s.optim.momentum, "without optim.momentum"),
        ("optim.decay_bn_and_biases", not s.optim.weight_decay, "without optim.weight_decay"),
        ("augment.crop_padding", large, "on an ImageNet network, which takes random resized crops"),
        ("augment.padding", large or not s.augment.crop_padding, "without augment.crop_padding"),
        ("augment.mix_probability", not (s.augment.mixup or s.augment.cutmix), "without mixup or CutMix"),
        ("data.root", s.data.name == "synthetic", "on generated images"),
    ]
    for key in ("init.conv", "init.bn_scale"):
        rules.append((key, s.model.family == "custom", "on your own network, which initialises itself"))
        rules.append((key, bool(s.init_from), "together with init_from"))
    yield from ((key, f"would have no effect {when}") for key, applies, when in rules if applies)
    if s.data.name == "svhn":
        yield "augment.flip", "is refused on SVHN: a mirrored digit is not that digit"


def check_combinations(s: Settings, given: Flat) -> None:
    size, milestones, epochs = s.data.image_size, s.schedule.milestones, s.train.epochs
    problems = [
        (
            list(milestones) != sorted(set(milestones)),
            f"schedule.milestones={show(milestones)} should rise from one to the next.",
        ),
        (
            bool(milestones) and milestones[0] >= epochs,
            f"schedule.milestones={show(milestones)} would have no effect in train.epochs={epochs}. "
            "For a constant rate, give schedule.milestones=[].",
        ),
        (
            bool(milestones) and s.schedule.gamma == 1 and "schedule.gamma" not in given,
            "schedule.milestones needs schedule.gamma, which this recipe does not give.",
        ),
        (
            s.schedule.warmup_epochs >= epochs,
            f"schedule.warmup_epochs={show(s.schedule.warmup_epochs)} must be less than train.epochs={epochs}.",
        ),
        (
            s.augment.crop_padding >= size,
            f"augment.crop_padding={s.augment.crop_padding} must be less than the image size, {size}.",
        ),
        (s.augment.cutout > size, f"augment.cutout={s.augment.cutout} is larger than the image size, {size}."),
        (
            s.data.preprocessing == "zca" and (size > MAX_ZCA_SIZE or s.model.layout == "imagenet"),
            f"data.preprocessing=zca needs a network for small images, of at most {MAX_ZCA_SIZE} pixels a side.",
        ),
        (
            s.data.preprocessing == "zca" and s.augment.padding == "black",
            "augment.padding=black has no meaning after data.preprocessing=zca; use zeros or reflect.",
        ),
        (
            s.data.preprocessing == "zca" and bool(s.run.test_crops),
            "run.test_crops is impossible with data.preprocessing=zca, which is fitted to one size.",
        ),
        (
            s.speed.padding == "on" and s.model.family != "pyramidnet",
            "speed.padding=true would have no effect: only PyramidNets are padded.",
        ),
        (
            s.speed.resident == "on" and s.model.layout == "imagenet",
            "speed.resident=true is impossible: an ImageNet network crops each image afresh from its file.",
        ),
        (s.allow_code and not s.resume, "allow_code would have no effect without resume."),
    ]
    for found, message in problems:
        if found:
            raise UserError(message)
