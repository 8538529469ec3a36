"""What narwhals leaves to each engine: odd names, streaming a result, and exact text."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import narwhals as nw
import pyarrow as pa

_ROWS = 1 << 16  # at a time, from databases whose rows pass through Python

Query = nw.LazyFrame[Any]


def _backend(query: Query) -> Any:
    return query.to_native().get_backend() if query.implementation.is_ibis() else None


def is_spark(query: Query) -> bool:
    return query.implementation.is_spark_like()


def holds_groups(query: Query) -> bool:
    """Whether all groups of a GROUP BY would be in this process's memory. Databases spill them."""
    return query.implementation.is_polars() or is_spark(query)


def as_floats(query: Query, name: str) -> nw.Expr:
    """SQLite needs no cast. It keeps text in any column, which a cast would turn into 0."""
    is_sqlite = getattr(_backend(query), "name", None) == "sqlite"
    return nw.col(name) if is_sqlite else nw.col(name).cast(nw.Float64)


def by_position(query: Query) -> Query:
    """With plain names, since an engine may take a name for a path or a pattern."""
    native, names = query.to_native(), [f"p{place}" for place in range(len(query.collect_schema()))]
    if is_spark(query):
        query = nw.from_native(native.toDF(*names))
    elif query.implementation.is_duckdb():
        query = nw.from_native(
            native.select(", ".join(f"#{n + 1} {x}" for n, x in enumerate(names)))
        )
    return query


def tables(query: Query) -> Iterator[Any]:
    """Run a query, once. Only Spark's result comes whole."""
    native, backend = query.to_native(), _backend(query)
    if query.implementation.is_polars():
        yield from native.collect_batches()
    elif is_spark(query):
        yield native.toArrow()
    elif backend is None:
        yield from pa.RecordBatchReader.from_stream(native)
    elif backend.name in ("sqlite", "duckdb"):
        native.limit(0).to_pyarrow()  # which registers the tables and functions that it uses
        yield from _embedded(backend, backend.compile(native), native.columns)
    else:
        yield from native.to_pyarrow_batches(chunk_size=_ROWS)


def summaries(query: Query) -> Iterator[Any]:
    """Run a GROUP BY, once. Ibis would declare a cursor, for which PostgreSQL uses one core."""
    native, backend = query.to_native(), _backend(query)
    if getattr(backend, "name", None) != "postgres":
        yield from tables(query)
        return
    native.limit(0).to_pyarrow()
    row = native.schema().as_struct().to_pyarrow()
    with (
        backend.con.transaction(),
        contextlib.closing(backend.con.cursor().stream(backend.compile(native))) as rows,
    ):
        while some := list(itertools.islice(rows, _ROWS)):
            yield pa.RecordBatch.from_struct_array(pa.array(some, row))


def _embedded(backend: Any, sql: str, names: Sequence[str]) -> Iterator[Any]:
    """Ibis cannot stream from DuckDB 2, and forces SQLite's values into their declared types."""
    if backend.name == "duckdb":
        yield from pa.RecordBatchReader.from_stream(backend.con.sql(sql))
        return
    cursor = backend.raw_sql(sql)
    while rows := cursor.fetchmany(_ROWS):
        yield dict(zip(names, zip(*rows, strict=True), strict=True))


def exactly(query: Query, texts: Sequence[str]) -> tuple[Query, list[str]]:
    """Make these columns group by their bytes, since a collation may take "a" for "A".

    Returns the query, and any further columns that must be keys for that.
    """
    native, backend, more = query.to_native(), _backend(query), []
    if not texts or query.implementation.is_polars():
        return query, []
    if is_spark(query):
        return query.with_columns(nw.col(texts).cast(nw.String)), []
    if backend is None:
        from duckdb import ColumnExpression

        columns = {name: ColumnExpression(name) for name in native.columns}
        exact = (x.collate("C").alias(name) if name in texts else x for name, x in columns.items())
        return nw.from_native(native.select(*exact)), []
    if backend.name == "sqlite":  # where only a bare column has a collation
        changed = {name: native[name].concat("") for name in texts}
    elif function := {"postgres": "textsend", "duckdb": "encode"}.get(backend.name):
        changed = {name: _to_bytes(function)(native[name]) for name in texts}
    else:
        changed = {f"{name}_bytes": native[name].cast("binary") for name in texts}
        more = list(changed)
    return nw.from_native(native.mutate(changed)), more


def _to_bytes(function: str) -> Any:
    """A database's own function. A cast would read escapes in the text."""
    import ibis

    def to_bytes(text: str) -> bytes:  # type: ignore[empty-body]
        """Ibis takes only the signature."""

    return ibis.udf.scalar.builtin(to_bytes, name=function)
