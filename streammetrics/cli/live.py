"""The loop of `watch`, and what it shows."""

import datetime
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from streammetrics.cli.terminal import say
from streammetrics.extras import require
from streammetrics.files.checkpoint import Saver, interruptions
from streammetrics.monitor.alarm import Alert
from streammetrics.reports import text
from streammetrics.reports.data import json_text
from streammetrics.reports.grids import visible
from streammetrics.watch.follow import Lines
from streammetrics.watch.watcher import Watcher

_FAULTS_SHOWN = 10  # per interval; all are counted


def serve(watcher: Watcher, host: str, port: int) -> None:
    client = require("prometheus_client", "prometheus")
    core = require("prometheus_client.core", "prometheus")
    from streammetrics.monitor.prometheus import Collector

    class Malformed:
        """The one series that belongs to the command, and to nothing that it watches."""

        def collect(self) -> list[Any]:
            meaning, count = "Lines that could not be counted.", watcher.tallies()["n_malformed"]
            return [core.CounterMetricFamily("streammetrics_malformed_total", meaning, count)]

    registry = client.CollectorRegistry()
    registry.register(Malformed())
    registry.register(Collector(watcher.watched))
    if watcher.alarm is not None:
        registry.register(Collector(watcher.alarm))
    try:
        server, _ = client.start_http_server(port, host, registry)
    except OSError as error:
        raise ValueError(f"Cannot serve on {host}, port {port}: {error.strerror}.") from None
    say("Serving", f"http://{host}:{server.server_port}/metrics")


def run(
    watcher: Watcher,
    path: str | None,
    follow: bool,
    checkpoint: Path | None,
    interval: float,
    title: str,
) -> None:
    lines, saver = Lines(path, watcher.state.position, follow), Saver(watcher.state, checkpoint)
    screen = _table(watcher, title) if sys.stdout.isatty() else _json_lines(watcher)
    due, shown = time.monotonic() + (0 if sys.stdout.isatty() else interval), 0
    with interruptions() as signals, screen as (show_figures, show_alert):
        for block in lines:
            alerts, faults = watcher.feed(block) if block else ([], [])
            for fault in faults[: max(_FAULTS_SHOWN - shown, 0)]:
                say("Skipped", f"line {lines.first_line + fault.place + 1}: {fault}")
            shown += len(faults)
            for alert in alerts:  # before the checkpoint: a crash may repeat one, but loses none
                show_alert(alert)
            saver.save_if_due()
            if signals:
                break
            if time.monotonic() >= due:
                show_figures()
                due, shown = time.monotonic() + interval, 0
        if not signals:
            watcher.finish()
        saver.save()
        show_figures()


Screen = Iterator[tuple[Callable[[], None], Callable[[Alert], None]]]


@contextmanager
def _json_lines(watcher: Watcher) -> Screen:
    def write(kind: str, fields: dict[str, Any]) -> None:
        dated = {
            name: value.isoformat() if isinstance(value, datetime.datetime) else value
            for name, value in fields.items()
        }
        print(json_text({"type": kind, **dated}, indent=None), flush=True)

    yield (
        lambda: write("metrics", {"time": datetime.datetime.now(datetime.UTC), **watcher.status()}),
        lambda alert: write("alert", {**alert._asdict(), "message": str(alert)}),
    )


@contextmanager
def _table(watcher: Watcher, title: str) -> Screen:
    from rich.live import Live
    from rich.text import Text  # which, unlike a string, is never read as markup

    def figures() -> None:
        tallies = ", ".join(f"{n:,} {name[2:]}" for name, n in watcher.tallies().items())
        screen = Text(f"So far: {tallies}\n")
        for alert in watcher.alarm.active[:5] if watcher.alarm else ():
            screen.append(f"Not recovered: {visible(str(alert))}\n", "bold")
        screen.append(f"\n{title}\n", "bold")
        live.update(screen.append(text.full(watcher.summary())), refresh=True)

    with Live(auto_refresh=False, redirect_stderr=sys.stderr.isatty()) as live:
        yield (
            figures,
            lambda alert: live.console.print(Text(f"ALERT: {visible(str(alert))}", "bold red")),
        )
