"""Whether a low share is more than noise, given that it was picked from many."""

from statistics import NormalDist

import numpy as np

from streammetrics.arrays import Array
from streammetrics.metrics.rates import divide
from streammetrics.stats import variance
from streammetrics.stats.intervals import wilson

RISK = 0.01  # of a false finding in one search. A page makes up to five.


def cutoff(n_tests: int) -> float:
    """The z-score that one of so many passes by chance with the probability RISK."""
    return -NormalDist().inv_cdf(RISK / max(n_tests, 1))


def g_test(part: Array, whole: Array) -> Array:
    """The z-score of each share lying below that of all the others, or 0 if it does not."""
    part, whole = part.astype(float), whole.astype(float)
    return variance.g_test(part, whole, part.sum(), whole.sum())


def clearly_low(
    part: Array, whole: Array, width: Array | None, confidence: float, n_searches: int = 1
) -> Array:
    """The places of the shares that are below the rest beyond noise, the surest low first.

    Where an interval's `width` is more than independent cases would give, they count as fewer.
    """
    part, whole = part.astype(float), whole.astype(float)
    scores = g_test(part, whole)
    if width is not None:
        low, high = wilson(part, whole, confidence)
        scores = scores * np.minimum(np.nan_to_num(divide(high - low, width, 1)), 1)
    (places,) = (scores > cutoff(n_searches * int(np.count_nonzero(whole)))).nonzero()
    tops = wilson(part[places], whole[places], confidence)[1]
    surest: Array = places[np.argsort(tops, kind="stable")]
    return surest


def lowest(part: Array, whole: Array, n_cases: float) -> int:
    """The place of the share whose interval ends lowest, were there `n_cases` in all.

    A share with a miss comes before any without.
    """
    scale = n_cases / whole.sum(dtype=float)
    tops = wilson(np.minimum(part, whole) * scale, whole * scale, 0.95)[1]
    return int(np.where(part < whole, tops, np.where(whole > 0, 2, 3)).argmin())
