"""When an incident opens, worsens and is resolved, and which signal explains it."""

import datetime
import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from streammetrics.arrays import Array
from streammetrics.core.slicing import described
from streammetrics.inputs import times
from streammetrics.metrics.rates import divide
from streammetrics.monitor.history.baseline import SeasonalBaseline, Sums, deviance, winsorize
from streammetrics.public import public

OPENED, WORSENED, RESOLVED = "opened", "worsened", "resolved"
_TIME_FORMAT = "%Y-%m-%d %H:%M UTC"
_EFFECTIVE_TESTS = 2  # In simulations, all lengths of span act like this many independent tests.
_SINGLE_PANE_FACTOR = 2.0  # A single pane needs this many times the usual squared z-score.
# A signal has recovered if it is less than the first of these z-scores above its baseline, and more
# than the second below its level during the incident.
_Z_NEAR_BASELINE, _Z_BELOW_INCIDENT = 1.0, 3.0


@public
class Incident(NamedTuple):
    """A change in the state of a drop, as `HistoryAlarm` reports it.

    Attributes
    ----------
    state : {"opened", "worsened", "resolved"}
    metric : str
        The name of the metric that explains the drop best, such as "recall:spam".
    group : label, dict or None
        The group or slice that explains it best, or None for all rows.
    expected, value : float
        What history expects of that metric, and its value over the latest steps.
    since_time, time : datetime
        About when the drop began, and when this change was found, both in UTC.
    is_estimate : bool
        Whether the metric is estimated from scores, without the truth.
    """

    state: str
    metric: str
    group: Any
    expected: float
    value: float
    since_time: datetime.datetime
    time: datetime.datetime
    is_estimate: bool = False

    def __str__(self) -> str:
        return f"{self.state} at {self.time:{_TIME_FORMAT}}: {finding(self)}"


def finding(incident: Incident) -> str:
    """Say what is wrong, and since when."""
    signal = f"estimated {incident.metric}" if incident.is_estimate else incident.metric
    if incident.group is not None:
        signal += f" in {group_name(incident.group)}"
    return (
        f"{signal} is {incident.value:.3f}, where {incident.expected:.3f} is expected; "
        f"began near {incident.since_time:{_TIME_FORMAT}}"
    )


def periods(incidents: Iterable[Incident], end: float) -> Array:
    """Return when each incident of one alarm began and ended. An open one lasts until `end`."""
    bounds: list[list[float]] = []
    for incident in incidents:
        if incident.state == OPENED:
            bounds.append([incident.since_time.timestamp(), end])
        elif incident.state == RESOLVED and bounds:  # its opening may be too old to be kept
            bounds[-1][1] = incident.time.timestamp()
    return times.as_datetime64(bounds).reshape(-1, 2)


def group_name(group: Any) -> Any:
    """Return a slice in words, and any other group as it is."""
    return described(group) if isinstance(group, dict) else group


class Transition(NamedTuple):
    """A new state of the incident, the signal that shows it, and over how many panes."""

    state: str
    row: int  # 0 for all rows, and otherwise one more than the group's index
    metric: int
    n_panes: int


@dataclass(frozen=True)
class IncidentTests:
    """The statistical tests that open, worsen and resolve an incident.

    Their argument `panes` holds the latest panes, oldest first, and none from before the last
    transition. `incident` is the total of all panes since the incident reached its present level.
    """

    baseline: SeasonalBaseline
    starts: Array  # see `Signals.starts`
    is_share: Array  # see `Signals.are_shares`
    min_drop: float
    false_alarm_rate: float  # the chance of a false incident in one pane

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
        panes_per_test = divide(spans[-1] * variance[-1], variance, 0)
        panes_per_test = panes_per_test.clip(spans[:, None, None], spans[-1])
        alphas = self._signal_weights * self.false_alarm_rate * panes_per_test / _EFFECTIVE_TESTS
        critical = np.vectorize(lambda alpha: -NormalDist().inv_cdf(min(alpha, 0.05)))(alphas)
        # A single bad pane may be a burst, so it needs more evidence. In a group it does not count
        # at all, unless the history is too short for longer spans.
        critical[0] *= math.sqrt(_SINGLE_PANE_FACTOR)
        if len(spans) > 1:
            critical[0, 1:] = np.inf
        return np.asarray(critical)

    def _trailing_spans(self, panes: Sums) -> list[tuple[int, Sums]]:
        """Return the last panes for each length of span that fits, with that length's index."""
        lengths = enumerate(self.baseline.spans)
        return [(index, panes.last(n)) for index, n in lengths if n <= len(panes.observed)]

    def find_drop(self, panes: Sums, incident: Sums | None) -> Transition | None:
        """Test for a drop below the baseline or, during an incident, below its level."""
        highest, strongest = 1.0, None
        for span_index, span in self._trailing_spans(panes):
            variance_inflation: Array | float = 1
            if incident is not None:
                span, variance_inflation = self._expect_incident_level(span, incident)
            sums = winsorize(span, self.starts)
            z_scores = self.baseline.z_scores(span_index, sums, self.is_share, variance_inflation)
            exceedance = z_scores / self._critical_values[span_index]
            exceedance *= sums.observed - sums.expected >= self.min_drop
            if exceedance.max() > highest:
                highest, strongest = exceedance.max(), (span, exceedance, variance_inflation)
        if strongest is None:
            return None
        row, metric = self._likeliest_signal(*strongest)
        n_panes = len(strongest[0].observed)
        return Transition(OPENED if incident is None else WORSENED, row, metric, n_panes)

    def _expect_incident_level(self, span: Sums, incident: Sums) -> tuple[Sums, Array]:
        """Raise a span's expected losses to the level of the incident's earlier panes.

        That level is itself an estimate. The second result is the factor by which this inflates
        the variance, as in a two-sample test.
        """
        recent = span.total()
        earlier = Sums(*((a - b).round(6) for a, b in zip(incident, recent, strict=True)))
        factor = np.maximum(divide(earlier.observed, earlier.expected, 1), 1)
        recent_cases, earlier_cases = (x.by_signal(self.starts).cases for x in (recent, earlier))
        variance_inflation = 1 + divide(recent_cases, earlier_cases, 1e12)
        return span._replace(expected=span.expected * factor), variance_inflation

    def _drop_deviance(self, span: Sums) -> Array:
        """Return each signal's deviance from sampling alone, or 0 if it fell under `min_drop`."""
        sums = span.total().by_signal(self.starts)
        variance = self.baseline.sampling_variance(sums, self.is_share)
        deviances = deviance(sums.observed, sums.expected, variance, variance)
        return np.asarray(deviances * (sums.observed - sums.expected >= self.min_drop))

    def _likeliest_signal(
        self, span: Sums, exceedance: Array, variance_inflation: Array | float
    ) -> tuple[int, int]:
        """Return the row and metric with the highest penalized likelihood of explaining a drop.

        One of many groups or classes always looks bad by chance, so each pays for its low weight.
        """
        deviances = self._drop_deviance(span) / variance_inflation
        penalized = np.where(deviances > 0, deviances + 4 * np.log(self._signal_weights), -np.inf)
        scores = penalized if deviances.any() else exceedance
        row, metric = np.unravel_index(scores.argmax(), scores.shape)
        return int(row), int(metric)

    def estimate_duration(self, panes: Sums, row: int, metric: int) -> int:
        """Return for how many panes a signal has been down, by maximum likelihood."""
        spans = (panes.last(n) for n in range(1, len(panes.observed) + 1))
        return 1 + int(np.argmax([self._drop_deviance(span)[row, metric] for span in spans]))

    def find_recovery(
        self, panes: Sums, incident: Sums, row: int, metric: int
    ) -> Transition | None:
        """Test whether a signal is back near its baseline.

        It must also be clearly better than during the incident, or have stayed near the baseline
        for the longest span, with at least half of the usual traffic.
        """
        baseline = self.baseline
        for span_index, span in self._trailing_spans(panes):
            is_longest = span_index == len(baseline.spans) - 1
            if span_index == 0 and not is_longest:
                continue  # a single good pane is not enough
            sums = span.total().by_signal(self.starts)
            observed, expected, cases = (x[row, metric] for x in sums)
            z_score = baseline.z_scores(span_index, sums, self.is_share)[row, metric]
            if not (z_score < _Z_NEAR_BASELINE or observed - expected < self.min_drop / 2):
                continue
            # The roles are swapped here: the incident's level is tested against the present one.
            at_incident_level, variance_inflation = self._expect_incident_level(span, incident)
            level = at_incident_level.total().by_signal(self.starts).expected
            swapped = Sums(level, np.maximum(sums.observed, sums.expected), sums.cases)
            improvement = baseline.z_scores(span_index, swapped, self.is_share, variance_inflation)
            has_traffic = cases >= baseline.usual_cases[span_index, row, metric] / 2
            if improvement[row, metric] > _Z_BELOW_INCIDENT or (is_longest and has_traffic):
                return Transition(RESOLVED, row, metric, len(span.observed))
        return None
