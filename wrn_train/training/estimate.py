"""estimate=true: the hours and the memory of a run, from some of its real steps. No run folder is written."""

import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

import torch

from wrn_train.data import normalize
from wrn_train.models.cost import measure
from wrn_train.placement import Placement
from wrn_train.runs.estimate import Estimate
from wrn_train.runs.plan import Plan
from wrn_train.speed import features as speed
from wrn_train.speed.network import FastNetwork
from wrn_train.training import hardware, parts
from wrn_train.training.ranks import Ranks
from wrn_train.training.trainer import Trainer

TRAIN_SECONDS, TEST_SECONDS, MIN_ROUNDS = 6.0, 1.0, 3


def estimate(plan: Plan, place: Placement) -> Estimate:
    started, settings, ranks = time.monotonic(), plan.settings, Ranks(place.rank, place.ranks)
    device = hardware.choose_device(settings.device, place.local_rank if ranks.count > 1 else None)
    speed.check_requests(plan, device, ranks.count)
    hardware.configure(settings.deterministic)
    with ranks.joined(device), ExitStack() as held:
        precision = hardware.choose_precision(settings.precision, device, None)
        cost = measure(parts.new_network(plan), settings.data.image_size, plan.sizes.classes)
        parts.check_batch_norm(plan, ranks, cost)
        dataset = parts.read_data(plan)
        features = speed.choose(plan, cost, device, precision, ranks.count, None)
        preprocessing = normalize.fit(settings, dataset.train)
        trainer = parts.start_trainer(
            plan, dataset, preprocessing, None, cost, features, device, precision, ranks, held
        )
        start_up = time.monotonic() - started

        data = trainer.data
        trainer.set_rates(0.0, 0)  # weights that blow up or vanish would change the time of a step
        train_seconds = _seconds_per_image(trainer, trainer.train_step, lambda: data.training(0), TRAIN_SECONDS)
        test_seconds = _seconds_per_image(trainer, trainer.test_step, lambda: data.testing("test"), TEST_SECONDS)
        trainer.graphs.release()
        trainer.evaluated = FastNetwork.for_results(parts.new_network(plan), device)
        final_seconds = _seconds_per_image(trainer, trainer.test_step, lambda: data.testing("test"), TEST_SECONDS)

    trained, tested = sum(plan.batch_sizes) / ranks.count, (plan.sizes.test + plan.sizes.val) / ranks.count
    if device.type == "cuda":
        peak = torch.cuda.max_memory_reserved()
    else:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Estimate(
        hardware=f"{hardware.describe(device)}, {precision}",
        epoch_seconds=trained * train_seconds + tested * test_seconds,
        other_seconds=start_up + tested * (final_seconds - test_seconds),
        peak_bytes=peak,
    )


def _seconds_per_image(
    trainer: Trainer, step: Callable[[Any], None], batches: Callable[[], Iterable[Any]], seconds: float
) -> float:
    """The median of several rounds, after one that warms up. On a GPU a round has many steps, to keep it busy."""
    cuda, rounds = trainer.network.device.type == "cuda", list[float]()
    began, images, steps = time.monotonic(), 0, 0
    deadline = began + seconds
    while True:
        for batch in batches():
            if batch is not None:
                trainer.graphs.run(step, batch)
                images += len(batch.labels)
            steps += 1
            if cuda and steps % 16:
                continue
            if cuda:
                torch.cuda.synchronize()
            now = time.monotonic()
            if images:
                rounds.append((now - began) / images)
            began, images = now, 0
            if not trainer.ranks.any(now < deadline or steps < MIN_ROUNDS * (16 if cuda else 1)):
                return statistics.median(rounds[1:] or rounds or [0.0])
