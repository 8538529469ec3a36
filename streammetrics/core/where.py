"""Which rows of a table to count: those whose columns hold given values."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from streammetrics.arrays import Array, Label
from streammetrics.errors import show
from streammetrics.inputs.column import Column
from streammetrics.inputs.containers import is_scalar
from streammetrics.inputs.labels import is_missing, plain

# Each column with the values that it may hold. None stands for a missing one.
Where = tuple[tuple[str, tuple[Label | None, ...]], ...]


def conditions(where: Any) -> Where:
    """The argument `where`, checked: columns to a value, or to a list of them."""
    if not isinstance(where, Mapping | None):
        raise ValueError(
            f'where maps columns to values, as in {{"split": "test"}}, not {show(where)}.'
        )
    return tuple(
        (name, tuple(map(_wanted, [values] if is_scalar(values) else values)))
        for name, values in (where or {}).items()
    )


def _wanted(value: Any) -> Label | None:
    try:
        return _value(value)
    except TypeError:
        raise ValueError(
            f"where has {show(value)}. Use text, numbers, booleans or dates."
        ) from None


def _value(value: Any) -> Label | None:
    """Like a label, but any float will do."""
    return float(value) if isinstance(value, float) and not is_missing(value) else plain(value)


def as_number(wanted: Label | None) -> Label | None:
    """What a wanted value is in a column of numbers or booleans, or None if it can be in none."""
    if not isinstance(wanted, str):
        return wanted
    for parse in ({"true": True, "false": False}.__getitem__, int, float):
        try:
            return _value(parse(wanted.lower()))
        except (KeyError, ValueError):
            pass
    return None


def matching(source: Column, wanted: Iterable[Label | None]) -> Array:
    """Which rows hold one of these values. As flags are text, that also matches what it spells."""
    wanted = list(wanted)
    numbers = [number for number in map(as_number, wanted) if number is not None]
    if source.instants() is not None and source.in_numpy().values.dtype.kind == "f":
        values = source.numbers()
        return np.isin(values, np.array(numbers, values.dtype)) | np.isnan(values) & (
            None in wanted
        )
    coded = source.labels()
    if coded.values is None:
        found = np.isin(coded.codes, [int(x) for x in numbers if float(x).is_integer()])
    else:
        texts = {str(value) for value in wanted if value is not None}
        hits = (value in (texts if isinstance(value, str) else numbers) for value in coded.values)
        found = np.array([*hits, False]).take(coded.codes, mode="clip")
    return found if coded.absent is None else np.where(coded.absent, None in wanted, found)
