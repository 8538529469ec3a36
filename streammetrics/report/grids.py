"""Names, amounts and whole columns as text."""

import math
from collections.abc import Sequence

from streammetrics.arrays import Columns
from streammetrics.report.document import Cell, DataTable, abbreviate
from streammetrics.report.summary import Row, records

Grid = Sequence[Sequence[str]]  # the first row is the header
NO_GROUP = "(no group)"
_TEXT_COLUMNS = ("", "label", "model", "metric", "where", "rule", "verdict")
_AMOUNTS = ("support", "count")


def visible(text: str) -> str:
    """Spell out control characters, so that a terminal shows them and does not obey them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def amount_format(amounts: Sequence[float], digits: int) -> str:
    """Whole amounts print as integers; if any is not whole, all are rounded to `digits`."""
    return ".0f" if all(not math.isfinite(x) or x == int(x) for x in amounts) else f".{digits}f"


def short_name(name: object) -> str:
    """Both ends of a long name, since names often differ only at one of them."""
    text = NO_GROUP if name is None else visible(abbreviate(str(name)))
    return text if len(text) <= 26 else f"{text[:12]}…{text[-13:]}"


def short_amount(amount: float) -> str:
    """About four characters, for a cell of a heat map."""
    for size, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if amount >= max(size * 0.9995, 9999.5):
            return f"{amount / size:.3g}{suffix}"
    return f"{amount:.0f}" if amount >= 10 else f"{amount:.2g}"


def grid_of(columns: Columns, digits: int, brackets: bool = False) -> list[list[str]]:
    """With `brackets`, columns named like `f1_low` and `f1_high` follow `f1` in its cells."""
    formats = {
        name: amount_format(column.tolist(), digits) if name in _AMOUNTS else f".{digits}f"
        for name, column in columns.items()
        if column.dtype.kind == "f"
    }
    bounded = {name for name in formats if brackets and f"{name}_low" in columns}
    ends = {f"{name}_{end}" for name in bounded for end in ("low", "high")}
    shown = [name for name in columns if name not in ends]

    def cell(row: Row, name: str) -> str:
        if (value := row[name]) is None:
            return NO_GROUP
        text = format(value, formats[name]) if name in formats else str(value)
        if name in bounded and not math.isnan(value):
            return f"{text} [{cell(row, f'{name}_low')}, {cell(row, f'{name}_high')}]"
        return text

    return [shown, *([cell(row, name) for name in shown] for row in records(columns))]


def table_of(grid: Grid) -> DataTable:
    """Return a grid as a table that knows which of its columns are not figures."""
    head, *body = grid
    is_text = [name in _TEXT_COLUMNS for name in head]
    rows = [[Cell(x, is_text=y) for x, y in zip(row, is_text, strict=True)] for row in body]
    return DataTable(head, rows)
