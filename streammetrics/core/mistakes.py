"""Find the mistaken rows of a batch that has been counted, and sample their examples.

This is a pass of its own, so that counting keeps all its fast paths. A kind only says which rows
are mistakes. Missing values, groups and slices are handled here, for all kinds alike.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from streammetrics.arrays import Array, Label, frozen
from streammetrics.core import examples
from streammetrics.core.counts import Counts
from streammetrics.core.examples import PER_CELL, Cell, Examples, Sample, cell_key
from streammetrics.core.kind import Kind, Mistakes, Rows
from streammetrics.core.missing import screen
from streammetrics.core.slicing import keys_in
from streammetrics.errors import renumbered
from streammetrics.inputs import clusters
from streammetrics.inputs.amounts import read_counts, read_weights
from streammetrics.inputs.batch import Batch, read_keys
from streammetrics.inputs.column import Column
from streammetrics.inputs.examples import read_hashes, read_texts
from streammetrics.inputs.labels import Coded
from streammetrics.kernels.examples import NO_HASH, smallest
from streammetrics.kernels.keys import KeyIndex
from streammetrics.kernels.runs import run_bounds
from streammetrics.kernels.sets import FN, FP
from streammetrics.undo import Undo

_CHUNK_ROWS = 1 << 19


def confused(true: Coded, *predictions: Coded, among: Array | None = None) -> Mistakes:
    """Return the rows that have a truth, and in which some prediction is another or is missing."""
    truth, *answers = _comparable([true, *predictions])
    is_wrong = truth != answers[0]
    for answer in answers[1:]:
        is_wrong |= truth != answer
    for part in predictions:
        if part.absent is not None:
            is_wrong |= part.absent
    if true.absent is not None:
        is_wrong &= ~true.absent
    rows = np.flatnonzero(is_wrong if among is None else is_wrong & among)
    return Mistakes(rows, [part.take(rows) for part in (true, *predictions)])


def missed_and_extra(rows: Array, labels: Coded, is_missed: Array) -> Mistakes:
    """Return mistakes of sets: a missed label has no prediction, and an extra one no truth."""
    return Mistakes(rows, [labels._replace(absent=~is_missed), labels._replace(absent=is_missed)])


def of_outcomes(kind: Kind, rows: Rows) -> Mistakes:
    """Return the mistakes in a kind's table "labels", by counting each row as its own group."""
    alone = rows._replace(group=Coded("group", np.arange(rows.size)))
    slots, codes, outcomes = dict(kind.cells(alone))["labels"].coords
    wrong = np.flatnonzero((outcomes == FN) | (outcomes == FP))
    places = rows.into.groups.contents("group").codes[slots[wrong] - 1]
    labels = rows.into.labels.contents("labels").take(codes[wrong])
    return missed_and_extra(places, labels, outcomes[wrong] == FN)


def _comparable(parts: Sequence[Coded]) -> list[Array]:
    """Return integers that are equal where the labels are. Those of missing labels mean nothing."""
    if all(part.values is None for part in parts):
        return [part.codes for part in parts]
    numbers: dict[Label | None, int] = {}
    found = []
    for part in parts:
        codes, values = part.codes, part.values
        if values is None:
            codes = (index := KeyIndex()).intern(codes)
            values = index.keys[:, 0].tolist()
        lookup = [numbers.setdefault(value, len(numbers)) for value in values]
        found.append(np.array([*lookup, 0], np.int32).take(codes, mode="clip"))
    return found


def add_examples(held: Examples, kind: Kind, batch: Batch, undo: Undo) -> None:
    if batch.size > _chunk_rows(kind, batch):
        # Most values of an early chunk would be pushed out again, so first drop what cannot stay.
        shortlist = [
            places[smallest(cells.numbers, frozen(hashes), cells.size, PER_CELL)]
            for places, _, hashes, cells in _candidates(kind, batch)
        ]
        if not shortlist:
            return
        is_listed = np.zeros(batch.size, bool)
        is_listed[np.concatenate(shortlist)] = True
        batch = batch.take(np.flatnonzero(is_listed))
    for _, source, hashes, cells in _candidates(kind, batch):
        rows, cutoff = smallest(cells.numbers, frozen(hashes), cells.size, PER_CELL), held.cutoff
        if len(rows) > (most := examples.MAX_VALUES):
            cutoff = min(cutoff, int(np.partition(hashes[rows], most)[most]))
        # Only the few values that enter a cell are turned into Python's objects.
        rows = rows[hashes[rows] < cutoff]
        firsts, sizes = _runs(cells.numbers[rows])
        thresholds = np.array(list(map(held.threshold, cells.at(rows[firsts]))), np.int64)
        rows = rows[hashes[rows] < thresholds.repeat(sizes)]
        if len(rows) or cutoff < held.cutoff:
            held.add(_samples(source, hashes, cells, rows), cutoff, undo)


def remove_examples(held: Examples, kind: Kind, batch: Batch, undo: Undo) -> None:
    for _, source, hashes, cells in _candidates(kind, batch):
        rows = np.argsort(cells.numbers, kind="stable")
        held.remove(_samples(source, hashes, cells, rows), undo)


class _CellsOfRows:
    """Numbers the cells of mistakes, and names a cell only when it is asked for."""

    def __init__(self, keys: Sequence[Coded], labels: Sequence[Coded]) -> None:
        self._keys, self._labels = keys, labels
        columns: list[Array] = []
        for part in (*keys, *labels):
            (codes,) = _comparable([part])
            gaps = part.absent
            columns += [codes] if gaps is None else [np.where(gaps, 0, codes), gaps]
        index = KeyIndex(len(columns))
        self.numbers, self.size = frozen(index.intern(*columns)), index.size

    def at(self, rows: Array) -> Iterator[Cell]:
        keys, labels = (
            [_plain_labels(part.take(rows)) for part in parts]
            for parts in (self._keys, self._labels)
        )
        if len(keys) > 1:  # the lines of a slice's key
            keys = [["\n".join(map(str, lines)) for lines in zip(*keys, strict=True)]]
        groups = keys[0] if keys else itertools.repeat(None)
        return zip(groups, zip(*labels, strict=True), strict=False)


def _plain_labels(labels: Coded) -> list[Label | None]:
    if labels.values is None and labels.absent is None:
        return labels.codes.tolist()  # type: ignore[no-any-return]
    return list(map(cell_key, labels.tolist()))


def _runs(numbers: Array) -> tuple[Array, Array]:
    """Return where each run of equal numbers starts, and its length."""
    bounds = run_bounds(numbers)
    return bounds[:-1], bounds[1:] - bounds[:-1]


def _samples(
    source: Column, hashes: Array, cells: _CellsOfRows, rows: Array
) -> list[tuple[Cell, Sample]]:
    """Return the values of these rows, which are sorted by cell."""
    if not len(rows):
        return []
    entries = zip(hashes[rows].tolist(), read_texts(source.take(rows)), strict=True)
    firsts, sizes = _runs(cells.numbers[rows])
    pairs = zip(cells.at(rows[firsts]), sizes.tolist(), strict=True)
    return [(cell, tuple(itertools.islice(entries, size))) for cell, size in pairs]


def _chunk_rows(kind: Kind, batch: Batch) -> int:
    return min(kind.chunk_rows(batch), _CHUNK_ROWS)


def _candidates(kind: Kind, batch: Batch) -> Iterator[tuple[Array, Column, Array, _CellsOfRows]]:
    """Yield the rows of mistakes, their examples, hashes and cells, for each set of columns."""
    for chunk in batch.chunks(range(batch.size), _chunk_rows(kind, batch)):
        some = batch.take(slice(chunk.start, chunk.stop))
        rows, labels = _find(kind, some)
        if not len(rows) or some.examples is None:
            continue
        with renumbered(chunk), renumbered(rows):
            hashes = read_hashes(source := some.examples.take(rows))
        if (hashes == NO_HASH).all():
            continue
        for keys in _groupings(kind, some, rows):
            yield chunk.start + rows, source, hashes, _CellsOfRows(keys, labels)


def _find(kind: Kind, batch: Batch) -> Mistakes:
    """Return the mistakes among the rows that count: not skipped, ignored or of weight 0."""
    batch, places = kind.cleared(batch) or (batch, None)
    nothing = Mistakes(np.zeros(0, np.intp), [])
    if not batch.size:
        return nothing
    parts = [kind.read(*pair) for pair in zip(kind.inputs, batch.columns, strict=True)]
    masks = [] if batch.buckets is None else [batch.buckets == clusters.NO_ID]
    for source, read in ((batch.weights, read_weights), (batch.counts, read_counts)):
        if source is not None:
            amounts = read(source)
            masks += [amounts.values == 0] + ([] if amounts.absent is None else [amounts.absent])
    size = batch.size
    if screened := screen(kind, parts, np.logical_or.reduce(masks) if masks else None):
        if not (size := len(kept := screened.kept)):
            return nothing
        parts = [part.take(kept) for part in parts]
        places = kept if places is None else places[kept]
    found = kind.mistakes(Rows(Counts(kind), parts, size))
    return found if places is None else found._replace(rows=places[found.rows])


def _groupings(kind: Kind, batch: Batch, rows: Array) -> Iterator[list[Coded]]:
    """Yield the key of these rows' group or, for slices, each set of columns that has slices."""
    if batch.group is None:
        yield [] if batch.segment is None else [batch.segment.take(np.zeros(len(rows), np.intp))]
    elif kind.slicing is None:
        yield [read_keys(batch.group.take(rows))]
    else:
        columns = [Coded("group", *keys) for keys in keys_in(batch.group.take(rows))]
        for way in kind.slicing.ways(len(columns)):
            yield [columns[place] for place in way]
