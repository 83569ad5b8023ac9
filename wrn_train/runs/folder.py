"""The files of a run folder that need no torch: its record, its metrics and its result."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import Timeout

from wrn_train import files
from wrn_train.config.base import parse
from wrn_train.config.user_code import COPY_FOLDER
from wrn_train.errors import UserError, first_line
from wrn_train.runs.record import Record, State, from_format_1

FORMAT = 2
LATEST, PREVIOUS, WEIGHTS = "checkpoint.pt", "checkpoint.previous.pt", "model.safetensors"
PREPROCESSING, EVENTS = "preprocessing.safetensors", "events.out.tfevents.*"
TRAINED_ON, LOCK = "training-images.hashes", ".lock"
OWN_FILES: tuple[str, ...] = (LATEST, PREVIOUS, WEIGHTS, PREPROCESSING, EVENTS, COPY_FOLDER, TRAINED_ON)
OWN_FILES += ("config.yaml", "classes.json", "metrics.csv", "result.json")
Row = dict[str, float]
COLUMNS = (
    "epoch",
    "lr",
    "train_loss",
    "train_error",
    "test_loss",
    "test_error",
    "test_top5_error",
    "seconds",
    "images_per_second",
    "val_loss",
    "val_error",
)


def check_format(found: Any, path: Path) -> None:
    if not isinstance(found, int):
        raise UserError(f"{path} is damaged: it has no format version.")
    if found > FORMAT:
        raise UserError(f"{path} has format {found}, and this wrn-train reads up to {FORMAT}. Upgrade wrn-train.")


class RunFolder:
    """One seed of one experiment, on disk."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def __str__(self) -> str:
        here = Path.cwd()
        return str(self.path.relative_to(here) if self.path.is_relative_to(here) else self.path)

    @classmethod
    def existing(cls, path: str | Path) -> "RunFolder":
        folder = cls(path)
        if folder.started:
            return folder
        seeds = sorted(record.parent for record in folder.path.glob("*/run.json"))
        if len(seeds) == 1:
            return cls(seeds[0])
        hint = f" Choose one of the {len(seeds)} inside, such as {seeds[0]}." if seeds else ""
        raise UserError(f"{path} is not a run folder: it has no run.json.{hint}")

    @property
    def started(self) -> bool:
        return (self / "run.json").is_file()

    @property
    def finished(self) -> bool:
        return (self / "result.json").is_file()

    @property
    def checkpoints(self) -> list[Path]:
        """Newest first."""
        return [path for name in (LATEST, PREVIOUS) if (path := self / name).exists()]

    def own_files(self) -> list[Path]:
        return [path for pattern in OWN_FILES for path in self.path.glob(pattern)]

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            # The wait lets the processes of a run that was just killed finish dying.
            held = files.lock(self / LOCK, timeout=3)
        except Timeout as error:
            advice = "Wait for it or stop it; run.tag=NAME makes a separate run."
            if Path(error.lock_file).name != LOCK:
                advice += f"\nThis file system has no locks. If that process is gone, remove {error.lock_file}."
            raise UserError(f"{self} is in use by another process. {advice}") from None
        with held:
            for leftover in self.path.glob(f".*{files.PARTIAL}"):
                leftover.unlink()
            yield

    @property
    def in_use(self) -> bool:
        """Whether a process is training this run now."""
        if not self.started or self.finished:
            return False
        try:
            with files.lock(self / LOCK, timeout=0):
                return False
        except Timeout:
            return True
        except OSError:  # nobody trains in a folder that cannot be written
            return False

    def read_json(self, name: str) -> dict[str, Any]:
        path = self / name
        try:
            content = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path} is damaged ({first_line(error)}). Restore it from a copy.") from None
        check_format(content.get("format") if isinstance(content, dict) else None, path)
        return content

    def write_json(self, name: str, content: dict[str, Any]) -> None:
        files.write_json(self / name, {"format": FORMAT, **files.for_json(content)})

    def record(self) -> Record:
        content = self.read_json("run.json")
        try:
            return parse(Record, from_format_1(content) if content["format"] == 1 else content)
        except UserError as error:
            raise UserError(f"{self / 'run.json'} is damaged: {error}") from None

    def save_record(self, record: Record) -> None:
        self.write_json("run.json", record.model_dump())

    def set_state(self, state: State, reason: str = "") -> None:
        self.write_json("run.json", self.read_json("run.json") | {"state": state, "reason": reason})

    def classes(self) -> tuple[list[str], list[str]]:
        """The classes as the data set names them, and as people do."""
        content = self.read_json("classes.json")
        return content["classes"], content["titles"] or content["classes"]

    def result(self) -> dict[str, Any]:
        return self.read_json("result.json")

    @staticmethod
    def crop_file(size: int) -> str:
        return f"result-crop{size}.json"

    def missing_crops(self, sizes: Sequence[int]) -> list[int]:
        return [size for size in sizes if not (self / self.crop_file(size)).exists()]

    def write_metrics(self, rows: Sequence[Row], has_val: bool) -> None:
        header = ",".join(COLUMNS if has_val else COLUMNS[:-2])
        files.write(self / "metrics.csv", "".join([header + "\n", *map(_line, rows)]))

    def append_metrics(self, row: Row) -> None:
        with (self / "metrics.csv").open("a") as file:
            file.write(_line(row))

    def metrics(self) -> list[Row]:
        path = self / "metrics.csv"
        try:
            lines = csv.DictReader(io.StringIO(path.read_text(encoding="utf-8-sig")))
            columns = COLUMNS if "val_error" in (lines.fieldnames or ()) else COLUMNS[:-2]
            return [{key: float(line[key]) for key in columns} for line in lines]
        except (ValueError, TypeError, KeyError, csv.Error) as error:
            raise UserError(f"{path} is damaged ({first_line(error)}).") from None


def _line(row: Row) -> str:
    return ",".join(str(row[column]) for column in COLUMNS if column in row) + "\n"
