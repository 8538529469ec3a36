"""Per-class rates and their averages. Classes run along the last axis of every array."""

import math
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array
from streammetrics.metrics.axes import DENSE, Axis, Ragged

RATES = ("precision", "recall", "f1", "fbeta", "jaccard", "specificity")


def _less(whole: Array, part: Array) -> Array:
    rest: Array = np.maximum(whole - part, 0)  # weighted sums can round below zero
    return rest


class Totals(NamedTuple):
    """Each class's true positives, true rows and predictions, which are all that a rate needs."""

    tp: Array
    actual: Array
    predicted: Array
    total: Array  # of all rows, with a last axis of length 1

    @property
    def fn(self) -> Array:
        return _less(self.actual, self.tp)

    @property
    def fp(self) -> Array:
        return _less(self.predicted, self.tp)

    @property
    def negatives(self) -> Array:
        return _less(self.total, self.actual)

    @property
    def tn(self) -> Array:
        return _less(self.negatives, self.fp)

    def matrices(self) -> Array:
        """[[TN, FP], [FN, TP]] for each class."""
        return np.stack([self.tn, self.fp, self.fn, self.tp], axis=1).reshape(-1, 2, 2)

    def select(self, places: Array | slice) -> "Totals":
        """Some of the classes, or for a slice all. Place -1 is a class with no rows."""
        if isinstance(places, slice):
            return self
        vectors = [np.concatenate([v, np.zeros_like(self.total)], axis=-1) for v in self[:3]]
        tp, actual, predicted = (v[..., places] for v in vectors)
        return Totals(tp, actual, predicted, self.total)


def fraction(name: str, totals: Totals, beta: float = 1.0) -> tuple[Array, Array]:
    """The numerator and denominator of a rate. Both are sums, so the micro average adds them."""
    (tp, actual, predicted, _), name = totals, name.replace("-", "_")
    if name == "precision" or (name == "fbeta" and beta == 0):
        return tp, predicted
    if name == "recall" or (name == "fbeta" and beta == np.inf):
        return tp, actual
    if name == "jaccard":
        # The sum may wrap past 2^63. The union cannot, so subtracting wraps it back.
        return tp, actual + predicted - tp
    if name == "selection_rate":
        return predicted, np.broadcast_to(totals.total, predicted.shape)
    if name == "false_positive_rate":
        return totals.fp, totals.negatives
    if name == "false_negative_rate":
        return totals.fn, actual
    if name == "npv":
        return totals.tn, totals.tn + totals.fn
    if name == "specificity":
        return totals.tn, totals.negatives
    if beta == 1:
        return 2.0 * tp, np.add(actual, predicted, dtype=float)  # twice the rows can pass 2^63
    return (1 + beta**2) * tp, beta**2 * actual + predicted


def divide(numerator: Array | float, denominator: Array, fill: float) -> Array:
    if isinstance(denominator, np.ndarray) and np.count_nonzero(denominator) == denominator.size:
        return numerator / denominator
    shares = np.full(np.broadcast(numerator, denominator).shape, fill, np.float64)
    np.divide(numerator, denominator, out=shares, where=denominator != 0)
    return shares


def pooled(numerator: Array, denominator: Array, axis: Axis = DENSE) -> tuple[Array, Array]:
    """The fraction behind a micro average. In floats: classes times rows can pass 2^63."""
    return axis.sum(1.0 * numerator), axis.sum(1.0 * denominator)


def mean(values: Array, weights: Array | None = None, axis: Axis = DENSE) -> Array:
    """The mean of the values that are not NaN; unweighted where their weights are all zero."""
    counted = ~np.isnan(values)
    known = np.where(counted, values, 0)
    plain = divide(axis.sum(known), axis.sum(counted), np.nan)
    if weights is None:
        return plain
    mass = axis.sum(1.0 * weights * counted)
    return np.where(mass > 0, divide(axis.sum(known * weights), mass, np.nan), plain)


def rate(
    name: str,
    totals: Totals,
    average: str | None,
    fill: float,
    beta: float = 1.0,
    axis: Axis = DENSE,
) -> Array:
    """A rate per class, or its micro, macro or weighted average. `fill` stands in for 0/0."""
    parts = fraction(name, totals, beta)
    if average == "micro":
        return divide(*pooled(*parts, axis), fill)
    values = divide(*parts, fill)
    if average is None:
        return values
    if average == "macro" and axis is DENSE and values.size and not math.isnan(fill):
        macro: Array = np.add.reduce(values, -1) / values.shape[-1]
        return macro
    weights = totals.actual if average == "weighted" else None
    return unless_unknown(mean(values, weights, axis), axis, *parts, weights)


def unless_unknown(means: Array, axis: Axis, *totals: Array | None) -> Array:
    """Make a mean NaN where a total behind it is. Unlike a rate of 0/0, that is not left out."""
    for amounts in totals:
        if amounts is not None and amounts.dtype.kind == "f" and np.isnan(amounts).any():
            means = means + 0 * axis.sum(amounts)
    return means


def by_part(
    totals: Totals, parts: Array, weights: Array, n_classes: int | None
) -> tuple[Totals, Ragged]:
    """Prepare the totals of pairs of a part and a class for averages within each part.

    `weights` has each part's total. With `n_classes`, every part has that many classes, and one
    empty entry stands for all of those that it never saw.
    """
    n_parts = len(weights)
    if n_classes is None:
        return totals._replace(total=weights[parts]), Ragged(parts, n_parts)
    n_unseen = n_classes - np.bincount(parts, minlength=n_parts)
    parts, repeats = np.append(parts, np.arange(n_parts)), np.append(np.ones_like(parts), n_unseen)
    tp, actual, predicted = (np.pad(amounts, (0, n_parts)) for amounts in totals[:3])
    return Totals(tp, actual, predicted, weights[parts]), Ragged(parts, n_parts, repeats)
