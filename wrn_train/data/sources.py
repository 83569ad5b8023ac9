"""Which data set a name and a root stand for."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from wrn_train.config.resolve import root_variable
from wrn_train.config.settings import DataSettings
from wrn_train.data import cifar, folder, imagenet, synthetic
from wrn_train.data.splits import Source, Split
from wrn_train.errors import DataMissing


def find(data: DataSettings, persist: bool = True) -> Source:
    """Nothing is downloaded yet. Without `persist`, nothing is written either."""
    return _find(data.name, data.root, persist)


@lru_cache(maxsize=8)  # a sweep asks once per job, and a large folder takes seconds to list
def _find(name: str, root: str | None, persist: bool) -> Source:
    if name == "synthetic":
        return synthetic.find()
    if name == "folder":
        return folder.find(_existing(name, root), persist)
    if name == "imagenet":
        return imagenet.find(_existing(name, root), persist)
    if name == "svhn":
        from wrn_train.data import svhn  # SciPy is slow to import

        return svhn.find(Path(root) if root else None)
    return cifar.find(name, Path(root) if root else None)


def test_candidates(data: DataSettings, classes: Sequence[str]) -> list[Split]:
    """The test images under this root, for which the training images need not be there."""
    if data.name == "folder":
        return folder.test_candidates(_existing(data.name, data.root), classes)
    if data.name == "imagenet":
        return [imagenet.read_val(_existing(data.name, data.root), classes)]
    return [find(data).read().test]


def _existing(name: str, root: str | None) -> Path:
    if root is None:
        raise DataMissing(f"data={name} needs data.root=DIR, or {root_variable(name)} in the environment.")
    if not Path(root).is_dir():
        raise DataMissing(f"data.root={root} is not a folder.")
    return Path(root)
