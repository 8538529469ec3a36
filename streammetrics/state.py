"""Objects to bytes and back. `docs/state-format.md` specifies the layout.

ZIP archive, entries stored uncompressed
+-- header.json    {"format": "streammetrics", "version": 1, "kind": ..., "state": {...}}
+-- 0.npy, 1.npy   the arrays, which the header names as {"$array": "0.npy"}
+-- comment        the SHA-256, in hex, of every byte before it
"""

import functools
import hashlib
import importlib
import io
import json
import math
import os
import secrets
import shutil
import zipfile
from abc import ABCMeta, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, overload

import numpy as np

from streammetrics.arrays import Array
from streammetrics.errors import show

if TYPE_CHECKING:
    import streammetrics as sm

    Loaded = (
        sm.Accumulator
        | sm.MultilabelAccumulator
        | sm.ScoreAccumulator
        | sm.PairedAccumulator
        | sm.SpanAccumulator
        | sm.EstimateAccumulator
        | sm.Slices[Any]
        | sm.TimeWindow[Any]
        | sm.DecayWindow[Any]
        | sm.CountWindow[Any]
        | sm.DelayedTruth[Any]
        | sm.DropAlarm
        | sm.HistoryAlarm
    )

VERSION = 1
MAX_BYTES = 16 << 30
_DIGEST_BYTES = 64
_MAGIC = b"PK\x03\x04"

State = dict[str, Any]
FilePath = str | os.PathLike[str]

S = TypeVar("S", bound="Stored")

_kinds: dict[str, type["Stored"]] = {}


class Stored(metaclass=ABCMeta):
    """Anything that can be saved. A subclass names itself with `kind=`."""

    _kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        super().__init_subclass__()
        if kind is not None:
            cls._kind = kind
            _kinds[kind] = cls

    @abstractmethod
    def _state(self) -> State:
        """A detached tree of JSON values, numeric arrays and other stored objects."""

    @classmethod
    @abstractmethod
    def _restore(cls, state: State) -> Self:
        """The inverse of `_state`."""

    def to_bytes(self) -> bytes:
        """The state as bytes, for `from_bytes`."""
        return _pack(self, set())

    def save(self, path: FilePath) -> None:
        """Write the state to `path`, for `load`. A crash leaves the old file or the new one."""
        _replace(Path(path), self.to_bytes())

    def __reduce__(self) -> tuple[Any, ...]:
        classes: set[type] = set()
        data = _pack(self, classes)
        # Naming a class from another package makes the receiver import, and so register, it.
        foreign = [cls for cls in classes if not cls.__module__.startswith("streammetrics.")]
        return (_from_bytes_with, (foreign, data)) if foreign else (from_bytes, (data,))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Stored):
            return NotImplemented
        return self._kind == other._kind and _same(self._compared(), other._compared())

    def _compared(self) -> State:
        return self._state()


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a.shape == b.shape):
            return False
        if a.dtype.kind == "f":  # float sums depend on the order of their terms
            return np.allclose(a, b, rtol=1e-9, atol=0, equal_nan=True)
        return np.array_equal(a, b)
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(a == b)


def _pack(root: Stored, classes: set[type]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:

        def describe(part: Array | Stored) -> State:
            if isinstance(part, Stored):
                classes.add(type(part))
                return {"$kind": part._kind, "state": part._state()}
            name = f"{len(archive.filelist)}.npy"
            # A bare ZipInfo has a fixed date, so equal states give equal bytes.
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=part.nbytes > 1 << 30) as f:
                np.save(f, np.ascontiguousarray(part), allow_pickle=False)
            return {"$array": name}

        header = {"format": "streammetrics", "version": VERSION, "kind": root._kind}
        header["state"] = describe(root)["state"]
        text = json.dumps(header, default=describe, separators=(",", ":"), allow_nan=False)
        archive.writestr(zipfile.ZipInfo("header.json"), text)
        archive.comment = bytes(_DIGEST_BYTES)
    with buffer.getbuffer() as view:
        view[-_DIGEST_BYTES:] = _digest(view)
    return buffer.getvalue()


def _digest(data: memoryview) -> bytes:
    # ZIP's own checksums cover the entries but not the directory.
    return hashlib.sha256(data[:-_DIGEST_BYTES]).hexdigest().encode()


def _replace(path: Path, data: bytes) -> None:
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    try:
        if target.exists() and not target.is_file():
            raise ValueError(f"{path} is not a regular file. Save the state under another name.")
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)
    if os.name == "posix":  # the rename is durable only once its folder is synced
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@overload
def load(path: FilePath, expected: None = None) -> "Loaded": ...
@overload
def load(path: FilePath, expected: type[S]) -> S: ...
def load(path: FilePath, expected: type[Stored] | None = None) -> Stored:
    """Read an object that `save` wrote. With `expected`, one of any other class is refused."""
    with Path(path).open("rb") as file:
        if os.fstat(file.fileno()).st_size > MAX_BYTES:
            raise ValueError(f"{path} is larger than a state can be ({MAX_BYTES >> 30} GiB).")
        start = file.read(len(_MAGIC))
        data = start + file.read() if start == _MAGIC else start
    return _of_class(_unpack(data, str(path)), expected, str(path))


@overload
def from_bytes(data: bytes, expected: None = None) -> "Loaded": ...
@overload
def from_bytes(data: bytes, expected: type[S]) -> S: ...
def from_bytes(data: bytes, expected: type[Stored] | None = None) -> Stored:
    """Rebuild an object from what `to_bytes` returned. `expected` is as for `load`."""
    return _of_class(_unpack(bytes(memoryview(data)), "The data"), expected, "The data")


def _of_class(found: Stored, expected: type[Stored] | None, name: str) -> Stored:
    if expected is not None and not isinstance(found, expected):
        raise ValueError(f"{name} holds {type(found).__name__}, not {expected.__name__}.")
    return found


def _from_bytes_with(_classes: list[type], data: bytes) -> Stored:
    return from_bytes(data)


def _unpack(data: bytes, name: str) -> Stored:
    if not data.startswith(_MAGIC):
        raise ValueError(f"{name} is not a streammetrics state.")
    if data[-_DIGEST_BYTES:] != _digest(memoryview(data)):
        raise ValueError(f"{name} is damaged, or is no streammetrics state: its checksum is wrong.")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            # Compressed or overlapping entries could unpack to any size.
            if sum(entry.file_size for entry in archive.filelist) > len(data):
                raise ValueError("it claims more data than it holds")
            header = json.loads(archive.read("header.json"))
            if header["version"] > VERSION:
                raise ValueError(
                    f"it has format version {header['version']}, and this release reads up to "
                    f"{VERSION}. Upgrade streammetrics"
                )
            return _revive(header["kind"], _rebuild(header["state"], archive))
    except MemoryError:
        raise
    except Exception as error:  # whatever a wrong field makes the code that reads it raise
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(f"{name} cannot be loaded: {cause}.") from error


def tally_in(state: State, key: str) -> int:
    """A stored number of events."""
    if type(count := state[key]) is not int or count < 0:
        raise ValueError(f"its {key} is {show(count)}, which is no count")
    return count


def _rebuild(node: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(node, list):
        return [_rebuild(item, archive) if type(item) in (list, dict) else item for item in node]
    if not isinstance(node, dict):
        return node
    if "$array" in node:
        return _read_array(archive.read(node["$array"]))
    state = {key: _rebuild(value, archive) for key, value in node.items()}
    return _revive(state["$kind"], state["state"]) if "$kind" in state else state


def _read_array(data: bytes) -> Array:
    # np.load would allocate whatever shape the entry claims before reading it.
    start = 10 + int.from_bytes(data[8:10], "little")  # after the magic, the length and the header
    shape, dtype = _array_layout(data[:start])
    if dtype.kind not in "biuf" or math.prod(shape) * dtype.itemsize != len(data) - start:
        raise ValueError(f"an array is not the {dtype} of shape {shape} that it claims to be")
    return np.frombuffer(data, dtype, offset=start).reshape(shape)


@functools.lru_cache(256)  # parsing is slow, and the states of workers and panes are much alike
def _array_layout(header: bytes) -> tuple[tuple[int, ...], np.dtype[Any]]:
    stream = io.BytesIO(header)
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    return shape, dtype


def _revive(kind: str, state: State) -> Stored:
    if kind not in _kinds:  # the package imports, and so registers, its kinds on first use
        name = "evaluate" if kind == "Checkpoint" else kind
        getattr(importlib.import_module("streammetrics"), name, None)
    if kind not in _kinds:
        raise ValueError(f"its kind, {show(kind)}, is unknown to this release")
    return _kinds[kind]._restore(state)
