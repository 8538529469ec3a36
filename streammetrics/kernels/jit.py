"""How kernels are compiled. Numba takes long to import, so that waits until a kernel needs it.

Numba's disk cache only notices changes to a kernel's own file, so a kernel's helpers stay there.
The cache also names the classes of a kernel's arguments, and cannot be read once one has been
renamed or moved. Rename the kernel too, since an upgrade leaves the old cache in place.
"""

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any, TypeVar, cast

import numpy as np

from streammetrics.locks import hold_across_fork

F = TypeVar("F", bound=Callable[..., Any])
Function = Callable[..., Any]

# The rows that each tiered kernel may go through as Python, which is quicker than importing Numba.
INTERPRETED_ROWS = 1 << 13
_ROWS_PER_CALL = 64  # the least that a call is charged
_SMALL_JOB = 16  # times as many rows, which all stand-ins for kernels may take together
_NUMPY_SPEEDUP = 128  # NumPy gets through about this many rows while Python takes one
_LONGEST_FOR_NUMPY = 1 << 20  # rows in one call, which bounds its intermediate arrays

_loading = threading.RLock()
_rows_without_numba = 0


def _compiler_locks() -> Iterator[threading.RLock]:
    """A child forked while another thread imports Numba or compiles would wait for it forever."""
    yield _loading
    if lock := getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None):
        yield lock


hold_across_fork(_compiler_locks)


def is_small_job(n_rows: int) -> bool:
    """Return whether to give these rows to a kernel's slower stand-in, and so not import Numba."""
    global _rows_without_numba
    _rows_without_numba += max(n_rows, _ROWS_PER_CALL)
    return _rows_without_numba <= _SMALL_JOB * INTERPRETED_ROWS and "numba" not in sys.modules


def numpy_suffices(n_rows: int) -> bool:
    """The same for a stand-in that works on whole arrays. It must give the kernel's very bits."""
    return n_rows <= _LONGEST_FOR_NUMPY and is_small_job(n_rows // _NUMPY_SPEEDUP)


class Kernel:
    """A function that is handed to Numba when it is first needed."""

    # As a slot, `__call__` can become Numba's dispatcher, and later calls pass through no Python.
    __slots__ = ("__call__", "_build", "_compiled", "_python", "_rows_run")

    def __init__(self, build: Callable[[], Function], python: Function | None = None) -> None:
        self._build, self._python, self._rows_run = build, python, 0
        self._compiled: Function | None = None
        self.__call__: Function = self._choose_tier

    def compiled(self) -> Function:
        with _loading:
            if self._compiled is None:
                self._compiled = self._build()
            return self._compiled

    def interpreted(self) -> Function:
        if self._python is None:
            raise TypeError("A tiered kernel calls one that cannot run as Python.")
        return _linked(self._python, Kernel.interpreted)

    def _choose_tier(self, *args: object, **named: object) -> object:
        if self._python is not None:
            self._rows_run += max(_ROWS_PER_CALL, _longest((*args, *named.values())))
            if self._rows_run <= INTERPRETED_ROWS:
                with np.errstate(all="ignore"):  # hashes overflow on purpose
                    return self.interpreted()(*args, **named)
        self.__call__ = self.compiled()
        return self.__call__(*args, **named)


def _longest(argument: object) -> int:
    if isinstance(argument, tuple):
        return max(map(_longest, argument), default=0)
    return argument.size if isinstance(argument, np.ndarray) else 0


def _names(code: CodeType) -> set[str]:
    inner = (_names(part) for part in code.co_consts if isinstance(part, CodeType))
    return set(code.co_names).union(*inner)


def _linked(function: Function, form: Callable[[Kernel], Function]) -> Function:
    """Return a copy of a function that calls this form of each of its helpers."""
    code, scope = function.__code__, function.__globals__
    helpers = {name: form(x) for name in _names(code) if isinstance(x := scope.get(name), Kernel)}
    return FunctionType(code, scope | helpers, None, function.__defaults__, function.__closure__)


def _jit(function: Function, cache: bool, **options: object) -> Function:
    import numba

    njit = functools.partial(numba.njit, _linked(function, Kernel.compiled), error_model="numpy")
    try:
        return cast(Function, njit(cache=cache, **options))
    except RuntimeError:  # nowhere to write a cache, as in a read-only container
        return cast(Function, njit(**options))


def kernel(function: F, **options: object) -> F:
    """Compile on first call, without the GIL, and cache the result on disk."""
    return cast(F, Kernel(lambda: _jit(function, True, **{"nogil": True} | options)))


def tiered_kernel(function: F) -> F:
    """A kernel that runs as Python until it has seen enough rows to be worth compiling.

    Both must give the same bits, so it converts narrow floats and mixed integers explicitly, where
    NumPy's rules differ from Numba's. Unlike a compiled call, Python can be interrupted halfway.
    """
    return cast(F, Kernel(lambda: _jit(function, True, nogil=True), function))


def brief_kernel(function: F) -> F:
    """A kernel that is over so soon that letting go of the GIL would only cost time."""
    return kernel(function, nogil=False)


def summing_kernel(function: F) -> F:
    """A kernel that may add floats in another order, and so many at once."""
    return kernel(function, fastmath={"reassoc"})


def inline(function: F) -> F:
    """A helper for kernels."""
    return cast(F, Kernel(lambda: _jit(function, False, forceinline=True), function))


def with_array_helpers(function: F) -> F:
    """NumPy code that calls the `inline` helpers above it, on whole arrays."""
    return cast(F, _linked(function, Kernel.interpreted))


def intrinsic(definition: Function, python: Function | None = None) -> Function:
    """A helper for kernels that is written in LLVM's terms. `python` serves tiered kernels."""

    def build() -> Function:
        from numba import extending

        return cast(Function, extending.intrinsic(definition))

    return cast(Function, Kernel(build, python))
