"""The life cycle of every accumulator: copy, merge, split by group, save.

A kind keeps its counts in named tables. Axis 0 of each is the group, where 0 is no group and
the key with code `c` is `c + 1`. The rows of the table "counts" add up to `n_samples`.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Self

import numpy as np

from streammetrics.accumulators.export import Export, Groups, LabelAxes
from streammetrics.arrays import Array, Label
from streammetrics.counting.table import Cells, Store, Table
from streammetrics.errors import RowError, show
from streammetrics.inputs.batch import choice
from streammetrics.inputs.labels import checked
from streammetrics.inputs.vocabulary import Vocabulary, listed
from streammetrics.metrics.rates import Totals
from streammetrics.state import State, Stored

MAX_LABELS = 10_000_000
MAX_GROUPS = 1_000_000
_TOO_MANY = "That is more than {:,} {}. Is it a column of IDs, times or measurements?"
_TOO_MANY_LABELS = _TOO_MANY.format(MAX_LABELS, "labels")
_TOO_MANY_GROUPS = _TOO_MANY.format(MAX_GROUPS, "groups")

Additions = Iterable[tuple[str, Cells]]


class Counts(Stored):
    """Tables over two vocabularies, of labels and of groups. Merging aligns those and adds."""

    _label_axes: ClassVar[LabelAxes]

    def __init__(self, labels: Iterable[Label] | None, missing: str) -> None:
        choice("missing", missing, ("raise", "skip"))
        self._missing = missing
        self._labels = Vocabulary(MAX_LABELS, _TOO_MANY_LABELS)
        if labels is not None:
            values = labels if isinstance(labels, range) else checked(labels, "labels")
            if not 0 < len(values) <= MAX_LABELS:
                raise ValueError(
                    f"There must be from 1 to {MAX_LABELS:,} labels, not {len(values):,}."
                )
            remedy = f"The declared labels are {show(list(values[:20]))}."
            self._labels.declare(listed("labels", values), remedy)
        self._create_lock()
        self._clear()

    def _options(self) -> State:
        """The constructor's keyword arguments, but for `labels`."""
        return {"missing": self._missing}

    def _new_store(self, name: str, ndim: int) -> Store:
        return Table(ndim)

    def _settle(self) -> None:
        """Move the events of `_log` into the tables. The caller holds the lock."""

    def _clear(self) -> None:
        if not self._labels.declared:
            self._labels = Vocabulary(MAX_LABELS, _TOO_MANY_LABELS)
        self._groups = Vocabulary(MAX_GROUPS, _TOO_MANY_GROUPS)
        self._tables: dict[str, Any] = {}
        self._width: int | None = None  # of matrices, for kinds that need it to stay the same
        self._log: list[Any] = []  # single events that are checked and not yet counted

    def _reading(self) -> AbstractContextManager[Any]:
        """The gateway of every read: the lock, once the log is counted.

        Only the outermost read counts it, so that all parts of a result see the same rows.
        """
        if self._log and not self._lock._is_owned():  # type: ignore[attr-defined]
            with self._lock:
                self._settle()
        return self._lock

    def _table(self, name: str, ndim: int) -> Any:
        if name not in self._tables:
            self._tables[name] = self._new_store(name, ndim)
        return self._tables[name]

    def _cells(self, name: str, ndim: int) -> Cells:
        with self._reading():
            cells: Cells = (self._tables.get(name) or self._new_store(name, ndim)).cells()
            return cells

    def _rows_in(self, name: str) -> int:
        with self._reading():
            return int(self._tables[name].rows.sum()) if name in self._tables else 0

    @property
    def n_samples(self) -> int:
        """The number of rows counted, whatever their weights."""
        return self._rows_in("counts")

    @property
    def n_skipped(self) -> int:
        """The number of rows dropped under `missing="skip"`."""
        return self._rows_in("skipped")

    @property
    def labels(self) -> list[Any]:
        """The classes: as declared, or else those seen so far, sorted."""
        with self._reading():
            return self._labels.values(self._classes())

    def _classes(self) -> Array:
        """The codes of `labels`."""
        return self._labels.order()

    def _class_places(self) -> tuple[Array, int]:
        """Each code's place in `labels`, and their number, which is the place of a non-class."""
        classes = self._classes()
        place = np.full(len(self._labels), len(classes), np.int32)
        place[classes] = np.arange(len(classes))
        return place, len(classes)

    def _headline(self) -> dict[str, float]:
        """The few figures that stand for this accumulator in a timeline or a gauge."""
        return {}

    def _class_totals(self) -> tuple[list[Any], Totals] | None:
        """The classes with their hits and misses, for kinds that have those."""
        return None

    @property
    def groups(self) -> Mapping[Any, Self]:
        """A read-only snapshot of each group's own accumulator, sorted by key."""
        with self._reading():
            return Groups(self._export(), self._groups.copy(), self._holding)

    def empty(self) -> Self:
        """A new accumulator with the same options and no counts."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        twin._create_lock()
        twin._clear()
        return twin

    def copy(self) -> Self:
        """An independent accumulator with the same options and counts."""
        twin = self.empty()
        with self._reading():
            twin._labels, twin._groups = self._labels.copy(), self._groups.copy()
            twin._tables = {name: table.copy() for name, table in self._tables.items()}
            twin._width = self._width
        return twin

    def reset(self) -> Self:
        """Forget all counts, and all labels that were not declared."""
        with self._lock:
            self._clear()
        return self

    def merge(self, *others: Self) -> Self:
        """Add the counts of `others`, which stay as they are, and return this accumulator."""
        for other in others:
            self._require_alike(other)
        self._add([other._export() for other in others])
        return self

    def __add__(self, other: Self) -> Self:
        return self.copy().merge(other) if isinstance(other, Counts) else NotImplemented

    def __radd__(self, zero: int) -> Self:
        return self.copy() if isinstance(zero, int) and zero == 0 else NotImplemented

    def __iadd__(self, other: Self) -> Self:
        return self.merge(other)

    def __copy__(self) -> Self:
        return self.copy()

    def __repr__(self) -> str:
        with self._reading():
            groups = f", {len(self._groups):,} groups" if len(self._groups) else ""
            return (
                f"<{self._kind}: {self.n_samples:,} rows, {len(self._classes()):,} labels{groups}>"
            )

    def _require_alike(self, other: "Counts") -> None:
        if getattr(other, "_kind", None) != self._kind:
            raise ValueError(f"Cannot merge {type(other).__name__} into {self._kind}.")
        mine, theirs = self._options(), other._options()
        if self._labels is not other._labels:
            mine["labels"], theirs["labels"] = (
                self._labels.as_declared(),
                other._labels.as_declared(),
            )
        for name in mine:
            if mine[name] != theirs[name]:
                raise ValueError(
                    f"Cannot merge {name}={show(theirs[name])} into {name}={show(mine[name])}. "
                    "Make every part from one accumulator, with empty()."
                )

    def _commit(self, prepare: Callable[[], Additions]) -> None:
        """Add what `prepare` returns. If it raises, forget the labels and groups it added."""
        with self._lock:
            self._settle()
            marks, width = (self._labels.mark(), self._groups.mark()), self._width
            try:
                additions = prepare()
                self._check_labels()
            except BaseException:
                self._labels.restore(marks[0])
                self._groups.restore(marks[1])
                self._width = width
                raise
            for name, cells in additions:
                if len(cells.rows):
                    self._table(name, len(cells.coords)).add(cells)

    def _check_labels(self) -> None:
        """Refuse a set of labels that this kind cannot hold."""

    def _keep_width(self, width: int | None, name: str) -> None:
        if width is not None and self._width not in (None, width):
            raise ValueError(f"{name} has {width} columns, where earlier rows had {self._width}.")
        self._width = self._width or width

    def _export(self) -> Export:
        with self._reading():
            tables = {name: table.cells() for name, table in self._tables.items()}
            labels, groups = self._labels.contents("labels"), self._groups.contents("groups")
            return Export(labels, groups, self._width, tables, self._label_axes)

    def _add(self, exports: list[Export]) -> None:
        def align() -> Additions:
            maps = []
            for export in exports:
                self._keep_width(export.width, "One accumulator")
                try:
                    maps.append(
                        (self._labels.encode(export.labels), self._groups.encode(export.groups))
                    )
                except RowError as error:
                    raise ValueError(
                        f"Cannot merge {error.argument} that hold {error.problem}. {error.remedy}"
                    ) from None
            return (
                item
                for export, (labels, groups) in zip(exports, maps, strict=True)
                for item in export.recoded(labels, groups)
            )

        self._commit(align)

    def _holding(self, export: Export) -> Self:
        """A new accumulator with these options and those counts."""
        twin = self.empty()
        twin._add([export])
        return twin

    def _relabelled(self, labels: Callable[[Any], Any], groups: Callable[[Any], Any]) -> Self:
        """A copy whose labels and group keys went through a function. Equal ones are joined."""
        return self._holding(self._export().renamed(labels, groups))

    def _state(self) -> State:
        with self._reading():
            counts = self._export().canonical(self._labels.order(), self._groups.order())
        return {"options": self._options(), "declared": self._labels.declared, **counts}

    def _compared(self) -> State:
        state = self._state()
        for table in state["tables"].values():  # weights of 1 are the same as none
            table.setdefault("weights", table["rows"].astype(np.float64))
        return state

    @classmethod
    def _restore(cls, state: State) -> Self:
        restored = cls(labels=state["labels"][: state["declared"]] or None, **state["options"])
        restored._add([Export.from_state(state, cls._label_axes)])
        return restored
