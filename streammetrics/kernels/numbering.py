"""Numbers for distinct keys, in rising order.

`kernels.keys` is quicker, but numbers keys as they arrive. Here the order of the rows leaves no
trace, so sums and seeded draws over the numbers are the same for any split of the rows.
"""

from collections.abc import Sequence

import numpy as np

from streammetrics.arrays import Array

_LOOKUP_PER_KEY = 8  # up to so many possible keys for each given one, a table beats a sort
_SMALL_LOOKUP = 1 << 12
_PACK_FROM = 1 << 10  # rows


def _build_lookup(columns: Sequence[Array], n_possible: int) -> tuple[Array, Array] | None:
    """Return the keys that occur and a table of their numbers, or None if a sort is quicker."""
    if n_possible > max(_LOOKUP_PER_KEY * sum(map(len, columns)), _SMALL_LOOKUP):
        return None
    is_used = np.zeros(n_possible, bool)
    for column in columns:
        is_used[column] = True
    return is_used.nonzero()[0], is_used.cumsum(dtype=np.int32) - 1


class Numbering:
    """Numbers the distinct keys in rising order. Keys lie from 0 to under `n_possible`."""

    def __init__(self, keys: Array, n_possible: int) -> None:
        self._lookup: Array | None = None
        if found := _build_lookup([keys], n_possible):
            self.keys, self._lookup = found
            self.places = self.find(keys)
        else:
            self.keys, self.places = np.unique(keys, return_inverse=True)

    def find(self, keys: Array) -> Array:
        """Return the places of keys that are known to be there."""
        found = self.keys.searchsorted(keys) if self._lookup is None else self._lookup[keys]
        return np.asarray(found, np.int64)


def renumber(columns: Sequence[Array], n_possible: int) -> tuple[Array, list[Array]]:
    """Return the keys that occur in any of some columns, and the columns as places among those."""
    if found := _build_lookup(columns, n_possible):
        used, lookup = found
        return used, [lookup[column] for column in columns]
    used = np.unique(np.concatenate([np.zeros(0, np.int32), *columns]))
    return used, [used.searchsorted(column) for column in columns]


def number_rows(*columns: Array) -> tuple[Array, Array]:
    """Number the distinct rows of some columns. Return each row's number, and a row for each."""
    numbers, size = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        width = int(column.max(initial=0)) + 1
        found = Numbering(numbers * width + column, size * width)
        numbers, size = found.places, len(found.keys)
    members = np.empty(size, np.int64)
    members[numbers] = np.arange(len(numbers))
    return numbers, members


def lexical_order(columns: Sequence[Array] | Array) -> Array:
    """Return the stable order of rows of integers, by the first column and then by the others.

    `np.lexsort` sorts once for each column, and jumps around in memory. Where a row and its place
    fit in one integer, a single sort of those is many times as quick.
    """
    if (n := len(columns[0])) >= _PACK_FROM and all(column.min() >= 0 for column in columns):
        widths = [*(int(column.max()).bit_length() for column in columns), n.bit_length()]
        if sum(widths) < 64:
            packed = np.zeros(n, np.int64)
            for column, width in zip([*columns, np.arange(n)], widths, strict=True):
                packed <<= width
                packed |= column
            packed.sort()
            packed &= (1 << widths[-1]) - 1
            return packed
    return np.asarray(np.lexsort(columns[::-1]))
