"""The columns of files as Arrow tables, scanned but neither filtered nor decoded."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from streammetrics.core.kind import Kind
from streammetrics.errors import show
from streammetrics.inputs.column import Column
from streammetrics.io import diagnostics, spelling
from streammetrics.io.cells import RawColumn, as_cells, is_text
from streammetrics.io.dialect import Dialect
from streammetrics.io.fields import ArrowArray
from streammetrics.io.inference import Evidence
from streammetrics.io.pieces import Request
from streammetrics.io.scan import FileChunk, FileScan, naming_source
from streammetrics.io.sources import Source
from streammetrics.io.spec import ColumnSpec

_MAX_WAITING_ROWS = 1 << 20  # for a value that shows an empty column's type
_MAX_LABELS = 100_000  # that are kept to judge lines which may be headers


class RawTable(NamedTuple):
    """Some rows of a source."""

    source: Source
    table: pa.Table
    is_text: bool
    delimiter: str | None  # which says what a comma in a number is


def raw_tables(
    sources: Sequence[Source],
    spec: ColumnSpec,
    kind: Kind,
    dialect: Dialect,
    others: Sequence[str] = (),
) -> Iterator[RawTable]:
    """Yield the spec's columns and `others`, under those names, with one schema for each source.

    Cells of text files are untrimmed text, and the items of lists keep their types. `where` is
    not applied. Some refusals come only once the last table has been taken.
    """
    scan = FileScan(sources, spec, kind, dialect, others)
    evidence, labels, of_labels = Evidence(), set[str | None](), scan.request.of_labels

    def read_chunks() -> Iterator[FileChunk]:
        for chunk in scan.chunks():
            evidence.merge(chunk.evidence, chunk.explain)
            if chunk.columns:
                yield chunk

    for _, chunks in itertools.groupby(read_chunks(), lambda chunk: chunk.file):
        for raw in _unify_schemas(_to_table(chunk, scan.request) for chunk in chunks):
            for name in of_labels if raw.is_text and len(labels) < _MAX_LABELS else ():
                if is_text(cells := raw.table[name]):
                    labels.update(map(spelling.trim, cells.unique().drop_null().to_pylist()))
            yield raw
    diagnostics.check_lines(evidence, [label for label in labels if label is not None])


def _to_table(chunk: FileChunk, request: Request) -> RawTable:
    columns, is_text_file = chunk.columns, chunk.unit.is_text
    with naming_source(chunk.source, request.dialect.encoding):
        table = pa.table({x: _to_arrow(x, columns[x], is_text_file) for x in request.names})
    return RawTable(chunk.source, table, is_text_file, chunk.delimiter)


def _to_arrow(name: str, data: RawColumn, is_text_file: bool) -> ArrowArray:
    """In text files, what is empty has the null type, since later rows may show another."""
    if not (is_text_file or isinstance(data, Column)):
        return data.cast(data.type.value_type) if pa.types.is_dictionary(data.type) else data
    data = data.tolist() if isinstance(data, Column) else data
    if isinstance(data, list) and any(isinstance(value, list) for value in data):
        data = _lists_to_arrow(name, data)
    if isinstance(data, list) or not pa.types.is_list(data.type):
        data = as_cells(name, data)
    if is_text_file and data.null_count == len(data):
        return pa.nulls(len(data))
    if pa.types.is_list(data.type):
        import pyarrow.compute as pc

        if not pc.count(pc.list_flatten(data)).as_py():
            return pa.array(data.to_pylist())
    return data


def _lists_to_arrow(name: str, cells: Sequence[object]) -> pa.Array:
    if odd := [row for row in cells if not isinstance(row, list | None)]:
        raise ValueError(f"Column {show(name)} has {show(odd[0])}, and other rows are lists.")
    rows = [row if isinstance(row, list) else None for row in cells]
    if any(isinstance(item, str) for row in rows for item in row or ()):
        rows = [row and as_cells(name, row).to_pylist() for row in rows]
    try:
        return pa.array(rows)
    except OverflowError:
        raise ValueError(f"Column {show(name)} has a list with a number beyond 64 bits.") from None


def _unify_schemas(parts: Iterator[RawTable]) -> Iterator[RawTable]:
    def widest(*schemas: pa.Schema) -> pa.Schema:
        return pa.unify_schemas(schemas, promote_options="permissive")

    def is_open(kind: pa.DataType) -> bool:
        return bool(pa.types.is_null(getattr(kind, "value_type", kind)))

    def closed(kind: pa.DataType) -> pa.DataType:
        return pa.list_(pa.string()) if pa.types.is_list(kind) else pa.string()

    first, n_rows, schema = [], 0, pa.schema([])
    for raw in parts:
        first.append(raw)
        n_rows += len(raw.table)
        with naming_source(raw.source):
            schema = widest(schema, raw.table.schema)
        if n_rows > _MAX_WAITING_ROWS or not (raw.is_text and any(map(is_open, schema.types))):
            break
    if raw.is_text:
        schema = pa.schema({f.name: closed(f.type) if is_open(f.type) else f.type for f in schema})
    for raw in itertools.chain(first, parts):
        with naming_source(raw.source):
            for old, new in zip(schema, widest(schema, raw.table.schema), strict=True):
                if old.type != new.type:
                    raise ValueError(
                        f"Column {show(old.name)} changes from {old.type} to {new.type}. "
                        "Write all rows in one form."
                    )
            table = raw.table.cast(schema)
        yield raw._replace(table=table)
