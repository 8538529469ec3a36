"""Count rows by several keys at once, and sum those counts into the layers.

A kind only ever sees one column of groups, here a number for each combination of keys. So its fast
paths serve slices and clusters too, and it knows nothing of either.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from streammetrics.advice import SKIP_MISSING
from streammetrics.arrays import Array, objects
from streammetrics.core import layers
from streammetrics.core.counts import MAX_GROUPS, TOO_MANY_GROUPS
from streammetrics.core.examples import Examples
from streammetrics.core.export import Export
from streammetrics.core.kind import Kind, Values
from streammetrics.core.slicing import Keys, Slicing, keys_in, where
from streammetrics.errors import RowError, renumbered, show
from streammetrics.inputs import clusters
from streammetrics.inputs.amounts import read_counts
from streammetrics.inputs.batch import Batch, read_keys
from streammetrics.inputs.column import ArrayColumn, CodedColumn
from streammetrics.inputs.labels import Coded
from streammetrics.inputs.vocabulary import Vocabulary
from streammetrics.kernels.buckets import N_BUCKETS
from streammetrics.kernels.keys import KeyIndex
from streammetrics.kernels.table import Cells, concatenate

Count = Callable[[Batch], Export]  # new plain counts of a batch, with any number of groups
Way = tuple[int, ...]

_CHUNK_ROWS = 1 << 21
_COUNTED_ROWS = 1 << 14  # fewer, since a row with a count may be split into one for every bucket
_FEW = 1 << 11  # up to this many rows, or combinations of keys, are counted in a single pass


def chunk_rows(batch: Batch) -> int:
    if batch.buckets is not None and batch.counts is not None:
        return _COUNTED_ROWS
    return batch.size if batch.group is None else _CHUNK_ROWS


def exports(kind: Kind, batch: Batch, count: Count) -> Iterator[Export]:
    """All layers of a batch's counts."""
    buckets = batch.buckets
    if buckets is not None and buckets.max() == clusters.NO_ID:
        lacks = buckets == clusters.NO_ID
        if kind.missing != "skip":
            raise RowError("cluster", "a missing value", lacks.argmax(), SKIP_MISSING)
        batch = batch._replace(buckets=buckets * ~lacks)
        # With a missing weight, the rows that lack an ID are reported as skipped.
        unweighable = ArrayColumn("sample_weight", np.full(batch.size, np.nan))
        for part, rows in ((batch, ~lacks), (batch._replace(weights=unweighable), lacks)):
            with renumbered(places := np.flatnonzero(rows)):
                yield from exports(kind, part.take(places), count) if len(places) else ()
        return
    origins: Array | range = range(batch.size)
    if buckets is not None and batch.counts is not None and buckets.max() >= N_BUCKETS:
        given = read_counts(batch.counts)
        origins, buckets, counts = clusters.scattered(buckets, given.values)
        absent = None if given.absent is None else given.absent[origins]
        batch = batch.take(origins)._replace(buckets=buckets)
        batch = batch._replace(counts=ArrayColumn("count", counts, absent))
    with renumbered(origins):
        yield _by_slices(kind, batch, count) if kind.slicing else _by_group(batch, count)


def _crossed(
    batch: Batch, columns: list[Array], sizes: list[int], count: Count
) -> tuple[Export, list[Array]]:
    """Counts by the codes in all these columns, and those codes for each group."""
    if batch.buckets is not None:
        columns, sizes = [*columns, batch.buckets], [*sizes, layers.STRIDE]
    index, joint = None, columns[0]
    if math.prod(sizes) >= 2**31:
        joint = (index := KeyIndex(len(columns), np.int32)).intern(*columns)
    else:
        room = np.empty(batch.size, np.int32)  # reused: allocating costs more than the arithmetic
        for codes, size in zip(columns[1:], sizes[1:], strict=True):
            joint = np.multiply(joint, size, room, dtype=np.int32)
            joint += codes
    export = count(batch._replace(group=ArrayColumn("group", joint), segment=None, buckets=None))
    numbers = export.groups.codes
    found = list(np.unravel_index(numbers, sizes) if index is None else index.keys[numbers].T)
    if batch.buckets is not None:
        slots = np.append(0, np.arange(1, len(numbers) + 1) * layers.STRIDE + found.pop())
        export.tables.update(
            (layers.BUCKETS + name, cells.at(slots[cells.coords[0]], *cells.coords[1:]))
            for name, cells in list(export.tables.items())
        )
    return export, found


def _by_group(batch: Batch, count: Count) -> Export:
    keys = Vocabulary(MAX_GROUPS, TOO_MANY_GROUPS)
    if batch.group is None:
        export, _ = _crossed(batch, [], [], count)
        slot = 0 if batch.segment is None else keys.slots(batch.segment)[0]
        slots = np.full(len(export.groups.codes), slot)
    else:
        codes = keys.slots(read_keys(batch.group))
        export, (slots,) = _crossed(batch, [codes], [len(keys) + 1], count)
    used, places = np.unique(np.append(0, slots), return_inverse=True)
    tables = export.moved(places)
    return export._replace(groups=keys.contents("group").take(used[1:] - 1), tables=tables)


def _passes(ways: list[Way], sizes: list[int]) -> list[Way]:
    """Sets of columns that hold all ways. Each takes in more columns while it stays small."""
    passes, left = [], [{*way} for way in ways if len(way) == len(ways[-1])]
    while left:
        chosen = left[0]
        while room := [
            chosen | {place}
            for place, size in enumerate(sizes)
            if place not in chosen and size * math.prod(sizes[x] for x in chosen) <= _FEW
        ]:
            chosen = max(room, key=lambda wider: sum(way <= wider for way in left))
        passes.append(tuple(sorted(chosen)))
        left = [way for way in left if not way <= chosen]
    return passes


def _by_slices(kind: Kind, batch: Batch, count: Count) -> Export:
    """A few sets of columns take a pass each, and all slices are sums of their cells."""
    assert kind.slicing is not None
    if batch.group is None:
        raise ValueError("Slices need columns to slice by, as group=.")
    columns = keys_in(batch.group)
    sizes, ways = [len(keys.lines) for keys in columns], kind.slicing.ways(len(columns))
    passes = _passes(ways, sizes) if batch.size > _FEW else [tuple(range(len(columns)))]
    inputs = list(batch.columns)
    for place, of in enumerate(kind.inputs):  # labels are read once for all passes
        if of.values is Values.LABELS and isinstance(part := kind.read(of, inputs[place]), Coded):
            inputs[place] = CodedColumn(part)
    batch, sums, waiting = batch._replace(columns=tuple(inputs)), _Sums(), [(), *ways]
    for chosen in passes:
        codes = [columns[place].codes for place in chosen]
        export, found = _crossed(batch, codes, [sizes[place] for place in chosen], count)
        keys = {p: Keys(x, columns[p].lines) for p, x in zip(chosen, found, strict=True)}
        for way in [way for way in waiting if keys.keys() >= {*way}]:
            sums.add(export, [keys[place] for place in way])
            waiting.remove(way)
    return sums.export()


def sliced(export: Export, slicing: Slicing) -> Export:
    """Counts whose groups are keys over all columns, as those of slices."""
    if not len(export.groups.codes):
        return export
    columns, sums = keys_in(CodedColumn(export.groups)), _Sums()
    for way in [(), *slicing.ways(len(columns))]:
        sums.add(export, [columns[place] for place in way])
    if (examples := export.examples) is not None:
        samples = (
            ((part, mistake), sample)
            for (key, mistake), sample in examples.cells.items()
            for part in slicing.slices_of(str(key))
        )
        examples = Examples.of(samples, examples.cutoff)
    return sums.export()._replace(examples=examples)


class _Sums:
    """The cells and keys of slices, as they come from the counts of the same rows."""

    def __init__(self) -> None:
        self._first: Export | None = None
        self._keys: list[str] = []
        self._tables: dict[str, list[Cells]] = defaultdict(list)

    def add(self, export: Export, columns: Sequence[Keys]) -> None:
        """The slices of these columns, which have a row for each group; with none, the total."""
        first = self._first = self._first or export
        slots, layer = (
            np.zeros(len(export.groups.codes) + 1, np.int32),
            layers.SLICES * bool(columns),
        )
        if columns:
            slots[1:] = self._slots(columns)
        if export is not first and export.labels.tolist() != first.labels.tolist():
            labels = Vocabulary(len(first.labels.codes), "")  # a pass meets them in its own order
            labels.encode(first.labels)
            codes = labels.encode(export.labels), np.arange(len(slots) - 1)
            export = export._replace(tables=dict(export.recoded(*codes)))
        for name, cells in export.moved(slots).items():
            self._tables[layers.of(name) + layer + layers.plain(name)].append(cells)

    def _slots(self, columns: Sequence[Keys]) -> Array:
        index, before = KeyIndex(len(columns), np.int32), len(self._keys)
        slots: Array = index.intern(*(keys.codes for keys in columns)) + before + 1
        if before + index.size > MAX_GROUPS:
            names = [name for keys in columns for name in where(keys.lines[0])]
            raise ValueError(
                f"With those of {show(names)}, there are more than {MAX_GROUPS:,} slices. Leave "
                "out a column of many values, or lower the depth."
            )
        lines = (objects(keys.lines)[x] for keys, x in zip(columns, index.keys.T, strict=True))
        self._keys += map("\n".join, zip(*lines, strict=True))
        return slots

    def export(self) -> Export:
        assert self._first is not None
        tables = {name: concatenate(parts) for name, parts in self._tables.items()}
        keys = Coded("slices", np.arange(len(self._keys)), self._keys)
        return self._first._replace(groups=keys, tables=tables)
