"""Keeping `torch.compile` out of our code, without importing torch.

Its tracer, Dynamo, follows every call of a compiled function and rewrites NumPy as torch. That
breaks our kernels and locks, and turns some float64 figures into float32.
"""

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

_DYNAMO = "torch._dynamo"  # nothing can be compiled until this module is loaded


def is_tracing() -> bool:
    """Whether Dynamo is tracing the caller, which should then go on to an `untraced` function."""
    return _DYNAMO in sys.modules and sys.modules["torch"].compiler.is_compiling()


def untraced(function: Callable[P, R]) -> Callable[P, R]:
    """Apply `torch.compiler.disable` to a function, once the program has loaded Dynamo."""
    disabled: list[Callable[P, R]] = []

    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if not disabled:
            if _DYNAMO not in sys.modules:
                return function(*args, **kwargs)
            disabled.append(sys.modules["torch"].compiler.disable(function))
        return disabled[0](*args, **kwargs)

    # Dynamo limits the compilations of each code object, so the wrappers must not share one.
    call.__code__ = call.__code__.replace(co_name=function.__name__)
    return functools.wraps(function)(call)
