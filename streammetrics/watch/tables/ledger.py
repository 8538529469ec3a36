"""What each partition of a table has given, and the changes that are still to be counted.

Both lie in the checkpoint's database, so they are committed with the counts.
"""

import json
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

BLOCK_ROWS = 20_000
_TABLES = {
    "partitions": "id integer primary key, is_truth, name, version, n_rows, first, last",
    "records": "partition integer, texts blob",
    "changes": "id integer primary key, is_truth, is_removal, block blob",
}


class Partition(NamedTuple):
    """A version of a partition whose rows are in the counts."""

    id: int
    name: str
    version: str | None  # None once it has left the table
    n_rows: int = 0
    first: float | None = None  # the earliest time of a row, if any has one
    last: float | None = None

    @property
    def folder(self) -> str:
        return self.name.rpartition("/")[0]

    def holds(self, time: float) -> bool:
        """Whether a time lies within its span."""
        return self.first is not None and self.last is not None and self.first <= time <= self.last

    def overlaps(self, other: "Partition") -> bool:
        if self.first is None or self.last is None or other.first is None or other.last is None:
            return False
        return self.first <= other.last and other.first <= self.last


class ChangeBlock(NamedTuple):
    """Records that were added or removed, with the words that name the place of each."""

    id: int
    is_removal: bool
    texts: list[str]
    places: list[str]


def prepare(database: sqlite3.Connection, is_new: bool) -> None:
    """Create the tables, and drop what no commit had finished. A new checkpoint starts empty."""
    for table, columns in _TABLES.items():
        if is_new:
            database.execute(f"drop table if exists {table}")
        database.execute(f"create table if not exists {table} ({columns})")
    database.execute("create index if not exists records_by_partition on records (partition)")
    database.execute("delete from records where partition not in (select id from partitions)")


class Ledger:
    """The partitions of one feed. It never commits: the owner of the connection does."""

    def __init__(self, database: sqlite3.Connection, is_truth: bool) -> None:
        self._database, self._is_truth = database, is_truth

    def partitions(self) -> list[Partition]:
        query = "select id, name, version, n_rows, first, last from partitions where is_truth = ?"
        return [Partition(*row) for row in self._database.execute(query, [self._is_truth])]

    def new_id(self) -> int:
        """Reserve a number for a partition, whose records mean nothing until it is `put`."""
        query = """
            insert into records select 1 + max(
                coalesce((select max(partition) from records), 0),
                coalesce((select max(id) from partitions), 0)
            ), null"""
        row = self._database.execute(query).lastrowid
        found = self._database.execute("select partition from records where rowid = ?", [row])
        return int(found.fetchone()[0])

    def put(self, partition: Partition) -> None:
        row = [partition.id, self._is_truth, *partition[1:]]
        self._database.execute("replace into partitions values (?, ?, ?, ?, ?, ?, ?)", row)

    def delete(self, partition_id: int) -> None:
        self._database.execute("delete from partitions where id = ?", [partition_id])
        self._database.execute("delete from records where partition = ?", [partition_id])

    def append(self, partition_id: int, texts: Sequence[str]) -> None:
        row = [partition_id, _pack("\n".join(texts))]
        self._database.execute("insert into records values (?, ?)", row)

    def read(self, partition_id: int) -> Iterator[list[str]]:
        """Yield the texts of a partition's records, a block at a time."""
        query = "select texts from records where partition = ? and texts not null"
        for (data,) in self._database.execute(query, [partition_id]):
            yield _unpack(data).split("\n")

    def push(self, is_removal: bool, texts: Sequence[str], places: Sequence[str]) -> None:
        """Queue a block of changes."""
        row = [self._is_truth, is_removal, _pack("\n".join([json.dumps(places), *texts]))]
        self._database.execute("insert into changes values (null, ?, ?, ?)", row)

    def peek(self) -> ChangeBlock | None:
        """Return the first block of changes, which stays queued until `pop`."""
        query = "select id, is_removal, block from changes where is_truth = ? order by id limit 1"
        for number, is_removal, data in self._database.execute(query, [self._is_truth]).fetchall():
            places, *texts = _unpack(data).split("\n")
            return ChangeBlock(number, bool(is_removal), texts, json.loads(places))
        return None

    def pop(self, block_id: int) -> None:
        self._database.execute("delete from changes where id = ?", [block_id])


def _pack(text: str) -> bytes:
    return zlib.compress(text.encode(), 1)


def _unpack(data: bytes) -> str:
    try:
        return zlib.decompress(data).decode()
    except zlib.error:
        raise sqlite3.DatabaseError("a block of rows is damaged") from None
