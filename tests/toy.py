"""A kind that the library has never heard of."""

from typing import ClassVar

import numpy as np

from streammetrics.accumulators.kind import Kind
from streammetrics.counting.table import Cells


class Surprises(Kind, kind="tests.Surprises"):
    """Counts, for each true label, how often the prediction was something else."""

    _inputs = ("y_true", "y_pred")
    _label_axes: ClassVar = {"counts": (1,)}

    def __init__(self, labels=None, *, missing="raise"):
        super().__init__(labels, missing)

    def update(self, y_true, y_pred, *, sample_weight=None, group=None):
        return self._update((y_true, y_pred), sample_weight, group)

    def update_one(self, y_true, y_pred, *, sample_weight=None, group=None):
        return self._update_one((y_true, y_pred), sample_weight, group)

    def _count(self, parts, rows):
        true, pred = parts
        wrong = np.array([t != p for t, p in zip(true.tolist(), pred.tolist(), strict=True)])
        coords = rows.slots(len(wrong)), self._labels.encode(true), wrong.astype(np.int32)
        return [("counts", Cells.of_rows(coords, rows.weights))]

    def surprises(self):
        cells = self._cells("counts", 3)
        return cells.amounts[cells.coords[2] == 1].sum()
