"""How an estimate counts scores, and splits them into rows expected to be right and wrong."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from streammetrics.accumulators.score_kind import MAX_COLUMNS, ScoreKind
from streammetrics.arrays import Array, Figure, Label, sum_by
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Additions, Axis, Feature, Input, Kind, Role, Rows, Values
from streammetrics.core.recorder import keep_width
from streammetrics.inputs.batch import Batch, Numbers, Part
from streammetrics.inputs.column import ArrayColumn, Column
from streammetrics.inputs.labels import Coded
from streammetrics.inputs.named_columns import Names
from streammetrics.kernels import losses
from streammetrics.kernels.edges import Edges
from streammetrics.kernels.sets import FN, FP, TP
from streammetrics.kernels.table import Cells, concatenate
from streammetrics.kernels.tally import tally
from streammetrics.metrics.figures import Figures
from streammetrics.metrics.ranking import Histogram, Histograms
from streammetrics.metrics.rates import Totals, divide
from streammetrics.metrics.registry import MetricSpec
from streammetrics.state import State
from streammetrics.stats import estimate_bounds
from streammetrics.stats.calibrator import N_BINS, Scale
from streammetrics.stats.intervals import Interval

# What was decided for a row: another class than the column's, that class, or none of the classes.
_OTHER, _CHOSEN, _UNANSWERED = range(3)


class _DecidedColumn(ArrayColumn):
    """Scores, each with the place among the labels of the class that was decided on, or -1."""

    def __init__(self, name: str, values: Array, places: Array) -> None:
        super().__init__(name, values)
        self.places = places

    def take(self, which: Array | slice) -> "_DecidedColumn":
        return _DecidedColumn(self.name, self.values[which], self.places[which])


class _DecidedScores(NamedTuple):
    """A `_DecidedColumn` once it has been read."""

    name: str
    absent: Array | None
    values: Array
    places: Array

    def take(self, which: Array) -> "_DecidedScores":
        return _DecidedScores(self.name, None, self.values[which], self.places[which])


@dataclass(frozen=True, eq=False)
class EstimateKind(Kind):
    """It keeps only rows. Readers split each into a share that is right and one that is wrong."""

    inputs = (Input("y_score", Role.PREDICTION, Values.SCORES),)
    tables: ClassVar[dict[str, tuple[Axis, ...]]] = {
        "counts": (),
        "scores": (range(MAX_COLUMNS), range(N_BINS), range(3)),  # column, bin and decision
    }
    offers = frozenset({Feature.CLASSES, Feature.NEGATIVES, Feature.CURVES, Feature.ESTIMATES})
    ignore_index = None
    has_pos_label = False  # none of its figures depends on whether the user named it

    pos_label: Label = 1
    logits: bool = False
    threshold: float | None = None
    n_reference: int = 0
    scales: list[Any] = field(default_factory=list)  # a `Scale` for each column
    fields: Names = field(default=(), kw_only=True)  # the names of the reference's columns
    reference_worth: float = field(default=0, kw_only=True)  # in rows, if they were not independent
    miscalibration: float | None = field(default=None, kw_only=True)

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
    def chances(self) -> Array:
        """By column and bin."""
        chances = (Scale(*scale).chances for scale in self.scales)
        return np.array([np.pad(x, (0, N_BINS - len(x))) for x in chances])

    def notes(self) -> State:
        notes = {
            "reference_fields": list(self.fields) or None,
            "reference_worth": self.reference_worth or None,
            "miscalibration": self.miscalibration,
        }
        return super().notes() | {name: x for name, x in notes.items() if x is not None}

    def with_notes(self, state: State) -> Self:
        return dataclasses.replace(
            super().with_notes(state),
            fields=tuple(map(str, state.get("reference_fields", ()))),
            reference_worth=float(state.get("reference_worth", 0)),
            miscalibration=float(state["miscalibration"]) if "miscalibration" in state else None,
        )

    @property
    def effective_rows(self) -> float:
        return self.n_reference or self.reference_worth

    def arranged(
        self, columns: Sequence[Column], earlier: Names = ()
    ) -> tuple[list[Column], Names]:
        return super().arranged(columns, self.fields or earlier)

    def widened(self, of: Input, column: Column) -> Column:
        is_vector = column.width is None  # only then does the threshold apply
        return self._of_scores.widened(of, column) if is_vector else super().widened(of, column)

    def shape(self, counts: Counts[Kind], of: Input, column: Column) -> Column:
        if ((column := column.as_matrix()).width or 1) != len(self.scales):
            raise ValueError(
                f"y_score has {column.width or 1} columns, and the reference {len(self.scales)}. "
                "Give the same scores of the same model."
            )
        return column

    def read(self, of: Input, column: Column) -> Part:
        part = self._of_scores.read(of, column)
        if isinstance(column, _DecidedColumn) and isinstance(part, Numbers):
            return _DecidedScores(part.name, part.absent, part.values, column.places)
        return part

    def with_decisions(self, batch: Batch, decisions: Coded, labels: Sequence[Label]) -> Batch:
        """Return a batch that counts with the labels that were decided on, whatever its scores.

        `labels` spell its classes as the decisions do. Any other decision, or none, is a miss.
        """
        (column,), fields = self.arranged(batch.columns)
        places = np.full(batch.size, -1)
        for place, label in enumerate(labels):
            places[decisions.equals(label)] = place
        decided = _DecidedColumn(column.name, column.as_matrix().numbers(), places)
        return batch._replace(columns=(decided,), fields=fields)

    @functools.cached_property
    def _places(self) -> Array:
        """The place among the labels of each column's class."""
        if len(self.scales) > 1:
            return np.arange(len(self.scales))
        return np.array([list(self.labels or ()).index(self.pos_label)])

    def _decisions(self, part: Numbers | _DecidedScores) -> Iterator[Array]:
        """Yield what was decided for each row, column by column."""
        if isinstance(part, _DecidedScores):
            for place in self._places:
                yield np.where(part.places < 0, _UNANSWERED, part.places == place).astype(np.uint8)
        elif len(self.scales) == 1:
            yield self._of_scores.predicts(part.values, part.rounded).view(np.uint8)
        else:
            winners = part.values.argmax(axis=1)
            yield from ((winners == place).view(np.uint8) for place in self._places)

    def takes_scores(self, counts: Counts[Kind], values: tuple[Any, ...]) -> bool:
        return self._of_scores.takes_scores(counts, (None, *values))

    def cells(self, rows: Rows) -> Additions:
        scores, slots, width = (part := rows.parts[0]).values, rows.slots(), len(self.scales)
        keep_width(rows.into, width, "y_score")
        scores = losses.softmax(scores) if self.logits and width > 1 else scores
        is_plain = rows.group is None and rows.counts is None
        columns = zip(scores.reshape(rows.size, width).T, self._decisions(part), strict=True)
        for column, (values, won) in enumerate(columns):
            bins = self._edges[column].bins(values)
            if is_plain and (sums := tally([bins, won], rows.weights)):
                found = sums.at(slots[: len(sums.rows)], *sums.coords)
            else:
                found = rows.at(slots, bins.astype(np.int32), won.astype(np.int32))
            groups, *places = found.coords
            yield "scores", found.at(groups, np.full(len(groups), column), *places)
            if not column:
                yield "counts", found.at(groups)

    def expected(self, counts: Counts[Kind]) -> tuple[Cells, Array]:
        """The table of scores, and how much of each cell is expected to be its column's class."""
        cells = counts.cells("scores")
        return cells, cells.amounts * self.chances[cells.coords[1], cells.coords[2]]

    def bins(self, counts: Counts[Kind], column: int, by_group: bool) -> Histograms:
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

    def correct(self, counts: Counts[Kind]) -> tuple[Cells, Array]:
        cells, scores = self.outcomes(counts), counts.cells("scores")
        unanswered = scores.take((scores.coords[1] == 0) & (scores.coords[3] == _UNANSWERED))
        slots, codes, *_ = unanswered.coords
        misses = unanswered.at(slots, codes, codes * 0 + FN)
        cells = concatenate([cells.take(cells.coords[2] != FN), misses])
        return cells, cells.coords[2] == TP

    def outcomes(self, counts: Counts[Kind], by_group: bool = True) -> Cells:
        """Expected amounts by group, class and outcome, as sets of labels have them."""
        cells, present = self.expected(counts)
        (slots, columns, _, decision), absent = cells.coords, cells.amounts - present
        codes, won = self._places[columns], decision == _CHOSEN
        if len(self.scales) > 1:  # each column has its own scale, yet every error is one miss
            pools, is_void = slots * by_group, (decision == _UNANSWERED) & (columns == 0)
            wrong = absent * won + cells.amounts * is_void
            errors, misses = (np.bincount(pools, x) for x in (wrong, present * ~won))
            present = np.where(won, present, present * divide(errors, misses, 1)[pools])
        sides = [(codes, won, present, absent)]
        if len(self.scales) == 1:
            sides.append((1 - codes, decision == _OTHER, absent, present))
        parts = []
        for code, is_predicted, true, false in sides:
            outcome = np.where(is_predicted, TP, FN)
            extra = Cells((slots, code, np.full(len(slots), FP)), cells.rows, false)
            parts += [Cells((slots, code, outcome), cells.rows, true), extra.take(is_predicted)]
        return concatenate(parts)

    def intervals(
        self, counts: Counts[Kind], names: Sequence[MetricSpec], z: float, seed: int
    ) -> list[Interval[Figure]]:
        return estimate_bounds.intervals(counts, names, z, seed)

    def dense(self, counts: Counts[Kind]) -> Array:
        cells, shape = counts.cells("scores"), (len(self.scales), N_BINS, 3)
        places = np.ravel_multi_index(cells.coords[1:], shape)
        return np.bincount(places, cells.amounts, math.prod(shape)).reshape(shape)

    def figures_of(self, counts: Counts[Kind], amounts: Array, chances: Array) -> Figures:
        rows, present = amounts.sum(axis=-2), (chances[..., None, :] @ amounts)[..., 0, :]
        rows = np.broadcast_to(rows, present.shape)
        total = rows[:, 0].sum(axis=-1, keepdims=True)
        tp, predicted, actual = present[..., _CHOSEN], rows[..., _CHOSEN], present.sum(axis=-1)
        if len(self.scales) > 1:  # as in `outcomes`
            errors, misses = total - tp.sum(axis=1)[:, None], (actual - tp).sum(axis=1)[:, None]
            by_class = [tp, tp + (actual - tp) * divide(errors, misses, 1), predicted]
        else:
            others = (rows - present)[..., _OTHER], total - actual, rows[..., _OTHER]
            order = np.append(self._places, 1 - self._places)
            pairs = zip((tp, actual, predicted), others, strict=True)
            by_class = [np.hstack(pair)[:, order] for pair in pairs]
        view = counts.holding({})
        view.kind = _DrawnKind(self.labels, **self.options(), draws=(amounts.sum(axis=-1), chances))
        return _DrawnFigures(view, Totals(by_class[0], by_class[1], by_class[2], total))


@dataclass(frozen=True, eq=False)
class _DrawnKind(EstimateKind):
    """An estimate whose histograms have a leading axis of draws."""

    draws: tuple[Array, Array] = field(kw_only=True)  # the rows and the chances of all bins

    def bins(self, counts: Counts[Kind], column: int, by_group: bool) -> Histograms:
        rows, chances = (x[:, column, ::-1] for x in self.draws)
        bins = np.arange(rows.shape[-1])[::-1]
        return Histograms(0 * bins, Histogram(bins, rows * (1 - chances), rows * chances, False))


class _DrawnFigures(Figures):
    """The arrays of a `_DrawnKind`."""

    def __init__(self, counts: Counts[Kind], totals: Totals) -> None:
        super().__init__(counts)
        self.totals = totals

    def accuracy(self) -> Array:
        return divide(self.totals.tp.sum(axis=-1), self.totals.total[..., 0], np.nan)
