"""What narwhals leaves to each engine: odd names, streaming a result, and exact text."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import narwhals as nw
import pyarrow as pa

from streammetrics.io.tables import Table

if TYPE_CHECKING:
    import ibis

_ROWS = 1 << 16  # at a time, from databases whose rows pass through Python
_BY_BYTES = {
    "duckdb": '{} COLLATE "C"',
    "postgres": 'CAST({} AS TEXT) COLLATE "C"',  # citext ignores case under any collation
    "sqlite": "{} COLLATE BINARY",
    "mysql": "CAST(CONVERT({} USING utf8mb4) AS BINARY)",  # a binary collation still pads spaces
}
# These group by a cast to bytes. Snowflake would read the text as hex, and Oracle cannot.
_CASTS_TO_BYTES = {"bigquery", "clickhouse", "databricks", "pyspark", "trino"}

Query = nw.LazyFrame[Any]


def _backend(query: Query) -> "ibis.BaseBackend | None":
    return query.to_native().get_backend() if query.implementation.is_ibis() else None


def can_group_text(query: Query) -> bool:
    """Whether the engine can be made to keep "a" and "A" apart, whatever their collation."""
    return (backend := _backend(query)) is None or backend.name in {*_BY_BYTES, *_CASTS_TO_BYTES}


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


def as_comparable(query: Query, name: str) -> Query:
    """For MySQL, Ibis compares text by its bytes, so it must be in the connection's encoding."""
    if (
        getattr(_backend(query), "name", None) != "mysql"
        or query.collect_schema()[name] != nw.String
    ):
        return query
    cells = (native := query.to_native())[name]
    # Ibis would leave out a cast to the type that the column has, so it goes by way of another.
    converted = cells.cast("!string" if cells.type().nullable else "string").cast("string")
    result: Query = nw.from_native(native.mutate({name: converted}))
    return result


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


def tables(query: Query) -> Iterator[Table]:
    """Run a query, once. Only Spark's result comes whole."""
    native, backend = query.to_native(), _backend(query)
    if query.implementation.is_polars():
        # Before version 1.34, polars cannot stream a result.
        yield from (
            native.collect_batches() if hasattr(native, "collect_batches") else [native.collect()]
        )
    elif is_spark(query):
        yield native.toArrow()
    elif backend is None:
        yield from pa.RecordBatchReader.from_stream(native)
    elif backend.name in ("sqlite", "duckdb", "mysql"):
        yield from _fetch(backend, _compile(native), native.schema())
    else:
        yield from native.to_pyarrow_batches(chunk_size=_ROWS)


def group_by(query: Query, keys: list[str], sums: dict[str, nw.Expr]) -> Iterator[Table]:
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
) -> Iterator[Table]:
    """Ibis cannot say COLLATE, so that goes between the SQL of the rows and that of their sums."""
    import ibis

    backend, rows = table.get_backend(), ibis.table(table.schema(), name="streammetrics_rows")
    groups = nw.from_native(rows).group_by(*keys).agg(**sums).to_native()
    exact = (
        f"SELECT {_select_list(backend.name, table.columns, texts)} FROM ({_compile(table)}) AS t"
    )
    sql = f"WITH streammetrics_rows AS ({exact}) {backend.compile(groups)}"
    return _fetch(backend, sql, groups.schema())


def _fetch(backend: "ibis.BaseBackend", sql: str, schema: "ibis.Schema") -> Iterator[Table]:
    """Read a result straight from the driver, since Ibis would mishandle it on each engine."""
    if backend.name == "duckdb":  # it cannot stream from DuckDB 2
        yield from pa.RecordBatchReader.from_stream(backend.con.sql(sql))
    elif backend.name == "sqlite":  # it forces values into their declared types
        cursor = backend.raw_sql(sql)
        while some := cursor.fetchmany(_ROWS):
            yield dict(zip(schema.names, zip(*some, strict=True), strict=True))
    elif backend.name == "mysql":  # it holds all rows, and passes integers through floats
        from MySQLdb.cursors import SSCursor

        with backend.con.cursor(SSCursor) as cursor:
            cursor.execute(sql)
            while some := cursor.fetchmany(_ROWS):
                columns = zip(zip(*some, strict=True), schema.to_pyarrow().types, strict=True)
                yield pa.record_batch([_as_type(x, kind) for x, kind in columns], schema.names)
    else:  # it declares a cursor, for which PostgreSQL uses one core
        row, connection = schema.as_struct().to_pyarrow(), backend.con
        with connection.transaction(), contextlib.closing(connection.cursor().stream(sql)) as rows:
            while some := list(itertools.islice(rows, _ROWS)):
                yield pa.RecordBatch.from_struct_array(pa.array(some, row))


def _as_type(values: Sequence[object], kind: pa.DataType) -> pa.Array:
    """MySQL gives sums as decimals, booleans as integers, and its times have no zone."""
    try:
        return pa.array(values, kind)
    except (pa.ArrowException, OverflowError):
        return pa.array(values).cast(kind)
