"""Frames, queries and streams of any library. narwhals says which sort each is."""

import itertools
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import narwhals as nw
import pyarrow as pa

from streammetrics.errors import RowError, show
from streammetrics.inputs.containers import column, is_scalar
from streammetrics.inputs.lists import has_lists
from streammetrics.io import drivers, queries, workers
from streammetrics.io.plan import Plan, columns_of, names_in, path_of
from streammetrics.io.run import Target

_ROWS = 1 << 16  # at a time, from a Hugging Face dataset


def _is(source: Any, module: str, *classes: str) -> bool:
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(source, tuple(getattr(loaded, c) for c in classes))


def _is_dask(source: Any) -> bool:
    """narwhals is dropping Dask, whose own group-by is anyway far slower than the kernels."""
    return _is(source, "dask.dataframe", "DataFrame")


def _query(source: Any) -> Any:
    """The source as a lazy narwhals frame, or None."""
    found = None if _is_dask(source) else nw.from_native(source, pass_through=True)
    return found if isinstance(found, nw.LazyFrame) else None


def names_of(source: Any) -> Sequence[Any] | None:
    """Its columns, or None if only its rows can tell."""
    if (query := _query(source)) is not None:
        return list(query.collect_schema())
    if isinstance(schema := getattr(source, "schema", None), pa.Schema):
        return list(schema.names)
    is_table = hasattr(source, "columns") or getattr(source, "column_names", None)
    return names_in(source) if is_table or isinstance(source, Mapping) else None


def parts(source: Any, names: Sequence[Any]) -> Iterator[Any]:
    """Tables in memory, lazy narwhals frames and Dask's, which between them hold all its rows."""
    if (query := _query(source)) is not None:
        yield _without_repeats(query, names) if query.implementation.is_duckdb() else query
    elif _is_dask(source):
        yield source
    elif _is(source, "datasets", "DatasetDict", "IterableDatasetDict"):
        raise ValueError(f"This holds the splits {show(list(source))}. Pass one of them.")
    elif _is(source, "datasets", "Dataset", "IterableDataset"):
        # A transform makes its own columns, and another format would switch it off.
        is_transformed = getattr(source, "format", {}).get("type") == "custom"
        yield from (source if is_transformed else source.with_format("arrow")).iter(_ROWS)
    elif _is(source, "pyarrow.dataset", "Dataset"):
        roots = list({path_of(name, source.schema.names)[0] for name in names})
        yield from source.to_batches(columns=roots, batch_readahead=2, fragment_readahead=1)
    elif _is(source, "pyarrow.dataset", "Scanner"):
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
        yield from itertools.chain.from_iterable(parts(item, names) for item in source)
    else:
        raise ValueError(
            f"{show(source)} is no table. Pass paths, or else frames or queries; for bare columns, "
            "use update."
        )


def _without_repeats(query: Any, names: Sequence[Any]) -> Any:
    """A DuckDB relation without the columns that share a name, as the keys of a join do.

    Its narwhals schema holds such a name once, which would shift the place of each later column.
    """
    native = query.to_native()
    times = Counter(native.columns)
    if len(times) == len(native.columns):
        return query
    for name in names:
        if times[root := path_of(name, times)[0]] > 1:
            raise ValueError(f"{times[root]} columns are named {show(root)}. Rename all but one.")
    places = (f"#{n}" for n, name in enumerate(native.columns, 1) if times[name] == 1)
    return nw.from_native(native.select(", ".join(places)))


def in_memory(source: Any, names: Sequence[Any]) -> Iterator[dict[Any, Any]]:
    """These columns, a few rows at a time."""
    for part in parts(source, names):
        is_query = isinstance(part, nw.LazyFrame)
        if _is_dask(part) or (is_query and drivers.is_spark(part)):
            raise ValueError("Join the truth in Spark or Dask, where the rows are.")
        tables = queries.narrowed(part, names).tables() if is_query else [part]
        yield from (columns_of(table, names) for table in tables)


def counted(source: Any, plan: Plan, if_lists: Plan | None = None) -> Target:
    """New counts of all rows. The other plan is used if the truth turns out to hold lists."""
    counts: Any = None
    n_before = 0  # rows, while they come in order
    for part in parts(source, plan.names()):
        is_lazy = isinstance(part, nw.LazyFrame) or _is_dask(part)
        if not is_lazy and not len(part[path_of(plan.names()[0], names_in(part))[0]]):
            columns_of(part, [path_of(name, names_in(part))[0] for name in plan.names()])
            continue
        if counts is None:
            plan = if_lists if if_lists and _holds_lists(part, plan.names()[0]) else plan
            counts = plan.blank.empty()
        if is_lazy:
            counts.merge(_of_query(part, plan))
            continue
        try:
            n_before += plan.feed(counts, part)
        except RowError as error:
            error.row += n_before
            raise
    return plan.blank.empty() if counts is None else counts


def _holds_lists(part: Any, name: Any) -> bool:
    if _is_dask(part):  # whose types do not tell
        return False
    if not isinstance(part, nw.LazyFrame):
        truth = columns_of(part, [name])[name]
        return has_lists(column("y_true", truth[:100] if hasattr(truth, "iloc") else truth))
    query, aliases = queries.narrowed(part, [name])
    return name in aliases and query.collect_schema()[aliases[name]] in (nw.List, nw.Array)


def _of_query(query: Any, plan: Plan) -> Any:
    if _is_dask(query):
        return workers.on_dask(workers.partitions_of(query, plan), plan).compute()
    source = queries.prepared(query, plan)
    if queries.can_sum(source, plan):
        return queries.summed(source, plan)
    return (
        workers.on_spark(source, plan) if drivers.is_spark(query) else plan.counted(source.tables())
    )
