"""How much a row stands for: its weight, and its count."""

import sys

import numpy as np

from streammetrics.advice import Advice
from streammetrics.errors import RowError, show_number
from streammetrics.inputs.batch import Numbers
from streammetrics.inputs.column import Column

MAX_ROWS = 9 * 10**18  # under 2^63 by more than any stream could add without a count
TOO_MANY_ROWS = f"That would make more than {MAX_ROWS:.0e} rows, which 64 bits cannot count."
_HEAVIEST = sys.float_info.max
_NUMBERS = (float, int, np.int32, np.int64)


def is_weight(value: object) -> bool:
    """The rule for weights. Kernels that apply it themselves decline, and leave the error to it."""
    return isinstance(value, _NUMBERS) and bool(0 <= value <= _HEAVIEST)


def read_weights(source: Column) -> Numbers:
    weights = Numbers.of(source)
    weights.require(0, _HEAVIEST, "Weights must be finite and not negative.")
    return weights


def read_counts(source: Column) -> Numbers:
    """Whole numbers of rows as int64, with 1 where a count is missing."""
    held = source.in_numpy().typed()
    numbers = Numbers.of(held)
    # Integers stay integers, since a float has too few digits for the largest.
    values = held.values if held.values.dtype.kind in "iu" else numbers.values
    values = values if numbers.absent is None else np.where(numbers.absent, 1, values)
    if (odd := (values < 0) | (values != np.floor(values))).any():
        weights = Advice("sample_weight", "--weight")
        remedy = f"A count is a whole number of rows, from 0 on. Other amounts go to {weights}."
    elif (odd := np.cumsum(values, dtype=np.float64) > MAX_ROWS).any():
        remedy = TOO_MANY_ROWS
    else:
        return numbers._replace(values=values.astype(np.int64))
    raise RowError(
        held.name, f"the value {show_number(values[odd.argmax()])}", odd.argmax(), remedy
    )
