"""The axis that a formula sums over, so that each formula is written once.

A formula works on vectors with an entry for each class, bin or cell. With `DENSE`, the entries lie
along the last axis of an array, and any leading axes, such as resamples, are kept. With `Ragged`,
the entries of many parts, such as groups or panes, lie end to end in one vector. That takes no room
for the classes that a part never saw. `Runs` is quicker for the many bins of histograms.
"""

from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array, sum_by
from streammetrics.kernels.runs import run_bounds, running_sums


class Dense:
    """The last axis of an array."""

    def sum(self, values: Array) -> Array:
        sums: Array = np.add.reduce(values, -1)
        return sums

    def cumsum(self, values: Array) -> Array:
        return np.cumsum(values, axis=-1)

    def expand(self, sums: Array) -> Array:
        """Return one value for each part, in a shape that combines with the entries."""
        return np.asarray(sums)[..., None]

    def take(self, entries: Array) -> "Dense":
        """Return the axis of a vector whose items each belong to one of these entries."""
        return self

    def firsts(self, size: int) -> Array:
        """Return which entries are the first of their part."""
        return np.asarray(np.arange(size) == 0)

    def last(self, values: Array) -> Array:
        """Return the last value of each part, in a shape that combines with the entries."""
        return values[..., -1:]

    def positions(self, size: int) -> Array:
        """Return each entry's place in the order of its part's classes."""
        return np.arange(size, dtype=np.float64)

    def length(self, size: int) -> Array:
        """Return the number of classes of each part."""
        return np.asarray(size)


DENSE = Dense()


class Ragged(NamedTuple):
    """Entries that each belong to a part. It has the methods of `Dense`."""

    part: Array
    n_parts: int
    repeats: Array | None = None  # for how many equal classes each entry stands, if not for one
    places: Array | None = None  # among `n_classes`, if all parts have the same classes
    n_classes: int | None = None

    def sum(self, values: Array) -> Array:
        values = values if self.repeats is None else values * self.repeats
        exact = values.astype(np.int64) if values.dtype.kind == "b" else values
        return sum_by(self.part, exact, self.n_parts)

    def cumsum(self, values: Array) -> Array:
        """The entries of each part must lie together."""
        return Runs.of(self.part).cumsum(values)

    def expand(self, sums: Array) -> Array:
        return np.asarray(sums[..., self.part])

    def take(self, entries: Array) -> "Ragged":
        return Ragged(self.part[entries], self.n_parts)

    def firsts(self, size: int) -> Array:
        return np.asarray(np.diff(self.part, prepend=-1) != 0)

    def last(self, values: Array) -> Array:
        return Runs.of(self.part).last(values)

    def positions(self, size: int) -> Array:
        places = np.arange(size) - self._starts() if self.places is None else self.places
        return places.astype(np.float64)

    def length(self, size: int) -> Array:
        if self.n_classes is not None:
            return np.full(self.n_parts, self.n_classes)
        return np.bincount(self.part, minlength=self.n_parts)

    def _starts(self) -> Array:
        """Return, for each entry, the first entry of its part."""
        size = len(self.part)
        return np.maximum.accumulate(np.arange(size) * self.firsts(size))


class Runs(NamedTuple):
    """Parts that each have some entries, which lie together. Its sums are by run."""

    bounds: Array

    @classmethod
    def of(cls, parts: Array) -> "Runs":
        return cls(run_bounds(parts))

    def sum(self, values: Array) -> Array:
        return np.add.reduceat(values, self.bounds[:-1])

    def cumsum(self, values: Array) -> Array:
        return running_sums(values, self.bounds)

    def expand(self, sums: Array) -> Array:
        return sums.repeat(np.diff(self.bounds))

    def last(self, values: Array) -> Array:
        return self.expand(values[self.bounds[1:] - 1])


Axis = Dense | Ragged


def over(parts: Array, n_parts: int | None) -> Axis:
    """Return the axis of cells that lie in these parts. With no `n_parts`, all are pooled."""
    return DENSE if n_parts is None else Ragged(parts, n_parts)
