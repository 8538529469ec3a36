"""A table in a database, cut into partitions whose versions are checksums of their rows."""

import contextlib
import itertools
import math
import urllib.parse
import zlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from streammetrics.advice import option
from streammetrics.io import databases
from streammetrics.io.cells import Columns
from streammetrics.io.fields import FieldPath
from streammetrics.monitor.calendars import DAY
from streammetrics.watch.tables.scans import RawRows, Scan, Wanted

if TYPE_CHECKING:
    import ibis

_IDS_IN_A_PARTITION = 1 << 13
_MAX_PARTITIONS = 20_000  # of a database's table, beyond which it is read whole
_PRIME = 2**31 - 1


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
        self._rows = rows.mutate(
            _partition=ibis.literal("all") if number is None else number, _order=order
        )
        self._table, sums = table, _sum_partitions(self._rows, [*roots], number is not None)
        if sums is None or len(sums) > _MAX_PARTITIONS:
            self._rows, sums = self._rows.mutate(_partition=ibis.literal("all")), {"all": ""}
        self._keys = {self._name_of(key): key for key in sorted(sums)}
        self.versions = {name: sums[key] for name, key in self._keys.items()}

    def _name_of(self, key: object) -> str:
        """The table is the folder of all its partitions, even if their dates have slashes."""
        return f"{self._table}/{urllib.parse.quote(str(key), safe=' :')}"

    def read(self, names: Sequence[str]) -> Iterator[tuple[str, Iterator[RawRows]]]:
        from streammetrics.io.frames import read_columns

        rows, unread = self._rows, dict.fromkeys(names)
        if not names:
            return
        if len(names) < len(self.versions):
            rows = rows.filter(rows["_partition"].isin([self._keys[x] for x in names]))
        tables = read_columns(rows.order_by("_partition", "_order"), [*self._names, "_partition"])
        parts = itertools.chain.from_iterable(map(_split, tables))
        for name, some in itertools.groupby(parts, lambda part: self._name_of(part[0])):
            del unread[name]
            yield name, (cells for _, cells in some)
        yield from ((name, iter(())) for name in unread)


def _split(columns: Columns) -> Iterator[tuple[object, RawRows]]:
    names, start = columns.pop("_partition"), 0
    for name, rows in itertools.groupby(names if isinstance(names, tuple) else names.to_pylist()):
        stop = start + sum(1 for _ in rows)
        yield name, RawRows({key: data[start:stop] for key, data in columns.items()})
        start = stop


def _partitioning(rows: "ibis.Table", wanted: Wanted) -> "tuple[ibis.Value, ibis.Value | None]":
    """Return a column that new rows tend to lie together in, and each row's partition by it.

    The choice decides only how much is read. Any change is found with any column.
    """
    import ibis

    kinds = rows.schema()
    names = [name for name in kinds if kinds[name].is_timestamp() or kinds[name].is_date()]
    names = [wanted.time, *names, wanted.id]
    cells = next((rows[name] for name in names if name in kinds), None)
    if cells is None:
        return ibis.literal(0), None
    if not cells.type().is_numeric():
        day = cells.cast("string").substr(0, len("2024-05-01")).fill_null("")
        return cells, None if cells.get_name() == wanted.id else day
    size = float(_IDS_IN_A_PARTITION)
    if cells.get_name() == wanted.time:  # in seconds, or in a unit that is 1000 times finer
        latest = cells.max().cast("float64").to_pyarrow().as_py() or 1
        size = DAY * 1000.0 ** max(math.floor(math.log10(abs(latest)) - 8) // 3, 0)
    return cells, (cells / size).floor().fill_null(0)


def _sum_partitions(
    rows: "ibis.Table", names: list[str], is_divided: bool
) -> dict[str | int, str] | None:
    """Return each partition's checksum, or None on an engine for which no hash is known to work."""
    import ibis

    backend = rows.get_backend()
    cells = [rows[name].cast("string").fill_null("~") for name in names]
    text = ibis.literal("|").join(cells)
    if is_sqlite := backend.name == "sqlite":
        backend.con.create_function("crc32", 1, zlib.crc32)

    def crc32(data) -> int:  # type: ignore[no-untyped-def]
        raise NotImplementedError  # Ibis takes only the name and the types

    def crc_of(value: "ibis.Value") -> "ibis.Value":
        value = value.cast("string")
        return ibis.udf.scalar.builtin(crc32)(value.cast("binary") if is_sqlite else value)

    if backend.name in ("postgres", "duckdb"):
        sums = [(text.hash() % _PRIME).cast("int64").sum()]
    elif is_sqlite and is_divided:
        # SQLite calls back into Python for a hash, so it gets a partition's whole column at once.
        sums = [crc_of(column.group_concat("|")) for column in cells]
    elif is_sqlite or backend.name == "mysql":
        # A CRC is linear, so two changes could cancel out in a sum. That of its digits is not.
        sums = [crc_of(crc_of(text)).sum()]
    else:
        return None
    totals = {f"sum_{place}": x for place, x in enumerate([rows.count(), *sums])}
    found = rows.group_by("_partition").aggregate(**totals).limit(_MAX_PARTITIONS + 1)
    return {
        row["_partition"]: " ".join(str(row[name]) for name in totals)
        for row in found.to_pyarrow().to_pylist()
    }
