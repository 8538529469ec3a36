"""The page's headline figures, its table by class and its confusion matrix."""

import numpy as np

from streammetrics.arrays import Array, Columns, objects, sum_by, take_rows
from streammetrics.report import grids, wording
from streammetrics.report.document import LONG_TABLE, Cell, DataTable, Matrix
from streammetrics.report.page import tables
from streammetrics.report.summary import IOU, Row, Summary

_MATRIX_CLASSES = 16


def _wholes(summary: Summary) -> dict[str, Array]:
    """Return what each rate is a share of. Where that is 0, the rate is undefined."""
    support, details = summary.classes.support, summary.classes.details
    support = np.where(np.isnan(support), np.inf, support) if summary.audit else support
    if details is None:
        return {"recall": support}
    either = (support > 0) | (details["predicted"] > 0)
    return {"precision": details["predicted"], "recall": support, "f1": either, IOU: either}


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


def _average_row(summary: Summary, average: str) -> Row:
    row = summary.average_row(average)
    return row | {n: np.nan for n, x in _wholes(summary).items() if n in row and not x.any()}


def by_class(summary: Summary, most: int) -> DataTable:
    """Tabulate up to `most` classes, keeping those with the lowest F1."""
    classes, (one, many) = summary.classes, wording.class_words(summary)
    labels, places = classes.labels, classes.worst(most)
    places = places[tables.natural_order([labels[place] for place in places])]
    note = f"The {most:,} {many} with the lowest F1, of {len(labels):,}." * (len(labels) > most)
    if len(places) > LONG_TABLE:
        f1 = np.where(classes.support > 0, classes.rates["f1"], np.inf)[places]
        places, note = places[np.argsort(f1, kind="stable")], f"{note} Lowest F1 first.".strip()
    # A label that was not renamed keeps its type, so that numbers sort as numbers.
    names = (labels[x] if classes.name(x) == str(labels[x]) else classes.name(x) for x in places)
    columns = {one: objects(names)} | take_rows(_columns(summary), places)
    return tables.tabulate(columns, summary.digits, note)


def averages(summary: Summary) -> DataTable:
    rows = [_average_row(summary, average) for average in summary.classes.averages]
    columns = {name: np.array([row.get(name, np.nan) for row in rows]) for name in rows[0]}
    note = ""
    for name, whole in _wholes(summary).items():
        if name in summary.classes.rates and not whole.all():
            fill = summary.classes.rates[name][np.argmin(whole > 0)]
            fate = "is left out of" if np.isnan(fill) else f"counts as {fill:g} in"
            note = f"A rate that is undefined, being 0 out of 0, {fate} the averages."
    return tables.tabulate(
        {"average": objects(summary.classes.averages), **columns}, summary.digits, note
    )


def headline(summary: Summary) -> list[tuple[str, Cell]]:
    """Return the figures for the cards. Those of the positive class, if any, come first."""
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
        is_mean = name in ("roc_auc", "average_precision") and summary.task.averages_rankings
        title = wording.heading(f"macro_{name}") if is_mean else wording.FIGURE_TITLES[name]
        is_accuracy = name in ("exact_match", "token_accuracy")
        found.append((title, overall, "accuracy" if is_accuracy else name))

    def cell(row: Row, name: str) -> Cell:
        bounds = (row.get(f"{name}_{end}", np.nan) for end in ("low", "high"))
        return tables.figure(row[name], max(summary.digits, 3), *bounds)

    return [(wording.capital(title), cell(row, name)) for title, row, name in found]


def confusion_matrix(summary: Summary) -> Matrix:
    """A row's cells add up to its support: what went elsewhere is in one more column."""
    assert summary.confusion is not None
    places, (size, true, pred, amounts) = summary.focus(_MATRIX_CLASSES), summary.confusion
    note = (
        "Each row is a true class, and each column what the model said. A stronger colour is a "
        "larger share of the row."
    )
    if len(places) == size:
        places = places[tables.natural_order(summary.classes.labels)]
    else:
        note += (
            f" Shown are {len(places)} of {size:,} classes: those with the lowest F1, and what "
            "each is most taken for."
        )
    counts, support = summary.matrix(places)[0], summary.classes.support[places]
    is_shown = np.isin(pred, places)
    elsewhere = support - sum_by(true[is_shown], amounts[is_shown], size)[places]
    elsewhere = np.where(elsewhere > 1e-9 * support, elsewhere, 0)  # Sums of weights round.
    other = ""
    if len(places) < size or elsewhere.any():
        counts = np.column_stack([counts, elsewhere])
        other = "every other answer" + ", or none" * bool(summary.rows.n_unanswered)
    names = list(map(summary.classes.name, places.tolist()))
    amount = grids.amount_format(counts.ravel().tolist(), summary.digits)
    found, shown = summary.examples_by_place(), list(enumerate(places.tolist()))
    examples = [(r, c, found[x, y]) for r, x in shown for c, y in shown if (x, y) in found]
    return Matrix(names, counts, support, amount, other, note, examples)
