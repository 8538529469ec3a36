"""Every metric by its name: how to compute it, its range, and which way is better.

A name is a metric of the whole (`accuracy`), an average (`macro-f1`) or a class's (`recall:spam`).
"""

import enum
import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streammetrics.advice import SCORES, Advice
from streammetrics.arrays import Array, Figure, Label
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.errors import show
from streammetrics.inputs.batch import choice
from streammetrics.inputs.labels import NamedLabels
from streammetrics.metrics import agreement, classes, operating_points, ranking, rates, scores
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.figures import Figures, MatrixFigures, Places, place_of, places_of
from streammetrics.metrics.operating_points import POINTS, PointTask, Target
from streammetrics.metrics.rates import Totals

# The methods of accumulators that are functions of a confusion matrix.
MATRIX_METHODS = (*rates.RATES, "accuracy", "balanced_accuracy", "mcc", "cohen_kappa")
COST = "cost"  # the metric that --cost defines


class MetricSpec(NamedTuple):
    """A metric with all of its options, from a name or from the arguments of a method."""

    metric: str  # its key in METRICS
    average: str | None = None
    places: Places = None  # of the classes to include
    fill: float = 0.0  # what a rate of 0/0 counts as
    number: float = 1.0  # the beta of an F score, the k of top-k accuracy, or a point's target
    label: str | None = None
    # For custom metrics of resamples: the matrix's classes, and the sum to scale each resample to.
    classes: tuple[Label, ...] = ()
    total: float | None = None

    @classmethod
    def of(
        cls,
        method: str,
        average: str | None,
        options: dict[str, Any],
        chosen: Callable[..., Places],
    ) -> "MetricSpec":
        """Take over a method's options. `chosen` finds the places of the classes that they name."""
        choice("metric", method, MATRIX_METHODS)
        if method in rates.RATES:
            places = chosen(average, options.pop("labels", None), options.pop("pos_label", 1))
            fill = classes.stand_in(options.pop("zero_division", 0))
            beta = classes.require_beta(options.pop("beta", None)) if method == "fbeta" else 1.0
            name = cls(method, average, places, fill, beta)
        elif method == "cohen_kappa":
            choice(
                "weights", weights := options.pop("weights", None), (None, "linear", "quadratic")
            )
            name = cls(f"{weights}-kappa" if weights else "kappa")
        else:
            name = cls(method.replace("_", "-"))
        if options:
            raise ValueError(f"{method} has no option {next(iter(options))}.")
        return name

    def evaluate(self, figures: Figures) -> Figure:
        return METRICS[self.metric].function(figures, self)

    def __call__(self, confusion: Confusion) -> Array:
        """Evaluate it on a matrix, or on its resamples. A class must be given by its place."""
        return np.asarray(self.evaluate(MatrixFigures(confusion)))


class IntervalMethod(enum.Enum):
    """How a metric gets its interval from independent rows. Most use the jackknife for clusters."""

    NONE = enum.auto()  # counts alone do not say how much it varies
    # Wilson's bounds where it is a proportion, and else resamples of the confusion matrix.
    RESAMPLE = enum.auto()
    WILSON = enum.auto()  # it is the share of rows that are one way
    DELONG = enum.auto()
    MOVED_CURVE = enum.auto()  # of an operating point, with clusters too


class Metric(NamedTuple):
    """An entry of the registry, which is all that a metric needs."""

    title: str
    function: Callable[[Figures, MetricSpec], Figure]
    needs: set[Feature]  # of what a kind `offers`
    interval: IntervalMethod = IntervalMethod.NONE
    higher_is_better: bool | None = True  # None if neither way is
    limits: tuple[float, float] = (0, 1)
    # How it may be named: "" for by itself, an average such as "macro", or ":" for with a class.
    forms: tuple[str, ...] = ("",)
    is_ordinal: bool = False  # whether it depends on the order of the classes
    needs_sums: bool = False  # whether each row of a matrix of probabilities must add up to 1
    is_custom: bool = False  # whether the user defined it, so that nothing is known of its form


def _accuracy(figures: Figures, _: MetricSpec) -> Figure:
    return figures.accuracy()


def _rate(figures: Figures, name: MetricSpec) -> Figure:
    metric, average = name.metric, name.average
    if average == "samples":
        return classes.sample_rate(
            figures.decided, metric, name.fill, name.number, figures.n_classes()
        )
    fill = math.nan if figures.strict and average not in ("macro", "weighted") else name.fill
    fill = fill_of_average(name, fill)
    if average in ("macro", "weighted", "micro"):
        totals, axis = figures.for_average(name.places)
        values = rates.rate(metric, totals, average, fill, name.number, axis)
    elif average is None and name.label is None:
        values = rates.rate(metric, figures.by_class(name.places), None, fill, name.number)
    else:
        values = rates.rate(metric, one_class(figures, name), "macro", fill, name.number)
    return figures.undefined_if_empty(values)


def fill_of_average(name: MetricSpec, usual: float) -> float:
    """A class that is only ever predicted is left out of a mean of miss rates, not to lower it."""
    return math.nan if (name.metric, name.average) == ("false-negative-rate", "macro") else usual


def one_class(figures: Figures, name: MetricSpec) -> Totals:
    """Return the totals of the class that is named. An unknown class has none, and so gives NaN."""
    if name.label is None:
        return figures.by_class(name.places)
    return figures.by_class(places_of(name.label, figures.classes))


def _of_matrix(
    formula: Callable[..., Array], **options: str | None
) -> Callable[[Figures, MetricSpec], Figure]:
    def function(figures: Figures, _: MetricSpec) -> Figure:
        matrix, axis = figures.matrix
        return figures.undefined_if_unknown(formula(matrix, axis=axis, **options))

    return function


def _of_ranking(formula: ranking.Formula) -> Callable[[Figures, MetricSpec], Figure]:
    def function(figures: Figures, name: MetricSpec) -> Figure:
        counts, columns = figures.counts, scores.averaged_columns(figures.counts)
        if name.label is not None:
            if (label := label_of(counts, name.label)) is None:
                return np.full(figures.n_parts or (), np.nan)
            columns = [scores.column_of(counts, label)]
        return scores.mean_ranking(counts, formula, name.average, columns, figures.n_parts)

    return function


def point_task(counts: Counts[Kind], name: MetricSpec) -> PointTask | None:
    """Return the curves and the target of an operating point, or None for any other metric.

    It is also None if the class has not come yet.
    """
    label = None if name.label is None else label_of(counts, name.label)
    if not is_point(name) or (label is None and name.label is not None):
        return None
    return PointTask.of(counts, Target(POINTS[name.metric], name.number), name.average, label)


def _of_point(figures: Figures, name: MetricSpec) -> Figure:
    task = point_task(figures.counts, name)
    return task.value(figures.n_parts) if task else np.full(figures.n_parts or (), np.nan)


def hamming_loss(figures: Figures, _: MetricSpec | None = None) -> Figure:
    totals, axis = figures.for_average(None)
    wrong, pairs = (1.0 * x for x in (totals.fn + totals.fp, totals.total + 0 * totals.tp))
    return rates.divide(axis.sum(wrong), axis.sum(pairs), np.nan)


def _coverage(figures: Figures, _: MetricSpec) -> Figure:
    return rates.divide(figures.n_rows("counts"), figures.n_seen(), np.nan)


_CLASSES, _NEGATIVES, _MATRIX = {Feature.CLASSES}, {Feature.NEGATIVES}, {Feature.MATRIX}
_CURVES, _LOSSES, _SETS = {Feature.CURVES}, {Feature.LOSSES}, {Feature.SETS}
_RESAMPLE, _WILSON = IntervalMethod.RESAMPLE, IntervalMethod.WILSON
_OF_RATES = ("macro", "weighted", "micro", "samples", ":")
_OF_RANKINGS = ("", "macro", "weighted", "micro", ":")
_ALIASES = {"iou": "jaccard", "dice": "f1", "true-positive-rate": "recall"}
_SIGNED = (-1, 1)
_PRICES = Advice("register_metric()", "--cost TRUE:PRED=X")


def _kappa(title: str, weights: str | None) -> Metric:
    function = _of_matrix(agreement.cohen_kappa, weights=weights)
    return Metric(title, function, _MATRIX, _RESAMPLE, limits=_SIGNED, is_ordinal=bool(weights))


METRICS: dict[str, Metric] = {
    "accuracy": Metric("accuracy", _accuracy, _CLASSES, _RESAMPLE),
    "balanced-accuracy": Metric(
        "balanced accuracy", _of_matrix(agreement.balanced_accuracy), _MATRIX, _RESAMPLE
    ),
    "mcc": Metric("MCC", _of_matrix(agreement.mcc), _MATRIX, _RESAMPLE, limits=_SIGNED),
    "kappa": _kappa("kappa", None),
    "linear-kappa": _kappa("linear kappa", "linear"),
    "quadratic-kappa": _kappa("quadratic kappa", "quadratic"),
    "precision": Metric("precision", _rate, _CLASSES, _RESAMPLE, forms=_OF_RATES),
    "recall": Metric("recall", _rate, _CLASSES, _RESAMPLE, forms=_OF_RATES),
    "f1": Metric("F1", _rate, _CLASSES, _RESAMPLE, forms=_OF_RATES),
    "fbeta": Metric("F-beta", _rate, _CLASSES, _RESAMPLE, forms=_OF_RATES),
    "jaccard": Metric("IoU", _rate, _CLASSES, _RESAMPLE, forms=_OF_RATES),
    "specificity": Metric("specificity", _rate, _NEGATIVES, _RESAMPLE, forms=_OF_RATES),
    "npv": Metric("NPV", _rate, _NEGATIVES, _RESAMPLE, forms=_OF_RATES),
    "false-negative-rate": Metric(
        "false negative rate", _rate, _CLASSES, _RESAMPLE, False, forms=_OF_RATES
    ),
    "selection-rate": Metric("selection rate", _rate, _NEGATIVES, _RESAMPLE, None, forms=(":",)),
    "false-positive-rate": Metric(
        "false positive rate", _rate, _NEGATIVES, _RESAMPLE, False, forms=(":",)
    ),
    "exact-match": Metric("exact match", _accuracy, _SETS, _WILSON),
    "hamming-loss": Metric(
        "Hamming loss", hamming_loss, _SETS | _NEGATIVES, higher_is_better=False
    ),
    "roc-auc": Metric(
        "ROC AUC", _of_ranking(ranking.roc_auc), _CURVES, IntervalMethod.DELONG, forms=_OF_RANKINGS
    ),
    "average-precision": Metric(
        "average precision", _of_ranking(ranking.average_precision), _CURVES, forms=_OF_RANKINGS
    ),
    **{
        key: Metric(
            point.title,
            _of_point,
            _CURVES | _LOSSES,  # Estimates lack losses, and their bins are not those of scores.
            IntervalMethod.MOVED_CURVE,
            limits=(0, point.ceiling),
            forms=_OF_RANKINGS,
        )
        for key, point in POINTS.items()
    },
    "log-loss": Metric(
        "log loss",
        lambda figures, _: scores.log_loss(figures.counts, figures.n_parts),
        _LOSSES,
        higher_is_better=False,
        limits=(0, math.inf),
        needs_sums=True,
    ),
    "brier-score": Metric(
        "Brier score",
        lambda figures, _: scores.brier_score(figures.counts, figures.n_parts),
        _LOSSES,
        higher_is_better=False,
        limits=(0, 2),
    ),
    "calibration-error": Metric(
        "calibration error",
        lambda figures, _: scores.calibration_error(figures.counts, n_parts=figures.n_parts),
        _LOSSES,
        higher_is_better=False,
        needs_sums=True,
    ),
    "top-k-accuracy": Metric(
        "top-k accuracy",
        lambda figures, name: scores.top_k_accuracy(
            figures.counts, int(name.number), figures.n_parts
        ),
        {Feature.RANKS},
        _WILSON,
    ),
    "coverage": Metric("coverage", _coverage, set(), _WILSON),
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


def _split(text: str) -> tuple[MetricSpec | None, str]:
    """Take a name apart, and return its form too. The name is None if its metric is unknown."""
    metric, colon, label = (part.strip() for part in str(text).partition(":"))
    metric, number = metric.lower().replace("_", "-"), None
    average = next((a for a in _OF_RATES if metric.startswith(f"{a}-")), "")
    metric = _ALIASES.get(metric := metric.removeprefix(f"{average}-"), metric)
    if found := re.fullmatch(r"top-(\d+)-accuracy|f(?!1$)(\d+(?:\.\d+)?)", metric):
        metric, number = "top-k-accuracy" if found[1] else "fbeta", float(found[1] or found[2])
    metric, number = operating_points.split_name(metric) or (metric, number)
    if metric not in METRICS or (number is None and metric in ("fbeta", "top-k-accuracy")):
        return None, ""
    name = MetricSpec(metric, average or None, label=label if colon else None)
    return name if number is None else name._replace(number=number), average + colon


@functools.lru_cache(1024)
def parse(text: str) -> MetricSpec:
    """Case does not matter before the colon, and `_` may stand for `-`."""
    name, form = _split(text)
    if name is None or form not in METRICS[name.metric].forms:
        is_bare = name is not None and not form and "macro" in METRICS[name.metric].forms
        remedy = f"Say which, such as macro-{text} or {text}:CLASS."
        if name is None and str(text).strip().lower() == COST:
            raise ValueError(f"The metric cost needs prices. Give them with {_PRICES}.")
        raise ValueError(f"{show(text)} names no metric. {remedy if is_bare else listing()}")
    return name


def is_reserved(key: str) -> bool:
    """Whether a new metric of this name would hide another, or be hidden by it."""
    is_average = key.partition("-")[0] in _OF_RATES
    is_method = key.replace("-", "_") in MATRIX_METHODS
    return key in METRICS or is_average or is_method or _split(key)[0] is not None


def parse_by_class(text: str) -> MetricSpec | None:
    """Take apart a bare name such as "recall", if it has a figure for each class."""
    name, form = _split(text)
    return name if name is not None and not form and ":" in METRICS[name.metric].forms else None


def listing() -> str:
    alone = [name.replace("-k-", "-5-") for name, metric in METRICS.items() if "" in metric.forms]
    return (
        f"The metrics are {', '.join(alone)}; precision, recall, f1 (dice), f2, jaccard (iou), "
        "specificity, npv or false-negative-rate after macro-, weighted-, micro- or samples-; "
        "or one of those, selection-rate or false-positive-rate with a class, as in recall:spam."
    )


def title_of(text: str) -> str:
    """Return a name as a sentence would have it, such as "macro F1"."""
    name = parse(text)
    title = METRICS[name.metric].title
    title = title.format(f"{name.number:.15g}") if is_point(name) else title
    return f"{name.average or ''} {title}".strip()


def is_point(name: MetricSpec) -> bool:
    """Whether it is a figure at a threshold that the rows themselves choose."""
    return name.metric in POINTS


def is_rate(name: MetricSpec) -> bool:
    return METRICS[name.metric].function is _rate


def is_by_class(name: MetricSpec) -> bool:
    """Whether it is the rate of one class or of each, and no average over classes."""
    return is_rate(name) and name.average in (None, "binary")


def reads_scores(name: MetricSpec) -> bool:
    """Whether a metric reads the scores themselves, and not the labels that they predict."""
    return bool(METRICS[name.metric].needs & {Feature.CURVES, Feature.LOSSES, Feature.RANKS})


def is_of(offers: frozenset[Feature], name: MetricSpec) -> bool:
    """Whether a kind that `offers` this has the metric."""
    has_average = name.average != "samples" or Feature.SETS in offers
    return METRICS[name.metric].needs <= offers and has_average


def require_offered(offers: frozenset[Feature], text: str, name: MetricSpec) -> None:
    if is_of(offers, name):
        return
    remedy = ""
    if reads_scores(name) and not offers & {Feature.CURVES, Feature.LOSSES}:
        remedy = f" It needs scores, which go to {SCORES}."
    elif Feature.LOSSES in offers and Feature.CURVES in METRICS[name.metric].needs:
        remedy = f" {scores.NO_CURVES}"
    elif is_point(name):
        remedy = " A threshold can only be chosen on rows whose truth is known."
    raise ValueError(f"This kind of accumulator has no {text}.{remedy}")


@functools.lru_cache(256)
def offered(offers: frozenset[Feature], names: tuple[str, ...]) -> list[tuple[str, MetricSpec]]:
    """Take these names apart, or else the usual ones."""
    for text in names:
        require_offered(offers, text, parse(text))
    usual = _OF_ENTITIES if Feature.ENTITIES in offers else _USUAL
    return [(text, parse(text)) for text in names or usual if is_of(offers, parse(text))]


def named(counts: Counts[Kind], names: Sequence[str]) -> dict[str, float]:
    """The value of each name, by default the usual ones. A pair has "a/" and "b/" before each."""
    if Feature.PAIR in (offers := counts.kind.offers):
        return of_both_models(counts, lambda model: named(model, names))
    counts.kind.require_total(counts)
    figures, values = Figures(counts), {}
    for text, name in offered(offers, tuple(names)):
        values[text] = float((resolved(counts, name) if names else name).evaluate(figures))
    return values


def of_both_models(
    pair: Counts[Kind], read: Callable[[Counts[Kind]], dict[str, float]]
) -> dict[str, float]:
    """Return each figure of model a and then of model b, under the names "a/..." and "b/..."."""
    sides = {prefix: read(model) for prefix, model in pair.kind.models(pair, [""]).items()}
    return {prefix + text: sides[prefix][text] for text in sides["a/"] for prefix in sides}


def resolved(counts: Counts[Kind], name: MetricSpec) -> MetricSpec:
    """Check a metric that the user asked for against the counts, and find its class by any name."""
    if (metric := METRICS[name.metric]).is_ordinal:
        classes.require_ordered(counts, name.metric)
    if Feature.LOSSES in counts.kind.offers and reads_scores(name):
        scores.require_fit(counts, metric.needs_sums)
        if name.metric != "calibration-error":
            scores.require_classes(counts, Feature.CURVES in metric.needs)
    if name.label is None or (labels := counts.kind.labels) is None:
        return name  # without declared labels, the class may yet come
    if place_of(name.label, known := counts.classes()) >= 0:
        return name
    names = labels.names if isinstance(labels, NamedLabels) else ()
    if name.label not in names:
        raise ValueError(f"{show(name.label)} is none of the classes, {show([*names] or known)}.")
    return name._replace(label=str(labels[names.index(name.label)]))


def label_of(counts: Counts[Kind], text: str) -> Label | None:
    """Return the class that a name spells, or None."""
    labels = counts.classes()
    return labels[place] if (place := place_of(text, labels)) >= 0 else None


def classes_of(counts: Counts[Kind], name: MetricSpec) -> list[Label]:
    """Return the classes that have a figure of their own. One column of scores has one."""
    return list(scores.columns_of(counts)) if reads_scores(name) else counts.classes()


def usual_average(kind: Kind) -> str:
    return "micro" if Feature.ENTITIES in kind.offers else "macro"


def _headline_names(kind: Kind) -> list[tuple[str, MetricSpec]]:
    """Return the usual metrics under their keys in timelines and gauges."""
    names = ("accuracy", "macro-f1") if Feature.PAIR in kind.offers else ()
    return [((_USUAL | _OF_ENTITIES)[text], name) for text, name in offered(kind.offers, names)]


def headline(counts: Counts[Kind], figures_of: type[Figures] = Figures) -> dict[str, Array]:
    """Return the usual figures. Those of a pair end with "_a" and "_b"."""
    models = {prefix: figures_of(x) for prefix, x in counts.kind.models(counts, [""]).items()}
    return {
        f"{key}_{prefix[:1]}".rstrip("_"): np.asarray(name.evaluate(figures))
        for key, name in _headline_names(counts.kind)
        for prefix, figures in models.items()
    }


def class_totals(counts: Counts[Kind]) -> tuple[list[Label], Totals] | None:
    """The classes with their totals, for kinds that have those."""
    if Feature.PAIR in counts.kind.offers or Feature.CLASSES not in counts.kind.offers:
        return None
    return (figures := Figures(counts)).classes, figures.totals
