"""How kernels are compiled.

Numba's disk cache only notices changes to a kernel's own file, so a kernel's helpers stay there.
The cache also names the classes of a kernel's arguments, and cannot be read once one has been
renamed or moved. Rename the kernel too, since an upgrade leaves the old cache in place.
"""

import contextlib
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event  # Numba's documented Event API

from streammetrics.locks import hold_across_fork

F = TypeVar("F", bound=Callable[..., Any])


class _Compiling(event.Listener):  # type: ignore[misc]  # Numba has no types
    """Holds a lock of ours for as long as any thread holds, or waits for, Numba's compiler.

    A child forked while another thread compiles would wait for that thread forever.
    """

    lock = threading.RLock()

    def on_start(self, _: event.Event) -> None:
        self.lock.acquire()

    def on_end(self, _: event.Event) -> None:
        # A thread that was already compiling when this file was imported has no lock to release.
        with contextlib.suppress(RuntimeError):
            self.lock.release()


event.register("numba:compiler_lock", _Compiling())
hold_across_fork(_Compiling.lock)


def kernel(function: F, **options: Any) -> F:
    """Compile on first call, without the GIL, and cache the result on disk."""
    options = {"nogil": True, "error_model": "numpy"} | options
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # nowhere to write a cache, as in a read-only container
        return cast(F, numba.njit(**options)(function))


def brief_kernel(function: F) -> F:
    """A kernel that is over so soon that letting go of the GIL would only cost time."""
    return kernel(function, nogil=False)


def summing_kernel(function: F) -> F:
    """A kernel that may add floats in another order, and so many at once."""
    return kernel(function, fastmath={"reassoc"})


def inline(function: F) -> F:
    """A helper for kernels."""
    return cast(F, numba.njit(error_model="numpy", forceinline=True)(function))
