"""What is known of each ID, as the rows of a table in SQLite."""

import itertools
import json
import sqlite3
import zlib
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from streammetrics.arrays import Array
from streammetrics.watch.join.fingerprints import LONGEST_RUN, Fingerprints

_TABLES = (
    "create table if not exists ids"
    " (serial integer primary key, hash integer, waits integer, since real, entry text)",
    "create index if not exists ids_by_age on ids (waits, since)",
)
_AT_ONCE = 20_000
_flat = itertools.chain.from_iterable
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Entry:
    """An ID that `waits` for its other half since a time, or was matched then.

    A prediction is its time and then its fields. A truth is its value, the time of the first one,
    and that of the latest.
    """

    __slots__ = ("id", "predictions", "serial", "since", "truth", "waits")

    def __init__(
        self,
        key: str,
        predictions: list[Any],
        truth: Any,
        waits: bool,
        since: float,
        serial: int | None = None,
    ) -> None:
        self.id, self.predictions, self.truth = key, predictions, truth
        self.waits, self.since, self.serial = waits, since, serial


def _hashes(ids: Iterable[str]) -> Array:
    return np.array([zlib.crc32(x.encode("utf-8", "surrogatepass")) for x in ids], np.int64)


class Entries:
    """Rows are only appended and deleted. The owner of the connection commits."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._index = database, Fingerprints()
        for statement in _TABLES:
            database.execute(statement)
        self.size = self._last = 0
        rows = database.execute("select serial, hash from ids order by serial")
        while len(found := np.fromiter(_flat(rows.fetchmany(LONGEST_RUN // 32)), np.int64)):
            self._index.add(found[1::2], found[::2])
            self.size, self._last = self.size + len(found) // 2, int(found[-2])

    def _select(self, condition: str, *values: Any) -> list[Entry]:
        query = f"select waits, since, serial, entry from ids where {condition}"
        rows = self._database.execute(query, values).fetchall()
        parsed = json.loads(f"[{','.join([row[3] for row in rows])}]")
        return [
            Entry(key, predictions, truth, waits, since, serial)
            for (key, predictions, truth), (waits, since, serial, _) in zip(
                parsed, rows, strict=True
            )
        ]

    def find(self, ids: Collection[str]) -> dict[str, Entry]:
        serials = self._index.candidates(_hashes(ids))
        found = self._select("serial in (select value from json_each(?))", _encode(serials))
        return {entry.id: entry for entry in found if entry.id in ids}

    def add(self, entries: list[Entry]) -> None:
        hashes, first = _hashes(entry.id for entry in entries), self._last + 1
        self._database.executemany(
            "insert into ids values (?, ?, ?, ?, ?)",
            [
                (serial, hashed, int(x.waits), x.since, _encode((x.id, x.predictions, x.truth)))
                for serial, (hashed, x) in enumerate(
                    zip(hashes.tolist(), entries, strict=True), first
                )
            ],
        )
        self._index.add(hashes, np.arange(first, first + len(entries)))
        self.size, self._last = self.size + len(entries), self._last + len(entries)

    def remove(self, entries: list[Entry]) -> None:
        self._delete(np.array([x.serial for x in entries]), _hashes(x.id for x in entries))

    def _delete(self, serials: Array, hashes: Array) -> None:
        if len(serials):
            query = "delete from ids where serial in (select value from json_each(?))"
            self._database.execute(query, [_encode(serials.tolist())])
            self._index.remove(hashes, serials)
            self.size -= len(serials)

    def take_waiting(self, before: float, most: int = _AT_ONCE) -> list[Entry]:
        """Remove some of the oldest that wait since before a time."""
        condition = "waits = 1 and since < ? order by since limit ?"
        self.remove(found := self._select(condition, before, min(most, _AT_ONCE)))
        return found

    def forget_matched(self, before: float, most: int = _AT_ONCE) -> int:
        """The same for those that were matched. Returns how many."""
        query = "select serial, hash from ids where waits = 0 and since < ? order by since limit ?"
        rows = self._database.execute(query, (before, min(most, _AT_ONCE)))
        found = np.fromiter(_flat(rows), np.int64)
        self._delete(found[::2], found[1::2])
        return len(found) // 2
