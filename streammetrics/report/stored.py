"""The stored form of reports: dicts, lists and arrays, which name none of this package's modules.

The keys are the fields of `Summary`, of `ComparisonSummary` and of their parts. To rename one,
raise `STORED_VERSION` in `migrations.pickles`, and convert the older form there.
"""

from collections.abc import Callable, Mapping

from streammetrics.metrics.agreement import Confusion
from streammetrics.migrations import pickles
from streammetrics.report.examples import SampledMistake
from streammetrics.report.explanation import data as explanations
from streammetrics.report.summary import (
    Annotations,
    AuditFacts,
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
from streammetrics.state import State
from streammetrics.stats.attribution.result import Attribution
from streammetrics.stats.intervals import Interval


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


def restore_summary(stored: State) -> Summary:
    parts: dict[str, Callable[..., object]] = {
        "rows": RowFacts,
        "task": TaskFacts,
        "classes": ClassFigures,
        "confusion": Confusion,
        "intervals": Intervals,
        "groups": Breakdown,
        "slices": SliceFigures,
        "timeline": Breakdown,
        "audit": AuditFacts,
    }
    restored: State = {x: parts[x](**stored[x]) for x in parts if stored.get(x) is not None}
    scores, annotations = stored["scores"], stored["annotations"]
    curves = {kind: [Curve(**x) for x in lines] for kind, lines in scores["curves"].items()}
    return Summary(**stored | restored)._replace(
        mistakes=restore_mistakes(stored),
        scores=ScoreFigures(**scores)._replace(curves=curves),
        annotations=Annotations(**annotations)._replace(
            verdict=restore_verdict(annotations["verdict"])
        ),
    )


def restore_mistakes(stored: State) -> list[SampledMistake]:
    return [SampledMistake(**mistake) for mistake in stored.get("mistakes", ())]


def restore_verdict(stored: State | None) -> Verdict | None:
    if stored is None:
        return None
    checks = [_restore_check(check) for check in stored["checks"]]
    why = restore_explanation(stored.get("explanation")), stored.get("unexplained", "")
    return Verdict(checks, stored["is_gate"], stored["names"], stored["method"], *why)


def restore_explanation(stored: State | None) -> Attribution | None:
    return None if stored is None else explanations.restore(stored)


def _restore_check(stored: State) -> Check:
    status, change = stored["status"], stored["change"]
    return Check(**stored)._replace(
        status=Status(status) if status else None, change=Change(**change) if change else None
    )
