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
from streammetrics.monitor.history.baseline import SPANS, SeasonalBaseline, Sums, deviance, steady
from streammetrics.public import public

OPENED, WORSENED, RESOLVED = "opened", "worsened", "resolved"
_MOMENT = "%Y-%m-%d %H:%M UTC"
_LENGTHS = 2  # what all lengths of span are worth as independent tests, by simulation
_ALONE = 2.0  # how many times the usual evidence a single pane needs
_BACK, _RECOVERED = 1.0, 3.0  # standard errors above normal, and below the incident's level


@public
class Incident(NamedTuple):
    """A change in the state of a drop. `group` is None for all rows, and times are UTC."""

    state: str  # "opened", "worsened" or "resolved"
    metric: str  # a name, such as "recall:spam"
    group: Any
    expected: float
    value: float  # over the latest steps
    since_time: datetime.datetime
    time: datetime.datetime
    is_estimate: bool = False

    def __str__(self) -> str:
        return f"{self.state} at {self.time:{_MOMENT}}: {finding(self)}"


def finding(incident: Incident) -> str:
    """What is wrong, and since when."""
    what = "estimated " * incident.is_estimate + incident.metric
    what += "" if incident.group is None else f" in {group_name(incident.group)}"
    return (
        f"{what} is {incident.value:.3f}, where {incident.expected:.3f} is expected; "
        f"began near {incident.since_time:{_MOMENT}}"
    )


def periods(incidents: Iterable[Incident], end: float) -> Array:
    """When each incident of one alarm began and ended. One that is still open lasts to `end`."""
    found: list[list[float]] = []
    for incident in incidents:
        if incident.state == OPENED:
            found.append([incident.since_time.timestamp(), end])
        elif incident.state == RESOLVED and found:  # or else its opening is no longer kept
            found[-1][1] = incident.time.timestamp()
    return times.as_datetime64(found).reshape(-1, 2)


def group_name(group: Any) -> Any:
    return described(group) if isinstance(group, dict) else group


class Verdict(NamedTuple):
    """A signal, by its row and metric, and how many of the latest panes show it."""

    state: str
    row: int
    metric: int
    n_panes: int


@dataclass(frozen=True)
class Judge:
    """`panes` are the latest ones, oldest first, and none from before the last verdict."""

    normal: SeasonalBaseline
    starts: Array
    counted: Array
    min_drop: float
    risk: float  # of a false incident in one pane

    @functools.cached_property
    def _shares(self) -> Array:
        """Each signal's share of the risk. The whole gets half, and so does the first metric."""
        rows, metrics = (
            np.array([max(n - 1, 1), *[1] * (n - 1)]) for n in self.normal.cases.shape[1:]
        )
        return np.outer(rows / rows.sum(), metrics / metrics.sum())

    @functools.cached_property
    def _limits(self) -> Array:
        """By span. Neighbours overlap, so a long span or a slow signal has few chances to err."""
        spans, variance = np.array(SPANS[: len(self.normal.cases)]), self.normal.variance
        apart = divide(spans[-1] * variance[-1], variance, 0).clip(spans[:, None, None], spans[-1])
        risks = self._shares * self.risk * apart / _LENGTHS
        limits = np.vectorize(lambda risk: -NormalDist().inv_cdf(min(risk, 0.05)))(risks)
        # One pane alone may be a burst. It counts only if it is plain to see in all rows.
        limits[0, 0] *= math.sqrt(_ALONE)
        limits[0, 1:] = np.inf if len(spans) > 1 else limits[0, 1:] * math.sqrt(_ALONE)
        return np.asarray(limits)

    def _spans(self, panes: Sums) -> list[tuple[int, Sums]]:
        spans = enumerate(SPANS[: len(self.normal.cases)])
        return [
            (place, Sums(*(x[-n:] for x in panes))) for place, n in spans if n <= len(panes.found)
        ]

    def fall(self, panes: Sums, earlier: Sums | None) -> Verdict | None:
        """A drop from the normal level or, in an incident, from that of all its `earlier` panes."""
        best, found = 1.0, None
        for place, span in self._spans(panes):
            doubt: Array | float = 1
            if earlier is not None:
                span, doubt = self._raised(span, earlier)
            sums = steady(span, self.starts)
            scores = self.normal.score(place, sums, self.counted, doubt) / self._limits[place]
            scores *= sums.found - sums.expected >= self.min_drop
            if scores.max() > best:
                best, found = scores.max(), (span, scores, doubt)
        if found is None:
            return None
        return Verdict(OPENED if earlier is None else WORSENED, *self._explained(*found))

    def _raised(self, span: Sums, whole: Sums) -> tuple[Sums, Array]:
        """A span that expects the level of the incident before it, and the doubt that adds."""
        own = Sums(*(x.sum(axis=0) for x in span))
        before = Sums(*((a - b).round(6) for a, b in zip(whole, own, strict=True)))
        factor = np.maximum(divide(before.found, before.expected, 1), 1)
        cases = (x.by_signal(self.starts).cases for x in (own, before))
        return span._replace(expected=span.expected * factor), 1 + divide(
            next(cases), next(cases), 1e12
        )

    def _evidence(self, span: Sums) -> Array:
        sums = Sums(*(x.sum(axis=0) for x in span)).by_signal(self.starts)
        noise = self.normal.sampling(sums, self.counted)
        evidence = deviance(sums.found, sums.expected, noise, noise)
        return np.asarray(evidence * (sums.found - sums.expected >= self.min_drop))

    def _explained(self, span: Sums, scores: Array, doubt: Array | float) -> tuple[int, int, int]:
        """The likeliest signal: a part must beat the whole by more than its being one of many."""
        evidence = self._evidence(span) / doubt
        odds = np.where(evidence > 0, evidence + 4 * np.log(self._shares), -np.inf)
        odds = odds if evidence.any() else scores
        row, metric = np.unravel_index(odds.argmax(), odds.shape)
        return int(row), int(metric), len(span.found)

    def onset(self, panes: Sums, row: int, metric: int) -> int:
        """For how many of the panes a signal has most likely been down."""
        spans = (Sums(*(x[-n:] for x in panes)) for n in range(1, len(panes.found) + 1))
        return 1 + int(np.argmax([self._evidence(span)[row, metric] for span in spans]))

    def recovery(self, panes: Sums, whole: Sums, row: int, metric: int) -> Verdict | None:
        """Whether a signal is normal again: clearly better than it was, or for a long span."""
        for place, span in self._spans(panes):
            sums = Sums(*(x.sum(axis=0) for x in span)).by_signal(self.starts)
            found, expected, cases = (x[row, metric] for x in sums)
            is_back = self.normal.score(place, sums, self.counted)[row, metric] < _BACK
            is_longest = place == len(self.normal.cases) - 1
            if not (is_back or found - expected < self.min_drop / 2) or not (place or is_longest):
                continue
            raised, doubt = self._raised(span, whole)
            level = Sums(*(x.sum(axis=0) for x in raised)).by_signal(self.starts).expected
            gain = self.normal.score(
                place,
                Sums(level, np.maximum(sums.found, sums.expected), sums.cases),
                self.counted,
                doubt,
            )
            is_busy = cases >= self.normal.cases[place, row, metric] / 2
            if gain[row, metric] > _RECOVERED or (is_longest and is_busy):
                return Verdict(RESOLVED, row, metric, len(span.found))
        return None
