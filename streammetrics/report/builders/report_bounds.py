"""The intervals of all that a report shows."""

import math

from streammetrics.arrays import Array, Figure
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.metrics.registry import MetricSpec
from streammetrics.report.summary import Intervals, Summary
from streammetrics.stats import estimates, variance
from streammetrics.stats.intervals import Interval, as_arrays, as_floats
from streammetrics.stats.subjects import Subject

_ACCURACIES = ("exact_match", "token_accuracy")


def rate_intervals(
    summary: Summary, counts: Counts[Kind], places: Array | slice, confidence: float | None
) -> Intervals | None:
    """Return the intervals of the rates of the classes at `places`, and of their averages."""
    if confidence is None:
        return None
    z = variance.normal_quantile(confidence)
    if not counts.n_samples() and Feature.MATRIX not in counts.kind.offers:
        return None
    averages = (None, *summary.classes.averages)
    keys = [(average, name) for average in averages for name in summary.classes.rates]
    names = [MetricSpec(name, average, places, summary.classes.fill) for average, name in keys]
    text = "an average over labels or entities"  # for the error, if these counts give no bounds
    subjects = [Subject(counts, text, name) for name in (MetricSpec("accuracy"), *names)]
    accuracy, *found = estimates.intervals_at(subjects, z)
    return _collect(confidence, accuracy, dict(zip(keys, found, strict=True)))


def _collect(
    confidence: float,
    accuracy: Interval[Figure],
    found: dict[tuple[str | None, str], Interval[Figure]],
) -> Intervals:
    """Arrange the intervals of rates, which are keyed by their average, if any, and their name."""
    intervals = Intervals(confidence, as_floats(accuracy), {}, {})
    for (average, name), bounds in found.items():
        if average is None:
            intervals.classes[name] = as_arrays(bounds)
        else:
            intervals.averages.setdefault(average, {})[name] = as_floats(bounds)
    return intervals


def with_figure_bounds(summary: Summary, counts: Counts[Kind]) -> Summary:
    """Return the summary with intervals for its other figures, as far as these counts give any."""
    if summary.intervals is None or not counts.n_samples():
        return summary
    bounds, level = dict(summary.figure_bounds), estimates.Level(summary.intervals.confidence)
    for name, value in summary.figures.items():
        if name in _ACCURACIES:
            bounds[name] = summary.intervals.accuracy
        elif (
            name not in bounds
            and not math.isnan(value)
            and (counts.is_clustered or name == "roc_auc")
        ):
            bounds[name] = as_floats(estimates.interval(Subject.named(counts, name), level))
    return summary._replace(figure_bounds=bounds)
