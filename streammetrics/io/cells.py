"""Raw columns as the text that a CSV would hold."""

from typing import Any

import numpy as np
import pyarrow as pa

from streammetrics.arrays import Array
from streammetrics.errors import show
from streammetrics.inputs.arrow import ArrowColumn
from streammetrics.inputs.column import Column
from streammetrics.inputs.labels import is_missing, plain
from streammetrics.io.spelling import as_text


def as_cells(name: str, data: Any) -> Any:
    """A column of single values as Arrow text, with nulls where they are missing."""
    if isinstance(data, list | Column):
        values = data if isinstance(data, list) else data.tolist()
        return pa.array([_cell(name, value) for value in values], pa.string())
    if is_text(data) or pa.types.is_integer(data.type):
        return data.cast(pa.string())
    if pa.types.is_float32(data.type):  # or 0.1 would have seventeen digits
        data = data.cast(pa.string()).cast(pa.float64())
    return as_cells(name, data.to_pylist())


def is_text(data: Any) -> bool:
    kind = data.type.value_type if pa.types.is_dictionary(data.type) else data.type
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def flags(found: Any) -> Array:
    """The result of an Arrow test on cells as a NumPy mask, which is False for a null."""
    return np.asarray(ArrowColumn("", found).numbers() == 1)


def _cell(name: str, value: Any) -> str | None:
    if is_missing(value):
        return None
    if isinstance(value, list | dict):
        raise ValueError(f"Column {show(name)} has {show(value)}, where one value is needed.")
    try:
        return as_text(plain(value))
    except TypeError:  # a fraction, which is no label
        return str(value)
