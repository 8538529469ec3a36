"""The first rows of a track, which settle the form of its events by a majority.

Counts take the type of labels and groups, the width of scores and the negative class from the first
row that they get. So the first rows are kept, and are counted again if most rows prove to differ.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from streammetrics.arrays import Array
from streammetrics.state import State
from streammetrics.watch.plan import Fields
from streammetrics.watch.rows import CHALLENGER_NUMBER, IS_CHALLENGER, KEY, EventRows, SetAside

SAMPLE_ROWS = 100  # after which the form is settled
VOTING_ROWS = 1000  # of one micro-batch

Count = Callable[[EventRows, SetAside], Array]  # counts what it can, and returns the mask of that


class FirstRows:
    """`saved` is a state of this class, or empty for a track that has no rows yet."""

    def __init__(self, fields: Fields, saved: State) -> None:
        self._fields = fields
        self._events: list[dict[str, object]] = json.loads(saved.get("events", "[]"))
        self._times: list[float] = saved.get("times", [])
        self.is_counted = np.array(saved.get("is_counted", []), bool)
        self.is_corrected = False  # since its rows were last counted

    @property
    def is_full(self) -> bool:
        return len(self._events) >= SAMPLE_ROWS

    def extend(self, rows: EventRows) -> None:
        columns = zip(*map(rows.values, rows.columns), strict=True)
        self._events += [dict(zip(rows.columns, values, strict=True)) for values in columns]
        self._times += rows.times.tolist()

    def correct(self, rows: EventRows) -> None:
        """Give the pairs of these IDs their new truth."""
        name, self.is_corrected = self._fields.truth_key, True
        pairs = zip(rows.values(KEY), rows.times.tolist(), strict=True)
        truths = dict(zip(pairs, rows.values(name), strict=True))
        for event, time in zip(self._events, self._times, strict=True):
            event[name] = truths.get((event[KEY], time), event[name])

    def rows(self) -> EventRows:
        """Return all rows so far. Earlier ones lack the fields of a later challenger."""
        names = {name for event in self._events for name in event}
        names |= {IS_CHALLENGER, CHALLENGER_NUMBER, KEY, *self._fields.of_challenger()}
        columns = {name: [event.get(name) for event in self._events] for name in names}
        return EventRows(columns, np.array(self._times, float), np.arange(len(self._events)))

    def vote(self, count: Count) -> Array:
        """Return which rows `count` takes, if it gets those of the commonest form first."""
        by_form: dict[tuple[object, str], list[int]] = defaultdict(list)
        for number, event in enumerate(self._events):
            by_form[self._form_of(event)].append(number)
        sizes = Counter(types for (types, _), numbers in by_form.items() for _ in numbers)
        rows, fits = self.rows(), np.zeros(len(self._events), bool)
        for _, numbers in sorted(by_form.items(), key=lambda x: (-sizes[x[0][0]], -len(x[1]))):
            fits[numbers] = count(rows.take(np.array(numbers)), lambda *_: None)
        return fits

    def _form_of(self, event: dict[str, object]) -> tuple[object, str]:
        """Return an event's types and widths, and its truth if that may be the negative class."""
        fields, truth = self._fields, event.get(self._fields.truth_key)
        scores = [event[name] for name in fields.score]
        widths = [len(value) if isinstance(value, list) else 1 for value in scores]
        groups = [type(event[name]) for name in fields.groups()]
        types = event[IS_CHALLENGER], isinstance(truth, str), *widths, *groups
        return types, repr(truth) if widths == [1] else ""

    def state(self) -> State:
        # As text, since an event may hold whatever JSON can.
        events = json.dumps(self._events)
        return {"events": events, "times": self._times, "is_counted": self.is_counted.tolist()}
