"""Let pickles find the classes that they hold, wherever those have moved.

Today's pickles of reports name only `restore`, so this module and that function must stay.

Older pickles name each class by its module, and `pickle` imports that module before anything of
ours runs. So a finder at the end of `sys.meta_path` stands in for the modules that no longer exist.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_PUBLIC = "streammetrics"
_STAND_INS = "streammetrics.migrations.reports"
# The module of each class that has a stored form.
_RESTORED = {
    "Comparison": "streammetrics.report.comparison",
    "Explanation": "streammetrics.report.explanation.result",
    "Report": "streammetrics.report.report",
}
STORED_VERSION = 2  # of that form
# For each module of version 1 that is gone, the module that has its classes today. Packages, which
# are imported on the way, have None.
_MOVED: dict[str, str | None] = {
    "streammetrics.accumulators.readers": None,
    "streammetrics.accumulators.readers.expected": _PUBLIC,
    "streammetrics.accumulators.readers.slices": _PUBLIC,
    "streammetrics.metrics.intervals": _PUBLIC,
    "streammetrics.reports": None,
    "streammetrics.reports.comparison": _STAND_INS,
    "streammetrics.reports.report": _STAND_INS,
    "streammetrics.reports.summary": _STAND_INS,
}


def restore(name: str, version: int, stored: dict[str, object]) -> object:
    """Build a report from its stored form, which `report.stored` describes."""
    if version > STORED_VERSION:
        raise ValueError(
            f"This {name} was pickled in format version {version}, and this release reads up to "
            f"version {STORED_VERSION}. Upgrade streammetrics."
        )
    return importlib.import_module(_RESTORED[name]).restore(stored)


class _MovedModules:
    """The finder and the loader of those modules. Each one forwards the names of classes."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in _MOVED:
            return None
        return ModuleSpec(name, self, is_package=_MOVED[name] is None)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if (home := _MOVED[module.__name__]) is None:
            return

        def find_class(name: str) -> object:
            if not name[0].isupper():
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            found = importlib.import_module(home)
            return found.STAND_INS[name] if home == _STAND_INS else getattr(found, name)

        vars(module)["__getattr__"] = find_class


def install() -> None:
    sys.meta_path.append(_MovedModules())
