"""Two models on the same rows."""

from typing import Any, ClassVar, Literal, Self

import numpy as np

from streammetrics.accumulators import uncertainty
from streammetrics.accumulators.events import Events
from streammetrics.accumulators.export import LabelAxes
from streammetrics.accumulators.single import Accumulator
from streammetrics.arrays import objects
from streammetrics.counting.table import Cells, Table, concatenate
from streammetrics.metrics.agreement import Confusion
from streammetrics.metrics.intervals import Interval, mcnemar
from streammetrics.reports.comparison import Comparison


class PairedAccumulator(Events, kind="PairedAccumulator"):
    """Joint counts of the truth and two predictions. The options are those of `Accumulator`.

    >>> pair = PairedAccumulator().update([0, 1, 1, 0], [0, 0, 0, 0], [0, 1, 1, 1])
    >>> pair.a.accuracy(), pair.b.accuracy(), pair.difference("accuracy").estimate
    (0.5, 0.75, 0.25)
    """

    _inputs = ("y_true", "y_pred_a", "y_pred_b")
    _label_axes: ClassVar[LabelAxes] = {"counts": (1, 2, 3)}

    def update(
        self,
        y_true: Any,
        y_pred_a: Any,
        y_pred_b: Any,
        *,
        sample_weight: Any = None,
        group: Any = None,
    ) -> Self:
        """Count a batch. A row that is skipped is skipped for both models."""
        return self._update((y_true, y_pred_a, y_pred_b), sample_weight, group)

    def update_one(
        self,
        y_true: Any,
        y_pred_a: Any,
        y_pred_b: Any,
        *,
        sample_weight: Any = None,
        group: Any = None,
    ) -> Self:
        """Count one event."""
        return self._log_one((y_true, y_pred_a, y_pred_b), sample_weight, group)

    def _side(self, *axes: int) -> Accumulator:
        """The counts of the model on this axis; of both together if two are given."""
        export = self._export()
        tables = dict(export.tables)
        if cells := tables.get("counts"):
            tables["counts"] = concatenate(
                [cells.at(*cells.coords[:2], cells.coords[a]) for a in axes]
            )
        side = Accumulator(self._labels.as_declared(), **self._options())
        side._add([export._replace(tables=tables, label_axes=side._label_axes).trimmed()])
        return side

    @property
    def a(self) -> Accumulator:
        """The first model's own counts, as a snapshot."""
        return self._side(2)

    @property
    def b(self) -> Accumulator:
        """The second model's own counts, as a snapshot."""
        return self._side(3)

    def _joint(self) -> tuple[Confusion, Confusion]:
        """Both confusion matrices, cell for cell over the same (true, a, b) triples."""
        with self._reading():
            cells, (place, size) = self._cells("counts", 4), self._class_places()
        uncertainty.require_unweighted(cells)
        triples = Table(3)
        triples.add(Cells(tuple(place[axis] for axis in cells.coords[1:]), cells.rows))
        (true, a, b), rows, _ = triples.cells()
        return Confusion(size, true, a, rows), Confusion(size, true, b, rows)

    def difference(
        self,
        metric: str,
        average: Literal["binary", "micro", "macro", "weighted"] | None = "macro",
        confidence: float = 0.95,
        seed: int = 0,
        **options: Any,
    ) -> Interval:
        """The interval of b minus a, with the arguments of `Accumulator.interval`.

        It uses the pairing: rows on which the models agree add no noise to the difference.
        """
        with self._reading():
            tables, both = self._joint(), self._side(2, 3)
            measure = both._measure(metric, average, options)
            measures = [measure, measure]
            if isinstance(measure.places, slice) and measure.average is not None:
                # As in `a` and `b`, an average runs over the classes that each model met.
                measures = [
                    measure._replace(places=both._places(side.labels)) for side in (self.a, self.b)
                ]
        return uncertainty.difference(measures, tables, confidence, seed)

    def _disagreements(self) -> tuple[int, int]:
        a, b = self._joint()
        a_right, b_right = a.true == a.pred, b.true == b.pred
        return int(a.amounts[a_right & ~b_right].sum()), int(a.amounts[b_right & ~a_right].sum())

    def mcnemar(self) -> float:
        """The p-value of both models being equally accurate; exact up to 10,000 disagreements."""
        return mcnemar(*self._disagreements()) if self.n_samples else np.nan

    def _headline(self) -> dict[str, float]:
        sides = {"a": self.a._headline(), "b": self.b._headline()}
        return {
            f"{name}_{side}": sides[side][name] for name in ("accuracy", "f1") for side in sides
        }

    def report(self, confidence: float = 0.95) -> Comparison:
        """Whether the models differ by more than noise, and in which classes."""
        pair = self.copy()
        a, b, labels = pair.a, pair.b, pair.labels
        macro = (side.f1("macro", zero_division=0) for side in (a, b))
        metrics = {
            "accuracy": (a.accuracy(), b.accuracy(), pair.difference("accuracy", None, confidence)),
            "macro F1": (next(macro), next(macro), pair.difference("f1", "macro", confidence)),
        }
        gaps = pair.difference("f1", None, confidence)
        classes = {
            "label": objects(labels),
            "f1_a": a.f1(labels=labels, zero_division=0),
            "f1_b": b.f1(labels=labels, zero_division=0),
            **dict(zip(("difference", "low", "high"), gaps, strict=True)),
            "support": a.support(labels),
        }
        tests = pair._disagreements(), pair.mcnemar()
        return Comparison(pair.n_samples, pair.n_skipped, confidence, metrics, *tests, classes)
