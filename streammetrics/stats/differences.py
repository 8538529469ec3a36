"""The interval of the difference in a metric between two accumulators, or two models."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array, Figure
from streammetrics.kernels.buckets import N_BUCKETS
from streammetrics.metrics import registry, scores
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.figures import Figures
from streammetrics.metrics.rates import divide
from streammetrics.metrics.registry import MetricSpec
from streammetrics.stats import estimate_bounds, exact_tests, jackknife, point_bounds, variance
from streammetrics.stats.estimates import Level, interval_at
from streammetrics.stats.intervals import (
    Interval,
    around,
    as_arrays,
    as_floats,
    leaves_out_zero,
    tail,
    upper_bound,
    withheld,
)
from streammetrics.stats.jackknife import Jackknife
from streammetrics.stats.small_samples import Correction, RowWeights
from streammetrics.stats.subjects import Subject, has_own_intervals
from streammetrics.stats.uncertainty import resampled_bounds, smoothed
from streammetrics.stats.variance import LEAST_DOF, Range, Variance

_Z = 2.0  # at which the reach of unseen rows is measured
_UNEVEN = 1.6  # the variance over the mean of the rows in a bucket, which single rows seldom reach


def difference(old: Subject, new: Subject, level: Level) -> Interval[float]:
    """New minus old, for a metric that is one value."""
    return as_floats(differences(old, new, level, same_rows=False))


def differences(old: Subject, new: Subject, level: Level, same_rows: bool) -> Interval[Figure]:
    """New minus old, for a metric that may have a value for each class."""
    z = level.z(old.counts, new.counts)
    if new.name.metric == "calibration-error":
        _require_same_calibration(old.counts, new.counts)
    if estimate_bounds.have_one_reference(old.counts, new.counts):
        return estimate_bounds.difference(old, new, z)
    has_buckets = all(x.counts.is_clustered and not has_own_intervals(x.counts) for x in (old, new))
    if has_buckets and not jackknife.reason_to_withhold(old.counts, new.counts):
        before, now = (registry.point_task(x.counts, x.name) for x in (old, new))
        if before and now:
            return point_bounds.difference(before, now, z, same_rows)
    if not has_buckets or registry.is_point(new.name):
        return variance.newcombe_interval(interval_at(old, z), interval_at(new, z))
    return ClusteredDifference.of(old, new, same_rows).interval(z)


def _require_same_calibration(*models: scores.Scores) -> None:
    if len({scores.calibrates_winner(counts) for counts in models if counts.n_samples()}) > 1:
        raise ValueError(
            "One model's calibration-error is that of the positive class's score, and the other's "
            "that of the predicted label's probability. Count both from the same sort of column, "
            "or compare log-loss or brier-score."
        )


def cautious_difference(
    values: Sequence[Array], n_cases: Sequence[Array], limits: Range, confidence: float
) -> Interval[Array]:
    """New minus old, for cases that are too few to show how much they vary.

    It takes the worst case, in which each case is wholly right or wholly wrong. A figure is then
    a share of that many trials, and has Clopper and Pearson's bounds. Each side is a vector.
    """
    floor, ceiling = limits

    def bounds(value: Array, trials: Array) -> Interval[Figure]:
        if not math.isfinite(span := ceiling - floor):
            return Interval(value, floor, ceiling)
        share, n = (value - floor) / span, np.tile(np.floor(trials + 1e-9), 2)
        hits_and_misses = np.ceil(np.concatenate([share, 1 - share]) * n - 1e-9)
        most = upper_bound(hits_and_misses, n, np.full(len(n), tail(confidence)))
        most_hits, most_misses = np.where(trials < 1, 1, most.reshape(2, -1))
        return Interval(value, ceiling - span * most_misses, floor + span * most_hits)

    return as_arrays(variance.newcombe_interval(*map(bounds, values, n_cases)))


def plus_or_minus(gap: Array, margin: Array) -> Interval[Figure]:
    return variance.within(gap, margin, variance.ANY)


def one_row(figures: Figures, name: MetricSpec, weights: RowWeights) -> tuple[Array, str]:
    """Return about how far a figure moves if one row changes, or why it can have no bounds.

    That sets the least width of a difference, since a sample often has none of the few rows in
    which two models differ.
    """
    value = np.asarray(name.evaluate(figures))
    correct = Correction(figures, _Z, weights, of_seen_classes=True)
    found = correct(name, around(value, value, value))
    return np.asarray(found.high - found.low) / _Z**2, found.reason


def cluster_share(rows_by_bucket: Array) -> Array:
    """Return the share of the rows that a typical row's cluster has, or 0 if IDs are of rows.

    States hold no IDs, but clusters fill buckets less evenly than rows do, by their size.
    """
    rows = rows_by_bucket[:N_BUCKETS]
    size = divide(rows.var(axis=0, ddof=1), rows.mean(axis=0), 0)
    return np.where(size > _UNEVEN, divide(size, rows.sum(axis=0), 0), 0.0)


class Resampled(NamedTuple):
    """A figure of one run with its jackknife. It may have a last axis of classes or of groups."""

    value: Array
    shifts: Array  # by bucket
    rows: Array  # by bucket, and by group if there are any
    step: Array | None  # from `one_row`, unless the figure is of scores


class ClusteredDifference(NamedTuple):
    """The difference between two runs that were counted by bucket, from the jackknife."""

    gap: Array
    spread: Variance
    least_p_value: Figure  # that of the exact test, if few buckets make the difference
    reason: str = ""  # for having no bounds

    @classmethod
    def of(cls, old: Subject, new: Subject, same_rows: bool) -> "ClusteredDifference":
        if reason := jackknife.reason_to_withhold(old.counts, new.counts):
            gap = np.asarray(new.value(new.counts) - old.value(old.counts))
            return cls(gap, Variance(gap * np.nan, gap * np.nan), math.nan, reason)
        sides = []
        for subject in (old, new):
            counts, step = subject.counts, None
            if not registry.reads_scores(subject.name):
                step, own_reason = one_row(Figures(counts), subject.name, RowWeights.of(counts))
                reason = reason or own_reason
            shifts = Jackknife.of(counts, subject.sized(counts).value).shifts
            value = np.asarray(subject.value(counts))
            sides.append(Resampled(value, shifts, jackknife.rows_by_bucket(counts), step))
        is_custom = registry.METRICS[new.name.metric].is_custom
        return cls.between(sides[0], sides[1], same_rows, is_custom)._replace(reason=reason)

    @classmethod
    def between(
        cls, a: Resampled, b: Resampled, same_rows: bool, is_custom: bool = False
    ) -> "ClusteredDifference":
        gap = np.asarray(b.value - a.value)
        spread = jackknife.of_shifts([a.shifts, b.shifts], [a.rows > 0, b.rows > 0], same_rows)
        squares, dof = spread.with_least_dof()
        if a.step is not None and b.step is not None:
            step = np.fmax(a.step, b.step)
            # Where no bucket differs, nothing says that a whole cluster could not.
            is_still = squares < np.square(step / 100)
            # A row moves a share by 1 / n, and a custom metric by a step of its own.
            of_all_rows = step * b.rows.sum(axis=0) if is_custom else 1
            step = np.where(is_still, np.maximum(step, cluster_share(b.rows) * of_all_rows), step)
            is_less = ~(squares > np.square(step))
            squares = np.where(is_less & np.isfinite(squares), step**2, squares)
            dof = np.where(is_less, LEAST_DOF, dof)
        p_values = np.zeros(gap.shape)
        if b.rows.shape == b.shifts.shape:  # Figures by class go without the exact test.
            shares = b.rows / b.rows.sum(axis=0)
            parts = gap * shares - (b.shifts - a.shifts) * (1 - shares)
            for place in map(tuple, np.argwhere((a.rows == b.rows).all(axis=0))):
                p_values[place] = exact_tests.sign_flip_test(parts[:, *place])
        return cls(gap, Variance(squares, dof), p_values)

    def interval(self, z: float) -> Interval[Figure]:
        if self.reason:
            return withheld(self.gap, self.reason)
        found = plus_or_minus(self.gap, self.spread.margin(z))
        return exact_tests.reaching_zero(found, self.least_p_value, z)

    def p_value(self) -> float:
        if self.reason:
            return math.nan
        by_student = 2 * variance.normal_tail(abs(self.spread.score(float(self.gap))))
        return max(by_student, float(self.least_p_value))


def of_joint_matrices(
    both: Subject,
    measures: list[MetricSpec],
    tables: tuple[Confusion, Confusion],
    z: float,
    seed: int,
) -> Interval[Figure]:
    """Return the second table's measure minus the first's. `both` holds the rows of both models.

    The tables share their cells, so one resample serves both.
    """
    (of_a, of_b), (a, b) = measures, tables
    estimate = of_b(b) - of_a(a)
    if not len(a.true):
        return around(estimate, estimate, estimate)
    step, reason = one_row(Figures(both.counts), both.name, RowWeights(heavy=2))
    if reason:
        return withheld(estimate, reason)
    order = np.lexsort((b.pred, a.pred, a.true))
    a, b = a.take(order), b.take(order)
    old, new = smoothed(a), smoothed(b)
    # Swap b's two traces, so that each is a row that only one of the models gets right.
    new.pred[len(order) :] = np.roll(new.pred[len(order) :], (len(new.pred) - len(order)) // 2)

    def statistic(amounts: Array) -> Array:
        gap: Array = of_b(new._replace(amounts=amounts)) - of_a(old._replace(amounts=amounts))
        return gap

    low, high = resampled_bounds(statistic, measures, estimate, old, z, seed)
    least = z * math.sqrt(2) * step  # as if each model alone had got one more row right
    found = around(estimate, np.fmin(low, estimate - least), np.fmax(high, estimate + least))
    if of_a.metric == "accuracy":
        return exact_tests.agreeing_with_mcnemar(found, a, b, z)
    if not leaves_out_zero(found):
        return found
    return exact_tests.reaching_zero(found, exact_tests.swap_test(measures, a, b, z, seed), z)
