"""The counts behind the rates of groups and of times, which only the page shows."""

import numpy as np

from streammetrics.arrays import Array, Columns, Label
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.metrics.groups import Grouped
from streammetrics.metrics.rates import Totals
from streammetrics.report.summary import SHARES, Summary
from streammetrics.stats import jackknife
from streammetrics.stats.intervals import wilson

_TOTALS = ("hits", "actual", "predicted")


def usual_positive(classes: list[Label], summary: Summary) -> int | None:
    """The place of the class to lead with, of two: 1 beside 0 or -1, and else the rarer."""
    if len(classes) != 2:
        return None
    if not (
        places := [place for place, label in enumerate(summary.classes.labels) if label in classes]
    ):
        return None
    if set(classes) in ({0, 1}, {-1, 1}) and 1 in summary.classes.labels:
        return summary.classes.labels.index(1)
    return min(reversed(places), key=lambda place: summary.classes.support[place])


def _details(
    summary: Summary, rows: Array, right: Array, found: Totals | None, confidence: float
) -> Columns:
    """The parts and wholes of SHARES, with intervals that take each case as independent."""
    details = {} if found is None else dict(zip(_TOTALS, found, strict=False))
    if summary.audit:
        return {}
    if summary.rows.weighted or summary.task.is_estimate:
        return details
    if not summary.task.entities:  # whose accuracy is of tokens, which are far from independent
        details |= {"right": right, "n_samples": rows}
    for name, (part, whole) in SHARES.items():
        if part in details:
            low, high = wilson(details[part], details[whole], confidence)
            details |= {f"{name}_low": low, f"{name}_high": high}
    return details


def of_groups(
    summary: Summary, counts: Counts[Kind], grouped: Grouped, confidence: float
) -> Columns:
    """Return the details of groups, with the counts of the positive class or of all entities."""
    details = _of_groups(summary, grouped, confidence)
    if not (details and summary.rows.clustered and summary.n_samples) or summary.rows.weighted:
        return details
    by_bucket, group = Grouped.by_bucket(counts)
    parts, n_groups = _of_groups(summary, by_bucket, confidence), len(grouped.keys)
    for name, (part, whole) in SHARES.items():
        if part in details:
            found = jackknife.of_shares(group, parts[part], parts[whole], n_groups, confidence)
            details[f"{name}_low"], details[f"{name}_high"] = found[1:]
    return details


def _of_groups(summary: Summary, grouped: Grouped, confidence: float) -> Columns:
    found = grouped.of_class(None) if summary.task.entities else None
    if summary.classes.positive is not None:
        found = grouped.of_class(
            grouped.labels.index(summary.classes.labels[summary.classes.positive])
        )
    return _details(summary, grouped.rows, grouped.right, found, confidence)


def needs_totals(counts: Counts[Kind]) -> bool:
    """Whether the report of these counts may follow a class, or all entities, through time."""
    # Two classes can have three labels, since `ignore_index` is one.
    return len(counts.labels) <= 3 or Feature.ENTITIES in counts.kind.offers


def of_timeline(
    summary: Summary, timeline: Columns, panes: list[tuple[list[Label], Totals]]
) -> Columns:
    """Return the details of a timeline, given each pane's classes and their totals."""
    found = None
    if panes and (summary.task.entities or summary.classes.positive is not None):
        label = (
            None
            if summary.classes.positive is None
            else summary.classes.labels[summary.classes.positive]
        )
        sums = np.zeros((3, len(panes)), np.result_type(summary.classes.support))
        for step, (labels, pane) in enumerate(panes):
            if label is None:
                sums[:, step] = [amounts.sum() for amounts in pane[:3]]
            elif label in labels:
                sums[:, step] = [amounts[labels.index(label)] for amounts in pane[:3]]
        found = Totals(sums[0], sums[1], sums[2], timeline["n_samples"])
    rows = timeline["n_samples"]
    return _details(summary, rows, np.rint(timeline["accuracy"] * rows), found, summary.confidence)
