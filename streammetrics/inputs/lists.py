"""Columns with a list in each row: a set of labels, a row of a matrix, or a sequence of tags."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from streammetrics.advice import USE_MULTILABEL, USE_SPANS, advise
from streammetrics.arrays import Array
from streammetrics.errors import RowError, renumbered
from streammetrics.inputs.column import ArrayColumn, Column
from streammetrics.inputs.labels import Coded
from streammetrics.kernels.keys import KeyIndex

_TAG = re.compile(r"O|[BIESLU]-.+|[BI]")
FLATTEN = advise("For entities, {}; to score each position, give it a row of its own.", USE_SPANS)


class Sets(NamedTuple):
    """Row `i` holds `items[offsets[i]:offsets[i + 1]]`."""

    offsets: Array
    items: Column
    absent: Array | None = None
    ordered: bool = True  # lists, which may be the rows of a matrix or sequences, rather than sets


def rows_of(offsets: Array) -> Array:
    """The row of each item."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


@contextmanager
def errors_by_row(offsets: Array) -> Iterator[None]:
    """Turn the place of an item in an error into the row that holds the item."""
    try:
        yield
    except RowError:
        with renumbered(rows_of(offsets)):
            raise


def are_tags(labels: Iterable[object]) -> bool:
    """Whether labels are those of a tagger of entities, such as O, B-ORG and I-ORG."""
    known = [label for label in labels if label is not None]
    tags = all(isinstance(label, str) and _TAG.fullmatch(label) for label in known)
    return tags and any(str(label)[:2] in ("B-", "I-") for label in known)


class SetColumn(Column):
    """Several labels per row. With a `width` it is a sparse matrix, and `amounts` its values."""

    def __init__(
        self, name: str, sets: Sets, width: int | None = None, amounts: Array | None = None
    ) -> None:
        self.name, self.sets, self.width, self.amounts = name, sets, width, amounts

    @classmethod
    def of_missing(cls, source: Column) -> "SetColumn":
        """For a column with nothing in it, which might as well be one of lists."""
        nothing = np.zeros(len(source) + 1, np.int64)
        return cls(source.name, Sets(nothing, source.take(slice(0)), np.ones(len(source), bool)))

    def __len__(self) -> int:
        return len(self.sets.offsets) - 1

    def take(self, which: Array | slice) -> "SetColumn":
        offsets = self.sets.offsets
        if isinstance(which, slice) and which.step is None:
            rows = range(len(self))[which]
            kept = offsets[rows.start : rows.start + len(rows) + 1]
            return self._part(which, kept - kept[0], slice(int(kept[0]), int(kept[-1])))
        starts = offsets[:-1][which]
        sizes = offsets[1:][which] - starts
        kept = np.concatenate([[0], np.cumsum(sizes)])
        return self._part(which, kept, np.arange(kept[-1]) + np.repeat(starts - kept[:-1], sizes))

    def _part(self, which: Array | slice, offsets: Array, places: Array | slice) -> "SetColumn":
        _, items, absent, ordered = self.sets
        sets = Sets(offsets, items.take(places), None if absent is None else absent[which], ordered)
        amounts = None if self.amounts is None else self.amounts[places]
        return SetColumn(self.name, sets, self.width, amounts)

    def common_length(self) -> int | None:
        """The length of the lists that are not missing, if all have the same."""
        sizes, absent = np.diff(self.sets.offsets), self.sets.absent
        sizes = sizes if absent is None else sizes[~absent]
        return int(sizes[0]) if len(sizes) and (sizes == sizes[0]).all() else None

    def as_matrix(self) -> Column:
        _, items, absent, ordered = self.sets
        width = self.common_length()
        if self.width is not None or not ordered or isinstance(items, SetColumn) or items.width:
            return self
        if absent is not None and absent.all():
            return ArrayColumn(self.name, np.full(len(self), None))
        if not width:
            return self
        if width == 1 and absent is None:
            return items
        flat = items.in_numpy().typed()
        if width > 1 and flat.values.dtype == object and {str, bytes} & {*map(type, flat.values)}:
            return self
        values = flat.values.reshape(-1, width)
        holes = None if flat.absent is None else flat.absent.reshape(-1, width)
        if absent is None:
            return ArrayColumn(self.name, values, holes)
        matrix = np.zeros((len(self), width), values.dtype)
        missing = np.ones(matrix.shape, bool)
        matrix[~absent], missing[~absent] = values, False if holes is None else holes
        return ArrayColumn(self.name, matrix, missing)

    def item_labels(self) -> Coded:
        """The labels of all lists, one after another."""
        with errors_by_row(self.sets.offsets):
            return self.sets.items.labels()

    def repeating(self, items: Coded) -> Array:
        """The rows, in order, that list one of `items` twice, which no set does."""
        rows = rows_of(self.sets.offsets)
        known = slice(None) if items.absent is None else ~items.absent
        # Pairs are numbered as they come, so one that is not the highest yet has come before.
        pairs = KeyIndex(2).intern(rows[known], items.codes[known])
        return np.unique(rows[known][1:][pairs[1:] <= np.maximum.accumulate(pairs)[:-1]])

    def sequences(self, items: Coded) -> Array:
        """The rows that look like sequences of tags, and not like sets of labels."""
        if not self.sets.ordered:
            return np.zeros(0, np.intp)
        if are_tags(items.values or ()):
            return np.flatnonzero(np.diff(self.sets.offsets) > 1)
        return self.repeating(items)

    def labels(self) -> Coded:
        try:
            sequences = self.width is None and len(self.sequences(self.item_labels()))
        except RowError:  # scores, in rows that differ in length or they would be a matrix
            raise self._ragged() from None
        remedy = FLATTEN if sequences else f"For sets of labels, {USE_MULTILABEL}."
        raise ValueError(f"{self.name} has several labels per row. {remedy}")

    def in_numpy(self) -> ArrayColumn:
        if self.width is not None:
            raise ValueError(f"{self.name} is sparse. Scores must be a dense matrix.")
        if isinstance(matrix := self.as_matrix(), SetColumn):
            raise self._ragged()
        return matrix.in_numpy()

    def _ragged(self) -> RowError:
        sizes = np.diff(self.sets.offsets)
        known = np.ones(len(sizes), bool) if self.sets.absent is None else ~self.sets.absent
        width = sizes[known.argmax()]
        if (ragged := known & (sizes != width)).any():
            row = ragged.argmax()
            return RowError(self.name, f"{sizes[row]} values", ragged, f"Every row needs {width}.")
        return RowError(self.name, "a list", known, "Give a number, or a list of numbers.")

    def tolist(self) -> list[Any]:
        offsets, items, absent, _ = self.sets
        flat, ends = items.tolist(), offsets.tolist()
        return [
            None if absent is not None and absent[row] else flat[ends[row] : ends[row + 1]]
            for row in range(len(self))
        ]


def has_lists(source: Column) -> bool:
    return isinstance(source, SetColumn) or source.width is not None
