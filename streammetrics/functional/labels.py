"""The functions that compare predicted labels with true ones, on accumulators."""

import math
from typing import Any

import numpy as np

from streammetrics.accumulators.multilabel import MultilabelAccumulator
from streammetrics.accumulators.single import Accumulator
from streammetrics.arrays import Array
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.errors import UndefinedMetricWarning, show, warn
from streammetrics.inputs.batch import choice
from streammetrics.inputs.column import Column
from streammetrics.inputs.containers import column
from streammetrics.inputs.indicators import only_columns, read_indicators
from streammetrics.inputs.labels import checked
from streammetrics.inputs.named_columns import require_order, unnamed
from streammetrics.kernels.sets import compare_sparse
from streammetrics.metrics import agreement, classes, totals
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
    y_true: Any, y_pred: Any, sample_weight: Any, labels: Any = None
) -> Accumulator | MultilabelAccumulator:
    true, pred = _targets(y_true, y_pred, labels)
    acc = Accumulator() if true.width is None else MultilabelAccumulator(labels)
    acc._sink.counts.keeps_weightless = True  # as scikit-learn does
    acc.update(true, pred, sample_weight=sample_weight)
    if sample_weight is not None and not acc._sink.read(totals.by_class).total[0]:
        raise ValueError("sample_weight is zero for every row.")
    return acc


def _count(y_true: Any, y_pred: Any, sample_weight: Any, labels: Any = None) -> Counts[Kind]:
    return _accumulate(y_true, y_pred, sample_weight, labels)._sink.counts


def _count_single(y_true: Any, y_pred: Any, sample_weight: Any) -> Counts[Kind]:
    if not isinstance(acc := _accumulate(y_true, y_pred, sample_weight), Accumulator):
        raise ValueError("This metric needs one label per row, not an indicator matrix.")
    return acc._sink.counts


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


def confusion_matrix(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    sample_weight: Any = None,
    normalize: Any = None,
) -> Array:
    """True classes in rows and predicted ones in columns."""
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


def multilabel_confusion_matrix(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    labels: Any = None,
    samplewise: bool = False,
) -> Array:
    """[[TN, FP], [FN, TP]] for each class, or for each row if `samplewise`."""
    acc = _accumulate(y_true, y_pred, sample_weight, labels)
    if not samplewise:
        return acc._sink.read(classes.selected, labels).matrices()
    if isinstance(acc, Accumulator):
        raise ValueError("samplewise=True needs indicator matrices.")
    true, pred = (read_indicators(c, None).as_sets() for c in _targets(y_true, y_pred, labels))
    width = len(acc.labels)
    sets = (true.offsets, true.items.codes), (pred.offsets, pred.items.codes)
    tp, fn, fp = compare_sparse(*sets, width)[0].astype(np.int64)
    matrices = Totals(tp, tp + fn, tp + fp, np.array([width])).matrices()
    return (
        matrices if sample_weight is None else matrices * np.asarray(sample_weight)[:, None, None]
    )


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
    """Precision, recall, F-beta and, if there is no average, support."""
    beta, quiet = require_beta(beta), stand_in(zero_division)
    counts = _count(y_true, y_pred, sample_weight, labels)
    warns = {name: name in warn_for for name in ("precision", "recall")}
    warns["fbeta"] = "f-score" in warn_for and 0 < beta < math.inf  # as in `fbeta_score`
    options = average, labels, pos_label
    precision, recall, fscore = (
        classes.rate(counts, name, *options, zero_division if is_loud else quiet, beta)
        for name, is_loud in warns.items()
    )
    support = classes.selected(counts, labels).actual if average is None else None
    return precision, recall, fscore, support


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
    """Of the rows predicted as a class, the share that belong to it."""
    counts = _count(y_true, y_pred, sample_weight, labels)
    return classes.rate(counts, "precision", average, labels, pos_label, zero_division)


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
    """Of the rows that belong to a class, the share predicted as it."""
    counts = _count(y_true, y_pred, sample_weight, labels)
    return classes.rate(counts, "recall", average, labels, pos_label, zero_division)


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
    """The harmonic mean of precision and recall."""
    counts = _count(y_true, y_pred, sample_weight, labels)
    return classes.rate(counts, "f1", average, labels, pos_label, zero_division)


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
    """Like F1, with recall counting `beta` times as much as precision."""
    if require_beta(beta) in (0, math.inf):  # scikit-learn does not warn at these extremes
        zero_division = stand_in(zero_division)
    counts = _count(y_true, y_pred, sample_weight, labels)
    return classes.rate(counts, "fbeta", average, labels, pos_label, zero_division, float(beta))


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
    """The intersection over the union of a class's true and predicted rows."""
    if math.isnan(stand_in(zero_division)):
        raise ValueError('For jaccard_score, zero_division must be "warn", 0 or 1.')
    counts = _count(y_true, y_pred, sample_weight, labels)
    return classes.rate(counts, "jaccard", average, labels, pos_label, zero_division)


def accuracy_score(
    y_true: Any, y_pred: Any, *, normalize: bool = True, sample_weight: Any = None
) -> float:
    """The share of rows predicted correctly or, without `normalize`, their number."""
    counts = _count(y_true, y_pred, sample_weight)
    return totals.accuracy(counts) if normalize else float(totals.by_group(counts)[2].sum())


def hamming_loss(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> float:
    """The share of labels, or of an indicator matrix's entries, that are predicted wrongly."""
    acc = _accumulate(y_true, y_pred, sample_weight)
    if isinstance(acc, MultilabelAccumulator):
        return acc.hamming_loss()
    found = acc._sink.read(totals.by_class)
    return float(found.fn.sum() / found.total[0])


def balanced_accuracy_score(
    y_true: Any, y_pred: Any, *, sample_weight: Any = None, adjusted: bool = False
) -> float:
    """The mean recall of the classes in `y_true`; if `adjusted`, chance scores 0."""
    confusion = _confusion(_count_single(y_true, y_pred, sample_weight), None)
    n_classes = np.count_nonzero(confusion.totals().actual)
    if n_classes < confusion.size:
        warn("y_pred has classes that are not in y_true. They are left out of the mean.")
    score = agreement.balanced_accuracy(confusion)
    return float((score - 1 / n_classes) / (1 - 1 / n_classes) if adjusted else score)


def matthews_corrcoef(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> float:
    """Matthews' correlation between truth and prediction, from -1 to 1."""
    return float(agreement.mcc(_confusion(_count_single(y_true, y_pred, sample_weight), None)))


def cohen_kappa_score(
    y1: Any,
    y2: Any,
    *,
    labels: Any = None,
    weights: Any = None,
    sample_weight: Any = None,
    replace_undefined_by: float = math.nan,
) -> float:
    """Agreement between two labellings beyond chance."""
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
    """Precision, recall, F1 and support per class and on average, as text or as a dict."""
    acc = _accumulate(y_true, y_pred, sample_weight, labels)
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
