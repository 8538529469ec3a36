"""`where` on the raw columns of a piece, before anything else is made of them."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from streammetrics.arrays import Array, Label
from streammetrics.core.where import Where, matching
from streammetrics.errors import show, warn
from streammetrics.inputs.arrow import ArrowColumn
from streammetrics.inputs.column import CodedColumn, Column
from streammetrics.inputs.containers import column
from streammetrics.inputs.labels import Coded
from streammetrics.io import spelling
from streammetrics.io.cells import as_cells, is_text
from streammetrics.io.dialect import Dialect
from streammetrics.state import State

_EXAMPLES = 8
_EXAMPLE_ROWS = 10_000


class Kept(NamedTuple):
    """Some rows of an Arrow column. Only a `Column` can take rows of every type."""

    data: Any
    rows: Array


class Left(NamedTuple):
    """The rows of a piece that were left out."""

    n_rows: int = 0
    examples: dict[str, list[str | None]] | None = None  # of each column, if no row was kept
    near: Sequence[tuple[str, str]] = ()  # columns, with values that only look like wanted ones


def filtered(
    columns: dict[str, Any], where: Where, dialect: Dialect, spelled: Collection[str]
) -> tuple[dict[str, Any], Array, Left]:
    """The columns of the rows that match, and their places. `spelled` names columns of cells."""
    results = {n: _matching(n, columns[n], wanted, dialect, n in spelled) for n, wanted in where}
    found = np.logical_and.reduce([rows for rows, _ in results.values()])
    near = [(name, text) for name, (_, texts) in results.items() for text in texts]
    (rows,) = found.nonzero()
    if not len(rows):
        return {}, rows, Left(len(found), {n: _examples(n, columns[n]) for n, _ in where}, near)
    if len(rows) < len(found):
        columns = {name: _taken(data, rows) for name, data in columns.items()}
    return columns, rows, Left(len(found) - len(rows), None, near)


def _taken(data: Any, rows: Array) -> Any:
    if isinstance(data, list):
        return [data[row] for row in rows.tolist()]
    return data.take(rows) if isinstance(data, Column) else Kept(data, rows)


def _matching(
    name: str, data: Any, wanted: Sequence[Label | None], dialect: Dialect, is_spelled: bool
) -> tuple[Array, list[str]]:
    """Which rows match, and the values that do not but look as if they did."""
    if isinstance(data, list | Column) or not is_text(data):
        if not is_spelled and isinstance(source := column(name, data), ArrowColumn):
            return matching(source, wanted), []
        data = data if isinstance(data, CodedColumn) else as_cells(name, data)  # refuses lists
    coded = column(name, data).labels()
    if is_spelled or dialect.ignore_case:
        found = _matching_cells(coded, wanted, dialect, is_spelled)
    else:
        found = matching(CodedColumn(coded), wanted)
    looks = {spelling.look(value) for value in wanted if isinstance(value, str)}
    alike = [text for text in coded.values or () if looks and text and spelling.look(text) in looks]
    near = [text for text in alike if text not in wanted][:_EXAMPLES]
    return found, [text for text in near if (coded.equals(text) & ~found).any()]


def _matching_cells(
    coded: Coded, wanted: Sequence[Label | None], dialect: Dialect, is_spelled: bool
) -> Array:
    def key(value: Label | None) -> str | None:
        """One text for all spellings that would be one label."""
        text = None if value is None else spelling.as_text(value)
        text = spelling.trimmed(text) if text is not None and is_spelled else text
        if text is not None and is_spelled and not dialect.text_labels:
            # Fractions stay as they are written: the versions 1.1 and 1.10 differ.
            meant = spelling.literal(text)
            text = str(meant) if isinstance(meant, int) else text
        return text.lower() if text and dialect.ignore_case else text

    keys, fractions = set(map(key, wanted)), {x for x in wanted if isinstance(x, float)}
    hits = [
        key(text) in keys or bool(fractions and text and spelling.number(text.strip()) in fractions)
        for text in coded.values or ()
    ]
    found = np.array([*hits, False]).take(coded.codes, mode="clip")
    return found if coded.absent is None else np.where(coded.absent, None in keys, found)


def _examples(name: str, data: Any) -> list[str | None]:
    step = max(len(data) // _EXAMPLE_ROWS, 1)
    rows = np.arange(0, len(data), step)
    some = _taken(data if isinstance(data, list) else column(name, data), rows)
    return [*dict.fromkeys(as_cells(name, some).to_pylist())][:_EXAMPLES]


def add_up(position: State, left: Left, n_kept: int) -> None:
    """Add a piece's figures to those of a run, which lie where a checkpoint saves them."""
    position["filtered"] = position.get("filtered", 0) + left.n_rows
    position["matched"] = position.get("matched", False) or n_kept > 0
    for name, text in left.near:
        position.setdefault("near", {}).setdefault(name, text)
    for name, values in (left.examples or {}).items():
        seen = position.setdefault("examples", {})
        seen[name] = [*dict.fromkeys(seen.get(name, []) + values)][:_EXAMPLES]


def warn_of_misses(position: State, where: Where) -> None:
    """Warn if no row matched, or if rows were left out for their spelling."""
    for name, text in position.get("near", {}).items() if position.get("matched") else ():
        warn(
            f"Rows where {show(name)} is {show(text)} are left out, though that looks like a "
            "wanted value. To count them, ask for it too."
        )
    if position.get("filtered") and not position["matched"]:
        wanted = " and ".join(f"{show(n)} is {' or '.join(map(show, v))}" for n, v in where)
        held = " ".join(
            f"{show(name)} holds values such as {', '.join(map(show, values))}."
            for name, values in position["examples"].items()
        )
        warn(f"In none of the {position['filtered']:,} rows {wanted}. {held}")
