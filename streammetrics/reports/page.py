"""A report as HTML. The templates escape everything that they are given."""

import functools
import math
from typing import Any, NamedTuple

import jinja2
import numpy as np

from streammetrics.arrays import Array, objects
from streammetrics.reports import charts, grids, text
from streammetrics.reports.summary import TITLES, Columns, Summary, records

_MAX_ROWS = 2000  # in a table on a page
_NOTEBOOK_ROWS = 30
_HEAT_CLASSES = 16
_PAIRS = 10
_HEADINGS = {
    "n_samples": "rows",
    "f1": "F1",
    "jaccard": "IoU",
    "roc_auc": "ROC AUC",
    "log_loss": "log loss",
}


class Entry(NamedTuple):
    """One place in a table on the page."""

    text: str
    key: Any = None  # the number to sort by
    bounds: str = ""


class Table(NamedTuple):
    """A table on the page, with a note above it."""

    head: list[str]
    rows: list[list[Entry]]
    note: str = ""


@functools.cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("streammetrics.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: grids.visible(value) if type(value) is str else value,
    )


def _table(columns: Columns, digits: int, note: str = "") -> Table:
    """Columns named like `f1_low` are not shown apart, but as the bounds of `f1`."""
    head, *body = grids.grid_of(columns, digits)
    shown = [name for name in head if not name.endswith(("_low", "_high"))]
    rows = []
    for texts, values in zip(body, records(columns), strict=True):
        by_name = dict(zip(head, texts, strict=True))
        rows.append([_entry(name, by_name, values[name]) for name in shown])
    return Table([_HEADINGS.get(name, name) for name in shown], rows, note)


def _entry(name: str, texts: dict[str, str], value: Any) -> Entry:
    if isinstance(value, str | None):
        return Entry(texts[name])
    if isinstance(value, float) and math.isnan(value):
        return Entry("undefined", value)
    bounds = f"{texts[name + '_low']} to {texts[name + '_high']}" if f"{name}_low" in texts else ""
    is_count = name in ("support", "count", "n_samples") and value == int(value)
    return Entry(f"{int(value):,}" if is_count else texts[name], value, bounds)


def _classes(summary: Summary, most: int) -> Table:
    places, total = summary.worst_classes(most), len(summary.labels)
    names = (
        summary.name(p) if summary.name(p) != str(summary.labels[p]) else summary.labels[p]
        for p in places
    )
    columns = {"class": objects(names)} | {
        name: c[places] for name, c in summary.class_columns().items()
    }
    note = f"The {most:,} classes with the lowest F1, of {total:,}." if total > most else ""
    return _table(columns, summary.digits, note)


def _averages(summary: Summary) -> Table:
    rows = [summary.average_row(average) for average in summary.averages]
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return _table({"average": objects(summary.averages), **columns}, summary.digits)


def _capped(columns: Columns, digits: int, what: str) -> Table:
    if (total := len(columns["n_samples"])) <= _MAX_ROWS:
        return _table(columns, digits)
    worst = np.sort(np.argsort(columns.get("f1", columns["n_samples"]), kind="stable")[:_MAX_ROWS])
    note = f"The {_MAX_ROWS:,} {what} with the lowest F1, of {total:,}."
    return _table({name: column[worst] for name, column in columns.items()}, digits, note)


def _headline(summary: Summary) -> list[tuple[str, Entry]]:
    overall, average = summary.overall(), summary.average_row(summary.average)
    is_named_apart = overall.keys() & {"exact_match", "token_accuracy"}
    found = [] if is_named_apart else [("Accuracy", overall, "accuracy")]
    found += [
        (f"{summary.average.title()} {_HEADINGS.get(name, name)}", average, name)
        for name in summary.classes
    ]
    found += [(TITLES[name], overall, name) for name in summary.figures]
    digits = max(summary.digits, 3)
    return [
        (title, _entry(name, {key: f"{x:.{digits}f}" for key, x in row.items()}, row[name]))
        for title, row, name in found
    ]


def _heat(summary: Summary) -> dict[str, Any]:
    places = summary.focus(_HEAT_CLASSES)
    counts, shares = summary.matrix(places)
    return {
        "names": list(map(summary.name, places.tolist())),
        "short": [grids.short_name(summary.name(place)) for place in places.tolist()],
        "rows": [list(map(_heat_entry, *pair)) for pair in zip(counts, shares, strict=True)],
        "total": len(summary.labels),
    }


def _heat_entry(count: Array, share: Array) -> dict[str, Any]:
    # The square root keeps small shares of mistakes visible beside the diagonal.
    return {
        "text": grids.short_amount(float(count)),
        "share": f"{share:.1%}",
        "ink": round(float(share) ** 0.5, 2),
    }


def render(summary: Summary, template: str) -> str:
    context: dict[str, Any] = {
        "summary": summary,
        "notes": list(text.notes(summary))[bool(summary.intervals) :],
    }
    if summary.n_samples:
        most = _NOTEBOOK_ROWS if template == "notebook.html" else _MAX_ROWS
        context |= {
            "headline": _headline(summary),
            "classes": _classes(summary, most),
            "averages": _averages(summary),
        }
    if summary.n_samples and template == "page.html":
        tables, digits, single = summary.tables, summary.digits, summary.confusion is not None
        pairs = tables.get("most_confused") or (summary.most_confused(_PAIRS) if single else None)
        context |= {
            "heat": _heat(summary) if single else None,
            "pairs": pairs and _table(pairs, digits),
            "curves": [charts.of_curves(*item) for item in summary.curves.items()],
            "groups": "groups" in tables and _capped(tables["groups"], digits, "groups"),
            "timeline": "timeline" in tables and _capped(tables["timeline"], digits, "steps"),
            "trend": "timeline" in tables and charts.of_timeline(tables["timeline"]),
        }
    return _environment().get_template(template).render(context)
