"""One argument of `update`, whatever held it, and the column that NumPy memory makes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streammetrics.advice import USE_MULTILABEL
from streammetrics.arrays import Array, Figure, frozen, objects
from streammetrics.errors import RowError, show
from streammetrics.inputs.labels import TRUTH_FIRST, Coded, factorize, is_missing, no_label
from streammetrics.kernels.argmax import argmax
from streammetrics.kernels.audit import present_rows
from streammetrics.kernels.text import intern_text


class Column(ABC):
    """Rows that are converted only when read, so that a large batch is converted in chunks."""

    name: str
    width: int | None = None  # the number of columns, if this is a matrix
    fields: Sequence[str] = ()  # their names, if they came from a table or from its rows
    title: str | None = None  # the name that a single column had in its table

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, which: Array | slice) -> "Column":
        """The rows at these indices."""

    @abstractmethod
    def labels(self) -> Coded:
        """One label per row."""

    @abstractmethod
    def in_numpy(self) -> "ArrayColumn":
        """The same values in NumPy's memory, with their type if NumPy has it."""

    @abstractmethod
    def tolist(self) -> list[Any]:
        """The rows as Python objects."""

    def breaks(self) -> Sequence[int]:
        """Rows at which the memory is not contiguous."""
        return ()

    def numbers(self) -> Array:
        """A vector or matrix of float32 or float64, with NaN where a value is missing."""
        return self.in_numpy().numbers()

    def in_place(self) -> Coded | None:
        """The labels, if kernels can read all of them where they lie."""
        return None

    def present_rows(self) -> Array | None:
        """The rows that may hold a value, if some are missing and those are quick to find."""
        return None

    def instants(self) -> Array | None:
        """The rows as datetime64 or as numbers, if they are stored as one of those."""
        return None

    def utf8(self) -> tuple[Array, Array, Array | None] | None:
        """The bytes, their offsets and the missing rows, if it is text that is stored so."""
        return None

    def as_matrix(self) -> "Column":
        """Lists of equal length as a matrix; anything else as it is."""
        return self

    def is_stored_text(self) -> bool:
        """Whether it is text that a kernel reads where it lies, with no object for each row."""
        return False

    def is_float(self) -> bool:
        """Whether a matrix holds floats."""
        return False

    def rounded(self, number: float) -> float:
        """A number as a float matrix would hold it, so that float32's 0.7 reaches 0.7."""
        return number

    def winners(self) -> Coded:
        """The column with the highest score in each row of a matrix."""
        return Coded.of_winners(self.name, argmax(self.numbers()))

    def on_device(self) -> Any:
        """The tensor, with any classes along its last axis, if it lies on a GPU."""
        return None


class ArrayColumn(Column):
    """A vector or matrix in NumPy's memory. A matrix of one column is a vector."""

    def __init__(self, name: str, values: Array, absent: Array | None = None) -> None:
        if values.shape[1:] == (1,):
            values, absent = values[:, 0], None if absent is None else absent[:, 0]
        self.name, self.values, self.absent = name, values, absent
        self.width = values.shape[1] if values.ndim == 2 else None

    def __len__(self) -> int:
        return len(self.values)

    def take(self, which: Array | slice) -> "ArrayColumn":
        absent = None if self.absent is None else self.absent[which]
        return ArrayColumn(self.name, self.values[which], absent)

    def in_numpy(self) -> "ArrayColumn":
        return self

    def typed(self) -> "ArrayColumn":
        """Python's numbers as an array of their type; anything else as it is."""
        if self.values.dtype != object:
            return self
        values = self.values if self.absent is None else np.where(self.absent, _NONE, self.values)
        flat = from_objects(self.name, values.ravel())
        absent = None if flat.absent is None else flat.absent.reshape(values.shape)
        return ArrayColumn(self.name, flat.values.reshape(values.shape), absent)

    def in_place(self) -> Coded | None:
        values = self.values
        direct = values.ndim == 1 and values.flags.c_contiguous and values.dtype in DIRECT
        if not direct or self.absent is not None:
            return None
        if values.dtype == bool:
            return Coded(self.name, values.view(np.uint8), _TRUTH_OF_BYTES)
        return Coded(self.name, values)

    def present_rows(self) -> Array | None:
        if self.width is not None:
            return None
        if self.absent is not None:
            return np.flatnonzero(~self.absent)
        return present_rows(self.values) if self.values.dtype in FLOATS else None

    def instants(self) -> Array | None:
        native = self.values.dtype.kind in "Miuf" and self.absent is None
        return self.values if native else None

    def labels(self) -> Coded:
        if self.width is not None:
            order = str(TRUTH_FIRST) * (self.name == "y_true" and self.is_float())
            raise ValueError(
                f"{self.name} has {self.width} columns, and needs one label per row.{order} If it "
                "is one-hot, pass its argmax(axis=1). For masks and padded sequences, pass "
                "flatten=True, or the class_axis of their scores. For other indicators, "
                f"{USE_MULTILABEL}."
            )
        kind = self.values.dtype.kind
        if _is_foreign(self.values.dtype):
            return ArrayColumn(self.name, self.numbers()).labels()
        if kind == "b":
            flags = self.values.view(np.uint8) != 0
            return Coded(self.name, flags.view(np.uint8), None, self.absent, bool)
        if kind == "i" or (kind == "u" and self.values.itemsize < 8):
            return Coded(self.name, self.values, None, self.absent)
        if kind == "u" and (signed := frozen(self.values).view(np.int64)).min(initial=0) >= 0:
            return Coded(self.name, signed, None, self.absent)
        if kind == "f":
            return self._whole_floats()
        if kind in "US" and self.values.itemsize:
            return self._fixed_text()
        if kind in "Mm":
            distinct, codes = np.unique(self.values, return_inverse=True)
            return Coded.of(self.name, codes, list(distinct), self.absent)
        return factorize(self.name, self.values.tolist(), self.absent)

    def is_float(self) -> bool:
        return self.values.dtype.kind not in "biu"

    def rounded(self, number: float) -> float:
        with np.errstate(over="ignore"):
            return float(np.array(number).astype(self.values.dtype))

    def _whole_floats(self) -> Coded:
        with np.errstate(invalid="ignore"):
            codes = self.values.astype(np.int64)
        odd = codes != self.values
        if not odd.any():
            return Coded(self.name, codes, None, self.absent, float)
        absent = np.isnan(self.values)
        absent |= False if self.absent is None else self.absent
        if (odd := odd & ~absent).any():
            if (
                broken := odd & (np.isinf(self.values) | (self.values != np.floor(self.values)))
            ).any():
                raise no_label(self.name, self.values[broken.argmax()], broken)
            return factorize(self.name, self.values.tolist(), absent)  # beyond 64 bits
        return Coded(self.name, codes, None, absent, float)

    def _fixed_text(self) -> Coded:
        values = frozen(self.values)
        offsets = np.arange(len(values) + 1) * values.itemsize
        codes, distinct = intern_text(offsets, [values.ctypes.data], None)
        decoded = np.frombuffer(b"".join(distinct), values.dtype).tolist()
        return Coded.of(self.name, codes, decoded, self.absent)

    def numbers(self) -> Array:
        values = self.values
        if values.dtype.kind not in "biuf" and not _is_foreign(values.dtype):
            values = self._parsed()
        elif values.dtype not in FLOATS:
            values = values.astype(np.float32 if self.is_float() and values.itemsize < 8 else float)
        return values if self.absent is None else np.where(self.absent, np.nan, values)

    def _parsed(self) -> Array:
        numbers = np.empty(self.values.shape)
        values = objects(self.values.flat)
        if self.absent is not None:
            values[self.absent.ravel()] = None
        for place, value in enumerate(values):
            try:
                if isinstance(value, _NO_NUMBERS):
                    raise TypeError
                numbers.flat[place] = np.nan if is_missing(value) else float(value)
            except (TypeError, ValueError, OverflowError):
                row = place // (self.width or 1)
                shown = show(str(value) if isinstance(value, np.str_) else value)
                raise RowError(self.name, f"the value {shown}", row, "Use numbers.") from None
        return numbers

    def tolist(self) -> list[Any]:
        values = self.values
        if values.dtype.kind in "Mm":  # whose finest units would turn into integers
            values = objects(values.flat).reshape(values.shape)
        values = values if self.absent is None else np.ma.array(values, mask=self.absent)
        rows: list[Any] = values.tolist()
        return rows


# What kernels read in place. uint64 is left out: half of its range needs more than an int64.
DIRECT = frozenset(np.dtype(code) for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4"))
FLOATS = frozenset(np.dtype(code) for code in ("f4", "f8"))
# Any byte but 0 is true. Pillow's masks, for one, hold 255.
_TRUTH_OF_BYTES = (False, *[True] * 255)
_NONE = np.array(None)
_NO_NUMBERS = (str, bytes, np.datetime64, np.timedelta64, np.complexfloating)


def _is_foreign(dtype: np.dtype[np.generic]) -> bool:
    """Whether this is a narrow number that NumPy can only cast, such as JAX's bfloat16."""
    return dtype.type.__module__ == "ml_dtypes"


def as_held(rounded: Callable[[float], float], threshold: float | tuple[float, ...]) -> Figure:
    """Return a threshold, or an array of one for each column, as the scores' type holds it."""
    if isinstance(threshold, tuple):
        return np.fromiter(map(rounded, threshold), float)
    return rounded(threshold)


def reaching(scores: Column, threshold: float | tuple[float, ...] | None) -> Column:
    """Raise narrow floats that reach a threshold, and would fall short of it as wide ones."""
    matrix = scores.as_matrix()
    if threshold is None or not matrix.is_float():
        return scores
    if isinstance(threshold, tuple) and matrix.width != len(threshold):
        return scores  # to be refused when it is read
    if np.greater_equal(rounded := as_held(matrix.rounded, threshold), threshold).all():
        return scores
    wide = matrix.numbers().astype(np.float64)
    return ArrayColumn(scores.name, np.where(wide == rounded, threshold, wide))


def from_objects(name: str, values: Array) -> ArrayColumn:
    """Python objects that are all booleans, integers or floats, as an array of that type."""
    kinds = set(map(type, values))
    absent = None
    if len(kinds) > 1:
        absent = np.fromiter(map(is_missing, values), bool, len(values))
        kinds = set(map(type, values[~absent]))
    numeric = bool | int | float | np.bool_ | np.integer | np.floating
    if not kinds or np.timedelta64 in kinds or not all(issubclass(k, numeric) for k in kinds):
        return ArrayColumn(name, values)
    known = values if absent is None else values[~absent]
    typed = np.array(known.tolist())
    may_round = len(kinds) > 1 or (int in kinds and typed.dtype.kind == "f")  # as 1 beside 2**63
    if may_round and not (typed.astype(object) == known).all():
        return ArrayColumn(name, values)
    if absent is None or not absent.any():
        return ArrayColumn(name, typed)
    filled = np.zeros(len(values), typed.dtype)
    filled[~absent] = typed
    return ArrayColumn(name, filled, absent)


class CodedColumn(Column):
    """Labels that are coded already."""

    def __init__(self, coded: Coded) -> None:
        self.name, self.coded = coded.name, coded

    def __len__(self) -> int:
        return len(self.coded.codes)

    def take(self, which: Array | slice) -> "CodedColumn":
        return CodedColumn(self.coded.take(which))

    def in_place(self) -> Coded | None:
        direct = self.coded.absent is None and self.coded.codes.flags.c_contiguous
        return self.coded if direct else None

    def labels(self) -> Coded:
        return self.coded

    def in_numpy(self) -> ArrayColumn:
        return from_objects(self.name, objects(self.tolist()))

    def tolist(self) -> list[Any]:
        return self.coded.tolist()


class MissingColumn(CodedColumn):
    """An argument that was left out, and so is missing in every row. It takes no memory."""

    def __init__(self, name: str, size: int) -> None:
        codes, absent = (np.broadcast_to(value, size) for value in (np.int32(0), True))
        super().__init__(Coded(name, codes, None, absent))

    def take(self, which: Array | slice) -> "MissingColumn":
        return MissingColumn(self.name, len(self.coded.codes[which]))
