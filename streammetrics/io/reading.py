"""A piece of a file to a batch."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from streammetrics.arrays import Array
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind, Values
from streammetrics.errors import RowError, renumbered, show
from streammetrics.inputs.batch import Batch, same_length
from streammetrics.inputs.column import ArrayColumn, CodedColumn, Column
from streammetrics.inputs.containers import column
from streammetrics.inputs.labels import Coded
from streammetrics.inputs.lists import SetColumn, has_lists, rows_of
from streammetrics.io import list_forms, spelling
from streammetrics.io.clues import Clues, Topic
from streammetrics.io.dialect import Dialect
from streammetrics.io.filtering import Kept
from streammetrics.io.instants import instants
from streammetrics.io.numbers import numbers, whole_numbers
from streammetrics.io.pieces import Request, plain_name
from streammetrics.io.spec import ColumnSpec

_SPELLED = (Values.LABELS, Values.SETS)
_MANY_FRACTIONS = 10_000  # distinct ones in a piece, which no labels are


class Reading:
    """Turns columns into a batch for `model`.

    Labels if `labels_wait`, and the columns of groups in `groups_wait`, stay text until all files
    are read, since a later row could still show that they are no numbers.
    """

    def __init__(
        self,
        selection: ColumnSpec,
        time: str | None,
        dialect: Dialect,
        model: Counts[Kind],
        labels_wait: bool = False,
        groups_wait: Collection[str] = (),
        trims: bool = True,  # whether padding is dropped from labels, as in text files
        of_lists: Kind | None = None,
        others: Sequence[str] = (),  # more columns to read
    ) -> None:
        self.selection, self.time, self.dialect = selection, time, dialect
        self.labels_wait, self.groups_wait = labels_wait, groups_wait
        self.trims, self._others = trims, [*others] if time is None else [time, *others]
        self._declared = model.kind.declared_labels or ()
        self._of_lists = of_lists or model.kind  # the kind that counts, should the truth hold lists
        known = [*model.classes(), *model.kind.named_labels()] if dialect.ignore_case else []
        self._label = self._speller(model.label_type(), labels_wait, known)
        key_type = None if selection.keys else model.groups.value_type
        self._keys = {
            name: self._speller(key_type, name in groups_wait, [])
            for name in selection.keys or [selection.group]
        }

    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.selection.names(), *self._others]))

    def request(self, optional: Iterable[str], start: int) -> Request:
        inputs = self.selection.inputs.items()
        of_labels = [
            name for of, (name, *more) in inputs if not more and of.values is not Values.SCORES
        ]
        declared = {plain_name(spelling.as_text(label)) for label in self._declared}
        request = Request(self.names(), {*optional}, self.dialect, start, of_labels, declared)
        return request._replace(of_tags=of_labels) if self._of_lists.takes(Values.TAGS) else request

    def name_of(self, argument: str) -> str:
        """The column or columns behind an argument."""
        inputs = {of.name: names for of, names in self.selection.inputs.items()}
        others = self.selection.extras() | {"time": self.time}
        if argument in self.selection.keys and argument not in inputs:
            return show(argument)
        return ", ".join(map(show, inputs.get(argument) or [others.get(argument, argument)]))

    def _speller(
        self, kind: type | None, waits: bool, known: Iterable[Any]
    ) -> Callable[[Any], Any]:
        folded = {text.lower(): text for text in known if isinstance(text, str)}

        def spell(value: Any) -> Any:
            if not (isinstance(value, str) or waits or kind is str or self.dialect.text_labels):
                return value
            text: Any = spelling.as_text(value)
            text = spelling.trimmed(text) if self.trims else text
            if text is not None and self.dialect.ignore_case:
                text = folded.get(text.lower(), text.lower())
            return text if text is None or kind in (None, str) else spelling.literal(text)

        return spell

    def batch(self, columns: dict[str, Any], clues: Clues, delimiter: str | None = None) -> Batch:
        def as_numbers(argument: str, name: str) -> Column:
            source = _named(argument, columns[name])
            return numbers(source, name, delimiter, self.dialect.decimal, clues)

        def as_vector(argument: str, name: str) -> Array:
            source = as_numbers(argument, name)
            if isinstance(source, SetColumn) or source.width is not None:
                rows = np.array([value is not None for value in source.tolist()])
                raise RowError(
                    argument, "a list", rows if rows.any() else 0, "Give one number per row."
                )
            return source.numbers()

        arguments: list[Column] = []
        for of, names in self.selection.inputs.items():
            if len(names) > 1:
                vectors = [as_vector(of.name, name) for name in names]
                arguments.append(ArrayColumn(of.name, np.stack(vectors, axis=1)))
            elif of.values is Values.SCORES:
                arguments.append(as_numbers(of.name, names[0]))
            else:
                arguments.append(_named(of.name, columns[names[0]]))
        true, pred, kind = arguments[0], arguments[-1], self._of_lists
        if kind.takes(Values.SETS) and (
            has_lists(true) or (has_lists(pred) and not _is_filled(true))
        ):
            arguments = list_forms.settled(arguments, kind, clues)
        elif not kind.takes(Values.TAGS):
            arguments = [source.as_matrix() for source in arguments]
        spelled = (
            _respelled(source, self._label) if of.values in _SPELLED else source
            for of, source in zip(self.selection.inputs, arguments, strict=True)
        )
        batch, chosen = Batch(tuple(spelled)), self.selection
        weight, group, count = chosen.weight, chosen.group, chosen.count
        if count is not None:
            exact = whole_numbers(_named("count", columns[count]))
            batch = batch._replace(counts=exact or ArrayColumn("count", as_vector("count", count)))
        if weight is not None:
            weights = ArrayColumn("sample_weight", as_vector("sample_weight", weight))
            batch = batch._replace(weights=weights)
        if group is not None:
            source = _named("group", columns[group])
            batch = batch._replace(group=_respelled(source, self._keys[group]))
        if self.time is not None:
            stamps = instants(_named("time", columns[self.time]), self.dialect.time_format)
            batch = batch._replace(times=stamps)
        if chosen.cluster is not None:
            ids = _named("cluster", columns[chosen.cluster])
            batch = batch.clustered(_respelled(ids, _unless_blank) if self.trims else ids)
        keys = {
            name: as_vector(name, name)
            if chosen.slicing and name in chosen.slicing.bins
            else _respelled(_named(name, columns[name]), self._keys[name])
            for name in chosen.keys
        }
        batch = chosen.completed(batch, keys)
        same_length(batch.given())
        self._note_fractions(batch, clues)
        return batch

    def _note_fractions(self, batch: Batch, clues: Clues) -> None:
        """Note a waiting label that is a fractional number, and refuse it if there are many."""
        for source in batch.columns if self.labels_wait and not self.dialect.text_labels else ():
            if not isinstance(source, CodedColumn):
                continue
            values = [value for value in source.coded.values or () if value and not value.isalnum()]
            if fractions := [value for value in values if (spelling.measurement(value) or 0) % 1]:
                row = source.coded.equals(fractions[0]).argmax()
                problem = f"the fractional value {fractions[0]}"
                error = RowError(source.name, problem, row, spelling.FRACTION_REMEDY)
                if len(fractions) > _MANY_FRACTIONS:
                    raise error
                clues.note(Topic.FRACTION, fault=error)


def _unless_blank(value: Any) -> Any:
    return None if isinstance(value, str) and not value.strip() else value


def _is_filled(source: Column) -> bool:
    return any(value is not None for value in source.tolist())


def _named(argument: str, data: Any) -> Column:
    if isinstance(data, Kept):
        return column(argument, data.data).take(data.rows)
    if isinstance(data, CodedColumn):
        return CodedColumn(data.coded._replace(name=argument))
    return column(argument, data)


def _respelled(source: Column, spell: Callable[[Any], Any]) -> Column:
    """Labels, or sets of them, with `spell` applied to each distinct one."""
    if isinstance(source, SetColumn):
        if source.sets.ordered:  # what is left of lists is for the accumulator to refuse
            return source
        with renumbered(rows_of(source.sets.offsets)):
            items = _respelled(source.sets.items, spell)
        return SetColumn(source.name, source.sets._replace(items=items))
    if source.width is not None:
        return source
    coded = source.labels()
    if coded.values is None and spell(1) == 1:  # numbers that stay numbers
        return CodedColumn(coded)
    if coded.values is None:
        distinct, codes = np.unique(coded.codes, return_inverse=True)
        coded = coded._replace(codes=codes, values=coded.at(distinct).tolist())
    values = [None if value is None else spell(value) for value in coded.values or ()]
    return CodedColumn(Coded.of(source.name, coded.codes, values, coded.absent))
