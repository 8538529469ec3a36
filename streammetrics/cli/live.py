"""The loop of `watch`."""

import collections
import contextlib
import gc
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from streammetrics.cli import screens
from streammetrics.cli.terminal import in_flags, say
from streammetrics.errors import warn
from streammetrics.io.checkpoint import Saver, interruptions
from streammetrics.migrations.watch import upgrade_checkpoint
from streammetrics.watch.outputs.figures import Figures
from streammetrics.watch.outputs.webhook import Webhook, payload
from streammetrics.watch.plan import WatchPlan
from streammetrics.watch.sources.stream import Names, Stream
from streammetrics.watch.store import Store, explained
from streammetrics.watch.watcher import Watcher

_FAULTS_SHOWN = 10  # per interval; all are counted
_WARNINGS_KEPT = 10
_QUIET_SECONDS = 600  # before a warning is repeated
_LAST_POST_SECONDS = 10


class Outputs(NamedTuple):
    """Where figures and incidents go."""

    interval: float
    title: str
    about: dict[str, str]
    address: tuple[str, int] | None
    webhook: str | None


@contextlib.contextmanager
def _paced_warnings() -> Iterator[collections.deque[tuple[float, str]]]:
    """A lasting fault is told again now and then. Gives the latest warnings, for the page."""
    latest = collections.deque[tuple[float, str]](maxlen=_WARNINGS_KEPT)

    def show(message: Any, *_: Any, **__: Any) -> None:
        text, now = in_flags(message), time.time()
        if not any(text == told and now < at + _QUIET_SECONDS for at, told in [*latest]):
            latest.append((now, text))
            say("Warning", message)

    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = show
        yield latest


class Run:
    """A watcher with its stream, its checkpoint and its webhook."""

    def __init__(
        self, watcher: Watcher, stream: Stream, hook: Webhook | None, unsent: list[Any]
    ) -> None:
        self._watcher, self._stream, self._hook = watcher, stream, hook
        self._unsent, self._saved, self._has_ended = unsent, (0, 0), False
        self._n_turns = 0
        self._saver = Saver(self._save)

    def _progress(self) -> tuple[int, int]:
        return self._n_turns, self._hook.n_sent if self._hook else 0

    def _save(self) -> None:
        self._saved = self._progress()
        unsent = self._hook.unsent() if self._hook else self._unsent
        self._watcher.save(self._stream.position(), unsent, self._has_ended)
        if self._hook is not None:
            self._hook.release()

    def until_stopped(self, screen: screens.Screen, interval: float, signals: list[int]) -> None:
        due, shown = time.monotonic() + (0 if sys.stdout.isatty() else interval), 0
        for turn in self._stream:
            gc.disable()  # which would only walk the turn's events, again and again
            try:
                news, faults = self._watcher.feed(turn)
            finally:
                gc.enable()
            for place in sorted(faults)[: max(_FAULTS_SHOWN - shown, 0)]:
                where = turn.name_of(place) if place >= 0 else "a pair that expired"
                say("Skipped", f"{where}: {faults[place]}")
            shown += len(faults)
            for item in news:  # before the checkpoint: a crash may repeat one, but loses none
                screen.tell(item)
                if self._hook is not None:
                    self._hook.add(payload(screens.sentence(item), screens.record(item)))
            self._n_turns += bool(turn.parts or news)
            if self._progress() != self._saved:
                self._saver.save_if_due()
            if signals:
                break
            if (start := time.monotonic()) >= due:
                screen.show()
                # Slow figures get a fifth of the time, but wait ten intervals at most.
                pause = max(interval, min(4 * (time.monotonic() - start), 10 * interval))
                due, shown = time.monotonic() + pause, 0
        else:
            self._watcher.finish()
            self._has_ended = True
        self._saver.save()
        if self._hook is not None:
            self._hook.close(_LAST_POST_SECONDS)
            self._saver.save()
            if n_unsent := len(self._hook.unsent()):
                warn(f"Messages not posted: {n_unsent:,}. A checkpoint keeps them.")


def run(plan: WatchPlan, names: Names, checkpoint: Path | None, outputs: Outputs) -> None:
    if plan.history is not None:
        plan.history.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        stack.enter_context(explained(checkpoint))
        warned = stack.enter_context(_paced_warnings())
        if checkpoint is not None:
            upgrade_checkpoint(checkpoint, plan)
        store = Store(checkpoint, plan, stack)
        watcher = Watcher(plan, store)
        own = [
            x for x in (plan.history, checkpoint, checkpoint and Path(f"{checkpoint}-journal")) if x
        ]
        stream = Stream(names, store.found.position, own, watcher.reader, watcher.n_ids)
        stack.callback(stream.close)
        figures = Figures(watcher)
        if outputs.address is not None:
            from streammetrics.watch.outputs.page import Page
            from streammetrics.watch.outputs.server import serving

            render, host = Page(figures, outputs.about, warned).render, outputs.address[0]
            port, has_metrics = stack.enter_context(serving(figures, render, *outputs.address))
            url = f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
            say("Serving", f"{url} and {url}metrics" if has_metrics else url)
        unsent = (store.found.counts or {}).get("outbox", [])
        hook = Webhook(outputs.webhook, unsent) if outputs.webhook else None
        signals = stack.enter_context(interruptions())
        screen = stack.enter_context(screens.opened(figures, outputs.title))
        Run(watcher, stream, hook, unsent).until_stopped(screen, outputs.interval, signals)
        figures.standings.expire()
        screen.show()
