"""Expose an accumulator, a window, a join or an alarm to Prometheus.

This needs the `prometheus` extra. The guide to monitoring lists the series, and queries for them.
"""

import json
import math
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.accumulators.score_kind import ScoreKind
from streammetrics.arrays import Array, Label
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.core.slicing import described, where
from streammetrics.errors import show
from streammetrics.extras import require
from streammetrics.metrics import group_scores, rates, registry
from streammetrics.monitor.alarm import Alert, DropAlarm
from streammetrics.monitor.delayed import DelayedTruth, JoinTarget
from streammetrics.monitor.history.alarm import HistoryAlarm
from streammetrics.monitor.history.incidents import Incident, group_name
from streammetrics.monitor.time_windows import WindowByTime
from streammetrics.monitor.window import Window
from streammetrics.report.builders import summaries
from streammetrics.report.summary import USUAL_RATES
from streammetrics.stats import drift

if TYPE_CHECKING:
    from prometheus_client import Metric

__all__ = ["Collector"]

_core = require("prometheus_client.core", "prometheus")
_GROUP_COLUMNS = ("n_samples", "accuracy", "f1", "roc_auc", "log_loss")
JOIN_SERIES_HELP = {
    "matched_total": "Pairs joined by ID.",
    "expired_total": "Halves that waited in vain.",
    "duplicate_total": "Halves that were repeats.",
    "pending": "Halves that are waiting.",
}

Collectable = JoinTarget | DelayedTruth[JoinTarget]
LabelledValues = list[tuple[dict[str, str], float]]  # the samples of one metric family
_SeriesKey = frozenset[tuple[str, str]]  # a sample's labels


def _label_value(value: Label) -> str:
    """Return a distinct label value for each class or group.

    Prometheus drops empty values, so those are quoted. 1, 1.0 and True are one class, and must be
    one series on every replica.
    """
    text = value if isinstance(value, str) else str(int(value))
    return text if text and text.isprintable() and text[0] != '"' else json.dumps(text)


def metric_family(name: str, help_text: str, series: LabelledValues | float) -> "Metric":
    """Return a counter if the name ends in `_total`, and otherwise a gauge."""
    kind = _core.CounterMetricFamily if name.endswith("_total") else _core.GaugeMetricFamily
    family: Metric = kind(name, help_text)
    for labels, value in series if isinstance(series, list) else [({}, series)]:
        family.add_sample(name, labels, float(value))
    return family


class CounterHold:
    """Adjusts counters from scrape to scrape, so that Prometheus' `increase` is right.

    `increase` takes any fall for a restart. So after rounding, or rows that were corrected or taken
    back, a counter stands still until its count catches up. It also misses the value that a series
    starts with, so with `starts_at_zero`, a new series of a known family is 0 at its first scrape.
    """

    def __init__(self, starts_at_zero: bool) -> None:
        self._starts_at_zero = starts_at_zero
        self._highest: dict[str, dict[_SeriesKey, float]] = {}  # by family

    def apply(self, family: "Metric") -> "Metric":
        """Change the samples of a family if it is a counter, and return it."""
        if family.type == "counter":
            hides_new = self._starts_at_zero and family.name in self._highest
            highest = self._highest.setdefault(family.name, {})
            for place, sample in enumerate(family.samples):
                key = frozenset(sample.labels.items())
                is_hidden = hides_new and key not in highest
                highest[key] = 0.0 if is_hidden else max(highest.get(key, 0.0), sample.value)
                family.samples[place] = sample._replace(value=highest[key])
        return family

    def release(self) -> None:
        """Let every counter fall."""
        self._highest = {name: dict.fromkeys(keys, 0.0) for name, keys in self._highest.items()}


def _alert_labels(alert: Alert) -> dict[str, str]:
    labels = {"metric": alert.metric}
    if alert.label is not None:
        labels["class"] = _label_value(alert.label)
    return labels


def _incident_labels(incident: Incident) -> dict[str, str]:
    labels = {"metric": f"estimated {incident.metric}" if incident.is_estimate else incident.metric}
    if (group := group_name(incident.group)) is not None:
        labels["group"] = _label_value(group)
    return labels


class Collector:
    """A collector for a registry of `prometheus_client`, which reads its source on each scrape.

    Counters such as `true_positives_total` cover all events, and can be summed across replicas.
    Gauges such as `window_accuracy` cover the rows in the window, and cannot.

    Parameters
    ----------
    source : accumulator, window, DelayedTruth or alarm
        What to expose. A `DelayedTruth` gives its own series and those of its target.
    prefix : str
        The start of every series' name. Two collectors of the same sort in one registry need
        different prefixes.
    max_classes : int
        How many classes get series of their own. The first to be scraped keep theirs, the most
        common first, and the rest share one with `other="true"`.
    max_groups : int
        How many of the largest groups get gauges.

    Examples
    --------
    >>> from prometheus_client import CollectorRegistry
    >>> from streammetrics import Accumulator, TimeWindow
    >>> from streammetrics.monitor.prometheus import Collector
    >>> window, registry = TimeWindow(Accumulator()), CollectorRegistry()
    >>> registry.register(Collector(window))
    >>> _ = window.update(["spam", "ham"], ["spam", "spam"])
    >>> registry.get_sample_value("streammetrics_window_accuracy")
    0.5
    """

    def __init__(
        self,
        source: Collectable,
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
        self._class_labels: dict[Label, dict[str, str]] = {}
        self._hold = CounterHold(starts_at_zero=True)
        self._n_events = 0  # at the last scrape
        self._lock = threading.Lock()

    def describe(self) -> list["Metric"]:
        """Return the metric families without counting a scrape. A registry checks their names.

        Returns
        -------
        list of prometheus_client.Metric
            The families that `collect` would return.

        Examples
        --------
        >>> from streammetrics import Accumulator
        >>> from streammetrics.monitor.prometheus import Collector
        >>> Collector(Accumulator(), prefix="spam").describe()[0].name
        'spam_events'
        """
        limits = {"max_classes": self._max_classes, "max_groups": self._max_groups}
        return Collector(self._source, prefix=self._prefix, **limits).collect()

    def collect(self) -> list["Metric"]:
        """Return the current metric families. A registry calls this on each scrape.

        Returns
        -------
        list of prometheus_client.Metric
            The counters and gauges that apply to the source.

        Examples
        --------
        >>> from streammetrics import Accumulator
        >>> from streammetrics.monitor.prometheus import Collector
        >>> sample = Collector(Accumulator().update([0, 1], [0, 0])).collect()[0].samples[0]
        >>> sample.name, sample.value
        ('streammetrics_events_total', 2.0)
        """
        with self._lock:
            return list(self._families(self._source))

    def _family(self, name: str, help_text: str, series: LabelledValues | float) -> "Metric":
        return metric_family(f"{self._prefix}_{name}", help_text, series)

    def _families(self, source: Collectable) -> Iterator["Metric"]:
        if isinstance(source, DelayedTruth):
            for name, help_text in JOIN_SERIES_HELP.items():
                tally = getattr(source, f"n_{name}".removesuffix("_total"))
                yield self._family(name, help_text, tally)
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

    def _drops(self, alarm: DropAlarm) -> Iterator["Metric"]:
        active = alarm._sink.active()
        yield self._family("active_drops", "Drops that have not recovered.", len(active))
        series = [(_alert_labels(alert), value) for alert, value in active[: self._max_classes]]
        yield self._family(
            "drop", "The value of a metric that fell, over its latest events.", series
        )

    def _incidents(self, alarm: HistoryAlarm) -> Iterator["Metric"]:
        active = alarm.active
        tags = [_incident_labels(incident) for incident in active]
        yield self._family("open_incidents", "Incidents that are open.", len(active))
        yield self._family("incidents_total", "Incidents opened.", alarm._sink.n_opened)
        for name, help_text, values in (
            ("value", "The latest value of what explains it best.", [x.value for x in active]),
            ("expected", "What history expects of that.", [x.expected for x in active]),
            ("since_seconds", "When it began.", [x.since_time.timestamp() for x in active]),
        ):
            yield self._family(f"incident_{name}", help_text, list(zip(tags, values, strict=True)))

    def _counters(self, total: Counts[Kind]) -> Iterator["Metric"]:
        yield self._family("events_total", "Events counted.", total.n_samples())
        yield self._family("skipped_total", "Events with a missing value.", total.n_skipped())
        if (found := registry.class_totals(total)) is None:
            return
        labels, totals = found
        for place in np.argsort(-totals.actual, kind="stable").tolist():
            if len(self._class_labels) >= self._max_classes:
                break
            self._class_labels.setdefault(labels[place], {"class": _label_value(labels[place])})
        if total.kind.offers & {Feature.ESTIMATES, Feature.AUDIT}:
            return  # Estimated counts may fall, which a counter must not.
        if total.n_samples() < self._n_events:  # The source was reset, which is a restart.
            self._hold.release()
        self._n_events = total.n_samples()
        others = np.array([label not in self._class_labels for label in labels], bool)
        for name, amounts in (
            ("true_positives", totals.tp),
            ("false_positives", totals.fp),
            ("false_negatives", totals.fn),
        ):
            shared = [({"other": "true"}, amounts[others].sum())] if others.any() else []
            series = self._by_class(labels, amounts, 0) + shared
            help_text = f"The {name.replace('_', ' ')} of a class."
            yield self._hold.apply(self._family(f"{name}_total", help_text, series))

    def _by_class(self, labels: list[Label], values: Array, default: float) -> LabelledValues:
        known = dict(zip(labels, values.tolist(), strict=True))
        return [(name, known.get(label, default)) for label, name in self._class_labels.items()]

    def _gauges(self, recent: Counts[Kind]) -> Iterator["Metric"]:
        yield self._family("window_events", "Events in the window.", recent.n_samples())
        if recent.kind.why_biased(recent):  # The figures are then NaN, as they are with no rows.
            recent = Counts(recent.kind)
        is_estimate = Feature.ESTIMATES in recent.kind.offers
        qualifier = "estimated_" if is_estimate else ""
        for name, value in registry.headline(recent).items():
            name = qualifier + name
            help_text = f"{name} in the window; rates are {registry.usual_average(recent.kind)}."
            yield self._family(f"window_{name}", help_text, float(value))
        if is_estimate:
            distance = drift.drift(recent).distance
            yield self._family("window_drift", "How far scores lie from the reference's.", distance)
        elif (found := registry.class_totals(recent)) is not None:
            for name in USUAL_RATES:
                series = self._by_class(found[0], rates.rate(name, found[1], None, np.nan), np.nan)
                yield self._family(f"window_class_{name}", f"{name} of a class.", series)
        if len(recent.groups) and registry.class_totals(recent) is not None:
            yield from self._groups(recent, qualifier)

    def _groups(self, recent: Counts[Kind], qualifier: str) -> Iterator["Metric"]:
        """Yield the gauges of the largest groups. A slice is named as an incident names it."""
        view = recent.by_slice() if recent.kind.slicing else recent
        average = registry.usual_average(recent.kind)
        if isinstance(recent.kind, ScoreKind):
            table = group_scores.table(view, average, 0, False, None)
        else:
            table = summaries.by_group(view, average, 0)
        largest = np.argsort(-table["n_samples"], kind="stable")[: self._max_groups]
        keys = table["group"][largest].tolist()
        tags = [
            {"group": _label_value(described(where(x)) if recent.kind.slicing else x)} for x in keys
        ]
        for key in filter(table.__contains__, _GROUP_COLUMNS):
            name = qualifier + key.replace("n_samples", "events")
            series = list(zip(tags, table[key][largest], strict=True))
            yield self._family(f"window_group_{name}", f"{name} of a group.", series)
