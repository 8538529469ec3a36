"""Differences between two models' scores for the same rows, from each row's influence on them.

For ROC AUC this is the paired method of DeLong, DeLong and Clarke-Pearson (1988). It needs only
sums over rows, and so does not depend on their order.
"""

import numpy as np

from streammetrics.arrays import Array, Figure
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.metrics import ranking, scores
from streammetrics.metrics.axes import DENSE
from streammetrics.metrics.rates import divide
from streammetrics.metrics.registry import label_of
from streammetrics.stats import differences
from streammetrics.stats.intervals import Interval, withheld
from streammetrics.stats.subjects import Subject
from streammetrics.stats.variance import LEAST_DOF, Variance

# The table "moments" has these rows. Each holds sums over the data of w² d, w² d² and w⁴ d⁴, where
# w is the weight and d a difference between the models; see `moments`.
LOSSES = ("log-loss", "brier-score")
WEIGHT, ALL_COLUMNS, EACH_COLUMN = range(len(LOSSES), len(LOSSES) + 3)
N_MOMENTS = 4
_FORMULAS = {"roc-auc": ranking.roc_auc, "average-precision": ranking.average_precision}
_STEP = 1e-6


def moments(gaps: Array, weights: Array) -> list[Array]:
    """Return what a row adds to each sum. The first is split by sign, as amounts are positive."""
    scaled = weights * gaps
    return [(weights * scaled).clip(0), (-weights * scaled).clip(0), scaled**2, scaled**4]


def influences(formula: ranking.Formula, sides: Array) -> Array:
    """Return how far one more row moves a figure. `sides` has negatives and positives by bin."""
    step = _STEP * (sides.sum(axis=1).min() or 1)
    moved = sides + step * np.eye(sides.size).reshape(-1, *sides.shape)
    values = formula(moved[:, 0], moved[:, 1], DENSE) - formula(sides[0], sides[1], DENSE)
    return np.asarray(values.reshape(sides.shape) / step)


def covers(subject: Subject) -> bool:
    """Whether the joint counts of scores give this metric's interval."""
    name = subject.name
    return name.metric in LOSSES or (name.metric in _FORMULAS and name.average != "micro")


def difference(joint: Counts[Kind], old: Subject, new: Subject, z: float) -> Interval[Figure]:
    """Return new minus old, for a metric that this module `covers`."""
    gap = np.asarray(new.value(new.counts) - old.value(old.counts))
    cells, sums = joint.cells("moments"), np.zeros((EACH_COLUMN + 1, N_MOMENTS))
    np.add.at(sums, cells.coords[1:], cells.amounts)
    if np.isnan(gap):
        return withheld(gap, "A class has no rows, or the scores do not give this figure.")
    if new.name.metric in LOSSES:
        squares, fourth_powers = _of_loss(joint, sums, LOSSES.index(new.name.metric), float(gap))
    else:
        squares, fourth_powers = _of_ranking(joint, sums, new)
    if not np.isfinite(squares):
        return withheld(gap, "A class has only one row, which cannot show how scores vary.")
    even = divide(np.square(squares), np.asarray(fourth_powers), np.inf)
    dof = np.minimum(3 * even - 2, max(joint.n_samples() - 1, 1))
    # Where a few rows make most of the variance, samples often lack one of them. So one is added.
    spread = Variance(squares * (1 + 1 / even), np.maximum(dof, LEAST_DOF))
    return differences.plus_or_minus(gap, spread.margin(z))


def _of_loss(joint: Counts[Kind], sums: Array, row: int, gap: float) -> tuple[float, float]:
    """Return the sums of the squares and of the fourth powers of the rows' influences."""
    total, n = float(joint.cells("counts").amounts.sum()), joint.n_samples()
    above, below, squares, fourth_powers = sums[row]
    centred = max(squares - 2 * gap * (above - below) + gap**2 * sums[WEIGHT, 2], 0)
    variance = centred / total**2 * (n / (n - 1) if n > 1 else np.nan)
    return variance, float(variance**2 * divide(fourth_powers, squares**2, 0))


def _of_ranking(joint: Counts[Kind], sums: Array, new: Subject) -> tuple[float, float]:
    counts, name = new.counts, new.name
    columns = scores.averaged_columns(counts)
    if name.label is not None:
        columns = [scores.column_of(counts, label_of(counts, name.label))]
    cells, of_squares = joint.cells("bin pairs"), joint.cells("squared weights")
    found = np.zeros((len(columns), 3))
    for row, column in zip(found, columns, strict=True):
        mine, size = cells.take(cells.coords[1] == column), max(map(np.max, cells.coords[3:])) + 1
        squared = of_squares.take(of_squares.coords[1] == column) if len(of_squares.rows) else mine
        (_, _, sides, *bins), (_, _, own_sides, *own_bins) = mine.coords, squared.coords
        by_side = np.zeros((2, len(own_sides)))  # of each cell, if its rows were of either class
        for sign, places, own in zip((-1, 1), bins, own_bins, strict=True):
            amounts = np.bincount(sides * size + places, mine.amounts, 2 * size).reshape(2, size)
            by_side += sign * influences(_FORMULAS[name.metric], amounts)[:, own]
        n = np.bincount(sides, mine.rows, 2)
        gaps, swapped = (np.choose(x, by_side) for x in (own_sides, 1 - own_sides))
        parts = squared.amounts * gaps**2 * divide(n, n - 1, np.nan)[own_sides]
        # A sample often lacks a row that ranks among the other class, so each class gets one.
        weights = divide(np.bincount(own_sides, squared.amounts, 2), n, 0)[1 - own_sides]
        unseen = (weights * swapped**2 * squared.rows / n[own_sides]).sum()
        row[:] = parts.sum() + unseen, (parts**2 / squared.rows).sum(), amounts[1].sum()
    squares, fourth_powers, positives = found.T
    shares = positives if name.average == "weighted" else np.ones(len(columns))
    shares = shares / shares.sum()
    # Columns vary together. The rows tell by how much for ROC AUC, and else it is at most double.
    overlap = 1.0 if len(columns) == 1 else 2.0
    if len(columns) > 1 and name.metric == "roc-auc":
        overlap = float(divide(sums[ALL_COLUMNS, 2], sums[EACH_COLUMN, 2], 2))
    return overlap * (shares**2 @ squares), overlap**2 * (shares**4 @ fourth_powers)
