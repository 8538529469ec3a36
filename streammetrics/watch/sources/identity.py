"""How to tell by its content that a log was read before, under whatever name.

A position holds hashes of the first kilobyte and of the kilobyte before its offset. A file that
has both can continue it. Vector and Filebeat also hash the start of a file, but they confuse files
that share a banner or pass over short ones. So a position also holds a fingerprint of the log's
first events, which says how much a match is worth: logs of a few labels often start alike.
"""

import codecs
import hashlib
import itertools
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from streammetrics.arrays import Array
from streammetrics.io.blocks import first_lines
from streammetrics.state import State
from streammetrics.watch.sources.source import join_lines

T = TypeVar("T")

MARK_BYTES = 1024
START_BYTES = 1 << 18  # in which the first events are looked for
_START_LINES = 1024
_N_EVENTS = 256
_SPARE_LINES = 64  # among those events, such as a banner, with which a first look still finds all
_UNIQUE_BYTES = 24  # of compressed checksums, which about 22 events with times reach
_CHANGED_SHARE = 1 / 16  # of the events, up to which a log is an edited copy of another
_BANDS = ((0, 8), (8, 16), (16, 32), (32, 64), (64, 128), (128, 256))
# Many hosts may begin with the same event. Only so many logs are found by that event alone.
_MAX_ALIKE = 4
_ENDS = "ends"  # marks the longest start that a log has

FindEvents = Callable[[bytes], Array]  # gives the numbers of the lines that are events


def mark(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def has_start(start: bytes, position: State) -> bool:
    """Return whether a log that starts so may be that of the position, or a first part of it."""
    offset, (size, first) = position["offset"], position.get("first", (0, None))
    if offset < size <= len(start) and mark(start[:size]) != first:
        return False
    size = min(offset, MARK_BYTES)
    return not 0 < size <= len(start) or mark(start[:size]) == position["head"]


class Fingerprint(NamedTuple):
    """The first events of a log. Banners and other lines play no part in `checksums`."""

    checksums: bytes  # one byte for each event
    first_size: int  # up to the end of the first event, or else of the last whole line
    first_mark: str
    is_final: bool  # whether more lines would leave it as it is

    @classmethod
    def compute(cls, start: bytes, find_events: FindEvents) -> "Fingerprint":
        lines = first_lines(start[:START_BYTES], _START_LINES)
        numbers = find_events(b"".join(lines).removeprefix(codecs.BOM_UTF8))
        return cls._of_events(start, lines, numbers[:_N_EVENTS].tolist())

    @classmethod
    def compute_all(cls, starts: list[bytes], find_events: FindEvents) -> Iterator["Fingerprint"]:
        """Do the work of `compute` for many logs in one parse. Most lines of a log are events."""
        heads = [first_lines(start[:START_BYTES], _N_EVENTS + _SPARE_LINES) for start in starts]
        data, firsts = join_lines([b"".join(x).removeprefix(codecs.BOM_UTF8) for x in heads])
        found = find_events(data)
        parts = np.split(found, found.searchsorted(firsts[1:]))
        for start, lines, first, numbers in zip(starts, heads, firsts, parts, strict=True):
            if len(numbers) < _N_EVENTS and len(lines) == _N_EVENTS + _SPARE_LINES:
                yield cls.compute(start, find_events)
            else:
                yield cls._of_events(start, lines, (numbers[:_N_EVENTS] - first).tolist())

    @classmethod
    def _of_events(cls, start: bytes, lines: list[bytes], numbers: list[int]) -> "Fingerprint":
        # Not a CRC, which is linear: logs that differ in one constant field would collide in full.
        checksums = bytes([hashlib.sha256(lines[n].rstrip()).digest()[0] for n in numbers])
        if numbers:
            first = b"".join(lines[: numbers[0] + 1]).rstrip()
        else:
            first = start[: start.rfind(b"\n") + 1]
        is_final = (
            len(numbers) == _N_EVENTS or len(lines) == _START_LINES or len(start) >= START_BYTES
        )
        return cls(checksums, len(first), mark(first), is_final)

    def state(self) -> State:
        """Return the entries that a position keeps."""
        return {
            "events": self.checksums.hex(),
            "first": [self.first_size, self.first_mark],
            "is_final": self.is_final,
            "is_unique": _is_unique(self.checksums),
        }


class Likeness(NamedTuple):
    """What the first events of two logs say about them."""

    agree: bool  # they are the same as far as both go
    is_likely: bool  # and have times, which makes a copy of a file with a related name
    is_sure: bool  # so many are the same that one log is a copy of the other, maybe edited

    @classmethod
    def between(cls, found: Fingerprint, position: State, has_times: bool) -> "Likeness":
        if "events" not in position:  # it has not been read since there are fingerprints
            return cls(True, True, False)
        known = bytes.fromhex(position["events"])
        size = min(len(known), len(found.checksums))
        matches = [a == b for a, b in zip(known, found.checksums, strict=False)]
        prefix = known[: [*matches, False].index(False)]
        if not size:
            return cls(not found.checksums or not known, False, False)
        agree = len(prefix) == size and position["first"][1] == found.first_mark
        is_likely = agree and has_times and 2 * len(set(prefix)) > size
        same = bytes(itertools.compress(known, matches))
        is_close = size - len(same) <= max(1, size * _CHANGED_SHARE)
        is_sure = position["is_unique"] and (
            (is_close and _is_unique(same)) or (has_times and _is_unique(prefix))
        )
        return cls(agree, is_likely, is_sure)


def _is_unique(checksums: bytes) -> bool:
    """Return whether these events are too varied for another log to have them by chance."""
    return len(zlib.compress(checksums, wbits=-15)) >= _UNIQUE_BYTES


class LogIndex(Generic[T]):
    """Finds the few logs that a file may belong to, without a look at all the others."""

    def __init__(self, has_times: bool) -> None:
        self._has_times = has_times
        self._items: defaultdict[object, list[T]] = defaultdict(list)
        self._head_sizes: set[int] = set()

    def add(self, item: T, position: State, is_missing: bool = False) -> None:
        """Add a log. One whose events are commonplace is only looked for while it is missing."""
        keys: list[object] = []
        if checksums := bytes.fromhex(position.get("events", "")):
            keys += _bands(checksums) if position["is_unique"] else ()
            if self._has_times or (not keys and (is_missing or position["is_unique"])):
                first = position["first"][1]
                starts = _starts(first, checksums)
                keys += [*starts, (starts[-1], _ENDS)]
                keys += [first] * (len(self._items[first]) < _MAX_ALIKE)
        elif position["offset"]:
            keys.append(position["head"])
            self._head_sizes.add(min(position["offset"], MARK_BYTES))
        for key in keys:
            self._items[key].append(item)

    def find(self, start: bytes, fingerprint: Fingerprint) -> list[T]:
        # An offset is at the end of a line, with or without its line break.
        ends = re.finditer(rb"[}\r\n]", start[:MARK_BYTES]) if self._head_sizes else ()
        sizes = self._head_sizes & {*(x.end() for x in ends), min(len(start), MARK_BYTES)}
        heads = (mark(start[:size]) for size in sorted(sizes))
        # The logs that agree with the file are shorter than it, or else go through its last start.
        starts = _starts(fingerprint.first_mark, fingerprint.checksums)
        agreeing = (*starts[-1:], *((x, _ENDS) for x in starts))
        keys = (fingerprint.first_mark, *agreeing, *_bands(fingerprint.checksums), *heads)
        return list(dict.fromkeys(item for key in keys for item in self._items.get(key, ())))


def _starts(first_mark: str, checksums: bytes) -> list[tuple[str, bytes]]:
    """Return keys for a log's first event, its first two, its first four and so on."""
    return [(first_mark, checksums[: 1 << n]) for n in range(len(checksums).bit_length())]


def _bands(checksums: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the runs of events that tell logs apart. An edit leaves most of them as they are."""
    for start, stop in _BANDS:
        band = checksums[start:stop]
        if len(band) == stop - start and len(set(band)) > (5 if len(band) < 32 else 1):
            yield start, band
