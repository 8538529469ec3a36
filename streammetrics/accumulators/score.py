"""Metrics of scores, in fixed memory."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Literal, Self

import numpy as np

from streammetrics.accumulators.export import Export
from streammetrics.accumulators.rates import Labels, ZeroDivision
from streammetrics.accumulators.score_counts import BRIER_SLOT, LOSS_SLOT, ScoreCounts
from streammetrics.accumulators.single import Accumulator
from streammetrics.accumulators.uncertainty import Measure
from streammetrics.arrays import Array, Label, sum_by
from streammetrics.counting.bins import compacted, keys_of, scores_of
from streammetrics.counting.losses import CALIBRATION_BINS, MAX_RANK
from streammetrics.counting.table import Cells, concatenate
from streammetrics.errors import UndefinedMetricWarning, show, warn
from streammetrics.inputs.batch import choice
from streammetrics.inputs.vocabulary import listed
from streammetrics.metrics import ranking
from streammetrics.metrics.ranking import Histogram
from streammetrics.metrics.rates import Totals, divide
from streammetrics.reports.report import Report
from streammetrics.reports.summary import Curve

Average = Literal["macro", "weighted"] | None
_CURVES = 6  # classes whose curves a report holds


class Thresholded(Accumulator):
    """An `Accumulator` that knows the threshold it was made with."""

    threshold: float


class ScoreAccumulator(ScoreCounts, kind="ScoreAccumulator"):
    """Ranking and calibration metrics of probabilities or, with `logits=True`, of any scores.

    `y_score` is the score of `pos_label`, or a matrix whose columns follow `labels` (by default
    0, 1, 2...). Ranking metrics are exact while a column has at most `max_bins` distinct scores.
    With a matrix, `label` picks the class that a curve or threshold sets against the rest.

    >>> acc = ScoreAccumulator().update([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    >>> acc.roc_auc(), acc.best_threshold("f1"), acc.at_threshold(0.35).accuracy()
    (0.75, 0.35, 0.75)
    """

    def update(
        self, y_true: Any, y_score: Any, *, sample_weight: Any = None, group: Any = None
    ) -> Self:
        """Count a batch."""
        return self._update((y_true, y_score), sample_weight, group)

    def update_one(
        self, y_true: Any, y_score: Any, *, sample_weight: Any = None, group: Any = None
    ) -> Self:
        """Count one event."""
        return self._update_one((y_true, y_score), sample_weight, group)

    @property
    def _is_matrix(self) -> bool:
        return (self._width or 0) > 1

    def _column(self, label: Label | None) -> int:
        if not self._is_matrix and label in (None, self._positive):
            return 0
        labels = self.labels if self._is_matrix else [self._positive]
        label = self._positive if label is None and len(labels) == 2 else label
        if label not in labels:
            raise ValueError(f"label must be one of {show(labels)}, not {show(label)}.")
        return labels.index(label)

    def _pooled(self, column: int) -> Cells:
        """One column's bins over all groups."""
        cells = self._cells(f"bins{column}", 3)
        if not len(self._groups):
            return cells
        return compacted(
            cells.at(np.zeros_like(cells.coords[0]), *cells.coords[1:]), self._max_bins
        )

    def _histogram(self, column: int) -> Histogram:
        with self._reading():
            cells, logits = self._pooled(column), self._new_bins().logits
        cells = cells.take(cells.amounts.sum(axis=1) > 0).take(slice(None, None, -1))
        negatives, positives = cells.amounts.astype(np.float64).T
        edges = scores_of(cells.coords[2], logits)
        return Histogram(edges, negatives, positives, not cells.coords[1].any())

    def _ranked(
        self, metric: Callable[[Histogram], Any], average: Average, quiet: bool = False
    ) -> Any:
        choice("average", average, ("macro", "weighted", None))
        with self._reading():
            histograms = map(self._histogram, range(self._width or 1))
            found = [(metric(h), h.positives.sum(), h.negatives.sum()) for h in histograms]
            is_matrix = self._is_matrix
        values, positives, negatives = map(np.array, zip(*found, strict=True))
        if not quiet and self.n_samples and not (positives * negatives).all():
            warn("A class has no rows, so scores cannot rank it.", UndefinedMetricWarning)
        if is_matrix and average is None:
            return values
        if is_matrix and average == "weighted" and positives.any():
            return np.average(values[positives > 0], axis=0, weights=positives[positives > 0])
        return values.mean(axis=0)

    def roc_auc(self, average: Average = "macro") -> Any:
        """The chance that a positive row scores above a negative one."""
        return _plain(self._ranked(lambda histogram: histogram.roc_auc_bounds()[1], average))

    def roc_auc_bounds(self, average: Average = "macro") -> tuple[Any, Any]:
        """Two values between which the exact ROC AUC is certain to lie."""
        low, _, high = self._ranked(Histogram.roc_auc_bounds, average).T
        return _plain(low), _plain(high)

    def average_precision(self, average: Average = "macro") -> Any:
        """The mean, over positive rows, of the precision at their score."""
        return _plain(self._ranked(Histogram.average_precision, average))

    def roc_curve(self, label: Label | None = None) -> tuple[Array, Array, Array]:
        """False positive rates, true positive rates and thresholds."""
        return self._histogram(self._column(label)).roc_curve()

    def precision_recall_curve(self, label: Label | None = None) -> tuple[Array, Array, Array]:
        """Precisions, recalls and thresholds."""
        return self._histogram(self._column(label)).precision_recall_curve()

    def _sums(self) -> tuple[Array, Array]:
        """The weight in each (calibration bin, outcome), and the table "sums"."""
        with self._reading():
            cells, sums = self._cells("calibration", 3), self._cells("sums", 2)
        amounts = sum_by(2 * cells.coords[1] + cells.coords[2], cells.amounts, 2 * CALIBRATION_BINS)
        return amounts.reshape(-1, 2), sum_by(sums.coords[1], sums.amounts, BRIER_SLOT + 1)

    def _mean(self, slot: int) -> float:
        amounts, sums = self._sums()
        return float(divide(sums[slot], amounts.sum(), np.nan))

    def log_loss(self) -> float:
        """The mean negative logarithm of the probability given to the true class."""
        return self._mean(LOSS_SLOT)

    def brier_score(self) -> float:
        """The mean squared error of the probabilities, halved for two columns."""
        return self._mean(BRIER_SLOT) / (2 if self._width == 2 else 1)

    def top_k_accuracy(self, k: int) -> float:
        """The share of rows whose true class is among the `k` highest scores, up to 100."""
        if not isinstance(k, int | np.integer) or not 1 <= k <= MAX_RANK:
            raise ValueError(f"k must be a whole number from 1 to {MAX_RANK}, not {show(k)}.")
        if not self._is_matrix:
            accuracy = self._decisions().accuracy()
            return accuracy if k == 1 or math.isnan(accuracy) else 1.0
        cells = self._cells("ranks", 2)
        return float(divide(cells.amounts[cells.coords[1] < k].sum(), cells.amounts.sum(), np.nan))

    def _calibration(self, n_bins: int) -> tuple[Array, Array, Array]:
        allowed = [n for n in range(1, CALIBRATION_BINS + 1) if CALIBRATION_BINS % n == 0]
        if not isinstance(n_bins, int | np.integer) or n_bins not in allowed:
            raise ValueError(f"n_bins must be one of {allowed}, not {show(n_bins)}.")
        amounts, sums = self._sums()
        return ranking.calibration(amounts, sums[:CALIBRATION_BINS], n_bins)

    def calibration_curve(self, n_bins: int = 10) -> tuple[Array, Array]:
        """The observed share and the mean probability in each occupied bin of equal width.

        For a matrix: how often the winning class is right, by its probability.
        """
        return self._calibration(n_bins)[:2]

    def calibration_error(self, n_bins: int = 10) -> float:
        """The mean gap between the two halves of `calibration_curve`, weighted by rows."""
        observed, predicted, weight = self._calibration(n_bins)
        return float(divide((weight * np.abs(observed - predicted)).sum(), weight.sum(), np.nan))

    def best_threshold(
        self, metric: str = "f1", label: Label | None = None, **options: Any
    ) -> float:
        """The threshold that maximizes a count metric. `at_threshold` uses exactly this one."""
        measure = Measure.of(metric, "binary", options, lambda *_: np.array([1]))
        histogram = self._histogram(self._column(label))
        if not len(histogram.edges):
            return math.nan
        values = np.nan_to_num(measure(histogram.confusions()), nan=-np.inf)
        return float(histogram.edges[values.argmax()])

    def at_threshold(self, threshold: float, label: Label | None = None) -> Thresholded:
        """The counts of predicting positive where the score is at least `threshold`.

        A threshold inside a bin moves down to the bin's edge; the result's `threshold` is the
        one used. For a matrix, the result's labels are False and True.
        """
        with self._reading():
            column, logits = self._column(label), self._new_bins().logits
            if not isinstance(threshold, int | float | np.number) or not (
                math.isfinite(threshold) and (logits or 0 <= threshold <= 1)
            ):
                raise ValueError(f"{show(threshold)} is no threshold for these scores.")
            _, shifts, keys = self._pooled(column).coords
            edges = scores_of(keys, logits)
            if logits and 0 < threshold < 1 and threshold not in edges:
                warn(
                    f"The threshold {threshold} applies to the logits as they are. That "
                    f"probability is the logit {math.log(threshold / (1 - threshold)):.4g}."
                )
            cut = keys_of(np.array([_as_scores_hold(float(threshold), edges)]), logits)
            shift = int(shifts.max(initial=0))
            if shift and (edge := cut >> shift << shift) in keys:
                cut, threshold = edge, scores_of(edge, logits)[0]
            cells = self._cells(f"bins{column}", 3)
            groups, above = cells.coords[0], (cells.coords[2] >= cut).astype(np.int32)
            sides = [
                Cells(
                    (groups, np.full(len(groups), side), above),
                    cells.rows[:, side],
                    None if cells.weights is None else cells.weights[:, side],
                ).take(cells.rows[:, side] > 0)
                for side in (0, 1)
            ]
            names = [False, True] if self._is_matrix else self._pair()
            result: Thresholded = self._as_counts(Thresholded, names, concatenate(sides), None)
        result.threshold = float(threshold)
        return result

    def _pair(self) -> list[Any]:
        """The negative and the positive label, spelled as in the data."""
        positive = next((x for x in self.labels if x == self._positive), self._positive)
        unseen = f"not {positive}" if isinstance(positive, str) else type(positive)(not positive)
        return [(self._negatives() or [unseen])[0], positive]

    def _as_counts(self, kind: type[Any], names: list[Any], cells: Cells, declared: Labels) -> Any:
        counts = kind(declared, missing=self._missing)
        tables = {"counts": cells, "skipped": self._cells("skipped", 1)}
        export = Export(
            listed("labels", names), self._groups.contents("groups"), None, tables, kind._label_axes
        )
        counts._add([export.trimmed()])
        return counts

    def _decisions(self) -> Accumulator:
        """The counts of predicting the likeliest class."""
        with self._reading():
            cells, names = self._cells("counts", 3), self.labels
            if not self._is_matrix:
                names = self._pair()
                groups, true, above = cells.coords
                is_positive = true == self._labels.find([self._positive])[0]
                cells = cells.at(groups, is_positive.astype(np.int32), above)
            counts: Accumulator = self._as_counts(
                Accumulator, names, cells, self._labels.as_declared()
            )
            return counts

    def _figures(self) -> dict[str, float]:
        return {
            "roc_auc": float(self._ranked(Histogram.roc_auc_bounds, "macro", quiet=True)[1]),
            "average_precision": float(
                self._ranked(Histogram.average_precision, "macro", quiet=True)
            ),
            "log_loss": self.log_loss(),
            "brier_score": self.brier_score(),
            "calibration_error": self.calibration_error(),
        }

    def _headline(self) -> dict[str, float]:
        figures = self._figures()
        return self._decisions()._headline() | {
            key: figures[key] for key in ("roc_auc", "log_loss")
        }

    def _class_totals(self) -> tuple[list[Any], Totals]:
        return self._decisions()._class_totals()

    def _group_roc_auc(self) -> Array:
        size, width = len(self._groups) + 1, self._width or 1
        total = np.zeros(size)
        for column in range(width):
            cells = self._cells(f"bins{column}", 3)
            negatives, positives = cells.amounts.astype(float).T
            total += ranking.roc_auc_by(cells.coords[0], negatives, positives, size)
        return total.take(np.append(self._groups.order() + 1, 0)) / width

    def _curves(self) -> dict[str, list[Curve]]:
        """Curves to draw. Of many classes, those with the lowest ROC AUC."""
        names, columns = [self._pair()[1]], [0]
        if self._is_matrix:
            areas = self._ranked(lambda histogram: histogram.roc_auc_bounds()[1], None, quiet=True)
            names, columns = (
                self.labels,
                sorted(np.argsort(areas, kind="stable")[:_CURVES].tolist()),
            )
        curves: dict[str, list[Curve]] = {"roc": [], "precision_recall": []}
        for column in columns:
            histogram, name = self._histogram(column), str(names[column])
            precision, recall, _ = histogram.precision_recall_curve()
            curves["roc"].append(Curve(name, *histogram.roc_curve()[:2]))
            # In steps, as average precision sums it: a straight line would overstate it.
            steps = np.repeat(recall, 2)[1:], np.repeat(precision, 2)[:-1]
            curves["precision_recall"].append(Curve(name, *steps))
        name = "winning class" if self._is_matrix else str(names[0])
        return curves | {"calibration": [Curve(name, *self.calibration_curve()[::-1])]}

    def report(
        self,
        labels: Labels = None,
        target_names: Iterable[str] | None = None,
        digits: int = 2,
        zero_division: ZeroDivision = "warn",
        confidence: float | None = None,
    ) -> Report:
        """The report on predicting the likeliest class, with the scores' figures and curves."""
        with self._reading():
            report = self._decisions().report(
                labels, target_names, digits, zero_division, confidence
            )
            summary = report._summary
            summary.figures, summary.curves = self._figures(), self._curves()
            if "groups" in summary.tables:
                table = summary.tables["groups"]
                table["roc_auc"] = self._group_roc_auc()[: len(table["group"])]
        return report

    def _repr_html_(self) -> str:
        return self.report(zero_division=0)._repr_html_()


def _as_scores_hold(threshold: float, scores: Array) -> float:
    """The threshold in the precision of the scores, so that float32's 0.7 reaches 0.7.

    Only their values are kept. They show a narrow type if it holds them all, and if one of them is
    the threshold with that type's error: a number with more digits than anyone writes.
    """
    with np.errstate(over="ignore"):
        for narrow in (np.float16, np.float32):
            rounded = float(narrow(threshold))
            if (
                len(repr(rounded)) > 12
                and rounded in scores
                and (scores.astype(narrow) == scores).all()
            ):
                return min(rounded, threshold)
    return threshold


def _plain(values: Array) -> Any:
    return values if np.ndim(values) else float(values)
