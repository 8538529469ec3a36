"""What an interval must allow for when classes or errors are few.

Resamples and the jackknife show only how the counted rows vary. Four things lie outside that:

- **Unseen rows.** A sample often has no row of a rare outcome. So bounds reach at least as far as
  z² more rows would move the figure, as Wilson's bounds do for a share with no errors. Under
  weights those rows are heavy ones, as in the gamma intervals of Fay and Feuer (1997).
- **Bias.** Noise averages out over classes, and the bias of each class's ratio does not. The bias
  depends on whether the rows of each class were drawn or set, so bounds allow for both.
- **Classes with no cases.** Their rates may be anything from 0 to 1.
- **Many classes of one or two rows**, whose bias cannot be estimated. Bounds are then withheld.

All of it is computed from each class's totals, and so for all parts of a table at once.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array, Figure, sum_by
from streammetrics.core import layers
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.kernels.keys import KeyIndex
from streammetrics.metrics import rates, registry, scores
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.axes import Axis
from streammetrics.metrics.figures import Figures, Places, places_of
from streammetrics.metrics.rates import Totals, divide
from streammetrics.metrics.registry import METRICS, MetricSpec
from streammetrics.metrics.totals import has_weights
from streammetrics.stats.intervals import Interval, around

TOO_MANY_RARE_CLASSES = (
    "Too many classes have only a few rows each, which biases an average over classes by more "
    "than can be allowed for. Count more rows, or use accuracy, macro recall or a micro average."
)
_MOST_BIAS = 1.0  # of `_Average.is_too_biased`, up to which simulated coverage stays above 90%
_UNSEEN_RANK = 0.75  # the share of the other class that an unseen row is taken to rank wrongly with
_UNBIASED_RATES = ("recall", "specificity", "false-negative-rate", "npv")
_PROBED_CLASSES = 32  # up to which unseen rows are tried in every cell of a custom metric's matrix
_ADVERSE = 0.5  # of one more row, which a custom metric's bounds allow for, as mid-p bounds do
_FAR_MISS = 3  # how many ordinary errors an unseen one counts as, where classes have an order
# In standard errors: each of ten bins adds the size of its noise, which is 0.8 of its own.
_CALIBRATION_BIAS = 0.8 * math.sqrt(10)


class RowWeights(NamedTuple):
    """The weight to expect of a row that the sample missed."""

    heavy: float = 1.0  # of any row: the mean weight, weighted by itself
    by_truth: Array | None = None  # of each class, if the true class decides the weight
    by_prediction: Array | None = None  # or if the predicted class does

    @classmethod
    def of(cls, counts: Counts[Kind]) -> "RowWeights":
        """Tell the weights from how they differ between the buckets of each cell."""
        if not counts.is_clustered or not has_weights(counts):
            return cls()
        cells = counts.kind.decisions(counts, layers.ALL).cells(layers.BUCKETS + "counts")
        if not (cells := cells.take(cells.amounts > 0)).rows.size:
            return cls()
        index = KeyIndex(len(cells.coords), np.int32)
        cell = index.intern(0 * cells.coords[0], *cells.coords[1:])
        rows, weight = (sum_by(cell, 1.0 * x, index.size) for x in (cells.rows, cells.amounts))
        mean = weight / rows
        scatter = np.square(cells.amounts - mean[cell] * cells.rows).sum()
        squares = (mean * weight).sum() + scatter
        heavy = float(squares / weight.sum())
        if Feature.MATRIX not in counts.kind.offers:
            return cls(heavy)
        place, size = counts.kind.decisions(counts).class_places()

        def by_class(codes: Array) -> Array | None:
            n, total = (sum_by(place[codes], x, size + 1) for x in (rows, weight))
            means = divide(total, n, heavy)
            return means[:size] if math.isclose((means * total).sum(), squares) else None

        by_truth, by_prediction = map(by_class, index.keys.T[1:])
        # With no errors both fit, and then nothing says what an error would weigh.
        is_unclear = by_truth is not None and by_prediction is not None
        return cls(heavy) if is_unclear else cls(heavy, by_truth, by_prediction)

    def of_outcomes(self, places: Places) -> tuple[Figure, Figure, Figure]:
        """Return the weights of these classes' true positives, false negatives and positives."""
        known = self.by_prediction if self.by_truth is None else self.by_truth
        if known is None:
            return self.heavy, self.heavy, self.heavy
        own = np.append(known, self.heavy)[places] if isinstance(places, np.ndarray) else known
        return (own, self.heavy, own) if self.by_truth is None else (own, own, self.heavy)


def _plus(
    totals: Totals, tp: Figure = 0.0, fn: Figure = 0.0, fp: Figure = 0.0, tn: Figure = 0.0
) -> Totals:
    return Totals(
        totals.tp + tp,
        totals.actual + tp + fn,
        totals.predicted + tp + fp,
        totals.total + tp + fn + fp + tn,
    )


def _rate(name: MetricSpec, totals: Totals) -> Array:
    """Return each class's rate, which is NaN for 0/0."""
    return divide(*rates.fraction(name.metric, totals, name.number), np.nan)


def _places(figures: Figures, name: MetricSpec) -> Places:
    return name.places if name.label is None else places_of(name.label, figures.classes)


class _Average:
    """A macro or weighted average of a rate, class by class."""

    def __init__(self, figures: Figures, name: MetricSpec, weights: RowWeights) -> None:
        self.name, self.rate = name, functools.partial(_rate, name)
        self.totals, self.axis = totals, axis = figures.for_average(name.places)
        # Strict figures leave classes out, and so their places are not known.
        by_class = RowWeights(weights.heavy) if figures.strict else weights
        self.tp, self.fn, self.fp = by_class.of_outcomes(name.places)
        values = self.rate(totals)
        self.is_known, self.values = ~np.isnan(values), np.nan_to_num(values)
        parts = 1.0 * totals.actual if name.average == "weighted" else np.ones(values.shape)
        parts = parts * self.is_known if math.isnan(name.fill) else parts
        self.shares = divide(parts, axis.expand(axis.sum(parts)), 0)
        counted = "jaccard" if name.metric in ("f1", "fbeta") else name.metric
        cases = rates.fraction(counted, totals)[1] / self.tp
        self.cases = np.where(self.is_known, np.maximum(cases, 1), np.inf)
        self.depends_on_predictions = name.metric not in _UNBIASED_RATES

    def _change(self, totals: Totals) -> Array:
        return np.asarray(np.nan_to_num(self.rate(totals) - self.values) * self.is_known)

    def reach(self, z: float) -> tuple[Array, Array]:
        """Return how far unseen rows move it down and up, if they fall where they matter most."""
        rows = _allotted(z**2, self.shares / (self.cases + 1), self.axis)
        worse = _plus(self.totals, fn=rows * self.fn, fp=rows * self.fp)
        better = _plus(self.totals, tp=rows * self.tp, tn=rows * self.fp)
        down, up = (self.axis.sum(self.shares * self._change(x)) for x in (worse, better))
        return (-down, up) if METRICS[self.name.metric].higher_is_better else (-up, down)

    def unknown_share(self) -> Array:
        return self.axis.sum(self.shares * ~self.is_known)

    def biases(self) -> list[Array]:
        """Return its bias if the rows of each class were drawn, and if their number was set."""
        totals, row = self.totals, self.tp
        if not self.depends_on_predictions:
            return []
        # This is the jackknife, in which a weighted class also loses some of its weight.
        lost = divide(row * (self.name.average == "weighted"), 1.0 * totals.actual, 0)
        drawn = np.zeros(self.values.shape)
        for outcome, weight in (("tp", row), ("fn", row), ("fp", self.fp)):
            amounts = getattr(totals, outcome)
            step = np.minimum(amounts, weight)
            change = self._change(_plus(totals, **{outcome: -step}))
            kept = 1 if outcome == "fp" else 1 - np.minimum(lost, 1)
            drawn += divide(amounts * change * kept, step, 0)
        # What the size of a class adds to that, from the curvature over half a row each way.
        half = divide(np.minimum(totals.actual, row) / 2, 1.0 * totals.actual, 0)
        curvature = sum(
            self._change(_plus(totals, x * totals.tp, x * totals.fn)) * (1 + x * (lost > 0))
            for x in (half, -half)
        )
        # It falls with the cube of the cases, and a class that shows it has one case more for that.
        of_size = divide(curvature, half, 0) * (1 + 1 / self.cases) ** 3
        return [self.axis.sum(self.shares * x) for x in (drawn, drawn - of_size)]

    def missed_variance(self) -> Array:
        """Return what the Bayesian bootstrap lacks: it divides by n + 1 where n - 1 is right."""
        axis, n, known = self.axis, self.cases, self.shares * self.is_known
        mean = axis.expand(divide(axis.sum(known * self.values), axis.sum(known), 0))
        of_several = self.values * (1 - self.values) * 2 / np.maximum(n**2 - 1, 3)
        return axis.sum(np.square(known) * np.where(n < 2, mean * (1 - mean), of_several))

    def is_too_biased(self) -> Array:
        """Compare the bias that is left, which falls fast with a class's cases, with the noise."""
        left = self.axis.sum(self.shares * np.exp2(-2 * self.cases))
        noise = np.sqrt(self.axis.sum(np.square(self.shares) / (self.cases + 1)))
        return np.asarray(self.depends_on_predictions & (left > _MOST_BIAS * noise))


def _allotted(rows: float, influence: Array, axis: Axis) -> Array:
    """Divide rows among the classes, by the square of what one row of each does to the average."""
    squares = np.square(influence)
    return divide(rows * squares, axis.expand(axis.sum(squares)), 0)


def _average_of(figures: Figures, name: MetricSpec, weights: RowWeights) -> _Average | None:
    if name.metric == "balanced-accuracy":
        # It leaves out a class with no rows. A declared class is known to belong, though.
        is_declared = figures.counts.kind.labels is not None
        name = MetricSpec("recall", "macro", fill=0.5 if is_declared else math.nan)
    is_average = registry.is_rate(name) and name.average in ("macro", "weighted")
    name = name._replace(fill=registry.fill_of_average(name, name.fill))
    return _Average(figures, name, weights) if is_average else None


def _reach_of_classes(
    figures: Figures, name: MetricSpec, weights: RowWeights, z: float
) -> tuple[Array, Array]:
    """Return how far unseen rows move the rate of each class down and up."""
    totals = figures.by_class(places := _places(figures, name))
    of_outcomes = (*weights.of_outcomes(places), weights.heavy)
    moved = [
        _rate(name, _plus(totals, **{outcome: z**2 * weight}))
        for outcome, weight in zip(("tp", "fn", "fp", "tn"), of_outcomes, strict=True)
    ]
    now = _rate(name, totals)
    down, up = (
        np.nan_to_num(x, nan=1) for x in (now - np.fmin.reduce(moved), np.fmax.reduce(moved) - now)
    )
    is_by_class = name.average is None and name.label is None
    return (down, up) if is_by_class else (down.sum(axis=-1), up.sum(axis=-1))


def _unseen_share(figures: Figures, name: MetricSpec, weights: RowWeights, z: float) -> Array:
    """Return the share that unseen rows would have among the cases that a figure rests on."""
    metric, (totals, axis) = METRICS[name.metric], figures.for_average(name.places)
    unseen: Figure = z**2 * weights.heavy
    rows = divide(axis.sum(totals.total + 0.0 * totals.tp), axis.sum(1 + 0.0 * totals.tp), 0)
    labels_per_row = np.maximum(divide(axis.sum(1.0 * totals.actual), rows, 1), 1)
    if registry.is_rate(name) and name.average == "micro":
        counted = "jaccard" if name.metric in ("f1", "fbeta") else name.metric
        rows = rates.pooled(*rates.fraction(counted, totals), axis)[1]
        rows = rows / labels_per_row
    elif Feature.CURVES in metric.needs:  # of all columns together, whose positives may be few
        rows = np.minimum(rows, axis.sum(1.0 * totals.actual))
    elif name.metric == "hamming-loss":
        # A wrong row misses its own labels, and has as many others.
        rows = axis.sum(totals.total + 0.0 * totals.tp) / (2 * labels_per_row)
    elif metric.needs == {Feature.MATRIX}:  # agreement is measured against the errors of chance
        rows = rows - divide(axis.sum(np.square(1.0 * totals.actual)), rows, 0)
        unseen *= _FAR_MISS if metric.is_ordinal else 1
    return np.asarray(unseen / (rows + unseen))


def _reach_of_ranking(
    figures: Figures, name: MetricSpec, value: Array, weights: RowWeights, z: float
) -> tuple[Array, Array]:
    """A ranking rests on the rarer side of each class, and may be anything if that has no rows."""

    def moved(rows: Figure, n: Array) -> Array:
        return np.where(n > 0, divide(rows, n / _UNSEEN_RANK + rows, 0), 1)

    def cases(totals: Totals, places: Places) -> Array:
        positive = weights.of_outcomes(places)[1]
        return np.asarray(np.minimum(totals.actual / positive, totals.negatives / weights.heavy))

    counts = figures.counts
    if name.label is not None or not scores.is_matrix(counts) or scores.is_binary_matrix(counts):
        places = _places(figures, name) if scores.is_matrix(counts) else None
        fewest = cases(figures.by_class(places), places).min(axis=-1, initial=np.inf)
        share = moved(z**2, fewest).reshape(value.shape)
        return share * value, share * (1 - value)
    weights = RowWeights(weights.heavy) if figures.strict else weights
    totals, axis = figures.for_average(None)
    n = cases(totals, None)
    parts = 1.0 * totals.actual if name.average == "weighted" else np.ones(n.shape)
    shares = divide(parts, axis.expand(axis.sum(parts)), 0)
    rows = _allotted(z**2, shares * (n > 0) / (n + 1), axis)
    share = np.reshape(axis.sum(shares * moved(rows, n)), value.shape)
    # One class may hold all that the mean lacks.
    return share, share * np.minimum((counts.width or 1) * (1 - value), 1)


def _reach_of_custom(
    figures: Figures, name: MetricSpec, value: Array, unseen: float
) -> tuple[Array, Array]:
    """Nothing is known of its form, so put the unseen rows in one cell after another."""
    (size, true, pred, amounts), _ = figures.matrix
    (floor, ceiling), total = METRICS[name.metric].limits, float(amounts.sum(dtype=float))
    if size <= _PROBED_CLASSES:
        rows, columns = np.divmod(np.arange(size * size), size)
    elif math.isfinite(ceiling):  # a cost, which is a mean
        share = unseen / (total + unseen)
        return share * (value - floor), share * (ceiling - value)
    else:  # a hit, a miss and a false alarm of each of the smallest classes
        order = np.argsort(figures.totals.actual, kind="stable")
        few, largest = order[:_PROBED_CLASSES], np.full(_PROBED_CLASSES, order[-1])
        rows, columns = np.concatenate([few, few, largest]), np.concatenate([few, largest, few])
    name = name._replace(classes=tuple(figures.classes), total=name.total or total)
    amounts = np.append(amounts, unseen)
    moved = [
        name(Confusion(size, np.append(true, row), np.append(pred, column), amounts)) - value
        for row, column in zip(rows, columns, strict=True)
    ]
    steps = np.nan_to_num(np.array(moved))
    return np.asarray(-steps.min(initial=0)), np.asarray(steps.max(initial=0))


def _reach(
    figures: Figures, name: MetricSpec, value: Array, weights: RowWeights, z: float
) -> tuple[Array, Array]:
    """Return how far unseen rows move a figure that is no average of rates, down and up."""
    if registry.is_by_class(name):
        return _reach_of_classes(figures, name, weights, z)
    if METRICS[name.metric].is_custom:
        return _reach_of_custom(figures, name, value, z**2 * weights.heavy)
    is_ranking = Feature.CURVES in METRICS[name.metric].needs
    if is_ranking and not (name.average == "micro" and scores.is_matrix(figures.counts)):
        return _reach_of_ranking(figures, name, value, weights, z)
    share = _unseen_share(figures, name, weights, z).reshape(value.shape)
    ceiling = METRICS[name.metric].limits[1]
    if math.isinf(ceiling):  # an outcome that so many rows missed has about this log loss
        return 0 * share, -share * np.log(share)
    return share * np.abs(value), share * (min(ceiling, 1) - value)


def reason_to_withhold(counts: Counts[Kind], name: MetricSpec) -> str:
    """Return why no bounds on this metric would hold their level, or an empty text."""
    average = _average_of(Figures(counts), name, RowWeights.of(counts))
    return TOO_MANY_RARE_CLASSES if average is not None and average.is_too_biased() else ""


class Correction(NamedTuple):
    """Widens the bounds that resamples, the jackknife or DeLong's variance gave."""

    figures: Figures
    z: float
    weights: RowWeights = RowWeights()
    of_seen_classes: bool = False  # whether a class with no cases counts as its stand-in for 0/0
    is_bootstrap: bool = False

    def __call__(
        self, name: MetricSpec, found: Interval[Figure], bias: Figure = 0.0, error: Figure = 0.0
    ) -> Interval[Figure]:
        """`bias` and the standard `error` are the jackknife's, if it gave the bounds."""
        value, z = np.asarray(found.estimate), self.z

        def shaped(values: Array) -> Array:
            return np.reshape(values, value.shape)

        down, up = value - found.low, found.high - value
        biases = [0 * value, np.nan_to_num(bias + 0 * value) * self._is_average(name)]
        if name.metric == "calibration-error":
            biases.append(np.nan_to_num(_CALIBRATION_BIAS * error + 0 * value))
        if (average := _average_of(self.figures, name, self.weights)) is None:
            least_down, least_up = map(shaped, _reach(self.figures, name, value, self.weights, z))
            if METRICS[name.metric].is_custom:  # a few dear mistakes may make most of it
                down, up = down + _ADVERSE * least_down / z**2, up + _ADVERSE * least_up / z**2
        else:
            least_down, least_up = map(shaped, average.reach(z))
            biases += map(shaped, average.biases())
            if self.is_bootstrap:
                margin = z * np.sqrt(shaped(average.missed_variance()))
                down, up = np.hypot(down, margin), np.hypot(up, margin)
        low = value - np.maximum(down + np.max(biases, axis=0), least_down)
        high = value + np.maximum(up - np.min(biases, axis=0), least_up)
        reason = ""
        if average is not None:
            if not self.of_seen_classes:
                unknown = shaped(average.unknown_share())
                stand_in = value if name.metric == "balanced-accuracy" else np.nan_to_num(name.fill)
                low, high = low - unknown * stand_in, high + unknown * (1 - stand_in)
            if (is_withheld := shaped(average.is_too_biased())).any():
                low, high = (np.where(is_withheld, np.nan, bound) for bound in (low, high))
                reason = TOO_MANY_RARE_CLASSES
        limits = METRICS[name.metric].limits
        return around(found.estimate, np.clip(low, *limits), np.clip(high, *limits), reason)

    def _is_average(self, name: MetricSpec) -> bool:
        """Whether it is a mean over classes. Any other figure's bias is small beside its noise."""
        if Feature.CURVES in METRICS[name.metric].needs and name.average is None:
            return name.label is None and scores.is_matrix(self.figures.counts)
        return name.average in ("macro", "weighted")
