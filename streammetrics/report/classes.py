"""The page's headline figures, its table by class and its confusion matrix."""

from typing import Any

import numpy as np

from streammetrics.arrays import Array, Columns, objects, sum_by
from streammetrics.metrics.rates import divide
from streammetrics.report import grids, tables, wording
from streammetrics.report.summary import IOU, Summary
from streammetrics.report.tables import Entry, Table

_HEAT_CLASSES = 16


def _wholes(summary: Summary) -> dict[str, Array]:
    """What each rate is a share of. Where that is 0, the rate is undefined."""
    if summary.classes.details is None:
        return {"recall": summary.classes.support}
    predicted = summary.classes.details["predicted"]
    either = (summary.classes.support > 0) | (predicted > 0)
    return {"precision": predicted, "recall": summary.classes.support, "f1": either, IOU: either}


def _columns(summary: Summary) -> Columns:
    columns = summary.class_columns()
    for name, whole in _wholes(summary).items():
        if name in columns:
            columns[name] = np.where(whole > 0, columns[name], np.nan)
    details = summary.classes.details or {}
    if "roc_auc" in details:
        columns["roc_auc"] = details["roc_auc"]
        columns["average_precision"] = np.where(
            summary.classes.support > 0, details["average_precision"], np.nan
        )
    columns["support"] = columns.pop("support")
    return columns


def _average_row(summary: Summary, average: str) -> dict[str, Any]:
    row = summary.average_row(average)
    return row | {n: np.nan for n, x in _wholes(summary).items() if n in row and not x.any()}


def by_class(summary: Summary, most: int) -> Table:
    places, total = summary.classes.worst(most), len(summary.classes.labels)
    one, many = wording.class_words(summary)
    places = places[tables.natural([summary.classes.labels[place] for place in places])]
    note = f"The {most:,} {many} with the lowest F1, of {total:,}." if total > most else ""
    if len(places) > tables.LONG:
        f1 = np.where(summary.classes.support > 0, summary.classes.rates["f1"], np.inf)[places]
        places, note = places[np.argsort(f1, kind="stable")], f"{note} Lowest F1 first.".strip()
    names = (
        summary.classes.name(p)
        if summary.classes.name(p) != str(summary.classes.labels[p])
        else summary.classes.labels[p]
        for p in places
    )
    columns = {one: objects(names)} | tables.taken(_columns(summary), places)
    return tables.table(columns, summary.digits, note)


def averages(summary: Summary) -> Table:
    rows = [_average_row(summary, average) for average in summary.classes.averages]
    columns = {name: np.array([row.get(name, np.nan) for row in rows]) for name in rows[0]}
    note = ""
    for name, whole in _wholes(summary).items():
        if name in summary.classes.rates and not whole.all():
            fill = summary.classes.rates[name][np.argmin(whole > 0)]
            fate = "is left out of" if np.isnan(fill) else f"counts as {fill:g} in"
            note = f"A rate that is undefined, being 0 out of 0, {fate} the averages."
    return tables.table(
        {"average": objects(summary.classes.averages), **columns}, summary.digits, note
    )


def headline(summary: Summary) -> list[tuple[str, Entry]]:
    """The positive class first, if there is one."""
    overall, average = summary.overall(), _average_row(summary, summary.average)
    found, averaged = [], list(summary.classes.rates)
    if summary.classes.positive is not None:
        row = {name: column[summary.classes.positive] for name, column in _columns(summary).items()}
        found = [(wording.lead_name(summary, n), row, n) for n in ("recall", "precision", "f1")]
        averaged = averaged[2:]
    if not summary.task.entities and not summary.is_multilabel:
        found.append(("Accuracy", overall, "accuracy"))
    found += [(wording.heading(f"{summary.average}_{name}"), average, name) for name in averaged]
    for name in summary.figures:
        is_mean = name in ("roc_auc", "average_precision") and (summary.task.score_columns or 1) > 1
        title = wording.heading(f"macro_{name}") if is_mean else wording.FIGURE_TITLES[name]
        is_accuracy = name in ("exact_match", "token_accuracy")
        found.append((title, overall, "accuracy" if is_accuracy else name))

    def entry(row: dict[str, Any], name: str) -> Entry:
        bounds = (row.get(f"{name}_{end}", np.nan) for end in ("low", "high"))
        return tables.figure(row[name], max(summary.digits, 3), *bounds)

    return [(wording.capital(title), entry(row, name)) for title, row, name in found]


def heat(summary: Summary) -> dict[str, Any]:
    """A row's cells add up to its support: what went elsewhere is in one more column."""
    assert summary.confusion is not None
    places, (size, true, pred, amounts) = summary.focus(_HEAT_CLASSES), summary.confusion
    if len(places) == size:
        places = places[tables.natural(summary.classes.labels)]
    names = list(map(summary.classes.name, places.tolist()))
    counts, support = summary.matrix(places)[0], summary.classes.support[places]
    is_shown = np.isin(pred, places)
    other = support - sum_by(true[is_shown], amounts[is_shown], size)[places]
    other = np.where(other > 1e-9 * support, other, 0)  # sums of weights round
    extra = []
    if len(places) < size or other.any():
        counts, extra = np.column_stack([counts, other]), ["other"]
    shares = divide(counts, support[:, None], 0)
    return {
        "names": names,
        "short": list(map(grids.short_name, names)),
        "extra": extra,
        "rows": [list(map(_heat_entry, *pair)) for pair in zip(counts, shares, strict=True)],
        "total": size,
    }


def _heat_entry(count: Array, share: Array) -> dict[str, Any]:
    # The square root keeps small shares of mistakes visible beside the diagonal.
    return {
        "text": grids.short_amount(float(count)),
        "whole": wording.amount(float(count)),
        "share": f"{share:.1%}",
        "ink": round(float(share) ** 0.5, 2),
    }
