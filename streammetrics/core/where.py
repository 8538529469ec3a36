"""Which rows of a table to count: those whose columns hold given values."""

from collections.abc import Mapping

from streammetrics.arrays import Label
from streammetrics.errors import show
from streammetrics.inputs.containers import is_scalar
from streammetrics.inputs.labels import is_missing, plain

# Each column with the values that it may hold. None stands for a missing one.
Where = tuple[tuple[str, tuple[Label | None, ...]], ...]


def conditions(where: object) -> Where:
    """Validate the argument `where`, which maps columns to a value or to a list of values."""
    if where is None:
        return ()
    if not isinstance(where, Mapping):
        raise ValueError(
            f'where maps columns to values, as in {{"split": "test"}}, not {show(where)}.'
        )
    return tuple(
        (name, tuple(map(_wanted, [values] if is_scalar(values) else values)))
        for name, values in where.items()
    )


def _wanted(value: object) -> Label | None:
    try:
        return _value(value)
    except TypeError:
        raise ValueError(
            f"where has {show(value)}. Use text, numbers, booleans or dates."
        ) from None


def _value(value: object) -> Label | None:
    """Convert a value as a label would be, except that fractions are allowed."""
    return float(value) if isinstance(value, float) and not is_missing(value) else plain(value)


def as_number(wanted: Label | None) -> Label | None:
    """Return the number or boolean that a wanted value stands for, or None if there is none."""
    if not isinstance(wanted, str):
        return wanted
    for parse in ({"true": True, "false": False}.__getitem__, int, float):
        try:
            return _value(parse(wanted.lower()))
        except (KeyError, ValueError):
            pass
    return None
