"""What `watch` writes to standard output: a live table on a terminal, and JSON lines otherwise."""

import datetime
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from streammetrics.monitor.alarm import Alert
from streammetrics.monitor.history.incidents import ExplainedIncident, Incident, reasons_of
from streammetrics.report import formats, wording
from streammetrics.report.backtest import with_iso_times
from streammetrics.report.document import Document, Findings
from streammetrics.report.grids import visible
from streammetrics.report.report import ReportViews
from streammetrics.report.writers import json, text
from streammetrics.watch.health.problems import Problem
from streammetrics.watch.loop import Notice
from streammetrics.watch.outputs.figures import LiveFigures

# For each sort of notice, the type of its JSON line and how a sentence about it begins.
_NAMES = {
    Alert: ("alert", "Alert:"),
    Incident: ("incident", "Incident"),
    ExplainedIncident: ("incident", "Incident"),
    Problem: ("health", "Problem"),
}


class Screen(NamedTuple):
    """One function shows the figures, and the other tells of an alert, an incident or a problem."""

    show: Callable[[], None]
    tell: Callable[[Notice], None]


def sentence(item: Notice) -> str:
    """Return the text of a message, which has an incident's reasons but no example rows."""
    told, reasons = f"{_NAMES[type(item)][1]} {item}", reasons_of(item)
    return told if reasons is None else f"{told}. {reasons.tree['text']}"


def record(item: Notice) -> dict[str, object]:
    reasons = reasons_of(item)
    return {
        "type": _NAMES[type(item)][0],
        **with_iso_times(item._asdict()),
        "message": str(item),
        **({"explanation": reasons and reasons.tree} if isinstance(item, Incident) else {}),
    }


@contextmanager
def opened(figures: LiveFigures, title: str) -> Iterator[Screen]:
    if sys.stdout.isatty():
        yield from _table(figures, title)
        return

    def write(fields: dict[str, object]) -> None:
        print(json.write(fields, indent=None), flush=True)

    def show() -> None:
        now = datetime.datetime.now(datetime.UTC).isoformat()
        write({"type": "metrics", "time": now, **figures.as_tree()})

    yield Screen(show, lambda item: write(record(item)))


def _lines(figures: LiveFigures) -> Iterator[str]:
    """Yield the lines that stand above the window's report."""
    yield f"Status: {figures.status()}"
    yield from (f"Problem: {x.problem}. {x.detail}" for x in figures.problems())
    yield from filter(None, [figures.condition().hindrance])
    yield f"So far: {figures.so_far()}"
    yield from filter(None, [figures.alarm_state()])
    for name, values in figures.extras().items():
        shown = (f"{wording.heading(x)} {y:.3f}" for x, y in values.items() if x != "n_samples")
        yield f"{wording.capital(name)}: {', '.join(shown)}"
    for x in figures.standings():
        change = f"{x.difference:+.4f} ({x.low:+.4f} to {x.high:+.4f})"
        yield f"Challenger's {wording.heading(x.metric)}: {change}, {x.verdict}"


def _table(figures: LiveFigures, title: str) -> Iterator[Screen]:
    from rich.live import Live
    from rich.text import Text  # which, unlike a string, is never read as markup

    def show() -> None:
        screen = Text("".join(f"{visible(x)}\n" for x in _lines(figures)))
        for drop in figures.unrecovered()[:5]:
            screen.append(f"Not recovered: {visible(drop)}\n", "bold")
        screen.append(f"\n{title}\n", "bold")
        screen.append(formats.write("text", ReportViews(figures.summary())))
        live.update(screen, refresh=True)

    def tell(item: Notice) -> None:
        word = _NAMES[type(item)][0].upper()
        live.console.print(Text(f"{word}: {visible(str(item))}", "bold red"))
        if reasons := reasons_of(item):
            live.console.print(Text(text.write(Document([Findings(reasons.findings)]))))

    with Live(auto_refresh=False, redirect_stderr=sys.stderr.isatty()) as live:
        yield Screen(show, tell)
