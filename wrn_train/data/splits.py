"""Labelled images, and fixed subsets of them."""

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from wrn_train import files
from wrn_train.config.settings import DataSettings
from wrn_train.errors import UserError


@dataclass(frozen=True)
class Files:
    """Names are one bytes array: a list of a million strings would be copied into every forked worker."""

    root: Path
    names: np.ndarray

    def __getitem__(self, row: int) -> Path:
        return self.root / os.fsdecode(self.names[row])


@dataclass(frozen=True)
class Split:
    """Labelled images."""

    store: np.ndarray | Files  # uint8 pixels as N x H x W x 3, or image files
    rows: np.ndarray  # where in the store each image is
    labels: np.ndarray
    keys: np.ndarray  # a hash of each image, so that subsets and order do not depend on how files are arranged

    @classmethod
    def of_pixels(cls, pixels: np.ndarray, labels: np.ndarray) -> "Split":
        pixels = np.ascontiguousarray(pixels)
        return cls(pixels, np.arange(len(labels)), labels.astype(np.int64), keys_of(pixels))

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: np.ndarray) -> "Split":
        return Split(self.store, self.rows[indices], self.labels[indices], self.keys[indices])

    @property
    def digest(self) -> str:
        """The same for the same images and labels in any order."""
        mixed = self.keys * (2 * self.labels.astype(np.uint64) + np.uint64(1))
        return f"{int(mixed.sum()):016x}"

    def rank_in_class(self) -> np.ndarray:
        order = np.lexsort((self.keys, self.labels))
        labels = self.labels[order]
        rank = np.empty(len(self), np.int64)
        rank[order] = np.arange(len(self)) - np.searchsorted(labels, labels)
        return rank

    def class_sizes(self) -> np.ndarray:
        """For each image, the size of its class."""
        return np.bincount(self.labels)[self.labels]

    def balanced(self, count: int | None) -> "Split":
        """`count` images, taken from the classes in turn."""
        if not count:
            return self
        return self.take(np.sort(np.lexsort((self.labels, self.rank_in_class()))[:count]))

    def hold_out(self, count: int) -> tuple["Split", "Split"]:
        """The rest, and `count` images taken from the classes in turn; a class keeps its last image longest."""
        rank = self.rank_in_class()
        from_end = self.class_sizes() - 1 - rank
        held = np.zeros(len(self), bool)
        held[np.lexsort((self.labels, from_end, rank == 0))[:count]] = True
        return self.take(~held), self.take(held)


def keys_of(contents: Iterable[Any]) -> np.ndarray:
    digests = b"".join(hashlib.blake2b(content, digest_size=8).digest() for content in contents)
    return np.frombuffer(digests, "<u8")


@dataclass(frozen=True)
class Dataset:
    """`splits` has "train" and "test", and may have "val"."""

    classes: Sequence[str]
    splits: Mapping[str, Split]
    titles: Sequence[str] | None = None  # readable names, where classes are codes

    @property
    def train(self) -> Split:
        return self.splits["train"]

    @property
    def test(self) -> Split:
        return self.splits["test"]

    @property
    def sizes(self) -> "Sizes":
        return Sizes(len(self.classes), len(self.train), len(self.test), len(self.splits.get("val", ())))

    @property
    def digests(self) -> tuple[str, str]:
        return self.train.digest, self.test.digest

    @property
    def fingerprint(self) -> str:
        return files.digest([list(self.classes), {name: split.digest for name, split in self.splits.items()}])

    def select(self, data: DataSettings) -> "Dataset":
        train, splits = self.train, {"test": self.test.balanced(data.test_size)}
        if "val" in self.splits:
            splits["val"] = self.splits["val"].balanced(data.val_size)
        elif data.val_size:
            train, splits["val"] = train.hold_out(data.val_size)
        train = train.balanced(data.train_size)
        # Sorted by content, so that every mirror of a data set gives the same run.
        train = train.take(np.lexsort((train.labels, train.keys)))
        return replace(self, splits={"train": train, **splits})


@dataclass(frozen=True)
class Sizes:
    """The number of classes, and of images in each split."""

    classes: int
    train: int
    test: int
    val: int = 0

    def select(self, data: DataSettings) -> "Sizes":
        """The sizes that Dataset.select will give."""
        train = self.train if self.val else self.train - data.val_size
        for key, wanted, most in (
            ("val_size", data.val_size, self.val or self.train - self.classes),
            ("train_size", data.train_size, train),
            ("test_size", data.test_size, self.test),
        ):
            if wanted and wanted > most:
                raise UserError(f"data.{key}={wanted} is more than the {most:,} images available for it.")
        return Sizes(self.classes, data.train_size or train, data.test_size or self.test, data.val_size or self.val)


@dataclass(frozen=True)
class Source:
    """What is known about a data set before it is read or downloaded."""

    sizes: Sizes
    read: Callable[[], Dataset]
    place: str
    fetch: Callable[[], object] | None = None  # set while a download is still needed
    fingerprint: str | None = None  # set for all but the standard data sets
    departure: str | None = None
    notes: tuple[str, ...] = ()
