"""Metrics of how scores rank rows, from a histogram."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.axes import DENSE, Dense, Runs
from streammetrics.metrics.rates import divide

_ROUNDING = 1e-12


# A metric of the negatives and the positives in bins that run from the highest scores down.
Formula = Callable[[Array, Array, Dense | Runs], Array]


def roc_auc(negatives: Array, positives: Array, axis: Dense | Runs = DENSE) -> Array:
    """The share of pairs of a positive and a negative that are in order. A tie counts half."""
    pairs = axis.sum(positives) * axis.sum(negatives)
    ordered = divide(axis.sum(negatives * (axis.cumsum(positives) - positives)), pairs, np.nan)
    return np.minimum(ordered + divide(axis.sum(negatives * positives), pairs, np.nan) / 2, 1)


def _precisions(negatives: Array, positives: Array, axis: Dense | Runs = DENSE) -> Array:
    tp = axis.cumsum(positives)
    return divide(tp, tp + axis.cumsum(negatives), 0)


def average_precision(negatives: Array, positives: Array, axis: Dense | Runs = DENSE) -> Array:
    """The mean precision at the score of each positive. As in scikit-learn, it is 0 with none."""
    total = axis.sum(positives)
    found = divide(axis.sum(positives * _precisions(negatives, positives, axis)), total, 0)
    return np.where(total + axis.sum(negatives) > 0, found, np.nan)


class Histogram(NamedTuple):
    """Occupied bins, from the highest scores to the lowest."""

    edges: Array  # the lowest score that each bin could hold
    negatives: Array
    positives: Array
    exact: bool  # whether each bin holds a single score

    def can_cut(self) -> Array:
        """Return which edges are thresholds that divide their bin from the next.

        Probabilities of nearly 1 may rank apart and yet be one float, which no threshold divides.
        """
        return np.asarray(np.diff(self.edges, append=-np.inf) != 0)

    def roc_auc_bounds(self) -> tuple[float, float, float]:
        """The low bound, estimate and high bound. Only pairs that share a bin are in doubt."""
        pairs = self.positives.sum() * self.negatives.sum()
        if not pairs:
            return np.nan, np.nan, np.nan
        half = (self.negatives * self.positives).sum() / pairs / 2
        estimate, gap = self.roc_auc(), 0 if self.exact else half + _ROUNDING
        return float(max(estimate - gap, 0)), float(estimate), float(min(estimate + gap, 1))

    def roc_auc(self) -> float:
        return float(roc_auc(self.negatives, self.positives))

    def roc_auc_variance(self) -> float:
        """DeLong's, from the share of the other class that each row is in the right order with."""
        area, variance = self.roc_auc(), 0.0
        above = np.cumsum(self.positives) - self.positives / 2
        below = np.cumsum(self.negatives[::-1])[::-1] - self.negatives / 2
        for rows, others, right in (
            (self.positives, self.negatives, below),
            (self.negatives, self.positives, above),
        ):
            if (n := rows.sum()) < 2 or not others.any():
                return np.nan
            variance += (rows * (right / others.sum() - area) ** 2).sum() / (n * (n - 1))
        return float(variance)

    def average_precision(self) -> float:
        return float(average_precision(self.negatives, self.positives))

    def roc_curve(self) -> tuple[Array, Array, Array]:
        above = (np.cumsum(np.r_[0, side]) for side in (self.negatives, self.positives))
        fpr, tpr = (divide(side, side[-1], np.nan) for side in above)
        return fpr, tpr, np.r_[np.inf, self.edges]

    def precision_recall_curve(self) -> tuple[Array, Array, Array]:
        tp = np.cumsum(self.positives)
        recall = divide(tp, self.positives.sum(), 1)
        return (
            np.r_[_precisions(self.negatives, self.positives)[::-1], 1],
            np.r_[recall[::-1], 0],
            self.edges[::-1],
        )

    def confusions(self) -> Confusion:
        """The 2 by 2 matrix that each edge gives as a threshold."""
        fp, tp = np.cumsum(self.negatives), np.cumsum(self.positives)
        amounts = np.stack([fp[-1] - fp, fp, tp[-1] - tp, tp], axis=1)
        return Confusion(2, np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1]), amounts)


class Histograms(NamedTuple):
    """The histograms of several parts, end to end."""

    parts: Array
    histogram: Histogram
