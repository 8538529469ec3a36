"""Lines that were read and wait for their time, and the micro-batch that the earliest form."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array
from streammetrics.state import State
from streammetrics.watch.rows import EventRows, ParsedLines, interleave
from streammetrics.watch.sources.source import Block, EventSource


class EventGroup(NamedTuple):
    """The rows of a micro-batch that come from sources of truths, or those from the others."""

    rows: EventRows
    is_truth: bool


class MicroBatch(NamedTuple):
    """What to count next. Its lines have places, which number them in the order of time."""

    parts: list[EventGroup]
    faults: dict[int, str]  # of the lines that are no JSON objects
    name_of: Callable[[int], str] = str  # the file and line at a place


class HeldBlock:
    """A block, whose first lines may have been taken. `times` are its rows', with NaN for none."""

    def __init__(self, block: Block, parsed: ParsedLines, times: Array | None) -> None:
        self._block, self._parsed, self._start = block, parsed, 0
        lines = parsed.rows.places
        # Blank lines at the end are left out.
        self.times = np.full(1 + max([0, *lines[-1:].tolist(), *parsed.faults]), -np.inf)
        if times is not None:  # Lines keep their order, so each goes at the latest time up to it.
            self.times[lines] = np.fmax(times, -np.inf)
            self.times = np.maximum.accumulate(self.times)

    @property
    def numbers(self) -> Sequence[int]:
        """Of the lines that are left, as are `times`."""
        return self._block.numbers[self._start : self._start + len(self.times)]

    def take(self, places: Array) -> ParsedLines:
        """The next lines, one for each of these places in a micro-batch."""
        (rows, faults), start, stop = self._parsed, self._start, self._start + len(places)
        self._start, self.times = stop, self.times[len(places) :]
        rows = rows.take(np.arange(*rows.places.searchsorted([start, stop])))
        return ParsedLines(
            rows._replace(places=places[rows.places - start]),
            {int(places[x - start]): text for x, text in faults.items() if start <= x < stop},
        )

    def state(self) -> State:
        lines = self._block.data.splitlines()[self._start :][: len(self.times)]
        data = np.frombuffer(b"\n".join([*lines, b""]), np.uint8)
        return {"held": data, "numbers": np.array(self.numbers)}


class SourceBuffer:
    """A source, with the lines that were read of it and are not yet in a micro-batch."""

    def __init__(self, source: EventSource, is_truth: bool) -> None:
        self.source, self.is_truth = source, is_truth
        self.held: HeldBlock | None = None
        self.is_timed = True  # watermark its lines show otherwise
        self.is_new = not source.position.get("offset")

    def read(self) -> Block:
        position = self.source.position
        if "held" in position:
            return Block(position.pop("held").tobytes(), position.pop("numbers"))
        return Block() if self.source.is_done else self.source.read()

    def hold(self, held: HeldBlock) -> None:
        self.held, self.is_timed = held, held.times[-1] > -np.inf

    @property
    def is_behind(self) -> bool:
        """Whether lines are sure to come whose time is not known yet."""
        return not (self.held or self.source.is_idle or self.source.is_done)

    def position(self) -> State:
        """With its waiting lines, since no source can step back by a part of a block."""
        return self.source.position | self.held.state() if self.held else self.source.position


def next_micro_batch(buffers: list[SourceBuffer]) -> MicroBatch:
    """Take all held lines up to the watermark, which no unread line can come before.

    At equal times, the lines of an earlier buffer come first.
    """
    holding = [(buffer, buffer.held) for buffer in buffers if buffer.held]
    if not holding or any(buffer.is_behind and buffer.is_timed for buffer in buffers):
        return MicroBatch([], {})
    watermark = min(held.times[-1] for _, held in holding)
    holding = [(buffer, held) for buffer, held in holding if held.times[0] <= watermark]
    times = [held.times[: held.times.searchsorted(watermark, "right")] for _, held in holding]
    by_role: dict[bool, list[EventRows]] = {False: [], True: []}
    faults, origins = {}, []
    for (buffer, held), places in zip(holding, _ranks(times), strict=True):
        origins.append((buffer.source.name, held.numbers, places))
        taken = held.take(places)
        by_role[buffer.is_truth].append(taken.rows)
        faults.update(taken.faults)
        buffer.held = held if len(held.times) else None

    def name_of(place: int) -> str:
        name, numbers, places = next(origin for origin in origins if place in origin[2])
        return f"{name} {numbers[int(places.searchsorted(place))]}"

    parts = [EventGroup(interleave(rows), is_truth) for is_truth, rows in by_role.items() if rows]
    return MicroBatch(parts, faults, name_of)


def _ranks(times: list[Array]) -> list[Array]:
    """Where each of these rising times stands among all of them."""
    ranks = np.arange(sum(map(len, times)))
    if len(times) > 1:
        ranks[np.argsort(np.concatenate(times), kind="stable")] = ranks.copy()
    return np.split(ranks, np.cumsum([len(x) for x in times[:-1]], dtype=int))
