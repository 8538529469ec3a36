"""Classification metrics over data that never sits in memory at once.

The names in `__all__` are public, as are the modules `functional`, `plot`, `monitor.prometheus`
and those of `engines` that have an `__all__`. `docs/api.md` describes them.
"""

import importlib
from typing import TYPE_CHECKING, Any

from streammetrics.migrations import pickles as _pickles

if TYPE_CHECKING:
    from streammetrics.accumulators.difference import difference
    from streammetrics.accumulators.estimate import EstimateAccumulator
    from streammetrics.accumulators.multilabel import MultilabelAccumulator
    from streammetrics.accumulators.paired import PairedAccumulator
    from streammetrics.accumulators.score import ScoreAccumulator
    from streammetrics.accumulators.single import Accumulator
    from streammetrics.accumulators.slices import Slices
    from streammetrics.accumulators.span import SpanAccumulator
    from streammetrics.combining.combine import combine
    from streammetrics.errors import UndefinedMetricWarning
    from streammetrics.io.evaluate import evaluate
    from streammetrics.kernels.threads import set_threads
    from streammetrics.monitor.alarm import Alert, DropAlarm
    from streammetrics.monitor.count_window import CountWindow
    from streammetrics.monitor.delayed import DelayedTruth
    from streammetrics.monitor.history.alarm import HistoryAlarm
    from streammetrics.monitor.history.incidents import Incident
    from streammetrics.monitor.time_windows import DecayWindow, TimeWindow
    from streammetrics.report.report import Report
    from streammetrics.state import from_bytes, load
    from streammetrics.stats.drift import Drift
    from streammetrics.stats.intervals import Interval
    from streammetrics.stats.slice_search import Slice

__all__ = [
    "Accumulator",
    "Alert",
    "CountWindow",
    "DecayWindow",
    "DelayedTruth",
    "Drift",
    "DropAlarm",
    "EstimateAccumulator",
    "HistoryAlarm",
    "Incident",
    "Interval",
    "MultilabelAccumulator",
    "PairedAccumulator",
    "Report",
    "ScoreAccumulator",
    "Slice",
    "Slices",
    "SpanAccumulator",
    "TimeWindow",
    "UndefinedMetricWarning",
    "combine",
    "difference",
    "evaluate",
    "from_bytes",
    "load",
    "set_threads",
]

# Each name is imported on first use, so that `--help` does not wait for Numba.
_HOMES = {
    "Accumulator": "accumulators.single",
    "Alert": "monitor.alarm",
    "CountWindow": "monitor.count_window",
    "DecayWindow": "monitor.time_windows",
    "DelayedTruth": "monitor.delayed",
    "Drift": "stats.drift",
    "DropAlarm": "monitor.alarm",
    "EstimateAccumulator": "accumulators.estimate",
    "HistoryAlarm": "monitor.history.alarm",
    "Incident": "monitor.history.incidents",
    "Interval": "stats.intervals",
    "MultilabelAccumulator": "accumulators.multilabel",
    "PairedAccumulator": "accumulators.paired",
    "Report": "report.report",
    "ScoreAccumulator": "accumulators.score",
    "Slice": "stats.slice_search",
    "Slices": "accumulators.slices",
    "SpanAccumulator": "accumulators.span",
    "TimeWindow": "monitor.time_windows",
    "UndefinedMetricWarning": "errors",
    "combine": "combining.combine",
    "difference": "accumulators.difference",
    "evaluate": "io.evaluate",
    "from_bytes": "state",
    "load": "state",
    "set_threads": "kernels.threads",
}


_pickles.install()


def __getattr__(name: str) -> Any:
    if name in ("engines", "functional", "monitor", "plot"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
