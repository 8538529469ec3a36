"""Which slices are worse than noise explains."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from streammetrics.advice import option
from streammetrics.arrays import Array, Figure
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.core.slicing import where
from streammetrics.errors import show
from streammetrics.metrics.figures import Figures, PartFigures, place_of
from streammetrics.metrics.rates import divide
from streammetrics.metrics.registry import METRICS, is_point
from streammetrics.metrics.totals import has_weights
from streammetrics.public import public
from streammetrics.stats import jackknife, small_samples, uncertainty, variance
from streammetrics.stats.estimates import no_interval
from streammetrics.stats.intervals import (
    Interval,
    around,
    as_arrays,
    as_floats,
    wilson_at,
)
from streammetrics.stats.jackknife import MIN_BUCKETS, Jackknife
from streammetrics.stats.samples import Sample, Samples
from streammetrics.stats.small_samples import Correction, RowWeights
from streammetrics.stats.subjects import Subject
from streammetrics.stats.variance import Variance

_VERIFIED = 50  # of the best candidates at least, where each takes a jackknife
_SPENT = 0.8  # of the false discovery rate: the rest is for p-values being approximate
_N_BUCKETINGS = 4  # of independent rows: each is a random draw, whose noise costs power
_SURE = 6  # standard errors, from which no further bucketing is needed

F = TypeVar("F", float, Array)


@public
class Slice(NamedTuple):
    """A set of rows on which the model is weak, as `Slices.worst` returns it.

    Attributes
    ----------
    where : dict
        The value of each column that defines the slice, such as `{"region": "EU"}`.
    n_samples : int
        The number of rows in the slice.
    value : float
        The metric of those rows.
    low, high : float
        The bounds of the 95% confidence interval of `value`.
    rest : float
        The metric of all other rows.

    Examples
    --------
    >>> from streammetrics import Accumulator, Slices
    >>> pred, group = [0] * 50 + [1] * 150, {"region": ["EU"] * 100 + ["US"] * 100}
    >>> (weak,) = Slices(Accumulator()).update([1] * 200, pred, group=group).worst()
    >>> weak.where, weak.n_samples, weak.value, weak.rest
    ({'region': 'EU'}, 100, 0.5, 1.0)
    """

    where: dict[str, Any]
    n_samples: int
    value: float
    low: float
    high: float
    rest: float


class SliceMetric:
    """One metric of any set of rows. A slice's slot is its key's code plus one."""

    def __init__(self, counts: Counts[Kind], metric: str) -> None:
        self.subject = subject = Subject.named(counts, metric)
        self.counts = counts = subject.counts
        if is_point(subject.name):
            raise ValueError(
                f"Slices cannot be tested by {metric}, since each would choose a threshold of its "
                f"own. Count with the one {option('threshold')} that you deploy, and compare "
                f"recall or precision. In Python, table gives each slice's "
                "own figure with its interval."
            )
        label = subject.name.label
        if label and counts.n_samples() and place_of(label, counts.classes()) < 0:
            raise ValueError(f"{show(metric)} names none of the classes {show(counts.classes())}.")
        if not counts.is_clustered and counts.n_samples():
            uncertainty.require_unweighted(counts)
            if not subject.reads_whole_rows:
                raise no_interval(metric)
        self.is_share = subject.is_share and not has_weights(counts)
        self.samples = Samples(counts)
        self.keys = list(map(str, counts.groups.values(np.arange(len(counts.groups)))))
        self.slots = {key: slot for slot, key in enumerate(self.keys, 1)}

    def value(self, rows: Sample) -> float:
        return float(self.subject.value(self.samples.counts(rows.whole), True))

    def n_samples(self, rows: Sample) -> int:
        return self.samples.counts(rows.whole).n_samples()

    def share(self, rows: Sample) -> tuple[Array, Array]:
        return self.subject.share(self.samples.counts(rows.whole))

    @functools.cached_property
    def _by_slot(self) -> PartFigures:
        return PartFigures(self.counts.by_slice(), strict=True)

    @functools.cached_property
    def _shares(self) -> Array:
        """The same two numbers, of all rows and then of every slice."""
        found = np.array(uncertainty.proportion(self._by_slot, self.subject.name), float)
        found[:, 0] = self.share(self.samples[0])
        return found

    def values(self, slots: Array) -> Array:
        """Return the value of each of these slices."""
        if self.is_share and len(slots):
            return np.asarray(self.subject.name.evaluate(self._by_slot))[slots]
        return np.array([self.value(self.samples[slot]) for slot in slots])

    def jackknife(self, rows: Sample, seed: int = 0) -> Jackknife | None:
        if not self.counts.is_clustered:
            rows = rows.in_random_buckets(np.random.default_rng([self.n_samples(rows), seed]))
        if len(rows.occupied) < MIN_BUCKETS:
            return None
        subject = self.subject
        if METRICS[subject.name.metric].is_custom:
            subject = subject.sized(self.samples.counts(rows.whole))
        return Jackknife(self.samples, rows, lambda counts, _: subject.value(counts, True))

    def bounds(self, slots: Array, *levels: float) -> list[Interval[Array]]:
        """Return the intervals of some slices, at each of these numbers of standard errors."""
        if self.is_share and not self.counts.is_clustered:
            values, (hits, trials) = self.values(slots), self._shares[:, slots]
            return [as_arrays(around(values, *wilson_at(hits, trials, z))) for z in levels]
        found = np.array([self._jackknife_bounds(self.samples[slot], levels) for slot in slots])
        return [Interval(*found[:, level].T) for level in range(len(levels))]

    def _jackknife_bounds(self, rows: Sample, levels: Sequence[float]) -> list[Interval[float]]:
        counts, limits = self.samples.counts(rows.whole), self.subject.limits
        name, found = self.subject.name, self.jackknife(rows)
        if found is None or small_samples.reason_to_withhold(counts, name):
            unknown = variance.within(np.asarray(self.value(rows)), np.asarray(np.nan), limits)
            return [as_floats(unknown)] * len(levels)
        figures, error = Figures(counts, strict=True), np.sqrt(found.spread.variance)
        corrections = (Correction(figures, z, self._weights, of_seen_classes=True) for z in levels)
        return [
            as_floats(x(name, found.interval(x.z, limits), found.bias, error)) for x in corrections
        ]

    @functools.cached_property
    def _weights(self) -> RowWeights:
        return RowWeights.of(self.counts)


class _Search(SliceMetric):
    """Scores are standard errors by which a part is worse than the other rows of a whole."""

    def _successes(self, hits: F, trials: F) -> tuple[F, F]:
        return hits if self.subject.sign > 0 else trials - hits, trials

    @property
    def _seeds(self) -> range:
        return range(1 if self.counts.is_clustered else _N_BUCKETINGS)

    @functools.cached_property
    def _row_variance(self) -> tuple[float, Variance]:
        """The value of all rows, and how much one row varies."""
        everything = self.samples[0]
        found = [x.spread for seed in self._seeds if (x := self.jackknife(everything, seed))]
        variance, dof = Variance.mean(found) if found else np.full(2, np.nan)
        return self.value(everything), Variance(variance * self.n_samples(everything), dof)

    def _approximate_z(self, drop: Figure, n_part: Figure, n_whole: Figure) -> Array:
        """Of a part that is `drop` worse than its whole, if its rows vary as all rows do."""
        scale = divide(1.0 * n_whole - n_part, np.asarray(1.0 * n_part * n_whole), 0)
        return np.nan_to_num(divide(drop, np.sqrt(self._row_variance[1].variance * scale), 0))

    def _z_as_share(self, drop: float, value: float, n_part: int, n_whole: int) -> float:
        """The same for a metric with limits, whose rare errors are as skewed as those of a share.

        A row counts for as many trials as make a share vary as much as the metric does.
        """
        (low, high), (overall, of_a_row) = self.subject.limits, self._row_variance
        if not (of_a_row.variance > 0 and low < overall < high):
            return 0.0
        trials = (
            np.array([n_part, n_whole]) * (overall - low) * (high - overall) / of_a_row.variance
        )
        good, _ = self._successes(value - low, high - low)
        hits = trials * np.maximum([good - drop, good], 0) / (high - low)
        return float(variance.g_test(hits[0], trials[0], hits[1], trials[1]))

    def screened(self) -> tuple[Array, Array, int]:
        """Rough scores by slot: against all rows, and the least against any of its wholes.

        With them comes the number of slices that could be tested.
        """
        everything = range(len(self.keys) + 1)
        parts, wholes = np.array([(s, w) for s in everything[1:] for w in self.wholes(s)]).T
        if self.is_share:
            hits, sizes = self._successes(*self._shares)
            scores = variance.g_test(hits[parts], sizes[parts], hits[wholes], sizes[wholes])
        else:
            rows = map(self.samples.__getitem__, everything)
            values, sizes = np.array([(self.value(x), self.n_samples(x)) for x in rows]).T
            drops = self.subject.sign * (values[wholes] - values[parts])
            scores = self._approximate_z(drops, sizes[parts], sizes[wholes])
            sizes = sizes * ~np.isnan(values)
        least = np.full(len(sizes), np.inf)
        np.minimum.at(least, parts, scores)
        n_tests = int(np.count_nonzero(sizes[1:]))
        return np.append(0, scores[wholes == 0]), np.append(0, least[1:]), n_tests

    def wholes(self, slot: int) -> Iterator[int]:
        """All rows, and each slice with one column fewer."""
        yield 0
        if len(lines := self.keys[slot - 1].split("\n")) > 1:
            for fewer in itertools.combinations(lines, len(lines) - 1):
                yield self.slots["\n".join(fewer)]

    def quick_score(self, part: Sample, whole: Sample) -> float:
        """A score with no jackknife of the part, whose rows it takes to vary as all rows do."""
        if self.is_share:
            shares = (*self._successes(*self.share(part)), *self._successes(*self.share(whole)))
            return float(variance.g_test(*(np.asarray(x, float) for x in shares)))
        # By how much the whole is better without it, which no bias of small samples fakes.
        value, sizes = self.value(whole), (self.n_samples(part), self.n_samples(whole))
        gain = self.subject.sign * (self.value(whole - part) - value)
        if not (drop := gain * (sizes[1] - sizes[0]) / max(sizes[0], 1)) > 0:
            return 0.0
        is_bounded = math.isfinite(self.subject.limits[1])
        z = (
            self._z_as_share(drop, value, *sizes)
            if is_bounded
            else self._approximate_z(drop, *sizes)
        )
        return self._row_variance[1]._replace(variance=np.ones(())).score(float(z))

    def score(self, part: Sample, whole: Sample) -> float:
        """The least of two, since each way to judge a part errs where the other does not."""
        first = self.quick_score(part, whole)
        if first <= 0 or (self.is_share and not self.counts.is_clustered):
            return first
        rest, spreads = whole - part, []
        for seed in self._seeds:
            a, b = self.jackknife(part, seed), self.jackknife(rest, seed)
            if a is None or b is None:
                return 0.0
            spreads.append(jackknife.of_difference(a, b, self.counts.is_clustered))
            second = Variance.mean(spreads).score(
                self.subject.sign * float(b.estimate - a.estimate)
            )
            if second >= min(first, _SURE):
                break
        return min(first, second)

    def is_unexplained(self, slot: int, known: list[int], least: float) -> bool:
        """Whether a slice is still weak apart from those known, as far as tables tell."""
        assert self.counts.kind.slicing is not None
        lines, depth = {*self.keys[slot - 1].split("\n")}, self.counts.kind.slicing.depth
        by_columns: dict[tuple[str, ...], list[tuple[int, int]]] = defaultdict(list)
        for other in known:
            both = sorted(lines.union(self.keys[other - 1].split("\n")), key=lambda x: [*where(x)])
            if len(both) <= depth and (overlap := self.slots.get("\n".join(both))):
                by_columns[tuple(where(self.keys[other - 1]))].append((other, overlap))
        for pairs in by_columns.values():  # slices of the same columns share no row, so they add
            others, inside = (
                functools.reduce(Sample.__add__, map(self.samples.__getitem__, slots))
                for slots in zip(*pairs, strict=True)
            )
            outside = self.score(self.samples[slot] - inside, self.samples[0] - others)
            if outside < least and self.score(inside, others) < least:
                return False
        return True


def worst(counts: Counts[Kind], metric: str, n: int, fdr: float) -> list[Slice]:
    """Ever dearer tests of ever fewer slices. Each can only lower a slice's score."""
    search = _Search(counts, metric)
    if not search.subject.sign:
        raise ValueError(f"No {metric} is worse than another. To compare groups, use gap.")
    if not search.keys:
        return []
    # A small slice has a small total without being weak, so the search scales all to one size.
    search.subject = (unscaled := search.subject).sized(search.counts)
    overall, scores, n_tests = search.screened()
    bar = functools.partial(variance.benjamini_hochberg, n_tests=n_tests, rate=_SPENT * fdr)
    if not search.is_share:  # or small slices, whose metric is biased, would use up the jackknifes
        everything = search.samples[0]
        for slot in np.flatnonzero(scores >= (least := bar(scores))).tolist():
            overall[slot] = search.quick_score(part := search.samples[slot], everything)
            score = min(scores[slot], overall[slot])
            for parent in filter(None, search.wholes(slot)):
                if score >= least:
                    score = min(score, search.quick_score(part, search.samples[parent]))
            scores[slot] = score
    (passed,) = (scores >= bar(scores)).nonzero()
    slots = sorted(passed.tolist(), key=lambda s: (-overall[s], search.keys[s - 1]))
    if search.counts.is_clustered or not search.is_share:
        slots = slots[: max(_VERIFIED, 3 * n)]
        for slot in slots:
            part, wholes = search.samples[slot], search.wholes(slot)
            scores[slot] = min(
                scores[slot], *(search.score(part, search.samples[w]) for w in wholes)
            )
    kept: list[int] = []
    least = bar(scores[slots])
    # Narrower slices first: each has beaten the wider ones that it lies in, and may explain them.
    for slot in sorted(slots, key=lambda s: -search.keys[s - 1].count("\n")):
        if scores[slot] >= least and search.is_unexplained(slot, kept, least):
            kept.append(slot)
    least = bar(scores[kept])  # repeats must not have lowered the bar
    search.subject = unscaled
    found, z = [], variance.normal_quantile(0.95)
    for slot in [slot for slot in slots if scores[slot] >= least and slot in {*kept}][:n]:
        rows = search.samples[slot]
        value, low, high = (x.item() for x in search.bounds(np.array([slot]), z)[0])
        figures = value, low, high, search.value(search.samples[0] - rows)
        found.append(Slice(where(search.keys[slot - 1]), search.n_samples(rows), *figures))
    return found
