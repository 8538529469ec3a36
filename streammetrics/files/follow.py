"""Whole lines from a pipe, or from a file that grows and may be rotated."""

import codecs
import contextlib
import hashlib
import json
import os
import select
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from streammetrics.errors import warn
from streammetrics.files.blocks import MAX_RECORD_BYTES
from streammetrics.files.sources import CODECS
from streammetrics.state import State

_READ_BYTES = 1 << 20
_HEAD_BYTES = 1024  # that tell a file from another with its name or inode
_POLL_SECONDS = 0.1


class Lines:
    """Blocks of lines, with an empty one now and then while nothing comes.

    `position` is always just after the last block, so it can be saved with that block's counts.
    """

    def __init__(self, path: str | None, position: State, follow: bool) -> None:
        self.path, self.position, self.follow = path, position, follow
        self.first_line = 0  # of the last block
        self._held = b""
        self._dropped = 0  # bytes of a line that is too long to hold
        position.setdefault("offset", 0)
        position.setdefault("line", 0)

    def __iter__(self) -> Iterator[bytes]:
        if self.path is None:
            yield from self._from_pipe(sys.stdin.fileno())
        elif Path(self.path).is_file():
            yield from self._from_file(Path(self.path))
        else:
            with Path(self.path).open("rb") as pipe:
                yield from self._from_pipe(pipe.fileno())

    def _block(self, data: bytes, last: bool = False) -> bytes:
        text = self._held + data
        if not self.position["offset"] and text.startswith(tuple(CODECS)):
            raise ValueError("The events are compressed. Pipe them through zcat or zstdcat.")
        cut = len(text) if last else text.rfind(b"\n") + 1
        block, self._held = text[:cut], text[cut:]
        self.first_line, at_start = self.position["line"], not self.position["offset"]
        if block:
            self.position["offset"] += cut + self._dropped
            self.position["line"] += block.count(b"\n")
            self._dropped = 0
        if len(self._held) > MAX_RECORD_BYTES:  # what stays of it is reported as malformed
            self._held, self._dropped = b"?", self._dropped + len(self._held) - 1
        return block.removeprefix(codecs.BOM_UTF8) if at_start else block

    def _from_pipe(self, descriptor: int) -> Iterator[bytes]:
        self._restart()
        while True:
            data = b""
            while (
                len(data) < _READ_BYTES
                and select.select([descriptor], [], [], 0.001 if data else _POLL_SECONDS)[0]
            ):
                if not (more := os.read(descriptor, _READ_BYTES)):
                    yield self._block(data, last=True)
                    return
                data += more
            yield self._block(data)

    def _restart(self) -> None:
        self.position.update(offset=0, line=0, head=None, inode=None)
        self._held, self._dropped = b"", 0

    def _head(self, file: BinaryIO) -> str:
        start = os.pread(file.fileno(), min(_HEAD_BYTES, self.position["offset"]), 0)
        return hashlib.sha256(start).hexdigest()

    def _continues(self, file: BinaryIO) -> bool:
        """Whether this is the file that `position` is in."""
        long_enough = os.fstat(file.fileno()).st_size >= self.position["offset"]
        return not self.position["offset"] or (
            long_enough and self._head(file) == self.position["head"]
        )

    def _read(self, file: BinaryIO, last: bool = False) -> Iterator[bytes]:
        """Up to the present end. A last line with no break is taken only if `last`."""
        start = self.position["offset"] + self._dropped + len(self._held)
        while self._continues(file):
            data = os.pread(file.fileno(), _READ_BYTES, start)
            start += len(data)
            block = self._block(data, last and not data)
            self.position.update(head=self._head(file), inode=os.fstat(file.fileno()).st_ino)
            yield block
            if not data:
                return

    def _from_file(self, path: Path) -> Iterator[bytes]:
        while True:
            with path.open("rb") as file:
                inode = os.fstat(file.fileno()).st_ino
                if not self._continues(file):
                    yield from self._from_rotated(path, True)
                elif self.position.get("inode") not in (None, inode):  # alike, yet another file
                    yield from self._from_rotated(path, False)
                yield from self._read(file)
                while self.follow and self._continues(file) and not _replaced(path, inode):
                    time.sleep(_POLL_SECONDS)
                    yield from self._read(file)
                if not self.follow:
                    yield from self._read(file, last=_is_whole(self._held))
                    if self._held.strip():
                        warn(f"The last line of {path} is unfinished, and is not counted.")
                    return
                if self._continues(file):
                    yield from self._read(file, last=True)
                    self._restart()

    def _from_rotated(self, path: Path, differs: bool) -> Iterator[bytes]:
        """The rest of the file that had this name, which is looked for beside it."""
        for other in sorted(path.parent.iterdir()):
            if other == path or not other.is_file() or not os.access(other, os.R_OK):
                continue
            with other.open("rb") as file:
                moved = other.stat().st_ino == self.position["inode"]
                copied = differs and other.name.startswith(path.stem)
                if (moved or copied) and self._continues(file):
                    yield from self._read(file, last=True)
                    break
        else:
            if not differs:  # the same content under a new inode, as after a restore from backup
                return
            warn(f"{path} was replaced, and the old file is gone with any unread lines.")
        self._restart()


def _replaced(path: Path, inode: int) -> bool:
    # Until the new file has data, the writer may still be adding to the old one.
    with contextlib.suppress(FileNotFoundError):
        return (stat := path.stat()).st_ino != inode and stat.st_size > 0
    return False


def _is_whole(line: bytes) -> bool:
    with contextlib.suppress(ValueError, RecursionError):
        return isinstance(json.loads(line), dict)
    return False
