"""The per-class metrics and the report, for kinds that know each class's hits and misses."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Literal

import numpy as np

from streammetrics.accumulators.kind import Kind
from streammetrics.arrays import Array, Label, objects, sum_by
from streammetrics.counting.table import Cells
from streammetrics.errors import UndefinedMetricWarning, show, warn
from streammetrics.inputs.batch import choice
from streammetrics.inputs.labels import checked, one
from streammetrics.metrics import rates
from streammetrics.metrics.rates import Totals
from streammetrics.reports.summary import METRICS, Columns, Summary

Average = Literal["binary", "micro", "macro", "weighted", "samples"] | None
ZeroDivision = Literal["warn"] | float
Labels = Iterable[Label] | None

_WHY_UNDEFINED = {
    "precision": "no predictions",
    "recall": "no true cases",
    "specificity": "no negative cases",
}


def stand_in(zero_division: Any) -> float:
    """The value of 0/0."""
    if isinstance(zero_division, str) and zero_division == "warn":
        return 0.0
    if isinstance(zero_division, int | float | np.number) and (
        zero_division in (0, 1) or math.isnan(zero_division)
    ):
        return float(zero_division)
    raise ValueError(f'zero_division must be "warn", 0, 1 or nan, not {show(zero_division)}.')


def require_beta(beta: Any) -> float:
    if not isinstance(beta, int | float | np.number) or not beta >= 0:
        raise ValueError(f"beta must be a number of at least 0, not {show(beta)}.")
    return float(beta)


class ClassRates(Kind):
    """Options common to the rates, with scikit-learn's meanings:

    - `average`: None for an array in label order, or "binary", "micro", "macro" or "weighted".
    - `labels`: the classes to include, in this order.
    - `pos_label`: the class that `average="binary"` reports.
    - `zero_division`: what 0/0 gives: 0, 1, NaN, or "warn" for 0 with a warning.
    """

    _averages: ClassVar[tuple[str | None, ...]]

    @abstractmethod
    def _totals(self) -> Totals:
        """In the order of `labels`."""

    @abstractmethod
    def _group_totals(self) -> tuple[Array, Array, Totals]:
        """The group slot and label code of each pair that occurs, and its totals."""

    @abstractmethod
    def _correct(self, cells: Cells) -> Array:
        """Which cells of the table "counts" hold correct rows."""

    def _group_accuracy(self) -> tuple[Array, Array, Array]:
        """Per slot: rows, their weight, and the weight of the correct ones."""
        cells, size = self._cells("counts", 4), len(self._groups) + 1
        right = cells.amounts * self._correct(cells)
        rows, weight, right = (
            sum_by(cells.coords[0], x, size) for x in (cells.rows, cells.amounts, right)
        )
        return rows, weight, right

    def _headline(self) -> dict[str, float]:
        totals = self._totals()
        macro = {name: self._rate_of(totals, name, "macro", 0) for name in METRICS}
        return {"accuracy": self.accuracy(), **macro}

    def _class_totals(self) -> tuple[list[Any], Totals]:
        with self._reading():
            return self.labels, self._totals()

    @abstractmethod
    def accuracy(self) -> float: ...

    def _sample_rate(self, name: str, labels: Labels, zero_division: Any, beta: float) -> float:
        raise NotImplementedError

    def _places(self, labels: Labels) -> Array:
        """Where each of `labels` stands in `self.labels`, or -1."""
        wanted = checked(labels, "labels")
        for label in wanted:
            if self._labels.spelling and isinstance(label, str) != (self._labels.spelling is str):
                raise ValueError(
                    f"labels has {show(label)}, but the classes are {show(self.labels)}."
                )
        place, size = self._class_places()
        places: Array = np.append(place, size)[self._labels.find(wanted)]
        places[places == size] = -1
        return places

    def _chosen(self, average: str | None, labels: Labels, pos_label: Label) -> Array | slice:
        """The places of the classes that these options select."""
        choice("average", average, self._averages)
        if average != "binary":
            if pos_label not in (None, 1):
                warn(f'pos_label={show(pos_label)} only applies to average="binary". Use labels=.')
            return slice(None) if labels is None else self._places(labels)
        classes = self.labels
        if len(classes) > 2:
            raise ValueError(
                f'average="binary" needs two classes, and there are {len(classes):,}. Use '
                'average="macro", "weighted", "micro" or None.'
            )
        positive = one(pos_label, "pos_label")
        if len(classes) == 2 and positive not in classes:
            raise ValueError(f"pos_label is {show(pos_label)}. It must be one of {show(classes)}.")
        return np.array([classes.index(positive) if positive in classes else -1])

    def _rate(
        self,
        name: str,
        average: str | None,
        labels: Labels,
        pos_label: Label,
        zero_division: Any,
        beta: float = 1.0,
    ) -> Any:
        with self._reading():
            totals = self._totals().select(self._chosen(average, labels, pos_label))
            if average == "samples":
                return self._sample_rate(name, labels, zero_division, beta)
            return self._rate_of(totals, name, average, zero_division, beta)

    def _rate_of(
        self, totals: Totals, name: str, average: str | None, zero_division: Any, beta: float = 1.0
    ) -> Any:
        fill = stand_in(zero_division)
        if not totals.total[0] and not self.n_samples:
            fill = math.nan
        elif zero_division == "warn":
            below = rates.fraction(name, totals, beta)[1]
            if not (below.any() if average == "micro" else below.all()) and len(below):
                warn_undefined(name, "classes")
        values = rates.rate(name, totals, "macro" if average == "binary" else average, fill, beta)
        return values if average is None else float(values)

    def precision(
        self,
        average: Average = None,
        labels: Labels = None,
        pos_label: Label = 1,
        zero_division: ZeroDivision = "warn",
    ) -> Any:
        """Of the rows predicted as a class, the share that belong to it."""
        return self._rate("precision", average, labels, pos_label, zero_division)

    def recall(
        self,
        average: Average = None,
        labels: Labels = None,
        pos_label: Label = 1,
        zero_division: ZeroDivision = "warn",
    ) -> Any:
        """Of the rows that belong to a class, the share predicted as it."""
        return self._rate("recall", average, labels, pos_label, zero_division)

    def f1(
        self,
        average: Average = None,
        labels: Labels = None,
        pos_label: Label = 1,
        zero_division: ZeroDivision = "warn",
    ) -> Any:
        """The harmonic mean of precision and recall."""
        return self._rate("f1", average, labels, pos_label, zero_division)

    def fbeta(
        self,
        beta: float,
        average: Average = None,
        labels: Labels = None,
        pos_label: Label = 1,
        zero_division: ZeroDivision = "warn",
    ) -> Any:
        """Like F1, with recall counting `beta` times as much as precision."""
        return self._rate("fbeta", average, labels, pos_label, zero_division, require_beta(beta))

    def jaccard(
        self,
        average: Average = None,
        labels: Labels = None,
        pos_label: Label = 1,
        zero_division: ZeroDivision = "warn",
    ) -> Any:
        """The intersection over the union of a class's true and predicted rows."""
        return self._rate("jaccard", average, labels, pos_label, zero_division)

    def specificity(
        self,
        average: Average = None,
        labels: Labels = None,
        pos_label: Label = 1,
        zero_division: ZeroDivision = "warn",
    ) -> Any:
        """Of the rows outside a class, the share not predicted as it."""
        return self._rate("specificity", average, labels, pos_label, zero_division)

    def _selected(self, labels: Labels) -> Totals:
        with self._reading():
            return self._totals().select(self._chosen(None, labels, 1))

    def support(self, labels: Labels = None) -> Array:
        """Per class, the rows that belong to it, or their weight."""
        return self._selected(labels).actual

    def true_positives(self, labels: Labels = None) -> Array:
        """Per class, the rows that belong to it and were predicted as it."""
        return self._selected(labels).hits

    def false_positives(self, labels: Labels = None) -> Array:
        """Per class, the rows of other classes that were predicted as it."""
        return self._selected(labels).extra

    def false_negatives(self, labels: Labels = None) -> Array:
        """Per class, the rows that belong to it and were not predicted as it."""
        return self._selected(labels).missed

    def true_negatives(self, labels: Labels = None) -> Array:
        """Per class, the rows of other classes that were not predicted as it."""
        return self._selected(labels).rejected

    def group_metrics(
        self,
        average: Literal["micro", "macro", "weighted"] | None = "macro",
        zero_division: float = 0.0,
    ) -> Columns:
        """One row per group, or per group and class if `average` is None, as a dict of columns.

        The figures are those of `groups[key]`. `pandas.DataFrame` takes the result as it is.
        """
        choice("average", average, ("micro", "macro", "weighted", None))
        return self._group_table(average, stand_in(zero_division), False)

    def _group_table(self, average: str | None, fill: float, with_rest: bool) -> Columns:
        """With `with_rest`, the rows that are in no group come last, under the key None."""
        with self._reading():
            slots, codes, totals = self._group_totals()
            rows, weight, right = self._group_accuracy()
            order, (class_place, size) = self._groups.order(), self._class_places()
            rest = [None] * bool(with_rest and rows[0])
            keys, names = objects([*self._groups.values(order), *rest]), objects(self.labels)
            group_place = np.concatenate([[len(order) if rest else -1], np.argsort(order)])[slots]
            order = np.append(order, -1) if rest else order
            listed_always = bool(self._labels.declared or self._width)
        (kept,) = ((group_place >= 0) & (class_place[codes] < size)).nonzero()
        kept = kept[np.lexsort((class_place[codes[kept]], group_place[kept]))]
        totals, group_place = totals.select(kept), group_place[kept]
        if average is None:
            per_class = {name: rates.rate(name, totals, None, fill) for name in METRICS}
            labels = names[class_place[codes[kept]]]
            return {
                "group": keys[group_place],
                "label": labels,
                **per_class,
                "support": totals.actual,
            }
        rows = rows[order + 1]
        unseen = len(names) - np.bincount(group_place, minlength=len(keys)) if listed_always else 0
        table: Columns = {"group": keys, "n_samples": rows}
        table["accuracy"] = rates.divide(right, weight, np.nan)[order + 1]
        for name in METRICS:
            means = _average_by(group_place, len(keys), name, totals, average, fill, unseen)
            table[name] = np.where(rows > 0, means, np.nan)
        return table

    def _summary(
        self, labels: Labels, target_names: Iterable[str] | None, digits: int, zero_division: Any
    ) -> Summary:
        """The part of a report that every such kind has. The caller holds the lock."""
        listed = self.labels if labels is None else checked(labels, "labels")
        totals = self._selected(None if labels is None else listed)
        classes = {name: self._rate_of(totals, name, None, zero_division) for name in METRICS}
        quiet = stand_in(zero_division)
        averages = {
            average: {name: self._rate_of(totals, name, average, quiet) for name in METRICS}
            for average in ("micro", "macro", "weighted")
        }
        summary = Summary(
            n_samples=self.n_samples,
            n_skipped=self.n_skipped,
            accuracy=self.accuracy(),
            labels=listed,
            names=_names(listed, target_names, labels is not None),
            classes=classes,
            support=totals.actual,
            averages=averages,
            digits=digits,
        )
        if len(self._groups):
            summary.tables["groups"] = self._group_table("macro", quiet, True)
        return summary


def warn_undefined(name: str, things: str) -> None:
    why = _WHY_UNDEFINED.get(name, "neither true cases nor predictions")
    message = f"Some {things} have {why}, so their {name} is 0/0 and counts as 0."
    warn(f"{message} Set zero_division to choose its value.", UndefinedMetricWarning)


def _names(labels: list[Any], target_names: Iterable[str] | None, chosen: bool) -> list[str]:
    if target_names is None:
        return list(map(str, labels))
    names = list(map(str, target_names))
    if len(names) != len(labels):
        message = f"There are {len(labels)} labels but {len(names)} target_names."
        if not chosen:
            raise ValueError(f"{message} Say which class each name stands for, with labels=.")
        warn(message)
    return names


def _average_by(
    groups: Array, size: int, name: str, totals: Totals, average: str, fill: float, unseen: Any
) -> Array:
    """`rates.rate` for every group at once. Each also has `unseen` classes with no rows."""
    above, below = rates.fraction(name, totals)
    if average == "micro":
        return rates.divide(sum_by(groups, above, size), sum_by(groups, below, size), fill)
    values = rates.divide(above, below, fill)
    counted = ~np.isnan(values)
    groups, values, support = groups[counted], values[counted], totals.actual[counted]
    sums, n_classes = sum_by(groups, values, size), np.bincount(groups, minlength=size)
    if not math.isnan(fill):
        sums, n_classes = sums + fill * unseen, n_classes + unseen
    plain = rates.divide(sums, n_classes, np.nan)
    if average == "macro":
        return plain
    mass = sum_by(groups, support, size)
    return np.where(mass > 0, rates.divide(sum_by(groups, values * support, size), mass, 0), plain)
