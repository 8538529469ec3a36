"""Events as columns of the values in their fields, from which bad rows can be set aside."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streammetrics.arrays import Array
from streammetrics.inputs.arrow import ArrowColumn, indices, nulls
from streammetrics.inputs.batch import Batch
from streammetrics.inputs.column import ArrayColumn
from streammetrics.io.cells import Columns, RawColumn
from streammetrics.io.pipeline import find_bad_rows

# Columns that no field has: whether a prediction is a challenger's, the number of the challenger
# that it was compared with, and what pairs it with the other model's.
IS_CHALLENGER, CHALLENGER_NUMBER, KEY = "\0is challenger", "\0challenger", "\0key"
_VOID = "\0void"  # the rows that have this column count as no event
_MANY = 1000  # rows


def written(name: str) -> str:
    """Return the name of the column that says which lines have a field, if only with a null."""
    return f"\0has {name}"


SetAside = Callable[[Array, Exception], None]  # takes the places of rows, and what is wrong


class EventRows(NamedTuple):
    """Each column is Arrow's, NumPy's or a list."""

    columns: Columns
    times: Array
    places: Array  # of their lines in the micro-batch

    @property
    def size(self) -> int:
        return len(self.places)

    def take(self, rows: Array) -> "EventRows":
        """Return some rows, by a mask or by their rising numbers."""
        rows = rows.nonzero()[0] if rows.dtype == bool else rows
        if len(rows) == self.size:
            return self
        columns = {name: _take(data, rows) for name, data in self.columns.items()}
        return EventRows(columns, self.times[rows], self.places[rows])

    def voided(self) -> "EventRows":
        """Return the same rows, to count as no event. A correction to them takes rows back."""
        return self._replace(columns=self.columns | {_VOID: np.ones(self.size, bool)})

    def weigh(self, batch: Batch) -> Batch:
        """Return the batch that these rows were decoded to, with no events if they are void."""
        if _VOID not in self.columns:
            return batch
        return batch._replace(counts=ArrayColumn("count", np.zeros(self.size, int)))

    def has(self, name: str) -> Array:
        if isinstance(data := self.columns[name], list):
            return np.array([value is not None for value in data], bool)
        if isinstance(data, np.ndarray):  # a column from `written`, which is this mask already
            return data.astype(bool)
        absent = nulls(data.combine_chunks())
        return np.ones(len(data), bool) if absent is None else ~absent

    def values(self, name: str) -> list[object]:
        data = self.columns[name]
        if isinstance(data, list):
            return data
        if not isinstance(data, np.ndarray) and data.type == pa.string() and len(data) > _MANY:
            # Labels repeat, and one object for each is quicker to make, to look up and to free.
            coded = data.combine_chunks().dictionary_encode(null_encoding="encode")
            texts = np.array(coded.dictionary.to_pylist(), object)
            data = texts[ArrowColumn(name, coded.indices).numbers().astype(int)]
        values: list[object] = data.tolist() if isinstance(data, np.ndarray) else data.to_pylist()
        return values

    def try_all(
        self, attempt: "Callable[[EventRows, Array], object]", set_aside: SetAside
    ) -> Array:
        """Give `attempt` every row that it will take, with their numbers. Return their mask."""
        return find_bad_rows(
            self.size,
            lambda numbers: attempt(self.take(numbers), numbers),
            lambda numbers, error: set_aside(self.places[numbers], error),
            lambda number: _find_similar(self, number),
        )


class ParsedLines(NamedTuple):
    """Lines of JSON. Those that are blank are in neither part."""

    rows: EventRows
    faults: dict[int, str]  # what is wrong with the line at each other place


def _take(data: RawColumn, rows: Array) -> RawColumn:
    if not len(rows) or rows[-1] - rows[0] + 1 == len(rows):
        return data[int(rows[0]) : int(rows[-1]) + 1] if len(rows) else data[:0]
    return _pick(data, rows)


def _pick(data: RawColumn, rows: Array) -> RawColumn:
    if isinstance(data, list):
        return [data[row] for row in rows.tolist()]
    return data.take(rows if isinstance(data, np.ndarray) else indices(rows))


def interleave(parts: list[EventRows]) -> EventRows:
    """Join rows that have the same fields, in the order of their places."""
    rows = concatenate(parts)
    if (rows.places[1:] > rows.places[:-1]).all():
        return rows
    order = np.argsort(rows.places, kind="stable")
    columns = {name: _pick(data, order) for name, data in rows.columns.items()}
    return EventRows(columns, rows.times[order], rows.places[order])


def concatenate(parts: list[EventRows]) -> EventRows:
    """Join rows that have the same fields, one part after another."""
    if len(parts) == 1:
        return parts[0]
    columns = {name: _concatenate(parts, name) for name in parts[0].columns}
    times, places = (np.concatenate(x) for x in zip(*(part[1:] for part in parts), strict=True))
    return EventRows(columns, times, places)


def _concatenate(parts: list[EventRows], name: str) -> RawColumn:
    """Join a column of all parts. It becomes a list unless Arrow has one type for its values."""
    columns = [part.columns[name] for part in parts]
    if all(isinstance(x, np.ndarray) for x in columns):
        return np.concatenate(columns)
    if not any(isinstance(x, list) for x in columns):
        # Where lines lack a field, its type says nothing.
        kind, *others = {x.type for x in columns if x.null_count < len(x)} or [columns[0].type]
        if not others:
            chunks = (x.chunks if x.type == kind else [pa.nulls(len(x), kind)] for x in columns)
            return pa.chunked_array([*itertools.chain(*chunks)], kind)
    return [value for part in parts for value in part.values(name)]


def _find_similar(rows: EventRows, first: int) -> Array:
    """Return a row that is refused for its lists or objects, and the later rows of their form."""

    def form(value: object) -> object:
        if isinstance(value, list):
            return list(map(type, value))
        return value.keys() if isinstance(value, dict) else None

    one = rows.take(np.array([first]))
    forms = {name: x for name in rows.columns if (x := form(one.values(name)[0])) is not None}
    same = [[form(value) == x for value in rows.values(name)[first:]] for name, x in forms.items()]
    return first + np.flatnonzero(np.logical_and.reduce(same) if same else [True])
