"""Raw columns, as a scan gives them: picking their rows, and spelling them as a CSV would."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from streammetrics.arrays import Array
from streammetrics.errors import show
from streammetrics.inputs.arrow import ArrowColumn
from streammetrics.inputs.column import CodedColumn, Column
from streammetrics.inputs.containers import column
from streammetrics.inputs.labels import as_text, is_missing, plain
from streammetrics.io.fields import ArrowArray

# An Arrow array, a list or a `Column` from a file, or whatever holds a column of a user's frame.
RawColumn: TypeAlias = Any
Columns: TypeAlias = dict[str, RawColumn]


class _PickedRows(NamedTuple):
    """Rows that are taken only once `as_column` knows the name to give their column."""

    data: RawColumn
    rows: Array


def take_rows(data: RawColumn, rows: Array) -> RawColumn:
    """Pick rows for `as_column`. Of a list, the other rows are never looked at."""
    if isinstance(data, list):
        return [data[row] for row in rows.tolist()]
    return data.take(rows) if isinstance(data, Column) else _PickedRows(data, rows)


def as_column(name: str, data: RawColumn) -> Column:
    """Wrap a raw column under the name by which errors know it."""
    if isinstance(data, _PickedRows):
        return column(name, data.data).take(data.rows)
    if isinstance(data, CodedColumn):
        return CodedColumn(data.coded._replace(name=name))
    return column(name, data)


def has_time_zone(data: RawColumn) -> bool:
    """Whether the type of a raw column names a zone, which `as_column` may drop."""
    data = data.data if isinstance(data, _PickedRows) else data
    return getattr(getattr(data, "dtype", None), "tz", None) is not None


def as_arrow(name: str, data: RawColumn) -> pa.ChunkedArray:
    try:
        return pa.chunked_array(data if hasattr(data, "__arrow_c_stream__") else [pa.array(data)])
    except (pa.ArrowException, OverflowError) as error:
        raise ValueError(f"Column {show(name)} has values of several types: {error}.") from None


def as_cells(name: str, data: ArrowArray | Column | list[object]) -> ArrowArray:
    """Convert a column of single values to Arrow text, with nulls where they are missing."""
    if isinstance(data, list | Column):
        values = data if isinstance(data, list) else data.tolist()
        return pa.array([_as_cell(name, value) for value in values], pa.string())
    if is_text(data) or pa.types.is_integer(data.type):
        return data.cast(pa.string())
    if pa.types.is_boolean(data.type):  # not by way of a list, for which Arrow imports pandas
        import pyarrow.compute as pc

        return pc.ascii_capitalize(data.cast(pa.string()))
    if pa.types.is_float32(data.type):  # or 0.1 would have seventeen digits
        data = data.cast(pa.string()).cast(pa.float64())
    if pa.types.is_float64(data.type):  # each distinct value is spelled once
        coded = (data if isinstance(data, pa.Array) else data.combine_chunks()).dictionary_encode()
        return as_cells(name, coded.dictionary.to_pylist()).take(coded.indices)
    return as_cells(name, data.to_pylist())


def is_text(data: ArrowArray) -> bool:
    kind = data.type.value_type if pa.types.is_dictionary(data.type) else data.type
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def as_mask(flags: ArrowArray) -> Array:
    """Convert Arrow booleans to a NumPy mask, which is False for a null."""
    return np.asarray(ArrowColumn("", flags).numbers() == 1)


def _as_cell(name: str, value: object) -> str | None:
    if is_missing(value):
        return None
    if isinstance(value, list | dict):
        raise ValueError(f"Column {show(name)} has {show(value)}, where one value is needed.")
    try:
        return as_text(plain(value))
    except TypeError:  # a fraction, which is no label
        return str(value)
