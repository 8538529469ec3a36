"""The summary of each kind of counts: its figures by class, overall and by group."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array, Columns, Label
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.errors import show
from streammetrics.inputs.labels import checked
from streammetrics.metrics import classes, registry, totals
from streammetrics.metrics.classes import Labels, ZeroDivision, stand_in
from streammetrics.metrics.figures import Figures
from streammetrics.metrics.groups import Grouped, positive_place, rate_names
from streammetrics.metrics.registry import hamming_loss
from streammetrics.report.builders import cost_figures, details, mistakes, report_bounds
from streammetrics.report.summary import Breakdown, ClassFigures, RowFacts, Summary, TaskFacts
from streammetrics.stats import drift
from streammetrics.stats.intervals import USUAL_CONFIDENCE


class ReportOptions(NamedTuple):
    """The arguments of `report`."""

    labels: Labels = None
    target_names: Iterable[str] | None = None
    digits: int = 2
    zero_division: ZeroDivision = 0
    confidence: float | None = None
    iou: bool = False


def summarize_labels(
    counts: Counts[Kind], options: ReportOptions, threshold: float | None = None
) -> Summary:
    """`threshold` is the one at which these labels were taken from scores, if they were."""
    listed = None if options.labels is None else checked(options.labels, "labels")
    summary = _summarize_classes(counts, options._replace(labels=listed))
    whole = totals.confusion(counts)
    places = classes.chosen(counts, None, listed, 1)
    shown = whole if isinstance(places, slice) else whole.among(places)
    # The micro average is the accuracy only if the report leaves no class out.
    is_whole = len(shown.true) == len(whole.true) and bool((shown.pred < shown.size).all())
    summary = summary._replace(
        task=TaskFacts(threshold=threshold),
        classes=summary.classes._replace(shows_accuracy=is_whole),
        confusion=shown,
        intervals=report_bounds.rate_intervals(summary, counts, places, options.confidence),
    )
    return cost_figures.with_cost(summary, counts)


def summarize_sets(counts: Counts[Kind], options: ReportOptions) -> Summary:
    summary = _summarize_classes(counts, options)
    averages = dict(summary.classes.averages)
    if set(summary.classes.labels) == set(counts.classes()):
        averages["samples"] = {
            name: float(classes.sample_rate(counts, name, options.zero_division))
            for name in rate_names(options.iou)
        }
    summary = summary._replace(
        task=with_threshold(TaskFacts(), counts),
        classes=summary.classes._replace(averages=averages),
        figures={
            "exact_match": summary.accuracy,
            "hamming_loss": float(hamming_loss(Figures(counts))),
        },
    )
    return _with_intervals(summary, counts, options.confidence)


def with_threshold(task: TaskFacts, counts: Counts[Kind]) -> TaskFacts:
    """Add the threshold of multilabel counts, or the threshold of each label."""
    if not isinstance(given := counts.kind.options()["threshold"], list):
        return task._replace(set_threshold=given)
    labels = map(str, counts.kind.labels or range(len(given)))
    return task._replace(label_thresholds=dict(zip(labels, given, strict=True)))


def summarize_spans(counts: Counts[Kind], options: ReportOptions) -> Summary:
    summary = _summarize_classes(counts, options)
    summary = summary._replace(figures={"token_accuracy": summary.accuracy})
    return _with_intervals(summary, counts, options.confidence)


def summarize_estimates(counts: Counts[Kind], digits: int) -> Summary:
    summary, kind = _summarize_classes(counts, ReportOptions(digits=digits)), counts.kind
    assert isinstance(kind, drift.Estimating)
    labels, positive = summary.classes.labels, summary.classes.positive
    if kind.pos_label in labels and len(labels) == 2:
        positive = labels.index(kind.pos_label)
    figures = registry.named(counts, ["roc_auc"])
    figures["drift"], figures["drift_p_value"] = drift.drift(counts)
    return summary._replace(
        task=TaskFacts(
            is_estimate=True,
            threshold=kind.threshold,
            logits=kind.logits,
            score_columns=counts.width,
        ),
        classes=summary.classes._replace(positive=positive, shows_accuracy=True),
        figures=figures,
        # The bounds in the details would be those of counted rows.
        groups=summary.groups._replace(details=None) if summary.groups else None,
    )


def _with_intervals(summary: Summary, counts: Counts[Kind], confidence: float | None) -> Summary:
    if confidence is None:
        return summary
    labels = summary.classes.labels
    places = classes.places(counts, labels) if labels else slice(None)
    intervals = report_bounds.rate_intervals(summary, counts, places, confidence)
    return report_bounds.with_figure_bounds(summary._replace(intervals=intervals), counts)


def _summarize_classes(counts: Counts[Kind], options: ReportOptions) -> Summary:
    """Return what the reports of all kinds have."""
    labels, target_names, digits, zero_division, confidence, iou = options
    listed = counts.classes() if labels is None else checked(labels, "labels")
    found = classes.selected(counts, None if labels is None else listed)
    n_samples, fill = counts.n_samples(), stand_in(zero_division)

    def rate(name: str, average: str | None, zero_division: ZeroDivision) -> Array:
        return np.asarray(classes.rate_of(found, name, average, zero_division, 1, not n_samples))

    by_class = ClassFigures(
        labels=listed,
        rates={name: rate(name, None, zero_division) for name in rate_names(iou)},
        names=_names(listed, target_names),
        support=found.actual,
        averages={
            average: {name: float(rate(name, average, fill)) for name in rate_names(iou)}
            for average in ("micro", "macro", "weighted")
        },
        fill=fill,
        details={"hits": found.tp, "predicted": found.predicted},
    )
    if not hasattr(digits, "__index__") or not 0 <= digits <= 100:
        raise ValueError(f"digits must be a whole number from 0 to 100, not {show(digits)}.")
    rows = RowFacts(
        n_skipped=counts.n_skipped(),
        n_unanswered=counts.n_rows("unanswered") if counts.kind.missing == "wrong" else None,
        weighted=found.actual.dtype.kind == "f" and bool(totals.has_weights(counts)),
        clustered=counts.has_cluster_ids(),
    )
    scheme = None
    if Feature.ENTITIES in counts.kind.offers:
        scheme = counts.kind.options()["scheme"] or "conlleval"
    summary = Summary(n_samples, totals.accuracy(counts), digits, rows, TaskFacts(scheme), by_class)
    summary = summary._replace(
        mistakes=mistakes.of_model(counts, None if labels is None else listed)
    )
    if Feature.MATRIX in counts.kind.offers:
        positive = details.usual_positive(counts.classes(), summary)
        summary = summary._replace(classes=by_class._replace(positive=positive))
    if not len(counts.groups):
        return summary
    grouped = Grouped.of(counts, with_rest=True)
    table = grouped.table(summary.average, fill, iou)
    if Feature.AUDIT in counts.kind.offers:  # the details would be those of counted rows
        return summary._replace(groups=Breakdown(table, None))
    level = USUAL_CONFIDENCE if confidence is None else confidence
    return summary._replace(
        groups=Breakdown(table, details.of_groups(summary, counts, grouped, level))
    )


def by_group(
    counts: Counts[Kind], average: str | None, fill: float, iou: bool = False, pos_label: Label = 1
) -> Columns:
    """Return the table of `group_metrics`."""
    return Grouped.of(counts).table(average, fill, iou, positive_place(counts, average, pos_label))


def _names(labels: list[Label], target_names: Iterable[str] | None) -> list[str]:
    if target_names is None:
        return list(map(str, labels))
    names = list(map(str, target_names))
    if len(names) != len(labels):
        raise ValueError(
            f"There are {len(labels)} labels but {len(names)} target_names. Give labels= with the "
            "class that each name stands for, in the same order."
        )
    return names
