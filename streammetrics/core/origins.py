"""Who counted the rows of a state, so that `combine` can count each row once.

This is a version vector: for each writer, an ID and how far that writer had counted. A writer's
progress is read off its counts when a state is saved or merged, so `update` does no extra work.
"""

import bisect
import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from streammetrics.errors import show
from streammetrics.state import State

MAX_ORIGINS = 1_000_000
HISTORY = "history-"  # begins the ID of a history
PANE = "(pane)"  # the condition on the numbers of a window's steps

# Columns, each with the values that a row may hold in it. Both are sorted text.
Conditions = tuple[tuple[str, tuple[str, ...]], ...]
Key = tuple[str, str, Conditions, str]
Options = State


class Attempt(NamedTuple):
    """One try at a unit of work that the user named. The latest replaces the others."""

    unit: str
    time_ns: int
    writer: str  # which breaks a tie of times


class Origin(NamedTuple):
    """Some rows of one source. An origin with the same `key` and more `progress` includes them."""

    source: str  # the ID of a writer, or a digest of a file's path and its columns
    progress: int  # a writer's rows, a file's bytes, or the revision of a step of a history
    version: str = ""  # of a file: a digest of its size and start, a slash, and its time of change
    where: Conditions = ()  # if only some of the source's rows were counted
    file: str = ""  # its name, for messages
    options: Options | None = None  # what the rows were counted with, where that is known
    attempts: tuple[Attempt, ...] = ()
    is_assumed: bool = False  # whether it stands for a state that did not record its origins
    # A file's filter in words. `where` is equal if filters may share rows, and this if they must.
    filter: str = ""

    @property
    def key(self) -> Key:
        return self.source, self.version, self.where, self.filter

    @property
    def is_step(self) -> bool:
        """Whether it is a step of a history, whose ID is `source`. A new file has a new version."""
        return self.source.startswith(HISTORY)

    def option(self, name: str) -> Any:
        return (self.options or {}).get(name)


# Stands for the origins of a total that was merged from more than MAX_ORIGINS of them.
FORGOTTEN = Origin("forgotten", 0)


class Provenance(NamedTuple):
    """The origins of some counts, as an immutable tree, so that a merge takes constant time."""

    parts: tuple["Provenance | Origin", ...] = ()
    n_origins: int = 0
    n_rows: int = 0  # including skipped rows
    where: Conditions = ()  # applies to all of the parts
    has_groups: bool = True  # whether the groups that the parts were counted by are still there
    threshold: float | None = None  # that turned the scores of all parts into labels

    @classmethod
    def of(cls, origins: Sequence[Origin], n_rows: int = 0) -> "Provenance":
        return cls(tuple(origins), len(origins), n_rows)

    def plus(self, others: Sequence["Provenance"]) -> "Provenance":
        """Return the provenance of the sum. An origin that two parts share stands in it twice."""
        parts, n_origins, n_rows = [], 0, 0
        for part in (self, *others):
            if part.n_origins:
                parts.append(part)
                n_origins += part.n_origins
                n_rows += part.n_rows
        if n_origins > MAX_ORIGINS:
            return Provenance((FORGOTTEN,), 1, n_rows)
        if len(parts) == 1:  # or merging empty counts, as idle workers send, would deepen the tree
            return parts[0]
        return Provenance(tuple(parts), n_origins, n_rows)

    def restrict(
        self, where: Mapping[str, Sequence[object]], has_groups: bool = True
    ) -> "Provenance":
        """Return the provenance of a part of the rows, such as one group."""
        return Provenance((self,), self.n_origins, 0, as_conditions(where), has_groups)

    def common_threshold(self) -> float | None:
        """Return the threshold that decided all of the rows, if there is one."""
        found, stack = set[float](), list[Provenance | Origin]([self])
        while stack:
            if isinstance(node := stack.pop(), Origin):
                return None
            if node.threshold is None:
                stack += node.parts
            else:
                found.add(node.threshold)
        return found.pop() if len(found) == 1 else None

    def origins(self) -> Iterator[Origin]:
        # The tree is as deep as the number of merges, which rules out recursion.
        stack: list[tuple[Provenance | Origin, Conditions, bool]] = [(self, (), True)]
        while stack:
            node, where, has_groups = stack.pop()
            if isinstance(node, Provenance):
                limits = where + node.where, has_groups and node.has_groups
                stack += [(part, *limits) for part in reversed(node.parts)]
            elif node is FORGOTTEN or (has_groups and not where):
                yield node
            else:
                options = node.options
                if options and not has_groups:
                    options = {**options, "group": []}
                # An origin that cannot meet all of the conditions has no rows here.
                if (both := _intersect(node.where + where)) is not None:
                    yield node._replace(where=both, options=options)


def _intersect(conditions: Conditions) -> Conditions | None:
    """Join the conditions on each column. Return None if no row can meet them all."""
    allowed: dict[str, tuple[str, ...]] = {}
    for name, values in conditions:
        if name in allowed:
            few, many = sorted((allowed[name], values), key=len)
            values = tuple(x for x in few if _is_among(x, many))
            if not values:
                return None
        allowed[name] = values
    return tuple(sorted(allowed.items()))


def _is_among(value: str, ordered: tuple[str, ...]) -> bool:
    place = bisect.bisect_left(ordered, value)
    return ordered[place : place + 1] == (value,)


def as_conditions(where: Mapping[str, Sequence[object]]) -> Conditions:
    return tuple(sorted((name, tuple(sorted({*map(str, x)}))) for name, x in where.items()))


def new_id() -> str:
    return os.urandom(12).hex()


class Writer:
    """The identity of one live accumulator or window, and the origins that it took over."""

    __slots__ = ("_attempt", "id", "inherited")

    def __init__(self, inherited: Provenance) -> None:
        self.id, self.inherited = new_id(), inherited
        self._attempt: Attempt | None = None

    def provenance(self, n_rows: int) -> Provenance:
        """Return the origins of its `n_rows` rows. Those that were not inherited are its own."""
        if not (n_own := n_rows - self.inherited.n_rows):
            return self.inherited
        parts = self.inherited, Origin(self.id, n_own)
        return Provenance(parts, self.inherited.n_origins + 1, n_rows)

    def as_unit(self, origins: Sequence[Origin], unit: str) -> list[Origin]:
        """Mark these origins as this writer's attempt at a named unit of work."""
        if not isinstance(unit, str) or not unit.strip():
            raise ValueError(f'origin must be a name such as "part-7", not {show(unit)}.')
        # Later snapshots keep the time of the first, so a slow first try never replaces its retry.
        if self._attempt is None or self._attempt.unit != unit:
            # An attempt that resumes another comes after it, whatever the two clocks say.
            resumed = [x.time_ns + 1 for o in origins for x in o.attempts if x.unit == unit]
            self._attempt = Attempt(unit, max([time.time_ns(), *resumed]), self.id)
        attempt = self._attempt
        return [
            origin._replace(attempts=(*(x for x in origin.attempts if x.unit != unit), attempt))
            # An attempt with no rows must still replace the earlier ones.
            for origin in origins or [Origin(self.id, 0)]
        ]


def store_origins(origins: Sequence[Origin]) -> State:
    """Return the stored form. It leaves out default values, and lists equal options once."""
    places: dict[str, int] = {}
    rows = []
    for origin in origins:
        fields = zip(Origin._fields, origin, strict=True)
        row = {name: x for name, x in fields if x or name == "progress"}
        if origin.options:
            row["options"] = places.setdefault(json.dumps(origin.options), len(places))
        rows.append(row)
    return {"options": list(map(json.loads, places)), "list": rows}


def restore_origins(stored: State) -> list[Origin]:
    """The inverse of `store_origins`."""
    origins, options = [], stored["options"]
    for row in stored["list"]:
        origin = Origin(**row)
        if type(origin.source) is not str or type(origin.progress) is not int:
            raise ValueError(f"its origin {show(row)} is malformed")
        if len(row) > 2:
            origin = origin._replace(
                where=as_conditions(dict(origin.where)),
                options=options[row["options"]] if "options" in row else None,
                attempts=tuple(Attempt(*attempt) for attempt in origin.attempts),
            )
        origins.append(FORGOTTEN if origin == FORGOTTEN else origin)
    return origins
