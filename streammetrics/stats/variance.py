"""From an estimate and its variance to bounds and tests."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array, Figure
from streammetrics.metrics.rates import divide
from streammetrics.stats.intervals import Interval, around, tail, wilson_at

Range = tuple[float, float]
SHARE: Range = (0, 1)
ANY: Range = (-math.inf, math.inf)
# With so few degrees of freedom, Student's tail is about that of a small count. Fewer would say
# that a difference in one row may well be a dozen.
LEAST_DOF = 4
_TUNED_ROWS = 10_000  # at which a sequential interval is closest to a plain one


def normal_quantile(confidence: float) -> float:
    """How many standard errors lie between an estimate and each of its bounds."""
    return -NormalDist().inv_cdf(tail(confidence))


def normal_tail(z: float) -> float:
    return math.erfc(z / math.sqrt(2)) / 2


def sequential_quantile(confidence: float, n_rows: int) -> float:
    """The same for bounds that hold at all numbers of rows at once.

    It is the normal mixture of Waudby-Smith and others, "Time-uniform central limit theory and
    asymptotic confidence sequences" (2024).
    """
    surprise = -2 * math.log(2 * tail(confidence))
    scaled = max(n_rows, 1) * (surprise + math.log(surprise + 1)) / _TUNED_ROWS
    return math.sqrt((1 + 1 / scaled) * (math.log1p(scaled) + surprise))


class Variance(NamedTuple):
    """A variance, and the degrees of freedom with which it is known.

    Student's t and the normal distribution are mapped onto each other by Wallace's formula.
    """

    variance: Array
    dof: Array

    @classmethod
    def of_jackknife(cls, shifts: Array) -> "Variance":
        """`shifts` has a row for each bucket: how far the estimate moves without it."""
        squares = np.square(shifts)
        return cls.of_sums(len(shifts), squares.sum(axis=0), np.square(squares).sum(axis=0))

    @classmethod
    def of_sums(cls, n: int | Array, squares: Array, fourth_powers: Array) -> "Variance":
        """If a few of the `n` buckets make most of the variance, its degrees of freedom are few."""
        even = np.where(fourth_powers > 0, divide(np.square(squares), fourth_powers, 1), n)
        return cls(squares * (n - 1) / n, np.minimum(3 * even - 2, n - 1))

    @classmethod
    def mean(cls, spreads: list["Variance"]) -> "Variance":
        """Of independent estimates of one variance."""
        variances, dofs = np.array(spreads).T
        return cls(variances.mean(), dofs.sum())

    def with_least_dof(self) -> "Variance":
        """Raise the degrees of freedom to `LEAST_DOF`, for up to half as much variance again."""
        more = 1 + (LEAST_DOF - self.dof).clip(0) / (LEAST_DOF - 1) / 2
        return Variance(self.variance * more, np.maximum(self.dof, LEAST_DOF))

    def margin(self, z: float) -> Array:
        widened = z * (8 * self.dof + 3) / (8 * self.dof + 1)
        t = np.sqrt(self.dof * np.expm1(np.minimum(widened**2 / self.dof, 600)))
        return np.asarray(t * np.sqrt(self.variance))

    def score(self, estimate: float) -> float:
        """How many normal standard errors an estimate lies above 0."""
        if not self.variance > 0:
            return math.copysign(math.inf, estimate) if estimate and not self.variance else 0.0
        dof = float(self.dof)
        size = math.sqrt(dof * math.log1p(estimate**2 / float(self.variance) / dof))
        return math.copysign(size * (8 * dof + 1) / (8 * dof + 3), estimate)


def within(estimate: Array, margin: Array, limits: Range) -> Interval[Figure]:
    """An estimate plus and minus a margin, on the logit or log scale so as to keep within `limits`.

    Where the margin is NaN, the bounds are the limits.
    """
    low, high = limits
    with np.errstate(all="ignore"):
        if low == -math.inf:
            ends = [estimate - margin, estimate + margin]
        elif high == math.inf:
            ends = [estimate * np.exp(sign * divide(margin, estimate, 0)) for sign in (-1, 1)]
        else:
            share = (np.asarray(estimate) - low) / (high - low)
            step, odds = margin / (high - low) / (share * (1 - share)), (1 - share) / share
            ends = [low + (high - low) / (1 + odds * np.exp(sign * step)) for sign in (1, -1)]
    unknown = np.where(np.isnan(estimate), np.nan, 1)
    ends = [np.where(np.isnan(end), x, end) * unknown for end, x in zip(ends, limits, strict=True)]
    return around(estimate, ends[0], ends[1])


def unvaried(found: Interval[Figure], trials: Array, z: float, limits: Range) -> Interval[Figure]:
    """Replace bounds of no width, as when no bucket has an error, by Wilson's of `trials` rows."""
    low, high = limits
    share = (np.asarray(found.estimate) - low) / (high - low)
    ends = (low + (high - low) * end for end in wilson_at(share * trials, trials, z))
    is_stuck = is_unvaried(found, limits)
    least, most = map(np.where, [is_stuck] * 2, ends, found[1:])
    return around(found.estimate, least, most)


def is_unvaried(found: Interval[Figure], limits: Range) -> Array:
    is_at_limit = np.isin(found.estimate, limits)
    return np.asarray(math.isfinite(limits[1]) & (is_at_limit | (found.high - found.low < 1e-12)))


def newcombe_interval(a: Interval[Figure], b: Interval[Figure]) -> Interval[Figure]:
    """The interval of b minus a, for independent estimates: Newcombe's square and add."""
    gap = b.estimate - a.estimate
    below = np.hypot(b.estimate - b.low, a.high - a.estimate)
    above = np.hypot(b.high - b.estimate, a.estimate - a.low)
    return around(gap, gap - below, gap + above, b.reason or a.reason)


def g_test(hits: Array, trials: Array, all_hits: Array, all_trials: Array) -> Array:
    """How many standard errors a part's share lies below that of the other rows.

    It is the root of the G test, corrected for continuity, and so close to Fisher's exact test.
    """
    expected = divide(trials * all_hits, all_trials, 0)
    hits = np.minimum(hits + 0.5, expected)
    others, all_misses = all_trials - trials, all_trials - all_hits
    statistic = 0.0
    for found, rows, outcomes in (
        (hits, trials, all_hits),
        (trials - hits, trials, all_misses),
        (all_hits - hits, others, all_hits),
        (others - all_hits + hits, others, all_misses),
    ):
        ratio = divide(found * all_trials, rows * outcomes, 1)
        statistic = statistic + 2 * found * np.log(np.where(ratio > 0, ratio, 1))
    return np.asarray(np.sqrt(np.maximum(statistic, 0)))


def benjamini_hochberg(scores: Array, n_tests: int, rate: float) -> float:
    """The least z score that Benjamini and Hochberg accept, or infinity."""
    ranked = np.sort(scores[scores > 0])[::-1].tolist()
    passed = [z for rank, z in enumerate(ranked, 1) if normal_tail(z) <= rate * rank / n_tests]
    return min(passed, default=math.inf)


def holm(p_values: list[float]) -> list[float]:
    """P-values that allow for all of these having been tested."""
    order = np.argsort(p_values)
    raised = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    adjusted: list[float] = np.minimum(raised, 1)[np.argsort(order)].tolist()
    return adjusted
