import csv
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import psutil
import torch
from PIL import Image
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from wrn_train.config import presets, recipes
from wrn_train.config.resolve import resolve
from wrn_train.config.settings import DataSettings
from wrn_train.data import sources
from wrn_train.training.trainer import Trainer

REPOSITORY = Path(__file__).parents[1]
SMALL_NETWORK = ["model=wrn", "model.depth=10", "model.width=0.5"]
SHORT = ["train.epochs=2", "train.batch_size=16", "device=cpu"]
SMALL_DATA = ["data=synthetic", "data.image_size=8", "data.train_size=70", "data.test_size=30"]
TINY = [*SMALL_NETWORK, *SMALL_DATA, *SHORT]
TINY_PYRAMID = ["model=pyramidnet", "model.depth=8", "model.alpha=5", *SMALL_DATA, *SHORT]
TRAIN = [sys.executable, "-m", "wrn_train"]


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    def ok(self):
        assert self.code == 0, self.err
        return self

    def refused(self, *words):
        """A short message that names the cause, and no traceback."""
        assert self.code != 0, self.out
        message = self.err[self.err.index("Error: ") :]
        assert "Traceback" not in self.err
        assert "Error executing job" not in self.err
        assert len(message.strip().splitlines()) <= 3, message
        for word in words:
            assert word in message
        return self


def settings_for(model="wrn28_10", recipe=None, **values):
    """Settings without Hydra. A double underscore stands for a dot."""
    given = {key.replace("__", "."): value for key, value in values.items()}
    chosen = {"data.name": "cifar10"} | presets.merged(presets.layers(f"model/{model}")) | given
    own = presets.recipe_of_model(model)
    loaded = recipes.load(recipe or own, chosen.get("model.layout", "cifar"), chosen["data.name"])
    return resolve(chosen, given, loaded, own).settings


def source(name, root=None):
    sources._find.cache_clear()
    return sources.find(DataSettings(name=name, root=root and str(root), image_size=32))


def only_run(root="runs"):
    (record,) = Path(root).rglob("run.json")
    return record.parent


def read_json(run, name="result.json"):
    return json.loads((Path(run) / name).read_text())


def board(run):
    return EventAccumulator(str(run), purge_orphaned_data=False).Reload()


def edit_json(path, change):
    content = json.loads(Path(path).read_text())
    change(content)
    Path(path).write_text(json.dumps(content))


def metrics(run, timings=False):
    with (Path(run) / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    return [{k: float(v) for k, v in row.items() if timings or "second" not in k} for row in rows]


def weights(run):
    return load_file(Path(run) / "model.safetensors")


def assert_same_run(one, other):
    torch.testing.assert_close(weights(one), weights(other), rtol=0, atol=0)
    assert metrics(one) == metrics(other)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@contextmanager
def signal_at(call, method="train_step", number=signal.SIGTERM):
    """Send this process a real signal during the given call of the trainer."""
    original, calls = getattr(Trainer, method), []

    def counted(self, *arguments):
        calls.append(None)
        if len(calls) == call:
            os.kill(os.getpid(), number)
        return original(self, *arguments)

    with patch.object(Trainer, method, counted):
        yield


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return found


def alive(processes):
    def running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if running(process)]


@contextmanager
def started(command, **options):
    process = psutil.Popen(
        [str(word) for word in command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    try:
        yield process
    finally:
        if process.poll() is None:
            for member in [*process.children(recursive=True), process]:
                member.kill()


def write_images(root, classes=("cat", "dog", "eel"), count=6, size=(20, 14), seed=0, ending="png"):
    random = np.random.default_rng(seed)
    for name in classes:
        (Path(root) / name).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            pixels = random.integers(256, size=(size[1], size[0], 3), dtype=np.uint8)
            Image.fromarray(pixels).save(Path(root) / name / f"{name}_{seed}_{index}.{ending}")
    return Path(root)
