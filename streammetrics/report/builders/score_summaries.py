"""What a report shows of scores, beyond the labels that they predict."""

import numpy as np

from streammetrics.arrays import Array, Columns
from streammetrics.core import layers
from streammetrics.core.kind import Feature
from streammetrics.metrics import scores, totals
from streammetrics.metrics.groups import Grouped
from streammetrics.metrics.ranking import roc_auc
from streammetrics.metrics.scores import Scores
from streammetrics.report.builders import (
    calibration,
    cost_figures,
    details,
    report_bounds,
    summaries,
    thresholds,
)
from streammetrics.report.summary import Curve, ScoreFigures, Summary

_CURVES = 6  # classes whose curves a report holds


def summarize_scores(counts: Scores, options: summaries.ReportOptions) -> Summary:
    """Summarize what the scores predict, and add their own figures and curves."""
    kind, decided = counts.kind, scores.decisions(counts, layers.ALL)
    decided.examples = kind.examples(counts)
    if Feature.SETS in kind.offers:
        summary = summaries.summarize_sets(decided, options)
    else:
        summary = summaries.summarize_labels(decided, options)
    task = summary.task._replace(
        threshold=kind.threshold, logits=kind.logits, score_columns=counts.width
    )
    if isinstance(kind.options()["threshold"], list):
        task = summaries.with_threshold(task, counts)
    figures = dict(summary.figures)
    if Feature.NEGATIVES not in kind.offers:
        del figures["hamming_loss"]
    if kind.has_predicted_labels:  # No threshold has made them.
        task = task._replace(score_columns=None)
    summary = summary._replace(task=task, figures=figures)
    if not kind.why_lacking(counts, True):
        summary = _led_by_pos_label(summary, counts)
        summary = _with_rankings(summary, counts) if kind.max_bins else summary
    summary = report_bounds.with_figure_bounds(_with_calibration(summary, counts), counts)
    return cost_figures.with_cheapest_threshold(summary, counts)


def _led_by_pos_label(summary: Summary, counts: Scores) -> Summary:
    label, by_class = counts.kind.pos_label, summary.classes
    if by_class.positive is None or (scores.is_matrix(counts) and label not in counts.classes()):
        return summary
    place = by_class.labels.index(label) if label in by_class.labels else None
    if place == by_class.positive:
        return summary
    summary = summary._replace(classes=by_class._replace(positive=place))
    if summary.groups is None:
        return summary
    decided = scores.decisions(counts, layers.ALL)
    grouped = Grouped.of(decided, with_rest=True)
    found = details.of_groups(summary, decided, grouped, summary.confidence)
    return summary._replace(groups=summary.groups._replace(details=found))


def _with_calibration(summary: Summary, counts: Scores) -> Summary:
    losses = {
        "log_loss": float(scores.log_loss(counts)),
        "brier_score": float(scores.brier_score(counts)),
        "calibration_error": float(scores.calibration_error(counts)),
    }
    if counts.kind.why_lacking(counts, False):
        del losses["log_loss"], losses["brier_score"]
    observed, predicted, weight = scores.calibration(counts, calibration.N_BINS)
    has_winner = scores.calibrates_winner(counts)
    name = "winning class" if has_winner else str(scores.side_labels(counts)[1])
    curve = Curve("all labels" if summary.is_multilabel else name, predicted, observed)
    is_plain = not (summary.rows.weighted or summary.rows.clustered)
    return summary._replace(
        figures={**summary.figures, **losses},
        scores=summary.scores._replace(
            curves={**summary.scores.curves, "calibration": [curve]},
            calibration={"predicted": predicted, "observed": observed, "count": weight},
            calibration_cases=None if is_plain else calibration.effective_cases(counts),
        ),
    )


def _with_rankings(summary: Summary, counts: Scores) -> Summary:
    """Add ROC AUC and average precision, their curves, and the table of thresholds."""
    columns = scores.averaged_columns(counts)
    grid = thresholds.LOGITS if counts.kind.bins_hold_logits(counts) else thresholds.PROBABILITIES
    # One more place, which stays NaN, for a class that has no column.
    areas, precisions = np.full((2, (counts.width or 1) + 1), np.nan)
    pooled, binned = np.zeros((2, len(grid))), False
    for column in columns:
        found = scores.histogram_of(counts, column)
        areas[column], precisions[column] = found.roc_auc(), found.average_precision()
        if summary.is_multilabel:
            pooled += thresholds.counts_at(found, grid)
            binned |= not found.exact
    rankings = {"roc_auc": areas, "average_precision": precisions}
    means = {name: float(values[columns].mean()) for name, values in rankings.items()}

    by_class, groups = summary.classes, summary.groups
    if scores.is_matrix(counts) and by_class.details is not None:
        column_of = scores.columns_of(counts)
        places = [column_of.get(label, -1) for label in by_class.labels]
        of_classes = {name: values[places] for name, values in rankings.items()}
        by_class = by_class._replace(details=by_class.details | of_classes)
    if groups:
        slots = np.append(counts.groups.order() + 1, 0)[: len(groups.table["group"])]
        of_groups = scores.mean_ranking(counts, roc_auc, "macro", columns, len(counts.groups) + 1)
        groups = groups._replace(table=groups.table | {"roc_auc": of_groups[slots]})

    if summary.task.label_thresholds:  # The table compares thresholds that all labels share.
        table: Columns | None = None
    elif summary.is_multilabel:
        table = _pooled_thresholds(summary, counts, grid, pooled)
    else:
        table, binned = _positive_thresholds(summary, counts, grid)
    worst = np.sort(np.argsort(areas[columns], kind="stable")[:_CURVES])
    curves = _curves(counts, [columns[place] for place in worst])
    return summary._replace(
        task=summary.task._replace(ranks_one_column=len(columns) == 1 < (counts.width or 1)),
        classes=by_class,
        figures={**summary.figures, **means},
        scores=ScoreFigures(curves, thresholds=table, binned=binned),
        groups=groups,
    )


def _threshold_in_use(summary: Summary, counts: Scores) -> float:
    if summary.task.threshold is not None:
        return summary.task.threshold
    return 0.0 if counts.kind.bins_hold_logits(counts) else 0.5


def _pooled_thresholds(summary: Summary, counts: Scores, grid: Array, pooled: Array) -> Columns:
    """Tabulate the thresholds of all labels together."""
    all_labels = totals.by_class(scores.decisions(counts))
    hits, actual, predicted = (float(amounts.sum(dtype=float)) for amounts in all_labels[:3])
    others = [(*row, "") for row in zip(grid, pooled[0], pooled[1], strict=True)]
    return thresholds.table((_threshold_in_use(summary, counts), hits, predicted), others, actual)


def _positive_thresholds(
    summary: Summary, counts: Scores, grid: Array
) -> tuple[Columns | None, bool]:
    """Tabulate the thresholds of the positive class, if any, and say whether they are binned."""
    by_class = summary.classes
    if (place := by_class.positive) is None or by_class.details is None:
        return None, False
    column = scores.columns_of(counts).get(by_class.labels[place])
    actual = float(by_class.support[place])
    if column is None or (counts.width or 1) > 2 or not actual:
        return None, False
    hits, predicted = (by_class.details[name][place] for name in ("hits", "predicted"))
    found = scores.histogram_of(counts, column)
    if counts.kind.has_predicted_labels:  # whose own threshold is unknown, unless it is one half
        above, reaching = (
            (found.negatives + found.positives)[x].sum()
            for x in (found.edges > 0.5, found.edges >= 0.5)
        )
        if not above * (1 - 1e-9) <= predicted <= reaching * (1 + 1e-9):
            return None, False
    on_grid = thresholds.counts_at(found, grid)
    others = [(*row, "") for row in zip(grid, on_grid[0], on_grid[1], strict=True)]
    in_use = _threshold_in_use(summary, counts), hits, predicted
    return thresholds.table(in_use, others + thresholds.notable(found), actual), not found.exact


def _curves(counts: Scores, columns: list[int]) -> dict[str, list[Curve]]:
    names = counts.classes() if scores.is_matrix(counts) else scores.side_labels(counts)[1:]
    curves: dict[str, list[Curve]] = {"roc": [], "precision_recall": []}
    for column in columns:
        found, name = scores.histogram_of(counts, column), str(names[column])
        precision, recall, _ = found.precision_recall_curve()
        edges = np.where(found.can_cut(), found.edges, np.nan)
        curves["roc"].append(Curve(name, *found.roc_curve()[:2], np.append(np.nan, edges)))
        # In steps, as average precision sums it: a straight line would overstate it.
        steps = np.repeat(recall, 2)[1:], np.repeat(precision, 2)[:-1]
        at_corners = np.full(len(steps[0]), np.nan)
        at_corners[:-1:2] = edges[::-1]
        curves["precision_recall"].append(Curve(name, *steps, at_corners))
    return curves
