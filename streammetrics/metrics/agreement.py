"""Metrics of a whole confusion matrix, from its occupied cells."""

from typing import NamedTuple

import numpy as np

from streammetrics.advice import Advice
from streammetrics.arrays import Array, sum_by
from streammetrics.metrics.axes import DENSE, Axis
from streammetrics.metrics.rates import Totals, divide, mean, unless_unknown

MAX_MATRIX_BYTES = 2 << 30
_SEE_A_PART = Advice("Pass labels= for a part, or use most_confused().", "Use --confused.")


class Confusion(NamedTuple):
    """Cells among `size` classes. A prediction of `size` is a miss that names no class."""

    size: int
    true: Array
    pred: Array
    amounts: Array  # one per cell, or one row of them per resample

    def totals(self, axis: Axis = DENSE) -> Totals:
        right = (self.true == self.pred).nonzero()[0]
        actual = sum_by(self.true, self.amounts, self.size)
        return Totals(
            sum_by(self.true[right], self.amounts[..., right], self.size),
            actual,
            sum_by(self.pred, self.amounts, self.size + 1)[..., :-1],
            axis.expand(axis.sum(actual)),
        )

    def take(self, which: Array) -> "Confusion":
        return Confusion(self.size, self.true[which], self.pred[which], self.amounts[which])

    def among(self, places: Array) -> "Confusion":
        """The cells whose two classes are both listed, renumbered. Place -1 has no cells."""
        position = np.full(self.size + 2, -1)
        position[places] = np.arange(len(places))
        true, pred = position[self.true], position[self.pred]
        kept = (true >= 0) & (pred >= 0)
        return Confusion(len(places), true[kept], pred[kept], self.amounts[kept])

    def dense(self, normalize: str | None = None) -> Array:
        if (needed := 8 * self.size**2) > MAX_MATRIX_BYTES:
            raise ValueError(
                f"A matrix of {self.size:,} classes needs {needed / 2**30:,.1f} GiB; the limit is "
                f"{MAX_MATRIX_BYTES >> 30} GiB. {_SEE_A_PART}"
            )
        _, true, pred, amounts = self.take(self.pred < self.size)
        if normalize is not None:
            axis = {"true": true, "pred": pred, "all": np.zeros_like(true)}[normalize]
            amounts = divide(amounts, sum_by(axis, amounts, self.size)[axis], 0)
        matrix = np.zeros((self.size, self.size), amounts.dtype)
        matrix[true, pred] = amounts
        return matrix

    def worst(self, n: int) -> "Confusion":
        """The `n` largest cells off the diagonal; of equal ones, the first in label order."""
        wrong = (self.true != self.pred) & (self.pred < self.size) & (self.amounts > 0)
        if 0 < n < wrong.sum():
            wrong &= self.amounts >= np.partition(self.amounts[wrong], -n)[-n]
        top = self.take(wrong)
        return top.take(np.lexsort((top.pred, top.true, -top.amounts))[:n])


def accuracy(confusion: Confusion) -> Array:
    right = confusion.amounts[..., confusion.true == confusion.pred]
    return divide(right.sum(axis=-1), confusion.amounts.sum(axis=-1), np.nan)


def balanced_accuracy(confusion: Confusion, axis: Axis = DENSE) -> Array:
    totals = confusion.totals(axis)
    recalls = divide(totals.tp, totals.actual, np.nan)
    return unless_unknown(mean(recalls, None, axis), axis, totals.actual)


def _float_totals(confusion: Confusion, axis: Axis) -> tuple[Totals, Array, Array]:
    """Return the totals, the weight of all rows, and that of the misses that name no class.

    They are floats, since the metrics below multiply counts.
    """
    confusion = confusion._replace(amounts=confusion.amounts.astype(np.float64, copy=False))
    totals, (misses,) = confusion.totals(axis), (confusion.pred == confusion.size).nonzero()
    nameless = axis.take(confusion.true[misses]).sum(confusion.amounts[..., misses])
    return totals, axis.sum(totals.actual), nameless


def _pairs_apart(sums: Array, axis: Axis) -> Array:
    """The weight of pairs of rows in different classes, as a sum with nothing to cancel."""
    before = np.roll(axis.cumsum(sums), 1, axis=-1) * ~axis.firsts(sums.shape[-1])
    pairs: Array = 2 * axis.sum(sums * before)
    return pairs


def mcc(confusion: Confusion, axis: Axis = DENSE) -> Array:
    totals, total, nameless = _float_totals(confusion, axis)
    covariance = axis.sum(totals.tp * totals.tn - totals.fp * totals.fn)
    predicted = _pairs_apart(totals.predicted, axis) + 2 * nameless * axis.sum(totals.predicted)
    scale = np.sqrt(_pairs_apart(totals.actual, axis) * predicted)
    return np.where(total > 0, divide(covariance, scale, 0).clip(-1, 1), np.nan)


def cohen_kappa(confusion: Confusion, weights: str | None = None, axis: Axis = DENSE) -> Array:
    """One minus the cost of the errors over their cost by chance, in time linear in classes."""
    totals, total, nameless = _float_totals(confusion, axis)
    actual, predicted, size = totals.actual, totals.predicted, confusion.size
    (named,), positions = (confusion.pred < size).nonzero(), axis.positions(size)
    true, pred = confusion.true[named], confusion.pred[named]
    distance, farthest = np.abs(positions[true] - positions[pred]), axis.length(size) - 1.0
    if weights is None:
        costs, worst = np.minimum(distance, 1), np.ones(())
        chance = axis.sum(predicted * (totals.total - actual))
    elif weights == "linear":
        costs, worst = distance, np.maximum(farthest, 1)
        below_true, below_pred = axis.cumsum(actual), axis.cumsum(predicted)
        above_true, above_pred = (axis.last(x) - x for x in (below_true, below_pred))
        steps = np.diff(positions, append=0)  # after a part's last class, nothing lies above
        chance = axis.sum(steps * (below_true * above_pred + above_true * below_pred))
    else:
        costs, worst = distance**2, np.maximum(farthest, 1) ** 2
        centre = axis.expand(axis.sum(divide(actual, totals.total, 0) * positions))
        squares = (positions - centre) ** 2
        chance = axis.sum(predicted) * axis.sum(actual * squares)
        chance = chance + total * axis.sum(predicted * squares)
    # A miss that names no class costs as much as the worst one that does.
    errors = axis.take(true).sum(confusion.amounts[..., named] * costs) + worst * nameless
    return 1 - divide(total * errors, chance + worst * total * nameless, np.nan)
