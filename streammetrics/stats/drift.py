"""What an estimate learns from its reference, and how far its scores have moved from those."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from streammetrics.arrays import Array, Label, sum_by
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.kernels.isotonic import isotonic
from streammetrics.metrics import scores, totals
from streammetrics.metrics.figures import Figures
from streammetrics.metrics.rates import divide
from streammetrics.public import public
from streammetrics.stats import calibrator
from streammetrics.stats.calibrator import N_BINS, Scale
from streammetrics.stats.jackknife import Jackknife, reason_to_withhold
from streammetrics.stats.subjects import decided

_SCORE_RANGES = [0.1, 0.35, 0.65, 0.9]  # the edges of those in which calibration is judged
_Z = 2.0  # standard errors that are put down to noise


@public
class Drift(NamedTuple):
    """How far new scores lie from a reference's, as `EstimateAccumulator.drift` returns it.

    Attributes
    ----------
    distance : float
        The Kolmogorov-Smirnov distance, from 0 to 1. It is the largest gap between the cumulative
        distributions of the two sets of scores.
    p_value : float
        The chance of so large a distance if nothing has changed and rows are independent. It is
        tiny for almost any large stream, so go by the distance.

    Examples
    --------
    >>> from streammetrics import EstimateAccumulator, ScoreAccumulator
    >>> reference = ScoreAccumulator().update([0, 1], [0.2, 0.8], count=[500, 500])
    >>> distance, p_value = EstimateAccumulator(reference).update([0.2] * 100).drift()
    >>> distance, p_value < 0.001
    (0.5, True)
    """

    distance: float
    p_value: float


@runtime_checkable
class Estimating(Protocol):
    """The options of a kind that estimates its figures from scores alone."""

    pos_label: Label
    logits: bool
    threshold: float | None
    n_reference: int  # the rows of the reference, or 0 if they were not independent
    scales: Sequence[Sequence[list[float]]]  # the fields of a `Scale` for each column
    miscalibration: float | None  # of a reference with three classes or more, if it is known

    @property
    def effective_rows(self) -> float:
        """The independent rows that the reference is worth, or 0 if that is unknown."""

    @property
    def chances(self) -> Array:
        """The chance of being of the column's class, by column and bin."""

    def dense(self, counts: Counts[Kind]) -> Array:
        """Return the amounts of all groups together, by column, bin and decision."""

    def figures_of(self, counts: Counts[Kind], amounts: Array, chances: Array) -> Figures:
        """Return the figures of other amounts and chances, which have a leading axis of draws."""


def effective_rows(reference: Counts[Kind]) -> float:
    """Return how many independent rows would tell accuracy and the classes' shares as well.

    It is 0 if the counts cannot say: with weights alone, or with too few clusters.
    """
    if not reference.has_cluster_ids() and not totals.has_weights(reference):
        return reference.n_samples()
    if not reference.is_clustered or reason_to_withhold(reference):
        return 0

    def shares(counts: Counts[Kind], _: bool) -> Array:
        found = totals.by_class(counts)
        return divide(np.append(found.tp.sum(), found.actual), found.total, np.nan)

    found = Jackknife.of(decided(reference), shares)
    of_rows, of_sample = found.estimate * (1 - found.estimate), (found.spread.margin(_Z) / _Z) ** 2
    parts = [divide(of_rows[x].sum(), of_sample[x].sum(), np.inf) for x in (0, slice(1, None))]
    return min(float(np.min(parts)), reference.n_samples())


def miscalibration(reference: Counts[Kind], n_rows: float) -> float:
    """Return the share of probability that the scores put on the wrong classes, beyond noise.

    Classes are judged apart, which finds a lean to one of them, and together, which finds
    overconfidence in fewer rows.
    """
    sums = np.zeros((2, reference.width or 1, len(_SCORE_RANGES) + 1))
    for column in range(sums.shape[1]):
        edges, negatives, positives, exact = scores.histogram_of(reference, column)
        claimed = (edges if exact else (edges + np.append(edges[0], edges[:-1])) / 2).clip(0, 1)
        rows, places = negatives + positives, np.searchsorted(_SCORE_RANGES, claimed)
        parts = claimed * rows - positives, claimed * (1 - claimed) * rows / n_rows
        sums[:, column] = [np.bincount(places, x, sums.shape[2]) / rows.sum() for x in parts]
    beyond_noise = (np.abs(gaps) - _Z * np.sqrt(noise) for gaps, noise in (sums, sums.sum(axis=1)))
    return max(float(gaps.clip(0).sum()) for gaps in beyond_noise) / 2


def scale_of(reference: Counts[Kind], column: int) -> Scale:
    found = scores.histogram_of(reference, column)
    edges, negatives, positives = (side[::-1] for side in found[:3])
    cuts = calibrator.balanced_cuts(negatives, positives, N_BINS)
    hits, trials = (np.add.reduceat(side, cuts) for side in (positives, positives + negatives))
    # Halfway between single scores, so that one in another precision stays in its bin.
    lowest = edges[cuts[1:]] / 2 + edges[cuts[1:] - found.exact] / 2
    chances, shares = isotonic(hits[None], trials)[0], trials / trials.sum()
    return Scale(lowest.tolist(), chances.tolist(), shares.tolist())


def drift(counts: Counts[Kind]) -> Drift:
    """Kolmogorov and Smirnov's test of each column, with Bonferroni's correction."""
    kind, cells = counts.kind, counts.cells("scores")
    assert isinstance(kind, Estimating)
    if not (total := counts.cells("counts").amounts.sum()):
        return Drift(math.nan, math.nan)
    width, (_, columns, bins, _) = len(kind.scales), cells.coords
    gaps = sum_by(columns * N_BINS + bins, cells.amounts / total, width * N_BINS).reshape(width, -1)
    for column, scale in enumerate(map(Scale._make, kind.scales)):
        gaps[column, : len(scale.shares)] -= scale.shares
    distance = float(np.abs(gaps.cumsum(axis=1)).max())
    is_weighted = cells.weights is not None and not np.array_equal(cells.weights, cells.rows)
    if is_weighted or counts.has_cluster_ids() or not kind.n_reference:
        return Drift(distance, math.nan)
    chance = calibrator.kolmogorov(distance, counts.n_samples(), kind.n_reference)
    return Drift(distance, min(chance * width, 1.0))
