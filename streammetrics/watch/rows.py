"""Events as columns of the values in their fields, and the sifting out of bad ones."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streammetrics.arrays import Array
from streammetrics.errors import RowError
from streammetrics.inputs.arrow import indices, nulls

# Columns that no field has: whether a prediction is a challenger's, the contest that it was made
# in, and what pairs it with the other model's.
IS_RIVAL, CONTEST, KEY = "\0is rival", "\0contest", "\0key"

Refusal = Callable[[Array, Exception], None]  # takes the places of rows, and what is wrong


class Rows(NamedTuple):
    """Each column is Arrow's, NumPy's or a list."""

    columns: dict[str, Any]
    times: Array
    places: Array  # of their lines in the turn

    @property
    def size(self) -> int:
        return len(self.places)

    def take(self, rows: Array) -> "Rows":
        """Some rows, by a mask or by their rising numbers."""
        rows = rows.nonzero()[0] if rows.dtype == bool else rows
        if len(rows) == self.size:
            return self
        columns = {name: _taken(data, rows) for name, data in self.columns.items()}
        return Rows(columns, self.times[rows], self.places[rows])

    def has(self, name: str) -> Array:
        if isinstance(data := self.columns[name], list):
            return np.array([value is not None for value in data], bool)
        absent = nulls(data.combine_chunks())
        return np.ones(len(data), bool) if absent is None else ~absent

    def values(self, name: str) -> list[Any]:
        data = self.columns[name]
        if isinstance(data, list):
            return data
        values: list[Any] = data.tolist() if isinstance(data, np.ndarray) else data.to_pylist()
        return values


def _taken(data: Any, rows: Array) -> Any:
    if not len(rows) or rows[-1] - rows[0] + 1 == len(rows):
        return data[int(rows[0]) : int(rows[-1]) + 1] if len(rows) else data[:0]
    if isinstance(data, list):
        return [data[row] for row in rows.tolist()]
    return data.take(rows if isinstance(data, np.ndarray) else indices(rows))


def sifted(rows: Rows, attempt: Callable[[Rows, Array], object], refuse: Refusal) -> Array:
    """Give `attempt`, which takes all rows or none, each row that it will take. Returns which.

    It also gets the rows' numbers. An error that names no rows is traced by halving.
    """
    is_fine = np.ones(rows.size, bool)
    pending = [np.arange(rows.size)]
    while pending:
        numbers = pending.pop()
        if not len(numbers := numbers[is_fine[numbers]]):
            continue
        try:
            attempt(rows.take(numbers), numbers)
        except (ValueError, pa.ArrowException) as error:
            if isinstance(error, RowError) and error.row:
                # It may clash only with an earlier row that is bad itself, so those go first.
                pending += np.split(numbers, [error.row])[::-1]
                continue
            if isinstance(error, RowError) or len(numbers) == 1:
                bad = (
                    numbers[error.rows] if isinstance(error, RowError) else _alike(rows, numbers[0])
                )
                refuse(rows.places[bad], error)
                is_fine[bad] = False
            pending += np.array_split(numbers, 2)[::-1]
    return is_fine


def _alike(rows: Rows, first: int) -> Array:
    """A row whose lists or objects are refused for their form, and the later ones of that form."""

    def form(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(type, value))
        return value.keys() if isinstance(value, dict) else None

    one = rows.take(np.array([first]))
    forms = {name: x for name in rows.columns if (x := form(one.values(name)[0])) is not None}
    same = [[form(value) == x for value in rows.values(name)[first:]] for name, x in forms.items()]
    return first + np.flatnonzero(np.logical_and.reduce(same) if same else [True])
