"""TensorBoard's event file. A resumed run writes it afresh, so that no epoch is there twice."""

import time

import torch
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from torch import Tensor
from torch.utils.tensorboard import RecordWriter, summary
from torchvision.utils import make_grid

from wrn_train.config.base import show
from wrn_train.config.settings import Settings
from wrn_train.runs.folder import EVENTS, Row, RunFolder
from wrn_train.runs.identity import shapes_result

OTHER_TAGS = {"lr": "train/lr", "seconds": "speed/seconds", "images_per_second": "speed/images_per_second"}


class Board:
    """Writes the curves, the settings and a picture of the inputs."""

    def __init__(self, folder: RunFolder, settings: Settings, rows: list[Row]) -> None:
        for old in folder.path.glob(EVENTS):
            old.unlink()
        self.path = folder / EVENTS.replace("*", f"{time.time():.6f}")
        self._write(Event(wall_time=time.time(), file_version="brain.Event:2"))
        values = {key: value for key, value in settings.flat().items() if shapes_result(key) or key == "seed"}
        values = {key: show(value) if isinstance(value, list | dict) else value for key, value in values.items()}
        self._add(hparams_pb(values, trial_id="/".join(folder.path.parts[-2:])), 0)
        for row in rows:
            self.add_row(row)

    def add_row(self, row: Row) -> None:
        figures = {key: value for key, value in row.items() if key not in ("epoch", "time")}
        tags = {OTHER_TAGS.get(key, key.replace("_", "/", 1)): value for key, value in figures.items()}
        self._add(_scalars(tags), int(row["epoch"]), row["time"])

    def add_result(self, row: Row) -> None:
        errors = {f"result/{key}": value for key, value in row.items() if key.endswith("error") and "train" not in key}
        self._add(_scalars(errors), int(row["epoch"]))

    def add_samples(self, inputs: Tensor) -> None:
        grid = make_grid(inputs.to("cpu", torch.float32), normalize=True)
        # TensorBoard sorts by tag, and a picture per run should not push the curves off the first screen.
        self._add(summary.image("train_samples", grid, dataformats="CHW"), 0)

    def _add(self, content: Summary, epoch: int, when: float | None = None) -> None:
        self._write(Event(wall_time=when or time.time(), step=epoch, summary=content))

    def _write(self, event: Event) -> None:
        # Not SummaryWriter, whose thread would meet a full disk with a traceback.
        with self.path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())


def _scalars(values: dict[str, float]) -> Summary:
    return Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()])
