"""What is known of each ID, in tables of SQLite that are written in sequence.

An ID that waits has a row. Deleting one costs pages all over the file, so it is first listed as
taken, and deleted with many others. Matched IDs are seldom read again, so they are appended many to
a row, and the latest entry of an ID holds.
"""

import io
import itertools
import json
import operator
import pickle
import sqlite3
import zlib
from collections.abc import Collection, Iterable
from typing import Any, NoReturn

import numpy as np

from streammetrics.arrays import Array
from streammetrics.monitor.ids import id_text
from streammetrics.watch.join.fingerprints import Fingerprints

_TABLES = (
    "create table if not exists waiting"
    " (serial integer primary key, hash integer, since real, entry blob)",
    "create index if not exists waiting_by_age on waiting (since)",
    "create table if not exists taken (serials blob)",
    "create table if not exists matched"
    " (serial integer primary key, hashes blob, latest real, entries blob)",
)
_AT_ONCE = 20_000
_SWEEPS = 8  # over the taken rows, each of which holds only a part of their numbers in memory
_TO_A_ROW = 32  # of matched IDs. Their serial numbers start from a multiple of this.
_AMONG = "serial in (select value from json_each(?))"
_PROTOCOL = 4  # of pickle, which writes plain values seven times as fast as JSON does


class Entry:
    """An ID that `waits` for its other half since a time, or was matched then.

    A prediction is its time and then its fields. A truth is its value, the time of the first one,
    and that of the latest. A matched ID may have neither; all that comes for it is then a repeat.
    """

    __slots__ = ("id", "predictions", "since", "truth", "waits")

    def __init__(
        self, key: str, predictions: list[Any], truth: Any, since: float, waits: bool
    ) -> None:
        self.id, self.predictions, self.truth = key, predictions, truth
        self.since, self.waits = since, waits


_stored = operator.attrgetter("id", "predictions", "truth", "since")
_since = operator.itemgetter(3)


def _entry(stored: tuple[str, list[Any], Any, float], waits: bool) -> Entry:
    return Entry(*stored, waits)


def as_id(value: object) -> str:
    """Return an ID as it is stored: its text, with whatever UTF-8 cannot encode escaped."""
    return id_text(value).encode(errors="backslashreplace").decode()


def _hashes(ids: Iterable[str]) -> Array:
    return np.fromiter(map(zlib.crc32, map(str.encode, ids)), "<u4")


class _PlainValues(pickle.Unpickler):
    """It looks up no class or function, so a file cannot make it run code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError


def _dumped(value: Any) -> bytes:
    pickler = pickle.Pickler(file := io.BytesIO(), _PROTOCOL)
    pickler.fast = True  # values from JSON have no cycles, so no object need be remembered
    pickler.dump(value)
    return file.getvalue()


def _loaded(data: bytes) -> Any:
    try:
        return _PlainValues(io.BytesIO(data)).load()
    except (pickle.UnpicklingError, EOFError, ValueError):
        raise sqlite3.DatabaseError("an entry is damaged") from None


def _numbers(rows: list[tuple[int, int, bytes]]) -> tuple[Array, Array]:
    """The hashes and serial numbers in rows of waiting IDs."""
    return np.array([row[0] for row in rows]), np.array([row[1] for row in rows])


def _members(rows: list[tuple[int, bytes]]) -> tuple[Array, Array]:
    """The hashes and serial numbers in rows of matched IDs."""
    serials = [np.arange(first, first + len(hashes) // 4) for first, hashes in rows]
    return np.frombuffer(b"".join(hashes for _, hashes in rows), "<u4"), np.concatenate(serials)


class Entries:
    """The owner of the connection commits."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        for statement in _TABLES:
            database.execute(statement)
        self._waiting, self._matched = Fingerprints(), Fingerprints()
        taken = self._taken()
        rows = database.execute("select hash, serial from waiting order by serial")
        while found := rows.fetchmany(_AT_ONCE):
            numbers = np.fromiter(itertools.chain.from_iterable(found), np.int64)
            hashes, serials = numbers[::2], numbers[1::2]
            mine = taken[slice(*taken.searchsorted([serials[0], serials[-1] + 1]))]
            waits = ~np.isin(serials, mine)
            self._waiting.add(hashes[waits], serials[waits])
        self._n_taken, self._waiting.last = len(taken), int(taken.max(initial=self._waiting.last))
        rows = database.execute("select serial, hashes from matched order by serial")
        while found := rows.fetchmany(_AT_ONCE):
            self._matched.add(*_members(found))

    @property
    def size(self) -> int:
        return self._waiting.size + self._matched.size

    def _rows(self, query: str, *values: Any) -> list[Any]:
        return self._database.execute(query, values).fetchall()

    def take(self, ids: Collection[str]) -> dict[str, Entry]:
        """What is known of these. Those that wait are removed, until they are added again."""
        hashes = np.sort(_hashes(ids))
        serials = self._matched.candidates(hashes)
        firsts = json.dumps(sorted({serial - serial % _TO_A_ROW for serial in serials}))
        rows = self._rows(f"select entries from matched where {_AMONG} order by serial", firsts)
        stored = itertools.chain.from_iterable(_loaded(data) for (data,) in rows)
        found = {x[0]: _entry(x, waits=False) for x in stored if x[0] in ids}
        wanted = json.dumps(self._waiting.candidates(hashes))
        rows = self._rows(f"select hash, serial, entry from waiting where {_AMONG}", wanted)
        loaded = ((row, _loaded(row[2])) for row in rows)
        if mine := [(row, x) for row, x in loaded if x[0] in ids]:
            self._note_taken(*_numbers([row for row, _ in mine]))
        return found | {x[0]: _entry(x, waits=True) for _, x in mine}

    def _taken(self, start: int = 0, stop: int = 2**63 - 1) -> Array:
        """Those with serial numbers in a range, sorted."""
        rows = self._database.execute("select serials from taken")
        lists = (np.frombuffer(serials, "<i8") for (serials,) in rows)
        taken = np.concatenate([np.zeros(0, int), *(x[(x >= start) & (x < stop)] for x in lists)])
        taken.sort()
        return taken

    def _note_taken(self, hashes: Array, serials: Array) -> None:
        self._waiting.remove(hashes, serials)
        self._rows("insert into taken values (?)", serials.astype("<i8").tobytes())
        self._n_taken += len(serials)
        if self._n_taken > max(self._waiting.size // 4, _AT_ONCE):
            ((first,),), stop = (
                self._rows("select min(serial) from waiting"),
                self._waiting.last + 1,
            )
            for start in range(first, stop, step := (stop - first) // _SWEEPS + 1):
                self._delete(self._taken(start, start + step))
            self._rows("delete from taken")
            self._n_taken = 0

    def _delete(self, serials: Array) -> None:
        for start in range(0, len(serials), _AT_ONCE):
            some = json.dumps(serials[start : start + _AT_ONCE].tolist())
            self._rows(f"delete from waiting where {_AMONG}", some)

    def add(self, entries: Collection[Entry]) -> None:
        waiting = [entry for entry in entries if entry.waits]
        hashes = _hashes([entry.id for entry in waiting])
        serials = np.arange(len(waiting)) + self._waiting.last + 1
        blobs = [pickle.dumps(_stored(entry), _PROTOCOL) for entry in waiting]
        rows = zip(
            serials.tolist(), hashes.tolist(), [x.since for x in waiting], blobs, strict=True
        )
        self._database.executemany("insert into waiting values (?, ?, ?, ?)", rows)
        self._waiting.add(hashes, serials)
        self._append([entry for entry in entries if not entry.waits])

    def _append(self, matched: list[Entry]) -> None:
        hashes = _hashes([x.id for x in matched])
        first = (self._matched.last // _TO_A_ROW + 1) * _TO_A_ROW
        rows = []
        for start in range(0, len(matched), _TO_A_ROW):
            some = list(map(_stored, matched[(part := slice(start, start + _TO_A_ROW))]))
            rows.append(
                (first + start, hashes[part].tobytes(), max(map(_since, some)), _dumped(some))
            )
        self._database.executemany("insert into matched values (?, ?, ?, ?)", rows)
        self._matched.add(hashes, np.arange(first, first + len(matched)))

    def take_oldest(self, before: float, most: int = _AT_ONCE) -> list[Entry]:
        """Remove some of those that wait since before a time."""
        query = "select hash, serial, entry from waiting where since < ? order by since limit ?"
        while rows := self._rows(query, before, min(most, _AT_ONCE)):
            hashes, serials = _numbers(rows)
            self._delete(serials)
            if waited := list(itertools.compress(rows, self._waiting.remove(hashes, serials))):
                return [_entry(_loaded(row[2]), waits=True) for row in waited]
        return []

    def forget_matched(self, before: float, most: int = _AT_ONCE) -> bool:
        """Remove some that were matched before a time, in the order in which they were added."""
        query = "select serial, hashes, latest from matched order by serial limit ?"
        rows = self._database.execute(query, [-(-min(most, _AT_ONCE) // _TO_A_ROW)])
        old = [row[:2] for row in itertools.takewhile(lambda row: row[2] < before, rows)]
        rows.close()
        if old:
            self._rows("delete from matched where serial <= ?", old[-1][0])
            self._matched.remove(*_members(old))
        return bool(old)
