"""A stream of numbered events that is read only when a test says so."""

import json

from streammetrics import Accumulator, from_bytes
from streammetrics.io.checkpoint import Checkpoint
from streammetrics.monitor.calendars import Calendar
from streammetrics.watch.events import EventReader
from streammetrics.watch.plan import Fields, WatchPlan
from streammetrics.watch.sources import follow, stream
from streammetrics.watch.sources.stream import Names, Stream


def line(number):
    """The number is the event's time and its prediction."""
    return json.dumps({"at": number, "y_true": 0, "y_pred": number}) + "\n"


def text(numbers):
    return "".join(map(line, numbers))


def write(path, numbers):
    with path.open("a") as file:
        file.write(text(numbers))


def event_reader(has_times=True):
    fields = Fields("y_true", "y_pred", [], time="at" if has_times else None)
    return EventReader(WatchPlan(fields, {"measured": Accumulator()}, 60, 60, Calendar(60)), {})


def use_short_turns(monkeypatch):
    for name in ("_POLL_SECONDS", "_LOOK_SHARE"):
        monkeypatch.setattr(stream, name, 0)
    monkeypatch.setattr(follow, "_READ_BYTES", 900)


class Reader:
    """Follows a source. With `restarts`, it goes through a checkpoint after every micro-batch."""

    def __init__(self, source, restarts=False, has_times=True):
        self._names, self._restarts = Names([str(source)], [], {}, True), restarts
        self._events, self._saved = event_reader(has_times), None
        self.losses, self.n_faults = [], 0
        self._stream = Stream(self._names, {}, [], self._events)
        if restarts:
            self.stop()

    def stop(self):
        if self._stream is not None:
            self._saved = Checkpoint({}, self._stream.position()).to_bytes()
            self._stream.close()
        self._stream = None

    def turn(self):
        """The numbers of the next micro-batch."""
        if self._stream is None:
            self._stream = Stream(self._names, from_bytes(self._saved).position, [], self._events)
        batch = next(iter(self._stream))
        self.losses += [loss.reason for loss in self._stream.take_losses()]
        self.n_faults += len(batch.faults)
        if self._restarts and batch.parts:
            self.stop()
        return [x for part in batch.parts for x in part.rows.values("y_pred") if x is not None]

    def look(self):
        """The numbers of all lines that have come since the last look."""
        found, n_quiet = [], 0
        while n_quiet < 3:
            found += (numbers := self.turn())
            is_quiet = not numbers and self._stream is not None and self._stream.is_caught_up()
            n_quiet = n_quiet + 1 if is_quiet else 0
        if self._restarts:
            self.stop()
        return found
