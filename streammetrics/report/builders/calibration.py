"""How much evidence the bins of a calibration curve hold, where rows have weights or clusters."""

import numpy as np

from streammetrics.arrays import Array, sum_by
from streammetrics.core import layers
from streammetrics.kernels.buckets import N_BUCKETS
from streammetrics.kernels.losses import CALIBRATION_BINS
from streammetrics.kernels.table import Cells
from streammetrics.metrics.rates import divide
from streammetrics.metrics.scores import Scores
from streammetrics.stats import jackknife, shortfalls
from streammetrics.stats.variance import Variance

N_BINS = 10


def _by_bucket_and_bin(cells: Cells) -> Array:
    buckets, bins = cells.coords[0] % layers.STRIDE, cells.coords[1] * N_BINS // CALIBRATION_BINS
    sums = sum_by(buckets * N_BINS + bins, cells.amounts, layers.STRIDE * N_BINS)
    return sums.reshape(layers.STRIDE, N_BINS)


def effective_cases(counts: Scores) -> Array | None:
    """Return how many independent cases each occupied bin is worth, and last all bins together.

    That is the number of cases whose share would vary as much as the bin's does from bucket to
    bucket. It is None if there are no buckets, or too few.
    """
    if not counts.is_clustered or jackknife.reason_to_withhold(counts):
        return None
    cells, sums = (counts.cells(layers.BUCKETS + name) for name in ("calibration", "sums"))
    tables = cells, cells.take(cells.coords[2] == 1), sums.take(sums.coords[1] < CALIBRATION_BINS)
    binned = np.array([_by_bucket_and_bin(table) for table in tables], float)
    if not (is_used := binned[0].any(axis=0)).any():
        return None
    binned = binned[:, binned[0].any(axis=1)][:, :, is_used]
    weight, positives, said = np.dstack([binned, binned.sum(axis=2)])
    n_rows = _by_bucket_and_bin(cells._replace(weights=None)).sum(axis=0)[is_used]

    whole, gap = weight.sum(axis=0), positives - said
    shifts = divide(gap.sum(axis=0) - gap, whole - weight, 0) - gap.sum(axis=0) / whole
    z, seen = shortfalls.cutoff(len(whole)), positives.sum(axis=0) / whole
    observed = divide(seen * (1 - seen), np.square(Variance.of_jackknife(shifts).margin(z) / z), 0)
    # If few buckets have the rarer outcome, its spread is unknown. Then assume the worst, that all
    # rows of a cluster come out alike. That leaves Kish's effective number of clusters, whose sum
    # of squared weights shows in how unevenly they fill the buckets.
    n_rare = np.minimum(*((x > 1e-9 * weight).sum(axis=0) for x in (positives, weight - positives)))
    even = whole / max(len(weight), N_BUCKETS)
    squares = np.square(weight - even).sum(axis=0) + max(N_BUCKETS - len(weight), 0) * even**2
    worst = divide(np.square(whole), squares, np.inf)
    found = np.where(n_rare >= jackknife.MIN_BUCKETS, observed, worst)
    return np.asarray(np.minimum(found, np.append(n_rows, n_rows.sum())))
