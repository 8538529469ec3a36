"""A metric of two runs in all of their groups at once.

This gives what `ModelPair` gives for each group's own counts, in a few calls for all groups. A
figure is NaN wherever it takes those counts to tell, such as for a class that a group lacks.
"""

import functools

import numpy as np

from streammetrics.arrays import Array
from streammetrics.core import layers
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.metrics import registry
from streammetrics.metrics.figures import PartFigures
from streammetrics.stats import differences, jackknife, variance
from streammetrics.stats.differences import ClusteredDifference, Resampled
from streammetrics.stats.intervals import Interval, blocks
from streammetrics.stats.part_jackknife import PartJackknife
from streammetrics.stats.small_samples import RowWeights
from streammetrics.stats.subjects import Subject, has_own_intervals


class GroupFigures:
    """One metric of one run. Its arrays run over the slots of the groups."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self._figures = subject, PartFigures(subject.counts)

    @classmethod
    def of(cls, counts: Counts[Kind], metric: str) -> "GroupFigures | None":
        """Return None if every group needs a method, weights or refusals of its own."""
        if has_own_intervals(counts) or not counts.n_samples():
            return None
        if counts.answers().weights is not None:
            return None
        name = (subject := Subject.named(counts, metric)).name
        if registry.METRICS[name.metric].is_custom or registry.is_point(name):
            return None
        is_refusable = "unfit" in counts.tables or name.metric == "calibration-error"
        return None if is_refusable and registry.reads_scores(name) else cls(subject)

    @functools.cached_property
    def values(self) -> Array:
        name, figures = self.subject.name, self._figures
        values = np.asarray(name.evaluate(figures))
        is_known = (values != 0) & (figures.n_samples() > 0)  # 0 may be 0/0
        if name.label is not None:
            totals = registry.one_class(figures, name)
            is_known &= (totals.actual + totals.predicted).sum(axis=-1) > 0
        return np.where(is_known, values, np.nan)

    @functools.cached_property
    def _jackknife(self) -> PartJackknife:
        return PartJackknife(self.subject.counts)

    @functools.cached_property
    def _shifts(self) -> Array:
        return np.concatenate([x[:, 0] for _, x in self._jackknife.shifts(self.subject.name)])

    @functools.cached_property
    def _steps(self) -> Array | None:
        if registry.reads_scores(self.subject.name):
            return None
        return differences.one_row(self._figures, self.subject.name, RowWeights())[0]

    def _by_group(self, amounts: Array | None) -> Array:
        return np.bincount(self._jackknife.slots, amounts, self._figures.n_parts)

    @functools.cached_property
    def has_few_buckets(self) -> Array:
        return self._by_group(None) < jackknife.MIN_BUCKETS

    @functools.cached_property
    def n_effective_clusters(self) -> Array:
        """As `jackknife.n_effective_clusters` counts them."""
        rows = self._jackknife.rows.astype(float)
        kish = self._by_group(rows) ** 2 / self._by_group(rows**2).clip(1)
        n_informative = self._jackknife.n_informative(self.subject.name, (len(kish), 1))
        return np.asarray(np.minimum(kish, n_informative[:, 0]))

    def resampled(self, slots: Array) -> Resampled:
        pairs = self._jackknife.pairs
        wanted = np.add.outer(np.arange(layers.STRIDE), slots * layers.STRIDE)
        places = pairs.searchsorted(wanted.T).T.clip(max=len(pairs) - 1)
        shifts, rows = (
            np.where(pairs[places] == wanted, x[places], 0)
            for x in (self._shifts, self._jackknife.rows)
        )
        steps = None if self._steps is None else self._steps[slots]
        return Resampled(self.values[slots], shifts, rows, steps)


class GroupDifferences:
    """New minus old, for runs with buckets. Its arrays run over the pairs of `slots`."""

    def __init__(
        self, sides: tuple[GroupFigures, GroupFigures], slots: Array, confidence: float
    ) -> None:
        self._sides, self._confidence = list(zip(sides, slots, strict=True)), confidence

    def intervals(self, same_rows: bool) -> Interval[Array]:
        """Return the jackknife's bounds or, where buckets are too few for it, cautious ones."""
        old, new = (side.values[slots] for side, slots in self._sides)
        low, high = bounds = np.full((2, len(new)), np.nan)
        is_known = ~np.isnan(new - old)
        has_few = np.logical_or(*(side.has_few_buckets[slots] for side, slots in self._sides))
        if (is_cautious := is_known & has_few).any():
            bounds[:, is_cautious] = self.cautious(is_cautious)[1:]
        (usual,), z = (is_known & ~has_few).nonzero(), variance.normal_quantile(self._confidence)
        for block in blocks(len(usual), 8 * layers.STRIDE):
            mine = usual[block.start : block.stop]
            a, b = (side.resampled(slots[mine]) for side, slots in self._sides)
            bounds[:, mine] = ClusteredDifference.between(a, b, same_rows).interval(z)[1:]
            if a.step is not None and b.step is not None:  # Bounds are withheld, for a reason.
                bounds[:, mine[np.isnan(a.step + b.step)]] = np.nan
        return Interval(new - old, low, high)

    def n_cases(self, which: Array) -> list[Array]:
        return [side.n_effective_clusters[slots[which]] for side, slots in self._sides]

    def cautious(self, which: Array) -> Interval[Array]:
        values = [side.values[slots[which]] for side, slots in self._sides]
        limits = self._sides[1][0].subject.limits
        return differences.cautious_difference(
            values, self.n_cases(which), limits, self._confidence
        )
