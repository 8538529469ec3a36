"""What counts as a label, and a column of labels in the form that kernels read."""

import collections
import contextlib
import datetime
import decimal
import enum
import itertools
import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, SupportsInt, TypeVar

import numpy as np

from streammetrics.advice import SCORES, Advice
from streammetrics.arrays import Array, Label
from streammetrics.errors import NotALabel, RowError, show
from streammetrics.extras import is_instance

TRUTH_FIRST = Advice(" The truth is the first argument.", "")
T = TypeVar("T")
_PLAIN = frozenset({str, int, bool})
INT64 = range(-(2**63), 2**63)


def is_missing(value: object) -> bool:
    if isinstance(value, float | np.floating | decimal.Decimal):
        return math.isnan(value)
    pandas = sys.modules.get("pandas")  # which another thread may still be importing
    if pandas and (value is getattr(pandas, "NA", None) or value is getattr(pandas, "NaT", None)):
        return True
    if isinstance(value, np.ndarray):  # a row of a matrix is not missing for lacking one value
        return value.ndim == 0 and np.ma.is_masked(value)
    return value is None


def plain(value: Any) -> Label | None:
    """A label as a built-in type, or None if it is missing. Raises TypeError if it is no label."""
    if type(value) in _PLAIN:
        return value  # type: ignore[no-any-return]
    if is_missing(value):
        return None
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, datetime.date | np.datetime64):
        return _time_text(value)
    if _is_named_by_text(value):
        return str(value)
    if isinstance(value, np.timedelta64 | np.complexfloating | np.void):
        raise TypeError
    if isinstance(value, float | np.floating) and float(value).is_integer():
        # No negative zero. A long double may have more digits than a float.
        return float(value) + 0.0 if float(value) == value else _whole(value)
    if isinstance(value, int | decimal.Decimal) and abs(value) != math.inf:
        return _whole(value)
    if getattr(value, "ndim", None) == 0 and not isinstance(value, np.inexact):
        return plain(value.item())
    if hasattr(value, "as_py"):
        return plain(value.as_py())
    raise TypeError


def as_text(value: object) -> str:
    """Spell a label or an ID from a typed source as a CSV would hold it, so 7.0 is "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _as_float(number: int) -> float:
    """An integer that no float holds stays one."""
    return float(number) if float(number) == number else number


def _whole(value: Any) -> int:
    if int(value) != value:
        raise TypeError
    return int(value)


def _time_text(value: Any) -> str | None:
    """One text for one day or instant, whatever held it. A time with a zone is given in UTC."""
    nanoseconds = getattr(value, "nanosecond", 0)
    if isinstance(value, np.datetime64):
        if np.isnat(value):
            return None
        if np.datetime_data(value.dtype)[0] == "ns":
            nanoseconds, value = int(value.astype(np.int64)) % 1000, value.astype("M8[us]")
        value = value.item()
    if not isinstance(value, datetime.date):  # beyond the years 1 to 9999
        raise TypeError
    if not isinstance(value, datetime.datetime):
        return value.isoformat()
    if value.tzinfo is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    text = datetime.datetime.isoformat(value, " ", "microseconds" if nanoseconds else "auto")
    return f"{text}{nanoseconds:03}" if nanoseconds else text


def _is_named_by_text(value: object) -> bool:
    return is_instance(value, "uuid", "UUID") or is_instance(value, "pandas", "Period", "Interval")


def no_label(argument: str, value: object, row: SupportsInt) -> RowError:
    """The error for a value that `plain` refuses."""
    remedy = "Use integers, booleans, whole floats or text."
    if isinstance(value, float | np.floating | decimal.Decimal) and argument.startswith("y_"):
        remedy = f"Labels are whole numbers or text; scores go to {SCORES}."
        remedy += str(TRUTH_FIRST) * (argument == "y_true")
        return RowError(argument, f"the fractional value {value}", row, remedy)
    if isinstance(value, list | tuple | set | frozenset | np.ndarray):
        remedy = "The other rows hold one label each; give this one a single label too."
    if isinstance(value, dict):
        remedy = "Pass the field that holds the label."
    is_single = not isinstance(value, list | tuple | set | frozenset | np.ndarray | dict)
    return (NotALabel if is_single else RowError)(argument, f"the value {show(value)}", row, remedy)


def checked(values: Any, argument: str) -> list[Label]:
    """An option that lists labels, in plain types."""
    if isinstance(values, str | bytes) or not hasattr(values, "__iter__"):
        raise ValueError(f"{argument} must be a list of labels, not {show(values)}.")
    if type(values) is list and _PLAIN.issuperset(map(type, values)):
        return values.copy()
    return [one(value, argument) for value in values]


def one(value: object, argument: str) -> Label:
    """An option that names one label, in a plain type."""
    try:
        if (label := plain(value)) is not None:
            return label
    except TypeError:
        pass
    raise ValueError(f"{argument} has {show(value)}. Use integers, booleans, whole floats or text.")


class NamedLabels(list[Label]):
    """Declared labels that also have names, as the IDs in a model's `id2label` have."""

    def __init__(self, labels: Iterable[Label], names: Iterable[str]) -> None:
        super().__init__(labels)
        self.names = tuple(names)


class Coded(NamedTuple):
    """One integer per row: an index into `values` or, without them, the label itself."""

    name: str
    codes: Array
    values: Sequence[Any] | None = None
    absent: Array | None = None  # rows with no label, whose codes mean nothing
    value_type: type = int  # of codes that are labels: bool, int or float
    n_scores: int = 0  # if each is the winning column of a row of scores, how many those were

    @classmethod
    def of(cls, name: str, codes: Array, raw: Sequence[Any], absent: Array | None) -> "Coded":
        """Codes into values that are not yet checked. A value that no row uses may be anything."""
        if set(map(type, raw)) <= _PLAIN:
            return cls(name, codes, raw, absent)
        values: list[Label | None] = []
        bad = np.zeros(len(raw), bool)
        for code, value in enumerate(raw):
            try:
                values.append(plain(value))
            except TypeError:
                values.append(None)
                bad[code] = True
        known = True if absent is None else ~absent
        if bad.any() and (rows := bad.take(codes, mode="clip") & known).any():
            raise no_label(name, raw[codes[rows.argmax()]], rows)
        if None in values:
            empty = np.array([value is None for value in values]).take(codes, mode="clip")
            absent = empty if absent is None else absent | empty
        return cls(name, codes, values, absent)

    @classmethod
    def of_winners(cls, name: str, columns: Array) -> "Coded":
        """The best column of each row of scores, where -1 stands for a row with a NaN."""
        return cls(name, columns, None, columns < 0 if columns.min(initial=0) < 0 else None)

    def at(self, codes: Array) -> "Coded":
        """Other rows with the same meaning of codes."""
        return Coded(self.name, codes, self.values, None, self.value_type, self.n_scores)

    def take(self, which: Array | slice) -> "Coded":
        absent = None if self.absent is None else self.absent[which]
        return Coded(
            self.name, self.codes[which], self.values, absent, self.value_type, self.n_scores
        )

    def equals(self, label: Label) -> Array:
        """Which rows hold `label`."""
        if self.values is not None:
            matches = np.array([*(value == label for value in self.values), False])
            rows: Array = matches.take(self.codes, mode="clip")
        elif isinstance(label, str):
            rows = np.zeros(len(self.codes), bool)
        else:
            rows = self.codes == int(label)
        return rows if self.absent is None else rows & ~self.absent

    def tolist(self) -> list[Any]:
        """Each row's label, or None."""
        rows = slice(None) if self.absent is None else ~self.absent
        typed: Any = _as_float if self.value_type is float else self.value_type
        typed = typed if self.values is None else self.values.__getitem__
        labels = np.full(len(self.codes), None)
        labels[rows] = np.fromiter(map(typed, self.codes[rows].tolist()), object)
        return labels.tolist()  # type: ignore[no-any-return]


def factorize(name: str, values: Sequence[Any], absent: Array | None = None) -> Coded:
    """Code Python objects."""
    if len(values) and type(values[0]) is str:  # the usual text takes a single pass
        with contextlib.suppress(TypeError):
            codes, distinct = _numbered(values)
            if set(map(type, distinct)) <= {str, type(None)}:
                return Coded.of(name, codes, distinct, absent)
    types = set(map(type, values))
    if types == {int} or types == {bool}:
        try:
            return Coded(name, np.array(values, np.int64), None, absent, types.pop())
        except OverflowError:
            pass
    # A dict holds 1, 1.0 and True as one key, but the report spells them differently.
    mixed = len(types - {str, type(None)}) > 1
    try:
        codes, distinct = _numbered(
            [*zip(map(type, values), values, strict=True)] if mixed else values
        )
    except TypeError:  # something is unhashable, which `Coded.of` will explain
        return Coded.of(name, np.arange(len(values)), values, absent)
    return Coded.of(name, codes, [key[1] for key in distinct] if mixed else distinct, absent)


def _numbered(keys: Sequence[T]) -> tuple[Array, list[T]]:
    index: dict[T, int] = collections.defaultdict(itertools.count().__next__)
    return np.fromiter(map(index.__getitem__, keys), np.int32, len(keys)), list(index)
