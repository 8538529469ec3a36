"""All sources as one stream, in the order of their events' times."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from streammetrics.errors import warn
from streammetrics.state import State
from streammetrics.watch.events import EventReader
from streammetrics.watch.sources.buffers import (
    HeldBlock,
    MicroBatch,
    SourceBuffer,
    next_micro_batch,
)
from streammetrics.watch.sources.identity import is_rotation
from streammetrics.watch.sources.kafka import SCHEME, KafkaTopic
from streammetrics.watch.sources.logs import LONE, PIPE, Log, Logs, is_pattern
from streammetrics.watch.sources.source import Block, EventSource

_POLL_SECONDS = 0.05
_LOOK_SHARE = 10  # looking for new files and lines takes at most one part in so many of the time


class Names(NamedTuple):
    """The sources as they were typed."""

    events: list[str]
    truths: list[str]
    kafka: dict[str, str]  # its settings
    follow: bool

    @property
    def is_lone(self) -> bool:
        """Whether there is one file or pipe, and can be no other."""
        first, *others = *self.events, *self.truths
        return not (others or is_pattern(first) or first.startswith(SCHEME))

    @property
    def has_kafka(self) -> bool:
        return any(name.startswith(SCHEME) for name in (*self.events, *self.truths))


class Stream:
    """`own` are the files and folders that the run itself writes. `n_ids` asks its join."""

    def __init__(
        self,
        names: Names,
        position: State,
        own: list[Path],
        reader: EventReader,
        n_ids: Callable[[], int] = lambda: 0,
    ) -> None:
        self._names, self._reader = names, reader
        self._state: State = position or {"left": [], "positions": {LONE: {}}}
        self._is_lone = names.is_lone and self._state["positions"].keys() == {LONE}
        self._logs = Logs(
            [*names.truths, *names.events], self._state, names.follow, self._is_lone, own, n_ids
        )
        # Truths first, so that a glob of events does not take their file too.
        given = dict.fromkeys(names.truths, True) | dict.fromkeys(names.events, False)
        if len(given) < len({*names.truths}) + len({*names.events}):
            raise ValueError("A source is also its own --truth. Leave that out, and keep --id.")
        self._given = given
        self._topics = {
            name: KafkaTopic(name, names.kafka, self._state, names.follow)
            for name in given
            if name.startswith(SCHEME)
        }
        if len({topic.name for topic in self._topics.values()}) < len(self._topics):
            raise ValueError("Two topics have one name. Give each a watcher of its own.")
        self._buffers: list[SourceBuffer] = []
        self._find(is_start=True)
        self._due = 0.0
        if not self._is_lone and self._state["positions"].pop(LONE, {}).get("head"):
            warn("The file of the checkpoint is not among the sources. Any unread lines are lost.")

    def _find(self, is_start: bool) -> None:
        for name, is_truth in self._given.items():
            found: Iterator[EventSource] = iter(())
            if name in self._topics:
                found = (
                    self._topics[name].new(is_start) if is_start or self._names.follow else found
                )
            elif is_start or name != PIPE:
                found = self._logs.new(name, is_start)
            for source in found:
                self._buffers.append(
                    buffer := SourceBuffer(source, is_truth or self._is_of_truth(source))
                )
                buffer.is_new &= is_start  # a stray table must not stop a run that is under way
        self._buffers = [
            x
            for x in self._buffers
            if not x.source.is_done or x.held or x.source.position.get("offset")
        ]
        self._buffers.sort(
            key=lambda buffer: buffer.is_truth
        )  # a truth follows a prediction of its time

    def _is_of_truth(self, source: EventSource) -> bool:
        """A rotated file of truths may lie in the folder of the events."""
        path = Path(source.path or "").absolute() if isinstance(source, Log) else Path()
        truths = (Path(name).absolute() for name in self._names.truths)
        return any(x.parent == path.parent and is_rotation(path, x) for x in truths)

    def __iter__(self) -> Iterator[MicroBatch]:
        """Yield micro-batches, with an empty one now and then while nothing comes."""
        while True:
            micro_batch = self._next()
            if not micro_batch.parts:
                if self._has_ended():
                    return
                is_busy = any(buffer.is_behind for buffer in self._buffers)
                time.sleep(0.002 if is_busy else _POLL_SECONDS)
            yield micro_batch

    def _has_ended(self) -> bool:
        if any(not buffer.source.is_done or buffer.held for buffer in self._buffers):
            return False
        self._find(is_start=False)  # a name may have come free
        may_grow = self._names.follow and any(map(is_pattern, self._given))
        return not may_grow and all(buffer.source.is_done for buffer in self._buffers)

    def _hold(self, buffer: SourceBuffer, block: Block) -> None:
        if buffer.is_new and block.data.strip():
            buffer.is_new = False
            self._reader.validate(block.data)
        parsed = self._reader.parse(block.data, buffer.is_truth)
        times = None if self._is_lone else self._reader.times_of(parsed.rows)
        buffer.hold(HeldBlock(block, parsed, times))

    def _fill(self, idle: bool) -> float:
        """Read the idle sources, or else the others. Return the seconds spent finding nothing."""
        in_vain = 0.0
        for buffer in self._buffers:
            if buffer.source.is_idle == idle and not buffer.held:
                start = time.monotonic()
                if (block := buffer.read()).data:
                    self._hold(buffer, block)
                else:
                    in_vain += time.monotonic() - start
        return in_vain

    def _next(self) -> MicroBatch:
        self._fill(idle=False)
        # Last, so that whatever was written before the lines that are held is seen in time.
        if (start := time.monotonic()) >= self._due:
            self._find(is_start=False)
            spent = time.monotonic() - start + self._fill(idle=True)
            self._due = time.monotonic() + min(_LOOK_SHARE * spent, 5)
        return next_micro_batch(self._buffers)

    def position(self) -> State:
        """Where to go on after the micro-batches so far."""
        now = {id(buffer.source.position): buffer.position() for buffer in self._buffers}
        positions = {key: now.get(id(x), x) for key, x in self._state["positions"].items()}
        return self._state | {"positions": positions}

    def close(self) -> None:
        for buffer in self._buffers:
            buffer.source.close()
