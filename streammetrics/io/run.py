"""One run of the pipeline: its batches go to new counts, which are checked once all are in."""

import copy
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Self

import numpy as np

from streammetrics.accumulators.respelling import can_join_labels, warn_of_misspelling
from streammetrics.advice import SKIP_MISSING, missing_in_table, option, remedy_for_missing
from streammetrics.arrays import Label
from streammetrics.core.counts import Counts
from streammetrics.core.kind import JUDGE, Input, Kind, Role, Values
from streammetrics.core.slicing import where
from streammetrics.errors import MixedTypes, RowError, show, warn
from streammetrics.inputs.batch import Batch
from streammetrics.inputs.labels import as_text
from streammetrics.inputs.lists import has_lists
from streammetrics.io import diagnostics, spelling, unlabelled
from streammetrics.io.decoding import Decoder
from streammetrics.io.dialect import Dialect
from streammetrics.io.filtering import FilterTally
from streammetrics.io.inference import Evidence, Topic
from streammetrics.io.pieces import plain_name
from streammetrics.io.pipeline import Chunk, Pipeline
from streammetrics.io.recounting import Target as Target
from streammetrics.io.recounting import recount
from streammetrics.io.relabeling import warn_of_misspelt_column
from streammetrics.io.spec import ColumnSpec
from streammetrics.io.spelling import Respell
from streammetrics.monitor.time_windows import WindowByTime


def counts_of(target: Target) -> Counts[Kind]:
    """Return the counts that say which labels and groups a target takes."""
    with (sink := target._sink).lock:
        sink.flush()
        return sink.model.counts


class PipelineRun:
    """The counts of a table so far, with what its rows have shown about how to read it.

    Only the options of `target` and its labels are kept, so earlier counts never go to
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
            tz=target._sink.calendar.tz if isinstance(target, WindowByTime) else None,
        )
        diagnostics.check_options(decoder)
        self.spec, self.pipeline = spec, Pipeline(decoder)
        self._blank = target.empty()
        self._blank_if_lists = self._blank if if_lists is None else if_lists.empty()
        self._text_slices = {name for name, x in model.columns.items() if x.value_type is str}
        self._known = frozenset(model.classes() if model.kind.labels is None else ())
        self._is_open = model.label_type() is None and not model.kind.takes(Values.TAGS)
        # Until one is found, look for an answer that is a miss only for its spelling.
        may_misspell = model.label_type() is str and not dialect.text_labels
        self._checks_answers = may_misspell and model.kind.missing == "wrong"
        self._clear()

    def _clear(self) -> None:
        self.counts: Target | None = None  # until a row shows whether the truth holds lists
        self.evidence = Evidence()
        self.tally = FilterTally(self.spec.where, {}, sees_all_rows=False)
        self.unlabelled: unlabelled.Tallies = []  # the predictions that were skipped for no truth

    def empty(self) -> Self:
        """Return a run with the same settings and no rows."""
        run = copy.copy(self)
        run._clear()  # noqa: SLF001
        return run

    def merge(self, *others: Self) -> Self:
        """Add runs over other parts of the table, and leave them unchanged."""
        for other in others:
            counts = other.counts
            if other.evidence.answer(Topic.MIXED):
                self._count_as_text()
            elif self._is_mixed and counts is not None:
                counts = _with_text_labels(counts)
            self.evidence.merge(other.evidence, ValueError)
            self.tally.merge(other.tally)
            self.unlabelled = unlabelled.add_tallies(self.unlabelled, other.unlabelled)
            if counts is not None:
                self.counts = counts.empty() if self.counts is None else self.counts
                self.counts.merge(counts)  # type: ignore[arg-type]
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
                self._feed(batch)
        except RowError as error:
            if error.argument == "time" and chunk.error is None:  # such as one in the future
                diagnostics.check_epoch(self.evidence)
            raise chunk.explain(self._advise(error)) from None
        except ValueError as error:
            raise chunk.explain(error) from None
        if chunk.filtered is not None:
            self.tally.add(chunk.filtered)

    def _feed(self, batch: Batch) -> None:
        if self.counts is None:
            holds_lists = has_lists(batch.columns[0])
            self.counts = (self._blank_if_lists if holds_lists else self._blank).empty()
        sink = self.counts._sink
        if self.spec.random_buckets_if_lists and sink.kind.takes(Values.SETS):
            batch = batch.clustered(True)
        if self._checks_answers and (declared := sink.kind.declared_labels):
            coded = (x.labels() for x in batch.columns[1:] if x.width is None)
            answers = (answer for column in coded for answer in column.values or ())
            self._checks_answers = not diagnostics.warn_of_near_misses(answers, declared)
        try:
            sink.feed(self.pipeline.decoder.with_text_labels(batch) if self._is_mixed else batch)
        except MixedTypes as error:
            if self._is_mixed or not self._is_open or error.argument not in sink.kind.names:
                raise
            self._count_as_text()
            self._feed(batch)
            return
        if unlabelled.may_be_biased(sink.kind):
            skipped = unlabelled.tally_unlabelled(sink.kind, batch)
            self.unlabelled = unlabelled.add_tallies(self.unlabelled, skipped)

    @property
    def _is_mixed(self) -> bool:
        return bool(self.evidence.answer(Topic.MIXED))

    def _count_as_text(self) -> None:
        """Go on as with a CSV, since a typed source has both numbers and text as labels."""
        if self.counts is not None and not self._is_mixed:
            self.counts = _with_text_labels(self.counts)
        self.evidence.note(Topic.MIXED)

    def _advise(self, error: RowError) -> RowError:
        """Name the ways out that tables have, and `update` has not."""
        kind, dialect = self._blank._sink.kind, self.pipeline.decoder.dialect
        is_answer = any(of.name == error.argument for of in kind.having(Role.PREDICTION))
        may_be_wrong = is_answer and "unanswered" in kind.tables
        as_misses = missing_in_table("wrong")
        is_undeclared = kind.declared is not None and error.remedy is kind.declared.remedy
        if (is_undeclared or isinstance(error, MixedTypes)) and error.argument in kind.names:
            error.remedy = f"{error.remedy} To rename labels, pass {option('relabel')}."
            if is_undeclared and may_be_wrong:
                error.remedy += f" To count other answers as misses, pass {as_misses}."
        if error.remedy is SKIP_MISSING and may_be_wrong and dialect.extract:
            error.problem = f"an answer in which {show(dialect.extract)} finds nothing"
            error.remedy = f"To count such answers as misses, pass {as_misses}."
        elif error.remedy is SKIP_MISSING:
            error.remedy = remedy_for_missing(may_be_wrong) + str(error.instead_of_skipping)
        return error

    def adopt(self, counts: Target, is_extracted: bool) -> None:
        """Take the counts of all rows from a run that lacked some of these options for labels."""
        decoder, kind = self.pipeline.decoder, self._blank._sink.kind
        dialect = replace(decoder.dialect, extract=None) if is_extracted else decoder.dialect

        def respeller(of: Input, column: str) -> Respell:
            relabel = dialect.relabeler(column, of.role is Role.PREDICTION and of.name != JUDGE)
            may_miss = of.role is Role.PREDICTION and kind.missing == "wrong"

            def respell(label: Label) -> Label | None:
                new = relabel(label, self.evidence) if relabel else label
                new = None if new is None else decoder.labels(new)
                if new is None or kind.declared is None:
                    return as_text(new) if new is not None and self._is_mixed else new
                return None if may_miss and not kind.declared.holds(new) else new

            return respell

        if self._is_open and dialect.renames:  # which may put numbers beside text
            self.evidence.note(Topic.MIXED)
        labels = [respeller(of, names[0]) for of, names in self.spec.inputs.items()]
        bins = kind.slicing.bins if kind.slicing else {}
        groups = {str(name): x for name, x in decoder.groups.items() if name not in bins}
        self.counts = recount(counts, self._blank, labels, groups)
        self.unlabelled = [
            unlabelled.respelled(tally, respell, groups)
            for tally, respell in zip(self.unlabelled, labels[1:], strict=False)
        ]

    def finish(self, source: str | None = None) -> Target:
        """Settle what only the whole table can show, and refuse labels that are still in doubt.

        Return the counts. `source` names the table in messages.
        """
        target = self._blank.empty() if self.counts is None else self.counts
        counts, dialect = counts_of(target), self.pipeline.decoder.dialect
        self.tally.warn_of_misses()
        if dialect.renames:
            check_renames(self.pipeline.decoder, counts, self.evidence.subjects(Topic.RENAMED))
        if self.evidence.found:
            labels = [*counts.classes(), *dialect.renames]
            diagnostics.check_lines(self.evidence, labels, lambda x: self._is_lone(counts, x))
        if type(counts.kind) is not type(self._blank._sink.kind):
            diagnostics.check_lists(self.evidence, counts.classes(), source)
        if not dialect.text_labels and self.evidence.answer(Topic.FRACTION):
            diagnostics.check_fractions(self.evidence, counts.classes())
        meanings, groups = self._infer_labels(counts), self._infer_groups(counts)
        predictions = []
        if unlabelled.may_be_biased(counts.kind) and (self.unlabelled or None in meanings.values()):
            predictions = unlabelled.add_tallies(self.unlabelled, unlabelled.tally_counted(counts))
        if meanings or groups:
            respell: list[Respell] = [lambda x: meanings.get(x, x)] if meanings else []
            target = recount(target, target, respell * len(counts.kind.inputs), groups)
            counts = counts_of(target)
        if counts.kind.labels is None:
            # Whoever takes doubtful labels as written has said that the sides may differ in them.
            if (
                doubt := diagnostics.doubt_spelling(counts, self._texts(counts), self._known)
            ) is None:
                diagnostics.check_sides(counts, self.spec, self._known)
            elif not dialect.text_labels:
                raise doubt
        if predictions:
            respelled = [
                unlabelled.respelled(x, lambda y: meanings.get(y, y), groups) for x in predictions
            ]
            unlabelled.require_fair_sample(counts, respelled)
        return target

    def _is_lone(self, counts: Counts[Kind], cell: str) -> bool:
        """Whether the last cell of a file, as a plain name, is a label that nothing else backs."""
        decoder = self.pipeline.decoder
        backed = [*(counts.kind.declared_labels or self._known), *decoder.dialect.renames]
        if decoder.dialect.extract or cell in {plain_name(as_text(x)) for x in backed}:
            return False
        labels = counts.labels.contents("").tolist()
        codes = [code for code, x in enumerate(labels) if plain_name(as_text(x)) == cell]
        cells, axes = counts.cells("counts"), counts.kind.label_axes.get("counts", ())
        rows = np.minimum(cells.rows, 1) if self.spec.count else cells.rows
        return bool(sum(rows[np.isin(cells.coords[axis], codes)].sum() for axis in axes) <= 1)

    def _texts(self, counts: Counts[Kind]) -> list[str]:
        """Return the labels that are text, with those of the rows that were counted before."""
        if counts.labels.value_type is not str:
            return []
        texts = counts.labels.contents("labels").values or []
        if self._known or counts.kind.non_class() is not None:
            return list({*texts, *map(str, self._known)} - {counts.kind.non_class()})
        return list(texts)

    def _infer_labels(self, counts: Counts[Kind]) -> dict[Label, Label | None]:
        """Return what text labels stand for, where that is another value or a missing one."""
        decoder, kind = self.pipeline.decoder, counts.kind
        if decoder.dialect.text_labels or kind.labels is not None or kind.takes(Values.TAGS):
            return {}
        texts = self._texts(counts)
        if spelling.are_plain(texts) and spelling.common_type(texts) is str:
            return {}
        cells = {text: spelling.trim(text) or "" for text in texts}
        distinct = {*cells.values()}
        marks = spelling.missing_marks(distinct)
        parse = spelling.parser_of(distinct - marks) if self._is_open else None
        meanings: dict[Label, Label | None] = {
            text: None if cell in marks else parse(cell) if parse else cell
            for text, cell in cells.items()
        }
        n_classes = len({*meanings.values()} - {None})
        if n_classes == len(texts):  # then the text of a typed source may stay as it is
            if not (parse and (decoder.labels.is_deferred or self._is_mixed)):
                return {}
        elif not can_join_labels(kind):
            return {}  # `doubt_spelling` refuses these labels
        return {x: y for x, y in meanings.items() if x != y and x not in self._known}

    def _infer_groups(self, counts: Counts[Kind]) -> dict[str, Respell]:
        """Return a parser for each column of groups whose text spells numbers or booleans."""
        decoder, slicing, parsers = self.pipeline.decoder, counts.kind.slicing, {}
        for name, texts in _group_texts(counts, self.spec).items():
            n_values = counts.columns[name].n_values if slicing else len(counts.groups)
            if counts.n_samples() and not n_values:
                warn(f"No row has a group: the column {show(name)} is empty.")
            speller = decoder.groups.get(name)
            is_open = speller and speller.is_deferred and name not in self._text_slices
            if is_open and not decoder.dialect.text_labels and (parse := spelling.parser_of(texts)):
                parsers[name] = parse
            elif not decoder.dialect.text_labels:
                diagnostics.warn_of_group_spelling(texts, name)
        return parsers


def _with_text_labels(counts: Target) -> Target:
    return recount(counts, counts, [as_text] * len(counts._sink.kind.inputs), {})


def check_renames(decoder: Decoder, counts: Counts[Kind], renamed: set[str]) -> None:
    """Warn of an old label in `relabel` that is not among those `renamed`, if it looks misspelt."""
    dialect, spec = decoder.dialect, decoder.spec

    def check(found: Iterable[Label], pairs: Iterable[tuple[Label, Label | None]]) -> None:
        if renames := dict(pairs):
            warn_of_misspelling([*found, *renamed.intersection(renames)], renames)

    columns = [names[0] for names in spec.inputs.values()]
    check(counts.classes(), (pair for name in columns for pair in dialect.renames_in(name)))
    for name, texts in _group_texts(counts, spec).items():
        check(texts, dialect.renames_in(name, has_labels=False))
    unused = [old for old in dialect.renames if isinstance(old, str) and old not in renamed]
    warn_of_misspelt_column([*map(str, [*columns, *spec.group_columns()])], unused)


def _group_texts(counts: Counts[Kind], spec: ColumnSpec) -> dict[str, list[str]]:
    """Return the values that are text in each column of the groups or slices."""
    groups = counts.groups
    keys = list(groups.contents("groups").values or ()) if groups.value_type is str else []
    if not counts.kind.slicing:
        return dict.fromkeys(spec.group_columns(), keys)
    texts: dict[str, list[str]] = {name: [] for name in counts.columns}
    for key in (key for key in keys if "\n" not in key):
        ((name, value),) = where(key).items()
        texts[name] += [value] * isinstance(value, str)
    return texts
