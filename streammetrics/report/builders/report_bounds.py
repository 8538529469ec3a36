"""The intervals of all that a report shows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streammetrics.arrays import Array
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.metrics import classes, rates, totals
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.registry import MetricSpec
from streammetrics.report.summary import Intervals, Summary
from streammetrics.stats import estimates, uncertainty, variance
from streammetrics.stats.intervals import Interval
from streammetrics.stats.jackknife import Jackknife
from streammetrics.stats.subjects import Subject

_ACCURACIES = ("exact_match", "token_accuracy")


def rate_intervals(
    summary: Summary, counts: Counts[Kind], places: Array | slice, confidence: float | None
) -> Intervals | None:
    """Return the intervals of the rates of the classes at `places`, and of their averages."""
    if confidence is None:
        return None
    z, intervals = variance.normal_quantile(confidence), None
    if counts.is_clustered and counts.n_samples():
        intervals = Intervals(confidence, *_by_jackknife(summary, counts, places, z))
    elif Feature.MATRIX in counts.kind.offers:
        whole, names = uncertainty.unweighted(counts), list(summary.classes.rates)
        intervals = _by_resampling(whole, places, summary.classes.fill, confidence, names)
    elif counts.n_samples():
        raise estimates.no_interval("an average over labels or entities")
    uncertainty.warn_if_rare(counts, MetricSpec("f1", "macro", places))
    return intervals


def _by_resampling(
    confusion: Confusion,
    places: Array | slice,
    fill: float,
    confidence: float,
    names: Sequence[str],
) -> Intervals:
    averages = (None, "micro", "macro", "weighted")
    measures = [MetricSpec(name, average, places, fill) for average in averages for name in names]
    accuracy, *found = uncertainty.intervals(
        [MetricSpec("accuracy"), *measures], confusion, variance.normal_quantile(confidence), 0
    )
    rows: dict[Any, dict[str, Interval[Any]]] = {average: {} for average in averages}
    for measure, bounds in zip(measures, found, strict=True):
        rows[measure.average][measure.metric] = bounds
    return Intervals(confidence, accuracy, rows.pop(None), rows)


def _by_jackknife(
    summary: Summary, counts: Counts[Kind], places: Array | slice, z: float
) -> tuple[Any, Any, Any]:
    """All figures lie in one vector, so that each bucket is left out only once."""
    keys = [
        (average, name)
        for average in (None, *summary.classes.averages)
        for name in summary.classes.rates
    ]

    def figures(sample: Counts[Kind], strict: bool) -> Array:
        found, fill = (
            totals.by_class(sample).select(places),
            math.nan if strict else summary.classes.fill,
        )
        values = [
            classes.sample_rate(sample, name, summary.classes.fill)
            if average == "samples"
            else rates.rate(name, found, average, fill)
            for average, name in keys
        ]
        return np.hstack([totals.accuracy(sample), *values])

    found = np.array(Jackknife.of(counts, figures).interval(z, variance.SHARE))
    rows: dict[Any, dict[str, Interval[Any]]] = {average: {} for average, _ in keys}
    sizes = [1, *(1 if average else len(summary.classes.labels) for average, _ in keys)]
    accuracy, *parts = np.split(found, np.cumsum(sizes)[:-1], axis=1)
    for (average, name), part in zip(keys, parts, strict=True):
        rows[average][name] = Interval(*(part[:, 0].tolist() if average else part))
    return Interval(*accuracy[:, 0].tolist()), rows.pop(None), rows


def with_figure_bounds(summary: Summary, counts: Counts[Kind]) -> Summary:
    """Return the summary with intervals for its other figures, as far as these counts give any."""
    if summary.intervals is None or not counts.n_samples():
        return summary
    bounds, level = {}, estimates.Level(summary.intervals.confidence)
    for name, value in summary.figures.items():
        if name in _ACCURACIES:
            bounds[name] = summary.intervals.accuracy
        elif not math.isnan(value) and (counts.is_clustered or name == "roc_auc"):
            bounds[name] = estimates.interval(Subject.named(counts, name), level)
    return summary._replace(figure_bounds=bounds)
