"""Single rows as JSON values, for what must hold rows until it can count them."""

import decimal
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from streammetrics.inputs.column import Column
from streammetrics.inputs.labels import Coded, plain
from streammetrics.inputs.lists import SetColumn

_PLAIN = {str, int, bool, type(None)}
_LARGEST = sys.float_info.max


def detached(source: Column | Coded) -> list[Any]:
    """Rows that share no memory with `source`, with None for a missing value."""
    if isinstance(source, SetColumn) and source.width is not None:
        raise ValueError(f"{source.name} is sparse. Rows that must wait are given as sets.")
    rows = source.tolist()
    if not set(map(type, rows)) <= _PLAIN:
        rows = list(map(_json_value, rows))
    if isinstance(source, SetColumn) and not source.sets.ordered:
        return [None if row is None else {"set": row} for row in rows]
    if getattr(source, "width", None):
        return [{"matrix": row} for row in rows]
    return rows


def _json_value(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_json_value, value))
    if getattr(value, "ndim", None) == 0 and not isinstance(value, np.datetime64):
        value = value.item()
    if isinstance(value, np.longdouble) and value == np.floor(value):
        return plain(value)
    if isinstance(value, decimal.Decimal) and value != value.to_integral_value():
        value = float(value)
    if isinstance(value, float | np.floating):
        # JSON has no infinity; the largest float ranks the same.
        return None if math.isnan(value) else max(-_LARGEST, min(float(value), _LARGEST))
    return plain(value)


def reattached(rows: Sequence[Any]) -> Any:
    """The inverse of `detached`, as something that `update` takes."""
    if dict not in set(map(type, rows)):
        return rows
    if all(isinstance(row, dict) and "matrix" in row for row in rows):
        return np.array([row["matrix"] for row in rows], np.float64)
    return [
        row if not isinstance(row, dict) else set(row["set"]) if "set" in row else row["matrix"]
        for row in rows
    ]
