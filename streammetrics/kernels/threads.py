"""The thread pool that runs serial `nogil` kernels.

Numba's own parallel layers are avoided: OpenMP hangs forked children, and the work queue aborts
the process when two threads call it.
"""

import itertools
import operator
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

MAX_THREADS = 1024

_chosen: int | None = None
_pool = ThreadPoolExecutor(MAX_THREADS, "streammetrics")  # starts threads only as needed
_inside = threading.local()


def set_threads(n: int | None) -> None:
    """Set how many threads may count one batch or read one file, for the whole process.

    Small batches use one thread anyway.

    Parameters
    ----------
    n : int or None
        The most threads to use, from 1 to 1,024. None restores the default, which is the number of
        CPUs that the process may use, capped by the environment variable `OMP_NUM_THREADS`.

    Examples
    --------
    >>> from streammetrics import set_threads
    >>> set_threads(1)  # leave the other cores to the model
    >>> set_threads(None)
    """
    global _chosen
    if n is not None and not 1 <= operator.index(n) <= MAX_THREADS:
        raise ValueError(f"The number of threads must be from 1 to {MAX_THREADS}, not {n}.")
    _chosen = n


def thread_count() -> int:
    """The chosen count, else the usable CPUs capped by OMP_NUM_THREADS, which engines set."""
    if getattr(_inside, "task", False):
        return 1
    if _chosen is not None:
        return _chosen
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cap = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cpus or 1, int(cap) if cap.isdecimal() and int(cap) else MAX_THREADS)


def shares(n: int, least: int) -> list[range]:
    """Cut `range(n)` into one share per thread, none shorter than `least`."""
    count = 1 if n < 2 * least else min(thread_count(), n // least)
    return list(
        itertools.starmap(range, itertools.pairwise(n * i // count for i in range(count + 1)))
    )


def _run(task: Callable[[T], R], item: T) -> R:
    outer = getattr(_inside, "task", False)
    _inside.task = True
    try:
        return task(item)
    finally:
        _inside.task = outer


def submit(task: Callable[[T], R], item: T) -> Future[R]:
    """Start `task(item)` on another thread. It spreads no further work over threads."""
    try:
        return _pool.submit(_run, task, item)
    except RuntimeError:  # pools take no work once the main thread has ended
        done: Future[R] = Future()
        done.set_result(_run(task, item))
        return done


def spread(task: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Run `task` on all items at once. Of several errors, the earliest item's is raised."""
    if len(items) == 1:
        return [task(items[0])]
    others = [submit(task, item) for item in items[1:]]
    try:
        return [_run(task, items[0]), *(other.result() for other in others)]
    finally:
        wait(others)  # no thread may still read the caller's arrays after we return


def _renew_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(MAX_THREADS, "streammetrics")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_pool)
