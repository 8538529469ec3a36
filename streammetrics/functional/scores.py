"""The functions of how scores rank rows. Every distinct score is a threshold, so all are exact."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from streammetrics.arrays import Array
from streammetrics.errors import UndefinedMetricWarning, show, warn
from streammetrics.functional.arguments import Classes, Scored, require_flag, sorted_labels
from streammetrics.functional.docstrings import documented
from streammetrics.functional.exact import histogram, merged, ranked
from streammetrics.functional.small import SmallScores
from streammetrics.inputs.batch import choice
from streammetrics.inputs.labels import one
from streammetrics.metrics.ranking import Histogram

_AVERAGES = (None, "micro", "macro", "weighted", "samples")


def _averaged(
    metric: Callable[[Histogram], float], truth: Array, rows: Scored, average: str | None
) -> float | Array:
    """A binary metric over the columns, the rows or all the entries of a boolean matrix."""
    scores, weights = rows.scores, rows.weights
    if average == "micro":
        weights = None if weights is None else weights.repeat(truth.shape[1])
        return metric(histogram(truth.ravel(), scores.ravel(), weights))
    if average == "samples":
        values = [metric(histogram(t, s, None)) for t, s in zip(truth, scores, strict=True)]
        return _mean(np.array(values), weights)
    if average == "weighted" and not (truth if weights is None else truth[weights > 0]).any():
        return 0.0
    columns = (histogram(t, s, weights) for t, s in zip(truth.T, scores.T, strict=True))
    found, support = np.array([(metric(c), c.positives.sum()) for c in columns]).T.copy()
    return found if average is None else _mean(found, support if average == "weighted" else None)


def _mean(values: Array, weights: Array | None) -> float:
    """A value of weight 0 is left out, even if it is NaN."""
    known = values if weights is None else np.where(weights > 0, values, 0)
    return float(np.average(known, weights=weights))


def _undefined_area() -> float:
    message = "ROC AUC is undefined where y_true has only one class, and is set to nan."
    warn(message, UndefinedMetricWarning)
    return math.nan


def _roc_auc(bins: Histogram, max_fpr: float = 1) -> float:
    if math.isnan(area := bins.roc_auc()):
        return _undefined_area()
    if max_fpr == 1:
        return area
    fpr, tpr, _ = bins.roc_curve()
    stop = int(fpr.searchsorted(max_fpr, "right"))
    last = np.interp(max_fpr, fpr[stop - 1 : stop + 1], tpr[stop - 1 : stop + 1])
    fpr, tpr = np.append(fpr[:stop], max_fpr), np.append(tpr[:stop], last)
    area = float(np.trapezoid(tpr, fpr))
    # McClish's scale, on which chance scores 0.5 and a perfect ranking 1.
    chance = max_fpr**2 / 2
    return (1 + (area - chance) / (max_fpr - chance)) / 2


def _one_against_one(classes: Classes, scores: Array, weighted: bool) -> float:
    """Hand and Till's mean, over ordered pairs of the classes that occur."""
    places = (np.flatnonzero(classes.codes == code) for code in range(len(classes.labels)))
    members = {code: rows for code, rows in enumerate(places) if len(rows)}
    if len(members) < 2:
        return _undefined_area()
    areas, sizes = [], []
    for code, own in members.items():
        positives = ranked(own, scores[:, code])
        for other in (rows for rows in members.values() if rows is not own):
            areas.append(merged(ranked(other, scores[:, code]), positives).roc_auc())
            sizes.append(len(own) + len(other))
    return float(np.average(areas, weights=sizes if weighted else None))


def _multiclass_roc_auc(
    rows: Scored, classes: Classes, multi_class: str, average: str | None
) -> float | Array:
    if multi_class == "raise":
        raise ValueError(
            'With more than two classes, pass multi_class="ovr" to score each against the rest, '
            'or "ovo" to score each pair.'
        )
    rows.require_columns(classes)
    if complaint := rows.first_off_one(1e-5):
        raise complaint
    if multi_class == "ovr":
        choice('With multi_class="ovr", average', average, (None, "micro", "macro", "weighted"))
        return _averaged(_roc_auc, classes.indicators(), rows, average)
    choice('With multi_class="ovo", average', average, ("macro", "weighted"))
    if rows.weights is not None:
        raise ValueError('multi_class="ovo" takes no sample_weight. Use "ovr".')
    return _one_against_one(classes, rows.scores, average == "weighted")


@documented
def roc_auc_score(
    y_true: Any,
    y_score: Any,
    *,
    average: Any = "macro",
    sample_weight: Any = None,
    max_fpr: Any = None,
    multi_class: str = "raise",
    labels: Any = None,
) -> Any:
    """Return the area under the ROC curve.

    It is the chance that a random positive row has a higher score than a random negative row. A
    tie counts as half.

    Parameters
    ----------
    {truth_and_scores}
    {ranking_average}
    {sample_weight}
    max_fpr : float, optional
        Use only the part of the curve up to this false positive rate. The area is rescaled as
        McClish proposed, so that guessing still scores 0.5. This needs two classes, or an indicator
        matrix.
    multi_class : {"raise", "ovr", "ovo"}
        What to do with more than two classes, whose scores must then sum to 1 in each row. "raise"
        refuses them. "ovr" scores each class against the rest, and takes any average but "samples".
        "ovo" scores each pair of classes, takes "macro" or "weighted", and refuses weights.
    {column_labels}

    Returns
    -------
    float or ndarray of shape (n_classes,)
        The area, from 0 to 1. With two classes, the greater label is the positive one. If there is
        only one class, it is NaN, with an `UndefinedMetricWarning`.

    Examples
    --------
    >>> from streammetrics.functional import roc_auc_score
    >>> roc_auc_score([0, 1, 1, 0], [0.1, 0.9, 0.3, 0.4])
    0.75
    """
    choice("average", average, _AVERAGES)
    choice("multi_class", multi_class, ("raise", "ovr", "ovo"))
    if max_fpr is not None and not (isinstance(max_fpr, Real) and 0 < float(max_fpr) <= 1):
        raise ValueError(f"max_fpr must be above 0 and at most 1, or None, not {show(max_fpr)}.")
    limit = float(max_fpr or 1)
    if sample_weight is None and (small := SmallScores.of(y_true, y_score)):
        return small.roc_auc() if limit == 1 else _roc_auc(small.histogram(), limit)
    rows = Scored.of(y_true, "y_score", y_score, sample_weight)
    if rows.truth.width is not None:
        return _averaged(lambda bins: _roc_auc(bins, limit), rows.indicators(), rows, average)
    wide = (rows.source.width or 1) > 2
    classes = rows.classes(sorted_labels(labels) if wide else None)
    if not wide and len(classes.labels) == 1:
        return _undefined_area()
    if not wide and len(classes.labels) == 2:
        return _roc_auc(histogram(classes.codes == 1, rows.vector(), rows.weights), limit)
    if limit < 1:
        raise ValueError("max_fpr needs two classes, or an indicator matrix. Leave it out.")
    return _multiclass_roc_auc(rows, classes, multi_class, average)


def _average_precision(bins: Histogram) -> float:
    if not bins.positives.any():
        warn("Average precision is set to 0 where y_true has no positive row.")
    return bins.average_precision()


@documented
def average_precision_score(
    y_true: Any,
    y_score: Any,
    *,
    average: Any = "macro",
    pos_label: Any = 1,
    sample_weight: Any = None,
) -> Any:
    """Return the average precision, which sums up the precision-recall curve.

    Each positive row's score is taken as a threshold, and the result is the mean of the precision
    at those thresholds. The curve is not interpolated.

    Parameters
    ----------
    {truth_and_scores}
    {ranking_average}
    pos_label : int, bool or str
        The positive class, if there are two classes. Otherwise leave it out.
    {sample_weight}

    Returns
    -------
    float or ndarray of shape (n_classes,)
        From 0 to 1. Guessing scores about the share of positive rows.

    Examples
    --------
    >>> from streammetrics.functional import average_precision_score
    >>> round(average_precision_score([0, 1, 1, 0], [0.1, 0.9, 0.3, 0.4]), 3)
    0.833
    """
    choice("average", average, _AVERAGES)
    positive = one(pos_label, "pos_label")
    if sample_weight is None and positive == 1 and (small := SmallScores.of(y_true, y_score)):
        return small.histogram().average_precision()
    rows = Scored.of(y_true, "y_score", y_score, sample_weight)
    classes = rows.classes() if rows.truth.width is None else None
    if classes and len(classes.labels) <= 2:
        if len(classes.labels) == 2 and positive not in classes.labels:
            raise ValueError(
                f"pos_label must be one of {show(classes.labels)}, not {show(positive)}."
            )
        return _average_precision(histogram(classes.rows(positive), rows.vector(), rows.weights))
    if positive != 1:
        raise ValueError("pos_label needs two classes and one label per row. Leave it out.")
    if classes:
        rows.require_columns(classes)
    truth = classes.indicators() if classes else rows.indicators()
    return _averaged(_average_precision, truth, rows, average)


def _curve(rows: Scored, pos_label: Any) -> Histogram:
    classes = rows.classes()
    if pos_label is None and not classes.are_flags():
        raise ValueError(
            f"y_true has the labels {show(classes.labels)}. Name the positive one with pos_label."
        )
    positive = 1 if pos_label is None else one(pos_label, "pos_label")
    return histogram(classes.rows(positive), rows.vector(), rows.weights)


@documented
def roc_curve(
    y_true: Any,
    y_score: Any,
    *,
    pos_label: Any = None,
    sample_weight: Any = None,
    drop_intermediate: bool = True,
) -> tuple[Array, Array, Array]:
    """Return the ROC curve: the false and the true positive rate at each threshold.

    A row is predicted positive if its score is at least the threshold.

    Parameters
    ----------
    {curve_arguments}
    drop_intermediate : bool
        Whether to leave out points that lie halfway between their neighbours on a straight line.
        The shape of the curve stays the same.

    Returns
    -------
    fpr : ndarray of shape (n_thresholds,)
        The false positive rate, FP / (FP + TN), which rises from 0 to 1.
    tpr : ndarray of shape (n_thresholds,)
        The true positive rate, TP / (TP + FN), which rises from 0 to 1.
    thresholds : ndarray of shape (n_thresholds,)
        The distinct scores, from the highest down, after a first threshold of infinity.

    Examples
    --------
    >>> from streammetrics.functional import roc_curve
    >>> fpr, tpr, thresholds = roc_curve([0, 1, 1, 0], [0.1, 0.9, 0.3, 0.4])
    >>> fpr.tolist(), tpr.tolist()
    ([0.0, 0.0, 0.5, 0.5, 1.0], [0.0, 0.5, 0.5, 1.0, 1.0])
    >>> thresholds.tolist()
    [inf, 0.9, 0.4, 0.3, 0.1]
    """
    require_flag("drop_intermediate", drop_intermediate)
    bins = _curve(Scored.of(y_true, "y_score", y_score, sample_weight), pos_label)
    for side, rate, amounts in (
        ("negative", "false", bins.negatives),
        ("positive", "true", bins.positives),
    ):
        if not amounts.any():
            message = f"y_true has no {side} row, so the {rate} positive rate is set to nan."
            warn(message, UndefinedMetricWarning)
    fpr, tpr, thresholds = bins.roc_curve()
    kept: Array | slice = slice(None)
    if drop_intermediate and len(bins.edges) > 2:
        # Steps are taken from the running sums, so that they round as scikit-learn's do.
        across, up = (np.diff(side.cumsum(), 2) != 0 for side in (bins.negatives, bins.positives))
        kept = np.flatnonzero(np.r_[True, True, across | up, True])
    return fpr[kept], tpr[kept], thresholds[kept].astype(np.float64, copy=False)


@documented
def precision_recall_curve(
    y_true: Any,
    y_score: Any,
    *,
    pos_label: Any = None,
    sample_weight: Any = None,
    drop_intermediate: bool = False,
) -> tuple[Array, Array, Array]:
    """Return the precision and the recall at each threshold.

    A row is predicted positive if its score is at least the threshold.

    Parameters
    ----------
    {curve_arguments}
    drop_intermediate : bool
        Whether to leave out points that have the same recall as both their neighbours.

    Returns
    -------
    precision : ndarray of shape (n_thresholds + 1,)
        TP / (TP + FP) at each threshold, and then a last value of 1.
    recall : ndarray of shape (n_thresholds + 1,)
        TP / (TP + FN) at each threshold, and then a last value of 0.
    thresholds : ndarray of shape (n_thresholds,)
        The distinct scores, from the lowest up.

    Examples
    --------
    >>> from streammetrics.functional import precision_recall_curve
    >>> precision, recall, thresholds = precision_recall_curve([0, 1, 1], [0.4, 0.9, 0.3])
    >>> precision.round(2).tolist(), recall.tolist(), thresholds.tolist()
    ([0.67, 0.5, 1.0, 1.0], [1.0, 0.5, 0.5, 0.0], [0.3, 0.4, 0.9])
    """
    require_flag("drop_intermediate", drop_intermediate)
    rows = Scored.of(y_true, "y_score", y_score, sample_weight)
    bins = _curve(rows, pos_label)
    if not bins.positives.any():
        warn("y_true has no positive row, so recall is set to 1 at every threshold.")
    precision, recall, thresholds = bins.precision_recall_curve()
    if drop_intermediate and len(thresholds) > 2:
        moves = recall[1:-1] != recall[:-2]
        kept = np.flatnonzero(np.r_[True, moves[1:] | moves[:-1], True, True])
        precision, recall, thresholds = precision[kept], recall[kept], thresholds[kept[:-1]]
    given = rows.source.values.dtype
    return precision, recall, thresholds.astype(given) if given.kind in "biuf" else thresholds
