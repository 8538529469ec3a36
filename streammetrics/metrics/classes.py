"""Rates by class, with scikit-learn's options, for single labels and for sets."""

import math
from collections.abc import Iterable
from typing import Literal

import numpy as np

from streammetrics.advice import LABELS, Advice
from streammetrics.arrays import Array, Figure, Label
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.errors import UndefinedMetricWarning, show, warn
from streammetrics.inputs.batch import choice
from streammetrics.inputs.labels import checked, one
from streammetrics.metrics import rates
from streammetrics.metrics import totals as read
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.axes import over
from streammetrics.metrics.rates import Totals

Average = Literal["binary", "micro", "macro", "weighted", "samples"]
ZeroDivision = Literal["warn"] | float
Labels = Iterable[Label] | None

_ALL = slice(None)
_OF_LABELS = (None, "binary", "micro", "macro", "weighted")
_OF_SETS = (None, "micro", "macro", "weighted", "samples")
_WHY_UNDEFINED = {
    "precision": "no predictions",
    "recall": "no true cases",
    "specificity": "no negative cases",
}


def stand_in(zero_division: object) -> float:
    """The value of 0/0."""
    if isinstance(zero_division, str) and zero_division == "warn":
        return 0.0
    if isinstance(zero_division, int | float | np.number) and (
        zero_division in (0, 1) or math.isnan(zero_division)
    ):
        return float(zero_division)
    raise ValueError(f'zero_division must be "warn", 0, 1 or nan, not {show(zero_division)}.')


def require_beta(beta: object) -> float:
    if not isinstance(beta, int | float | np.number) or not beta >= 0:
        raise ValueError(f"beta must be a number of at least 0, not {show(beta)}.")
    return float(beta)


def _warn_undefined(name: str, things: str) -> None:
    why = _WHY_UNDEFINED.get(name, "neither true cases nor predictions")
    message = f"Some {things} have {why}, so their {name} is 0/0 and counts as 0."
    remedy = Advice(" Set zero_division to choose its value.", "")
    warn(f"{message}{remedy}", UndefinedMetricWarning)


def _lack_of_order(counts: Counts[Kind], weights: str | None) -> str | None:
    is_unordered = counts.labels.value_type is str and counts.kind.labels is None
    if not (weights and is_unordered and len(labels := counts.classes()) > 2):
        return None
    return (
        f"Weighted kappa needs the order of the classes, and {show(labels)} have only an "
        f"alphabetical order. Give their real order with {LABELS}."
    )


def require_ordered(counts: Counts[Kind], weights: str | None) -> None:
    """Refuse to weigh mistakes by the distance between classes whose order nobody gave."""
    if problem := _lack_of_order(counts, weights):
        raise ValueError(problem)


def warn_if_unordered(counts: Counts[Kind], weights: str | None) -> None:
    """For `functional`, which must go on to give scikit-learn's answer."""
    if problem := _lack_of_order(counts, weights):
        warn(problem)


def places(counts: Counts[Kind], labels: Labels) -> Array:
    """Where each of `labels` stands among the classes, or -1."""
    wanted, value_type = checked(labels, "labels"), counts.labels.value_type
    for label in wanted:
        if value_type and isinstance(label, str) != (value_type is str):
            raise ValueError(
                f"labels has {show(label)}, but the classes are {show(counts.classes())}."
            )
    place, size = counts.class_places()
    found: Array = np.append(place, size)[counts.labels.find(wanted)]
    found[found == size] = -1
    return found


def chosen(
    counts: Counts[Kind], average: str | None, labels: Labels, pos_label: Label
) -> Array | slice:
    """The places of the classes that these options select."""
    choice("average", average, _OF_SETS if Feature.SETS in counts.kind.offers else _OF_LABELS)
    if average != "binary":
        if pos_label not in (None, 1):
            warn(f'pos_label={show(pos_label)} only applies to average="binary". Use labels=.')
        if labels is None:
            return _ALL
        found = places(counts, labels)
        if average == "samples" and {*found.tolist()} != {*range(len(counts.class_codes()))}:
            raise ValueError(
                'average="samples" covers all labels, since rows are not kept. For some of them, '
                "count only their columns."
            )
        return found
    return np.array([_place_of_positive(counts, pos_label)])


def _place_of_positive(counts: Counts[Kind], pos_label: Label) -> int:
    classes = counts.classes()
    if len(classes) > 2:
        raise ValueError(
            f'average="binary" needs two classes, and there are {len(classes):,}. Use '
            'average="macro", "weighted", "micro" or None.'
        )
    positive = one(pos_label, "pos_label")
    if len(classes) == 2 and positive not in classes:
        raise ValueError(f"pos_label is {show(pos_label)}. It must be one of {show(classes)}.")
    return classes.index(positive) if positive in classes else -1


def require_negatives(counts: Counts[Kind]) -> None:
    if Feature.NEGATIVES not in counts.kind.offers:
        raise ValueError("Entities have no true negatives: any stretch of tags would be one.")


def selected(counts: Counts[Kind], labels: Labels) -> Totals:
    return read.by_class(counts).select(chosen(counts, None, labels, 1))


def among(counts: Counts[Kind], labels: Labels) -> Confusion:
    confusion = read.confusion(counts)
    return confusion if labels is None else confusion.among(places(counts, labels))


def rate(
    counts: Counts[Kind],
    name: str,
    average: str | None,
    labels: Labels,
    pos_label: Label,
    zero_division: ZeroDivision,
    beta: float = 1.0,
    totals: Totals | None = None,
) -> Figure:
    """An array by class, or a float. `totals` are those of the counts, if they are at hand."""
    which: Array | slice = _ALL
    if average == "binary" and Feature.SETS not in counts.kind.offers:
        place, totals = _place_of_positive(counts, pos_label), totals or read.by_class(counts)
        if place >= 0:  # Python's numbers are quicker than arrays of one
            tp, actual, predicted, total = totals
            alone = Totals(tp.item(place), actual.item(place), predicted.item(place), total.item())
            above, below = rates.fraction(name, alone, beta)
            if below:
                stand_in(zero_division)  # which is checked even where it is not needed
                return float(above / below)
        which = np.array([place])
    elif not (average == "macro" and labels is None and pos_label == 1):
        which = chosen(counts, average, labels, pos_label)
    if average == "samples":
        return sample_rate(counts, name, zero_division, beta)
    totals = (totals or read.by_class(counts)).select(which)
    is_empty = not totals.total[0] and not counts.n_samples()
    return rate_of(totals, name, average, zero_division, beta, is_empty)


def rate_of(
    totals: Totals,
    name: str,
    average: str | None,
    zero_division: ZeroDivision,
    beta: float,
    is_empty: bool,
) -> Figure:
    fill = stand_in(zero_division)
    if is_empty:
        fill = math.nan
    else:
        above, below = rates.fraction(name, totals, beta)
        n_defined = np.count_nonzero(below)
        if average == "macro" and 0 < n_defined == len(below):
            return float(np.add.reduce(above / below)) / len(below)
        is_undefined = n_defined < len(below) and not (average == "micro" and n_defined)
        if is_undefined and zero_division == "warn":
            _warn_undefined(name, "classes")
    values = rates.rate(name, totals, "macro" if average == "binary" else average, fill, beta)
    return values if average is None else float(values)


def sample_rate(
    counts: Counts[Kind],
    name: str,
    zero_division: ZeroDivision,
    beta: float = 1.0,
    n_classes: Array | None = None,
) -> Figure:
    """The mean over rows of sets. With each part's number of classes, the mean in each part."""
    cells, fill = counts.cells("counts"), stand_in(zero_division)
    slots, tp, fn, fp = cells.coords
    n_parts = None if n_classes is None else len(n_classes)
    total = np.array([len(counts.class_codes())]) if n_classes is None else n_classes[slots]
    totals = Totals(tp, tp + fn, tp + fp, total)
    above, below = rates.fraction(name, totals, beta)
    if zero_division == "warn" and not below.all():
        _warn_undefined(name, "rows")
    mean = rates.mean(rates.divide(above, below, fill), cells.amounts, over(slots, n_parts))
    return float(mean) if n_parts is None else mean
