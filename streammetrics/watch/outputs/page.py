"""The live page, from the same blocks as a report's."""

import itertools
import math
import time
from collections.abc import Iterable, Iterator

import numpy as np

from streammetrics.arrays import Array, Columns, objects
from streammetrics.inputs import times
from streammetrics.metrics.rates import divide
from streammetrics.monitor.history.incidents import Incident, group_name, periods
from streammetrics.report import backtest, wording
from streammetrics.report.document import (
    Block,
    Cards,
    Cell,
    Chart,
    Document,
    Fact,
    Facts,
    Finding,
    Findings,
    Heading,
    Section,
    note,
)
from streammetrics.report.page import breakdowns, charts, classes, tables
from streammetrics.report.summary import Summary
from streammetrics.report.writers import html
from streammetrics.watch.challenger import ChallengerResult
from streammetrics.watch.join.coverage import MATCHED, PREDICTED
from streammetrics.watch.outputs.figures import LiveFigures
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


def _cards(figures: dict[str, float]) -> list[tuple[str, Cell]]:
    return [
        (wording.capital(wording.heading(name)), tables.figure(value, _DIGITS))
        for name, value in figures.items()
    ]


def _over_time(trends: list[Chart], coverage: Columns | None) -> Iterator[Block]:
    if not trends and coverage is None:
        return
    yield Heading("Over time")
    yield note(
        "Each row stands at the time of its prediction, so the latest steps fill as their truth "
        "comes.",
        hint=charts.HINT,
    )
    yield from trends
    title = "The share of predictions that have truth"
    if coverage is not None and (chart := charts.of_timeline(title, coverage, ["with truth"])):
        yield chart


def _incidents(incidents: list[Incident]) -> Iterator[Block]:
    if incidents:
        latest = incidents[::-1][: 2 * _ROWS]
        rows = [x._replace(group=group_name(x.group))._asdict() for x in latest]
        yield Heading("Latest incidents")
        yield tables.tabulate(backtest.incident_columns(rows), _DIGITS)._replace(anchor="incidents")


def _worst_segments(summary: Summary) -> Iterator[Block]:
    if summary.groups:
        worst = breakdowns.worst_groups(summary, summary.groups, _ROWS)
    elif summary.slices and len(summary.slices.by_value["column"]):
        worst = breakdowns.worst_slices(summary, summary.slices.by_value, _ROWS)
    else:
        return
    yield Heading("Worst segments")
    if (weak := summary.weak_slices) is not None and len(weak["slice"]):
        yield note("In the measured rows, these do worse than the others by more than noise.")
        yield breakdowns.weak_slices(weak, summary.digits)._replace(anchor="weak")
    yield note(
        "The lowest in accuracy of the measured rows, going by the top of each interval. One with "
        "few rows may be low by chance."
    )
    yield worst._replace(anchor="segments")


def _challenger(standings: list[ChallengerResult]) -> Iterator[Block]:
    if not standings:
        return
    metric, *numbers, verdict = zip(*standings, strict=True)
    names = "champion", "challenger", "difference", "difference_low", "difference_high"
    columns = {"metric": objects(map(wording.heading, metric))}
    columns |= dict(zip(names, map(np.array, numbers), strict=True))
    columns["verdict"] = objects(verdict)
    yield Heading("Challenger")
    yield note(
        "All rows since it began. The intervals are of the challenger minus the champion, and "
        "together hold at 95% however often you look."
    )
    yield tables.tabulate(columns, _DIGITS + 1)._replace(anchor="challenger")


class Page:
    """The live page of a watcher. `warnings` are the latest ones, each with its time."""

    def __init__(
        self, figures: LiveFigures, about: dict[str, str], warnings: Iterable[tuple[float, str]]
    ) -> None:
        self._figures, self._watcher, self._about = figures, figures.watcher, about
        self._warnings, self._series = warnings, TimeSeriesCache(figures.watcher)

    def render(self) -> str:
        return html.write(self._document())

    def _document(self) -> Document:
        watcher, figures = self._watcher, self._figures
        with watcher.lock:
            now, so_far, unrecovered = watcher.now, figures.so_far(), figures.unrecovered()
            by_alarm = [alarm.incidents for alarm in figures.alarms()]
            steps = watcher.joiner.coverage.steps if watcher.joiner else {}
            steps = {index: [*row] for index, row in steps.items()}
        incidents = sorted(itertools.chain(*by_alarm), key=lambda x: x.time)
        shades = np.concatenate([periods(x, now) for x in by_alarm or [[]]])
        coverage, summary = self._coverage(steps), figures.summary()
        windows = [Section(list(self._measured(summary)), anchor="measured")]
        if "estimated" in watcher.tracks:
            windows.append(Section(list(self._estimated()), anchor="estimated"))
        blocks = [
            Heading("Live model quality", 1),
            self._state(unrecovered),
            self._facts(now, so_far, coverage),
            Section(windows, "columns"),
            *_over_time(self._trends(incidents, shades), coverage),
            *_incidents(incidents),
            *_worst_segments(summary),
            *_challenger(figures.standings()),
            *self._latest_warnings(),
        ]
        title = "Incident: " * bool(unrecovered) + self._about["Source"]
        return Document(blocks, title=title, is_live=True)

    def _state(self, unrecovered: list[str]) -> Findings:
        items = [Finding("Not recovered:", drop, is_warning=True) for drop in unrecovered[:_ROWS]]
        if not items and (self._watcher.plan.history or self._watcher.drops):
            items = [Finding("", self._figures.alarm_state() or "No incident is open.")]
        if_silent = "The watcher does not answer. These are the last figures that it gave."
        return Findings(items, "state", if_silent)

    def _facts(self, now: float, so_far: str, coverage: Columns | None) -> Facts:
        age = f"{_ago(time.time() - now)}, at {_moment(now)}" if now > -math.inf else "none yet"
        facts = [Fact("Last event", age, "age")]
        if coverage is not None:
            share = min(coverage["matched"].sum() / max(coverage["n_samples"].sum(), 1), 1)
            text = f"{wording.percent(share)} of recent predictions"
            facts.append(Fact("Have truth", text, "share"))
        facts.append(Fact("So far", so_far, "tallies"))
        return Facts(facts + [Fact(*fact) for fact in self._about.items()])

    def _measured(self, summary: Summary) -> Iterator[Block]:
        yield Heading("Measured")
        if not summary.n_samples:
            yield note("The window has no row with its truth.")
            return
        tracks, rows = self._watcher.tracks, wording.counted(summary.n_samples, "row")
        of_scores = self._figures.of_scores() if "scores" in tracks else {}
        yield note(f"{rows} with truth, predicted from {_span(tracks['measured'])}.")
        yield Cards(classes.headline(summary) + _cards(of_scores))

    def _estimated(self) -> Iterator[Block]:
        yield Heading("Estimated")
        if not (summary := self._figures.estimate_summary()).n_samples:
            yield note("The window has no scores.")
            return
        rows, span = (
            wording.counted(summary.n_samples, "row"),
            _span(self._watcher.tracks["estimated"]),
        )
        yield note(f"{rows} by their scores alone, predicted from {span}.")
        yield Cards(classes.headline(summary))
        yield note(
            "An estimate sees harder inputs, but not a change in what inputs mean. Drift is how "
            "far the scores lie from the reference's, from 0 to 1."
        )

    def _trends(self, incidents: list[Incident], shades: Array) -> list[Chart]:
        usual = self._watcher.plan.alarm_settings.metrics[:2] or ["accuracy", "macro-f1"]
        named = {signal_of(x.metric, x.group): group_name(x.group) for x in incidents[::-1]}
        signals = [*{(metric, None): None for metric in usual} | named][:_CHARTS]
        found = []
        for signal, columns in self._series.columns(signals).items():
            title = backtest.title(signal[0], named.get(signal))
            if chart := charts.of_timeline(title, columns, ["measured", "estimated"]):
                found.append(charts.shaded(chart, columns["start"], {"incident": shades}))
        return found

    def _coverage(self, steps: dict[int, list[int]]) -> Columns | None:
        """Tabulate how many predictions of each step have met their truth."""
        if (joiner := self._watcher.joiner) is None or not steps:
            return None
        order = sorted(steps)
        predicted, matched = np.array([steps[x] for x in order]).T[[PREDICTED, MATCHED]]
        return {
            "start": times.as_datetime64([joiner.coverage.calendar.start(x) for x in order]),
            "with truth": np.minimum(divide(matched, predicted, np.nan), 1),
            "n_samples": predicted,
            "matched": matched,
        }

    def _latest_warnings(self) -> Iterator[Block]:
        if warnings := [*self._warnings]:
            yield Heading("Latest warnings")
            yield Facts([Fact(_moment(at), text) for at, text in reversed(warnings)], "warnings")
