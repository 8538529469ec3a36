"""The functions that judge each row's scores alone, and take the mean."""

import math
from typing import Any

import numpy as np

from streammetrics.arrays import Array, frozen
from streammetrics.errors import UndefinedMetricWarning, show, warn
from streammetrics.functional.arguments import Classes, Scored, require_flag, sorted_labels
from streammetrics.functional.docstrings import documented
from streammetrics.inputs.labels import one
from streammetrics.kernels.jit import kernel


def _total(values: Array, weights: Array | None, normalize: bool) -> float:
    if weights is None:
        return float(values.sum() / (len(values) if normalize else 1))
    return float((values * weights).sum() / (weights.sum() if normalize else 1))


def _probabilities(y_true: Any, y_proba: Any, sample_weight: Any) -> Scored:
    rows = Scored.of(y_true, "y_proba", y_proba, sample_weight)
    rows.numbers.require(0, 1, "Pass probabilities, such as the sigmoid or softmax of logits.")
    return rows


def _epsilon(rows: Scored) -> float:
    given = rows.source.values.dtype
    return float(np.finfo(given if given == np.float16 else rows.scores.dtype).eps)


def _classes(rows: Scored, labels: Any) -> Classes:
    classes = rows.classes(sorted_labels(labels, strict=False))
    if len(classes.labels) < 2:
        raise ValueError(
            f"{'y_true' if labels is None else 'labels'} has only the label "
            f"{show(classes.labels[0])}. List all the classes in labels."
        )
    return classes


def _true_entries(rows: Scored, labels: Any) -> tuple[Array, ...]:
    """The row and the column of each true class in a matrix of probabilities."""
    if rows.truth.width is not None and labels is None:
        entries = rows.indicators().nonzero()
    else:
        rows.require_columns(classes := _classes(rows, labels))
        entries = np.arange(len(classes.codes)), classes.codes
    if complaint := rows.first_off_one(math.sqrt(_epsilon(rows))):
        warn(str(complaint))
    return entries


@documented
def log_loss(
    y_true: Any,
    y_proba: Any = None,
    *,
    normalize: bool = True,
    sample_weight: Any = None,
    labels: Any = None,
    y_pred: Any = "deprecated",
) -> float:
    """Return the cross-entropy: the mean of ``-ln(p)``, where p is the true class's probability.

    Probabilities are first kept a machine epsilon away from 0 and 1, so the loss is finite.

    Parameters
    ----------
    y_true : array-like of shape (n_rows,) or (n_rows, n_classes)
        The true label of each row, or a one-hot matrix.
    y_proba : array-like of shape (n_rows,) or (n_rows, n_classes)
        Probabilities, with a column for each label in sorted order. With two classes, it may be
        just the probability of the greater label.
    normalize : bool
        If False, return the sum over the rows, and not the mean.
    {sample_weight}
    {column_labels}
    y_pred : array-like, optional
        The old name of `y_proba`. It gives a `FutureWarning`.

    Returns
    -------
    float
        The loss, from 0 up. Lower is better.

    Examples
    --------
    >>> from streammetrics.functional import log_loss
    >>> round(log_loss([0, 1], [0.2, 0.8]), 3)
    0.223
    """
    require_flag("normalize", normalize)
    if not (isinstance(y_pred, str) and y_pred == "deprecated"):
        if y_proba is not None:
            raise ValueError("y_pred is the old name of y_proba. Pass only y_proba.")
        warn("y_pred is the old name of y_proba. Pass y_proba instead.", FutureWarning)
        y_proba = y_pred
    rows = _probabilities(y_true, y_proba, sample_weight)
    owners = None
    if rows.source.width is not None:
        owners, columns = _true_entries(rows, labels)
        given = rows.scores[owners, columns].astype(np.float64, copy=False)
    else:
        if len((classes := _classes(rows, labels)).labels) > 2:
            rows.require_columns(classes)
        # The probability of the true class is p or 1 - p, and this takes no branch to find it.
        given = abs(np.subtract(rows.scores, classes.codes == 0, dtype=np.float64))
    epsilon = _epsilon(rows)
    logs = np.log(given.clip(epsilon, 1 - epsilon, out=given), out=given)
    if rows.truth.width is not None and owners is not None:  # any number of true classes per row
        logs = np.bincount(owners, logs, len(rows.truth))
    return abs(_total(logs, rows.weights, normalize))


def _positive_rows(classes: Classes, pos_label: Any) -> Array:
    if len(classes.labels) > 2:
        raise ValueError(
            f"y_true has the labels {show(classes.labels)}, so y_proba needs a column for each."
        )
    if pos_label is not None:
        return classes.rows(one(pos_label, "pos_label"))
    if isinstance(classes.labels[0], str):
        raise ValueError(
            f"y_true has the labels {show(classes.labels)}. Name the positive one with pos_label."
        )
    return classes.rows(1 if classes.are_flags() else classes.labels[-1])


@documented
def brier_score_loss(
    y_true: Any,
    y_proba: Any,
    *,
    sample_weight: Any = None,
    pos_label: Any = None,
    labels: Any = None,
    scale_by_half: Any = "auto",
) -> float:
    """Return the Brier score: the mean squared error of the probabilities.

    A row's error is the sum over the classes of ``(p - y)**2``, where y is 1 for the true class
    and 0 for the others.

    Parameters
    ----------
    y_true : array-like of shape (n_rows,)
        The true label of each row.
    y_proba : array-like of shape (n_rows,) or (n_rows, n_classes)
        The probability of the positive class, or a column for each label in sorted order.
    {sample_weight}
    pos_label : int, bool or str, optional
        The class that a single column of probabilities is for. By default it is 1 if the labels
        are 0 and 1 or -1 and 1, and otherwise the greater label. Text labels need it.
    {column_labels}
    scale_by_half : bool or "auto"
        Whether to halve the score, so that it lies from 0 to 1. "auto" does so for two classes.

    Returns
    -------
    float
        The score, from 0 to 2, or to 1 if it is halved. Lower is better.

    Examples
    --------
    >>> from streammetrics.functional import brier_score_loss
    >>> brier_score_loss([0, 1], [0.5, 1.0])
    0.125
    """
    if not isinstance(scale_by_half, bool | np.bool_) and scale_by_half != "auto":
        raise ValueError(f'scale_by_half must be True, False or "auto", not {show(scale_by_half)}.')
    rows = _probabilities(y_true, y_proba, sample_weight)
    errors = rows.scores.astype(np.float64)
    if rows.source.width is None:
        errors -= _positive_rows(rows.classes(), pos_label)
        # The other class is off by as much.
        loss = 2 * _total(np.square(errors, out=errors), rows.weights, True)
    else:
        errors[_true_entries(rows, labels)] -= 1
        loss = _total(np.einsum("ij,ij->i", errors, errors), rows.weights, True)
    halved = (rows.source.width or 2) == 2 if scale_by_half == "auto" else scale_by_half
    return loss / 2 if halved else loss


@kernel
def _in_top(codes: Array, scores: Array, k: int, hits: Array) -> None:
    """Mark the rows whose true class is among the best `k`. Of tied columns, the later wins."""
    for row in range(len(codes)):
        code, ahead = codes[row], 0
        own = scores[row, code]
        for column in range(scores.shape[1]):
            score = scores[row, column]
            ahead += (score > own) | ((score == own) & (column > code))
        hits[row] = ahead < k


@documented
def top_k_accuracy_score(
    y_true: Any,
    y_score: Any,
    *,
    k: int = 2,
    normalize: bool = True,
    sample_weight: Any = None,
    labels: Any = None,
) -> float:
    """Return the share of rows whose true class is among the `k` with the highest scores.

    Parameters
    ----------
    y_true : array-like of shape (n_rows,)
        The true label of each row.
    y_score : array-like of shape (n_rows, n_classes) or (n_rows,)
        Scores, with a column for each label in sorted order. Of tied columns, the later one ranks
        higher. With two classes, give only the score of the greater label. That label wins above
        0.5 if all scores are from 0 to 1, and otherwise above 0.
    k : int
        How many of the best classes count as right.
    normalize : bool
        If False, return the number of such rows, or their weight, and not their share.
    {sample_weight}
    {column_labels}

    Returns
    -------
    float
        The share, from 0 to 1, or the number.

    Examples
    --------
    >>> from streammetrics.functional import top_k_accuracy_score
    >>> scores = [[0.5, 0.3, 0.2], [0.5, 0.3, 0.2], [0.5, 0.3, 0.2], [0.1, 0.2, 0.7]]
    >>> top_k_accuracy_score([0, 1, 2, 2], scores, k=2)
    0.75
    """
    if not isinstance(k, int | np.integer) or k < 1:
        raise ValueError(f"k must be an integer from 1 on, not {show(k)}.")
    require_flag("normalize", normalize)
    rows = Scored.of(y_true, "y_score", y_score, sample_weight)
    classes = rows.classes(sorted_labels(labels))
    size, hits = len(classes.labels), np.ones(len(classes.codes), bool)
    if size == 2:
        scores = rows.vector()
    elif size > 2:
        rows.require_columns(classes)
        scores = rows.scores
    else:
        raise ValueError(f"The only label is {show(classes.labels[0])}. List them all in labels.")
    if k >= size:
        message = f"With k={k} and only {size} classes, every row is right. Pass a smaller k."
        warn(message, UndefinedMetricWarning)
    elif size == 2:
        are_probabilities = rows.numbers.low >= 0 and rows.numbers.high <= 1
        hits = (scores > (0.5 if are_probabilities else 0)) == classes.codes
    else:
        _in_top(frozen(classes.codes), frozen(scores), int(k), hits)
    return _total(hits, rows.weights, normalize)
