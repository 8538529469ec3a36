"""The normal course of each signal, and how surprising a stretch of panes is beside it.

History gives each ratio a level for each hour of the day, and each signal the variance of its
mean over spans of several lengths. That variance holds cycles, bursts and slow wander alike.
"""

import math
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array
from streammetrics.metrics.rates import divide
from streammetrics.monitor.calendars import DAY, HOUR, WEEK, Calendar

SPANS = (1, 2, 3, 6, 12, 24)  # in panes
_SPANS_SEEN = 10  # how many of one length history must hold
_PRIOR_LOSSES = 20  # that an hour's own level must outweigh
_LEAST_NOISE = 0.1  # of a metric that is no count, as a share of a count's


def seasons(calendar: Calendar, indices: Array) -> tuple[Array, Array, int]:
    """Each pane's cycle and its slot in that, and the number of slots.

    Those are days and hours, or for daily panes weeks and days.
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
    """Of some panes, by ratio: the losses, those that were expected, and the cases."""

    found: Array
    expected: Array
    cases: Array

    def by_signal(self, starts: Array) -> "Sums":
        """The mean over each signal's ratios that have cases, and its effective number of cases."""
        share = divide(1, self.cases, 0)
        n_ratios = np.add.reduceat(self.cases > 0, starts[:-1], axis=-1, dtype=float)
        found, expected, inverse = (
            divide(np.add.reduceat(x * share, starts[:-1], axis=-1), n_ratios, 0)
            for x in (self.found, self.expected, 1)
        )
        return Sums(found, expected, divide(n_ratios, inverse, 0))


class SeasonalBaseline(NamedTuple):
    """All but the first are by span, group and metric."""

    levels: Array  # of each ratio, by slot
    variance: Array  # of a span with the usual cases, per unit of expected loss
    cases: Array  # the usual number
    freedom: Array  # with which the variance is known

    @classmethod
    def of(
        cls, panes: Array, cycles: Array, slots: Array, n_slots: int, starts: Array
    ) -> "SeasonalBaseline":
        """`panes` holds the losses and cases of every pane in turn, empty ones too."""
        losses, cases = panes[:, 0], panes[:, 1]
        by_slot = _summed(panes, slots, n_slots)
        # Each cycle is judged by the others alone, as later ones will be.
        expected = np.zeros_like(losses)
        for cycle in np.unique(cycles):
            mine = cycles == cycle
            others = (by_slot - _summed(panes[mine], slots[mine], n_slots)).clip(0)
            expected[mine] = _levels(others)[slots[mine]] * cases[mine]
        running = [np.cumsum(np.insert(x, 0, 0, axis=0), axis=0) for x in (losses, expected, cases)]
        learned = []
        for span in (x for x in SPANS if x == 1 or x * _SPANS_SEEN <= len(panes)):
            sums = Sums(*((x[span:] - x[:-span]).round(6) for x in running)).by_signal(starts)
            learned.append(_variation(sums, cycles[span - 1 :] - cycles[0], span))
        return cls(_levels(by_slot), *map(np.array, zip(*learned, strict=True)))

    def score(self, place: int, sums: Sums, counted: Array, doubt: Array | float = 1) -> Array:
        """The normal deviate of each signal's excess loss. `doubt` scales its variance."""
        found, expected, cases = sums
        least = self.sampling(sums, counted)
        variance = (
            self.variance[place] * expected * np.maximum(divide(self.cases[place], cases, 1), 1)
        )
        variance, freedom = np.maximum(variance, least) * doubt, self.freedom[place]
        excess = np.maximum(found - divide(0.5 * counted, cases, 0), expected)
        squared = deviance(excess, expected, least * doubt, variance)
        # From Student's t to the normal distribution, by Wallace's formula.
        return np.asarray(
            np.sqrt(freedom * np.log1p(squared / freedom)) * (8 * freedom + 1) / (8 * freedom + 3)
        )

    def sampling(self, sums: Sums, counted: Array) -> Array:
        """The variance of so many cases, were all that single panes vary by due to drawing."""
        _, expected, cases = sums
        least = np.where(counted, np.clip(1 - expected, 0.1, 1), _LEAST_NOISE)
        of_a_case = self.variance[0] * self.cases[0]
        # Bursts that a small group's history happens to lack show in that of all rows.
        return np.asarray(
            divide(
                np.maximum(np.maximum(of_a_case, np.minimum(of_a_case[:1], 2 * least)), least)
                * expected,
                cases,
                np.inf,
            )
        )


def _summed(panes: Array, slots: Array, n_slots: int) -> Array:
    return np.array([panes[slots == slot].sum(axis=0) for slot in range(n_slots)])


def _levels(by_slot: Array) -> Array:
    losses, cases = by_slot[:, 0], by_slot[:, 1]
    usual = (losses.sum(axis=0) + 0.5) / (cases.sum(axis=0) + 1)
    return np.asarray(usual * (losses + _PRIOR_LOSSES) / (usual * cases + _PRIOR_LOSSES))


def _variation(sums: Sums, cycles: Array, span: int) -> tuple[Array, Array, Array]:
    found, expected, cases = sums
    n_spans = np.count_nonzero(cases, axis=0)
    usual = divide(cases.sum(axis=0), n_spans, 0)
    squares = divide((found - expected) ** 2, expected, 0) * np.minimum(divide(cases, usual, 0), 1)
    variance = divide(squares.sum(axis=0), n_spans, np.inf)
    # Satterthwaite's freedom, from how much that variance differs between cycles.
    (firsts,) = np.diff(cycles, prepend=-1).nonzero()
    gaps = np.add.reduceat(
        squares - np.nan_to_num(variance, posinf=0) * (cases > 0), firsts, axis=0
    )
    freedom = divide(2 * squares.sum(axis=0) ** 2, np.square(gaps).sum(axis=0), np.inf)
    fewest = min(len(firsts), len(cases) // span) - 1
    return (
        np.nan_to_num(variance, posinf=1e12),
        usual,
        np.maximum(np.minimum(np.maximum(freedom, fewest), n_spans / span), 1),
    )


def deviance(found: Array, expected: Array, sampling: Array, variance: Array) -> Array:
    """The squared distance of a loss from the expected one, under a negative binomial.

    Its `sampling` part is that of a count, and the rest of its `variance` scales the level. Both
    lean towards high losses, which a normal distribution would take for drops.
    """
    with np.errstate(all="ignore"):
        unit = sampling / expected
        count, mean = found / unit, expected / unit
        shape = expected**2 / np.maximum(variance - sampling, 1e-6 * sampling)
        half = np.where(count > 0, count * np.log(count / mean), 0)
        half -= (count + shape) * np.log1p((count - mean) / (mean + shape))
    return np.asarray(np.nan_to_num(2 * half, posinf=0).clip(0))


def steady(panes: Sums, starts: Array) -> Sums:
    """A span's sums by signal, with its worst panes cut down to the next: a drop must last."""
    whole = Sums(*(x.sum(axis=0) for x in panes))
    sums, n_panes = whole.by_signal(starts), len(panes.found)
    if n_panes == 1:
        return sums
    excess = Sums(panes.found - panes.expected, whole.expected, whole.cases).by_signal(starts).found
    cap = np.sort(excess, axis=0)[-2 if n_panes < 6 else -3]
    return sums._replace(found=sums.expected + np.minimum(excess, cap).sum(axis=0))
