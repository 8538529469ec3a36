"""The files behind names, folders and globs, each of which is read once however it is renamed."""

import contextlib
import glob
import os
import time
from collections.abc import Generator, Iterator
from pathlib import Path

from streammetrics.errors import warn
from streammetrics.state import State
from streammetrics.watch.sources.follow import (
    COMPRESSED,
    Lines,
    has_marks,
    is_packed_copy,
    is_rotation,
)
from streammetrics.watch.sources.source import Block, Source

PIPE = "-"
LONE = ""  # the key of the only source of a run, which is known by its content and not by its name
_LOG_SUFFIXES = {".jsonl", ".ndjson", ".json", ".log"}
_MANY_FILES = 64  # beyond which quiet ones are kept closed
_QUIET_SECONDS = 60
_PIPE_PAUSE = 1.0  # seconds after which other sources no longer wait for a pipe
_LEFT = 1000  # files that are remembered after their name has passed to another


class Log(Source):
    """A file or a pipe."""

    def __init__(self, logs: "Logs", path: str, position: State) -> None:
        self._logs, self.position = logs, position
        self.path = None if path == PIPE else path
        self.name = "line" if logs.is_lone else f"{path if self.path else 'standard input'}, line"
        self._is_file = self.path is not None and Path(path).is_file()
        self.is_done = bool(position.get("done"))
        self._lines: Lines | None = None
        self._blocks: Generator[bytes, None, None] | None = None
        self._heard = time.monotonic()
        self._closed_at: tuple[int, int, int] | None = None

    def _look(self) -> tuple[int, int, int]:
        with contextlib.suppress(FileNotFoundError):
            stat = Path(self.path or "").stat()
            return stat.st_mtime_ns, stat.st_size, stat.st_ino
        return 0, 0, 0

    def read(self) -> Block:
        logs, is_first = self._logs, not self.position.get("offset")
        look = self._look() if self._is_file and len(logs.read) > _MANY_FILES else None
        if self._blocks is None or self._lines is None:
            if self._is_file and self._look() in (self._closed_at, (0, 0, 0)):
                self.is_idle, self.is_done = True, not logs.follow
                return Block()
            once = bool(self.position.get("once"))
            self._lines = Lines(self.path, self.position, logs.follow, once, logs.left)
            self._blocks = iter(self._lines)
        if (data := next(self._blocks, None)) is None:
            self.is_done = True
            self.position |= {"done": True} if self.position.get("once") else {}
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
    """Finds the files of a run, at its start and as they appear."""

    def __init__(self, state: State, follow: bool, is_lone: bool, own: list[Path]) -> None:
        self._positions: dict[str, State] = state["positions"]
        self.left: list[State] = state.setdefault("left", [])
        self._patterns: list[str] = state.setdefault("patterns", [])  # that were searched before
        self.follow, self.is_lone = follow, is_lone
        self._own = [path.absolute() for path in own]
        self.read: dict[str, Log] = {}
        self._passed: set[str] = set()

    def new(self, pattern: str, is_start: bool) -> Iterator[Log]:
        """The files of a pattern that are not being read yet."""
        del self.left[:-_LEFT]
        paths = [path for path in _matches(pattern) if not self._is_own(Path(path))]
        if is_start and not paths:
            if not (self.follow and is_pattern(pattern)):
                raise ValueError(f"There is no file {pattern}.")
            warn(f"No file matches {pattern} yet.")
        is_known = pattern in self._patterns
        self._patterns += [pattern] * (not is_known)
        for path in paths:
            key = LONE if self.is_lone else _key(path)
            if key in self.read or key in self._passed or (not is_start and _is_being_packed(path)):
                continue
            if (position := self._position(key, Path(path), paths, is_known)) is None:
                self._passed.add(key)
            else:
                self.read[key] = Log(self, path, self._positions.setdefault(key, position))
                yield self.read[key]
        self._passed = {key for key in self._passed if Path(key).exists()}

    def _is_own(self, path: Path) -> bool:
        return any(path.absolute().is_relative_to(own) for own in self._own)

    def _position(self, key: str, path: Path, paths: list[str], is_late: bool) -> State | None:
        """Where to start in a file, or None if its lines are read under another name."""
        if key in self._positions or not path.is_file():
            return self._positions.get(key, {})
        is_packed = path.suffix in COMPRESSED
        live = {*map(Path, self._positions), *(Path(x).absolute() for x in paths)}
        mine = path.absolute()
        followed = [x for x in live if x.parent == mine.parent and mine.name.startswith(x.stem)]
        unpacked = mine.with_suffix("") if is_packed else None
        if any(is_rotation(mine, x) or x == unpacked for x in followed):
            # One that was rotated since the start is finished by whoever follows its first name.
            return None if is_late or str(unpacked) in map(_key, paths) else {"once": True}
        if is_packed:
            known = [*self._positions.values(), *self.left]
            return None if is_packed_copy(path, known) else {"once": True}
        if any(log.path and _is_same(path, log.path) for log in self.read.values()):
            return None
        with contextlib.suppress(FileNotFoundError), path.open("rb", 0) as file:
            inode = os.fstat(file.fileno()).st_ino
            for other, position in list(self._positions.items()):
                is_orphan = other not in self.read and not (other and Path(other).exists())
                is_alike = position.get("head") and (is_orphan or position["inode"] == inode)
                if is_alike and has_marks(file, position):
                    return self._positions.pop(other) if is_orphan else None
            if any(x["inode"] == inode and has_marks(file, x) for x in self.left):
                return None
        return {}


def is_pattern(name: str) -> bool:
    path = Path(name)
    return name != PIPE and (path.is_dir() or (glob.has_magic(name) and not path.exists()))


def _is_being_packed(path: str) -> bool:
    with contextlib.suppress(OSError):
        return (
            path.endswith(COMPRESSED) and Path(path).stat().st_mtime + _QUIET_SECONDS > time.time()
        )
    return True


def _key(path: str) -> str:
    return path if path == PIPE else str(Path(path).absolute())


def _is_same(path: Path, other: str) -> bool:
    with contextlib.suppress(OSError):
        return path.samefile(other)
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
