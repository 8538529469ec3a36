"""The live page, from the same blocks as a report's."""

import itertools
import math
import threading
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import objects
from streammetrics.monitor.history.incidents import Incident, group_name
from streammetrics.report import backtest, wording
from streammetrics.report.document import (
    Block,
    Cards,
    Cell,
    Document,
    Fact,
    Facts,
    Heading,
    Section,
    note,
)
from streammetrics.report.page import breakdowns, classes, tables
from streammetrics.report.summary import Summary
from streammetrics.report.writers import html
from streammetrics.watch.challenger import ChallengerResult
from streammetrics.watch.health.problems import MonitorStatus
from streammetrics.watch.outputs import page_charts, page_status
from streammetrics.watch.outputs.figures import LiveFigures, Throttled
from streammetrics.watch.outputs.page_status import LocalTimes
from streammetrics.watch.outputs.time_series import TimeSeriesCache

_DIGITS = 3
_ROWS = 10  # of a table
_LONGEST_WAIT = 2.0  # in seconds, for which slow figures may hold up the status
_OLDEST_FIGURES = 120.0  # in seconds; a request rather waits than gets older ones


class _Body(NamedTuple):
    """The parts of the page that take long to read."""

    read_at: float  # by the monotonic clock
    facts: Facts
    windows: Section
    trends: page_charts.Trends
    tables: list[Section]


def _section(anchor: str, blocks: Iterable[Block]) -> Section:
    """A refresh tells sections apart by their anchors."""
    return Section(list(blocks), anchor=anchor)


def _cards(figures: dict[str, float]) -> list[tuple[str, Cell]]:
    return [
        (wording.capital(wording.heading(name)), tables.figure(value, _DIGITS))
        for name, value in figures.items()
    ]


def _incidents(incidents: list[Incident], local: LocalTimes) -> Iterator[Block]:
    if incidents:
        latest = map(local.convert, incidents[::-1][: 2 * _ROWS])
        rows = [x._replace(group=group_name(x.group))._asdict() for x in latest]
        columns = backtest.incident_columns(rows)
        headings = {next(iter(columns)): f"time ({local.name})"}
        yield Heading("Latest incidents")
        yield tables.tabulate(columns, _DIGITS, headings=headings)._replace(anchor="incidents")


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
    columns = {"metric": objects(wording.heading(x.metric) for x in standings)}
    for name in ("champion", "challenger", "difference", "low", "high"):
        heading = f"difference_{name}" if name in ("low", "high") else name
        columns[heading] = np.array([getattr(x, name) for x in standings])
    columns["verdict"] = objects(x.verdict for x in standings)
    first = standings[0]  # All metrics rest on the same rows.
    yield Heading("Challenger")
    yield note(
        f"{wording.counted(first.n_compared, 'row')} compared since it began.",
        f"It gave no usable answer to {wording.counted(first.n_unanswered, 'request')}."
        * bool(first.n_unanswered),
        "The intervals are of the challenger minus the champion, and together hold at 95% however "
        "often you look.",
    )
    yield tables.tabulate(columns, _DIGITS + 1)._replace(anchor="challenger")
    yield note(first.assumes)


class Page:
    """The live page of a watcher. `warnings` are the latest ones, each with its time."""

    def __init__(
        self, figures: LiveFigures, about: dict[str, str], warnings: Iterable[tuple[float, str]]
    ) -> None:
        self._figures, self._watcher, self._about = figures, figures.watcher, about
        self._warnings, self._series = warnings, TimeSeriesCache(figures.watcher)
        self._local, self._read_body = (
            LocalTimes(self._watcher.plan.calendar.tz),
            Throttled(self._read),
        )
        self._body: _Body | None = None
        self._reader, self._reader_lock = threading.Thread(), threading.Lock()
        self._shown: tuple[MonitorStatus, int] | None = None  # with the number of incidents

    def _latest_body(self) -> _Body:
        """Return the figures, or the ones before if reading them takes long."""
        with self._reader_lock:
            if (before := self._body) is None:
                self._body = self._read_body()
                return self._body
            if not self._reader.is_alive():
                self._reader = threading.Thread(target=self._renew_body, daemon=True)
                self._reader.start()
            reader = self._reader
        reader.join(_LONGEST_WAIT if time.monotonic() < before.read_at + _OLDEST_FIGURES else None)
        return self._body or before

    def _renew_body(self) -> None:
        """A new status or incident gets its figures at once."""
        condition = self._figures.condition()
        if (news := (condition.status, len(condition.incidents))) != self._shown:
            self._shown = news
            self._read_body.expire()
        try:
            self._body = self._read_body()
        except Exception:
            self._body = None  # so that the next request fails too, and shows no stale figures
            raise

    def render(self, chosen_range: str) -> str:
        """Write the page. Its figures may be some seconds old, but its status never is."""
        figures, facts, details = self._figures, list[Block](), list[Block]()
        if not figures.condition().is_stalled:  # A stalled loop may hold the figures' locks.
            body, calendar = self._latest_body(), self._watcher.plan.calendar
            facts = [body.facts]
            details = [
                body.windows,
                _section("over-time", page_charts.over_time(body.trends, chosen_range, calendar)),
                *body.tables,
            ]
        condition = figures.condition()
        blocks = [
            Heading("Live model quality", 1),
            banner := page_status.banner(condition, figures),
            page_status.open_items(condition, figures.has_alarm(), self._local),
            *facts,
            _section("why", page_status.explanations(condition.incidents, "Why", self._local)),
            *details,
            _section("latest-warnings", self._latest_warnings()),
        ]
        title = f"{banner.word}: {self._about['Source']}"
        return html.write(Document(blocks, title=title, is_live=True))

    def _read(self) -> _Body:
        watcher, figures = self._watcher, self._figures
        about = itertools.starmap(Fact, self._about.items())
        facts = Facts([*page_status.progress(figures, self._local), *about], "facts")
        with watcher.lock:
            by_alarm = [alarm.incidents for alarm in figures.alarms()]
            ended = [incident for trainer in watcher.trainers for incident in trainer.ended()]
        past = page_status.explanations(ended, "Why earlier incidents opened", self._local)
        incidents = sorted(itertools.chain(*by_alarm), key=lambda x: x.time)
        windows = [_section("measured", self._measured(summary := figures.summary()))]
        if "estimated" in watcher.tracks:
            windows.append(_section("estimated", self._estimated()))
        return _Body(
            time.monotonic(),
            facts,
            Section(windows, "columns", "windows"),
            page_charts.read_trends(watcher, self._series, by_alarm),
            [
                _section("latest-incidents", _incidents(incidents, self._local)),
                _section("why-earlier", past),
                _section("worst-segments", _worst_segments(summary)),
                _section("comparison", _challenger(figures.standings())),
            ],
        )

    def _span(self, name: str) -> str:
        """Truths come late, so each track's window ends at a time of its own."""
        with (sink := self._watcher.tracks[name].sink).lock:
            end = sink.end(None)
        if end == -math.inf:
            return ""
        return " to ".join(map(self._local.text, (end - sink.length * sink.step, end)))

    def _measured(self, summary: Summary) -> Iterator[Block]:
        yield Heading("Measured")
        if not summary.n_samples:
            yield note("The window has no row with its truth.")
            return
        tracks, rows = self._watcher.tracks, wording.counted(summary.n_samples, "row")
        of_scores = self._figures.of_scores() if "scores" in tracks else {}
        n_unanswered = summary.rows.n_unanswered or 0
        about = f"{rows} with truth, predicted from {self._span('measured')}."
        if audit := summary.audit:
            about = (
                f"{rows}, predicted from {self._span('measured')}. The figures are estimated from "
                f"the {audit.n_labelled:,} that have a truth, by predicted class. {audit.unknown}"
            )
        yield note(
            about.rstrip(),
            f"No usable answer came in {n_unanswered:,} of them, which count as misses."
            * bool(n_unanswered),
        )
        yield Cards(classes.headline(summary) + _cards(of_scores))

    def _estimated(self) -> Iterator[Block]:
        yield Heading("Estimated")
        if not (summary := self._figures.estimate_summary()).n_samples:
            yield note("The window has no scores.")
            return
        rows, span = wording.counted(summary.n_samples, "row"), self._span("estimated")
        yield note(f"{rows} by their scores alone, predicted from {span}.")
        yield Cards(classes.headline(summary))
        yield note(
            "An estimate sees harder inputs, but not a change in what inputs mean. Drift is how "
            "far the scores lie from the reference's, from 0 to 1."
        )

    def _latest_warnings(self) -> Iterator[Block]:
        if warnings := [*self._warnings]:
            yield Heading("Latest warnings")
            items = [Fact(self._local.text(at), text) for at, text in reversed(warnings)]
            yield Facts(items, "warnings")
