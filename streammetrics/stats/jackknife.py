"""The uncertainty of any figure, from how far it moves as each bucket of clusters is left out."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from streammetrics.arrays import Array, Figure, sum_by
from streammetrics.core import layers
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.kernels.buckets import N_BUCKETS
from streammetrics.metrics.rates import divide
from streammetrics.stats import variance
from streammetrics.stats.intervals import Interval, around
from streammetrics.stats.samples import Sample, Samples
from streammetrics.stats.variance import Range, Variance

MIN_BUCKETS = 10
# Few degrees of freedom allow for one large cluster. Among independent rows they mean only that
# errors are few, which `small_samples` allows for more closely.
_LEAST_DOF_OF_ROWS = 8
# One figure of counts, or an array. With `True` it is NaN wherever they say nothing of it.
Statistic = Callable[[Counts[Kind], bool], Figure]


def reason_to_withhold(*sides: Counts[Kind]) -> str:
    """Return why one of these has too few buckets for a jackknife, or else an empty text."""
    for counts in sides:
        if counts.is_clustered and np.count_nonzero(rows_by_bucket(counts)) < MIN_BUCKETS:
            return too_few(counts)
    return ""


def too_few(counts: Counts[Kind]) -> str:
    """Return the reason to withhold bounds where rows fill under `MIN_BUCKETS` buckets."""
    units = "clusters" if counts.has_cluster_ids() else "rows"
    return (
        f"There are too few {units} for an interval. They must fill {MIN_BUCKETS} buckets, which "
        f"takes about a dozen {units}."
    )


class Jackknife:
    """A statistic of a sample, and its shift without each bucket."""

    def __init__(self, samples: Samples, sample: Sample, statistic: Statistic) -> None:
        self._samples, self._sample, self._statistic = samples, sample, statistic
        self.occupied = sample.occupied
        self.estimate = np.asarray(statistic(samples.counts(sample.whole), False))

    @classmethod
    def of(cls, counts: Counts[Kind], statistic: Statistic) -> "Jackknife":
        """Take all rows. Check `reason_to_withhold` before relying on the spread."""
        samples = Samples(counts)
        return cls(samples, samples[0], statistic)

    @functools.cached_property
    def shifts(self) -> Array:
        """A row for every bucket, which is 0 for an empty one."""
        shifts = np.zeros((layers.STRIDE, *self.estimate.shape))
        for bucket, part in self._sample.by_bucket():
            others = self._samples.counts(self._sample.whole - part)
            shifts[bucket] = self._statistic(others, False) - self.estimate
        return shifts

    @functools.cached_property
    def spread(self) -> Variance:
        return Variance.of_jackknife(self.shifts[self.occupied])

    @property
    def bias(self) -> Array:
        return np.asarray((len(self.occupied) - 1) * self.shifts[self.occupied].mean(axis=0))

    @functools.cached_property
    def n_informative(self) -> Array:
        """The number of buckets in which the statistic is defined."""
        parts = (self._samples.counts(part) for _, part in self._sample.by_bucket())
        return np.asarray(sum(~np.isnan(self._statistic(part, True)) for part in parts))

    def interval(self, z: float, limits: Range) -> Interval[Figure]:
        return bounds(self.estimate, self.spread, z, limits, lambda: self.n_informative)


def bounds(
    estimate: Array,
    spread: Variance,
    z: float,
    limits: Range,
    n_clusters: Callable[[], Array] | None,
) -> Interval[Figure]:
    """Return Student's bounds. `n_clusters` counts the informative ones, unless rows stand alone.

    The bounds of independent rows have no width if there are no errors, until they are corrected.
    """
    if n_clusters is None:
        spread = spread._replace(dof=np.maximum(spread.dof, _LEAST_DOF_OF_ROWS))
    found = variance.within(estimate, spread.margin(z), limits)
    if not (is_stuck := variance.is_unvaried(found, limits)).any():
        return found
    if n_clusters is not None:
        return variance.unvaried(found, n_clusters(), z, limits)
    low, high = (np.where(is_stuck, estimate, bound) for bound in found[1:])
    return around(estimate, low, high)


def n_informative_buckets(counts: Counts[Kind], statistic: Statistic) -> int:
    return int(Jackknife.of(counts, statistic).n_informative)


def n_effective_clusters(counts: Counts[Kind], statistic: Statistic) -> float:
    """Kish's effective number of buckets, but no more than those in which the figure is defined."""
    rows = rows_by_bucket(counts).astype(float)
    kish = float(rows.sum() ** 2 / max(np.square(rows).sum(), 1))
    return min(kish, n_informative_buckets(counts, statistic))


def rows_by_bucket(counts: Counts[Kind], names: Sequence[str] = layers.COUNTED) -> Array:
    """The rows of these tables in each bucket, over all groups."""
    tables = (counts.cells(layers.BUCKETS + name) for name in names if name in counts.tables)
    sums = (sum_by(cells.coords[0] % layers.STRIDE, cells.rows, layers.STRIDE) for cells in tables)
    return sum(sums, np.zeros(layers.STRIDE, np.int64))


def of_difference(a: Jackknife, b: Jackknife, same_rows: bool) -> Variance:
    are_occupied = [np.isin(np.arange(layers.STRIDE), x.occupied) for x in (a, b)]
    return of_shifts([a.shifts, b.shifts], are_occupied, same_rows)


def of_shifts(shifts: Sequence[Array], are_occupied: Sequence[Array], same_rows: bool) -> Variance:
    """Return the variance of a difference. The first axis of each side's arrays is the bucket.

    Equal IDs share a bucket. Independent rows do so only if they were assigned together.
    """
    n_shared, (a, b) = layers.STRIDE if same_rows else N_BUCKETS, shifts
    squares = np.square(np.concatenate([(b - a)[:n_shared], a[n_shared:], b[n_shared:]]))
    n_terms = np.logical_or(*are_occupied)[:n_shared].sum(axis=0)
    n_terms += sum(x[n_shared:].sum(axis=0) for x in are_occupied)
    return Variance.of_sums(n_terms, squares.sum(axis=0), np.square(squares).sum(axis=0))


def of_shares(
    group: Array, parts: Array, wholes: Array, size: int, confidence: float
) -> Interval[Array]:
    """A share for each of `size` groups at once, from its part and whole in each of its buckets.

    As in `small_samples`, the bounds reach at least as far as z² more rows would move the share.
    """
    z = variance.normal_quantile(confidence)
    part, whole = (np.bincount(group, x, size) for x in (parts, wholes))
    share, n_buckets = divide(part, whole, np.nan), np.bincount(group, minlength=size)
    squares = np.square(divide(part[group] - parts, whole[group] - wholes, 0) - share[group])
    sums = (np.bincount(group, x, size) for x in (squares, np.square(squares)))
    spread = Variance.of_sums(n_buckets.clip(2), *sums)
    n_informative = np.bincount(group, wholes > 0, size)
    _, low, high = bounds(share, spread, z, variance.SHARE, lambda: n_informative)
    is_few = (n_buckets < MIN_BUCKETS) & (whole > 0)
    low = np.where(is_few, 0, np.minimum(low, part / (whole + z**2)))
    high = np.where(is_few, 1, np.maximum(high, (part + z**2) / (whole + z**2)))
    return Interval(share, low, high)
