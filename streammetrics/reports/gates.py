"""Thresholds that a report must reach, such as macro-f1=0.9 or recall:spam=0.8."""

import math
from typing import NamedTuple

from streammetrics.errors import show
from streammetrics.metrics import agreement
from streammetrics.reports.summary import METRICS, Summary

_OF_MATRIX = {
    "balanced-accuracy": agreement.balanced_accuracy,
    "mcc": agreement.mcc,
    "kappa": agreement.cohen_kappa,
}
_OF_SCORES = ("roc-auc", "average-precision")
_AVERAGED = [f"{a}-{m}" for a in ("macro", "weighted", "micro", "samples") for m in METRICS]
FORMS = (
    "accuracy, balanced-accuracy, mcc, kappa, roc-auc, average-precision; precision, recall or f1 "
    "after macro-, weighted-, micro- or samples-; or one of those three and a class, as in "
    "recall:spam"
)


class Gate(NamedTuple):
    metric: str
    label: str | None
    least: float

    @classmethod
    def parse(cls, text: str) -> "Gate":
        name, _, bound = text.rpartition("=")
        metric, colon, label = (part.strip() for part in name.partition(":"))
        metric = metric.lower().replace("_", "-")
        try:
            least = float(bound)
        except ValueError:
            least = math.nan
        known = METRICS if colon else ("accuracy", *_OF_MATRIX, *_OF_SCORES, *_AVERAGED)
        if metric not in known or not -1 <= least <= 1:
            raise ValueError(
                f"{show(text)} is no gate. Write a metric and a bound up to 1, as in macro-f1=0.9. "
                f"The metrics are {FORMS}."
            )
        return cls(metric, label if colon else None, least)

    @property
    def needs_scores(self) -> bool:
        return self.metric in _OF_SCORES

    def __str__(self) -> str:
        return self.metric if self.label is None else f"{self.metric} of {show(self.label)}"

    def value(self, summary: Summary) -> float:
        """The figure, or NaN for a class that has no row."""
        if self.label is not None:
            by_name = dict(zip(summary.names, summary.classes[self.metric].tolist(), strict=True))
            return float(by_name.get(self.label, math.nan))
        if self.metric in _OF_MATRIX and summary.confusion is not None:
            return float(_OF_MATRIX[self.metric](summary.confusion))
        figures = {name.replace("_", "-"): x for name, x in summary.overall().items()} | {
            f"{average}-{name}": x
            for average, row in summary.averages.items()
            for name, x in row.items()
        }
        if self.metric not in figures:
            raise ValueError(f"This kind of report has no {self.metric}.")
        return float(figures[self.metric])

    def failure(self, summary: Summary) -> str | None:
        if (value := self.value(summary)) >= self.least:
            return None
        found = "has no rows" if math.isnan(value) else f"is {value:.6g}"
        return f"{self} {found}, and must be at least {self.least:g}."
