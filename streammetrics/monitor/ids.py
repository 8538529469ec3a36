"""The rule for IDs that both streaming joins follow, as does the join of tables.

Two IDs are the same if their text is the same. So 7, 7.0 and "7" match, and "007" matches none of
them. A float is an ID only if it is a whole number that cannot have been rounded.
"""

from collections.abc import Sequence

import numpy as np

from streammetrics.errors import RowError, show
from streammetrics.inputs.column import Column
from streammetrics.inputs.labels import as_text

RowId = int | str
_FLOAT_REMEDY = "It may have lost digits. Store IDs as integers or text."


def normalize_ids(values: Sequence[object]) -> list[RowId]:
    """Return integers if all IDs are whole numbers, and otherwise the text of each.

    Integers match each other exactly when their texts do, and are quicker to look up.
    """
    numbers: list[RowId] = [
        int(value) for value in values if isinstance(value, int | float) and type(value) is not bool
    ]
    return numbers if len(numbers) == len(values) else list(map(as_text, values))


def require_exact_ids(argument: str, values: Sequence[object], precision: int = 53) -> None:
    """Refuse floats that may have been rounded. `precision` is the bits of their significand."""
    floats = np.array([x if isinstance(x, float | np.floating) else 0.0 for x in values], float)
    is_inexact = (np.abs(floats) >= 2.0**precision) | (floats > np.floor(floats))
    if is_inexact.any():
        value = float(floats[is_inexact.argmax()])
        raise RowError(argument, f"the float {show(value)}", is_inexact, _FLOAT_REMEDY)


def read_ids(column: Column) -> list[RowId]:
    """Return a column of IDs, either all as integers or all as text."""
    ids = column.tolist()
    if set(map(type, ids)) in ({int}, {str}):
        return ids
    column = column.as_matrix()
    values = column.tolist()
    if any(isinstance(value, float | np.floating) for value in values):
        dtype = column.in_numpy().values.dtype
        precision = np.finfo(dtype if dtype.kind == "f" else np.float64).nmant + 1
        require_exact_ids(column.name, values, precision)
    ids = column.labels().tolist()
    if None in ids:
        raise RowError(column.name, "a missing value", ids.index(None), "Every row needs an ID.")
    return normalize_ids(ids)
