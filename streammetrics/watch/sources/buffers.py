"""Lines that were read and wait for their time, and the micro-batch that the earliest form."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array
from streammetrics.state import State
from streammetrics.watch.event_time import LineOrder, order_events, order_truths
from streammetrics.watch.events import EventReader
from streammetrics.watch.rows import EventRows, ParsedLines, interleave
from streammetrics.watch.sources.source import Block, EventSource

# Each tick in a micro-batch takes milliseconds, however few lines it has, and a signal is heard
# only between micro-batches.
_MAX_TICKS = 32


class EventGroup(NamedTuple):
    """The rows of a micro-batch that come from sources of truths, or those from the others."""

    rows: EventRows
    is_truth: bool


class MicroBatch(NamedTuple):
    """What to count next. Its lines have places, which number them in the order of time."""

    parts: list[EventGroup]
    faults: dict[int, str]  # of the lines that are no JSON objects
    name_of: Callable[[int], str] = str  # the file and line at a place
    leads: Array | None = None  # by place, as in `LineOrder`; None if all times are believed
    removed: EventGroup | None = None  # rows that a table has lost, in a micro-batch of their own


class HeldBlock:
    """A block, whose first lines may have been taken, and whose last may not be in `order` yet."""

    def __init__(self, block: Block, parsed: ParsedLines, times: Array, order: LineOrder) -> None:
        self._block, self._parsed, self._own_times, self._start = block, parsed, times, 0
        self.times, self.leads = order  # of the lines that are left and can be taken

    @property
    def numbers(self) -> Sequence[int | str]:
        """Of all lines that are left."""
        return self._block.numbers[self._start : len(self._own_times)]

    def latest_believed(self, n_lines: int) -> float:
        """Return the latest time that is believed among the next lines."""
        times = self._own_times[self._start : self._start + n_lines]
        return float(np.fmax.reduce(times[self.leads[:n_lines] == 0], initial=-math.inf))

    def take(self, places: Array) -> ParsedLines:
        """The next lines, one for each of these places in a micro-batch."""
        (rows, faults), start, stop = self._parsed, self._start, self._start + len(places)
        self._start = stop
        self.times, self.leads = self.times[len(places) :], self.leads[len(places) :]
        rows = rows.take(np.arange(*rows.places.searchsorted([start, stop])))
        return ParsedLines(
            rows._replace(places=places[rows.places - start]),
            {int(places[x - start]): text for x, text in faults.items() if start <= x < stop},
        )

    def state(self) -> State:
        lines = self._block.data.splitlines()[self._start : len(self._own_times)]
        data = np.frombuffer(b"\n".join([*lines, b""]), np.uint8)
        return {"held": data, "numbers": np.array(self.numbers)}


class SourceBuffer:
    """A source, with the lines that were read of it and are not yet in a micro-batch.

    Lines that cannot be ordered before more is read go back into the source's position, as do the
    held lines in a checkpoint.
    """

    def __init__(self, source: EventSource, is_truth: bool) -> None:
        self.source, self.is_truth = source, is_truth
        self.held: HeldBlock | None = None
        self.is_timed = True  # until its lines show otherwise
        self.is_new = not source.position.get("offset")
        self._needs_more = False  # whether the lines in the position wait for those after them

    @property
    def _has_more(self) -> bool:
        return not (self.source.is_idle or self.source.is_done)

    def fill(self, reader: EventReader) -> bool:
        """Read and hold the next lines, and return whether there were any."""
        if (block := self.read()).data:
            self.hold(block, reader)
        return bool(block.data)

    def take_removed(self) -> EventGroup | None:
        """Return rows that the source has lost, if those are next. A log never loses any."""
        return None

    def read(self) -> Block:
        position, block = self.source.position, Block()
        if not self.source.is_done and (self._needs_more or "held" not in position):
            block = self.source.read()
        if "held" not in position or (self._needs_more and self._has_more and not block.data):
            return block
        self._needs_more = False
        numbers = [*position.pop("numbers").tolist(), *block.numbers]
        return Block(position.pop("held").tobytes() + block.data, numbers)

    def hold(self, block: Block, reader: EventReader) -> None:
        """Parse a block and keep it."""
        if self.is_new and block.data.strip():
            self.is_new = False
            reader.validate(block.data)
        parsed = reader.parse(block.data, self.is_truth)
        lines = parsed.rows.places
        # Blank lines at the end are left out.
        times = np.full(1 + max([0, *lines[-1:].tolist(), *parsed.faults]), np.nan)
        if (found := reader.times_of(parsed.rows)) is not None:
            times[lines] = found
        if self.is_truth:
            order = order_truths(times, self._has_more)
        else:
            latest = self.source.position.get("latest", -math.inf)
            order = order_events(times, latest, self._has_more)
        self.held, self.is_timed = HeldBlock(block, parsed, times, order), not np.isnan(times).all()
        self._release_if_empty(self.held)

    def take(self, places: Array) -> ParsedLines:
        """The next held lines, one for each of these places in a micro-batch."""
        held, position = self.held, self.source.position
        assert held is not None
        if (latest := held.latest_believed(len(places))) > position.get("latest", -math.inf):
            position["latest"] = latest
        taken = held.take(places)
        self._release_if_empty(held)
        return taken

    def _release_if_empty(self, held: HeldBlock) -> None:
        if not len(held.times):
            self.held, self._needs_more = None, len(held.numbers) > 0
            if self._needs_more:
                self.source.position.update(held.state())

    @property
    def is_behind(self) -> bool:
        """Whether lines are sure to come whose time is not known yet."""
        return not self.held and (self._has_more or self._needs_more)

    def position(self) -> State:
        """With its waiting lines, since no source can step back by a part of a block."""
        return self.source.position | self.held.state() if self.held else self.source.position


def next_micro_batch(buffers: list[SourceBuffer], tick: float = 0) -> MicroBatch:
    """Take the held lines up to the watermark, which no unread line can come before.

    At equal times, the lines of an earlier buffer come first. `tick` is the number of seconds
    between the moments at which the watcher closes steps, or 0 if it has no such moments.
    """
    holding = [(buffer, buffer.held) for buffer in buffers if buffer.held]
    if not holding or any(buffer.is_behind and buffer.is_timed for buffer in buffers):
        return MicroBatch([], {})
    watermark = min(held.times[-1] for _, held in holding)
    if tick:
        watermark = _limit_ticks([held.times for _, held in holding], watermark, tick)
    holding = [(buffer, held) for buffer, held in holding if held.times[0] <= watermark]
    times = [held.times[: held.times.searchsorted(watermark, "right")] for _, held in holding]
    by_role: dict[bool, list[EventRows]] = {False: [], True: []}
    faults, origins, leads = {}, [], np.zeros(sum(map(len, times)))
    for (buffer, held), places in zip(holding, _ranks(times), strict=True):
        origins.append((buffer.source.name, held.numbers, places))
        leads[places] = held.leads[: len(places)]
        taken = buffer.take(places)
        by_role[buffer.is_truth].append(taken.rows)
        faults.update(taken.faults)

    def name_of(place: int) -> str:
        name, numbers, places = next(origin for origin in origins if place in origin[2])
        return f"{name} {numbers[int(places.searchsorted(place))]}"

    parts = [EventGroup(interleave(rows), is_truth) for is_truth, rows in by_role.items() if rows]
    return MicroBatch(parts, faults, name_of, leads if leads.any() else None)


def _limit_ticks(times: list[Array], watermark: float, tick: float) -> float:
    """Lower the watermark until the lines up to it lie in few enough ticks."""
    due = np.concatenate([x[: x.searchsorted(watermark, "right")] for x in times])
    due.sort(kind="stable")  # which is quick on sorted parts
    ticks = np.floor(due / tick)
    (last_lines,) = (ticks[1:] != ticks[:-1]).nonzero()
    return float(due[last_lines[_MAX_TICKS - 1]]) if len(last_lines) >= _MAX_TICKS else watermark


def _ranks(times: list[Array]) -> list[Array]:
    """Where each of these rising times stands among all of them."""
    ranks = np.arange(sum(map(len, times)))
    if len(times) > 1:
        ranks[np.argsort(np.concatenate(times), kind="stable")] = ranks.copy()
    return np.split(ranks, np.cumsum([len(x) for x in times[:-1]], dtype=int))
