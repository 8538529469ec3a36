"""The state of each ID, in SQLite tables that are laid out for sequential writes.

The table `waiting` has one row for each ID that waits. Deleting rows one at a time would touch
pages all over the file, so their serial numbers first go to `taken`, as tombstones, and many rows
are deleted together. Matched IDs are seldom read again, so they are appended to `matched` in
blocks. If an ID is in several blocks, the latest holds. The table `dropped` lists in the same way
the latest IDs that were dropped without a partner, so that one which comes too late is noticed.
"""

import io
import itertools
import json
import math
import operator
import pickle
import sqlite3
import zlib
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from streammetrics.arrays import Array, ranges
from streammetrics.inputs.labels import as_text
from streammetrics.watch.join.fingerprints import Fingerprints

_TABLES = (
    "create table if not exists waiting"
    " (serial integer primary key, hash integer, since real, entry blob)",
    "create index if not exists waiting_by_age on waiting (since)",
    "create table if not exists taken (serials blob)",
)
_BATCH_ROWS = 20_000  # the most that one query reads or deletes
_PURGE_PASSES = 8  # Each pass holds only its part of the tombstones in memory.
_BLOCK_SIZE = 32  # matched IDs; the serial numbers of a block start at a multiple of this
_UNMATCHED = -math.inf  # as the time of a match, which cancels the earlier entries of its ID
_MAX_DROPPED = 1_000_000
_SERIAL_IN_LIST = "serial in (select value from json_each(?))"
_PICKLE_PROTOCOL = 4  # Pickle writes plain values seven times as fast as JSON does.

Prediction = Sequence[Any]  # its time, and then the values of the event's fields
# A truth is its value, the time of the ID's first truth and that of its latest, and then the lines
# that it came in: 0 if it shared its prediction's, and else 1, which may be left out. A default
# has None as its times.
Truth = list[Any]
_StoredEntry = tuple[str, list[Prediction], Truth | None, float]


class JoinEntry:
    """What has arrived for one ID.

    If the ID `is_waiting`, `since` is when its wait began, and otherwise when it was matched. A
    matched ID from an old checkpoint has neither predictions nor a truth, and whatever comes for
    it is a duplicate.
    """

    __slots__ = ("id", "is_waiting", "predictions", "since", "truth")

    def __init__(
        self,
        key: str,
        predictions: list[Prediction],
        truth: Truth | None,
        since: float,
        is_waiting: bool,
    ) -> None:
        self.id, self.predictions, self.truth = key, predictions, truth
        self.since, self.is_waiting = since, is_waiting

    @property
    def has_default(self) -> bool:
        return self.truth is not None and self.truth[1] is None

    @property
    def n_truth_lines(self) -> int:
        return 0 if self.truth is None else self.truth[3] if len(self.truth) > 3 else 1


_stored_id, _stored_since = operator.itemgetter(0), operator.itemgetter(3)


def _stored_forms(entries: list[JoinEntry]) -> list[_StoredEntry]:
    return [(entry.id, entry.predictions, entry.truth, entry.since) for entry in entries]


def as_id(value: object) -> str:
    """Return an ID as it is stored: its text, with whatever UTF-8 cannot encode escaped."""
    return as_text(value).encode(errors="backslashreplace").decode()


def _hash_ids(ids: Iterable[str]) -> Array:
    return np.fromiter(map(zlib.crc32, map(str.encode, ids)), "<u4")


class _PlainUnpickler(pickle.Unpickler):
    """An unpickler that looks up no class or function, so that a file cannot make it run code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError


def _pickle_block(block: list[_StoredEntry]) -> bytes:
    file = io.BytesIO()
    pickler = pickle.Pickler(file, _PICKLE_PROTOCOL)
    pickler.fast = True  # Values from JSON have no cycles, so no object needs to be remembered.
    pickler.dump(block)
    return file.getvalue()


def _unpickle(data: bytes) -> Any:
    try:
        return _PlainUnpickler(io.BytesIO(data)).load()
    except (pickle.UnpicklingError, EOFError, ValueError):
        raise sqlite3.DatabaseError("an entry is damaged") from None


def _keys_of_waiting(rows: list[tuple[int, int, bytes]]) -> tuple[Array, Array]:
    """Return the hashes and the serial numbers in rows of `waiting`."""
    return np.array([row[0] for row in rows]), np.array([row[1] for row in rows])


def _keys_of_blocks(rows: list[tuple[int, bytes]]) -> tuple[Array, Array]:
    """Return the hashes and the serial numbers of all IDs in rows of blocks."""
    firsts, blocks = zip(*rows, strict=True)
    hashes, sizes = np.frombuffer(b"".join(blocks), "<u4"), np.fromiter(map(len, blocks), int) // 4
    return hashes, ranges(np.array(firsts), firsts + sizes)


class _BlockLog:
    """A table to which entries are appended in blocks, and from which the oldest blocks leave."""

    def __init__(self, database: sqlite3.Connection, table: str) -> None:
        self._database, self._table, self.index = database, table, Fingerprints()
        database.execute(
            f"create table if not exists {table}"
            " (serial integer primary key, hashes blob, latest real, entries blob)"
        )
        rows = database.execute(f"select serial, hashes from {table} order by serial")
        while blocks := rows.fetchmany(_BATCH_ROWS):
            self.index.add(*_keys_of_blocks(blocks))

    def read(self, ids: Collection[str], hashes: Array) -> dict[str, JoinEntry]:
        """Return the latest entry of each of these IDs that has one."""
        blocks = {serial - serial % _BLOCK_SIZE for serial in self.index.candidates(hashes)}
        query = f"select entries from {self._table} where {_SERIAL_IN_LIST} order by serial"
        rows = self._database.execute(query, [json.dumps(sorted(blocks))]).fetchall()
        candidates: Iterable[_StoredEntry] = itertools.chain.from_iterable(
            _unpickle(data) for (data,) in rows
        )
        return {stored[0]: JoinEntry(*stored, False) for stored in candidates if stored[0] in ids}

    def append(self, entries: list[_StoredEntry]) -> None:
        if not entries:
            return
        hashes = _hash_ids(map(_stored_id, entries))
        first = (self.index.last_serial // _BLOCK_SIZE + 1) * _BLOCK_SIZE
        rows = []
        for start in range(0, len(entries), _BLOCK_SIZE):
            block = entries[part := slice(start, start + _BLOCK_SIZE)]
            latest = max(map(_stored_since, block))
            rows.append((first + start, hashes[part].tobytes(), latest, _pickle_block(block)))
        self._database.executemany(f"insert into {self._table} values (?, ?, ?, ?)", rows)
        self.index.add(hashes, np.arange(first, first + len(entries)))

    def forget(self, before: float, limit: int) -> bool:
        """Remove the first blocks whose entries are all before a time. Returns whether any were."""
        query = f"select serial, hashes, latest from {self._table} order by serial limit ?"
        rows = self._database.execute(query, [math.ceil(min(limit, _BATCH_ROWS) / _BLOCK_SIZE)])
        old = [row[:2] for row in itertools.takewhile(lambda row: row[2] < before, rows)]
        rows.close()
        if old:
            self._database.execute(f"delete from {self._table} where serial <= ?", [old[-1][0]])
            self.index.remove(*_keys_of_blocks(old))
        return bool(old)


class EntryStore:
    """The entries of all IDs. It never commits: the owner of the connection does."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        for statement in _TABLES:
            database.execute(statement)
        self._waiting = Fingerprints()
        tombstones = self._read_tombstones()
        self._n_tombstones = len(tombstones)
        self._index_waiting(tombstones)
        self._matched = _BlockLog(database, "matched")
        self._dropped = _BlockLog(database, "dropped")

    def _index_waiting(self, tombstones: Array) -> None:
        rows = self._database.execute("select hash, serial from waiting order by serial")
        while batch := rows.fetchmany(_BATCH_ROWS):
            numbers = np.fromiter(itertools.chain.from_iterable(batch), np.int64)
            hashes, serials = numbers[::2], numbers[1::2]
            start, stop = tombstones.searchsorted([serials[0], serials[-1] + 1])
            is_live = ~np.isin(serials, tombstones[start:stop])
            self._waiting.add(hashes[is_live], serials[is_live])
        # A serial number must not be used again while it has a tombstone.
        self._waiting.last_serial = int(tombstones.max(initial=self._waiting.last_serial))

    @property
    def size(self) -> int:
        return self._waiting.size + self.n_matched

    @property
    def n_matched(self) -> int:
        return self._matched.index.size

    def _execute(self, query: str, *values: str | float | bytes) -> list[Any]:
        return self._database.execute(query, values).fetchall()

    def take(self, ids: Collection[str]) -> dict[str, JoinEntry]:
        """Return the entries of these IDs. Waiting ones leave the store until they are added."""
        hashes = np.sort(_hash_ids(ids))
        matched = self._matched.read(ids, hashes)
        for key in [key for key, entry in matched.items() if entry.since == _UNMATCHED]:
            del matched[key]
        return matched | self._take_waiting(ids, hashes)

    def unmatch(self, ids: Iterable[str]) -> None:
        """Cancel the entries that these IDs have among the matched ones."""
        self._matched.append([(key, [], None, _UNMATCHED) for key in ids])

    def _take_waiting(self, ids: Collection[str], hashes: Array) -> dict[str, JoinEntry]:
        query = f"select hash, serial, entry from waiting where {_SERIAL_IN_LIST}"
        found, taken = {}, []
        for row in self._execute(query, json.dumps(self._waiting.candidates(hashes))):
            stored: _StoredEntry = _unpickle(row[2])
            if stored[0] in ids:  # and not another ID with the same hash
                found[stored[0]] = JoinEntry(*stored, True)
                taken.append(row)
        if taken:
            self._add_tombstones(*_keys_of_waiting(taken))
        return found

    def _read_tombstones(self, start: int = 0, stop: int = 2**63 - 1) -> Array:
        """Return the sorted serial numbers, within a range, of the rows that were taken."""
        rows = self._database.execute("select serials from taken")
        lists = (np.frombuffer(serials, "<i8") for (serials,) in rows)
        taken = np.concatenate([np.zeros(0, int), *(x[(x >= start) & (x < stop)] for x in lists)])
        taken.sort()
        return taken

    def _add_tombstones(self, hashes: Array, serials: Array) -> None:
        self._waiting.remove(hashes, serials)
        self._execute("insert into taken values (?)", serials.astype("<i8").tobytes())
        self._n_tombstones += len(serials)
        if self._n_tombstones > max(self._waiting.size // 4, _BATCH_ROWS):
            self._purge_tombstones()

    def _purge_tombstones(self) -> None:
        ((first,),) = self._execute("select min(serial) from waiting")
        stop = self._waiting.last_serial + 1
        step = (stop - first) // _PURGE_PASSES + 1
        for start in range(first, stop, step):
            self._delete_waiting(self._read_tombstones(start, start + step))
        self._execute("delete from taken")
        self._n_tombstones = 0

    def _delete_waiting(self, serials: Array) -> None:
        for start in range(0, len(serials), _BATCH_ROWS):
            batch = json.dumps(serials[start : start + _BATCH_ROWS].tolist())
            self._execute(f"delete from waiting where {_SERIAL_IN_LIST}", batch)

    def add(self, entries: Collection[JoinEntry]) -> None:
        self._add_waiting([entry for entry in entries if entry.is_waiting])
        self._matched.append(_stored_forms([entry for entry in entries if not entry.is_waiting]))

    def _add_waiting(self, entries: list[JoinEntry]) -> None:
        hashes = _hash_ids([entry.id for entry in entries])
        serials = np.arange(len(entries)) + self._waiting.last_serial + 1
        times = [entry.since for entry in entries]
        blobs = [pickle.dumps(stored, _PICKLE_PROTOCOL) for stored in _stored_forms(entries)]
        rows = zip(serials.tolist(), hashes.tolist(), times, blobs, strict=True)
        self._database.executemany("insert into waiting values (?, ?, ?, ?)", rows)
        self._waiting.add(hashes, serials)

    def take_oldest(self, before: float, limit: int = _BATCH_ROWS) -> list[JoinEntry]:
        """Remove and return the oldest entries whose wait began before a time, a batch at most."""
        query = "select hash, serial, entry from waiting where since < ? order by since limit ?"
        while rows := self._execute(query, before, min(limit, _BATCH_ROWS)):
            hashes, serials = _keys_of_waiting(rows)
            self._delete_waiting(serials)
            is_live = self._waiting.remove(hashes, serials)  # the others have tombstones
            live: list[_StoredEntry] = [
                _unpickle(row[2]) for row in itertools.compress(rows, is_live)
            ]
            if live:
                return [JoinEntry(*stored, True) for stored in live]
        return []

    def forget_matched(self, before: float, limit: int = _BATCH_ROWS) -> bool:
        """Remove the first blocks that were matched before a time. Returns whether any were."""
        return self._matched.forget(before, limit)

    def remember_dropped(self, entries: list[JoinEntry]) -> None:
        """Note the IDs of entries that have left without a partner, and which half each lacked."""
        self._dropped.append([(_half_key(x, not x.predictions), [], None, 0) for x in entries])
        while (excess := self._dropped.index.size - _MAX_DROPPED) > 0:
            self._dropped.forget(math.inf, excess)

    def count_too_late(self, opened: list[JoinEntry]) -> int:
        """Return how many of these new entries wait for a partner that has been dropped."""
        if not self._dropped.index.size:
            return 0
        keys = {_half_key(x, bool(x.predictions)) for x in opened if x.is_waiting}
        return len(self._dropped.read(keys, np.sort(_hash_ids(keys))))


def _half_key(entry: JoinEntry, is_prediction: bool) -> str:
    return ("p" if is_prediction else "t") + entry.id
