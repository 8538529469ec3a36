"""What `watch` writes to standard output: a live table on a terminal, and JSON lines otherwise."""

import datetime
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from streammetrics.monitor.alarm import Alert
from streammetrics.monitor.history.incidents import Incident
from streammetrics.report import formats, wording
from streammetrics.report.backtest import with_iso_times
from streammetrics.report.grids import visible
from streammetrics.report.report import ReportViews
from streammetrics.report.writers import json
from streammetrics.watch.outputs.figures import LiveFigures


class Screen(NamedTuple):
    """One function shows the figures, and the other tells what an alarm has raised."""

    show: Callable[[], None]
    tell: Callable[[Alert | Incident], None]


def sentence(item: Alert | Incident) -> str:
    return f"Alert: {item}" if isinstance(item, Alert) else f"Incident {item}"


def record(item: Alert | Incident) -> dict[str, Any]:
    return {
        "type": "alert" if isinstance(item, Alert) else "incident",
        **with_iso_times(item._asdict()),
        "message": str(item),
    }


@contextmanager
def opened(figures: LiveFigures, title: str) -> Iterator[Screen]:
    if sys.stdout.isatty():
        yield from _table(figures, title)
        return

    def write(fields: dict[str, Any]) -> None:
        print(json.write(fields, indent=None), flush=True)

    def show() -> None:
        now = datetime.datetime.now(datetime.UTC).isoformat()
        write({"type": "metrics", "time": now, **figures.status()})

    yield Screen(show, lambda item: write(record(item)))


def _lines(figures: LiveFigures) -> Iterator[str]:
    """Yield the lines that stand above the window's report."""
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

    def tell(item: Alert | Incident) -> None:
        word = "ALERT" if isinstance(item, Alert) else "INCIDENT"
        live.console.print(Text(f"{word}: {visible(str(item))}", "bold red"))

    with Live(auto_refresh=False, redirect_stderr=sys.stderr.isatty()) as live:
        yield Screen(show, tell)
