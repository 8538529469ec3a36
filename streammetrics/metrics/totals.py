"""Counts to the few vectors that metrics are functions of."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from streammetrics.arrays import Array, sum_by
from streammetrics.core import layers
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.kernels.keys import KeyIndex
from streammetrics.kernels.sets import EXTRA, HIT, MISSED
from streammetrics.kernels.table import Cells, Table
from streammetrics.metrics import agreement, rates
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.rates import Totals


def has_weights(counts: Counts[Kind]) -> bool | None:
    """Whether rows came with weights. None if that makes no difference: no rows, or all ones."""
    cells = counts.answers()
    if cells.weights is None:
        return False if len(cells.rows) else None
    return None if np.array_equal(cells.weights, cells.rows) else True


def _unsummed(counts: Counts[Kind]) -> Cells:
    """Like `answers`, for a reader that only adds them up."""
    table = None if "unanswered" in counts.tables else counts.tables.get("counts")
    return table.unsummed() if type(table) is Table else counts.answers()


def square(counts: Counts[Kind]) -> Array | None:
    """A view of single labels' counts by true and predicted code, if they lie in memory so."""
    table = None if "unanswered" in counts.tables else counts.tables.get("counts")
    if type(table) is not Table or table.dense is None or min(table.shape[1:]) < len(counts.labels):
        return None
    if Feature.AUDIT in counts.kind.offers:
        return None
    cube = table.dense if table.weights is None else table.weights.reshape(table.shape)
    found: Array = cube[0] if len(cube) == 1 else cube.sum(axis=0)
    return found


def answers(counts: Counts[Kind], by_group: bool = True) -> Cells:
    """The cells of single labels by group, truth and prediction, as counted or as estimated."""
    return counts.kind.estimated(counts, by_group) or counts.answers()


def confusion(counts: Counts[Kind]) -> Confusion:
    """The occupied cells of single labels, over all groups."""
    cells, (place, size) = answers(counts, by_group=False), counts.class_places()
    true, pred, amounts = place[cells.coords[1]], place[cells.coords[2]], cells.amounts
    if len(counts.groups):
        pairs = KeyIndex(2, np.int32)
        amounts = sum_by(pairs.intern(true, pred), amounts, pairs.size)
        true, pred = pairs.keys.T
    return Confusion(size, true, pred, amounts)


def by_class(counts: Counts[Kind]) -> Totals:
    """The totals of single labels, of sets or of entities, in the order of the classes."""
    if Feature.AUDIT in counts.kind.offers:
        _, codes, found = _of_audit(counts, by_group=False)
        (place, size), total = counts.class_places(), counts.cells("counts").amounts.sum()
        tp, actual, predicted = (sum_by(place[codes], x, size + 1)[:-1] for x in found[:3])
        return Totals(tp, actual + 0 * actual.sum(), predicted, np.array([1.0 * total]))
    if (cells := counts.kind.outcomes(counts, by_group=False)) is not None:
        place, size = counts.class_places()
        total = counts.kind.correct(counts)[0].amounts.sum(keepdims=True)
        return _of_outcomes(place[cells.coords[1]], size, cells, total)
    if (table := square(counts)) is None:
        cells, classes = _unsummed(counts), counts.class_codes()
        by_code = Confusion(len(counts.labels), cells.coords[1], cells.coords[2], cells.amounts)
        hits, actual, predicted, total = by_code.totals()
        return Totals(hits.take(classes), actual.take(classes), predicted.take(classes), total)
    classes, actual = counts.class_codes(), np.add.reduce(table, 1)
    hits, predicted = table.diagonal()[classes], np.add.reduce(table, 0)[classes]
    return Totals(hits, actual[classes], predicted, np.add.reduce(actual, keepdims=True))


def by_group_and_class(counts: Counts[Kind]) -> tuple[Array, Array, Totals]:
    """The group slot and label code of each such pair that occurs, and its totals."""
    if Feature.AUDIT in counts.kind.offers:
        return _of_audit(counts, by_group=True)
    pairs = KeyIndex(2, np.int32)
    if (cells := counts.kind.outcomes(counts, by_group=True)) is not None:
        totals = _of_outcomes(pairs.intern(*cells.coords[:2]), pairs.size, cells, np.zeros(1))
    else:
        cells = _unsummed(counts)
        slots, true, pred = cells.coords
        actual, predicted = pairs.intern(slots, true), pairs.intern(slots, pred)
        totals = Confusion(pairs.size, actual, predicted, cells.amounts).totals()
    slots, codes = pairs.keys.T
    is_weighted = cells.weights is not None and counts.finds_classes_by_weight()
    if is_weighted and not (has_weight := totals.actual + totals.predicted > 0).all():
        # As in a group's own counts, rows of weight 0 add no class beside rows that have weight.
        (kept,) = (has_weight | ~np.isin(slots, slots[has_weight])).nonzero()
        return slots[kept], codes[kept], totals.select(kept)
    return slots, codes, totals


def _of_audit(counts: Counts[Kind], by_group: bool) -> tuple[Array, Array, Totals]:
    """Predictions are always known. Rows whose truth is unknown could belong to any class."""
    cells, rows, pairs = answers(counts, by_group), counts.cells("counts"), KeyIndex(2, np.int32)
    rows = rows.take(rows.amounts > 0)
    slots, true, pred = cells.coords
    parts = rows.coords[0] * by_group, rows.coords[1]
    of_true, of_pred, of_rows = (pairs.intern(*x) for x in ((slots, true), (slots, pred), parts))
    tp, actual, _, total = Confusion(pairs.size, of_true, of_pred, cells.amounts).totals()
    slots, codes = pairs.keys.T
    actual = actual + 0 * np.bincount(slots, actual)[slots]
    return slots, codes, Totals(tp, actual, sum_by(of_rows, 1.0 * rows.amounts, pairs.size), total)


def _of_outcomes(codes: Array, size: int, cells: Cells, total: Array) -> Totals:
    sums = sum_by(3 * codes.astype(np.intp) + cells.coords[2], cells.amounts, 3 * size)
    hits = sums[HIT::3]
    return Totals(hits, hits + sums[MISSED::3], hits + sums[EXTRA::3], total)


def by_group(counts: Counts[Kind]) -> tuple[Array, Array, Array]:
    """For each group slot: its rows, the weight that accuracy is of, and how much is right."""
    if Feature.AUDIT in counts.kind.offers:
        rows, cells, size = counts.cells("counts"), answers(counts), len(counts.groups) + 1
        n_rows, weight = (sum_by(rows.coords[0], x, size) for x in (rows.rows, 1.0 * rows.amounts))
        hits = cells.take(cells.coords[1] == cells.coords[2])
        return n_rows, weight, sum_by(hits.coords[0], hits.amounts, size)
    rows, (cells, is_right), size = (
        counts.answers(),
        counts.kind.correct(counts),
        len(counts.groups) + 1,
    )
    weight, right = (sum_by(cells.coords[0], cells.amounts * x, size) for x in (1, is_right))
    return sum_by(rows.coords[0], rows.rows, size), weight, right


def accuracy(counts: Counts[Kind]) -> float:
    if Feature.MATRIX not in counts.kind.offers:
        cells, is_right = counts.kind.correct(counts)
        return float(rates.divide(cells.amounts[is_right].sum(), cells.amounts.sum(), np.nan))
    if (table := square(counts)) is not None and (total := np.add.reduce(table, None)):
        return min(float(np.add.reduce(table.diagonal()) / total), 1.0)
    return float(agreement.accuracy(confusion(counts)))


@runtime_checkable
class _Pair(Protocol):
    """The kind of the joint counts of two models."""

    def side(self, pair: Counts[Kind], models: str, wanted: Sequence[str]) -> Counts[Kind]: ...


def side(pair: Counts[Kind], models: str, wanted: Sequence[str] = layers.ALL) -> Counts[Kind]:
    assert isinstance(pair.kind, _Pair)
    return pair.kind.side(pair, models, wanted)
