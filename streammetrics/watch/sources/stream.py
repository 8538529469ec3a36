"""All sources as one stream, in the order of their events' times."""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array, objects
from streammetrics.errors import warn
from streammetrics.state import State
from streammetrics.watch.sources.identity import is_rotation
from streammetrics.watch.sources.kafka import SCHEME, Topic
from streammetrics.watch.sources.logs import LONE, PIPE, Log, Logs, is_pattern
from streammetrics.watch.sources.source import Block, Source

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


class Part(NamedTuple):
    """Lines of one sort."""

    data: bytes
    is_truth: bool  # whether they come from a source of truths
    places: Array | None = None  # of each line in its turn, if it has other parts


class Turn(NamedTuple):
    """What to count next."""

    parts: list[Part]
    name_of: Callable[[int], str] = str  # the file and line at a place


class Lane:
    """A source, with the lines that were read of it and wait for their time."""

    def __init__(self, source: Source, is_truth: bool) -> None:
        self.source, self.is_truth = source, is_truth
        self.lines, self.numbers, self.times = objects([]), np.zeros(0, int), np.zeros(0)
        self.is_timed = True  # until its lines show otherwise
        self.is_new = not source.position.get("offset")

    def read(self) -> Block:
        position = self.source.position
        if "held" in position:
            return Block(position.pop("held").tobytes(), position.pop("numbers"))
        return Block() if self.source.is_done else self.source.read()

    def hold(self, block: Block, times: Array) -> None:
        """Lines keep their order, so each goes at the latest time up to it."""
        self.lines = objects(block.data.splitlines())
        self.numbers = np.array(block.numbers[: len(self.lines)])
        self.is_timed = not np.isnan(times).all()
        self.times = np.maximum.accumulate(np.nan_to_num(times, nan=-np.inf))

    def take(self, until: float) -> tuple[Array, Array, Array]:
        cut, held = self.times.searchsorted(until, "right"), (self.lines, self.numbers, self.times)
        self.lines, self.numbers, self.times = (x[cut:] for x in held)
        return held[0][:cut], held[1][:cut], held[2][:cut]

    @property
    def is_behind(self) -> bool:
        """Whether lines are sure to come whose time is not known yet."""
        return not (len(self.lines) or self.source.is_idle or self.source.is_done)

    def position(self) -> State:
        """With its waiting lines, since no source can step back by a part of a block."""
        if not len(self.lines):
            return self.source.position
        held = np.frombuffer(_joined(self.lines), np.uint8)
        return self.source.position | {"held": held, "numbers": self.numbers}


class Stream:
    """`times_of` gives the time of each line of a block, and `vet` may refuse a source's first."""

    def __init__(
        self,
        names: Names,
        position: State,
        own: list[Path],
        times_of: Callable[[bytes], Array],
        vet: Callable[[bytes], None],
    ) -> None:
        self._names, self._times_of, self._vet = names, times_of, vet
        self._state: State = position
        if "positions" not in position:
            self._state = {"left": position.pop("left", []), "positions": {LONE: position}}

        self._is_lone = names.is_lone and self._state["positions"].keys() == {LONE}
        self._logs = Logs(
            [*names.truths, *names.events], self._state, names.follow, self._is_lone, own
        )
        # Truths first, so that a glob of events does not take their file too.
        given = dict.fromkeys(names.truths, True) | dict.fromkeys(names.events, False)
        if len(given) < len({*names.truths}) + len({*names.events}):
            raise ValueError("A source is also its own --truth. Leave that out, and keep --id.")
        self._given = given
        self._topics = {
            name: Topic(name, names.kafka, self._state, names.follow)
            for name in given
            if name.startswith(SCHEME)
        }
        if len({topic.name for topic in self._topics.values()}) < len(self._topics):
            raise ValueError("Two topics have one name. Give each a watcher of its own.")
        self._lanes: list[Lane] = []
        self._find(is_start=True)
        self._due = 0.0
        if not self._is_lone and self._state["positions"].pop(LONE, {}).get("head"):
            warn("The file of the checkpoint is not among the sources. Any unread lines are lost.")

    def _find(self, is_start: bool) -> None:
        for name, is_truth in self._given.items():
            found: Iterator[Source] = iter(())
            if name in self._topics:
                found = (
                    self._topics[name].new(is_start) if is_start or self._names.follow else found
                )
            elif is_start or name != PIPE:
                found = self._logs.new(name, is_start)
            for source in found:
                self._lanes.append(lane := Lane(source, is_truth or self._is_of_truth(source)))
                lane.is_new &= is_start  # a stray table must not stop a run that is under way
        self._lanes = [
            x
            for x in self._lanes
            if not x.source.is_done or len(x.lines) or x.source.position.get("offset")
        ]
        self._lanes.sort(key=lambda lane: lane.is_truth)  # a truth follows a prediction of its time

    def _is_of_truth(self, source: Source) -> bool:
        """A rotated file of truths may lie in the folder of the events."""
        path = Path(source.path or "").absolute() if isinstance(source, Log) else Path()
        truths = (Path(name).absolute() for name in self._names.truths)
        return any(x.parent == path.parent and is_rotation(path, x) for x in truths)

    def __iter__(self) -> Iterator[Turn]:
        """Turns, with an empty one now and then while nothing comes."""
        while True:
            turn = self._alone(self._lanes[0]) if self._is_lone else self._merged()
            if not turn.parts:
                if self._has_ended():
                    return
                is_busy = any(lane.is_behind for lane in self._lanes)
                time.sleep(0.002 if is_busy else _POLL_SECONDS)
            yield turn

    def _has_ended(self) -> bool:
        if any(not lane.source.is_done or len(lane.lines) for lane in self._lanes):
            return False
        if not self._is_lone:
            self._find(is_start=False)  # a name may have come free
        may_grow = self._names.follow and any(map(is_pattern, self._given))
        return not may_grow and all(lane.source.is_done for lane in self._lanes)

    def _read(self, lane: Lane) -> Block:
        if (block := lane.read()).data.strip() and lane.is_new:
            lane.is_new = False
            self._vet(block.data)
        return block

    def _alone(self, lane: Lane) -> Turn:
        data, numbers = self._read(lane)
        parts = [Part(data, lane.is_truth)] if data else []
        return Turn(parts, lambda place: f"{lane.source.name} {numbers[place]}")

    def _fill(self, idle: bool) -> float:
        """Returns the seconds that went on sources with nothing new."""
        in_vain = 0.0
        for lane in self._lanes:
            if lane.source.is_idle == idle and not len(lane.lines):
                start = time.monotonic()
                if (block := self._read(lane)).data:
                    lane.hold(block, self._times_of(block.data))
                else:
                    in_vain += time.monotonic() - start
        return in_vain

    def _merged(self) -> Turn:
        self._fill(idle=False)
        # Last, so that whatever was written before the lines that are held is seen in time.
        if (start := time.monotonic()) >= self._due:
            self._find(is_start=False)
            spent = time.monotonic() - start + self._fill(idle=True)
            self._due = time.monotonic() + min(_LOOK_SHARE * spent, 5)
        lanes = [lane for lane in self._lanes if len(lane.lines)]
        if not lanes or any(lane.is_behind and lane.is_timed for lane in self._lanes):
            return Turn([])
        until = min(lane.times[-1] for lane in lanes)
        taken = [lane.take(until) for lane in lanes]
        lines, numbers, times = map(np.concatenate, zip(*taken, strict=True))
        origins = np.repeat(np.arange(len(lanes)), [len(x[0]) for x in taken])
        order = np.argsort(times, kind="stable")
        are_truths = np.array([lane.is_truth for lane in lanes])[origins[order]]
        parts = [
            Part(_joined(lines[order[places]]), is_truth, places)
            for is_truth in (False, True)
            if len(places := np.flatnonzero(are_truths == is_truth))
        ]
        return Turn(
            parts,
            lambda place: f"{lanes[origins[order[place]]].source.name} {numbers[order[place]]}",
        )

    def position(self) -> State:
        """Where to go on after the turns so far."""
        now = {id(lane.source.position): lane.position() for lane in self._lanes}
        positions = {key: now.get(id(x), x) for key, x in self._state["positions"].items()}
        if self._is_lone:  # as the first release has it
            return positions[LONE] | ({"left": self._logs.left} if self._logs.left else {})
        return self._state | {"positions": positions}

    def close(self) -> None:
        for lane in self._lanes:
            lane.source.close()


def _joined(lines: Sequence[bytes] | Array) -> bytes:
    return b"\n".join([*lines, b""])
