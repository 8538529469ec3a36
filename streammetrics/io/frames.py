"""Scanning frames, queries and streams of any library. narwhals says which sort each is."""

import contextlib
import itertools
import os
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

import narwhals as nw
import pyarrow as pa

from streammetrics.errors import show
from streammetrics.extras import is_instance
from streammetrics.inputs.containers import is_scalar
from streammetrics.io import drivers, queries, workers
from streammetrics.io.cells import Columns
from streammetrics.io.fields import FieldPath
from streammetrics.io.pipeline import Chunk
from streammetrics.io.run import PipelineRun, Target
from streammetrics.io.tables import Table, column_names, process_table, root_columns, select_columns

_ROWS = 1 << 16  # at a time, from a Hugging Face dataset


def _is_dask(source: object) -> bool:
    """narwhals is dropping Dask, whose own group-by is anyway far slower than the kernels."""
    return is_instance(source, "dask.dataframe", "DataFrame")


def _as_query(source: Any) -> drivers.Query | None:
    """Return the source as a lazy narwhals frame, or None."""
    found = None if _is_dask(source) else nw.from_native(source, pass_through=True)
    return found if isinstance(found, nw.LazyFrame) else None


def peek_column_names(source: Any) -> Sequence[str] | None:
    """Return the names of a source's columns, or None if only reading its rows could tell."""
    if (query := _as_query(source)) is not None:
        return list(query.collect_schema())
    if isinstance(schema := getattr(source, "schema", None), pa.Schema):
        return list(schema.names)
    is_table = hasattr(source, "columns") or getattr(source, "column_names", None)
    return column_names(source) if is_table or isinstance(source, Mapping) else None


def _split_source(source: Any, names: Sequence[str]) -> Iterator[Table]:
    """Yield the parts of a source: tables in memory, lazy narwhals frames and Dask frames."""
    if (query := _as_query(source)) is not None:
        yield _drop_repeated_columns(query, names) if query.implementation.is_duckdb() else query
    elif _is_dask(source):
        yield source
    elif is_instance(source, "datasets", "DatasetDict", "IterableDatasetDict"):
        raise ValueError(f"This holds the splits {show(list(source))}. Pass one of them.")
    elif is_instance(source, "datasets", "Dataset", "IterableDataset"):
        # A transform makes its own columns, and another format would switch it off.
        is_transformed = getattr(source, "format", {}).get("type") == "custom"
        yield from (source if is_transformed else source.with_format("arrow")).iter(_ROWS)
    elif is_instance(source, "pyarrow.dataset", "Dataset"):
        roots = root_columns(names, source.schema.names)
        yield from source.to_batches(columns=roots, batch_readahead=2, fragment_readahead=1)
    elif is_instance(source, "pyarrow.dataset", "Scanner"):
        yield from source.to_batches()
    elif isinstance(found := nw.from_native(source, pass_through=True), nw.DataFrame):
        yield found.to_native()
    elif isinstance(source, pa.RecordBatch | Mapping):
        if isinstance(source, Mapping) and any(is_scalar(source.get(name, ())) for name in names):
            raise ValueError(
                "These are rows. Make them a table, as with pyarrow.Table.from_pylist."
            )
        yield source
    elif hasattr(source, "__arrow_c_stream__"):
        yield from pa.RecordBatchReader.from_stream(source)
    elif isinstance(source, Iterable) and not isinstance(source, str | bytes | os.PathLike):
        yield from itertools.chain.from_iterable(_split_source(item, names) for item in source)
    else:
        raise ValueError(
            f"{show(source)} is no table. Pass paths, or else frames or queries; for bare columns, "
            "use update."
        )


def _drop_repeated_columns(query: drivers.Query, names: Sequence[str]) -> drivers.Query:
    """Drop the columns of a DuckDB relation that share a name, as the keys of a join do.

    Its narwhals schema holds such a name once, which would shift the place of each later column.
    """
    native = query.to_native()
    times = Counter(native.columns)
    if len(times) == len(native.columns):
        return query
    for name in names:
        if times[root := FieldPath.resolve(name, times).column] > 1:
            raise ValueError(f"{times[root]} columns are named {show(root)}. Rename all but one.")
    places = (f"#{n}" for n, name in enumerate(native.columns, 1) if times[name] == 1)
    result: drivers.Query = nw.from_native(native.select(", ".join(places)))
    return result


def read_columns(source: object, names: Sequence[str]) -> Iterator[Columns]:
    """Yield these columns, a few rows at a time."""
    for part in _split_source(source, names):
        is_query = isinstance(part, nw.LazyFrame)
        if _is_dask(part) or (is_query and drivers.is_spark(part)):
            raise ValueError("Join the truth in Spark or Dask, where the rows are.")
        tables = queries.project(part, names).tables() if is_query else [part]
        yield from (select_columns(table, names) for table in tables)


def count_frames(source: object, run: PipelineRun) -> Target:
    """Return new counts of all rows of a source."""
    # After a refusal, an open result would block the user's connection until it is collected.
    with contextlib.closing(_scan(source, run)) as chunks:
        return run.count(chunks).finish()


def _scan(source: object, run: PipelineRun) -> Generator[Chunk, None, None]:
    """Yield processed chunks. What Spark or Dask count on their workers is merged into `run`."""
    pipeline, n_before = run.pipeline, 0
    for part in _split_source(source, run.spec.names()):
        if _is_dask(part):
            partitions = workers.dask_partitions(part, run.spec)
            run.merge(workers.count_on_dask(partitions, run).compute())
        elif isinstance(part, nw.LazyFrame):
            projection = queries.push_down(part, pipeline)
            if queries.can_aggregate(projection, run.spec):
                yield from queries.aggregate(projection, pipeline)
            elif drivers.is_spark(part):
                run.merge(workers.count_on_spark(projection, run))
            else:
                for table in projection.tables():
                    yield process_table(table, pipeline)
        else:
            yield (chunk := process_table(part, pipeline, n_before))
            n_before += chunk.extent
