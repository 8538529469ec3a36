"""The loop of `watch`: read a micro-batch, count it, raise alarms, save, and show the figures."""

import collections
import contextlib
import gc
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from streammetrics.errors import warn
from streammetrics.io.checkpoint import Saver, interruptions
from streammetrics.monitor.alarm import Alert
from streammetrics.monitor.history.incidents import Incident
from streammetrics.state import State
from streammetrics.watch.outputs.figures import LiveFigures
from streammetrics.watch.outputs.webhook import Webhook, payload
from streammetrics.watch.plan import WatchPlan
from streammetrics.watch.planning import WatchSetup
from streammetrics.watch.sources.stream import Stream
from streammetrics.watch.store import CheckpointStore, explain_errors
from streammetrics.watch.watcher import Watcher

_FAULTS_SHOWN = 10  # per interval; all are counted
_LAST_POST_SECONDS = 10


class LoopCallbacks(NamedTuple):
    """How the loop reaches whoever is watching."""

    show_figures: Callable[[], None]
    show_alarm: Callable[[Alert | Incident], None]
    show_skipped: Callable[[str], None]  # takes the place of an unusable line, and its fault
    describe_alarm: Callable[[Alert | Incident], tuple[str, State]]  # for the webhook


class WatchLoop:
    """A watcher with its stream, its checkpoint and its outputs. `open_loop` makes one."""

    def __init__(self, setup: WatchSetup, stack: contextlib.ExitStack) -> None:
        self._setup, self._stack = setup, stack
        plan, checkpoint = setup.plan, setup.checkpoint
        store = CheckpointStore(checkpoint, plan, stack)
        self._watcher = watcher = Watcher(plan, store)
        journal = checkpoint and Path(f"{checkpoint}-journal")
        own_paths = [path for path in (plan.history, checkpoint, journal) if path]
        self._stream = Stream(
            setup.sources, store.found.position, own_paths, watcher.reader, watcher.n_ids
        )
        stack.callback(self._stream.close)
        self.figures = LiveFigures(watcher)
        self._unsent = (store.found.counts or {}).get("outbox", [])
        self._webhook: Webhook | None = None
        self._n_batches, self._saved_progress, self._has_ended = 0, (0, 0), False

    def serve(
        self, about: dict[str, str], warnings: collections.deque[tuple[float, str]]
    ) -> list[str]:
        """Start to serve the live page, if one is wanted, and return the URLs that now answer."""
        if self._setup.address is None:
            return []
        from streammetrics.watch.outputs.page import Page
        from streammetrics.watch.outputs.server import serve

        host, port = self._setup.address
        render = Page(self.figures, about, warnings).render
        port, has_metrics = self._stack.enter_context(serve(self.figures, render, host, port))
        url = f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
        return [url, f"{url}metrics"] if has_metrics else [url]

    def run(self, callbacks: LoopCallbacks, shows_at_once: bool) -> None:
        """Count until the sources end or a signal comes, then save and show the last figures."""
        if self._setup.webhook:
            self._webhook = Webhook(self._setup.webhook, self._unsent)
        signals = self._stack.enter_context(interruptions())
        saver = Saver(self._save)
        self._count(callbacks, saver, signals, shows_at_once)
        saver.save()
        if self._webhook is not None:
            self._webhook.close(_LAST_POST_SECONDS)
            saver.save()
            if n_unsent := len(self._webhook.unsent()):
                warn(f"Messages not posted: {n_unsent:,}. A checkpoint keeps them.")
        self.figures.standings.expire()
        callbacks.show_figures()

    def _count(
        self, callbacks: LoopCallbacks, saver: Saver, signals: list[int], shows_at_once: bool
    ) -> None:
        interval = self._setup.interval
        due, n_faults = time.monotonic() + (0 if shows_at_once else interval), 0
        for batch in self._stream:
            gc.disable()  # a collection would only walk the batch's events, again and again
            try:
                alarms, faults = self._watcher.feed(batch)
            finally:
                gc.enable()
            for place in sorted(faults)[: max(_FAULTS_SHOWN - n_faults, 0)]:
                where = batch.name_of(place) if place >= 0 else "a pair that expired"
                callbacks.show_skipped(f"{where}: {faults[place]}")
            n_faults += len(faults)
            for alarm in alarms:  # before the checkpoint: a crash may repeat one, but loses none
                callbacks.show_alarm(alarm)
                if self._webhook is not None:
                    self._webhook.add(payload(*callbacks.describe_alarm(alarm)))
            self._n_batches += bool(batch.parts or alarms)
            if self._progress() != self._saved_progress:
                saver.save_if_due()
            if signals:
                return
            if (start := time.monotonic()) >= due:
                callbacks.show_figures()
                # Slow figures get a fifth of the time, but wait ten intervals at most.
                pause = max(interval, min(4 * (time.monotonic() - start), 10 * interval))
                due, n_faults = time.monotonic() + pause, 0
        self._watcher.finish()
        self._has_ended = True

    def _progress(self) -> tuple[int, int]:
        """Return numbers that change whenever the checkpoint falls out of date."""
        return self._n_batches, self._webhook.n_sent if self._webhook else 0

    def _save(self) -> None:
        self._saved_progress = self._progress()
        unsent = self._webhook.unsent() if self._webhook else self._unsent
        self._watcher.save(self._stream.position(), unsent, self._has_ended)
        if self._webhook is not None:
            self._webhook.release()


@contextlib.contextmanager
def open_loop(
    setup: WatchSetup, upgrade_checkpoint: Callable[[Path, WatchPlan], None]
) -> Iterator[WatchLoop]:
    """Open the checkpoint and the sources, and close them at the end.

    `upgrade_checkpoint` is passed in because the code that reads older releases imports `watch`.
    """
    if setup.plan.history is not None:
        setup.plan.history.mkdir(parents=True, exist_ok=True)
    with explain_errors(setup.checkpoint), contextlib.ExitStack() as stack:
        if setup.checkpoint is not None:
            upgrade_checkpoint(setup.checkpoint, setup.plan)
        yield WatchLoop(setup, stack)
