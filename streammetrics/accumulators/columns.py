"""Kinds whose arguments are all labels, counted in one table with an axis for each."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from streammetrics.accumulators.base import Additions
from streammetrics.accumulators.kind import Kind, Rows
from streammetrics.arrays import Array, Label
from streammetrics.counting.table import Cells
from streammetrics.counting.tally import tally
from streammetrics.errors import RowError, renumbered, show
from streammetrics.inputs.batch import Batch
from streammetrics.inputs.column import CodedColumn, Column
from streammetrics.inputs.labels import Coded, one
from streammetrics.inputs.tensors import tally_on_device
from streammetrics.state import State

_TALLY_FROM = 1 << 10  # rows; fewer are added as they are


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
                    "with a column per class or, for indicators, use MultilabelAccumulator."
                )
            if pred.width != (self._labels.declared or pred.width or 1):
                raise ValueError(
                    f"{pred.name} has {pred.width} columns of scores, but there are "
                    f"{self._labels.declared or 'more'} labels. Give one column per label, in "
                    "that order."
                )
        if true.width is not None:
            true.labels()  # which explains that a matrix is none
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
        if rows.group is not None and rows.group.absent is not None:
            everything = Cells.of_rows(tuple(codes), rows.weights)
            return self._place(coded, everything, None, rows.group.absent)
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

    def _place(
        self,
        coded: list[Coded],
        cells: Cells,
        segment: Coded | None,
        ungrouped: Array | None = None,
    ) -> Additions:
        """Move cells from the codes of their columns to those of the vocabularies."""
        kept: Array | range = range(len(cells.rows))
        if (ignored := self._ignored([coded[0].at(cells.coords[0])])) is not None:
            (kept,) = (~ignored).nonzero()
            cells = cells.take(kept)
        axes = [part.at(axis) for part, axis in zip(coded, cells.coords, strict=True)]
        group = axes.pop() if len(axes) > len(self._inputs) else None
        if group is not None and ungrouped is not None:
            group = group._replace(absent=ungrouped[kept])
        with renumbered(kept):
            labels = [self._labels.encode(axis) for axis in axes]
            slots = Rows(self._groups, None, group, segment).slots(len(kept))
        return [("counts", cells.at(slots, *labels))]


def _tally_in_place(
    columns: list[Column], weights: Column | None
) -> tuple[list[Coded], Cells] | None:
    if len(columns[0]) < _TALLY_FROM:
        return None
    coded = [found for column in columns if (found := column.in_place()) is not None]
    if len(coded) < len(columns):
        return None
    amounts = None if weights is None else weights.numbers()
    cells = tally([part.codes for part in coded], amounts)
    return None if cells is None else (coded, cells)
