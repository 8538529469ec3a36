"""A true label, and a score for the positive class or for each class."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from streammetrics.accumulators.shortcuts import no_column
from streammetrics.accumulators.single import LabelKind
from streammetrics.advice import LABELS, MULTILABEL, Advice, advise, option
from streammetrics.arrays import Array, Label, sum_by
from streammetrics.core.counts import Counts
from streammetrics.core.examples import Examples, cell_key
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
from streammetrics.core.mistakes import confused
from streammetrics.core.recorder import counts_of, keep_width
from streammetrics.errors import RowError, renumbered, show
from streammetrics.inputs.batch import Batch, Numbers, Part, Rounding
from streammetrics.inputs.column import Column, as_held, reaching
from streammetrics.inputs.indicators import ROUNDING
from streammetrics.inputs.labels import INT64, TRUTH_FIRST, Coded
from streammetrics.inputs.lists import SetColumn
from streammetrics.inputs.named_columns import classes_of, is_of_negatives, subject, unnamed
from streammetrics.inputs.thresholds import Thresholds
from streammetrics.inputs.vocabulary import listed
from streammetrics.kernels import losses
from streammetrics.kernels.argmax import argmax
from streammetrics.kernels.bins import Bins
from streammetrics.kernels.keys import distinct
from streammetrics.kernels.losses import CALIBRATION_BINS, MAX_RANK
from streammetrics.kernels.table import Cells, Store
from streammetrics.metrics.scores import BRIER_SUM, LOSS_SUM, is_matrix, side_labels
from streammetrics.metrics.thresholding import bfloat16
from streammetrics.state import State

MAX_COLUMNS, _MAX_CURVES = 1_000_000, 100_000
_CELLS = np.indices((2, CALIBRATION_BINS, 2), np.int32).reshape(3, -1)  # prediction, bin and side
_FINITE = float(np.finfo(np.float64).max)
_CHUNK_ROWS = 1 << 20
_SCRATCH_UP_TO = 32  # columns; wider histograms are too large to hold once more per thread
_POS_LABEL = Advice("pos_label", "--pos-label")
_FOR_CONFIDENCES = Advice("", " The confidence of a predicted label goes to --pred-score.")
_NAME_THE_CLASS = advise("Set {} to the class that the scores are for.", _POS_LABEL)


@dataclass(frozen=True, eq=False)
class ScoreKind(Kind):
    """Exact sums for losses and ranks, and a histogram per column, "bins0" and on, for curves."""

    inputs: ClassVar[tuple[Input, ...]] = (
        Input("y_true", Role.TRUTH, Values.LABELS),
        Input("y_score", Role.PREDICTION, Values.SCORES),
    )
    tables: ClassVar[dict[str, tuple[Axis, ...]]] = {
        # The truth and the winning column. With one column of scores, 1 predicts the positive.
        "counts": ("label", range(MAX_COLUMNS)),
        "calibration": (range(CALIBRATION_BINS), range(2)),  # whether positive, or correct
        "sums": (range(BRIER_SUM + 1),),  # of the scores in each of those bins, then of two losses
        "ranks": (range(MAX_RANK + 1),),  # of the true class in a matrix
        "unfit": (),  # probabilities that do not add up to 1, or logits that do
    }

    has_predicted_labels: ClassVar[bool] = False  # whether they come beside the scores

    pos_label: Label = 1
    logits: bool = False
    max_bins: int = 16384
    ignore_index: Label | None = None
    threshold: float | None = None
    has_pos_label: bool = field(default=True, kw_only=True)  # or else it is 1 only by default

    def notes(self) -> State:
        is_implied = self.has_pos_label == (self.pos_label != 1)
        return super().notes() | ({} if is_implied else {"has_pos_label": self.has_pos_label})

    def with_notes(self, state: State) -> Self:
        is_named = bool(state.get("has_pos_label", self.pos_label != 1))
        return replace(super().with_notes(state), has_pos_label=is_named)

    @functools.cached_property
    def offers(self) -> frozenset[Feature]:
        return frozenset(
            {Feature.CLASSES, Feature.NEGATIVES, Feature.MATRIX, Feature.RANKS}
            | self.score_features()
        )

    def score_features(self) -> set[Feature]:
        return {Feature.LOSSES, Feature.CURVES} if self.max_bins else {Feature.LOSSES}

    def why_lacking(self, counts: Counts[Kind], needs_positive: bool) -> str:
        """Say why these counts have no losses or, with `needs_positive`, no curves, if so."""
        return ""

    def named_labels(self) -> list[Label]:
        return [self.pos_label]

    def axes(self, table: str) -> tuple[Axis, ...]:
        return (range(64), INT64) if table.startswith("bins") else super().axes(table)

    def new_store(self, counts: Counts[Kind], table: str) -> Store:
        if table.startswith("bins"):
            return Bins(self.max_bins, self.bins_hold_logits(counts))
        return super().new_store(counts, table)

    def bins_hold_logits(self, counts: Counts[Kind]) -> bool:
        """A lone logit ranks as it is; those of a matrix only after softmax."""
        return self.logits and counts.width == 1

    def _positive(self) -> Advice:
        label = show(self.pos_label)
        return Advice(f"pos_label={label}", f"the positive label {label}")

    def negatives(self, counts: Counts[Kind]) -> list[Label]:
        return [label for label in counts.classes() if label != self.pos_label]

    def as_labels(
        self,
        counts: Counts[Kind],
        names: list[Label],
        decided: Callable[[Counts[Kind]], Cells],
        declared: bool,
        wanted: Sequence[str],
    ) -> Counts[LabelKind]:
        """The cells that `decided` makes of each `wanted` layer, whose codes are places in `names`.

        With `declared`, they keep the scores' declared labels and ignored class.
        """
        ignored = self.ignore_index if declared and is_matrix(counts) else None
        options = self.labels if declared else None, self.missing, ignored
        kind = LabelKind(*options, slicing=self.slicing)
        tables = counts.in_layers(
            lambda x: {"counts": decided(x), "skipped": x.cells("skipped")}, wanted
        )
        labels, groups = listed("labels", names), counts.groups.contents("groups")
        return counts_of(kind, Export(labels, groups, None, tables, kind.label_axes).trimmed())

    def decisions(self, counts: Counts[Kind], wanted: Sequence[str] = ("",)) -> Counts[Kind]:
        """Scores predict their likeliest class, or the positive one if they reach the threshold."""

        def decided(layer: Counts[Kind]) -> Cells:
            groups, true, above = (cells := layer.cells("counts")).coords
            if is_matrix(counts):
                return cells
            is_positive = true == counts.labels.find([self.pos_label])[0]
            return cells.at(groups, is_positive.astype(np.int32), above)

        classes = counts.classes() if is_matrix(counts) else side_labels(counts)
        return self.as_labels(counts, classes, decided, True, wanted)

    def shape(self, counts: Counts[Kind], of: Input, column: Column) -> Column:
        column = column.as_matrix()
        if of.role is Role.TRUTH and (column.width or isinstance(column, SetColumn)):
            order = str(TRUTH_FIRST) * column.is_float()
            raise ValueError(
                f"y_true has several values per row.{order} For indicators or sets, pass "
                f"{MULTILABEL}; for masks and padded sequences, flatten=True or the class_axis "
                "of their scores. If it is one-hot, pass its argmax(axis=1)."
            )
        if of.role is Role.PREDICTION and column.title:
            self._require_title(column.title, self.labels or ())
        if of.role is Role.PREDICTION and column.width is not None:
            if self.labels is not None and column.width != len(self.labels):
                raise ValueError(
                    f"y_score has {column.width} columns for {len(self.labels)} labels. Give one "
                    "column per label, in that order."
                )
            if column.width > (most := _MAX_CURVES if self.max_bins else MAX_COLUMNS):
                remedy = "With max_bins=0 it may have a million." * bool(self.max_bins)
                raise ValueError(
                    f"y_score has more than {most:,} columns. Is it transposed? {remedy}".strip()
                )
        return column

    def align(self, counts: Counts[Kind], columns: Sequence[Column]) -> Sequence[Column]:
        true, title = columns[0], columns[1].title
        if title and self.has_pos_label and isinstance(self.pos_label, str) and subject(title):
            # The truth is read twice only until the other class is known.
            self._require_title(title, self.negatives(counts) or _texts_in(true.labels()))
        return columns

    def _require_title(self, title: str, classes: Iterable[Label]) -> None:
        """Refuse one column that is named after another class than the positive one."""
        if self.has_pos_label:  # which overrules a number, since score_0 may be a model's name
            words = [x for x in (*classes, self.pos_label) if isinstance(x, str)]
            (named,) = classes_of([title], words)
            is_other = named not in (None, self.pos_label) and not subject(title).isdecimal()
        else:
            is_other = is_of_negatives(title)
        if is_other:
            raise ValueError(
                f"The scores are named {show(title)}, and would be taken for those of the class "
                f"{self.pos_label}. {_NAME_THE_CLASS}"
                + " If the name misleads, rename the column."
                * self.has_pos_label
            )

    def chunk_rows(self, batch: Batch) -> int:
        if not self.max_bins:
            return super().chunk_rows(batch)
        width = batch.columns[1].width or 1
        return batch.size if width > _SCRATCH_UP_TO else max(1 << 17, _CHUNK_ROWS // width)

    def ignored(self, truth: Part) -> Array | None:
        is_set = self.ignore_index is not None and isinstance(truth, Coded)
        return truth.equals(self.ignore_index) if is_set else None  # type: ignore[attr-defined]

    def cleared(self, batch: Batch) -> tuple[Batch, Array] | None:
        ignored = None if self.ignore_index is None else self.ignored(batch.columns[0].labels())
        if ignored is None or not ignored.any():
            return None
        return batch.take(kept := np.flatnonzero(~ignored)), kept

    def read(self, of: Input, column: Column) -> Part:
        if of.role is Role.TRUTH:
            return column.labels()
        scores = Numbers.of(column)
        if self.logits:
            scores.require(-_FINITE, _FINITE, "Logits must be finite.")
        elif scores.low < 0 or scores.high > 1:
            remedy = (
                "Scores are probabilities. Divide percentages by 100; for logits, pass "
                f"{option('logits', True)}."
            )
            scores.require(-ROUNDING, 1 + ROUNDING, remedy)
            return scores._replace(values=scores.values.clip(0, 1))
        return scores

    def takes_labels(self, counts: Counts[Kind], labels: list[Label]) -> bool:
        return counts.labels.holds(labels[0])

    def takes_scores(self, counts: Counts[Kind], values: tuple[Any, ...]) -> bool:
        if type(scores := values[1]) is float:
            is_valid = 0.0 <= scores <= 1.0 or (self.logits and abs(scores) <= _FINITE)
            return is_valid and counts.width == 1
        low, high = (-_FINITE, _FINITE) if self.logits else (0.0, 1.0)
        return counts.width == len(scores) and all(low <= score <= high for score in scores)

    def check(self, counts: Counts[Kind]) -> None:
        if counts.width == 1 and len(others := self.negatives(counts)) > 1:
            raise ValueError(
                f"One column of scores needs {self._positive()} and one other label, "
                f"not {show(others)}. Set {_POS_LABEL}, or give a column of scores per class."
                f"{_FOR_CONFIDENCES}"
            )
        if counts.width == 1 and not all(map(self._may_be_negative, others)):
            raise ValueError(f"The labels are {show(counts.classes())}. {_NAME_THE_CLASS}")

    def _may_be_negative(self, label: Label) -> bool:
        """Only beside 0, False or -1 does it go without saying that 1 is positive."""
        return self.has_pos_label or label in (0, -1, "0", "-1")

    def cells(self, rows: Rows) -> Additions:
        true, scores = rows.parts[0], rows.parts[1].values
        self.note_form(rows.into, rows.parts[1])
        return (self._of_vector if scores.ndim == 1 else self._of_matrix)(rows, true, scores)

    def mistakes(self, rows: Rows) -> Mistakes:
        true, scores = rows.parts
        if scores.values.ndim == 2:
            return confused(true, Coded(scores.name, argmax(scores.values), self.declared_labels))
        # The other class is left unnamed, since no row may have shown its name yet.
        is_wrong = true.equals(self.pos_label) != self.predicts(scores.values, scores.rounded)
        true = true.take(wrong := np.flatnonzero(is_wrong))
        return Mistakes(wrong, [true, true._replace(absent=np.ones(len(wrong), bool))])

    def examples(self, counts: Counts[Kind]) -> Examples | None:
        if (kept := counts.kept_examples()) is None or counts.width != 1:
            return kept
        negative, positive = map(cell_key, side_labels(counts))
        return kept.moved(lambda key, x: (key, (x[0], negative if x[0] == positive else positive)))

    def _of_matrix(self, rows: Rows, true: Coded, scores: Array) -> Additions:
        if self.threshold is not None:
            raise ValueError(
                "A threshold needs one column of scores, that of pos_label. With a column for each "
                "class, the highest wins."
            )
        classes = self.labels or range(scores.shape[1])
        # Programs pass the former default, 1, whatever their classes are.
        if self.pos_label not in (1, "1") and (len(classes) > 2 or self.pos_label not in classes):
            raise ValueError(
                f"The columns of scores stand for {show(list(classes[:20]))}, and "
                f"{self._positive()} is not one of two. Leave out {_POS_LABEL}, or name two "
                f"columns with {LABELS}. For one of many, ask for roc-auc:{self.pos_label}."
            )
        codes, slots = self.true_columns(rows, true, scores.shape[1]), rows.slots()
        by_row = losses.row_losses(scores, codes, self.logits)
        found = rows.at(slots, by_row.bin, (by_row.winner == codes).astype(np.int32))
        yield "counts", found.at(slots, codes, by_row.winner)
        yield "ranks", found.at(slots, by_row.rank)
        if by_row.is_unfit.any():
            yield "unfit", found.at(slots).take(by_row.is_unfit)
        sums = (found.amounts * values for values in (by_row.confidence, by_row.loss, by_row.brier))
        yield from calibration(found, *sums)
        if self.max_bins:
            probabilities = losses.ranking_softmax(scores) if self.logits else scores
            for column in range(scores.shape[1]):
                yield self.binned(rows, column, slots, probabilities[:, column], codes == column)

    def true_columns(self, rows: Rows, true: Coded, width: int) -> Array:
        """The column of each true label. Here a label's code is its column."""
        if self.labels is None:
            rows.codes(listed("y_score", range(width)))
        remedy = no_column(width)
        try:
            codes = rows.codes(true)
        except RowError as error:
            error.remedy = remedy if self.labels is None else error.remedy
            classes, names = list(self.labels or range(width)), rows.into.fields
            if any(classes_of(names, {*_texts_in(true)} - {*classes})):
                error.remedy = (
                    f"The columns {show(list(names))} were taken for the classes {show(classes)}. "
                    f"List the classes as the truth spells them, with {LABELS}."
                )
            raise
        if len(rows.into.labels) > width:
            row = int((strays := codes >= width).argmax())
            raise RowError("y_true", f"the label {show(_label_at(true, row))}", strays, remedy)
        return codes

    def _sides(self, rows: Rows, true: Coded) -> tuple[Array, Array]:
        """Which rows are positive, and the codes of the negative and the positive label."""
        self.check(rows.into)
        positive = true.equals(self.pos_label)
        firsts = np.array([positive.argmin(), positive.argmax()])
        if not positive[firsts[0]]:
            negative = (self.negatives(rows.into) or [_label_at(true, firsts[0])])[0]
            strays = ~(positive | true.equals(negative))
            if isinstance(negative, str) != isinstance(self.pos_label, str):
                strays = ~positive
            if not self._may_be_negative(negative):
                remedy = f"1 is positive by default only beside 0 or -1. {_NAME_THE_CLASS}"
                remedy += str(_FOR_CONFIDENCES)
                raise RowError(
                    "y_true", f"the label {show(negative)}", true.equals(negative), remedy
                )
            if strays[row := int(strays.argmax())]:
                raise RowError(
                    "y_true",
                    f"the label {show(_label_at(true, row))}",
                    strays,
                    f"One column of scores needs {self._positive()} and one other "
                    f"label of its type. Set {_POS_LABEL}, or give a column of scores per class."
                    f"{_FOR_CONFIDENCES}",
                )
        with renumbered(firsts):
            return positive, rows.codes(true.take(firsts))

    def _of_vector(self, rows: Rows, true: Coded, scores: Array) -> Additions:
        positive, label_codes = self._sides(rows, true)
        found, sums = self.summed(rows, scores, positive, rows.parts[1].rounded)
        groups, bins, sides, above = found.coords
        yield "counts", found.at(groups, label_codes[sides], above)
        yield from calibration(found.at(groups, bins, sides), *sums)
        if self.max_bins:
            yield self.binned(rows, 0, rows.slots(), scores, positive)

    @property
    def cuts(self) -> float | Thresholds | None:
        """The threshold or, if the labels have their own, one for each column."""
        return self.threshold

    def predicts(self, scores: Array, rounded: Rounding = float) -> Array:
        """Which scores predict the positive class: those that reach the threshold, or pass 0.5.

        A narrow float reaches the threshold as its own type holds it, which `rounded` gives.
        """
        if (cuts := self.cuts) is None:
            return scores > (0 if self.logits else 0.5)
        lowest = np.minimum(cuts, as_held(rounded, cuts))
        with np.errstate(over="ignore"):  # float32's 0.7 reaches 0.7, also once it is widened
            return np.asarray((scores >= lowest) | (scores == np.array(cuts, np.float32)))

    def widened(self, of: Input, column: Column) -> Column:
        column = super().widened(of, column)
        if of.role is Role.TRUTH or self.cuts is None:
            return column
        matrix = unnamed(column).as_matrix()
        has_16_bits = matrix.is_float() and abs(matrix.rounded(0.7) - 0.7) > 1e-6
        return reaching(matrix, self.cuts) if has_16_bits else column

    def note_form(self, counts: Counts[Kind], scores: Numbers) -> None:
        """Within a commit: keep what the scores' values alone would not tell a later reader."""
        keep_width(counts, 1 if scores.values.ndim == 1 else scores.values.shape[1], "y_score")
        counts.has_bfloat16 = counts.has_bfloat16 or scores.rounded(0.7) == bfloat16(0.7)

    def summed(
        self, rows: Rows, scores: Array, positive: Array, rounded: Rounding
    ) -> tuple[Cells, Array]:
        """Scores of two classes by group, calibration bin, side and prediction.

        With those cells come the sums of their probabilities, log losses and Brier scores.
        """
        probabilities, slots = losses.sigmoid(scores) if self.logits else scores, rows.slots()
        codes = losses.calibration_cells(probabilities, positive)
        if self.threshold is not None:
            codes += self.predicts(scores, rounded) * np.uint8(2 * CALIBRATION_BINS)
        per_group = (2 if self.threshold is None else 4) * CALIBRATION_BINS
        if rows.group is None:
            cells: Array = np.arange(per_group)
            groups = np.full(len(cells), slots[0])
        elif (n_slots := len(rows.into.groups) + 1) * per_group <= rows.size:
            codes = slots * np.int32(per_group) + codes
            groups, cells = np.indices((n_slots, per_group), np.int32).reshape(2, -1)
        else:
            codes, (groups, cells) = distinct((slots, codes))
        amounts = rows.weights
        if amounts is None and rows.counts is not None:
            amounts = rows.counts.astype(np.float64)
        sums = losses.sum_binary(codes, len(cells), probabilities, positive, amounts)
        if self.logits:
            lost, extra = losses.beyond_sigmoid(scores, positive)
            np.add.at(
                sums[:, losses.LOSS], codes[lost], extra * (1 if amounts is None else amounts[lost])
            )
        n_rows = sums[:, losses.ROWS].astype(np.int64)
        n_rows = n_rows if rows.counts is None else sum_by(codes, rows.counts, len(cells))

        used = slice(None) if n_rows.all() else n_rows > 0
        sums, (above, bins, sides) = sums[used].T, _CELLS.take(cells[used], 1)
        if self.threshold is None:  # the bins tell, without another pass
            above = (bins >= CALIBRATION_BINS // 2).astype(np.int32)
        weights = None if rows.weights is None else sums[losses.WEIGHT]
        found = Cells((groups[used], bins, sides, above), n_rows[used], weights)
        return found, sums[[losses.PROBABILITY, losses.LOSS, losses.BRIER]]

    def binned(
        self, rows: Rows, column: int, slots: Array, scores: Array, positive: Array
    ) -> tuple[str, Cells]:
        bins = rows.into.store(name := f"bins{column}")
        assert isinstance(bins, Bins)
        return name, bins.binned(slots, scores, positive, rows.weights, rows.counts)


def _texts_in(true: Coded) -> list[str]:
    return [label for label in true.values or () if isinstance(label, str)]


def _label_at(true: Coded, row: int) -> Label:
    label: Label = true.take(slice(row, row + 1)).tolist()[0]
    return label


def calibration(found: Cells, *sums: Array) -> Iterator[tuple[str, Cells]]:
    groups, bins, _ = found.coords
    yield "calibration", found
    places = bins, np.full(len(bins), LOSS_SUM), np.full(len(bins), BRIER_SUM)
    for place, amounts in zip(places, sums, strict=True):
        yield "sums", Cells((groups, place), found.rows, amounts)
