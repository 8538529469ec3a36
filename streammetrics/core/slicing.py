"""Which slices a row is in.

A slice's key is text: a line of JSON for each of its columns, `["region", "EU"]`, sorted by column.
The key over all columns stands for a row's groups wherever one value must, as in a waiting event.
"""

import bisect
import functools
import itertools
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streammetrics.advice import Advice
from streammetrics.arrays import Array, Label, objects
from streammetrics.errors import NotALabel, show, show_number
from streammetrics.inputs.batch import read_keys
from streammetrics.inputs.column import ArrayColumn, CodedColumn, Column
from streammetrics.inputs.containers import column, is_scalar
from streammetrics.inputs.labels import Coded, factorize, is_missing, plain
from streammetrics.inputs.vocabulary import Vocabulary
from streammetrics.kernels.keys import KeyIndex
from streammetrics.kernels.threads import shares, spread

MAX_VALUES = 10_000  # of one column
OTHER = "other"  # a value beyond that limit, under which `watch` counts all later ones
MAX_WAYS = 2_000  # sets of columns
_HEAD_ROWS = 1 << 15
_CUT = Advice("Cut numbers into ranges, with bins=.", "Cut numbers into ranges, with --bins.")
_TOO_MANY = f"That is more than {MAX_VALUES:,} values. Leave out a column of IDs. {_CUT}"
_SORTS = {str: "text", int: "numbers", bool: "booleans"}


@functools.lru_cache(1 << 16, typed=True)
def line(name: str, value: Label | None) -> str:
    return json.dumps([name, int(value) if isinstance(value, float) else value])


@functools.lru_cache(1 << 16)
def _parsed(text: str) -> tuple[str, Label | None]:
    name, value = json.loads(text)
    return name, value


def where(key: str) -> dict[str, Any]:
    return dict(map(_parsed, key.split("\n")))


def described(values: Mapping[str, Label | None]) -> str:
    """A slice in words, which gates use as its key. Text that reads as "missing" is quoted."""

    def word(value: Label | None) -> str:
        if value is None:
            return "missing"
        return repr(value) if str(value).strip("'\"\\") == "missing" else str(value)

    return " and ".join(f"{name} is {word(value)}" for name, value in values.items())


def key_of(values: Mapping[str, Label | None]) -> str:
    return "\n".join(line(name, values[name]) for name in sorted(values))


class Keys(NamedTuple):
    """A column in which each row is the number of its line."""

    codes: Array
    lines: list[str]


class Seen(NamedTuple):
    """What the slices so far say of a column."""

    n_values: int = 0
    value_type: type | None = None


class Slicing(NamedTuple):
    """The options of `Slices`."""

    depth: int
    bins: dict[str, list[float]]

    @classmethod
    def of(cls, depth: object, bins: object) -> "Slicing":
        if isinstance(depth, bool) or not isinstance(depth, int | np.integer) or depth < 1:
            raise ValueError(f"depth must be a whole number of at least 1, not {show(depth)}.")
        if not isinstance(bins, Mapping | None):
            raise ValueError(f'bins maps columns to edges, as {{"age": [30]}}, not {show(bins)}.')
        edges = {str(name): _edges(name, given) for name, given in (bins or {}).items()}
        return cls(int(depth), dict(sorted(edges.items())))

    def ranges(self, name: str) -> list[str]:
        """The values of a column that is cut."""
        edges = list(map(show_number, self.bins[name]))
        between = (f"{low} to under {high}" for low, high in itertools.pairwise(edges))
        return [f"under {edges[0]}", *between, f"{edges[-1]} or more"]

    def ways(self, n_columns: int) -> list[tuple[int, ...]]:
        """The sets of columns that have slices, the smallest first."""
        sizes = range(1, min(self.depth, n_columns) + 1)
        if sum(math.comb(n_columns, size) for size in sizes) > MAX_WAYS:
            raise ValueError(
                f"{n_columns:,} columns at depth={self.depth} combine in more than {MAX_WAYS:,} "
                "ways. Give fewer columns, or a lower depth."
            )
        return [way for size in sizes for way in itertools.combinations(range(n_columns), size)]

    def named(self, group: Any) -> dict[str, Any]:
        """The columns in `group`, a mapping or a frame, sorted by name."""
        names = getattr(group, "column_names", None) or getattr(group, "columns", None)
        names = list(group if isinstance(group, Mapping) else () if names is None else names)
        if not names or len({*map(str, names)}) < len(names):
            raise ValueError(
                'Slices need columns with distinct names, as in group={"region": regions} or a '
                f"data frame, not {show(group)}."
            )
        columns = {str(name): group[name] for name in sorted(names, key=str)}
        for name in self.bins.keys() - columns.keys():
            raise ValueError(f"bins names {show(name)}, but the columns are {show([*columns])}.")
        return columns

    def columns(self, named: dict[str, Any], n_rows: int) -> "KeyColumns":
        """Of what `named` returned. A single value holds for all rows."""
        columns = []
        for name, data in named.items():
            if is_scalar(data):
                same = np.zeros(n_rows, np.int8)
                data = column(name, [data]).take(same)
            columns.append(found := column(name, data).as_matrix())
            if len(found) != n_rows or found.width is not None:
                raise ValueError(f"Give {show(name)} one value for each of the {n_rows:,} rows.")
        return KeyColumns(self, dict(zip(named, columns, strict=True)))

    def key_of_event(self, group: Any) -> str:
        named = self.named(group)
        try:
            return key_of({name: self._value(name, value) for name, value in named.items()})
        except TypeError:  # the path of batches reads it, or says why not
            single = self.columns({name: [value] for name, value in named.items()}, 1)
            return str(single.tolist()[0])

    def _value(self, name: str, value: Any) -> Label | None:
        if name not in self.bins or is_missing(value):
            return plain(value)
        if type(value) not in (int, float):
            raise TypeError
        return self.ranges(name)[bisect.bisect(self.bins[name], value)]

    def in_order(self, keys: Iterable[str], names: Sequence[str]) -> list[str]:
        """The keys of the slices of these columns, by value, ranges rising, and None last."""
        ranks: dict[str, dict[Label | None, int]] = {
            n: {x: r for r, x in enumerate(self.ranges(n))} for n in self.bins.keys() & names
        }

        def rank(key: str) -> list[tuple[bool, Label | None]]:
            values = ((name, where(key)[name]) for name in names)
            return [(x is None, ranks.get(n, {}).get(x, x)) for n, x in values]

        same = (key for key in keys if key.count("\n") == len(names) - 1)
        return sorted((key for key in same if where(key).keys() == {*names}), key=rank)

    def slices_of(self, key: str) -> Iterator[str]:
        """Those of a row with this key over all columns."""
        lines = key.split("\n")
        return ("\n".join(lines[place] for place in way) for way in self.ways(len(lines)))

    def coded(self, name: str, source: Column) -> Keys:
        if name in self.bins:
            numbers = source.numbers()
            with np.errstate(over="ignore"):  # as floats of their type, so that 0.7 reaches 0.7
                edges = np.array(self.bins[name], numbers.dtype)
            codes = (edges.searchsorted(numbers, "right") + 1) * ~np.isnan(numbers)
            return Keys(codes.astype(np.int32), [line(name, x) for x in (None, *self.ranges(name))])
        values = Vocabulary(MAX_VALUES, _TOO_MANY)
        values.limit += isinstance(source, CodedColumn) and OTHER in (source.coded.values or ())
        try:
            if len(source) > 2 * _HEAD_ROWS:  # IDs show at once, before all of them are read
                values.slots(read_keys(source.take(slice(_HEAD_ROWS))))
            # A code for no value only if some row needs it: fewer codes take fewer passes.
            gap = [None] * ((labels := read_keys(source)).absent is not None)
            codes = values.slots(labels) if gap else values.encode(labels)
        except NotALabel as error:
            error.remedy = f"{error.remedy} {_CUT}"
            raise
        return Keys(codes, [line(name, x) for x in (*gap, *values.values(np.arange(len(values))))])


def _edges(name: object, given: Any) -> list[float]:
    edges = [] if is_scalar(given) else list(given)
    if not (
        0 < len(edges) < MAX_VALUES
        and all(isinstance(x, int | float | np.number) and math.isfinite(x) for x in edges)
        and all(low < high for low, high in itertools.pairwise(edges))
    ):
        raise ValueError(
            f"The bins of {show(name)} must be rising numbers, as in [30, 50], not {show(given)}."
        )
    return list(map(float, edges))


class KeyColumns(Column):
    """The columns that slices are of. As labels, they are keys over all columns."""

    name = "group"

    def __init__(self, slicing: Slicing, columns: dict[str, Column]) -> None:
        self.slicing, self.columns = slicing, columns

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def take(self, which: Array | slice) -> "KeyColumns":
        return KeyColumns(self.slicing, {name: c.take(which) for name, c in self.columns.items()})

    def labels(self) -> Coded:
        columns = keys_in(self)
        codes = (index := KeyIndex(len(columns), np.int32)).intern(*(x.codes for x in columns))
        lines = (objects(x.lines)[found] for x, found in zip(columns, index.keys.T, strict=True))
        return Coded(self.name, codes, list(map("\n".join, zip(*lines, strict=True))))

    def in_numpy(self) -> ArrayColumn:
        return CodedColumn(self.labels()).in_numpy()

    def tolist(self) -> list[str]:
        return self.labels().tolist()


def keys_in(group: Column) -> list[Keys]:
    """Each column of `KeyColumns`, or of keys over all columns."""
    if isinstance(group, KeyColumns):
        items = [*group.columns.items()]
        parts = shares(len(items), 1 if len(group) > 2 * _HEAD_ROWS else len(items))
        found = spread(lambda part: [group.slicing.coded(*items[x]) for x in part], parts)
        return [keys for part in found for keys in part]
    coded = group.labels()
    rows = [str(key).split("\n") for key in coded.values or ()]
    if len({tuple(name for name, _ in map(_parsed, row)) for row in rows}) > 1:
        raise ValueError("Give all rows of the slices the same columns.")
    columns = (factorize("group", lines) for lines in zip(*rows, strict=True))
    return [Keys(found.codes[coded.codes], list(found.values or ())) for found in columns]


def joined(seen: dict[str, Seen], keys: Sequence[str], new: Iterable[str]) -> dict[str, Seen]:
    """What is seen once other slices, of which some are `new`, are added. It may refuse them."""
    names = {_parsed(key)[0] for key in keys if "\n" not in key}
    if seen and names and names != seen.keys():
        raise ValueError(
            f"These slices have the columns {show(sorted(names))}, and the earlier ones "
            f"{show(list(seen))}. Give all rows the same columns."
        )
    seen = seen.copy() or dict.fromkeys(sorted(names), Seen())
    for name, value in (_parsed(key) for key in new if "\n" not in key):
        if value is None:
            continue
        n_values, earlier = seen[name]
        if earlier not in (None, type(value)):
            raise ValueError(
                f"The column {show(name)} has {show(value)}, and its other values are "
                f"{_SORTS[earlier]}; convert them all to one type."
            )
        if n_values == MAX_VALUES and value != OTHER:
            raise ValueError(
                f"The column {show(name)} has the new value {show(value)}. {_TOO_MANY}"
            )
        seen[name] = Seen(n_values + (value != OTHER), type(value))
    return seen
