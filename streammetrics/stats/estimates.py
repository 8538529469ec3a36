"""The interval of any metric of any kind, and of its difference between two accumulators."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streammetrics.advice import Advice
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.metrics import registry, scores
from streammetrics.metrics.figures import place_of
from streammetrics.metrics.registry import METRICS, IntervalMethod
from streammetrics.stats import jackknife, uncertainty, variance
from streammetrics.stats.intervals import Interval, around, tail, upper_bound
from streammetrics.stats.jackknife import Jackknife
from streammetrics.stats.subjects import Subject

_HOW_TO_COUNT = Advice(
    "Count the rows with cluster=True if they are independent, or else with the ID of each row's "
    "user or document.",
    "Count with --id, a column of row IDs, or with --cluster, one of users. For sets and tags, "
    "--confidence will do.",
)


def no_interval(figure: str) -> uncertainty.NoInterval:
    """Return the error for a figure whose interval needs the rows to be counted by bucket."""
    return uncertainty.NoInterval(
        f"Counts alone do not say how much {figure} varies. {_HOW_TO_COUNT}"
    )


class Level(NamedTuple):
    """How sure an interval is to be."""

    confidence: float
    sequential: bool = False

    def z(self, *counts: Counts[Kind]) -> float:
        if not self.sequential:
            return variance.normal_quantile(self.confidence)
        return variance.sequential_quantile(self.confidence, min(x.n_samples() for x in counts))


def interval(subject: Subject, level: Level, seed: int = 0) -> Interval[Any]:
    # A name of sets or entities has no warning, but their methods with options do.
    by_method = subject.name if subject.name.places is not None else None
    uncertainty.warn_if_rare(subject.counts, subject.of_matrix or by_method)
    subject.warn_if_unordered()
    return interval_at(subject, level.z(subject.counts), seed)


def interval_at(subject: Subject, z: float, seed: int = 0) -> Interval[Any]:
    """The interval that reaches `z` standard errors to each side."""
    counts, name = subject.counts, subject.name
    if not counts.n_samples():
        return around(*[subject.value(counts)] * 3)
    if counts.is_clustered:
        found = Jackknife.of(counts, subject.value)
        return found.interval(z, subject.limits, subject.value(counts))
    uncertainty.require_unweighted(counts)
    if (measure := subject.of_matrix) is not None:
        return uncertainty.intervals([measure], uncertainty.unweighted(counts), z, seed)[0]
    if subject.is_share:
        return subject.wilson(counts, z)
    is_pooled = name.average == "micro" and scores.is_matrix(counts)
    if METRICS[name.metric].interval is IntervalMethod.DELONG and not is_pooled:
        return _delong(subject, name, z)
    raise no_interval(subject.text)


def _delong(subject: Subject, name: registry.MetricSpec, z: float) -> Interval[Any]:
    """Counts do not say how classes vary together, so an average takes the worst case: in step."""
    counts, area = subject.counts, np.asarray(subject.value(subject.counts))
    if math.isnan(area):
        return around(area, area, area)

    def of_class(found: Any) -> tuple[float, float]:
        return math.sqrt(found.roc_auc_variance()), min(
            found.positives.sum(), found.negatives.sum()
        )

    if name.label is None:
        error, n_fewer = scores.ranked(counts, of_class, name.average or "macro", quiet=True)
    else:
        label = counts.classes()[place_of(name.label, counts.classes())]
        error, n_fewer = of_class(scores.histogram(counts, label))
    found = variance.within(area, np.asarray(z * error), variance.SHARE)
    return variance.unvaried(found, np.asarray(n_fewer), z, variance.SHARE)


def difference(old: Subject, new: Subject, level: Level, same_rows: bool = False) -> Interval[Any]:
    """New minus old."""
    z = level.z(old.counts, new.counts)
    if not (old.counts.is_clustered and new.counts.is_clustered):
        return variance.newcombe_interval(interval_at(old, z), interval_at(new, z))
    gap, found = paired(old, new, same_rows)
    return variance.within(gap, found.margin(z), variance.ANY)


def cautious_difference(
    subjects: Sequence[Subject], n_cases: Sequence[float], confidence: float
) -> Interval[Any]:
    """New minus old, for cases that are too few to show how much they vary.

    It takes the worst case, in which each case is wholly right or wholly wrong. A figure is then
    a share of that many trials, and has Clopper and Pearson's bounds.
    """

    def bounds(subject: Subject, trials: float) -> Interval[Any]:
        (floor, ceiling), value = subject.limits, float(subject.value(subject.counts))
        if not math.isfinite(ceiling) or trials < 1:
            return Interval(value, floor, ceiling)
        share, n = (value - floor) / (ceiling - floor), np.full(2, math.floor(trials + 1e-9))
        hits_and_misses = np.ceil(np.array([share, 1 - share]) * n - 1e-9)
        most_hits, most_misses = upper_bound(hits_and_misses, n, np.full(2, tail(confidence)))
        span = ceiling - floor
        return Interval(value, ceiling - span * most_misses, floor + span * most_hits)

    return variance.newcombe_interval(*map(bounds, subjects, n_cases))


def paired(old: Subject, new: Subject, same_rows: bool) -> tuple[Any, variance.Variance]:
    """The difference of clustered counts, and its spread."""
    a, b = (Jackknife.of(subject.counts, subject.value) for subject in (old, new))
    gap = np.asarray(new.value(new.counts) - old.value(old.counts))
    return gap, jackknife.of_difference(a, b, same_rows)
