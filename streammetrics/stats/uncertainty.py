"""Intervals for the metrics of a confusion matrix, and for the difference between two."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streammetrics.arrays import Array, sum_by
from streammetrics.core.counts import Counts
from streammetrics.errors import show, warn
from streammetrics.inputs.batch import choice
from streammetrics.kernels.sets import EXTRA
from streammetrics.metrics import agreement, rates
from streammetrics.metrics import totals as read
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.classes import require_beta, stand_in
from streammetrics.metrics.rates import Totals
from streammetrics.report.summary import METRICS, Intervals
from streammetrics.stats.intervals import Interval, around, redrawn, wilson_at
from streammetrics.stats.variance import normal_quantile, normal_tail

_OVERALL: dict[str, Callable[..., Array]] = {
    "accuracy": agreement.accuracy,
    "balanced_accuracy": agreement.balanced_accuracy,
    "mcc": agreement.mcc,
    "cohen_kappa": agreement.cohen_kappa,
}
MEASURED = (*rates.RATES, *_OVERALL)
_PRIOR = 0.5  # rows that `_smoothed` adds to a cell, over the root of the number of classes
_ENOUGH_ROWS = 10
# Noise averages out over classes, and bias does not. Where the sum of 1 / rows over the classes
# reaches this, the bias is about half a standard error.
_MOST_BIAS = 4
_BIASED = ("f1", "fbeta", "jaccard")
_RESAMPLES, _FEW_RESAMPLES = 2000, 400
_MANY_CELLS, _MANY_CLASSES = 20_000, 100
_MOST_DRAWN = 2.6  # standard errors, beyond which too few resamples lie


class NoInterval(ValueError):
    """These counts do not say how much a figure varies."""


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

    @property
    def is_of_many(self) -> bool:
        """Whether it is one figure of all classes, or of many."""
        has_many = isinstance(self.places, slice) or len(self.places) > _MANY_CLASSES
        return has_many and (self.average is not None or self.name in _OVERALL)

    def __call__(self, confusion: Confusion) -> Array:
        if self.name in _OVERALL:
            return _OVERALL[self.name](confusion, *([self.weights] if self.weights else []))
        measure = self if len(confusion.true) else self._replace(fill=math.nan)
        return measure.of_totals(confusion.totals())

    def of_totals(self, totals: Totals) -> Array:
        average = "macro" if self.average == "binary" else self.average
        return rates.rate(self.name, totals.select(self.places), average, self.fill, self.beta)


def is_weighted(counts: Counts[Any]) -> bool:
    return bool(read.has_weights(counts))


def require_unweighted(counts: Counts[Any]) -> None:
    if is_weighted(counts):
        raise NoInterval(
            "Intervals and tests need plain counts of independent rows. These counts are weighted "
            "or decayed, so their sums do not say how much evidence there is. Count the rows with "
            "cluster=True or, if the weights are numbers of rows, pass them as count=."
        )


def unweighted(counts: Counts[Any]) -> Confusion:
    require_unweighted(counts)
    return read.confusion(counts)


def warn_if_rare(counts: Counts[Any], measure: Measure | None) -> None:
    """In an average over classes, one with a few rows counts as much as any."""
    if measure is None or (measure.average != "macro" and measure.name != "balanced_accuracy"):
        return
    cells = counts.cells("labels") if "labels" in counts.kind.tables else read.answers(counts)
    is_true = cells.coords[2] != EXTRA if "labels" in counts.kind.tables else slice(None)
    rows = sum_by(cells.coords[1][is_true], cells.rows[is_true], len(counts.labels))
    places = measure.places
    codes = counts.class_codes()[places if isinstance(places, slice) else places[places >= 0]]
    # A class with no rows is in a macro average, if there is one, but not in balanced accuracy.
    least = measure.name == "balanced_accuracy" or not rows.any()
    if len(rare := codes[(rows[codes] >= least) & (rows[codes] < _ENOUGH_ROWS)]):
        warn(
            f"Classes with under {_ENOUGH_ROWS} rows: {show(counts.labels.values(rare[:20]))}. "
            "Intervals of averages over classes may then be too narrow."
        )
    elif (1 / rows[codes][rows[codes] > 0]).sum() > _MOST_BIAS and measure.name in _BIASED:
        warn(
            f"{len(codes):,} classes have few rows each. Their macro F1 or IoU is then lower than "
            "it would be on more rows, and its interval does not allow for that."
        )


def _proportion(measure: Measure, confusion: Confusion) -> tuple[Array, Array] | None:
    """The successes and trials of a metric that is a plain share of rows."""
    totals = confusion.totals().select(measure.places)
    pooled = measure.average == "micro"
    complete = isinstance(measure.places, slice) and (confusion.pred < confusion.size).all()
    if measure.name == "accuracy" or (pooled and complete and measure.name in (*METRICS, "fbeta")):
        return totals.tp.sum(), totals.total[0]
    if pooled and measure.name in ("precision", "recall"):
        return rates.pooled(*rates.fraction(measure.name, totals))
    if measure.name in _OVERALL or measure.name == "fbeta":
        return None
    if measure.average not in (None, "binary"):
        return None
    above, below = rates.fraction("jaccard" if measure.name == "f1" else measure.name, totals)
    return (above, below) if measure.average is None else (above.sum(), below.sum())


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


def _drawn(
    statistic: Callable[[Array], Array],
    measures: list[Measure],
    estimate: Array,
    table: Confusion,
    z: float,
    seed: int,
) -> tuple[Array, Array]:
    """Resampled bounds. Those that lie further out than resamples reach are stretched there."""
    if len(table.true) > _MANY_CELLS and all(measure.is_of_many for measure in measures):
        # A mean of so many parts is normal, and a few resamples tell its spread.
        margin = z * redrawn(statistic, table.amounts, _FEW_RESAMPLES, seed).std(axis=0)
        return estimate - margin, estimate + margin
    outside = normal_tail(reached := min(z, _MOST_DRAWN))
    draws = redrawn(statistic, table.amounts, _RESAMPLES, seed)
    low, high = np.quantile(draws, [outside, 1 - outside], axis=0)
    if reached == z:
        return low, high
    return estimate + (low - estimate) * z / reached, estimate + (high - estimate) * z / reached


def _resampled(measures: list[Measure], confusion: Confusion, z: float, seed: int) -> Any:
    # Sorted, so that a seed gives the same draws in whatever order the cells arrived.
    table = _smoothed(confusion.take(np.lexsort((confusion.pred, confusion.true))))

    def statistic(amounts: Array) -> Array:
        totals = (drawn := table._replace(amounts=amounts)).totals()
        found = [m(drawn) if m.name in _OVERALL else m.of_totals(totals) for m in measures]
        return np.stack(found, axis=1)

    estimates = np.array([measure(confusion) for measure in measures])
    floors = [-1 if measure.name in ("mcc", "cohen_kappa") else 0 for measure in measures]
    low, high = _drawn(statistic, measures, estimates, table, z, seed)
    return zip(np.maximum(low, floors), np.minimum(high, 1), strict=True)


def intervals(
    measures: list[Measure], confusion: Confusion, z: float, seed: int
) -> list[Interval[Any]]:
    """Wilson's bounds where a metric is a proportion; one set of resamples for all the rest."""
    estimates = [measure(confusion) for measure in measures]
    if not len(confusion.true):
        return [around(estimate, estimate, estimate) for estimate in estimates]
    shares = [_proportion(measure, confusion) for measure in measures]
    rest = [measure for measure, share in zip(measures, shares, strict=True) if share is None]
    drawn = _resampled(rest, confusion, z, seed) if rest else iter(())
    found = []
    for measure, estimate, share in zip(measures, estimates, shares, strict=True):
        low, high = next(drawn) if share is None else wilson_at(*share, z)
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
    accuracy, *found = intervals(
        [Measure("accuracy"), *measures], confusion, normal_quantile(confidence), 0
    )
    rows: dict[Any, dict[str, Interval[Any]]] = {average: {} for average in averages}
    for measure, bounds in zip(measures, found, strict=True):
        rows[measure.average][measure.name] = bounds
    return Intervals(confidence, accuracy, rows.pop(None), rows)


def difference(
    measures: list[Measure], tables: tuple[Confusion, Confusion], z: float, seed: int
) -> Interval[Any]:
    """The second table's measure minus the first's. They share cells, so one draw serves both."""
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

    return around(estimate, *_drawn(statistic, measures, estimate, a, z, seed))
