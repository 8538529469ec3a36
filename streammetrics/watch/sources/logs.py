"""The files behind names, folders and globs, each of which is read once however it is renamed."""

import contextlib
import glob
import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

from streammetrics.errors import warn
from streammetrics.state import State
from streammetrics.watch.sources.follow import COMPRESSED, Lines
from streammetrics.watch.sources.identity import has_head, has_marks, is_rotation, start_of
from streammetrics.watch.sources.source import Block, EventSource

PIPE = "-"
LONE = ""  # the key of the only source of a run, which is known by its content and not by its name
_LOG_SUFFIXES = {".jsonl", ".ndjson", ".json", ".log"}
_MANY_FILES = 64  # beyond which quiet ones are kept closed
_QUIET_SECONDS = 60
_FEW_FILES = 3  # each file holds a block in memory, so more of them get smaller ones
_MANY_IDS = 1_000_000  # in a join, which then needs the memory that long blocks would take
_PIPE_PAUSE = 1.0  # seconds after which other sources no longer wait for a pipe
_EMPTY_ARCHIVE = 300  # bytes, which its header and a file name may take
_LEFT = 10_000  # files that are remembered after their name has passed to another


class Log(EventSource):
    """A file or a pipe."""

    def __init__(self, logs: "Logs", path: str, position: State) -> None:
        self._logs, self.position = logs, position
        self.path = None if path == PIPE else path
        self.name = "line" if logs.is_lone else f"{path if self.path else 'standard input'}, line"
        self._is_file = self.path is not None and Path(path).is_file()
        self._lines: Lines | None = None
        self._blocks: Generator[bytes, None, None] | None = None
        self._heard = time.monotonic()
        self._closed_at: tuple[int, int, int] | None = None

    def read(self) -> Block:
        logs, is_first = self._logs, not self.position.get("offset")
        look = _look(self.path) if self._is_file and len(logs.read) > _MANY_FILES else None
        if self._blocks is None or self._lines is None:
            if self._is_file and _look(self.path) in (self._closed_at, (0, 0, 0)):
                self.is_idle, self.is_done = True, not logs.follow
                return Block()
            once = bool(self.position.get("once"))
            self._lines = Lines(
                self.path, self.position, logs.follow, once, logs.left, logs.is_found
            )
            self._blocks = iter(self._lines)
        self._lines.is_thrifty = logs.is_crowded()
        if (data := next(self._blocks, None)) is None:
            self.is_done = True
            if self.position.get("once") and not self.position["offset"]:
                logs.let_go(self)
            return Block()
        block = Block(data, range(self._lines.first_line + 1, self.position["line"] + 2))
        if not self._lines.is_at_end:
            self._heard = time.monotonic()
        has_paused = self._is_file or time.monotonic() > self._heard + _PIPE_PAUSE
        self.is_idle = self._lines.is_at_end and has_paused and logs.follow
        is_quiet = look is not None and look[0] / 1e9 + _QUIET_SECONDS < time.time()
        if is_quiet and (self.is_idle or (is_first and data)):
            self.close()
            self._closed_at = look if self.is_idle else None
        return block

    def close(self) -> None:
        if self._blocks is not None:
            self._blocks.close()
        self._blocks = None


class Logs:
    """Finds the files of a run, at its start and as they appear. A file is known by its content."""

    def __init__(
        self,
        names: list[str],
        state: State,
        follow: bool,
        is_lone: bool,
        own: list[Path],
        n_ids: Callable[[], int],
    ) -> None:
        self._names, self.follow, self.is_lone = names, follow, is_lone
        self._n_ids = n_ids
        self._positions: dict[str, State] = state["positions"]
        self.left: list[State] = state["left"]
        self._own = [path.absolute() for path in own]
        self.read: dict[str, Log] = {}
        self._passed: dict[str, tuple[int, int, int]] = {}  # as they looked then

    def is_crowded(self) -> bool:
        """Whether memory is needed for other things than long blocks."""
        return len(self.read) > _FEW_FILES or self._n_ids() > _MANY_IDS

    def new(self, pattern: str, is_start: bool) -> Iterator[Log]:
        """The files of a pattern that are not being read yet."""
        del self.left[:-_LEFT]
        paths = [path for path in _matches(pattern) if not self._is_own(Path(path))]
        if is_start and not paths:
            if not (self.follow and is_pattern(pattern)):
                raise ValueError(f"There is no file {pattern}.")
            warn(f"No file matches {pattern} yet.")
        for path in paths:
            key = LONE if self.is_lone else _key(path)
            if key in self.read or self._passed.get(key) == (look := _look(path)):
                continue
            is_fresh = look[0] / 1e9 + _QUIET_SECONDS > time.time()
            if path.endswith(COMPRESSED) and is_fresh and self.follow and not is_start:
                continue  # it may be only half written
            if (position := self._position(key, Path(path), paths)) is None:
                self._passed[key] = look
            else:
                self.read[key] = Log(self, path, self._positions.setdefault(key, position))
                yield self.read[key]

    def is_found(self, path: Path) -> bool:
        found = (_key(x) for name in self._names if not self.is_lone for x in _matches(name))
        return _key(str(path)) in found

    def let_go(self, log: Log) -> None:
        """Its file has been read, so that whatever has its name now is another."""
        del self.read[key := _key(log.path or PIPE)], self._positions[key]

    def _is_own(self, path: Path) -> bool:
        return any(path.absolute().is_relative_to(own) for own in self._own)

    def _position(self, key: str, path: Path, paths: list[str]) -> State | None:
        """Where to start in a file, or None if its lines are read under another name."""
        if key in self._positions or not path.is_file():
            return self._positions.get(key, {})
        is_packed, mine = path.suffix in COMPRESSED, Path(key)
        names = {*self._positions, *map(_key, paths)}
        if is_packed and str(mine.with_suffix("")) in names and mine.with_suffix("").exists():
            return None
        beside = (Path(x) for x in names if x and key.startswith(x.rpartition(".")[0]))
        once = is_packed or any(x.parent == mine.parent and is_rotation(mine, x) for x in beside)
        start, (_, size, inode) = start_of(path), _look(key)
        if once and not (start or (is_packed and size > _EMPTY_ARCHIVE)):
            return None
        if any(_is_same(path, log) for log in self.read.values()):
            return None

        def continues(known: State) -> bool:
            if not (known.get("head") and has_head(start, known)):
                return False
            if is_packed or size < known["offset"]:  # a copy may be under way
                return once
            with path.open("rb", 0) as file:
                return has_marks(file, known)

        for other, known in list(self._positions.items()):
            is_orphan = other not in self.read and not (other and Path(other).exists())
            if is_orphan and continues(known):
                return self._positions.pop(other) | {"once": once}
            is_moved = known.get("inode") == inode
            if (is_moved and not known["offset"]) or ((once or is_moved) and continues(known)):
                return None
        if any((once or known["inode"] == inode) and continues(known) for known in self.left):
            return None
        return {"once": once}


def _look(path: str | None) -> tuple[int, int, int]:
    with contextlib.suppress(FileNotFoundError):
        stat = Path(path or "").stat()
        return stat.st_mtime_ns, stat.st_size, stat.st_ino
    return 0, 0, 0


def is_pattern(name: str) -> bool:
    path = Path(name)
    return name != PIPE and (path.is_dir() or (glob.has_magic(name) and not path.exists()))


def _key(path: str) -> str:
    return path if path == PIPE else str(Path(path).absolute())


def _is_same(path: Path, log: Log) -> bool:
    with contextlib.suppress(OSError):
        return log.path is not None and path.samefile(log.path)
    return False


def _matches(pattern: str) -> list[str]:
    if not is_pattern(pattern):
        return [pattern] * (pattern == PIPE or Path(pattern).exists())
    is_folder = Path(pattern).is_dir()
    found = glob.glob(f"{glob.escape(pattern)}/**" if is_folder else pattern, recursive=True)  # noqa: PTH207
    files = (Path(name) for name in sorted(found))
    return [
        str(path)
        for path in files
        if path.is_file() and (not is_folder or _LOG_SUFFIXES & {*path.suffixes})
    ]
