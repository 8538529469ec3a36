"""The functions that compare predicted labels with true ones, on accumulators."""

import math
from typing import Any

import numpy as np

from streammetrics.accumulators.multilabel import MultilabelAccumulator
from streammetrics.accumulators.single import Accumulator
from streammetrics.arrays import Array
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.errors import UndefinedMetricWarning, show, warn
from streammetrics.functional.docstrings import documented
from streammetrics.functional.small import SmallCounts
from streammetrics.inputs.batch import choice
from streammetrics.inputs.column import Column
from streammetrics.inputs.containers import column
from streammetrics.inputs.indicators import only_columns, read_indicators
from streammetrics.inputs.labels import checked
from streammetrics.inputs.named_columns import require_order, unnamed
from streammetrics.kernels.sets import compare_sparse
from streammetrics.metrics import agreement, classes, registry, totals
from streammetrics.metrics.classes import require_beta, stand_in
from streammetrics.metrics.rates import Totals
from streammetrics.report import data, outline
from streammetrics.report.document import Document
from streammetrics.report.writers import text


def _targets(y_true: Any, y_pred: Any, labels: Any = None) -> tuple[Column, Column]:
    """Both as labels or both as indicator matrices, the latter cut down to `labels`."""
    true, pred = column("y_true", y_true).as_matrix(), column("y_pred", y_pred).as_matrix()
    require_order([true, pred], None)  # scikit-learn goes by position
    true, pred = unnamed(true), unnamed(pred)
    if not len(true) or not len(pred):
        raise ValueError("y_true and y_pred need at least one row.")
    if (true.width is None) != (pred.width is None):
        raise ValueError("y_true and y_pred must both be labels, or both be indicator matrices.")
    if labels is None or true.width is None or true.width != pred.width:
        return true, pred
    wanted = checked(labels, "labels")
    if not wanted or not all(label in range(true.width) for label in wanted):
        raise ValueError(f"labels must be columns from 0 to {true.width - 1}, not {show(wanted)}.")
    return only_columns(true, np.array(wanted, int)), only_columns(pred, np.array(wanted, int))


def _accumulate(
    true: Column, pred: Column, sample_weight: Any, labels: Any
) -> Accumulator | MultilabelAccumulator:
    acc = Accumulator() if true.width is None else MultilabelAccumulator(labels)
    acc._sink.counts.keeps_weightless = True  # as scikit-learn does
    acc.update(true, pred, sample_weight=sample_weight)
    if sample_weight is not None and not acc._sink.read(totals.by_class).total[0]:
        raise ValueError("sample_weight is zero for every row.")
    return acc


def _count_any_size(
    y_true: Any, y_pred: Any, sample_weight: Any, labels: Any
) -> SmallCounts | Counts[Kind]:
    # Arrays are tried before any column is made, which would take longer than counting them does.
    if sample_weight is None and (small := SmallCounts.of(y_true, y_pred)):
        return small
    true, pred = _targets(y_true, y_pred, labels)
    if sample_weight is None and (small := SmallCounts.of_columns(true, pred)):
        return small
    return _accumulate(true, pred, sample_weight, labels)._sink.counts


def _count(y_true: Any, y_pred: Any, sample_weight: Any, labels: Any = None) -> Counts[Kind]:
    found = _count_any_size(y_true, y_pred, sample_weight, labels)
    return found.counts() if isinstance(found, SmallCounts) else found


def _count_classes(
    y_true: Any, y_pred: Any, sample_weight: Any, labels: Any
) -> tuple[Counts[Kind], Totals]:
    """The two things that `classes.rate` reads."""
    found = _count_any_size(y_true, y_pred, sample_weight, labels)
    if isinstance(found, SmallCounts):
        return found.classes, found.totals()
    return found, totals.by_class(found)


def _count_single(y_true: Any, y_pred: Any, sample_weight: Any) -> Counts[Kind]:
    if Feature.SETS in (counts := _count(y_true, y_pred, sample_weight)).kind.offers:
        raise ValueError("This metric needs one label per row, not an indicator matrix.")
    return counts


def _is_whole(sample_weight: Any) -> bool:
    return sample_weight is None or np.asarray(sample_weight).dtype.kind in "biu"


def _confusion(counts: Counts[Kind], labels: Any) -> agreement.Confusion:
    if labels is not None:
        labels = checked(labels, "labels")
        seen = classes.places(counts, labels)
        if not np.isin(seen, totals.confusion(counts).true).any():
            raise ValueError("labels must hold at least one label that is in y_true.")
    confusion = classes.among(counts, labels)
    if confusion.size == 1:
        warn("There is only one label, so the matrix is 1 by 1. Pass all of them as labels=.")
    return confusion


@documented
def confusion_matrix(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    sample_weight: Any = None,
    normalize: Any = None,
) -> Array:
    """Return how often each true class was predicted as each class.

    Parameters
    ----------
    {single_labels}
    {sorted_labels}
    {sample_weight}
    normalize : {None, "true", "pred", "all"}
        What to divide the counts by: nothing, the sum of their row, the sum of their column, or the
        sum of the whole matrix.

    Returns
    -------
    ndarray of shape (n_classes, n_classes)
        True classes are in rows, and predicted classes in columns. It holds integers, unless it is
        normalized or the weights are floats.

    Examples
    --------
    >>> from streammetrics.functional import confusion_matrix
    >>> confusion_matrix(["cat", "dog", "dog"], ["cat", "dog", "cat"]).tolist()
    [[1, 0], [1, 1]]
    """
    choice("normalize", normalize, (None, "true", "pred", "all"))
    counts = _count_single(y_true, y_pred, sample_weight)
    matrix = _confusion(counts, labels).dense(normalize)
    if normalize is not None or not _is_whole(sample_weight):
        return matrix
    if matrix.max(initial=0) < 2**53:
        return matrix.astype(np.int64)
    # Floats have lost digits by now. As counts, the weights stay exact or are refused.
    exact = Accumulator(counts.classes())
    try:
        exact.update(y_true, y_pred, count=sample_weight)
    except ValueError:
        raise ValueError("sample_weight overflows a matrix of integers. Pass floats.") from None
    return exact.confusion_matrix(labels)


@documented
def multilabel_confusion_matrix(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    labels: Any = None,
    samplewise: bool = False,
) -> Array:
    """Return a two-by-two confusion matrix for each class, against all other classes.

    Parameters
    ----------
    {labels_or_indicators}
    {sample_weight}
    {sorted_labels}
    samplewise : bool
        Whether to give a matrix for each row instead, over that row's labels. This needs indicator
        matrices.

    Returns
    -------
    ndarray of shape (n_classes, 2, 2) or (n_rows, 2, 2)
        Each matrix is ``[[TN, FP], [FN, TP]]``.

    Examples
    --------
    >>> from streammetrics.functional import multilabel_confusion_matrix
    >>> multilabel_confusion_matrix(["cat", "dog", "dog"], ["cat", "dog", "cat"]).tolist()
    [[[1, 1], [0, 1]], [[1, 0], [1, 1]]]
    """
    counts = _count(y_true, y_pred, sample_weight, labels)
    if not samplewise:
        return classes.selected(counts, labels).matrices()
    if Feature.SETS not in counts.kind.offers:
        raise ValueError("samplewise=True needs indicator matrices.")
    true, pred = (read_indicators(c, None).as_sets() for c in _targets(y_true, y_pred, labels))
    width = len(counts.class_codes())
    sets = (true.offsets, true.items.codes), (pred.offsets, pred.items.codes)
    tp, fn, fp = compare_sparse(*sets, width)[0].astype(np.int64)
    matrices = Totals(tp, tp + fn, tp + fp, np.array([width])).matrices()
    return (
        matrices
        if sample_weight is None
        else matrices * np.asarray(sample_weight).reshape(-1, 1, 1)
    )


@documented
def precision_recall_fscore_support(
    y_true: Any,
    y_pred: Any,
    *,
    beta: float = 1.0,
    labels: Any = None,
    pos_label: Any = 1,
    average: Any = None,
    warn_for: Any = ("precision", "recall", "f-score"),
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> tuple[Any, Any, Any, Array | None]:
    """Return precision, recall, the F-beta score and support, from one pass over the rows.

    Parameters
    ----------
    {labels_or_indicators}
    {beta}
    {sorted_labels}
    {pos_label}
    {average}
    warn_for : collection of str
        Which of "precision", "recall" and "f-score" may warn that they are 0/0.
    {sample_weight}
    {zero_division}

    Returns
    -------
    precision : float or ndarray of shape (n_classes,)
        As from `precision_score`.
    recall : float or ndarray of shape (n_classes,)
        As from `recall_score`.
    fscore : float or ndarray of shape (n_classes,)
        As from `fbeta_score`.
    support : ndarray of shape (n_classes,) or None
        The number of true rows of each class, or their weight. It is None if there is an average.

    Examples
    --------
    >>> from streammetrics.functional import precision_recall_fscore_support
    >>> precision_recall_fscore_support([0, 1, 1, 1], [0, 1, 0, 0], average="binary")
    (1.0, 0.3333333333333333, 0.5, None)
    """
    beta, quiet = require_beta(beta), stand_in(zero_division)
    counts, found = _count_classes(y_true, y_pred, sample_weight, labels)
    warns = {name: name in warn_for for name in ("precision", "recall")}
    warns["fbeta"] = "f-score" in warn_for and 0 < beta < math.inf  # as in `fbeta_score`
    options = average, labels, pos_label
    precision, recall, fscore = (
        classes.rate(counts, name, *options, zero_division if is_loud else quiet, beta, found)
        for name, is_loud in warns.items()
    )
    if average is not None:
        return precision, recall, fscore, None
    return precision, recall, fscore, found.select(classes.chosen(counts, None, labels, 1)).actual


@documented
def precision_score(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    pos_label: Any = 1,
    average: Any = "binary",
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> Any:
    """Return the share of a class's predictions that are right: TP / (TP + FP).

    Parameters
    ----------
    {labels_or_indicators}
    {rate_options}

    Returns
    -------
    {rate}

    Examples
    --------
    >>> from streammetrics.functional import precision_score
    >>> precision_score([0, 1, 0, 1], [1, 1, 0, 0])
    0.5
    >>> precision_score(["cat", "dog", "dog"], ["cat", "dog", "cat"], average=None).tolist()
    [0.5, 1.0]
    """
    counts, found = _count_classes(y_true, y_pred, sample_weight, labels)
    return classes.rate(
        counts, "precision", average, labels, pos_label, zero_division, totals=found
    )


@documented
def recall_score(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    pos_label: Any = 1,
    average: Any = "binary",
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> Any:
    """Return the share of a class's true rows that the model found: TP / (TP + FN).

    Parameters
    ----------
    {labels_or_indicators}
    {rate_options}

    Returns
    -------
    {rate}

    Examples
    --------
    >>> from streammetrics.functional import recall_score
    >>> recall_score(["cat", "dog", "dog"], ["cat", "dog", "cat"], average="macro")
    0.75
    """
    counts, found = _count_classes(y_true, y_pred, sample_weight, labels)
    return classes.rate(counts, "recall", average, labels, pos_label, zero_division, totals=found)


@documented
def f1_score(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    pos_label: Any = 1,
    average: Any = "binary",
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> Any:
    """Return the harmonic mean of precision and recall: 2 TP / (2 TP + FP + FN).

    Parameters
    ----------
    {labels_or_indicators}
    {rate_options}

    Returns
    -------
    {rate}

    Examples
    --------
    >>> from streammetrics.functional import f1_score
    >>> f1_score(["spam", "spam", "spam", "ham"], ["spam", "ham", "ham", "ham"], pos_label="spam")
    0.5
    """
    counts, found = _count_classes(y_true, y_pred, sample_weight, labels)
    return classes.rate(counts, "f1", average, labels, pos_label, zero_division, totals=found)


@documented
def fbeta_score(
    y_true: Any,
    y_pred: Any,
    *,
    beta: float,
    labels: Any = None,
    pos_label: Any = 1,
    average: Any = "binary",
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> Any:
    """Return the F-beta score, which is like F1 but may favour recall or precision.

    It is ``(1 + beta**2) TP / ((1 + beta**2) TP + beta**2 FN + FP)``.

    Parameters
    ----------
    {labels_or_indicators}
    {beta}
    {rate_options}

    Returns
    -------
    {rate}

    Examples
    --------
    >>> from streammetrics.functional import fbeta_score
    >>> round(fbeta_score([1, 1, 0], [1, 0, 0], beta=2), 3)
    0.556
    """
    if require_beta(beta) in (0, math.inf):  # scikit-learn does not warn at these extremes
        zero_division = stand_in(zero_division)
    counts, found = _count_classes(y_true, y_pred, sample_weight, labels)
    return classes.rate(
        counts, "fbeta", average, labels, pos_label, zero_division, float(beta), totals=found
    )


@documented
def jaccard_score(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    pos_label: Any = 1,
    average: Any = "binary",
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> Any:
    """Return the overlap of a class's true and predicted rows: TP / (TP + FP + FN).

    This is also called the intersection over union, or IoU.

    Parameters
    ----------
    {labels_or_indicators}
    {sorted_labels}
    {pos_label}
    {average}
    {sample_weight}
    zero_division : {"warn", 0, 1}
        The value for a class that is neither true nor predicted in any row. "warn" gives 0 with an
        `UndefinedMetricWarning`.

    Returns
    -------
    {rate}

    Examples
    --------
    >>> from streammetrics.functional import jaccard_score
    >>> jaccard_score([1, 1, 0], [1, 0, 0])
    0.5
    """
    if math.isnan(stand_in(zero_division)):
        raise ValueError('For jaccard_score, zero_division must be "warn", 0 or 1.')
    counts, found = _count_classes(y_true, y_pred, sample_weight, labels)
    return classes.rate(counts, "jaccard", average, labels, pos_label, zero_division, totals=found)


@documented
def accuracy_score(
    y_true: Any, y_pred: Any, *, normalize: bool = True, sample_weight: Any = None
) -> float:
    """Return the share of rows that are predicted correctly.

    A row of an indicator matrix is correct only if all of its labels are.

    Parameters
    ----------
    {labels_or_indicators}
    normalize : bool
        If False, return the number of correct rows, or their weight, and not their share.
    {sample_weight}

    Returns
    -------
    float
        The share, from 0 to 1, or the number.

    Examples
    --------
    >>> from streammetrics.functional import accuracy_score
    >>> accuracy_score([0, 1, 2, 2], [0, 1, 1, 2])
    0.75
    """
    counts = _count(y_true, y_pred, sample_weight)
    return totals.accuracy(counts) if normalize else float(totals.by_group(counts)[2].sum())


@documented
def hamming_loss(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> float:
    """Return the share of labels that are predicted wrongly.

    With one label per row, this is 1 minus the accuracy. With indicator matrices, it is the share
    of their entries that differ.

    Parameters
    ----------
    {labels_or_indicators}
    {sample_weight}

    Returns
    -------
    float
        The loss, from 0 to 1. Lower is better.

    Examples
    --------
    >>> import numpy as np
    >>> from streammetrics.functional import hamming_loss
    >>> hamming_loss(np.array([[1, 0], [1, 1]]), np.array([[1, 0], [0, 1]]))
    0.25
    """
    counts, found = _count_classes(y_true, y_pred, sample_weight, None)
    if Feature.SETS in counts.kind.offers:
        return registry.named(counts, ["hamming-loss"])["hamming-loss"]
    return float(found.fn.sum() / found.total[0])


@documented
def balanced_accuracy_score(
    y_true: Any, y_pred: Any, *, sample_weight: Any = None, adjusted: bool = False
) -> float:
    """Return the mean recall of the classes in `y_true`, so that each class matters as much.

    Parameters
    ----------
    {single_labels}
    {sample_weight}
    adjusted : bool
        Whether to rescale the result so that guessing scores 0. With k classes, it is then
        ``(score - 1/k) / (1 - 1/k)``.

    Returns
    -------
    float
        The score. The best is 1.

    Examples
    --------
    >>> from streammetrics.functional import balanced_accuracy_score
    >>> balanced_accuracy_score([0, 0, 0, 1], [0, 0, 0, 0])
    0.5
    """
    confusion = _confusion(_count_single(y_true, y_pred, sample_weight), None)
    n_classes = np.count_nonzero(confusion.totals().actual)
    if n_classes < confusion.size:
        warn("y_pred has classes that are not in y_true. They are left out of the mean.")
    score = agreement.balanced_accuracy(confusion)
    return float((score - 1 / n_classes) / (1 - 1 / n_classes) if adjusted else score)


@documented
def matthews_corrcoef(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> float:
    """Return Matthews' correlation coefficient (MCC) between the truth and the predictions.

    For two classes it is ``(TP TN - FP FN) / sqrt((TP + FP) (TP + FN) (TN + FP) (TN + FN))``. For
    more, it is the correlation of the one-hot truth with the one-hot predictions.

    Parameters
    ----------
    {single_labels}
    {sample_weight}

    Returns
    -------
    float
        From -1 to 1. Guessing scores about 0, and always predicting one class scores exactly 0.

    Examples
    --------
    >>> from streammetrics.functional import matthews_corrcoef
    >>> round(matthews_corrcoef([0, 0, 1, 1], [0, 0, 1, 0]), 3)
    0.577
    """
    return float(agreement.mcc(_confusion(_count_single(y_true, y_pred, sample_weight), None)))


@documented
def cohen_kappa_score(
    y1: Any,
    y2: Any,
    *,
    labels: Any = None,
    weights: Any = None,
    sample_weight: Any = None,
    replace_undefined_by: float = math.nan,
) -> float:
    """Return Cohen's kappa: how far two sets of labels agree beyond chance.

    It is ``1 - observed / expected``, where `observed` is the disagreement between the two, and
    `expected` is what it would be if they were independent.

    Parameters
    ----------
    y1 : array-like of shape (n_rows,)
        One label for each row, such as the truth.
    y2 : array-like of shape (n_rows,)
        Another label for each row, such as the prediction. The two may be swapped.
    {sorted_labels}
    weights : {None, "linear", "quadratic"}
        What a disagreement costs, for classes that have an order. None counts all alike. The others
        count the distance between the two classes in `labels`, or its square.
    {sample_weight}
    replace_undefined_by : float
        What to return, with a warning, if no disagreement is expected because there is only one
        label. It is from -1 to 1, or NaN.

    Returns
    -------
    float
        1 for full agreement, and about 0 for agreement by chance.

    Examples
    --------
    >>> from streammetrics.functional import cohen_kappa_score
    >>> cohen_kappa_score([0, 0, 1, 1], [0, 0, 1, 0])
    0.5
    """
    choice("weights", weights, (None, "linear", "quadratic"))
    if abs(replace_undefined_by) > 1:
        raise ValueError("replace_undefined_by must be from -1 to 1, or nan.")
    counts = _count_single(y1, y2, sample_weight)
    classes.warn_if_unordered(counts, weights if labels is None else None)
    confusion = _confusion(counts, labels)
    if math.isnan(kappa := float(agreement.cohen_kappa(confusion, weights))):
        message = (
            f"Kappa is undefined with fewer than two labels, and is set to {replace_undefined_by}."
        )
        warn(message, UndefinedMetricWarning)
        return replace_undefined_by
    return kappa


@documented
def classification_report(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    target_names: Any = None,
    sample_weight: Any = None,
    digits: int = 2,
    output_dict: bool = False,
    zero_division: Any = "warn",
) -> Any:
    """Return the precision, recall, F1 and support of each class, and their averages.

    Parameters
    ----------
    {labels_or_indicators}
    {sorted_labels}
    target_names : list of str, optional
        The names to show for the classes, in the order of the labels.
    {sample_weight}
    digits : int
        The number of decimals in the text.
    output_dict : bool
        Whether to return a dict of unrounded figures, and not text.
    {zero_division}

    Returns
    -------
    str or dict
        A table to print. The dict has a key for each row of that table.

    Examples
    --------
    >>> from streammetrics.functional import classification_report
    >>> print(classification_report(["cat", "dog", "dog"], ["cat", "dog", "cat"]), end="")
                  precision    recall  f1-score   support
    <BLANKLINE>
             cat       0.50      1.00      0.67         1
             dog       1.00      0.50      0.67         2
    <BLANKLINE>
        accuracy                           0.67         3
       macro avg       0.75      0.75      0.67         3
    weighted avg       0.83      0.67      0.67         3
    """
    acc = _accumulate(*_targets(y_true, y_pred, labels), sample_weight, labels)
    checked_names = target_names if labels is None else None
    summary = acc.report(labels, checked_names, digits, zero_division)._summary
    if labels is not None and target_names is not None:
        # Unlike a report, scikit-learn takes too few or too many names here.
        names, n_labels = list(map(str, target_names)), len(summary.classes.labels)
        if len(names) != n_labels:
            warn(f"There are {n_labels} labels but {len(names)} target_names.")
        summary = summary._replace(classes=summary.classes._replace(names=names))
    if output_dict:
        return data.as_dict(summary)
    return text.write(Document([outline.class_table(summary, whole_names=True)]))
