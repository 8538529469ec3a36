"""Where a share of successes falls short: in which part of the rows, or from which step on."""

import math
from statistics import NormalDist
from typing import Literal, NamedTuple, Self

import numpy as np

from streammetrics.arrays import Array, sum_by
from streammetrics.metrics.rates import divide
from streammetrics.stats import variance

RISK = 0.01  # of a false finding in one search
_RECOVERY_PENALTY = 4  # in squared standard errors, so that one lucky step does not end a fall


def cutoff(n_tests: float) -> float:
    """Return the z-score that one of so many passes by chance with the probability RISK."""
    return -NormalDist().inv_cdf(RISK / max(n_tests, 1))


class Shares(NamedTuple):
    """The successes and trials of some parts of the rows. All four arrays add up over parts.

    A part is compared with the others class by class, as in the Cochran-Mantel-Haenszel test. So
    one that merely has more rows of a hard class does not fall short.
    """

    part: Array
    whole: Array
    expected: Array  # the successes, had each class its overall recall
    spread: Array  # their variance, or any multiple of it

    @classmethod
    def plain(cls, part: Array, whole: Array) -> Self:
        """Take all trials as alike."""
        part, whole = part.astype(float), whole.astype(float)
        return cls(part, whole, whole * divide(part.sum(), whole.sum(), 0), whole)

    @classmethod
    def by_class(cls, owner: Array, label: Array, hits: Array, actual: Array, size: int) -> Self:
        """Take the hits and true rows of each pair of a part, `owner`, and a class, `label`."""
        hits, actual = hits.astype(float), actual.astype(float)
        recall = divide(np.bincount(label, hits), np.bincount(label, actual), 0)[label].clip(0, 1)
        amounts = hits, actual, actual * recall, actual * recall * (1 - recall)
        return cls(*(sum_by(owner, x, size) for x in amounts))

    def take(self, places: Array | slice) -> "Shares":
        return Shares(*(x[places] for x in self))

    def only(self, is_kept: Array) -> "Shares":
        """Empty the other parts, so that all keep their places."""
        return Shares(*(x * is_kept for x in self))

    def total(self) -> "Shares":
        return Shares(*(np.asarray(x.sum()) for x in self))

    def deficit(self, total: "Shares") -> tuple[Array, Array]:
        """Return the successes lacking at the rates of `total`, and each part's share of it."""
        fraction = divide(self.spread, total.spread, 0)
        return self.expected - self.part - fraction * (total.expected - total.part), fraction

    def lacking(self, total: "Shares") -> Array:
        """Return how many more successes each part would have, at the rates of the other rows."""
        deficit, fraction = self.deficit(total)
        lacking = divide(deficit, np.where(fraction < 1 - 1e-9, 1 - fraction, 0), 0)
        return np.asarray(np.clip(lacking, -self.part, self.whole - self.part))

    def scores(self, total: "Shares") -> Array:
        """Return by how many standard errors each part lies below the other rows, or else 0."""
        deficit, fraction = self.deficit(total)
        is_compared = (fraction > 0) & (fraction < 1 - 1e-9)
        scale = divide(1.0 * is_compared, fraction, 0)
        expected = np.clip(self.part + deficit, 0, self.whole)
        found = variance.g_test(self.part, self.whole, expected * scale, self.whole * scale)
        return np.where(is_compared & (deficit > 0.5), found, 0)


class Fall(NamedTuple):
    """The steps from `start` up to `stop`, in which a share is lower than in the others."""

    shape: Literal["step", "period", "lasting"]
    start: int
    stop: int
    score: float


def _n_splits(n_steps: int) -> float:
    """Tests of neighbouring change points are alike, so they count as few (Siegmund, 1988)."""
    return min(n_steps, 12 * math.log(n_steps + 1))


def _spans(steps: Shares, starts: Array | int, stops: Array | int) -> Shares:
    sums = (np.append(0, np.cumsum(x)) for x in steps)
    return Shares(*(np.asarray(x[stops] - x[starts]) for x in sums))


def _best_span(steps: Shares, starts: Array | int, stops: Array | int) -> tuple[int, int, float]:
    starts, stops = np.broadcast_arrays(np.atleast_1d(starts), stops)
    best = int((scores := _spans(steps, starts, stops).scores(steps.total())).argmax())
    return int(starts[best]), int(stops[best]), float(scores[best])


def _best_period(steps: Shares) -> tuple[int, int, float]:
    """Begin with the span that lacks most, and then move each of its ends in turn."""
    lacking = np.append(0, np.cumsum(steps.deficit(steps.total())[0]))
    stop = max(int((lacking - np.minimum.accumulate(lacking)).argmax()), 1)
    for _ in range(2):
        start = _best_span(steps, np.arange(stop), stop)[0]
        _, stop, score = _best_span(steps, start, np.arange(start + 1, len(lacking)))
    return start, stop, score


def _among_steps(steps: Shares, fall: Fall, is_independent: bool) -> float:
    """Return a fall's score, allowing for how much steps vary within each of the two levels.

    This is the quasi-binomial model. Only independent rows are known to vary no more than a
    binomial count does, so the variation of others is taken from the steps alone.
    """
    is_inside = (fall.start <= np.arange(len(steps.part))) & (
        np.arange(len(steps.part)) < fall.stop
    )
    squares = []
    for level in (steps.take(is_inside), steps.take(~is_inside)):
        deficit = level.deficit(level.total())[0]
        share = divide(level.part + deficit, level.whole, 0)
        squares.append(divide(np.square(deficit), level.whole * share * (1 - share), 0))
    ordered = np.sort(np.concatenate(squares))
    if is_independent:  # One outage is no reason to doubt the fall.
        return fall.score / math.sqrt(max(ordered[:-1].sum() / max(len(ordered) - 3, 1), 1))
    dof = np.asarray(max(len(ordered) - 2.0, 1))
    return variance.Variance(np.maximum(ordered.sum() / dof, 1), dof).score(fall.score)


def find_fall(steps: Shares, n_searches: int, is_independent: bool = True) -> Fall | None:
    """Return what explains a series best: one bad step, a bad period, or a fall that lasts.

    Each is placed by maximum likelihood, and pays a penalty for the number of places that it
    could have had. The three share the risk of a false finding.
    """
    (used,) = (steps.whole > 0).nonzero()
    steps, n = steps.take(used), len(used)
    if n < 2:
        return None
    candidates = [(Fall("step", *_best_span(steps, np.arange(n), np.arange(n) + 1)), 1.0 * n)]
    if n >= 4:
        candidates += [(Fall("lasting", *_best_span(steps, np.arange(1, n - 1), n)), _n_splits(n))]
        period = Fall("period", *_best_period(steps))
        if period.start + 1 < period.stop < n:
            candidates += [(period, n * _n_splits(n))]
    best, most = None, -math.inf
    for fall, n_places in candidates:
        least = cutoff(3 * n_searches * n_places)
        gain = fall.score**2 - least**2 - _RECOVERY_PENALTY * (fall.shape == "period")
        if fall.score <= least or gain <= most:
            continue
        is_step = fall.shape == "step"
        if (is_step and is_independent) or _among_steps(steps, fall, is_independent) > least:
            best, most = fall, gain
    return best and best._replace(start=int(used[best.start]), stop=int(used[best.stop - 1]) + 1)


def is_gradual(steps: Shares, start: int, times: Array) -> bool:
    """Whether a straight line through `times` fits a decline better than a jump at `start`."""
    deficit = steps.deficit(steps.total())[0]

    def fit(shape: Array) -> float:
        centred = shape - np.average(shape, weights=steps.spread)
        return float(deficit @ centred / math.sqrt(steps.spread @ np.square(centred)))

    return fit(times) > fit(1.0 * (np.arange(len(times)) >= start))
