"""Kinds whose arguments are all labels, counted in one table with an axis for each."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from streammetrics.accumulators.base import Additions
from streammetrics.accumulators.kind import Kind, Rows
from streammetrics.arrays import Array, Label
from streammetrics.counting.table import Cells
from streammetrics.counting.tally import tally
from streammetrics.errors import RowError, renumbered, show
from streammetrics.inputs.batch import Batch
from streammetrics.inputs.column import CodedColumn, Column
from streammetrics.inputs.labels import Coded, one, plain
from streammetrics.inputs.tensors import tally_on_device
from streammetrics.state import State

_TALLY_FROM = 1 << 10  # rows; fewer are added as they are
_MAX_EVENTS = 1 << 16  # distinct events to remember
_FEW_EVENTS = 16
_HASHED_BY_VALUE = (str, int, float, np.generic, type(None))

Event = tuple[Any, ...]


class LabelColumns(Kind):
    def __init__(
        self,
        labels: Iterable[Label] | None = None,
        *,
        num_classes: int | None = None,
        ignore_index: Label | None = None,
        missing: str = "raise",
    ) -> None:
        if num_classes is not None:
            if labels is not None:
                raise ValueError("Give labels or num_classes, not both.")
            if isinstance(num_classes, bool) or not isinstance(num_classes, int | np.integer):
                raise ValueError(f"num_classes must be an integer, not {show(num_classes)}.")
            labels = range(num_classes)
        self._ignore = None if ignore_index is None else one(ignore_index, "ignore_index")
        super().__init__(labels, missing)
        if self._labels.declared and self._ignore is not None:
            self._labels.admit(self._ignore)  # it may be predicted

    def _options(self) -> State:
        return {**super()._options(), "ignore_index": self._ignore}

    def _clear(self) -> None:
        super()._clear()
        self._events: dict[Event, tuple[int, ...]] = {}  # those checked before, and their cells
        self._pending: dict[Event, int] = {}
        self._weighed: dict[Event, tuple[int, float]] = {}  # of those: rows with weights, and sum

    def _classes(self) -> Array:
        order = self._labels.order()
        if self._ignore is None:
            return order
        classes: Array = order[order != self._labels.find([self._ignore])[0]]
        return classes

    def _shaped(self, batch: Batch) -> Batch:
        true, *preds = (column.as_matrix() for column in batch.columns)
        for pred in preds:
            if pred.width is None or true.width is not None:
                continue
            if not pred.is_float():
                raise ValueError(
                    f"{pred.name} is a matrix of integers. Pass one label per row, float scores "
                    "with a column per class, or use MultilabelAccumulator."
                )
            if pred.width != (self._labels.declared or pred.width or 1):
                raise ValueError(
                    f"{pred.name} has {pred.width} columns of scores, but there are "
                    f"{self._labels.declared or 'more'} labels. Give one column per label, in "
                    "that order."
                )
        if true.width is not None:
            raise ValueError(
                f"y_true has {true.width} columns, and needs one label per row. Flatten it with "
                ".ravel(), or use MultilabelAccumulator."
            )
        return batch._replace(columns=(true, *preds))

    def _read(self, columns: tuple[Column, ...]) -> list[Any]:
        parts = [c.labels() if c.width is None else c.winners() for c in columns]
        return self._name_winners(columns, parts)

    def _name_winners(self, columns: tuple[Column, ...], parts: list[Coded]) -> list[Coded]:
        """Scores have a column for each declared label; without those, columns are 0, 1, 2..."""
        for place, column in enumerate(columns):
            if column.width is None:
                continue
            if self._labels.declared:
                parts[place] = parts[place]._replace(values=self._labels.as_declared())
            elif any(isinstance(value, str) for value in parts[0].values or ()):
                raise ValueError(
                    f"{column.name} holds scores, and y_true holds text. Say which label each "
                    "column stands for, with labels=[...]."
                )
        return parts

    def _vet(self, place: int, column: Column) -> Coded:
        column = column.as_matrix()
        if place and column.width is not None:
            coded = self._name_winners((column,), [column.winners()])[0]
        else:
            coded = column.labels()
        if place or self._ignore is None:
            super()._vet(place, CodedColumn(coded))
        else:
            absent = coded.equals(self._ignore) | (False if coded.absent is None else coded.absent)
            super()._vet(place, CodedColumn(coded._replace(absent=absent)))
        return coded

    def _label_type(self) -> type | None:
        return self._labels.spelling or (None if self._ignore is None else type(self._ignore))

    def _ignored(self, parts: list[Any]) -> Array | None:
        return None if self._ignore is None else parts[0].equals(self._ignore)

    def _count(self, parts: list[Any], rows: Rows) -> Additions:
        coded = parts if rows.group is None else [*parts, rows.group]
        codes = [part.codes for part in coded]
        if len(codes[0]) >= _TALLY_FROM and (cells := tally(codes, rows.weights)):
            marks = self._labels.mark(), self._groups.mark()
            try:
                return self._place(coded, cells, rows.segment)
            except RowError:  # it numbers a cell; the plain way below finds the row
                self._labels.restore(marks[0])
                self._groups.restore(marks[1])
        return self._place(coded, Cells.of_rows(tuple(codes), rows.weights), rows.segment)

    def _count_whole(self, batch: Batch) -> bool:
        columns = [*batch.columns] if batch.group is None else [*batch.columns, batch.group]
        found = tally_on_device(columns, batch.weights) or _tally_in_place(columns, batch.weights)
        if found is None:
            return False
        coded, cells = self._name_winners(batch.columns, found[0]), found[1]
        try:
            self._commit(lambda: self._place(coded, cells, batch.segment))
        except RowError:
            return False
        return True

    def _place(self, coded: list[Coded], cells: Cells, segment: Coded | None) -> Additions:
        """Move cells from the codes of their columns to those of the vocabularies."""
        kept: Array | range = range(len(cells.rows))
        if (ignored := self._ignored([coded[0].at(cells.coords[0])])) is not None:
            (kept,) = (~ignored).nonzero()
            cells = cells.take(kept)
        axes = [part.at(axis) for part, axis in zip(coded, cells.coords, strict=True)]
        group = axes.pop() if len(axes) > len(self._inputs) else None
        with renumbered(kept):
            labels = [self._labels.encode(axis) for axis in axes]
            slots = Rows(self._groups, None, group, segment).slots(len(kept))
        return [("counts", cells.at(slots, *labels))]

    def _tally_one(self, values: tuple[Any, ...], sample_weight: Any, group: Any) -> Self:
        """Count one event. The first of its sort goes the long way, which checks it."""
        given = values if group is None else (*values, group)
        if not all(isinstance(value, _HASHED_BY_VALUE) for value in given):
            return self._update_one(values, sample_weight, group)
        event = (*given, *map(type, given))  # 1 and True are one label, but not one spelling
        usual = sample_weight is None or (
            isinstance(sample_weight, float | int) and 0 <= sample_weight < 1e308
        )
        with self._lock:
            if usual and event in self._events:
                self._pending[event] = self._pending.get(event, 0) + 1
                if sample_weight is not None:
                    rows, total = self._weighed.get(event, (0, 0.0))
                    self._weighed[event] = rows + 1, total + sample_weight
                return self
            self._update_one(values, sample_weight, group)
            if usual:
                self._remember(event, values, group)
        return self

    def _remember(self, event: Event, values: tuple[Any, ...], group: Any) -> None:
        labels: list[Any] = [plain(value) for value in values]
        key = plain(group)
        if None in labels or labels[0] == self._ignore or (key is None and group is not None):
            return
        slot = 0 if key is None else int(self._groups.find([key])[0]) + 1
        if len(self._events) >= _MAX_EVENTS:
            self._settle()
            self._events.clear()
        self._events[event] = (slot, *self._labels.find(labels).tolist())

    def _settle(self) -> None:
        pending = self._pending
        if not pending:
            return
        table = self._tables["counts"]
        if len(pending) <= _FEW_EVENTS and not self._weighed:
            for event in [e for e, rows in pending.items() if table.add_one(self._events[e], rows)]:
                del pending[event]
        if pending:
            coords = np.array([self._events[event] for event in pending]).T
            rows = np.array(list(pending.values()))
            weights = None
            if self._weighed:
                weighed, sums = np.array([self._weighed.get(e, (0, 0.0)) for e in pending]).T
                weights = (rows - weighed) + sums
            table.add(Cells(tuple(coords), rows, weights))
            pending.clear()
            self._weighed.clear()


def _tally_in_place(
    columns: list[Column], weights: Column | None
) -> tuple[list[Coded], Cells] | None:
    if len(columns[0]) < _TALLY_FROM or any(column.integers() is None for column in columns):
        return None
    amounts = None if weights is None else weights.numbers()
    coded = [column.labels() for column in columns]
    cells = tally([part.codes for part in coded], amounts)
    return None if cells is None else (coded, cells)
