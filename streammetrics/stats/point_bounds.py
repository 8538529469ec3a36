"""Intervals for operating points, which allow for the threshold being chosen on the same rows.

To first order, such a figure varies only through the four outcomes at its threshold. So the whole
curve is moved by z standard errors of those four counts, in many directions, and the threshold is
chosen anew on each moved curve. The extremes are the bounds, as in a profile likelihood. No density
of scores is estimated, and a bound falls to 0 where the target may be out of reach.

The best of many noisy thresholds is also too good. So the bounds are lowered by more, the longer
the stretch of thresholds that could be the best: the contact set of Chernozhukov, Lee and Rosen,
"Intersection bounds" (2013). The amount is fitted to simulations.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array, Figure, sum_by
from streammetrics.core import layers
from streammetrics.kernels.bins import scores_of
from streammetrics.kernels.buckets import N_BUCKETS
from streammetrics.kernels.table import concatenate
from streammetrics.metrics.operating_points import Outcomes, PointTask, Target, ThresholdCurve
from streammetrics.metrics.rates import divide
from streammetrics.metrics.totals import has_weights
from streammetrics.stats.intervals import Interval, around
from streammetrics.stats.small_samples import RowWeights
from streammetrics.stats.variance import LEAST_DOF, Variance

_OPTIMISM = 0.3  # in standard errors, times the root of the contact set's length in log odds
_LONG = 12  # the length from which on a contact set takes in the tails, whose counts are skewed
# The share of two models' correlation that is relied on. Their thresholds also jump separately.
_TRUSTED_CORRELATION = 0.8
_GROWTH = 1.04  # of the distance from one threshold that is tried to the next
_FEWEST_FLAGGED = 0.02  # the share of the positives from which on buckets show how outcomes vary
_AXES = np.vstack([np.eye(4), -np.eye(4)])
_CORNERS = np.array([x for x in itertools.product((-1, 0, 1), repeat=4) if any(x)])
_DIRECTIONS = _CORNERS / np.linalg.norm(_CORNERS, axis=1, keepdims=True)
_UPWARDS = np.array([[1, -1, -1, 1]]) / 2  # more hits, and fewer mistakes


class _Noise(NamedTuple):
    """How the four outcomes vary."""

    units: Array  # each one's variance over its size, which is 1 for independent rows
    mixing: Array  # the root of the matrix of their correlations
    residuals: Array | None = None  # of each bucket, in standard errors of each outcome

    @classmethod
    def of_buckets(cls, task: PointTask, columns: list[int], threshold: float) -> "_Noise":
        counts = task.counts
        cells = concatenate([counts.cells(f"{layers.BUCKETS}bins{x}") for x in columns])
        is_below = scores_of(cells.coords[2], counts.kind.bins_hold_logits(counts)) < threshold
        codes = cells.coords[0] % layers.STRIDE * 2 + is_below
        sides = [sum_by(codes, 1.0 * x, 2 * layers.STRIDE) for x in cells.amounts.T[::-1]]
        outcomes = np.stack(sides, axis=1).reshape(layers.STRIDE, 4)
        sums, shares = outcomes.sum(axis=0), outcomes.sum(axis=1, keepdims=True) / outcomes.sum()
        # A large cluster pulls the total towards itself, which the division undoes.
        residuals = divide(outcomes - shares * sums, 1 - shares, 0)
        # One more row of each outcome, since a sample may have none of a rare one.
        weights = RowWeights.of(counts)
        heavy = np.full(4, weights.heavy)
        covariance = residuals.T @ residuals + np.diag(heavy**2)
        errors = np.sqrt(np.diag(covariance))
        values, vectors = np.linalg.eigh(covariance / np.outer(errors, errors))
        mixing = vectors * np.sqrt(values.clip(0)) @ vectors.T
        return cls(errors**2 / (sums + heavy), mixing, residuals / errors)

    def moved(self, at: Outcomes, steps: Array) -> Outcomes:
        """Move each count to Poisson's score bound, for each row of four standard errors."""
        roots = np.sqrt(self.units) * steps / 2
        return Outcomes(
            *(
                np.square(np.sqrt(amounts.clip(0) + np.square(half)) + half)
                for amounts, half in zip(at, roots.T[..., None], strict=True)
            )
        )


class Estimate(NamedTuple):
    """An interval, and each bucket's influence on its figure if the rows have buckets."""

    interval: Interval[Figure]
    influences: Array | None


def _thinned(size: int, place: int) -> Array:
    """Return the places of thresholds to try. They lie closest near this one and the ends."""
    steps = np.cumprod(np.full(math.ceil(math.log(size + 1, _GROWTH)), _GROWTH)).astype(int) - 1
    places = np.concatenate([place + steps, place - steps, steps[::3], size - 1 - steps[::3]])
    return np.unique(places.clip(0, size - 1))


def _optimism(target: Target, at: Outcomes, noise: _Noise, z: float, low: float) -> float:
    """Return by about how many standard errors the search among thresholds raises the figure."""
    if not target.point.is_searched:
        return 0.0
    both_ways = noise.moved(at, z * np.vstack([_UPWARDS, -_UPWARDS]))
    could_be_best = target.point.rule(both_ways, target.number)[0].max(axis=0) > low
    log_odds = np.log((at.tp + at.fp + noise.units[0]) / (at.fn + at.tn + noise.units[3]))
    length = np.diff(log_odds)[could_be_best[1:] & could_be_best[:-1]].sum()
    return _OPTIMISM * math.sqrt(length * (1 + length / _LONG))


def _of_curve(
    task: PointTask, columns: list[int], curve: ThresholdCurve, z: float
) -> tuple[Array, Array]:
    """Return one curve's figure with its bounds, and the influence of each bucket."""
    target, counts, influences = task.target, task.counts, np.zeros(layers.STRIDE)
    if math.isnan(value := target.value(curve)):
        return np.full(3, np.nan), influences
    place, noise = int(target.choose(curve.outcomes)[1]), _Noise(np.ones(4), np.eye(4))
    tp, fp, fn, tn = (x[_thinned(len(x), place)] for x in curve.outcomes)
    # First a threshold above all scores, which rows that the sample lacks may still reach.
    at = Outcomes(np.append(0, tp), np.append(0, fp), np.append(tp[-1], fn), np.append(fp[-1], tn))
    is_plain = len(columns) == 1 and not (counts.has_cluster_ids() or has_weights(counts))
    of_buckets = None
    if counts.is_clustered:
        place = max(place, int(curve.outcomes.tp.searchsorted(_FEWEST_FLAGGED * curve.positives)))
        of_buckets = _Noise.of_buckets(task, columns, curve.thresholds[place])
        noise = noise if is_plain else of_buckets

    # Moving a curve towards chance must not make a distance on its other side grow.
    one_sided = target.one_sided(curve.outcomes)

    def figures(steps: Array, of: Target = one_sided) -> Array:
        return of.choose(noise.moved(at, steps))[0]

    slopes = np.nan_to_num(np.subtract(*figures(z * _AXES).reshape(2, 4))) / (2 * z)
    if of_buckets is not None and of_buckets.residuals is not None:
        influences = of_buckets.residuals @ (slopes * np.sqrt(of_buckets.units / noise.units))
    if not is_plain:
        used = influences[influences != 0]
        dof = Variance.of_jackknife(used).dof if len(used) else 0
        z = float(Variance(np.ones(()), np.maximum(dof, LEAST_DOF)).margin(z))
    steepest = slopes @ noise.mixing
    steepest = steepest / (np.linalg.norm(steepest) or 1)
    directions = np.vstack([_DIRECTIONS, steepest, -steepest]) @ noise.mixing

    def lowest(reach: float) -> float:
        if one_sided is target:
            return float(np.nanmin(figures(reach * directions)))
        # KS has no target to meet, so each threshold is moved in its own worst direction.
        moved = noise.moved(at, reach * directions)
        return float(one_sided.point.rule(moved, one_sided.number)[0].min(axis=0).max())

    if optimism := _optimism(target, at, noise, z, low := lowest(z)):
        low = lowest(z + optimism)
    high = np.nanmax(figures(max(z - optimism / 2, z / 2) * directions, target))
    least, most = target.bounds(curve)  # which binning leaves open
    high = min(high + most - value, target.point.ceiling)
    return np.array([value, max(low + least - value, 0), high]), influences


def estimate(task: PointTask, z: float) -> Estimate:
    """Counts do not say how classes vary together, so an average takes the worst case: in step."""
    curves = task.curves()
    found = [_of_curve(task, *pair, z) for pair in zip(task.columns, curves, strict=True)]
    interval = around(*task.mean([bounds for bounds, _ in found], curves))
    influences = task.mean([x for _, x in found], curves) if task.counts.is_clustered else None
    return Estimate(interval, influences)


def difference(old: PointTask, new: PointTask, z: float, same_rows: bool) -> Interval[Figure]:
    """Return new minus old, by Newcombe's method for paired estimates.

    Equal IDs share a bucket, so buckets show how far the two figures rise and fall together.
    Independent rows share one only if they were counted as the `same_rows`.
    """
    (a, of_a), (b, of_b) = estimate(old, z), estimate(new, z)
    correlation = 0.0
    if of_a is not None and of_b is not None:
        shared = slice(None if same_rows else N_BUCKETS)
        sizes = np.linalg.norm(of_a) * np.linalg.norm(of_b)
        correlation = float(of_a[shared] @ of_b[shared] / sizes) if sizes > 0 else 0.0

    def margin(x: Figure, y: Figure) -> Figure:
        return np.sqrt(x**2 + y**2 - 2 * _TRUSTED_CORRELATION * correlation * x * y)

    gap = b.estimate - a.estimate
    below = margin(b.estimate - b.low, a.high - a.estimate)
    above = margin(b.high - b.estimate, a.estimate - a.low)
    return around(gap, gap - below, gap + above)
