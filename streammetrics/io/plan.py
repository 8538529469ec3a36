"""What to count of a table, which goes to wherever its rows are."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.accumulators.single import Accumulator
from streammetrics.accumulators.slices import for_groups
from streammetrics.arrays import Array
from streammetrics.core.where import matching
from streammetrics.errors import RowError, renumbered, show
from streammetrics.inputs.batch import Batch, same_length
from streammetrics.inputs.column import Column
from streammetrics.inputs.containers import column
from streammetrics.inputs.nested import field_at
from streammetrics.io.instants import instants
from streammetrics.io.pieces import no_column
from streammetrics.io.run import Target
from streammetrics.io.spec import ColumnSpec


class Mergeable(Protocol):
    """An accumulator, or a window by time."""

    def empty(self) -> Self: ...

    def merge(self, *others: Self) -> Self: ...


M = TypeVar("M", bound=Mergeable)


def added(*parts: M) -> M:
    """A new total. An engine may cache or reuse the parts, so they must not change."""
    return parts[0].empty().merge(*parts)


def path_of(name: Any, present: Collection[Any]) -> tuple[Any, list[str]]:
    """The column that holds `name`, and the steps from there into nested data."""
    steps = name.split(".") if isinstance(name, str) and name not in present else [name]
    for n_outer in range(len(steps), 0, -1):
        if (root := ".".join(steps[:n_outer]) if n_outer > 1 else steps[0]) in present:
            return root, steps[n_outer:]
    raise no_column(name, list(present))


def names_in(table: Any) -> Sequence[Any]:
    """Of a frame, an Arrow table or a dict of columns."""
    return list(getattr(table, "column_names", None) or getattr(table, "columns", table))


def as_arrow(name: Any, data: Any) -> Any:
    try:
        return pa.chunked_array(data if hasattr(data, "__arrow_c_stream__") else [pa.array(data)])
    except (pa.ArrowException, OverflowError) as error:
        raise ValueError(f"Column {show(name)} has values of several types: {error}.") from None


def columns_of(table: Any, names: Iterable[Any]) -> dict[Any, Any]:
    """These columns of a table, of which some may be paths into nested data."""
    columns, present = {}, names_in(table)
    for name in names:
        root, steps = path_of(name, present)
        columns[name] = field_at(as_arrow(root, table[root]), steps) if steps else table[root]
    return columns


class Plan(NamedTuple):
    """The columns to count, and an empty target, so that earlier counts never go to a worker."""

    selection: ColumnSpec
    blank: Target
    time: str | None = None
    time_format: str | None = None

    @classmethod
    def of(cls, into: BaseAccumulator | None, *names: Any, cluster: Any = None) -> "Plan":
        """`names` are those of the truth, the prediction, and the weights, groups and counts."""
        if not isinstance(into, BaseAccumulator | None):
            raise ValueError(f"into must be an accumulator, not {show(into)}.")
        blank = for_groups(Accumulator(), names[3]) if into is None else into.empty()
        return cls(ColumnSpec.of(blank._sink.kind, *names, cluster=cluster), blank)

    def names(self) -> list[Any]:
        times = [] if self.time is None else [self.time]
        return list(dict.fromkeys([*self.selection.names(), *times]))

    def kept(self, columns: dict[Any, Any]) -> Array | None:
        """The rows that meet the conditions, if there are any."""
        met = [
            matching(column(name, columns[name]), values) for name, values in self.selection.where
        ]
        return np.flatnonzero(np.logical_and.reduce(met)) if met else None

    def feed(self, counts: Target, table: Any) -> int:
        """Count a table whose columns are looked up by name. Returns its number of rows."""
        columns = columns_of(table, self.names())
        n_rows = len(next(iter(columns.values())))
        rows: Array | range = range(n_rows)
        if (kept := self.kept(columns)) is not None:
            rows, columns = kept, self._taken(columns, kept)
        if len(rows):
            with renumbered(rows):
                counts._sink.feed(self._batch(columns))
        return n_rows

    def _taken(self, columns: dict[Any, Any], rows: Array) -> dict[Any, Column]:
        """Each column is named for its argument, since the recorder tells them apart by name."""
        extras = self.selection.extras() | {"time": self.time}
        arguments = {name: argument for argument, name in extras.items()}
        for of, names in reversed(self.selection.inputs.items()):
            arguments |= dict.fromkeys(names, of.name)
        named = {name: column(arguments.get(name, name), x) for name, x in columns.items()}
        same_length([*named.values()])
        return {name: source.take(rows) for name, source in named.items()}

    def _batch(self, columns: dict[Any, Any]) -> Batch:
        batch = self.selection.batch(columns)
        if self.time is None:
            return batch
        return batch._replace(times=instants(column("time", columns[self.time]), self.time_format))

    def counted(self, tables: Iterable[Any]) -> Target:
        """New counts of tables that come in no known order."""
        counts = self.blank.empty()
        try:
            for table in tables:
                self.feed(counts, table)
        except RowError as error:
            raise unplaced(error) from None
        return counts


def unplaced(error: RowError) -> ValueError:
    """Without its row, which in a query or a partition would only mislead."""
    return ValueError(f"{error.argument} has {error.problem}. {error.remedy}")
