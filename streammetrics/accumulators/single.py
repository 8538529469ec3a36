"""One true and one predicted label per row."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np

from streammetrics.accumulators import shortcuts
from streammetrics.accumulators.base import declared
from streammetrics.accumulators.glossary import documented
from streammetrics.accumulators.rates import ClassRates
from streammetrics.accumulators.shortcuts import count_seen
from streammetrics.accumulators.signatures import Floats
from streammetrics.advice import LABELS, USE_MULTILABEL
from streammetrics.arrays import Array, Label
from streammetrics.core.counts import Counts
from streammetrics.core.events import MAX_LOG
from streammetrics.core.kind import (
    Additions,
    Axis,
    Feature,
    Input,
    Kind,
    Mistakes,
    Role,
    Rows,
    Shortcut,
    Values,
)
from streammetrics.core.mistakes import confused
from streammetrics.core.running import Running
from streammetrics.errors import RowError, UndefinedMetricWarning, renumbered, show, warn
from streammetrics.inputs.batch import Part, choice
from streammetrics.inputs.column import Column
from streammetrics.inputs.dynamo import is_tracing
from streammetrics.inputs.labels import Coded, one
from streammetrics.inputs.tensors import viewed
from streammetrics.kernels.tally import tally
from streammetrics.metrics import agreement, classes, live, totals
from streammetrics.metrics.classes import Labels, ZeroDivision
from streammetrics.report.builders import summaries
from streammetrics.report.report import Report

TRUE_LABEL = Input("y_true", Role.TRUTH, Values.LABELS)


@dataclass(frozen=True, eq=False)
class LabelKind(Kind):
    """A true and a predicted label. A prediction may be a row of scores, whose best one wins."""

    inputs: ClassVar[tuple[Input, ...]] = (
        TRUE_LABEL,
        Input("y_pred", Role.PREDICTION, Values.LABELS),
    )
    tables: ClassVar[dict[str, tuple[Axis, ...]]] = {
        "counts": ("label", "label"),
        # The last axis has a bit for each missing prediction, in whose place the truth stands.
        "unanswered": ("label", "label", range(1, 2)),
    }
    shortcuts: ClassVar[tuple[Shortcut, ...]] = shortcuts.IN_ORDER

    offers = frozenset({Feature.CLASSES, Feature.NEGATIVES, Feature.MATRIX})

    ignore_index: Label | None = None

    def named_labels(self) -> list[Label]:
        return [] if self.ignore_index is None else [self.ignore_index]

    def non_class(self) -> Label | None:
        return self.ignore_index

    def ignored(self, truth: Part) -> Array | None:
        assert isinstance(truth, Coded)
        return None if self.ignore_index is None else truth.equals(self.ignore_index)

    def takes_scores(self, counts: Counts[Kind], values: tuple[object, ...]) -> bool:
        return True

    def shape(self, counts: Counts[Kind], of: Input, column: Column) -> Column:
        column = column.as_matrix()
        if column.width is None:
            return column
        if of.role is Role.TRUTH:
            column.labels()  # which refuses a matrix, and says what to do
        if not column.is_float():
            raise ValueError(
                f"{of.name} is a matrix of integers. Pass one label per row, float scores with a "
                f"column per class or, for indicators, {USE_MULTILABEL}. Beside one true "
                "label per row, give the argmax of each one-hot row."
            )
        if column.width != ((n_labels := len(self.labels or ())) or column.width or 1):
            raise ValueError(
                f"{of.name} has {column.width} columns of scores, but there are "
                f"{n_labels or 'more'} labels. Give one column per label, in that order."
            )
        return column

    def read(self, of: Input, column: Column) -> Coded:
        if column.width is not None:
            return column.winners()._replace(values=self.declared_labels, n_scores=column.width)
        labels = column.labels()
        if self.missing == "wrong" and self.declared and of.role is Role.PREDICTION:
            # An answer that is none of the declared labels is as good as no answer.
            return labels._replace(absent=x if (x := self.declared.lacks(labels)).any() else None)
        return labels

    def cells(self, rows: Rows) -> Additions:
        is_text = any(isinstance(value, str) for value in (rows.parts[0].values or ())[:64])
        for part in rows.parts if is_text and self.labels is None else ():
            if part.n_scores:
                raise ValueError(
                    f"{part.name} holds scores, and y_true holds text. Say which label each "
                    f"column stands for, with {LABELS}."
                )
        if self.missing == "wrong" and (gaps := _gaps(rows)).any():
            return self._with_gaps(rows, gaps)
        return self._answered(rows)

    def mistakes(self, rows: Rows) -> Mistakes:
        ignored = self.ignored(rows.parts[0])
        return confused(*rows.parts, among=None if ignored is None else ~ignored)

    def _with_gaps(self, rows: Rows, gaps: Array) -> Additions:
        if len(whole := np.flatnonzero(gaps == 0)):
            with renumbered(whole):
                yield from self._answered(rows.take(whole))
        ignored = self.ignored(rows.parts[0])
        rest = np.flatnonzero(gaps if ignored is None else gaps * ~ignored)
        rows, gaps = rows.take(rest), gaps[rest]
        with renumbered(rest):
            shortcuts.refuse_strays(rows)
            codes = [rows.codes(rows.parts[0])]
            for model, part in enumerate(rows.parts[1:]):
                codes.append(codes[0].copy())
                with renumbered(given := np.flatnonzero(~gaps >> model & 1)):
                    codes[-1][given] = rows.codes(part.take(given))
            yield "unanswered", rows.at(rows.slots(), *codes, gaps)

    def _answered(self, rows: Rows) -> Additions:
        group = [] if rows.group is None else [rows.group]
        codes = [part.codes for part in (*rows.parts, *group)]
        is_plain = rows.counts is None and all(key.absent is None for key in group)
        if (
            is_plain
            and rows.size >= shortcuts.TALLY_FROM
            and (summed := tally(codes, rows.weights))
        ):
            marks = rows.into.labels.mark(), rows.into.groups.mark()
            try:
                return shortcuts.placed(shortcuts.as_rows(rows, summed))
            except RowError:  # it numbers a cell, so the rows go one by one to find theirs
                rows.into.labels.restore(marks[0])
                rows.into.groups.restore(marks[1])
        return shortcuts.placed(rows)


def _gaps(rows: Rows) -> Array:
    """For each row, a bit for each prediction that is missing."""
    gaps = np.zeros(rows.size, np.int8)
    for model, part in enumerate(rows.parts[1:]):
        gaps |= 0 if part.absent is None else part.absent * np.int8(1 << model)
    return gaps


def label_options(
    labels: Labels, num_classes: int | None, ignore_index: Label | None, missing: str
) -> tuple[Sequence[Label] | None, str, Label | None]:
    """The options of `Accumulator`, checked, as the fields of its kind."""
    if num_classes is not None:
        if labels is not None:
            raise ValueError("Give labels or num_classes, not both.")
        if isinstance(num_classes, bool) or not isinstance(num_classes, int | np.integer):
            raise ValueError(f"num_classes must be an integer, not {show(num_classes)}.")
        labels = range(num_classes)
    ignored = None if ignore_index is None else one(ignore_index, "ignore_index")
    return declared(labels), missing, ignored


@documented
class Accumulator(ClassRates, kind="Accumulator"):
    """Metrics of a classifier with one true and one predicted label per row.

    Call `update` with each batch, and read any metric at any time. Only the counts of a confusion
    matrix are kept, so memory does not grow with the rows. Any split of the rows gives the same
    counts, so the accumulators of several workers can be added up with `merge`.

    Parameters
    ----------
    {label_options}

    See Also
    --------
    ScoreAccumulator : For probabilities or logits: ROC AUC, log loss and calibration.
    MultilabelAccumulator : For any number of labels per row.

    Examples
    --------
    >>> from streammetrics import Accumulator
    >>> acc = Accumulator()
    >>> for true, pred in [(["cat", "dog"], ["cat", "dog"]), (["dog", "cat"], ["cat", "cat"])]:
    ...     _ = acc.update(true, pred)
    >>> acc.accuracy()
    0.75
    >>> acc.labels, acc.recall().tolist()
    (['cat', 'dog'], [1.0, 0.5])
    """

    def __init__(
        self,
        labels: Iterable[Label] | None = None,
        *,
        num_classes: int | None = None,
        ignore_index: Label | None = None,
        missing: str = "raise",
    ) -> None:
        super().__init__(LabelKind(*label_options(labels, num_classes, ignore_index, missing)))

    @property
    def threshold(self) -> float:
        """The threshold that `ScoreAccumulator.at_threshold` applied to all of these rows.

        Other counts lack this attribute, as do a sum of two thresholds' counts and a loaded state.
        """
        if (found := self._sink.provenance().common_threshold()) is None:
            raise AttributeError("Only counts from at_threshold, at one value, have a threshold.")
        return found

    def update(
        self,
        y_true: Any,
        y_pred: Any,
        *,
        sample_weight: Any = None,
        group: Any = None,
        count: Any = None,
        cluster: Any = None,
        example: Any = None,
        class_axis: int | None = None,
        flatten: bool = False,
    ) -> Self:
        """Count a batch of rows.

        Rows are paired by position. The inputs are neither changed nor kept.

        Parameters
        ----------
        {y_true}
        {y_pred}
        {row_options}
        {example}
        {class_axis}
        {flatten}

        {returns_updated}

        Examples
        --------
        >>> from streammetrics import Accumulator
        >>> Accumulator().update(["cat", "dog"], ["cat", "cat"]).accuracy()
        0.5

        Predictions may be scores, with a column for each label:

        >>> Accumulator(["cat", "dog"]).update(["cat", "dog"], [[0.9, 0.1], [0.3, 0.7]]).accuracy()
        1.0
        """
        recorder = self._sink
        if count is cluster is example is None and not flatten and not is_tracing():
            # The first fast path, before any column is made: that would take longer than it does.
            true, pred = y_true, y_pred
            if type(true) is not np.ndarray:
                true, pred = viewed(true), viewed(pred)
            if type(true) is type(pred) is np.ndarray and (
                class_axis is None or (pred.ndim == 2 and class_axis in (1, -1))
            ):
                with recorder.lock:
                    recorder.log.running = None
                    if count_seen(recorder.counts, true, pred, sample_weight, group):
                        return self
        recorder.update(
            (y_true, y_pred), sample_weight, group, count, cluster, example, class_axis, flatten
        )
        return self

    def update_one(
        self,
        y_true: Any,
        y_pred: Any,
        *,
        sample_weight: Any = None,
        group: Any = None,
        cluster: Any = None,
        example: Any = None,
    ) -> Self:
        """Count one event. For a single row, this is much faster than `update`.

        Parameters
        ----------
        y_true : int, bool or str
            The true label.
        y_pred : int, bool, str or array-like
            The predicted label, or a score for each label.
        {one_event}
        {event_example}

        {returns_updated}

        Examples
        --------
        >>> from streammetrics import Accumulator
        >>> Accumulator().update_one("cat", "cat").update_one("dog", "cat").accuracy()
        0.5
        """
        if sample_weight is None and group is None and cluster is None and example is None:
            log = self._sink.log
            try:  # what `feed_one` does with a known event, inlined: a call would double the time
                event = log.pairs[y_true][y_pred]
            except (KeyError, TypeError):
                if type(y_true) is type(y_pred) is log.open_type and len(log.events) < MAX_LOG:
                    log.admit(y_true, y_pred)
                    return self
            else:
                alike = type(y_true) is str or (type(y_true), type(y_pred)) == event.types
                if alike and len(events := log.events) < MAX_LOG:
                    events.append(event)
                    return self
        self._sink.feed_one((y_true, y_pred), sample_weight, group, cluster, example)
        return self

    def _start(self) -> Running | None:
        return live.start(self._sink.counts)

    def _rate(
        self,
        name: str,
        average: str | None,
        labels: Labels,
        pos_label: Label,
        zero_division: ZeroDivision,
        beta: float = 1.0,
    ) -> Floats | float:
        recorder, found = self._sink, None
        with recorder.lock:
            is_usual = average == "macro" and labels is None and pos_label == 1
            is_usual = is_usual and zero_division in (0, "warn")
            if not recorder.log.events:  # as between batches, so the counts are all there is
                if is_usual and name == "f1" and (value := live.macro_f1(recorder.counts)):
                    return value
            elif (running := recorder.running(self._start)) is not None:
                if is_usual and (value := live.macro(running, name)):
                    return value
                found = live.classes_and_totals(running)[1]
            rate: Floats | float = classes.rate(
                recorder.counts, name, average, labels, pos_label, zero_division, beta, found
            )
        return rate

    def _named(self, names: Sequence[str]) -> dict[str, float]:
        with self._sink.lock:
            running = self._sink.running(self._start)
            return (running and live.named(running, names)) or super()._named(names)

    def accuracy(self) -> float:
        """Return the share of rows that were predicted correctly.

        If some classes are much rarer than others, prefer `balanced_accuracy` or macro `f1`.

        Returns
        -------
        float
            The correct rows divided by all rows, each with its weight. With no rows it is NaN.

        Examples
        --------
        {pets}
        >>> round(acc.accuracy(), 2)
        0.67
        """
        log = self._sink.log
        if (running := log.running) is not None:
            # One event after the last read. The score is replaced whole, so this needs no lock.
            seen, right, total = running.score
            events = log.events
            if len(events) == seen + 1:
                try:
                    true, pred = events[seen].values
                except (IndexError, ValueError):  # another thread has begun to count the log
                    return self._sink.read(totals.accuracy)
                if log.running is running:
                    right, total = right + 1 if true == pred else right, total + 1
                    running.score = seen + 1, right, total
                    return right / total
        with self._sink.lock:
            running = self._sink.running(self._start)
            return self._sink.read(totals.accuracy) if running is None else live.accuracy(running)

    def confusion_matrix(
        self, labels: Labels = None, normalize: Literal["true", "pred", "all"] | None = None
    ) -> Array:
        """Return how often each true class was predicted as each class.

        Parameters
        ----------
        {labels}
        normalize : {None, "true", "pred", "all"}
            None gives counts. "true" divides each row of the matrix by its sum, "pred" does so for
            each column, and "all" divides by the sum of the whole matrix.

        Returns
        -------
        numpy.ndarray of shape (n_classes, n_classes)
            The true classes are in rows, and the predicted classes in columns. A matrix of over
            16,384 classes is refused: pass `labels`, or use `most_confused`.

        Examples
        --------
        {pets}
        >>> acc.confusion_matrix().tolist()
        [[2, 0], [2, 2]]
        >>> acc.confusion_matrix(normalize="true").tolist()
        [[1.0, 0.0], [0.5, 0.5]]
        """
        choice("normalize", normalize, (None, "true", "pred", "all"))

        def matrix(counts: Counts[LabelKind]) -> Array:
            if (
                labels is None
                and normalize is None
                and (square := totals.square(counts)) is not None
            ):
                return square.take(codes := counts.class_codes(), 0).take(codes, 1)
            return classes.among(counts, labels).dense(normalize)

        return self._sink.read(matrix)

    def most_confused(self, n: int = 10) -> list[tuple[Any, Any, float]]:
        """Return the most common mistakes.

        Parameters
        ----------
        n : int
            The largest number of mistakes to return.

        Returns
        -------
        list of tuple
            For each mistake, the true label, the predicted label and the number of rows (or the
            sum of their weights). The most common mistake comes first.

        Examples
        --------
        {pets}
        >>> acc.most_confused()
        [('dog', 'cat', 2)]
        """
        if not isinstance(n, int | np.integer) or n < 0:
            raise ValueError(f"n must be a whole number of at least 0, not {show(n)}.")

        def mistakes(counts: Counts[LabelKind]) -> list[tuple[Label, Label, float]]:
            worst, codes = totals.confusion(counts).worst(n), counts.class_codes()
            true, pred = (counts.labels.values(codes[axis]) for axis in (worst.true, worst.pred))
            return list(zip(true, pred, worst.amounts.tolist(), strict=True))

        return self._sink.read(mistakes)

    def balanced_accuracy(self) -> float:
        """Return the mean recall of the classes that have true rows.

        Each class counts alike, so a model that ignores a rare class scores badly.

        Returns
        -------
        float
            A value from 0 to 1. With no rows it is NaN.

        Examples
        --------
        {pets}
        >>> acc.balanced_accuracy()
        0.75
        """
        return float(agreement.balanced_accuracy(self._sink.read(totals.confusion)))

    def mcc(self) -> float:
        """Return the Matthews correlation coefficient of truth and prediction.

        For n rows of which c are correct, where class k has t_k true rows and p_k predictions::

            MCC = (c n - sum(t_k p_k)) / sqrt((n^2 - sum(t_k^2)) (n^2 - sum(p_k^2)))

        Returns
        -------
        float
            A value from -1 to 1, where 1 is perfect and 0 is no better than chance. It is 0 if all
            truths, or all predictions, are of one class. With no rows it is NaN.

        Examples
        --------
        {pets}
        >>> acc.mcc()
        0.5
        """
        return float(agreement.mcc(self._sink.read(totals.confusion)))

    def cohen_kappa(self, weights: Literal["linear", "quadratic"] | None = None) -> float:
        """Return Cohen's kappa, the agreement of truth and prediction beyond chance.

        Chance means that the two are independent, and keep their shares of each class::

            kappa = 1 - errors / errors expected by chance

        Parameters
        ----------
        weights : {None, "linear", "quadratic"}
            For ordered classes such as ratings. A mistake then costs the distance between its two
            classes in `labels`, or the square of that distance. With more than two classes of
            text, the order must have been declared with `labels`.

        Returns
        -------
        float
            A value from -1 to 1, where 1 is perfect and 0 is chance. It is NaN with no rows, and
            NaN with a warning if all truths and predictions are of one class.

        Examples
        --------
        {pets}
        >>> round(acc.cohen_kappa(), 2)
        0.4
        """
        choice("weights", weights, (None, "linear", "quadratic"))
        self._sink.read(classes.require_ordered, weights)
        confusion = self._sink.read(totals.confusion)
        kappa = float(agreement.cohen_kappa(confusion, weights))
        if np.isnan(kappa) and len(confusion.true):
            warn("Kappa is undefined when all rows are of one class.", UndefinedMetricWarning)
        return kappa

    def report(
        self,
        labels: Labels = None,
        target_names: Iterable[str] | None = None,
        digits: int = 2,
        zero_division: ZeroDivision = "warn",
        confidence: float | None = None,
        *,
        iou: bool = False,
    ) -> Report:
        """Return the precision, recall and F1 of each class, with their averages.

        Printed, it is scikit-learn's `classification_report`.

        Parameters
        ----------
        {report_options}
        {iou}

        {returns_report}

        Examples
        --------
        {pets}
        >>> print(acc.report())  # doctest: +NORMALIZE_WHITESPACE
                      precision    recall  f1-score   support
                 cat       0.50      1.00      0.67         2
                 dog       1.00      0.50      0.67         4
            accuracy                           0.67         6
           macro avg       0.75      0.75      0.67         6
        weighted avg       0.83      0.67      0.67         6
        """
        options = summaries.ReportOptions(
            labels, target_names, digits, zero_division, confidence, iou
        )
        threshold = getattr(self, "threshold", None)
        return Report(self._sink.read(summaries.summarize_labels, options, threshold))

    def _report_to_show(self) -> Report:
        return self.report(zero_division=0)
