"""Names, amounts and whole columns as text."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence

from streammetrics.arrays import Columns
from streammetrics.report.document import Cell, DataTable, abbreviate
from streammetrics.report.summary import Row, records

Grid = Sequence[Sequence[str]]  # the first row is the header
NO_GROUP = "(no group)"
_TEXT_COLUMNS = ("", "label", "model", "metric", "where", "rule", "verdict")
_AMOUNTS = ("support", "count")
# Joiners, soft hyphens and marks of direction. Between ASCII letters they only hide a difference.
_MARKS = r"[\u00ad\u061c\u180e\u200b-\u200f\u2060]+"
_NOT_ASCII = r"[^\x00-\xbf\u061c\u180e\u200b-\u200f\u2060]"
_TYPED = re.compile(
    r"[\u00a0\u1680\u2000-\u200a\u202f\u205f\u3000]"  # spaces
    rf"|(?<={_NOT_ASCII}){_MARKS}|{_MARKS}(?={_NOT_ASCII})"
    r"|\U0001f3f4[\U000e0061-\U000e007a]{4,6}\U000e007f"  # flags such as that of Wales
    r"|[\U0001f000-\U0001faff]"  # emoji that are newer than Python's tables
)


def visible(text: str) -> str:
    """Spell out control characters, so that a terminal shows them and does not obey them.

    Spaces of any width stay, and so do the invisible marks that scripts and emoji are written with.
    """
    if text.isprintable():
        return text
    typed = {place for match in _TYPED.finditer(text) for place in range(*match.span())}
    return "".join(
        c if c.isprintable() or place in typed else c.encode("unicode_escape").decode()
        for place, c in enumerate(text)
    )


def amount_format(amounts: Sequence[float], digits: int) -> str:
    """Whole amounts print as integers; if any is not whole, all are rounded to `digits`."""
    return ".0f" if all(not math.isfinite(x) or x == int(x) for x in amounts) else f".{digits}f"


def short_name(name: object) -> str:
    """Both ends of a long name, since names often differ only at one of them."""
    text = _whole_name(name)
    return text if len(text) <= 26 else f"{text[:12]}…{text[-13:]}"


def _whole_name(name: object) -> str:
    return NO_GROUP if name is None else visible(abbreviate(str(name)))


def short_names(names: Sequence[object]) -> list[str]:
    """Shorten names that stand together. Those with the same ends keep the part that differs.

    >>> short_names([f"Customer asks about a {x} for an earlier order" for x in ("refund", "bill")])
    ['Customer…refund for an…er order', 'Customer…bill for an…er order']
    """
    short, alike = list(map(short_name, names)), defaultdict(list)
    for place, text in enumerate(short):
        alike[text].append(place)
    for places in (x for x in alike.values() if len(x) > 1):
        texts = [_whole_name(names[place]) for place in places]
        first, last = min(texts), max(texts)
        shared = first[: next((n for n, c in enumerate(first) if last[n] != c), len(first))]
        start = max(shared.rfind(" ") + 1, len(shared) - 6)  # of the word, unless it is long
        cut = [f"{x[:8]}…{x[start : start + 14].rsplit(' ', 1)[0]}…{x[-8:]}" for x in texts]
        for place, text in zip(places, cut if len({*cut}) == len(cut) else texts, strict=True):
            short[place] = text
    return short if len({*short}) == len(short) else list(map(_whole_name, names))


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
