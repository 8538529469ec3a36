"""The stored form of reports: dicts, lists and arrays, which name none of this package's modules.

The keys are the fields of `Summary`, of `ComparisonSummary` and of their parts. To rename one,
raise `STORED_VERSION` in `migrations.pickles`, and convert the older form there.
"""

from collections.abc import Callable, Mapping
from typing import Any

from streammetrics.metrics.agreement import Confusion
from streammetrics.migrations import pickles
from streammetrics.report.summary import (
    Annotations,
    Breakdown,
    ClassFigures,
    Curve,
    Intervals,
    RowFacts,
    ScoreFigures,
    SliceFigures,
    Summary,
    TaskFacts,
)
from streammetrics.report.verdict import Change, Check, Status, Verdict
from streammetrics.stats.intervals import Interval

StoredForm = dict[str, Any]


def reduce(name: str, figures: object) -> tuple[Callable[..., object], tuple[object, ...]]:
    """Return what `__reduce__` returns, for the class that `pickles.restore` knows as `name`."""
    return pickles.restore, (name, pickles.STORED_VERSION, _flatten(figures))


def _flatten(value: object) -> object:
    """Replace our named tuples by dicts. `Interval` stays, since it has a public name."""
    if isinstance(value, tuple) and hasattr(value, "_asdict") and not isinstance(value, Interval):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: _flatten(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_flatten(item) for item in value]
    return str(value) if isinstance(value, Status) else value


def restore_summary(stored: StoredForm) -> Summary:
    parts: dict[str, Callable[..., Any]] = {
        "rows": RowFacts,
        "task": TaskFacts,
        "classes": ClassFigures,
        "confusion": Confusion,
        "intervals": Intervals,
        "scores": _restore_scores,
        "groups": Breakdown,
        "slices": SliceFigures,
        "timeline": Breakdown,
        "annotations": _restore_annotations,
    }
    restored = {name: parts[name](**stored[name]) for name in parts if stored[name] is not None}
    return Summary(**stored | restored)


def _restore_scores(curves: dict[str, list[StoredForm]], **fields: Any) -> ScoreFigures:
    restored = {kind: [Curve(**curve) for curve in lines] for kind, lines in curves.items()}
    return ScoreFigures(restored, **fields)


def _restore_annotations(verdict: StoredForm | None, **fields: Any) -> Annotations:
    return Annotations(verdict=restore_verdict(verdict), **fields)


def restore_verdict(stored: StoredForm | None) -> Verdict | None:
    if stored is None:
        return None
    checks = [_restore_check(**check) for check in stored["checks"]]
    return Verdict(checks, stored["is_gate"], stored["names"], stored["method"])


def _restore_check(status: str | None, change: StoredForm | None, **fields: Any) -> Check:
    return Check(
        status=Status(status) if status else None,
        change=Change(**change) if change else None,
        **fields,
    )
