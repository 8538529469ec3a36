"""Figures of the scores of every group at once. Arrays here run over the groups' slots."""

import numpy as np

from streammetrics.arrays import Array, Columns, Label
from streammetrics.metrics import ranking, scores
from streammetrics.metrics.groups import Grouped, positive_place
from streammetrics.metrics.scores import Scores

_RANKINGS = {"roc_auc": ranking.roc_auc, "average_precision": ranking.average_precision}


def _by_class(counts: Scores, grouped: Grouped, metric: ranking.Formula, slots: Array) -> Array:
    values, columns = np.full(len(grouped.label), np.nan), scores.columns_of(counts)
    order = np.argsort(grouped.label, kind="stable")
    ends = np.searchsorted(grouped.label[order], np.arange(len(grouped.labels) + 1))
    for place, label in enumerate(grouped.labels):
        if label in columns and len(pairs := order[ends[place] : ends[place + 1]]):
            found = scores.mean_ranking(
                counts, metric, None, [columns[label]], len(counts.groups) + 1
            )
            values[pairs] = found[slots[grouped.group[pairs]]]
    return values


def table(
    counts: Scores, average: str | None, fill: float, iou: bool, pos_label: Label | None
) -> Columns:
    """The rates of what the scores predict, and then the figures of the scores themselves."""
    decided, slots = scores.decisions(counts), counts.groups.order() + 1
    n_parts = len(counts.groups) + 1
    if pos_label is None:
        pos_label = counts.kind.pos_label if average == "binary" else 1
    positive, grouped = positive_place(decided, average, pos_label), Grouped.of(decided)
    found, columns = grouped.table(average, fill, iou, positive), scores.averaged_columns(counts)
    if average == "binary":
        columns = [
            column for label, column in scores.columns_of(counts).items() if label == pos_label
        ]
    for name, metric in _RANKINGS.items() if counts.kind.max_bins else ():
        if average is None:
            found[name] = _by_class(counts, grouped, metric, slots)
        elif columns:
            found[name] = scores.mean_ranking(counts, metric, average, columns, n_parts)[slots]
        else:  # the one column of scores is the other class's
            found[name] = np.full(len(slots), np.nan)
    if average is None:
        return found
    return found | {
        "log_loss": scores.log_loss(counts, n_parts)[slots],
        "brier_score": scores.brier_score(counts, n_parts)[slots],
        "calibration_error": scores.calibration_error(counts, n_parts=n_parts)[slots],
    }
