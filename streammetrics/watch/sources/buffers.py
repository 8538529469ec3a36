"""Lines that were read of each source, and wait for their time."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array
from streammetrics.state import State
from streammetrics.watch.event_time import LineOrder, order_events, order_truths
from streammetrics.watch.events import EventReader
from streammetrics.watch.rows import EventRows, ParsedLines
from streammetrics.watch.sources.source import Block, EventSource, join_lines

JOINT_BYTES = 1 << 19  # up to which blocks are parsed together, since each parse has a fixed cost
_LOW_SHARE = 0.25  # of a block's lines, below which more may be read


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
    """A block, whose first lines may have been taken, and whose last may not be in `order` yet.

    `parsed` may hold other blocks too. The lines of this one then begin at the place `first`.
    """

    def __init__(
        self, block: Block, parsed: ParsedLines, times: Array, order: LineOrder, first: int = 0
    ) -> None:
        self._block, self.parsed, self._own_times, self._start = block, parsed, times, 0
        self.times, self.leads = order  # of the lines that are left and can be taken
        self.next_place = first  # in `parsed`
        self.is_ordered = len(self.times) == len(times)

    @property
    def numbers(self) -> Sequence[int | str]:
        """Of all lines that are left."""
        return self._block.numbers[self._start : len(self._own_times)]

    @property
    def is_low(self) -> bool:
        return len(self.times) < _LOW_SHARE * len(self._own_times)

    def latest_believed(self, n_lines: int) -> float:
        """Return the latest time that is believed among the next lines."""
        times = self._own_times[self._start : self._start + n_lines]
        return float(np.fmax.reduce(times[self.leads[:n_lines] == 0], initial=-math.inf))

    def advance(self, n_lines: int) -> None:
        """Pass over lines that were handed out."""
        self._start += n_lines
        self.next_place += n_lines
        self.times, self.leads = self.times[n_lines:], self.leads[n_lines:]

    def rest(self) -> Block:
        """Return the lines that are left."""
        lines = self._block.data.splitlines()[self._start : len(self._own_times)]
        return Block(b"\n".join([*lines, b""]), self.numbers)

    def state(self) -> State:
        data, numbers = self.rest()
        return {"held": np.frombuffer(data, np.uint8), "numbers": np.array(numbers)}


class SourceBuffer:
    """A source, with the lines that were read of it and are not yet in a micro-batch.

    Lines that cannot be ordered before more is read go back into the source's position, as do the
    held lines in a checkpoint.
    """

    def __init__(self, source: EventSource, is_truth: bool) -> None:
        self.source, self.is_truth = source, is_truth
        self.held: HeldBlock | None = None
        self.unparsed = Block()  # from `fill` until `parse_blocks`
        self.is_timed = True  # until its lines show otherwise
        self.is_new = not source.position.get("offset")
        self.has_begun = False  # whether any of its lines were handed out
        self._needs_more = False  # whether the lines in the position wait for those after them

    @property
    def _has_more(self) -> bool:
        return not (self.source.is_idle or self.source.is_done)

    @property
    def is_behind(self) -> bool:
        """Whether lines are sure to come whose time is not known yet."""
        return not self.held and (self._has_more or self._needs_more)

    @property
    def is_low(self) -> bool:
        """Whether it is soon going to be behind."""
        return self.held is not None and self.held.is_low and self._has_more

    @property
    def horizon(self) -> float:
        """The time from which lines may follow those that are held, or infinity if none do."""
        if self.held is None or (self.held.is_ordered and not self._has_more):
            return math.inf
        return float(self.held.times[-1])

    def limit_reads(self, n_bytes: int) -> None:
        """Lines that wait for more are parsed again with those, so a read is no shorter."""
        self.source.read_limit = max(n_bytes, len(self.source.position.get("held", ())))

    def fill(self, reader: EventReader) -> bool:
        """Read the next lines for `parse_blocks`, and return whether there were any."""
        if not (block := self._read()).data:
            return False
        if self.is_new and block.data.strip():
            self.is_new = False
            reader.validate(block.data)
        self.unparsed, self.held = block, None
        return True

    def take_removed(self) -> EventGroup | None:
        """Return rows that the source has lost, if those are next. A log never loses any."""
        return None

    def _read(self) -> Block:
        """Return the next lines of the source, after any that were read before and still wait."""
        position, block = self.source.position, Block()
        if not self.source.is_done and (self._needs_more or "held" not in position):
            block = self.source.read()
        if self.held and block.data:
            data, numbers = self.held.rest()
        elif "held" in position and (block.data or not (self._needs_more and self._has_more)):
            data, numbers = position.pop("held").tobytes(), position.pop("numbers").tolist()
            self._needs_more = False
        else:
            return block
        return Block(data + block.data, [*numbers, *block.numbers])

    def hold(self, parsed: ParsedLines, times: Array, first: int) -> None:
        """Keep the block that was read, whose lines have these times."""
        if self.is_truth:
            order = order_truths(times, self._has_more)
        else:
            latest = self.source.position.get("latest", -math.inf)
            order = order_events(times, latest, self._has_more)
        self.held, self.unparsed = HeldBlock(self.unparsed, parsed, times, order, first), Block()
        self.is_timed = not np.isnan(times).all()
        self._release_if_empty(self.held)

    def advance(self, n_lines: int) -> None:
        """Let go of the next held lines, which were handed out."""
        held, position, self.has_begun = self.held, self.source.position, True
        assert held is not None
        if (latest := held.latest_believed(n_lines)) > position.get("latest", -math.inf):
            position["latest"] = latest
        held.advance(n_lines)
        self._release_if_empty(held)

    def _release_if_empty(self, held: HeldBlock) -> None:
        if not len(held.times):
            self.held, self._needs_more = None, not held.is_ordered
            if self._needs_more:
                self.source.position.update(held.state())

    def position(self) -> State:
        """With its waiting lines, since no source can step back by a part of a block."""
        return self.source.position | self.held.state() if self.held else self.source.position


def parse_blocks(buffers: Sequence[SourceBuffer], reader: EventReader) -> None:
    """Have the buffers hold the lines that they have read. Short blocks are parsed as one."""
    groups: dict[object, list[SourceBuffer]] = {}
    for buffer in buffers:
        if size := len(buffer.unparsed.data):
            groups.setdefault(buffer.is_truth if size < JOINT_BYTES else buffer, []).append(buffer)
    for group in groups.values():
        data, firsts = join_lines([buffer.unparsed.data for buffer in group])
        parsed = reader.parse(data, group[0].is_truth)
        lines = parsed.rows.places
        filled = np.union1d(lines, [*parsed.faults]).astype(int) if parsed.faults else lines
        # Blank lines at the end of a block are left out, but each block keeps one line.
        ends = np.append(0, filled + 1)[[*filled.searchsorted(firsts[1:]), len(filled)]]
        ends = np.maximum(ends, np.add(firsts, 1)).tolist()
        times = np.full(ends[-1], np.nan)
        times[lines] = parsed.rows.times
        for buffer, first, end in zip(group, firsts, ends, strict=True):
            buffer.hold(parsed, times[first:end], first)
