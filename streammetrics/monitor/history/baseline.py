"""The usual level and variance of each signal, and the z-score of a span of panes against them.

History gives each ratio a level for each hour of the day, and a factor for each day of the week. It
gives each signal the variance of its mean over spans of several lengths, which includes cycles,
bursts and slow drift alike.
"""

import math
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array
from streammetrics.metrics.rates import divide
from streammetrics.monitor.calendars import DAY, HOUR, WEEK, Calendar

SPANS = (1, 2, 3, 6, 12, 24)  # the numbers of consecutive panes that are tested together
WINDOW = SPANS[-1]
# For a metric that is no share of cases, the least variance, relative to that of a Poisson count.
_MIN_DISPERSION = 0.1


class Seasons(NamedTuple):
    """Where each of some panes lies in the daily and the weekly cycle.

    A cycle is a day and a slot an hour. For daily panes, a cycle is a week and a slot a day. Longer
    panes have no cycle, and each counts as one day.
    """

    cycles: Array
    slots: Array
    n_slots: int
    days: Array
    weekdays: Array

    @classmethod
    def of(cls, calendar: Calendar, indices: Array) -> "Seasons":
        if calendar.step > DAY:
            return cls(indices, np.zeros_like(indices), 1, indices, np.zeros_like(indices))
        period, width = (WEEK, DAY) if calendar.step == DAY else (DAY, max(calendar.step, HOUR))
        middles = calendar.starts(indices) + calendar.step / 2
        if calendar.tz is not None:
            middles = np.array([*map(calendar.wall_clock, middles.tolist())])
        cycles, slots, days = (
            x.astype(int) for x in (middles // period, middles % period // width, middles // DAY)
        )
        return cls(cycles, slots, math.ceil(period / width), days, days % 7)


class Sums(NamedTuple):
    """Observed losses, expected losses and cases, by group and ratio, and perhaps first by pane."""

    observed: Array
    expected: Array
    cases: Array

    def last(self, n_panes: int) -> "Sums":
        """Return the latest panes."""
        return Sums(self.observed[-n_panes:], self.expected[-n_panes:], self.cases[-n_panes:])

    def total(self) -> "Sums":
        """Add up the panes."""
        return Sums(*map(np.add.reduce, self))

    def by_signal(self, starts: Array) -> "Sums":
        """Return each signal's mean loss per case, and its effective number of cases.

        The mean is over the signal's ratios that have cases. `starts` is `Signals.starts`.
        """
        per_case = divide(1, self.cases, 0)
        if starts[-1] == len(starts) - 1:  # each signal is one ratio
            return Sums(self.observed * per_case, self.expected * per_case, self.cases)
        n_ratios = np.add.reduceat(self.cases > 0, starts[:-1], axis=-1, dtype=float)
        observed, expected, inverse_cases = (
            divide(np.add.reduceat(x * per_case, starts[:-1], axis=-1), n_ratios, 0)
            for x in (self.observed, self.expected, 1)
        )
        return Sums(observed, expected, divide(n_ratios, inverse_cases, 0))


class SeasonalBaseline(NamedTuple):
    """What history says of each signal. The variances are by span, group and metric."""

    levels: Array  # the expected loss per case, by slot, group and ratio
    variance: Array  # of a span that has the usual number of cases, per unit of expected loss
    usual_cases: Array
    degrees_of_freedom: Array  # of the estimated variance
    weekday_factors: Array | None  # by weekday, group and ratio, if there is a weekly cycle

    @property
    def spans(self) -> tuple[int, ...]:
        """The lengths of span that the history was long enough for."""
        return SPANS[: len(self.variance)]

    def levels_at(self, seasons: Seasons) -> Array:
        """Return the expected loss per case, by pane, group and ratio."""
        levels, factors = self.levels[seasons.slots], self.weekday_factors
        return np.asarray(levels if factors is None else levels * factors[seasons.weekdays])

    def z_scores(
        self, spans: int | slice, sums: Sums, is_share: Array, variance_inflation: Array | float = 1
    ) -> Array:
        """Return each signal's excess loss over a span as a standard normal deviate, or else 0."""
        observed, expected, cases = sums
        sampling, variance = self.variances(spans, sums, is_share)
        # A count gets a continuity correction of half a case.
        corrected = np.maximum(observed - divide(0.5 * is_share, cases, 0), expected)
        t_squared = deviance(
            corrected, expected, sampling * variance_inflation, variance * variance_inflation
        )
        return _t_to_normal(t_squared, self.degrees_of_freedom[spans])

    def variances(self, spans: int | slice, sums: Sums, is_share: Array) -> tuple[Array, Array]:
        """Return the sampling variance and the whole variance of each mean loss."""
        sampling = self.sampling_variance(sums, is_share)
        # Fewer cases than usual add to the variance. More do not reduce it, as bursts remain.
        scarcity = np.maximum(divide(self.usual_cases[spans], sums.cases, 1), 1)
        return sampling, np.maximum(self.variance[spans] * sums.expected * scarcity, sampling)

    def sampling_variance(self, sums: Sums, is_share: Array) -> Array:
        """Return the variance of each mean loss if all variation of single panes were sampling."""
        _, expected, cases = sums
        # A dispersion is a variance per unit of expected loss. That of a binomial share is 1 - p.
        least = np.where(is_share, np.maximum(1 - np.maximum(expected, 0), 0.1), _MIN_DISPERSION)
        learned = self.variance[0] * self.usual_cases[0]
        # A small group's history may happen to lack the bursts that show in that of all rows.
        of_all_rows = np.minimum(learned[:1], 2 * least)
        dispersion = np.maximum(np.maximum(learned, of_all_rows), least)
        return np.asarray(divide(dispersion * expected, cases, np.inf))


def _t_to_normal(t_squared: Array, degrees_of_freedom: Array) -> Array:
    """Convert Student's t to a normal deviate, by the approximation of Wallace (1959)."""
    n = degrees_of_freedom
    return np.asarray(np.sqrt(n * np.log1p(t_squared / n)) * (8 * n + 1) / (8 * n + 3))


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
    return np.where((log_ratio > 0) & (log_ratio < np.inf), 2 * log_ratio, 0)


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
