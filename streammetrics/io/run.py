"""One run of the pipeline: its batches go to new counts, which are checked once all are in."""

import copy
from collections.abc import Callable, Collection, Iterable
from typing import Any, Self

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.arrays import Label
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind, Values
from streammetrics.core.slicing import key_of, where
from streammetrics.errors import show, warn
from streammetrics.inputs.lists import has_lists
from streammetrics.inputs.vocabulary import Vocabulary
from streammetrics.io import diagnostics, spelling
from streammetrics.io.decoding import Decoder
from streammetrics.io.dialect import Dialect
from streammetrics.io.filtering import FilterTally
from streammetrics.io.inference import Evidence
from streammetrics.io.pipeline import Chunk, Pipeline
from streammetrics.io.spec import ColumnSpec
from streammetrics.monitor.time_windows import WindowByTime

Target = BaseAccumulator | WindowByTime[Any]
Relabel = Callable[[str], Label]


def counts_of(target: Target) -> Counts[Kind]:
    """Return the counts that say which labels and groups a target takes."""
    with (sink := target._sink).lock:
        sink.flush()
        return sink.model.counts


class PipelineRun:
    """The counts of a table so far, with what its rows have shown about how to read it.

    Only the options of `target` and the types of its labels are kept, so earlier counts never go to
    a worker. `if_lists` takes its place if the truth turns out to hold lists. The other arguments
    are those of `Decoder.of`. Runs over parts of a table merge, as accumulators do.
    """

    def __init__(
        self,
        spec: ColumnSpec,
        target: Target,
        if_lists: Target | None,
        dialect: Dialect,
        *,
        is_text: bool = False,
        untyped: Collection[str] = (),
        in_place: bool = True,
    ) -> None:
        model = counts_of(target)
        decoder = Decoder.of(
            spec,
            model,
            dialect,
            is_text=is_text,
            untyped=untyped,
            if_lists=None if if_lists is None else if_lists._sink.kind,
            in_place=in_place,
        )
        diagnostics.warn_of_idle_options(decoder)
        self.spec, self.pipeline = spec, Pipeline(decoder)
        self._blank = target.empty()
        self._blank_if_lists = self._blank if if_lists is None else if_lists.empty()
        self._text_slices = {name for name, x in model.columns.items() if x.value_type is str}
        self._clear()

    def _clear(self) -> None:
        self.counts: Target | None = None  # until a row shows whether the truth holds lists
        self.evidence = Evidence()
        self.tally = FilterTally(self.spec.where, {}, sees_all_rows=False)

    def empty(self) -> Self:
        """Return a run with the same settings and no rows."""
        run = copy.copy(self)
        run._clear()  # noqa: SLF001
        return run

    def merge(self, *others: Self) -> Self:
        """Add runs over other parts of the table, and leave them unchanged."""
        for other in others:
            self.evidence.merge(other.evidence, ValueError)
            self.tally.merge(other.tally)
            if other.counts is not None:
                self.counts = other.counts.empty() if self.counts is None else self.counts
                self.counts.merge(other.counts)  # type: ignore[arg-type]
        return self

    def count(self, chunks: Iterable[Chunk]) -> Self:
        """Count chunks that the pipeline has processed."""
        for chunk in self.pipeline.resolve(chunks, self.evidence):
            self.add(chunk)
        return self

    def add(self, chunk: Chunk) -> None:
        """Count a chunk that `Pipeline.resolve` has released, or refuse it with its place."""
        try:
            if chunk.error is not None:
                raise chunk.error
            for batch in chunk.batches():
                if self.counts is None:
                    holds_lists = has_lists(batch.columns[0])
                    self.counts = (self._blank_if_lists if holds_lists else self._blank).empty()
                sink = self.counts._sink
                is_random = self.spec.random_buckets_if_lists and sink.kind.takes(Values.SETS)
                sink.feed(batch.clustered(True) if is_random else batch)
        except ValueError as error:
            raise chunk.explain(error) from None
        if chunk.filtered is not None:
            self.tally.add(chunk.filtered)

    def finish(self, source: str | None = None) -> Target:
        """Check what only the whole table can show, and give deferred labels their type.

        Return the counts. `source` names the table in messages.
        """
        target = self._blank.empty() if self.counts is None else self.counts
        counts, decoder = counts_of(target), self.pipeline.decoder
        self.tally.warn_of_misses()
        if self.evidence.found:
            diagnostics.check_lines(self.evidence, counts.classes())
        if type(counts.kind) is not type(self._blank._sink.kind):
            diagnostics.check_lists(self.evidence, counts.classes(), source)
        if self.spec.group is not None and counts.n_samples() and not len(counts.groups):
            warn(f"No row has a group: the column {show(self.spec.group)} is empty.")
        may_convert = not decoder.dialect.text_labels
        labels = _infer_type(counts.labels, "labels", may_convert and decoder.labels.is_deferred)
        deferred = {name for name, x in decoder.groups.items() if may_convert and x.is_deferred}
        if counts.kind.slicing:
            groups = _infer_slice_types(counts, deferred - self._text_slices)
        else:
            groups = _infer_type(counts.groups, "groups", bool(deferred))
        if labels or groups:
            target._sink.relabel(labels or _unchanged, groups or _unchanged)
        diagnostics.warn_of_one_long_sequence(counts)
        diagnostics.warn_of_disjoint_labels(counts_of(target))
        return target


def _unchanged(value: Label) -> Label:
    return value


def _infer_type(values: Vocabulary, what: str, may_convert: bool) -> Relabel | None:
    texts = values.values(values.order()) if values.value_type is str else []
    return spelling.infer_type(texts, what, may_convert)


def _infer_slice_types(counts: Counts[Kind], convertible: Collection[str]) -> Relabel | None:
    """Infer a type for each column of the slices, and return what rewrites their keys."""
    texts: dict[str, list[str]] = {name: [] for name in counts.columns}
    for key in sorted(key for key in counts.groups.contents("").tolist() if "\n" not in key):
        ((name, value),) = where(key).items()
        texts[name] += [value] * isinstance(value, str)
    parsers = {}
    for name, values in texts.items():
        if counts.n_samples() and not counts.columns[name].n_values:
            warn(f"No row has a group: the column {show(name)} is empty.")
        if parse := spelling.infer_type(values, f"groups of {show(name)}", name in convertible):
            parsers[name] = parse

    def rewrite(key: str) -> str:
        values = where(key)
        return key_of(values | {n: parsers[n](x) for n, x in values.items() if x and n in parsers})

    return rewrite if parsers else None
