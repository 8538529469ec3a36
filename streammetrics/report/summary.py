"""The figures of one model's report. They are computed once, and every document is made of them.

A `Summary` and its parts are immutable. A builder that has more to add returns a new one.
"""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Literal, NamedTuple

import numpy as np

from streammetrics.arrays import Array, Columns, Label, objects
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.rates import divide
from streammetrics.report.document import Tree
from streammetrics.report.examples import SampledMistake
from streammetrics.report.verdict import Verdict
from streammetrics.stats.intervals import USUAL_CONFIDENCE, Interval

USUAL_RATES = ("precision", "recall", "f1")
IOU = "jaccard"  # A report has it only if asked.

# The rates that are plain shares, with the columns of details that hold their part and their whole.
SHARES = {
    "recall": ("hits", "actual"),
    "precision": ("hits", "predicted"),
    "specificity": ("true_negatives", "negatives"),
    "accuracy": ("right", "n_samples"),
}
IN_USE, BEST_F1 = "in use", "best F1"  # why a threshold is listed

Row = Tree  # one row of a table, by column


class RowFacts(NamedTuple):
    """Which rows were left out, and how the others were counted."""

    n_skipped: int
    n_unanswered: int | None  # rows with no prediction, if those count as wrong
    weighted: bool
    clustered: bool  # whether rows came with the IDs of their clusters


class TaskFacts(NamedTuple):
    """What the model predicts, and how its scores became predictions."""

    entities: str | None = None  # the tagging scheme, if the classes are types of entities
    is_estimate: bool = False  # whether all figures come from scores alone
    threshold: float | None = None  # from which on scores predict, if one was chosen
    set_threshold: float | None = None  # the threshold of label sets, whose scores were not kept
    logits: bool = False
    score_columns: int | None = None
    ranks_one_column: bool = False  # whether ROC AUC is of one column, though there are several
    label_thresholds: Mapping[str, float] | None = None  # if each label has its own
    prices: str = ""  # those of --cost, in words
    cheapest_threshold: float | None = None  # infinite if it is cheapest to predict no positives

    @property
    def averages_rankings(self) -> bool:
        """Whether ROC AUC and average precision are means over classes."""
        return (self.score_columns or 1) > 1 and not self.ranks_one_column


class ClassFigures(NamedTuple):
    """The rates of each class, and their averages. A class is known by its place in `labels`."""

    labels: list[Label]
    names: list[str]  # One for each label, except in a report that version 1 pickled.
    rates: Columns  # an array for each of USUAL_RATES, and perhaps for IOU
    support: Array
    averages: Mapping[str, Mapping[str, float]]
    fill: float  # what a rate of 0/0 counts as
    details: Columns | None  # hits and predicted; of a score matrix, its ranking metrics too
    positive: int | None = None  # the place of the class to lead with, if there are two
    shows_accuracy: bool = False  # in place of the micro average, which then equals it

    def name(self, place: int) -> str:
        return self.names[place] if place < len(self.names) else str(self.labels[place])

    def worst(self, n: int) -> Array:
        """Return the places of the `n` classes with the lowest F1, in label order."""
        f1 = np.where(self.support > 0, self.rates["f1"], np.inf)[: len(self.names)]
        return np.sort(np.lexsort((-self.support[: len(f1)], f1))[:n])

    def total_support(self) -> float:
        """The supports of label sets can add up to more than 64 bits hold."""
        rough = self.support.sum(dtype=float)
        total: float = (self.support.sum() if rough < 2**63 else rough).item()
        return total


class Intervals(NamedTuple):
    """The confidence intervals of a report's rates."""

    confidence: float
    accuracy: Interval[float]
    classes: dict[str, Interval[Array]]
    averages: dict[str, dict[str, Interval[float]]]


class Curve(NamedTuple):
    """The points of one line in a chart."""

    name: str
    x: Array
    y: Array
    thresholds: Array | None = None  # of each point; NaN where no threshold gives that point


class ScoreFigures(NamedTuple):
    """What scores show beyond the labels that they predict. It is empty if there are none."""

    curves: Mapping[str, list[Curve]] = MappingProxyType({})  # roc, precision_recall, calibration
    calibration: Columns | None = None  # predicted, observed and count
    thresholds: Columns | None = None  # threshold, hits, predicted, actual and why
    binned: bool = False  # whether the counts at those thresholds are only approximate
    # How many independent cases each bin of `calibration` is worth, and last all bins together.
    calibration_cases: Array | None = None
    points: Columns | None = None  # the operating points that were asked for


class Breakdown(NamedTuple):
    """The figures of each group, or of each step of time."""

    table: Columns
    details: Columns | None  # the counts and bounds of SHARES, which only the page shows
    zone: str | None = None  # the time zone of the steps' dates, if they are local
    step: float | None = None  # the usual length of a step, in seconds


class SliceFigures(NamedTuple):
    """The figures of each column's values, and the results of the tests that were possible."""

    by_value: Columns
    weak: Columns | None
    gaps: Columns | None
    mistakes: Columns | None = None  # each weak slice's extra misses and false_alarms
    mixed: Columns | None = None  # as `weak`, for those that only their mix of classes lowers


class AuditFacts(NamedTuple):
    """What the figures of an audit rest on, and what would improve them."""

    n_labelled: int
    n_judged: int
    unknown: str  # why some figures are NaN, if any are
    to_label: Columns  # predicted, n_samples, n_labelled and label_next, the most useful first


class Annotations(NamedTuple):
    """What a command adds to a report."""

    about: Mapping[str, str] = MappingProxyType({})  # such as {"Source": "a.csv"}
    n_filtered: int | None = None  # rows that --where left out, if that is known
    verdict: Verdict | None = None  # of a gate, or the changes from a baseline
    shows_matrix: bool = False
    most_confused: Columns | None = None


class Summary(NamedTuple):
    """The figures of one model."""

    n_samples: int
    accuracy: float
    digits: int
    rows: RowFacts
    task: TaskFacts
    classes: ClassFigures
    confusion: Confusion | None = None
    intervals: Intervals | None = None
    figures: Mapping[str, float] = MappingProxyType({})  # those that only some kinds have
    figure_bounds: Mapping[str, Interval[float]] = MappingProxyType({})
    scores: ScoreFigures = ScoreFigures()
    groups: Breakdown | None = None
    slices: SliceFigures | None = None
    timeline: Breakdown | None = None
    annotations: Annotations = Annotations()
    audit: AuditFacts | None = None
    mistakes: Sequence[SampledMistake] = ()  # those that have examples, the most common first

    @property
    def average(self) -> str:
        """The average that leads, and that the tables by group and by time hold."""
        return "micro" if self.task.entities else "macro"

    @property
    def confidence(self) -> float:
        """The level of the bounds in details, which a report has even if none was asked for."""
        return self.intervals.confidence if self.intervals else USUAL_CONFIDENCE

    @property
    def is_multilabel(self) -> bool:
        return "exact_match" in self.figures

    @property
    def has_scores(self) -> bool:
        return "log_loss" in self.figures

    @property
    def zone(self) -> str | None:
        return self.timeline.zone if self.timeline else None

    @property
    def weak_slices(self) -> Columns | None:
        """The slices that are worse than the other rows, or None if there was no search."""
        return self.slices.weak if self.slices else None

    @property
    def tables(self) -> dict[str, Columns]:
        """The tables that follow the classes, in their order and under their keys in JSON."""
        tables = {
            "to_label": self.audit.to_label if self.audit else None,
            "operating_points": self.scores.points,
            "groups": self.groups.table if self.groups else None,
            "weak_slices": self.weak_slices,
            "gaps": self.slices.gaps if self.slices else None,
            "slices": self.slices.by_value if self.slices else None,
            "timeline": self.timeline.table if self.timeline else None,
            "most_confused": self.annotations.most_confused,
        }
        return {name: columns for name, columns in tables.items() if columns is not None}

    def class_columns(self) -> Columns:
        """Return each class's rates, support and bounds."""
        columns = {**self.classes.rates, "support": self.classes.support}
        for name, bounds in self.intervals.classes.items() if self.intervals else ():
            columns |= {f"{name}_low": bounds.low, f"{name}_high": bounds.high}
        return columns

    def class_rows(self) -> list[Row]:
        """Return the same as rows, for those classes that have a name."""
        return records(self.class_columns())[: len(self.classes.names)]

    def average_row(self, average: str) -> dict[str, float]:
        row = {**self.classes.averages[average], "support": self.classes.total_support()}
        for name, bounds in self.intervals.averages[average].items() if self.intervals else ():
            row |= {f"{name}_low": bounds.low, f"{name}_high": bounds.high}
        return row

    def summary_rows(self) -> list[tuple[str, dict[str, float]]]:
        """Return the rows under the classes, with scikit-learn's headings."""
        rows = [(f"{average} avg", self.average_row(average)) for average in self.classes.averages]
        if self.classes.shows_accuracy:
            micro = rows[0][1]
            rows[0] = "accuracy", {x: micro[x] for x in micro if x.startswith(("f1", "support"))}
        return rows

    def overall(self) -> Row:
        """Return the figures of all rows, under their keys in JSON."""
        figures: Row = {"accuracy": self.accuracy}
        if self.intervals:
            figures["accuracy_low"], figures["accuracy_high"] = self.intervals.accuracy[1:]
            figures["confidence"] = self.intervals.confidence
        if self.audit:
            figures |= {"n_labelled": self.audit.n_labelled, "n_judged": self.audit.n_judged}
            figures |= {"reason": self.audit.unknown} if self.audit.unknown else {}
        if self.task.is_estimate:
            figures["estimate"] = True
        if self.zone is not None:
            figures["tz"] = self.zone
        if self.task.threshold is not None:
            figures["threshold"] = self.task.threshold
        for label, threshold in (self.task.label_thresholds or {}).items():
            figures[f"threshold:{label}"] = threshold
        if self.task.cheapest_threshold is not None:
            figures["cheapest_threshold"] = self.task.cheapest_threshold
        for name, value in self.figures.items():
            figures[name] = value
            if bounds := self.figure_bounds.get(name):
                figures[f"{name}_low"], figures[f"{name}_high"] = bounds[1:]
        return figures

    def bounds_by_figure(self) -> dict[str, Interval[float] | Interval[Array]]:
        """Return every interval, under the words that name its figure."""
        if (found := self.intervals) is None:
            return {}
        return {
            "accuracy": found.accuracy,
            **{f"the {name} of some classes": x for name, x in found.classes.items()},
            **{f"{by} {name}": x for by, row in found.averages.items() for name, x in row.items()},
            **{name.replace("_", " "): x for name, x in self.figure_bounds.items()},
        }

    def most_confused(self, n: int) -> Columns:
        assert self.confusion is not None
        worst = self.confusion.worst(n)
        true, pred = (objects(map(self.classes.name, axis)) for axis in worst[1:3])
        return {"true": true, "predicted": pred, "count": worst.amounts}

    def examples_by_place(self) -> dict[tuple[int, int], list[str]]:
        """Return the examples of each cell of the confusion matrix that has any."""
        places: dict[Label | None, int] = {x: n for n, x in enumerate(self.classes.labels)}
        return {
            (places[x.true], places[x.predicted]): x.examples
            for x in self.mistakes
            if x.true in places and x.predicted in places
        }

    def focus(self, n: int) -> Array:
        """Choose up to `n` classes for a matrix: the worst, and what each is most taken for."""
        assert self.confusion is not None
        size, true, pred, amounts = self.confusion
        if size <= n:
            return np.arange(size)
        worst = self.classes.worst(n)
        chosen: dict[int, None] = {}
        for place in worst[np.argsort(self.classes.rates["f1"][worst], kind="stable")].tolist():
            mistakes = (true == place) & (pred != place) & (pred < size)
            taken_for = pred[mistakes][amounts[mistakes].argmax()] if mistakes.any() else place
            chosen |= dict.fromkeys((place, int(taken_for)))
        return np.array(list(chosen)[:n])

    def matrix(self, places: Array) -> tuple[Array, Array]:
        """Return the counts among some classes, and each as a share of its true class's rows."""
        assert self.confusion is not None
        counts = self.confusion.among(places).dense()
        return counts, divide(counts, self.classes.support[places, None], 0)


def partial_steps(n_samples: Array) -> Array:
    """Mark the first and the last step of a timeline, if they have under half the usual rows."""
    is_partial = np.zeros(len(n_samples), bool)
    if len(n_samples) > 2:
        is_partial[[0, -1]] = n_samples[[0, -1]] < np.median(n_samples) / 2
    return is_partial


def records(columns: Columns) -> list[Row]:
    """Return columns as rows of Python values. Times become ISO 8601 text."""
    values = [
        _iso(column) if column.dtype.kind == "M" else column.tolist() for column in columns.values()
    ]
    return [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]


def _iso(times: Array) -> list[str]:
    times = in_coarsest_unit(times, ("D", "s", "us"))
    zone: Literal["naive", "UTC"] = "naive" if times.dtype == "M8[D]" else "UTC"
    texts: list[str] = np.datetime_as_string(times, timezone=zone).tolist()
    return texts


def in_coarsest_unit(times: Array, units: tuple[str, ...]) -> Array:
    """Return the times in the first of NumPy's `units` that holds them all exactly."""
    return next(x for unit in units if ((x := times.astype(f"M8[{unit}]")) == times).all())
