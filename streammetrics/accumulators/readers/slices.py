"""Which slices are worse than noise explains, and how far the groups of a column lie apart."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from streammetrics.accumulators.readers import jackknife, registry, uncertainty
from streammetrics.accumulators.readers.estimates import NEEDS_BUCKETS
from streammetrics.accumulators.readers.jackknife import MIN_BUCKETS, Jackknife
from streammetrics.accumulators.readers.samples import Sample, Samples
from streammetrics.accumulators.readers.subjects import Subject
from streammetrics.arrays import Array
from streammetrics.core.counts import Counts
from streammetrics.core.slicing import where
from streammetrics.errors import UndefinedMetricWarning, show, warn
from streammetrics.metrics import spread
from streammetrics.metrics.intervals import Interval, around
from streammetrics.metrics.rates import divide

_VERIFIED = 50  # of the best candidates at least, where each takes a jackknife
_NAMED = 20  # groups in which a metric is undefined


class Slice(NamedTuple):
    """A weak spot: its metric with the 95% interval, and the metric of all other rows."""

    where: dict[str, Any]
    n_samples: int
    value: float
    low: float
    high: float
    rest: float


class Judge:
    """One metric of any set of rows. A slice's slot is its key's code plus one."""

    def __init__(self, counts: Counts[Any], metric: str) -> None:
        self.subject = subject = Subject.named(counts, metric)
        self.counts = counts = subject.counts
        label = subject.name and subject.name.label
        if label and counts.n_samples() and registry.place_of(label, counts.classes()) < 0:
            raise ValueError(f"{show(metric)} names none of the classes {show(counts.classes())}.")
        if not counts.is_clustered and counts.n_samples():
            uncertainty.require_unweighted(counts)
            if not subject.reads_whole_rows:
                raise ValueError(NEEDS_BUCKETS.format(metric))
        self.is_share = subject.is_share and not uncertainty.is_weighted(counts)
        self.samples = Samples(counts)
        self.keys: list[str] = counts.groups.values(np.arange(len(counts.groups)))
        self.slots = {key: slot for slot, key in enumerate(self.keys, 1)}

    def value(self, rows: Sample) -> float:
        return float(self.subject.value(self.samples.counts(rows.whole), True))

    def n_samples(self, rows: Sample) -> int:
        return self.samples.counts(rows.whole).n_samples()

    def share(self, rows: Sample) -> tuple[float, float]:
        return self.subject.share(self.samples.counts(rows.whole))

    def jackknife(self, rows: Sample) -> Jackknife | None:
        if not self.counts.is_clustered:
            rows = rows.dealt(np.random.default_rng(self.n_samples(rows)))
        if len(rows.occupied) < MIN_BUCKETS:
            return None
        return Jackknife(self.samples, rows, lambda counts, _: self.subject.value(counts, True))

    def bounds(self, rows: Sample, *levels: float) -> list[Interval[float]]:
        """The interval at each of these numbers of standard errors."""
        counts, limits = self.samples.counts(rows.whole), self.subject.limits
        if self.is_share and not self.counts.is_clustered:
            return [self.subject.wilson(counts, z) for z in levels]
        if (found := self.jackknife(rows)) is None:
            unknown = spread.within(np.asarray(self.value(rows)), np.asarray(np.nan), limits)
            return [unknown] * len(levels)
        return [found.interval(z, limits) for z in levels]


class _Search(Judge):
    """Scores are standard errors by which a part is worse than the other rows of a whole."""

    def _good(self, hits: Any, trials: Any) -> tuple[Any, Any]:
        return hits if self.subject.sign > 0 else trials - hits, trials

    @functools.cached_property
    def _variance_of_a_row(self) -> float:
        found = self.jackknife(everything := self.samples[0])
        return (
            math.nan if found is None else float(found.spread.variance) * self.n_samples(everything)
        )

    def _rough(self, drop: Any, n_part: Any, n_whole: Any) -> Array:
        """Of a part that is `drop` worse than its whole, if its rows vary as all rows do."""
        variance = self._variance_of_a_row * divide(
            1.0 * n_whole - n_part, 1.0 * n_part * n_whole, 0
        )
        return np.nan_to_num(divide(drop, np.sqrt(variance), 0))

    def screened(self) -> tuple[Array, Array, int]:
        """By slot, the score against all rows and the least against any whole; and the tests."""
        everything = range(len(self.keys) + 1)
        parts, wholes = np.array([(s, w) for s in everything[1:] for w in self.wholes(s)]).T
        if self.is_share:
            hits, sizes = self._good(
                *np.array([self.share(self.samples[s]) for s in everything], float).T
            )
            scores = spread.shortfall(hits[parts], sizes[parts], hits[wholes], sizes[wholes])
        else:
            rows = map(self.samples.__getitem__, everything)
            values, sizes = np.array([(self.value(x), self.n_samples(x)) for x in rows]).T
            drops = self.subject.sign * (values[wholes] - values[parts])
            scores, sizes = (
                self._rough(drops, sizes[parts], sizes[wholes]),
                sizes * ~np.isnan(values),
            )
        least = np.full(len(sizes), np.inf)
        np.minimum.at(least, parts, scores)
        return (
            np.append(0, scores[wholes == 0]),
            np.append(0, least[1:]),
            int(np.count_nonzero(sizes[1:])),
        )

    def wholes(self, slot: int) -> Iterator[int]:
        """All rows, and each slice with one column fewer."""
        yield 0
        if len(lines := self.keys[slot - 1].split("\n")) > 1:
            for fewer in itertools.combinations(lines, len(lines) - 1):
                yield self.slots["\n".join(fewer)]

    def score(self, part: Sample, whole: Sample) -> float:
        """The least of two, since each way to judge a part errs where the other does not."""
        rest, sign = whole - part, self.subject.sign
        if self.is_share:
            shares = (*self._good(*self.share(part)), *self._good(*self.share(whole)))
            first = float(spread.shortfall(*(np.asarray(x, float) for x in shares)))
        else:  # by how much the whole is better without it, which no bias of small samples fakes
            n_part, n_whole = self.n_samples(part), self.n_samples(whole)
            gain = sign * (self.value(rest) - self.value(whole))
            first = float(self._rough(gain * (n_whole - n_part) / max(n_part, 1), n_part, n_whole))
        if first <= 0 or (self.is_share and not self.counts.is_clustered):
            return first
        a, b = self.jackknife(part), self.jackknife(rest)
        if a is None or b is None:
            return 0.0
        found = jackknife.of_difference(a, b, self.counts.is_clustered)
        return min(first, found.score(sign * float(b.estimate - a.estimate)))

    def is_news(self, slot: int, known: list[int], least: float) -> bool:
        """Whether a slice is still weak apart from those known, as far as tables tell."""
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


def worst(counts: Counts[Any], metric: str, n: int, fdr: float) -> list[Slice]:
    search = _Search(counts, metric)
    if not search.subject.sign:
        raise ValueError(f"No {metric} is worse than another. To compare groups, use gap.")
    if not search.keys:
        return []
    overall, scores, n_tests = search.screened()
    (passed,) = (scores >= spread.discoveries(scores, n_tests, fdr)).nonzero()
    slots = sorted(passed.tolist(), key=lambda s: (-overall[s], search.keys[s - 1]))
    if search.counts.is_clustered or not search.is_share:
        slots = slots[: max(_VERIFIED, 3 * n)]
        for slot in slots:
            part, wholes = search.samples[slot], search.wholes(slot)
            scores[slot] = min(
                scores[slot], *(search.score(part, search.samples[w]) for w in wholes)
            )
    kept: list[int] = []
    least = spread.discoveries(scores[slots], n_tests, fdr)
    # Narrower slices first: each has beaten the wider ones that it lies in, and may explain them.
    for slot in sorted(slots, key=lambda s: -search.keys[s - 1].count("\n")):
        if scores[slot] >= least and search.is_news(slot, kept, least):
            kept.append(slot)
    least = spread.discoveries(scores[kept], n_tests, fdr)  # repeats must not have lowered the bar
    found, z = [], spread.normal_quantile(0.95)
    for slot in [slot for slot in slots if scores[slot] >= least and slot in {*kept}][:n]:
        rows = search.samples[slot]
        (bounds,), rest = search.bounds(rows, z), search.value(search.samples[0] - rows)
        found.append(Slice(where(search.keys[slot - 1]), search.n_samples(rows), *bounds, rest))
    return found


class Gap(NamedTuple):
    """The groups with the highest and the lowest value, and those that have none."""

    interval: Interval[float]
    highest: Any
    lowest: Any
    undefined: list[Any]


def gap(judge: Judge, column: str, confidence: float) -> Gap:
    singles = (key for key in sorted(judge.keys) if "\n" not in key)
    groups: dict[Any, Sample] = {
        where(key).get(column): judge.samples[judge.slots[key]] for key in singles
    }
    groups.pop(None, None)
    undefined = [key for key, rows in groups.items() if math.isnan(judge.value(rows))]
    names = sorted(groups.keys() - undefined)
    if len(names) < 2:
        return Gap(Interval(math.nan, math.nan, math.nan), None, None, undefined)
    # The extremes were picked from all pairs, which share the risk that the low bound is too high.
    n_pairs = math.comb(len(names), 2)
    z_one, z_all = map(spread.normal_quantile, (confidence, 1 - (1 - confidence) / n_pairs))
    found = np.array([judge.bounds(groups[key], z_all, z_one) for key in names])
    wide, plain = (Interval(*found[:, level].T) for level in (0, 1))
    low = max(spread.apart(wide, Interval(*row)).low.max() for row in found[:, 0])
    high = max(
        np.delete(spread.apart(plain, Interval(*row)).high, place).max()
        for place, row in enumerate(found[:, 1])
    )
    values, limits = plain.estimate, judge.subject.limits
    bounds = around(np.ptp(values), np.maximum(low, 0), np.minimum(high, limits[1] - limits[0]))
    return Gap(bounds, names[values.argmax()], names[values.argmin()], undefined)


def listing(names: list[Any], spell: Callable[[Any], str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" * (len(names) > _NAMED)
    return ", ".join(map(spell, names[:_NAMED])) + more


def warn_of_undefined(found: Gap, metric: str, column: str) -> None:
    if names := listing(found.undefined, show):
        message = f"{metric} is undefined where {show(column)} is {names}. The gap leaves that out."
        warn(message, UndefinedMetricWarning)
