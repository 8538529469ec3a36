"""Which groups or slices share rows, so that one drop may show in several of them."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array, Label
from streammetrics.core.slicing import where

Conditions = dict[str, Label | None]


def conditions_of(key: Label | None, is_sliced: bool) -> Conditions:
    """Return the value that a group's rows have in each column. All rows have no condition."""
    if key is None:
        return {}
    return where(str(key)) if is_sliced else {"group": key}


def can_share_rows(a: Conditions, b: Conditions) -> bool:
    return all(b.get(name, value) == value for name, value in a.items())


class Relatives(NamedTuple):
    """For each group, how it lies to a given one. A group overlaps itself, and is not inside it."""

    overlaps: Array
    is_inside: Array
    is_around: Array


class FollowedGroups:
    """The groups in the rows of an alarm's arrays: all rows, the history's groups, and new ones."""

    def __init__(self, known: Sequence[Label], new: Sequence[Label], is_sliced: bool) -> None:
        self.keys: list[Label | None] = [None, *known, *new]
        self.rows = {key: row for row, key in enumerate(self.keys)}
        self.n_known, self.new, self._is_sliced = 1 + len(known), tuple(new), is_sliced
        self._relatives: dict[int, Relatives] = {}

    @functools.cached_property
    def _conditions(self) -> list[Conditions]:
        return [conditions_of(key, self._is_sliced) for key in self.keys]

    def relatives(self, row: int) -> Relatives:
        if row not in self._relatives:
            own, every = self._conditions[row], self._conditions
            self._relatives[row] = Relatives(
                np.array([can_share_rows(own, x) for x in every]),
                np.array([x.items() > own.items() for x in every]),
                np.array([x.items() < own.items() for x in every]),
            )
        return self._relatives[row]

    def references(self, levels: Array) -> Array:
        """Return the row of the history that each row is compared with, given their mean losses.

        For a new group that is all rows, or the weakest slice of the history that holds it: a new
        version in a region that was always weak is no news.
        """
        rows = np.arange(len(self.keys))
        known = {
            frozenset(x.items()): row for row, x in enumerate(self._conditions[: self.n_known])
        }
        for row in rows[self.n_known :].tolist():
            items = frozenset(self._conditions[row].items())
            wider = [*(items - {x} for x in items), *(frozenset([x]) for x in items)]
            around = [0, *sorted(known[x] for x in wider if x in known)]
            rows[row] = around[int(levels[around].argmax())]
        return rows
