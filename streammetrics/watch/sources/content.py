"""The bytes of a log file, compressed or not, and how they compare with a position."""

import bz2
import contextlib
import enum
import gzip
import io
import lzma
import os
import re
import zlib
from collections.abc import Callable, Generator

import pyarrow as pa

from streammetrics.state import State
from streammetrics.watch.sources.identity import MARK_BYTES, START_BYTES, has_start, mark
from streammetrics.watch.sources.listing import LogFile

_SKIP_BYTES = 1 << 22  # which are decompressed between two pauses
_PIECE_BYTES = 1 << 16  # a read that meets damage gives nothing, so reads are short
_DECOMPRESSORS: dict[bytes, Callable[[io.FileIO], io.BufferedIOBase]] = {
    rb"\x1f\x8b": lambda file: gzip.GzipFile(fileobj=file),
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": lambda file: pa.CompressedInputStream(
        pa.PythonFile(file, "r"), "zstd"
    ),
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.BZ2File,
    rb"\xfd7zXZ\0": lzma.LZMAFile,
}
_ANY_MAGIC = re.compile(b"|".join(_DECOMPRESSORS))
_MAGIC_BYTES = 10


def is_compressed(start: bytes) -> bool:
    return _ANY_MAGIC.match(start) is not None


class Overlap(enum.Enum):
    """How a file compares with the lines that were read of a log."""

    DIFFERS = enum.auto()
    SHORTER = enum.auto()
    SAME = enum.auto()
    LONGER = enum.auto()


class Content:
    """An open file. A compressed one can only be read forward, and ends where it is damaged."""

    def __init__(self, file: LogFile) -> None:
        self._file = io.FileIO(file.path)
        self._stream: io.BufferedIOBase | None = None
        self.place = 0  # in the decompressed bytes
        self.is_damaged = False
        found = self.stat()
        if (found.st_dev, found.st_ino) != file.key:
            self._file.close()
            raise FileNotFoundError(f"{file.shown} was renamed since it was listed.")
        magic = self.read_at(0, _MAGIC_BYTES)
        self._file.seek(0)
        for pattern, decompress in _DECOMPRESSORS.items() if is_compressed(magic) else ():
            if re.match(pattern, magic):
                self._stream = decompress(self._file)

    @property
    def is_compressed(self) -> bool:
        return self._stream is not None

    def stat(self) -> os.stat_result:
        return os.fstat(self._file.fileno())

    def read_at(self, start: int, size: int) -> bytes:
        """Read from a file that is not compressed."""
        self._file.seek(start)
        return self._file.read(size)

    def read(self, size: int) -> bytes:
        """Return the next bytes, which are fewer than `size` only at the end."""
        if self._stream is None:
            data = self.read_at(self.place, size)
        else:
            pieces = []
            try:
                while size and not self.is_damaged:
                    if not (piece := self._stream.read1(min(size, _PIECE_BYTES))):
                        break
                    pieces.append(piece)
                    size -= len(piece)
            except (OSError, EOFError, zlib.error, lzma.LZMAError):
                self.is_damaged = True
            data = b"".join(pieces)
        self.place += len(data)
        return data

    def skip_to(self, place: int) -> Generator[None, None, None]:
        """Move forward, with pauses in which the caller can do other work."""
        if self._stream is None:
            self.place = place
        while self.place < place and self.read(min(place - self.place, _SKIP_BYTES)):
            yield

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()
        self._file.close()


class FileStart:
    """The start of a file whose log is not known yet."""

    def __init__(self, file: LogFile) -> None:
        self.file = file
        with contextlib.closing(Content(file)) as content:
            self.start = content.read(START_BYTES)
            self.is_compressed, self.is_damaged = content.is_compressed, content.is_damaged

    def compare(self, position: State, length: int) -> Generator[None, None, Overlap]:
        """Compare the file with a log that was read up to `position` and has `length` bytes."""
        if not has_start(self.start, position):
            return Overlap.DIFFERS
        offset = position["offset"]
        if len(self.start) < position.get("first", [0])[0]:
            return Overlap.SHORTER
        size = min(offset, MARK_BYTES)
        with contextlib.closing(Content(self.file)) as content:
            checksum = 0
            while "checksum" in position and (
                data := content.read(min(offset - size - content.place, _SKIP_BYTES))
            ):
                checksum = zlib.crc32(data, checksum)
                yield
            yield from content.skip_to(offset - size)
            tail = content.read(size)
            found = {"tail": mark(tail), "checksum": zlib.crc32(tail, checksum)}
            if len(tail) == size and any(position.get(x) not in (None, found[x]) for x in found):
                return Overlap.DIFFERS
            yield from content.skip_to(length)
            has_more = bool(content.read(1))
            self.is_damaged |= content.is_damaged
        if len(tail) < size:
            return Overlap.SHORTER
        return Overlap.LONGER if has_more else Overlap.SAME
