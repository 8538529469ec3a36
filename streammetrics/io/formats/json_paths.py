"""Field paths in JSON Lines: their values, and the Arrow schema that reads only them."""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from streammetrics.io.fields import json_field

JsonObject = dict[str, object]

_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_ABSENT = object()
_LISTED_DEPTH = 8


def values_at(events: list[JsonObject], path: str) -> list[object]:
    if "." not in path:
        return [event.get(path) for event in events]
    return [json_field(event, path) for event in events]


def is_in(events: Iterable[JsonObject], path: str) -> bool:
    """Whether an event has the path, if only with a null."""
    return any(json_field(event, path, _ABSENT) is not _ABSENT for event in events)


def list_paths(events: Iterable[JsonObject]) -> list[str]:
    """The paths that lead to values. The first item of a list of objects stands for all."""

    def paths(value: object, steps: tuple[str, ...]) -> Iterator[str]:
        if isinstance(value, list) and value and isinstance(value[0], dict):
            value = {"0": value[0]}
        if isinstance(value, dict) and len(steps) < _LISTED_DEPTH:
            for key, inner in value.items():
                yield from paths(inner, (*steps, key))
        else:
            yield ".".join(steps)

    return list(dict.fromkeys(path for event in events for path in paths(event, ())))


def steps_in(block: bytes, path: str) -> tuple[str, ...] | None:
    """The keys and positions of a path in all of these lines, or None if lines may differ."""

    def occurs(*steps: str) -> bool:
        spellings = {json.dumps(".".join(steps), ensure_ascii=escaped) for escaped in (False, True)}
        return any(spelling.encode() in block for spelling in spellings)

    steps = tuple(path.split("."))
    spans = itertools.combinations(range(len(steps) + 1), 2)
    dotted = [steps[a:b] for a, b in spans if b - a > 1 and occurs(*steps[a:b])]
    if not dotted:
        return steps
    return (path,) if dotted == [steps] and not occurs(steps[0]) else None


def type_of(values: Sequence[object], paths: list[tuple[str, ...]]) -> pa.DataType:
    """An Arrow type for values like these, with only the fields that lie on the paths."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {list}:
        items = [item for value in values if isinstance(value, list) for item in value]
        return pa.list_(type_of(items, [path[1:] for path in paths]))
    if paths and all(paths):
        records = [value for value in values if isinstance(value, dict)]
        fields = {
            key: type_of([r.get(key) for r in records], [p[1:] for p in paths if p[0] == key])
            for key in {path[0] for path in paths}
        }
        return pa.struct(fields)
    return _TYPES.get(float if kinds == {int, float} else next(iter(kinds), str), pa.string())
