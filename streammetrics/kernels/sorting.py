"""Sort 64-bit keys within groups, in time that grows only as fast as their number.

A counting sort brings each group's keys together. They then mostly fit the processor's cache, where
a radix sort from the most significant digit orders them.
"""

import itertools

import numpy as np

from streammetrics.arrays import Array, frozen
from streammetrics.kernels.jit import kernel
from streammetrics.kernels.runs import run_bounds
from streammetrics.kernels.threads import shares, spread

_RADIX_FROM = 1 << 12  # keys; fewer are not worth compiling a kernel for
_THREAD_KEYS = 1 << 17
_FEW = 24  # keys in a bucket, which an insertion sort puts in order
_MAX_DIGITS = 1 << 16


@kernel
def _count(groups: Array, sizes: Array) -> None:
    group, run = groups[0], 0  # counted by runs, since groups often lie together already
    for row in range(np.uint64(len(groups))):
        if groups[row] != group:
            sizes[np.uint32(group)] += run
            group, run = groups[row], 0
        run += 1
    sizes[group] += run


@kernel
def _partition(
    groups: Array, keys: Array, start: int, stop: int, places: Array, moved: Array, order: Array
) -> None:
    for row in range(np.uint64(start), np.uint64(stop)):
        place = np.uint64(places[np.uint32(groups[row])])
        places[np.uint32(groups[row])] += 1
        moved[place], order[place] = keys[row], row


@kernel
def _distribute(keys: Array, order: Array, spare: Array, spare_order: Array, ends: Array) -> int:
    """Sort by the leading digit. Return the number of buckets, whose ends are put in `ends`."""
    n = np.uint64(len(keys))
    low = high = keys[0]
    for i in range(n):
        key = spare[i] = keys[i]
        low, high, spare_order[i] = min(low, key), max(high, key), order[i]
    if low == high:
        return 0
    base, shift = np.uint64(low), np.uint64(0)
    span = np.uint64(high) - base
    while span >> shift >= np.uint64(min(4 * len(keys), len(ends))):
        shift += np.uint64(1)
    n_buckets = (span >> shift) + np.uint64(1)
    for bucket in range(n_buckets):
        ends[bucket] = 0
    for i in range(n):
        ends[(np.uint64(spare[i]) - base) >> shift] += 1
    total = largest = np.uint64(0)
    for bucket in range(n_buckets):
        size = np.uint64(ends[bucket])
        ends[bucket], total, largest = total, total + size, max(largest, size)
    for i in range(n):
        digit = (np.uint64(spare[i]) - base) >> shift
        place = ends[digit]
        keys[place], order[place], ends[digit] = spare[i], spare_order[i], place + 1
    return int(n_buckets) if largest > _FEW else 0


@kernel
def _insertion_sort(keys: Array, order: Array) -> None:
    one = np.uint64(1)
    for i in range(one, np.uint64(len(keys))):
        key, row, place = keys[i], order[i], np.uint64(i)
        while place and keys[place - one] > key:
            keys[place], order[place] = keys[place - one], order[place - one]
            place -= one
        keys[place], order[place] = key, row


@kernel
def _sort_runs(
    bounds: Array, keys: Array, order: Array, spare: Array, spare_order: Array, stack: Array
) -> None:
    ends = np.empty(_MAX_DIGITS, np.uint32)
    for run in range(len(bounds) - 1):
        first, last = bounds[run], bounds[run + 1]
        stack[0, 0], stack[0, 1], depth = first, last, int(last - first > _FEW)
        while depth:
            depth -= 1
            start, stop, begin = stack[depth, 0], stack[depth, 1], 0
            for bucket in range(
                _distribute(keys[start:stop], order[start:stop], spare, spare_order, ends)
            ):
                if ends[bucket] - begin > _FEW:
                    stack[depth, 0], stack[depth, 1] = start + begin, start + ends[bucket]
                    depth += 1
                begin = ends[bucket]
        _insertion_sort(keys[first:last], order[first:last])


def runs_by_thread(bounds: Array) -> list[slice]:
    """Share out the runs between these bounds, so that each thread has about as many keys."""
    cuts = bounds.searchsorted([x.start for x in shares(int(bounds[-1]), _THREAD_KEYS)])
    return list(itertools.starmap(slice, itertools.pairwise([*cuts.tolist(), len(bounds) - 1])))


def sort_in_groups(groups: Array, keys: Array) -> tuple[Array, Array, Array, Array]:
    """Sort at least one key by group and then by value. Equal keys keep their order.

    Returns the groups that occur, the bounds between their runs, the sorted keys and their rows.
    """
    n, n_groups = len(keys), int(groups.max()) + 1
    if not max(_RADIX_FROM, n_groups // 16) <= n < 2**32:
        order: Array = np.lexsort((keys, groups)).astype(np.uint32 if n < 2**32 else np.int64)
        bounds = run_bounds(groups[order])
        return groups[order[bounds[:-1]]], bounds, keys[order], order
    groups, keys = frozen(groups.astype(np.int32, copy=False)), frozen(keys)
    # Each thread counts its own rows by group, and then knows where to move them.
    tasks = list(enumerate(shares(n, max(_THREAD_KEYS, n_groups))))
    own = np.zeros((len(tasks), n_groups), np.int64)
    spread(lambda x: _count(groups[x[1].start : x[1].stop], own[x[0]]), tasks)
    sizes = own.sum(axis=0)
    places, (found,) = sizes.cumsum() - sizes + own.cumsum(axis=0) - own, sizes.nonzero()
    bounds = np.append(places[0, found], n)
    moved, rows = np.empty(n, np.int64), np.empty(n, np.uint32)
    spread(
        lambda x: _partition(groups, keys, x[1].start, x[1].stop, places[x[0]], moved, rows), tasks
    )

    def sort(runs: slice) -> None:
        size = int(sizes[found[runs]].max(initial=0))
        scratch = np.empty(size, np.int64), np.empty(size, np.uint32)
        stack = np.empty((size // _FEW + 1, 2), np.int64)
        _sort_runs(bounds[runs.start : runs.stop + 1], moved, rows, *scratch, stack)

    spread(sort, runs_by_thread(bounds))
    return found, bounds, moved, rows
