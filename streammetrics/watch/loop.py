"""The loop of `watch`: read a micro-batch, count it, raise alarms, save, and show the figures."""

import collections
import contextlib
import gc
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from streammetrics.errors import warn
from streammetrics.io.checkpoint import Saver, interruptions
from streammetrics.monitor.alarm import Alert
from streammetrics.monitor.history.incidents import Incident
from streammetrics.state import State
from streammetrics.watch.health.problems import Problem, ProblemType
from streammetrics.watch.outputs.figures import LiveFigures
from streammetrics.watch.outputs.webhook import Webhook, payload
from streammetrics.watch.plan import WatchPlan
from streammetrics.watch.planning import WatchSetup
from streammetrics.watch.sources.buffers import MicroBatch
from streammetrics.watch.sources.source import take_losses
from streammetrics.watch.sources.stream import Stream
from streammetrics.watch.store import CheckpointStore, explain_errors
from streammetrics.watch.tables.sources import open_feeds, split_sources
from streammetrics.watch.watcher import Watcher

Notice = Alert | Incident | Problem  # what is written as a line, and posted to the webhook

_FAULTS_SHOWN = 10  # per interval; all are counted
_LAST_POST_SECONDS = 10
_STALLED_SECONDS = 5  # after which a source that promises lines, as a lost broker does, is silent


class LoopCallbacks(NamedTuple):
    """How the loop reaches whoever is watching."""

    show_figures: Callable[[], None]
    show_notice: Callable[[Notice], None]
    show_skipped: Callable[[str], None]  # takes the place of an unusable line, and its fault
    describe_notice: Callable[[Notice], tuple[str, State]]  # for the webhook


class WatchLoop:
    """A watcher with its stream, its checkpoint and its outputs. `open_loop` makes one."""

    def __init__(self, setup: WatchSetup, stack: contextlib.ExitStack) -> None:
        self._setup, self._stack = setup, stack
        plan, checkpoint = setup.plan, setup.checkpoint
        store = CheckpointStore(checkpoint, plan, stack)
        self._table_state = saved = store.found.position.get("tables", {})
        logs, tables = split_sources(setup.sources, setup.tables, saved)
        plan = plan.with_tables(bool(tables[0].names), bool(tables[1].names))
        self._watcher = watcher = Watcher(plan, store)
        journal = checkpoint and Path(f"{checkpoint}-journal")
        own_paths = [path for path in (plan.history, checkpoint, journal) if path]
        pause = setup.poll_seconds if logs.follow else None
        self._tables = open_feeds(
            tables, plan, watcher.reader, store.database, saved, own_paths, pause
        )
        self._n_polls_judged = 0
        self._stream = Stream(
            logs,
            store.found.position,
            own_paths,
            watcher.reader,
            watcher.n_ids,
            watcher.tick,
            self._tables,
        )
        stack.callback(self._stream.close)
        self.figures = LiveFigures(watcher)
        self._unsent = (store.found.counts or {}).get("outbox", [])
        self._webhook: Webhook | None = None
        self._n_batches, self._saved_progress, self._has_ended = 0, (0, 0), False
        self._n_usable, self._first_fault = 0, ""  # of this run's lines
        self._read_at = time.monotonic()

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
        if self._tables and self._webhook is None:
            saver.save()  # without the steps just written, which the next run would write again
        if self._webhook is not None:
            self._webhook.close(_LAST_POST_SECONDS)
            saver.save()
            if n_unsent := len(self._webhook.unsent()):
                warn(f"Messages not posted: {n_unsent:,}. A checkpoint keeps them.")
        self.figures.standings.expire()
        callbacks.show_figures()
        if self._has_ended:
            self._require_readable_tables()
            self._require_usable_lines()
        elif not self._setup.sources.follow:  # A signal is the normal end only of following.
            raise KeyboardInterrupt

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
            self._n_batches += bool(batch.parts or batch.removed)
            self._n_usable += sum(part.rows.size for part in batch.parts) + len(batch.faults)
            self._n_usable -= len(faults)
            self._first_fault = self._first_fault or (faults[min(faults)] if faults else "")
            is_due = time.monotonic() >= due
            if self._setup.sources.follow and self._stream.is_caught_up():
                alarms += self._judge_tables(is_last=False)
            self._announce([*alarms, *self._check_health(batch, is_due)], callbacks)
            if self._watcher.is_save_due:
                saver.save()
            elif self._progress() != self._saved_progress:
                saver.save_if_due()
            if signals:
                return
            if is_due:
                start = time.monotonic()
                callbacks.show_figures()
                # Slow figures get a fifth of the time, but wait ten intervals at most.
                pause = max(interval, min(4 * (time.monotonic() - start), 10 * interval))
                due, n_faults = time.monotonic() + pause, 0
        self._announce(self._judge_tables(is_last=True), callbacks)
        self._watcher.finish()
        self._has_ended = True
        self._announce(self._check_health(MicroBatch([], {}), is_due=False), callbacks)

    def _judge_tables(self, is_last: bool) -> list[Alert | Incident]:
        """Judge what the latest polls have brought, once all of it has been counted."""
        feeds = [buffer.feed for buffer in self._tables]
        if (n_polls := sum(feed.n_polls for feed in feeds)) == self._n_polls_judged:
            return []
        self._n_polls_judged, self._n_batches = n_polls, self._n_batches + 1
        return self._watcher.judge_tables(" ".join(x.failure for x in feeds if x.failure), is_last)

    def _check_health(self, batch: MicroBatch, is_due: bool) -> list[Problem]:
        """Run the checks that depend on the sources and the clock, and return all changes."""
        health = self._watcher.health
        losses = self._stream.take_losses() + take_losses(self._table_state)
        for loss in losses:
            warn(loss.reason)
        is_live = self._setup.sources.follow and not self._has_ended
        if batch.parts:
            self._read_at = time.monotonic()
        is_stalled = time.monotonic() - self._read_at > _STALLED_SECONDS
        with self._watcher.lock:
            for loss in losses:
                health.add_loss(loss)
            if is_live and (self._stream.is_caught_up() or is_stalled):
                health.check_live()
                if is_due:
                    health.check_bounds()
            self._n_batches += bool(losses)
            self.figures.beat(is_behind=is_live and not self._stream.is_caught_up())
            return health.take_changes()

    def _announce(self, notices: Sequence[Notice], callbacks: LoopCallbacks) -> None:
        """This comes before the checkpoint, so a crash may repeat a notice but loses none."""
        for notice in notices:
            callbacks.show_notice(notice)
            if self._webhook is not None:
                self._webhook.add(payload(*callbacks.describe_notice(notice)))
        self._n_batches += bool(notices)

    def _require_readable_tables(self) -> None:
        """Fail a run that could not read all it was given. What it did read is already saved."""
        if failures := [x.feed.failure for x in self._tables if x.feed.failure]:
            error = ValueError(" ".join(failures))
            error.add_note("What could be read was counted. The next run tries the rest again.")
            for bound in self.broken_bounds():
                error.add_note(f"A bound is broken too. {bound.detail}")
            raise error

    def _require_usable_lines(self) -> None:
        """Refuse an input of which no line could be used, unless it is a trace among older ones."""
        health = self._watcher.health
        is_open = any(x.problem is ProblemType.UNUSABLE_LINES for x in health.problems)
        is_trace = health.n_predictions > 0 and not is_open
        # Lines may also wait in vain, because all their partners are unusable.
        is_in_vain = is_open and not self.figures.has_rows()
        if self._first_fault and (is_in_vain or (self._n_usable <= 0 and not is_trace)):
            raise ValueError(f"No line could be used. This is the first cause: {self._first_fault}")

    def broken_bounds(self) -> list[Problem]:
        """Return the bounds that were broken when the input ended. A signal gives no verdict."""
        problems = self._watcher.health.problems if self._has_ended else []
        return [x for x in problems if x.problem is ProblemType.BOUND]

    def _progress(self) -> tuple[int, int]:
        """Return numbers that change whenever the checkpoint falls out of date."""
        return self._n_batches, self._webhook.n_sent if self._webhook else 0

    def _save(self) -> None:
        self._saved_progress = self._progress()
        unsent = self._webhook.unsent() if self._webhook else self._unsent
        position = self._stream.position() | {"tables": self._table_state}
        self._watcher.save(position, unsent, self._has_ended)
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
