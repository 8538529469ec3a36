"""Text in blocks of whole records, which threads can parse apart."""

import codecs
import io
import itertools
import re
from collections.abc import Callable, Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from streammetrics.advice import advise, option
from streammetrics.io.pieces import PieceError, Request
from streammetrics.io.sources import Opened

BLOCK_BYTES = 1 << 21
MAX_RECORD_BYTES = 1 << 25
_HEAD_BYTES = 1 << 16  # in which a header or the names of fields are looked for, at least
NAME_THE_ENCODING = advise(
    "Name its encoding, as in {} for text from Windows.", option("encoding", "cp1252")
)


def line_end(text: bytes) -> int:
    return text.rfind(b"\n") + 1 or text.rfind(b"\r") + 1


def count_lines(block: bytes) -> int:
    feeds = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
    return feeds + (block.count(b"\r") - block.count(b"\r\n") if b"\r" in block else 0)


def first_lines(block: bytes, n_lines: int) -> list[bytes]:
    head = b"".join(itertools.islice(io.BytesIO(block), n_lines))
    return head.splitlines(keepends=True)[:n_lines]  # some may end in a carriage return


def end_last_line(block: bytes) -> bytes:
    return block if block.endswith(b"\n") else block + b"\n"


def is_ascii(block: bytes) -> bool:
    """Like `bytes.isascii`, which on a large block keeps other threads waiting."""
    if len(block) < _HEAD_BYTES:
        return block.isascii()
    return bool(np.frombuffer(block, np.uint8).max(initial=0) < 128)


def strip_byte_order_marks(block: bytes) -> bytes:
    """Remove the marks that start lines where files were joined."""
    if codecs.BOM_UTF8 not in block:
        return block
    return re.sub(rb"(?<![^\r\n])(?:%s)+" % codecs.BOM_UTF8, b"", block)


def decode_utf8(block: bytes) -> str:
    try:
        return block.decode()
    except UnicodeDecodeError as error:
        message = f"The text is not UTF-8. {NAME_THE_ENCODING}"
        raise PieceError(count_lines(block[: error.start]), message) from None


def _read_block(stream: BinaryIO) -> bytes:
    """Read on to the end of a line, so that the bytes are nearly always a block with no cut."""
    # Room for a whole block takes longer to allocate than a small file takes to read.
    if len(start := stream.read(size := min(_HEAD_BYTES, BLOCK_BYTES))) < size:
        return start
    return b"".join([start, stream.read(BLOCK_BYTES - size), stream.readline(BLOCK_BYTES)])


class Text:
    """A file as UTF-8. `held` is what has been read and not yet handed out, from `offset` on."""

    def __init__(self, file: Opened, request: Request) -> None:
        self._stream, self._seekable = file.stream, file.seekable
        encoding = request.dialect.encoding
        if codecs.lookup(encoding).name != "utf-8":
            source = pa.PythonFile(file.stream, "r")
            self._stream = io.BufferedReader(pa.transcoding_input_stream(source, encoding, "utf-8"))
            self._seekable = False
        self._has_ended = False
        self.held, self.offset = self._read() + self._read(), 0  # a JSON field may first come late
        while (len(self.held) < _HEAD_BYTES or not self.held.strip()) and (more := self._read()):
            self.held += more
        if b"\0" in self.held[:8]:
            raise ValueError(
                "It is not UTF-8 text, Parquet or Arrow. If it is text, name its encoding, as in "
                f"{option('encoding', 'utf-16')}."
            )
        self.skip_to(len(codecs.BOM_UTF8) * self.held.startswith(codecs.BOM_UTF8))

    def _read(self) -> bytes:
        block = b"" if self._has_ended else _read_block(self._stream)
        self._has_ended = len(block) < BLOCK_BYTES
        return block

    def skip_to(self, offset: int) -> None:
        ahead = offset - self.offset - len(self.held)
        self.held, self.offset = self.held[max(offset - self.offset, 0) :], max(offset, self.offset)
        if ahead > 0 and self._seekable:
            self._stream.seek(offset)
        while ahead > 0 and not self._seekable and (part := self._stream.read(min(ahead, 1 << 22))):
            ahead -= len(part)

    def blocks(
        self, boundary: Callable[[bytes], int] = line_end, hint: str = ""
    ) -> Iterator[bytes]:
        """Blocks that end at a `boundary`. While one is out, `offset` is its end."""
        head = io.BytesIO(self.held)
        self.held = _read_block(head)
        while more := _read_block(head) or self._read():
            if len(self.held) > MAX_RECORD_BYTES:
                limit = f"{MAX_RECORD_BYTES >> 20} MiB"
                raise PieceError(0, f"This record is longer than {limit}. {hint}".strip())
            # A last CR may be half of a CRLF.
            cut = boundary(self.held.removesuffix(b"\r"))
            block, self.held = self.held[:cut], self.held[cut:] + more
            self.offset += cut
            if block:
                yield block
        if self.held:
            self.offset += len(self.held)
            yield self.held
