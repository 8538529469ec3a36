"""The usual level and variance of each signal, and the z-score of a span of panes against them.

History gives each ratio a level for each hour of the day. It gives each signal the variance of its
mean over spans of several lengths, which includes cycles, bursts and slow drift alike.
"""

import math
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array
from streammetrics.metrics.rates import divide
from streammetrics.monitor.calendars import DAY, HOUR, WEEK, Calendar

SPANS = (1, 2, 3, 6, 12, 24)  # the numbers of consecutive panes that are tested together
_MIN_SPANS_IN_HISTORY = 10  # A length of span is used only if the history holds this many of it.
_PRIOR_LOSSES = 20  # the strength of the prior that pulls an hour's level towards the overall one
# For a metric that is no share of cases, the least variance, relative to that of a Poisson count.
_MIN_DISPERSION = 0.1


def seasons(calendar: Calendar, indices: Array) -> tuple[Array, Array, int]:
    """Return each pane's cycle, its slot within that cycle, and the number of slots.

    A cycle is a day and a slot an hour. For daily panes, a cycle is a week and a slot a day.
    """
    if calendar.step > DAY:
        return indices, np.zeros(len(indices), int), 1
    period, width = (WEEK, DAY) if calendar.step == DAY else (DAY, max(calendar.step, HOUR))
    middles = [
        calendar.wall_clock(calendar.start(index) + calendar.step / 2) for index in indices.tolist()
    ]
    cycles, phases = np.divmod(middles, period)
    return cycles.astype(int), (phases // width).astype(int), math.ceil(period / width)


class Sums(NamedTuple):
    """Observed losses, expected losses and cases, by group and ratio, and perhaps first by pane."""

    observed: Array
    expected: Array
    cases: Array

    def last(self, n_panes: int) -> "Sums":
        """Return the latest panes."""
        return Sums(*(x[-n_panes:] for x in self))

    def total(self) -> "Sums":
        """Add up the panes."""
        return Sums(*(x.sum(axis=0) for x in self))

    def by_signal(self, starts: Array) -> "Sums":
        """Return each signal's mean loss per case, and its effective number of cases.

        The mean is over the signal's ratios that have cases. `starts` is `Signals.starts`.
        """
        per_case = divide(1, self.cases, 0)
        n_ratios = np.add.reduceat(self.cases > 0, starts[:-1], axis=-1, dtype=float)
        observed, expected, inverse_cases = (
            divide(np.add.reduceat(x * per_case, starts[:-1], axis=-1), n_ratios, 0)
            for x in (self.observed, self.expected, 1)
        )
        return Sums(observed, expected, divide(n_ratios, inverse_cases, 0))


class SeasonalBaseline(NamedTuple):
    """What history says of each signal. All but `levels` are by span, group and metric."""

    levels: Array  # the expected loss per case, by slot, group and ratio
    variance: Array  # of a span that has the usual number of cases, per unit of expected loss
    usual_cases: Array
    degrees_of_freedom: Array  # of the estimated variance

    @classmethod
    def fit(
        cls, panes: Array, cycles: Array, slots: Array, n_slots: int, starts: Array
    ) -> "SeasonalBaseline":
        """Learn from the losses and cases of consecutive panes, the empty ones included."""
        losses, cases = panes[:, 0], panes[:, 1]
        by_slot = _sum_by_slot(panes, slots, n_slots)
        # Leave-one-out cross-validation: each cycle is compared with the levels of the others.
        # Its errors are then as large as those of a future cycle, which had no part in the levels.
        expected = np.zeros_like(losses)
        for cycle in np.unique(cycles):
            held_out = cycles == cycle
            others = (by_slot - _sum_by_slot(panes[held_out], slots[held_out], n_slots)).clip(0)
            expected[held_out] = _estimate_levels(others)[slots[held_out]] * cases[held_out]
        running = [np.cumsum(np.insert(x, 0, 0, axis=0), axis=0) for x in (losses, expected, cases)]
        by_span = []
        for span in (x for x in SPANS if x == 1 or x * _MIN_SPANS_IN_HISTORY <= len(panes)):
            sums = Sums(*((x[span:] - x[:-span]).round(6) for x in running)).by_signal(starts)
            by_span.append(_estimate_variance(sums, cycles[span - 1 :] - cycles[0], span))
        return cls(_estimate_levels(by_slot), *map(np.array, zip(*by_span, strict=True)))

    @property
    def spans(self) -> tuple[int, ...]:
        """The lengths of span that the history was long enough for."""
        return SPANS[: len(self.variance)]

    def z_scores(
        self, span_index: int, sums: Sums, is_share: Array, variance_inflation: Array | float = 1
    ) -> Array:
        """Return each signal's excess loss over a span as a standard normal deviate, or else 0."""
        observed, expected, cases = sums
        sampling = self.sampling_variance(sums, is_share)
        # Fewer cases than usual add to the variance. More do not reduce it, as bursts remain.
        scarcity = np.maximum(divide(self.usual_cases[span_index], cases, 1), 1)
        variance = np.maximum(self.variance[span_index] * expected * scarcity, sampling)
        # A count gets a continuity correction of half a case.
        corrected = np.maximum(observed - divide(0.5 * is_share, cases, 0), expected)
        t_squared = deviance(
            corrected, expected, sampling * variance_inflation, variance * variance_inflation
        )
        return _t_to_normal(t_squared, self.degrees_of_freedom[span_index])

    def sampling_variance(self, sums: Sums, is_share: Array) -> Array:
        """Return the variance of each mean loss if all variation of single panes were sampling."""
        _, expected, cases = sums
        # A dispersion is a variance per unit of expected loss. That of a binomial share is 1 - p.
        least = np.where(is_share, np.clip(1 - expected, 0.1, 1), _MIN_DISPERSION)
        learned = self.variance[0] * self.usual_cases[0]
        # A small group's history may happen to lack the bursts that show in that of all rows.
        of_all_rows = np.minimum(learned[:1], 2 * least)
        dispersion = np.maximum(np.maximum(learned, of_all_rows), least)
        return np.asarray(divide(dispersion * expected, cases, np.inf))


def _t_to_normal(t_squared: Array, degrees_of_freedom: Array) -> Array:
    """Convert Student's t to a normal deviate, by the approximation of Wallace (1959)."""
    n = degrees_of_freedom
    return np.asarray(np.sqrt(n * np.log1p(t_squared / n)) * (8 * n + 1) / (8 * n + 3))


def _sum_by_slot(panes: Array, slots: Array, n_slots: int) -> Array:
    return np.array([panes[slots == slot].sum(axis=0) for slot in range(n_slots)])


def _estimate_levels(by_slot: Array) -> Array:
    """Return each slot's loss per case: a gamma-Poisson posterior mean around the overall rate."""
    losses, cases = by_slot[:, 0], by_slot[:, 1]
    overall = (losses.sum(axis=0) + 0.5) / (cases.sum(axis=0) + 1)
    return np.asarray(overall * (losses + _PRIOR_LOSSES) / (overall * cases + _PRIOR_LOSSES))


def _estimate_variance(sums: Sums, cycles: Array, span: int) -> tuple[Array, Array, Array]:
    """Return the variance, usual cases and degrees of freedom, from all spans of one length.

    The variance is the mean squared Pearson residual, with less weight on spans of few cases. The
    degrees of freedom follow Satterthwaite (1946), from how that variance differs between cycles.
    """
    observed, expected, cases = sums
    n_spans = np.count_nonzero(cases, axis=0)
    usual_cases = divide(cases.sum(axis=0), n_spans, 0)
    weights = np.minimum(divide(cases, usual_cases, 0), 1)
    squares = divide((observed - expected) ** 2, expected, 0) * weights
    variance = divide(squares.sum(axis=0), n_spans, np.inf)
    (cycle_starts,) = np.diff(cycles, prepend=-1).nonzero()
    deviations = squares - np.nan_to_num(variance, posinf=0) * (cases > 0)
    by_cycle = np.add.reduceat(deviations, cycle_starts, axis=0)
    satterthwaite = divide(2 * squares.sum(axis=0) ** 2, np.square(by_cycle).sum(axis=0), np.inf)
    # Whole cycles count as independent, and no more spans do than fit in without overlapping.
    fewest, most = min(len(cycle_starts), len(cases) // span) - 1, n_spans / span
    degrees_of_freedom = np.maximum(np.minimum(np.maximum(satterthwaite, fewest), most), 1)
    return np.nan_to_num(variance, posinf=1e12), usual_cases, degrees_of_freedom


def deviance(observed: Array, expected: Array, sampling: Array, variance: Array) -> Array:
    """Return the negative binomial deviance of a loss: a squared distance from the expected one.

    The `sampling` part of the `variance` is that of a Poisson count, and the rest comes from a
    gamma-distributed level. Both are skewed towards high losses, which a normal distribution would
    take for drops.
    """
    with np.errstate(all="ignore"):
        unit = sampling / expected
        count, mean = observed / unit, expected / unit
        shape = expected**2 / np.maximum(variance - sampling, 1e-6 * sampling)
        log_ratio = np.where(count > 0, count * np.log(count / mean), 0)
        log_ratio -= (count + shape) * np.log1p((count - mean) / (mean + shape))
    return np.asarray(np.nan_to_num(2 * log_ratio, posinf=0).clip(0))


def winsorize(panes: Sums, starts: Array) -> Sums:
    """Return a span's sums by signal, with its worst one or two panes capped at the next worst.

    A drop must then last for several panes, and a single burst does not count as one.
    """
    total = panes.total()
    sums, n_panes = total.by_signal(starts), len(panes.observed)
    if n_panes == 1:
        return sums
    by_pane = Sums(panes.observed - panes.expected, total.expected, total.cases)
    excess = by_pane.by_signal(starts).observed
    cap = np.sort(excess, axis=0)[-2 if n_panes < 6 else -3]
    return sums._replace(observed=sums.expected + np.minimum(excess, cap).sum(axis=0))
