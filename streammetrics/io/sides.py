"""One side of a join, as Parquet files that DuckDB can read more than once."""

import glob
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from streammetrics.core.kind import Kind
from streammetrics.core.where import Where
from streammetrics.inputs.arrow import ArrowColumn
from streammetrics.io import frames
from streammetrics.io.cells import as_arrow, is_text
from streammetrics.io.dialect import Dialect
from streammetrics.io.fields import FieldPath, MissingColumnError
from streammetrics.io.filtering import FilterTally, RowFilter
from streammetrics.io.raw import RawTable, raw_tables
from streammetrics.io.sources import Source
from streammetrics.io.spec import ColumnSpec

if TYPE_CHECKING:
    import duckdb


@dataclass
class SpooledSide:
    """Files that hold an ID and the columns `names`, at `places`."""

    name: str
    names: list[str]
    places: Sequence[int]
    files: list[str] = field(default_factory=list)
    n_rows: int = 0
    n_filtered: int = 0
    keeps_all: bool = False  # whether the rows that were filtered out are there, marked as such
    is_text: bool = False
    delimiter: str | None = None
    folders: set[str] = field(default_factory=set)  # the columns that folder names gave, as text

    def relation(
        self, connection: "duckdb.DuckDBPyConnection", prefix: str
    ) -> "duckdb.DuckDBPyRelation":
        aliases = ["id", *(f"{prefix}{n}" for n in range(len(self.names)))]
        aliases += ["is_wanted"] * self.keeps_all
        rows = connection.read_parquet(
            list(map(glob.escape, self.files)), union_by_name=True, hive_partitioning=False
        )
        return rows.select(
            ", ".join(f"#{p + 1} AS {x}" for p, x in zip(self.places, aliases, strict=True))
        )


@dataclass
class JoinSide:
    """Files, or else a frame, with the inputs of one role."""

    name: str
    files: Sequence[Source]
    frame: object
    spec: ColumnSpec
    kind: Kind
    dialect: Dialect

    def has(self, name: str) -> bool | None:
        """Whether it has a column, or None if that cannot be seen without using up its rows."""
        if not self.files:
            present = frames.peek_column_names(self.frame)
            if present is None:
                return None
            return FieldPath.find(name, {*map(str, present)}.__contains__) is not None
        for source in self.files:  # up to the first that has rows
            if source.size is None:
                return None
            try:
                if next(raw_tables([source], self.spec, self.kind, self.dialect, [name]), None):
                    break
            except MissingColumnError:
                return False
        return True

    def _tables(self, names: list[str]) -> Iterator[RawTable]:
        if self.files:
            return raw_tables(self.files, self.spec, self.kind, self.dialect, names)
        return (
            RawTable(
                Source(self.name, None),
                pa.table({str(n): _without_views(as_arrow(n, x[n])) for n in names}),
                False,
                None,
            )
            for x in frames.read_columns(self.frame, names)
        )

    def spool(
        self, key: str, names: list[str], where: Where, stem: Path, keeps_all: bool = False
    ) -> SpooledSide:
        """Write the rows that meet `where`. If it `keeps_all`, a last column says which do."""
        import pyarrow.parquet as pq

        wanted = [key, *names]
        if not where and (direct := self._in_place(wanted)) is not None:
            return direct
        found = SpooledSide(self.name, names, range(len(wanted) + keeps_all), keeps_all=keeps_all)
        raws = self._tables(list(dict.fromkeys([*wanted, *dict(where)])))
        row_filter, tally = RowFilter(where, self.dialect), FilterTally(where, {})
        tables = (self._filter_table(raw, wanted, row_filter, tally, found) for raw in raws)
        for schema, run in itertools.groupby(tables, lambda table: table.schema):
            found.files.append(f"{stem}{len(found.files)}.parquet")
            with pq.ParquetWriter(found.files[-1], schema, compression="lz4") as writer:
                for table in run:
                    writer.write_table(table)
        tally.warn_of_misses()
        found.n_filtered = tally.n_dropped
        if not found.files:
            found.files.append(f"{stem}.parquet")
            pq.write_table(pa.table({f"c{n}": pa.nulls(0) for n in found.places}), found.files[0])
        return found

    def _filter_table(
        self,
        raw: RawTable,
        wanted: list[str],
        row_filter: RowFilter,
        tally: FilterTally,
        found: SpooledSide,
    ) -> pa.Table:
        """Return the wanted columns of the rows that match, and add their figures to `found`."""
        import pyarrow.compute as pc

        columns = [raw.table[str(name)] for name in wanted]
        found.n_rows += len(raw.table)
        if row_filter.conditions:
            tested = {x.name: raw.table[str(x.name)] for x in row_filter.conditions}
            tally.add(result := row_filter.apply(tested, tested if raw.is_text else ()))
            found.n_rows -= result.n_dropped
            if found.keeps_all:
                columns.append(pa.array(np.isin(np.arange(len(raw.table)), result.kept)))
            else:
                columns = [ArrowColumn("", cells).take(result.kept).data for cells in columns]
        if raw.is_text and is_text(columns[0]):
            ids = pc.utf8_trim_whitespace(columns[0])
            columns[0] = pc.if_else(pc.equal(ids, ""), None, ids)
        found.is_text |= raw.is_text
        found.folders.update(raw.source.partitions())
        found.delimiter = ";" if found.delimiter == ";" else raw.delimiter or found.delimiter
        return pa.table(columns, [f"c{place}" for place in found.places])

    def _in_place(self, wanted: list[str]) -> SpooledSide | None:
        """Local Parquet files of one schema, with these very names, need no copy."""
        import pyarrow.parquet as pq

        for source in self.files:
            if source.remote or source.entry.batches or source.size is None or source.holds_text():
                return None
            with source.open() as file:
                if file.format != "parquet":
                    return None
        footers = [pq.read_metadata(source.path) for source in self.files]
        if not footers or any(footer.schema != footers[0].schema for footer in footers):
            return None
        present = footers[0].schema.to_arrow_schema().names
        if any(present.count(name) != 1 for name in wanted):
            return None
        for source in self.files:  # so that a file is refused here if it would be anywhere
            next(raw_tables([source], self.spec, self.kind, self.dialect, wanted), None)
        files = [str(Path(source.path).absolute()) for source in self.files]
        n_rows = sum(x.row_group(n).num_rows for x in footers for n in range(x.num_row_groups))
        return SpooledSide(self.name, wanted[1:], list(map(present.index, wanted)), files, n_rows)


def _without_views(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """polars holds text as views. Arrow cannot take rows of nested views, nor write all of them."""

    def plain(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_dictionary(kind):
            return pa.dictionary(kind.index_type, plain(kind.value_type))
        if pa.types.is_struct(kind):
            return pa.struct([field.with_type(plain(field.type)) for field in kind])
        if pa.types.is_fixed_size_list(kind):
            return pa.list_(plain(kind.value_type), kind.list_size)
        if pa.types.is_large_list(kind):
            return pa.large_list(plain(kind.value_type))
        views = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
        return next((other for view, other in views.items() if kind == view), kind)

    return cells.cast(plain(cells.type))
