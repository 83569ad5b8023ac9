"""A trained network on its test images."""

import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from wrn_train.config.resolve import default_root
from wrn_train.data import sources
from wrn_train.data.device import DeviceSplits
from wrn_train.data.pixels import as_pixels
from wrn_train.data.splits import Files, Split
from wrn_train.data.workers import Workers
from wrn_train.errors import DataMissing, UserError
from wrn_train.inference.trained import Trained
from wrn_train.runs.folder import TRAINED_ON
from wrn_train.training.metrics import Metrics

log = logging.getLogger(__name__)


def find_test_images(trained: Trained, data_root: str | None) -> Split:
    """The run's own test images if they are there; otherwise those that are, with a warning."""
    data = trained.settings.data
    # A run copied from elsewhere names a root that is not here.
    roots = [data_root] if data_root else list(dict.fromkeys([data.root, default_root(data.name)]))
    failures = []
    for root in roots:
        try:
            candidates = sources.test_candidates(data.model_copy(update={"root": root}), trained.classes)
        except DataMissing as failure:
            failures.append(failure)
            continue
        for candidate in candidates:
            if is_own_test_set(trained, own := candidate.balanced(data.test_size)):
                return own.with_levels(trained.levels)
        return _unseen(trained, candidates[-1], root).with_levels(trained.levels_for_new_images)
    raise DataMissing(f"{failures[0]}\nIf the data has moved, give --data-root.")


def is_own_test_set(trained: Trained, split: Split) -> bool:
    recorded = trained.record.file_contents.get("test")
    if recorded and isinstance(split.store, Files) and recorded != split.store.content:
        return False
    return split.digest == trained.record.test_digest


def _unseen(trained: Trained, split: Split, root: str | None) -> Split:
    """Other images than the run's own, less any that it was trained on."""
    seen = np.zeros(len(split), bool)
    if trained.settings.data.name == "folder":
        seen = np.isin(split.keys, np.fromfile(trained.folder / TRAINED_ON, split.keys.dtype))
    if seen.all():
        raise UserError(f"{trained.folder} was trained on every image in {root}, so they cannot test it.")
    left_out = f", leaving out {seen.sum():,} that it was trained on" if seen.any() else ""
    log.warning(f"These are not the run's own test images: using {(~seen).sum():,} from {root}{left_out}.")
    return split.take(~seen)


def test_batches(trained: Trained, split: Split, crop: int | None = None) -> Iterator[tuple[Tensor, Tensor]]:
    size, short_side = trained.crop(crop)
    workers = None
    if trained.settings.model.layout == "imagenet":
        workers = Workers({"test": split}, size, short_side, pin=trained.device.type == "cuda")
    else:
        split = as_pixels(split, size)
    with (
        closing(DeviceSplits({"test": split}, trained.device, False, workers)) as splits,
        tqdm(total=len(split), unit="image", delay=2, leave=False, disable=None) as bar,
    ):
        for images, labels in splits.in_order("test", trained.batch_size(crop)):
            yield images, labels
            bar.update(len(labels))


@dataclass(frozen=True)
class Evaluation:
    """What a network made of a test set."""

    trained: Trained
    split: Split
    crop: int
    metrics: Metrics
    predictions: np.ndarray
    logits: np.ndarray | None

    def summary(self) -> dict[str, Any]:
        return self.metrics.figures("test") | {
            "test_images": len(self.split),
            "crop": self.crop,
            "own_test_set": is_own_test_set(self.trained, self.split),
            "finished": self.trained.folder.finished,
        }

    def per_class(self) -> list[dict[str, Any]]:
        labels, count = self.split.labels, len(self.trained.classes)
        images = np.bincount(labels, minlength=count).tolist()
        wrong = np.bincount(labels[self.predictions != labels], minlength=count).tolist()
        return [
            {"class": title, "images": total, "error": round(100 * errors / total, 4) if total else None}
            for title, total, errors in zip(self.trained.titles, images, wrong, strict=True)
        ]


def evaluate(
    trained: Trained, data_root: str | None = None, crop: int | None = None, keep_logits: bool = False
) -> Evaluation:
    size = trained.crop(crop)[0]
    split = find_test_images(trained, data_root)
    metrics, predictions, kept = Metrics(trained.device), [], []
    for images, labels in test_batches(trained, split, crop):
        logits = trained.classifier(images)
        metrics.update_from_logits(logits, labels)
        predictions.append(logits.argmax(1))
        if keep_logits:
            kept.append(logits.cpu())
    all_logits = torch.cat(kept).numpy() if keep_logits else None
    return Evaluation(trained, split, size, metrics, torch.cat(predictions).cpu().numpy(), all_logits)
