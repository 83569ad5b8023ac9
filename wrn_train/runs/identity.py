"""What makes two runs the same, and how they differ if not."""

import math
import re
from pathlib import Path

from wrn_train.config import user_code
from wrn_train.config.base import Flat, show
from wrn_train.config.settings import DEFAULTS, Settings
from wrn_train.files import digest

_SECTIONS = ("model.", "data.", "augment.", "init.", "optim.", "schedule.", "train.")
_INCIDENTAL = ("data.root", "data.workers", "data.layout", "data.splits", "data.subfolders")  # images count by content
NEUTRAL = ("run.tag", "precision")
"""These make another run, but no departure from a recipe."""
MAX_NAME_DETAIL = 60


def shapes_result(key: str) -> bool:
    return key in NEUTRAL or (key.startswith(_SECTIONS) and key not in _INCIDENTAL)


def identity_of(settings: Settings) -> Flat:
    """The settings that shape the result, less the seed and the options that are off."""
    values = {k: v for k, v in settings.flat(exclude_defaults=True).items() if shapes_result(k)}
    return values | user_code.names(settings)


def is_derived(key: str) -> bool:
    """Whether a key of an identity is no setting, but follows from the content of files."""
    return key not in DEFAULTS


def value_of(identity: Flat, key: str) -> object:
    if key.startswith("init.") and not _is_initialised(identity):
        return None
    return identity.get(key, DEFAULTS.get(key))


def _is_initialised(identity: Flat) -> bool:
    """Whether the `init.` settings gave the first weights."""
    return not identity.keys() & {"init_from", "model.factory"}


def differing_keys(ours: Flat, theirs: Flat, initialised: bool = True) -> list[str]:
    """Milestones and warm-up are the same if they stand at the same share of train.epochs."""
    stretch = ours["train.epochs"] / theirs["train.epochs"]
    initialised = initialised and _is_initialised(ours) and _is_initialised(theirs)

    def same(key: str) -> bool:
        if key.startswith("init.") and not initialised:
            return True
        if key not in ("schedule.milestones", "schedule.warmup_epochs") or key not in ours.keys() & theirs:
            return ours.get(key) == theirs.get(key)
        a, b = (value if isinstance(value, list) else [value] for value in (ours[key], theirs[key]))
        return len(a) == len(b) and all(math.isclose(x, y * stretch, abs_tol=1e-8) for x, y in zip(a, b, strict=True))

    return [key for key in ours | theirs if not same(key)]


def differences(ours: Flat, theirs: Flat, keys: list[str], whose: str) -> list[str]:
    def describe(key: str) -> str:
        other = value_of(theirs, key)
        if other is not None and other == value_of(ours, key):
            return f"{key}={show(other)} (not scaled to train.epochs)"
        return f"{key}={show(value_of(ours, key))}" + ("" if other is None else f" ({whose} {show(other)})")

    return [describe(key) for key in keys]


def find_folder(settings: Settings, identity: Flat, details: Flat) -> Path:
    """The run's folder. The hash decides; the words before it are for people."""
    if settings.run.dir:
        return Path(settings.run.dir)
    words = [f"{key.rpartition('.')[2]}={show(value)}" for key, value in details.items()]
    while len(words) > 1 and len("-".join(words)) > MAX_NAME_DETAIL:
        words.pop()
    detail = "-".join(words)[:MAX_NAME_DETAIL]
    name = "-".join(filter(None, [settings.model.name[:MAX_NAME_DETAIL], settings.data.name, detail]))
    name = re.sub(r"[^A-Za-z0-9.=_-]+", "_", re.sub(r"[][(){}]", "", name)).rstrip("-_=")
    root, code = Path(settings.run.root), digest(identity)[:10]
    group = root / f"{name}-{code}"
    if not group.exists():
        group = min(root.glob(f"*-{code}"), default=group)
    return group / f"seed{settings.seed}"
