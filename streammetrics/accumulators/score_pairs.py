"""The joint counts of two models' scores, which `compare` takes once it has each model's own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.accumulators.paired import PairKind
from streammetrics.accumulators.score_kind import MAX_COLUMNS, ScoreKind
from streammetrics.accumulators.single import TRUE_LABEL
from streammetrics.arrays import Array
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Additions, Axis, Input, Kind, Mistakes, Role, Rows, Values
from streammetrics.inputs.batch import Batch, Numbers, Part
from streammetrics.inputs.column import Column
from streammetrics.inputs.labels import Coded
from streammetrics.inputs.named_columns import Names, unnamed
from streammetrics.kernels import losses
from streammetrics.kernels.edges import Edges
from streammetrics.kernels.table import Cells
from streammetrics.metrics import ranking, scores
from streammetrics.stats import paired_scores
from streammetrics.stats.paired_scores import EACH_COLUMN, N_MOMENTS

_MOST_BINS, _FEWEST_BINS = 250, 16  # of each column
_EPSILON = np.finfo(np.float64).eps
_BINS = range(MAX_COLUMNS), range(2), range(_MOST_BINS), range(_MOST_BINS)  # column, side, a and b


class _Ranks(NamedTuple):
    """Bins for one column of one model, with the highest scores in the first."""

    edges: Edges
    size: int
    influences: Array  # on ROC AUC, of a negative and of a positive in each bin

    @classmethod
    def of(cls, counts: Counts[Kind], column: int) -> "_Ranks":
        found = scores.histogram_of(counts, column)
        edges, sides = found.edges[::-1], np.array(found[1:3])[:, ::-1]
        size = max(
            min(int(2 * _MOST_BINS / math.sqrt(counts.width or 1)), _MOST_BINS), _FEWEST_BINS
        )
        cuts = np.arange(len(edges))
        if len(edges) > size:  # Bins narrow towards both ends of each class, where errors lie.
            shares = sides.cumsum(axis=1) / sides.sum(axis=1, keepdims=True).clip(_EPSILON)
            mass = np.arcsin(np.sqrt(shares.clip(0, 1))).sum(axis=0)
            ends = mass.searchsorted(np.arange(1, size) * mass[-1] / size) + 1
            cuts = np.unique(np.append(0, ends[ends < len(mass)]))
        lowest = edges[cuts[1:]] / 2 + edges[cuts[1:] - found.exact] / 2
        amounts = np.add.reduceat(sides, cuts, axis=1)[:, ::-1]
        influences = np.nan_to_num(paired_scores.influences(ranking.roc_auc, amounts))
        return cls(Edges.of(lowest.tolist()), len(cuts), influences)

    def bins(self, values: Array) -> Array:
        return self.size - 1 - self.edges.bins(np.ascontiguousarray(values)).astype(np.int32)


@dataclass(frozen=True, eq=False)
class ScorePairKind(PairKind):
    """A pair of the labels that the scores predict, with what `paired_scores` reads."""

    inputs = (TRUE_LABEL, *(Input(f"y_score_{x}", Role.PREDICTION, Values.SCORES) for x in "ab"))
    tables: ClassVar[dict[str, tuple[Axis, ...]]] = PairKind.tables | {
        "moments": (range(EACH_COLUMN + 1), range(N_MOMENTS)),
        "bin pairs": _BINS,
        "squared weights": _BINS,  # if there are weights
    }
    shortcuts = ()

    of_scores: ScoreKind = field(kw_only=True)
    ranks: tuple[list[_Ranks], ...] = field(kw_only=True)  # by model and column

    @classmethod
    def of(cls, a: Counts[Kind], b: Counts[Kind]) -> "ScorePairKind":
        assert isinstance(a.kind, ScoreKind)
        labels = a.classes() if scores.is_matrix(a) else scores.side_labels(a)
        ranks = tuple([_Ranks.of(x, column) for column in range(a.width or 1)] for x in (a, b))
        return cls(labels, of_scores=a.kind, ranks=ranks)

    def shape(self, counts: Counts[Kind], of: Input, column: Column) -> Column:
        return column.as_matrix()

    def align(self, counts: Counts[Kind], columns: Sequence[Column]) -> Sequence[Column]:
        return columns

    def chunk_rows(self, batch: Batch) -> int:
        return max(256, Kind.chunk_rows(self, batch) // 8)

    def read(self, of: Input, column: Column) -> Part:  # type: ignore[override]
        return self.of_scores.read(of, column)

    def mistakes(self, rows: Rows) -> Mistakes:
        return Mistakes(np.zeros(0, np.intp), [])  # Each model's own pass has kept its examples.

    def _models(self, parts: Sequence[Numbers]) -> Sequence[Numbers]:
        return parts

    def cells(self, rows: Rows) -> Additions:
        true: Coded = rows.parts[0]
        codes, slots, models = rows.codes(true), rows.slots(), self._models(rows.parts[1:])
        decisions, row_losses, ranked = zip(*(self._judge(codes, x) for x in models), strict=True)
        yield "counts", (found := rows.at(slots, codes, *decisions))
        weights = found.amounts / found.rows  # of each one of the rows that a row stands for
        sums = np.zeros((2, rows.size))
        for column, (of_a, of_b) in enumerate(zip(*self.ranks, strict=True)):
            sides = (codes == (column if len(self.ranks[0]) > 1 else 1)).astype(np.int32)
            a, b = of_a.bins(ranked[0][:, column]), of_b.bins(ranked[1][:, column])
            yield "bin pairs", (pairs := found.at(slots, np.full(rows.size, column), sides, a, b))
            if rows.weights is not None:
                yield "squared weights", pairs._replace(weights=found.rows * weights**2)
            gaps = of_b.influences[sides, b] - of_a.influences[sides, a]
            sums += gaps, gaps**2
        of_rows = *(row_losses[1] - row_losses[0]), np.ones(rows.size), sums[0], np.sqrt(sums[1])
        used, places = np.unique(slots, return_inverse=True)
        for row, gaps in enumerate(of_rows):
            for moment, values in enumerate(paired_scores.moments(gaps, weights)):
                coords = used, np.full(len(used), row), np.full(len(used), moment)
                amounts = np.bincount(places, found.rows * values)
                yield "moments", Cells(coords, np.ones(len(used), np.int64), amounts)

    def _judge(self, codes: Array, part: Numbers) -> tuple[Array, Array, Array]:
        """Return each row's predicted class, its `LOSSES`, and the scores by which it ranks."""
        values, logits = part.values, self.of_scores.logits
        if values.ndim == 2:
            found = losses.row_losses(values, codes, logits)
            briers = found.brier / (2 if values.shape[1] == 2 else 1)
            ranked = losses.softmax(values) if logits else values
            return found.winner, np.array([found.loss, briers]), ranked
        errors = np.abs(codes - (losses.sigmoid(values) if logits else values.astype(float)))
        if logits:
            log_losses = np.logaddexp(0, np.where(codes, -values, values), dtype=float)
        else:
            log_losses = -np.log((1 - errors).clip(_EPSILON))
        decisions = self.of_scores.predicts(values, part.rounded).astype(np.int32)
        return decisions, np.array([log_losses, errors**2]), values[:, None]


@dataclass(frozen=True, eq=False)
class StackedScorePairKind(ScorePairKind):
    """The same for one matrix with a's columns and then b's, each in the order of the classes."""

    inputs = (TRUE_LABEL, Input("y_score", Role.PREDICTION, Values.SCORES))

    def arranged(
        self, columns: Sequence[Column], earlier: Names = ()
    ) -> tuple[list[Column], Names]:
        return list(map(unnamed, columns)), ()

    def _models(self, parts: Sequence[Numbers]) -> Sequence[Numbers]:
        return [parts[0]._replace(values=x.copy()) for x in np.hsplit(parts[0].values, 2)]


class JointScores(BaseAccumulator):
    """What a pass counts a `ScorePairKind` into. It is never stored."""

    _kind = "JointScores"
