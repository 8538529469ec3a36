"""How much any figure of two tables varies, from how far it moves as the tables are perturbed.

Rows that were counted by bucket get the jackknife. Independent rows get a wild bootstrap, in which
each cell moves up or down by a fraction of its standard error. Neither empties a cell, so every
draw has the groups and the classes of the counts themselves.
"""

import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from streammetrics.advice import Advice, advise
from streammetrics.arrays import Array, sum_by
from streammetrics.core import layers
from streammetrics.kernels.buckets import N_BUCKETS
from streammetrics.kernels.numbering import Numbering
from streammetrics.kernels.table import Cells
from streammetrics.metrics.rates import divide
from streammetrics.metrics.totals import has_weights
from streammetrics.stats import jackknife
from streammetrics.stats.attribution.tables import Reader, Tables
from streammetrics.stats.intervals import blocks
from streammetrics.stats.variance import Variance

_STEP = 0.1  # of a cell's standard error
_LEFT_OUT = 0.9  # the share of a bucket that the jackknife takes away, as in Fay's method
_FEWEST_DRAWS, _MOST_DRAWS = 24, 160
_MOST_UNITS = 512
_DRAWN_VALUES = 1 << 21  # in all draws together, as far as those limits allow
_WEIGHTED = advise(
    "Sums of weights do not say how much evidence there is. Count the rows with {}.",
    Advice("cluster=True", "--confidence or --cluster"),
)

Statistic = Callable[[Array], Array]  # from amounts by draw, side and cell, to figures by draw


class _Rows(NamedTuple):
    """Independent rows, in units that move as one."""

    errors: Array  # the standard error of each unit
    # If both sides are the same rows, a unit is a joint cell, and these are its cell on each side.
    # Otherwise it is one side's cell.
    cells: Array | None = None

    def variance(self, tables: Tables, statistic: Statistic, estimate: Array) -> Variance:
        n_cells, n_units = tables.amounts.shape[1], self.errors.size
        size = max(n_cells, 8 * len(tables.pair_true))
        n_draws = int(np.clip(_DRAWN_VALUES // size, _FEWEST_DRAWS, _MOST_DRAWS))
        # If the units are few, each moves alone, and nothing is random.
        is_exact = n_units <= min(_DRAWN_VALUES // size, _MOST_UNITS)
        # The seed follows the counts, so that like tables do not all err alike.
        random = np.random.default_rng(zlib.crc32(self.errors.tobytes()))
        squares, steps = np.zeros(len(estimate)), _STEP * self.errors
        for block in _blocks(n_units if is_exact else n_draws, tables):
            if is_exact:
                signs: Array = np.eye(len(block), n_units, block.start)
            else:
                bits = np.frombuffer(random.bytes(len(block) * n_units // 8 + 1), np.uint8)
                signs = np.unpackbits(bits, count=len(block) * n_units).view(np.int8) * 2 - 1
            moves = signs.reshape(len(block), *steps.shape) * steps
            if self.cells is not None:
                moves = np.stack([sum_by(cells, moves, n_cells) for cells in self.cells], axis=1)
            moves += tables.amounts
            squares += np.square(statistic(moves) - estimate).sum(axis=0)
        n_terms, dof = (1, np.inf) if is_exact else (n_draws, n_draws)
        return Variance(squares / n_terms / _STEP**2, np.full(len(estimate), dof))


class _Buckets(NamedTuple):
    """Rows in buckets. Both sides share a bucket if it holds the same IDs."""

    buckets: Array  # of each entry, numbered from 0
    places: Array  # among the cells of the old side, followed by those of the new
    amounts: Array

    def variance(self, tables: Tables, statistic: Statistic, estimate: Array) -> Variance:
        shifts, size = [], tables.amounts.size
        order = np.argsort(self.buckets.astype(np.uint8), kind="stable")
        ends = self.buckets[order].searchsorted(np.arange(self.buckets.max() + 2))
        for block in _blocks(len(ends) - 1, tables):
            mine = order[ends[block.start] : ends[block.stop]]
            places = (self.buckets[mine] - block.start) * size + self.places[mine]
            moves = np.bincount(places, -_LEFT_OUT * self.amounts[mine], len(block) * size)
            moves = moves.reshape(len(block), 2, -1)
            moves += tables.amounts
            shifts.append((statistic(moves) - estimate) / _LEFT_OUT)
        return Variance.of_jackknife(np.concatenate(shifts))


def _blocks(n_draws: int, tables: Tables) -> list[range]:
    return blocks(n_draws, tables.amounts.size + 8 * len(tables.pair_true))


def added(*spreads: Variance) -> Variance:
    """Return the variance of a sum of independent terms, with Satterthwaite's dof."""
    total = np.asarray(sum(x.variance for x in spreads))
    doubt = np.asarray(sum(np.square(divide(x.variance, total, 0)) / x.dof for x in spreads))
    return Variance(total, np.minimum(divide(1.0, doubt, np.inf), 1e6))


class Noise(NamedTuple):
    """The independent sources of noise in two tables, or the reason why they are not known."""

    sources: Sequence[_Rows | _Buckets]
    is_paired: bool = False  # whether both sides are the same rows
    reason: str = ""

    @property
    def is_of_independent_rows(self) -> bool:
        return not self.is_paired and all(isinstance(x, _Rows) for x in self.sources)

    @classmethod
    def of(
        cls, tables: Tables, readers: Sequence[Reader], joint: Reader | None, same_rows: bool
    ) -> "Noise":
        sides = [reader.counts for reader in readers]
        is_plain = [not (has_weights(x) or x.has_cluster_ids()) for x in sides]
        if joint is not None and all(is_plain):
            return cls([_joint_rows(tables, joint.cells(tables.grouping))], is_paired=True)
        by_bucket = [
            x.is_clustered and (same_rows or not plain)
            for x, plain in zip(sides, is_plain, strict=True)
        ]
        entries = {}
        for side, counts in enumerate(sides):
            if by_bucket[side]:
                if reason := jackknife.reason_to_withhold(counts):
                    return cls([], same_rows, reason)
                entries[side] = readers[side].cells(tables.grouping, by_bucket=True)
            elif has_weights(counts):
                return cls([], same_rows, str(_WEIGHTED))
        sources: list[_Rows | _Buckets] = []
        if not all(by_bucket):
            errors = np.sqrt(tables.rows * _bessel(tables)[:, tables.stratum])
            sources.append(_Rows(errors * ~np.array(by_bucket)[:, None]))
        if not entries:
            return cls(sources)
        buckets, is_paired = _in_buckets(tables, entries, same_rows)
        return cls([*sources, buckets], is_paired)

    def variance(self, tables: Tables, statistic: Statistic) -> Variance:
        estimate = statistic(tables.amounts[None])[0]
        found = added(*(x.variance(tables, statistic, estimate) for x in self.sources))
        return found.with_least_dof()


def _bessel(tables: Tables) -> Array:
    """Return n / (n - 1) for each side and stratum, whose few rows understate how they vary."""
    rows = np.maximum(tables.stratum_rows, 2)
    return np.asarray(rows / (rows - 1))


def _joint_rows(tables: Tables, joint: Cells) -> _Rows:
    _, groups, true, *predictions = joint.coords
    old, new = (tables.find_cells(groups, true, pred) for pred in predictions)
    n_cells = len(tables.pair)
    units = Numbering(old * n_cells + new, n_cells**2)
    errors = np.sqrt(
        np.bincount(units.places, joint.rows * _bessel(tables)[0, tables.stratum[old]])
    )
    return _Rows(errors, np.array(np.divmod(units.keys, n_cells)))


def _in_buckets(
    tables: Tables, entries: dict[int, Cells], same_rows: bool
) -> tuple[_Buckets, bool]:
    """Return the buckets, and whether the two sides have the same rows in each of them."""
    parts, rows = [], []
    for side, cells in entries.items():
        buckets, found = cells.coords[0], tables.find_cells(*cells.coords[1:])
        if side and not same_rows:  # rows without IDs were dealt into buckets by each side alone
            buckets = buckets + N_BUCKETS * (buckets >= N_BUCKETS)
        parts.append((buckets, side * len(tables.pair) + found, 1.0 * cells.amounts))
        rows.append(np.bincount(buckets, cells.rows, layers.STRIDE + N_BUCKETS))
    buckets, places, amounts = map(np.concatenate, zip(*parts, strict=True))
    is_paired = len(rows) == 2 and np.array_equal(rows[0], rows[1])
    return _Buckets(Numbering(buckets, len(rows[0])).places, places, amounts), is_paired
