"""Metrics of how scores rank rows, from a histogram."""

from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array, sum_by
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.rates import divide

_ROUNDING = 1e-12


class Histogram(NamedTuple):
    """Occupied bins, from the highest scores to the lowest."""

    edges: Array  # the lowest score that each bin could hold
    negatives: Array
    positives: Array
    exact: bool  # whether each bin holds a single score

    def roc_auc_bounds(self) -> tuple[float, float, float]:
        """The low bound, estimate and high bound. Only pairs that share a bin are in doubt."""
        pairs = self.positives.sum() * self.negatives.sum()
        if not pairs:
            return np.nan, np.nan, np.nan
        ordered = (self.negatives * (np.cumsum(self.positives) - self.positives)).sum() / pairs
        half = (self.negatives * self.positives).sum() / pairs / 2
        estimate, doubt = min(ordered + half, 1), 0 if self.exact else half + _ROUNDING
        return float(max(estimate - doubt, 0)), float(estimate), float(min(estimate + doubt, 1))

    def roc_auc(self) -> float:
        return self.roc_auc_bounds()[1]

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

    def _precisions(self) -> Array:
        hits = np.cumsum(self.positives)
        return divide(hits, hits + np.cumsum(self.negatives), 0)

    def average_precision(self) -> float:
        total = self.positives.sum()
        fill = 0 if len(self.edges) else np.nan
        return float(divide((self.positives * self._precisions()).sum(), total, fill))

    def roc_curve(self) -> tuple[Array, Array, Array]:
        above = (np.cumsum(np.r_[0, side]) for side in (self.negatives, self.positives))
        fpr, tpr = (divide(side, side[-1], np.nan) for side in above)
        return fpr, tpr, np.r_[np.inf, self.edges]

    def precision_recall_curve(self) -> tuple[Array, Array, Array]:
        hits = np.cumsum(self.positives)
        recall = divide(hits, self.positives.sum(), 1)
        return np.r_[self._precisions()[::-1], 1], np.r_[recall[::-1], 0], self.edges[::-1]

    def confusions(self) -> Confusion:
        """The 2 by 2 matrix that each edge gives as a threshold."""
        extra, hits = np.cumsum(self.negatives), np.cumsum(self.positives)
        amounts = np.stack([extra[-1] - extra, extra, hits[-1] - hits, hits], axis=1)
        return Confusion(2, np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1]), amounts)


def roc_auc_by(groups: Array, negatives: Array, positives: Array, size: int) -> Array:
    """The estimate for each group, from bins sorted by group and then by rising score."""
    n_negative, n_positive = sum_by(groups, negatives, size), sum_by(groups, positives, size)
    below = np.cumsum(negatives) - (np.cumsum(n_negative) - n_negative)[groups] - negatives / 2
    return divide(sum_by(groups, positives * below, size), n_negative * n_positive, np.nan)


def calibration(amounts: Array, predicted: Array, n_bins: int) -> tuple[Array, Array, Array]:
    """Join fine bins into `n_bins`: the share, mean score and weight of the occupied ones."""
    negatives, positives = amounts.reshape(n_bins, -1, 2).sum(axis=1).T
    weight = negatives + positives
    used = weight > 0
    scores = predicted.reshape(n_bins, -1).sum(axis=1)
    return positives[used] / weight[used], scores[used] / weight[used], weight[used]
