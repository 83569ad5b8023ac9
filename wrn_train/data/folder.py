"""A user's own images, in a folder per class."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from wrn_train.config.settings import DataSettings
from wrn_train.data.listing import list_classes, remembered, root_folder, split_folders, subfolders
from wrn_train.data.splits import Dataset, Source, Split, keys_of
from wrn_train.errors import DataMissing, UnreadableImage, UserError, explain

HELD_OUT_PERCENT = 10


def find(data: DataSettings, persist: bool) -> Source:
    root = root_folder(data)
    folders, notes = _labelled_splits(root)
    if folders and "train" not in folders:
        raise DataMissing(f"{root} has {next(iter(folders.values())).name}/ but no train/ with class folders.")
    train_folder = folders.get("train", root)
    classes = list(subfolders(train_folder))
    if len(classes) < 2:
        raise DataMissing(f"{train_folder} should hold a folder per class, at least two; it has {len(classes)}.")
    splits = {name: _read(path, classes, persist, notes) for name, path in (folders or {"train": root}).items()}
    train = splits["train"]
    fewest = 1 if len(splits) > 1 else 2
    for name, size in zip(classes, np.bincount(train.labels, minlength=len(classes)), strict=True):
        if size < fewest:
            raise UserError(f"{train_folder / name} has {size} images, and a class needs {fewest}. Add or remove.")

    if "test" not in splits and "val" in splits:
        splits["test"] = splits.pop("val")
        notes.append(f"{folders['val'].name}/ is the test set, as there is no test/.")
    elif "test" not in splits:
        splits["train"], splits["test"] = _hold_out_test(train)
        notes.append(
            f"There is no val/ or test/, so {HELD_OUT_PERCENT}% of each class is held out as the test set: "
            f"{len(splits['test']):,} images, the same for every seed."
        )
    dataset = Dataset(classes, splits)
    if copies := int(np.isin(dataset.test.keys, dataset.train.keys).sum()):
        notes.append(f"{copies:,} test images are also training images, byte for byte, which lowers the error.")
    return Source(dataset.sizes, lambda: dataset, str(root), fingerprint=dataset.fingerprint, notes=tuple(notes))


def test_candidates(data: DataSettings, classes: Sequence[str]) -> list[Split]:
    """What a run may have been tested on here. The last is the best reading of a folder it has not seen."""
    root = root_folder(data)
    folders, _ = _labelled_splits(root)
    if chosen := folders.get("test") or folders.get("val"):
        return [_read(chosen, classes, True, [])]
    everything = _read(folders.get("train", root), classes, True, [])
    return [_hold_out_test(everything)[1], everything]


def _labelled_splits(root: Path) -> tuple[dict[str, Path], list[str]]:
    folders, notes = split_folders(root), []
    for name, path in list(folders.items()):
        if name != "train" and not subfolders(path):
            notes.append(f"{path} has no class folders, so it is not used.")
            del folders[name]
    if "train" in folders and not subfolders(folders["train"]):
        if subfolders(root).keys() <= {path.name for path in split_folders(root).values()}:
            raise DataMissing(f"{folders['train']} should hold a folder per class, but holds only files.")
        # A class of that name, as among pictures of vehicles.
        return {name: path for name, path in folders.items() if name != "train"}, []
    return folders, notes if folders else []


def _hold_out_test(split: Split) -> tuple[Split, Split]:
    held = split.rank_in_class() < np.maximum(1, split.class_sizes() * HELD_OUT_PERCENT // 100)
    return split.take(~held), split.take(held)


def _read(folder: Path, classes: Sequence[str], persist: bool, notes: list[str]) -> Split:
    if unknown := sorted(subfolders(folder).keys() - set(classes)):
        raise UserError(f"{folder} has a class that training lacks: {unknown[0]}. Rename or remove it.")
    listing = list_classes(folder, classes)
    if not len(listing.names):
        raise DataMissing(f"{folder} has no images in class folders.")
    if listing.left_out:
        examples = ", ".join(listing.left_out[:3]) + (", ..." if len(listing.left_out) > 3 else "")
        notes.append(
            f"{len(listing.left_out):,} files in {folder} are not used, as they are outside class folders or "
            f"lack an image's extension: {examples}"
        )
    paths = [os.fsencode(folder) + b"/" + name for name in listing.names.tolist()]

    def contents() -> Iterator[bytes]:
        for path in tqdm(paths, desc="Hashing images", delay=2, leave=False, disable=None):
            with open(path, "rb", buffering=0) as file:  # noqa: PTH123
                yield hashlib.file_digest(file, "sha256").digest()

    try:
        signature = hashlib.sha256(listing.names.tobytes())
        for status in map(os.stat, paths):
            signature.update(b"%d %d %d " % (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        saved = remembered("keys", folder, signature.hexdigest(), lambda: {"keys": keys_of(contents())}, persist)
    except FileNotFoundError as error:
        raise UnreadableImage(f"Cannot read the image {os.fsdecode(error.filename)}: {explain(error)}") from None
    return listing.split(folder, saved["keys"])
