"""The exact split of a change into group mix, class mix and model.

A table of counts is the product of three factors: the size of each group, each class's share of
its group, and the model's answers for each class in each group. Taking each factor from the old or
the new side gives eight confusion matrices, the *corners*. A factor's part is what switching it
does to the metric, averaged over the six orders in which the three can be switched: its Shapley
value (Shorrocks, "Decomposition procedures for distributional analysis", 2013).

That needs only the metric's values, and no gradient. So it is exact for any function, even one
that jumps, as a macro average does when a class appears. Where a side lacks a group, or a class in
a group, it takes the other side's shares and answers, which makes that difference one of mix.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array, Label
from streammetrics.kernels.mixing import remix
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.figures import MatrixFigures
from streammetrics.metrics.registry import MetricSpec
from streammetrics.stats.attribution.tables import Tables
from streammetrics.stats.intervals import BLOCK_VALUES

CHANGE, GROUP_MIX, CLASS_MIX, MODEL = range(4)
_SHAPLEY = np.array([[2, 1], [1, 2]]) / 6  # by the sides that the other two factors are taken from
_ROUNDING = 1e-13


class Corners(NamedTuple):
    """The eight matrices of each draw. Their amounts are shares of `volumes`."""

    matrices: Array  # by draw, the side of the groups, of the classes and of the model, and pair
    volumes: Array  # by draw and side
    sizes: Array  # by draw and stratum: its share of the rows, averaged over the four mixes
    totals: Array  # by draw, side and stratum

    @classmethod
    def of(cls, tables: Tables, amounts: Array) -> "Corners":
        """`amounts` is by draw, side and cell."""
        volumes, bounds = amounts.sum(axis=-1), np.append(tables.group_starts, len(tables.group))
        layout = bounds, tables.starts, tables.pair, len(tables.pair_true)
        matrices, sizes, totals = remix(*layout, amounts, volumes, _SHAPLEY)
        return cls(matrices, volumes, sizes, totals)

    def of_model(self) -> Array:
        """Return the matrices of the old and the new model on the average mix, by draw."""
        return np.asarray(np.einsum("dijkp,ij->dkp", self.matrices, _SHAPLEY))


class Measure:
    """A metric as a function of pooled matrices, whose classes are those that occur in them.

    `declared` says which classes each side has even if none of its rows do.
    """

    def __init__(
        self, name: MetricSpec, labels: Sequence[Label], tables: Tables, declared: Array
    ) -> None:
        self.name, self.labels, self.tables, self._declared = name, labels, tables, declared

    def classes_in(self, matrix: Array, side: int = 1) -> Array:
        is_class, is_used = np.append(self._declared[side], False), matrix > 0
        is_class[self.tables.pair_true[is_used]] = is_class[self.tables.pair_pred[is_used]] = True
        return is_class[:-1]

    def among(self, is_class: Array) -> Callable[[Array], Array]:
        """Return the metric of matrices that have these classes, which are by draw and pair."""
        (chosen,), true, pred = is_class.nonzero(), self.tables.pair_true, self.tables.pair_pred
        place = np.append(np.where(is_class, np.cumsum(is_class) - 1, -1), len(chosen))
        (kept,) = ((place[true] >= 0) & (place[pred] >= 0)).nonzero()
        true, pred = place[true[kept]], place[pred[kept]]
        labels = [self.labels[x] for x in chosen.tolist()]

        def evaluate(matrices: Array) -> Array:
            amounts = matrices if len(kept) == matrices.shape[-1] else matrices[:, kept]
            figures = MatrixFigures(Confusion(len(labels), true, pred, amounts))
            figures.classes = labels
            return np.broadcast_to(self.name.evaluate(figures), len(matrices))

        return evaluate

    def of_each(self, matrices: Iterable[Array], side: int = 1) -> Array:
        """Return the metric of each matrix. Neighbours with the same classes make one call."""
        values: list[float] = []
        block: list[Array] = []
        classes = np.zeros(0, bool)
        for matrix in matrices:
            own = self.classes_in(matrix, side)
            if block and (len(block) * len(matrix) > BLOCK_VALUES or (own != classes).any()):
                values += self.among(classes)(np.array(block)).tolist()
                block = []
            block.append(matrix)
            classes = own
        return np.array(values + (self.among(classes)(np.array(block)).tolist() if block else []))


class Split:
    """The metric at the corners of a table, and at those of draws that have the same cells."""

    def __init__(self, measure: Measure, amounts: Array) -> None:
        self.measure, self.tables = measure, measure.tables
        self.corners = corners = Corners.of(self.tables, amounts[None])
        self._metrics = {
            corner: measure.among(measure.classes_in(corners.matrices[0][corner], corner[1]))
            for corner in np.ndindex(2, 2, 2)
        }
        self.values = self.values_at(corners)[0]
        parts = parts_of(self.values[None])[0]
        self.rounding = _ROUNDING * float(np.abs(self.values).max())
        self.parts = np.where(np.abs(parts) < self.rounding, 0.0, parts)
        self.volume = float(corners.volumes.mean())
        self.models = corners.of_model()[0] * self.volume

    def values_at(self, corners: Corners) -> Array:
        values = np.empty(corners.matrices.shape[:-1])
        for corner, metric in self._metrics.items():
            # A metric may be a total, and not a mean. The number of rows then counts as group mix.
            values[:, *corner] = metric(
                corners.matrices[:, *corner] * corners.volumes[:, corner[0], None]
            )
        return values


def parts_of(values: Array) -> Array:
    """Return the change and its three parts for each draw, from the metric at the corners."""
    steps = (np.diff(values, axis=axis).squeeze(axis) for axis in (1, 2, 3))
    parts = [(step * _SHAPLEY).sum(axis=(1, 2)) for step in steps]
    return np.stack([values[:, 1, 1, 1] - values[:, 0, 0, 0], *parts], axis=1)
