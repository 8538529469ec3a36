"""The strata of an audit, in each of which the labelled rows stand for all rows.

Rows are divided by predicted class, then by group, then by whether the judge agrees, and last by
the judge's label. This is post-stratification (Holt and Smith, 1979). With two classes it is
prediction-powered inference with the best weight for the judge (Angelopoulos and others, 2023).
With more, no count turns negative, and the judge's label is never taken for the truth.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array, sum_by
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.core.slicing import where
from streammetrics.kernels.numbering import number_rows
from streammetrics.kernels.table import Cells
from streammetrics.metrics.rates import divide
from streammetrics.stats.variance import g_test

# A part stands alone if a fair sample gives it this many labels, and so seldom none.
_LEAST_EXPECTED = 4
# Tails are bounded as Chernoff did, so chance alone passes a test about once in 2,000 times.
_RISK = 0.01
_TOLERATED_RATIO = 1.05  # of two shares. It moves a recall by 0.012 at most.


def is_biased_sample(n_predictions: Array, n_truths: Array, risk: float = _RISK) -> bool:
    """Whether the share of rows with a truth differs by predicted class, by more than a trace.

    Both arrays have an entry for each predicted class. The difference must be beyond chance.
    """
    parts = np.zeros(len(n_predictions), np.intp)
    return bool(biased_parts(parts, n_predictions, n_truths, risk).any())


def biased_parts(parts: Array, n_predictions: Array, n_truths: Array, risk: float = _RISK) -> Array:
    """Return the same for each entry, of the part that it belongs to.

    Part 0 stands for all rows and has `risk` to itself. The others are groups, which share it.
    """
    rows, is_group = np.asarray(n_predictions, float), np.minimum(parts, 1)
    n_tests = np.bincount(is_group, rows > 0)[is_group] * _RISK / risk
    return _is_uneven(parts, rows, np.minimum(n_truths, rows), n_tests)


def weights_as_rows(parts: Array, n_truths: Array, weights: Array) -> Array:
    """Scale the weights of labelled rows, so that those of each part add up to their number."""
    scale = divide(np.bincount(parts, n_truths), np.bincount(parts, weights), 0)
    scaled: Array = weights * scale[parts]
    return scaled


def uneven_column(counts: Counts[Kind], ignored: Collection[str] = ()) -> str | None:
    """Return a column of an audit's slices whose values were labelled at different rates."""
    keys = counts.groups.contents("groups").tolist() if counts.columns else []
    for column in (name for name in counts.columns if name not in ignored):
        slots = np.flatnonzero([[*where(key)] == [column] for key in keys]) + 1
        if _goes_by_group(counts.by_slice(), slots):
            return column
    return None


def _goes_by_group(counts: Counts[Kind], slots: Array) -> bool:
    """Whether these groups of an audit were labelled at rates that differ within some class."""
    every, some = (
        cells.take(np.isin(cells.coords[0], slots))
        for cells in map(counts.cells, ("counts", "labelled"))
    )
    slots, pred = (np.append(every.coords[axis], some.coords[axis]) for axis in (0, 1))
    parts, first = number_rows(slots, pred)
    rows, labelled = (
        np.bincount(numbers, cells.rows, len(first))
        for numbers, cells in zip(np.split(parts, [len(every.rows)]), (every, some), strict=True)
    )
    return bool(_is_uneven(pred[first], rows, labelled, len(first)).any())


def _is_uneven(parents: Array, rows: Array, labelled: Array, n_tests: Array | float) -> Array:
    """Return for each part whether it and its siblings are labelled at rates that truly differ.

    `n_tests` is the number of parts that share the risk with it.
    """

    def of_parent(values: Array) -> Array:
        return np.bincount(parents, values)[parents]

    all_rows, all_labelled = of_parent(rows), of_parent(labelled)
    own = divide(labelled, rows, np.nan)
    others = divide(all_labelled - labelled, all_rows - rows, np.nan)
    matters = np.maximum(own, others) > _TOLERATED_RATIO * np.minimum(own, others)
    surprise = np.maximum(
        g_test(labelled, rows, all_labelled, all_rows),
        g_test(rows - labelled, rows, all_rows - all_labelled, all_rows),
    )
    cutoff = np.sqrt(2 * np.log(2 * np.maximum(n_tests, 1) / _RISK))
    stands_out = matters & (surprise > cutoff)
    # Many parts can differ with none standing out. Pearson's sum is normal in its cube root.
    share = divide(all_labelled, all_rows, 0)
    spread = rows * share * (1 - share)
    is_large = spread >= 5
    squares = divide(np.square(labelled - rows * share), spread, 0) * is_large * matters
    dof = np.maximum(of_parent(is_large), 1)
    z = (np.cbrt(of_parent(squares) / dof) - 1 + 2 / (9 * dof)) * np.sqrt(4.5 * dof)
    uneven: Array = (of_parent(stands_out) > 0) | (z > cutoff)
    return uneven


class _Splitter:
    """Divides entries, which are cells of all rows and of labelled rows, into ever finer strata."""

    def __init__(self, slots: Array, pred: Array, rows: Array, labelled: Array) -> None:
        """Begin with a stratum for each slot and predicted class. No slot affects another."""
        self.strata, _ = number_rows(slots, pred)
        self._slots, self._rows, self._labelled = slots, rows, labelled

    def split(self, key: Array, is_forced: Array | bool = False) -> None:
        """Divide each stratum by a key, as far as its labels allow.

        A part that is too small stays with others. Where the labels were not spread evenly, no
        part can stand for another, and so all stand alone.
        """
        parts, first = number_rows(self.strata, key)
        parents = self.strata[first]
        if len(first) == (n_parents := int(parents.max(initial=-1)) + 1):
            return
        rows, labelled = (np.bincount(parts, x) for x in (self._rows, self._labelled))
        rate = divide(np.bincount(parents, labelled), np.bincount(parents, rows), 0)[parents]
        is_alone = (rows * rate >= _LEAST_EXPECTED) & (labelled > 0)
        # If the rest would be too small as well, the smallest of the others join it.
        expected, found = (
            np.bincount(parents, x * ~is_alone)[parents] for x in (rows * rate, labelled)
        )
        smallest = np.full(n_parents, np.inf)
        np.minimum.at(smallest, parents[is_alone], rows[is_alone])
        has_rest = np.bincount(parents, ~is_alone)[parents] > 0
        is_thin = has_rest & ((expected < _LEAST_EXPECTED) | (found == 0))
        is_alone &= ~(is_thin & (rows == smallest[parents]))
        slots = self._slots[first]
        is_alone |= _is_uneven(parents, rows, labelled, np.bincount(slots)[slots])
        self.strata, _ = number_rows(self.strata, np.where(is_alone[parts] | is_forced, key + 1, 0))

    def favours(self, key: Array) -> Array:
        """Return for each entry whether the labels of its slot go by a key, in all strata together.

        This is the test of Cochran, Mantel and Haenszel. It finds what no stratum alone shows.
        """
        surprising = np.zeros(len(key), bool)
        rows, labelled = (np.bincount(self.strata, x) for x in (self._rows, self._labelled))
        owners = np.zeros(len(rows), np.intp)
        owners[self.strata] = self._slots
        for value in np.unique(key)[1:].tolist():
            own_rows, own = (
                np.bincount(self.strata, x * (key == value)) for x in (self._rows, self._labelled)
            )
            share, rate = divide(own_rows, rows, 0), divide(labelled, rows, 0)
            excess = np.bincount(owners, own - labelled * share)
            spread = np.bincount(owners, labelled * share * (1 - share) * (1 - rate))
            surprising |= (np.abs(excess) > 4 * np.sqrt(spread) + 2)[self._slots]
        return surprising


class Strata(NamedTuple):
    """The first five arrays have an entry per stratum, and the others one per labelled cell."""

    slot: Array  # of its group, or 0 if groups are pooled
    pred: Array  # the code of its predicted class
    rows: Array
    amount: Array  # the weight of those rows
    n_labelled: Array
    stratum: Array
    true: Array
    found: Array  # the labelled rows of this stratum and truth
    scaled: Array  # the weight of all rows that they stand for

    @classmethod
    def of(cls, counts: Counts[Kind], by_group: bool = False) -> "Strata":
        """With `by_group`, each group is estimated from its own labels alone."""
        every, some = counts.cells("counts"), counts.cells("labelled")
        some = some.take(some.amounts > 0)
        slots, pred, judge, has_judge, source = (
            np.concatenate(axes).astype(np.int64)
            for axes in zip(every.coords, some.coords, strict=False)
        )
        n_every, parts = len(every.rows), slots * by_group
        rows, labelled = np.zeros((2, len(slots)))
        rows[:n_every], labelled[n_every:] = every.rows, some.rows
        splitter = _Splitter(parts, pred, rows, labelled)
        splitter.split(number_rows(slots, source)[0])
        if has_judge.any():
            verdict = has_judge + (judge != pred)  # none, agrees or disagrees
            splitter.split(verdict, splitter.favours(verdict))
            splitter.split(np.where(verdict == 2, judge + 2, verdict))
        strata, first = number_rows(splitter.strata)
        of_every, of_some, size = strata[:n_every], strata[n_every:], len(first)
        amount = sum_by(of_every, 1.0 * every.amounts, size)
        cells, one = number_rows(of_some, true := some.coords[-1])
        found, weight = (sum_by(cells, x, len(one)) for x in (some.rows, 1.0 * some.amounts))
        stratum = of_some[one]
        scale = divide(amount, sum_by(stratum, weight, size), 0)
        return cls(
            parts[first],
            pred[first],
            sum_by(of_every, every.rows, size),
            amount,
            sum_by(stratum, found, size),
            stratum,
            true[one],
            found,
            weight * scale[stratum],
        )

    @property
    def is_unknown(self) -> Array:
        """Which strata have rows, and no label to tell their truth."""
        unknown: Array = (self.n_labelled == 0) & (self.amount > 0)
        return unknown

    def confusion(self) -> Cells:
        """Return the estimated cells by slot, truth and prediction, with their labelled rows.

        Where a predicted class has an unknown stratum, the weight on the diagonal is NaN.
        """
        (unknown,) = self.is_unknown.nonzero()
        strata = np.append(self.stratum, unknown)
        coords = self.slot[strata], np.append(self.true, self.pred[unknown]), self.pred[strata]
        rows = np.pad(self.found, (0, len(unknown)))
        weights = np.pad(self.scaled, (0, len(unknown)), constant_values=np.nan)
        cells, first = number_rows(*coords)
        rows, weights = (sum_by(cells, x, len(first)) for x in (rows, weights))
        return Cells(tuple(axis[first].astype(np.int32) for axis in coords), rows, weights)
