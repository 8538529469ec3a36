"""The signals' losses and cases in each pane. Many panes are read as the groups of one table."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from streammetrics.arrays import Array, Label
from streammetrics.core.counts import Counts
from streammetrics.core.export import Export, side_by_side
from streammetrics.core.kind import Feature, Kind
from streammetrics.core.layers import COUNTED
from streammetrics.core.recorder import counts_of
from streammetrics.kernels.table import concatenate
from streammetrics.metrics import totals
from streammetrics.metrics.rates import divide
from streammetrics.monitor.history.baseline import WINDOW
from streammetrics.monitor.history.signals import MAX_GROUPS, Signals, whole_and_groups
from streammetrics.monitor.stacks import Stack
from streammetrics.stats.subjects import decided

_MOST_PANES, _MOST_VALUES = 512, 1 << 19  # in one batch


class PaneSource(Protocol):
    """The panes that an alarm judges."""

    def steps(self) -> Sequence[int]:
        """Return the indices of the panes that have rows, in order."""

    def counts(self, index: int) -> Counts[Kind]:
        """Return the counts of one of those panes."""

    def stack(self, first: int, last: int) -> Stack | None:
        """Return the panes from `first` to `last` in one table, if they are kept in that form."""


class OtherGroups(NamedTuple):
    """What one pane has of its largest groups that the history lacks."""

    places: Mapping[Label, int]  # in the arrays, which end with an empty group
    n_rows: Array
    losses_and_cases: Array  # stacked, and then by group and ratio

    def find(self, keys: Sequence[Label]) -> Array:
        """Return the places of some groups, and that of the empty one for those that it lacks."""
        return np.fromiter(map(self.places.get, keys, itertools.repeat(-1)), int, len(keys))


NO_OTHERS = OtherGroups({}, np.zeros(1, int), np.zeros((2, 1, 1)))


class Reading(NamedTuple):
    """The figures of one pane."""

    losses_and_cases: Array  # stacked, and then by followed group and ratio
    others: OtherGroups
    n_rows: int
    n_skipped: int


def panes_at_once(signals: Signals, n_others: int = MAX_GROUPS) -> int:
    """Return how many panes make a batch, if each has this many groups that the history lacks."""
    n_rows = 1 + len(signals.groups) + min(n_others, MAX_GROUPS)
    n_values = n_rows * max(int(signals.starts[-1]), len(signals.labels))
    return min(max(_MOST_VALUES // n_values, 1), _MOST_PANES)


def read_panes(
    signals: Signals, panes: Iterable[Counts[Kind]], with_others: bool = True
) -> Iterator[Reading]:
    """Yield the figures of each pane."""
    for some in _split_into_batches(signals, panes):
        ratios, rest = signals.split_metrics(some[0].kind)
        views = [*map(decided, some)] if ratios else some
        batch = _Batch(
            signals, views[0].kind, *side_by_side([x.export() for x in views]), with_others
        )
        if ratios:
            batch.read_ratios(ratios, _negative_class(signals, some))
        if rest:
            batch.read_each(rest, some)
        yield from batch.readings()


def read_steps(
    signals: Signals, kind: Kind, source: PaneSource, steps: Sequence[int], with_others: bool = True
) -> dict[int, Reading]:
    """Return the figures of a batch of panes by index. Many are read straight from their stack."""
    if (
        len(steps) > WINDOW
        and _can_read_stacks(signals, kind)
        and (stack := source.stack(steps[0], steps[-1]))
    ):
        batch = _Batch(signals, stack.kind, *stack.side_by_side(), with_others)
        batch.read_ratios(signals.split_metrics(stack.kind)[0])
        found = dict(zip(stack.indices.tolist(), batch.readings(), strict=True))
        return {index: found[index] for index in steps if index in found}
    return dict(
        zip(steps, read_panes(signals, map(source.counts, steps), with_others), strict=True)
    )


def _can_read_stacks(signals: Signals, kind: Kind) -> bool:
    """Return whether all signals come from the totals of labels that were counted as such."""
    if signals.split_metrics(kind)[1] or Feature.CURVES in kind.offers:
        return False
    return decided(empty := Counts(kind)) is empty


def _split_into_batches(
    signals: Signals, panes: Iterable[Counts[Kind]]
) -> Iterator[list[Counts[Kind]]]:
    """The audits that stand for some panes have batches of their own."""
    for _, alike in itertools.groupby(panes, lambda x: Feature.AUDIT in x.kind.offers):
        some, load = [], 0.0
        for counts in alike:
            some.append(counts)
            n_groups = len(counts.groups)
            if (load := load + 1 / panes_at_once(signals, n_groups) + n_groups / _MOST_VALUES) >= 1:
                yield some
                some, load = [], 0.0
        if some:
            yield some


def _negative_class(signals: Signals, panes: Sequence[Counts[Kind]]) -> int:
    """Return the place of the negative class of binary scores, or else -1.

    A pane whose truths are all positive does not know that class's name.
    """
    positive = getattr(panes[0].kind, "pos_label", None)
    is_binary = Feature.CURVES in panes[0].kind.offers and any(x.width == 1 for x in panes)
    if is_binary and len(signals.labels) == 2 and positive in signals.labels:
        return 1 - signals.labels.index(positive)
    return -1


class _Batch:
    """Panes side by side. Each group of each pane has a slot, and `owners` gives the slots' panes.

    The result has a row for each followed group of each pane, then rows for the other groups, and
    last a row that stays empty.
    """

    def __init__(
        self, signals: Signals, kind: Kind, joined: Export, owners: Array, with_others: bool
    ) -> None:
        self._signals, self._kind, self._joined, self._owners = signals, kind, joined, owners
        self._keys = keys = joined.groups.tolist()
        self._n_panes, self._n_known = int(owners.max()) + 1, 1 + len(signals.groups)
        self._sizes = sizes = self._by_slot(joined.by_slice() if kind.slicing else joined, COUNTED)
        known = np.fromiter(map(signals.rows.get, keys, itertools.repeat(-1)), int, len(keys))
        self._rows = np.where(known < 0, -1, owners * self._n_known + known)  # of each slot
        self._others: dict[int, list[int]] = {}  # each pane's slots, the largest first
        for slot in np.flatnonzero((known < 0) & (sizes > 0) & with_others).tolist():
            if keys[slot] is not None:
                self._others.setdefault(int(owners[slot]), []).append(slot)
        end, size_of = self._n_panes * self._n_known, sizes.tolist()
        for slots in self._others.values():
            slots.sort(key=lambda slot: (-size_of[slot], keys[slot]))
            del slots[MAX_GROUPS:]
            self._rows[slots], end = end + np.arange(len(slots)), end + len(slots)
        self._result = np.zeros((2, end + 1, signals.starts[-1]))

    def _by_slot(self, counts: Export, tables: Sequence[str]) -> Array:
        """Return the number of rows that each slot has in some tables."""
        found = np.zeros(len(self._keys) + 1)
        for cells in map(counts.tables.__getitem__, counts.tables.keys() & tables):
            found += np.bincount(cells.coords[0], cells.rows, len(found))
        return found[1:].astype(int)

    def read_ratios(self, metrics: list[int], unknown_class: int = -1) -> None:
        """Fill in the metrics that are ratios of class totals.

        A pane's weights are scaled to a mean of 1, so that totals can stand for numbers of cases.
        """
        joined, owners, rows = self._joined, self._owners, self._rows
        # The last row collects the groups that are not followed, and the last column new classes.
        sums = np.zeros((5, self._result.shape[1], len(self._signals.labels) + 1))
        all_rows, scales = owners * self._n_known, np.ones(sums.shape[1])
        if self._kind.slicing:
            has_no_key = np.array([key is None for key in self._keys])
            self._add_totals(sums, joined.total(), has_no_key, [all_rows], unknown_class)
            self._add_totals(sums, joined.by_slice(), rows >= 0, [rows], unknown_class)
        else:
            self._add_totals(sums, joined, all_rows >= 0, [all_rows, rows], unknown_class)
        counted = [joined.tables[name] for name in joined.tables.keys() & COUNTED]
        if any(cells.weights is not None for cells in counted):
            cells = concatenate([x.at(owners[x.coords[0] - 1]) for x in counted])
            n_rows, amounts = (
                np.bincount(cells.coords[0], x, self._n_panes) for x in (cells.rows, cells.amounts)
            )
            scales[all_rows] = scales[rows] = divide(n_rows, amounts, 0)[owners]
        scaled = sums[:, :-1] * scales[:-1, None]
        self._signals.read_ratios(scaled, metrics, self._result[:, :-1])

    def _add_totals(
        self, sums: Array, export: Export, is_used: Array, targets: list[Array], unknown_class: int
    ) -> None:
        """Add each used slot to its row in each of the `targets`.

        The five sums are a class's tp, actual and predicted, and then the correct and all rows.
        """
        numbers = np.append(-1, np.where(is_used, np.arange(len(is_used)), -1))
        counts = counts_of(self._kind.unsliced, export.repartitioned(numbers))
        origins = np.array([0, *counts.groups.contents("slots").tolist()])
        columns = {label: place for place, label in enumerate(self._signals.labels)}
        labels = counts.labels.contents("labels").tolist()
        places = np.array([*(columns.get(x, unknown_class) for x in labels), -1])
        slots, codes, by_class = totals.by_group_and_class(counts)
        _, weight, right = totals.by_group(counts)
        width = sums.shape[2]
        for firsts in (target[origins] * width for target in targets):
            cells = [*[firsts[slots] + places[codes] % width] * 3, firsts, firsts]
            for total, at, amounts in zip(sums, cells, (*by_class[:3], right, weight), strict=True):
                np.add.at(total.ravel(), at, amounts.astype(float))  # It is quick only on one axis.

    def read_each(self, metrics: list[int], panes: Sequence[Counts[Kind]]) -> None:
        """Fill in the metrics that need the counts of each group by themselves."""
        ends = self._owners.searchsorted(np.arange(len(panes) + 1)).tolist()
        for place, counts in enumerate(panes):
            whole, groups = whole_and_groups(counts)
            self._signals.read_part(whole, metrics, self._result[:, place * self._n_known])
            for slot in range(ends[place], ends[place + 1]):
                if (row := self._rows[slot]) >= 0:
                    self._signals.read_part(groups[self._keys[slot]], metrics, self._result[:, row])

    def readings(self) -> Iterator[Reading]:
        n_rows, n_skipped = (
            np.bincount(self._owners, self._by_slot(self._joined, tables)).astype(int).tolist()
            for tables in (COUNTED, ["skipped"])
        )
        for place in range(self._n_panes):
            others, first = NO_OTHERS, place * self._n_known
            if slots := self._others.get(place):
                others = OtherGroups(
                    {self._keys[slot]: number for number, slot in enumerate(slots)},
                    np.append(self._sizes[slots], 0),
                    self._result[:, np.append(self._rows[slots], -1)],
                )
            known = self._result[:, first : first + self._n_known]
            yield Reading(known, others, n_rows[place], n_skipped[place])
