"""Several labels per row: indicator matrices, sparse matrices and sets."""

from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array
from streammetrics.errors import RowError, renumbered
from streammetrics.inputs.batch import Numbers
from streammetrics.inputs.column import ArrayColumn, Column, SetColumn, Sets
from streammetrics.inputs.labels import Coded

_REMEDY = "An indicator matrix holds 0 and 1; for scores, give MultilabelAccumulator a threshold."


class Indicators(NamedTuple):
    """A boolean matrix, as a `Part`."""

    name: str
    matrix: Array
    absent: Array | None = None

    def take(self, which: Array) -> "Indicators":
        return Indicators(self.name, self.matrix[which])

    def as_sets(self) -> "LabelSets":
        rows, columns = self.matrix.nonzero()
        offsets = np.searchsorted(rows, np.arange(len(self.matrix) + 1))
        items = Coded(self.name, columns)
        return LabelSets(self.name, offsets, items, self.matrix.shape[1], self.absent)


class LabelSets(NamedTuple):
    """Row `i` holds `items[offsets[i]:offsets[i + 1]]`, as a `Part`."""

    name: str
    offsets: Array
    items: Coded
    width: int | None  # if set, the items are columns of a matrix
    absent: Array | None = None

    def take(self, which: Array) -> "LabelSets":
        sizes = np.diff(self.offsets)
        kept = np.zeros(len(sizes), bool)
        kept[which] = True
        offsets = np.concatenate([[0], np.cumsum(sizes[which])])
        return LabelSets(self.name, offsets, self.items.take(np.repeat(kept, sizes)), self.width)

    def as_sets(self) -> "LabelSets":
        return self


def rows_of(offsets: Array) -> Array:
    """The row of each item."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def _flags(name: str, values: Array, threshold: float | None) -> Array:
    if values.dtype == bool:
        return values
    if threshold is not None and values.dtype.kind == "f":
        return values >= np.float64(threshold)
    flags: Array = values == 1
    if np.count_nonzero(flags) != np.count_nonzero(values):
        odd = ~flags & (values != 0) & ~np.isnan(values)
        if odd.any():
            place = np.unravel_index(odd.argmax(), odd.shape)
            raise RowError(name, f"the value {values[place]:g}", int(place[0]), _REMEDY)
    return flags


def read_indicators(source: Column, threshold: float | None) -> Indicators | LabelSets:
    if isinstance(source, SetColumn):
        return _read_sets(source, threshold)
    if (
        isinstance(source, ArrayColumn)
        and source.absent is None
        and source.values.dtype.kind in "biu"
    ):
        return Indicators(source.name, _flags(source.name, source.values, None))
    numbers = Numbers.of(source)
    flags = _flags(source.name, numbers.values, threshold if source.is_float() else None)
    return Indicators(source.name, flags, numbers.absent)


def _read_sets(source: SetColumn, threshold: float | None) -> LabelSets:
    offsets, items, absent, _ = source.sets
    try:
        coded = items.labels()
        flags = None if source.amounts is None else _flags(source.name, source.amounts, threshold)
    except RowError:
        with renumbered(rows_of(offsets)):
            raise
    unknown = coded.absent
    if source.amounts is not None and source.amounts.dtype.kind == "f":
        unknown = np.isnan(source.amounts)
    if unknown is not None and unknown.any():
        absent = np.zeros(len(source), bool) if absent is None else absent.copy()
        absent[rows_of(offsets)[unknown]] = True
    if flags is not None and not flags.all():
        offsets, coded = np.concatenate([[0], np.cumsum(flags)])[offsets], coded.take(flags)
    return LabelSets(source.name, offsets, coded, source.width, absent)


def only_columns(source: Column, wanted: Array) -> Column:
    """Some columns of an indicator matrix, in this order, as a sparse matrix."""
    sets = read_indicators(source, None).as_sets()
    place = np.full(source.width or 0, -1)
    place[wanted] = np.arange(len(wanted))
    columns = place[sets.items.codes]
    offsets = np.concatenate([[0], np.cumsum(columns >= 0)])[sets.offsets]
    items = ArrayColumn(source.name, columns[columns >= 0])
    return SetColumn(source.name, Sets(offsets, items, sets.absent), len(wanted))


def is_matrix(source: Column, scores: bool) -> bool | None:
    """Whether rows are those of a matrix rather than sets; None if they could be either."""
    if not isinstance(source, SetColumn) or source.width is not None:
        return source.width is not None
    offsets, items, absent, ordered = source.sets
    sizes = np.diff(offsets) if absent is None else np.diff(offsets)[~absent]
    if not ordered or not len(sizes) or sizes[0] < 2 or (sizes != sizes[0]).any():
        return False
    try:
        coded = items.labels()
    except RowError:  # fractions
        return scores
    ones = coded.equals(1)
    if not (ones | coded.equals(0)).all():
        return False
    return bool(sizes[0] > 2 or (ones[0::2] == ones[1::2]).any()) or None
