"""All that an accumulator has seen: two vocabularies, and tables over their codes."""

from collections.abc import Callable, Sequence
from typing import Generic, Protocol, Self, TypeVar, final

import numpy as np

from streammetrics.advice import Advice
from streammetrics.arrays import Array, Label
from streammetrics.core import layers
from streammetrics.core.examples import Examples
from streammetrics.core.export import Export, Layout
from streammetrics.core.slicing import Seen
from streammetrics.inputs.named_columns import Names
from streammetrics.inputs.vocabulary import Vocabulary
from streammetrics.kernels.bins import Bins
from streammetrics.kernels.buckets import N_BUCKETS
from streammetrics.kernels.table import Cells, Store, Table, concatenate
from streammetrics.state import State


class Schema(Layout, Protocol):
    """What counts need to know of their `Kind`."""

    @property
    def class_axes(self) -> dict[str, list[int]]: ...
    @property
    def declared(self) -> Vocabulary | None: ...
    def new_store(self, counts: "Counts[Self]", table: str) -> Store: ...
    def named_labels(self) -> list[Label]: ...
    def non_class(self) -> Label | None: ...


K = TypeVar("K", bound=Schema, covariant=True)

MAX_LABELS = 10_000_000
MAX_GROUPS = 1_000_000
_NO_CODES = np.zeros(0, np.intp)
_OF_ALL_ROWS = {"counts", "unanswered", "labels"}  # the tables that say which labels occur
_TOO_MANY = "That is more than {:,} {}. Is it a column of IDs, times or measurements?"
_TOO_MANY_LABELS = _TOO_MANY.format(MAX_LABELS, "labels")
TOO_MANY_GROUPS = _TOO_MANY.format(MAX_GROUPS, "groups")
_TOO_MANY_SLICES = _TOO_MANY.format(MAX_GROUPS, "slices")

_MIXED = "Rows with and without clusters cannot be counted together."
MIXED = Advice(
    f"{_MIXED} Give cluster= to all, or none.",
    f"{_MIXED} Make all states with the same --cluster, --id and --confidence.",
)


@final
class Counts(Generic[K]):
    """Plain data, which only a `Recorder` changes.

    Axis 0 of every table is the group's slot: 0 for none, and `c + 1` for the key with code `c`.
    """

    def __init__(self, kind: K) -> None:
        self.kind = kind
        self.labels = kind.declared or Vocabulary(MAX_LABELS, _TOO_MANY_LABELS)
        self.groups = Vocabulary(MAX_GROUPS, _TOO_MANY_SLICES if kind.slicing else TOO_MANY_GROUPS)
        self.tables: dict[str, Store] = {}
        self.width: int | None = None  # of matrices, for kinds that need it to stay the same
        self.fields: Names = ()  # the names of their columns, if the first ones had any
        self.has_bfloat16 = False  # among the scores, which decides when they reach a threshold
        self.about_rows = 0.0  # near enough to refuse what would overflow
        self.is_clustered = False
        self.columns: dict[str, Seen] = {}  # of slices; it is replaced, and never changed
        self.examples: Examples | None = None  # until some row is given one
        self.keeps_weightless = False  # whether a row of weight 0 adds a class, as in scikit-learn
        self.chosen_columns: list[int] | None = None  # of a view: the scores that averages are over
        self._weightless: Array | None = None  # of a view, which has the classes of its source

    def store(self, table: str) -> Store:
        """A table, which is new and empty if it has no cells yet."""
        return self.tables.get(table) or self.kind.new_store(self, layers.plain(table))

    def cells(self, table: str) -> Cells:
        return self.store(table).cells()

    def answers(self) -> Cells:
        """The cells of all counted rows. A missing prediction has the code after the last label."""
        cells = self.cells("counts")
        if "unanswered" in self.tables:
            slots, true, *predictions, gaps = (rest := self.cells("unanswered")).coords
            none = len(self.labels)
            marked = (np.where(gaps >> n & 1, none, x) for n, x in enumerate(predictions))
            cells = concatenate([cells, rest.at(slots, true, *marked)])
        if "counts" in self.kind.label_axes and len(weightless := self.weightless()):
            # Readers need each truth to be a class. These rows weigh nothing, so any will do.
            slots, true, *predictions = cells.coords
            is_odd = np.isin(true, weightless)
            moved = (np.where(is_odd, true, x) for x in predictions)
            return cells.at(slots, np.where(is_odd, self.class_codes()[0], true), *moved)
        return cells

    def finds_classes_by_weight(self) -> bool:
        """Whether the classes are the labels that rows with some weight have, and no others."""
        return not (self.labels.declared or self.width or self.keeps_weightless)

    def weightless(self) -> Array:
        """The codes of labels that are no classes, since only rows of weight 0 have them.

        If the kind has `class_axes`, a label that is only on other axes is no class either.
        """
        if self._weightless is not None:
            return self._weightless
        if not self.finds_classes_by_weight():
            return _NO_CODES
        for name, table in self.tables.items():
            if name in _OF_ALL_ROWS and type(table) is Table and table.may_have_weightless():
                break
        else:
            if not self.kind.class_axes:
                return _NO_CODES
        has_weight = np.zeros(len(self.labels), bool)
        axes = self.kind.class_axes or {x: self.kind.label_axes.get(x, []) for x in _OF_ALL_ROWS}
        for name in self.tables.keys() & axes:
            cells = self.cells(name)
            for axis in axes[name]:
                has_weight[cells.coords[axis][cells.amounts > 0]] = True
        return np.flatnonzero(~has_weight) if has_weight.any() else _NO_CODES

    def n_samples(self) -> int:
        return self.n_rows("counts") + self.n_rows("unanswered")

    def n_skipped(self) -> int:
        return self.n_rows("skipped")

    def n_seen(self) -> int:
        return self.n_samples() + self.n_skipped()

    def n_rows(self, table: str) -> int:
        return self.tables[table].n_rows() if table in self.tables else 0

    def has_cluster_ids(self) -> bool:
        """Whether any row's bucket is that of an ID, and was not dealt."""
        tables = (self.cells(name) for name in self.tables if layers.of(name) == layers.BUCKETS)
        return any((cells.coords[0] % layers.STRIDE < N_BUCKETS).any() for cells in tables)

    def class_codes(self) -> Array:
        """The codes of the classes, in the order of reports."""
        order = self.labels.order()
        if len(weightless := self.weightless()):
            order = order.compress(~np.isin(order, weightless))
        if (other := self.kind.non_class()) is None:
            return order
        return order.compress(order != self.labels.find([other])[0])

    def classes(self) -> list[Label]:
        """The user's own labels, all of one type, in the order of reports."""
        return self.labels.values(self.class_codes())

    def class_places(self) -> tuple[Array, int]:
        """Each code's place among the classes, and their number: the place of a non-class.

        One more code than there are labels stands for no prediction.
        """
        codes = self.class_codes()
        place = np.full(len(self.labels) + 1, len(codes), np.int32)
        place[codes] = np.arange(len(codes))
        return place, len(codes)

    def label_type(self) -> type | None:
        """The type that labels must have, if that is settled."""
        return self.labels.value_type or next(map(type, self.kind.named_labels()), None)

    def holding(self, tables: dict[str, Store]) -> "Counts[K]":
        """A view, only to be read, with the same labels and these tables, in no groups."""
        view = Counts(self.kind)
        view.labels, view.width, view.tables = self.labels, self.width, tables
        view.keeps_weightless, view._weightless = self.keeps_weightless, self.weightless()
        return view

    def by_slice(self) -> "Counts[K]":
        """A view in which slices are groups. They overlap, so their sum means nothing."""
        names = (name for name in self.tables if layers.SLICES in name)
        view = self.holding({name.replace(layers.SLICES, ""): self.tables[name] for name in names})
        view.groups = self.groups
        return view

    def in_layers(
        self, build: Callable[["Counts[K]"], dict[str, Cells]], wanted: Sequence[str] = layers.ALL
    ) -> dict[str, Cells]:
        """The tables that `build` makes of each layer in turn. It must leave slots as they are."""
        built: dict[str, Cells] = {}
        for layer in {"", *map(layers.of, self.tables)} & {*wanted}:
            mine = {layers.plain(n): x for n, x in self.tables.items() if layers.of(n) == layer}
            built |= {layer + name: cells for name, cells in build(self.holding(mine)).items()}
        return built

    def kept_examples(self) -> Examples | None:
        """Return the examples within their limit. They are only to be read."""
        self.examples = self.examples and self.examples.bounded()
        return self.examples

    def canonical(self) -> State:
        """Return the labels, groups and tables in the sorted form that a state stores."""
        return self.export().canonical(self.labels.order(), self.groups.order())

    def export(self, summed: bool = True) -> Export:
        """Unless `summed`, cells may repeat, and are fit only to be added to other counts."""
        tables = {
            name: x.unsummed() if not summed and isinstance(x, Table | Bins) else x.cells()
            for name, x in self.tables.items()
        }
        labels, groups = self.labels.contents("labels"), self.groups.contents("groups")
        examples = self.kept_examples()
        notes = self.fields, self.has_bfloat16, examples and examples.copy()
        return Export(labels, groups, self.width, tables, self.kind.label_axes, *notes)

    def copy(self) -> Self:
        twin = Counts(self.kind)
        twin.labels, twin.groups = self.labels.copy(), self.groups.copy()
        twin.tables = {name: table.copy() for name, table in self.tables.items()}
        twin.width, twin.fields, twin.about_rows = self.width, self.fields, self.about_rows
        twin.is_clustered, twin.columns = self.is_clustered, self.columns
        twin.keeps_weightless, twin.has_bfloat16 = self.keeps_weightless, self.has_bfloat16
        twin.examples = self.examples and self.examples.copy()
        return twin
