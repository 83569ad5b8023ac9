"""Finding run folders, and grouping their seeds."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel

from wrn_train.config.base import Flat, parse
from wrn_train.config.network import ModelSettings
from wrn_train.errors import UserError, explain
from wrn_train.files import digest
from wrn_train.runs.folder import RunFolder


class _Settings(BaseModel):
    seed: int
    model: dict[str, object]


class _Record(BaseModel):
    """The part of run.json that reports need; checking all of it would triple their time."""

    state: str
    settings: _Settings
    identity: Flat
    recipe: str
    departures: list[str]
    data_departure: str | None
    parameters: int
    train_digest: str
    test_digest: str


class Errors(BaseModel):
    test_error: float
    test_top5_error: float


class _Best(BaseModel):
    error: float


class Result(Errors):
    val_error: float | None = None
    epochs: int
    seconds: float
    hardware: str
    picked_by_test_error: _Best


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    seed: int
    state: str
    result: Result | None
    crops: dict[str, Errors]  # by file name

    def errors(self, crop: int | None) -> Errors | None:
        return self.crops.get(RunFolder.crop_file(crop)) if crop else self.result


@dataclass
class Group:
    """The runs of one configuration."""

    record: _Record
    by_seed: dict[int, Run] = field(default_factory=dict)

    @property
    def identity(self) -> Flat:
        return self.record.identity

    @property
    def recipe(self) -> str:
        return self.record.recipe.partition(" for ")[0]

    @cached_property
    def network(self) -> str:
        return ModelSettings.model_construct(**self.record.settings.model).title  # type: ignore[arg-type]

    @property
    def finished(self) -> list[Run]:
        return [run for _, run in sorted(self.by_seed.items()) if run.result]

    @property
    def results(self) -> list[Result]:
        return [run.result for run in self.finished if run.result]

    @property
    def others(self) -> Counter[str]:
        return Counter(run.state for run in self.by_seed.values() if not run.result)


def collect(roots: Sequence[Path]) -> tuple[list[Group], list[str]]:
    """The groups, and a line for each folder that was left out."""
    groups: dict[str, dict[str, Group]] = defaultdict(dict)
    problems: list[str] = []
    for path, names in dict(found for root in roots for found in _run_folders(root, problems)).items():
        try:
            record, run = _read(RunFolder(path), names)
        except (UserError, OSError) as error:
            problems.append(f"Left out {path}: {explain(error)}")
            continue
        seeds = (
            groups[digest(record.identity)].setdefault(record.train_digest + record.test_digest, Group(record)).by_seed
        )
        if twin := seeds.get(run.seed):
            run, dropped = (run, twin) if run.result and not twin.result else (twin, run)
            problems.append(f"Left out {dropped.folder}: it has the settings and the seed of {run.folder}.")
        seeds[run.seed] = run
    for versions in groups.values():
        # The same settings on other images under one name. Which are the true ones cannot be told from here.
        for images, group in versions.items() if len(versions) > 1 else ():
            record = group.record
            record.identity["data.content"] = digest(images)
            record.data_departure = f"one of {len(versions)} versions of the images ({digest(images)[:6]})"
            record.departures.append(record.data_departure)
    return [group for versions in groups.values() for group in versions.values()], problems


def _run_folders(root: Path, problems: list[str]) -> Iterator[tuple[str, list[str]]]:
    if not root.is_dir():
        raise UserError(f"{root} is not a folder.")
    seen = set()
    for folder, inside, names in os.walk(root, onerror=lambda e: problems.append(explain(e)), followlinks=True):
        status = os.stat(folder)  # noqa: PTH116
        if (status.st_dev, status.st_ino) in seen:
            inside.clear()
            continue
        seen.add((status.st_dev, status.st_ino))
        inside.sort()
        if {"run.json", "result.json", "classes.json"}.intersection(names):
            yield folder, names


def _read(folder: RunFolder, names: list[str]) -> tuple[_Record, Run]:
    record = parse(_Record, folder.read_json("run.json"), "run.json: ")
    if not {"model.family", "data.name", "train.epochs"} <= record.identity.keys():
        raise UserError("run.json is damaged: its identity is incomplete.")
    result = parse(Result, folder.result(), "result.json: ") if folder.finished else None
    state = record.state if record.state in ("failed", "diverged") else "unfinished"
    crops = {n: parse(Errors, folder.read_json(n), f"{n}: ") for n in names if n.startswith("result-crop")}
    return record, Run(folder, record.settings.seed, "finished" if result else state, result, crops)
