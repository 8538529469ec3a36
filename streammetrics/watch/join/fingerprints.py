"""From a hash of an ID to the rows that may hold it, in eight bytes of memory for each.

An index in SQLite would do, but random IDs would each dirty a page of it at every commit.
"""

from dataclasses import dataclass, field

import numpy as np

from streammetrics.arrays import Array

_LONGEST_RUN = 1 << 21  # which bounds the memory that a merge takes
_BITS, _LOW = np.uint64(32), np.uint64(2**32 - 1)


@dataclass
class _Run:
    """Sorted keys: a hash in the upper half, and a serial number less `first` in the lower."""

    first: int
    last: int
    keys: Array
    gone: list[Array] = field(default_factory=list)  # keys that are yet to be taken out
    n_gone: int = 0

    def swept(self) -> Array:
        if self.gone:
            self.keys = np.delete(
                self.keys, self.keys.searchsorted(np.sort(np.concatenate(self.gone)))
            )
            self.gone, self.n_gone = [], 0
        return self.keys


def _keys(hashes: Array, serials: Array, first: int) -> Array:
    return np.asarray(hashes.astype(np.uint64) << _BITS | (serials - first).astype(np.uint64))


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
            cut = serials.searchsorted(first + int(_LOW), "right")
            keys = np.sort(_keys(hashes[:cut], serials[:cut], first))
            self._runs.append(_Run(first, int(serials[cut - 1]), keys))
            hashes, serials = hashes[cut:], serials[cut:]
        for place in range(len(self._runs) - 1, 0, -1):
            a, b = self._runs[place - 1 : place + 1]
            fits = len(a.keys) + len(b.keys) <= _LONGEST_RUN and b.last - a.first <= _LOW
            if fits and len(a.keys) <= 2 * len(b.keys):
                keys = np.concatenate([a.swept(), b.swept() + np.uint64(b.first - a.first)])
                keys.sort(kind="stable")  # which merges sorted stretches
                self._runs[place - 1 : place + 1] = [_Run(a.first, b.last, keys)]

    def remove(self, hashes: Array, serials: Array) -> None:
        self.size -= len(serials)
        places = np.searchsorted([run.last for run in self._runs], serials)
        for place in np.unique(places).tolist():
            run, mine = self._runs[place], places == place
            run.gone.append(_keys(hashes[mine], serials[mine], run.first))
            run.n_gone += len(run.gone[-1])
            if 16 * run.n_gone > len(run.keys) or len(run.gone) > 1000:
                run.swept()
        self._runs = [run for run in self._runs if len(run.keys)]

    def candidates(self, hashes: Array) -> list[int]:
        """The serial numbers of all rows with these sorted hashes, and of a few removed ones."""
        wanted, found = hashes.astype(np.uint64), [np.zeros(0, np.int64)]
        for run in self._runs:
            places, mine = run.keys.searchsorted(wanted << _BITS), wanted
            while len(places):
                keys = run.keys.take(places, mode="clip")
                hits = (keys >> _BITS == mine) & (places < len(run.keys))
                found.append((keys[hits] & _LOW).astype(np.int64) + run.first)
                places, mine = places[hits] + 1, mine[hits]
        return np.unique(np.concatenate(found)).tolist()  # type: ignore[no-any-return]
