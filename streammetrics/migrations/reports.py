"""Stand-ins for the classes that version 1's pickles of reports name.

Version 1 pickled the objects themselves. Each stand-in collects the old fields, and those of
`Report` and `Comparison` then turn themselves into today's classes by way of the stored form.
"""

from typing import Any, NamedTuple

from streammetrics.arrays import Array
from streammetrics.migrations.pickles import restore

_Fields = dict[str, Any]

# The fields that the earliest pickles lack, and whose default was not None.
_SUMMARY_DEFAULTS: _Fields = {
    "clustered": False,
    "is_estimate": False,
    "fill": 0.0,
    "weighted": False,
    "logits": False,
    "binned": False,
}


class _OldSummary:
    """All of a report's figures, side by side in its `__dict__`."""


class _OldIntervals(NamedTuple):
    """The bounds of a report's rates."""

    confidence: float
    accuracy: object
    classes: object
    averages: object


class _OldCurve(NamedTuple):
    """The points of one line in a chart."""

    name: str
    x: Array
    y: Array


class _OldReport:
    """A report, until its fields have been read."""

    def __setstate__(self, fields: _Fields) -> None:
        _become(self, restore("Report", 2, _convert_summary(fields["_summary"])))


class _OldComparison:
    """A comparison, until its fields have been read."""

    def __setstate__(self, fields: _Fields) -> None:
        names = "n_samples", "n_skipped", "confidence", "metrics", "only", "p_value", "classes"
        stored = {name: fields[f"_{name}"] for name in names} | {
            "names": fields["_names"],
            "clustered": fields.get("_clustered", False),
            "n_candidates": fields.get("_n_rivals", 1),
            "verdict": None,
            "losses": ["log loss"],  # the only one that version 1 compared
        }
        _become(self, restore("Comparison", 2, stored))


STAND_INS = {
    "Comparison": _OldComparison,
    "Curve": _OldCurve,
    "Intervals": _OldIntervals,
    "Report": _OldReport,
    "Summary": _OldSummary,
}


def _become(stand_in: object, restored: object) -> None:
    """`pickle` has already handed out the stand-in, so it must change in place."""
    vars(stand_in).update(vars(restored))
    stand_in.__class__ = type(restored)


def _convert_summary(summary: _OldSummary) -> _Fields:
    """Return version 2's stored form. Only commands added annotations, and they did not pickle."""
    old = _SUMMARY_DEFAULTS | vars(summary)
    tables = old["tables"]

    def take(*names: str, **renamed: str) -> _Fields:
        sources = {name: name for name in names} | renamed
        return {name: old.get(source) for name, source in sources.items()}

    curves = {kind: [curve._asdict() for curve in lines] for kind, lines in old["curves"].items()}
    stored = take("n_samples", "accuracy", "digits", "figures") | {
        "rows": take("n_skipped", "n_unanswered", "weighted", "clustered"),
        "task": take(
            "entities", "is_estimate", "threshold", "set_threshold", "logits", "score_columns"
        ),
        "classes": take("labels", "names", "support", "averages", "fill", "positive")
        | take("shows_accuracy", rates="classes", details="class_details"),
        "confusion": old["confusion"] and old["confusion"]._asdict(),
        "intervals": old["intervals"] and old["intervals"]._asdict(),
        "figure_bounds": old.get("figure_bounds") or {},
        "scores": {"curves": curves} | take("calibration", "thresholds", "binned"),
        "groups": None,
        "slices": None,
        "timeline": None,
        "annotations": {"verdict": None},
    }
    if "groups" in tables:
        stored["groups"] = {"table": tables["groups"]} | take(details="group_details")
    if "timeline" in tables:
        stored["timeline"] = {"table": tables["timeline"]} | take("zone", details="time_details")
    if "slices" in tables:
        tests = {"weak": tables.get("weak_slices"), "gaps": tables.get("gaps")}
        stored["slices"] = {"by_value": tables["slices"]} | tests
    return stored
