"""Arrow IPC, as a file or as a stream. Its columns keep their types."""

import functools
import io
import operator
import re
import struct
from collections.abc import Callable, Iterator
from typing import BinaryIO

import pyarrow as pa

from streammetrics.io.formats import columnar
from streammetrics.io.inference import Evidence
from streammetrics.io.pieces import Loaded, Piece, Request
from streammetrics.io.sources import Opened

_MAGIC = b"ARROW1"
_START = re.compile(_MAGIC + b"\0\0")
_MAX_FOOTER_BYTES = 1 << 26


def pieces(file: Opened, request: Request) -> Iterator[Piece]:
    is_file = file.stream.peek(6).startswith(_MAGIC)
    if is_file and file.native is not None:
        return _from_file(file.native, request)
    return _from_streams(file, request)


def _from_file(opener: Callable[[], pa.NativeFile], request: Request) -> Iterator[Piece]:
    with opener() as native:
        schema = pa.ipc.open_file(native).schema
        columnar.refuse_joined(native, _count_unexplained_bytes(native), _START)
        places = columnar.locate_columns(schema, request)
        wanted = {schema.field(place).name for place, _ in places.values()}
        only = [place for place, name in enumerate(schema.names) if name in wanted]
        reader = pa.ipc.open_file(native, options=pa.ipc.IpcReadOptions(included_fields=only))
        numbers = iter(range(n := reader.num_record_batches))
        for batch, row in columnar.slice_batches(map(reader.get_batch, numbers), 0, request.start):
            progress = native.size() * (n - operator.length_hint(numbers)) // n
            size = batch.get_total_buffer_size()  # `nbytes` fails on string views in pyarrow 21
            yield Piece(functools.partial(_load, batch, schema, places), row, progress, size)


def _load(
    batch: pa.RecordBatch, schema: pa.Schema, places: columnar.Places, evidence: Evidence
) -> Loaded:
    for name in {schema.field(place).name for place, _ in places.values()}:
        for found in batch.schema.get_all_field_indices(name):
            # The reader trusts offsets, and kernels would follow them.
            batch.column(found).validate(full=True)
    return columnar.load_columns(batch, schema, places, evidence)


def _count_unexplained_bytes(native: pa.NativeFile) -> int:
    """Count the bytes between the last batch and the footer, which pyarrow does not tell.

    The footer is a FlatBuffers table, whose fourth field lists each batch's offset and lengths.
    """
    (size,) = struct.unpack("<i", native.read_at(4, native.size() - 10))
    footer = native.read_at(size, start := native.size() - 10 - size)

    def number(form: str, at: int) -> int:
        return int(struct.unpack_from(form, footer, at)[0])

    table = number("<I", 0)
    fields = table - number("<i", table)
    if number("<H", fields) < 12 or not (field := number("<H", fields + 10)):
        return int(start)
    vector = table + field + number("<I", table + field)
    blocks = footer[vector + 4 : vector + 4 + 24 * number("<I", vector)]
    return int(start - max(map(sum, struct.iter_unpack("<qi4xq", blocks)), default=0))


class _TrackedStream(io.RawIOBase):
    """A stream that knows whether its last read came to nothing."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self.exhausted = stream, False

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data: bytes = self._stream.read(size)
        self.exhausted = len(data) < size
        return data


def _from_streams(file: Opened, request: Request) -> Iterator[Piece]:
    row = 0
    while file.stream.peek(1):
        # After its first eight bytes, a file is a stream and then a footer.
        is_file = file.stream.peek(6).startswith(_MAGIC)
        file.stream.read(8 * is_file)
        reader = pa.ipc.open_stream(source := _TrackedStream(file.stream))
        places = columnar.locate_columns(reader.schema, request)
        for whole in reader:
            for batch, end in columnar.slice_batches([whole], row, request.start):
                load = functools.partial(_load, batch, reader.schema, places)
                yield Piece(load, end, file.position(), batch.get_total_buffer_size())
            row += len(whole)
        if source.exhausted:  # and not the mark with which a writer closes a stream
            raise ValueError("The stream is cut off: it lacks its end. Close it, or copy it again.")
        if is_file:
            footer = file.stream.read(_MAX_FOOTER_BYTES)
            if footer[-10:] != struct.pack("<i", len(footer) - 10) + _MAGIC:
                raise ValueError(f"It is cut off, or has no end of its own. {columnar.JOINED}")
