"""An index from the hash of an ID to the rows that may hold it, in eight bytes of memory per row.

It is a log-structured merge tree in memory: new rows form a sorted run, neighbouring runs of
similar size are merged, and a removed row leaves a tombstone until its run is compacted. An index
in SQLite would be simpler, but each random ID would dirty one of its pages at every commit.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streammetrics.arrays import Array

_LONGEST_RUN = 1 << 21  # in keys; this bounds the memory that a merge takes
_MAX_OFFSET = 2**31 - 1  # of a serial number from the first one in its run
_HASH_SHIFT, _LOW_BITS, _TOMBSTONE = np.uint64(32), np.uint64(2**32 - 1), np.uint64(1)


@dataclass
class _SortedRun:
    """The keys of the rows whose serial numbers lie between `first` and `last`.

    From its highest bit down, a key has 32 bits of hash, 31 bits for the serial number minus
    `first`, and one bit that marks a tombstone.
    """

    first: int
    last: int
    keys: Array
    n_tombstones: int = 0

    def compact(self) -> None:
        """Drop the tombstones, in place, because a new array would fragment the heap."""
        if self.n_tombstones:
            kept, self.n_tombstones = self.keys[self.keys.astype(np.uint8) & 1 == 0], 0
            self.keys[: len(kept)] = kept
            self.keys.resize(len(kept), refcheck=False)  # no view of the keys outlives a call


def _pack_keys(hashes: Array, serials: Array, first: int) -> Array:
    offsets = (2 * (serials - first)).astype(np.uint64)
    return np.asarray(hashes.astype(np.uint64) << _HASH_SHIFT | offsets)


def _merge_runs(older: _SortedRun, newer: _SortedRun) -> _SortedRun:
    older.compact()
    newer.compact()
    keys = np.concatenate([older.keys, newer.keys])
    keys[len(older.keys) :] += np.uint64(2 * (newer.first - older.first))
    keys.sort(kind="stable")  # which is quick on two sorted halves
    return _SortedRun(older.first, newer.last, keys)


class Fingerprints:
    """The hashes of rows, which are known by their serial numbers."""

    def __init__(self) -> None:
        self._runs: list[_SortedRun] = []  # in the order of their serial numbers
        self.size = 0
        self.last_serial = 0  # the highest so far, even if its row has been removed

    def add(self, hashes: Array, serials: Array) -> None:
        """Add rows whose serial numbers are in rising order, and above all earlier ones."""
        self.size += len(serials)
        self.last_serial = int(serials.max(initial=self.last_serial))
        while len(serials):
            first = int(serials[0])
            cut = serials.searchsorted(first + _MAX_OFFSET, "right")
            keys = np.sort(_pack_keys(hashes[:cut], serials[:cut], first))
            self._runs.append(_SortedRun(first, int(serials[cut - 1]), keys))
            hashes, serials = hashes[cut:], serials[cut:]
        for place in range(len(self._runs) - 1, 0, -1):
            older, newer = self._runs[place - 1 : place + 1]
            if (
                len(older.keys) <= 2 * len(newer.keys)
                and len(older.keys) + len(newer.keys) <= _LONGEST_RUN
                and newer.last - older.first <= _MAX_OFFSET
            ):
                self._runs[place - 1 : place + 1] = [_merge_runs(older, newer)]

    def _split_by_run(self, serials: Array) -> Iterator[tuple[_SortedRun, Array]]:
        """Yield each run that covers some of these serial numbers, with their positions."""
        for run in self._runs:
            if len(rows := np.flatnonzero((serials >= run.first) & (serials <= run.last))):
                yield run, rows

    def remove(self, hashes: Array, serials: Array) -> Array:
        """Remove rows, and return a mask of those that were present."""
        was_present = np.zeros(len(serials), bool)
        for run, rows in self._split_by_run(serials):
            keys = _pack_keys(hashes[rows], serials[rows], run.first)
            order = keys.argsort()  # in which they are quicker to find
            keys, rows = keys[order], rows[order]
            places = run.keys.searchsorted(keys)
            was_present[rows] = is_found = run.keys.take(places, mode="clip") == keys
            run.keys[places[is_found]] |= _TOMBSTONE
            run.n_tombstones += int(is_found.sum())
            if 16 * run.n_tombstones > len(run.keys):
                run.compact()
        self._runs = [run for run in self._runs if len(run.keys)]
        self.size -= int(was_present.sum())
        return was_present

    def candidates(self, hashes: Array) -> list[int]:
        """Return the serial numbers of the rows with these hashes. Sorted hashes are quicker."""
        all_wanted, found = hashes.astype(np.uint64), [np.zeros(0, np.int64)]
        for run in self._runs:
            places, wanted = run.keys.searchsorted(all_wanted << _HASH_SHIFT), all_wanted
            while len(places):  # step through the neighbouring keys that have the same hash
                keys = run.keys.take(places, mode="clip")
                is_match = (keys >> _HASH_SHIFT == wanted) & (places < len(run.keys))
                live = keys[is_match & (keys & _TOMBSTONE == 0)]
                found.append((live & _LOW_BITS).astype(np.int64) // 2 + run.first)
                places, wanted = places[is_match] + 1, wanted[is_match]
        serials: list[int] = np.unique(np.concatenate(found)).tolist()
        return serials
