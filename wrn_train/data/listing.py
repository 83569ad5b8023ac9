"""Finding image files in folders."""

import hashlib
import os
import unicodedata
import zipfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wrn_train import files
from wrn_train.config.resolve import root_variable
from wrn_train.config.settings import DataSettings
from wrn_train.data.depth import Levels
from wrn_train.data.splits import Files, Split
from wrn_train.errors import DataMissing, UnreadableImage, UserError

READABLE = ".jpg .jpeg .jpe .jfif .png .bmp .gif .tif .tiff .webp .avif .ppm .pgm .pbm"
UNREADABLE = ".heic .heif .jxl"  # listed so that they are reported rather than passed over
EXTENSIONS = tuple(f"{READABLE} {UNREADABLE}".split())
CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__", "$recycle.bin"}
SPLIT_NAMES = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test", "testing")}
Place = tuple[int, int]  # a folder, by whichever link it is reached


def root_folder(data: DataSettings) -> Path:
    if data.root is None:
        raise DataMissing(f"data={data.name} needs data.root=DIR, or {root_variable(data.name)} in the environment.")
    if not Path(data.root).is_dir():
        raise DataMissing(f"data.root={data.root} is not a folder.")
    return Path(data.root)


def _place(path: Path) -> Place:
    status = path.stat()
    return status.st_dev, status.st_ino


def holds_images(folder: Path) -> bool:
    return any(name.lower().endswith(EXTENSIONS) for _, _, names in os.walk(folder) for name in names)


def visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in CLUTTER


def subfolders(folder: Path) -> dict[str, Path]:
    """By composed name, since macOS writes accents as separate characters."""
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if visible(entry.name) and entry.is_dir()]
    found = {unicodedata.normalize("NFC", name): folder / name for name in names}
    if len(found) < len(names):
        raise UserError(f"{folder} has two folders whose names differ only in how an accent is stored.")
    return dict(sorted(found.items()))


def split_folders(root: Path) -> dict[str, Path]:
    found, inside = {}, subfolders(root)
    for split, spellings in SPLIT_NAMES.items():
        matches = [path for name, path in inside.items() if name.lower() in spellings]
        if len(matches) > 1:
            raise UserError(f"Both {matches[0]} and {matches[1]} could be the {split} split.")
        if matches:
            found[split] = matches[0]
    return found


def walk(folder: Path, avoid: Collection[Place] = ()) -> tuple[list[str], list[str]]:
    """The images at any depth under `folder`, and its other files, by relative name. No link leads into `avoid`."""
    images: list[str] = []
    others: list[str] = []
    seen = set()

    def visit(prefix: str) -> None:
        place = _place(folder / prefix)
        if place in seen or (prefix and place in avoid):
            return
        seen.add(place)
        with os.scandir(folder / prefix) as entries:
            named = sorted((entry.name, entry.is_dir()) for entry in entries if visible(entry.name))
        for name, is_folder in named:
            if is_folder:
                visit(f"{prefix}{name}/")
            elif name.lower().endswith(EXTENSIONS):
                images.append(prefix + name)
            else:
                others.append(prefix + name)

    visit("")
    return images, others


@dataclass(frozen=True)
class Listing:
    """Image files by relative name, their labels, and the files that are not used."""

    names: np.ndarray
    labels: np.ndarray
    left_out: list[str]

    def split(self, root: Path, keys: np.ndarray) -> Split:
        return Split(Files(root, self.names), np.arange(len(self.names)), self.labels, keys)

    def only(self, kept: np.ndarray) -> "Listing":
        if kept.all():
            return self
        left_out = [os.fsdecode(name) for name in self.names[~kept].tolist()]
        return Listing(self.names[kept], self.labels[kept], [*self.left_out, *left_out])


@dataclass(frozen=True)
class FileStatus:
    """Digests of a list of files that need no file to be read."""

    sizes: str  # the same for a copy
    stamp: str  # changes with any write


def stat_files(store: Files) -> FileStatus:
    sizes, stamp, root = hashlib.sha256(), hashlib.sha256(store.names.tobytes()), os.fsencode(store.root) + b"/"
    try:
        for name in store.names.tolist():
            status = os.stat(root + name)  # noqa: PTH116
            sizes.update(b"%d " % status.st_size)
            stamp.update(b"%d %d %d " % (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    except FileNotFoundError as error:
        raise UnreadableImage(f"Cannot read the image {os.fsdecode(error.filename)}: {error.strerror}.") from None
    return FileStatus(sizes.hexdigest(), stamp.hexdigest())


def list_classes(folder: Path, classes: Sequence[str], follow_every_link: bool = False) -> Listing:
    """The images in those of `classes` that have a folder here, labelled by name."""
    present = subfolders(folder)
    # A link to a folder above, to another class or to another split would bring in images of other labels.
    above = [folder, *folder.absolute().parents]
    avoid = set() if follow_every_link else {_place(path) for path in (*above, *present.values(), *_beside(folder))}
    names: list[bytes] = []
    labels: list[int] = []
    left_out = sorted(path.name for path in folder.iterdir() if visible(path.name) and not path.is_dir())
    for label, name in enumerate(classes):
        if name in present:
            images, others = walk(present[name], avoid)
            stored = present[name].name
            names += [os.fsencode(f"{stored}/{image}") for image in images]
            labels += [label] * len(images)
            left_out += [f"{stored}/{other}" for other in others]
    return Listing(np.array(names, dtype=bytes), np.array(labels, np.int64), left_out)


def _beside(folder: Path) -> list[Path]:
    """The other splits, if this is one."""
    names = [name for spellings in SPLIT_NAMES.values() for name in spellings]
    return [path for name in names if folder.name in names and (path := folder.with_name(name)).is_dir()]


def list_labelled(folder: Path, classes: Sequence[str], class_of: Mapping[str, str], origin: str) -> Listing:
    """Images whose class a file gives, by their names without the ending. Those of other classes are left out."""
    label_of = {name: label for label, name in enumerate(classes)}
    names, labels = [], []
    for name in walk(folder)[0]:
        found = class_of.get(name.rpartition("/")[2].rpartition(".")[0])
        if found is None:
            raise UserError(f"{folder / name} has no label in {origin}.")
        if found in label_of:
            names.append(os.fsencode(name))
            labels.append(label_of[found])
    return Listing(np.array(names, dtype=bytes), np.array(labels, np.int64), [])


def remembered(
    kind: str, folder: Path, signature: str, compute: Callable[[], dict[str, np.ndarray]], persist: bool
) -> dict[str, np.ndarray]:
    """Arrays about a folder from the cache, for as long as its `signature` stays the same."""
    path = files.cache_dir() / "listings" / f"{kind}-{files.digest(str(folder))}.npz"
    try:
        with np.load(path) as saved:
            if saved["signature"] == signature:
                return dict(saved)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        pass
    arrays = compute()
    if persist:
        with files.lock_beside(path), files.replacing(path) as file:
            np.savez(file, signature=signature, **arrays)  # type: ignore[arg-type]
    return arrays


def images_in(paths: Sequence[Path]) -> list[Path]:
    """Folders give the images under them. Anything else is taken for an image, whatever its name."""
    found = []
    for path in paths:
        inside = [path / name for name in walk(path)[0]] if path.is_dir() else [path]
        if not inside:
            raise UserError(f"There are no images in {path}.")
        found += inside
    return found


def unlabelled(paths: Sequence[Path], levels: Levels | None = None) -> Split:
    zeros, names = np.zeros(len(paths), np.int64), np.array([os.fsencode(path) for path in paths])
    return Split(Files(Path(), names, levels or Levels()), np.arange(len(paths)), zeros, zeros)
