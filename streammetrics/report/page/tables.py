"""Columns as the page's tables: cells with their text, bounds and keys to sort by."""

import math
import re
from collections.abc import Sequence

import numpy as np

from streammetrics.arrays import Array, Columns, Label
from streammetrics.report import grids, wording
from streammetrics.report.document import Cell, DataTable
from streammetrics.report.summary import Row, records

MAX_ROWS = 2000
_COUNTS = (
    "support",
    "count",
    "n_samples",
    "caught",
    "missed",
    "false_alarms",
    "n_labelled",
    "label_next",
)


def figure(value: float, digits: int, low: float = math.nan, high: float = math.nan) -> Cell:
    if math.isnan(value):
        return Cell("undefined", value)
    bounds = "" if math.isnan(low + high) else f"{low:.{digits}f} to {high:.{digits}f}"
    return Cell(f"{value:.{digits}f}", value, bounds)


def _cell(name: str, row: Row, is_figure: bool, digits: int) -> Cell:
    if isinstance(value := row[name], Cell):
        return value
    if not is_figure:
        key = value if isinstance(value, int | float) else None
        return Cell(grids.NO_GROUP if value is None else str(value), key, is_text=True)
    if name in _COUNTS and math.isfinite(value):
        is_whole = math.isclose(value, round(value), rel_tol=1e-12)  # Sums of estimates round.
        return Cell(f"{round(value):,}" if is_whole else f"{value:,.{digits}f}", value)
    return figure(
        value, digits, row.get(f"{name}_low", math.nan), row.get(f"{name}_high", math.nan)
    )


def tabulate(
    columns: Columns, digits: int, note: str = "", headings: dict[str, str] | None = None
) -> DataTable:
    """Columns named like `f1_low` are not shown apart, but as the bounds of `f1`."""
    bounds = {f"{name}_{end}" for name in columns for end in ("low", "high")}
    shown = {name: c.dtype.kind in "iuf" for name, c in columns.items() if name not in bounds}
    rows = [
        [_cell(name, row, is_figure, digits) for name, is_figure in shown.items()]
        for row in records(columns)
    ]
    return DataTable(
        [(headings or {}).get(name) or wording.heading(name) for name in shown], rows, note
    )


def natural_order(names: Sequence[Label | None]) -> Array:
    """Order "item 2" before "item 10", if the names are text that is sorted as text."""
    texts = [name for name in names if isinstance(name, str)]
    if len(texts) + names.count(None) < len(names) or texts != sorted(texts):
        return np.arange(len(names))

    def key(place: int) -> tuple[bool, list[int | str]]:
        parts = re.split(r"([0-9]{1,18})", str(names[place] or "").casefold())
        return names[place] is None, [int(x) if n % 2 else x for n, x in enumerate(parts)]

    return np.array(sorted(range(len(names)), key=key), np.intp)
