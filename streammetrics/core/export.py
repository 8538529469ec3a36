"""An accumulator's contents, detached from it: what merging, saving and `groups` work on."""

import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol, TypeVar

import numpy as np

from streammetrics.arrays import Array, Label
from streammetrics.core import layers
from streammetrics.core.examples import Examples, cell_key
from streammetrics.core.slicing import Slicing
from streammetrics.inputs.labels import Coded, checked, factorize, one
from streammetrics.inputs.named_columns import Names
from streammetrics.inputs.vocabulary import Vocabulary, listed
from streammetrics.kernels.numbering import lexical_order, renumber
from streammetrics.kernels.table import Cells, concatenate
from streammetrics.state import State

T = TypeVar("T")

_FEW = 256  # numbers, with which Python's own loops are quicker than a call of NumPy


Axis = Literal["label"] | range  # the codes of labels, or these numbers


class Layout(Protocol):
    """What a `Kind` says about the shape of its tables."""

    @property
    def slicing(self) -> Slicing | None: ...
    @property
    def label_axes(self) -> dict[str, list[int]]: ...
    def axes(self, table: str) -> tuple[Axis, ...]: ...


class Export(NamedTuple):
    """Tables as lists of cells, with what their codes stand for."""

    labels: Coded  # row `c` is the label with code `c`
    groups: Coded
    width: int | None
    tables: dict[str, Cells]
    label_axes: dict[str, list[int]]
    fields: Names = ()  # the names of the columns of matrices
    has_bfloat16: bool = False
    examples: Examples | None = None

    def n_seen(self, dtype: type = np.int64) -> int:
        """The number of rows, with the skipped ones."""
        total = 0
        for name in self.tables.keys() & layers.SEEN:
            rows = self.tables[name].rows
            total += sum(rows.tolist()) if len(rows) < _FEW else int(rows.sum(dtype=dtype))
        return total

    def about_rows(self) -> float:
        """The same in a form that cannot overflow, for counts that have not been accepted yet."""
        return float(self.n_seen(float))

    def has_rows(self, layer: str = "") -> bool:
        for name, cells in self.tables.items():
            if layers.of(name) == layer and name != "skipped" and len(cells.rows):
                return True
        return False

    def total(self) -> "Export":
        """Of slices: the counts of all rows."""
        tables = {name: x for name, x in self.tables.items() if layers.SLICES not in name}
        examples = self.examples and self.examples.pooled()
        return self._replace(groups=listed("groups", []), tables=tables, examples=examples)

    def ungrouped(self) -> "Export":
        """The rows that are in no group."""
        tables = {
            name: x.take(x.coords[0] < layers.stride(name)) for name, x in self.tables.items()
        }
        examples = self.examples and self.examples.regrouped({None: None})
        return self._replace(
            groups=listed("groups", []), tables=tables, examples=examples
        ).trimmed()

    def by_slice(self) -> "Export":
        """Of slices: counts in which each is a group."""
        tables = {
            name.replace(layers.SLICES, ""): cells
            for name, cells in self.tables.items()
            if layers.SLICES in name
        }
        return self._replace(tables=tables)

    def recoded(self, labels: Array, groups: Array) -> Iterator[tuple[str, Cells]]:
        """The tables, with each old code replaced by the new one at its place."""
        recodes = not _is_identity(labels)
        slots = None if _is_identity(groups) else np.concatenate([[0], groups + 1], dtype=np.int32)
        for name, cells in self.tables.items():
            coords = list(cells.coords)
            if slots is not None:
                coords[0] = layers.moved(name, coords[0], slots)
            for axis in self.label_axes.get(name, ()) if recodes else ():
                coords[axis] = labels[coords[axis]]
            yield name, cells.at(*coords)

    def scaled(self, factor: float | Array) -> "Export":
        """Multiply the weights by one factor, or by one for each place on the last axis."""
        tables = dict(self.tables)
        for name, cells in self.tables.items():
            if layers.plain(name) != "skipped":
                own = factor[cells.coords[-1]] if isinstance(factor, np.ndarray) else factor
                tables[name] = cells._replace(weights=(cells.amounts.T * own).T)
        return self._replace(tables=tables)

    def negated(self) -> "Export":
        tables = {
            name: Cells(x.coords, -x.rows, None if x.weights is None else -x.weights)
            for name, x in self.tables.items()
        }
        return self._replace(tables=tables)

    def occupied(self) -> "Export":
        """Without the empty cells, and the rounding errors, that a subtraction leaves."""
        tables = {}
        for name, (coords, rows, weights) in self.tables.items():
            if not len(rows):
                continue
            if rows.min() < 0:
                raise ValueError("What it corrects was not counted.")
            weights = None if weights is None else np.where(rows > 0, weights.clip(0), 0)
            if len(kept := np.flatnonzero(rows.reshape(len(rows), -1).max(axis=1))):
                tables[name] = Cells(coords, rows, weights).take(kept)
        return self._replace(tables=tables).trimmed()

    def renamed(
        self, labels: Callable[[Label], Label], groups: Callable[[Label], Label]
    ) -> "Export":
        old_labels, old_keys = self.labels.tolist(), self.groups.tolist()
        new_labels, new_keys = list(map(labels, old_labels)), list(map(groups, old_keys))
        examples = self.examples
        if examples is not None:
            names = dict(zip(old_labels, map(cell_key, new_labels), strict=True))
            keys = dict(zip(old_keys, map(cell_key, new_keys), strict=True))
            examples = examples.moved(lambda key, x: (keys.get(key), tuple(map(names.get, x))))
        return self._replace(
            labels=listed("labels", new_labels),
            groups=listed("groups", new_keys),
            examples=examples,
        )

    def moved(self, to: Array) -> dict[str, Cells]:
        """The tables, with each slot's rows at its place in `to`, or dropped if that is -1."""
        tables, keeps_all = {}, to.min(initial=0) >= 0
        for name, cells in self.tables.items():
            slots = layers.moved(name, cells.coords[0], to)
            cells = cells.at(slots, *cells.coords[1:])
            tables[name] = cells if keeps_all else cells.take(slots >= 0)
        return tables

    def regrouped(self, kept: Array, keys: Coded) -> "Export":
        """Only the groups with the codes `kept`, each under its new key, or under none."""
        keyed = np.ones(len(kept), bool) if keys.absent is None else ~keys.absent
        slots = np.full(len(self.groups.codes) + 1, -1)
        slots[kept + 1] = np.cumsum(keyed) * keyed
        tables = self.moved(slots)
        examples = self.examples and self.examples.regrouped(
            dict(zip(self.groups.take(kept).tolist(), map(cell_key, keys.tolist()), strict=True))
        )
        return self._replace(groups=keys.take(keyed), tables=tables, examples=examples).trimmed()

    def repartitioned(self, keys: Array) -> "Export":
        """Each slot's rows as the group with its number in `keys`, or dropped if that is -1."""
        is_kept = keys >= 0
        slots = np.where(is_kept, np.cumsum(is_kept), -1).astype(np.int32)
        tables = self.moved(slots)
        return self._replace(groups=Coded("groups", keys[is_kept]), tables=tables, examples=None)

    def canonical(self, label_order: Array, group_order: Array) -> State:
        """The stored form, in which the order of arrival has left no trace."""
        tables = {}
        for name, cells in self.recoded(np.argsort(label_order), np.argsort(group_order)):
            order = lexical_order(coords := narrow(np.stack(cells.coords)))
            tables[name] = {"coords": coords.take(order, 1), "rows": narrow(cells.rows)[order]}
            if cells.weights is not None:
                tables[name]["weights"] = cells.weights[order]
        return {
            "labels": self.labels.take(label_order).tolist(),
            "groups": self.groups.take(group_order).tolist(),
            "width": self.width,
            "tables": dict(sorted(tables.items())),
        } | ({} if self.examples is None else {"examples": self.examples.stored()})

    def notes(self) -> State:
        """What is known of the form of the scores, if anything. Equal counts may differ in it."""
        notes = {"fields": list(self.fields), "has_bfloat16": self.has_bfloat16}
        return {key: value for key, value in notes.items() if value}

    @classmethod
    def from_state(cls, state: State, kind: Layout) -> "Export":
        labels, groups = (listed(key, checked(state[key], key)) for key in ("labels", "groups"))
        tables = {}
        for name, table in state["tables"].items():
            coords, rows = table["coords"].astype(np.int64), table["rows"].astype(np.int64)
            axes = [
                range(len(labels.codes)) if x == "label" else x
                for x in kind.axes(layers.plain(name))
            ]
            axes.insert(0, range((len(groups.codes) + 1) * layers.stride(name)))
            if layers.of(name) not in (layers.ALL if kind.slicing else ("", layers.BUCKETS)):
                raise KeyError(name)
            if coords.shape != (len(axes), len(rows)) or not _fits(coords, table["coords"], axes):
                raise ValueError(f"its table {name!r} does not match its labels and groups")
            weights = table.get("weights")
            if (
                table["rows"].dtype.kind not in "iu"
                or (not _is_unsigned(table["rows"]) and np.minimum.reduce(rows, None) < 0)
                or not _are_weights(weights, rows)
            ):
                raise ValueError(f"its table {name!r} has negative or broken counts")
            tables[name] = Cells(tuple(coords), rows, weights)
        notes = tuple(map(str, state.get("fields", ()))), bool(state.get("has_bfloat16"))
        examples = Examples.from_state(state["examples"]) if "examples" in state else None
        return cls(labels, groups, state["width"], tables, kind.label_axes, *notes, examples)

    def trimmed(self) -> "Export":
        """Without the labels that no cell uses. The columns of a matrix are labels regardless."""
        if (self.width or 0) > 1 or self.tables.keys().isdisjoint(self.label_axes):
            return self
        return self.with_used_labels()

    def with_used_labels(self) -> "Export":
        """With only the labels that some cell uses, whatever the form of the rows."""
        tables = dict(self.tables)
        axes = [(name, axis) for name in tables for axis in self.label_axes.get(name, ())]
        columns = [tables[name].coords[axis] for name, axis in axes]
        used, codes = renumber(columns, len(self.labels.codes))
        for (name, axis), new in zip(axes, codes, strict=True):
            coords = tables[name].coords
            tables[name] = tables[name].at(*coords[:axis], new, *coords[axis + 1 :])
        return self._replace(labels=self.labels.take(used), tables=tables)


def _is_identity(codes: Array) -> bool:
    if len(codes) < _FEW:
        return bool(codes.tolist() == list(range(len(codes))))
    return not np.count_nonzero(codes != np.arange(len(codes)))


def _is_unsigned(stored: Array) -> bool:
    """Whether its type alone shows that no number is negative, even as an int64."""
    return stored.dtype.kind == "u" and stored.itemsize < 8


def _fits(coords: Array, stored: Array, axes: list[range]) -> bool:
    lows = [0] * len(axes)
    if not _is_unsigned(stored) or any(axis.start > 0 for axis in axes):
        lows = np.minimum.reduce(coords, 1).tolist()
    highs = np.maximum.reduce(coords, 1).tolist()
    return all(map(operator.contains, axes * 2, lows + highs))


def _are_weights(weights: Array | None, rows: Array) -> bool:
    return weights is None or (weights.shape == rows.shape and bool((weights >= 0).all()))


def narrow(integers: Array) -> Array:
    """Return some integers in the smallest type that holds them, as a state stores them."""
    fits = (highest := integers.max()) < 2**32 and integers.min() >= 0
    return integers.astype(np.min_scalar_type(highest) if fits else np.int64)


class Groups(Mapping[Label, T]):
    """Group keys to accumulators, each built when it is asked for."""

    def __init__(
        self, export: Export, keys: Vocabulary, build: Callable[[Label, Export], T]
    ) -> None:
        by_group = {
            name: cells.take(np.argsort(cells.coords[0], kind="stable"))
            for name, cells in export.tables.items()
        }
        self._export, self._keys, self._build = export._replace(tables=by_group), keys, build
        self._examples = export.examples.by_group() if export.examples else {}

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[Label]:
        return iter(self._keys.values(self._keys.order()))

    def __repr__(self) -> str:
        return f"<{len(self):,} groups>"

    def __getitem__(self, key: object) -> T:
        try:
            (code,) = self._keys.find([one(key, "group")])
        except ValueError:
            code = -1
        if code < 0:
            raise KeyError(key)
        tables = {}
        for name, cells in self._export.tables.items():
            ends = np.array([code + 1, code + 2], cells.coords[0].dtype) * layers.stride(name)
            part = cells.take(slice(*cells.coords[0].searchsorted(ends)))
            tables[name] = part.at(part.coords[0] - ends[0], *part.coords[1:])
        width = self._export.width if "counts" in tables and len(tables["counts"].rows) else None
        alone = self._export._replace(groups=listed("groups", []), width=width, tables=tables)
        (found,) = self._keys.values(np.array([code]))
        if alone.examples is not None:
            examples = self._examples.get(found) or Examples(alone.examples.cutoff)
            alone = alone._replace(examples=examples)
        return self._build(found, alone.trimmed())


def side_by_side(exports: Sequence[Export]) -> tuple[Export, Array]:
    """Join exports as whole arrays, so that each of their slots becomes a group of its own.

    Returns the result, and for each of its groups the number of the export that it came from. The
    key of an export's rows in no group is absent. Equal labels are listed once for each export that
    has them, and become one when the result is added to counts.
    """
    labels = [export.labels.tolist() for export in exports]
    keys = [[None, *x.groups.tolist()] if len(x.groups.codes) else [None] for x in exports]
    first_code = np.cumsum([0, *map(len, labels)], dtype=np.int32)
    first_slot = np.cumsum([1, *map(len, keys)])
    label_axes, tables = exports[0].label_axes if exports else {}, {}
    for name in dict.fromkeys(name for export in exports for name in export.tables):
        owners = [number for number, export in enumerate(exports) if name in export.tables]
        parts = [exports[number].tables[name] for number in owners]
        owner = np.repeat(np.array(owners, np.int32), [len(part.rows) for part in parts])
        cells = concatenate(parts)
        coords = [cells.coords[0] + first_slot[owner] * layers.stride(name), *cells.coords[1:]]
        for axis in label_axes.get(name, ()):
            coords[axis] = coords[axis] + first_code[owner]
        tables[name] = cells.at(*coords)
    joined = Export(
        listed("labels", list(itertools.chain.from_iterable(labels))),
        factorize("groups", list(itertools.chain.from_iterable(keys))),
        next((export.width for export in exports if export.width is not None), None),
        tables,
        label_axes,
    )
    return joined, np.repeat(np.arange(len(exports)), np.diff(first_slot))
