"""Counts to the few vectors that metrics are functions of."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streammetrics.arrays import Array, sum_by
from streammetrics.core import layers
from streammetrics.core.counts import Counts
from streammetrics.core.export import Export
from streammetrics.core.recorder import holding
from streammetrics.kernels.keys import KeyIndex
from streammetrics.kernels.sets import EXTRA, HIT, MISSED
from streammetrics.kernels.table import Cells, Table, concatenate
from streammetrics.kinds.estimate import EstimateKind
from streammetrics.kinds.labels import LabelKind, PairKind
from streammetrics.kinds.sets import SetKind
from streammetrics.kinds.spans import SpanKind
from streammetrics.metrics import agreement, rates
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.rates import Totals


def answers(counts: Counts[Any]) -> Cells:
    """The cells of single labels. A missing prediction has the code after the last label's."""
    if "unanswered" not in counts.tables:
        return counts.cells("counts")
    slots, true, *predictions, gaps = (cells := counts.cells("unanswered")).coords
    marked = (np.where(gaps >> n & 1, len(counts.labels), x) for n, x in enumerate(predictions))
    return concatenate([counts.cells("counts"), cells.at(slots, true, *marked)])


def has_weights(counts: Counts[Any]) -> bool | None:
    """Whether rows came with weights. None if that makes no difference: no rows, or all ones."""
    cells = answers(counts)
    if cells.weights is None:
        return False if len(cells.rows) else None
    return None if np.array_equal(cells.weights, cells.rows) else True


def _unsummed(counts: Counts[Any]) -> Cells:
    """Like `answers`, for a reader that only adds them up."""
    table = None if "unanswered" in counts.tables else counts.tables.get("counts")
    return table.unsummed() if type(table) is Table else answers(counts)


def square(counts: Counts[Any]) -> Array | None:
    """A view of single labels' counts by true and predicted code, if they lie in memory so."""
    table = None if "unanswered" in counts.tables else counts.tables.get("counts")
    if type(table) is not Table or table.dense is None or min(table.shape[1:]) < len(counts.labels):
        return None
    cube = table.dense if table.weights is None else table.weights.reshape(table.shape)
    found: Array = cube[0] if len(cube) == 1 else cube.sum(axis=0)
    return found


def confusion(counts: Counts[Any]) -> Confusion:
    """The occupied cells of single labels, over all groups."""
    cells, (place, size) = answers(counts), counts.class_places()
    true, pred, amounts = place[cells.coords[1]], place[cells.coords[2]], cells.amounts
    if len(counts.groups):
        pairs = KeyIndex(2, np.int32)
        amounts = sum_by(pairs.intern(true, pred), amounts, pairs.size)
        true, pred = pairs.keys.T
    return Confusion(size, true, pred, amounts)


def _outcomes(counts: Counts[Any], by_group: bool) -> Cells | None:
    """Cells by group, label and outcome, of kinds that keep no matrix."""
    if isinstance(counts.kind, EstimateKind):
        return counts.kind.outcomes(counts, by_group)
    return counts.cells("labels") if "labels" in counts.kind.tables else None


def by_class(counts: Counts[Any]) -> Totals:
    """The totals of single labels, of sets or of entities, in the order of the classes."""
    if (cells := _outcomes(counts, by_group=False)) is not None:
        place, size = counts.class_places()
        total = _judged(counts)[0].amounts.sum(keepdims=True)
        return _of_outcomes(place[cells.coords[1]], size, cells, total)
    if (table := square(counts)) is None:
        cells, classes = _unsummed(counts), counts.class_codes()
        by_code = Confusion(len(counts.labels), cells.coords[1], cells.coords[2], cells.amounts)
        hits, actual, predicted, total = by_code.totals()
        return Totals(hits.take(classes), actual.take(classes), predicted.take(classes), total)
    classes, actual = counts.class_codes(), np.add.reduce(table, 1)
    hits, predicted = table.diagonal()[classes], np.add.reduce(table, 0)[classes]
    return Totals(hits, actual[classes], predicted, np.add.reduce(actual, keepdims=True))


def by_group_and_class(counts: Counts[Any]) -> tuple[Array, Array, Totals]:
    """The group slot and label code of each such pair that occurs, and its totals."""
    pairs = KeyIndex(2, np.int32)
    if (cells := _outcomes(counts, by_group=True)) is not None:
        totals = _of_outcomes(pairs.intern(*cells.coords[:2]), pairs.size, cells, np.zeros(1))
    else:
        cells = _unsummed(counts)
        slots, true, pred = cells.coords
        actual, predicted = pairs.intern(slots, true), pairs.intern(slots, pred)
        totals = Confusion(pairs.size, actual, predicted, cells.amounts).totals()
    return pairs.keys[:, 0], pairs.keys[:, 1], totals


def _of_outcomes(codes: Array, size: int, cells: Cells, total: Array) -> Totals:
    sums = sum_by(3 * codes.astype(np.intp) + cells.coords[2], cells.amounts, 3 * size)
    hits = sums[HIT::3]
    return Totals(hits, hits + sums[MISSED::3], hits + sums[EXTRA::3], total)


def _judged(counts: Counts[Any]) -> tuple[Cells, Array]:
    """What accuracy is a share of, which is rows or tags, and which of those cells are right."""
    if type(counts.kind) is SpanKind:
        return (cells := counts.cells("tokens")), cells.coords[1] == 1
    if isinstance(counts.kind, EstimateKind):
        cells = counts.kind.outcomes(counts)
        cells = cells.take(cells.coords[2] != MISSED)
        return cells, cells.coords[2] == HIT
    coords = (cells := answers(counts)).coords
    if type(counts.kind) is SetKind:
        return cells, (coords[1 + MISSED] == 0) & (coords[1 + EXTRA] == 0)
    return cells, coords[1] == coords[2]


def by_group(counts: Counts[Any]) -> tuple[Array, Array, Array]:
    """For each group slot: its rows, the weight that accuracy is of, and how much is right."""
    rows, (cells, is_right), size = answers(counts), _judged(counts), len(counts.groups) + 1
    weight, right = (sum_by(cells.coords[0], cells.amounts * x, size) for x in (1, is_right))
    return sum_by(rows.coords[0], rows.rows, size), weight, right


def accuracy(counts: Counts[Any]) -> float:
    if "labels" in counts.kind.tables or isinstance(counts.kind, EstimateKind):
        cells, is_right = _judged(counts)
        return float(rates.divide(cells.amounts[is_right].sum(), cells.amounts.sum(), np.nan))
    if (table := square(counts)) is not None and (total := np.add.reduce(table, None)):
        return min(float(np.add.reduce(table.diagonal()) / total), 1.0)
    return float(agreement.accuracy(confusion(counts)))


def hamming_loss(counts: Counts[Any]) -> float:
    totals = by_class(counts)
    wrong = (totals.fn + totals.fp).sum(dtype=float)
    return float(rates.divide(wrong, totals.total[0] * float(len(totals.tp)), np.nan))


def side(
    pair: Counts[PairKind], models: str, wanted: Sequence[str] = layers.ALL
) -> Counts[LabelKind]:
    """The counts of the model "a" or "b" of a pair, or with "ab" those of both together."""

    def tables(layer: Counts[PairKind]) -> dict[str, Cells]:
        cells = answers(layer)
        cells = concatenate(
            [cells.at(*cells.coords[:2], cells.coords[2 + "ab".index(m)]) for m in models]
        )
        lacking = cells.take(is_lacking := cells.coords[2] == len(pair.labels))
        slots, true, _ = lacking.coords
        return {
            "counts": cells.take(~is_lacking),
            "unanswered": lacking.at(slots, true, true, np.ones_like(true)),
            "skipped": layer.cells("skipped"),
        }

    kind = LabelKind(pair.kind.labels, **pair.kind.options(), slicing=pair.kind.slicing)
    labels, groups = pair.labels.contents("labels"), pair.groups.contents("groups")
    export = Export(labels, groups, None, pair.in_layers(tables, wanted), kind.label_axes)
    return holding(kind, [export.trimmed()]).counts
