"""A piece of a file to a batch."""

import codecs
import contextlib
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streammetrics.accumulators.kind import Kind
from streammetrics.errors import RowError, show
from streammetrics.files import cells, spelling
from streammetrics.inputs.batch import Batch, choice, same_length
from streammetrics.inputs.column import ArrayColumn, CodedColumn, Column
from streammetrics.inputs.containers import column
from streammetrics.inputs.selection import Selection

_MANY_FRACTIONS = 10_000  # distinct ones in a piece, which no labels are


@dataclass(frozen=True)
class Dialect:
    """How a file spells things. The fields are the options of `evaluate`."""

    encoding: str = "utf-8"
    decimal: str | None = None
    time_format: str | None = None
    text_labels: bool = False
    ignore_case: bool = False

    def __post_init__(self) -> None:
        choice("decimal", self.decimal, (None, ".", ","))
        try:
            with contextlib.suppress(ValueError):
                time.strptime("", self.time_format or "")
        except re.error:
            raise ValueError(f"The time format {self.time_format} has a directive twice.") from None
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise ValueError(f"{show(self.encoding)} is no known text encoding.") from None


class Reading:
    """Turns columns into a batch for `model`.

    Where `labels_wait` or `groups_wait`, those stay text until all files are read, since a later
    row could still show that they are no numbers.
    """

    def __init__(
        self,
        selection: Selection,
        time: str | None,
        dialect: Dialect,
        model: Kind,
        labels_wait: bool = False,
        groups_wait: bool = False,
        trims: bool = True,
    ) -> None:
        self.selection, self.time, self.dialect = selection, time, dialect
        self.labels_wait, self.groups_wait = labels_wait, groups_wait
        self._trims = trims
        known = [*model.labels, *model._options().values()] if dialect.ignore_case else []
        self._label = self._speller(model._label_type(), labels_wait, known)
        self._key = self._speller(model._groups.spelling, groups_wait, [])

    def names(self) -> list[str]:
        names = self.selection.names()
        return names if self.time in (None, *names) else [*names, str(self.time)]

    def name_of(self, argument: str) -> str:
        """The column or columns behind an argument."""
        selection = self.selection
        others = {"sample_weight": selection.weight, "group": selection.group, "time": self.time}
        return ", ".join(
            map(show, selection.arguments.get(argument) or [others.get(argument, argument)])
        )

    def _speller(
        self, kind: type | None, waits: bool, known: Iterable[Any]
    ) -> Callable[[Any], Any]:
        folded = {text.lower(): text for text in known if isinstance(text, str)}

        def spell(value: Any) -> Any:
            if not (isinstance(value, str) or waits or kind is str or self.dialect.text_labels):
                return value
            text: Any = spelling.as_text(value)
            text = spelling.trimmed(text) if self._trims else text
            if text is not None and self.dialect.ignore_case:
                text = folded.get(text.lower(), text.lower())
            return text if text is None or kind in (None, str) else spelling.literal(text)

        return spell

    def batch(self, columns: dict[str, Any], delimiter: str | None = None) -> Batch:
        def numbers(argument: str, name: str) -> Column:
            return cells.numbers(_named(argument, columns[name]), delimiter, self.dialect.decimal)

        arguments: list[Column] = []
        for argument, names in self.selection.arguments.items():
            if len(names) > 1:
                vectors = [numbers(argument, name).numbers() for name in names]
                arguments.append(ArrayColumn(argument, np.stack(vectors, axis=1)))
            elif argument == "y_score":
                arguments.append(numbers(argument, names[0]))
            else:
                arguments.append(self.labels(argument, columns[names[0]]))
        batch, (_, weight, group) = Batch(tuple(arguments)), self.selection
        if weight is not None:
            batch = batch._replace(weights=numbers("sample_weight", weight))
        if group is not None:
            keys = cells.respelled(_named("group", columns[group]), self._key)
            batch = batch._replace(group=keys)
        if self.time is not None:
            stamps = cells.instants(_named("time", columns[self.time]), self.dialect.time_format)
            batch = batch._replace(times=stamps)
        same_length(batch.given())
        return batch

    def labels(self, argument: str, data: Any) -> Column:
        return cells.respelled(_named(argument, data), self._label)

    def first_fraction(self, batch: Batch) -> RowError | None:
        """The first waiting label that is a fractional number. Raises it if there are many."""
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
                return error
        return None


def _named(argument: str, data: Any) -> Column:
    if isinstance(data, CodedColumn):
        return CodedColumn(data.coded._replace(name=argument))
    return column(argument, data)
