"""One argument of `update`, whatever held it, and the column that NumPy memory makes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streammetrics.arrays import Array, frozen
from streammetrics.counting.argmax import argmax
from streammetrics.counting.text import intern_text
from streammetrics.errors import RowError, show
from streammetrics.inputs.labels import Coded, factorize, is_missing, no_label


class Column(ABC):
    """Rows that are converted only when read, so that a large batch is converted in pieces."""

    name: str
    width: int | None = None  # the number of columns, if this is a matrix

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, which: Array | slice) -> "Column":
        """The rows at these indices."""

    @abstractmethod
    def labels(self) -> Coded:
        """One label per row."""

    @abstractmethod
    def numbers(self) -> Array:
        """A vector or matrix of float32 or float64, with NaN where a value is missing."""

    @abstractmethod
    def tolist(self) -> list[Any]:
        """The rows as Python objects."""

    def breaks(self) -> Sequence[int]:
        """Rows at which the memory is not contiguous."""
        return ()

    def integers(self) -> Array | None:
        """The labels, if kernels can read all of them where they lie."""
        return None

    def instants(self) -> Array | None:
        """The rows as datetime64 or as numbers, if they are stored as one of those."""
        return None

    def as_matrix(self) -> "Column":
        """Lists of equal length as a matrix; anything else as it is."""
        return self

    def is_float(self) -> bool:
        """Whether a matrix holds floats."""
        return False

    def winners(self) -> Coded:
        """The column with the highest score in each row of a matrix."""
        best = argmax(self.numbers())
        return Coded(self.name, best, None, best < 0 if best.min() < 0 else None)


class ArrayColumn(Column):
    def __init__(self, name: str, values: Array, absent: Array | None = None) -> None:
        self.name, self.values, self.absent = name, values, absent
        self.width = values.shape[1] if values.ndim == 2 else None

    def __len__(self) -> int:
        return len(self.values)

    def take(self, which: Array | slice) -> "ArrayColumn":
        absent = None if self.absent is None else self.absent[which]
        return ArrayColumn(self.name, self.values[which], absent)

    def integers(self) -> Array | None:
        values = self.values
        direct = values.ndim == 1 and values.flags.c_contiguous and values.dtype in DIRECT
        return values if direct and self.absent is None else None

    def instants(self) -> Array | None:
        native = self.values.dtype.kind in "Miuf" and self.absent is None
        return self.values if native else None

    def labels(self) -> Coded:
        if self.width is not None:
            raise ValueError(
                f"{self.name} has {self.width} columns, and needs one label per row. Flatten it "
                "with .ravel(), or use MultilabelAccumulator."
            )
        kind = self.values.dtype.kind
        if kind == "b":
            return Coded(self.name, self.values.view(np.uint8), None, self.absent, bool)
        if kind == "i" or (kind == "u" and self.values.itemsize < 8):
            return Coded(self.name, self.values, None, self.absent)
        if kind == "u" and (signed := frozen(self.values).view(np.int64)).min(initial=0) >= 0:
            return Coded(self.name, signed, None, self.absent)
        if kind == "f":
            return self._whole_floats()
        if kind in "US" and self.values.itemsize:
            return self._fixed_text()
        if kind == "M":
            distinct, codes = np.unique(self.values, return_inverse=True)
            return Coded.of(self.name, codes, list(distinct), self.absent)
        return factorize(self.name, self.values.tolist(), self.absent)

    def is_float(self) -> bool:
        return self.values.dtype.kind in "fO"

    def _whole_floats(self) -> Coded:
        with np.errstate(invalid="ignore"):
            codes = self.values.astype(np.int64)
        odd = codes != self.values
        if not odd.any():
            return Coded(self.name, codes, None, self.absent, float)
        absent = np.isnan(self.values)
        absent |= False if self.absent is None else self.absent
        if (odd := odd & ~absent).any():
            if not float(value := self.values[odd.argmax()]).is_integer():
                raise no_label(self.name, value, odd.argmax())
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
        if values.dtype.kind not in "biuf":
            values = self._parsed()
        elif values.dtype not in (np.float32, np.float64):
            values = values.astype(np.float32 if values.dtype == np.float16 else np.float64)
        return values if self.absent is None else np.where(self.absent, np.nan, values)

    def _parsed(self) -> Array:
        numbers = np.empty(self.values.shape)
        for place, value in enumerate(self.values.ravel().tolist()):
            try:
                if isinstance(value, str | bytes):
                    raise TypeError
                numbers.flat[place] = np.nan if is_missing(value) else float(value)
            except (TypeError, ValueError, OverflowError):
                row = place // (self.width or 1)
                raise RowError(self.name, f"the value {show(value)}", row, "Use numbers.") from None
        return numbers

    def tolist(self) -> list[Any]:
        values = self.values if self.absent is None else np.ma.array(self.values, mask=self.absent)
        rows: list[Any] = values.tolist()
        return rows


# What kernels read in place. uint64 is left out: half of its range needs more than an int64.
DIRECT = frozenset(np.dtype(code) for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4"))


class CodedColumn(Column):
    """Labels that are coded already."""

    def __init__(self, coded: Coded) -> None:
        self.name, self.coded = coded.name, coded

    def __len__(self) -> int:
        return len(self.coded.codes)

    def take(self, which: Array | slice) -> "CodedColumn":
        return CodedColumn(self.coded.take(which))

    def integers(self) -> Array | None:
        direct = self.coded.absent is None and self.coded.codes.flags.c_contiguous
        return self.coded.codes if direct else None

    def labels(self) -> Coded:
        return self.coded

    def numbers(self) -> Array:
        return ArrayColumn(self.name, np.array(self.tolist(), object)).numbers()

    def tolist(self) -> list[Any]:
        return self.coded.tolist()


class Sets(NamedTuple):
    """Row `i` holds `items[offsets[i]:offsets[i + 1]]`."""

    offsets: Array
    items: Column
    absent: Array | None = None
    ordered: bool = True  # lists, which may be the rows of a matrix, rather than sets


class SetColumn(Column):
    """Several labels per row. With a `width` it is a sparse matrix, and `amounts` its values."""

    def __init__(
        self, name: str, sets: Sets, width: int | None = None, amounts: Array | None = None
    ) -> None:
        self.name, self.sets, self.width, self.amounts = name, sets, width, amounts

    def __len__(self) -> int:
        return len(self.sets.offsets) - 1

    def take(self, which: Array | slice) -> "SetColumn":
        offsets, items, absent, ordered = self.sets
        starts = offsets[:-1][which]
        sizes = offsets[1:][which] - starts
        kept = np.concatenate([[0], np.cumsum(sizes)])
        places = np.arange(kept[-1]) + np.repeat(starts - kept[:-1], sizes)
        sets = Sets(kept, items.take(places), None if absent is None else absent[which], ordered)
        amounts = None if self.amounts is None else self.amounts[places]
        return SetColumn(self.name, sets, self.width, amounts)

    def as_matrix(self) -> Column:
        offsets, items, absent, ordered = self.sets
        sizes = np.diff(offsets) if absent is None else np.diff(offsets)[~absent]
        if self.width is not None or not ordered or not sizes.any() or (sizes != sizes[0]).any():
            return self
        if sizes[0] == 1 and absent is None:
            return items
        values = items.tolist()
        if any(isinstance(value, str | bytes) for value in values):
            return self
        whole = absent is None and all(isinstance(value, int | np.integer) for value in values)
        return ArrayColumn(self.name, self.numbers().astype(np.int64 if whole else np.float64))

    def labels(self) -> Coded:
        raise ValueError(f"{self.name} has several labels per row. Use MultilabelAccumulator.")

    def numbers(self) -> Array:
        offsets, items, absent, _ = self.sets
        sizes = np.diff(offsets)
        known = np.ones(len(sizes), bool) if absent is None else ~absent
        if self.amounts is not None:
            raise ValueError(f"{self.name} is sparse. Scores must be a dense matrix.")
        width = sizes[known.argmax()] if known.any() else 1
        if (ragged := known & (sizes != width)).any():
            row = ragged.argmax()
            raise RowError(self.name, f"{sizes[row]} values", row, f"Every row needs {width}.")
        matrix = np.full((len(sizes), width), np.nan)
        matrix[known] = items.numbers()[offsets[:-1][known, None] + np.arange(width)]
        return matrix

    def tolist(self) -> list[Any]:
        offsets, items, absent, _ = self.sets
        flat, ends = items.tolist(), offsets.tolist()
        return [
            None if absent is not None and absent[row] else flat[ends[row] : ends[row + 1]]
            for row in range(len(self))
        ]
