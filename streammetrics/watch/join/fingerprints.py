"""From a hash of an ID to the rows that may hold it, in eight bytes of memory for each.

An index in SQLite would do, but random IDs would each dirty a page of it at every commit.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streammetrics.arrays import Array

_LONGEST_RUN = 1 << 21  # which bounds the memory that a merge takes
_WIDEST = 2**31 - 1  # between the serial numbers of a run
_BITS, _LOW, _GONE = np.uint64(32), np.uint64(2**32 - 1), np.uint64(1)


@dataclass
class _Run:
    """Sorted keys: 32 bits of hash, 31 of the serial number less `first`, and one for gone."""

    first: int
    last: int
    keys: Array
    n_gone: int = 0

    def swept(self) -> Array:
        if self.n_gone:
            kept, self.n_gone = self.keys[self.keys.astype(np.uint8) & 1 == 0], 0
            # In place, or the holes that it leaves would add to the memory. Nothing views it.
            self.keys[: len(kept)] = kept
            self.keys.resize(len(kept), refcheck=False)
        return self.keys


def _keys(hashes: Array, serials: Array, first: int) -> Array:
    return np.asarray(hashes.astype(np.uint64) << _BITS | (2 * (serials - first)).astype(np.uint64))


class Fingerprints:
    """Runs of rising serial numbers. Neighbours of like size are merged, so there are few."""

    def __init__(self) -> None:
        self._runs: list[_Run] = []
        self.size = self.last = 0  # the number of rows, and the highest serial number so far

    def add(self, hashes: Array, serials: Array) -> None:
        """Take rows whose numbers rise, and are above all so far."""
        self.size, self.last = self.size + len(serials), int(serials.max(initial=self.last))
        while len(serials):
            first = int(serials[0])
            cut = serials.searchsorted(first + _WIDEST, "right")
            keys = np.sort(_keys(hashes[:cut], serials[:cut], first))
            self._runs.append(_Run(first, int(serials[cut - 1]), keys))
            hashes, serials = hashes[cut:], serials[cut:]
        for place in range(len(self._runs) - 1, 0, -1):
            a, b = self._runs[place - 1 : place + 1]
            fits = len(a.keys) + len(b.keys) <= _LONGEST_RUN and b.last - a.first <= _WIDEST
            if fits and len(a.keys) <= 2 * len(b.keys):
                keys = np.concatenate([a.swept(), b.swept()])
                keys[len(a.keys) :] += np.uint64(2 * (b.first - a.first))
                keys.sort(kind="stable")  # which merges sorted stretches
                self._runs[place - 1 : place + 1] = [_Run(a.first, b.last, keys)]

    def _by_run(self, serials: Array) -> Iterator[tuple[_Run, Array]]:
        for run in self._runs:
            if len(mine := np.flatnonzero((serials >= run.first) & (serials <= run.last))):
                yield run, mine

    def remove(self, hashes: Array, serials: Array) -> Array:
        """Returns which of these rows were there."""
        were_there = np.zeros(len(serials), bool)
        for run, mine in self._by_run(serials):
            places = run.keys.searchsorted(keys := _keys(hashes[mine], serials[mine], run.first))
            were_there[mine] = found = run.keys.take(places, mode="clip") == keys
            run.keys[places[found]] |= _GONE
            run.n_gone += int(found.sum())
            if 16 * run.n_gone > len(run.keys):
                run.swept()
        self._runs = [run for run in self._runs if len(run.keys)]
        self.size -= int(were_there.sum())
        return were_there

    def candidates(self, hashes: Array) -> list[int]:
        """The serial numbers of the rows with these hashes, which are best sorted."""
        wanted, found = hashes.astype(np.uint64), [np.zeros(0, np.int64)]
        for run in self._runs:
            places, mine = run.keys.searchsorted(wanted << _BITS), wanted
            while len(places):
                keys = run.keys.take(places, mode="clip")
                hits = (keys >> _BITS == mine) & (places < len(run.keys))
                living = keys[hits & (keys & _GONE == 0)]
                found.append((living & _LOW).astype(np.int64) // 2 + run.first)
                places, mine = places[hits] + 1, mine[hits]
        return np.unique(np.concatenate(found)).tolist()  # type: ignore[no-any-return]
