"""Any number of true labels per row, and a score for each label."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from streammetrics.accumulators.multilabel import SetKind
from streammetrics.accumulators.score_kind import ScoreKind, calibration
from streammetrics.advice import MULTILABEL
from streammetrics.arrays import Array, Label
from streammetrics.core.counts import Counts
from streammetrics.core.export import Export
from streammetrics.core.kind import (
    Additions,
    Axis,
    Feature,
    Input,
    Kind,
    Mistakes,
    Role,
    Rows,
    Values,
)
from streammetrics.core.recorder import counts_of
from streammetrics.inputs.batch import Batch, Part
from streammetrics.inputs.column import ArrayColumn, Column
from streammetrics.inputs.indicators import Indicators, LabelSets, read_indicators
from streammetrics.inputs.lists import SetColumn, errors_by_row, rows_of
from streammetrics.inputs.named_columns import unnamed
from streammetrics.inputs.thresholds import Thresholds, require_width
from streammetrics.state import State

_IGNORED = -1  # in a matrix of truths


@dataclass(frozen=True, eq=False)
class ScoreSetKind(ScoreKind):
    """Each label is a task of two classes. What the scores decide is counted as sets are."""

    inputs = (Input("y_true", Role.TRUTH, Values.SETS), ScoreKind.inputs[1])
    tables: ClassVar[dict[str, tuple[Axis, ...]]] = SetKind.tables | {
        name: ScoreKind.tables[name] for name in ("calibration", "sums")
    }

    thresholds: Thresholds = field(default=(), kw_only=True)  # one for each label, or none

    @functools.cached_property
    def of_decisions(self) -> SetKind:
        return SetKind(self.labels, self.missing)

    @functools.cached_property
    def offers(self) -> frozenset[Feature]:
        # Sets do not record which of a row's other labels were ignored.
        lacking = set() if self.ignore_index is None else {Feature.NEGATIVES}
        return frozenset(self.of_decisions.offers - lacking | self.score_features())

    def decisions(self, counts: Counts[Kind], wanted: Sequence[str] = ("",)) -> Counts[Kind]:
        sets = self.of_decisions
        sets = dataclasses.replace(sets, slicing=self.slicing) if self.slicing else sets
        names = *sets.tables, "skipped"
        tables = counts.in_layers(lambda layer: {n: layer.cells(n) for n in names}, wanted)
        labels, keys = counts.labels.contents("labels"), counts.groups.contents("groups")
        return counts_of(sets, Export(labels, keys, counts.width, tables, sets.label_axes))

    def options(self) -> State:
        own = {"threshold": [*self.thresholds]} if self.thresholds else {}
        return super().options() | {"multilabel": True} | own

    @property
    def cuts(self) -> float | Thresholds | None:
        return self.thresholds or self.threshold

    def named_labels(self) -> list[Label]:
        return []

    def bins_hold_logits(self, counts: Counts[Kind]) -> bool:
        return self.logits

    def takes_labels(self, counts: Counts[Kind], labels: list[Label]) -> bool:
        return all(map(counts.labels.holds, labels))

    def shape(self, counts: Counts[Kind], of: Input, column: Column) -> Column:
        if of.role is Role.TRUTH:
            column = column if self.ignore_index is None else column.as_matrix()
            return self.of_decisions.shape(counts, of, column)
        column = super().shape(counts, of, unnamed(column))  # these scores need no sum of 1
        if column.width is None and not np.isnan(column.numbers()).all():
            raise ValueError(f"With {MULTILABEL}, y_score needs a column for each label.")
        if self.thresholds:
            require_width(column.name, column.width, self.thresholds)
        return column

    def align(self, counts: Counts[Kind], columns: Sequence[Column]) -> Sequence[Column]:
        return columns if columns[1].width is None else self.of_decisions.align(counts, columns)

    def _ignored_in(self, truth: Column) -> Array | None:
        if self.ignore_index is None or isinstance(truth, SetColumn):
            return None
        return np.asarray(truth.numbers() == self.ignore_index)

    def cleared(self, batch: Batch) -> tuple[Batch, Array] | None:
        true, scores = batch.columns
        if (ignored := self._ignored_in(true)) is None or not ignored.any() or not scores.width:
            return None
        scores = self.widened(self.inputs[1], scores)
        scores = ArrayColumn(scores.name, np.where(ignored, 0, scores.numbers()))
        kept = np.flatnonzero(~ignored.all(axis=1))
        return batch._replace(columns=(true, scores)).take(kept), kept

    def read(self, of: Input, column: Column) -> Part:
        if of.role is Role.PREDICTION:
            return super().read(of, column)
        if (ignored := self._ignored_in(column)) is None:
            return read_indicators(column, None)
        flags = read_indicators(
            ArrayColumn(column.name, np.where(ignored, 0, column.numbers())), None
        )
        assert isinstance(flags, Indicators)
        return flags._replace(matrix=np.where(ignored, np.int8(_IGNORED), flags.matrix))

    def cells(self, rows: Rows) -> Additions:
        scores, rounded = rows.parts[1].values, rows.parts[1].rounded
        self.note_form(rows.into, rows.parts[1])
        decided, known = self._decided(rows)
        yield from self.of_decisions.cells(decided)
        width, positive = scores.shape[1], decided.parts[0].matrix

        bare, is_whole = rows._replace(parts=()), known.all()
        pairs = slice(None) if is_whole else known.ravel()
        each = bare.take(np.repeat(np.arange(rows.size, dtype=np.int32), width)[pairs])
        found, sums = self.summed(each, scores.ravel()[pairs], positive.ravel()[pairs], rounded)
        yield from calibration(found.at(*found.coords[:3]), *sums)
        slots = rows.slots()
        for column in range(width if self.max_bins else 0):
            mine = slice(None) if is_whole else np.flatnonzero(known[:, column])
            part = bare if isinstance(mine, slice) else bare.take(mine)
            yield self.binned(
                part, column, slots[mine], scores[mine, column], positive[mine, column]
            )

    def mistakes(self, rows: Rows) -> Mistakes:
        return self.of_decisions.mistakes(self._decided(rows)[0])

    def _decided(self, rows: Rows) -> tuple[Rows, Array]:
        """Return the rows as true and predicted indicators, and which of those are not ignored."""
        truth, scores = rows.parts
        width = scores.values.shape[1]
        marks = truth.matrix if isinstance(truth, Indicators) else self._marks(rows, truth, width)
        known = marks != _IGNORED
        predicted = self.predicts(scores.values, scores.rounded) & known
        sides = Indicators("y_true", marks > 0), Indicators("y_score", predicted)
        return rows._replace(parts=sides), known

    def _marks(self, rows: Rows, sets: LabelSets, width: int) -> Array:
        """Sets as a matrix."""
        with errors_by_row(sets.offsets):
            columns = sets.items.codes if sets.width else self.true_columns(rows, sets.items, width)
        marks = np.zeros((rows.size, width), bool)
        marks[rows_of(sets.offsets), columns] = True
        return marks
