"""Whole lines from standard input or a named pipe, without those that an earlier run counted."""

import os
import select
import sys
import time
from collections.abc import Callable

from streammetrics.state import State
from streammetrics.watch.sources.content import is_compressed
from streammetrics.watch.sources.follow import Lines, ReadSettings
from streammetrics.watch.sources.identity import START_BYTES, FindEvents, Fingerprint
from streammetrics.watch.sources.listing import PIPE
from streammetrics.watch.sources.source import Block, EventSource

_PAUSE_SECONDS = 1.0  # after which other sources no longer wait for a pipe
_READ_SECONDS = 0.1  # the longest that one read goes on while lines trickle in

FindEarlier = Callable[[bytes, Fingerprint], State | None]  # gives the position of a counted log


def explain_repeat(name: str, position: State) -> str:
    return (
        f"{name} repeats lines that were already counted, but not exactly, and counted lines "
        f"cannot be changed. Give only the lines that follow the {position['line']:,} that were "
        "read, or count all of them anew with a new --history and --checkpoint. If they are other "
        "events, add a field that tells them apart, such as the name of the worker."
    )


class Pipe(EventSource):
    """A pipe. With `find_earlier`, its start is held back until it is known to be new."""

    def __init__(
        self,
        path: str,
        position: State,
        settings: ReadSettings,
        find_events: FindEvents,
        find_earlier: FindEarlier | None,
    ) -> None:
        if os.name == "nt":  # whose `select` takes only sockets
            raise ValueError("On Windows, watch reads files and Kafka, but no pipe.")
        self.position, self._settings = position, settings
        self._shown = "standard input" if path == PIPE else path
        self.name = "line" if settings.is_lone else f"{self._shown}, line"
        self._find_events, self._find_earlier = find_events, find_earlier
        # A blocking open would wait for a writer, and hear no signal.
        self._descriptor: int | None = (
            os.dup(sys.stdin.fileno())
            if path == PIPE
            else os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        )
        self._lines = Lines(position)
        self._start = self._held_back = b""
        self._heard, self._first_event = time.monotonic(), float("inf")
        self._fingerprint = Fingerprint(b"", 0, "", False)
        self._earlier: State = {}  # the position of the log that this pipe repeats
        self._n_to_skip = 0

    def read(self) -> Block:
        data, has_ended = self._receive()
        if data:
            self._heard = time.monotonic()
            self._note_start(data)
        if self._find_earlier is not None:
            data = self._hold_back(data, has_ended, self._find_earlier)
        if self._n_to_skip:
            data = self._skip(data, has_ended)
        has_paused = time.monotonic() > self._heard + _PAUSE_SECONDS
        self.is_idle, self.is_done = has_paused and self._settings.follow, has_ended
        return self._lines.cut(data, is_complete=has_ended)

    def _receive(self) -> tuple[bytes, bool]:
        """Return what has come, and whether the pipe has ended."""
        if (descriptor := self._descriptor) is None:
            return b"", True
        data, size = bytearray(), self._settings.block_size()
        deadline = time.monotonic() + _READ_SECONDS
        while len(data) < size and time.monotonic() < deadline:
            if not select.select([descriptor], [], [], 0.001)[0]:
                break
            if not (more := os.read(descriptor, size)):
                return bytes(data), True
            data += more
        return bytes(data), False

    def _note_start(self, data: bytes) -> None:
        if self.position.get("is_final"):
            return
        self._start += data[:START_BYTES]
        if is_compressed(self._start):
            raise ValueError("The events are compressed. Name the file, or pipe it through zcat.")
        self._fingerprint = Fingerprint.compute(self._start, self._find_events)
        self.position.update(self._fingerprint.state())
        if self._fingerprint.checksums:
            self._first_event = min(self._first_event, time.monotonic())

    def _hold_back(self, data: bytes, has_ended: bool, find_earlier: FindEarlier) -> bytes:
        """Return all bytes so far, once there are enough to tell a replay, which comes quickly."""
        self._held_back += data
        is_slow = time.monotonic() > self._first_event + _PAUSE_SECONDS and not data
        if not (self._held_back and (has_ended or is_slow or self.position["is_final"])):
            return b""
        data, self._held_back, self._find_earlier = self._held_back, b"", None
        if (earlier := find_earlier(data, self._fingerprint)) is not None:
            self._earlier = {x: earlier.get(x) for x in ("offset", "line", "head", "tail")}
            self._lines, self._n_to_skip = Lines(self._earlier), earlier["offset"]
        return data

    def _skip(self, data: bytes, has_ended: bool) -> bytes:
        """Return what follows the lines that were counted before."""
        counted, rest = data[: self._n_to_skip], data[self._n_to_skip :]
        self._lines.pass_over(counted)
        self._n_to_skip -= len(counted)
        if has_ended if self._n_to_skip else not self._lines.has_marks():
            raise ValueError(explain_repeat(f"The input from {self._shown}", self._earlier))
        if not self._n_to_skip:
            self.position.update(self._earlier)
            self._lines.position = self.position
        return rest

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = None
