"""The only thing that changes `Counts`. An update reads from top to bottom here."""

from collections.abc import Callable, Sequence
from typing import Concatenate, Generic, ParamSpec, TypeVar

import numpy as np

from streammetrics.advice import Advice
from streammetrics.arrays import Array
from streammetrics.core import crossing, layers, slicing
from streammetrics.core.counts import MIXED, Counts
from streammetrics.core.events import MAX_LOG, Event, EventLog, LoggedBatch
from streammetrics.core.examples import Examples
from streammetrics.core.export import Export
from streammetrics.core.kind import Additions, Input, Kind, Rows, Values
from streammetrics.core.missing import screen
from streammetrics.core.mistakes import add_examples, remove_examples
from streammetrics.core.sink import Sink
from streammetrics.errors import MixedTypes, RowError, renumbered, show_number
from streammetrics.inputs import clusters
from streammetrics.inputs.amounts import MAX_ROWS, TOO_MANY_ROWS, read_counts, read_weights
from streammetrics.inputs.batch import Batch, Part, read_keys
from streammetrics.inputs.column import ArrayColumn, Column
from streammetrics.inputs.dynamo import untraced
from streammetrics.inputs.labels import Coded
from streammetrics.inputs.named_columns import joined_names, require_order, require_positions
from streammetrics.kernels.threads import shares, spread
from streammetrics.undo import Undo

_WAITING_VALUES, _WAITING_BATCHES = 1 << 16, 128
_SET_IN_COMMITS = "width", "about_rows", "is_clustered", "columns", "fields", "has_bfloat16"
_AS_ONE_TYPE = Advice(
    "Numbers and text do not mix; convert them all to one type.",
    "Numbers and text do not mix; make the states with --text-labels.",
)

P = ParamSpec("P")
R = TypeVar("R")
K = TypeVar("K", bound=Kind, covariant=True)
AnyKind = TypeVar("AnyKind", bound=Kind)


class Recorder(Sink, Generic[K]):
    """Counts behind a lock. Whatever goes wrong in a call, all of it is counted or none."""

    kind: K

    def __init__(self, kind: K, counts: Counts[K] | None = None) -> None:
        super().__init__(kind)
        self.counts = counts or Counts(kind)

    @property
    def model(self) -> "Recorder[K]":
        return self

    def can_wait(self, event: Event) -> bool:
        log, counts = self.log, self.counts
        if not log.can_wait(event, counts):
            return False
        if log.repeats and log.open_type is None and counts.labels.value_type in (str, int):
            labels = counts.labels
            is_open = not (labels.declared or counts.is_clustered or self.kind.slicing)
            if is_open and len(labels) + 4 * MAX_LOG < labels.limit:
                log.open_type = labels.value_type
        return True

    def offer(self, batch: Batch) -> None:
        """Let small batches of scores or indicators wait: 64 rows cost as much as thousands."""
        width = self.counts.width
        if width == (batch.columns[-1].width or 1) and 0 < batch.size * width <= _WAITING_VALUES:
            with self.lock:
                if (logged := self._logged(batch)) is not None:
                    self.log.events.append(logged)
                    if len(self.log.events) >= _WAITING_BATCHES:
                        self.flush()
                    return
        self.feed(batch)

    def _logged(self, batch: Batch) -> LoggedBatch | None:
        """A copy of plain arrays, if they are sure to be accepted later."""
        kind, counts, given = self.kind, self.counts, batch.given()
        arrays = [c.values for c in given if type(c) is ArrayColumn and c.absent is None]
        if batch.segment is not None or not len(arrays) == len(given) == len(kind.inputs):
            return None
        if counts.width is None or counts.about_rows > MAX_ROWS / 2:
            return None
        if counts.is_clustered or batch.buckets is not None or batch.examples is not None:
            return None
        if any(array.dtype.kind not in "biuf" for array in arrays):
            return None
        try:
            parts = list(map(kind.read, kind.inputs, self.shaped(batch).columns))
        except RowError:  # which may be of a row that is ignored
            return None
        if any(part.absent is not None for part in parts):
            return None
        for part in parts:
            if isinstance(part, Coded):
                ignored = kind.ignored(parts[0])
                codes = part.codes if ignored is None else part.codes[~ignored]
                if part.values is not None or not counts.labels.holds_all(codes):
                    return None
        return LoggedBatch(tuple(array.copy() for array in arrays))

    def feed(self, batch: Batch, outer: Undo | None = None) -> None:
        """1. A batch holds columns, which are views. Nothing is converted yet."""
        if self.log.events or self.log.running:
            with self.lock:
                self.flush()
        if batch.size:
            self.count_shaped(self.shaped(batch), outer)

    def count(self, batch: Batch, undo: Undo) -> None:
        self.count_shaped(self.shaped(batch), undo)

    def shaped(self, batch: Batch) -> Batch:
        """2. The kind says what form each column has. No chunk can then decide otherwise."""
        kind, counts = self.kind, self.counts
        if any(column.fields for column in batch.columns):
            tables, fields = kind.arranged(batch.columns, counts.fields)
            self._require_positions(tables)
            batch = batch._replace(columns=tuple(tables), fields=fields)
        columns = [
            kind.shape(counts, *pair) for pair in zip(kind.inputs, batch.columns, strict=True)
        ]
        if batch.buckets is not None:
            batch = batch._replace(buckets=clusters.dealt(batch.buckets, int(counts.about_rows)))
        return batch._replace(columns=tuple(kind.align(counts, columns)))

    def _require_positions(self, tables: Sequence[Column]) -> None:
        kind, positive = self.kind, getattr(self.kind, "pos_label", None)
        if kind.labels is not None or not kind.takes(Values.SETS):  # or the names are the labels
            for table in (table for table in tables if table.fields):
                require_positions(table, kind.labels, None if positive in (1, "1") else positive)

    def count_shaped(self, batch: Batch, outer: Undo | None) -> None:
        """3. A fast path takes the whole batch, or else chunks bound the memory."""
        if batch.examples is not None:
            with self.lock, Undo(outer) as undo:
                self.count_shaped(batch.without_examples(), undo)
                add_examples(_examples_of(self.counts, undo), self.kind, batch, undo)
            return
        if batch.fields and batch.fields != self.counts.fields:
            with self.lock, Undo(outer) as undo:
                undo.keep(self.counts, "fields")
                self.counts.fields = joined_names(self.counts.fields, batch.fields)
                self.count_shaped(batch._replace(fields=()), outer)
            return
        if self.counts.is_clustered and batch.buckets is None:
            raise ValueError(str(MIXED))
        if self.kind.slicing or batch.buckets is not None:
            longest = crossing.chunk_rows(batch)
        elif batch.counts is None and any(fast(self, batch, outer) for fast in self.kind.shortcuts):
            return
        else:
            longest = self.kind.chunk_rows(batch)
        if batch.size <= longest:
            self._count_chunk(batch, outer)
            return

        def fill(scratch: Recorder[K], rows: range) -> Export:
            for chunk in batch.chunks(rows, longest):
                with renumbered(chunk):
                    scratch._count_chunk(batch.take(slice(chunk.start, chunk.stop)), None)
            return scratch.counts.export(summed=False)

        # Each thread fills a recorder of its own, and those are added in one commit.
        parts = spread(
            lambda rows: fill(Recorder(self.kind), rows), shares(batch.size, longest // 2)
        )
        try:
            self.add(parts, outer)
        except ValueError:
            with self.lock:
                scratch = Recorder(self.kind, self.counts.copy())
            fill(scratch, range(batch.size))  # in order, to name the row
            raise

    def _count_chunk(self, batch: Batch, outer: Undo | None) -> None:
        if self.kind.slicing or batch.buckets is not None:
            self._count_layers(batch, outer)
        elif (cleared := self.kind.cleared(batch)) is None:
            self._count_rows(batch, outer)
        elif len(cleared[1]):
            with renumbered(cleared[1]):
                self._count_rows(cleared[0], outer)

    def _count_layers(self, batch: Batch, outer: Undo | None) -> None:
        """Slices and buckets are counted as the groups of scratch recorders, and then merged."""
        kind = self.kind

        def count(crossed: Batch) -> Export:
            scratch = Recorder(kind.unsliced)
            scratch.counts.groups.limit = crossed.size
            scratch.count_shaped(crossed, None)
            return scratch.counts.export()

        parts = list(crossing.exports(kind, batch, count))
        try:
            self.add(parts, outer)
        except ValueError:  # if a row is to blame, plain counting names it
            with self.lock:
                counts = self.counts
                tables = counts.in_layers(lambda plain: plain.export().tables, [""])
                earlier = counts.export()._replace(tables=tables)
            if kind.slicing:
                earlier, batch = earlier.total(), batch._replace(group=None)
            holding(kind.unsliced, [earlier]).count_shaped(batch._replace(buckets=None), None)
            raise

    def _count_rows(self, batch: Batch, outer: Undo | None) -> None:
        """4. Each column is read and checked, and rows with a missing value are screened out."""
        kind = self.kind
        parts = [kind.read(*pair) for pair in zip(kind.inputs, batch.columns, strict=True)]
        weights = None if batch.weights is None else read_weights(batch.weights)
        counts = None if batch.counts is None else read_counts(batch.counts)
        group = None if batch.group is None else read_keys(batch.group)
        times = None if counts is None else counts.values
        amounts = None if weights is None else _multiplied(weights.values, times)
        extras = [part for part in (weights, counts) if part is not None]
        screened = screen(kind, [*parts, *extras], None if times is None else times == 0)

        def additions(into: Counts[K]) -> Additions:
            """5. The kind turns the rest into cells."""
            rows = Rows(into, parts, batch.size, amounts, times, group, batch.segment)
            if screened is None:
                yield from kind.cells(rows)
                return
            with renumbered(screened.skipped):
                skipped = rows._replace(parts=(), weights=None).take(screened.skipped)
                yield "skipped", skipped.at(skipped.slots())
            if len(screened.kept):
                with renumbered(screened.kept):
                    yield from kind.cells(rows.take(screened.kept))

        self.commit(additions, batch.size if times is None else float(times.sum()), outer)

    def commit(
        self, additions: Callable[[Counts[K]], Additions], n_rows: float, outer: Undo | None
    ) -> None:
        """6. The cells are added. Any exception takes them back, with their new labels and keys."""
        with self.lock:
            if outer is None:
                self.flush()  # what waits was accepted first, and may have settled a type
            counts, self.log.running, self.log.open_type = self.counts, None, None
            if counts.about_rows + n_rows > MAX_ROWS:
                raise ValueError(TOO_MANY_ROWS)
            with Undo(outer) as undo:
                undo.keep(counts, *_SET_IN_COMMITS)
                undo.add(counts.labels.restore, counts.labels.mark())
                undo.add(counts.groups.restore, counts.groups.mark())
                counts.about_rows += n_rows
                for name, cells in additions(counts):
                    if not len(cells.rows):
                        continue
                    if name not in counts.tables:
                        undo.add(counts.tables.pop, name, None)
                        counts.tables[name] = counts.store(name)
                    counts.tables[name].add(cells, undo)
                self.kind.check(counts)

    def add(self, exports: Sequence[Export], outer: Undo | None = None) -> None:
        """Merge: give other counts' labels and keys their codes here, and commit their cells."""

        def additions(into: Counts[K]) -> Additions:
            for export in exports:
                keep_width(into, export.width, "One accumulator")
                _keep_clustered(into, export)
                if export.fields or export.has_bfloat16:
                    into.fields = joined_names(into.fields, export.fields)
                    into.has_bfloat16 |= export.has_bfloat16
                n_keys = len(into.groups)
                try:
                    codes = into.labels.encode(export.labels), into.groups.encode(export.groups)
                except RowError as error:
                    remedy = _AS_ONE_TYPE if isinstance(error, MixedTypes) else error.remedy
                    raise ValueError(
                        f"Cannot merge {error.argument} that hold {error.problem}. {remedy}"
                    ) from None
                if into.kind.slicing:
                    keys, new = export.groups.tolist(), export.groups.take(codes[1] >= n_keys)
                    into.columns = slicing.joined(into.columns, keys, dict.fromkeys(new.tolist()))
                yield from export.recoded(*codes)

        n_rows = sum(export.about_rows() for export in exports)
        if not (others := [export.examples for export in exports if export.examples]):
            self.commit(additions, n_rows, outer)
            return
        with self.lock:
            if outer is None:
                self.flush()
            with Undo(outer) as undo:
                self.commit(additions, n_rows, undo)
                for other in others:
                    _examples_of(self.counts, undo).add(other.cells.items(), other.cutoff, undo)

    def correct(self, old: Batch, new: Batch, undo: Undo) -> None:
        """Replace rows that were counted by the same rows with other truths."""
        before, after = Recorder(self.kind), Recorder(self.kind)
        before.feed(old.without_examples())
        after.feed(new.without_examples())
        with self.lock:
            parts = [self.read(Counts.export), after.counts.export()]
            net = holding(self.kind, [*parts, before.counts.export().negated()]).counts.export()
            undo.keep(self, "counts", "log")
            self.replace(holding(self.kind, [net.occupied()]).counts)
            if new.examples is not None and new.size:
                examples = _examples_of(self.counts, undo)
                remove_examples(examples, self.kind, self.shaped(old), undo)
                add_examples(examples, self.kind, self.shaped(new), undo)

    def skip(self, n_rows: int, undo: Undo) -> None:
        """Report rows as skipped, in no group."""

        def additions(into: Counts[K]) -> Additions:
            rows = Rows(into, (), 1, counts=np.array([n_rows]))
            return [("skipped", rows.at(rows.slots()))]

        self.commit(additions, n_rows, undo)

    def validate(self, of: Input, column: Column, label_type: type | None = None) -> Part:
        """Read one argument without the others, and refuse what `update` is sure to refuse."""
        with self.lock:
            self.flush()
            if column.fields:
                # A row that waits for its other half keeps no names, so it must be in order now.
                (column,), fields = self.kind.arranged([column])
                require_order([column], self.kind.declared_labels, self.counts.fields)
                self._require_positions([column])
                self.counts.fields = self.counts.fields or fields
            part = self.kind.read(of, self.kind.shape(self.counts, of, column))
            if of.values is Values.LABELS and isinstance(part, Coded):
                ignored = self.kind.ignored(part) if of is self.kind.inputs[0] else None
                self.counts.labels.validate(part, ignored, label_type)
            return part

    @untraced
    def read(
        self, reader: Callable[Concatenate[Counts[K], P], R], /, *a: P.args, **k: P.kwargs
    ) -> R:
        """What a function makes of the counts, with every event so far in them."""
        with self.lock:
            if self.log.events:
                self.flush()
            return reader(self.counts, *a, **k)

    def copy(self) -> "Recorder[K]":
        return Recorder(self.kind, self.read(Counts.copy))

    def replace(self, counts: Counts[K]) -> None:
        """Start again from these counts."""
        with self.lock:
            self.counts, self.log = counts, EventLog(self.kind)


def holding(kind: AnyKind, exports: Sequence[Export]) -> Recorder[AnyKind]:
    """A new recorder with the sum of these counts."""
    recorder = Recorder(kind)
    recorder.add(exports)
    return recorder


def counts_of(kind: AnyKind, export: Export) -> Counts[AnyKind]:
    """New counts with these cells. They may have any number of groups, and are only read."""
    recorder = Recorder(kind)
    recorder.counts.groups.limit = max(recorder.counts.groups.limit, len(export.groups.codes))
    recorder.add([kind.before_pooling(export)])
    return recorder.counts


def keep_width(counts: Counts[Kind], width: int | None, name: str) -> None:
    """Within a commit: fix the number of columns that matrices must have from now on."""
    if width is not None and counts.width not in (None, width):
        raise ValueError(f"{name} has {width} columns, where earlier rows had {counts.width}.")
    counts.width = counts.width or width


def _examples_of(counts: Counts[Kind], undo: Undo) -> Examples:
    undo.keep(counts, "examples")
    counts.examples = counts.examples or Examples()
    return counts.examples


def _keep_clustered(counts: Counts[Kind], export: Export) -> None:
    if export.has_rows(layers.BUCKETS):
        if not counts.is_clustered and counts.tables.keys() - {"skipped", "slices/skipped"}:
            raise ValueError(str(MIXED))
        counts.is_clustered = True
    elif counts.is_clustered and export.has_rows():
        raise ValueError(str(MIXED))


def _multiplied(weights: Array, counts: Array | None) -> Array:
    if counts is None:
        return weights
    with np.errstate(over="ignore"):
        amounts: Array = weights * counts
    if (endless := np.isinf(amounts)).any():
        value = f"the value {show_number(weights[endless.argmax()])}"
        raise RowError("sample_weight", value, endless.argmax(), "Times its count, it is infinite.")
    return amounts
