"""The intervals of a change and of its parts.

Perturbing the tables shows only how the counted rows vary. Three things lie outside that:

- **Unseen rows.** A sample often has no row of a rare outcome, so each side's variance gains the
  square of the most that one more row could do, as in Agresti and Caffo's interval.
- **Strata that a side lacks by chance.** They count as mix, so the model's part misses their share.
- **Rare classes that a side lacks by chance**, each of which makes a macro average jump.
"""

from collections.abc import Iterator

import numpy as np

from streammetrics.arrays import Array
from streammetrics.metrics.registry import METRICS
from streammetrics.stats.attribution.noise import added
from streammetrics.stats.attribution.split import (
    CHANGE,
    CLASS_MIX,
    GROUP_MIX,
    MODEL,
    Split,
)
from streammetrics.stats.intervals import Interval, around, as_floats, withheld
from streammetrics.stats.variance import Variance

MOST_BY_CHANCE = 0.25  # of the metric, that may rest on strata which a side lacks by chance
_TOO_SPARSE = (
    "Most classes have so few rows in each group that one side often has none, and then a change "
    "of mix cannot be told from one of the model. Count more rows, or use fewer groups."
)
_CHANCE_ROWS = 5  # of so many expected rows, a sample has none once in 150 times
_FEWEST_PROBED = 8
_PROBED_VALUES = 1 << 21


def probes(sizes: Array, named: int) -> Array:
    """Return the true and the predicted places of a hit and a miss of each class.

    `sizes` holds each class's rows. The metric's own class, `named`, comes first unless it is -1,
    and then the smallest classes, in which one row matters most.
    """
    order = np.argsort(sizes, kind="stable")
    largest = [*order[::-1][:2], len(sizes)]
    target = named if named >= 0 else largest[0]
    true = np.append(np.array([named] * (named >= 0), int), order[order != named])
    other = next(x for x in largest if x != target)
    misses = np.stack([true, np.where(true == target, other, target)], axis=1)
    return np.array([np.repeat(true, 2), misses.ravel()])


def _one_row(split: Split, tried: Array, side: int, weight: float) -> float:
    """Return the most that one more row of a class that it has moves a side's figure."""
    tables, measure = split.tables, split.measure
    matrix = split.corners.matrices[0, side, side, side] * split.corners.volumes[0, side]
    has_rows = np.bincount(tables.true, tables.stratum_amounts[side], tables.n_classes) > 0
    tried = tried[:, has_rows[tried[0]]][:, : max(_FEWEST_PROBED, _PROBED_VALUES // len(matrix))]
    matrices = np.tile(matrix, (tried.shape[1], 1))
    matrices[np.arange(len(matrices)), tables.find_pairs(*tried)] += weight
    values = measure.among(measure.classes_in(matrix, side))(matrices)
    return float(np.nan_to_num(np.abs(values - split.values[side, side, side])).max(initial=0))


def _is_chance(rows: Array, totals: Array) -> Array:
    """Whether one side has none of some rows, but would be expected to have only a few."""
    expected = rows.sum(axis=0) * np.where(
        rows[0] > 0, totals[1] / totals[0], totals[0] / totals[1]
    )
    is_few = (expected < _CHANCE_ROWS) | (rows.sum(axis=0) < _CHANCE_ROWS)
    return np.asarray(((rows[0] > 0) != (rows[1] > 0)) & is_few)


def share_by_chance(split: Split, tried: Array) -> float:
    """Return how much of the metric rests on the strata that a side may lack by chance."""
    tables = split.tables
    is_chance = _is_chance(tables.stratum_rows, tables.rows.sum(axis=1))
    if not is_chance.any():
        return 0.0
    sizes, matrix = split.corners.sizes[0], split.models.mean(axis=0)
    true, pred = tried[:, 1::2]
    # Add a few errors to those strata, and then to all, and compare what that does.
    matrices = np.tile(matrix, (3, 1))
    for row, amounts in enumerate((sizes * is_chance, sizes), 1):
        by_class = np.bincount(tables.true, amounts, tables.n_classes)
        matrices[row, tables.find_pairs(true, pred)] += by_class[true] * split.volume / 100
    now, some, every = split.measure.among(split.measure.classes_in(matrix))(matrices)
    if abs(every - now) > split.rounding:
        return min(abs(float((some - now) / (every - now))), 1.0)
    return float(sizes[is_chance].sum())


def _jumps(split: Split) -> Array:
    """Return how far each part moves if both sides have the rare classes that only one has."""
    tables, size = split.tables, split.tables.n_classes + 1
    rows = np.array(
        [
            np.bincount(tables.true, of_strata, size) + np.bincount(tables.pred, of_cells, size)
            for of_strata, of_cells in zip(tables.stratum_rows, tables.rows, strict=True)
        ]
    )
    is_rare = _is_chance(rows / 2, tables.rows.sum(axis=1))  # a hit is in both sums
    is_rare[-1] = False
    is_odd = is_rare[tables.true[tables.stratum]] | is_rare[tables.pred]
    if not is_odd.any():
        return np.zeros(4)
    totals = tables.amounts.sum(axis=1, keepdims=True)
    shares = (tables.amounts / totals).sum(axis=0)
    shared = Split(split.measure, np.where(is_odd, shares * totals, tables.amounts))
    return np.asarray(np.nan_to_num(shared.parts - split.parts))


def intervals(
    split: Split, spread: Variance, tried: Array, weights: Array, z: Array
) -> Iterator[Interval[float]]:
    """Yield the intervals of the change and of each part. `z` has a quantile for each."""
    parts, tables = split.parts, split.tables
    unseen = sum(_one_row(split, tried, side, weights[side]) ** 2 for side in (0, 1))
    # A mix that is the same on both sides has no part, whatever the model does.
    unseen *= np.array([1, parts[GROUP_MIX] != 0, parts[CLASS_MIX] != 0, 1])
    noise = np.where(spread.variance > (100 * split.rounding) ** 2, spread.variance, 0)
    extra = Variance(np.maximum(unseen, 2 * unseen - noise), np.full(4, np.inf))
    spread = added(spread._replace(variance=noise), extra)
    margins = np.array([spread.margin(quantile)[n] for n, quantile in enumerate(z)])
    jumps, lacking = _jumps(split), share_by_chance(split, tried)
    low, high = parts - margins + np.minimum(jumps, 0), parts + margins + np.maximum(jumps, 0)

    # If the model changed in those strata as it did in the others, its part is larger by this.
    missed = np.array([low[MODEL], high[MODEL]]) * lacking / (1 - min(lacking, MOST_BY_CHANCE))
    down, up = min(missed[0], 0), max(missed[1], 0)
    has_lone_group = (tables.by_group(tables.stratum_rows) == 0).any()
    signs = np.array([0, -1 * has_lone_group, -1, 1])
    low, high = (
        low + np.minimum(signs * down, signs * up),
        high + np.maximum(signs * down, signs * up),
    )
    floor, ceiling = METRICS[split.measure.name.metric].limits
    low, high = (x.clip(floor - ceiling, ceiling - floor) for x in (low, high))
    for part, found in enumerate(map(around, parts, low, high)):
        is_unclear = lacking > MOST_BY_CHANCE and part != CHANGE and bool(signs[part])
        yield as_floats(withheld(parts[part], _TOO_SPARSE) if is_unclear else found)
