"""Columns over Arrow memory. Importing this file imports pyarrow."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from streammetrics.arrays import Array, objects
from streammetrics.inputs.column import ArrayColumn, Column, from_objects
from streammetrics.inputs.labels import Coded
from streammetrics.inputs.lists import SetColumn, Sets, rows_of
from streammetrics.inputs.named_columns import from_fields
from streammetrics.kernels.text import intern_text

_OFFSETS = {
    pa.string(): np.int32,
    pa.binary(): np.int32,
    pa.large_string(): np.int64,
    pa.large_binary(): np.int64,
}
_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
_LISTS = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)
_MLLIB_VECTOR = ["type", "size", "indices", "values"]


def from_arrow(name: str, data: Any) -> Column:
    """A column from an Arrow array, or anything else with Arrow's C interface."""
    is_table = hasattr(data, "schema") or hasattr(data, "columns")
    if not isinstance(data, pa.Array | pa.ChunkedArray):
        data = pa.array(data) if hasattr(data, "__arrow_c_array__") else pa.chunked_array(data)
    kind = data.type
    if isinstance(kind, pa.BaseExtensionType):
        return _from_extension(name, _joined(data))
    if pa.types.is_run_end_encoded(kind):
        import pyarrow.compute

        return from_arrow(name, pyarrow.compute.run_end_decode(data))
    if pa.types.is_dictionary(kind) and not _is_text(kind.value_type):
        if not pa.types.is_integer(kind.value_type):
            return from_arrow(name, _decoded(data))
    elif pa.types.is_struct(kind):
        if kind.names == _MLLIB_VECTOR:
            return _from_vectors(name, _joined(data))
        fields = [from_arrow(name, field) for field in data.flatten()]
        return from_fields(name, list(zip(kind.names, fields, strict=True)), not is_table)
    elif isinstance(kind, _LISTS) and not pa.types.is_map(kind):
        # Numbers in rows of one declared length are a matrix, never sets.
        fixed = isinstance(kind, pa.FixedSizeListType) and pa.types.is_primitive(kind.value_type)
        lists = _lists(name, _joined(data))
        return lists.as_matrix() if fixed else lists
    return ArrowColumn(name, data)


def with_extension(field: pa.Field, data: pa.ChunkedArray) -> pa.ChunkedArray:
    """A file's column with its pandas type, which Arrow knows only once pandas has used it."""
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") != b"pandas.period":
        return data
    frequency = json.loads(metadata[b"ARROW:extension:metadata"])["freq"]
    return _periods(data.combine_chunks() if hasattr(data, "chunks") else data, frequency)


def _periods(ordinals: pa.Array, frequency: str) -> pa.Array:
    try:
        import pandas
    except ImportError:
        raise ValueError("A column holds pandas periods. Install pandas to read them.") from None
    coded = ordinals.dictionary_encode()
    periods = pandas.PeriodIndex.from_ordinals(coded.dictionary.to_pylist(), freq=frequency)
    return pa.DictionaryArray.from_arrays(coded.indices, pa.array(map(str, periods), pa.string()))


def _from_extension(name: str, array: pa.Array) -> Column:
    """What an extension type stores may be a number that stands for something else."""
    kind = array.type
    if kind.extension_name == "pandas.period":
        return ArrowColumn(name, _periods(array.storage, kind.freq))
    if kind.extension_name == "pandas.interval":
        return ArrayColumn(name, objects(array.to_pandas()))
    if isinstance(kind, pa.FixedShapeTensorType) and sum(size > 1 for size in kind.shape) > 1:
        raise ValueError(f"{name} has rows of shape {kind.shape}. Give each row one axis at most.")
    if isinstance(kind.storage_type, _LISTS) or _is_text(kind.storage_type):
        return from_arrow(name, array.storage)
    return from_objects(name, objects(array.to_pylist()))


def _from_vectors(name: str, array: pa.Array) -> Column:
    """Spark MLlib's vectors. A dense one has only values, and a sparse one a size and indices."""
    _, size, *lists = array.flatten()
    sizes, (places, values) = ArrowColumn(name, size).numbers(), (_lists(name, x) for x in lists)
    if not (sparse := ~np.isnan(sizes)).any():
        return values.as_matrix()
    offsets, items, absent, _ = values.sets
    rows, widths = rows_of(offsets), np.where(sparse, sizes, np.diff(offsets)).astype(np.int64)
    ends = np.concatenate([[0], np.cumsum(widths)])
    within = np.arange(len(rows)) - offsets[rows]
    within[sparse[rows]] = places.sets.items.numbers()
    flat = np.zeros(ends[-1])
    flat[ends[rows] + within] = items.numbers()
    return SetColumn(name, Sets(ends, ArrayColumn(name, flat), absent)).as_matrix()


def _is_text(kind: pa.DataType) -> bool:
    return kind in _OFFSETS or kind in _VIEWS


def _takeable(data: pa.ChunkedArray) -> pa.ChunkedArray:
    """Arrow has no `take` for views."""
    return data.cast(_VIEWS[data.type]) if data.type in _VIEWS else data


def _decoded(data: pa.ChunkedArray) -> pa.ChunkedArray:
    chunks = getattr(data, "chunks", [data]) or [pa.array([], data.type)]
    return pa.chunked_array([_takeable(c.dictionary).take(c.indices) for c in chunks])


def _joined(data: pa.ChunkedArray) -> pa.Array:
    if isinstance(data, pa.Array):
        return data
    if data.num_chunks == 1:
        return data.chunk(0)
    if pa.types.is_dictionary(kind := data.type):
        # Together the chunks may have more categories than their indices can number.
        wide = (
            data.cast(pa.dictionary(pa.int32(), kind.value_type)) if kind.bit_width < 32 else data
        )
        data = _decoded(data) if any(c.dictionary.null_count for c in data.chunks) else wide
    return data.combine_chunks()


def nulls(array: pa.Array) -> Array | None:
    if not array.null_count:
        return None
    if pa.types.is_null(array.type):
        return np.ones(len(array), bool)
    return ~_bits(array, 0).view(bool)


def _bits(array: pa.Array, buffer: int) -> Array:
    first, skip = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8)[first:]
    return np.unpackbits(packed, count=skip + len(array), bitorder="little")[skip:]


def _fixed(array: pa.Array, dtype: DTypeLike, extra: int = 0) -> Array:
    # `to_numpy` would turn integers with nulls into floats, and import pandas.
    start = array.offset * np.dtype(dtype).itemsize
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array) + extra, start)


def _numeric(array: pa.Array) -> Array | None:
    kind = array.type
    if pa.types.is_boolean(kind):
        return _bits(array, 1).view(bool) if len(array) else np.zeros(0, bool)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        letter = "f" if pa.types.is_floating(kind) else str(kind)[0]
        return _fixed(array, f"{letter}{kind.bit_width // 8}")
    return None


def indices(which: Array) -> pa.Array:
    places = np.ascontiguousarray(which, np.int64)
    return pa.Array.from_buffers(pa.int64(), len(places), [None, pa.py_buffer(places)])


def _lists(name: str, array: pa.Array) -> SetColumn:
    sizes = array.value_lengths() if hasattr(array, "value_lengths") else None
    absent = nulls(array)
    if sizes is None:
        counts = np.full(len(array), array.type.list_size)
    else:
        counts = _fixed(sizes, f"i{sizes.type.bit_width // 8}")
    counts = counts if absent is None else np.where(absent, 0, counts)
    offsets = np.concatenate([[0], np.cumsum(counts)])
    return SetColumn(name, Sets(offsets, from_arrow(name, array.flatten()), absent))


class ArrowColumn(Column):
    """One value per row, in an Arrow array or in chunks of them."""

    def __init__(self, name: str, data: pa.ChunkedArray) -> None:
        self.name, self.data = name, data

    def __len__(self) -> int:
        return len(self.data)

    def take(self, which: Array | slice) -> "ArrowColumn":
        if isinstance(which, slice):
            return ArrowColumn(self.name, self.data[which])
        data = _joined(self.data) if pa.types.is_dictionary(self.data.type) else self.data
        return ArrowColumn(self.name, _takeable(data).take(indices(which)))

    def rounded(self, number: float) -> float:
        return self.take(slice(1)).in_numpy().rounded(number)

    def is_stored_text(self) -> bool:
        return _is_text(self.data.type)

    def breaks(self) -> Sequence[int]:
        return list(itertools.accumulate(map(len, getattr(self.data, "chunks", ()))))

    def in_place(self) -> Coded | None:
        if self.data.null_count or getattr(self.data, "num_chunks", 1) != 1:
            return None
        array = _joined(self.data)
        if pa.types.is_dictionary(array.type) and not array.dictionary.null_count:
            direct = ArrowColumn(self.name, array.indices).in_place()
            return direct and self._from_dictionary(array)
        return self.in_numpy().in_place() if pa.types.is_integer(array.type) else None

    def present_rows(self) -> Array | None:
        absent = nulls(_joined(self.data)) if self.width is None and self.data.null_count else None
        return None if absent is None else np.flatnonzero(~absent)

    def instants(self) -> Array | None:
        array = _joined(self.data)
        if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
            unit: Any = getattr(array.type, "unit", "D" if array.type.bit_width == 32 else "ms")
            values = _fixed(array, f"i{array.type.bit_width // 8}").astype(f"M8[{unit}]")
            values[nulls(array) if array.null_count else slice(0)] = np.datetime64("NaT", unit)
            return values.astype("M8[D]") if pa.types.is_date(array.type) else values
        return (
            None if pa.types.is_boolean(array.type) or _numeric(array) is None else self.numbers()
        )

    def utf8(self) -> tuple[Array, Array, Array | None] | None:
        array = _joined(_takeable(self.data))
        array = _joined(_decoded(array)) if pa.types.is_dictionary(array.type) else array
        if array.type not in (pa.string(), pa.large_string()):
            return None
        data = np.frombuffer(array.buffers()[2] or b"", np.uint8)
        return data, _fixed(array, _OFFSETS[array.type], extra=1), nulls(array)

    def labels(self) -> Coded:
        array = _joined(self.data)
        if pa.types.is_dictionary(array.type):
            return self._from_dictionary(array)
        if len(array) and _is_text(array.type):
            return self._from_text(array)
        if pa.types.is_decimal(array.type):  # which floats could round together
            wide = array.cast(pa.decimal256(array.type.precision, array.type.scale))
            return self._from_dictionary(wide.dictionary_encode())
        return self.in_numpy().labels()

    def _from_text(self, array: pa.Array) -> Coded:
        if array.type in _VIEWS:
            index = _fixed(array, np.dtype((np.int32, 4)))
        else:
            index = _fixed(array, _OFFSETS[array.type], extra=1)
        absent = nulls(array)
        bases = [buffer.address if buffer else 0 for buffer in array.buffers()[2:]]
        codes, distinct = intern_text(index, bases, absent)
        values = [text.decode(errors="backslashreplace") for text in distinct]
        return Coded(self.name, codes, values, absent)

    def _from_dictionary(self, array: pa.Array) -> Coded:
        absent = nulls(array)
        codes = ArrowColumn(self.name, array.indices).labels().codes
        dictionary = ArrowColumn(self.name, array.dictionary)
        if len(dictionary) > max(len(array), 256):  # mapping all of it would cost more than rows
            codes = codes if absent is None else np.where(absent, 0, codes)
            used, codes = np.unique(codes, return_inverse=True)
            dictionary = dictionary.take(used)
        return Coded.of(self.name, codes, dictionary.tolist(), absent)

    def in_numpy(self) -> ArrayColumn:
        array = _joined(self.data)
        if pa.types.is_dictionary(array.type):
            array = _joined(_decoded(array))
        if pa.types.is_decimal(array.type):  # Arrow rounds a float correctly only from text
            array = array.cast(pa.string()).cast(pa.float64())
        if (values := _numeric(array)) is not None:
            return ArrayColumn(self.name, values, nulls(array))
        if (times := ArrowColumn(self.name, array).instants()) is not None:
            return ArrayColumn(self.name, times, nulls(array))
        return ArrayColumn(self.name, objects(array.to_pylist()))

    def tolist(self) -> list[Any]:
        if pa.types.is_timestamp(self.data.type):
            return self.in_numpy().tolist()
        return self.data.to_pylist()  # type: ignore[no-any-return]
