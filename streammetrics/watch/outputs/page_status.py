"""The top of the live page: the status in words, all that is open, and what has come in."""

import datetime
import hashlib
import math
import time
import zoneinfo
from collections.abc import Iterable, Iterator

from streammetrics.monitor.calendars import as_utc
from streammetrics.monitor.history.incidents import Incident, finding, group_name, reasons_of
from streammetrics.report import backtest, wording
from streammetrics.report.document import (
    Banner,
    Block,
    Fact,
    Finding,
    Findings,
    Heading,
    Section,
    note,
)
from streammetrics.watch.health.problems import MonitorStatus, ProblemType
from streammetrics.watch.outputs.figures import LINE_TALLIES, LiveFigures, describe_tallies
from streammetrics.watch.outputs.heartbeat import HealthSnapshot

_IF_SILENT = Banner(
    "No answer", "The watcher does not answer. These are the last figures that it gave.", "unknown"
)
_NO_ALARM = Finding(
    "No alarm is set.",
    "A drop in quality would open no incident. To set an alarm, pass --history, a --reference of "
    "labels, --fail-under or --fail-over.",
    is_warning=True,
)
_PROBLEM_TITLES = {
    ProblemType.NO_PREDICTIONS: "No predictions",
    ProblemType.NO_TRUTH: "No truth",
    ProblemType.UNUSABLE_LINES: "Unusable lines",
    ProblemType.PREDICTION_MIX: "One answer only",
    ProblemType.BOUND: "Bound broken",
    ProblemType.ALARM_OFF: "Alarm off",
}


class LocalTimes:
    """Writes times in the zone of `--tz`, or else in UTC."""

    def __init__(self, name: str | None) -> None:
        self.name = name or "UTC"
        self._zone = zoneinfo.ZoneInfo(name) if name else datetime.UTC

    def text(self, seconds: float) -> str:
        return f"{as_utc(seconds).astimezone(self._zone):%Y-%m-%d %H:%M %Z}"

    def short_text(self, seconds: float) -> str:
        moment = as_utc(seconds).astimezone(self._zone)
        return f"{moment.day} {moment:%b, %H:%M}"

    def convert(self, incident: Incident) -> Incident:
        since, at = (x.astimezone(self._zone) for x in (incident.since_time, incident.time))
        return incident._replace(since_time=since, time=at)


def banner(condition: HealthSnapshot, figures: LiveFigures) -> Banner:
    """Say the status and what it means. A blind one needs none of the watcher's locks."""
    word = wording.capital(condition.status)
    match condition.status:
        case MonitorStatus.BLIND:
            text = "The watcher cannot tell how the model is doing now."
            return Banner(word, text, "unknown", _IF_SILENT)
        case MonitorStatus.INCIDENT:
            return Banner(word, "A figure is worse than it should be.", "bad", _IF_SILENT)
        case MonitorStatus.LEARNING:
            text = f"It is too early to say whether all is well. {_why_learning(figures)}"
            return Banner(word, text, "neutral", _IF_SILENT)
    if not figures.has_alarm():
        text = "Events are coming in, but their quality is not judged."
        return Banner(word, text, "neutral", _IF_SILENT)
    return Banner(word, "No incident is open.", "good", _IF_SILENT)


def _why_learning(figures: LiveFigures) -> str:
    if not figures.has_rows():
        return "No row has been counted yet."
    return figures.alarm_state() or (
        "A feed is having its longest pause so far, or a bound has no figure to judge yet."
    )


def open_items(condition: HealthSnapshot, has_alarm: bool, local: LocalTimes) -> Findings:
    """List all that is open, beginning with what keeps the watcher from seeing."""
    items = [("Not keeping up:", condition.hindrance)] * bool(condition.hindrance)
    for problem in sorted(condition.problems, key=lambda x: not x.problem.is_blinding):
        since = local.text(problem.since_time.timestamp())
        items.append((f"{_PROBLEM_TITLES[problem.problem]} since {since}:", problem.detail))
    found = [Finding(*item, is_warning=True) for item in items]
    for incident in condition.incidents:
        anchor = _anchor(incident) if reasons_of(incident) else ""
        found.append(Finding("Not recovered:", finding(local.convert(incident)), anchor, True))
    found += [Finding("Not recovered:", drop, is_warning=True) for drop in condition.drops]
    return Findings(found + [_NO_ALARM] * (not has_alarm), "state")


def _anchor(incident: Incident) -> str:
    """Return an ID that stays the same while the incident lasts, as a refresh needs."""
    identity = incident.metric, incident.group, incident.since_time.timestamp()
    return f"why-{hashlib.sha256(ascii(identity).encode()).hexdigest()[:8]}"


def explanations(incidents: Iterable[Incident], heading: str, local: LocalTimes) -> Iterator[Block]:
    """Yield the reasons of those incidents that have any, each in a section of its own."""
    explained = [(x, reasons) for x in incidents if (reasons := reasons_of(x))]
    if explained:
        yield Heading(heading)
    for incident, reasons in explained:
        name = backtest.title(incident.metric, group_name(incident.group))
        title = Heading(f"{name}, from {local.text(incident.since_time.timestamp())}", 3)
        yield Section([title, Findings(reasons.findings)], anchor=_anchor(incident))
    if explained:
        yield note(backtest.COMPARED)


def progress(figures: LiveFigures, local: LocalTimes) -> Iterator[Fact]:
    """Say how recent the events and their truths are, and what has become of all lines."""
    with (watcher := figures.watcher).lock:
        now, until, tallies = watcher.now, figures.complete_until(), figures.tallies()
    age = "none yet"
    if now > -math.inf:
        age = f"{_duration(time.time() - now)} ago, at {local.text(now)}"
    yield Fact("Last event", age, "age")
    if until is not None:
        text = f"up to {local.text(until)}, {_duration(now - until)} before the last event"
        yield Fact("Complete truth", text, "complete")
    elif watcher.joiner is not None:
        yield Fact("Complete truth", "none yet", "complete")
    read, counted, waiting, set_aside, lost = (f"{tallies.pop(x):,}" for x in LINE_TALLIES)
    if n_losses := tallies.pop("n_losses"):  # of which some may be of unknown size
        size = "an unknown number" if lost == "0" else f"at least {lost}"
        lost = f"{size} lost on {wording.counted(n_losses, 'occasion')}"
    else:
        lost = "0 lost"
    text = f"{read} read: {counted} counted, {waiting} waiting, {set_aside} set aside; {lost}"
    yield Fact("Lines", text, "lines")
    yield Fact("So far", describe_tallies(tallies), "tallies")


def _duration(seconds: float) -> str:
    units = (("day", 86400), ("hour", 3600), ("minute", 60))
    unit, size = next((x for x in units if seconds >= 2 * x[1]), ("second", 1))
    return wording.counted(int(max(seconds, 0) // size), unit)
