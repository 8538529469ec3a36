"""All that `watch` counts, as one collector for Prometheus."""

import math
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from streammetrics.monitor.prometheus import JOIN_SERIES_HELP, Collector, metric_family
from streammetrics.watch.outputs.figures import LiveFigures

if TYPE_CHECKING:
    from prometheus_client import Metric

_PREFIX = "streammetrics_"
_TALLY_HELP = JOIN_SERIES_HELP | {
    "malformed_total": "Lines that could not be counted.",
    "filtered_total": "Lines that --where left out.",
    "estimated_total": "Predictions that went into the estimates.",
    "corrected_total": "Truths that replaced an earlier one.",
    "defaulted_total": "Predictions that got the default truth.",
    "evicted_total": "IDs that were dropped before their time.",
}


class WatchCollector:
    """Collects the series of a watcher's windows, alarms, tallies and challenger."""

    def __init__(self, figures: LiveFigures) -> None:
        self._figures, watcher = figures, figures.watcher
        sources = [*(track.window for track in watcher.tracks.values()), watcher.drops]
        self._collectors = [Collector(source) for source in sources if source is not None]

    def collect(self) -> Iterator["Metric"]:
        yield from self._windows()
        yield from self._incidents()
        yield from self._progress()
        yield from self._challenger()

    def _windows(self) -> Iterator["Metric"]:
        """Yield each family once. Logged labels come first, and so win over those from scores."""
        families: dict[str, Metric] = {}
        for collector in self._collectors:
            for family in collector.collect():
                families.setdefault(family.name, family)
        yield from families.values()

    def _incidents(self) -> Iterator["Metric"]:
        """Yield the families of all alarms as one set. Samples without labels are added up."""
        alarms = self._figures.alarms()
        for first, *others in zip(*(Collector(x).collect() for x in alarms), strict=True):
            samples = [sample for family in (first, *others) for sample in family.samples]
            if samples and not samples[0].labels:
                samples = [samples[0]._replace(value=sum(x.value for x in samples))]
            first.samples = samples
            yield first

    def _progress(self) -> Iterator["Metric"]:
        tallies = self._figures.watcher.tallies()
        for name, help_text in _TALLY_HELP.items():
            if (key := f"n_{name}".removesuffix("_total")) in tallies:
                yield metric_family(_PREFIX + name, help_text, tallies[key])
        watermark = self._figures.watcher.now
        age = time.time() - watermark if watermark > -math.inf else math.nan
        help_text = "The age of the newest event of any sort."
        yield metric_family(f"{_PREFIX}last_event_age_seconds", help_text, age)

    def _challenger(self) -> Iterator["Metric"]:
        if not (standings := self._figures.standings()):
            return
        help_text = "The challenger minus the champion, or a bound of that."
        for field in ("difference", "low", "high"):
            series = [({"metric": x.metric}, getattr(x, field)) for x in standings]
            yield metric_family(f"{_PREFIX}challenger_{field}", help_text, series)
