"""Quality before the truth arrives."""

import dataclasses
import functools
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from streammetrics.accumulators.base import (
    BaseAccumulator,
    fill_from_state,
    snapshot_of,
)
from streammetrics.accumulators.score import ScoreAccumulator
from streammetrics.accumulators.score_kind import MAX_COLUMNS, ScoreKind
from streammetrics.arrays import Array, Columns, Label, sum_by
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Additions, Axis, Feature, Input, Kind, Role, Rows, Values
from streammetrics.core.recorder import keep_width
from streammetrics.errors import show, warn
from streammetrics.inputs.batch import Part
from streammetrics.inputs.column import Column
from streammetrics.kernels import losses
from streammetrics.kernels.edges import Edges
from streammetrics.kernels.sets import EXTRA, HIT, MISSED
from streammetrics.kernels.table import Cells, concatenate
from streammetrics.kernels.tally import tally
from streammetrics.metrics import scores
from streammetrics.metrics.classes import stand_in
from streammetrics.metrics.groups import GroupAverage
from streammetrics.metrics.ranking import Histogram, Histograms
from streammetrics.metrics.rates import divide
from streammetrics.report.builders import summaries
from streammetrics.report.report import Report, as_notebook
from streammetrics.state import State
from streammetrics.stats import drift, uncertainty
from streammetrics.stats.calibrator import N_BINS, Scale
from streammetrics.stats.drift import Drift

_ENOUGH_ROWS = 1000
_MOST_MISCALIBRATION = 0.03  # beyond which several columns err by over 0.01


@dataclass(frozen=True, eq=False)
class EstimateKind(Kind):
    """It keeps only rows. Readers split each into a share that is right and one that is wrong."""

    inputs = (Input("y_score", Role.PREDICTION, Values.SCORES),)
    tables: ClassVar[dict[str, tuple[Axis, ...]]] = {
        "counts": (),
        "scores": (range(MAX_COLUMNS), range(N_BINS), range(2)),  # column, bin, whether predicted
    }
    offers = frozenset({Feature.CLASSES, Feature.NEGATIVES, Feature.CURVES, Feature.ESTIMATES})
    ignore_index = None

    pos_label: Label = 1
    logits: bool = False
    threshold: float | None = None
    n_reference: int = 0
    scales: list[Any] = field(default_factory=list)  # a `Scale` for each column

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.labels or ()) != max(len(self.scales), 2) or not all(
            len(edges) + 1 == len(chances) == len(shares) <= N_BINS
            for edges, chances, shares in self.scales
        ):
            raise ValueError("its reference does not match its labels")

    @functools.cached_property
    def _of_scores(self) -> ScoreKind:
        return ScoreKind(None, "raise", self.pos_label, self.logits, threshold=self.threshold)

    @functools.cached_property
    def _edges(self) -> list[Edges]:
        return [Edges.of(Scale(*scale).edges) for scale in self.scales]

    @functools.cached_property
    def _chances(self) -> Array:
        """By column and bin."""
        chances = (Scale(*scale).chances for scale in self.scales)
        return np.array([np.pad(x, (0, N_BINS - len(x))) for x in chances])

    def shape(self, counts: Counts[Any], of: Input, column: Column) -> Column:
        if ((column := column.as_matrix()).width or 1) != len(self.scales):
            raise ValueError(
                f"y_score has {column.width or 1} columns, and the reference {len(self.scales)}. "
                "Give the same scores of the same model."
            )
        return column

    def read(self, of: Input, column: Column) -> Part:
        return self._of_scores.read(of, column)

    def predicts(self, scores: Array) -> Array:
        return self._of_scores.predicts(scores)

    def takes_scores(self, counts: Counts[Any], values: tuple[Any, ...]) -> bool:
        return self._of_scores.takes_scores(counts, (None, *values))

    def cells(self, rows: Rows) -> Additions:
        scores, slots, width = rows.parts[0].values, rows.slots(), len(self.scales)
        keep_width(rows.into, width, "y_score")
        winners = None if width == 1 else scores.argmax(axis=1)
        scores = losses.softmax(scores) if self.logits and width > 1 else scores
        is_plain = rows.group is None and rows.counts is None
        for column, values in enumerate(scores.reshape(rows.size, width).T):
            won = self.predicts(values) if winners is None else winners == column
            bins = self._edges[column].bins(values)
            if is_plain and (sums := tally([bins, won.view(np.uint8)], rows.weights)):
                found = sums.at(slots[: len(sums.rows)], *sums.coords)
            else:
                found = rows.at(slots, bins.astype(np.int32), won.astype(np.int32))
            groups, *places = found.coords
            yield "scores", found.at(groups, np.full(len(groups), column), *places)
            if not column:
                yield "counts", found.at(groups)

    def expected(self, counts: Counts[Any]) -> tuple[Cells, Array]:
        """The table of scores, and how much of each cell is expected to be its column's class."""
        cells = counts.cells("scores")
        return cells, cells.amounts * self._chances[cells.coords[1], cells.coords[2]]

    def bins(self, counts: Counts[Any], column: int, by_group: bool) -> Histograms:
        """Return the expected negatives and positives in each bin of a column."""
        cells, present = self.expected(counts)
        mine = cells.coords[1] == column
        keys = cells.coords[0][mine].astype(np.int64) * by_group * N_BINS + cells.coords[2][mine]
        used, places = np.unique(keys, return_inverse=True)
        rows, positives = (
            sum_by(places, x[mine] * 1.0, len(used)) for x in (cells.amounts, present)
        )
        (kept,) = rows.nonzero()
        kept = kept[::-1]
        parts, bins = np.divmod(used[kept], N_BINS)
        return Histograms(parts, Histogram(bins, (rows - positives)[kept], positives[kept], False))

    def correct(self, counts: Counts[Any]) -> tuple[Cells, Array]:
        cells = self.outcomes(counts)
        cells = cells.take(cells.coords[2] != MISSED)
        return cells, cells.coords[2] == HIT

    def outcomes(self, counts: Counts[Any], by_group: bool = True) -> Cells:
        """Expected amounts by group, class and outcome, as sets of labels have them."""
        cells, present = self.expected(counts)
        (slots, codes, _, won), absent = cells.coords, cells.amounts - present
        if len(self.scales) > 1:  # each column has its own scale, yet every error is one miss
            pools = slots * by_group
            errors, misses = (np.bincount(pools, x) for x in (absent * won, present * (1 - won)))
            present = np.where(won, present, present * divide(errors, misses, 1)[pools])
        sides = [(codes, won == 1, present, absent)]
        if len(self.scales) == 1:
            codes = np.full(len(slots), list(self.labels or ()).index(self.pos_label))
            sides = [(codes, won == 1, present, absent), (1 - codes, won == 0, absent, present)]
        parts = []
        for code, is_predicted, true, false in sides:
            outcome = np.where(is_predicted, HIT, MISSED)
            extra = Cells((slots, code, np.full(len(slots), EXTRA)), cells.rows, false)
            parts += [Cells((slots, code, outcome), cells.rows, true), extra.take(is_predicted)]
        return concatenate(parts)


class EstimateAccumulator(BaseAccumulator, kind="EstimateAccumulator"):
    """Estimates of accuracy, precision, recall, F1 and ROC AUC, from scores alone.

    `reference` holds scores of the same model with their truth, on rows that it was not trained
    on. The estimates hold only while a score is right as often as it was there.

    >>> true, score = [1, 0, 0, 1], [0.9, 0.9, 0.4, 0.4]
    >>> reference = ScoreAccumulator().update(true, score, count=[900, 100, 600, 400])
    >>> EstimateAccumulator(reference).update([0.9, 0.4]).metrics("accuracy")
    {'accuracy': 0.75}
    """

    def __init__(
        self, reference: ScoreAccumulator, threshold: float | None = None, *, missing: str = "raise"
    ) -> None:
        if not isinstance(reference, ScoreAccumulator):
            raise ValueError(f"reference must be a ScoreAccumulator, not {show(reference)}.")
        counts = snapshot_of(reference)
        kind, width = counts.kind, counts.width or 1
        assert isinstance(kind, ScoreKind)
        if Feature.MATRIX not in kind.offers or Feature.CURVES not in kind.offers:
            raise ValueError("reference needs one true class per row, and max_bins above 0.")
        true = scores.histogram_of(counts, 0) if counts.n_samples() else None
        if true is None or (width == 1 and not (true.positives.any() and true.negatives.any())):
            raise ValueError("reference needs rows of two classes or more.")
        if threshold is not None and width > 1:
            raise ValueError("A threshold needs one column of scores, that of pos_label.")
        if counts.n_samples() < _ENOUGH_ROWS:
            warn(
                f"The reference has {counts.n_samples():,} rows. Estimates are as unsure as it is."
            )
        elif width > 2 and (error := scores.calibration_error(counts)) > _MOST_MISCALIBRATION:
            warn(
                f"The reference has a calibration error of {error:.2f}, so estimates for its "
                f"{width} classes can be as far off. Scale the model's temperature first."
            )
        cut = (
            kind.threshold
            if threshold is None
            else scores.checked_threshold(threshold, kind.logits)
        )
        is_plain = not (uncertainty.is_weighted(counts) or counts.has_cluster_ids())
        scales = [list(drift.scale_of(counts, column)) for column in range(width)]
        options = kind.pos_label, kind.logits, cut, counts.n_samples() * is_plain, scales
        super().__init__(EstimateKind(counts.classes(), missing, *options))

    def update(
        self,
        y_score: Any,
        *,
        sample_weight: Any = None,
        group: Any = None,
        count: Any = None,
        cluster: Any = None,
    ) -> Self:
        """Count a batch of scores, in the columns of the reference."""
        self._sink.update((y_score,), sample_weight, group, count, cluster=cluster)
        return self

    def update_one(
        self, y_score: Any, *, sample_weight: Any = None, group: Any = None, cluster: Any = None
    ) -> Self:
        """Count one event."""
        self._sink.feed_one((y_score,), sample_weight, group, cluster=cluster)
        return self

    def drift(self) -> Drift:
        """How far these scores lie from the reference's; of several columns, the furthest.

        The p-value is for independent rows, and NaN where either side has weights or clusters.
        """
        return self._sink.read(drift.drift)

    def group_metrics(
        self,
        average: GroupAverage = "macro",
        zero_division: float = 0.0,
        *,
        iou: bool = False,
        pos_label: Label | None = None,
    ) -> Columns:
        """Estimates of what `Accumulator.group_metrics` gives."""
        positive = self._sink.kind.pos_label if pos_label is None else pos_label
        options = average, stand_in(zero_division), iou, False, positive
        return self._sink.read(summaries.by_group, *options)

    def report(self, digits: int = 2) -> Report:
        """The report that the truth is expected to give, with the drift."""
        return Report(self._sink.read(summaries.summarize_estimates, digits))

    def _repr_html_(self) -> str:
        return as_notebook(self.report())

    @classmethod
    def _restore(cls, state: State) -> Self:
        names = (field.name for field in dataclasses.fields(EstimateKind)[1:] if not field.kw_only)
        options = {name: state["options"][name] for name in names}
        kind = EstimateKind(state["labels"][: state["declared"]], **options)
        BaseAccumulator.__init__(restored := object.__new__(cls), kind)
        return fill_from_state(restored, state)
