"""Whole lines from a pipe, or from a file that grows and may be rotated."""

import codecs
import contextlib
import glob
import json
import os
import select
import sys
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from streammetrics.errors import warn
from streammetrics.io.blocks import MAX_RECORD_BYTES, count_lines
from streammetrics.io.sources import CODECS
from streammetrics.state import State
from streammetrics.watch.sources.identity import (
    MARK_BYTES,
    bytes_at,
    has_head,
    has_marks,
    is_rotation,
    mark,
    marks_of,
    start_of,
)

COMPRESSED = (".gz", ".zst")
_READ_BYTES = 3 << 20  # longer blocks write fewer waiting IDs to disk, and take more memory
_FIRST_BYTES = 1 << 14  # which is all that a file holds in memory while others are read
_IDENTITY = ("inode", "offset", "head", "tail")


class Lines:
    """Blocks of lines, with an empty one whenever nothing more has come.

    `position` is always just after the last block, so it can be saved with that block's counts.
    With `once`, the file that next takes the name is left alone. `left` gets the position at
    which each file was left, and `is_found` says whether another reader will get a file.
    """

    def __init__(
        self,
        path: str | None,
        position: State,
        follow: bool,
        once: bool = False,
        left: list[State] | None = None,
        is_found: Callable[[Path], bool] = lambda _: False,
    ) -> None:
        self.path, self.position, self.follow = path, position, follow
        self._is_found = is_found
        self._once, self._left = once, [] if left is None else left
        self.first_line = 0  # of the last block
        self.is_at_end = False
        self.is_thrifty = False  # whether to read a third as much at a time
        self._held = b""
        self._dropped = 0  # bytes of a line that is too long to hold
        position.setdefault("offset", 0)
        position.setdefault("line", 0)

    def __iter__(self) -> Generator[bytes, None, None]:
        if self.path is not None and (path := Path(self.path)).is_file():
            is_packed = path.suffix in COMPRESSED
            yield from self._from_packed(path) if is_packed else self._from_file(path)
        elif os.name == "nt":  # whose `select` takes only sockets
            raise ValueError("On Windows, watch reads files and Kafka, but no pipe.")
        elif self.path is None:
            yield from self._from_pipe(sys.stdin.fileno())
        else:  # a blocking open would wait for a writer, and hear no signal
            with open(
                self.path, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK)
            ) as pipe:
                yield from self._from_pipe(pipe.fileno())

    def _most(self) -> int:
        return _READ_BYTES // 3 if self.is_thrifty else _READ_BYTES

    def _size(self) -> int:
        most = self._most()
        return most if self.position["offset"] or self._held else min(_FIRST_BYTES, most)

    def _block(self, data: bytes, last: bool = False) -> bytes:
        text, self.is_at_end = self._held + data, not data
        if not self.position["offset"] and text.startswith(tuple(CODECS)):
            raise ValueError(
                "The events are compressed. Name the file .gz or .zst, or pipe it through zcat."
            )
        cut = len(text) if last else text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1
        block, self._held = text[:cut], text[cut:]
        self.first_line, at_start = self.position["line"], not self.position["offset"]
        if block:
            self.position["offset"] += cut + self._dropped
            self.position["line"] += count_lines(block)
            self._dropped = 0
        if len(self._held) > MAX_RECORD_BYTES:  # what stays of it is reported as malformed
            self._held, self._dropped = b"?", self._dropped + len(self._held) - 1
        return block.removeprefix(codecs.BOM_UTF8) if at_start else block

    def _from_pipe(self, descriptor: int) -> Iterator[bytes]:
        self._restart()
        while True:
            data = b""
            while len(data) < self._most() and select.select([descriptor], [], [], 0.001)[0]:
                if not (more := os.read(descriptor, self._most())):
                    yield self._block(data, last=True)
                    return
                data += more
            yield self._block(data)

    def _from_packed(self, path: Path) -> Iterator[bytes]:
        start = start_of(path)
        if not has_head(start, self.position):
            warn(f"{path} was replaced while it was being read. Its other lines may be lost.")
            self._restart()
            return
        try:
            with pa.input_stream(path) as file:
                for first in range(0, offset := self.position["offset"], _READ_BYTES):
                    file.read(min(_READ_BYTES, offset - first))
                while True:
                    block = self._block(data := file.read(self._size()), last=not data)
                    self.position.update(head=mark(start[: self.position["offset"]]), tail=None)
                    yield block
                    if not data:
                        break
        except OSError as error:
            raise ValueError(f"{path} is cut off or damaged: {error}") from None
        if self._once:
            self._restart()

    def _restart(self) -> None:
        if self.position.get("head"):
            self._left.append({name: self.position.get(name) for name in _IDENTITY})
        self.position.update(offset=0, line=0, head=None, tail=None, inode=None)
        self._held, self._dropped = b"", 0

    def _continues(self, file: BinaryIO) -> bool:
        """Whether this file holds all that was read, the start of an unfinished line included."""
        offset, held = self.position["offset"], b"" if self._dropped else self._held[:MARK_BYTES]
        if os.fstat(file.fileno()).st_size < offset + self._dropped + len(self._held):
            return False
        return has_marks(file, self.position) and bytes_at(file, offset, len(held)) == held

    def _read(self, file: BinaryIO, last: bool = False) -> Iterator[bytes]:
        """Up to the present end. A last line with no break is taken only if `last`."""
        while self._continues(file):
            start = self.position["offset"] + self._dropped + len(self._held)
            data = bytes_at(file, start, self._size())
            block = self._block(data, last and not data)
            marks = marks_of(file, self.position["offset"])
            self.position.update(marks, inode=os.fstat(file.fileno()).st_ino)
            self.is_at_end &= not last and not _replaced(
                Path(self.path or ""), self.position["inode"]
            )
            yield block
            if not data:
                return

    def _from_file(self, path: Path) -> Iterator[bytes]:
        while True:
            with path.open("rb", 0) as file:
                inode, n_left = os.fstat(file.fileno()).st_ino, len(self._left)
                if not self._continues(file):
                    yield from self._from_rotated(path, True)
                elif self.position.get("inode") not in (None, inode):  # alike, yet another file
                    yield from self._from_rotated(path, False)
                if self._once and len(self._left) > n_left:
                    return
                while True:
                    yield from self._read(file)
                    if not self._continues(file) or (self.follow and _replaced(path, inode)):
                        break
                    self._warn_of_unread(path, inode)
                    if not self.follow:
                        yield from self._read(file, last=_is_whole(self._held))
                        if self._held.strip():
                            warn(f"The last line of {path} is unfinished, and is not counted.")
                        return
                if self._continues(file):
                    yield from self._finish(file, path)
                    if self._once:
                        return

    def _finish(self, file: BinaryIO, path: Path) -> Iterator[bytes]:
        yield from self._read(file, last=True)
        self._warn_of_unread(path, os.fstat(file.fileno()).st_ino)
        self._restart()

    def _from_rotated(self, path: Path, differs: bool) -> Iterator[bytes]:
        """The rest of the file that had this name: the one that was moved, or its longest copy."""
        stats = _files_beside(path)
        moved = [other for other in stats if stats[other].st_ino == self.position["inode"]]
        copies = [other for other in stats if differs and other.name.startswith(path.stem)]
        for other in moved + sorted(copies, key=lambda other: -stats[other].st_size):
            with (
                contextlib.suppress(FileNotFoundError, PermissionError),
                other.open("rb", 0) as file,
            ):
                if self._continues(file):
                    # A copy from before the rotation may lack lines, and nothing would show it.
                    is_new = stats[other].st_mtime_ns > self.position.get("rotated", 0)
                    if other not in moved and not (is_new and is_rotation(other, path)):
                        warn(f"{path} was replaced. Any lines that {other} lacks are lost.")
                    yield from self._finish(file, path)
                    return
        if differs:  # or else it is the same content under a new inode, as after a restore
            warn(f"{path} was replaced, and the old file is gone with any unread lines.")
            self._restart()

    def _warn_of_unread(self, path: Path, inode: int) -> None:
        """Warn of files that were rotated away since the last look, before they could be read."""
        stats = {
            p: stat for p, stat in _files_beside(path, path.stem).items() if is_rotation(p, path)
        }
        newest = max((stat.st_mtime_ns for stat in stats.values()), default=0)
        seen = self.position.setdefault("rotated", newest)
        for other, stat in stats.items():
            is_new = stat.st_mtime_ns > seen and stat.st_size and stat.st_ino != inode
            if is_new and not self._is_found(other):
                with contextlib.suppress(OSError), other.open("rb", 0) as file:
                    if not (self.position["offset"] + len(self._held) and self._continues(file)):
                        warn(f"{other} was rotated away unread. Its lines may not be counted.")
        self.position["rotated"] = max(seen, newest)


def _files_beside(path: Path, start: str = "") -> dict[Path, os.stat_result]:
    stats = {}
    for other in sorted(path.parent.glob(f"{glob.escape(start)}*")):
        with contextlib.suppress(OSError):  # it may be rotated as we look
            if other != path and other.is_file():
                stats[other] = other.stat()
    return stats


def _replaced(path: Path, inode: int) -> bool:
    # Until the new file has data, the writer may still be adding to the old one.
    with contextlib.suppress(FileNotFoundError):
        return (stat := path.stat()).st_ino != inode and stat.st_size > 0
    return False


def _is_whole(line: bytes) -> bool:
    with contextlib.suppress(ValueError, RecursionError):
        return isinstance(json.loads(line), dict)
    return False
