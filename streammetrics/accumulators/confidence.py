"""A predicted label with its confidence, which is what --pred-score counts."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar, TypeVarTuple

import numpy as np

from streammetrics.accumulators.base import BaseAccumulator, declared
from streammetrics.accumulators.score import ScoreAccumulator
from streammetrics.accumulators.score_kind import ScoreKind, calibration
from streammetrics.accumulators.single import LabelKind
from streammetrics.advice import option
from streammetrics.arrays import Array, Label
from streammetrics.core.counts import Counts
from streammetrics.core.examples import Examples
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
from streammetrics.errors import show
from streammetrics.inputs.batch import Batch, Numbers, Part
from streammetrics.inputs.column import Column
from streammetrics.inputs.indicators import ROUNDING
from streammetrics.inputs.labels import Coded
from streammetrics.metrics import group_scores, scores
from streammetrics.report.builders import score_summaries

CONFIDENCE = Input("confidence", Role.PREDICTION, Values.SCORES)

R = TypeVar("R")
Ts = TypeVarTuple("Ts")

# Readers that need no more than calibration, or that leave out what the counts lack.
_OF_ANY_CLASSES = (
    scores.calibration,
    scores.calibration_error,
    group_scores.table,
    score_summaries.summarize_scores,
)


def is_one(label: Label | None) -> bool:
    """Whether a label is the default positive class, in any spelling that a table may have."""
    try:
        return float(str(label).lower().replace("true", "1").replace(",", ".")) == 1
    except ValueError:
        return False


@dataclass(frozen=True, eq=False)
class ConfidenceKind(ScoreKind):
    """Calibration is that of the predicted label, as it is of the winner in a matrix of scores.

    With two classes, a confidence also tells the other class's probability. So the losses, and the
    positive class's score in "bins0", are counted for every row, and are read only if the model is
    known to have two classes. No chunk has to decide that.
    """

    inputs = (*LabelKind.inputs, CONFIDENCE)
    tables: ClassVar[dict[str, tuple[Axis, ...]]] = {
        "counts": LabelKind.tables["counts"],
        **{name: ScoreKind.tables[name] for name in ("calibration", "sums")},
        "doubtful": (),  # rows that are not predicted as positive, with a confidence up to 0.5
    }
    has_predicted_labels = True

    @functools.cached_property
    def offers(self) -> frozenset[Feature]:
        return LabelKind.offers | self.score_features()

    def named_labels(self) -> list[Label]:
        return [self.pos_label] if self.has_pos_label else []

    def why_lacking(self, counts: Counts[Kind], needs_positive: bool) -> str:
        if (n_classes := len(counts.labels)) > 2:
            return (
                f"With {n_classes:,} classes, the confidence of the predicted label gives only "
                "calibration-error. For other figures of scores, give --score a column for each "
                "class."
            )
        # A shard or a group of a model with more classes may happen to show only two.
        if n_classes and not (self.has_pos_label or self.labels or counts.label_type() is bool):
            return (
                "The confidence of the predicted label gives only calibration-error, unless the "
                "model has just two classes. If it has, name the positive one with --pos-label."
            )
        if needs_positive and not self.knows_positive(counts):
            return (
                f"To rank the rows, say which of {show(counts.classes())} is the positive class, "
                "with --pos-label."
            )
        return ""

    def knows_positive(self, counts: Counts[Kind]) -> bool:
        """Whether the classes so far are the positive one and its opposite."""
        others = self.negatives(counts)
        return not others[1:] and all(map(self._may_be_negative, others))

    def decisions(self, counts: Counts[Kind], wanted: Sequence[str] = ("",)) -> Counts[Kind]:
        names = counts.labels.contents("labels").tolist()
        return self.as_labels(counts, names, lambda layer: layer.cells("counts"), True, wanted)

    def shape(self, counts: Counts[Kind], of: Input, column: Column) -> Column:
        if (column := column.as_matrix()).width is not None:
            raise ValueError(
                f"{of.name} has {column.width} values per row, and --pred-score needs one label "
                "with one confidence. A score for each class goes to --score."
            )
        return column

    def align(self, counts: Counts[Kind], columns: Sequence[Column]) -> Sequence[Column]:
        return columns

    def chunk_rows(self, batch: Batch) -> int:
        return Kind.chunk_rows(self, batch)

    def read(self, of: Input, column: Column) -> Part:
        if of.values is Values.LABELS:
            return column.labels()
        found = Numbers.of(column)
        found.require(-ROUNDING, 1 + ROUNDING, "A confidence is a probability, from 0 to 1.")
        return found._replace(values=found.values.astype(float).clip(0, 1))

    def takes_labels(self, counts: Counts[Kind], labels: list[Label]) -> bool:
        return False

    def check(self, counts: Counts[Kind]) -> None:
        if self.has_pos_label and len(others := self.negatives(counts)) > 1:
            raise ValueError(
                f"{option('pos_label')} needs {show(self.pos_label)} and one other class, not "
                f"{show(others[:20])}. With more classes, leave it out."
            )

    def _is_positive(self, labels: Coded) -> Array:
        if self.has_pos_label or labels.values is None:
            return labels.equals(self.pos_label)
        return np.array(list(map(is_one, labels.values)))[labels.codes]

    def cells(self, rows: Rows) -> Additions:
        true, pred, confidence = rows.parts
        self.note_form(rows.into, confidence)
        slots, codes, given = rows.slots(), (rows.codes(true), rows.codes(pred)), confidence.values
        yield "counts", rows.at(slots, *codes)
        found, sums = self.summed(rows, given, codes[0] == codes[1], float)
        yield from calibration(found.at(*found.coords[:3]), *sums)
        says_positive = self._is_positive(pred)
        yield "doubtful", rows.at(slots).take(~says_positive & (given <= 0.5))
        # Without rounding, 1 - 0.9 would fall short of the threshold 0.1.
        of_positive = np.where(says_positive, given, (1 - given).round(15))
        yield self.binned(rows, 0, slots, of_positive, self._is_positive(true))

    def mistakes(self, rows: Rows) -> Mistakes:
        return confused(*rows.parts[:2])

    def examples(self, counts: Counts[Kind]) -> Examples | None:
        return counts.kept_examples()


class ConfidenceAccumulator(ScoreAccumulator, kind="ConfidenceAccumulator"):
    """The counts of --pred-score. They are read as those of scores are."""

    def __init__(
        self, labels: Iterable[Label] | None = None, *, has_pos_label: bool = False, **options: Any
    ) -> None:
        kind = ConfidenceKind(declared(labels), **options, has_pos_label=has_pos_label)
        BaseAccumulator.__init__(self, kind)

    def update(  # type: ignore[override]
        self,
        y_true: Any,
        y_pred: Any,
        confidence: Any,
        *,
        sample_weight: Any = None,
        group: Any = None,
        count: Any = None,
        cluster: Any = None,
        example: Any = None,
    ) -> Self:
        """Count rows of a true label, a predicted label and that prediction's probability."""
        row = y_true, y_pred, confidence
        self._sink.update(row, sample_weight, group, count, cluster, example)
        return self

    def update_one(  # type: ignore[override]
        self,
        y_true: Any,
        y_pred: Any,
        confidence: float,
        *,
        sample_weight: Any = None,
        group: Any = None,
        cluster: Any = None,
        example: Any = None,
    ) -> Self:
        """Count one such row."""
        row = y_true, y_pred, confidence
        self._sink.feed_one(row, sample_weight, group, cluster, example)
        return self

    def _read(
        self, reader: Callable[[scores.Scores, *Ts], R], *arguments: *Ts, needs_sums: bool = False
    ) -> R:
        if reader not in _OF_ANY_CLASSES:
            self._sink.read(
                scores.require_classes, reader not in (scores.log_loss, scores.brier_score)
            )
        return super()._read(reader, *arguments, needs_sums=needs_sums)
