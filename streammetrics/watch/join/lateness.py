"""Which true classes take longer to be known than others, as chargebacks do."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np

from streammetrics.arrays import Array, Label
from streammetrics.inputs.labels import Coded

_MAX_CELLS = 2000  # pairs of a predicted and a true class. Later ones are not followed.
_MIN_TRUTHS = 5
_LOG_RATIO = math.log(2)  # of two typical delays
_Z = 4.0


class Lateness:
    """The number, sum and sum of squares of the log delays, by predicted and true class.

    Delays are compared within a predicted class, since flagged rows may be reviewed sooner or later
    than others whatever their truth.
    """

    def __init__(self, saved: Iterable[Sequence[object]]) -> None:
        cells = cast("Iterable[tuple[Label, Label, Array]]", saved)
        self._sums = {(pred, true): np.array(sums) for pred, true, sums in cells}
        self._slow: list[Label] | None = None

    def add(self, pred: Coded, true: Coded, seconds: Array) -> None:
        if pred.absent is not None:
            given = ~pred.absent
            pred, true, seconds = pred.take(given), true.take(given), seconds[given]
        of_pred, of_true = (np.unique(x.codes, return_inverse=True)[1] for x in (pred, true))
        _, first, cells = np.unique(
            of_pred * len(seconds) + of_true, return_index=True, return_inverse=True
        )
        logs = np.log1p(seconds.clip(0))
        sums = np.array([np.bincount(cells, logs**power) for power in range(3)]).T
        keys = zip(pred.take(first).tolist(), true.take(first).tolist(), strict=True)
        for key, found in zip(keys, sums, strict=True):
            if key in self._sums or len(self._sums) < _MAX_CELLS:
                self._sums[key] = self._sums.get(key, 0) + found
        self._slow = None

    def slow_classes(self) -> list[Label]:
        """Return the classes whose truths surely take twice as long as some other's, or longer."""
        if self._slow is None:
            by_pred = defaultdict[Label, list[tuple[Label, float, float]]](list)
            for (pred, true), (n, total, squares) in self._sums.items():
                if n >= _MIN_TRUTHS:
                    variance = max(squares - total**2 / n, 0) / (n - 1) / n
                    by_pred[pred].append((true, total / n, variance))
            slow = set[Label]()
            for cells in by_pred.values():
                _, least, noise = min(cells, key=lambda x: x[1] + _Z * math.sqrt(x[2]))
                slow.update(
                    true
                    for true, mean, variance in cells
                    if mean - least > _LOG_RATIO + _Z * math.sqrt(variance + noise)
                )
            self._slow = sorted(slow, key=str)
        return self._slow

    def state(self) -> list[list[object]]:
        return [[*key, sums] for key, sums in self._sums.items()]
