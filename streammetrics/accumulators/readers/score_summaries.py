"""What a report shows of scores, beyond the labels that they predict."""

import numpy as np

from streammetrics.accumulators.kinds.score_sets import ScoreSetKind
from streammetrics.accumulators.readers.scores import (
    Scores,
    averaged_columns,
    brier_score,
    calibration,
    calibration_error,
    histogram_of,
    is_matrix,
    log_loss,
    ranked,
    side_labels,
)
from streammetrics.arrays import Array
from streammetrics.metrics import ranking
from streammetrics.reports.summary import Curve, Summary

_CURVES = 6  # classes whose curves a report holds


def add_to(summary: Summary, counts: Scores) -> None:
    """Complete the summary of the decisions with the figures and curves of the scores."""
    figures, columns = {}, np.array(averaged_columns(counts))
    if counts.kind.max_bins:
        both = ranked(counts, lambda h: (h.roc_auc(), h.average_precision()), None, quiet=True)
        areas, precisions = np.atleast_2d(both)[columns].T
        figures = {"roc_auc": float(areas.mean()), "average_precision": float(precisions.mean())}
        columns = columns[np.sort(np.argsort(areas, kind="stable")[:_CURVES])]
        if table := summary.tables.get("groups"):
            table["roc_auc"] = _group_roc_auc(counts)[: len(table["group"])]
    if "negatives" not in counts.kind.offers:
        del summary.figures["hamming_loss"]
    summary.figures |= figures | {
        "log_loss": log_loss(counts),
        "brier_score": brier_score(counts),
        "calibration_error": calibration_error(counts),
    }
    summary.curves = _curves(counts, columns.tolist() if counts.kind.max_bins else [])
    summary.threshold = counts.kind.threshold


def _group_roc_auc(counts: Scores) -> Array:
    """In the order of the groups, and then for the rows in none."""
    size, columns = len(counts.groups) + 1, averaged_columns(counts)
    total = np.zeros(size)
    for column in columns:
        cells = counts.cells(f"bins{column}")
        negatives, positives = cells.amounts.astype(float).T
        total += ranking.roc_auc_by(cells.coords[0], negatives, positives, size)
    return total.take(np.append(counts.groups.order() + 1, 0)) / len(columns)


def _curves(counts: Scores, columns: list[int]) -> dict[str, list[Curve]]:
    names = counts.classes() if is_matrix(counts) else side_labels(counts)[1:]
    curves: dict[str, list[Curve]] = {"roc": [], "precision_recall": []} if columns else {}
    for column in columns:
        found, name = histogram_of(counts, column), str(names[column])
        precision, recall, _ = found.precision_recall_curve()
        curves["roc"].append(Curve(name, *found.roc_curve()[:2]))
        # In steps, as average precision sums it: a straight line would overstate it.
        steps = np.repeat(recall, 2)[1:], np.repeat(precision, 2)[:-1]
        curves["precision_recall"].append(Curve(name, *steps))
    observed, predicted, _ = calibration(counts, 10)
    name = "winning class" if is_matrix(counts) else str(names[0])
    name = "all labels" if isinstance(counts.kind, ScoreSetKind) else name
    return curves | {"calibration": [Curve(name, predicted, observed)]}
