"""Text in blocks of whole records, which threads can parse apart."""

import codecs
import io
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from streammetrics.files.pieces import PieceError, Request
from streammetrics.files.sources import Opened

BLOCK_BYTES = 1 << 22
MAX_RECORD_BYTES = 1 << 25
NAME_THE_ENCODING = 'Name its encoding, as in encoding="cp1252" or encoding="utf-16".'


def line_end(text: bytes) -> int:
    return text.rfind(b"\n") + 1 or text.rfind(b"\r") + 1


def count_lines(block: bytes) -> int:
    ending = ord("\n" if b"\n" in block else "\r")
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ending))


def decoded(block: bytes) -> str:
    try:
        return block.decode()
    except UnicodeDecodeError as error:
        message = f"The text is not UTF-8. {NAME_THE_ENCODING}"
        raise PieceError(count_lines(block[: error.start]), message) from None


class Text:
    """A file as UTF-8. `held` is what has been read and not yet handed out, from `offset` on."""

    def __init__(self, file: Opened, request: Request) -> None:
        self._stream, self._seekable = file.stream, file.seekable
        if codecs.lookup(request.encoding).name != "utf-8":
            source = pa.PythonFile(file.stream, "r")
            self._stream = io.BufferedReader(
                pa.transcoding_input_stream(source, request.encoding, "utf-8")
            )
            self._seekable = False
        self.held = self._read()
        self.offset = 0
        if b"\0" in self.held[:8]:
            raise ValueError(f"It is not UTF-8 text, Parquet or Arrow. {NAME_THE_ENCODING}")
        self.skip_to(len(codecs.BOM_UTF8) * self.held.startswith(codecs.BOM_UTF8))

    def _read(self) -> bytes:
        # Ending with a line, it is nearly always a block as it is, and is not copied again.
        return bytes(self._stream.read(BLOCK_BYTES) + self._stream.readline(BLOCK_BYTES))

    def skip_to(self, offset: int) -> None:
        ahead = offset - self.offset - len(self.held)
        self.held, self.offset = self.held[max(offset - self.offset, 0) :], max(offset, self.offset)
        if ahead > 0 and self._seekable:
            self._stream.seek(offset)
        while ahead > 0 and not self._seekable and (part := self._stream.read(min(ahead, 1 << 22))):
            ahead -= len(part)

    def blocks(self, boundary: Callable[[bytes], int] = line_end) -> Iterator[bytes]:
        """Blocks that end at a `boundary`. While one is out, `offset` is its end."""
        while more := self._read():
            if len(self.held) > MAX_RECORD_BYTES:
                limit = f"{MAX_RECORD_BYTES >> 20} MiB"
                raise PieceError(0, f"This record is longer than {limit}. Is a quote left open?")
            cut = boundary(self.held.removesuffix(b"\r"))  # that may be half of a CRLF
            block, self.held = self.held[:cut], self.held[cut:] + more
            self.offset += cut
            if block:
                yield block
        if self.held:
            self.offset += len(self.held)
            yield self.held
