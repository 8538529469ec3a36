"""Whole lines from one log, which may grow and move from file to file."""

import codecs
import contextlib
import errno
import json
import zlib
from collections.abc import Callable

from streammetrics.errors import warn
from streammetrics.io.blocks import MAX_RECORD_BYTES, count_lines
from streammetrics.state import State
from streammetrics.watch.sources.content import Content
from streammetrics.watch.sources.identity import MARK_BYTES, has_start, mark
from streammetrics.watch.sources.listing import LogFile
from streammetrics.watch.sources.source import Block, EventSource

QUIET_SECONDS = 60  # after which a file is closed, and a rotated one is taken to be complete
_READ_BYTES = 3 << 20  # longer blocks write fewer waiting IDs to disk, and take more memory
_MAX_OPEN = 64  # files; further ones are opened for each read
_TOO_MANY_FILES = (
    "Too many files are open, since each long compressed log stays open while its lines are merged "
    "with others. Raise the limit with ulimit -n, or decompress the logs."
)


class ReadSettings:
    """What all files and pipes of a run share. `is_crowded` says whether memory is short."""

    def __init__(self, follow: bool, is_lone: bool, is_crowded: Callable[[], bool]) -> None:
        self.follow, self.is_lone, self._is_crowded = follow, is_lone, is_crowded
        self.n_open = 0

    def block_size(self) -> int:
        return _READ_BYTES // 3 if self._is_crowded() else _READ_BYTES


class Lines:
    """Cuts bytes into blocks of whole lines, and keeps `position` just after the last block."""

    def __init__(self, position: State) -> None:
        self.position = position
        self.unfinished = b""  # the start of the next line
        self._head = self._tail = b""  # of the bytes before the position

    def pass_over(self, data: bytes) -> None:
        """Take note of the next bytes before the position."""
        self._head += data[: MARK_BYTES - len(self._head)]
        self._tail = (self._tail + data[-MARK_BYTES:])[-MARK_BYTES:]

    def resume(self, head: bytes, tail: bytes) -> None:
        """Do the work of `pass_over` with only the first and the last bytes."""
        self._head, self._tail = head[: min(MARK_BYTES, self.position["offset"])], tail

    def has_marks(self) -> bool:
        """Return whether the bytes that were passed over are those that were counted."""
        marks = self._marks().items() if self.position["offset"] else ()
        return all(self.position.get(name) in (found, None) for name, found in marks)

    def _marks(self) -> dict[str, str]:
        return {"head": mark(self._head), "tail": mark(self._tail)}

    def cut(self, data: bytes, is_at_end: bool = False, is_complete: bool = False) -> Block:
        """Return the whole lines. A last line needs no break if it is a whole JSON object.

        `is_at_end` says that there are no more bytes for now, and `is_complete` for good.
        """
        position, text = self.position, self.unfinished + data
        size = text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1
        is_too_long = len(text) - size > MAX_RECORD_BYTES
        if is_complete or is_too_long or (is_at_end and _is_object(text[size:])):
            taken, self.unfinished = text, b""
        else:
            taken, self.unfinished = text[:size], text[size:]
        if not taken:
            return Block()
        block = text[:size] + b"?" if is_too_long else taken  # which is reported as malformed
        first_line, n_lines = position["line"] + 1, count_lines(block)
        if position.pop("is_in_long_line", False):  # whose start has been reported
            block = b"".join(block.partition(b"\n")[1:])
        if is_too_long:
            position["is_in_long_line"] = True
        if not position["offset"]:
            block = block.removeprefix(codecs.BOM_UTF8)
        self.pass_over(taken)
        if "checksum" in position:
            position["checksum"] = zlib.crc32(taken, position["checksum"])
        position.update(
            self._marks(), offset=position["offset"] + len(taken), line=position["line"] + n_lines
        )
        return Block(block, range(first_line, first_line + n_lines + 1))


def _is_object(line: bytes) -> bool:
    with contextlib.suppress(ValueError, RecursionError):
        return line.rstrip().endswith(b"}") and isinstance(json.loads(line), dict)
    return False


def _is_complete(file: LogFile) -> bool:
    return not file.is_current and file.quiet_seconds() > QUIET_SECONDS


class Log(EventSource):
    """A run of lines that only grows. It is read from `file`, as far as that went when listed."""

    def __init__(self, position: State, settings: ReadSettings) -> None:
        self.position, self._settings = position, settings
        self.name = f"{position['path']}, line"
        self.file: LogFile | None = None
        self.is_idle, self.is_done = True, not settings.follow
        self.is_stale = False  # whether the file has changed in a way that a read did not expect
        self.is_damaged = False
        self.was_seen = False  # whether it has had a file in this run
        self.length: int = position["offset"]  # as of the last time that the end was reached
        self._lines = Lines(position)
        self._content: Content | None = None

    @property
    def has_no_events(self) -> bool:
        """Whether it has only lines such as a banner, which any other log may have too."""
        return self.position.get("events") == ""

    def attach(self, file: LogFile, is_compressed: bool, has_more: bool = True) -> None:
        """Go on in a file that is known to hold what was read."""
        if self.file is None or self.file.key != file.key or is_compressed:
            self.detach()
        self.rename(file)
        position = self.position
        position.update(inode=file.key[1], stamp=file.stamp, is_compressed=is_compressed)
        if not is_compressed:
            position["size"] = max(position.get("size", 0), file.size)
            has_more = file.size > position["offset"]
        position["has_more"] = has_more
        self.is_stale = self.is_damaged = False
        self.is_idle, self.is_done = not has_more, not (has_more or self._settings.follow)

    def rename(self, file: LogFile) -> None:
        """Take the present name of the file. One that no source knows says nothing about it."""
        position = self.position
        if file.is_followed:
            position.update(path=file.path, family=file.family, is_truth=file.is_truth)
        position["is_current"] = file.is_current
        self.file, self.was_seen = file, True
        self.name = "line" if self._settings.is_lone and file.is_named else f"{file.shown}, line"

    def detach(self) -> None:
        self.close()
        self.file, self.length = None, self.position["offset"]
        self._stop()

    def is_intact(self, file: LogFile) -> bool:
        """Return whether an uncompressed file still holds what was read."""
        if self._content is not None:
            return self._holds_lines(self._content)
        with contextlib.closing(Content(file)) as content:
            return not content.is_compressed and self._holds_lines(content)

    def is_overdue(self, file: LogFile) -> bool:
        """Return whether an unfinished last line has waited long enough to be taken as it is."""
        return self.is_idle and self.position["has_more"] and _is_complete(file)

    def has_lost_its_end(self) -> bool:
        """Return whether the log has ended short of a length that it once had."""
        is_at_end = self.is_idle and not self.is_stale and bool(self.position.get("events"))
        return is_at_end and self.length < self.position.get("size", 0)

    def stat_open_file(self) -> LogFile | None:
        """Return the file as it is now if it is open, which it stays even when it is deleted."""
        if self._content is None or self.file is None:
            return None
        found = self._content.stat()
        return self.file._replace(size=found.st_size, modified=found.st_mtime_ns, is_named=False)

    def _holds_lines(self, content: Content) -> bool:
        position, unfinished = self.position, self._lines.unfinished[:MARK_BYTES]
        offset, first_size = position["offset"], position.get("first", [0])[0]
        size = min(offset, MARK_BYTES)
        start = content.read_at(0, head_size := first_size if offset < first_size else size)
        tail = content.read_at(offset - size, size + len(unfinished))
        self._lines.resume(start, tail[:size])
        is_whole = len(start) == head_size and len(tail) >= size and tail[size:] == unfinished
        return is_whole and has_start(start, position) and self._lines.has_marks()

    def read(self) -> Block:
        if self.file is None or self.is_idle:
            return Block()
        try:
            if self._content is None:
                self._content = Content(self.file)
                self._settings.n_open += 1
            is_compressed = self._content.is_compressed
            # Reads double where each must go over what came before: the start of a long line, or
            # all of a compressed file that is opened again.
            n_before = len(self._lines.unfinished) + is_compressed * self.position["offset"]
            size = min(max(self.read_limit, n_before), self._settings.block_size())
            read = self._read_compressed if is_compressed else self._read_plain
            block = read(self._content, self.file, size)
        except OSError as error:
            if error.errno == errno.EMFILE:
                raise ValueError(_TOO_MANY_FILES) from None
            self.close()
            return self._give_up()  # the next listing will show what has become of the file
        is_cheap = not is_compressed or (block.data and n_before <= size)  # to open again
        if (self.is_idle and is_compressed) or (is_cheap and self._settings.n_open > _MAX_OPEN):
            self.close()
        return block

    def _read_plain(self, content: Content, file: LogFile, size: int) -> Block:
        start = self.position["offset"] + len(self._lines.unfinished)
        data = content.read_at(start, size := max(min(size, file.size - start), 0))
        # The check comes after the read, so that a truncation between the two is noticed.
        if len(data) < size or not self._holds_lines(content):
            return self._give_up()
        is_at_end = start + size >= file.size
        block = self._lines.cut(data, is_at_end, is_at_end and _is_complete(file))
        if is_at_end:
            self._reach_end()
            if self.position["has_more"] and not self._settings.follow:
                warn(f"The last line of {file.shown} is unfinished, and is not counted.")
        return block

    def _read_compressed(self, content: Content, file: LogFile, size: int) -> Block:
        if (n_counted := self.position["offset"] - content.place) > 0:
            self._lines.pass_over(data := content.read(min(n_counted, _READ_BYTES)))
            if not data or (len(data) == n_counted and not self._lines.has_marks()):
                return self._give_up()
            if len(data) < n_counted:
                return Block()
        is_at_end = len(data := content.read(size)) < size
        block = self._lines.cut(data, is_at_end, is_at_end and not content.is_damaged)
        if is_at_end:
            self._reach_end()
            self.is_damaged = content.is_damaged
            self.position["has_more"] |= content.is_damaged
        return block

    def _reach_end(self) -> None:
        self.length = self.position["offset"] + len(self._lines.unfinished)
        self.position["has_more"] = bool(self._lines.unfinished.strip())
        self._stop()

    def _give_up(self) -> Block:
        self.is_stale = True
        self._stop()
        return Block()

    def _stop(self) -> None:
        self._lines = Lines(self.position)
        self.is_idle, self.is_done = True, not self._settings.follow

    def close(self) -> None:
        if self._content is not None:
            self._content.close()
            self._settings.n_open -= 1
            if self._content.is_compressed:
                self._lines = Lines(self.position)
        self._content = None
