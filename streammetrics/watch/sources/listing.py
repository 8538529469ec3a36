"""The files behind names, folders and globs, and the rotated files that lie beside them.

Paths are plain text here, because `pathlib` would take most of the time of each poll.
"""
# ruff: noqa: PTH110, PTH112, PTH116, PTH118, PTH119, PTH120, PTH207

import bisect
import contextlib
import fnmatch
import glob
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

PIPE = "-"
_LOG_SUFFIXES = (".jsonl", ".ndjson", ".json", ".log")
_IS_LOG = re.compile(rf"(?:{'|'.join(map(re.escape, _LOG_SUFFIXES))})(?:$|\.|[_-]\d)")
_COMPRESSED = re.compile(r"\.(?:gz|zst|bz2|xz)$")
_NUMBER_AFTER = re.compile(r"[._-]\d")  # events.log.1, events.log-20240513
_NUMBER_WITHIN = re.compile(r"(.+?)(?:\.\d+|[._-]\d{4}-?\d\d-?\d\d.*?)(\.[a-z]+)")  # events.1.log

FileKey = tuple[int, int]  # the device and the inode


class LogFile(NamedTuple):
    """A file as it was when it was listed."""

    path: str  # absolute
    shown: str  # as messages name it
    key: FileKey
    size: int
    modified: int  # in nanoseconds
    family: str  # its path before any rotation or compression
    is_truth: bool
    is_named: bool  # whether a source matches it, or else it only lies beside one
    is_followed: bool  # whether a source matches it or its family
    number: int  # its place in the listing

    @property
    def is_current(self) -> bool:
        """Whether it has the name that a writer uses, and not that of a rotated file."""
        return self.is_named and self.path == self.family

    @property
    def stamp(self) -> list[int]:
        return [self.size, self.modified]

    @property
    def order(self) -> tuple[bool, int, int]:
        """Rotated files sort first, from the oldest on."""
        return (True, 0, self.number) if self.is_current else (False, self.modified, -self.number)

    def quiet_seconds(self) -> float:
        return time.time() - self.modified / 1e9


def is_pattern(name: str) -> bool:
    is_glob = glob.has_magic(name) and not os.path.exists(name)
    return is_glob or (name != PIPE and os.path.isdir(name or os.curdir))


def is_log_name(name: str) -> bool:
    """Whether a file of this name in a folder is read as a log."""
    return _IS_LOG.search(name) is not None


def is_pipe(name: str) -> bool:
    path = Path(name)
    return name == PIPE or (path.exists() and not path.is_file() and not path.is_dir())


def without_compression(path: str) -> str:
    return _COMPRESSED.sub("", path)


class Listing:
    """One look at the sources. `roles` says which hold truths, and `own` is what the run writes."""

    def __init__(self, roles: dict[str, bool], own: list[Path]) -> None:
        self.files: dict[FileKey, LogFile] = {}
        self.sources: dict[str, str] = {}  # the first source of each path that is followed
        self._roles, self._own = roles, tuple(f"{path.absolute()}{os.sep}" for path in own)
        self._shown: dict[str, str] = {}
        self._folders: dict[str, list[str]] = {}  # the sorted paths in each
        self._inodes: dict[int, str] = {}
        self._prefixes: dict[str, tuple[str, str]] = {}  # each folder as shown, and absolute
        self.empty_sources = set(roles)

    def fill(self) -> Iterator[None]:
        """List the files. It yields after each, so that the caller can do other work."""
        for source in self._roles:
            for shown, path in map(self._normalize, _matches(source)):
                self._shown.setdefault(path, shown)
                self.sources.setdefault(path, source)
                yield
            for path in self._find_families(source):
                self.sources.setdefault(path, source)
                yield
        for path, source in self.sources.items():
            if self._add(path):
                self.empty_sources.discard(source)
            yield
        for folder in {*map(os.path.dirname, self.sources)}:
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                inodes = {entry.path: entry.inode() for entry in entries}
                self._inodes |= {inode: path for path, inode in inodes.items()}
                self._folders[folder] = sorted(inodes)
            for path in self._folders.get(folder, ()):
                if path not in self.sources and self._family(path) in self.sources:
                    self._add(path)
                yield

    def _normalize(self, name: str) -> tuple[str, str]:
        """Return the name of a file as messages show it, and its absolute path."""
        folder, last = os.path.split(name)
        if folder not in self._prefixes:
            path = Path(folder, "_")
            self._prefixes[folder] = str(path)[:-1], str(path.absolute())[:-1]
        shown, absolute = self._prefixes[folder]
        return shown + last, absolute + last

    def _find_families(self, source: str) -> Iterator[str]:
        """Yield the names that a glob would match if their files had not been rotated."""
        if is_pattern(source) and not os.path.isdir(source):
            pattern = Path(source).name
            for name in glob.iglob(f"{source}?*", recursive=True):
                family = self._family(self._normalize(name)[1])
                if fnmatch.fnmatch(os.path.basename(family), pattern):
                    yield family

    def find_moved(self, position_path: str, inode: int | None) -> LogFile | None:
        """Return a file that was renamed within its folder, to a name that no source matches."""
        path = self._inodes.get(inode or 0)
        return None if path in (None, position_path) else self._describe(path or "")

    def find_namesakes(self, paths: Iterable[str]) -> list[LogFile]:
        """Return the other files that may be copies, such as events.old for events.log."""
        found: set[str] = set()
        for folder, stem in {(os.path.dirname(x), x.rpartition(".")[0] or x) for x in paths}:
            beside = self._folders.get(folder, [])
            first, last = (bisect.bisect(beside, stem + end) for end in ("", chr(0x10FFFF)))
            found.update(beside[first:last])
        files = map(self._describe, sorted(found - self.sources.keys()))
        return [file for file in files if file and file.key not in self.files]

    def _add(self, path: str) -> bool:
        if file := self._describe(path):
            self.files.setdefault(file.key, file)  # a link is the same file
        return file is not None

    def _describe(self, path: str) -> LogFile | None:
        try:
            found = os.stat(path)
        except OSError:  # it may be rotated as we look
            return None
        if not stat.S_ISREG(found.st_mode) or f"{path}{os.sep}".startswith(self._own):
            return None
        family = self._family(path)
        # A rotated file of truths may lie in the folder of the events.
        is_truth = any(self._roles[self.sources[x]] for x in (path, family) if x in self.sources)
        shown = self._shown.get(path) or os.path.join(
            os.path.dirname(self._shown.get(family, path)), os.path.basename(path)
        )
        return LogFile(
            path,
            shown,
            (found.st_dev, found.st_ino),
            found.st_size,
            found.st_mtime_ns,
            family,
            is_truth,
            path in self.sources,
            path in self.sources or family in self.sources,
            len(self.files),
        )

    def _family(self, path: str) -> str:
        folder, separator, name = without_compression(path).rpartition(os.sep)
        for found in _NUMBER_AFTER.finditer(name):
            base = folder + separator + name[: found.start()]
            if base in self.sources or base.endswith(_LOG_SUFFIXES):
                return base
        parts = _NUMBER_WITHIN.fullmatch(name)
        if parts and (base := folder + separator + parts[1] + parts[2]) in self.sources:
            return base
        return folder + separator + name


def _matches(source: str) -> Iterator[str]:
    """Yield the names of a source. A plain name counts even while a rotation leaves it free."""
    if not is_pattern(source):
        yield source
    elif Path(source).is_dir():
        names = glob.glob(f"{glob.escape(source)}/**", recursive=True)
        yield from (name for name in sorted(names) if is_log_name(os.path.basename(name)))
    else:
        yield from sorted(glob.glob(source, recursive=True))
