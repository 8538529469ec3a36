"""The counts behind the rates of groups and of times, which only the page shows."""

import numpy as np

from streammetrics.arrays import Columns, Label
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
    places = [place for place, label in enumerate(summary.classes.labels) if label in classes]
    if not places:
        return None
    if set(classes) in ({0, 1}, {-1, 1}) and 1 in summary.classes.labels:
        return summary.classes.labels.index(1)
    return min(reversed(places), key=lambda place: summary.classes.support[place])


def _details(summary: Summary, rows: Shares, found: Totals | None, confidence: float) -> Columns:
    """The parts and wholes of SHARES, with intervals that take each case as independent."""
    if summary.audit:
        return {}
    details = {} if found is None else dict(zip(_TOTALS, found, strict=False))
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


def _of_positives(summary: Summary, grouped: Grouped) -> Totals | None:
    """Return each group's totals of the positive class, or else of all entities."""
    if (positive := summary.classes.positive) is not None:
        label = summary.classes.labels[positive]  # which no row may have
        return grouped.of_class(grouped.labels.index(label) if label in grouped.labels else -1)
    return grouped.of_class(None) if summary.task.entities else None


def _of_groups(summary: Summary, kind: Kind, grouped: Grouped, confidence: float) -> Columns:
    found = _of_positives(summary, grouped)
    rows = Shares.plain(grouped.right, grouped.weight)
    if Feature.MATRIX in kind.offers:
        hits, actual = grouped.totals.tp, grouped.totals.actual
        rows = Shares.by_class(grouped.group, grouped.label, hits, actual, len(grouped.keys))
    return _details(summary, rows, found, confidence)


def by_step(counts: Counts[Kind]) -> Grouped | None:
    """Return counts whose groups are steps, if a report follows classes or entities in time."""
    offers = counts.kind.offers
    if Feature.PAIR in offers or Feature.CLASSES not in offers or not counts.n_samples():
        return None
    is_followed = Feature.SETS not in offers or Feature.ENTITIES in offers
    return Grouped.of(counts.kind.decisions(counts)) if is_followed else None


def known_precisions(timeline: Columns, steps: Grouped) -> Columns:
    """Return a column for the classes whose precision is all that some steps of an audit tell."""
    precisions = divide(steps.totals.tp, steps.totals.predicted, np.nan)
    step, label, precisions = (
        x[~np.isnan(precisions)] for x in (steps.group, steps.label, precisions)
    )
    places, firsts = np.unique(label, return_index=True)
    n_telling = np.bincount(label, np.isnan(timeline["accuracy"])[step])[places]
    columns = {}
    for place in places[np.lexsort((firsts, -n_telling))][: min(_PRECISIONS, sum(n_telling > 0))]:
        columns[f"precision:{steps.labels[place]}"] = column = np.full(len(steps.keys), np.nan)
        column[step[label == place]] = precisions[label == place]
    return columns


def of_timeline(summary: Summary, timeline: Columns, steps: Grouped | None) -> Columns:
    """Return the details of a timeline."""
    if (found := steps and _of_positives(summary, steps)) and not summary.audit:
        found = Totals(*(x.astype(summary.classes.support.dtype) for x in found))
    n_rows = timeline["n_samples"]
    right = np.nan_to_num(timeline["accuracy"] * n_rows)
    rows = Shares.plain(right if summary.rows.weighted else np.rint(right), n_rows)
    if steps is not None and summary.confusion is not None:
        hits, actual = steps.totals.tp, steps.totals.actual
        rows = Shares.by_class(steps.group, steps.label, hits, actual, len(steps.keys))
    return _details(summary, rows, found, summary.confidence)
