"""All that `watch` counts, as one collector for Prometheus."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from streammetrics.metrics import costs
from streammetrics.monitor.prometheus import JOIN_SERIES_HELP, Collector, CounterHold, metric_family
from streammetrics.watch.health.problems import MonitorStatus, ProblemType
from streammetrics.watch.outputs.figures import LiveFigures
from streammetrics.watch.outputs.heartbeat import HealthSnapshot

if TYPE_CHECKING:
    from prometheus_client import Metric

_PREFIX = "streammetrics_"
_TALLY_HELP = JOIN_SERIES_HELP | {
    "malformed_total": "Lines that could not be counted.",
    "filtered_total": "Lines that --where left out.",
    "estimated_total": "Predictions that went into the estimates.",
    "corrected_total": "Truths that replaced an earlier one.",
    "defaulted_total": "Predictions that got the default truth.",
    "too_late_total": "Halves that came after their partner was dropped.",
    "losses_total": "Times that a source lost lines, even if their number is unknown.",
    "evicted_total": "IDs that were dropped before their time.",
}
# A line may move from one outcome to another, so those are gauges.
_LINE_SERIES = {
    "n_lines": ("lines_read_total", "Lines that were read."),
    "n_counted": ("lines_counted", "Lines that are in the figures."),
    "n_waiting": ("lines_waiting", "Lines that wait for their partner."),
    "n_set_aside": ("lines_set_aside", "Lines that were read and are in no figure."),
    "n_lost": ("lines_lost_total", "Lines that were gone before they could be read."),
}


def _status_families(condition: HealthSnapshot) -> Iterator["Metric"]:
    """Every status and type of problem always has its series, so that a rule can test for 0."""
    statuses = [({"status": str(x)}, float(x is condition.status)) for x in MonitorStatus]
    yield metric_family(f"{_PREFIX}status", "1 for the present status.", statuses)
    n_open = Counter(x.problem for x in condition.problems)
    problems = [({"problem": str(x)}, float(n_open[x])) for x in ProblemType]
    yield metric_family(f"{_PREFIX}open_problems", "Health problems that are open.", problems)
    help_text = "The time since the watcher last had caught up with its sources."
    yield metric_family(f"{_PREFIX}behind_seconds", help_text, condition.seconds_behind)


def _is_of_quality(name: str) -> bool:
    """Whether a family's values depend on which predictions have got a truth."""
    is_estimate = "estimated_" in name or name.endswith("drift")
    return name.endswith(("_positives", "_negatives")) or ("_window_" in name and not is_estimate)


class WatchCollector:
    """Collects the series of a watcher's status, windows, alarms, tallies and challenger."""

    def __init__(self, figures: LiveFigures) -> None:
        self._figures, watcher = figures, figures.watcher
        sources = [*(track.window for track in watcher.tracks.values()), watcher.drops]
        self._collectors = [Collector(source) for source in sources if source is not None]
        self._hold = CounterHold(starts_at_zero=False)  # Rows that are taken back are no restart.

    def collect(self) -> Iterator["Metric"]:
        return map(self._hold.apply, self._families())

    def _families(self) -> Iterator["Metric"]:
        yield from _status_families(condition := self._figures.condition())
        if condition.is_stalled:  # The loop may hold the locks that all other series need.
            return
        yield from self._windows()
        if costs.in_force():
            cost = self._figures.summary().figures.get("cost", math.nan)
            yield metric_family(f"{_PREFIX}window_cost", "The mean cost of a row.", cost)
        yield from self._incidents()
        yield from self._progress()
        yield from self._challenger()

    def _windows(self) -> Iterator["Metric"]:
        """Yield each family once. Logged labels come first, and so win over those from scores."""
        families: dict[str, Metric] = {}
        if (audit := self._figures.audit()) is not None:
            families = {x.name: x for x in Collector(audit).collect() if _is_of_quality(x.name)}
        for collector in self._collectors:
            for family in collector.collect():
                if audit is None or not _is_of_quality(family.name):
                    families.setdefault(family.name, family)
        yield from families.values()

    def _incidents(self) -> Iterator["Metric"]:
        """Yield the families of all alarms as one set. Samples without labels are added up."""
        with self._figures.watcher.lock:
            by_alarm = [Collector(alarm).collect() for alarm in self._figures.alarms()]
        for first, *others in zip(*by_alarm, strict=True):
            samples = [sample for family in (first, *others) for sample in family.samples]
            if samples and not samples[0].labels:
                samples = [samples[0]._replace(value=sum(x.value for x in samples))]
            first.samples = samples
            yield first

    def _progress(self) -> Iterator["Metric"]:
        tallies = self._figures.tallies()
        for key, (name, help_text) in _LINE_SERIES.items():
            yield metric_family(_PREFIX + name, help_text, tallies[key])
        for name, help_text in _TALLY_HELP.items():
            if (key := f"n_{name}".removesuffix("_total")) in tallies:
                yield metric_family(_PREFIX + name, help_text, tallies[key])
        watermark = self._figures.watcher.now
        age = time.time() - watermark if watermark > -math.inf else math.nan
        help_text = "The age of the newest event of any sort."
        yield metric_family(f"{_PREFIX}last_event_age_seconds", help_text, age)
        if (until := self._figures.complete_until()) is not None:
            help_text = "The epoch time up to which predictions have got their truths."
            yield metric_family(f"{_PREFIX}truth_complete_until_seconds", help_text, until)

    def _challenger(self) -> Iterator["Metric"]:
        if not (standings := self._figures.standings()):
            return
        help_text = "The challenger minus the champion, or a bound of that."
        for field in ("difference", "low", "high"):
            series = [({"metric": x.metric}, getattr(x, field)) for x in standings]
            yield metric_family(f"{_PREFIX}challenger_{field}", help_text, series)
        for name, help_text, n_rows in (
            ("compared", "Rows behind the challenger's figures.", standings[0].n_compared),
            ("unanswered", "Rows with no usable answer of it.", standings[0].n_unanswered),
        ):
            yield metric_family(f"{_PREFIX}challenger_{name}", help_text, n_rows)
