"""What a report shows of scores, beyond the labels that they predict."""

import numpy as np

from streammetrics.arrays import Array, Columns
from streammetrics.core import layers
from streammetrics.kinds.score_sets import ScoreSetKind
from streammetrics.metrics import group_scores, scores, totals
from streammetrics.metrics.groups import Grouped
from streammetrics.metrics.ranking import roc_auc_by
from streammetrics.metrics.scores import Scores
from streammetrics.report.builders import details, report_bounds, thresholds
from streammetrics.report.summary import Curve, Summary

_CURVES = 6  # classes whose curves a report holds


def add_to(summary: Summary, counts: Scores) -> None:
    """Complete the summary of the decisions with the figures and curves of the scores."""
    if "negatives" not in counts.kind.offers:
        del summary.figures["hamming_loss"]
    summary.threshold, summary.logits = counts.kind.threshold, counts.kind.logits
    summary.score_columns = counts.width
    _lead_with_pos_label(summary, counts)
    if counts.kind.max_bins:
        _add_rankings(summary, counts)
    summary.figures |= {
        "log_loss": scores.log_loss(counts),
        "brier_score": scores.brier_score(counts),
        "calibration_error": scores.calibration_error(counts),
    }
    report_bounds.add_to_figures(summary, counts)
    observed, predicted, weight = scores.calibration(counts, 10)
    name = "winning class" if scores.is_matrix(counts) else str(scores.side_labels(counts)[1])
    name = "all labels" if summary.is_multilabel else name
    summary.curves["calibration"] = [Curve(name, predicted, observed)]
    summary.calibration = {"predicted": predicted, "observed": observed, "count": weight}


def _lead_with_pos_label(summary: Summary, counts: Scores) -> None:
    label = counts.kind.pos_label
    if summary.positive is None or (scores.is_matrix(counts) and label not in counts.classes()):
        return
    place = summary.labels.index(label) if label in summary.labels else None
    if place != summary.positive:
        summary.positive = place
        if summary.group_details is not None:
            decided = scores.decisions(counts, layers.ALL)
            grouped = Grouped.of(decided, with_rest=True)
            summary.group_details = details.of_groups(summary, decided, grouped, summary.confidence)


def _add_rankings(summary: Summary, counts: Scores) -> None:
    columns = scores.averaged_columns(counts)
    grid = thresholds.LOGITS if counts.kind.bins_hold_logits(counts) else thresholds.PROBABILITIES
    # One more place, which stays NaN, for a class that has no column.
    areas, precisions = np.full((2, (counts.width or 1) + 1), np.nan)
    pooled = np.zeros((2, len(grid)))
    for column in columns:
        found = scores.histogram_of(counts, column)
        areas[column], precisions[column] = found.roc_auc(), found.average_precision()
        if summary.is_multilabel:
            pooled += thresholds.counts_at(found, grid)
            summary.binned |= not found.exact
    summary.figures["roc_auc"] = float(areas[columns].mean())
    summary.figures["average_precision"] = float(precisions[columns].mean())
    if scores.is_matrix(counts) and summary.class_details is not None:
        column_of = group_scores.columns_of(counts)
        places = [column_of.get(label, -1) for label in summary.labels]
        summary.class_details |= {"roc_auc": areas[places], "average_precision": precisions[places]}
    if table := summary.tables.get("groups"):
        slots = np.append(counts.groups.order() + 1, 0)[: len(table["group"])]
        table["roc_auc"] = group_scores.ranked(counts, roc_auc_by, "macro", columns)[slots]
    worst = np.sort(np.argsort(areas[columns], kind="stable")[:_CURVES])
    summary.curves = _curves(counts, [columns[place] for place in worst])
    summary.thresholds = _thresholds(summary, counts, grid, pooled)


def _thresholds(summary: Summary, counts: Scores, grid: Array, pooled: Array) -> Columns | None:
    """Those of the positive class, or of all labels together. Many classes have none."""
    others = []
    if isinstance(counts.kind, ScoreSetKind):
        all_labels = totals.by_class(scores.decisions(counts))
        hits, actual, predicted = (float(amounts.sum(dtype=float)) for amounts in all_labels[:3])
    elif (place := summary.positive) is not None and summary.class_details is not None:
        column = group_scores.columns_of(counts).get(summary.labels[place])
        actual = float(summary.support[place])
        if column is None or (counts.width or 1) > 2 or not actual:
            return None
        hits, predicted = (summary.class_details[name][place] for name in ("hits", "predicted"))
        found = scores.histogram_of(counts, column)
        pooled, others = thresholds.counts_at(found, grid), thresholds.notable(found)
        summary.binned = not found.exact
    else:
        return None
    usual = 0.0 if counts.kind.bins_hold_logits(counts) else 0.5
    in_use = usual if summary.threshold is None else summary.threshold
    others = [(*row, "") for row in zip(grid, pooled[0], pooled[1], strict=True)] + others
    return thresholds.table((in_use, hits, predicted), others, actual)


def _curves(counts: Scores, columns: list[int]) -> dict[str, list[Curve]]:
    names = counts.classes() if scores.is_matrix(counts) else scores.side_labels(counts)[1:]
    curves: dict[str, list[Curve]] = {"roc": [], "precision_recall": []}
    for column in columns:
        found, name = scores.histogram_of(counts, column), str(names[column])
        precision, recall, _ = found.precision_recall_curve()
        curves["roc"].append(Curve(name, *found.roc_curve()[:2]))
        # In steps, as average precision sums it: a straight line would overstate it.
        steps = np.repeat(recall, 2)[1:], np.repeat(precision, 2)[:-1]
        curves["precision_recall"].append(Curve(name, *steps))
    return curves
