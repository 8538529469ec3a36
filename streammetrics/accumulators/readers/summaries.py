"""What reports show: the table by class, and the table by group."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from streammetrics.accumulators.readers import classes, totals, uncertainty
from streammetrics.accumulators.readers.classes import Labels, stand_in
from streammetrics.arrays import Array, objects, sum_by
from streammetrics.core.counts import Counts
from streammetrics.errors import warn
from streammetrics.inputs.labels import checked
from streammetrics.metrics import rates
from streammetrics.metrics.rates import Totals
from streammetrics.reports.summary import IOU, METRICS, Columns, Summary

Names = Iterable[str] | None


def _rates(iou: bool) -> tuple[str, ...]:
    return (*METRICS, IOU) if iou else METRICS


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
    summary = _by_class(counts, listed, names, digits, zero_division, iou)
    whole = totals.confusion(counts) if confidence is None else uncertainty.unweighted(counts)
    places = classes.chosen(counts, None, listed, 1)
    shown = summary.confusion = whole if isinstance(places, slice) else whole.among(places)
    # The micro average is the accuracy only if the report leaves no class out.
    summary.shows_accuracy = bool((shown.pred < shown.size).all()) and len(shown.true) == len(
        whole.true
    )
    if confidence is not None:
        summary.intervals = uncertainty.for_report(
            whole, places, stand_in(zero_division), confidence, _rates(iou)
        )
    return summary


def of_sets(
    counts: Counts[Any], labels: Labels, names: Names, digits: int, zero_division: Any, iou: bool
) -> Summary:
    summary = _by_class(counts, labels, names, digits, zero_division, iou)
    if set(summary.labels) == set(counts.classes()):
        summary.averages["samples"] = {
            name: classes.sample_rate(counts, name, None, zero_division, 1) for name in _rates(iou)
        }
    summary.figures = {"exact_match": summary.accuracy, "hamming_loss": totals.hamming_loss(counts)}
    return summary


def of_spans(
    counts: Counts[Any], labels: Labels, names: Names, digits: int, zero_division: Any
) -> Summary:
    summary = _by_class(counts, labels, names, digits, zero_division, iou=False, of_groups="micro")
    summary.figures = {"token_accuracy": summary.accuracy}
    summary.entities = counts.kind.scheme or "conlleval"
    return summary


def _by_class(
    counts: Counts[Any],
    labels: Labels,
    names: Names,
    digits: int,
    zero_division: Any,
    iou: bool,
    of_groups: str = "macro",
) -> Summary:
    listed = counts.classes() if labels is None else checked(labels, "labels")
    found = classes.selected(counts, None if labels is None else listed)
    n_samples, quiet = counts.n_samples(), stand_in(zero_division)

    def row(average: str | None, zero_division: Any) -> dict[str, Any]:
        return {
            n: classes.rate_of(found, n, average, zero_division, 1, not n_samples)
            for n in _rates(iou)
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
        n_unanswered=counts.n_rows("unanswered") if counts.kind.missing == "wrong" else None,
    )
    if len(counts.groups):
        summary.tables["groups"] = by_group(counts, of_groups, quiet, iou, with_rest=True)
    return summary


def by_group(
    counts: Counts[Any],
    average: str | None,
    fill: float,
    iou: bool = False,
    with_rest: bool = False,
) -> Columns:
    """With `with_rest`, the rows that are in no group come last, under the key None."""
    slots, codes, found = totals.by_group_and_class(counts)
    rows, weight, right = totals.by_group(counts)
    order, (class_place, size) = counts.groups.order(), counts.class_places()
    rest = [None] * bool(with_rest and rows[0])
    keys = objects([*counts.groups.values(order), *rest])
    group_place = np.concatenate([[len(order) if rest else -1], np.argsort(order)])[slots]
    (kept,) = ((group_place >= 0) & (class_place[codes] < size)).nonzero()
    kept = kept[np.lexsort((class_place[codes[kept]], group_place[kept]))]
    found, group_place = found.select(kept), group_place[kept]
    if average is None:
        per_class = {name: rates.rate(name, found, None, fill) for name in _rates(iou)}
        labels = objects(counts.classes())[class_place[codes[kept]]]
        return {"group": keys[group_place], "label": labels, **per_class, "support": found.actual}
    shown = np.append(order + 1, 0) if rest else order + 1
    # Declared labels, and the columns of a matrix, are classes of every group.
    listed_always = counts.kind.labels is not None or counts.width
    unseen = size - np.bincount(group_place, minlength=len(keys)) if listed_always else 0
    table: Columns = {"group": keys, "n_samples": rows[shown]}
    table["accuracy"] = rates.divide(right, weight, np.nan)[shown]
    for name in _rates(iou):
        means = _average_by(group_place, len(keys), name, found, average, fill, unseen)
        table[name] = np.where(rows[shown] > 0, means, np.nan)
    return table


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


def _average_by(
    groups: Array, size: int, name: str, totals: Totals, average: str, fill: float, unseen: Any
) -> Array:
    """`rates.rate` for every group at once. Each also has `unseen` classes with no rows."""
    above, below = rates.fraction(name, totals)
    if average == "micro":
        return rates.divide(sum_by(groups, above, size), sum_by(groups, below, size), fill)
    values = rates.divide(above, below, fill)
    counted = ~np.isnan(values)
    groups, values, support = groups[counted], values[counted], totals.actual[counted]
    sums, n_classes = sum_by(groups, values, size), np.bincount(groups, minlength=size)
    if not math.isnan(fill):
        sums, n_classes = sums + fill * unseen, n_classes + unseen
    plain = rates.divide(sums, n_classes, np.nan)
    if average == "macro":
        return plain
    mass = sum_by(groups, support, size)
    return np.where(mass > 0, rates.divide(sum_by(groups, values * support, size), mass, 0), plain)
