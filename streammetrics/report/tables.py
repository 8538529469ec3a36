"""Columns as the page's tables: cells with their text, bounds and keys to sort by."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streammetrics.arrays import Array, Columns
from streammetrics.report import grids, wording
from streammetrics.report.summary import records

MAX_ROWS = 2000
LONG = 15  # a table with more rows puts the worst first, and gets a filter
_COUNTS = ("support", "count", "n_samples", "caught", "missed", "false_alarms")


class Entry(NamedTuple):
    """One place in a table on the page."""

    text: str
    key: Any = None  # the number to sort by
    under: str = ""  # its interval, or its counts
    is_text: bool = False


class Table(NamedTuple):
    """A table on the page, with a note above it."""

    head: list[str]
    rows: list[list[Entry]]
    note: str = ""
    marked: int | None = None  # a row that stands out

    @property
    def is_long(self) -> bool:
        return len(self.rows) > LONG


def figure(value: float, digits: int, low: float = math.nan, high: float = math.nan) -> Entry:
    if math.isnan(value):
        return Entry("undefined", value)
    bounds = "" if math.isnan(low + high) else f"{low:.{digits}f} to {high:.{digits}f}"
    return Entry(f"{value:.{digits}f}", value, bounds)


def _entry(name: str, row: dict[str, Any], is_figure: bool, digits: int) -> Entry:
    if isinstance(value := row[name], Entry):
        return value
    if not is_figure:
        key = value if isinstance(value, int | float) else None
        return Entry(grids.NO_GROUP if value is None else str(value), key, is_text=True)
    if name in _COUNTS:
        return Entry(f"{int(value):,}" if value % 1 == 0 else f"{value:,.{digits}f}", value)
    return figure(
        value, digits, row.get(f"{name}_low", math.nan), row.get(f"{name}_high", math.nan)
    )


def table(
    columns: Columns, digits: int, note: str = "", headings: dict[str, str] | None = None
) -> Table:
    """Columns named like `f1_low` are not shown apart, but as the bounds of `f1`."""
    bounds = {f"{name}_{end}" for name in columns for end in ("low", "high")}
    shown = {name: c.dtype.kind in "iuf" for name, c in columns.items() if name not in bounds}
    rows = [
        [_entry(name, row, is_figure, digits) for name, is_figure in shown.items()]
        for row in records(columns)
    ]
    return Table(
        [(headings or {}).get(name) or wording.heading(name) for name in shown], rows, note
    )


def of_grid(grid: grids.Grid, note: str = "") -> Table:
    """A table of cells that are already text."""
    head, *rows = grid
    is_text = [name in ("", "label", "metric", "where", "rule", "verdict") for name in head]
    entries = [[Entry(x, is_text=y) for x, y in zip(row, is_text, strict=True)] for row in rows]
    return Table([*head], entries, note)


def taken(columns: Columns, places: Array) -> Columns:
    return {name: column[places] for name, column in columns.items()}


def natural(names: Sequence[Any]) -> Array:
    """The order in which "item 2" comes before "item 10", if the names are text sorted as text."""
    texts = [name for name in names if name is not None]
    if not all(isinstance(name, str) for name in texts) or texts != sorted(texts):
        return np.arange(len(names))

    def key(place: int) -> tuple[bool, list[Any]]:
        parts = re.split(r"([0-9]{1,18})", (names[place] or "").casefold())
        return names[place] is None, [int(x) if n % 2 else x for n, x in enumerate(parts)]

    return np.array(sorted(range(len(names)), key=key), np.intp)
