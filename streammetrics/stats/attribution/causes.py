"""The confusions that rose by more than chance explains, in one group or in all rows.

Each is tested within strata, as by Cochran, Mantel and Haenszel, so a change of mix is no rise.
Benjamini and Hochberg's threshold counts all tests, but only the discoveries that are reported.
That keeps the false discovery rate once harmless and redundant ones are left out (Katsevich,
Sabatti and Bogomolov, "Filtering the rejection set while preserving FDR control", 2023).
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array, Label, ranges
from streammetrics.metrics.figures import place_of
from streammetrics.metrics.rates import divide
from streammetrics.stats import variance
from streammetrics.stats.attribution.noise import Noise
from streammetrics.stats.attribution.result import Rise, Where
from streammetrics.stats.attribution.split import Corners, Measure, Split
from streammetrics.stats.attribution.tables import Tables
from streammetrics.stats.intervals import Interval, around, as_floats
from streammetrics.stats.variance import Variance

MAX_CANDIDATES = 500
_FEWEST_CANDIDATES = 50
_MEASURED_VALUES = 1 << 22  # in the matrices of all candidates together
_RISES_ELSEWHERE = 2.0  # standard errors
_LEAST_RISK = 0.025


class CaseCounts(NamedTuple):
    """The cases of some outcome on both sides, as sums over strata. They count rows."""

    cases: Array
    new_cases: Array
    expected: Array  # of the new cases, if nothing has changed
    variance: Array  # of the new cases, if nothing has changed
    seen_variance: Array  # the same, at the rates that each side has
    weight: Array  # the excess of new cases that a rise in the rate from 0 to 1 would give

    @classmethod
    def of_cells(cls, tables: Tables, cells: Array) -> "CaseCounts":
        strata = tables.stratum[cells]
        rates = divide(tables.amounts[:, cells], tables.stratum_amounts[:, strata], 0)
        return cls.of_rates(rates, tables.stratum_rows[:, strata])

    @classmethod
    def of_rates(cls, rates: Array, rows: Array) -> "CaseCounts":
        (old, new), n = rates * rows, rows.sum(axis=0)
        cases, share = old + new, rows[1] / n
        weight = rows[0] * share
        spread = weight * cases * (n - cases) / (n * (n - 1))
        seen = weight**2 * (rates * (1 - rates) / rows).sum(axis=0)
        return cls(cases, new, cases * share, spread, seen, weight)

    def take(self, which: Array) -> "CaseCounts":
        return CaseCounts(*(x[which] for x in self))

    def summed(self, keys: Array, size: int) -> "CaseCounts":
        return CaseCounts(*(np.bincount(keys, x, size) for x in self))

    def can_tell(self) -> Array:
        """Whether the cases are enough for a discovery, were they all new (Tarone, 1990)."""
        share = divide(self.expected, self.cases, 1)
        return np.asarray(self.cases * np.log(share) < math.log(_LEAST_RISK))

    def rough_scores(self) -> Array:
        return divide(self.new_cases - self.expected, np.sqrt(np.maximum(self.variance, 0)), 0)

    def scores(self) -> Array:
        """Return z scores that hold for few cases, from one table with this mean and variance."""
        cases, share = self.cases, divide(self.expected, self.cases, 0.5)
        ratio = np.minimum(divide(self.variance, cases * share * (1 - share), 0), 1 - 1e-6)
        fewest = np.maximum(self.new_cases / share, (cases - self.new_cases) / (1 - share))
        rows = np.maximum((cases - ratio) / (1 - ratio), fewest)
        return variance.g_test(cases - self.new_cases, rows * (1 - share), cases, rows)


class Candidates:
    """The confusions that rose most clearly, which alone are looked at more closely.

    A candidate is a cell, or else a pair in all groups, whose cell is -1.
    """

    def __init__(self, measure: Measure) -> None:
        self._tables = tables = measure.tables
        is_tested = tables.pair_true != tables.pair_pred
        if (label := measure.name.label) is not None:  # no other cell moves the rate of a class
            place = place_of(label, measure.labels)
            is_tested &= (tables.pair_true == place) | (tables.pair_pred == place)
        (cells,) = (is_tested[tables.pair] & tables.is_matched[tables.stratum]).nonzero()
        in_groups = CaseCounts.of_cells(tables, cells)
        pooled = in_groups.summed(tables.pair[cells], len(is_tested))
        # A stratum in which neither side has this confusion has no cell, but it has weight.
        weights = tables.stratum_rows.prod(axis=0) / tables.stratum_rows.sum(axis=0)
        by_class = np.bincount(tables.true, weights, tables.n_classes)
        pooled = pooled._replace(weight=by_class[tables.pair_true])
        (pairs,) = pooled.can_tell().nonzero()
        (own,) = (in_groups.can_tell() & (len(tables.groups) > 1)).nonzero()
        self.n_tests = len(pairs) + len(own)

        both = zip(pooled.take(pairs), in_groups.take(own), strict=True)
        evidence = CaseCounts(*map(np.concatenate, both))
        most = np.clip(_MEASURED_VALUES // len(is_tested), _FEWEST_CANDIDATES, MAX_CANDIDATES)
        (rising,) = (evidence.rough_scores() > 0).nonzero()
        scores = evidence.take(rising).scores()
        best = np.argsort(-scores, kind="stable")[:most]
        self.scores, self.evidence = scores[best], evidence.take(chosen := rising[best])
        self.cells = np.append(np.full(len(pairs), -1), cells[own])[chosen]
        self.pairs = np.append(pairs, tables.pair[cells[own]])[chosen]
        self._pooled = pooled.take(self.pairs)

    def gain(self) -> float:
        """Return how clearly some confusion rose more in one group than in the others.

        It is the largest chi-square of that, less what chance gives among so many tests.
        """
        part, whole = self.evidence, self._pooled
        share = part.weight / whole.weight
        excess = part.new_cases - part.expected - share * (whole.new_cases - whole.expected)
        noise = np.maximum(
            share * (1 - share) * whole.seen_variance,
            (1 - 2 * share) * part.seen_variance + share**2 * whole.seen_variance,
        )
        gains = np.square(excess.clip(0)) / np.maximum(noise, 1)
        return max(float(gains.max(initial=0)) - 2 * math.log(self.n_tests + 1) - 4, 0)

    def moved(self, corners: Corners, amounts: Array) -> Array:
        """Return the share of all rows that each has gained on the average mix, by draw."""
        in_group = _moved_in_cells(self._tables, self.cells, corners, amounts)
        models = corners._replace(matrices=corners.matrices[..., self.pairs]).of_model()
        return np.where(self.cells < 0, models[:, 1] - models[:, 0], in_group)


def _moved_in_cells(tables: Tables, cells: Array, corners: Corners, amounts: Array) -> Array:
    strata = tables.stratum[cells]
    rates = divide(amounts[..., cells], corners.totals[..., strata], 0)
    return np.asarray(corners.sizes[:, strata] * (rates[:, 1] - rates[:, 0]))


class _WiderCause(NamedTuple):
    """A confusion in all groups that have one value of one column, where groups are by several."""

    where: Where
    pair: int
    strata: Array  # those of its true class that both sides have
    cells: Array
    parts: list[int]  # the candidates that it stands for
    score: float


class CauseSearch(NamedTuple):
    """Tests the candidates, and measures the harm that each has done."""

    split: Split
    candidates: Candidates
    spread: Variance  # of what each has `moved`
    noise: Noise
    harm: int  # the sign of a harmful effect
    heavy: float  # the weight of a row

    def causes(self, confidence: float, n_choices: int) -> list[Rise]:
        """`n_choices` is the number of groupings that this one was chosen from."""
        split, found = self.split, self.candidates
        z, risk = variance.normal_quantile(confidence), (1 - confidence) / 2
        moved = found.moved(split.corners, split.tables.amounts[None])[0]
        all_scores, effects = self._scores(moved), np.zeros(len(moved))

        def discovered(scores: Array) -> Array:
            least = variance.benjamini_hochberg(scores, found.n_tests * n_choices, risk)
            return np.where(scores >= least, scores, 0)

        scores = discovered(all_scores * (moved > 0))
        (chosen,) = scores.nonzero()
        effects[chosen] = self._effects(found.pairs[chosen], moved[chosen])
        scores = discovered(scores * (self.harm * effects > split.rounding))
        (chosen,) = discovered(scores * self._is_best_level(scores, all_scores)).nonzero()

        spread = Variance(*(x[chosen] for x in self.spread))
        intervals = self._intervals(effects[chosen], moved[chosen], spread, z)
        causes = {x: self._describe(x, y) for x, y in zip(chosen.tolist(), intervals, strict=True)}
        wider = self._widen(chosen, all_scores)
        for cause, rise in zip(wider, self._describe_wider(wider, z), strict=True):
            if self.harm * rise.effect.estimate > split.rounding:
                causes = {x: y for x, y in causes.items() if x not in cause.parts}
                causes[cause.parts[0]] = rise
        return sorted(causes.values(), key=lambda x: -self.harm * x.effect.estimate)

    def _intervals(
        self, effects: Array, moved: Array, spread: Variance, z: float
    ) -> list[Interval[float]]:
        """Return each effect with its bounds. `spread` is that of `moved`."""
        # One row more on each side allows for the rows that a small count happens to lack.
        row = self.heavy / self.split.corners.volumes[0]
        spread = spread._replace(variance=spread.variance + np.square(row).sum())
        margins = np.abs(divide(effects, moved, 0)) * spread.margin(z)
        return [as_floats(around(x, x - y, x + y)) for x, y in zip(effects, margins, strict=True)]

    def _scores(self, moved: Array) -> Array:
        """Return z scores that allow for pairing, clusters and weights."""
        found, spread = self.candidates, self.spread
        if self.noise.is_of_independent_rows:
            return found.scores
        if self.noise.is_paired:  # as in McNemar's test, with its correction for continuity
            gaps = np.maximum(moved - self.heavy / self.split.volume, 0)
        else:
            # The design effect: their variance, over what it would be for independent rows.
            evidence = found.evidence
            per_row = divide(moved, evidence.new_cases - evidence.expected, 0)
            least = evidence.seen_variance * np.square(per_row)
            spread = spread._replace(variance=np.maximum(spread.variance, least))
            gaps = found.scores * np.sqrt(least)
        # Even a rise in every row is known only as well as one row tells.
        squares = np.maximum(spread.variance, (self.heavy / self.split.volume) ** 2)
        each = zip(squares, spread.dof, gaps.tolist(), strict=True)
        return np.array([Variance(square, dof).score(gap) for square, dof, gap in each])

    def _effects(self, pairs: Array, moved: Array) -> Array:
        """Return the new model's metric, less what it would be with these rows put right."""
        split = self.split
        true, matrix = split.tables.pair_true[pairs], split.models[1]

        def matrices() -> Iterator[Array]:
            yield matrix
            rights = split.tables.find_pairs(true, true)
            for wrong, right, amount in zip(pairs, rights, moved * split.volume, strict=True):
                mended = matrix.copy()
                mended[right] += amount
                rest = matrix[wrong] - amount
                mended[wrong] = rest if rest > 1e-9 * amount else 0  # or rounding keeps a class
                yield mended

        values = split.measure.of_each(matrices())
        return np.asarray(values[0] - values[1:])

    def _is_best_level(self, scores: Array, all_scores: Array) -> Array:
        """Name a confusion in all rows if it also rose outside its groups, and else in those."""
        found = self.candidates
        is_kept, (_, new, expected, spread, _, weight) = scores > 0, found.evidence
        for whole in np.flatnonzero(is_kept & (found.cells < 0)):
            (parts,) = (
                is_kept & (found.cells >= 0) & (found.pairs == found.pairs[whole])
            ).nonzero()
            others, excess, noise = (
                x[whole] - x[parts].sum() for x in (weight, new - expected, spread)
            )
            excess *= all_scores[whole] / max(found.scores[whole], 1)  # for pairing and clusters
            is_wide = others < 0.25 or excess > _RISES_ELSEWHERE * math.sqrt(max(noise, 1))
            is_clearer = (found.scores[whole] > found.scores[parts]).all()
            is_kept[parts if (is_wide and is_clearer) or not len(parts) else whole] = False
        return is_kept

    def _widen(self, chosen: Array, all_scores: Array) -> list[_WiderCause]:
        """Name a confusion in one column's value, if it rose there whatever the other columns are.

        The rule is that of `_is_best_level`. No candidate becomes part of two wider causes.
        """
        tables, found = self.split.tables, self.candidates
        if len(tables.grouping.columns) < 2:
            return []
        groups_of = defaultdict[tuple[str, Label | None], list[int]](list)
        for group in range(len(tables.groups)):
            for value in tables.where(group).items():
                groups_of[value].append(group)
        parts_of = defaultdict[tuple[int, tuple[str, Label | None]], list[int]](list)
        for place in chosen[found.cells[chosen] >= 0].tolist():
            for value in tables.where(tables.group[tables.stratum[found.cells[place]]]).items():
                parts_of[int(found.pairs[place]), value].append(place)
        wider, is_matched = [], tables.is_matched
        for (pair, value), parts in parts_of.items():
            (strata,) = (is_matched & (tables.true == tables.pair_true[pair])).nonzero()
            strata = strata[np.isin(tables.group[strata], groups_of[value])]
            cells = ranges(tables.starts[strata], tables.starts[strata + 1])
            evidence = CaseCounts.of_cells(tables, cells := cells[tables.pair[cells] == pair])
            is_other = ~np.isin(cells, found.cells[parts])
            excess = (evidence.new_cases - evidence.expected)[is_other].sum()
            excess *= (all_scores[parts] / np.maximum(found.scores[parts], 1)).min()
            noise = math.sqrt(max(evidence.variance[is_other].sum(), 1))
            is_wide = len(strata) == len(parts) > 1 or excess > _RISES_ELSEWHERE * noise
            (score,) = evidence.summed(np.zeros(len(cells), np.intp), 1).scores()
            if is_wide and score > found.scores[parts].max():
                wider.append(_WiderCause(dict([value]), pair, strata, cells, parts, score))
        kept, taken = [], set[int]()
        for cause in sorted(wider, key=lambda x: -x.score):
            if taken.isdisjoint(cause.parts):
                kept.append(cause)
                taken.update(cause.parts)
        return kept

    def _describe_wider(self, causes: list[_WiderCause], z: float) -> Iterator[Rise]:
        if not causes:
            return
        split, tables = self.split, self.split.tables

        def statistic(amounts: Array) -> Array:
            corners = Corners.of(tables, amounts)
            each = (_moved_in_cells(tables, x.cells, corners, amounts) for x in causes)
            return np.stack([x.sum(axis=1) for x in each], axis=1)

        (moved,), sizes = statistic(tables.amounts[None]), split.corners.sizes[0]
        effects = self._effects(np.array([x.pair for x in causes]), moved)
        intervals = self._intervals(effects, moved, self.noise.variance(tables, statistic), z)
        for (where, pair, strata, cells, *_), effect in zip(causes, intervals, strict=True):
            own = tables.stratum[cells]
            rates = tables.amounts[:, cells] / tables.stratum_amounts[:, own]
            yield self._rise(where, pair, effect, rates @ sizes[own] / sizes[strata].sum())

    def _describe(self, place: int, effect: Interval[float]) -> Rise:
        tables = self.split.tables
        cell, pair = self.candidates.cells[place], self.candidates.pairs[place]
        true = tables.pair_true[pair]
        if cell < 0:  # on the average mix, since raw rates could even have fallen
            models = self.split.models
            where, rates = {}, models[:, pair] / models[:, tables.pair_true == true].sum(axis=1)
        else:
            where = tables.where(tables.group[stratum := tables.stratum[cell]])
            rates = tables.amounts[:, cell] / tables.stratum_amounts[:, stratum]
        return self._rise(where, pair, effect, rates)

    def _rise(self, where: Where, pair: int, effect: Interval[float], rates: Array) -> Rise:
        tables, labels = self.split.tables, self.split.measure.labels
        true, pred = labels[tables.pair_true[pair]], [*labels, None][tables.pair_pred[pair]]
        return Rise(where, true, pred, effect, *rates.tolist())
