"""The decode stage: raw columns to a `Batch`, whichever source they came from."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from streammetrics.accumulators.confidence import CONFIDENCE
from streammetrics.arrays import Array, Label
from streammetrics.core.counts import Counts
from streammetrics.core.kind import JUDGE, Input, Kind, Role, Values
from streammetrics.errors import RowError, renumbered
from streammetrics.inputs.arrow import ArrowColumn
from streammetrics.inputs.batch import Batch, same_length
from streammetrics.inputs.column import ArrayColumn, CodedColumn, Column
from streammetrics.inputs.labels import Coded, as_text
from streammetrics.inputs.lists import SetColumn, has_lists, rows_of
from streammetrics.inputs.named_columns import TableColumn, titled
from streammetrics.io import list_forms, spelling
from streammetrics.io.cells import Columns, RawColumn, as_column, has_time_zone, is_text
from streammetrics.io.dialect import Dialect
from streammetrics.io.inference import Evidence, Topic
from streammetrics.io.instants import Zone, parse_times
from streammetrics.io.list_cells import parse_lists
from streammetrics.io.numbers import parse_integers, parse_numbers
from streammetrics.io.pieces import is_position
from streammetrics.io.relabeling import Relabeler, relabel_columns
from streammetrics.io.spec import ColumnSpec
from streammetrics.io.spelling import Respell

_MANY_FRACTIONS = 10_000  # distinct ones in a chunk, which no labels are


class Speller:
    """Gives labels or group keys the type and the spelling that the accumulator counts them in.

    If it `is_deferred`, all values stay text until the end of the run, since a later row could
    still show that they are not numbers.
    """

    def __init__(
        self,
        value_type: type | None,
        dialect: Dialect,
        trims: bool,
        is_deferred: bool,
        known: Iterable[Label] = (),
    ) -> None:
        self.is_deferred, self._trims, self._ignores_case = is_deferred, trims, dialect.ignore_case
        self._makes_text = is_deferred or value_type is str or dialect.text_labels
        self._parses_text = value_type not in (None, str)
        self._known = {text.lower(): text for text in known if isinstance(text, str)}

    def __call__(self, value: Label) -> Label | None:
        if not (self._makes_text or isinstance(value, str)):
            return value
        text: str | None = as_text(value)
        if text is not None and self._trims:
            text = spelling.trim(text)
        if text is not None and self._ignores_case:
            text = self._known.get(text.lower(), text.lower())
        if text is None or not self._parses_text:
            return text
        return None if text.lower() in spelling.NOTHING else spelling.literal(text)

    def apply(self, source: Column) -> Column:
        """Respell a column of single values."""
        coded = source.labels()
        is_done = coded.values is None and not self._makes_text
        return CodedColumn(coded) if is_done else _map_distinct(CodedColumn(coded), self)

    def may_change(self, source: Column) -> bool:
        """Tell from a column's type alone whether any of its values could be respelled."""
        changes_text = self._trims or self._ignores_case or self._parses_text
        if isinstance(source, ArrowColumn):
            holds_text = is_text(source.data)
            holds_numbers = pa.types.is_primitive(source.data.type)
        elif isinstance(source, ArrayColumn):
            holds_text, holds_numbers = (source.values.dtype.kind in x for x in ("UT", "biuf"))
        else:
            holds_text = holds_numbers = False
        return (changes_text and not holds_numbers) or (self._makes_text and not holds_text)


@dataclass(frozen=True)
class Decoder:
    """Turns the raw columns that `spec` names into a batch. It holds no counts."""

    spec: ColumnSpec
    dialect: Dialect
    kind: Kind  # the one that counts if the truth holds lists
    labels: Speller
    relabelers: dict[Input, Relabeler]  # of the inputs that `extract` or `relabel` rewrite
    groups: dict[str, Speller]  # by column
    is_text: bool  # whether cells are spelled as in a text file, and so may be padded
    infers_lists: bool  # whether lists are taken for sets of labels without the user saying so
    in_place: bool  # whether columns that need no change are left for the kernels to read
    zone: Zone | None

    @classmethod
    def of(
        cls,
        spec: ColumnSpec,
        model: Counts[Kind],
        dialect: Dialect,
        *,
        is_text: bool,
        untyped: Collection[str] = (),
        if_lists: Kind | None = None,
        in_place: bool = False,
        tz: str | None = None,
    ) -> Self:
        """Decode for counts like `model`, whose labels and groups set the types if it has any.

        If not, the type of the `untyped` columns is inferred from all their values, at the end.
        """
        label_type = model.label_type()
        is_open = label_type is None and not model.kind.takes(Values.TAGS)
        defers_labels = is_open and any(names[0] in untyped for names in spec.inputs.values())
        known = [*model.classes(), *model.kind.named_labels()] if dialect.ignore_case else []
        # Padding must not make a declared label pass for a wrong answer, or a blank for a label.
        declared = model.kind.declared_labels if model.kind.missing != "raise" else None
        is_tidy = label_type is str and all(x == spelling.trim(str(x)) for x in declared or [""])
        labels = Speller(label_type, dialect, is_text or is_tidy, defers_labels, known)
        relabelers: dict[Input, Relabeler] = {}
        for of, (name, *more) in spec.inputs.items():
            is_answer = of.role is Role.PREDICTION and of.name not in (JUDGE, CONFIDENCE.name)
            found = dialect.relabeler(name, is_answer, of.values is not Values.SCORES)
            if found and not more:
                relabelers[of] = found
        key_type = None if spec.keys else model.groups.value_type
        groups = {
            name: Speller(key_type, dialect, is_text, key_type is None and name in untyped)
            for name in spec.group_columns()
        }
        kind = if_lists or model.kind
        zone = None if tz is None else Zone(tz, dialect.naive_times)
        infers_lists = if_lists is not None
        return cls(
            spec, dialect, kind, labels, relabelers, groups, is_text, infers_lists, in_place, zone
        )

    def decode(
        self, columns: Columns, evidence: Evidence | None = None, delimiter: str | None = None
    ) -> Batch:
        """Build a batch, and note in `evidence` what these rows show about their table."""
        spec, evidence = self.spec, evidence or Evidence()

        def read_numbers(source: Column, name: str) -> Column:
            return parse_numbers(source, name, delimiter, self.dialect.decimal, evidence)

        def read_vector(argument: str, name: str) -> Column:
            if has_lists(source := read_numbers(as_column(argument, columns[name]), name)):
                rows = np.array([value is not None for value in source.tolist()])
                remedy = "Give one number per row."
                raise RowError(argument, "a list", rows if rows.any() else 0, remedy)
            return source if self.in_place else ArrayColumn(argument, source.numbers())

        def read_keys(argument: str, name: str) -> Column:
            source = as_column(argument, columns[name])
            if relabeler := self.dialect.relabeler(name, extracts=False, has_labels=False):
                source = _relabel(source, relabeler, evidence)
            return self._spell(source, self.groups[name])

        def read_input(of: Input, names: tuple[str, ...]) -> Column:
            if len(names) > 1:
                vectors = [read_vector(of.name, name).numbers() for name in names]
                return ArrayColumn(of.name, np.stack(vectors, axis=1))
            source = as_column(of.name, columns[names[0]])
            if of.values is not Values.SCORES:
                takes_lists = of.values is not Values.LABELS
                return parse_lists(source) if takes_lists else source
            if of in self.relabelers:
                source = _relabel(source, self.relabelers[of], evidence)
            try:
                return read_numbers(source, names[0])
            except RowError:  # looking for lists any earlier would slow every file of scores
                if (lists := parse_lists(source)) is source:
                    raise
                return lists

        inputs = self._shape([read_input(*item) for item in spec.inputs.items()], evidence)
        speller = self.labels
        if speller.is_deferred and inputs[-1].width and not self.dialect.text_labels:
            # The columns of a matrix stand for 0, 1, 2 and on, unless labels are declared.
            speller = Speller(int, self.dialect, self.is_text, is_deferred=False)
        pairs = zip(spec.inputs, inputs, strict=True)
        batch = Batch(tuple(self._interpret(*pair, speller, evidence) for pair in pairs))
        if JUDGE in self.kind.names and any(of.role is Role.PREDICTION for of in spec.inputs):
            batch = batch.completed([*dict.fromkeys([*(of.name for of in spec.inputs), JUDGE])])
        if spec.count is not None:
            exact = parse_integers(as_column("count", columns[spec.count]))
            batch = batch._replace(counts=exact or read_vector("count", spec.count))
        if spec.weight is not None:
            batch = batch._replace(weights=read_vector("sample_weight", spec.weight))
        if spec.group is not None:
            batch = batch._replace(group=read_keys("group", spec.group))
        if spec.time is not None:
            batch = batch._replace(times=self._read_times(columns[spec.time], evidence))
        if spec.cluster is not None:
            ids = as_column("cluster", columns[spec.cluster])
            batch = batch.clustered(self._spell_ids(ids))
        if spec.examples is not None:
            batch = batch.with_examples(as_column("example", columns[spec.examples]))
        if spec.slicing:
            keys = {
                str(x): (read_vector if str(x) in spec.slicing.bins else read_keys)(str(x), x)
                for x in spec.keys
            }
            batch = batch._replace(group=spec.slicing.columns(keys, batch.size))
        same_length(batch.given())
        self._note_fractions(batch, evidence)
        return batch.clustered(True) if spec.random_buckets else batch

    def _shape(self, inputs: list[Column], evidence: Evidence) -> list[Column]:
        """Decide whether lists are sets of labels, the rows of a matrix, or sequences of tags."""
        true, pred = inputs[0], inputs[-1]
        if self.kind.takes(Values.TAGS) or any(source.fields for source in inputs):
            return inputs  # the recorder checks the names of a matrix's columns, and shapes it
        if self.kind.takes(Values.SETS) and (
            has_lists(true) or (has_lists(pred) and all(x is None for x in true.tolist()))
        ):
            return list_forms.infer_forms(inputs, self.kind, evidence, self.infers_lists)
        return [source.as_matrix() for source in inputs]

    def _interpret(self, of: Input, source: Column, speller: Speller, evidence: Evidence) -> Column:
        """Spell labels as the accumulator counts them. Scores get the names of their columns."""
        names = self.spec.inputs[of]
        if len(names) > 1 and not self.spec.positions.intersection(names):
            return TableColumn(of.name, source.numbers(), self._relabeled(names) or names)
        if of.values is Values.SCORES:
            if source.width or of == CONFIDENCE:
                return source
            new = None if is_position(title := str(names[0])) else self._relabeled(names)
            return titled(source, f"{title} (class {new[0]})" if new else title)
        if relabeler := self.relabelers.get(of):
            source = _map_labels(source, lambda labels: _relabel(labels, relabeler, evidence))
        return source if of.values is Values.TAGS else self._spell(source, speller)

    def _relabeled(self, names: tuple[str, ...]) -> list[str] | None:
        truths = (x for of, x in self.spec.inputs.items() if of.role is Role.TRUTH)
        truth, *more = next(truths, ["y_true"])  # an estimate has none
        if more or not self.dialect.renames:
            return None
        return relabel_columns(list(map(str, names)), self.dialect.renames, truth)

    def _read_times(self, data: RawColumn, evidence: Evidence) -> Array:
        zone = None if has_time_zone(data) else self.zone
        return parse_times(as_column("time", data), self.dialect.time_format, zone, evidence)

    def with_text_labels(self, batch: Batch) -> Batch:
        """Return a decoded batch with its labels as text, as a CSV would have given them."""
        speller = Speller(str, self.dialect, trims=False, is_deferred=True)
        columns = (
            source if of.values is Values.SCORES else self._spell(source, speller)
            for of, source in zip(self.spec.inputs, batch.columns, strict=False)
        )
        return batch._replace(columns=(*columns, *batch.columns[len(self.spec.inputs) :]))

    def _spell(self, source: Column, speller: Speller) -> Column:
        """Respell labels, or sets of them."""
        if isinstance(source, SetColumn) and source.sets.ordered:
            return source  # the accumulator refuses lists that have no form by now
        return _map_labels(
            source, lambda x: x if self.in_place and not speller.may_change(x) else speller.apply(x)
        )

    def _spell_ids(self, ids: Column) -> Column:
        """In text, a blank ID is a missing one."""
        if not self.is_text or has_lists(ids):
            return ids
        if (coded := ids.labels()).values is None:
            return CodedColumn(coded)
        ids = CodedColumn(coded)
        return _map_distinct(ids, lambda x: None if isinstance(x, str) and not x.strip() else x)

    def _note_fractions(self, batch: Batch, evidence: Evidence) -> None:
        """Note a deferred label that is a fractional number, and refuse it if there are many."""
        if not self.labels.is_deferred or self.dialect.text_labels:
            return
        for source in batch.columns:
            if not isinstance(source, CodedColumn):
                continue
            texts = (value for value in source.coded.values or () if isinstance(value, str))
            values = [value for value in texts if not value.isalnum()]
            if fractions := [value for value in values if (spelling.measurement(value) or 0) % 1]:
                row = source.coded.equals(fractions[0]).argmax()
                problem = f"the fractional value {fractions[0]}"
                error = RowError(source.name, problem, row, spelling.FRACTION_REMEDY)
                if len(fractions) > _MANY_FRACTIONS:
                    raise error
                evidence.note(Topic.FRACTION, fault=error)


def _map_labels(source: Column, convert: Callable[[Column], Column]) -> Column:
    """Convert a column of labels, or the labels in a column of lists. A matrix holds none."""
    if source.width is not None:
        return source
    if not isinstance(source, SetColumn):
        return convert(source)
    with renumbered(rows_of(source.sets.offsets)):
        items = _map_labels(source.sets.items, convert)
    return SetColumn(source.name, source.sets._replace(items=items))


def _relabel(source: Column, relabeler: Relabeler, evidence: Evidence) -> Column:
    return _map_distinct(source, lambda label: relabeler(label, evidence))


def _map_distinct(source: Column, respell: Respell) -> CodedColumn:
    """Apply a function once to each distinct value of a column."""
    coded = source.labels()
    if coded.values is None:
        distinct, codes = np.unique(coded.codes, return_inverse=True)
        coded = coded._replace(codes=codes, values=coded.at(distinct).tolist())
    values = [None if value is None else respell(value) for value in coded.values or ()]
    return CodedColumn(Coded.of(source.name, coded.codes, values, coded.absent))
