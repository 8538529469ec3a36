"""Rows are counted once by group, and for slices and clusters again, in layers of tables.

    counts                   slot: the group's, and always 0 if there are slices
    slices/counts            slot: the slice's. A row is in one slice of each set of columns
    buckets/counts           slot: the group's times STRIDE, plus the bucket
    buckets/slices/counts    the same for slices

Whoever reads only the plain tables sees each row once, and needs to know of no others.
"""

import functools

from streammetrics.arrays import Array
from streammetrics.kernels.buckets import N_BUCKETS

SLICES, BUCKETS = "slices/", "buckets/"
ALL = ("", SLICES, BUCKETS, BUCKETS + SLICES)
COUNTED = ("counts", "unanswered")  # the tables that hold each row once, unless it was skipped
SEEN = (*COUNTED, "skipped")
STRIDE = 2 * N_BUCKETS  # those of IDs, and those of independent rows


def plain(table: str) -> str:
    return table.rpartition("/")[2]


@functools.lru_cache(1024)  # every merge asks this of each of its tables
def of(table: str) -> str:
    return table.removesuffix(plain(table))


def stride(table: str) -> int:
    return STRIDE if table.startswith(BUCKETS) else 1


def moved(table: str, slots: Array, to: Array) -> Array:
    """Slots after each group has gone to its place in `to`. They are negative where that is."""
    new: Array = to[slots] if stride(table) == 1 else to[slots // STRIDE] * STRIDE + slots % STRIDE
    return new
