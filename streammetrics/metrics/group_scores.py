"""Figures of the scores of every group at once. Arrays here run over the groups' slots."""

from collections.abc import Callable

import numpy as np

from streammetrics.arrays import Array, Columns, Label, sum_by
from streammetrics.kernels.bins import compacted
from streammetrics.kernels.losses import CALIBRATION_BINS
from streammetrics.kernels.table import Cells, concatenate
from streammetrics.kinds.scores import BRIER_SUM, LOSS_SUM
from streammetrics.metrics import scores
from streammetrics.metrics.groups import Grouped, positive_place
from streammetrics.metrics.ranking import roc_auc_by
from streammetrics.metrics.rates import divide
from streammetrics.metrics.scores import Scores

Ranking = Callable[[Array, Array, Array, int], Array]
_BINS = 10  # of the calibration error


def _average_precision_by(groups: Array, negatives: Array, positives: Array, size: int) -> Array:
    """Like `roc_auc_by`, from bins sorted by group and then by rising score."""

    def at_or_above(amounts: Array) -> Array:
        sums = np.cumsum(amounts)
        above: Array = sums[np.searchsorted(groups, groups, "right") - 1] - sums + amounts
        return above

    hits = at_or_above(positives)
    precisions = divide(hits, hits + at_or_above(negatives), 0)
    found = divide(sum_by(groups, positives * precisions, size), sum_by(groups, positives, size), 0)
    return np.where(sum_by(groups, negatives + positives, size) > 0, found, np.nan)


_RANKINGS: dict[str, Ranking] = {"roc_auc": roc_auc_by, "average_precision": _average_precision_by}


def _of_bins(counts: Scores, metric: Ranking, cells: Cells) -> Array:
    negatives, positives = cells.amounts.astype(float).T
    return metric(cells.coords[0], negatives, positives, len(counts.groups) + 1)


def ranked(counts: Scores, metric: Ranking, average: str, columns: list[int]) -> Array:
    """`scores.ranked` for each slot."""
    tables, size = (counts.cells(f"bins{column}") for column in columns), len(counts.groups) + 1
    if average == "micro" and len(columns) > 1:
        pooled = concatenate(list(tables))
        return _of_bins(counts, metric, compacted(pooled, len(pooled.rows)))
    plain, weighted, mass = np.zeros((3, size))
    for cells in tables:
        plain += (values := _of_bins(counts, metric, cells)) / len(columns)
        if average == "weighted":
            positives = sum_by(cells.coords[0], cells.amounts[:, 1], size)
            weighted += np.where(positives > 0, values * positives, 0)
            mass += positives
    return np.where(mass > 0, divide(weighted, mass, 0), plain)


def _losses(counts: Scores) -> Columns:
    cells, sums, size = counts.cells("calibration"), counts.cells("sums"), len(counts.groups) + 1
    weight = sum_by(cells.coords[0], cells.amounts, size)

    def mean(place: int) -> Array:
        some = sums.take(sums.coords[1] == place)
        return divide(sum_by(some.coords[0], some.amounts, size), weight, np.nan)

    def binned(some: Cells) -> Array:
        codes = some.coords[0].astype(np.int64) * _BINS + some.coords[1] * _BINS // CALIBRATION_BINS
        return sum_by(codes, some.amounts, size * _BINS).reshape(size, _BINS)

    observed = binned(cells.take(cells.coords[2] == 1))
    gaps = np.abs(observed - binned(sums.take(sums.coords[1] < CALIBRATION_BINS)))
    return {
        "log_loss": mean(LOSS_SUM),
        "brier_score": mean(BRIER_SUM) / (2 if scores.is_binary_matrix(counts) else 1),
        "calibration_error": divide(gaps.sum(axis=1), weight, np.nan),
    }


def columns_of(counts: Scores) -> dict[Label, int]:
    """The column of each class that has one."""
    labels = counts.classes() if scores.is_matrix(counts) else [counts.kind.pos_label]
    return {label: column for column, label in enumerate(labels)}


def _by_class(counts: Scores, grouped: Grouped, metric: Ranking, slots: Array) -> Array:
    values, columns = np.full(len(grouped.label), np.nan), columns_of(counts)
    order = np.argsort(grouped.label, kind="stable")
    ends = np.searchsorted(grouped.label[order], np.arange(len(grouped.labels) + 1))
    for place, label in enumerate(grouped.labels):
        if label in columns and len(pairs := order[ends[place] : ends[place + 1]]):
            found = _of_bins(counts, metric, counts.cells(f"bins{columns[label]}"))
            values[pairs] = found[slots[grouped.group[pairs]]]
    return values


def table(
    counts: Scores, average: str | None, fill: float, iou: bool, pos_label: Label | None
) -> Columns:
    """The rates of what the scores predict, and then the figures of the scores themselves."""
    decided, slots = scores.decisions(counts), counts.groups.order() + 1
    if pos_label is None:
        pos_label = counts.kind.pos_label if average == "binary" else 1
    positive, grouped = positive_place(decided, average, pos_label), Grouped.of(decided)
    found, columns = grouped.table(average, fill, iou, positive), scores.averaged_columns(counts)
    if average == "binary":
        columns = [column for label, column in columns_of(counts).items() if label == pos_label]
    for name, metric in _RANKINGS.items() if counts.kind.max_bins else ():
        if average is None:
            found[name] = _by_class(counts, grouped, metric, slots)
        elif columns:
            found[name] = ranked(counts, metric, average, columns)[slots]
        else:  # the one column of scores is the other class's
            found[name] = np.full(len(slots), np.nan)
    if average is None:
        return found
    return found | {name: values[slots] for name, values in _losses(counts).items()}
