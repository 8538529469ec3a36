"""Optional dependencies."""

import importlib
import sys
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module}. In a clone of streammetrics, run: pip install '.[{extra}]'"
        ) from error


def is_instance(value: object, module: str, *classes: str) -> bool:
    """Like `isinstance`, without importing the module: if it is not loaded, it has no objects.

    Nor has a class that it still lacks, as while Arrow imports pandas on another thread.
    """
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, c, ()) for c in classes))
