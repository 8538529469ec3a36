"""Parquet and Arrow IPC. Their columns keep their types."""

import functools
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from streammetrics.files.pieces import Loaded, Piece, Request
from streammetrics.files.sources import Opened

PIECE_VALUES = 1 << 21


def _loaded(table: Any, fields: dict[str, str]) -> Loaded:
    return Loaded({name: table[field] for name, field in fields.items()}, len(table))


def _fields(schema: Any, request: Request) -> dict[str, str]:
    return {name: schema.names[place] for name, place in request.match(schema.names).items()}


def _sliced(batches: Iterable[Any], row: int, start: int, rows: int) -> Iterator[tuple[Any, int]]:
    """Batches of at most `rows`, from the file's row `start` on, each with the row after it."""
    for batch in batches:
        for first in range(max(start - row, 0), len(batch), rows):
            yield batch.slice(first, rows), row + min(first + rows, len(batch))
        row += len(batch)


def parquet_pieces(file: Opened, request: Request) -> Iterator[Piece]:
    import pyarrow.parquet as pq

    if not file.seekable:
        raise ValueError(
            "Parquet cannot be read from a pipe or through gzip or zstd. Give the file."
        )
    path, size = file.raw.name, file.raw.seek(0, 2)
    metadata = pq.read_metadata(path)
    fields = _fields(metadata.schema.to_arrow_schema(), request)
    columns = list(set(fields.values()))
    paths = [metadata.schema.column(leaf).path for leaf in range(metadata.num_columns)]
    leaves = [i for i, p in enumerate(paths) if p in columns or p.split(".")[0] in columns]
    # As dictionaries, strings are never built. Without pre-buffering, memory stays flat.
    options = {"read_dictionary": [paths[leaf] for leaf in leaves], "pre_buffer": False}

    def reader() -> Any:
        return pq.ParquetFile(path, metadata=metadata, buffer_size=1 << 20, **options)

    def load(groups: list[int]) -> Loaded:
        with reader() as parquet:
            return _loaded(parquet.read_row_groups(groups, columns, use_threads=False), fields)

    end = 0
    for groups, rows, values in _bundles(metadata, leaves):
        first, end = end, end + rows
        if end <= request.start or not rows:
            continue
        if values <= 2 * PIECE_VALUES and first >= request.start:
            yield Piece(functools.partial(load, groups), end, size * end // metadata.num_rows)
            continue
        step = max(1, rows * PIECE_VALUES // values)
        with reader() as parquet:  # too large to hold, so it is streamed
            batches = parquet.iter_batches(step, groups, columns)
            for batch, row in _sliced(batches, first, request.start, step):
                progress = size * row // metadata.num_rows
                yield Piece(functools.partial(_loaded, batch, fields), row, progress)


def _bundles(metadata: Any, leaves: list[int]) -> Iterator[tuple[list[int], int, int]]:
    """Runs of row groups that are worth a thread's while, with their rows and values."""
    groups, rows, values = [], 0, 0
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        groups.append(number)
        rows += group.num_rows
        values += sum(group.column(leaf).num_values for leaf in leaves)
        if values >= PIECE_VALUES // 2 or number == metadata.num_row_groups - 1:
            yield groups, rows, values
            groups, rows, values = [], 0, 0


def arrow_pieces(file: Opened, request: Request) -> Iterator[Piece]:
    if file.stream.peek(6).startswith(b"ARROW1") and file.seekable:
        with pa.OSFile(file.raw.name) as native:
            schema = pa.ipc.open_file(native).schema
            only = pa.ipc.IpcReadOptions(
                included_fields=sorted({*request.match(schema.names).values()})
            )
            reader = pa.ipc.open_file(native, options=only)
            fields, n = _fields(schema, request), reader.num_record_batches
            numbers = iter(range(n))
            for batch, row in _sliced(map(reader.get_batch, numbers), 0, request.start, 1 << 20):
                progress = native.size() * (n - operator.length_hint(numbers)) // n
                yield Piece(functools.partial(_loaded, batch, fields), row, progress)
        return
    # After its first eight bytes, a file is a stream.
    file.stream.read(8 * file.stream.peek(6).startswith(b"ARROW1"))
    stream = pa.ipc.open_stream(file.stream)
    fields = _fields(stream.schema, request)
    for batch, row in _sliced(stream, 0, request.start, 1 << 20):
        yield Piece(functools.partial(_loaded, batch, fields), row, file.position())
