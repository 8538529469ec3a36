"""Objects to bytes and back. `docs/state-format.md` specifies the layout.

ZIP archive, entries stored uncompressed
+-- header.json    {"format": "streammetrics", "version": 2, "kind": ..., "state": {...}}
+-- 0.npy, 1.npy   the arrays, which the header names as {"$array": "0.npy"}
+-- comment        the SHA-256, in hex, of every byte before it
"""

import functools
import importlib
import io
import json
import math
from abc import ABCMeta, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, overload

import numpy as np

from streammetrics import zips
from streammetrics.advice import Advice
from streammetrics.arrays import Array
from streammetrics.docstrings import documented
from streammetrics.errors import show
from streammetrics.migrations.states import upgrade
from streammetrics.remote import redacted
from streammetrics.storage import FilePath, identify, normalize, open_for_reading, replace_file

VERSION = 2
MAX_BYTES = 16 << 30
_BRANCHES = frozenset({list, dict})

State = dict[str, Any]

S = TypeVar("S", bound="Stored")

_kinds: dict[str, type["Stored"]] = {}


@documented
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

    def _state_of_unit(self, origin: str) -> State:
        """The same as `_state`, as an attempt at the named unit of work."""
        raise ValueError(f"A {self._kind} cannot be combined with others, so it takes no origin.")

    def to_bytes(self, origin: str | None = None) -> bytes:
        """Return the state as bytes, to send to another process.

        Parameters
        ----------
        {origin}

        Returns
        -------
        bytes
            What `save` would write to a file. `from_bytes` and `combine` read it.

        Examples
        --------
        >>> from streammetrics import Accumulator, from_bytes
        >>> from_bytes(Accumulator().update([1, 0], [1, 1]).to_bytes()).accuracy()
        0.5
        """
        return self._bytes_with({}, origin)

    def _bytes_with(self, attached: State, origin: str | None) -> bytes:
        """The same with more fields, which `load` ignores and `Archive.attached` returns."""
        state = self._state() if origin is None else self._state_of_unit(origin)
        return pack(self, state | attached, set())

    def save(self, path: FilePath, origin: str | None = None) -> None:
        """Write the state to a file, for `load` or `combine`.

        A crash leaves either the old file or the new one. Later releases can read the file, and
        reading it runs no code. Pickling works too, and stores the same state.

        Parameters
        ----------
        path : str or path-like
            A local path, or a URL that fsspec can write to, such as "s3://bucket/part-7.state".
        {origin}

        Examples
        --------
        >>> from streammetrics import Accumulator, load
        >>> Accumulator().update([1, 0], [1, 1]).save("memory://part-7.state", origin="part-7")
        >>> load("memory://part-7.state").n_samples
        2
        """
        replace_file(path, self.to_bytes(origin))

    def __reduce__(self) -> tuple[object, ...]:
        classes: set[type] = set()
        data = pack(self, self._state(), classes)
        # Naming a class from another package makes the receiver import, and so register, it.
        foreign = [cls for cls in classes if not cls.__module__.startswith("streammetrics.")]
        return (_from_bytes_with, (foreign, data)) if foreign else (from_bytes, (data,))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Stored):
            return NotImplemented
        return self._kind == other._kind and _same(self._compared(), other._compared())

    def _compared(self) -> State:
        return self._state()


def _same(a: object, b: object) -> bool:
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


def pack(root: Stored, state: State, classes: set[type]) -> bytes:
    """Return the bytes of a state of `root`, and add the classes of its objects to `classes`."""
    classes.add(type(root))
    entries: zips.Entries = {}
    # A step of a history is also its own total, so an array that comes twice is stored once.
    seen: dict[int, tuple[Array, State]] = {}

    def describe(part: Array | Stored) -> State:
        if isinstance(part, Stored):
            classes.add(type(part))
            return {"$kind": part._kind, "state": part._state()}
        if id(part) not in seen:
            array, name = np.ascontiguousarray(part), f"{len(entries)}.npy"
            data = array.ravel().view(np.uint8).data
            entries[name] = _array_header(array.shape, array.dtype), data
            seen[id(part)] = part, {"$array": name}
        return seen[id(part)][1]

    header = {"format": "streammetrics", "version": VERSION, "kind": root._kind, "state": state}
    text = json.dumps(header, default=describe, separators=(",", ":"), allow_nan=False)
    entries["header.json"] = text.encode(), memoryview(b"")
    _require_loadable(zips.size_of(entries))  # before that much is copied
    _require_loadable(len(archive := zips.write_archive(entries)))
    return archive


def _require_loadable(n_bytes: int) -> None:
    if n_bytes > MAX_BYTES:
        raise ValueError(
            f"These counts are larger than a state can be ({MAX_BYTES >> 30} GiB). Count fewer "
            "groups or steps, or count the groups in several accumulators and save each."
        )


@functools.lru_cache(256)
def _array_header(shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> bytes:
    stream, fields = io.BytesIO(), {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, fields)
    return stream.getvalue()


class Archive(NamedTuple):
    """A state that has been checked and upgraded, but not yet turned into an object."""

    name: str  # for messages
    kind: str
    state: State  # as the header holds it, with references in place of arrays and objects
    arrays: dict[str, bytes]
    checksum: bytes
    n_bytes: int

    @classmethod
    def read(cls, path: FilePath) -> "Archive":
        name = redacted(normalize(path))
        with open_for_reading(path) as (file, size):
            is_too_large = (size or 0) > MAX_BYTES
            data = b"" if is_too_large else file.read(len(zips.MAGIC))
            if data == zips.MAGIC:
                data += file.read()
        if is_too_large:
            raise ValueError(f"{name} is larger than a state can be ({MAX_BYTES >> 30} GiB).")
        return cls.parse(data, name, path)

    @classmethod
    def parse(cls, data: bytes, name: str, path: FilePath | None = None) -> "Archive":
        if not data.startswith(zips.MAGIC):
            saved = Advice("save() or to_bytes()", "report --save")
            raise ValueError(
                f"{name} is not a streammetrics state. A state is the counts that {saved} writes."
            )
        if (checksum := zips.verified_checksum(data)) is None:
            raise ValueError(
                f"{name} is damaged, or is no streammetrics state: its checksum is wrong."
            )
        with explain_damage(name):
            entries = zips.read_entries(data)
            header = json.loads(entries.pop("header.json"))
            if header["version"] > VERSION:
                raise ValueError(
                    f"it has format version {header['version']}, and this release reads up to "
                    f"{VERSION}. Upgrade streammetrics"
                )
            if header["version"] < VERSION:
                upgrade(header, checksum.decode(), None if path is None else identify(path))
            return cls(name, header["kind"], header["state"], entries, checksum, len(data))

    def fields(self) -> State:
        """Return the state with its arrays and inner objects in place."""
        state: State = _rebuild(self.state, self.arrays)
        return state

    def attached(self, key: str) -> State | None:
        """Return a field that was saved beside the object's own."""
        return _rebuild(self.state[key], self.arrays) if key in self.state else None

    @overload
    def restore(self, expected: None = None) -> Stored: ...
    @overload
    def restore(self, expected: type[S]) -> S: ...
    def restore(self, expected: type[Stored] | None = None) -> Stored:
        with explain_damage(self.name):
            found = _revive(self.kind, self.fields())
        if expected is not None and not isinstance(found, expected):
            raise ValueError(f"{self.name} holds {type(found).__name__}, not {expected.__name__}.")
        return found


@contextmanager
def explain_damage(name: str) -> Iterator[None]:
    """Turn whatever a wrong field makes the code that reads it raise into one plain error."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(f"{name} cannot be loaded: {cause}.") from error


def from_bytes(data: bytes) -> Stored:
    """Rebuild an object. Pickles name this function, so it must stay in this module."""
    return Archive.parse(data, "The data").restore()


def _from_bytes_with(_classes: list[type], data: bytes) -> Stored:
    return from_bytes(data)


def tally_in(state: State, key: str) -> int:
    """A stored number of events."""
    if type(count := state[key]) is not int or count < 0:
        raise ValueError(f"its {key} is {show(count)}, which is no count")
    return count


def _rebuild(node: Any, arrays: dict[str, bytes]) -> Any:
    if isinstance(node, list):
        if _BRANCHES.isdisjoint(map(type, node)):  # such as labels, which may be millions
            return node.copy()
        return [_rebuild(x, arrays) if type(x) in _BRANCHES else x for x in node]
    if "$array" in node:
        return _read_array(arrays[node["$array"]])
    state = {key: _rebuild(x, arrays) if type(x) in _BRANCHES else x for key, x in node.items()}
    return _revive(state["$kind"], state["state"]) if "$kind" in state else state


def _read_array(data: bytes) -> Array:
    # np.load would allocate whatever shape the entry claims before reading it.
    start = 10 + int.from_bytes(data[8:10], "little")  # after the magic, the length and the header
    shape, is_fortran, dtype = _array_layout(data[:start])
    if dtype.kind not in "biuf" or math.prod(shape) * dtype.itemsize != len(data) - start:
        raise ValueError(f"an array is not the {dtype} of shape {shape} that it claims to be")
    return np.ndarray(shape, dtype, data, start, None, "F" if is_fortran else "C")


@functools.lru_cache(256)  # parsing is slow, and the states of workers and panes are much alike
def _array_layout(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[np.generic]]:
    stream = io.BytesIO(header)
    np.lib.format.read_magic(stream)
    return np.lib.format.read_array_header_1_0(stream)


def _revive(kind: str, state: State) -> Stored:
    if kind not in _kinds:  # the package imports, and so registers, its kinds on first use
        name = "evaluate" if kind in ("Checkpoint", "ConfidenceAccumulator") else kind
        getattr(importlib.import_module("streammetrics"), name, None)
    if kind not in _kinds:
        raise ValueError(f"its kind, {show(kind)}, is unknown to this release")
    return _kinds[kind]._restore(state)
