"""The partitions of a table, each with a version that changes whenever its rows do."""

import contextlib
import glob
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import pyarrow as pa

from streammetrics.core.kind import Kind
from streammetrics.io.cells import Columns
from streammetrics.io.dialect import Dialect
from streammetrics.io.discovery import find_sources
from streammetrics.io.fields import MissingColumnError
from streammetrics.io.raw import raw_tables
from streammetrics.io.sources import Source
from streammetrics.io.spec import ColumnSpec

READ_ERRORS = (ValueError, OSError, pa.ArrowException)
_QUIET_SECONDS = 1.0  # for which a file must have been unchanged
_QUIET_WITHIN_LINE = 4.0  # the same, for text without a last line break
_WRITE_BUFFER = 4096  # A writer that pauses within a line has written a multiple of these bytes.
_WRITING_SECONDS = 600.0  # after its last change, a file that is not whole is taken as damaged


class Wanted(NamedTuple):
    """The columns to read, and how."""

    spec: ColumnSpec  # those that hold labels or scores
    others: list[str]
    optional: str | None  # one that a table may lack
    kind: Kind
    dialect: Dialect
    time: str | None
    id: str | None


class RawRows(NamedTuple):
    """Some rows of a partition, by column."""

    columns: Columns
    is_text: bool = False
    delimiter: str | None = None


class StillWritingError(ValueError):
    """A partition is not whole yet."""


class Scan(Protocol):
    """One look at a table. A partition's name is its folder, a slash and a name in that."""

    versions: dict[str, str]  # by partition, oldest first; "" if only reading can tell
    is_ordered: bool  # whether the rows of a partition come oldest first

    def read(self, names: Sequence[str]) -> Iterator[tuple[str, Iterator[RawRows]]]:
        """Yield these partitions. The rows of one may raise a ValueError that spoils no other."""


class FilePartitions:
    """Each file is a partition. `is_known` allows a source to have no files at the moment."""

    is_ordered = False

    def __init__(
        self, names: Sequence[str], wanted: Wanted, is_known: bool, excluded: Callable[[str], bool]
    ) -> None:
        self._wanted, self._sources, found = wanted, dict[str, Source](), []
        for source in _find(names, is_known):
            if not source.has_fingerprint and source.remote is None:
                raise ValueError(f"{source} cannot be read again. Save the table as a file.")
            with contextlib.suppress(FileNotFoundError):
                name, changed, version = _describe(source)
                if not excluded(name):
                    self._sources[name] = source
                    found.append((changed, name, version))
        self.versions = {name: version for _, name, version in sorted(found)}
        self._changed = {name: changed for changed, name, _ in found}

    def read(self, names: Sequence[str]) -> Iterator[tuple[str, Iterator[RawRows]]]:
        _wait_after(max((self._changed[name] for name in names), default=0), _QUIET_SECONDS)
        return ((name, self._read_whole(name)) for name in names)

    def _read_whole(self, name: str) -> Iterator[RawRows]:
        source, is_young = self._sources[name], time.time() - self._changed[name] < _WRITING_SECONDS
        may_be_cut = False
        try:
            if is_young and _is_unfinished(source):
                raise StillWritingError(
                    f"{source} seems to be still being written: it is under ten minutes old, and "
                    "is empty, stops within a line or lies beside a folder _temporary."
                )
            if is_young and _ends_within_line(source):
                may_be_cut = True
                _wait_after(self._changed[name], _QUIET_WITHIN_LINE)
            self._require_unchanged(name)
            yield from self._read_cells(source)
            self._require_unchanged(name)
        except (MissingColumnError, StillWritingError):
            raise
        except (OSError, ValueError) as error:
            # Text that ends with a whole line shows no sign of being cut, so its fault is its own.
            may_be_cut = may_be_cut or (is_young and not _is_plain_text(source))
            if not source.remote and (may_be_cut or isinstance(error, FileNotFoundError)):
                raise StillWritingError(f"{source} is still being written.") from None
            self._require_unchanged(name)
            raise ValueError(str(error)) from None

    def _require_unchanged(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            if _describe(self._sources[name])[2] == self.versions[name]:
                return
        raise StillWritingError(f"{self._sources[name]} is still being written.")

    def _read_cells(self, source: Source) -> Iterator[RawRows]:
        spec, others, optional, kind, dialect, *_ = self._wanted
        tables = raw_tables([source], spec, kind, dialect, [*others, *filter(None, [optional])])
        try:
            first = list(itertools.islice(tables, 1))
        except MissingColumnError:
            first, tables = [], raw_tables([source], spec, kind, dialect, others)
        # The name of a folder is text, even above typed files.
        has_text = bool(source.partitions().keys() & spec.names())
        for raw in itertools.chain(first, tables):
            columns = dict(zip(raw.table.column_names, raw.table.columns, strict=True))
            yield RawRows(columns, raw.is_text or has_text, raw.delimiter)


def _wait_after(changed: float, seconds: float) -> None:
    time.sleep(min(max(changed + seconds - time.time(), 0), seconds))


def _find(names: Sequence[str], is_known: bool) -> Iterator[Source]:
    """Retention may leave a folder empty for a while, but a source that is gone is an error."""
    for name in names:
        try:
            yield from find_sources(name)
        except (FileNotFoundError, ValueError) as error:
            is_unmatched = isinstance(error, FileNotFoundError) and _is_glob_in_a_folder(name)
            if not (is_known and (is_unmatched or _is_empty(name))):
                raise


def _is_glob_in_a_folder(name: str) -> bool:
    fixed = itertools.takewhile(lambda part: not glob.has_magic(part), Path(name).parts)
    return glob.has_magic(name) and Path(*fixed).is_dir()


def _is_empty(folder: str) -> bool:
    paths = (path.relative_to(folder) for path in Path(folder).rglob("*") if path.is_file())
    return Path(folder).is_dir() and all(any(x[0] in "._" for x in p.parts) for p in paths)


def _describe(source: Source) -> tuple[str, float, str]:
    """Return a file's full name, when it last changed if it is local, and its version."""
    if source.remote is not None:
        return source.path, 0, str(source.fingerprint()[1:]) if source.has_fingerprint else ""
    found = (path := Path(source.path)).stat()
    version = [found.st_size, found.st_mtime_ns, found.st_ctime_ns, source.entry.version]
    return path.absolute().as_posix(), found.st_mtime, str(version)


def _is_plain_text(source: Source) -> bool:
    with contextlib.suppress(OSError, ValueError), source.open() as file:
        return file.format in ("csv", "jsonl") and file.seekable
    return False


def _is_unfinished(source: Source) -> bool:
    """Whether a local file is empty or ends with a full buffer, or Spark works in its folders."""
    path = Path(source.path)
    folders = [path.parent, *(x.parent for x in itertools.takewhile(_is_hive_folder, path.parents))]
    if not source.size or any((folder / "_temporary").is_dir() for folder in folders):
        return True
    return source.size % _WRITE_BUFFER == 0 and _ends_within_line(source)


def _ends_within_line(source: Source) -> bool:
    if not _is_plain_text(source):
        return False
    with Path(source.path).open("rb") as file:
        file.seek(max((source.size or 0) - 4, 0))
        return not file.read().rstrip(b"\0").endswith((b"\n", b"\r", b"]"))


def _is_hive_folder(path: Path) -> bool:
    return "=" in path.name
