"""The live page, from the parts of the report's."""

import itertools
import math
import time
from collections.abc import Iterable
from typing import Any

import numpy as np

from streammetrics.arrays import Array, objects
from streammetrics.inputs import times
from streammetrics.metrics.rates import divide
from streammetrics.monitor.history.incidents import Incident, group_name, periods
from streammetrics.report import backtest, breakdowns, charts, classes, page, tables, wording
from streammetrics.report.summary import Summary
from streammetrics.report.tables import Entry
from streammetrics.watch.join.coverage import MATCHED, PREDICTED
from streammetrics.watch.outputs.figures import Figures
from streammetrics.watch.outputs.time_series import TimeSeriesCache, signal_of
from streammetrics.watch.track import Track

_DIGITS = 3
_ROWS = 10  # of a table
_CHARTS = 4


def _moment(seconds: float) -> str:
    return f"{times.as_datetime64(seconds).astype('M8[m]')} UTC".replace("T", " ", 1)


def _ago(seconds: float) -> str:
    units = (("day", 86400), ("hour", 3600), ("minute", 60))
    unit, size = next((x for x in units if seconds >= 2 * x[1]), ("second", 1))
    return f"{wording.counted(int(max(seconds, 0) // size), unit)} ago"


def _span(track: Track) -> str:
    """Truths come late, so each window ends at a time of its own."""
    with (sink := track.sink).lock:
        end = sink.end(None)
    return f"{_moment(end - sink.length * sink.step)} to {_moment(end)}" if end > -math.inf else ""


def _cards(figures: dict[str, float]) -> list[tuple[str, Entry]]:
    return [
        (wording.capital(wording.heading(name)), tables.figure(value, _DIGITS))
        for name, value in figures.items()
    ]


def _worst(summary: Summary) -> dict[str, tables.Table]:
    found = {}
    if len(summary.tables.get("weak_slices", {}).get("slice", ())):
        found["weak"] = breakdowns.weak_slices(summary)
    if "groups" in summary.tables:
        found["segments"] = breakdowns.worst_groups(summary, _ROWS)
    elif len(summary.tables.get("slices", {}).get("column", ())):
        found["segments"] = breakdowns.worst_slices(summary, _ROWS)
    return found


class Page:
    """`warnings` are the latest ones, each with its time."""

    def __init__(
        self, figures: Figures, about: dict[str, str], warnings: Iterable[tuple[float, str]]
    ) -> None:
        self._figures, self._watcher, self._about = figures, figures.watcher, about
        self._warnings, self._courses = warnings, TimeSeriesCache(figures.watcher)

    def _trends(self, incidents: list[Incident], shades: Array) -> list[charts.Chart]:
        usual = self._watcher.plan.alarming.metrics[:2] or ["accuracy", "macro-f1"]
        named = {signal_of(x.metric, x.group): group_name(x.group) for x in incidents[::-1]}
        signals = [*{(metric, None): None for metric in usual} | named][:_CHARTS]
        found = []
        for signal, columns in self._courses.columns(signals).items():
            title = backtest.title(signal[0], named.get(signal))
            if chart := charts.of_timeline(title, columns, ["measured", "estimated"]):
                found.append(charts.shaded(chart, columns["start"], {"incident": shades}))
        return found

    def _coverage(self, steps: dict[int, list[int]]) -> dict[str, Any]:
        if (joiner := self._watcher.joiner) is None or not steps:
            return {}
        order = sorted(steps)
        predicted, matched = np.array([steps[x] for x in order]).T[[PREDICTED, MATCHED]]
        columns = {
            "start": times.as_datetime64([joiner.coverage.calendar.start(x) for x in order]),
            "with truth": np.minimum(divide(matched, predicted, np.nan), 1),
            "n_samples": predicted,
        }
        chart = charts.of_timeline(
            "The share of predictions that have truth", columns, ["with truth"]
        )
        return {
            "coverage": chart,
            "share": wording.percent(min(matched.sum() / max(predicted.sum(), 1), 1)),
        }

    def render(self) -> str:
        watcher, figures = self._watcher, self._figures
        with watcher.lock:
            now, so_far, active = watcher.now, figures.so_far(), figures.unrecovered()
            by_alarm = [alarm.incidents for alarm in figures.alarms()]
            steps = (
                {x: [*row] for x, row in watcher.joiner.coverage.steps.items()}
                if watcher.joiner
                else {}
            )
        incidents = sorted(itertools.chain(*by_alarm), key=lambda x: x.time)
        shades = np.concatenate([periods(x, now) for x in by_alarm or [[]]])
        summary = figures.summary()
        of_scores = figures.of_scores() if "scores" in watcher.tracks else {}
        context: dict[str, Any] = {
            "about": self._about,
            "tallies": so_far,
            "age": f"{_ago(time.time() - now)}, at {_moment(now)}"
            if now > -math.inf
            else "none yet",
            "active": active[:_ROWS],
            "hindrance": figures.alarm_state(),
            "has_alarm": bool(watcher.plan.history or watcher.drops),
            "warnings": [(_moment(at), text) for at, text in [*self._warnings]],
            "n_measured": wording.counted(summary.n_samples, "row"),
            "measured_span": _span(watcher.tracks["measured"]),
            "measured": classes.headline(summary) + _cards(of_scores) if summary.n_samples else [],
            "trends": self._trends(incidents, shades),
            **self._coverage(steps),
            **_worst(summary),
        }
        if "estimated" in watcher.tracks:
            guess = figures.estimate_summary()
            context["estimated"] = classes.headline(guess) if guess.n_samples else []
            context["n_estimated"] = wording.counted(guess.n_samples, "row")
            context["estimated_span"] = _span(watcher.tracks["estimated"])
        if incidents:
            records = [x._replace(group=group_name(x.group))._asdict() for x in incidents[::-1]]
            context["incidents"] = tables.table(
                backtest.incident_columns(records[: 2 * _ROWS]), _DIGITS
            )
        if watcher.challenger is not None:
            metric, *numbers, verdict = zip(*figures.standings(), strict=True)
            names = "champion", "challenger", "difference", "difference_low", "difference_high"
            columns = {"metric": objects(map(wording.heading, metric))}
            columns |= dict(zip(names, map(np.array, numbers), strict=True))
            context["standings"] = tables.table(
                columns | {"verdict": objects(verdict)}, _DIGITS + 1
            )
        return page.filled("live.html", **context)
