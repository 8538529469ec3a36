"""The report on two models that saw the same rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streammetrics.arrays import Columns
from streammetrics.report import grids, text
from streammetrics.report.data import json_text
from streammetrics.report.summary import records
from streammetrics.report.verdict import Verdict
from streammetrics.stats.intervals import Interval

_CLASSES_SHOWN = 10


@dataclass(repr=False)
class Comparison:
    """Model b beside model a. `str` says whether they differ by more than noise."""

    _n_samples: int
    _n_skipped: int
    _confidence: float
    _metrics: dict[str, tuple[float, float, Interval[float]]]  # of a, of b, and of b minus a
    _only: tuple[int, int] | None  # rows that only a, and only b, got right, if that is known
    _p_value: float
    _classes: Columns
    _names: tuple[str, str] = ("a", "b")
    _clustered: bool = False
    _n_rivals: int = 1  # models beside a, over which the intervals have Holm's correction
    _gate: Verdict | None = None

    def _verdict(self, metric: str) -> str:
        gap = self._metrics[metric][2]
        a, b = self._names
        bounds = f"{100 * self._confidence:g}% interval {gap.low:+.4f} to {gap.high:+.4f}"
        if not (gap.low > 0 or gap.high < 0):
            return f"On {metric}, the difference is not distinguishable from noise ({bounds})."
        word = "better" if (gap.estimate > 0) != metric.endswith("loss") else "worse"
        finding = f"{b} is {word} than {a} by {abs(gap.estimate):.4f}"
        return f"On {metric}, {finding}, beyond noise ({bounds})."

    def _rows(self) -> str:
        a, b = self._names
        skipped = f" ({self._n_skipped:,} more were skipped)" if self._n_skipped else ""
        if self._only is None:
            return f"Both were judged on {self._n_samples:,} rows{skipped}."
        test = "The test over clusters" if self._clustered else "McNemar's test"
        return (
            f"Of {self._n_samples:,} rows{skipped}, only {a} got {self._only[0]:,} right and only "
            f"{b} got {self._only[1]:,}. {test}: p = {self._p_value:.3g}."
        )

    def _blocks(self) -> list[str | grids.Grid]:
        if not self._n_samples:
            return [text.NO_ROWS.strip()]
        a, b = self._names
        figures = [
            [name, f"{of_a:.4f}", f"{of_b:.4f}", *(f"{x:+.4f}" for x in gap)]
            for name, (of_a, of_b, gap) in self._metrics.items()
        ]
        order = np.argsort(-np.abs(self._classes["difference"]), kind="stable")[:_CLASSES_SHOWN]
        moved = grids.grid_of({name: c[order] for name, c in self._classes.items()}, 4)
        moved[0][1:3] = a, b
        holm = f" Those above allow for {self._n_rivals} models being tried, by Holm's method."
        return [
            *map(self._verdict, self._metrics),
            [["", a, b, "difference", "low", "high"], *figures],
            self._rows(),
            text.assumption(self._clustered) + holm * (self._n_rivals > 1),
            "The classes whose F1 moved most:",
            moved,
        ]

    def __repr__(self) -> str:
        blocks = [
            grids.visible(b) + "\n" if isinstance(b, str) else grids.as_text(b)
            for b in self._blocks()
        ]
        return "\n".join(blocks + text.of_verdict(self._gate))

    def to_markdown(self) -> str:
        blocks = [
            grids.markdown_safe(b) + "\n" if isinstance(b, str) else grids.as_markdown(b)
            for b in self._blocks()
        ]
        return "\n".join(text.markdown_of_verdict(self._gate) + blocks)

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
        tree = {
            "a": self._names[0],
            "b": self._names[1],
            "n_samples": self._n_samples,
            "n_skipped": self._n_skipped,
            "confidence": self._confidence,
            "clustered": self._clustered,
            "metrics": metrics,
        }
        if self._only is not None:
            tree["mcnemar"] = {"only_a": self._only[0], "only_b": self._only[1], "p": self._p_value}
        tree["classes"] = records(self._classes)
        return json_text(tree | (self._gate.tree() if self._gate else {}))

    def _section(self) -> dict[str, object]:
        from streammetrics.report import breakdowns, tables

        old, new = self._names
        return {
            "title": f"{new} (new) against {old} (old)",
            "verdict": self._gate,
            "checks": self._gate and breakdowns.checks(self._gate),
            "blocks": [x if isinstance(x, str) else tables.of_grid(x) for x in self._blocks()],
        }


def page_of(comparisons: Sequence[Comparison]) -> str:
    """One HTML page, with a section for each new model."""
    from streammetrics.report.page import filled

    return filled("comparison.html", comparisons=[x._section() for x in comparisons])  # noqa: SLF001
