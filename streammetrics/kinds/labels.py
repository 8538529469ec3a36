"""Kinds whose inputs are all labels, counted in one table with an axis for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from streammetrics.advice import (
    LABELS,
    USE_MULTILABEL,
)
from streammetrics.arrays import Array, Label
from streammetrics.core import layers
from streammetrics.core.counts import Counts
from streammetrics.core.export import Export
from streammetrics.core.kind import (
    Additions,
    Axis,
    Feature,
    Input,
    Kind,
    Role,
    Rows,
    Shortcut,
    Values,
)
from streammetrics.core.recorder import counts_of
from streammetrics.errors import RowError, renumbered
from streammetrics.inputs.batch import Part
from streammetrics.inputs.column import Column
from streammetrics.inputs.labels import Coded
from streammetrics.kernels.table import Cells, concatenate
from streammetrics.kernels.tally import tally
from streammetrics.kinds import shortcuts

_TRUTH = Input("y_true", Role.TRUTH, Values.LABELS)


@dataclass(frozen=True, eq=False)
class LabelKind(Kind):
    """A true and a predicted label. A prediction may be a row of scores, whose best one wins."""

    inputs: ClassVar[tuple[Input, ...]] = (_TRUTH, Input("y_pred", Role.PREDICTION, Values.LABELS))
    tables: ClassVar[dict[str, tuple[Axis, ...]]] = {
        "counts": ("label", "label"),
        # The last axis has a bit for each missing prediction, in whose place the truth stands.
        "unanswered": ("label", "label", range(1, 2)),
    }
    shortcuts: ClassVar[tuple[Shortcut, ...]] = shortcuts.IN_ORDER

    offers = frozenset({Feature.CLASSES, Feature.NEGATIVES, Feature.MATRIX})

    ignore_index: Label | None = None

    def named_labels(self) -> list[Label]:
        return [] if self.ignore_index is None else [self.ignore_index]

    def non_class(self) -> Label | None:
        return self.ignore_index

    def ignored(self, truth: Part) -> Array | None:
        assert isinstance(truth, Coded)
        return None if self.ignore_index is None else truth.equals(self.ignore_index)

    def takes_scores(self, counts: Counts[Any], values: tuple[Any, ...]) -> bool:
        return True

    def shape(self, counts: Counts[Any], of: Input, column: Column) -> Column:
        column = column.as_matrix()
        if column.width is None:
            return column
        if of.role is Role.TRUTH:
            column.labels()  # which refuses a matrix, and says what to do
        if not column.is_float():
            raise ValueError(
                f"{of.name} is a matrix of integers. Pass one label per row, float scores with a "
                f"column per class or, for indicators, {USE_MULTILABEL}. Beside one true "
                "label per row, give the argmax of each one-hot row."
            )
        if column.width != ((n_labels := len(self.labels or ())) or column.width or 1):
            raise ValueError(
                f"{of.name} has {column.width} columns of scores, but there are "
                f"{n_labels or 'more'} labels. Give one column per label, in that order."
            )
        return column

    def read(self, of: Input, column: Column) -> Coded:
        if column.width is None:
            return column.labels()
        return column.winners()._replace(values=self.declared_labels, n_scores=column.width)

    def cells(self, rows: Rows) -> Additions:
        is_text = any(isinstance(value, str) for value in (rows.parts[0].values or ())[:64])
        for part in rows.parts if is_text and self.labels is None else ():
            if part.n_scores:
                raise ValueError(
                    f"{part.name} holds scores, and y_true holds text. Say which label each "
                    f"column stands for, with {LABELS}."
                )
        if self.missing == "wrong" and (gaps := _gaps(rows)).any():
            return self._with_gaps(rows, gaps)
        return self._answered(rows)

    def _with_gaps(self, rows: Rows, gaps: Array) -> Additions:
        if len(whole := np.flatnonzero(gaps == 0)):
            with renumbered(whole):
                yield from self._answered(rows.take(whole))
        ignored = self.ignored(rows.parts[0])
        rest = np.flatnonzero(gaps if ignored is None else gaps * ~ignored)
        rows, gaps = rows.take(rest), gaps[rest]
        shortcuts.warn_of_strays(rows)
        with renumbered(rest):
            codes = [rows.codes(rows.parts[0])]
            for model, part in enumerate(rows.parts[1:]):
                codes.append(codes[0].copy())
                with renumbered(given := np.flatnonzero(~gaps >> model & 1)):
                    codes[-1][given] = rows.codes(part.take(given))
            yield "unanswered", rows.at(rows.slots(), *codes, gaps)

    def _answered(self, rows: Rows) -> Additions:
        group = [] if rows.group is None else [rows.group]
        codes = [part.codes for part in (*rows.parts, *group)]
        is_plain = rows.counts is None and all(key.absent is None for key in group)
        if (
            is_plain
            and rows.size >= shortcuts.TALLY_FROM
            and (summed := tally(codes, rows.weights))
        ):
            marks = rows.into.labels.mark(), rows.into.groups.mark()
            try:
                return shortcuts.placed(shortcuts.as_rows(rows, summed))
            except RowError:  # it numbers a cell, so the rows go one by one to find theirs
                rows.into.labels.restore(marks[0])
                rows.into.groups.restore(marks[1])
        return shortcuts.placed(rows)


def _gaps(rows: Rows) -> Array:
    """For each row, a bit for each prediction that is missing."""
    gaps = np.zeros(rows.size, np.int8)
    for model, part in enumerate(rows.parts[1:]):
        gaps |= 0 if part.absent is None else part.absent * np.int8(1 << model)
    return gaps


@dataclass(frozen=True, eq=False)
class PairKind(LabelKind):
    """A true label, and what each of two models predicted."""

    inputs = (_TRUTH, *(Input(f"y_pred_{model}", Role.PREDICTION, Values.LABELS) for model in "ab"))
    tables: ClassVar[dict[str, tuple[Axis, ...]]] = {
        "counts": ("label", "label", "label"),
        "unanswered": ("label", "label", "label", range(1, 4)),
    }
    offers = LabelKind.offers | {Feature.PAIR}

    def models(
        self, counts: Counts[Any], wanted: Sequence[str] = layers.ALL
    ) -> dict[str, Counts[Any]]:
        return {f"{model}/": self.side(counts, model, wanted) for model in "ab"}

    def side(
        self, pair: Counts[Any], models: str, wanted: Sequence[str] = layers.ALL
    ) -> Counts[LabelKind]:
        """Return the counts of the model "a" or "b", or with "ab" those of both together."""

        def tables(layer: Counts[Any]) -> dict[str, Cells]:
            cells = layer.answers()
            cells = concatenate(
                [cells.at(*cells.coords[:2], cells.coords[2 + "ab".index(m)]) for m in models]
            )
            lacking = cells.take(is_lacking := cells.coords[2] == len(pair.labels))
            slots, true, _ = lacking.coords
            return {
                "counts": cells.take(~is_lacking),
                "unanswered": lacking.at(slots, true, true, np.ones_like(true)),
                "skipped": layer.cells("skipped"),
            }

        kind = LabelKind(self.labels, **self.options(), slicing=self.slicing)
        labels, groups = pair.labels.contents("labels"), pair.groups.contents("groups")
        export = Export(labels, groups, None, pair.in_layers(tables, wanted), kind.label_axes)
        return counts_of(kind, export.trimmed())
