"""Every metric by its name: how to compute it, and which way is better.

A name is a metric of the whole (`accuracy`), an average (`macro-f1`) or a class's (`recall:spam`).
"""

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.errors import show
from streammetrics.kinds.labels import PairKind
from streammetrics.kinds.scores import ScoreKind
from streammetrics.metrics import agreement, classes, rates, scores, totals
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.ranking import Histogram
from streammetrics.metrics.rates import Totals
from streammetrics.stats.uncertainty import MEASURED, Measure


class Name(NamedTuple):
    """A metric's name, taken apart."""

    metric: str  # its key in METRICS
    average: str | None = None
    label: str | None = None
    number: float = 1.0  # the beta of an F score, or the k of top-k accuracy


class Figures:
    """What metrics are computed from. Each part is made once, when one of them needs it.

    If `strict`, a class's rate that is 0/0 is NaN, and averages are over the classes that occur.
    """

    def __init__(self, counts: Counts[Any], strict: bool = False) -> None:
        self.counts, self.strict = counts, strict

    @functools.cached_property
    def decided(self) -> Counts[Any]:
        """Counts of predicted labels. Scores predict their likeliest class."""
        counts = self.counts
        return scores.decisions(counts) if isinstance(counts.kind, ScoreKind) else counts

    @functools.cached_property
    def classes(self) -> list[Any]:
        return self.decided.classes()

    @functools.cached_property
    def totals(self) -> Totals:
        return totals.by_class(self.decided)

    @functools.cached_property
    def confusion(self) -> Confusion:
        return totals.confusion(self.decided)


class Metric(NamedTuple):
    """An entry of the registry."""

    function: Callable[[Figures, Name], float]
    needs: set[str]  # of what a kind `offers`
    higher_is_better: bool | None = True  # None if neither way is
    # How it may be named: "" for by itself, an average such as "macro", or ":" for with a class.
    forms: tuple[str, ...] = ("",)
    limits: tuple[float, float] = (0, 1)


def place_of(text: str, labels: Sequence[Any]) -> int:
    """The place of the class that a name spells, or -1. 1, 1.0 and true are one class."""
    if labels and not isinstance(labels[0], str):
        number = {"true": "1", "false": "0"}.get(text.lower(), re.sub(r"\.0+$", "", text))
        wanted: Any = int(number) if re.fullmatch(r"[+-]?[0-9]+", number) else None
    else:
        wanted = text
    return labels.index(wanted) if wanted in labels else -1


def rate(name: Name, labels: Sequence[Any], found: Totals, strict: bool = False) -> float:
    """A rate, in which 0/0 counts as 0. It is NaN for a class that does not occur."""
    fill, metric = 0.0 if found.total[0] else math.nan, name.metric.replace("-", "_")
    if strict and name.average in (None, "micro"):
        fill = math.nan
    elif strict:
        found = found.select(np.flatnonzero(found.actual + found.predicted))
    if name.label is None:
        return float(rates.rate(metric, found, name.average, fill, name.number))
    if (place := place_of(name.label, labels)) < 0:
        return math.nan
    return float(rates.rate(metric, found.select(np.array([place])), None, fill, name.number)[0])


def _rate(figures: Figures, name: Name) -> float:
    if name.average == "samples":
        return classes.sample_rate(figures.decided, name.metric, 0, name.number)
    labels = figures.classes if name.label is not None else ()
    return rate(name, labels, figures.totals, figures.strict)


def _kappa(weights: str | None) -> Callable[[Figures, Name], float]:
    def function(figures: Figures, _: Name) -> float:
        classes.warn_if_unordered(figures.decided, weights)
        return float(agreement.cohen_kappa(figures.confusion, weights))

    return function


def _ranked(of_histogram: Callable[[Histogram], float]) -> Callable[[Figures, Name], float]:
    def function(figures: Figures, name: Name) -> float:
        counts = figures.counts
        if name.label is None:
            return float(scores.ranked(counts, of_histogram, name.average or "macro", quiet=True))
        if (place := place_of(name.label, counts.classes())) < 0:
            return math.nan
        return of_histogram(scores.histogram(counts, counts.classes()[place]))

    return function


def _coverage(figures: Figures, _: Name) -> float:
    counted, skipped = figures.counts.n_samples(), figures.counts.n_skipped()
    answered = counted - figures.counts.n_rows("unanswered")
    return answered / (counted + skipped) if counted + skipped else math.nan


_CLASSES, _NEGATIVES, _MATRIX, _LOSSES = {"classes"}, {"negatives"}, {"matrix"}, {"losses"}
_OF_RATES = ("macro", "weighted", "micro", "samples", ":")
_OF_RANKINGS = ("", "macro", "weighted", "micro", ":")
_ALIASES = {"iou": "jaccard", "dice": "f1", "true-positive-rate": "recall"}
_SIGNED = (-1, 1)

METRICS: dict[str, Metric] = {
    "accuracy": Metric(lambda f, _: totals.accuracy(f.decided), _CLASSES),
    "balanced-accuracy": Metric(
        lambda f, _: float(agreement.balanced_accuracy(f.confusion)), _MATRIX
    ),
    "mcc": Metric(lambda f, _: float(agreement.mcc(f.confusion)), _MATRIX, limits=_SIGNED),
    "kappa": Metric(_kappa(None), _MATRIX, limits=_SIGNED),
    "linear-kappa": Metric(_kappa("linear"), _MATRIX, limits=_SIGNED),
    "quadratic-kappa": Metric(_kappa("quadratic"), _MATRIX, limits=_SIGNED),
    **{name: Metric(_rate, _CLASSES, True, _OF_RATES) for name in rates.RATES},
    "specificity": Metric(_rate, _NEGATIVES, True, _OF_RATES),
    "selection-rate": Metric(_rate, _NEGATIVES, None, (":",)),
    "false-positive-rate": Metric(_rate, _NEGATIVES, False, (":",)),
    "exact-match": Metric(lambda f, _: totals.accuracy(f.decided), {"sets"}),
    "hamming-loss": Metric(
        lambda f, _: totals.hamming_loss(f.decided), {"sets", "negatives"}, False
    ),
    "roc-auc": Metric(_ranked(Histogram.roc_auc), {"curves"}, True, _OF_RANKINGS),
    "average-precision": Metric(
        _ranked(Histogram.average_precision), {"curves"}, True, _OF_RANKINGS
    ),
    "log-loss": Metric(
        lambda f, _: scores.log_loss(f.counts), _LOSSES, False, limits=(0, math.inf)
    ),
    "brier-score": Metric(lambda f, _: scores.brier_score(f.counts), _LOSSES, False, limits=(0, 2)),
    "calibration-error": Metric(lambda f, _: scores.calibration_error(f.counts), _LOSSES, False),
    "top-k-accuracy": Metric(
        lambda f, n: scores.top_k_accuracy(f.counts, int(n.number)), {"ranks"}
    ),
    "coverage": Metric(_coverage, set()),
}

# What `metrics()` gives with no names, as far as a kind has them, and their keys in timelines.
_USUAL = {
    "accuracy": "accuracy",
    "macro-precision": "precision",
    "macro-recall": "recall",
    "macro-f1": "f1",
    "roc-auc": "roc_auc",
    "log-loss": "log_loss",
}
# The figures of entities are pooled, as those of seqeval and conlleval are.
_OF_ENTITIES = {name.replace("macro", "micro"): key for name, key in _USUAL.items()}


@functools.lru_cache(1024)
def parse(text: str) -> Name:
    """Case does not matter before the colon, and `_` may stand for `-`."""
    metric, colon, label = (part.strip() for part in str(text).partition(":"))
    metric, number = metric.lower().replace("_", "-"), None
    average = next((a for a in _OF_RATES if metric.startswith(f"{a}-")), "")
    metric = _ALIASES.get(metric := metric.removeprefix(f"{average}-"), metric)
    if found := re.fullmatch(r"top-(\d+)-accuracy|f(?!1$)(\d+(?:\.\d+)?)", metric):
        metric, number = "top-k-accuracy" if found[1] else "fbeta", float(found[1] or found[2])
    known = metric in METRICS and (number is not None or metric not in ("fbeta", "top-k-accuracy"))
    if not known or average + colon not in METRICS[metric].forms:
        is_bare = known and not average + colon and metric in rates.RATES
        remedy = f"Say which, such as macro-{text} or {text}:CLASS."
        raise ValueError(f"{show(text)} names no metric. {remedy if is_bare else listing()}")
    return Name(
        metric, average or None, label if colon else None, 1.0 if number is None else number
    )


def listing() -> str:
    alone = [name.replace("-k-", "-5-") for name, metric in METRICS.items() if "" in metric.forms]
    return (
        f"The metrics are {', '.join(alone)}; precision, recall, f1 (dice), f2, jaccard (iou) or "
        "specificity after macro-, weighted-, micro- or samples-; or one of those, "
        "selection-rate or false-positive-rate with a class, as in recall:spam."
    )


def is_rate(name: Name) -> bool:
    return METRICS[name.metric].function is _rate


def is_of(offers: frozenset[str], name: Name) -> bool:
    """Whether a kind that `offers` this has the metric."""
    return METRICS[name.metric].needs <= offers and (name.average != "samples" or "sets" in offers)


@functools.lru_cache(256)
def offered(offers: frozenset[str], names: tuple[str, ...]) -> list[tuple[str, Name]]:
    """These names, or else the usual ones, taken apart."""
    for text in names:
        if not is_of(offers, parse(text)):
            needs = METRICS[parse(text).metric].needs
            remedy = f" {scores.NO_CURVES}" * ("losses" in offers and needs == {"curves"})
            if needs & {"curves", "losses", "ranks"} and not offers & {"curves", "losses"}:
                remedy = " It needs scores, which go to ScoreAccumulator."
            raise ValueError(f"This kind of accumulator has no {text}.{remedy}")
    usual = _OF_ENTITIES if "entities" in offers else _USUAL
    return [(text, parse(text)) for text in names or usual if is_of(offers, parse(text))]


def named(counts: Counts[Any], names: Sequence[str]) -> dict[str, float]:
    """The value of each name, by default the usual ones. A pair has "a/" and "b/" before each."""
    if isinstance(counts.kind, PairKind):
        sides = {model: named(totals.side(counts, model, [""]), names) for model in "ab"}
        return {f"{model}/{name}": sides[model][name] for name in sides["a"] for model in sides}
    figures, values = Figures(counts), {}
    for text, name in offered(counts.kind.offers, tuple(names)):
        values[text] = METRICS[name.metric].function(figures, name)
    return values


def usual_average(kind: Kind) -> str:
    return "micro" if "entities" in kind.offers else "macro"


def headline(counts: Counts[Any]) -> dict[str, float]:
    """The usual figures under their keys in timelines and gauges."""
    if isinstance(counts.kind, PairKind):
        values = named(counts, ("accuracy", "macro-f1"))
        return {f"{_USUAL[name[2:]]}_{name[0]}": value for name, value in values.items()}
    keys = _USUAL | _OF_ENTITIES
    return {keys[name]: value for name, value in named(counts, ()).items()}


def class_totals(counts: Counts[Any]) -> tuple[list[Any], Totals] | None:
    """The classes with their hits and misses, for kinds that have those."""
    if isinstance(counts.kind, PairKind) or "classes" not in counts.kind.offers:
        return None
    return (figures := Figures(counts)).classes, figures.totals


def measure_of(counts: Counts[Any], name: Name) -> Measure | None:
    """The same metric as a function of a confusion matrix, if it is one."""
    weights, _, kappa = name.metric.rpartition("-")
    method = "cohen_kappa" if kappa == "kappa" else name.metric.replace("-", "_")
    if method not in MEASURED or "matrix" not in counts.kind.offers:
        return None
    measure = Measure(method, name.average, beta=name.number)
    if kappa == "kappa":
        return measure._replace(weights=weights or None)
    if name.label is None:
        return measure
    place = place_of(name.label, counts.classes())
    # An unknown class selects nothing, which gives NaN. Place -1 would be a class with no rows.
    return measure._replace(average="binary", places=np.array([place] if place >= 0 else [], int))
