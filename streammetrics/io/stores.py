"""The few things that finding files needs of a disk, or of the store behind a URL."""

import contextlib
import functools
from collections.abc import Iterable
from pathlib import Path, PurePath, PurePosixPath
from typing import TYPE_CHECKING

from streammetrics.io.sources import LogEntry, Source
from streammetrics.remote import Info, Remote, file_system, guarded, redacted, version_of

if TYPE_CHECKING:
    import pyarrow.fs

# Of folders in stores, so that many URLs in one folder ask for its logs once.
Listings = dict[tuple[object, PurePath], list[Info]]


class Disk:
    """Local files."""

    def __init__(self) -> None:
        self._routes = functools.cache(_routes)

    def places(self, path: PurePath) -> set[PurePath]:
        """Every path at which a file can be said to lie."""
        path = Path(path)
        found: set[PurePath] = {route / path.name for route in self._routes(path.absolute().parent)}
        return found | {path.resolve()} if path.is_symlink() else found

    def glob(self, folder: PurePath, pattern: str) -> list[PurePath]:
        return list(Path(folder).glob(pattern))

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
        size = Path(path).stat().st_size if Path(path).is_file() else None
        return Source(str(path), size, entry=entry)

    def arrow_file_system(self) -> "pyarrow.fs.FileSystem":
        from pyarrow.fs import LocalFileSystem

        return LocalFileSystem()


def _routes(path: Path) -> set[Path]:
    """The path with more and more of it resolved, since a link may lead into a table or out."""
    splits = ((start, path.relative_to(start)) for start in (path, *path.parents))
    return {start.resolve() / rest for start, rest in splits if ".." not in rest.parts}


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
