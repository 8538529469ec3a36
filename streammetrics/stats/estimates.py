"""The interval of any metric of any kind."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from streammetrics.advice import Advice
from streammetrics.arrays import Array, Figure
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.metrics import registry, scores
from streammetrics.metrics.figures import Figures
from streammetrics.metrics.ranking import Histogram
from streammetrics.metrics.registry import METRICS, IntervalMethod, MetricSpec, is_point, point_task
from streammetrics.stats import jackknife, point_bounds, uncertainty, variance
from streammetrics.stats.intervals import Interval, around, withheld
from streammetrics.stats.jackknife import Jackknife
from streammetrics.stats.small_samples import Correction, RowWeights
from streammetrics.stats.subjects import IntervalSource, Subject, has_own_intervals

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


def interval(subject: Subject, level: Level, seed: int = 0) -> Interval[Figure]:
    return intervals_at([subject], level.z(subject.counts), seed)[0]


def interval_at(subject: Subject, z: float) -> Interval[Figure]:
    """The interval of one side of a difference, in which a class with no cases changes nothing."""
    return intervals_at([subject], z, of_seen_classes=True)[0]


def intervals_at(
    subjects: Sequence[Subject], z: float, seed: int = 0, *, of_seen_classes: bool = False
) -> list[Interval[Figure]]:
    """Return intervals that reach `z` standard errors to each side, for metrics of one `Counts`.

    An average leaves room for classes that have no cases, unless it is only `of_seen_classes`.
    """
    counts = subjects[0].counts
    if not counts.n_samples():
        return [around(value := subject.value(counts), value, value) for subject in subjects]
    if has_own_intervals(counts):
        names = [subject.by_place for subject in subjects]
        return cast(IntervalSource, counts.kind).intervals(counts, names, z, seed)
    if reason := jackknife.reason_to_withhold(counts):
        return [withheld(subject.value(counts), reason) for subject in subjects]
    if any(is_point(subject.name) for subject in subjects):
        usual = [x for x in subjects if not is_point(x.name)]
        others = iter(
            intervals_at(usual, z, seed, of_seen_classes=of_seen_classes) if usual else ()
        )
        return [_of_point(x, z) if is_point(x.name) else next(others) for x in subjects]
    correct = Correction(Figures(counts), z, RowWeights.of(counts), of_seen_classes)
    if counts.is_clustered:
        return _by_jackknife(subjects, correct)
    uncertainty.require_unweighted(counts)
    found = [_by_formula(subject, correct) for subject in subjects]
    rest = [x.by_place for x, bounds in zip(subjects, found, strict=True) if bounds is None]
    drawn = uncertainty.resampled(rest, uncertainty.unweighted(counts), z, seed) if rest else []
    correct = correct._replace(is_bootstrap=True)
    corrected = (correct(name, bounds) for name, bounds in zip(rest, drawn, strict=True))
    return [bounds or next(corrected) for bounds in found]


def _of_point(subject: Subject, z: float) -> Interval[Figure]:
    if (task := point_task(subject.counts, subject.name)) is None:
        return around(math.nan, math.nan, math.nan)
    if not subject.counts.is_clustered:
        uncertainty.require_unweighted(subject.counts)
        if len(task.columns[0]) > 1:  # Each row is then counted once for each column.
            raise no_interval(subject.text)
    return point_bounds.estimate(task, z).interval


def _by_formula(subject: Subject, correct: Correction) -> Interval[Figure] | None:
    """Return Wilson's or DeLong's interval, or None if the figure must be resampled."""
    counts, name, figures, z = subject.counts, subject.name, correct.figures, correct.z
    if (measure := subject.of_matrix) is not None:
        bounds = uncertainty.wilson_bounds(figures, measure, z)
        return bounds and around(np.asarray(measure.evaluate(figures)), *bounds)
    if subject.is_share:
        return subject.wilson(counts, z)
    is_pooled = name.average == "micro" and scores.is_matrix(counts)
    if METRICS[name.metric].interval is IntervalMethod.DELONG and not is_pooled:
        return correct(name, _delong(subject, z))
    raise no_interval(subject.text)


def _by_jackknife(subjects: Sequence[Subject], correct: Correction) -> list[Interval[Figure]]:
    """All figures lie in one vector, so that each bucket is left out only once."""
    counts, names = subjects[0].counts, [x.sized(x.counts).name for x in subjects]

    def statistic(sample: Counts[Kind], strict: bool) -> Array:
        figures = Figures(sample, strict)
        return np.hstack([name.evaluate(figures) for name in names])

    whole, has_ids = Jackknife.of(counts, statistic), counts.has_cluster_ids()
    # Samples hold scores too coarsely to give the estimates.
    values = [np.asarray(name.evaluate(correct.figures)) for name in names]
    ends = np.cumsum([value.size for value in values])

    def one(name: MetricSpec, value: Array, end: int) -> Interval[Figure]:
        def own(vector: Array) -> Array:
            return vector[end - value.size : end].reshape(value.shape)

        spread, limits = variance.Variance(*map(own, whole.spread)), METRICS[name.metric].limits
        n_clusters = (lambda: own(whole.n_informative)) if has_ids else None
        found = jackknife.bounds(value, spread, correct.z, limits, n_clusters)
        return correct(name, found, own(whole.bias), np.sqrt(spread.variance))

    return list(map(one, names, values, ends))


def _delong(subject: Subject, z: float) -> Interval[Figure]:
    """Counts do not say how classes vary together, so an average takes the worst case: in step."""
    counts, name, area = subject.counts, subject.name, np.asarray(subject.value(subject.counts))
    if math.isnan(area):
        return around(area, area, area)

    def of_class(found: Histogram) -> float:
        return math.sqrt(found.roc_auc_variance())

    if name.label is None:
        error = scores.ranked(counts, of_class, name.average or "macro", quiet=True)
    else:
        error = of_class(scores.histogram(counts, registry.label_of(counts, name.label)))
    if error == 0:  # as when no row ranks wrongly; the correction gives these bounds their width
        return around(area, area, area)
    return variance.within(area, np.asarray(z * error), variance.SHARE)
