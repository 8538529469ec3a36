"""The screening of missing values, and the rows that pass it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streammetrics.arrays import Array
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind, Role
from streammetrics.errors import RowError
from streammetrics.inputs.batch import SKIP_MISSING, Part
from streammetrics.inputs.labels import Coded
from streammetrics.kernels.table import Cells

_ONLY_PREDICTIONS = "Only a missing prediction can count as wrong. Leave such rows out."


class Screened(NamedTuple):
    """The rows of a chunk in which something is missing or void."""

    kept: Array  # the places of the rows to count
    skipped: Array  # of those to report as skipped; any others are ignored


def screen(kind: Kind, parts: Sequence[Part], void: Array | None = None) -> Screened | None:
    """Sort out rows with a missing value, or refuse the first. None means that all are to count.

    Rows that are `void` are dropped whatever they hold.
    """
    remedy = SKIP_MISSING
    if kind.missing == "wrong":
        optional = [of.name for of in kind.having(Role.PREDICTION)]
        parts, remedy = [part for part in parts if part.name not in optional], _ONLY_PREDICTIONS
    masks = [part.absent for part in parts if part.absent is not None]
    if not masks and void is None:
        return None
    absent = np.logical_or.reduce(masks) if masks else False
    if not (dropped := absent if void is None else absent | void).any():  # type: ignore[union-attr]
        return None
    skipped = dropped if void is None else dropped & ~void
    if parts and parts[0].name == kind.names[0] and (ignored := kind.ignored(parts[0])) is not None:
        skipped = skipped & ~ignored
    if kind.missing != "skip" and skipped.any():  # type: ignore[union-attr]
        row = int(np.argmax(skipped))
        first = next(part for part in parts if part.absent is not None and part.absent[row])
        raise RowError(first.name, "a missing value", skipped & np.asarray(first.absent), remedy)
    return Screened(np.flatnonzero(~dropped), np.flatnonzero(skipped))


class Rows(NamedTuple):
    """Rows with nothing missing, as a kind gets them."""

    into: Counts[Any]  # whose vocabularies give the codes; a refusal takes new ones back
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
