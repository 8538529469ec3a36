"""Operating points: a figure at the threshold that best meets a target, and that threshold.

Only thresholds that can be applied are considered. Equal scores are never divided and nothing is
interpolated, so predicting positive from the chosen threshold on gives exactly the figure.
"""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from streammetrics.advice import option
from streammetrics.arrays import Array, Label
from streammetrics.errors import show
from streammetrics.metrics import scores
from streammetrics.metrics.axes import DENSE, Dense, Runs
from streammetrics.metrics.ranking import Histogram
from streammetrics.metrics.rates import divide
from streammetrics.metrics.scores import Scores

_ROUNDING = 1e-12  # Sums of weights differ in their last digits with the order of the rows.


class Outcomes(NamedTuple):
    """The confusion matrix at each threshold. Thresholds fall along the last axis."""

    tp: Array
    fp: Array
    fn: Array
    tn: Array

    @property
    def recall(self) -> Array:
        return divide(self.tp, self.tp + self.fn, np.nan)

    @property
    def precision(self) -> Array:
        return divide(self.tp, self.tp + self.fp, 0)

    @property
    def fpr(self) -> Array:
        return divide(self.fp, self.fp + self.tn, np.nan)

    @property
    def total(self) -> Array:
        return np.asarray(self.tp + self.fp + self.fn + self.tn)


# A rule returns the figure at each threshold, and its merit. The highest threshold of the greatest
# merit is chosen. A merit of 0 means that the threshold is no better than flagging nothing.
Rule = Callable[[Outcomes, float], tuple[Array, Array]]


def _recall_at_precision(at: Outcomes, target: float) -> tuple[Array, Array]:
    recall = at.recall * (at.precision >= target - _ROUNDING)
    return recall, recall


def _precision_at_recall(at: Outcomes, target: float) -> tuple[Array, Array]:
    recall = at.recall
    precision = np.where(np.isnan(recall), np.nan, at.precision * (recall >= target - _ROUNDING))
    return precision, precision


def _recall_at_fpr(at: Outcomes, target: float) -> tuple[Array, Array]:
    fpr = at.fpr
    recall = np.where(np.isnan(fpr), np.nan, at.recall * (fpr <= target + _ROUNDING))
    return recall, recall


def _precision_at_top(at: Outcomes, share: float) -> tuple[Array, Array]:
    return at.precision, 1.0 * (at.tp + at.fp >= share * at.total * (1 - _ROUNDING))


def _lift_at_top(at: Outcomes, share: float) -> tuple[Array, Array]:
    precision, merit = _precision_at_top(at, share)
    return divide(precision * at.total, at.tp + at.fn, np.nan), merit


def _ks(at: Outcomes, _: float) -> tuple[Array, Array]:
    distance = np.abs(at.recall - at.fpr)
    return distance, distance


def _one_sided_ks(at: Outcomes, sign: float) -> tuple[Array, Array]:
    distance = sign * (at.recall - at.fpr)
    return distance, distance


class Point(NamedTuple):
    """One way to choose a threshold."""

    title: str  # with {} in place of the target
    rule: Rule
    # Whether the figure is the best of many that chance moves up and down, and so is optimistic.
    is_searched: bool = False
    is_top_share: bool = False
    ceiling: float = 1.0


# Each stands under its usual name, in which any other target may take the place of the number.
POINTS = {
    "recall-at-precision-0.9": Point("recall at precision {}", _recall_at_precision, True),
    "precision-at-recall-0.8": Point("precision at recall {}", _precision_at_recall, True),
    "recall-at-fpr-0.01": Point("recall at false positive rate {}", _recall_at_fpr),
    "precision-at-top-0.01": Point("precision in the top {}", _precision_at_top, is_top_share=True),
    "lift-at-top-0.1": Point("lift in the top {}", _lift_at_top, False, True, math.inf),
    "ks": Point("KS statistic", _ks, True),
}
_KEYS = {key.rpartition("-")[0]: key for key in POINTS if "-" in key}
_WITH_TARGET = re.compile(rf"({'|'.join(_KEYS)})(?:-(.*))?")


def split_name(text: str) -> tuple[str, float] | None:
    """Return the key in `POINTS` and the target, if this names a point that has a target."""
    if not (found := _WITH_TARGET.fullmatch(text)):
        return None
    key = _KEYS[found[1]]
    is_number = re.fullmatch(r"(\d+\.?\d*|\.\d+)(e-?\d+)?", found[2] or "")
    target, may_be_zero = float(found[2]) if is_number else math.nan, found[1] == "recall-at-fpr"
    if not (0 < target <= 1 or (target == 0 and may_be_zero)):
        raise ValueError(
            f"{show(text)} must end with a share {'from' if may_be_zero else 'above'} 0 and up to "
            f"1, as in {key}. Write 5% as 0.05."
        )
    return key, target


def _outcomes(bins: Histogram, axis: Dense | Runs) -> Outcomes:
    """Return what the edge of each bin gives as a threshold."""
    tp, fp = axis.cumsum(bins.positives), axis.cumsum(bins.negatives)
    return Outcomes(tp, fp, axis.last(tp) - tp, axis.last(fp) - fp)


class ThresholdCurve(NamedTuple):
    """The thresholds that can be applied to some scores, with the outcomes of each."""

    thresholds: Array
    outcomes: Outcomes
    is_exact: bool  # whether no bin holds more than one score

    @classmethod
    def of(cls, counts: Scores, columns: Sequence[int]) -> "ThresholdCurve":
        """Pool these columns."""
        bins = scores.histogram_of(counts, *columns)
        is_cut = bins.can_cut()
        outcomes = Outcomes(*(x[is_cut] for x in _outcomes(bins, DENSE)))
        return cls(bins.edges[is_cut], outcomes, bins.exact)

    @property
    def positives(self) -> float:
        return float(self.outcomes.tp[-1:].sum())


class Target(NamedTuple):
    """An operating point with its number, such as a precision of 0.9."""

    point: Point
    number: float

    def choose(self, at: Outcomes) -> tuple[Array, Array]:
        """Return the figure, and the place of its threshold. Leading axes are kept."""
        values, merits = self.point.rule(at, self.number)
        places = (merits >= merits.max(axis=-1, keepdims=True) - _ROUNDING).argmax(axis=-1)
        return np.take_along_axis(values, places[..., None], -1)[..., 0], places

    def one_sided(self, at: Outcomes) -> "Target":
        """Return the same target, but for KS only the direction that gives its value."""
        if self.point.rule is not _ks:
            return self
        sign = math.copysign(1, (at.recall - at.fpr)[self.choose(at)[1]])
        return Target(self.point._replace(rule=_one_sided_ks), sign)

    def value(self, curve: ThresholdCurve) -> float:
        return float(self.choose(curve.outcomes)[0]) if len(curve.thresholds) else math.nan

    def values(self, bins: Histogram, parts: Runs) -> Array:
        """Return the figure of each part."""
        values, merits = self.point.rule(_outcomes(bins, parts), self.number)
        is_cut, starts = bins.can_cut(), parts.bounds[:-1]
        is_cut[parts.bounds[1:] - 1] = True
        best = np.fmax.reduceat(merits * is_cut, starts)
        (are_best,) = (is_cut & (merits >= parts.expand(best - _ROUNDING))).nonzero()
        places = np.append(are_best, len(values))[are_best.searchsorted(starts)]
        return np.where(places < parts.bounds[1:], values.take(places, mode="clip"), np.nan)

    def threshold(self, curve: ThresholdCurve) -> float:
        """Return NaN if the figure is undefined, or if it is best to flag nothing."""
        if math.isnan(self.value(curve)):
            return math.nan
        place = self.choose(curve.outcomes)[1]
        has_merit = self.point.rule(curve.outcomes, self.number)[1][place] > _ROUNDING
        return float(curve.thresholds[place]) if has_merit else math.nan

    def bounds(self, curve: ThresholdCurve) -> tuple[float, float]:
        """Return two values between which the figure of the exact scores is certain to lie.

        At best all positives of a bin score above its negatives, and at worst all score below.
        """
        if curve.is_exact or math.isnan(value := self.value(curve)):
            return (self.value(curve),) * 2
        tp, fp, fn, tn = at = curve.outcomes
        tp_before, fp_before = np.append(0, tp[:-1]), np.append(0, fp[:-1])
        # The two extremes within each bin, along a first axis.
        hits, alarms = np.array([tp, tp_before]), np.array([fp_before, fp])
        if self.point.is_top_share:  # The bin at the cut must still fill the share.
            wanted, place = self.number * at.total, self.choose(at)[1]
            hits[1], alarms[0] = np.fmax(hits[1], wanted - fp), np.fmax(alarms[0], wanted - tp)
        extremes = Outcomes(hits, alarms, tp + fn - hits, fp + tn - alarms)
        figures = self.point.rule(extremes, self.number)[0]
        if self.point.is_top_share:
            return min(float(figures[1, place]), value), max(float(figures[0, place]), value)
        return value, max(float(figures.max()), value)


class PointTask(NamedTuple):
    """An operating point of one class, or its average over classes that each have a threshold."""

    counts: Scores
    target: Target
    average: str | None
    columns: list[list[int]]  # those that share a threshold stand together

    @classmethod
    def of(
        cls, counts: Scores, target: Target, average: str | None, label: Label | None
    ) -> "PointTask":
        columns = scores.averaged_columns(counts)
        if label is not None:
            columns = [scores.column_of(counts, label)]
        elif average is None and scores.is_binary_matrix(counts) and not counts.chosen_columns:
            # A mean with the common class would hide how the rare one fares.
            if counts.kind.pos_label not in counts.classes():
                raise ValueError(
                    f"Say which of {show(counts.classes())} the threshold is for: put a colon and "
                    f"the class after the metric's name, or pass {option('pos_label')}."
                )
            columns = [scores.column_of(counts, None)]
        return cls(
            counts, target, average, [columns] if average == "micro" else [[x] for x in columns]
        )

    def curves(self) -> list[ThresholdCurve]:
        return [ThresholdCurve.of(self.counts, columns) for columns in self.columns]

    def mean(self, figures: Sequence[float | Array], curves: Sequence[ThresholdCurve]) -> Array:
        """Average one figure, or one array, for each curve."""
        values = np.array(figures)
        positives = np.reshape([x.positives for x in curves], (-1, *[1] * (values.ndim - 1)))
        return scores.mean_of_columns(values, positives, self.average)

    def value(self, n_parts: int | None = None) -> Array:
        if n_parts is None:
            return self.mean(list(map(self.target.value, curves := self.curves())), curves)
        found = [scores.by_part(self.counts, x, n_parts, self.target.values) for x in self.columns]
        values, positives = map(np.array, zip(*found, strict=True))
        return scores.mean_of_columns(values, positives, self.average)

    def bounds(self) -> tuple[float, float]:
        curves = self.curves()
        low, high = self.mean([np.array(self.target.bounds(x)) for x in curves], curves)
        return float(low), float(high)

    def thresholds(self) -> dict[str, float]:
        """Return each class's threshold. If there is only one, its key is empty."""
        found = list(map(self.target.threshold, self.curves()))
        if len(found) == 1:
            return {"": found[0]}
        labels = self.counts.classes()
        return {str(labels[x]): cut for (x,), cut in zip(self.columns, found, strict=True)}
