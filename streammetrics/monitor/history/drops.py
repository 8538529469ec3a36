"""The statistical tests that find a drop, name the signal that explains it, and find its end.

One cause shows in many signals, and must be one incident. So while an incident is open, the groups
that share rows with it are expected to stay at their level since it began, and to show its excess
losses. Only a further drop counts there. All other groups are tested as if nothing were open.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streammetrics.arrays import Array
from streammetrics.metrics.rates import divide
from streammetrics.monitor.history.baseline import (
    WINDOW,
    SeasonalBaseline,
    Sums,
    deviance,
    winsorize,
)
from streammetrics.monitor.history.groups import FollowedGroups
from streammetrics.monitor.history.signals import Signals

_EFFECTIVE_TESTS = 2  # In simulations, all lengths of span act like this many independent tests.
# In simulations, slow drift joins only this share of the tests that its variance implies.
_SLOW_TEST_FACTOR = 0.6
_SURGE_Z = 2.0  # by which a pane's rows must exceed what those before suggest, to be a surge
_SINGLE_PANE_FACTOR = 2.0  # A single pane needs this many times the usual squared z-score.
# A signal has recovered if it is less than the first of these z-scores above its baseline, and more
# than the second below its level during the incident.
_Z_NEAR_BASELINE, _Z_BELOW_INCIDENT = 1.0, 3.0
# A further drop is a new incident only if another signal explains it this many times as well.
_NEW_INCIDENT_FACTOR = 1.5


class Signal(NamedTuple):
    """One metric in one group, by their places in the arrays."""

    row: int
    metric: int


class PaneEvidence(NamedTuple):
    """What the tests of one pane go by."""

    panes: Sums  # the window, oldest first
    n_usable: Array  # for each group, how many of the latest panes no transition has used
    learned_cases: Array | None  # by signal, the cases behind a level that history did not give
    incidents: Sequence[Signal]  # those that are open
    level: Sums | None  # the total of all panes since the latest transition's change of level


@dataclass(frozen=True)
class DropTests:
    """The tests of one set of groups. The baseline has a row for each of them."""

    baseline: SeasonalBaseline
    signals: Signals
    groups: FollowedGroups
    is_share: Array  # see `Signals.are_shares`
    min_drop: float
    false_alarm_rate: float  # the chance of a false incident in one pane
    has_smooth_traffic: bool  # whether a pane has about as many rows as the one before

    @functools.cached_property
    def _signal_weights(self) -> Array:
        """Each signal's share of the false alarms, for a weighted Bonferroni correction.

        All rows get half and the groups share the rest, and likewise the first metric gets half.
        """
        rows, metrics = (
            np.array([max(n - 1, 1), *[1] * (n - 1)]) for n in self.baseline.variance.shape[1:]
        )
        return np.outer(rows / rows.sum(), metrics / metrics.sum())

    @functools.cached_property
    def _critical_values(self) -> Array:
        """The z-score that opens an incident, by length of span, group and metric."""
        spans, variance = np.array(self.baseline.spans), self.baseline.variance
        # Consecutive tests are correlated, because spans overlap and signals drift slowly. So there
        # is an independent chance of a false alarm only once in this many panes.
        implied, lengths = divide(spans[-1] * variance[-1], variance, 0), spans[:, None, None]
        limit = np.maximum(_SLOW_TEST_FACTOR * implied, 2 * lengths)
        panes_per_test = np.minimum(implied, limit).clip(lengths, spans[-1])
        alphas = self._signal_weights * self.false_alarm_rate * panes_per_test / _EFFECTIVE_TESTS
        critical = _upper_quantiles(np.minimum(alphas, 0.05))
        # A single bad pane may be a burst, so it needs more evidence. In a group it does not count
        # at all, unless the history is too short for longer spans.
        critical[0] *= math.sqrt(_SINGLE_PANE_FACTOR)
        if len(spans) > 1:
            critical[0, 1:] = np.inf
        return critical

    @functools.cached_property
    def _panes_of_spans(self) -> Array:
        """For each length of span, which panes of the window it has."""
        return np.array([np.arange(WINDOW) >= WINDOW - n for n in self.baseline.spans], float)

    def _span_totals(self, window: Sums) -> Sums:
        """Return the totals of a window's spans, by their length."""
        totals = (self._panes_of_spans @ x.reshape(WINDOW, -1) for x in window)
        return Sums(*(x.reshape(len(x), *window.cases.shape[1:]) for x in totals))

    def suspect_windows(self, panes: Sums) -> Array:
        """Return for each whole window among consecutive panes whether it may hold a drop."""
        n_windows, shape = len(panes.cases) + 1 - WINDOW, panes.cases.shape[1:]
        windows = (sliding_window_view(x.reshape(len(x), -1), WINDOW, axis=0) for x in panes)
        totals = (self._panes_of_spans @ x.swapaxes(1, 2) for x in windows)
        by_window = Sums(*(x.reshape(n_windows, -1, *shape) for x in totals))
        return np.asarray(self._suspect_spans(by_window).any(axis=1))

    def _suspect_spans(self, totals: Sums) -> Array:
        """Return which spans may hold a drop, by Pearson's residual, a bound on the z-score."""
        sums = totals.by_signal(self.signals.starts)
        _, variance = self.baseline.variances(slice(None), sums, self.is_share)
        limit = np.maximum(self._critical_values * np.sqrt(variance), self.min_drop)
        # The margin is for rounding, which may depend on the number of windows.
        return np.asarray((sums.observed - sums.expected >= limit * (1 - 1e-9)).any(axis=(-2, -1)))

    def find_drop(self, evidence: PaneEvidence) -> tuple[Signal, int] | None:
        """Return the signal that explains the clearest drop best, and for how many panes."""
        highest, strongest, totals = 1.0, None, self._span_totals(evidence.panes)
        factors, inflations = self._expect_incidents(totals, evidence)
        is_suspect = self._suspect_spans(totals._replace(expected=totals.expected * factors))
        for span_index in np.flatnonzero(is_suspect).tolist():
            is_usable = evidence.n_usable[:, None] >= (n_panes := self.baseline.spans[span_index])
            if not is_usable.any():
                break
            span, variance_inflation = evidence.panes.last(n_panes), inflations[span_index]
            span = span._replace(expected=span.expected * factors[span_index])
            sums = winsorize(span, self.signals.starts)
            z_scores = self.baseline.z_scores(span_index, sums, self.is_share, variance_inflation)
            exceedance = z_scores / self._critical_values[span_index]
            exceedance *= is_usable & (sums.observed - sums.expected >= self.min_drop)
            if n_panes == 1:
                exceedance *= self._trust_in_newest(evidence.panes)
            if exceedance.max() > highest:
                highest, strongest = exceedance.max(), (span, exceedance, variance_inflation)
        if strongest is None:
            return None
        signal = self._likeliest_signal(*strongest, evidence)
        longest = int(evidence.n_usable[signal.row])
        if self._touched_by(evidence.incidents)[signal.row]:
            longest = len(strongest[0].cases)
        spans = (evidence.panes.last(n) for n in range(1, longest + 1))
        # The duration is a maximum-likelihood estimate of the change point.
        return signal, 1 + int(np.argmax([self._drop_deviance(x.total())[signal] for x in spans]))

    def _trust_in_newest(self, panes: Sums) -> float:
        """Return a factor for the z-score of one pane, which is under 1 if a burst may explain it.

        Repeated rows, such as retries, come on top of the usual traffic, and weigh most when that
        is thin. A real drop shows in the next pane too.
        """
        if not self.has_smooth_traffic:
            return 1
        earlier, before, now = panes.cases[-3:, 0, 0]
        before *= max(before / earlier, 1) if earlier else 1  # as traffic grows in the morning
        excess = panes.observed[-1, 0, 0] - panes.expected[-1, 0, 0]
        if before and now - before > max(_SURGE_Z * math.sqrt(before + now), excess / 2):
            return 0
        usual = self.baseline.usual_cases[0, 0, 0]
        return math.sqrt(2 * now / usual) if 2 * now < usual else 1

    def _touched_by(self, incidents: Sequence[Signal]) -> Array:
        """Return for each group whether it shares rows with any of the incidents."""
        is_touched = np.zeros(len(self.groups.keys), bool)
        for incident in incidents:
            is_touched |= self.groups.relatives(incident.row).overlaps
        return is_touched

    def _expect_incidents(self, totals: Sums, evidence: PaneEvidence) -> tuple[Array, Array]:
        """Return for each span the factor by which the open incidents raise its expected losses.

        The second result is the factor by which estimated levels inflate the variance.
        """
        ones: Array = np.ones((len(totals.cases), 1, 1))
        inflation = ones
        if evidence.learned_cases is not None:
            cases = totals.by_signal(self.signals.starts).cases
            inflation = 1 + divide(cases, evidence.learned_cases, 1e12)
        if evidence.level is None:
            return ones, inflation
        factor, level_inflation = self._earlier_level(totals, evidence.level)
        spill = sum(self._spill(totals, incident) for incident in evidence.incidents)
        factor = np.maximum(factor, 1 + divide(spill, totals.expected, 0))
        is_touched = self._touched_by(evidence.incidents)[:, None]
        return (
            np.where(is_touched, factor, 1),
            np.where(is_touched, np.maximum(level_inflation, inflation), inflation),
        )

    def _earlier_level(self, recent: Sums, whole: Sums) -> tuple[Array, Array]:
        """Return by what factor the panes of `whole` before the `recent` ones exceed the baseline.

        That level is itself an estimate. The second result is the factor by which this inflates
        the variance, as in a two-sample test.
        """
        earlier = Sums(
            *(np.maximum((a - b).round(6), 0) for a, b in zip(whole, recent, strict=True))
        )
        factor = np.maximum(divide(earlier.observed, earlier.expected, 1), 1)
        now, before = (x.by_signal(self.signals.starts).cases for x in (recent, earlier))
        return factor, 1 + divide(now, before, 1e12)

    def _spill(self, totals: Sums, incident: Signal) -> Array:
        """Return the most that an incident's excess losses can add to other groups and ratios.

        Its share of the traffic may vary over the day, and with it the level of all rows.
        """
        excess = np.maximum((totals.observed - totals.expected)[:, [incident.row]], 0)
        overlaps = self.groups.relatives(incident.row).overlaps[:, None]
        spill: Array = overlaps * excess * (incident.row > 0)
        spill[:, incident.row] = 0
        if (reached := self.signals.ratios_sharing_losses(incident.metric)) is not None:
            own = excess[..., [self.signals.starts[incident.metric]]]
            spill = np.maximum(spill, overlaps * reached * own)
        return spill

    def _drop_deviance(self, total: Sums) -> Array:
        """Return each signal's deviance from sampling alone, or 0 if it fell under `min_drop`."""
        sums = total.by_signal(self.signals.starts)
        variance = self.baseline.sampling_variance(sums, self.is_share)
        deviances = deviance(sums.observed, sums.expected, variance, variance)
        return np.asarray(deviances * (sums.observed - sums.expected >= self.min_drop))

    def _likeliest_signal(
        self, span: Sums, exceedance: Array, variance_inflation: Array, evidence: PaneEvidence
    ) -> Signal:
        """Return the signal with the highest penalized likelihood of explaining a drop.

        One of many groups or classes always looks bad by chance, so each pays for its low weight.
        """
        row = int(exceedance.max(axis=1).argmax())
        is_candidate = self.groups.relatives(row).overlaps & (evidence.n_usable >= len(span.cases))
        deviances = self._drop_deviance(span.total()) / variance_inflation * is_candidate[:, None]
        penalized = deviances + 4 * np.log(self._signal_weights)
        for incident in evidence.incidents:
            penalized[incident] = deviances[incident] * _NEW_INCIDENT_FACTOR
        scores = np.where(deviances > 0, penalized, -np.inf) if deviances.any() else exceedance
        return Signal(*map(int, np.unravel_index(scores.argmax(), scores.shape)))

    def find_recovery(
        self, evidence: PaneEvidence, signal: Signal, n_usable: int, n_at_level: int
    ) -> int | None:
        """Return for how many of the latest `n_usable` panes a signal is back near its baseline.

        It must also be clearly better than in the earlier ones of the latest `n_at_level` panes, or
        have stayed near the baseline for the longest span, with at least half of the usual traffic.
        """
        baseline, starts = self.baseline, self.signals.starts
        totals = self._span_totals(evidence.panes)
        by_span = self._expect_others(totals, signal, evidence.incidents).by_signal(starts)
        z_scores = baseline.z_scores(slice(None), by_span, self.is_share)[:, *signal]
        for span_index, n_panes in enumerate(baseline.spans):
            is_longest = span_index == len(baseline.spans) - 1
            if n_panes > n_usable or (n_panes == 1 and not is_longest):
                continue  # a single good pane is not enough
            observed, expected, cases = (x[span_index, *signal] for x in by_span)
            is_near = z_scores[span_index] < _Z_NEAR_BASELINE
            if not (cases and (is_near or observed - expected < self.min_drop / 2)):
                continue
            total, sums = (Sums(*(x[span_index] for x in each)) for each in (totals, by_span))
            at_level = evidence.panes.last(n_at_level).total()
            # The roles are swapped here: the incident's level is tested against the present one.
            factor, variance_inflation = self._earlier_level(total, at_level)
            level = total._replace(expected=total.expected * factor).by_signal(starts).expected
            swapped = Sums(level, np.maximum(sums.observed, sums.expected), sums.cases)
            improvement = baseline.z_scores(span_index, swapped, self.is_share, variance_inflation)
            usual_cases = baseline.usual_cases[span_index][signal]
            if signal.row >= self.groups.n_known:  # it has the baseline of a wider group
                usual_cases = min(usual_cases, 10 / max(observed, expected))
            if improvement[signal] > _Z_BELOW_INCIDENT or (is_longest and cases >= usual_cases / 2):
                return n_panes
        return None

    def _expect_others(self, totals: Sums, signal: Signal, incidents: Sequence[Signal]) -> Sums:
        """Raise one group's expected losses by what other incidents inside or around it add."""
        row, relatives = signal.row, self.groups.relatives(signal.row)
        observed, usual = totals.observed.swapaxes(0, 1), totals.expected.swapaxes(0, 1)  # by group
        added, factor = np.zeros_like(usual[row]), np.ones_like(usual[row])
        for other in {x.row for x in incidents}:
            if relatives.is_inside[other]:
                added += (observed[other] - usual[other]).clip(0)
            elif relatives.is_around[other]:  # the rest of that group shows its level
                rest = divide(observed[other] - observed[row], usual[other] - usual[row], 1)
                factor = np.maximum(factor, rest)
        expected = totals.expected.copy()
        expected[:, row] = usual[row] * factor + added
        return totals._replace(expected=expected)


def _upper_quantiles(alphas: Array) -> Array:
    """Return the normal deviates with these upper tail probabilities, of at most a half."""
    z_scores = np.linspace(0, 30, 3001)
    surprisals = [-math.log(math.erfc(z / math.sqrt(2)) / 2) for z in z_scores.tolist()]
    return np.asarray(np.interp(-np.log(alphas), surprisals, z_scores))
