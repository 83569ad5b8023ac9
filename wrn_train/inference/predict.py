"""The most likely classes of image files."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from tqdm import tqdm

from wrn_train.data.listing import unlabelled
from wrn_train.data.workers import Workers, in_order
from wrn_train.inference.trained import Trained
from wrn_train.speed.rewrites import REWRITES, Target


def predict(trained: Trained, paths: Sequence[Path], top: int) -> Iterator[dict[str, Any]]:
    """For each path in turn, its `predictions` or the `error` that stood in their way."""
    size, short_side = trained.crop()
    network = trained.classifier.network
    if REWRITES["winograd"].possible(Target(trained.settings.model, trained.device.type, network.precision)):
        REWRITES["winograd"].apply(network.module)
    requests = in_order("all", len(paths), trained.batch_size())
    remaining = iter(paths)
    with (
        closing(
            Workers(
                {"all": unlabelled(paths, trained.levels_for_new_images)},
                size,
                short_side,
                pin=trained.device.type == "cuda",
            )
        ) as workers,
        tqdm(total=len(paths), unit="image", delay=2, leave=False, disable=None) as bar,
    ):
        for images, problems in workers.attempt(requests):
            best = trained.classifier(images).softmax(1).topk(min(top, len(trained.classes)))
            for slot, (chances, labels) in enumerate(zip(best.values.tolist(), best.indices.tolist(), strict=True)):
                ranked = [
                    {"class": trained.titles[label], "probability": round(chance, 6)}
                    for label, chance in zip(labels, chances, strict=True)
                ]
                answer = {"error": problems[slot]} if slot in problems else {"predictions": ranked}
                yield {"path": str(next(remaining)), **answer}
            bar.update(len(images))
