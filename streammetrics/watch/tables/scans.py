"""The partitions of a table, each with a version that changes whenever its rows do."""

import contextlib
import glob
import itertools
import math
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

import pyarrow as pa

from streammetrics.advice import option
from streammetrics.core.kind import Kind
from streammetrics.io import databases
from streammetrics.io.cells import Columns
from streammetrics.io.dialect import Dialect
from streammetrics.io.discovery import find_sources
from streammetrics.io.fields import FieldPath, MissingColumnError
from streammetrics.io.raw import raw_tables
from streammetrics.io.sources import Source
from streammetrics.io.spec import ColumnSpec
from streammetrics.monitor.calendars import DAY

if TYPE_CHECKING:
    import ibis

READ_ERRORS = (ValueError, OSError, pa.ArrowException)
_QUIET_SECONDS = 1.0  # for which a file must have been unchanged
_WRITING_SECONDS = 600.0  # after its last change, a file that is not whole is taken as damaged
_IDS_IN_A_PARTITION = 1 << 13
_MAX_PARTITIONS = 20_000  # of a database's table, beyond which it is read whole
_PRIME = 2**31 - 1


class Wanted(NamedTuple):
    """The columns to read, and how."""

    spec: ColumnSpec  # those that hold labels or scores
    others: list[str]
    optional: str | None  # one that a table may lack
    kind: Kind
    dialect: Dialect
    time: str | None
    id: str | None


class Cells(NamedTuple):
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

    def read(self, names: Sequence[str]) -> Iterator[tuple[str, Iterator[Cells]]]:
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

    def read(self, names: Sequence[str]) -> Iterator[tuple[str, Iterator[Cells]]]:
        newest = max((self._changed[name] for name in names), default=0)
        time.sleep(min(max(newest + _QUIET_SECONDS - time.time(), 0), _QUIET_SECONDS))
        return ((name, self._read_whole(name)) for name in names)

    def _read_whole(self, name: str) -> Iterator[Cells]:
        source, is_young = self._sources[name], time.time() - self._changed[name] < _WRITING_SECONDS
        try:
            self._require_unchanged(name)
            if is_young and _is_unfinished(source):
                raise StillWritingError(
                    f"{source} seems to be still being written: it is under ten minutes old, and "
                    "is empty, lacks its last line break or lies beside a folder _temporary."
                )
            yield from self._read_cells(source)
            self._require_unchanged(name)
        except (MissingColumnError, StillWritingError):
            raise
        except (OSError, ValueError) as error:
            # Text that ends with a whole line shows no sign of being cut, so its fault is its own.
            if not source.remote and (
                isinstance(error, FileNotFoundError) or (is_young and not _is_plain_text(source))
            ):
                raise StillWritingError(f"{source} is still being written.") from None
            self._require_unchanged(name)
            raise ValueError(str(error)) from None

    def _require_unchanged(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            if _describe(self._sources[name])[2] == self.versions[name]:
                return
        raise StillWritingError(f"{self._sources[name]} is still being written.")

    def _read_cells(self, source: Source) -> Iterator[Cells]:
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
            yield Cells(columns, raw.is_text or has_text, raw.delimiter)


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
    """Whether a local file is empty or ends within a line, or Spark still works in its folders."""
    path = Path(source.path)
    folders = [path.parent, *(x.parent for x in itertools.takewhile(_is_hive_folder, path.parents))]
    if not source.size or any((folder / "_temporary").is_dir() for folder in folders):
        return True
    if not _is_plain_text(source):
        return False
    with path.open("rb") as file:
        file.seek(max(source.size - 4, 0))
        return not file.read().rstrip(b"\0").endswith((b"\n", b"\r", b"]"))


def _is_hive_folder(path: Path) -> bool:
    return "=" in path.name


@contextlib.contextmanager
def scan_database(address: str, table: str, flag: str, wanted: Wanted) -> Iterator[Scan]:
    """Connect to a database for one poll."""
    with databases.opened(address, table, option(flag)) as rows:
        yield _DatabasePartitions(rows, table, wanted)


class _DatabasePartitions:
    """The database sums a checksum of the wanted columns for each day, or each range of IDs.

    A high-water mark would be cheaper, but misses updates, deletions and rows that commit late.
    """

    def __init__(self, rows: "ibis.Table", table: str, wanted: Wanted) -> None:
        import ibis

        self._names = [*dict.fromkeys([*wanted.spec.names(), *wanted.others])]
        if wanted.optional and FieldPath.find(wanted.optional, rows.columns.__contains__):
            self._names.append(wanted.optional)
        roots = {FieldPath.resolve(name, rows.columns).column: None for name in self._names}
        order, number = _partitioning(rows, wanted)
        self.is_ordered = bool(order.type().is_timestamp())
        self._rows = rows.mutate(_partition=number, _order=order)
        checksum, self._table = _checksum(rows, [*roots]), table
        sums = [] if checksum is None else self._sum(rows.select(p=number, h=checksum))
        if checksum is None or len(sums) > _MAX_PARTITIONS:
            self._rows, sums = self._rows.mutate(_partition=ibis.literal("all")), [("all", "")]
        self.versions = {f"{table}/{key}": version for key, version in sums}
        self._keys = {f"{table}/{key}": key for key, _ in sums}

    def _sum(self, rows: "ibis.Table") -> list[tuple[str | int, str]]:
        sums = rows.group_by("p").aggregate(n=rows.count(), total=rows.h.sum())
        found = sums.limit(_MAX_PARTITIONS + 1).to_pyarrow().to_pylist()
        return sorted((x["p"], f"{x['n']} {x['total']}") for x in found)

    def read(self, names: Sequence[str]) -> Iterator[tuple[str, Iterator[Cells]]]:
        from streammetrics.io.frames import read_columns

        rows, unread = self._rows, dict.fromkeys(names)
        if not names:
            return
        if len(names) < len(self.versions):
            rows = rows.filter(rows["_partition"].isin([self._keys[x] for x in names]))
        tables = read_columns(rows.order_by("_partition", "_order"), [*self._names, "_partition"])
        parts = itertools.chain.from_iterable(map(_split, tables))
        for name, some in itertools.groupby(parts, lambda part: f"{self._table}/{part[0]}"):
            del unread[name]
            yield name, (cells for _, cells in some)
        yield from ((name, iter(())) for name in unread)


def _split(columns: Columns) -> Iterator[tuple[object, Cells]]:
    names, start = columns.pop("_partition"), 0
    for name, rows in itertools.groupby(names if isinstance(names, tuple) else names.to_pylist()):
        stop = start + sum(1 for _ in rows)
        yield name, Cells({key: data[start:stop] for key, data in columns.items()})
        start = stop


def _partitioning(rows: "ibis.Table", wanted: Wanted) -> "tuple[ibis.Value, ibis.Value]":
    """Return a column that new rows tend to lie together in, and each row's partition by it.

    The choice decides only how much is read. Any change is found with any column.
    """
    import ibis

    kinds = rows.schema()
    names = [name for name in kinds if kinds[name].is_timestamp() or kinds[name].is_date()]
    names = [wanted.time, *names, wanted.id]
    cells = next((rows[name] for name in names if name in kinds), None)
    if cells is None:
        return ibis.literal(0), ibis.literal("all")
    if not cells.type().is_numeric():
        is_time = cells.get_name() != wanted.id
        part = cells.cast("string").substr(0, len("2024-05-01") * is_time)
        return cells, part.fill_null("")
    size = float(_IDS_IN_A_PARTITION)
    if cells.get_name() == wanted.time:  # in seconds, or in a unit that is 1000 times finer
        latest = cells.max().cast("float64").to_pyarrow().as_py() or 1
        size = DAY * 1000.0 ** max(math.floor(math.log10(abs(latest)) - 8) // 3, 0)
    return cells, (cells / size).floor().fill_null(0)


def _checksum(rows: "ibis.Table", names: list[str]) -> "ibis.Value | None":
    """Return a hash of each row, or None on an engine for which none is known to work."""
    import ibis

    backend = rows.get_backend()
    text = ibis.literal("|").join([rows[name].cast("string").fill_null("~") for name in names])
    if backend.name in ("postgres", "duckdb"):
        return (text.hash() % _PRIME).cast("int64")
    if is_sqlite := backend.name == "sqlite":
        backend.con.create_function("crc32", 1, zlib.crc32)
    elif backend.name != "mysql":
        return None

    def crc32(data) -> int:  # type: ignore[no-untyped-def]
        raise NotImplementedError  # Ibis takes only the name and the types

    # A CRC is linear, so two changes could cancel out in a sum. That of its digits is not.
    for _ in range(2):
        text = text.cast("string")
        text = ibis.udf.scalar.builtin(crc32)(text.cast("binary") if is_sqlite else text)
    return text
