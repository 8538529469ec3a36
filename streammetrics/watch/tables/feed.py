"""The tables of predictions, or those of truths, as one source of the stream."""

import contextlib
import math
import sqlite3
import time
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager

import numpy as np

from streammetrics.errors import warn
from streammetrics.state import State
from streammetrics.watch.event_time import LineOrder
from streammetrics.watch.events import EventReader
from streammetrics.watch.sources.buffers import EventGroup, HeldBlock, SourceBuffer
from streammetrics.watch.sources.source import Block, EventSource, record_loss
from streammetrics.watch.tables.changes import Poll
from streammetrics.watch.tables.ledger import ChangeBlock, Ledger
from streammetrics.watch.tables.records import RecordFormat
from streammetrics.watch.tables.scans import READ_ERRORS, Scan, StillWritingError

OpenScan = Callable[[bool], AbstractContextManager[Scan]]  # takes whether it was read before


class TableFeed(EventSource):
    """Polls a table, every `pause` seconds or else once. Its changes wait in the ledger."""

    name = "Row"

    def __init__(
        self,
        database: sqlite3.Connection,
        records: RecordFormat,
        open_scan: OpenScan,
        is_database: bool,
        pause: float | None,
        saved: State,
    ) -> None:
        self._database, self._records, self._open_scan = database, records, open_scan
        self._is_database, self._pause, self._due = is_database, pause, -math.inf
        self.ledger, self.position = Ledger(database, records.is_truth), {}
        self._steps: Generator[None, None, None] | None = None  # of the poll that is under way
        self.n_polls = 0
        self.failure = ""  # why the latest poll could not read all of the table
        self._saved = saved

    def read(self) -> Block:
        """Do one step of a poll, if one is due. The caller has taken all changes so far."""
        if self._steps is None and time.monotonic() >= self._due:
            self._steps, self.is_idle = self._poll(), False
        if self._steps is None:
            self.is_idle, self.is_done = True, self._pause is None
        elif next(self._steps, True):
            self._steps, self.n_polls = None, self.n_polls + 1
            self._due = time.monotonic() + (math.inf if self._pause is None else self._pause)
        return Block()

    def _poll(self) -> Generator[None, None, None]:
        poll = Poll(self._database, self._records, self._is_database)
        is_known = bool(self.ledger.partitions())
        try:
            with self._open_scan(is_known or self.n_polls > 0) as scan:
                yield from poll.read(scan)
        except READ_ERRORS as error:
            if not (is_known or self.n_polls):
                raise
            poll.errors.append(error)
        poll.finish()
        errors = [x for x in poll.errors if not isinstance(x, StillWritingError)]
        if errors and not (self.n_polls or self.ledger.partitions()):
            raise errors[0]  # A flag is wrong, more likely than every file.
        self.failure = ""
        if errors:
            others = f" {len(errors) - 1:,} more files cannot be read either." * (len(errors) > 1)
            self.failure = f"A table cannot be counted in full. {errors[0]}{others}"
            if self._pause is not None:  # a run that polls once ends with it as an error
                warn(self.failure)
        for loss in poll.losses:
            record_loss(self._saved, loss)

    def close(self) -> None:
        if self._steps is not None:
            with contextlib.suppress(*READ_ERRORS):
                self._steps.close()


class TableBuffer(SourceBuffer):
    """Holds the first block of a feed's changes. `saved` says how many of its rows were taken."""

    def __init__(self, feed: TableFeed, records: RecordFormat, saved: State) -> None:
        super().__init__(feed, records.is_truth)
        self.feed, self._records, self._saved = feed, records, saved
        self._key = "n_truths_taken" if records.is_truth else "n_predictions_taken"
        self._block: ChangeBlock | None = None

    def fill(self, reader: EventReader) -> bool:
        if self._block is not None:
            return False
        if (block := self.feed.ledger.peek()) is None:
            self.feed.read()
            return not self.feed.is_idle
        reader.has_json = True  # so that bad rows are not taken for lines of another format
        self._block, start = block, self._saved.setdefault(self._key, 0)
        if not block.is_removal:
            parsed = self._records.decode(block.texts[start:])
            times = np.full(len(block.texts) - start, np.nan)
            times[parsed.rows.places] = parsed.rows.times
            order = LineOrder(np.fmax(times, -np.inf), np.zeros(len(times)))
            self.held = HeldBlock(Block(b"", block.places[start:]), parsed, times, order)
        return True

    def advance(self, n_lines: int) -> None:
        assert self.held is not None
        self.held.advance(n_lines)
        self._saved[self._key] += n_lines
        if not len(self.held.times):
            self._release()

    def take_removed(self) -> EventGroup | None:
        """Return rows that the table has lost, if those are next. They come before its new ones."""
        if self._block is None or not self._block.is_removal:
            return None
        rows = self._records.decode(self._block.texts).rows
        self._release()
        return EventGroup(rows, self.is_truth)

    def _release(self) -> None:
        assert self._block is not None
        self.feed.ledger.pop(self._block.id)
        self._block, self.held, self._saved[self._key] = None, None, 0

    def position(self) -> State:
        return self.source.position
