"""Finding run folders, and grouping their seeds."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel

from wrn_train.config.base import Flat, parse
from wrn_train.errors import UserError, explain
from wrn_train.files import digest
from wrn_train.runs.folder import RunFolder
from wrn_train.runs.record import Record


class Errors(BaseModel):
    """A run's test errors, at its own crop or at another."""

    test_error: float
    test_top5_error: float


class _Best(BaseModel):
    """The best epoch."""

    error: float


class Result(Errors):
    """What reports use of result.json."""

    val_error: float | None = None
    epochs: int
    seconds: float
    hardware: str
    picked_by_test_error: _Best


@dataclass(frozen=True)
class Run:
    """One seed."""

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

    record: Record
    by_seed: dict[int, Run] = field(default_factory=dict)

    @property
    def identity(self) -> Flat:
        return self.record.identity

    @property
    def recipe(self) -> str:
        return self.record.recipe_name

    @property
    def network(self) -> str:
        return self.record.settings.model.title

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
        versions = groups[digest(record.identity)]
        seeds = versions.setdefault(record.train_digest + record.test_digest, Group(record)).by_seed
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


def _read(folder: RunFolder, names: list[str]) -> tuple[Record, Run]:
    record = folder.record()
    if not {"model.family", "data.name", "train.epochs"} <= record.identity.keys():
        raise UserError("run.json is damaged: its identity is incomplete.")
    result = parse(Result, folder.result(), "result.json: ") if folder.finished else None
    state = record.state if record.state in ("failed", "diverged") else "unfinished"
    crops = {n: parse(Errors, folder.read_json(n), f"{n}: ") for n in names if n.startswith("result-crop")}
    return record, Run(folder, record.settings.seed, "finished" if result else state, result, crops)
