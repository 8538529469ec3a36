"""The report on two models that saw the same rows."""

from dataclasses import dataclass

import numpy as np

from streammetrics.metrics.intervals import Interval
from streammetrics.reports import grids
from streammetrics.reports.data import json_text
from streammetrics.reports.summary import Columns, records
from streammetrics.reports.text import NO_ROWS

_CLASSES_SHOWN = 10


@dataclass(repr=False)
class Comparison:
    """Model b beside model a. `str` says whether they differ by more than noise."""

    _n_samples: int
    _n_skipped: int
    _confidence: float
    _metrics: dict[str, tuple[float, float, Interval[float]]]  # of a, of b, and of b minus a
    _only: tuple[int, int]  # rows that only a, and only b, got right
    _p_value: float
    _classes: Columns
    _names: tuple[str, str] = ("a", "b")

    def _verdict(self, metric: str) -> str:
        gap = self._metrics[metric][2]
        a, b = self._names
        bounds = f"{100 * self._confidence:g}% interval {gap.low:+.4f} to {gap.high:+.4f}"
        if gap.low <= 0 <= gap.high:
            return f"On {metric}, the difference is not distinguishable from noise ({bounds})."
        word = "better" if gap.estimate > 0 else "worse"
        finding = f"{b} is {word} than {a} by {abs(gap.estimate):.4f}"
        return f"On {metric}, {finding}, beyond noise ({bounds})."

    def _blocks(self) -> list[str | grids.Grid]:
        a, b = self._names
        figures = [
            [name, f"{of_a:.4f}", f"{of_b:.4f}", *(f"{x:+.4f}" for x in gap)]
            for name, (of_a, of_b, gap) in self._metrics.items()
        ]
        order = np.argsort(-np.abs(self._classes["difference"]), kind="stable")[:_CLASSES_SHOWN]
        moved = grids.grid_of({name: c[order] for name, c in self._classes.items()}, 4)
        moved[0][1:3] = a, b
        skipped = f" ({self._n_skipped:,} more were skipped)" if self._n_skipped else ""
        return [
            *map(self._verdict, self._metrics),
            [["", a, b, "difference", "low", "high"], *figures],
            f"Of {self._n_samples:,} rows{skipped}, only {a} got {self._only[0]:,} right and only "
            f"{b} got {self._only[1]:,}. McNemar's test: p = {self._p_value:.3g}.",
            "The classes whose F1 moved most:",
            moved,
        ]

    def __repr__(self) -> str:
        blocks = self._blocks() if self._n_samples else [NO_ROWS.strip()]
        return "\n".join(
            grids.visible(b) + "\n" if isinstance(b, str) else grids.as_text(b) for b in blocks
        )

    def to_markdown(self) -> str:
        blocks = self._blocks() if self._n_samples else [NO_ROWS.strip()]
        return "\n".join(
            grids.markdown_safe(b) + "\n" if isinstance(b, str) else grids.as_markdown(b)
            for b in blocks
        )

    def to_json(self) -> str:
        """Everything at full precision, with null for NaN."""
        metrics = [
            {
                "metric": name,
                "a": a,
                "b": b,
                "difference": gap.estimate,
                "low": gap.low,
                "high": gap.high,
            }
            | {"distinguishable": bool(gap.low > 0 or gap.high < 0)}
            for name, (a, b, gap) in self._metrics.items()
        ]
        return json_text(
            {
                "a": self._names[0],
                "b": self._names[1],
                "n_samples": self._n_samples,
                "n_skipped": self._n_skipped,
                "confidence": self._confidence,
                "metrics": metrics,
                "mcnemar": {"only_a": self._only[0], "only_b": self._only[1], "p": self._p_value},
                "classes": records(self._classes),
            }
        )
