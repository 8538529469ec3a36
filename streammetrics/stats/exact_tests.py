"""Exact tests of two models being alike, and intervals that agree with them.

If the models are alike, their answers for a row or a cluster could as well have changed places.
An interval's bounds are approximate, and with few rows that differ they leave out 0 too early.
"""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from streammetrics.arrays import Array, Figure
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.registry import MetricSpec
from streammetrics.stats import intervals
from streammetrics.stats.intervals import Interval, around
from streammetrics.stats.variance import normal_tail

_DRAWS, _LEAST_DRAWS, _MOST_VALUES = 4000, 200, 1 << 21
_DRAWS_IN_TAIL = 5
_MOST_FLIPPED = 12  # clusters; with more that differ, Student's t is near enough
_ROUNDING = 1e-9


def disagreements(a: Confusion, b: Confusion) -> tuple[int, int]:
    """Return how many rows only a, and only b, got right. The tables share their cells."""
    a_right, b_right = a.true == a.pred, b.true == b.pred
    return int(a.amounts[a_right & ~b_right].sum()), int(a.amounts[b_right & ~a_right].sum())


def swap_test(
    measures: Sequence[MetricSpec], a: Confusion, b: Confusion, z: float, seed: int
) -> Array:
    """Return the p-value of a difference, among those with each row's answers swapped or not.

    The further out the level of `z` lies, the more swaps are drawn.
    """
    order = np.lexsort((b.pred, a.pred, a.true))  # so that the seed alone decides the draws
    a, b = a.take(order), b.take(order)
    (of_a, of_b), rows = measures, a.amounts.astype(np.int64)
    both = Confusion(a.size, np.tile(a.true, 2), np.append(a.pred, b.pred), np.tile(rows, 2))
    differs, random = a.pred != b.pred, np.random.default_rng(seed)

    def gaps(swapped: Array) -> Array:
        kept = rows - swapped
        new, old = (np.concatenate(x, axis=-1) for x in ((swapped, kept), (kept, swapped)))
        gap = of_b(both._replace(amounts=new)) - of_a(both._replace(amounts=old))
        return np.asarray(np.abs(gap))

    wanted = max(_DRAWS, math.ceil(_DRAWS_IN_TAIL / max(normal_tail(z), 1 / _MOST_VALUES)))
    n_draws = min(wanted, max(_MOST_VALUES // len(rows), _LEAST_DRAWS))
    step, observed = max(1, _MOST_VALUES // len(rows)), gaps(0 * rows) * (1 - _ROUNDING)
    sizes = (min(step, n_draws - done) for done in range(0, n_draws, step))
    draws = [gaps(random.binomial(rows * differs, 0.5, (size, len(rows)))) for size in sizes]
    return np.asarray((np.concatenate(draws) >= observed).mean(axis=0))


@functools.cache
def _all_signs(n: int) -> Array:
    return np.array(list(itertools.product((-1.0, 1.0), repeat=n)))


def sign_flip_test(parts: Array) -> float:
    """Return the p-value of a sum of clusters' parts, or 0 if it is spread over many of them."""
    large = parts[np.abs(parts) > np.abs(parts).max() / 5]
    if len(large) > _MOST_FLIPPED or not np.square(large).sum() > 0.9 * np.square(parts).sum():
        return 0.0
    sums = _all_signs(len(large)) @ large
    return float(np.mean(np.abs(sums) >= abs(large.sum()) * (1 - _ROUNDING)))


def reaching_zero(found: Interval[Figure], p_value: Figure, z: float) -> Interval[Figure]:
    """Stretch an interval to 0 unless the test rejects at the level of `z`."""
    holds = np.asarray(p_value) > 2 * normal_tail(z)
    low = np.where(holds, np.minimum(found.low, 0), found.low)
    high = np.where(holds, np.maximum(found.high, 0), found.high)
    return around(found.estimate, low, high, found.reason)


def agreeing_with_mcnemar(
    found: Interval[Figure], a: Confusion, b: Confusion, z: float
) -> Interval[Figure]:
    """Return an interval of the difference in accuracy that holds 0 exactly if the test does."""
    if (p_value := intervals.mcnemar(*disagreements(a, b))) > 2 * normal_tail(z):
        return reaching_zero(found, p_value, z)
    least = found.estimate * _ROUNDING
    if least > 0:
        return around(found.estimate, np.maximum(found.low, least), found.high)
    return around(found.estimate, found.low, np.minimum(found.high, least))
