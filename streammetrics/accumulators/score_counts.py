"""What a batch of scores adds to the tables.

counts       (group, true label, winning column); a lone column "wins" with 1 above 0.5
calibration  (group, bin, whether positive or correct)
sums         (group, slot): the scores in each calibration bin, then log loss, then Brier score
ranks        (group, rank of the true class), for matrices
bins0...     one histogram per column
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import numpy as np

from streammetrics.accumulators.base import Additions
from streammetrics.accumulators.export import LabelAxes
from streammetrics.accumulators.kind import Rows
from streammetrics.accumulators.queued import Event, Queued
from streammetrics.arrays import Array, Label
from streammetrics.counting import losses
from streammetrics.counting.bins import Bins
from streammetrics.counting.keys import KeyIndex
from streammetrics.counting.losses import CALIBRATION_BINS
from streammetrics.counting.table import Cells, Store
from streammetrics.errors import RowError, renumbered, show
from streammetrics.inputs.batch import Batch, Numbers, Part
from streammetrics.inputs.column import Column
from streammetrics.inputs.labels import Coded, one
from streammetrics.inputs.vocabulary import listed
from streammetrics.state import State

LOSS_SLOT, BRIER_SLOT = CALIBRATION_BINS, CALIBRATION_BINS + 1
MAX_COLUMNS = 100_000
_FINITE = float(np.finfo(np.float64).max)
_ROUNDING = 1e-4  # how far a sum of narrow floats may take a probability past 0 or 1
_PIECE_ROWS = 1 << 20
_SCRATCH_UP_TO = 32  # columns; wider histograms are too large to hold once more per thread


class ScoreCounts(Queued):
    _inputs = ("y_true", "y_score")
    _label_axes: ClassVar[LabelAxes] = {"counts": (1,)}

    def __init__(
        self,
        labels: Iterable[Label] | None = None,
        *,
        pos_label: Label = 1,
        logits: bool = False,
        max_bins: int = 16384,
        missing: str = "raise",
    ) -> None:
        if not isinstance(max_bins, int | np.integer) or max_bins < 2:
            raise ValueError(
                f"max_bins must be a whole number of at least 2, not {show(max_bins)}."
            )
        self._positive = one(pos_label, "pos_label")
        self._logits, self._max_bins = bool(logits), int(max_bins)
        super().__init__(labels, missing)

    def _options(self) -> State:
        own = {"pos_label": self._positive, "logits": self._logits, "max_bins": self._max_bins}
        return {**super()._options(), **own}

    def _new_store(self, name: str, ndim: int) -> Store:
        return self._new_bins() if name.startswith("bins") else super()._new_store(name, ndim)

    def _new_bins(self) -> Bins:
        return Bins(self._max_bins, self._logits and self._width == 1)

    def _shaped(self, batch: Batch) -> Batch:
        true, scores = (column.as_matrix() for column in batch.columns)
        declared = self._labels.as_declared()
        if declared and scores.width not in (None, len(declared)):
            raise ValueError(
                f"y_score has {scores.width} columns for {len(declared)} labels. Give one column "
                "per label, in that order."
            )
        if (scores.width or 0) > MAX_COLUMNS:
            raise ValueError(f"y_score has more than {MAX_COLUMNS:,} columns. Is it transposed?")
        return batch._replace(columns=(true, scores))

    def _event(self, true: Any, score: Any) -> Event | None:
        if not isinstance(score, float | np.float32):
            return None
        usual = math.isfinite(score) if self._logits else 0 <= score <= 1
        return ((true, float(score)), (true,)) if usual else None

    def _piece_rows(self, batch: Batch) -> int:
        width = batch.columns[1].width or 1
        return batch.size if width > _SCRATCH_UP_TO else max(1 << 17, _PIECE_ROWS // width)

    def _read(self, columns: tuple[Column, ...]) -> list[Any]:
        return [columns[0].labels(), self._scores(columns[1])]

    def _scores(self, column: Column) -> Numbers:
        scores = Numbers.of(column)
        if self._logits:
            scores.require(-_FINITE, _FINITE, "Logits must be finite.")
        elif scores.low < 0 or scores.high > 1:
            remedy = (
                "Scores are probabilities. Divide percentages by 100; for logits, pass logits=True."
            )
            scores.require(-_ROUNDING, 1 + _ROUNDING, remedy)
            return scores._replace(values=scores.values.clip(0, 1))
        return scores

    def _vet(self, place: int, column: Column) -> Part:
        return self._scores(column.as_matrix()) if place else super()._vet(place, column)

    def _label_type(self) -> type:
        return self._labels.spelling or type(self._positive)

    def _count(self, parts: list[Any], rows: Rows) -> Additions:
        true, scores = parts[0], parts[1].values
        self._keep_width(1 if scores.ndim == 1 else scores.shape[1], "y_score")
        if scores.ndim == 1:
            return self._count_binary(true, scores, rows)
        codes, slots = self._true_columns(true, scores.shape[1]), rows.slots(len(scores))
        probabilities = losses.softmax(scores) if self._logits else scores
        histograms = (  # lazy, so that only one column at a time is held twice
            self._binned(column, slots, probabilities[:, column], codes == column, rows.weights)
            for column in range(scores.shape[1])
        )
        judged = losses.judge(probabilities, codes, scores if self._logits else None)
        return itertools.chain(_matrix_sums(slots, codes, judged, rows.weights), histograms)

    def _binned(self, column: int, *rows: Any) -> tuple[str, Cells]:
        name = f"bins{column}"
        return name, (self._tables.get(name) or self._new_bins()).binned(*rows)

    def _true_columns(self, true: Coded, width: int) -> Array:
        """The column of each true label. Here a label's code is its column."""
        if not self._labels.declared:
            self._labels.encode(listed("y_score", range(width)))
        remedy = (
            f"The columns of y_score stand for 0 to {width - 1}; name others with labels=[...]."
        )
        try:
            codes = self._labels.encode(true)
        except RowError as error:
            error.remedy = error.remedy if self._labels.declared else remedy
            raise
        if len(self._labels) > width:
            row = int((codes >= width).argmax())
            raise RowError("y_true", f"the label {show(self._label_at(true, row))}", row, remedy)
        return codes

    @staticmethod
    def _label_at(true: Coded, row: int) -> Any:
        return true.take(slice(row, row + 1)).tolist()[0]

    def _negatives(self) -> list[Any]:
        return [label for label in self.labels if label != self._positive]

    def _check_labels(self) -> None:
        if self._width == 1 and len(others := self._negatives()) > 1:
            raise ValueError(
                f"One column of scores needs pos_label={show(self._positive)} and one other label, "
                f"not {show(others)}. Set pos_label, or give a column of scores per class."
            )

    def _sides(self, true: Coded) -> tuple[Array, Array]:
        """Which rows are positive, and the codes of the negative and the positive label."""
        self._check_labels()
        positive = true.equals(self._positive)
        firsts = np.array([positive.argmin(), positive.argmax()])
        if not positive[firsts[0]]:
            negative = (self._negatives() or [self._label_at(true, firsts[0])])[0]
            strays = ~(positive | true.equals(negative))
            if isinstance(negative, str) != isinstance(self._positive, str):
                strays = ~positive
            if strays[row := int(strays.argmax())]:
                raise RowError(
                    "y_true",
                    f"the label {show(self._label_at(true, row))}",
                    row,
                    f"One column of scores needs pos_label={show(self._positive)} and one other "
                    "label of its type. Set pos_label, or give a column of scores per class.",
                )
        with renumbered(firsts):
            return positive, self._labels.encode(true.take(firsts))

    def _count_binary(self, true: Coded, scores: Array, rows: Rows) -> Additions:
        positive, label_codes = self._sides(true)
        slots = rows.slots(len(scores))
        probabilities = losses.sigmoid(scores) if self._logits else scores
        codes = losses.calibration_cells(probabilities, positive)
        if rows.group is None:
            cells = np.arange(2 * CALIBRATION_BINS)
            groups = np.full(len(cells), slots[0])
        else:
            pairs = KeyIndex(2, np.int32)
            codes = pairs.intern(slots, codes)
            groups, cells = pairs.keys.T
        sums = losses.sum_binary(codes, len(cells), probabilities, positive, rows.weights)
        if self._logits:
            lost, extra = losses.beyond_sigmoid(scores, positive)
            np.add.at(
                sums[:, losses.LOSS],
                codes[lost],
                extra * (1 if rows.weights is None else rows.weights[lost]),
            )
        used = sums[:, losses.ROWS] > 0
        sums, groups, (bins, sides) = sums[used].T, groups[used], np.divmod(cells[used], 2)
        weights = None if rows.weights is None else sums[losses.WEIGHT]
        found = Cells((groups, bins, sides), sums[losses.ROWS].astype(np.int64), weights)
        above = (bins >= CALIBRATION_BINS // 2).astype(np.int32)
        return [
            ("counts", found.at(groups, label_codes[sides], above)),
            *_calibration(found, *sums[[losses.PROBABILITY, losses.LOSS, losses.BRIER]]),
            self._binned(0, slots, scores, positive, rows.weights),
        ]


def _calibration(found: Cells, *sums: Array) -> Iterator[tuple[str, Cells]]:
    groups, bins, _ = found.coords
    yield "calibration", found
    slots = bins, np.full(len(bins), LOSS_SLOT), np.full(len(bins), BRIER_SLOT)
    for slot, amounts in zip(slots, sums, strict=True):
        yield "sums", Cells((groups, slot), found.rows, amounts)


def _matrix_sums(
    slots: Array, true: Array, judged: losses.Judged, weights: Array | None
) -> Additions:
    found = Cells.of_rows((slots, judged.bin, (judged.winner == true).astype(np.int32)), weights)
    sums = (found.amounts * values for values in (judged.confidence, judged.loss, judged.brier))
    return [
        ("counts", found.at(slots, true, judged.winner)),
        ("ranks", found.at(slots, judged.rank)),
        *_calibration(found, *sums),
    ]
