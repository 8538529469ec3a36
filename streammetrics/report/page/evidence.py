"""Whether a low share is more than noise, given that it was picked from many, and what it costs."""

import numpy as np

from streammetrics.arrays import Array
from streammetrics.metrics.rates import divide
from streammetrics.report.summary import Summary
from streammetrics.stats.intervals import wilson
from streammetrics.stats.shortfalls import Shares, cutoff


def clearly_low(
    shares: Shares, width: Array | None, confidence: float, n_searches: int = 1
) -> Array:
    """The places of the shares that are below the rest beyond noise, the surest low first.

    Where an interval's `width` is more than independent cases would give, they count as fewer.
    """
    part, whole, scores = shares.part, shares.whole, shares.scores(shares.total())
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


def harm(summary: Summary, misses: float, false_alarms: float = 0) -> float:
    """Return what the page's leading figure would gain without these mistakes.

    That figure is the F1 of the positive class or of all entities, and else the accuracy.
    """
    classes = summary.classes
    if classes.details is None or (classes.positive is None and not summary.task.entities):
        return float(divide(misses + false_alarms, classes.support.sum(dtype=float), 0))
    which = slice(None) if classes.positive is None else [classes.positive]
    hits, actual, predicted = (
        x[which].sum(dtype=float)
        for x in (classes.details["hits"], classes.support, classes.details["predicted"])
    )
    mended = divide(2 * (hits + misses), actual + predicted + misses - false_alarms, 0)
    return float(mended - divide(2 * hits, actual + predicted, 0))
