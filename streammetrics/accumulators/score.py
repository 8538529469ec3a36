"""Metrics of scores, in fixed memory."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, Self, TypeVar, TypeVarTuple

import numpy as np

from streammetrics.accumulators import signatures
from streammetrics.accumulators.base import BaseAccumulator, declared, like
from streammetrics.accumulators.score_kind import ScoreKind
from streammetrics.accumulators.score_set_kind import ScoreSetKind
from streammetrics.accumulators.signatures import Floats
from streammetrics.accumulators.single import Accumulator
from streammetrics.advice import MULTILABEL
from streammetrics.arrays import Array, Columns, Label
from streammetrics.core.recorder import Recorder
from streammetrics.errors import show
from streammetrics.inputs.dynamo import untraced
from streammetrics.inputs.labels import one
from streammetrics.metrics import group_scores, scores
from streammetrics.metrics.classes import Labels, ZeroDivision, stand_in
from streammetrics.metrics.groups import GroupAverage
from streammetrics.metrics.ranking import Histogram
from streammetrics.metrics.registry import MetricSpec
from streammetrics.report.builders import score_summaries, summaries
from streammetrics.report.report import Report, as_notebook

Average = Literal["macro", "weighted", "micro"] | None
R = TypeVar("R")
Ts = TypeVarTuple("Ts")


class ScoreAccumulator(BaseAccumulator, kind="ScoreAccumulator"):
    """Ranking and calibration metrics of probabilities or, with `logits=True`, of any scores.

    `y_score` is the score of `pos_label`, or a matrix whose columns follow `labels` (by default
    0, 1, 2...). Ranking metrics are exact while a column has at most `max_bins` distinct scores.
    With a matrix, `label` picks the class that a curve or threshold sets against the rest.
    `pos_label` may be left out if the classes are 0 and 1, -1 and 1, or booleans. Of two columns,
    it picks the one that ranking metrics judge.

    With `multilabel`, the truth is a matrix of indicators or a set per row. `max_bins=0` keeps no
    curves, and so only losses, calibration and top-k. Reports and rates take the likeliest class
    or, given a `threshold`, each score that reaches it. Truths that are `ignore_index` are dropped.

    >>> acc = ScoreAccumulator().update([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    >>> acc.roc_auc(), acc.best_threshold("f1"), acc.at_threshold(0.35).accuracy()
    (0.75, 0.35, 0.75)
    """

    def __init__(
        self,
        labels: Iterable[Label] | None = None,
        *,
        pos_label: Label | None = None,
        logits: bool = False,
        max_bins: int = 16384,
        missing: str = "raise",
        multilabel: bool = False,
        ignore_index: Label | None = None,
        threshold: float | None = None,
    ) -> None:
        if not isinstance(max_bins, int | np.integer) or max_bins < 0 or max_bins == 1:
            raise ValueError(
                f"max_bins must be 0, or a whole number of at least 2, not {show(max_bins)}."
            )
        positive = 1 if pos_label is None else one(pos_label, "pos_label")
        ignored = None if ignore_index is None else one(ignore_index, "ignore_index")
        if multilabel and (isinstance(ignored, str) or ignored in (0, 1) or positive != 1):
            raise ValueError(
                f"With {MULTILABEL}, 1 marks a label and 0 its absence. So there is no "
                "pos_label, and ignore_index must be another number."
            )
        if threshold is not None:
            threshold = scores.checked_threshold(threshold, bool(logits))
            if logits and 0 < threshold < 1:
                scores.warn_of_logits(threshold)
        options = positive, bool(logits), int(max_bins), ignored, threshold
        kind = ScoreSetKind if multilabel else ScoreKind
        super().__init__(
            kind(declared(labels), missing, *options, has_pos_label=pos_label is not None)
        )

    def update(
        self,
        y_true: Any,
        y_score: Any,
        *,
        sample_weight: Any = None,
        group: Any = None,
        count: Any = None,
        cluster: Any = None,
        class_axis: int | None = None,
        flatten: bool = False,
    ) -> Self:
        """Count a batch. `count`, `class_axis` and `flatten` are those of `Accumulator.update`."""
        self._sink.update(
            (y_true, y_score), sample_weight, group, count, class_axis, flatten, cluster=cluster
        )
        return self

    def update_one(
        self,
        y_true: Any,
        y_score: Any,
        *,
        sample_weight: Any = None,
        group: Any = None,
        cluster: Any = None,
    ) -> Self:
        """Count one event."""
        self._sink.feed_one((y_true, y_score), sample_weight, group, None, cluster)
        return self

    @untraced
    def _read(
        self, reader: Callable[[scores.Scores, *Ts], R], *arguments: *Ts, needs_sums: bool = False
    ) -> R:
        """Return a figure of the scores, unless they are not what it takes them for."""
        with self._sink.lock:
            self._sink.read(scores.require_fit, needs_sums)
            return reader(self._sink.counts, *arguments)

    @signatures.ranking
    def roc_auc(self, average: Average = "macro") -> Floats | float:
        """The chance that a positive row scores above a negative one."""
        found: Floats | float = self._read(scores.ranked, Histogram.roc_auc, average)
        return found

    def roc_auc_bounds(self, average: Average = "macro") -> tuple[Floats | float, Floats | float]:
        """Two values between which the exact ROC AUC is certain to lie."""
        low, _, high = np.transpose(self._read(scores.ranked, Histogram.roc_auc_bounds, average))
        return (low, high) if np.ndim(low) else (float(low), float(high))

    @signatures.ranking
    def average_precision(self, average: Average = "macro") -> Floats | float:
        """The mean, over positive rows, of the precision at their score."""
        found: Floats | float = self._read(scores.ranked, Histogram.average_precision, average)
        return found

    def roc_curve(self, label: Label | None = None) -> tuple[Array, Array, Array]:
        """False positive rates, true positive rates and thresholds."""
        return self._read(scores.histogram, label).roc_curve()

    def precision_recall_curve(self, label: Label | None = None) -> tuple[Array, Array, Array]:
        """Precisions, recalls and thresholds."""
        return self._read(scores.histogram, label).precision_recall_curve()

    def log_loss(self) -> float:
        """The mean negative logarithm of the probability given to the true class."""
        return float(self._read(scores.log_loss, needs_sums=True))

    def brier_score(self) -> float:
        """The mean squared error of the probabilities, halved for two columns."""
        return float(self._read(scores.brier_score))

    def top_k_accuracy(self, k: int) -> float:
        """The share of rows whose true class is among the `k` highest scores, up to 100."""
        return float(self._sink.read(scores.top_k_accuracy, k))

    def calibration_curve(self, n_bins: int = 10) -> tuple[Array, Array]:
        """The observed share and the mean probability in each occupied bin of equal width.

        For a matrix: how often the winning class is right, by its probability.
        """
        return self._read(scores.calibration, n_bins, needs_sums=True)[:2]

    def calibration_error(self, n_bins: int = 10) -> float:
        """The mean gap between the two halves of `calibration_curve`, weighted by rows."""
        return float(self._read(scores.calibration_error, n_bins, needs_sums=True))

    def best_threshold(
        self,
        metric: str = "f1",
        label: Label | None = None,
        *,
        at_least: Mapping[str, float] | None = None,
        **options: Any,
    ) -> float:
        """The threshold that maximizes a count metric. `at_threshold` uses exactly this one.

        `at_least` bounds other metrics, as in `{"precision": 0.9}`. It is NaN if none can be met.
        """

        def measure(name: str, options: dict[str, object]) -> MetricSpec:
            return MetricSpec.of(name, "binary", options, lambda *_: np.array([1]))

        if not isinstance(at_least, Mapping | None) or not all(
            isinstance(x, int | float | np.number) and -1 <= x <= 1
            for x in (at_least or {}).values()
        ):
            raise ValueError(
                'at_least gives metrics a bound up to 1, as in {"precision": 0.9}, not '
                f"{show(at_least)}."
            )
        bounds = [(measure(name, {}), least) for name, least in (at_least or {}).items()]
        return self._read(scores.best_threshold, measure(metric, options), bounds, label)

    def at_threshold(self, threshold: float, label: Label | None = None) -> Accumulator:
        """The counts of predicting positive where the score is at least `threshold`.

        A threshold inside a bin moves down to the bin's edge; the result's `threshold` is the
        one used. For a matrix, the result's labels are False and True.
        """
        with self._sink.lock:
            counts, used = self._read(scores.at_threshold, threshold, label)
            inherited = self._sink.provenance().restrict({"(class)": [label]})
        result = like(Accumulator(), Recorder(counts.kind, counts), inherited)
        result.threshold = used
        return result

    def group_metrics(
        self,
        average: GroupAverage = "macro",
        zero_division: float = 0.0,
        *,
        iou: bool = False,
        pos_label: Label | None = None,
    ) -> Columns:
        """`Accumulator.group_metrics` of what the scores predict, with their own figures.

        Those are ROC AUC and average precision and, unless `average` is None, log loss, Brier
        score and calibration error. `pos_label` is by default this accumulator's.
        """
        return self._read(group_scores.table, average, stand_in(zero_division), iou, pos_label)

    def report(
        self,
        labels: Labels = None,
        target_names: Iterable[str] | None = None,
        digits: int = 2,
        zero_division: ZeroDivision = "warn",
        confidence: float | None = None,
        *,
        iou: bool = False,
    ) -> Report:
        """The report on what the scores predict, with their own figures and curves."""
        options = summaries.ReportOptions(
            labels, target_names, digits, zero_division, confidence, iou
        )
        return Report(self._read(score_summaries.summarize_scores, options))

    def _repr_html_(self) -> str:
        return as_notebook(self.report(zero_division=0))
