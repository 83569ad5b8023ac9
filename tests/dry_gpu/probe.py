"""wrn-train on the dry GPU, watched. Each rank writes what it saw to probe-RANK.json.

Values on the dry GPU are garbage. So whatever judges them still runs, and then its answer is replaced.
DRY_GPU_STOP_AFTER sends SIGTERM after that many steps, and DRY_GPU_BREAK_CAPTURE plants a host read in the capture.
"""

import ctypes
import functools
import json
import os
import signal
import sys
from collections import Counter
from pathlib import Path

import torch
from torch._dynamo.utils import counters as compiler_counters

from wrn_train.cli import job, train
from wrn_train.launch import processes
from wrn_train.placement import Placement
from wrn_train.speed import check
from wrn_train.training import metrics, monitor
from wrn_train.training.trainer import Trainer

NAMES = ("launches", "waits", "drains", "replays", "replays_done", "most_in_flight", "faults")


class Counters(ctypes.Structure):
    _fields_ = [(name, ctypes.c_long) for name in NAMES]


def card_counters():
    function = ctypes.CDLL(None).dry_gpu_counters
    function.restype = ctypes.POINTER(Counters)
    return Counter({name: getattr(function().contents, name) for name in NAMES})


def wrap(owner, name):
    """The decorated function takes the place of `owner.name`, and gets the original as its first argument."""

    def decorate(replacement):
        original = getattr(owner, name)
        setattr(owner, name, functools.wraps(original)(lambda *arguments: replacement(original, *arguments)))

    return decorate


seen = {"verdicts": 0, "steps": 0, "peak": 0, "training_peak": None, "per_step": []}
marks = {}


def note_peak():
    seen["peak"] = max(seen["peak"], torch.cuda.max_memory_reserved())


@wrap(check, "verdict")
def _(original, gaps):
    original(gaps)
    seen["verdicts"] += 1


@wrap(Trainer, "non_finite")
def _(original, trainer):
    original(trainer)


@wrap(metrics, "figures")
def _(original, sums, split):
    return original(torch.ones_like(sums.cpu()), split)


monitor.figures = metrics.figures


@wrap(Trainer, "train_step")
def _(original, trainer, batch):
    """The very first steps show what training alone needs."""
    first = seen["training_peak"] is None
    if first:
        note_peak()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        for _ in range(2):
            original(trainer, batch)
        seen["training_peak"] = torch.cuda.max_memory_reserved()
    original(trainer, batch)
    if os.environ.get("DRY_GPU_BREAK_CAPTURE") and torch.cuda.is_current_stream_capturing():
        batch.labels.sum().item()


@wrap(monitor.Monitor, "before_training")
def _(original, observer):
    original(observer)
    marks.pop("step", None)  # an epoch's first step also sends the epoch's order
    marks.setdefault("graphs", compiler_counters["stats"]["unique_graphs"])


@wrap(monitor.Monitor, "after_train_step")
def _(original, observer, batch):
    seen["steps"] += 1
    if seen["steps"] == int(os.environ.get("DRY_GPU_STOP_AFTER", 0)):
        os.kill(os.getpid(), signal.SIGTERM)
    original(observer, batch)
    now = card_counters()
    if "step" in marks:
        seen["per_step"].append({name: now[name] - marks["step"][name] for name in ("launches", "waits", "drains")})
    marks["step"] = now


def main():
    processes.COMMAND[1:] = [__file__]
    status = job.main() if processes.PLAN_VARIABLE in os.environ else train.main()
    if seen["steps"]:
        note_peak()
        compiled = compiler_counters["stats"]["unique_graphs"]
        report = seen | card_counters() | {"compiled": compiled, "recompiled": compiled - marks["graphs"]}
        Path(f"probe-{Placement.current().rank}.json").write_text(json.dumps(report))
    return status


if __name__ == "__main__":
    sys.exit(main())
