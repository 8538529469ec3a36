"""Parquet. Its columns keep their types."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import pyarrow as pa

from streammetrics.io.formats import columnar
from streammetrics.io.inference import Evidence
from streammetrics.io.pieces import Loaded, Piece, Request
from streammetrics.io.sources import Opened

if TYPE_CHECKING:
    import pyarrow.parquet as pq

# The start of a file: its mark, and a first page or, if it has no rows, its footer.
_START = re.compile(rb"PAR1\x15[\x00-\x06][\x15\x19]")


def pieces(file: Opened, request: Request) -> Iterator[Piece]:
    return (columnar.pieces_in_memory if file.entry.batches else _from_file)(file, request)


def _from_file(file: Opened, request: Request) -> Iterator[Piece]:
    import pyarrow.parquet as pq

    if (opener := file.native) is None:
        raise ValueError(
            "Parquet cannot be read from a pipe or through gzip or zstd. Give the file."
        )
    with opener() as native:
        size, metadata = native.size(), pq.read_metadata(native)
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        described = max(map(_end_of, groups), default=4)
        columnar.refuse_joined(native, size - 8 - metadata.serialized_size - described, _START)
    stored = metadata.schema.to_arrow_schema()
    partitions = {k: x for k, x in file.entry.partitions.items() if k not in stored.names}
    schema = pa.schema([*stored, *((name, x.type) for name, x in partitions.items())])
    places = columnar.locate_columns(schema, request)
    wanted = {schema.field(place).name for place, _ in places.values()}
    in_file = {name: found for name, found in places.items() if found[0] < len(stored)}
    paths = [metadata.schema.column(leaf).path for leaf in range(metadata.num_columns)]
    whole, nested = (_leaves(stored, in_file, within) for within in (False, True))
    leaves = sorted(whole | nested)
    columns = list(dict.fromkeys(paths[leaf] for leaf in leaves))
    # As dictionaries, strings are never built. Arrow cannot read delta-encoded ones that way.
    plain = [
        paths[leaf]
        for leaf in whole - nested
        if not any("DELTA" in name for group in groups for name in group.column(leaf).encodings)
    ]

    @contextmanager
    def reader() -> Iterator["pq.ParquetFile"]:
        with opener() as native:  # without pre-buffering, memory stays flat
            yield pq.ParquetFile(
                native,
                metadata=metadata,
                buffer_size=1 << 20,
                read_dictionary=plain,
                pre_buffer=False,
            )

    def take(table: pa.Table | pa.RecordBatch, evidence: Evidence) -> Loaded:
        for name in wanted & partitions.keys():
            table = table.append_column(name, pa.repeat(partitions[name], table.num_rows))
        return columnar.load_columns(table, schema, places, evidence)

    def load(numbers: list[int], evidence: Evidence) -> Loaded:
        with reader() as parquet:
            table = parquet.read_row_groups(numbers, columns, use_threads=False)
        return take(table, evidence)

    # Some writers leave the footer's own number of rows at 0.
    end, n_rows = 0, sum(group.num_rows for group in groups)
    for numbers, rows, values in _bundle_row_groups(groups, leaves):
        first, end = end, end + rows
        if end <= request.start or not rows:
            continue
        if values <= 2 * columnar.PIECE_VALUES and first >= request.start:
            yield Piece(functools.partial(load, numbers), end, size * end // n_rows, 8 * values)
            continue
        step = max(1, rows * columnar.PIECE_VALUES // max(values, 1))
        with reader() as parquet:  # too large to hold, so it is streamed
            batches = parquet.iter_batches(step, numbers, columns)
            for batch, row in columnar.slice_batches(batches, first, request.start, step):
                yield Piece(functools.partial(take, batch), row, size * row // n_rows)


def _leaves(schema: pa.Schema, places: columnar.Places, within: bool) -> set[int]:
    """The stored columns behind the names that are paths `within` a column, or else the others."""
    wanted = defaultdict(list)
    for place, steps in places.values():
        if bool(steps) == within:
            wanted[schema.field(place).name].append(steps)
    needed = (flag for field in schema for flag in _needed(field.type, wanted[field.name]))
    return {leaf for leaf, flag in enumerate(needed) if flag}


def _needed(kind: pa.DataType, paths: list[tuple[str, ...]]) -> Iterator[bool]:
    """For each leaf of a type, in Parquet's order, whether one of the paths leads to it."""
    kind = getattr(kind, "storage_type", kind)
    if not kind.num_fields:
        yield bool(paths)
    for field in map(kind.field, range(kind.num_fields)):
        mine = [p for p in paths if not pa.types.is_struct(kind) or p[:1] in ((), (field.name,))]
        # A map is read whole, keys and values.
        yield from _needed(field.type, [() if pa.types.is_map(kind) else p[1:] for p in mine])


def _end_of(group: "pq.RowGroupMetaData") -> int:
    """The byte after a row group's last column."""
    last = group.column(group.num_columns - 1)
    start = last.dictionary_page_offset or last.data_page_offset
    return int(start + last.total_compressed_size)


def _bundle_row_groups(
    groups: list["pq.RowGroupMetaData"], leaves: list[int]
) -> Iterator[tuple[list[int], int, int]]:
    """Runs of row groups that are worth a thread's while, with their rows and values."""
    numbers, rows, values = [], 0, 0
    for number, group in enumerate(groups):
        numbers.append(number)
        rows += group.num_rows
        values += sum(group.column(leaf).num_values for leaf in leaves)
        if values >= columnar.PIECE_VALUES // 2 or number == len(groups) - 1:
            yield numbers, rows, values
            numbers, rows, values = [], 0, 0
