"""The arguments of one `update`, before and after they are read."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from streammetrics.advice import Advice
from streammetrics.arrays import Array
from streammetrics.errors import RowError, show, show_number
from streammetrics.inputs import clusters
from streammetrics.inputs.column import Column, MissingColumn
from streammetrics.inputs.containers import column, is_scalar
from streammetrics.inputs.examples import example_column
from streammetrics.inputs.labels import Coded, factorize
from streammetrics.inputs.lists import SetColumn
from streammetrics.inputs.named_columns import Names

_SHORT_CHUNK = 1 << 14  # rows; Arrow chunks shorter than this are joined, not read one by one

Rounding = Callable[[float], float]  # gives a number as the type of some scores would hold it


class Part(Protocol):
    """An argument once it has been read: labels, scores or sets."""

    @property
    def name(self) -> str: ...
    @property
    def absent(self) -> Array | None: ...
    def take(self, which: Array) -> Self: ...


class Numbers(NamedTuple):
    """A vector or matrix of floats, as a `Part`."""

    name: str
    values: Array
    absent: Array | None
    low: float  # of the values that are not missing
    high: float
    rounded: Rounding = float

    @classmethod
    def of(cls, source: Column) -> "Numbers":
        values = source.numbers()
        if values.ndim == 1:  # every pass over a strided column, as `proba[:, 1]` is, would be slow
            values = np.ascontiguousarray(values)
        low, high, absent = values.min(), values.max(), None
        if np.isnan(low):
            absent = np.isnan(values.reshape(len(values), -1).max(axis=1))
            low, high = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
        rounded = source.rounded if values.dtype == np.float32 else float
        return cls(source.name, values, absent, float(low), float(high), rounded)

    def take(self, which: Array) -> "Numbers":
        return self._replace(values=self.values[which], absent=None)

    def require(self, low: float, high: float, remedy: str | Advice) -> None:
        """Refuse the first value outside [low, high]."""
        if self.low < low or self.high > high:
            odd = (self.values < np.float64(low)) | (self.values > np.float64(high))
            value, rows = self.values.flat[odd.argmax()], odd.reshape(len(odd), -1).any(axis=1)
            raise RowError(self.name, f"the value {show_number(value)}", rows, remedy)


class Batch(NamedTuple):
    """The arguments of one `update`."""

    columns: tuple[Column, ...]
    weights: Column | None = None
    group: Column | None = None
    segment: Coded | None = None  # one group key for all rows
    counts: Column | None = None  # how many rows each one stands for
    times: Array | None = None  # epoch seconds, for those who care when rows happened
    buckets: Array | None = None  # of each row's cluster
    fields: Names = ()  # the names of a matrix's columns, once those are in the classes' order
    examples: Column | None = None  # an ID or a text, which is kept for a few mistaken rows

    @classmethod
    def of(
        cls,
        arguments: dict[str, Any],
        sample_weight: Any = None,
        group: Any = None,
        count: Any = None,
        cluster: Any = None,
    ) -> "Batch":
        columns = tuple(column(name, data) for name, data in arguments.items())
        weights = None if sample_weight is None else _vector("sample_weight", sample_weight)
        if count is not None and is_scalar(count):
            raise ValueError("count needs one entry per row. Put a single one in a list.")
        counts = None if count is None else _vector("count", count)
        if group is None or not is_scalar(group):
            batch = cls(columns, weights, None if group is None else _keys(group), None, counts)
        else:
            segment = factorize("group", [group])
            batch = cls(columns, weights, None, segment if segment.absent is None else None, counts)
        same_length(batch.given())
        return batch.clustered(cluster)

    @classmethod
    def of_one(
        cls, names: Sequence[str], values: Sequence[Any], weight: Any, group: Any, time: Any = None
    ) -> "Batch":
        """A batch of one event. Its `time` is in epoch seconds."""
        arguments = {name: [value] for name, value in zip(names, values, strict=True)}
        batch = cls.of(
            arguments, *(None if value is None else [value] for value in (weight, group))
        )
        return batch if time is None else batch._replace(times=np.array([time], np.float64))

    def completed(self, names: Sequence[str]) -> "Batch":
        """Return it with a column for each name. Those that it lacks have no values."""
        given = {column.name: column for column in self.columns}
        columns = (given[x] if x in given else MissingColumn(x, self.size) for x in names)
        return self._replace(columns=tuple(columns))

    def clustered(self, cluster: Any) -> "Batch":
        if cluster is None:
            return self
        return self._replace(buckets=clusters.of_argument(cluster, self.size))

    def with_examples(self, example: Any) -> "Batch":
        if example is None:
            return self
        same_length([self.columns[0], source := example_column(example)])
        return self._replace(examples=source)

    def without_examples(self) -> "Batch":
        return self if self.examples is None else self._replace(examples=None)

    @property
    def size(self) -> int:
        return len(self.columns[0])

    def given(self) -> list[Column]:
        return [c for c in (*self.columns, self.weights, self.group, self.counts) if c is not None]

    def take(self, which: Array | slice) -> "Batch":
        extras = self.weights, self.group, self.counts, self.examples
        weights, group, counts, examples = (None if c is None else c.take(which) for c in extras)
        times, buckets = (None if x is None else x[which] for x in (self.times, self.buckets))
        columns = tuple(c.take(which) for c in self.columns)
        return Batch(
            columns, weights, group, self.segment, counts, times, buckets, self.fields, examples
        )

    def chunks(self, rows: range, longest: int) -> Iterator[range]:
        """Cut `rows` up, where possible at the ends of Arrow's own chunks, to spare a copy."""
        cuts = [rows.start]
        for end in sorted({end for c in self.given() for end in c.breaks() if end in rows}):
            if end - cuts[-1] >= _SHORT_CHUNK:
                cuts.append(end)
        for start, stop in itertools.pairwise([*cuts, rows.stop]):
            for first in range(start, stop, longest):
                yield range(first, min(first + longest, stop))


def _vector(name: str, data: Any) -> Column:
    if (found := column(name, data).as_matrix()).width is not None:
        raise ValueError(f"{name} has {found.width} columns. Give one number per row.")
    return found


def _keys(group: Any) -> Column:
    is_table = hasattr(type(group), "columns") and hasattr(type(group), "shape")
    if isinstance(group, dict) or (is_table and len(group.columns) > 1):
        raise ValueError("group takes one key per row. For columns by name, use Slices.")
    return column("group", group)


def read_keys(group: Column) -> Coded:
    if (keys := group.as_matrix()).width is not None or isinstance(keys, SetColumn):
        remedy = Advice("Give Slices a column for each.", "Repeat --by, with a column for each.")
        raise ValueError(f"{group.name} has several keys per row. {remedy}")
    return keys.labels()


def same_length(columns: Sequence[Column]) -> None:
    for other in columns[1:]:
        if len(other) != len(columns[0]):
            raise ValueError(
                f"{columns[0].name} has {len(columns[0]):,} rows, but {other.name} has "
                f"{len(other):,}. Give both one entry per row."
            )


def choice(argument: str, value: object, allowed: Sequence[str | None]) -> None:
    """Refuse an option that is not one of a few."""
    if not isinstance(value, str | None) or value not in allowed:
        listing = ", ".join(map(repr, allowed))
        raise ValueError(f"{argument} must be one of {listing}, not {show(value)}.")
