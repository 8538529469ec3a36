"""All that `watch` counts, as one collector for Prometheus."""

import math
import time
from collections.abc import Iterator
from typing import Any

from streammetrics.monitor.prometheus import OF_JOINS, Collector, family
from streammetrics.watch.outputs.figures import Figures

_PREFIX = "streammetrics_"
_OF_TALLIES = OF_JOINS | {
    "malformed_total": "Lines that could not be counted.",
    "filtered_total": "Lines that --where left out.",
    "estimated_total": "Predictions that went into the estimates.",
    "corrected_total": "Truths that replaced an earlier one.",
    "defaulted_total": "Predictions that got the default truth.",
    "evicted_total": "IDs that were dropped before their time.",
}


class Series:
    """Of two families with one name the first holds, so labels win over the scores' verdicts."""

    def __init__(self, figures: Figures) -> None:
        self._figures, watcher = figures, figures.watcher
        sources = [*(track.window for track in watcher.tracks.values()), watcher.drops]
        self._collectors = [Collector(source) for source in sources if source is not None]

    def collect(self) -> Iterator[Any]:
        found: dict[str, Any] = {}
        for each in (x for collector in self._collectors for x in collector.collect()):
            found.setdefault(each.name, each)
        yield from found.values()
        yield from self._incidents()
        tallies = self._figures.watcher.tallies()
        for name, meaning in _OF_TALLIES.items():
            if (key := f"n_{name}".removesuffix("_total")) in tallies:
                yield family(_PREFIX + name, meaning, tallies[key])
        now = self._figures.watcher.now
        age = time.time() - now if now > -math.inf else math.nan
        yield family(
            f"{_PREFIX}last_event_age_seconds", "The age of the newest event of any sort.", age
        )
        standings = self._figures.standings()
        for end in ("difference", "low", "high") if standings else ():
            series = [({"metric": x.metric}, getattr(x, end)) for x in standings]
            meaning = "The challenger minus the champion, or a bound of that."
            yield family(f"{_PREFIX}challenger_{end}", meaning, series)

    def _incidents(self) -> Iterator[Any]:
        """Those of all alarms, added up."""
        alarms = self._figures.alarms()
        for first, *others in zip(*(Collector(x).collect() for x in alarms), strict=True):
            samples = [sample for each in (first, *others) for sample in each.samples]
            if samples and not samples[0].labels:
                samples = [samples[0]._replace(value=sum(x.value for x in samples))]
            first.samples = samples
            yield first
