"""Intervals for the metrics of a confusion matrix."""

import math
from collections.abc import Callable

import numpy as np

from streammetrics.advice import Advice, option
from streammetrics.arrays import Array, Figure
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.metrics import rates, registry
from streammetrics.metrics import totals as read
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.figures import Figures, MatrixFigures
from streammetrics.metrics.registry import METRICS, IntervalMethod, MetricSpec
from streammetrics.stats.intervals import Interval, around, bayesian_bootstrap, wilson_at
from streammetrics.stats.variance import normal_tail

_PRIOR = 0.5  # rows that `smoothed` adds to a cell, over the root of the number of classes
_RESAMPLES, _FEW_RESAMPLES = 2000, 400
_MANY_CELLS, _MANY_CLASSES = 20_000, 100
MOST_DRAWN = 2.6  # standard errors, beyond which too few resamples lie


class NoInterval(ValueError):
    """These counts do not say how much a figure varies."""


def require_unweighted(counts: Counts[Kind]) -> None:
    if read.has_weights(counts):
        raise NoInterval(
            "Intervals and tests need plain counts of independent rows. These counts are weighted "
            "or decayed, so their sums do not say how much evidence there is. Count the rows with "
            f"{Advice('cluster=True', '--confidence or --cluster')} or, if the weights are numbers "
            f"of rows, pass them as {option('count')}."
        )


def unweighted(counts: Counts[Kind]) -> Confusion:
    require_unweighted(counts)
    return read.confusion(counts)


def proportion(figures: Figures, name: MetricSpec) -> tuple[Array, Array] | None:
    """Return the successes and trials of a metric that is a plain share of rows.

    For the F1 of a class, they are those of its Jaccard index, of which F1 is a rising function.
    """
    metric = name.metric
    if not registry.is_rate(name):
        if metric != "accuracy" and METRICS[name.metric].interval is not IntervalMethod.WILSON:
            return None
        trials = figures.n_seen() if metric == "coverage" else figures.n_samples()
        share = np.fmax(name.evaluate(figures), 0)  # which turns the NaN of no rows into 0
        return np.rint(share * trials), trials
    if name.average == "micro":
        totals, axis = figures.for_average(name.places)
        tp, actual, predicted = map(axis.sum, totals[:3])
        # With all classes and no missing prediction, these are all the accuracy.
        is_complete = not isinstance(name.places, np.ndarray) and np.array_equal(actual, predicted)
        if is_complete and metric in ("f1", "fbeta"):
            return tp, actual
        is_share = metric in ("precision", "recall", "false-negative-rate")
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


def smoothed(confusion: Confusion, most: float = math.inf) -> Confusion:
    """Add a trace of hits and of errors to each class, of at `most` so many rows each in all."""
    classes = np.unique(confusion.true)
    others = np.roll(classes, 1) if len(classes) > 1 else (classes + 1) % max(confusion.size, 2)
    trace = np.full(2 * len(classes), min(_PRIOR / math.sqrt(len(classes)), most / len(classes)))
    return Confusion(
        confusion.size,
        np.concatenate([confusion.true, classes, classes]),
        np.concatenate([confusion.pred, classes, others]),
        np.concatenate([confusion.amounts, trace]),
    )


def resampled_bounds(
    statistic: Callable[[Array], Array],
    measures: list[MetricSpec],
    estimate: Array,
    table: Confusion,
    z: float,
    seed: int,
    means: Figure = math.nan,
) -> tuple[Array, Array]:
    """Resampled bounds. Those that lie further out than resamples reach are stretched there.

    The resamples are moved so that they have these `means`, unless those are NaN.
    """
    if len(table.true) > _MANY_CELLS and all(map(_is_of_many_classes, measures)):
        # A mean of so many parts is normal, and a few resamples tell its spread.
        margin = z * bayesian_bootstrap(statistic, table.amounts, _FEW_RESAMPLES, seed).std(axis=0)
        return estimate - margin, estimate + margin
    outside = normal_tail(reached := min(z, MOST_DRAWN))
    draws = bayesian_bootstrap(statistic, table.amounts, _RESAMPLES, seed)
    low, high = np.quantile(draws, [outside, 1 - outside], axis=0) + np.nan_to_num(
        means - np.apply_along_axis(np.mean, 0, draws)
    )
    if reached == z:
        return low, high
    return estimate + (low - estimate) * z / reached, estimate + (high - estimate) * z / reached


def resampled(
    measures: list[MetricSpec], confusion: Confusion, z: float, seed: int
) -> list[Interval[Figure]]:
    """Return the intervals of figures that are one value each, from one set of resamples."""
    # Sorted, so that a seed gives the same draws in whatever order the cells arrived.
    table = smoothed(confusion.take(np.lexsort((confusion.pred, confusion.true))), most=1)

    def statistic(amounts: Array) -> Array:
        figures = MatrixFigures(table._replace(amounts=amounts))
        return np.stack([measure.evaluate(figures) for measure in measures], axis=1)

    estimates = np.array([measure(confusion) for measure in measures])
    # Resamples repeat the bias of each class's ratio, which an average does not cancel.
    is_average = [measure.average in ("macro", "weighted") for measure in measures]
    means = np.where(is_average, statistic(table.amounts[None])[0], np.nan)
    low, high = resampled_bounds(statistic, measures, estimates, table, z, seed, means)
    return list(map(around, estimates, low, high))
