"""The temporary tables of one poll, in which SQLite compares old records with new ones."""

import itertools
import sqlite3
from collections.abc import Iterable, Sequence

from streammetrics.watch.tables.ledger import Ledger, Partition
from streammetrics.watch.tables.records import Record, RecordFormat

_TABLES = ("staged", "net", "removed", "added")


class Staging:
    """A query names these tables in braces, as in `{staged}`."""

    def __init__(self, database: sqlite3.Connection, ledger: Ledger, records: RecordFormat) -> None:
        self._database, self._ledger, self._records = database, ledger, records
        self.has_ids = records.has_ids
        # The polls of predictions and of truths may overlap, so each has its own tables.
        self._names = {name: "truth_" * records.is_truth + name for name in _TABLES}

    def run(self, query: str, *values: object) -> sqlite3.Cursor:
        return self._database.execute(query.format_map(self._names), values)

    def run_many(self, query: str, rows: Iterable[Sequence[object]]) -> None:
        self._database.executemany(query.format_map(self._names), rows)

    def drop(self) -> None:
        for name in self._names.values():
            self._database.execute(f"drop table if exists temp.{name}")

    def add(self, records: list[Record], sign: int, partition: int, numbers: Iterable[int]) -> None:
        rows = ((*record, number) for record, number in zip(records, numbers, strict=False))
        self.run_many(
            f"insert into {{staged}} values (?, ?, ?, ?, ?, {sign}, {partition}, 0)", rows
        )

    def add_known(self, partition: Partition, sign: int) -> None:
        for texts in self._ledger.read(partition.id):
            self.add(self._records.restore(texts), sign, partition.id, itertools.repeat(0))

    def has_most_of(self, old: Partition) -> bool:
        """Whether most rows of an old partition are staged, judging by a sample of them."""
        texts = [x for block in self._ledger.read(old.id) for x in block[:: 1 + len(block) // 100]]
        key = "id" if self.has_ids else "text"
        return 2 * self._count(self._records.restore(texts), key) >= len(texts)

    def has_rest_of(self, old: Partition, start: float, may_change: bool) -> bool:
        """Whether its rows from `start` on are staged: all unchanged, or else most by time."""
        keys = ["id"] * self.has_ids + ["time" if may_change else "text"]
        n_rows = n_found = 0
        for texts in self._ledger.read(old.id):
            rows = [x for x in self._records.restore(texts) if x.time is None or x.time >= start]
            n_rows, n_found = n_rows + len(rows), n_found + self._count(rows, *keys)
        # Rows with only a date and no ID are much alike, so a few could stand for all the others.
        query = "select count(*) from {staged} where time is null or time between ? and ?"
        n_found = min(n_found, self.run(query, start, old.last).fetchone()[0])
        return 2 * n_found > n_rows if may_change else n_found == n_rows

    def _count(self, records: list[Record], *keys: str) -> int:
        """Return how many of these records agree with a staged one in the fields `keys`."""
        key, table = keys[0], self._names["staged"]
        self.run(f"create index if not exists temp.{table}_by_{key} on {table} ({key})")
        tests = " and ".join(f"{name} is ?" for name in keys)
        query = f"select 1 from {table} where {tests} limit 1"
        values = ([getattr(x, name) for name in keys] for x in records)
        return sum(len(self._database.execute(query, x).fetchall()) for x in values)
