"""The counts behind the rates of groups and of times, which only the page shows."""

from collections import Counter, defaultdict

import numpy as np

from streammetrics.arrays import Array, Columns, Label
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.metrics.groups import Grouped
from streammetrics.metrics.rates import Totals, divide
from streammetrics.report.summary import SHARES, Summary
from streammetrics.stats import jackknife
from streammetrics.stats.intervals import wilson
from streammetrics.stats.shortfalls import Shares

_PRECISIONS = 3  # the most classes that get a column in the timeline of an audit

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


def _details(summary: Summary, rows: Shares, found: Totals | None, confidence: float) -> Columns:
    """The parts and wholes of SHARES, with intervals that take each case as independent."""
    details = {} if found is None else dict(zip(_TOTALS, found, strict=False))
    if summary.audit:
        return {}
    if summary.task.is_estimate:
        return details
    if not summary.task.entities:  # whose accuracy is of tokens, which are far from independent
        details |= {"right": rows.part, "n_samples": rows.whole}
        details |= {"expected": rows.expected, "spread": rows.spread}
    if found is not None and not summary.task.entities:
        negatives = np.maximum(rows.whole - found.actual, 0)
        passed = np.clip(negatives - (found.predicted - found.tp), 0, negatives)
        details |= {"negatives": negatives, "true_negatives": passed}
    for name, (part, whole) in SHARES.items():
        if part in details and not summary.rows.weighted:
            low, high = wilson(details[part], details[whole], confidence)
            details |= {f"{name}_low": low, f"{name}_high": high}
    return details


def of_groups(
    summary: Summary, counts: Counts[Kind], grouped: Grouped, confidence: float
) -> Columns:
    """Return the details of groups, with the counts of the positive class or of all entities."""
    details = _of_groups(summary, counts.kind, grouped, confidence)
    if not (details and summary.rows.clustered and summary.n_samples) or summary.rows.weighted:
        return details
    by_bucket, group = Grouped.by_bucket(counts)
    parts, n_groups = _of_groups(summary, counts.kind, by_bucket, confidence), len(grouped.keys)
    for name, (part, whole) in SHARES.items():
        if part in details:
            found = jackknife.of_shares(group, parts[part], parts[whole], n_groups, confidence)
            details[f"{name}_low"], details[f"{name}_high"] = found[1:]
    return details


def _of_groups(summary: Summary, kind: Kind, grouped: Grouped, confidence: float) -> Columns:
    found = grouped.of_class(None) if summary.task.entities else None
    if summary.classes.positive is not None:
        found = grouped.of_class(
            grouped.labels.index(summary.classes.labels[summary.classes.positive])
        )
    rows = Shares.plain(grouped.right, grouped.weight)
    if Feature.MATRIX in kind.offers:
        hits, actual = grouped.totals.tp, grouped.totals.actual
        rows = Shares.by_class(grouped.group, grouped.label, hits, actual, len(grouped.keys))
    return _details(summary, rows, found, confidence)


def needs_totals(counts: Counts[Kind]) -> bool:
    """Whether the report of these counts follows its classes, or all entities, through time."""
    return Feature.SETS not in counts.kind.offers or Feature.ENTITIES in counts.kind.offers


def known_precisions(timeline: Columns, panes: list[tuple[list[Label], Totals]]) -> Columns:
    """Return a column for the classes whose precision is all that some steps of an audit tell."""
    columns = defaultdict[Label, Array](lambda: np.full(len(panes), np.nan))
    telling = Counter[Label]()
    for step, (labels, pane) in enumerate(panes):
        precisions = divide(pane.tp, pane.predicted, np.nan)
        for place in np.flatnonzero(~np.isnan(precisions)).tolist():
            columns[labels[place]][step] = precisions[place]
            telling[labels[place]] += bool(np.isnan(timeline["accuracy"][step]))
    return {f"precision:{x}": columns[x] for x, n in telling.most_common(_PRECISIONS) if n}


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
    n_rows = timeline["n_samples"]
    right = np.nan_to_num(timeline["accuracy"] * n_rows)
    rows = Shares.plain(right if summary.rows.weighted else np.rint(right), n_rows)
    if panes and summary.confusion is not None:
        codes: dict[Label, int] = {}
        classes = [codes.setdefault(x, len(codes)) for labels, _ in panes for x in labels]
        steps = np.repeat(np.arange(len(panes)), [len(labels) for labels, _ in panes])
        hits, actual = (np.concatenate([pane[n] for _, pane in panes]) for n in (0, 1))
        rows = Shares.by_class(steps, np.array(classes, np.int64), hits, actual, len(panes))
    return _details(summary, rows, found, summary.confidence)
