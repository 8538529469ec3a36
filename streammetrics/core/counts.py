"""All that an accumulator has seen: two vocabularies, and tables over their codes."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, Protocol, Self, TypeVar, final

import numpy as np

from streammetrics.advice import (
    Advice,
)
from streammetrics.arrays import Array, Label
from streammetrics.core import layers
from streammetrics.core.export import Export, Layout
from streammetrics.core.slicing import Seen
from streammetrics.inputs.vocabulary import Vocabulary
from streammetrics.kernels.buckets import N_BUCKETS
from streammetrics.kernels.table import Cells, Store, concatenate


class Schema(Layout, Protocol):
    """What counts need to know of their `Kind`."""

    @property
    def declared(self) -> Vocabulary | None: ...
    def new_store(self, counts: "Counts[Any]", table: str) -> Store: ...
    def named_labels(self) -> list[Label]: ...
    def non_class(self) -> Label | None: ...


K = TypeVar("K", bound=Schema, covariant=True)

MAX_LABELS = 10_000_000
MAX_GROUPS = 1_000_000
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
        self.about_rows = 0.0  # near enough to refuse what would overflow
        self.is_clustered = False
        self.columns: dict[str, Seen] = {}  # of slices; it is replaced, and never changed

    def store(self, table: str) -> Store:
        """A table, which is new and empty if it has no cells yet."""
        return self.tables.get(table) or self.kind.new_store(self, layers.plain(table))

    def cells(self, table: str) -> Cells:
        return self.store(table).cells()

    def answers(self) -> Cells:
        """The cells of all counted rows. A missing prediction has the code after the last label."""
        if "unanswered" not in self.tables:
            return self.cells("counts")
        slots, true, *predictions, gaps = (cells := self.cells("unanswered")).coords
        marked = (np.where(gaps >> n & 1, len(self.labels), x) for n, x in enumerate(predictions))
        return concatenate([self.cells("counts"), cells.at(slots, true, *marked)])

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
        if (other := self.kind.non_class()) is None:
            return order
        return order.compress(order != self.labels.find([other])[0])

    def classes(self) -> list[Any]:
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

    def export(self) -> Export:
        tables = {name: table.cells() for name, table in self.tables.items()}
        labels, groups = self.labels.contents("labels"), self.groups.contents("groups")
        return Export(labels, groups, self.width, tables, self.kind.label_axes)

    def copy(self) -> Self:
        twin = Counts(self.kind)
        twin.labels, twin.groups = self.labels.copy(), self.groups.copy()
        twin.tables = {name: table.copy() for name, table in self.tables.items()}
        twin.width, twin.about_rows = self.width, self.about_rows
        twin.is_clustered, twin.columns = self.is_clustered, self.columns
        return twin
