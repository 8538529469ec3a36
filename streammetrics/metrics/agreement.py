"""Metrics of a whole confusion matrix, from its occupied cells."""

from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array, sum_by
from streammetrics.metrics.rates import Totals, divide, mean

MAX_MATRIX_BYTES = 2 << 30


class Confusion(NamedTuple):
    """Cells among `size` classes. A prediction of `size` is a miss that names no class."""

    size: int
    true: Array
    pred: Array
    amounts: Array  # one per cell, or one row of them per resample

    def totals(self) -> Totals:
        right = (self.true == self.pred).nonzero()[0]
        actual = sum_by(self.true, self.amounts, self.size)
        return Totals(
            sum_by(self.true[right], self.amounts[..., right], self.size),
            actual,
            sum_by(self.pred, self.amounts, self.size + 1)[..., :-1],
            actual.sum(axis=-1, keepdims=True),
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
                f"{MAX_MATRIX_BYTES >> 30} GiB. Pass labels= for a part, or use most_confused()."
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


def balanced_accuracy(confusion: Confusion) -> Array:
    totals = confusion.totals()
    return mean(divide(totals.tp, totals.actual, np.nan))


def _float_totals(confusion: Confusion) -> Totals:
    # Floats, since these metrics multiply counts; one more class takes the nameless misses.
    amounts = confusion.amounts.astype(np.float64, copy=False)
    return Confusion(confusion.size + 1, confusion.true, confusion.pred, amounts).totals()


def _spread(sums: Array) -> Array:
    """The weight of pairs of rows in different classes, as a sum with nothing to cancel."""
    before = np.cumsum(sums, axis=-1)[..., :-1]
    pairs: Array = 2 * (sums[..., 1:] * before).sum(axis=-1)
    return pairs


def mcc(confusion: Confusion) -> Array:
    totals = _float_totals(confusion)
    covariance = (totals.tp * totals.tn - totals.fp * totals.fn).sum(axis=-1)
    scale = np.sqrt(_spread(totals.actual) * _spread(totals.predicted))
    return np.where(totals.total[..., 0] > 0, divide(covariance, scale, 0).clip(-1, 1), np.nan)


def cohen_kappa(confusion: Confusion, weights: str | None = None) -> Array:
    """One minus the cost of the errors over their cost by chance, in time linear in classes."""
    totals = _float_totals(confusion)
    total, size = totals.total[..., 0], confusion.size
    actual, predicted = totals.actual[..., :size], totals.predicted[..., :size]
    distance = np.abs(confusion.true - confusion.pred).astype(np.float64)
    positions = np.arange(size, dtype=np.float64)
    if weights is None:
        costs, worst = np.minimum(distance, 1), 1
        chance = (predicted * (totals.total - actual)).sum(axis=-1)
    elif weights == "linear":
        costs, worst = distance, max(size - 1, 1)
        below_true, below_pred = np.cumsum(actual, axis=-1), np.cumsum(predicted, axis=-1)
        above_true, above_pred = (b[..., -1:] - b for b in (below_true, below_pred))
        chance = (below_true * above_pred + above_true * below_pred).sum(axis=-1)
    else:
        costs, worst = distance**2, max(size - 1, 1) ** 2
        centre = (divide(actual, totals.total, 0) * positions).sum(axis=-1, keepdims=True)
        squares = (positions - centre) ** 2
        chance = predicted.sum(axis=-1) * (actual * squares).sum(axis=-1)
        chance += total * (predicted * squares).sum(axis=-1)
    costs[confusion.pred == size] = worst
    chance = chance + worst * total * totals.predicted[..., size]
    return 1 - divide(total * (confusion.amounts * costs).sum(axis=-1), chance, np.nan)
