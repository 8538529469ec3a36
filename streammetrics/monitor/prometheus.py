"""Metrics for Prometheus. `docs/monitoring.md` lists the series and queries."""

import json
import math
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.arrays import Array
from streammetrics.core.counts import Counts
from streammetrics.core.slicing import described, where
from streammetrics.errors import show
from streammetrics.extras import require
from streammetrics.kinds.scores import ScoreKind
from streammetrics.metrics import group_scores, rates, registry
from streammetrics.monitor.alarm import DropAlarm
from streammetrics.monitor.delayed import DelayedTruth
from streammetrics.monitor.history.alarm import HistoryAlarm
from streammetrics.monitor.history.incidents import group_name
from streammetrics.monitor.time_windows import WindowByTime
from streammetrics.monitor.window import Window
from streammetrics.report.builders import summaries
from streammetrics.report.summary import METRICS
from streammetrics.stats import drift

__all__ = ["Collector"]

_core = require("prometheus_client.core", "prometheus")
_OF_GROUPS = ("n_samples", "accuracy", "f1", "roc_auc", "log_loss")
OF_JOINS = {
    "matched_total": "Pairs joined by ID.",
    "expired_total": "Halves that waited in vain.",
    "duplicate_total": "Halves that were repeats.",
    "pending": "Halves that are waiting.",
}

Source = BaseAccumulator | Window[Any] | DelayedTruth[Any] | DropAlarm | HistoryAlarm
Series = list[tuple[dict[str, str], Any]]


def _text(value: Any) -> str:
    """A label value of its own for each class. Prometheus drops empty ones, so they are quoted.

    1, 1.0 and True are one class, so replicas must give them one series.
    """
    text = value if isinstance(value, str) else str(int(value))
    return text if text and text.isprintable() and text[0] != '"' else json.dumps(text)


def family(name: str, meaning: str, series: Series | float) -> Any:
    kind = _core.CounterMetricFamily if name.endswith("_total") else _core.GaugeMetricFamily
    found = kind(name, meaning)
    for labels, value in series if isinstance(series, list) else [({}, series)]:
        found.add_sample(name, labels, float(value))
    return found


class Collector:
    """Exposes an accumulator, a window, a `DelayedTruth` or an alarm; pass it to a registry.

    The first `max_classes` classes to be scraped, most common first, keep series of their own,
    and the rest share one with `other="true"`. The largest `max_groups` groups have gauges.
    """

    def __init__(
        self,
        source: Source,
        *,
        prefix: str = "streammetrics",
        max_classes: int = 100,
        max_groups: int = 100,
    ) -> None:
        if not isinstance(
            source, BaseAccumulator | Window | DelayedTruth | DropAlarm | HistoryAlarm
        ):
            raise ValueError(f"There is nothing to collect from {show(source)}.")
        if min(max_classes, max_groups) < 0:
            raise ValueError("max_classes and max_groups cannot be negative.")
        self._source, self._prefix = source, prefix
        self._max_classes, self._max_groups = max_classes, max_groups
        # A class never loses its series, or the shared counter would jump.
        self._named: dict[Any, dict[str, str]] = {}
        self._exported: dict[Any, float] | None = None  # each class's counters at the last scrape
        self._n_events = 0  # at the last scrape
        self._lock = threading.Lock()

    def describe(self) -> list[Any]:
        """The families, for a registry to check their names. This is no scrape."""
        limits = {"max_classes": self._max_classes, "max_groups": self._max_groups}
        return Collector(self._source, prefix=self._prefix, **limits).collect()

    def collect(self) -> list[Any]:
        """The current metric families. Prometheus' client calls this on each scrape."""
        with self._lock:
            return list(self._families(self._source))

    def _family(self, name: str, meaning: str, series: Series | float) -> Any:
        return family(f"{self._prefix}_{name}", meaning, series)

    def _families(self, source: Source) -> Iterator[Any]:
        if isinstance(source, DelayedTruth):
            for name, meaning in OF_JOINS.items():
                yield self._family(
                    name, meaning, getattr(source, f"n_{name}".removesuffix("_total"))
                )
            yield from self._families(source.target)
        elif isinstance(source, DropAlarm):
            yield from self._drops(source)
        elif isinstance(source, HistoryAlarm):
            yield from self._incidents(source)
        else:
            if isinstance(source, Window):
                total, recent = source._sink.lifetime(), source.snapshot()._sink.counts
            else:
                total = recent = source._sink.read(Counts.copy)
            yield from self._counters(total)
            yield from self._gauges(recent)
            if isinstance(source, WindowByTime):
                yield self._family("late_total", "Events too late for the window.", source.n_late)
                latest = source._sink.latest
                latest = latest if latest > -math.inf else math.nan
                yield self._family("latest_event_seconds", "The newest event's epoch time.", latest)

    def _drops(self, alarm: DropAlarm) -> Iterator[Any]:
        active = alarm._sink.active()
        yield self._family("active_drops", "Drops that have not recovered.", len(active))
        series: Series = [
            ({"metric": a.metric} | ({} if a.label is None else {"class": _text(a.label)}), value)
            for a, value in active[: self._max_classes]
        ]
        yield self._family(
            "drop", "The value of a metric that fell, over its latest events.", series
        )

    def _incidents(self, alarm: HistoryAlarm) -> Iterator[Any]:
        found = alarm.active
        tags = [
            {"metric": "estimated " * x.is_estimate + x.metric}
            | ({} if x.group is None else {"group": _text(group_name(x.group))})
            for x in found
        ]
        yield self._family("open_incidents", "1 while an incident is open.", len(found))
        yield self._family("incidents_total", "Incidents opened.", alarm._sink.n_opened)
        for name, meaning, values in (
            ("value", "The latest value of what explains it best.", [x.value for x in found]),
            ("expected", "What history expects of that.", [x.expected for x in found]),
            ("since_seconds", "When it began.", [x.since_time.timestamp() for x in found]),
        ):
            yield self._family(f"incident_{name}", meaning, list(zip(tags, values, strict=True)))

    def _counters(self, total: Counts[Any]) -> Iterator[Any]:
        yield self._family("events_total", "Events counted.", total.n_samples())
        yield self._family("skipped_total", "Events with a missing value.", total.n_skipped())
        if (found := registry.class_totals(total)) is None or "estimates" in total.kind.offers:
            return
        labels, totals = found
        for place in np.argsort(-totals.actual, kind="stable").tolist():
            if len(self._named) >= self._max_classes:
                break
            self._named.setdefault(labels[place], {"class": _text(labels[place])})
        exported: dict[Any, float] = {}
        is_reset, self._n_events = total.n_samples() < self._n_events, total.n_samples()
        others = np.array([label not in self._named for label in labels], bool)
        for name, amounts in (
            ("true_positives", totals.tp),
            ("false_positives", totals.fp),
            ("false_negatives", totals.fn),
        ):
            shared = [({"other": "true"}, amounts[others].sum())] if others.any() else []
            series = []
            for tags, value in self._by_class(labels, amounts, 0) + shared:
                key = name, *tags.items()
                exported[key] = self._next_value(key, value, is_reset)
                series.append((tags, exported[key]))
            yield self._family(f"{name}_total", f"The {name.replace('_', ' ')} of a class.", series)
        self._exported = exported

    def _next_value(self, key: Any, value: float, is_reset: bool) -> float:
        """A counter's value, such that Prometheus' `increase` sees what happened.

        That misses all that a series starts with, and takes any fall for a restart from zero.
        So after rounding or a corrected truth, a counter stands still until its count catches up.
        """
        if self._exported is None:
            return value
        if (last := self._exported.get(key)) is None:
            return 0
        return value if is_reset else max(last, value)

    def _by_class(self, labels: list[Any], values: Array, default: float) -> Series:
        known = dict(zip(labels, values.tolist(), strict=True))
        return [(name, known.get(label, default)) for label, name in self._named.items()]

    def _gauges(self, recent: Counts[Any]) -> Iterator[Any]:
        yield self._family("window_events", "Events in the window.", recent.n_samples())
        is_estimate = "estimates" in recent.kind.offers
        for name, value in registry.headline(recent).items():
            name = "estimated_" * is_estimate + name
            meaning = f"{name} in the window; rates are {registry.usual_average(recent.kind)}."
            yield self._family(f"window_{name}", meaning, value)
        if is_estimate:
            distance = drift.drift(recent).distance
            yield self._family("window_drift", "How far scores lie from the reference's.", distance)
        elif (found := registry.class_totals(recent)) is not None:
            for name in METRICS:
                series = self._by_class(found[0], rates.rate(name, found[1], None, np.nan), np.nan)
                yield self._family(f"window_class_{name}", f"{name} of a class.", series)
        if len(recent.groups) and registry.class_totals(recent) is not None:
            yield from self._groups(recent, "estimated_" * is_estimate)

    def _groups(self, recent: Counts[Any], sort: str) -> Iterator[Any]:
        """Slices overlap, and are named as an incident names them."""
        view, average = (
            recent.by_slice() if recent.kind.slicing else recent,
            registry.usual_average(recent.kind),
        )
        if isinstance(recent.kind, ScoreKind):
            table = group_scores.table(view, average, 0, False, None)
        else:
            table = summaries.by_group(view, average, 0)
        largest = np.argsort(-table["n_samples"], kind="stable")[: self._max_groups]
        keys = table["group"][largest].tolist()
        tags = [{"group": _text(described(where(x)) if recent.kind.slicing else x)} for x in keys]
        for key in filter(table.__contains__, _OF_GROUPS):
            name, series = (
                key.replace("n_samples", "events"),
                zip(tags, table[key][largest], strict=True),
            )
            yield self._family(f"window_group_{sort}{name}", f"{sort}{name} of a group.", [*series])
