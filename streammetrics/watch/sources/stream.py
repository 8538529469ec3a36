"""All sources as one stream, in the order of their events' times."""

import heapq
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from streammetrics.state import State
from streammetrics.watch.events import EventReader
from streammetrics.watch.sources.buffers import JOINT_BYTES, MicroBatch, SourceBuffer, parse_blocks
from streammetrics.watch.sources.follow import Log, ReadSettings
from streammetrics.watch.sources.kafka import SCHEME, KafkaTopic
from streammetrics.watch.sources.listing import is_pattern, is_pipe
from streammetrics.watch.sources.logs import Logs
from streammetrics.watch.sources.merge import Merge
from streammetrics.watch.sources.source import EventSource, Loss, take_losses

_POLL_SECONDS = 0.05
_LOOK_SHARE = 10  # looking for new files and lines takes at most one part in so many of the time
_TURN_SECONDS = 0.2  # after which a turn ends, so that the caller can hear a signal
_MERGE_SECONDS = 2.0  # after which a merge is made anew, so that the sources are looked at again
_HELD_BYTES = 32 << 20  # which the blocks of the sources that are being merged share
# The least that is read, since each block also has a fixed cost. It is all that a source holds
# until its time has come.
_LEAST_BYTES = 1 << 15
_FEW_FILES = 3  # each file holds a block in memory, so more of them get smaller ones
_MANY_IDS = 1_000_000  # in a join, which then needs the memory that long blocks would take


class Names(NamedTuple):
    """The sources as they were typed."""

    events: list[str]
    truths: list[str]
    kafka: dict[str, str]  # its settings
    follow: bool

    @property
    def is_lone(self) -> bool:
        """Whether there is one file or pipe, and can be no other."""
        names = *self.events, *self.truths
        return len(names) == 1 and not (is_pattern(names[0]) or names[0].startswith(SCHEME))

    @property
    def has_kafka(self) -> bool:
        return any(name.startswith(SCHEME) for name in (*self.events, *self.truths))


class Stream:
    """`own` are the files and folders that the run itself writes. `n_ids` asks its join.

    `tick` is the number of seconds between the moments at which the watcher closes steps. `tables`
    are the buffers of the sources that are not among `names`.
    """

    def __init__(
        self,
        names: Names,
        position: State,
        own: list[Path],
        reader: EventReader,
        n_ids: Callable[[], int] = lambda: 0,
        tick: float = 0,
        tables: Sequence[SourceBuffer] = (),
    ) -> None:
        self._names, self._reader, self._n_ids, self._tick = names, reader, n_ids, tick
        self._state: State = {"left": [], "positions": {}} | position
        # Truths first, so that a glob of events does not take their file too.
        self._roles = dict.fromkeys(names.truths, True) | dict.fromkeys(names.events, False)
        self._topics = {
            name: KafkaTopic(name, names.kafka, self._state, names.follow)
            for name in self._roles
            if name.startswith(SCHEME)
        }
        if len({topic.name for topic in self._topics.values()}) < len(self._topics):
            raise ValueError("Two topics have one name. Give each a watcher of its own.")
        local = {name: role for name, role in self._roles.items() if name not in self._topics}
        settings = ReadSettings(names.follow, names.is_lone, self._is_crowded)
        self._logs = Logs(local, self._state, settings, own, reader)
        self._may_grow = names.follow and (bool(tables) or not all(map(is_pipe, self._roles)))
        # A log has a buffer only while it has lines to give, so quiet files cost a turn nothing.
        self._buffers: dict[EventSource, SourceBuffer] = {x.source: x for x in tables}
        self._active = list(tables)
        self._later: list[tuple[float, int, SourceBuffer]] = []  # a heap, by their next time
        self._numbers = itertools.count()
        self._look: Iterator[None] | None = None  # for new files and lines, if under way
        self._merge: Merge | None = None  # if it has lines left
        self._slowest: SourceBuffer | None = None  # which set the latest watermark
        self._look_seconds = self._due = self._merge_end = 0.0
        try:
            for _ in self._logs.scan():
                pass
            for name in filter(is_pipe, local):
                self._add(self._logs.open_pipe(name, local[name]), local[name], is_start=True)
            self._add_sources(is_start=True)
        except BaseException:
            self.close()
            raise

    @property
    def _is_many(self) -> bool:
        return len(self._buffers) > _FEW_FILES

    def _is_crowded(self) -> bool:
        """Return whether memory is needed for other things than long blocks."""
        return self._is_many or self._n_ids() > _MANY_IDS

    def _add_sources(self, is_start: bool) -> None:
        for log in self._logs.with_lines():
            self._add(log, log.position.get("is_truth", False), is_start)
        for name, topic in self._topics.items() if is_start or self._names.follow else ():
            for partition in topic.new(is_start):
                self._add(partition, self._roles[name], is_start)
        self._active.sort(key=_order)

    def _add(self, source: EventSource, is_truth: bool, is_start: bool) -> None:
        if source not in self._buffers:
            buffer = self._buffers[source] = SourceBuffer(source, is_truth)
            buffer.is_new &= is_start  # a stray table must not stop a run that is under way
            self._active.append(buffer)

    def __iter__(self) -> Iterator[MicroBatch]:
        """Yield micro-batches, with an empty one now and then while nothing comes."""
        while True:
            is_drained = self._is_drained()
            if is_drained and not self._may_grow:
                self._due = 0.0  # a last look, which may find more, or a loss to report
            yield (micro_batch := self._next())
            if micro_batch.parts or self._look is not None:
                continue
            if is_drained and not self._may_grow and self._is_drained() and self._logs.is_settled():
                return
            if not self._active and not self._may_grow:
                continue
            time.sleep(0.002 if any(x.is_behind for x in self._active) else _POLL_SECONDS)

    def _is_drained(self) -> bool:
        return not self._later and all(x.source.is_done and _is_empty(x) for x in self._active)

    def _next(self) -> MicroBatch:
        if self._merge is None:
            if (ready := self._prepare()) is None:
                return MicroBatch([], {})
            for buffer in ready:
                if (removed := buffer.take_removed()) is not None:
                    return MicroBatch([], {}, removed=removed)
            ready, watermark = self._select_earliest(ready)
            if not any(x.held for x in ready) or any(x.is_behind and x.is_timed for x in ready):
                return MicroBatch([], {})
            self._merge = Merge(ready, watermark, self._tick)
            self._merge_end = time.monotonic() + _MERGE_SECONDS
        micro_batch = self._merge.next_micro_batch()
        if self._merge.is_finished or time.monotonic() > self._merge_end:
            self._merge.commit()
            self._merge = None
        return micro_batch

    def _prepare(self) -> list[SourceBuffer] | None:
        """Read and look for lines. Return the buffers whose turn it is, or None if time is up."""
        deadline = time.monotonic() + _TURN_SECONDS
        if self._look is None:
            if not self._fill(self._find_due(), deadline):
                return None
            # Last, so that whatever was written before the lines that are held is seen in time.
            if time.monotonic() >= self._due:
                self._look, self._look_seconds = self._look_for_lines(), 0.0
        if self._look is not None and not self._go_on_looking(self._look, deadline):
            return None
        logs = [x for x in self._find_due() if isinstance(x.source, Log)]
        return self._find_ready() if self._fill(logs, deadline) else None

    def _look_for_lines(self) -> Iterator[None]:
        yield from self._logs.scan()
        self._add_sources(is_start=False)
        idle, start = [x for x in self._active if x.source.is_idle and not x.held], time.monotonic()
        self._fill(idle, math.inf)
        if not all(map(_is_empty, idle)):
            self._look_seconds -= time.monotonic() - start  # which were not in vain

    def _go_on_looking(self, look: Iterator[None], deadline: float) -> bool:
        """Look until the deadline, and return whether the look is complete."""
        start = time.monotonic()
        is_complete = all(time.monotonic() < deadline for _ in look)
        self._look_seconds += time.monotonic() - start
        if is_complete:
            self._look = None
            self._due = time.monotonic() + min(_LOOK_SHARE * self._look_seconds, 5)
        return is_complete

    def _find_ready(self) -> list[SourceBuffer]:
        """Return the buffers that need not wait for an earlier file of their log."""
        ready, families = [], set()
        for buffer in self._active:
            if (family := buffer.source.position.get("family")) and family in families:
                continue
            # Without times to merge by, the files of a rotated log go one after the other.
            if not (buffer.is_timed or _is_read(buffer)):
                families.add(family)
            ready.append(buffer)
        return ready

    def _find_due(self) -> list[SourceBuffer]:
        """Return the buffers to fill.

        A merge ends where the first buffer runs empty. Were each of many filled only then, a merge
        of all sources would follow each read, so those that run low are filled with it.
        """
        return [
            x
            for x in self._find_ready()
            if (self._is_many and x.is_low if x.held else not _is_empty(x))
            and (isinstance(x.source, Log) or not x.source.is_idle)
        ]

    def _fill(self, buffers: list[SourceBuffer], deadline: float) -> bool:
        """Read the next lines of these buffers, and return False if time is up before the last."""
        n_begun = sum(x.has_begun for x in self._buffers.values()) if buffers else 0
        share = max(_HELD_BYTES // max(n_begun, 1), _LEAST_BYTES)
        start, n_bytes, has_read = 0, 0, False
        for number, buffer in enumerate(buffers):
            if has_read and time.monotonic() > deadline:
                parse_blocks(buffers[start:number], self._reader)
                return False
            if buffer is self._slowest:  # whose lines may lie much closer than the others'
                buffer.limit_reads(max(share, min(2 * buffer.source.read_limit, _HELD_BYTES)))
            else:
                buffer.limit_reads(
                    _LEAST_BYTES if self._is_many and not buffer.has_begun else share
                )
            has_read |= buffer.fill(self._reader)
            if (n_bytes := n_bytes + len(buffer.unparsed.data)) >= JOINT_BYTES:
                parse_blocks(buffers[start : number + 1], self._reader)
                start, n_bytes = number + 1, 0
        parse_blocks(buffers[start:], self._reader)
        return True

    def _select_earliest(self, ready: list[SourceBuffer]) -> tuple[list[SourceBuffer], float]:
        """Return the buffers to merge and the watermark, and put by those with only later lines."""
        watermark = min((x.horizon for x in ready), default=math.inf)
        while self._later and self._later[0][0] <= watermark:
            ready.append(buffer := heapq.heappop(self._later)[2])
            self._active.append(buffer)
            watermark = min(watermark, buffer.horizon)
        inactive = set()
        for buffer in ready:
            if buffer.held and buffer.held.times[0] > watermark:
                heapq.heappush(self._later, (buffer.held.times[0], next(self._numbers), buffer))
                inactive.add(buffer)
            elif isinstance(buffer.source, Log) and _is_empty(buffer):
                inactive.add(self._buffers.pop(buffer.source))
        self._active = sorted((x for x in self._active if x not in inactive), key=_order)
        self._slowest = next((x for x in ready if x.horizon == watermark < math.inf), None)
        return sorted((x for x in ready if x not in inactive), key=_order), watermark

    def is_caught_up(self) -> bool:
        """Return whether all lines that the sources have so far were handed out."""
        return self._look is None and not self._later and all(map(_is_empty, self._active))

    def take_losses(self) -> list[Loss]:
        """Return the losses that the sources have found since the last call."""
        return take_losses(self._state)

    def position(self) -> State:
        """Return where to go on after the micro-batches so far."""
        if self._merge is not None:
            self._merge.commit()
        now = {id(x.source.position): x.position() for x in self._buffers.values()}
        logs = self._logs.state()
        positions = (self._state["positions"] | logs["positions"]).items()
        return (
            self._state
            | logs
            | {
                "positions": {key: now.get(id(x), x) for key, x in positions},
                "left": [now.get(id(x), x) for x in logs["left"]],
            }
        )

    def close(self) -> None:
        for source in self._buffers:
            source.close()
        self._logs.close()


def _is_empty(buffer: SourceBuffer) -> bool:
    """Return whether a buffer has given all the lines that its source is known to have."""
    return not (buffer.held or buffer.is_behind or "held" in buffer.source.position)


def _is_read(buffer: SourceBuffer) -> bool:
    """Return whether a buffer holds, or has given, all lines that its source is known to have."""
    return buffer.horizon == math.inf if buffer.held else _is_empty(buffer)


def _order(buffer: SourceBuffer) -> tuple[bool, tuple[bool, int, int]]:
    """Order lines of one time: a truth after a prediction, and a file after its rotations."""
    if not isinstance(buffer.source, Log):
        return buffer.is_truth, (True, 1, 0)
    return buffer.is_truth, buffer.source.file.order if buffer.source.file else (False, 0, 0)
