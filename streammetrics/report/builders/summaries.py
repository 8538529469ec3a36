"""What reports show: the table by class, and the table by group."""

from collections.abc import Iterable
from typing import Any

from streammetrics.arrays import Columns, Label
from streammetrics.core.counts import Counts
from streammetrics.errors import warn
from streammetrics.inputs.labels import checked
from streammetrics.metrics import classes, registry, totals
from streammetrics.metrics.classes import Labels, stand_in
from streammetrics.metrics.groups import Grouped, positive_place, rate_names
from streammetrics.report.builders import details, report_bounds
from streammetrics.report.summary import Summary
from streammetrics.stats import drift, uncertainty
from streammetrics.stats.intervals import USUAL_CONFIDENCE

Names = Iterable[str] | None


def of_labels(
    counts: Counts[Any],
    labels: Labels,
    names: Names,
    digits: int,
    zero_division: Any,
    confidence: float | None,
    iou: bool = False,
) -> Summary:
    listed = None if labels is None else checked(labels, "labels")
    summary = _by_class(counts, listed, names, digits, zero_division, iou, confidence)
    whole = totals.confusion(counts)
    places = classes.chosen(counts, None, listed, 1)
    shown = summary.confusion = whole if isinstance(places, slice) else whole.among(places)
    # The micro average is the accuracy only if the report leaves no class out.
    has_all_cells = len(shown.true) == len(whole.true)
    summary.shows_accuracy = has_all_cells and bool((shown.pred < shown.size).all())
    if confidence is not None:
        report_bounds.add_to(summary, counts, places, confidence)
    return summary


def of_sets(
    counts: Counts[Any],
    labels: Labels,
    names: Names,
    digits: int,
    zero_division: Any,
    confidence: float | None,
    iou: bool,
) -> Summary:
    summary = _by_class(counts, labels, names, digits, zero_division, iou, confidence)
    if set(summary.labels) == set(counts.classes()):
        summary.averages["samples"] = {
            name: classes.sample_rate(counts, name, zero_division) for name in rate_names(iou)
        }
    summary.figures = {"exact_match": summary.accuracy, "hamming_loss": totals.hamming_loss(counts)}
    summary.set_threshold = counts.kind.threshold
    return _bounded(summary, counts, confidence)


def of_spans(
    counts: Counts[Any],
    labels: Labels,
    names: Names,
    digits: int,
    zero_division: Any,
    confidence: float | None,
) -> Summary:
    summary = _by_class(counts, labels, names, digits, zero_division, False, confidence)
    summary.figures = {"token_accuracy": summary.accuracy}
    return _bounded(summary, counts, confidence)


def of_estimates(counts: Counts[Any], digits: int) -> Summary:
    summary = _by_class(counts, None, None, digits, 0, False, None)
    summary.is_estimate, summary.shows_accuracy = True, True
    summary.threshold, summary.logits = counts.kind.threshold, counts.kind.logits
    summary.score_columns = counts.width
    if counts.kind.pos_label in summary.labels and len(summary.labels) == 2:
        summary.positive = summary.labels.index(counts.kind.pos_label)
    summary.group_details = None  # their bounds would be those of counted rows
    summary.figures = registry.named(counts, ["roc_auc"])
    summary.figures["drift"], summary.figures["drift_p_value"] = drift.drift(counts)
    return summary


def _bounded(summary: Summary, counts: Counts[Any], confidence: float | None) -> Summary:
    if confidence is not None:
        places = classes.places(counts, summary.labels) if summary.labels else slice(None)
        report_bounds.add_to(summary, counts, places, confidence)
        report_bounds.add_to_figures(summary, counts)
    return summary


def _by_class(
    counts: Counts[Any],
    labels: Labels,
    names: Names,
    digits: int,
    zero_division: Any,
    iou: bool,
    confidence: float | None,
) -> Summary:
    listed = counts.classes() if labels is None else checked(labels, "labels")
    found = classes.selected(counts, None if labels is None else listed)
    n_samples, quiet = counts.n_samples(), stand_in(zero_division)

    def row(average: str | None, zero_division: Any) -> dict[str, Any]:
        return {
            n: classes.rate_of(found, n, average, zero_division, 1, not n_samples)
            for n in rate_names(iou)
        }

    summary = Summary(
        n_samples=n_samples,
        n_skipped=counts.n_skipped(),
        accuracy=totals.accuracy(counts),
        labels=listed,
        classes=row(None, zero_division),
        names=_names(listed, names, labels is not None),
        support=found.actual,
        averages={average: row(average, quiet) for average in ("micro", "macro", "weighted")},
        digits=digits,
        fill=quiet,
        n_unanswered=counts.n_rows("unanswered") if counts.kind.missing == "wrong" else None,
        entities=(counts.kind.scheme or "conlleval") if "entities" in counts.kind.offers else None,
        weighted=found.actual.dtype.kind == "f" and uncertainty.is_weighted(counts),
        clustered=counts.has_cluster_ids(),
        class_details={"hits": found.tp, "predicted": found.predicted},
    )
    if "matrix" in counts.kind.offers:
        summary.positive = details.usual_positive(counts.classes(), summary)
    if len(counts.groups):
        grouped = Grouped.of(counts, with_rest=True)
        summary.tables["groups"] = grouped.table(summary.average, quiet, iou)
        level = USUAL_CONFIDENCE if confidence is None else confidence
        summary.group_details = details.of_groups(summary, counts, grouped, level)
    return summary


def by_group(
    counts: Counts[Any],
    average: str | None,
    fill: float,
    iou: bool = False,
    with_rest: bool = False,
    pos_label: Label = 1,
) -> Columns:
    """With `with_rest`, the rows that are in no group come last, under the key None."""
    positive = positive_place(counts, average, pos_label)
    return Grouped.of(counts, with_rest).table(average, fill, iou, positive)


def _names(labels: list[Any], target_names: Iterable[str] | None, chosen: bool) -> list[str]:
    if target_names is None:
        return list(map(str, labels))
    names = list(map(str, target_names))
    if len(names) != len(labels):
        message = f"There are {len(labels)} labels but {len(names)} target_names."
        if not chosen:
            raise ValueError(f"{message} Say which class each name stands for, with labels=.")
        warn(message)
    return names
