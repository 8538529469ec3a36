"""Counts to the few vectors that metrics are functions of."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from streammetrics.arrays import Array, sum_by
from streammetrics.core import layers
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.kernels.keys import KeyIndex
from streammetrics.kernels.sets import FN, FP, TP
from streammetrics.kernels.table import Cells, Table
from streammetrics.metrics import agreement, rates
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.rates import Totals


def has_weights(counts: Counts[Kind]) -> bool | None:
    """Whether rows came with weights. None if that makes no difference: no rows, or all ones."""
    if _cube(counts) is not None:
        return False if counts.n_samples() else None
    cells = counts.answers()
    if cells.weights is None:
        return False if len(cells.rows) else None
    return None if np.array_equal(cells.weights, cells.rows) else True


def _unsummed(counts: Counts[Kind]) -> Cells:
    """Like `answers`, for a reader that only adds them up."""
    table = None if "unanswered" in counts.tables else counts.tables.get("counts")
    return table.unsummed() if type(table) is Table else counts.answers()


def _cube(counts: Counts[Kind], allows_weights: bool = False) -> Array | None:
    """A view of single labels' amounts by slot, true and predicted code, if they lie in memory so.

    Summing along its axes is several times as quick as listing its cells. An axis may be shorter
    or longer than its vocabulary.
    """
    table = counts.tables.get("counts")
    if type(table) is not Table or table.dense is None or "unanswered" in counts.tables:
        return None
    if len(table.shape) != 3 or Feature.MATRIX not in counts.kind.offers:  # an audit has more axes
        return None
    if table.weights is None:
        return table.dense
    return table.weights.reshape(table.shape) if allows_weights else None


def square(counts: Counts[Kind]) -> Array | None:
    """The same over all groups, with a row and a column for each label. It is only to be read."""
    if (cube := _cube(counts, allows_weights=True)) is None:
        return None
    (n_slots, n_true, n_pred), n = cube.shape, len(counts.labels)
    if n_true < n or n_pred < n:
        return None
    found: Array = cube[0, :n, :n] if n_slots == 1 else cube.sum(axis=0)[:n, :n]
    return found


def rows_by_group(counts: Counts[Kind], name: str) -> Array:
    """For each group slot, the rows in a table."""
    table, size = counts.store(name), len(counts.groups) + 1
    if type(table) is Table and table.dense is not None and table.dense.size:
        return _by_slot(np.einsum("gc->g", table.dense.reshape(table.shape[0], -1)), size)
    cells = table.unsummed() if type(table) is Table else table.cells()
    return sum_by(cells.coords[0], cells.rows, size)


def _by_slot(sums: Array, size: int) -> Array:
    return np.append(sums[:size], np.zeros(max(size - len(sums), 0), sums.dtype))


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
    if (cube := _cube(counts)) is not None:
        return _of_cube(cube)
    pairs = KeyIndex(2, np.int32)
    if (cells := counts.kind.outcomes(counts, by_group=True)) is not None:
        no_total = np.zeros(1, cells.amounts.dtype)  # Each group has its own, from `by_group`.
        totals = _of_outcomes(pairs.intern(*cells.coords[:2]), pairs.size, cells, no_total)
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


def _of_cube(cube: Array) -> tuple[Array, Array, Totals]:
    sums = cube.diagonal(0, 1, 2), np.einsum("gtp->gt", cube), np.einsum("gtp->gp", cube)
    grids = np.zeros((3, len(cube), n_codes := max(*cube.shape[1:], 1)), np.int64)
    for grid, some in zip(grids, sums, strict=True):
        grid[:, : some.shape[1]] = some
    pairs = np.flatnonzero(grids[1] + grids[2])
    tp, actual, predicted = (grid.take(pairs) for grid in grids)
    slots, codes = np.divmod(pairs.astype(np.int32), n_codes)
    return slots, codes, Totals(tp, actual, predicted, actual.sum(keepdims=True))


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
    hits = sums[TP::3]
    return Totals(hits, hits + sums[FN::3], hits + sums[FP::3], total)


def by_group(counts: Counts[Kind]) -> tuple[Array, Array, Array]:
    """For each group slot: its rows, the weight that accuracy is of, and how much is right."""
    if Feature.AUDIT in counts.kind.offers:
        rows, cells, size = counts.cells("counts"), answers(counts), len(counts.groups) + 1
        n_rows, weight = (sum_by(rows.coords[0], x, size) for x in (rows.rows, 1.0 * rows.amounts))
        hits = cells.take(cells.coords[1] == cells.coords[2])
        return n_rows, weight, sum_by(hits.coords[0], hits.amounts, size)
    if (cube := _cube(counts)) is not None:
        n_rows = rows_by_group(counts, "counts")
        return n_rows, n_rows.copy(), _by_slot(cube.trace(0, 1, 2), len(n_rows))
    rows, size = counts.answers(), len(counts.groups) + 1
    cells, is_right = counts.kind.correct(counts)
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
