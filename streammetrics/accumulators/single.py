"""One true and one predicted label per row."""

from collections.abc import Iterable
from typing import Any, ClassVar, Literal, Self

import numpy as np

from streammetrics.accumulators import uncertainty
from streammetrics.accumulators.events import MAX_LOG, Events
from streammetrics.accumulators.export import LabelAxes
from streammetrics.accumulators.rates import ClassRates, Labels, ZeroDivision, stand_in
from streammetrics.arrays import Array, Label, sum_by
from streammetrics.counting.keys import KeyIndex, count_known, count_plain
from streammetrics.counting.table import Cells
from streammetrics.errors import UndefinedMetricWarning, show, warn
from streammetrics.inputs.batch import choice
from streammetrics.inputs.column import DIRECT
from streammetrics.inputs.labels import INT64, checked
from streammetrics.metrics import agreement
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.intervals import Interval
from streammetrics.metrics.rates import Totals
from streammetrics.reports.report import Report

_SMALL_BATCH = 1 << 14


class Accumulator(Events, ClassRates, kind="Accumulator"):
    """Confusion counts, updated batch by batch.

    Labels are discovered as they come, unless `labels` or `num_classes` declares them. Rows whose
    truth is `ignore_index` are dropped. Rows with a missing value are refused, or dropped and
    counted if `missing` is "skip".

    >>> acc = Accumulator().update(["cat", "dog", "dog"], ["cat", "dog", "cat"])
    >>> acc.update_one("cat", "cat").accuracy()
    0.75
    >>> acc.labels, acc.recall().tolist()
    (['cat', 'dog'], [1.0, 0.5])
    """

    _inputs = ("y_true", "y_pred")
    _label_axes: ClassVar[LabelAxes] = {"counts": (1, 2)}
    _averages = (None, "binary", "micro", "macro", "weighted")

    def update(
        self, y_true: Any, y_pred: Any, *, sample_weight: Any = None, group: Any = None
    ) -> Self:
        """Count a batch. `y_pred` may be a matrix of scores, and `group` one key for all rows."""
        if type(y_true) is type(y_pred) is np.ndarray:
            with self._lock:
                if self._count_known(y_true, y_pred, sample_weight, group):
                    return self
        return self._update((y_true, y_pred), sample_weight, group)

    def _count_known(self, true: Array, pred: Array, weights: Any, group: Any) -> bool:
        """The short way, for a few integers that have all been seen before."""
        table, index, ignored = self._tables.get("counts"), self._labels.index, self._ignore
        if table is None or table.dense is None or index is None:
            return False
        if not (true.ndim == pred.ndim == 1 and len(true) == len(pred) <= _SMALL_BATCH):
            return False
        if true.dtype not in DIRECT or pred.dtype not in DIRECT:
            return False
        if self._labels.spelling is bool and not true.dtype == pred.dtype == bool:
            return False
        plain = weights is group is ignored is table.weights is None
        if plain and (lookup := index.lookup()) is not None:
            return count_plain(true, pred, lookup, table.dense)
        if ignored is not None and (type(ignored) is not int or ignored not in INT64):
            return False
        groups = weighted = None
        if group is not None:
            keys = self._groups.index
            if keys is None or self._groups.spelling is bool or not _like(group, true, DIRECT):
                return False
            groups = group, keys.store, keys.slots
        if weights is not None or table.weights is not None:
            if table.weights is None or not _like(weights, true, _FLOATS):
                return False
            weighted = weights, table.weights
        return count_known(
            true, pred, index.store, index.slots, ignored, table.dense, groups, weighted
        )

    def update_one(
        self, y_true: Any, y_pred: Any, *, sample_weight: Any = None, group: Any = None
    ) -> Self:
        """Count one event."""
        if sample_weight is None and group is None:
            log = self._log
            try:
                sort = self._pairs[y_true][y_pred]
            except (KeyError, TypeError):
                pass
            else:
                alike = type(y_true) is str or (type(y_true), type(y_pred)) == sort.types
                if alike and len(log) < MAX_LOG:
                    log.append(sort)
                    return self
        return self._log_one((y_true, y_pred), sample_weight, group)

    def _confusion(self) -> Confusion:
        with self._reading():
            cells, (place, size) = self._cells("counts", 3), self._class_places()
            grouped = len(self._groups) > 0
        true, pred, amounts = place[cells.coords[1]], place[cells.coords[2]], cells.amounts
        if grouped:
            pairs = KeyIndex(2, np.int32)
            amounts = sum_by(pairs.intern(true, pred), amounts, pairs.size)
            true, pred = pairs.keys.T
        return Confusion(size, true, pred, amounts)

    def _square(self) -> Array | None:
        """A view of the counts by true and predicted code, if they lie in memory like that."""
        table = self._tables.get("counts")
        if table is None or table.dense is None or min(table.shape[1:]) < len(self._labels):
            return None
        cube = table.dense if table.weights is None else table.weights.reshape(table.shape)
        square: Array = cube[0] if len(cube) == 1 else cube.sum(axis=0)
        return square

    def _totals(self) -> Totals:
        with self._reading():
            if (square := self._square()) is None:
                return self._confusion().totals()
            classes, actual = self._classes(), np.add.reduce(square, 1)
            hits, predicted = square.diagonal()[classes], np.add.reduce(square, 0)[classes]
            return Totals(hits, actual[classes], predicted, np.add.reduce(actual, keepdims=True))

    def _group_totals(self) -> tuple[Array, Array, Totals]:
        cells = self._cells("counts", 3)
        slots, true, pred = cells.coords
        pairs = KeyIndex(2, np.int32)
        actual, predicted = pairs.intern(slots, true), pairs.intern(slots, pred)
        totals = Confusion(pairs.size, actual, predicted, cells.amounts).totals()
        return pairs.keys[:, 0], pairs.keys[:, 1], totals

    def _correct(self, cells: Cells) -> Array:
        right: Array = cells.coords[1] == cells.coords[2]
        return right

    def confusion_matrix(
        self, labels: Labels = None, normalize: Literal["true", "pred", "all"] | None = None
    ) -> Array:
        """True classes in rows and predicted ones in columns, as counts or as shares."""
        choice("normalize", normalize, (None, "true", "pred", "all"))
        with self._reading():
            if labels is None and normalize is None and (square := self._square()) is not None:
                return square.take(self._classes(), 0).take(self._classes(), 1)
            return self._among(labels).dense(normalize)

    def _among(self, labels: Labels) -> Confusion:
        with self._reading():
            confusion = self._confusion()
            return confusion if labels is None else confusion.among(self._places(labels))

    def most_confused(self, n: int = 10) -> list[tuple[Any, Any, Any]]:
        """The `n` most common mistakes, as (true, predicted, count)."""
        if not isinstance(n, int | np.integer) or n < 0:
            raise ValueError(f"n must be a whole number of at least 0, not {show(n)}.")
        with self._reading():
            worst, classes = self._confusion().worst(n), self._classes()
            true, pred = (self._labels.values(classes[axis]) for axis in (worst.true, worst.pred))
        return list(zip(true, pred, worst.amounts.tolist(), strict=True))

    def accuracy(self) -> float:
        """The share of rows predicted correctly."""
        with self._reading():
            if (square := self._square()) is not None and (total := np.add.reduce(square, None)):
                return min(float(np.add.reduce(square.diagonal()) / total), 1.0)
            return float(agreement.accuracy(self._confusion()))

    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have true rows."""
        return float(agreement.balanced_accuracy(self._confusion()))

    def mcc(self) -> float:
        """Matthews' correlation between truth and prediction, from -1 to 1."""
        return float(agreement.mcc(self._confusion()))

    def cohen_kappa(self, weights: Literal["linear", "quadratic"] | None = None) -> float:
        """Agreement beyond chance. `weights` charges a mistake by its distance in `labels`."""
        choice("weights", weights, (None, "linear", "quadratic"))
        confusion = self._confusion()
        self._warn_if_unordered(weights)
        kappa = float(agreement.cohen_kappa(confusion, weights))
        if np.isnan(kappa) and len(confusion.true):
            warn("Kappa is undefined when all rows are of one class.", UndefinedMetricWarning)
        return kappa

    def _warn_if_unordered(self, weights: str | None) -> None:
        labels = self.labels
        if weights and self._labels.spelling is str and not self._labels.declared and labels[2:]:
            warn(
                f"Weighted kappa takes the classes in alphabetical order, {show(labels)}. Give "
                "their real order with labels=[...]."
            )

    def interval(
        self,
        metric: str,
        average: Literal["binary", "micro", "macro", "weighted"] | None = "macro",
        confidence: float = 0.95,
        seed: int = 0,
        **options: Any,
    ) -> Interval:
        """A confidence interval for the method named `metric`, which also gets `options`.

        With `average=None` a rate gives arrays in label order. Rows must be independent draws.
        """
        with self._reading():
            measure, confusion = self._measure(metric, average, options), self._unweighted()
        return uncertainty.interval(measure, confusion, confidence, seed)

    def _measure(self, metric: str, average: Any, options: dict[str, Any]) -> uncertainty.Measure:
        measure = uncertainty.Measure.of(metric, average, options, self._chosen)
        self._warn_if_unordered(measure.weights)
        return measure

    def _unweighted(self) -> Confusion:
        uncertainty.require_unweighted(self._cells("counts", 3))
        return self._confusion()

    def report(
        self,
        labels: Labels = None,
        target_names: Iterable[str] | None = None,
        digits: int = 2,
        zero_division: ZeroDivision = "warn",
        confidence: float | None = None,
    ) -> Report:
        """scikit-learn's classification report, with intervals if `confidence` is given."""
        listed: list[Label] | None = None if labels is None else checked(labels, "labels")
        with self._reading():
            summary = self._summary(listed, target_names, digits, zero_division)
            confusion = self._confusion() if confidence is None else self._unweighted()
            places = self._chosen(None, listed, 1)
        summary.confusion = confusion if isinstance(places, slice) else confusion.among(places)
        # The micro average is the accuracy only if the report leaves no class out.
        summary.shows_accuracy = bool((summary.confusion.pred < summary.confusion.size).all()) and (
            len(summary.confusion.true) == len(confusion.true)
        )
        if confidence is not None:
            fill = stand_in(zero_division)
            summary.intervals = uncertainty.for_report(confusion, places, fill, confidence)
        return Report(summary)

    def _repr_html_(self) -> str:
        return self.report(zero_division=0)._repr_html_()


_FLOATS = frozenset(np.dtype(code) for code in ("f4", "f8"))


def _like(array: Any, column: Array, dtypes: frozenset[Any]) -> bool:
    return type(array) is np.ndarray and array.shape == column.shape and array.dtype in dtypes
