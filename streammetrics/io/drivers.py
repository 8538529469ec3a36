"""What narwhals leaves to each engine: odd names, streaming a result, and exact text."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import narwhals as nw
import pyarrow as pa

if TYPE_CHECKING:
    import ibis

_ROWS = 1 << 16  # at a time, from databases whose rows pass through Python
_BY_BYTES = {
    "duckdb": '{} COLLATE "C"',
    "postgres": 'CAST({} AS TEXT) COLLATE "C"',  # citext ignores case under any collation
    "sqlite": "{} COLLATE BINARY",
}

Query = nw.LazyFrame[Any]
ResultTable = Any  # Arrow's, polars' or a dict, whose columns are looked up by name


def _backend(query: Query) -> Any:
    return query.to_native().get_backend() if query.implementation.is_ibis() else None


def _compile(table: "ibis.Table") -> str:
    """Return the SQL of an Ibis table, ready to run."""
    table.limit(0).to_pyarrow()  # which registers the tables and functions that it uses
    return str(table.get_backend().compile(table))


def is_spark(query: Query) -> bool:
    return query.implementation.is_spark_like()


def holds_groups(query: Query) -> bool:
    """Whether all groups of a GROUP BY would be in this process's memory. Databases spill them."""
    return query.implementation.is_polars() or is_spark(query)


def as_floats(query: Query, name: str) -> nw.Expr:
    """SQLite needs no cast. It keeps text in any column, which a cast would turn into 0."""
    is_sqlite = getattr(_backend(query), "name", None) == "sqlite"
    return nw.col(name) if is_sqlite else nw.col(name).cast(nw.Float64)


def rename_by_position(query: Query) -> Query:
    """Give the columns plain names, since an engine may take a name for a path or a pattern."""
    native, names = query.to_native(), [f"p{place}" for place in range(len(query.collect_schema()))]
    if is_spark(query):
        query = nw.from_native(native.toDF(*names))
    elif query.implementation.is_duckdb():
        query = nw.from_native(
            native.select(", ".join(f"#{n + 1} {x}" for n, x in enumerate(names)))
        )
    return query


def tables(query: Query) -> Iterator[ResultTable]:
    """Run a query, once. Only Spark's result comes whole."""
    native, backend = query.to_native(), _backend(query)
    if query.implementation.is_polars():
        yield from native.collect_batches()
    elif is_spark(query):
        yield native.toArrow()
    elif backend is None:
        yield from pa.RecordBatchReader.from_stream(native)
    elif backend.name in ("sqlite", "duckdb"):
        yield from _fetch(backend, _compile(native), native.schema())
    else:
        yield from native.to_pyarrow_batches(chunk_size=_ROWS)


def group_by(query: Query, keys: list[str], sums: dict[str, nw.Expr]) -> Iterator[ResultTable]:
    """Run a GROUP BY, once. Text goes by its bytes, since a collation may take "a" for "A"."""
    native, backend, schema = query.to_native(), _backend(query), query.collect_schema()
    texts = [name for name in keys if schema[name] == nw.String]
    if backend is not None and backend.name in _BY_BYTES:
        return _group_by_bytes(native, texts, keys, sums)
    if backend is not None:
        as_bytes = {f"{name}_bytes": native[name].cast("binary") for name in texts}
        query, keys = nw.from_native(native.mutate(as_bytes)), [*keys, *as_bytes]
    elif texts and is_spark(query):
        query = query.with_columns(nw.col(texts).cast(nw.String))
    elif query.implementation.is_duckdb():
        query = nw.from_native(native.select(_select_list("duckdb", native.columns, texts)))
    return tables(query.group_by(*keys).agg(**sums))


def _select_list(engine: str, names: Sequence[str], texts: list[str]) -> str:
    """Write a SELECT list that compares text by its bytes. No name in it is the user's."""
    return ", ".join(f"{_BY_BYTES[engine].format(x)} AS {x}" if x in texts else x for x in names)


def _group_by_bytes(
    table: "ibis.Table", texts: list[str], keys: list[str], sums: dict[str, nw.Expr]
) -> Iterator[ResultTable]:
    """Ibis cannot say COLLATE, so that goes between the SQL of the rows and that of their sums."""
    import ibis

    backend, rows = table.get_backend(), ibis.table(table.schema(), name="streammetrics_rows")
    groups = nw.from_native(rows).group_by(*keys).agg(**sums).to_native()
    exact = (
        f"SELECT {_select_list(backend.name, table.columns, texts)} FROM ({_compile(table)}) AS t"
    )
    sql = f"WITH streammetrics_rows AS ({exact}) {backend.compile(groups)}"
    return _fetch(backend, sql, groups.schema())


def _fetch(backend: "ibis.BaseBackend", sql: str, schema: "ibis.Schema") -> Iterator[ResultTable]:
    """Read a result straight from the driver, since Ibis would mishandle it on each engine."""
    if backend.name == "duckdb":  # it cannot stream from DuckDB 2
        yield from pa.RecordBatchReader.from_stream(backend.con.sql(sql))
    elif backend.name == "sqlite":  # it forces values into their declared types
        cursor = backend.raw_sql(sql)
        while some := cursor.fetchmany(_ROWS):
            yield dict(zip(schema.names, zip(*some, strict=True), strict=True))
    else:  # it declares a cursor, for which PostgreSQL uses one core
        row, connection = schema.as_struct().to_pyarrow(), backend.con
        with connection.transaction(), contextlib.closing(connection.cursor().stream(sql)) as rows:
            while some := list(itertools.islice(rows, _ROWS)):
                yield pa.RecordBatch.from_struct_array(pa.array(some, row))
