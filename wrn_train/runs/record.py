"""What run.json holds."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

import wrn_train
from wrn_train import files
from wrn_train.config.base import Flat, flatten, show
from wrn_train.config.settings import Settings

State = Literal["running", "interrupted", "failed", "diverged", "finished"]


class Session(BaseModel):
    """The part of a run between one start and the next stop, and what it ran on."""

    from_epoch: float
    device: str
    hardware: str
    ranks: int
    threads: int
    bn_batch_size: int
    precision: str
    deterministic: bool
    speed: dict[str, bool]
    padding_multiple: int | None = None
    speed_timed: dict[str, float] = Field(default_factory=dict)  # seconds per step of each candidate
    speed_checked: list[str] = Field(default_factory=list)  # features that passed the start-up check
    speed_dropped: dict[str, str] = Field(default_factory=dict)  # features that were given up, and why
    versions: dict[str, str]

    def changes_from(self, earlier: "Session") -> list[str]:
        ignored = {"from_epoch", "padding_multiple", "speed_timed", "speed_checked", "speed_dropped"}
        old, new = (flatten(session.model_dump(exclude=ignored)) for session in (earlier, self))
        old = {f"speed.{name}": False for name in self.speed} | old  # a feature that is new was off
        return [f"{key} {show(old.get(key))} -> {show(value)}" for key, value in new.items() if old.get(key) != value]


class Record(BaseModel):
    """A run's settings, identity and history."""

    state: State = "running"
    reason: str = ""
    version: str = wrn_train.__version__
    command: str
    settings: Settings
    identity: Flat
    recipe: str
    departures: list[str]
    data_departure: str | None = None
    extends: str | None = None
    parameters: int
    train_digest: str
    test_digest: str
    file_contents: dict[str, str] = Field(default_factory=dict)  # as in Source
    sessions: list[Session] = Field(default_factory=list)

    @property
    def digests(self) -> tuple[str, str]:
        return self.train_digest, self.test_digest

    @property
    def training_departures(self) -> list[str]:
        """Those of how it was trained, which the hash leaves out."""
        shared = [devices_departure(s.ranks, s.bn_batch_size) for s in self.sessions if s.ranks > 1]
        if shared and any(session.ranks == 1 for session in self.sessions):
            shared.append("devices=1 for a part of the run")
        return list(dict.fromkeys(shared))

    @property
    def all_departures(self) -> list[str]:
        return list(dict.fromkeys([*self.departures, *self.training_departures]))

    @property
    def recipe_name(self) -> str:
        return self.recipe.partition(" for ")[0]

    @property
    def code_changed(self) -> bool:
        """Whether wrn-train has changed since the run was last trained."""
        return bool(self.sessions) and self.sessions[-1].versions["code"] != code_digest()


def devices_departure(ranks: int, bn_batch_size: int) -> str:
    return f"devices={ranks} (BN sees {bn_batch_size} images at once)"


def from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Release 0.1.0 checked no folder's layout, and listed `init.` departures for runs that loaded their weights."""
    with suppress(KeyError, TypeError, AttributeError):  # parsing names the damage
        if content["settings"]["data"]["name"] == "folder":
            content["settings"]["data"]["layout"] = "unchecked"
        if content["settings"]["init_from"]:
            content["departures"] = [text for text in content["departures"] if not text.startswith("init.")]
    return content


@cache
def code_digest() -> str:
    package = Path(wrn_train.__file__).parent
    return files.digest([files.file_digest(path) for path in sorted(package.rglob("*.py"))])
