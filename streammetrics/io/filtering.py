"""The filter stage: `where`, applied to raw columns before anything is decoded.

Every source is filtered here. A query engine may first drop rows that are sure to fail, by the
values that `Condition.literals` gives it, and this filter then decides on the rows that it returns.
"""

import datetime
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from streammetrics.advice import option
from streammetrics.arrays import Array, Label
from streammetrics.core.where import Where, as_number
from streammetrics.errors import show, warn
from streammetrics.inputs.column import ArrayColumn, CodedColumn, Column
from streammetrics.inputs.containers import column
from streammetrics.inputs.labels import Coded, as_text
from streammetrics.inputs.lists import has_lists
from streammetrics.io import spelling
from streammetrics.io.cells import Columns, RawColumn, as_cells, as_column, take_rows
from streammetrics.io.dialect import Dialect
from streammetrics.state import State

_EXAMPLES = 8
_EXAMPLE_ROWS = 10_000


class Condition:
    """A column, and the values that it may hold. None stands for a missing value."""

    def __init__(self, name: str, wanted: tuple[Label | None, ...], dialect: Dialect) -> None:
        self.name, self.wanted, self._dialect = name, wanted, dialect
        given = [value for value in wanted if value is not None]
        self._texts = {self._fold(str(value)) for value in given}
        # The command gives every value as text, so a text also matches the number that it spells.
        self._numbers = [x for x in map(as_number, given) if isinstance(x, int | float)]
        self._integers = [int(x) for x in self._numbers if abs(x) < np.inf and x == int(x)]
        self._fractions = {value for value in given if isinstance(value, float)}
        self._cells = set(map(self._normalize_cell, wanted))
        self._looks = {spelling.look(value) for value in given if isinstance(value, str)}

    def describe(self, is_text: bool) -> str:
        """Return words that are equal only for conditions that match the same rows."""
        values = self._cells if is_text else {*self._texts, *{None}.intersection(self.wanted)}
        words = sorted("missing" if value is None else repr(value) for value in values)
        return f"{self.name!r} is {' or '.join(words)}"

    def literals(self, value_type: type) -> list[Label | datetime.date]:
        """Return the only values of this type that can match, or none if that is not known."""
        if value_type is str:
            return [] if self._dialect.ignore_case else [*sorted(self._texts)]
        if value_type is not datetime.date:
            return [value_type(x) for x in self._integers if abs(x) < 2**63]
        try:
            return [datetime.date.fromisoformat(str(x)) for x in self.wanted if x is not None]
        except ValueError:
            return []

    def match(self, data: RawColumn, is_text: bool) -> tuple[Array, list[str]]:
        """Return a mask of the rows that match, and values that only look like a wanted one."""
        if is_text and not isinstance(data, CodedColumn):
            data = as_cells(self.name, data)
        source = column(self.name, data)
        if has_lists(source):
            source = column(self.name, as_cells(self.name, source))  # this refuses lists
        if _holds_floats(source):
            values = source.numbers()
            is_wanted = np.isin(values, np.array(self._numbers, values.dtype))
            return is_wanted | np.isnan(values) & (None in self.wanted), []
        coded = source.labels()
        if coded.values is None:
            found = np.isin(coded.codes, self._integers)
        else:
            accepts = self._accepts_cell if is_text else self._accepts_value
            found = np.array([*map(accepts, coded.values), False]).take(coded.codes, mode="clip")
        if coded.absent is not None:
            found = np.where(coded.absent, None in (self._cells if is_text else self.wanted), found)
        return found, self._find_lookalikes(coded, found)

    def _fold(self, text: str) -> str:
        return text.lower() if self._dialect.ignore_case else text

    def _accepts_value(self, value: Label | None) -> bool:
        if isinstance(value, str):
            return self._fold(value) in self._texts
        return value in self._numbers

    def _normalize_cell(self, value: Label | None) -> str | None:
        """Give one text to all spellings that would be one label."""
        if value is None or (text := spelling.trim(as_text(value))) is None:
            return None
        # Fractions stay as they are written: the versions 1.1 and 1.10 differ.
        if not self._dialect.text_labels and isinstance(meant := spelling.literal(text), int):
            text = str(meant)
        return self._fold(text)

    def _accepts_cell(self, text: str | None) -> bool:
        if self._normalize_cell(text) in self._cells:
            return True
        return bool(self._fractions and text and spelling.number(text.strip()) in self._fractions)

    def _find_lookalikes(self, coded: Coded, found: Array) -> list[str]:
        texts = (x for x in coded.values or () if x and isinstance(x, str)) if self._looks else ()
        alike = [x for x in texts if x not in self.wanted and spelling.look(x) in self._looks]
        return [text for text in alike[:_EXAMPLES] if (coded.equals(text) & ~found).any()]


def _holds_floats(source: Column) -> bool:
    is_native = isinstance(source, ArrayColumn) or source.instants() is not None
    return is_native and source.in_numpy().values.dtype.kind == "f"


class FilterResult(NamedTuple):
    """What the filter made of some rows."""

    kept: Array  # the numbers of the rows that match
    n_dropped: int
    lookalikes: list[tuple[str, str]]  # columns, each with a value that looks like a wanted one
    tested: Columns  # the columns of the conditions if no row matched, to take examples from


class RowFilter:
    """Conditions that a row must all meet."""

    def __init__(self, where: Where, dialect: Dialect) -> None:
        self.conditions = [Condition(name, wanted, dialect) for name, wanted in where]

    def apply(self, columns: Columns, text_columns: Collection[str]) -> FilterResult:
        """Find the matching rows. The cells of `text_columns` match in any spelling of a value."""
        masks, lookalikes = [], list[tuple[str, str]]()
        for condition in self.conditions:
            name = condition.name
            mask, texts = condition.match(columns[name], name in text_columns)
            masks.append(mask)
            lookalikes += [(name, text) for text in texts]
        kept = np.flatnonzero(np.logical_and.reduce(masks))
        tested = {} if len(kept) else {x.name: columns[x.name] for x in self.conditions}
        return FilterResult(kept, len(masks[0]) - len(kept), lookalikes, tested)


class FilterTally:
    """What the filter has done in a run so far. It lies in `state`, which a checkpoint saves.

    Unless it `sees_all_rows`, an engine may have dropped rows before, so it gives no figures.
    """

    def __init__(self, where: Where, state: State, sees_all_rows: bool = True) -> None:
        self._where, self.state, self._sees_all_rows = where, state, sees_all_rows

    @property
    def n_dropped(self) -> int:
        return int(self.state.get("filtered", 0))

    def add(self, result: FilterResult) -> None:
        self._add(result.n_dropped, len(result.kept) > 0, result.lookalikes)
        if self._sees_all_rows and not self.state["matched"]:
            for name, data in result.tested.items():
                seen = self.state.setdefault("examples", {})
                values = seen.get(name, []) + _sample_values(name, data)
                seen[name] = [*dict.fromkeys(values)][:_EXAMPLES]

    def merge(self, other: "FilterTally") -> None:
        state = other.state
        self._add(other.n_dropped, state.get("matched", False), state.get("near", {}).items())

    def _add(self, n_dropped: int, matched: bool, lookalikes: Collection[tuple[str, str]]) -> None:
        self.state["filtered"] = self.n_dropped + n_dropped
        self.state["matched"] = self.state.get("matched", False) or matched
        for name, text in lookalikes:
            self.state.setdefault("near", {}).setdefault(name, text)

    def warn_of_misses(self) -> None:
        """Warn if no row matched, or if rows were left out for their spelling."""
        if self.state.get("matched"):
            for name, text in self.state.get("near", {}).items():
                warn(
                    f"Rows where {show(name)} is {show(text)} are left out, though that looks like "
                    "a wanted value. To count them, ask for it too."
                )
        elif self._where and not self._sees_all_rows:
            warn(f"No row meets the conditions of {option('where')}.")
        elif self.n_dropped:
            wanted = " and ".join(
                f"{show(name)} is {' or '.join(map(show, values))}" for name, values in self._where
            )
            held = " ".join(
                f"{show(name)} holds values such as {', '.join(map(show, values))}."
                for name, values in self.state["examples"].items()
            )
            warn(f"In none of the {self.n_dropped:,} rows {wanted}. {held}")


def _sample_values(name: str, data: RawColumn) -> list[str | None]:
    rows = np.arange(0, len(data), max(len(data) // _EXAMPLE_ROWS, 1))
    sample = take_rows(data, rows)
    cells = as_cells(name, sample if isinstance(sample, list) else as_column(name, sample))
    return [*dict.fromkeys(cells.to_pylist())][:_EXAMPLES]
