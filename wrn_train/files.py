"""Writing files so that a reader never finds half of one."""

import errno
import hashlib
import json
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from filelock import AcquireReturnProxy, FileLock, SoftFileLock
from platformdirs import user_cache_path

PARTIAL = ".partial"


@contextmanager
def replacing(path: Path, keep_as: Path | None = None) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once complete. The old one may move to `keep_as`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}{PARTIAL}")
    # A fixed name, so that the next attempt clears up after a kill. A link there must not be followed.
    partial.unlink(missing_ok=True)
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if keep_as and path.exists():
            path.replace(keep_as)
        partial.replace(path)
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write(path: Path, content: bytes | str) -> None:
    with replacing(path) as file:
        file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


def for_json(figures: dict[str, Any]) -> dict[str, Any]:
    """JSON has no infinity and no NaN, so a loss that is not finite becomes null."""
    return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in figures.items()}


def write_json(path: Path, value: Any) -> None:
    write(path, json.dumps(value, indent=2) + "\n")


def user_path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111, as Path.expanduser raises on an unknown user


def cache_dir() -> Path:
    return Path(os.environ.get("WRN_TRAIN_CACHE") or user_cache_path("wrn-train")).expanduser()


def lock(path: Path, timeout: float = -1) -> AcquireReturnProxy:
    """Many clusters' file systems have no flock. There, the existence of a file is the lock."""
    try:
        return FileLock(path).acquire(timeout)
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
            raise
    return SoftFileLock(f"{path}.held").acquire(timeout)


def lock_beside(path: Path) -> AcquireReturnProxy:
    path.parent.mkdir(parents=True, exist_ok=True)
    return lock(path.with_name(f".{path.name}.lock"))


def cached(name: str, make: Callable[[BinaryIO], object]) -> Path:
    """A file in the cache, made by the first process that wants it while any others wait."""
    path = cache_dir() / name
    if not path.exists():
        with lock_beside(path):
            if not path.exists():
                with replacing(path) as file:
                    make(file)
    return path


def bytes_digest(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def digest(value: Any) -> str:
    return bytes_digest(json.dumps(value, sort_keys=True).encode())


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
