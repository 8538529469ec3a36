"""What a kind of accumulator must say about itself. It holds no counts, and changes none."""

import dataclasses
import enum
import functools
import itertools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from streammetrics.advice import Advice, option
from streammetrics.arrays import Array, Label
from streammetrics.core import layers
from streammetrics.core.counts import MAX_LABELS, Counts
from streammetrics.core.examples import Examples
from streammetrics.core.export import Axis as Axis
from streammetrics.core.export import Export
from streammetrics.core.slicing import Slicing
from streammetrics.errors import show
from streammetrics.inputs.batch import Batch, Numbers, Part, choice
from streammetrics.inputs.column import Column
from streammetrics.inputs.indicators import read_indicators
from streammetrics.inputs.labels import Coded, NamedLabels
from streammetrics.inputs.named_columns import Names, arranged
from streammetrics.inputs.vocabulary import Vocabulary, listed
from streammetrics.kernels.table import Cells, Store, Table
from streammetrics.kernels.threads import thread_count
from streammetrics.state import State

JUDGE = "judge"  # the input that holds a second opinion, and that a call may leave out

_CHUNK_ROWS = 1 << 19
_CHUNK_VALUES = 1 << 21

Additions = Iterable[tuple[str, Cells]]  # cells, each with the name of their table
# A fast path, which takes the recorder, a batch and its undo log. It counts all rows of the batch
# and returns True, or changes nothing.
Shortcut = Callable[..., bool]


class Role(enum.Enum):
    """Which side of a row an input is on."""

    TRUTH = enum.auto()
    PREDICTION = enum.auto()


class Values(enum.Enum):
    """What an input holds in each row."""

    LABELS = enum.auto()
    SCORES = enum.auto()  # a float, or a row of them
    SETS = enum.auto()  # of labels
    TAGS = enum.auto()  # a sequence of them


class Feature(enum.StrEnum):
    """What a kind's tables can tell. A metric lists the features that it needs."""

    CLASSES = "classes"  # each class's true positives, true rows and predictions
    NEGATIVES = "negatives"  # and its true negatives
    MATRIX = "matrix"  # a confusion matrix
    CURVES = "curves"  # histograms of scores
    LOSSES = "losses"  # sums of losses, and bins for calibration
    RANKS = "ranks"  # the rank of the true class among the scores
    SETS = "sets"  # each row has a set of labels
    ENTITIES = "entities"  # the classes are types of spans
    ESTIMATES = "estimates"  # the figures are expected from scores, with no truth
    AUDIT = "audit"  # the figures are estimated from the few rows that have a truth
    PAIR = "pair"  # the joint counts of two models


class Input(NamedTuple):
    """A positional argument of `update`. Files, engines and joins go by its role and values."""

    name: str
    role: Role
    values: Values


class Rows(NamedTuple):
    """Rows with nothing missing, as a kind gets them."""

    into: "Counts[Kind]"  # whose vocabularies give the codes; a refusal takes new ones back
    parts: Sequence[Any]  # each input as `Kind.read` returned it
    size: int
    weights: Array | None = None  # of all that a row stands for, if there are any
    counts: Array | None = None
    group: Coded | None = None
    segment: Coded | None = None  # one key for all

    def take(self, which: Array) -> "Rows":
        weights, counts = (None if x is None else x[which] for x in (self.weights, self.counts))
        group = None if self.group is None else self.group.take(which)
        parts = [part.take(which) for part in self.parts]
        return Rows(self.into, parts, len(which), weights, counts, group, self.segment)

    def codes(self, labels: Coded) -> Array:
        return self.into.labels.encode(labels)

    def slots(self) -> Array:
        """Each row's place on the axis of groups. One whose key is missing is in no group."""
        group, keys = self.group, self.into.groups
        if group is None:
            slot = 0 if self.segment is None or not self.size else keys.encode(self.segment)[0] + 1
            # As `np.broadcast_to` would, in a tenth of its time.
            return np.ndarray(self.size, np.int32, np.int32(slot).data, strides=(0,))
        return keys.slots(group)

    def at(self, *coords: Array) -> Cells:
        """Each row as a cell with these coordinates."""
        if self.counts is None:
            return Cells.of_rows(coords, self.weights)
        return Cells(coords, self.counts, self.weights)


class Mistakes(NamedTuple):
    """The mistakes in some rows. A row of sets or of tags may hold several."""

    rows: Array  # the row of each
    labels: Sequence[Coded]  # the truth of each, and what each model predicted


@dataclasses.dataclass(frozen=True, eq=False)
class Kind(ABC):
    """Options, inputs, tables, and a function from rows to cells. The rest has defaults."""

    inputs: ClassVar[tuple[Input, ...]]  # the truth first
    optional_inputs: ClassVar[frozenset[str]] = frozenset()  # a row counts without their values
    # Each table's axes after the first, which is the group. The rows of "counts" are `n_samples`,
    # with those of "unanswered": a kind that has it gets missing predictions, if they are "wrong".
    tables: ClassVar[dict[str, tuple[Axis, ...]]]
    # The axes of its tables whose labels are classes, unless all labels are.
    class_axes: ClassVar[dict[str, list[int]]] = {}
    shortcuts: ClassVar[tuple[Shortcut, ...]] = ()  # in the order in which they are tried

    labels: Sequence[Label] | None = None
    missing: str = "raise"
    slicing: Slicing | None = dataclasses.field(default=None, kw_only=True)  # set by `Slices`

    def __post_init__(self) -> None:
        choice("missing", self.missing, ("raise", "skip", "wrong"))
        if self.missing == "wrong" and "unanswered" not in self.tables:
            raise ValueError(
                f"{option('missing', 'wrong')} needs one predicted label per row, not scores or "
                "lists."
            )
        _ = self.declared  # so that bad labels are refused at once

    @abstractmethod
    def cells(self, rows: Rows) -> Additions:
        """What rows with nothing missing add to the tables. It may refuse them."""

    def mistakes(self, rows: Rows) -> Mistakes:
        """Return the mistakes in rows that have been counted, for their examples to be kept."""
        raise NotImplementedError

    def require_mistakes(self) -> None:
        """Refuse examples, unless this kind can tell which rows are mistakes."""
        if type(self).mistakes is Kind.mistakes:
            raise ValueError(
                "Examples are kept of mistakes, and this kind of accumulator cannot tell which "
                "rows those are. It takes true labels and predictions to do so."
            )

    def examples(self, counts: "Counts[Kind]") -> Examples | None:
        """Return the examples under the labels of its decisions. They are only to be read."""
        return counts.kept_examples()

    def arranged(
        self, columns: Sequence[Column], earlier: Names = ()
    ) -> tuple[list[Column], Names]:
        """The arguments with their named columns in the order of the classes, and those names."""
        if isinstance(self.labels, NamedLabels):
            columns, _ = arranged(columns, self.labels.names)
        return arranged(columns, self.declared_labels, earlier)

    def shape(self, counts: "Counts[Kind]", of: Input, column: Column) -> Column:
        """One argument in the form that `read` takes, judged by the whole batch."""
        return column if of.values is Values.SETS else column.as_matrix()

    def align(self, counts: "Counts[Kind]", columns: Sequence[Column]) -> Sequence[Column]:
        """Settle what only all arguments together can tell about their forms."""
        return columns

    def read(self, of: Input, column: Column) -> Part:
        """One argument of a chunk, checked as far as it can be without the others."""
        if of.values is Values.SETS:
            return read_indicators(column, None)
        if of.values is Values.LABELS:
            return column.labels()
        numbers = Numbers.of(column)  # events arrive as float64, and batches must compare alike
        return numbers._replace(values=numbers.values.astype(float, copy=False))

    def widened(self, of: Input, column: Column) -> Column:
        """An argument changed so that holding it as Python's values cannot alter its result."""
        return self.arranged([column])[0][0] if column.fields else column

    def ignored(self, truth: Part) -> Array | None:
        """Rows that are dropped without a word, even if a value is missing."""
        return None

    def cleared(self, batch: Batch) -> tuple[Batch, Array] | None:
        """A chunk without its ignored values, which may be invalid, and the kept rows' places."""
        return None

    def check(self, counts: "Counts[Kind]") -> None:  # noqa: B027
        """Refuse counts that this kind cannot hold, whether rows or a merge made them."""

    def takes_labels(self, counts: "Counts[Kind]", labels: list[Label]) -> bool:
        """Whether an event's labels, which the vocabulary takes, are sure to be accepted."""
        return True

    def takes_scores(self, counts: "Counts[Kind]", values: tuple[Any, ...]) -> bool:
        """The same for its scores. Only an event that is sure in both may wait in the log."""
        return all(of.values is not Values.SCORES for of in self.inputs)

    def chunk_rows(self, batch: Batch) -> int:
        """How many rows to convert at a time."""
        if batch.size > _CHUNK_ROWS and all(column.is_stored_text() for column in batch.columns):
            # Each chunk decodes its distinct strings anew, and its rows need only small codes.
            return min(max(_CHUNK_ROWS, batch.size // (4 * thread_count())), 4 * _CHUNK_ROWS)
        widest = max(column.width or 1 for column in batch.columns)
        return max(256, min(_CHUNK_ROWS, _CHUNK_VALUES // widest))

    def axes(self, table: str) -> tuple[Axis, ...]:
        return () if table == "skipped" else self.tables[table]

    def new_store(self, counts: "Counts[Kind]", table: str) -> Store:
        return Table(1 + len(self.axes(table)))

    def named_labels(self) -> list[Label]:
        """The labels that options other than `labels` name. They settle the type of all."""
        return []

    def non_class(self) -> Label | None:
        """A label that may be predicted, and is no class."""
        return None

    def models(
        self, counts: "Counts[Kind]", wanted: Sequence[str] = layers.ALL
    ) -> dict[str, "Counts[Kind]"]:
        """Return each model's own counts, in these layers, under the prefix of its metrics."""
        return {"": counts}

    def decisions(self, counts: "Counts[Kind]", wanted: Sequence[str] = ("",)) -> "Counts[Kind]":
        """Return the counts of the labels that its predictions stand for, in these layers."""
        return counts

    def outcomes(self, counts: "Counts[Kind]", by_group: bool = True) -> Cells | None:
        """Return cells by group, label and outcome, unless it keeps a confusion matrix."""
        if "labels" not in self.tables:
            return None
        cells, weightless = counts.cells("labels"), counts.weightless()
        return cells.take(~np.isin(cells.coords[1], weightless)) if len(weightless) else cells

    def correct(self, counts: "Counts[Kind]") -> tuple[Cells, Array]:
        """Return the cells that accuracy is a share of, and which of them are right."""
        cells = counts.answers()
        return cells, cells.coords[1] == cells.coords[2]

    def estimated(self, counts: "Counts[Kind]", by_group: bool) -> Cells | None:
        """Return cells by group, truth and prediction, if those are estimated and not counted.

        A weight of NaN on the diagonal says that the truths of a predicted class are unknown.
        """
        return None

    def why_unknown(self, counts: "Counts[Kind]") -> str:
        """Say why these counts leave some figures unknown, if they do, and what would tell them."""
        return ""

    def why_biased(self, counts: "Counts[Kind]", fixed: Sequence[str] = ()) -> str:
        """Say why counts of slices give biased figures: of all rows, or by the `fixed` columns."""
        return ""

    def require_total(self, counts: "Counts[Kind]") -> None:
        if self.slicing and (reason := self.why_biased(counts)):
            raise ValueError(reason)

    def before_pooling(self, export: Export) -> Export:
        """Return counts that keep what its figures need of their groups, if those are joined."""
        return export

    def options(self) -> State:
        """The accumulator's keyword arguments, but for `labels`."""
        return {name: getattr(self, name) for name in self.option_names()}

    @classmethod
    @functools.cache  # each state that is loaded has a kind of its own
    def option_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)[1:] if not field.kw_only]

    def notes(self) -> State:
        """What else a state holds of this kind. Counts merge and compare regardless of it."""
        labels = self.labels
        return {"label_names": list(labels.names)} if isinstance(labels, NamedLabels) else {}

    def with_notes(self, state: State) -> Self:
        """This kind with the `notes` of a state."""
        if "label_names" not in state:
            return self
        labels = NamedLabels(self.labels or (), map(str, state["label_names"]))
        return dataclasses.replace(self, labels=labels)

    @functools.cached_property
    def unsliced(self) -> Self:
        return dataclasses.replace(self, slicing=None) if self.slicing else self

    @functools.cached_property
    def offers(self) -> frozenset[Feature]:
        """What its counts can tell, and so which metrics it has."""
        return frozenset()

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(of.name for of in self.inputs)

    def takes(self, *values: Values) -> bool:
        return any(of.values in values for of in self.inputs)

    def having(self, role: Role) -> list[Input]:
        return [of for of in self.inputs if of.role is role]

    @property
    def label_axes(self) -> dict[str, list[int]]:
        """For each table that has any, the places of the axes that hold the codes of labels."""
        return self._label_axes()

    @classmethod
    @functools.cache
    def _label_axes(cls) -> dict[str, list[int]]:
        places = {
            table: [place for place, axis in enumerate(axes, 1) if axis == "label"]
            for table, axes in cls.tables.items()
        }
        return {layer + table: x for table, x in places.items() if x for layer in layers.ALL}

    @functools.cached_property
    def declared(self) -> Vocabulary | None:
        """The declared labels. Nothing changes them, so all counts of this kind share them."""
        if self.labels is None:
            return None
        if not 0 < (n := len(self.labels)) <= MAX_LABELS:
            raise ValueError(f"There must be from 1 to {MAX_LABELS:,} labels, not {n:,}.")
        vocabulary = Vocabulary(MAX_LABELS, "")
        listing = show(list(self.labels[:20]))
        remedy = Advice(
            f"The declared labels are {listing}.",
            f"The classes, which --labels sets, are {listing}.",
        )
        vocabulary.declare(listed("labels", self.labels), remedy)
        if (extra := self.non_class()) is not None:
            vocabulary.admit(extra)
        return vocabulary

    @functools.cached_property
    def n_numbered(self) -> int | None:
        """The number of declared labels, if they are 0, 1, 2 and on."""
        labels = self.labels or ()
        return len(labels) if all(map(operator.eq, labels, itertools.count())) else None

    @property
    def declared_labels(self) -> list[Label] | None:
        return self.declared and self.declared.as_declared()  # type: ignore[return-value]
