"""The interval of an estimate: the noise of its reference, and that of its own rows.

The first comes from fitting the scale to resampled references, and the second from the delta
method, with the gradient taken along random directions so that any metric has one.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from streammetrics.advice import Advice
from streammetrics.arrays import Array, Figure
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.metrics import scores
from streammetrics.metrics.figures import Figures
from streammetrics.metrics.rates import divide
from streammetrics.metrics.registry import METRICS, MetricSpec
from streammetrics.stats import calibrator, drift, jackknife, uncertainty
from streammetrics.stats.calibrator import N_BINS, Scale
from streammetrics.stats.drift import Estimating
from streammetrics.stats.intervals import Interval, around, blocks, wilson_at, withheld
from streammetrics.stats.jackknife import Jackknife
from streammetrics.stats.small_samples import Correction, RowWeights
from streammetrics.stats.subjects import Subject

_DRAWS, _STEP = 400, 1e-4
_SPLITS = 16  # of a bin, to take its ties away
_WITH_CLUSTERS = Advice("cluster=True", "--confidence")


def intervals(
    counts: Counts[Kind], names: Sequence[MetricSpec], z: float, seed: int
) -> list[Interval[Figure]]:
    """Return the interval of each metric, whose class is given by its place."""

    def of(name: MetricSpec) -> Interval[Figure]:
        subject = Subject(counts, name.metric, name)
        if name.metric == "coverage":  # which is counted, and owes nothing to the reference
            return subject.wilson(counts, z)
        if _is_ranking(name) and isinstance(name.places, np.ndarray):  # it takes a class by name
            labels = [str(counts.classes()[place]) for place in name.places]
            subject = subject._replace(name=MetricSpec(name.metric, label=(labels or [""])[0]))
        return _interval(subject, z, seed)

    return list(map(of, names))


def difference(old: Subject, new: Subject, z: float) -> Interval[Figure]:
    """Return new minus old, for estimates from one reference, whose noise largely cancels."""
    gap = np.asarray(new.value(new.counts) - old.value(old.counts))
    if reason := _reason_to_withhold(old.counts) or _reason_to_withhold(new.counts):
        return withheld(gap, reason)
    errors = _reference_errors(new, 0) - _reference_errors(old, 0)
    spread = _reference_variance(errors) + sum(_sampling_variance(x, z, 0) for x in (old, new))
    margin = z * np.sqrt(spread) + _possible_bias(old.counts) + _possible_bias(new.counts)
    # Here the estimate of the bias is mostly noise, so the bounds hold with it and without it.
    unbiased = gap - errors.mean(axis=0)
    return around(gap, np.minimum(gap, unbiased) - margin, np.maximum(gap, unbiased) + margin)


def have_one_reference(old: Counts[Kind], new: Counts[Kind]) -> bool:
    if not all(Feature.ESTIMATES in x.kind.offers and x.n_samples() for x in (old, new)):
        return False
    return _kind_of(old).scales == _kind_of(new).scales


def _interval(subject: Subject, z: float, seed: int) -> Interval[Figure]:
    """Return Wilson's bounds for as many rows as would give the same variance."""
    estimate = np.asarray(subject.value(subject.counts))
    if reason := _reason_to_withhold(subject.counts):
        return withheld(estimate, reason)
    errors = _reference_errors(subject, seed)
    spread = (_reference_variance(errors) + _sampling_variance(subject, z, seed)).clip(1e-30)
    # A fit follows its reference's noise, which flatters the model a little.
    share = (estimate - errors.mean(axis=0)).clip(0, 1)
    # With half a row more on each side, so that a share of 0 or 1 has a width too.
    of_row = share * (1 - share)
    rows = (of_row + np.sqrt(of_row**2 + 2 * spread * (1 - 2 * share) ** 2)) / (2 * spread)
    low, high = wilson_at(share * rows, rows, z)
    reached, bias = _with_unseen_rows(subject, z), _possible_bias(subject.counts)
    low, high = np.minimum(low, reached.min(axis=0)), np.maximum(high, reached.max(axis=0))
    if _is_ranking(subject.name):
        high = high + (_without_ties(subject) - estimate).clip(0)
    found = around(estimate, np.maximum(low - bias, 0), np.minimum(high + bias, 1))
    if _is_ranking(subject.name) or subject.name.average not in ("macro", "weighted"):
        return found
    # The rate of a rare class is skewed, which the bounds of its mean with others do not show.
    correct = Correction(
        Figures(subject.counts), z, RowWeights.of(subject.counts), of_seen_classes=True
    )
    return correct(subject.name, found)


def _reason_to_withhold(counts: Counts[Kind]) -> str:
    """Say what an estimate lacks for bounds, or return "" if it lacks nothing."""
    kind = _kind_of(counts)
    if not kind.effective_rows:
        return (
            "The reference had weights or clusters, and this estimate does not hold how much "
            f"evidence they were. Count the reference with {_WITH_CLUSTERS}, or with the IDs of a "
            "dozen clusters or more, and make the estimate again."
        )
    if len(kind.scales) > 2 and kind.miscalibration is None:
        return (
            "This estimate was saved without the calibration of its reference, which bounds for "
            "three classes or more need. Make it again from the reference."
        )
    return jackknife.reason_to_withhold(counts)


def _reference_errors(subject: Subject, seed: int) -> Array:
    """Return by how much the figure errs with each of many resampled references.

    Estimates from one reference get the same resamples, so their errors can be subtracted.
    """
    kind, random = _kind_of(subject.counts), np.random.default_rng([seed, 0])
    scales, amounts = list(map(Scale._make, kind.scales)), kind.dense(subject.counts)[None]
    truth, n_rows = np.zeros((1, len(scales), N_BINS)), kind.effective_rows
    for column, scale in enumerate(scales):
        truth[0, column, : len(scale.shares)] = calibrator.smooth_chances(scale, n_rows)

    def draw(n_draws: int) -> Array:
        chances = np.zeros((n_draws, len(scales), N_BINS))
        for column, scale in enumerate(scales):
            rows, used = np.array(scale.shares) * n_rows, slice(len(scale.shares))
            fits = calibrator.refitted(truth[0, column, used], rows, n_draws, random)
            chances[:, column, used] = fits
        return _values(subject, amounts, chances)

    return _widened(subject, _in_blocks(draw, truth.size) - _values(subject, amounts, truth))


def _reference_variance(errors: Array) -> Array:
    """Return the variance of these errors, and that of their mean as an estimate of the bias.

    Resamples tell the bias of an isotonic fit only to within about half of its size.
    """
    return np.asarray(errors.var(axis=0) + np.square(errors.mean(axis=0) / 2))


def _with_unseen_rows(subject: Subject, z: float) -> Array:
    """Return the figure if the reference had z² more rows, all hits or all misses, of a decision.

    A rare class may be predicted in only a few of its rows, whose resamples vary too little.
    """
    kind = _kind_of(subject.counts)
    amounts, rows = kind.dense(subject.counts), np.zeros(kind.chances.shape)
    for row, scale in zip(rows, map(Scale._make, kind.scales), strict=True):
        row[: len(scale.shares)] = np.array(scale.shares) * kind.effective_rows
    # The bin of a threshold holds both decisions, so its rows are split as the new rows are.
    parts = divide(amounts, amounts.sum(axis=-1, keepdims=True), 0)
    unseen = z**2 / len(rows)
    steps = unseen / ((parts * rows[..., None]).sum(axis=1) + unseen)  # by column and decision
    if _is_ranking(subject.name):
        steps, chances = np.moveaxis(parts * steps[:, None], -1, 0), kind.chances
    else:  # Only decisions matter, so each gets a bin of its own.
        totals, own_bin = amounts.sum(axis=1), np.eye(amounts.shape[-1])
        chances = divide((amounts * kind.chances[..., None]).sum(axis=1), totals, 0)
        steps, amounts = own_bin[:, None] * steps, totals[:, None] * own_bin
    moved = np.concatenate([chances + steps * (end - chances) for end in (0, 1)])
    return _values(subject, amounts[None], moved)


def _without_ties(subject: Subject) -> Array:
    """Return a ranking's figure if the scores within each bin differ, as most models' scores do.

    Average precision gives tied rows the precision of their last one, which biases it low.
    """
    kind = _kind_of(subject.counts)
    amounts, chances = (
        x.repeat(_SPLITS, axis=1)[None] for x in (kind.dense(subject.counts), kind.chances)
    )
    return np.asarray(_values(subject, amounts / _SPLITS, chances)[0])


def _sampling_variance(subject: Subject, z: float, seed: int) -> Array:
    """Return the variance that comes from the estimate's own rows."""
    counts, random = subject.counts, np.random.default_rng([seed, 1])
    if counts.is_clustered:
        return np.square(Jackknife.of(counts, subject.value).spread.margin(z) / z)
    uncertainty.require_unweighted(counts)
    amounts, chances = (kind := _kind_of(counts)).dense(counts), kind.chances[None]

    def draw(n_draws: int) -> Array:  # a count's variance is the count itself
        signs = 2 * random.integers(0, 2, (n_draws, *amounts.shape), np.int8) - 1
        return _values(subject, amounts + _STEP * np.sqrt(amounts) * signs, chances)

    return np.asarray(_widened(subject, _in_blocks(draw, amounts.size)).var(axis=0) / _STEP**2)


def _possible_bias(counts: Counts[Kind]) -> float:
    """Return how far the figures of three classes or more may be off as their scores drift.

    Each column is corrected by itself. That is right for the rows of the reference, and less so
    the further the other columns move, unless there was nothing to correct. A reference of n rows
    can hide a miscalibration of about 1 / sqrt(n) in its noise.
    """
    if (kind := _kind_of(counts)).miscalibration is None:
        return 0.0
    miscalibration = kind.miscalibration + 1 / math.sqrt(kind.effective_rows)
    return miscalibration * min(2 * drift.drift(counts).distance, 1)


def _is_ranking(name: MetricSpec) -> bool:
    return Feature.CURVES in METRICS[name.metric].needs


def _kind_of(counts: Counts[Kind]) -> Estimating:
    assert isinstance(counts.kind, Estimating)
    return counts.kind


def _values(subject: Subject, amounts: Array, chances: Array) -> Array:
    figures = _kind_of(subject.counts).figures_of(subject.counts, amounts, chances)
    return np.asarray(subject.name.evaluate(figures))


def _in_blocks(draw: Callable[[int], Array], n_values: int) -> Array:
    """Join the results of all draws, each of which takes room for `n_values`."""
    return np.concatenate([draw(len(block)) for block in blocks(_DRAWS, n_values)])


def _widened(subject: Subject, draws: Array) -> Array:
    """Allow for columns having been drawn apart, though a row of one class is of no other.

    That at most doubles the variance of a mean of rankings, which reads all columns of each row.
    """
    is_mean = subject.name.label is None and scores.is_matrix(subject.counts)
    if not (is_mean and _is_ranking(subject.name)):
        return draws
    return np.asarray((mean := draws.mean(axis=0)) + (draws - mean) * math.sqrt(2))
