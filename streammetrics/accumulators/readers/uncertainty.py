"""Intervals for the metrics of a confusion matrix, and for the difference between two."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streammetrics.accumulators.readers import totals as read
from streammetrics.accumulators.readers.classes import require_beta, stand_in
from streammetrics.arrays import Array
from streammetrics.core.counts import Counts
from streammetrics.counting.table import Cells
from streammetrics.inputs.batch import choice
from streammetrics.metrics import agreement, rates
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.intervals import Interval, around, resample, tail, wilson
from streammetrics.reports.summary import METRICS, Intervals

_OVERALL: dict[str, Callable[..., Array]] = {
    "accuracy": agreement.accuracy,
    "balanced_accuracy": agreement.balanced_accuracy,
    "mcc": agreement.mcc,
    "cohen_kappa": agreement.cohen_kappa,
}
MEASURED = (*rates.RATES, *_OVERALL)
_PRIOR = 0.5


class Measure(NamedTuple):
    """A metric with all its options settled."""

    name: str
    average: str | None = None
    places: Array | slice = slice(None)
    fill: float = 0.0
    beta: float = 1.0
    weights: str | None = None

    @classmethod
    def of(
        cls, name: str, average: Any, options: dict[str, Any], chosen: Callable[..., Array | slice]
    ) -> "Measure":
        choice("metric", name, MEASURED)
        if name in _OVERALL:
            weights = options.pop("weights", None) if name == "cohen_kappa" else None
            choice("weights", weights, (None, "linear", "quadratic"))
            measure = cls(name, weights=weights)
        else:
            places = chosen(average, options.pop("labels", None), options.pop("pos_label", 1))
            fill = stand_in(options.pop("zero_division", 0))
            beta = require_beta(options.pop("beta", None)) if name == "fbeta" else 1.0
            measure = cls(name, average, places, fill, beta)
        if options:
            raise ValueError(f"{name} has no option {next(iter(options))}.")
        return measure

    def __call__(self, confusion: Confusion) -> Array:
        if self.name in _OVERALL:
            return _OVERALL[self.name](confusion, *([self.weights] if self.weights else []))
        fill = self.fill if len(confusion.true) else math.nan
        average = "macro" if self.average == "binary" else self.average
        return rates.rate(
            self.name, confusion.totals().select(self.places), average, fill, self.beta
        )


def require_unweighted(cells: Cells) -> None:
    if cells.weights is not None and not np.array_equal(cells.weights, cells.rows):
        raise ValueError(
            "Intervals and tests need plain counts of independent rows. These counts are weighted "
            "or decayed, so their sums do not say how much evidence there is. If the weights are "
            "numbers of rows, pass them as count=."
        )


def unweighted(counts: Counts[Any]) -> Confusion:
    require_unweighted(read.answers(counts))
    return read.confusion(counts)


def _proportion(measure: Measure, confusion: Confusion) -> tuple[Array, Array] | None:
    """The successes and trials of a metric that is a plain share of rows."""
    totals = confusion.totals().select(measure.places)
    pooled = measure.average == "micro"
    complete = isinstance(measure.places, slice) and (confusion.pred < confusion.size).all()
    if measure.name == "accuracy" or (pooled and complete and measure.name in (*METRICS, "fbeta")):
        return totals.hits.sum(), totals.total[0]
    if pooled and measure.name in ("precision", "recall"):
        return rates.pooled(*rates.fraction(measure.name, totals))
    if measure.name in _OVERALL or measure.name == "fbeta":
        return None
    if measure.average not in (None, "binary"):
        return None
    above, below = rates.fraction("jaccard" if measure.name == "f1" else measure.name, totals)
    return (above, below) if measure.average is None else (above[0], below[0])


def _smoothed(confusion: Confusion) -> Confusion:
    """Add a trace of hits and of errors to each class, so that none seems certain."""
    classes = np.unique(confusion.true)
    others = np.roll(classes, 1) if len(classes) > 1 else (classes + 1) % max(confusion.size, 2)
    trace = np.full(2 * len(classes), _PRIOR / math.sqrt(len(classes)))
    return Confusion(
        confusion.size,
        np.concatenate([confusion.true, classes, classes]),
        np.concatenate([confusion.pred, classes, others]),
        np.concatenate([confusion.amounts, trace]),
    )


def _resampled(measures: list[Measure], confusion: Confusion, confidence: float, seed: int) -> Any:
    # Sorted, so that a seed gives the same draws in whatever order the cells arrived.
    table = _smoothed(confusion.take(np.lexsort((confusion.pred, confusion.true))))

    def statistic(amounts: Array) -> Array:
        return np.stack([measure(table._replace(amounts=amounts)) for measure in measures], axis=1)

    return zip(*resample(statistic, table.amounts, confidence, seed), strict=True)


def interval(measure: Measure, confusion: Confusion, confidence: float, seed: int) -> Interval[Any]:
    return intervals([measure], confusion, confidence, seed)[0]


def intervals(
    measures: list[Measure], confusion: Confusion, confidence: float, seed: int
) -> list[Interval[Any]]:
    """Wilson's bounds where a metric is a proportion; one set of resamples for all the rest."""
    tail(confidence)
    estimates = [measure(confusion) for measure in measures]
    if not len(confusion.true):
        return [around(estimate, estimate, estimate) for estimate in estimates]
    shares = [_proportion(measure, confusion) for measure in measures]
    rest = [measure for measure, share in zip(measures, shares, strict=True) if share is None]
    drawn = _resampled(rest, confusion, confidence, seed) if rest else iter(())
    found = []
    for measure, estimate, share in zip(measures, estimates, shares, strict=True):
        low, high = next(drawn) if share is None else wilson(*share, confidence)
        if share is not None and measure.name == "f1" and measure.average != "micro":
            low, high = 2 * low / (1 + low), 2 * high / (1 + high)  # F1 rises with Jaccard
        found.append(around(estimate, low, high))
    return found


def for_report(
    confusion: Confusion,
    places: Array | slice,
    fill: float,
    confidence: float,
    names: Sequence[str],
) -> Intervals:
    averages = (None, "micro", "macro", "weighted")
    measures = [Measure(name, average, places, fill) for average in averages for name in names]
    accuracy, *found = intervals([Measure("accuracy"), *measures], confusion, confidence, 0)
    rows: dict[Any, dict[str, Interval[Any]]] = {average: {} for average in averages}
    for measure, bounds in zip(measures, found, strict=True):
        rows[measure.average][measure.name] = bounds
    return Intervals(confidence, accuracy, rows.pop(None), rows)


def difference(
    measures: list[Measure], tables: tuple[Confusion, Confusion], confidence: float, seed: int
) -> Interval[Any]:
    """The second table's measure minus the first's. They share cells, so one draw serves both."""
    tail(confidence)
    (of_a, of_b), (a, b) = measures, tables
    estimate = of_b(b) - of_a(a)
    if not len(a.true):
        return around(estimate, estimate, estimate)
    order = np.lexsort((b.pred, a.pred, a.true))
    a, b = (_smoothed(table.take(order)) for table in tables)
    # Swap b's two traces, so that each is a row that only one of the models gets right.
    b.pred[len(order) :] = np.roll(b.pred[len(order) :], (len(b.pred) - len(order)) // 2)

    def statistic(amounts: Array) -> Array:
        gap: Array = of_b(b._replace(amounts=amounts)) - of_a(a._replace(amounts=amounts))
        return gap

    return around(estimate, *resample(statistic, a.amounts, confidence, seed))
