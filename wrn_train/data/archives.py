"""Reading a few named files from a folder or a tar archive. Nothing is unpacked to disk."""

import io
import pickle
import tarfile
import zlib
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from wrn_train.errors import UserError, first_line

MAX_BYTES = 1 << 30
MAX_MEMBERS = 10_000


def read_members(place: Path, names: Collection[str]) -> dict[str, bytes]:
    """The content of those of `names` that `place` holds."""
    if place.is_dir():
        paths = [path for name in names if (path := place / name).is_file()]
        _check_size(place, sum(path.stat().st_size for path in paths))
        return {path.name: path.read_bytes() for path in paths}
    found, total = {}, 0
    try:
        with tarfile.open(place) as archive:
            for number, member in enumerate(archive):
                total += member.size
                _check_size(place, total, number)
                name = PurePosixPath(member.name).name
                if name in names and member.isfile() and (file := archive.extractfile(member)):
                    found[name] = file.read()
            # gzip compares its checksum only at the very end of the stream.
            archive.fileobj.read(1 << 20)  # type: ignore[union-attr]
    except PermissionError:
        raise
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        raise UserError(
            f"{place} is truncated or not a tar archive ({first_line(error).rstrip(':')}). "
            "Point data.root at the data set's folder, or at a complete copy of its archive."
        ) from None
    return found


def _check_size(place: Path, size: int, members: int = 0) -> None:
    if size > MAX_BYTES or members > MAX_MEMBERS:
        raise UserError(
            f"{place} holds more than {MAX_BYTES >> 30} GiB or {MAX_MEMBERS:,} files, "
            "so it is not the data set that was asked for."
        )


def _plain_dtype(*arguments: Any) -> np.dtype:
    dtype = np.dtype(*arguments)
    if dtype.kind not in "iuSU":
        raise pickle.UnpicklingError(f"it holds an array of {dtype}")
    return dtype


def _empty_array(*_: object) -> np.ndarray:
    return np.empty(0, np.uint8)


def _from_buffer(buffer: bytes, dtype: np.dtype, shape: Any, order: Any) -> np.ndarray:
    return np.frombuffer(buffer, dtype).reshape(shape, order=order)


class _DataUnpickler(pickle.Unpickler):
    """Builds arrays, lists and text, from stand-ins for the few names that NumPy's pickles use."""

    def find_class(self, module: str, name: str) -> Any:
        stand_ins = {
            ("numpy", "dtype"): _plain_dtype,
            ("numpy", "ndarray"): None,
            ("numpy", "_reconstruct"): _empty_array,
            ("numpy", "_frombuffer"): _from_buffer,
            ("numpy", "scalar"): lambda dtype, content: np.frombuffer(content, dtype)[0],
            ("_codecs", "encode"): lambda text, _: text.encode("latin-1"),
        }
        key = (module.partition(".")[0], name)
        if key not in stand_ins:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which is not allowed")
        return stand_ins[key]


def read_pickled_dict(content: bytes) -> dict[str, Any]:
    loaded = _DataUnpickler(io.BytesIO(content), encoding="latin-1").load()
    return {text(key): value for key, value in loaded.items()}


def text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
