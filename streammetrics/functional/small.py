"""Calls with a few thousand rows of integer labels, in which the general set-up would take longest.

This path refuses nothing. It declines whatever is unusual, and the general path then has its say.
"""

import functools
from typing import NamedTuple

import numpy as np

from streammetrics.accumulators.single import LabelKind
from streammetrics.arrays import Array
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.functional.exact import Ranked, merged
from streammetrics.inputs.column import DIRECT, FLOATS, ArrayColumn, Column
from streammetrics.inputs.dynamo import is_tracing
from streammetrics.inputs.labels import Coded
from streammetrics.kernels.jit import tiered_kernel
from streammetrics.kernels.table import Table
from streammetrics.metrics.ranking import Histogram
from streammetrics.metrics.rates import Totals

MAX_ROWS = 1 << 16  # from which the general path's kernels and threads make up for its set-up
_MAX_SPAN = 128  # from the lowest label to the highest
_LABELS, _TP, _ACTUAL, _PREDICTED, _TOTAL, _MATRIX = range(6)  # the rows of a summary


def are_small(true: Array, other: Array) -> bool:
    """Whether these are short, plain vectors of one length, the first of integers or booleans."""
    return (
        type(true) is type(other) is np.ndarray
        and not is_tracing()
        and true.ndim == other.ndim == 1
        and 0 < len(true) == len(other) <= MAX_ROWS
        and true.dtype in DIRECT
    )


def plain_arrays(first: Column, second: Column) -> tuple[Array, Array] | None:
    """Return the values of two short columns, if both lie in NumPy's memory and none is missing."""
    arrays = []
    for column in (first, second):
        if type(column) is not ArrayColumn or not 0 < len(column) <= MAX_ROWS:
            return None
        if type(column.values[0]) in (int, bool):  # as in a list
            column = column.typed()
        if column.absent is not None:
            return None
        arrays.append(column.values)
    return arrays[0], arrays[1]


@tiered_kernel
def _summarize(true: Array, pred: Array) -> Array:
    """Return a column for each label that occurs, or none if the labels lie too far apart."""
    low = high = true[0]
    for row in range(len(true)):
        low, high = min(low, true[row], pred[row]), max(high, true[row], pred[row])
    if np.uint64(high) - np.uint64(low) >= _MAX_SPAN:  # unsigned, so that it cannot overflow
        return np.zeros((_MATRIX, 0), np.int64)
    span = high - low + 1
    matrix = np.zeros((span, span), np.int64)
    for row in range(len(true)):
        matrix[np.uint64(true[row] - low), np.uint64(pred[row] - low)] += 1
    places, size = np.empty(span, np.int64), 0
    for place in range(span):
        seen = 0
        for other in range(span):
            seen |= matrix[place, other] | matrix[other, place]
        places[size] = place
        size += seen > 0
    summary = np.zeros((_MATRIX + size, size), np.int64)
    for t in range(size):
        summary[_LABELS, t], summary[_TP, t] = low + places[t], matrix[places[t], places[t]]
        summary[_TOTAL, t] = len(true)
        for p in range(size):
            summary[_MATRIX + t, p] = n_rows = matrix[places[t], places[p]]
            summary[_ACTUAL, t] += n_rows
            summary[_PREDICTED, p] += n_rows
    return summary


@functools.lru_cache(64)  # calls in a loop mostly have the same labels
def _empty_counts(labels: bytes, are_flags: bool) -> Counts[Kind]:
    counts: Counts[Kind] = Counts(LabelKind())
    codes = np.frombuffer(labels, np.int64)
    counts.labels.encode(Coded("labels", codes, None, None, bool if are_flags else int))
    return counts.holding({})  # as a view, it need not look for classes without weight


class SmallCounts(NamedTuple):
    """The counts of one call. All of it is only to be read."""

    classes: Counts[Kind]  # with the labels and no rows, which is all that options are checked by
    summary: Array

    @classmethod
    def of(cls, true: Array, pred: Array) -> "SmallCounts | None":
        if not (are_small(true, pred) and pred.dtype in DIRECT):
            return None
        summary = _summarize(true.astype(np.int64, copy=False), pred.astype(np.int64, copy=False))
        if not summary.size:
            return None
        are_flags = true.dtype.kind == pred.dtype.kind == "b"
        return cls(_empty_counts(summary[_LABELS].tobytes(), are_flags), summary)

    @classmethod
    def of_columns(cls, true: Column, pred: Column) -> "SmallCounts | None":
        arrays = plain_arrays(true, pred)
        return arrays and cls.of(*arrays)

    def totals(self) -> Totals:
        summary = self.summary
        return Totals(summary[_TP], summary[_ACTUAL], summary[_PREDICTED], summary[_TOTAL, :1])

    def counts(self) -> Counts[Kind]:
        return self.classes.holding({"counts": Table.of(self.summary[None, _MATRIX:])})


@tiered_kernel
def _split(true: Array, scores: Array, sides: Array) -> int:
    """Put the negatives' scores first and return their number, or 0 if any row is unusual."""
    n_negatives, last, are_usual = 0, len(true) - 1, True
    for row in range(len(true)):
        # Both free ends are written, so that no branch is mispredicted.
        sides[n_negatives] = sides[last] = scores[row]
        is_positive = int(true[row] == 1)
        n_negatives, last = n_negatives + 1 - is_positive, last - is_positive
        are_usual &= (true[row] == is_positive) & (abs(scores[row]) < np.inf)
    return n_negatives if are_usual else 0


@tiered_kernel
def _count_pairs(negatives: Array, positives: Array) -> tuple[int, int]:
    """Count the pairs in which the positive has the higher score, and those that tie."""
    n_below = n_reached = n_ordered = n_tied = 0
    for score in positives:
        while n_below < len(negatives) and negatives[n_below] < score:
            n_below += 1
        n_reached = max(n_reached, n_below)
        while n_reached < len(negatives) and negatives[n_reached] == score:
            n_reached += 1
        n_ordered, n_tied = n_ordered + n_below, n_tied + n_reached - n_below
    return n_ordered, n_tied


class SmallScores(NamedTuple):
    """The rising scores of the labels 0 and 1, which both occur."""

    negatives: Array
    positives: Array

    @classmethod
    def of(cls, true: Array, scores: Array) -> "SmallScores | None":
        if not (are_small(true, scores) and scores.dtype in FLOATS):
            return None
        sides = np.empty(len(scores), scores.dtype)
        if not 0 < (n := _split(true.astype(np.int64, copy=False), scores, sides)) < len(sides):
            return None
        negatives, positives = sides[:n], sides[n:]
        negatives.sort()
        positives.sort()
        return cls(negatives, positives)

    def roc_auc(self) -> float:
        """The same as that of the histogram, to the last bit."""
        n_ordered, n_tied = _count_pairs(*self)
        n_pairs = len(self.negatives) * len(self.positives)
        return min(n_ordered / n_pairs + n_tied / n_pairs / 2, 1.0)

    def histogram(self) -> Histogram:
        return merged(Ranked(self.negatives, None), Ranked(self.positives, None))
