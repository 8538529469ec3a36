"""Several labels per row: indicator matrices, sparse matrices and sets."""

from typing import NamedTuple

import numpy as np

from streammetrics.advice import Advice
from streammetrics.arrays import Array, Figure
from streammetrics.errors import RowError, show_number
from streammetrics.inputs.batch import Numbers
from streammetrics.inputs.column import ArrayColumn, Column, as_held
from streammetrics.inputs.labels import Coded
from streammetrics.inputs.lists import FLATTEN, SetColumn, Sets, errors_by_row, rows_of
from streammetrics.inputs.thresholds import Thresholds, require_width

_FOR_SCORES = Advice(
    "An indicator matrix holds 0 and 1; for scores, give MultilabelAccumulator a threshold.",
    "An indicator matrix holds 0 and 1; for scores, pass --threshold.",
)
_FOR_MARKS = Advice(
    "An indicator matrix holds 0 and 1. Replace a mark for an uncertain label by one of those, or "
    "leave it out with ScoreAccumulator(multilabel=True, ignore_index=...). If these numbers are "
    "labels, pass a set for each row.",
    "An indicator matrix holds 0 and 1. Replace a mark for an uncertain label by one of those. If "
    "these numbers are labels, write them as text.",
)
_NO_PROBABILITIES = Advice(
    "The threshold is a probability, and this score is not. For logits, a probability of 0.5 is "
    "threshold=0. On any other scale, pass the decisions themselves, as in scores >= 0.5.",
    "The threshold is a probability, and this score is not. For logits, a probability of 0.5 is "
    "--threshold 0. On any other scale, give the columns as --score, with --logits.",
)
_AS_SETS = "If they are sets of labels, pass a set for each row, as in [set(x) for x in rows]."
ROUNDING = 1e-4  # how far a sum of narrow floats may take a probability past 0 or 1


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


def _flags(name: str, values: Array, threshold: Figure | None) -> Array:
    if values.dtype == bool:
        return values
    if threshold is not None and values.dtype.kind == "f":
        return values >= threshold
    flags: Array = values == 1
    if np.count_nonzero(flags) != np.count_nonzero(values):
        odd = ~flags & (values != 0) & ~np.isnan(values)
        if odd.any():
            place = np.unravel_index(odd.argmax(), odd.shape)
            remedy = _FOR_SCORES if values[place] % 1 else _FOR_MARKS
            raise RowError(name, f"the value {show_number(values[place])}", int(place[0]), remedy)
    return flags


def read_indicators(source: Column, threshold: float | Thresholds | None) -> Indicators | LabelSets:
    if isinstance(threshold, tuple):
        require_width(source.name, source.width, threshold)
    if isinstance(source, SetColumn):
        return _read_sets(source, threshold)
    if (
        isinstance(source, ArrayColumn)
        and source.absent is None
        and source.values.dtype.kind in "biu"
    ):
        return Indicators(source.name, _flags(source.name, source.values, None))
    numbers = Numbers.of(source)
    if threshold is None or not source.is_float():
        return Indicators(source.name, _flags(source.name, numbers.values, None), numbers.absent)
    _require_scale(numbers, threshold)
    flags = numbers.values >= as_held(source.rounded, threshold)
    return Indicators(source.name, flags, numbers.absent)


def _require_scale(scores: Numbers, threshold: float | Thresholds) -> None:
    cuts = threshold if isinstance(threshold, tuple) else (threshold,)
    if min(cuts) >= 0 and max(cuts) <= 1 and any(0 < cut < 1 for cut in cuts):
        scores.require(-ROUNDING, 1 + ROUNDING, _NO_PROBABILITIES)


def _read_sets(source: SetColumn, threshold: float | Thresholds | None) -> LabelSets:
    offsets, _, absent, _ = source.sets
    coded = source.item_labels()
    if source.width is None and len(rows := source.sequences(coded)):
        remedy = f"As sets they would hide every misplaced tag. {FLATTEN} {_AS_SETS}"
        is_sequence = np.isin(np.arange(len(source)), rows)
        raise RowError(source.name, "lists that look like sequences of tags", is_sequence, remedy)
    flags, unknown = None, coded.absent
    if (amounts := source.amounts) is not None:
        cuts = _of_items(threshold, coded, amounts) if isinstance(threshold, tuple) else threshold
        with errors_by_row(offsets):
            flags = _flags(source.name, amounts, cuts)
            if threshold is not None and len(amounts):
                _require_scale(Numbers.of(ArrayColumn(source.name, amounts)), threshold)
        if amounts.dtype.kind == "f":
            unknown = np.isnan(amounts)
    if unknown is not None and unknown.any():
        absent = np.zeros(len(source), bool) if absent is None else absent.copy()
        absent[rows_of(offsets)[unknown]] = True
    if flags is not None and not flags.all():
        offsets, coded = np.concatenate([[0], np.cumsum(flags)])[offsets], coded.take(flags)
    return LabelSets(source.name, offsets, coded, source.width, absent)


def _of_items(thresholds: Thresholds, columns: Coded, scores: Array) -> Array:
    """Return the threshold of each stored score of a sparse matrix, in the scores' type."""
    return np.array(thresholds, scores.dtype if scores.dtype.kind == "f" else float)[columns.codes]


def only_columns(source: Column, wanted: Array) -> Column:
    """Some columns of an indicator matrix, in this order, as a sparse matrix."""
    sets = read_indicators(source, None).as_sets()
    place = np.full(source.width or 0, -1)
    place[wanted] = np.arange(len(wanted))
    columns = place[sets.items.codes]
    offsets = np.concatenate([[0], np.cumsum(columns >= 0)])[sets.offsets]
    items = ArrayColumn(source.name, columns[columns >= 0])
    return SetColumn(source.name, Sets(offsets, items, sets.absent), len(wanted))


def is_matrix(source: Column, has_threshold: bool) -> bool | None:
    """Whether rows are those of a matrix rather than sets; None if they could be either.

    Lists of 0 and 1 are indicators if one repeats a value, and must then be of one length.
    """
    if not isinstance(source, SetColumn) or source.width is not None:
        return source.width is not None
    _, items, absent, ordered = source.sets
    if not ordered or isinstance(items, SetColumn):
        return False
    if absent is not None and absent.all():
        return None
    even = (source.common_length() or 0) > 1
    sample = items.take(slice(64)).tolist()
    if any(isinstance(value, str | bytes) for value in sample):
        return False
    kind = items.in_numpy().typed().values.dtype.kind
    if kind == "f" and even and has_threshold:
        return True
    try:
        coded = items.labels()
    except RowError:  # fractions, which the matrix or the sets will explain
        return even
    is_flag = coded.equals(0) | coded.equals(1) | (False if coded.absent is None else coded.absent)
    if not is_flag.all():
        return even and _are_marked_flags(source, coded, is_flag)
    repeating = source.repeating(coded)
    if even:
        return True if len(repeating) or kind in "bf" or source.common_length() != 2 else None
    if len(repeating):
        sizes = np.diff(source.sets.offsets)
        other = (sizes != sizes[repeating[0]]) & (True if absent is None else ~absent)
        remedy = f"Other rows hold {sizes[repeating[0]]} indicators, so every row needs as many."
        raise RowError(source.name, f"{sizes[other.argmax()]} values", other.argmax(), remedy)
    return False


def _are_marked_flags(source: SetColumn, items: Coded, is_flag: Array) -> bool:
    """Whether lists of one length hold flags and one more value, such as -1 for "uncertain"."""
    (mark,) = items.take(np.flatnonzero(~is_flag)[:1]).tolist()
    if isinstance(mark, str) or not (is_flag | items.equals(mark)).all():
        return False
    return bool(mark < 0 or len(source.repeating(items._replace(absent=~is_flag))))
