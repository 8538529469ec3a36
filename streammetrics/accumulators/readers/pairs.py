"""Figures of two models on the same rows."""

from typing import Any

import numpy as np

from streammetrics.accumulators.kinds.labels import LabelKind, PairKind
from streammetrics.accumulators.readers import classes, totals, uncertainty
from streammetrics.accumulators.readers.registry import measure_of
from streammetrics.arrays import objects, sum_by
from streammetrics.core.counts import Counts
from streammetrics.counting.keys import KeyIndex
from streammetrics.metrics import intervals
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.intervals import Interval
from streammetrics.reports.comparison import Comparison

Pair = Counts[PairKind]


def _joint(counts: Pair) -> tuple[Confusion, Confusion]:
    """Both confusion matrices, cell for cell over the same (true, a, b) triples."""
    cells, (place, size) = totals.answers(counts), counts.class_places()
    uncertainty.require_unweighted(cells)
    triples = KeyIndex(3, np.int32)
    rows = sum_by(
        triples.intern(*(place[axis] for axis in cells.coords[1:])), cells.rows, triples.size
    )
    true, a, b = triples.keys.T
    return Confusion(size, true, a, rows), Confusion(size, true, b, rows)


def difference(
    counts: Pair,
    metric: str,
    average: str | None,
    confidence: float,
    seed: int,
    options: dict[str, Any],
) -> Interval[Any]:
    tables, both = _joint(counts), totals.side(counts, "ab")
    measure = measure_of(both, metric, average, options)
    measures = [measure, measure]
    if isinstance(measure.places, slice) and measure.average is not None:
        # As in each model's own counts, an average runs over the classes that it met.
        own = (totals.side(counts, model).classes() for model in "ab")
        measures = [measure._replace(places=classes.places(both, labels)) for labels in own]
    return uncertainty.difference(measures, tables, confidence, seed)


def _disagreements(counts: Pair) -> tuple[int, int]:
    a, b = _joint(counts)
    a_right, b_right = a.true == a.pred, b.true == b.pred
    return int(a.amounts[a_right & ~b_right].sum()), int(a.amounts[b_right & ~a_right].sum())


def mcnemar(counts: Pair) -> float:
    return intervals.mcnemar(*_disagreements(counts)) if counts.n_samples() else np.nan


def comparison(counts: Pair, confidence: float) -> Comparison:
    a, b, labels = totals.side(counts, "a"), totals.side(counts, "b"), counts.classes()

    def f1(side: Counts[LabelKind], average: str | None) -> Any:
        return classes.rate(side, "f1", average, None if average else labels, 1, 0)

    def gap(metric: str, average: str | None) -> Interval[Any]:
        return difference(counts, metric, average, confidence, 0, {})

    metrics = {
        "accuracy": (totals.accuracy(a), totals.accuracy(b), gap("accuracy", None)),
        "macro F1": (f1(a, "macro"), f1(b, "macro"), gap("f1", "macro")),
    }
    by_class = {
        "label": objects(labels),
        "f1_a": f1(a, None),
        "f1_b": f1(b, None),
        **dict(zip(("difference", "low", "high"), gap("f1", None), strict=True)),
        "support": classes.selected(a, labels).actual,
    }
    tests = _disagreements(counts), mcnemar(counts)
    return Comparison(counts.n_samples(), counts.n_skipped(), confidence, metrics, *tests, by_class)
