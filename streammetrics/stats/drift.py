"""What an estimate learns from its reference, and how far its scores have moved from those."""

import math
from typing import Any, NamedTuple

import numpy as np

from streammetrics.arrays import sum_by
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.metrics import scores
from streammetrics.public import public
from streammetrics.stats import calibrator
from streammetrics.stats.calibrator import N_BINS, Scale


@public
class Drift(NamedTuple):
    """The largest gap between two distributions of scores, from 0 to 1, and its p-value."""

    distance: float
    p_value: float


def scale_of(reference: Counts[Kind], column: int) -> Scale:
    found = scores.histogram_of(reference, column)
    edges, negatives, positives = (side[::-1] for side in found[:3])
    cuts = calibrator.balanced_cuts(negatives, positives, N_BINS)
    hits, trials = (np.add.reduceat(side, cuts) for side in (positives, positives + negatives))
    # Halfway between single scores, so that one in another precision stays in its bin.
    lowest = edges[cuts[1:]] / 2 + edges[cuts[1:] - found.exact] / 2
    chances, shares = calibrator.isotonic(hits, trials), trials / trials.sum()
    return Scale(lowest.tolist(), chances.tolist(), shares.tolist())


def drift(counts: Counts[Any]) -> Drift:
    """Kolmogorov and Smirnov's test of each column, with Bonferroni's correction."""
    kind, cells = counts.kind, counts.cells("scores")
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
