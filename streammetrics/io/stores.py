"""The few things that finding files needs of a disk, or of the store behind a URL.

`Disk` splits, joins and resolves paths by itself. With `os.path.realpath`, finding 1,000 files
takes three times as long, and with `os.path.split` and `join` a fifth longer.
"""

import contextlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path, PurePath, PurePosixPath
from typing import TYPE_CHECKING

from streammetrics.io.sources import LogEntry, Source
from streammetrics.remote import Info, Remote, file_system, guarded, redacted, version_of

if TYPE_CHECKING:
    import pyarrow.fs

# Of folders in stores, so that many URLs in one folder ask for its logs once.
Listings = dict[tuple[object, PurePath], list[Info]]


def split_path(path: str) -> tuple[str, str]:
    """Split a path that a `Path` has spelled. The result is that of `os.path.split`."""
    folder, _, name = path.rpartition(os.sep)
    return (folder, name) if os.sep in folder[1:] else os.path.split(path)


def _join(folder: str, name: str) -> str:
    return f"{folder.removesuffix(os.sep)}{os.sep}{name}"


class Disk:
    """Local files. It remembers where paths lead, so use a new one for each search."""

    def __init__(self) -> None:
        self._resolved: dict[str, str] = {}
        self._routes: dict[str, set[str]] = {}

    def resolve(self, path: str) -> str:
        """Return `os.path.realpath`, with one system call for a file in a known folder."""
        if path not in self._resolved:
            folder, name = split_path(path)
            if name in ("", ".", "..") or os.name != "posix" or os.path.islink(path):
                self._resolved[path] = os.path.realpath(path)
            else:
                self._resolved[path] = _join(self.resolve(folder), name)
        return self._resolved[path]

    def absolute(self, path: str) -> str:
        return path if os.path.isabs(path) else _join(self.resolve(""), path)

    def _routes_to(self, folder: str) -> set[str]:
        """The path with more and more of it resolved, as a link may lead into a table or out."""
        if folder not in self._routes:
            parent, name = split_path(folder)
            above = () if name in ("", "..") else self._routes_to(parent)
            routes = (_join(route, name) for route in above)
            self._routes[folder] = {*routes, self.resolve(folder)}
        return self._routes[folder]

    def places(self, path: PurePath) -> set[PurePath]:
        """Every path at which a file can be said to lie."""
        text = str(path)
        folder, name = split_path(self.absolute(text))
        found = {*(_join(x, name) for x in self._routes_to(folder)), self.resolve(text)}
        return {path if place == text else Path(place) for place in found}

    def glob(self, folder: PurePath, pattern: str) -> list[PurePath]:
        return list(Path(folder).glob(pattern)) if os.path.isdir(folder) else []

    def below(self, folder: PurePath) -> list[PurePath]:
        """The files at any depth."""
        return [path for path in Path(folder).rglob("*") if not path.is_dir()]

    def read(self, path: PurePath) -> bytes:
        return Path(path).read_bytes()

    def address(self, path: PurePath) -> str:
        """For another library, and so with any secrets."""
        return str(path)

    def name(self, path: PurePath) -> str:
        """For messages."""
        return str(path)

    def source(self, path: PurePath, entry: LogEntry) -> Source:
        size, text = None, str(path)
        with contextlib.suppress(OSError):  # reading it will say what is wrong
            size = found.st_size if stat.S_ISREG((found := os.stat(text)).st_mode) else None
        return Source(text, size, entry=entry, real_path=self.resolve(text))

    def arrow_file_system(self) -> "pyarrow.fs.FileSystem":
        from pyarrow.fs import LocalFileSystem

        return LocalFileSystem()


class Bucket:
    """The store behind a URL, with the methods of `Disk`. It has no links."""

    def __init__(self, url: str, listings: Listings) -> None:
        self.url, self._listings = url, listings
        with self.guard():
            self.store, self.path = file_system(url)
        self._infos: dict[PurePath, Info] = {}
        self._walked: set[PurePath] = set()  # folders that hold a file of a whole listing

    def guard(self) -> contextlib.AbstractContextManager[None]:
        return guarded(self.url, f"{redacted(self.url)}: ")

    def _kept(self, infos: Iterable[Info]) -> list[PurePath]:
        found = {PurePosixPath(info["name"]): info for info in infos}
        self._infos.update(found.items())
        return sorted(found)

    def find(self) -> PurePath | None:
        """The path of the URL, if there is such a file or folder."""
        with contextlib.suppress(FileNotFoundError), self.guard():
            return self._kept([self.store.info(self.path) | {"name": self.path}])[0]
        return None

    def matches(self) -> list[PurePath]:
        """What the URL matches as a pattern."""
        with self.guard():
            return self._kept(self.store.glob(self.path, detail=True).values())

    def is_file(self, path: PurePath) -> bool:
        # An empty object whose name ends with a slash stands for a folder.
        info = self._infos[path]
        return info["type"] != "directory" and not (info["size"] == 0 and info["name"][-1] == "/")

    def source(self, path: PurePath, entry: LogEntry) -> Source:
        info = self._infos[path]
        remote = Remote(self.store, info["name"], self.url, info["size"], version_of(info))
        return Source(self.name(path), remote.size, entry=entry, remote=remote)

    def arrow_file_system(self) -> "pyarrow.fs.FileSystem":
        from pyarrow.fs import FSSpecHandler, PyFileSystem

        return PyFileSystem(FSSpecHandler(self.store))

    def places(self, path: PurePath) -> set[PurePath]:
        return {path}

    def glob(self, folder: PurePath, pattern: str) -> list[PurePath]:
        # A request for each sort of log in each partition would take longer than the reading.
        if not folder.parent.name or (folder.parent in self._walked and folder not in self._walked):
            return []
        if (key := (self.store, folder)) not in self._listings:
            self._listings[key] = []
            # The right to read an object need not bring the right to list the folders above it.
            absent = contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError)
            with self.guard(), absent:
                self._listings[key] = self.store.ls(str(folder), detail=True)
        found = self._kept(self._listings[key])
        return [path for path in found if path.parent == folder and path.match(pattern)]

    def below(self, folder: PurePath) -> list[PurePath]:
        with self.guard():
            found = self._kept(self.store.find(str(folder), detail=True).values())
        for parent in {path.parent for path in found}:
            self._walked.update(p for p in (parent, *parent.parents) if p.is_relative_to(folder))
        return list(filter(self.is_file, found))

    def read(self, path: PurePath) -> bytes:
        with self.guard():
            return bytes(self.store.cat_file(str(path)))

    def address(self, path: PurePath) -> str:
        inner = self._infos[path]["name"] if path in self._infos else str(path)
        # Some stores keep their host out of their paths.
        start, found, _ = self.url.rpartition(self.path)
        return start + inner if found else str(self.store.unstrip_protocol(inner))

    def name(self, path: PurePath) -> str:
        return redacted(self.address(path))


Store = Disk | Bucket
