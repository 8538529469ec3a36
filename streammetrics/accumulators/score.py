"""Metrics of scores, in fixed memory."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, Self, TypeVar, TypeVarTuple

import numpy as np

from streammetrics.accumulators import signatures
from streammetrics.accumulators.base import BaseAccumulator, declared, like
from streammetrics.accumulators.glossary import documented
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
from streammetrics.inputs.thresholds import Threshold, Thresholds, split_threshold
from streammetrics.metrics import group_scores, registry, scores, thresholding
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.classes import Labels, ZeroDivision, stand_in
from streammetrics.metrics.groups import GroupAverage
from streammetrics.metrics.ranking import Histogram
from streammetrics.metrics.registry import MetricSpec
from streammetrics.report.builders import point_table, score_summaries, summaries
from streammetrics.report.report import Report

Average = Literal["macro", "weighted", "micro"] | None
USUAL_BINS = 16384
R = TypeVar("R")
Ts = TypeVarTuple("Ts")


def _threshold_of_point(counts: scores.Scores, text: str, label: Label | None) -> float:
    """Return the threshold of an operating point. Its class is in its name, or is `label`."""
    ((_, name),) = registry.offered(counts.kind.offers, (text,))
    if label is not None:
        if name.label or name.average:
            raise ValueError(f"{show(text)} says it all, and takes no label.")
        scores.column_of(counts, label)  # or it refuses
        name = name._replace(label=str(label))
    task = registry.point_task(counts, registry.resolved(counts, name))
    if task and len(task.columns) > 1:
        raise ValueError(
            f"Each class has a threshold of its own. Name one of {show(counts.classes())} with "
            "label=, or put micro- before the name for one threshold that all classes share."
        )
    return task.thresholds()[""] if task else math.nan


def _threshold_of_custom(
    counts: scores.Scores,
    name: MetricSpec,
    bounds: list[tuple[MetricSpec, float]],
    label: Label | None,
) -> float:
    """Return the best threshold for a registered metric, in whichever way it is better."""
    sides: list[Label] = [False, True] if scores.is_matrix(counts) else scores.side_labels(counts)
    if scores.is_binary_matrix(counts):  # whose function may need the classes' own names
        column = scores.column_of(counts, label)
        sides = [counts.classes()[1 - column], counts.classes()[column]]
    order = counts.classes() if {*counts.classes()} == {*sides} else sorted(sides)
    places, name = np.array(list(map(order.index, sides))), name._replace(classes=(*order,))
    sign = 1 if registry.METRICS[name.metric].higher_is_better else -1

    def measure(confusion: Confusion) -> Array:
        true, pred = places[confusion.true], places[confusion.pred]
        return sign * name(confusion._replace(true=true, pred=pred))

    return thresholding.best_threshold(counts, measure, bounds, label)


@documented
class ScoreAccumulator(BaseAccumulator, kind="ScoreAccumulator"):
    """Ranking and calibration metrics of a model's probabilities or logits, in fixed memory.

    The scores are one column, that of the positive class, or a matrix with one column per label.
    Besides ROC AUC, average precision, log loss and calibration, `metrics` and `report` give the
    figures of the labels that the scores predict.

    Parameters
    ----------
    labels : list or dict, optional
        All classes, in the order of the columns of scores. By default the columns stand for 0, 1, 2
        and so on. Named columns, such as those of a data frame, are matched to the labels by name.
    pos_label : int, bool or str, optional
        The class that a single column of scores is for. It may be left out if the classes are 0 and
        1, -1 and 1, or booleans. Of two columns, it picks the one that ranking metrics judge.
    logits : bool
        Whether the scores are logits, or any other finite numbers. Otherwise they must be
        probabilities from 0 to 1.
    max_bins : int
        ROC AUC, average precision and the curves are exact while a column has at most this many
        distinct scores. Beyond that, close scores share a bin. 0 keeps no bins, which is faster,
        and leaves log loss, Brier score, calibration, top-k accuracy and the report.
    {missing}
    multilabel : bool
        Whether a row may have several labels. The truth is then a matrix of indicators or a set per
        row, and each label is a task with two classes.
    ignore_index : int or str, optional
        Rows whose truth is this label are dropped. With `multilabel`, (row, label) pairs are.
    threshold : float, list or dict, optional
        The score from which a class counts as predicted, in reports and rates. It applies to the
        scores as they are given, so for logits a probability of 0.5 is the threshold 0. By default
        the likeliest class is predicted, or each label whose probability is above 0.5. With
        `multilabel`, a list has a threshold for each label in their order, and a dict by name.

    Examples
    --------
    {scores}
    >>> acc.roc_auc(), acc.best_threshold("f1"), acc.at_threshold(0.35).accuracy()
    (0.75, 0.35, 0.75)
    """

    def __init__(
        self,
        labels: Iterable[Label] | None = None,
        *,
        pos_label: Label | None = None,
        logits: bool = False,
        max_bins: int = USUAL_BINS,
        missing: str = "raise",
        multilabel: bool = False,
        ignore_index: Label | None = None,
        threshold: Threshold = None,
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
        known, own = declared(labels), Thresholds()
        if multilabel:
            threshold, own = split_threshold(threshold, known)
        elif isinstance(threshold, list | tuple | Mapping):
            raise ValueError(f"A threshold for each label needs {MULTILABEL}. Give one number.")
        threshold = (
            None if threshold is None else thresholding.checked_threshold(threshold, bool(logits))
        )
        cuts = own if threshold is None else (threshold,)
        for cut in own:
            thresholding.checked_threshold(cut, bool(logits))
        if logits and cuts and all(0 < cut < 1 for cut in cuts):
            thresholding.warn_of_logits(cuts[0])
        options = positive, bool(logits), int(max_bins), ignored, threshold
        kind = functools.partial(ScoreSetKind, thresholds=own) if multilabel else ScoreKind
        super().__init__(kind(known, missing, *options, has_pos_label=pos_label is not None))

    def update(
        self,
        y_true: Any,
        y_score: Any,
        *,
        sample_weight: Any = None,
        group: Any = None,
        count: Any = None,
        cluster: Any = None,
        example: Any = None,
        class_axis: int | None = None,
        flatten: bool = False,
    ) -> Self:
        """Count a batch of rows.

        Parameters
        ----------
        y_true : array-like of shape (n_rows,) or (n_rows, n_classes)
            The true label of each row. With `multilabel`, a matrix of 0 and 1, or a set per row.
        {y_score}
        {row_options}
        {example}
        {class_axis}
        flatten : bool
            Whether to take a truth and scores that have equal shapes, such as a mask and a score
            for each pixel, and count each element as a row.

        {returns_updated}

        Examples
        --------
        >>> from streammetrics import ScoreAccumulator
        >>> scores = [[0.9, 0.1], [0.3, 0.7]]
        >>> ScoreAccumulator(["cat", "dog"]).update(["cat", "dog"], scores).roc_auc()
        1.0
        """
        self._sink.update(
            (y_true, y_score), sample_weight, group, count, cluster, example, class_axis, flatten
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
        example: Any = None,
    ) -> Self:
        """Count one event.

        Parameters
        ----------
        y_true : int, bool, str or set
            The true label or, with `multilabel`, the set of true labels.
        y_score : float or array-like
            The score of the positive class, or a score for each label.
        {one_event}
        {event_example}

        {returns_updated}

        Examples
        --------
        >>> from streammetrics import ScoreAccumulator
        >>> ScoreAccumulator().update_one(1, 0.9).update_one(0, 0.2).roc_auc()
        1.0
        """
        self._sink.feed_one((y_true, y_score), sample_weight, group, cluster, example)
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
        """Return the area under the ROC curve, which judges the ranking at all thresholds.

        It is the chance that a positive row scores above a negative one, with ties counting half::

            ROC AUC = P(positive > negative) + P(positive = negative) / 2

        Parameters
        ----------
        {ranking_average}

        Returns
        -------
        float or numpy.ndarray
            A value from 0 to 1, where 0.5 is chance. It is NaN, with a warning, if a class has no
            rows. It is exact up to `max_bins` distinct scores; beyond that, see `roc_auc_bounds`.

        Examples
        --------
        {scores}
        >>> acc.roc_auc()
        0.75
        """
        found: Floats | float = self._read(scores.ranked, Histogram.roc_auc, average)
        return found

    def roc_auc_bounds(self, average: Average = "macro") -> tuple[Floats | float, Floats | float]:
        """Return two values between which the exact ROC AUC is certain to lie.

        They show the error that comes from putting close scores in one bin. For the noise of the
        sample, use `interval("roc-auc")`.

        Parameters
        ----------
        {ranking_average}

        Returns
        -------
        low, high : float or numpy.ndarray
            The bounds. They are equal while a column has at most `max_bins` distinct scores.

        Examples
        --------
        {scores}
        >>> acc.roc_auc_bounds()
        (0.75, 0.75)
        """
        low, _, high = np.transpose(self._read(scores.ranked, Histogram.roc_auc_bounds, average))
        return (low, high) if np.ndim(low) else (float(low), float(high))

    @signatures.ranking
    def average_precision(self, average: Average = "macro") -> Floats | float:
        """Return the average precision, which sums up the precision-recall curve.

        It is the mean, over the positive rows, of the precision at their score. Prefer it to ROC
        AUC when positives are rare. With P_n and R_n the precision and recall at threshold n::

            AP = sum((R_n - R_(n-1)) * P_n)

        Parameters
        ----------
        {ranking_average}

        Returns
        -------
        float or numpy.ndarray
            A value from 0 to 1. Random scores give about the share of positive rows.

        Examples
        --------
        {scores}
        >>> round(acc.average_precision(), 2)
        0.83
        """
        found: Floats | float = self._read(scores.ranked, Histogram.average_precision, average)
        return found

    def roc_curve(self, label: Label | None = None) -> tuple[Array, Array, Array]:
        """Return the points of the ROC curve, from the highest threshold to the lowest.

        Parameters
        ----------
        {label}

        Returns
        -------
        fpr : numpy.ndarray
            The false positive rate, FP / (FP + TN), at each threshold.
        tpr : numpy.ndarray
            The true positive rate, TP / (TP + FN), at each threshold.
        thresholds : numpy.ndarray
            Scores at or above a threshold are positive. The first threshold is infinity.

        Examples
        --------
        {scores}
        >>> fpr, tpr, thresholds = acc.roc_curve()
        >>> fpr.tolist(), tpr.tolist()
        ([0.0, 0.0, 0.5, 0.5, 1.0], [0.0, 0.5, 0.5, 1.0, 1.0])
        """
        return self._read(scores.histogram, label).roc_curve()

    def precision_recall_curve(self, label: Label | None = None) -> tuple[Array, Array, Array]:
        """Return the points of the precision-recall curve, from the lowest threshold upwards.

        Parameters
        ----------
        {label}

        Returns
        -------
        precision : numpy.ndarray
            The precision at each threshold, followed by a last value of 1.
        recall : numpy.ndarray
            The recall at each threshold, followed by a last value of 0.
        thresholds : numpy.ndarray
            Scores at or above a threshold are positive. It is one shorter than the other two.

        Examples
        --------
        {scores}
        >>> precision, recall, thresholds = acc.precision_recall_curve()
        >>> recall.tolist(), thresholds.tolist()
        ([1.0, 1.0, 0.5, 0.5, 0.0], [0.1, 0.35, 0.4, 0.8])
        """
        return self._read(scores.histogram, label).precision_recall_curve()

    def log_loss(self) -> float:
        """Return the log loss, or cross-entropy, which punishes confident mistakes most.

        Each row of a matrix of probabilities must add up to 1, or the call is refused::

            log loss = mean(-ln(probability given to the true class))

        Returns
        -------
        float
            A value of at least 0, where lower is better. With no rows it is NaN.

        Examples
        --------
        {scores}
        >>> round(acc.log_loss(), 2)
        0.47
        """
        return float(self._read(scores.log_loss, needs_sums=True))

    def brier_score(self) -> float:
        """Return the Brier score, which is the mean squared error of the probabilities.

        With y being 1 for the true class and 0 for any other, and p the probability of a class::

            Brier score = mean over the rows of sum((p - y)^2)

        For two columns the result is halved, so that it equals that of a single column.

        Returns
        -------
        float
            A value from 0 to 1, or up to 2 with three classes or more. Lower is better.

        Examples
        --------
        {scores}
        >>> round(acc.brier_score(), 2)
        0.16
        """
        return float(self._read(scores.brier_score))

    def top_k_accuracy(self, k: int) -> float:
        """Return the share of rows whose true class is among the `k` highest scores.

        Of equal scores the last column ranks highest, as in scikit-learn. It is refused for
        multilabel data.

        Parameters
        ----------
        k : int
            The number of guesses, from 1 to 100.

        Returns
        -------
        float
            A value from 0 to 1. With no rows it is NaN.

        Examples
        --------
        >>> from streammetrics import ScoreAccumulator
        >>> acc = ScoreAccumulator().update([0, 1], [[0.6, 0.3, 0.1], [0.5, 0.3, 0.2]])
        >>> acc.top_k_accuracy(1), acc.top_k_accuracy(2)
        (0.5, 1.0)
        """
        return float(self._sink.read(scores.top_k_accuracy, k))

    def calibration_curve(self, n_bins: int = 10) -> tuple[Array, Array]:
        """Return how often rows are positive, beside the probability that the model gave them.

        A model is calibrated if the two agree in each bin. For a matrix of scores, the curve shows
        how often the winning class is right, by its probability.

        Parameters
        ----------
        {n_bins}

        Returns
        -------
        observed : numpy.ndarray
            The share of positive rows in each bin that has rows.
        predicted : numpy.ndarray
            The mean probability in each of those bins.

        Examples
        --------
        {scores}
        >>> observed, predicted = acc.calibration_curve(n_bins=2)
        >>> observed.round(2).tolist(), predicted.round(2).tolist()
        ([0.33, 1.0], [0.28, 0.8])
        """
        return self._read(scores.calibration, n_bins, needs_sums=True)[:2]

    def calibration_error(self, n_bins: int = 10) -> float:
        """Return the expected calibration error (ECE).

        It is the mean gap between the two results of `calibration_curve`, over its bins::

            ECE = sum(share of all rows in the bin * abs(observed - predicted))

        Parameters
        ----------
        {n_bins}

        Returns
        -------
        float
            A value from 0 to 1, where lower is better. With no rows it is NaN.

        Examples
        --------
        {scores}
        >>> round(acc.calibration_error(n_bins=2), 4)
        0.0875
        """
        return float(self._read(scores.calibration_error, n_bins, needs_sums=True))

    def best_threshold(
        self,
        metric: str = "f1",
        label: Label | None = None,
        *,
        at_least: Mapping[str, float] | None = None,
        **options: Any,
    ) -> float:
        """Return the threshold at which a metric is highest, or that of an operating point.

        Parameters
        ----------
        metric : str
            A method of `Accumulator`: "f1", "fbeta", "precision", "recall", "jaccard",
            "specificity", "accuracy", "balanced_accuracy", "mcc" or "cohen_kappa". Rates are those
            of the positive class. Or the name of an operating point, as for `metrics`, such as
            "recall-at-precision-0.9" or "ks". It takes no `at_least` or other options. Or a name
            from `register_metric`, which is made lowest if lower is better.
        {label}
        at_least : dict of str to float, optional
            Lower bounds that other such metrics must meet, as in `{"precision": 0.9}`.
        **options
            Further arguments of that method, such as `beta=2` for "fbeta".

        Returns
        -------
        float
            The threshold, which `at_threshold` applies exactly. Of equally good thresholds it is
            the highest. It is NaN if no threshold meets the bounds or the target.

        Examples
        --------
        {scores}
        >>> acc.best_threshold("f1")
        0.35
        >>> acc.best_threshold("recall", at_least={"precision": 0.9})
        0.8
        >>> acc.metrics("recall-at-precision-0.9"), acc.best_threshold("recall-at-precision-0.9")
        ({'recall-at-precision-0.9': 0.5}, 0.8)
        """
        named = None if metric in registry.MATRIX_METHODS else registry.parse(metric)
        if named and registry.is_point(named):
            if at_least or options:
                raise ValueError(f"{show(metric)} says it all, and takes no other option.")
            return self._read(_threshold_of_point, metric, label)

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
        if named and registry.METRICS[named.metric].is_custom and not options:
            return self._read(_threshold_of_custom, named, bounds, label)
        return self._read(thresholding.best_threshold, measure(metric, options), bounds, label)

    def at_threshold(self, threshold: float, label: Label | None = None) -> Accumulator:
        """Return the counts of predicting positive wherever the score reaches a threshold.

        Parameters
        ----------
        threshold : float
            The lowest score that is positive. A threshold inside a bin moves down to its edge.
        {label}

        Returns
        -------
        Accumulator
            A snapshot, whose attribute `threshold` is the one that was used. For a matrix of
            scores its labels are False and True.

        Examples
        --------
        {scores}
        >>> counts = acc.at_threshold(0.35)
        >>> counts.threshold, counts.f1("binary")
        (0.35, 0.8)
        """
        with self._sink.lock:
            counts, used = self._read(thresholding.at_threshold, threshold, label)
            inherited = self._sink.provenance().restrict({"(class)": [label]})
        inherited = inherited._replace(threshold=used)
        return like(Accumulator(), Recorder(counts.kind, counts), inherited)

    def group_metrics(
        self,
        average: GroupAverage = "macro",
        zero_division: float = 0.0,
        *,
        iou: bool = False,
        pos_label: Label | None = None,
    ) -> Columns:
        """Return the figures of each group: those of the predicted labels, and of the scores.

        To the columns of `Accumulator.group_metrics` it adds ROC AUC and average precision and,
        unless `average` is None, log loss, Brier score and calibration error.

        Parameters
        ----------
        {group_options}
        {own_pos_label}

        {returns_columns}

        Examples
        --------
        >>> from streammetrics import ScoreAccumulator
        >>> acc = ScoreAccumulator().update([0, 1], [0.2, 0.9], group="EU")
        >>> acc.update([0, 1], [0.7, 0.6], group="US").group_metrics()["roc_auc"].tolist()
        [1.0, 0.0]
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
        operating_points: str | Iterable[str] = (),
    ) -> Report:
        """Return the report on the labels that the scores predict, and on the scores themselves.

        Its HTML page also has the curves, and precision and recall at other thresholds.

        Parameters
        ----------
        {report_options}
        {iou}
        operating_points : str or list of str, optional
            Names such as "recall-at-precision-0.9". The report gives each with its threshold and,
            if scores are binned, with two values between which the exact figure is certain to lie.

        {returns_report}

        Examples
        --------
        {scores}
        >>> import json
        >>> json.loads(acc.report().to_json())["roc_auc"]
        0.75
        """
        options = summaries.ReportOptions(
            labels, target_names, digits, zero_division, confidence, iou
        )
        names = [operating_points] if isinstance(operating_points, str) else [*operating_points]
        with self._sink.lock:
            summary = self._read(score_summaries.summarize_scores, options)
            return Report(point_table.with_points(summary, self._sink.counts, names))

    def _report_to_show(self) -> Report:
        return self.report(zero_division=0)
