"""The columns of files as Arrow tables, before anything is made of them."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.errors import show
from streammetrics.inputs.column import Column
from streammetrics.io import spelling, verdicts
from streammetrics.io.cells import as_cells, is_text
from streammetrics.io.clues import Clues
from streammetrics.io.dialect import Dialect
from streammetrics.io.loading import Loader, Ready, blamed
from streammetrics.io.reading import Reading
from streammetrics.io.sources import Source
from streammetrics.io.spec import ColumnSpec

_MAX_WAITING_ROWS = 1 << 20  # for a value that shows an empty column's type
_MAX_LABELS = 100_000  # that are kept to judge lines which may be headers


class Raw(NamedTuple):
    """Some rows of a source."""

    source: Source
    table: Any
    is_text: bool
    delimiter: str | None  # which says what a comma in a number is


def raw_tables(
    sources: Sequence[Source],
    selection: ColumnSpec,
    kind: Kind,
    dialect: Dialect,
    others: Sequence[str] = (),
) -> Iterator[Raw]:
    """The selection's columns and `others`, under those names, with one schema for each source.

    Cells of text files are untrimmed text, and the items of lists keep their types. `where` is
    not applied. Some refusals come only once the last table has been taken.
    """
    reading = Reading(selection, None, dialect, Counts(kind), others=others)
    loader, labels = Loader(sources, reading, Clues(), interprets=False), set[Any]()
    of_labels = reading.request((), 0).of_labels
    filled = (ready for ready in loader.pieces(0, 0, 0) if ready.loaded.columns)
    for file, pieces in itertools.groupby(filled, lambda ready: ready.file):
        for raw in _in_one_schema(_raw(sources[file], ready, reading) for ready in pieces):
            for name in of_labels if raw.is_text and len(labels) < _MAX_LABELS else ():
                if is_text(cells := raw.table[name]):
                    labels.update(map(spelling.trimmed, cells.unique().drop_null().to_pylist()))
            yield raw
    verdicts.judge_rows(loader.clues, [*labels - {None}])


def _raw(source: Source, ready: Ready, reading: Reading) -> Raw:
    columns, spelled = ready.loaded.columns, ready.unit.is_text
    with blamed(source, reading):
        table = pa.table({name: _array(name, columns[name], spelled) for name in reading.names()})
    return Raw(source, table, spelled, ready.loaded.delimiter)


def _array(name: str, data: Any, spelled: bool) -> Any:
    """In text files, what is empty has the null type, since later rows may show another."""
    if not (spelled or isinstance(data, Column)):
        return data.cast(data.type.value_type) if pa.types.is_dictionary(data.type) else data
    data = data.tolist() if isinstance(data, Column) else data
    if isinstance(data, list) and any(isinstance(value, list) for value in data):
        data = _lists(name, data)
    if isinstance(data, list) or not pa.types.is_list(data.type):
        data = as_cells(name, data)
    if spelled and data.null_count == len(data):
        return pa.nulls(len(data))
    if pa.types.is_list(data.type):
        import pyarrow.compute as pc

        if not pc.count(pc.list_flatten(data)).as_py():
            return pa.array(data.to_pylist())
    return data


def _lists(name: str, rows: list[Any]) -> Any:
    if odd := [row for row in rows if not isinstance(row, list | None)]:
        raise ValueError(f"Column {show(name)} has {show(odd[0])}, and other rows are lists.")
    if any(isinstance(item, str) for row in rows for item in row or ()):
        rows = [row and as_cells(name, row).to_pylist() for row in rows]
    try:
        return pa.array(rows)
    except OverflowError:
        raise ValueError(f"Column {show(name)} has a list with a number beyond 64 bits.") from None


def _in_one_schema(parts: Iterator[Raw]) -> Iterator[Raw]:
    def widest(*schemas: Any) -> Any:
        return pa.unify_schemas(schemas, promote_options="permissive")

    def is_open(kind: Any) -> bool:
        return bool(pa.types.is_null(getattr(kind, "value_type", kind)))

    def closed(kind: Any) -> Any:
        return pa.list_(pa.string()) if pa.types.is_list(kind) else pa.string()

    first, n_rows, schema = [], 0, pa.schema([])
    for raw in parts:
        first.append(raw)
        n_rows += len(raw.table)
        with blamed(raw.source, None):
            schema = widest(schema, raw.table.schema)
        if n_rows > _MAX_WAITING_ROWS or not (raw.is_text and any(map(is_open, schema.types))):
            break
    if raw.is_text:
        schema = pa.schema({f.name: closed(f.type) if is_open(f.type) else f.type for f in schema})
    for raw in itertools.chain(first, parts):
        with blamed(raw.source, None):
            for old, new in zip(schema, widest(schema, raw.table.schema), strict=True):
                if old.type != new.type:
                    raise ValueError(
                        f"Column {show(old.name)} changes from {old.type} to {new.type}. "
                        "Write all rows in one form."
                    )
            table = raw.table.cast(schema)
        yield raw._replace(table=table)
