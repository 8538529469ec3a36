"""Everything that a report shows, as plain data."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from streammetrics.arrays import Array, Columns, objects
from streammetrics.errors import show
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.rates import divide
from streammetrics.report.verdict import Verdict
from streammetrics.stats.intervals import USUAL_CONFIDENCE, Interval

METRICS = ("precision", "recall", "f1")
IOU = "jaccard"  # which a report has only if asked

TITLES = {
    "groups": "By group",
    "timeline": "Over time",
    "most_confused": "Most confused pairs",
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
    "log_loss": "Log loss",
    "brier_score": "Brier score",
    "calibration_error": "Calibration error",
    "hamming_loss": "Hamming loss",
    "exact_match": "Exact match",
    "token_accuracy": "Token accuracy",
    "drift": "Drift of scores",
    "drift_p_value": "P-value of drift",
    "weak_slices": "Weak slices",
    "gaps": "Gaps between groups",
    "slices": "By slice",
}
# Rates that are plain shares, with the columns of details that hold their part and their whole.
SHARES = {
    "recall": ("hits", "actual"),
    "precision": ("hits", "predicted"),
    "accuracy": ("right", "n_samples"),
}
IN_USE, BEST_F1 = "in use", "best F1"  # why a threshold is listed


class Intervals(NamedTuple):
    """The bounds of a report's figures."""

    confidence: float
    accuracy: Interval[float]
    classes: dict[str, Interval[Array]]
    averages: dict[str, dict[str, Interval[float]]]


# Each sort of curve: its title, and what its x and its y are.
CURVES = {
    "roc": ("ROC curve", "False positive rate", "True positive rate"),
    "precision_recall": ("Precision and recall", "Recall", "Precision"),
    "calibration": ("Calibration", "Predicted probability", "Observed share"),
}


class Curve(NamedTuple):
    """The points of one line in a chart."""

    name: str
    x: Array
    y: Array


@dataclass
class Summary:
    """The figures of one model, which every format renders."""

    n_samples: int
    n_skipped: int
    accuracy: float
    labels: list[Any]
    names: list[str]
    classes: Columns  # an array for each of METRICS, and perhaps for IOU
    support: Array
    averages: dict[str, dict[str, float]]
    digits: int
    shows_accuracy: bool = False  # in place of the micro average, which then equals it
    shows_matrix: bool = False
    confusion: Confusion | None = None
    intervals: Intervals | None = None
    figures: dict[str, float] = field(default_factory=dict)
    curves: dict[str, list[Curve]] = field(default_factory=dict)
    tables: dict[str, Columns] = field(default_factory=dict)
    threshold: float | None = None  # from which on scores predict, if one was chosen
    n_unanswered: int | None = None  # rows with no prediction, if those count as wrong
    n_filtered: int | None = None  # rows that a command's --where left out, if that is known
    entities: str | None = None  # the rules by which they were read, if the classes are their types

    # Older pickles lack the rest, so each default is a plain value.
    figure_bounds: dict[str, Interval[float]] | None = None
    verdict: Verdict | None = None  # of a gate, or the changes from a baseline
    clustered: bool = False  # whether rows came with the IDs of their clusters
    is_estimate: bool = False  # whether all figures come from scores alone
    zone: str | None = None  # that of the timeline's dates, if not UTC
    fill: float = 0.0  # what a rate of 0/0 counts as

    # Only the page shows these.
    about: dict[str, str] | None = None  # what was judged, such as {"Source": "a.csv"}
    positive: int | None = None  # the place of the class to lead with, if there are two
    weighted: bool = False
    class_details: Columns | None = None  # hits and predicted; of a matrix, its ranking metrics
    group_details: Columns | None = None  # the counts and bounds of SHARES, for the table "groups"
    time_details: Columns | None = None  # and for the table "timeline"
    score_columns: int | None = None
    set_threshold: float | None = None  # that of sets, whose scores were not kept
    logits: bool = False
    thresholds: Columns | None = None  # threshold, hits, predicted, actual and why
    binned: bool = False  # whether the counts at those thresholds are only near
    calibration: Columns | None = None  # predicted, observed and count

    def __post_init__(self) -> None:
        if not hasattr(self.digits, "__index__") or not 0 <= self.digits <= 100:
            raise ValueError(
                f"digits must be a whole number from 0 to 100, not {show(self.digits)}."
            )

    @property
    def average(self) -> str:
        """The one that leads, and that the tables by group and by time hold."""
        return "micro" if self.entities else "macro"

    @property
    def confidence(self) -> float:
        """That of the bounds in details, which a report has unasked."""
        return self.intervals.confidence if self.intervals else USUAL_CONFIDENCE

    @property
    def is_multilabel(self) -> bool:
        return "exact_match" in self.figures

    @property
    def has_scores(self) -> bool:
        return "log_loss" in self.figures

    def class_columns(self) -> Columns:
        """Each class's metrics, support and bounds."""
        columns = {**self.classes, "support": self.support}
        for name, bounds in self.intervals.classes.items() if self.intervals else ():
            columns |= {f"{name}_low": bounds.low, f"{name}_high": bounds.high}
        return columns

    def class_rows(self) -> list[dict[str, Any]]:
        """The same as rows, for those classes that have a name."""
        return records(self.class_columns())[: len(self.names)]

    def average_row(self, average: str) -> dict[str, Any]:
        row: dict[str, Any] = {**self.averages[average], "support": _total(self.support)}
        for name, bounds in self.intervals.averages[average].items() if self.intervals else ():
            row |= {f"{name}_low": bounds.low, f"{name}_high": bounds.high}
        return row

    def summary_rows(self) -> list[tuple[str, dict[str, Any]]]:
        """The rows under the classes, with scikit-learn's headings."""
        rows = [(f"{average} avg", self.average_row(average)) for average in self.averages]
        if self.shows_accuracy:
            kept = {
                key: value for key, value in rows[0][1].items() if key.startswith(("f1", "sup"))
            }
            rows[0] = "accuracy", kept
        return rows

    def overall(self) -> dict[str, Any]:
        figures: dict[str, Any] = {"accuracy": self.accuracy}
        if self.intervals:
            figures["accuracy_low"], figures["accuracy_high"] = self.intervals.accuracy[1:]
            figures["confidence"] = self.intervals.confidence
        if self.is_estimate:
            figures["estimate"] = True
        if self.zone is not None:
            figures["tz"] = self.zone
        if self.threshold is not None:
            figures["threshold"] = self.threshold
        for name, value in self.figures.items():
            figures[name] = value
            if bounds := (self.figure_bounds or {}).get(name):
                figures[f"{name}_low"], figures[f"{name}_high"] = bounds[1:]
        return figures

    def most_confused(self, n: int) -> Columns:
        assert self.confusion is not None
        worst = self.confusion.worst(n)
        true, pred = (objects(self.name(place) for place in axis) for axis in worst[1:3])
        return {"true": true, "predicted": pred, "count": worst.amounts}

    def worst_classes(self, n: int) -> Array:
        """The places of the `n` classes with the lowest F1, in label order."""
        f1 = np.where(self.support > 0, self.classes["f1"], np.inf)[: len(self.names)]
        return np.sort(np.lexsort((-self.support[: len(f1)], f1))[:n])

    def focus(self, n: int) -> Array:
        """Up to `n` classes for a matrix: the worst, each with the one it is most taken for."""
        assert self.confusion is not None
        size, true, pred, amounts = self.confusion
        if size <= n:
            return np.arange(size)
        worst = self.worst_classes(n)
        chosen: dict[int, None] = {}
        for place in worst[np.argsort(self.classes["f1"][worst], kind="stable")].tolist():
            mistakes = (true == place) & (pred != place) & (pred < size)
            rival = pred[mistakes][amounts[mistakes].argmax()] if mistakes.any() else place
            chosen |= dict.fromkeys((place, int(rival)))
        return np.array(list(chosen)[:n])

    def matrix(self, places: Array) -> tuple[Array, Array]:
        """The counts among some classes, and each as a share of its true class's rows."""
        assert self.confusion is not None
        counts = self.confusion.among(places).dense()
        return counts, divide(counts, self.support[places, None], 0)

    def name(self, place: int) -> str:
        return self.names[place] if place < len(self.names) else str(self.labels[place])


def _total(amounts: Array) -> float:
    """The supports of sets can add up to more than 64 bits hold."""
    rough = amounts.sum(dtype=float)
    return (amounts.sum() if rough < 2**63 else rough).item()  # type: ignore[no-any-return]


def records(columns: Columns) -> list[dict[str, Any]]:
    """Columns as rows of Python values. Times become ISO 8601 text."""
    values = [
        _iso(column) if column.dtype.kind == "M" else column.tolist() for column in columns.values()
    ]
    return [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]


def _iso(times: Array) -> list[str]:
    unit: Any = next(u for u in ("D", "s", "us") if (times.astype(f"M8[{u}]") == times).all())
    return np.datetime_as_string(times, unit, "naive" if unit == "D" else "UTC").tolist()  # type: ignore[no-any-return]
