"""The live page's charts over time, and the ranges of time that a reader can choose."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array, Columns, take_rows
from streammetrics.inputs import times
from streammetrics.metrics.rates import divide
from streammetrics.monitor.calendars import DAY, HOUR, Calendar
from streammetrics.monitor.history.incidents import Incident, group_name, periods
from streammetrics.report import backtest
from streammetrics.report.document import Block, Choices, Heading, note
from streammetrics.report.page import charts
from streammetrics.watch.join.coverage import MATCHED, PREDICTED
from streammetrics.watch.outputs.page_status import LocalTimes
from streammetrics.watch.outputs.time_series import Signal, TimeSeriesCache, signal_of, spread_out
from streammetrics.watch.watcher import Watcher

_CHARTS = 6
_INCIDENTS_OFFERED = 3
_LATEST = {"6h": ("6 hours", 6 * HOUR), "24h": ("24 hours", DAY), "7d": ("7 days", 7 * DAY)}
_FEWEST_STEPS = 6  # of a range, and on each side of an incident
_LINES = ["measured", "estimated", "expected", "with truth"]


class Trend(NamedTuple):
    """A chart before its range is chosen. `periods` are shaded, each with a start and an end."""

    title: str
    columns: Columns
    periods: dict[str, Array]


class TimeRange(NamedTuple):
    """A choice of range, in epoch seconds."""

    name: str
    start: float
    end: float


class Trends(NamedTuple):
    """All charts, and the periods of the incidents in epoch seconds, newest first."""

    items: list[Trend]
    incidents: list[list[float]]
    now: float
    step: float


def read_trends(watcher: Watcher, cache: TimeSeriesCache, by_alarm: list[list[Incident]]) -> Trends:
    """Follow the usual metrics, those that incidents name, and the share of truths."""
    with watcher.lock:
        now, until, coverage = watcher.now, watcher.complete_until(), _coverage(watcher)
    incomplete = times.as_datetime64([] if until is None else [until, now]).reshape(-1, 2)

    def shades(signal: Signal | None) -> dict[str, Array]:
        """A group's chart shows its own incidents, and a chart of all rows shows every one."""
        key = signal and signal[1]
        mine = (
            [x for x in incidents if key is None or signal_of(x.metric, x.group)[1] == key]
            for incidents in by_alarm or [[]]
        )
        return {
            "incident": np.concatenate([periods(x, now) for x in mine]),
            "incomplete truth": incomplete,
        }

    usual = watcher.plan.alarm_settings.metrics[:2] or ["accuracy", "macro-f1"]
    latest = sorted((x for part in by_alarm for x in part), key=lambda x: x.time, reverse=True)
    named = {signal_of(x.metric, x.group): group_name(x.group) for x in latest}
    signals = [*{(metric, None): None for metric in usual} | named][:_CHARTS]
    items = [
        Trend(backtest.title(signal[0], named.get(signal)), columns, shades(signal))
        for signal, columns in cache.columns(signals, now).items()
    ]
    if coverage is not None:
        title = "The share of predictions that have truth"
        items.append(Trend(title, coverage, {"incomplete truth": incomplete}))
    incidents = sorted(_seconds(shades(None)["incident"]).tolist(), reverse=True)
    return Trends(items, incidents, now, cache.calendar.step)


def _seconds(instants: Array) -> Array:
    return np.asarray((instants - np.datetime64(0, "s")) / np.timedelta64(1, "s"))


def _coverage(watcher: Watcher) -> Columns | None:
    """Tabulate how many predictions of each step have met their truth."""
    if watcher.joiner is None or not (steps := watcher.joiner.coverage.steps):
        return None
    calendar = watcher.joiner.coverage.calendar
    indices = spread_out(steps, calendar.index(watcher.now))
    rows = np.array([steps.get(index, [0, 0, 0]) for index in indices])
    return {
        "start": times.as_datetime64([*map(calendar.start, indices)]),
        "with truth": np.minimum(divide(rows[:, MATCHED], rows[:, PREDICTED], np.nan), 1),
        "n_samples": rows[:, PREDICTED],
    }


def _ranges(trends: Trends, chosen: str, local: LocalTimes) -> dict[str, TimeRange]:
    """Return the ranges worth offering, by their keys. The chosen one stays while it has steps."""
    starts = [x.columns["start"][:1] for x in trends.items]
    first, now = _seconds(np.concatenate(starts)).min(initial=math.inf), trends.now
    found = {"all": TimeRange("All", -math.inf, math.inf)}
    for key, (name, length) in reversed(_LATEST.items()):
        if _FEWEST_STEPS * trends.step <= length and (length < now - first or key == chosen):
            found[key] = TimeRange(f"Last {name}", now - length, math.inf)
    ends: dict[float, float] = {}
    for start, end in trends.incidents:
        ends.setdefault(start, end)
    for place, (start, end) in enumerate(ends.items()):
        key, margin = f"incident-{start:.0f}", max(end - start, _FEWEST_STEPS * trends.step)
        if end > first and (place < _INCIDENTS_OFFERED or key == chosen):
            name = f"Incident of {local.short_text(start)}"
            found[key] = TimeRange(name, start - margin, end + margin)
    return found


def over_time(trends: Trends, chosen: str, calendar: Calendar) -> Iterator[Block]:
    """Chart the chosen range, or all steps if there is no such range."""
    ranges = _ranges(trends, chosen, local := LocalTimes(calendar.tz))
    chosen = chosen if chosen in ranges else "all"
    drawn = []
    for title, columns, shades in trends.items:
        seconds = _seconds(columns["start"])
        is_in = (ranges[chosen].start <= seconds) & (seconds <= ranges[chosen].end)
        part = take_rows(columns, is_in)
        readings = [*map(calendar.wall_clock, seconds[is_in].tolist())]
        part["local_start"] = times.as_datetime64(readings)
        if chart := charts.of_timeline(title, part, _LINES, local.name):
            behind = charts.shaded(chart, part["start"], shades).shades
            drawn.append(chart._replace(shades=(*behind, *chart.shades)))
    if not drawn and chosen == "all":
        return
    yield Heading("Over time")
    if len(ranges) > 1:
        links = [(x.name, f"?range={key}") for key, x in ranges.items()]
        yield Choices("Range of time", links, f"?range={chosen}")
    if not drawn:
        yield note("This range has no rows.")
        return
    yield note(
        "Each row stands at the time of its prediction, so the latest steps fill as their truth "
        "comes.",
        hint=charts.HINT,
    )
    yield from drawn
