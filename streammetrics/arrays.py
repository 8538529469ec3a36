"""The array vocabulary that every layer shares."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Label = bool | int | float | str
Respell = Callable[[Label], Label | None]  # None stands for a missing value
Figure = float | Array  # one value, or one for each class or part
Columns = dict[str, Array]  # a table, as arrays of one length
_LONG_ROW = 1000


def objects(values: Iterable[object]) -> Array:
    """A flat object array. `np.array` would turn [1, "b"] into text and nest sequences."""
    return np.fromiter(values, dtype=object)


def take_rows(columns: Columns, places: Array | slice) -> Columns:
    return {name: column[places] for name, column in columns.items()}


def frozen(array: Array) -> Array:
    """A contiguous, native, read-only view, so that a kernel compiles once per dtype."""
    flags = array.flags
    if not (flags.c_contiguous and flags.aligned and array.dtype.isnative):  # `require` is slow
        array = np.require(array, array.dtype.newbyteorder("="), ("C", "A"))
    view = array.view(np.ndarray)
    view.setflags(write=False)
    return view


def ranges(starts: Array, stops: Array) -> Array:
    """Return all numbers of these ranges, end to end."""
    sizes = stops - starts
    return np.asarray(np.repeat(stops - np.cumsum(sizes), sizes) + np.arange(sizes.sum()))


def sum_by(codes: Array, amounts: Array, size: int) -> Array:
    """Like `np.bincount` with weights, along the last axis. Integers stay exact integers."""
    sums = np.zeros((*amounts.shape[:-1], size), amounts.dtype)
    if amounts.ndim == 1:
        np.add.at(sums, codes, amounts)
    elif len(codes) > _LONG_ROW:
        for row in np.ndindex(amounts.shape[:-1]):
            np.add.at(sums[row], codes, amounts[row])
    elif len(codes):  # many short rows, one per resample, where `add.at` has no fast loop
        order = np.argsort(codes, kind="stable")
        used, starts = np.unique(codes[order], return_index=True)
        sums[..., used] = np.add.reduceat(amounts[..., order], starts, axis=-1)
    return sums
