"""Columns over Arrow memory. Importing this file imports pyarrow."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streammetrics.arrays import Array, objects
from streammetrics.counting.text import intern_text
from streammetrics.inputs.column import ArrayColumn, Column, SetColumn, Sets
from streammetrics.inputs.labels import Coded

_OFFSETS = {
    pa.string(): np.int32,
    pa.binary(): np.int32,
    pa.large_string(): np.int64,
    pa.large_binary(): np.int64,
}
_VIEWS = (pa.string_view(), pa.binary_view())
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType)


def from_arrow(name: str, data: Any) -> Column:
    """A column from an Arrow array, or anything else with Arrow's C interface."""
    if not isinstance(data, pa.Array | pa.ChunkedArray):
        data = pa.array(data) if hasattr(data, "__arrow_c_array__") else pa.chunked_array(data)
    if pa.types.is_struct(data.type):  # a table
        fields = [from_arrow(name, field) for field in data.flatten()]
        return fields[0] if len(fields) == 1 else side_by_side(name, fields)
    if isinstance(data.type, _LISTS):
        return _from_lists(name, _joined(data))
    return ArrowColumn(name, data)


def side_by_side(name: str, columns: list[Column]) -> Column:
    """A matrix of numbers."""
    return ArrayColumn(name, np.stack([column.numbers() for column in columns], axis=1))


def _joined(data: Any) -> Any:
    if isinstance(data, pa.Array):
        return data
    return data.chunk(0) if data.num_chunks == 1 else data.combine_chunks()


def nulls(array: Any) -> Array | None:
    if not array.null_count:
        return None
    if pa.types.is_null(array.type):
        return np.ones(len(array), bool)
    return ~_bits(array, 0).view(bool)


def _bits(array: Any, buffer: int) -> Array:
    first, skip = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8)[first:]
    return np.unpackbits(packed, count=skip + len(array), bitorder="little")[skip:]


def _fixed(array: Any, dtype: Any, extra: int = 0) -> Array:
    # `to_numpy` would turn integers with nulls into floats, and import pandas.
    start = array.offset * np.dtype(dtype).itemsize
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array) + extra, start)


def _numeric(array: Any) -> Array | None:
    kind = array.type
    if pa.types.is_boolean(kind):
        return _bits(array, 1).view(bool) if len(array) else np.zeros(0, bool)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        letter = "f" if pa.types.is_floating(kind) else str(kind)[0]
        return _fixed(array, f"{letter}{kind.bit_width // 8}")
    return None


def indices(which: Array) -> Any:
    places = np.ascontiguousarray(which, np.int64)
    return pa.Array.from_buffers(pa.int64(), len(places), [None, pa.py_buffer(places)])


def _from_lists(name: str, array: Any) -> Column:
    sizes = array.value_lengths() if hasattr(array, "value_lengths") else None
    absent = nulls(array)
    if sizes is None:
        counts = np.full(len(array), array.type.list_size)
    else:
        counts = _fixed(sizes, f"i{sizes.type.bit_width // 8}")
    counts = counts if absent is None else np.where(absent, 0, counts)
    offsets = np.concatenate([[0], np.cumsum(counts)])
    items = array.flatten()
    sets = SetColumn(name, Sets(offsets, ArrowColumn(name, items), absent))
    values = _numeric(items)
    if values is None or not len(values):
        return sets
    if pa.types.is_floating(items.type) and absent is not None:
        return ArrayColumn(name, sets.numbers())
    # Numbers in rows of one declared length, floats and booleans are matrices, never sets.
    if isinstance(array.type, pa.FixedSizeListType) or values.dtype.kind in "fb":
        if absent is None and not items.null_count and (counts == counts[0]).all():
            return ArrayColumn(name, values.reshape(len(array), -1))
        return ArrayColumn(name, sets.numbers())
    return sets


class ArrowColumn(Column):
    def __init__(self, name: str, data: Any) -> None:
        self.name, self.data = name, data

    def __len__(self) -> int:
        return len(self.data)

    def take(self, which: Array | slice) -> "ArrowColumn":
        if isinstance(which, slice):
            return ArrowColumn(self.name, self.data[which])
        # Arrow has no `take` for views.
        data = self.data.cast(pa.large_string()) if self.data.type in _VIEWS else self.data
        return ArrowColumn(self.name, data.take(indices(which)))

    def breaks(self) -> Sequence[int]:
        return list(itertools.accumulate(map(len, getattr(self.data, "chunks", ()))))

    def integers(self) -> Array | None:
        if self.data.null_count or getattr(self.data, "num_chunks", 1) != 1:
            return None
        array = _joined(self.data)
        if pa.types.is_dictionary(array.type) and not array.dictionary.null_count:
            array = array.indices
        values = _numeric(array) if pa.types.is_integer(array.type) else None
        return None if values is None else ArrayColumn(self.name, values).integers()

    def instants(self) -> Array | None:
        array = _joined(self.data)
        if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
            unit: Any = getattr(array.type, "unit", "D" if array.type.bit_width == 32 else "ms")
            values = _fixed(array, f"i{array.type.bit_width // 8}").astype(f"M8[{unit}]")
            values[nulls(array) if array.null_count else slice(0)] = np.datetime64("NaT", unit)
            return values
        return None if _numeric(array) is None else self.numbers()

    def labels(self) -> Coded:
        array = _joined(self.data)
        if pa.types.is_dictionary(array.type):
            return self._from_dictionary(array)
        if len(array) and (array.type in _OFFSETS or array.type in _VIEWS):
            return self._from_text(array)
        if pa.types.is_temporal(array.type):
            return self._from_dictionary(array.dictionary_encode())
        return self._in_numpy(array).labels()

    def _from_text(self, array: Any) -> Coded:
        if array.type in _VIEWS:
            index = _fixed(array, np.dtype((np.int32, 4)))
        else:
            index = _fixed(array, _OFFSETS[array.type], extra=1)
        absent = nulls(array)
        bases = [buffer.address if buffer else 0 for buffer in array.buffers()[2:]]
        codes, distinct = intern_text(index, bases, absent)
        values = [text.decode(errors="backslashreplace") for text in distinct]
        return Coded(self.name, codes, values, absent)

    def _from_dictionary(self, array: Any) -> Coded:
        absent = nulls(array)
        codes = ArrowColumn(self.name, array.indices).labels().codes
        dictionary = ArrowColumn(self.name, array.dictionary)
        if len(dictionary) > max(len(array), 256):  # mapping all of it would cost more than rows
            codes = codes if absent is None else np.where(absent, 0, codes)
            used, codes = np.unique(codes, return_inverse=True)
            dictionary = dictionary.take(used)
        return Coded.of(self.name, codes, dictionary.tolist(), absent)

    def _in_numpy(self, array: Any) -> ArrayColumn:
        if pa.types.is_decimal(array.type) and array.type.scale:
            array = array.cast(pa.float64())
        values = _numeric(array)
        if values is None:
            return ArrayColumn(self.name, objects(array.to_pylist()))
        return ArrayColumn(self.name, values, nulls(array))

    def numbers(self) -> Array:
        return self._in_numpy(_joined(self.data)).numbers()

    def tolist(self) -> list[Any]:
        return self.data.to_pylist()  # type: ignore[no-any-return]
