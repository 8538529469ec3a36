"""Intervals for the metrics of a confusion matrix, and for the difference between two."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from streammetrics.advice import (
    Advice,
    option,
)
from streammetrics.arrays import Array, sum_by
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.errors import show, warn
from streammetrics.kernels.sets import EXTRA
from streammetrics.metrics import rates, registry
from streammetrics.metrics import totals as read
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.figures import Figures, MatrixFigures
from streammetrics.metrics.registry import METRICS, IntervalMethod, MetricSpec
from streammetrics.stats.intervals import Interval, around, redrawn, wilson_at
from streammetrics.stats.variance import normal_tail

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


def is_weighted(counts: Counts[Kind]) -> bool:
    return bool(read.has_weights(counts))


def require_unweighted(counts: Counts[Kind]) -> None:
    if is_weighted(counts):
        raise NoInterval(
            "Intervals and tests need plain counts of independent rows. These counts are weighted "
            "or decayed, so their sums do not say how much evidence there is. Count the rows with "
            f"{Advice('cluster=True', '--confidence or --cluster')} or, if the weights are numbers "
            f"of rows, pass them as {option('count')}."
        )


def unweighted(counts: Counts[Kind]) -> Confusion:
    require_unweighted(counts)
    return read.confusion(counts)


def warn_if_rare(counts: Counts[Kind], measure: MetricSpec | None) -> None:
    """In an average over classes, one with a few rows counts as much as any."""
    if measure is None or (measure.average != "macro" and measure.metric != "balanced-accuracy"):
        return
    cells = counts.cells("labels") if "labels" in counts.kind.tables else counts.answers()
    is_true = cells.coords[2] != EXTRA if "labels" in counts.kind.tables else slice(None)
    rows = sum_by(cells.coords[1][is_true], cells.rows[is_true], len(counts.labels))
    places = measure.places
    codes = counts.class_codes()[
        places[places >= 0] if isinstance(places, np.ndarray) else slice(None)
    ]
    # A class with no rows is in a macro average, if there is one, but not in balanced accuracy.
    least = measure.metric == "balanced-accuracy" or not rows.any()
    if len(rare := codes[(rows[codes] >= least) & (rows[codes] < _ENOUGH_ROWS)]):
        warn(
            f"Classes with under {_ENOUGH_ROWS} rows: {show(counts.labels.values(rare[:20]))}. "
            "Intervals of averages over classes may then be too narrow."
        )
    elif (1 / rows[codes][rows[codes] > 0]).sum() > _MOST_BIAS and measure.metric in _BIASED:
        warn(
            f"{len(codes):,} classes have few rows each. Their macro F1 or IoU is then lower than "
            "it would be on more rows, and its interval does not allow for that."
        )


def proportion(figures: Figures, name: MetricSpec) -> tuple[Array, Array] | None:
    """Return the successes and trials of a metric that is a plain share of rows.

    For the F1 of a class, they are those of its Jaccard index, of which F1 is a rising function.
    """
    metric = name.metric.replace("-", "_")
    if not registry.is_rate(name):
        if metric != "accuracy" and METRICS[name.metric].interval is not IntervalMethod.WILSON:
            return None
        tables = (
            ("counts", "unanswered", "skipped")
            if metric == "coverage"
            else ("counts", "unanswered")
        )
        trials = np.asarray(figures.n_rows(*tables))
        share = np.fmax(name.evaluate(figures), 0)  # which turns the NaN of no rows into 0
        return np.rint(share * trials), trials
    if name.average == "micro":
        totals, axis = figures.for_average(name.places)
        tp, actual, predicted = map(axis.sum, totals[:3])
        # With all classes and no missing prediction, these are all the accuracy.
        is_complete = not isinstance(name.places, np.ndarray) and np.array_equal(actual, predicted)
        if is_complete and metric in ("f1", "fbeta"):
            return tp, actual
        is_share = metric in ("precision", "recall")
        return rates.pooled(*rates.fraction(metric, totals), axis) if is_share else None
    if metric == "fbeta" or name.average not in (None, "binary"):
        return None
    above, below = rates.fraction(
        "jaccard" if metric == "f1" else metric, registry.one_class(figures, name)
    )
    is_by_class = name.average is None and name.label is None
    return (above, below) if is_by_class else (above.sum(axis=-1), below.sum(axis=-1))


def wilson_bounds(figures: Figures, name: MetricSpec, z: float) -> tuple[Array, Array] | None:
    """Return Wilson's bounds, if the metric is a proportion or a function of one."""
    if (share := proportion(figures, name)) is None:
        return None
    low, high = wilson_at(*share, z)
    if name.metric == "f1" and name.average != "micro":
        return 2 * low / (1 + low), 2 * high / (1 + high)
    return low, high


def _is_of_many_classes(name: MetricSpec) -> bool:
    """Whether it is one figure of all classes, or of many."""
    has_many = not isinstance(name.places, np.ndarray) or len(name.places) > _MANY_CLASSES
    return has_many and (name.average is not None or not registry.is_rate(name))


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
    measures: list[MetricSpec],
    estimate: Array,
    table: Confusion,
    z: float,
    seed: int,
) -> tuple[Array, Array]:
    """Resampled bounds. Those that lie further out than resamples reach are stretched there."""
    if len(table.true) > _MANY_CELLS and all(map(_is_of_many_classes, measures)):
        # A mean of so many parts is normal, and a few resamples tell its spread.
        margin = z * redrawn(statistic, table.amounts, _FEW_RESAMPLES, seed).std(axis=0)
        return estimate - margin, estimate + margin
    outside = normal_tail(reached := min(z, _MOST_DRAWN))
    draws = redrawn(statistic, table.amounts, _RESAMPLES, seed)
    low, high = np.quantile(draws, [outside, 1 - outside], axis=0)
    if reached == z:
        return low, high
    return estimate + (low - estimate) * z / reached, estimate + (high - estimate) * z / reached


def _resampled(measures: list[MetricSpec], confusion: Confusion, z: float, seed: int) -> Any:
    # Sorted, so that a seed gives the same draws in whatever order the cells arrived.
    table = _smoothed(confusion.take(np.lexsort((confusion.pred, confusion.true))))

    def statistic(amounts: Array) -> Array:
        figures = MatrixFigures(table._replace(amounts=amounts))
        return np.stack([measure.evaluate(figures) for measure in measures], axis=1)

    estimates = np.array([measure(confusion) for measure in measures])
    floors, ceilings = np.array([METRICS[measure.metric].limits for measure in measures]).T
    low, high = _drawn(statistic, measures, estimates, table, z, seed)
    return zip(np.maximum(low, floors), np.minimum(high, ceilings), strict=True)


def intervals(
    measures: list[MetricSpec], confusion: Confusion, z: float, seed: int
) -> list[Interval[Any]]:
    """Wilson's bounds where a metric is a proportion; one set of resamples for all the rest."""
    figures = MatrixFigures(confusion)
    estimates = [np.asarray(measure.evaluate(figures)) for measure in measures]
    if not len(confusion.true):
        return [around(estimate, estimate, estimate) for estimate in estimates]
    shares = [wilson_bounds(figures, measure, z) for measure in measures]
    rest = [measure for measure, share in zip(measures, shares, strict=True) if share is None]
    drawn = _resampled(rest, confusion, z, seed) if rest else iter(())
    return [around(x, *(share or next(drawn))) for x, share in zip(estimates, shares, strict=True)]


def difference(
    measures: list[MetricSpec], tables: tuple[Confusion, Confusion], z: float, seed: int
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
