"""Rates of every group at once."""

from typing import Literal, NamedTuple

import numpy as np

from streammetrics.arrays import Array, Columns, Label, objects, sum_by
from streammetrics.core import layers
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.inputs.batch import choice
from streammetrics.inputs.labels import Coded
from streammetrics.inputs.vocabulary import Vocabulary
from streammetrics.kernels.numbering import lexical_order
from streammetrics.kernels.table import Table
from streammetrics.metrics import classes, rates, totals
from streammetrics.metrics.rates import Totals
from streammetrics.undo import Undo

GroupAverage = Literal["binary", "micro", "macro", "weighted"] | None
_AVERAGES = ("binary", "micro", "macro", "weighted", None)


def rate_names(iou: bool) -> tuple[str, ...]:
    return ("precision", "recall", "f1", "jaccard") if iou else ("precision", "recall", "f1")


class Grouped(NamedTuple):
    """Counts by group, and by each pair of a group and a class that occurs, in report order."""

    keys: Array
    rows: Array
    weight: Array  # that accuracy is a share of
    right: Array
    labels: list[Label]
    has_all_classes: bool  # whether each group has them all, even those that it never met
    group: Array  # of each pair, as a place in `keys`
    label: Array  # and in `labels`
    totals: Totals

    @classmethod
    def of(cls, counts: Counts[Kind], with_rest: bool = False) -> "Grouped":
        """With `with_rest`, the rows that are in no group come last, under the key None."""
        rows, weight, right = totals.by_group(counts)  # first, as it sums a sparse table's cells
        slots, codes, found = totals.by_group_and_class(counts)
        order, (class_place, size) = counts.groups.order(), counts.class_places()
        rest = [None] * bool(with_rest and rows[0])
        group = np.concatenate([[len(order) if rest else -1], np.argsort(order)])[slots]
        label = class_place[codes]
        (kept,) = ((group >= 0) & (label < size)).nonzero()
        kept = kept[lexical_order((group[kept], label[kept]))]
        shown = np.append(order + 1, 0) if rest else order + 1
        return cls(
            objects([*counts.groups.values(order), *rest]),
            rows[shown],
            weight[shown],
            right[shown],
            counts.classes(),
            counts.kind.labels is not None or bool(counts.width),
            group[kept],
            label[kept],
            found.select(kept),
        )

    @classmethod
    def by_bucket(cls, counts: Counts[Kind]) -> tuple["Grouped", Array]:
        """Each group's rows in each bucket as a group, and the place of the one it is part of."""
        names = [name for name in counts.tables if layers.of(name) == layers.BUCKETS]
        names = [name for name in names if layers.plain(name) != "skipped"]
        tables = {layers.plain(name): counts.cells(name) for name in names}
        used = np.unique(np.concatenate([cells.coords[0] for cells in tables.values()]))
        view = counts.holding({name: Table(len(cells.coords)) for name, cells in tables.items()})
        for name, cells in tables.items():
            slots = (used.searchsorted(cells.coords[0]) + 1).astype(np.int32)
            view.tables[name].add(cells.at(slots, *cells.coords[1:]), Undo())
        view.groups = Vocabulary(len(used), "")
        view.groups.encode(Coded("buckets", np.arange(len(used))))
        places = np.append(len(counts.groups), np.argsort(counts.groups.order()))
        return cls.of(view), places[used // layers.STRIDE]

    def of_class(self, place: int | None) -> Totals:
        """Each group's totals of one class, or with None of all classes together."""
        which = slice(None) if place is None else self.label == place
        hits, actual, predicted = (
            sum_by(self.group[which], amounts[which], len(self.keys)) for amounts in self.totals[:3]
        )
        if (is_unknown := np.isnan(self.totals.actual)).any():  # those truths may be of any class
            actual[self.group[is_unknown]] = np.nan
        return Totals(hits, actual, predicted, self.weight)

    def table(self, average: str | None, fill: float, iou: bool, positive: int = -1) -> Columns:
        names = rate_names(iou)
        if average is None:
            return {
                "group": self.keys[self.group],
                "label": objects(self.labels)[self.label],
                **{name: rates.rate(name, self.totals, None, fill) for name in names},
                "support": self.totals.actual,
            }
        table: Columns = {"group": self.keys, "n_samples": self.rows}
        table["accuracy"] = rates.divide(self.right, self.weight, np.nan)
        if average in ("binary", "micro"):
            found = self.of_class(positive if average == "binary" else None)
            values = [rates.rate(name, found, None, fill) for name in names]
        else:
            n_classes = len(self.labels) if self.has_all_classes else None
            pairs, axis = rates.by_part(self.totals, self.group, self.weight, n_classes)
            values = [rates.rate(name, pairs, average, fill, axis=axis) for name in names]
        for name, column in zip(names, values, strict=True):
            table[name] = np.where(self.rows > 0, column, np.nan)
        return table | ({"support": found.actual} if average == "binary" else {})


def positive_place(counts: Counts[Kind], average: str | None, pos_label: Label) -> int:
    """Check the options as the rates do, and find the class that "binary" is of, or -1."""
    choice("average", average, _AVERAGES)
    places = classes.chosen(counts, average, None, pos_label)
    return -1 if isinstance(places, slice) else int(places[0])


def of_pair(
    pair: Counts[Kind], average: str | None, fill: float, iou: bool, pos_label: Label
) -> Columns:
    """The columns of both models side by side, as `f1_a` and `f1_b`."""
    both = totals.side(pair, "ab")
    positive, whole = positive_place(both, average, pos_label), Grouped.of(both)
    place_of = {label: place for place, label in enumerate(whole.labels)}
    tables = []
    for model in "ab":
        side = Grouped.of(totals.side(pair, model))
        places = np.array([place_of[label] for label in side.labels], np.int64)
        if average is None:
            side = _widened(side._replace(label=places[side.label]), whole)
        own = np.append(np.flatnonzero(places == positive), -1)[0]
        tables.append(side.table(average, fill, iou, int(own)))
    table: Columns = {}
    for name, column in tables[0].items():
        is_shared = name in ("group", "label", "n_samples", "support")
        table |= (
            {name: column} if is_shared else {f"{name}_a": column, f"{name}_b": tables[1][name]}
        )
    return table


def _widened(side: Grouped, whole: Grouped) -> Grouped:
    """One model's counts, with zeros for the pairs that only the other model met."""
    own, every = (x.group.astype(np.int64) * len(whole.labels) + x.label for x in (side, whole))
    places = np.full(len(every), -1)
    places[np.searchsorted(every, own)] = np.arange(len(own))
    return whole._replace(totals=side.totals.select(places))
