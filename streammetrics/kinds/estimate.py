"""Scores with no truth, in bins whose chance of being right a reference has shown."""

import functools
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from streammetrics.arrays import Array, Label, sum_by
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Additions, Axis, Feature, Input, Kind, Role, Rows, Values
from streammetrics.core.recorder import keep_width
from streammetrics.inputs.batch import Part
from streammetrics.inputs.column import Column
from streammetrics.kernels import losses
from streammetrics.kernels.edges import Edges
from streammetrics.kernels.sets import EXTRA, HIT, MISSED
from streammetrics.kernels.table import Cells, concatenate
from streammetrics.kernels.tally import tally
from streammetrics.kinds.scores import MAX_COLUMNS, ScoreKind
from streammetrics.metrics.ranking import Bins, Histogram
from streammetrics.metrics.rates import divide
from streammetrics.stats.calibrator import N_BINS, Scale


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

    def bins(self, counts: Counts[Any], column: int, by_group: bool) -> Bins:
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
        return Bins(parts, Histogram(bins, (rows - positives)[kept], positives[kept], False))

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
