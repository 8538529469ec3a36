"""The decode stage: raw columns to a `Batch`, whichever source they came from."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from streammetrics.arrays import Label
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind, Values
from streammetrics.errors import RowError, renumbered
from streammetrics.inputs.arrow import ArrowColumn
from streammetrics.inputs.batch import Batch, same_length
from streammetrics.inputs.column import ArrayColumn, CodedColumn, Column
from streammetrics.inputs.labels import Coded
from streammetrics.inputs.lists import SetColumn, has_lists, rows_of
from streammetrics.io import list_forms, spelling
from streammetrics.io.cells import Columns, as_column, is_text
from streammetrics.io.dialect import Dialect
from streammetrics.io.inference import Evidence, Topic
from streammetrics.io.instants import parse_times
from streammetrics.io.numbers import parse_integers, parse_numbers
from streammetrics.io.spec import ColumnSpec

_MANY_FRACTIONS = 10_000  # distinct ones in a chunk, which no labels are

Respell = Callable[[Label], Label | None]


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
        text: str | None = spelling.as_text(value)
        if text is not None and self._trims:
            text = spelling.trim(text)
        if text is not None and self._ignores_case:
            text = self._known.get(text.lower(), text.lower())
        return spelling.literal(text) if text is not None and self._parses_text else text

    def may_change(self, source: Column) -> bool:
        """Tell from a column's type alone whether any of its values could be respelled."""
        changes_text = self._trims or self._ignores_case or self._parses_text
        if isinstance(source, ArrowColumn):
            holds_text, holds_numbers = (
                is_text(source.data),
                pa.types.is_primitive(source.data.type),
            )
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
    groups: dict[str, Speller]  # by column
    is_text: bool  # whether cells are spelled as in a text file, and so may be padded
    infers_lists: bool  # whether lists are taken for sets of labels without the user saying so
    in_place: bool  # whether columns that need no change are left for the kernels to read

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
    ) -> Self:
        """Decode for counts like `model`, whose labels and groups set the types if it has any.

        If not, the type of the `untyped` columns is inferred from all their values, at the end.
        """
        label_type = model.label_type()
        is_open = label_type is None and not model.kind.takes(Values.TAGS)
        defers_labels = is_open and any(names[0] in untyped for names in spec.inputs.values())
        known = [*model.classes(), *model.kind.named_labels()] if dialect.ignore_case else []
        labels = Speller(label_type, dialect, is_text, defers_labels, known)
        key_type = None if spec.keys else model.groups.value_type
        groups = {
            name: Speller(key_type, dialect, is_text, key_type is None and name in untyped)
            for name in spec.group_columns()
        }
        kind = if_lists or model.kind
        return cls(spec, dialect, kind, labels, groups, is_text, if_lists is not None, in_place)

    def decode(
        self, columns: Columns, evidence: Evidence | None = None, delimiter: str | None = None
    ) -> Batch:
        """Build a batch, and note in `evidence` what these rows show about their table."""
        spec, evidence = self.spec, evidence or Evidence()

        def read_numbers(argument: str, name: str) -> Column:
            source = as_column(argument, columns[name])
            return parse_numbers(source, name, delimiter, self.dialect.decimal, evidence)

        def read_vector(argument: str, name: str) -> Column:
            if has_lists(source := read_numbers(argument, name)):
                rows = np.array([value is not None for value in source.tolist()])
                remedy = "Give one number per row."
                raise RowError(argument, "a list", rows if rows.any() else 0, remedy)
            return source if self.in_place else ArrayColumn(argument, source.numbers())

        def read_keys(argument: str, name: str) -> Column:
            return self._spell(as_column(argument, columns[name]), self.groups[name])

        inputs: list[Column] = []
        for of, names in spec.inputs.items():
            if len(names) > 1:
                vectors = [read_vector(of.name, name).numbers() for name in names]
                inputs.append(ArrayColumn(of.name, np.stack(vectors, axis=1)))
            elif of.values is Values.SCORES:
                inputs.append(read_numbers(of.name, names[0]))
            else:
                inputs.append(as_column(of.name, columns[names[0]]))
        batch = Batch(
            tuple(
                self._spell(source, self.labels)
                if of.values in (Values.LABELS, Values.SETS)
                else source
                for of, source in zip(spec.inputs, self._shape(inputs, evidence), strict=True)
            )
        )
        if spec.count is not None:
            exact = parse_integers(as_column("count", columns[spec.count]))
            batch = batch._replace(counts=exact or read_vector("count", spec.count))
        if spec.weight is not None:
            batch = batch._replace(weights=read_vector("sample_weight", spec.weight))
        if spec.group is not None:
            batch = batch._replace(group=read_keys("group", spec.group))
        if spec.time is not None:
            times = parse_times(as_column("time", columns[spec.time]), self.dialect.time_format)
            batch = batch._replace(times=times)
        if spec.cluster is not None:
            ids = as_column("cluster", columns[spec.cluster])
            batch = batch.clustered(self._spell_ids(ids))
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

    def _spell(self, source: Column, speller: Speller) -> Column:
        """Respell labels, or sets of them."""
        if isinstance(source, SetColumn):
            if source.sets.ordered:  # the accumulator refuses lists that have no form by now
                return source
            with renumbered(rows_of(source.sets.offsets)):
                items = self._spell(source.sets.items, speller)
            return SetColumn(source.name, source.sets._replace(items=items))
        if source.width is not None or (self.in_place and not speller.may_change(source)):
            return source
        return _map_distinct(source, speller)

    def _spell_ids(self, ids: Column) -> Column:
        """In text, a blank ID is a missing one."""
        if not self.is_text or has_lists(ids):
            return ids
        return _map_distinct(ids, lambda x: None if isinstance(x, str) and not x.strip() else x)

    def _note_fractions(self, batch: Batch, evidence: Evidence) -> None:
        """Note a deferred label that is a fractional number, and refuse it if there are many."""
        if not self.labels.is_deferred or self.dialect.text_labels:
            return
        for source in batch.columns:
            if not isinstance(source, CodedColumn):
                continue
            values = [value for value in source.coded.values or () if value and not value.isalnum()]
            if fractions := [value for value in values if (spelling.measurement(value) or 0) % 1]:
                row = source.coded.equals(fractions[0]).argmax()
                problem = f"the fractional value {fractions[0]}"
                error = RowError(source.name, problem, row, spelling.FRACTION_REMEDY)
                if len(fractions) > _MANY_FRACTIONS:
                    raise error
                evidence.note(Topic.FRACTION, fault=error)


def _map_distinct(source: Column, respell: Respell) -> CodedColumn:
    """Apply a function once to each distinct value of a column."""
    coded = source.labels()
    if coded.values is None and respell(1) == 1:  # numbers that stay numbers
        return CodedColumn(coded)
    if coded.values is None:
        distinct, codes = np.unique(coded.codes, return_inverse=True)
        coded = coded._replace(codes=codes, values=coded.at(distinct).tolist())
    values = [None if value is None else respell(value) for value in coded.values or ()]
    return CodedColumn(Coded.of(source.name, coded.codes, values, coded.absent))
