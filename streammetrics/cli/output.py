"""From counts to standard output and an exit code."""

import sys
from dataclasses import dataclass
from typing import Any

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.accumulators.kinds.labels import PairKind
from streammetrics.cli.gates import Gate
from streammetrics.cli.options import Format
from streammetrics.cli.terminal import GateFailed, say
from streammetrics.core.sink import sink_of
from streammetrics.files.run import Target
from streammetrics.metrics.intervals import tail
from streammetrics.monitor.time_windows import DecayWindow
from streammetrics.reports import text
from streammetrics.reports.comparison import Comparison
from streammetrics.reports.report import Report, summary_of

_MATRIX_CLASSES = 1000


def write(report: Report | Comparison, form: Format) -> None:
    if form is Format.text:
        written = text.full(summary_of(report)) if isinstance(report, Report) else str(report)
    elif hasattr(report, f"to_{form}"):
        written = getattr(report, f"to_{form}")()
    else:
        raise ValueError("A comparison is written as text, json or markdown.")
    sys.stdout.write(written.rstrip("\n") + "\n")
    sys.stdout.flush()


@dataclass
class Output:
    """The options that shape a report. They are checked at once, before any file is read."""

    form: Format
    digits: int
    confidence: float | None
    matrix: bool
    confused: int
    fail_under: list[str] | None
    iou: bool

    def __post_init__(self) -> None:
        self.gates = list(map(Gate.parse, self.fail_under or ()))
        if self.confidence is not None:
            tail(self.confidence)

    def require_gates_for(self, *targets: Target) -> None:
        """Refuse a gate whose metric none of these has."""
        kinds = [sink_of(target).kind for target in targets]
        for gate in self.gates:
            if any(isinstance(kind, PairKind) for kind in kinds):
                raise ValueError("--fail-under needs the counts of one model.")
            if not any(map(gate.suits, kinds)):
                raise ValueError(
                    f"These counts have no {gate}. Metrics of scores need --score, and those of "
                    "sets need lists of labels."
                )

    def show(self, target: Target, n_filtered: int | None = None) -> None:
        kind = sink_of(target).kind
        if "matrix" not in kind.offers and (self.confidence or self.matrix or self.confused):
            raise ValueError("--confidence, --matrix and --confused need one label per row.")
        self.require_gates_for(target)
        is_pair = isinstance(kind, PairKind)
        if (self.matrix or self.confused) and (is_pair or self.form is Format.csv):
            where = "a comparison" if is_pair else "CSV"
            say("Warning", f"--matrix and --confused have no effect on {where}.")
        options: dict[str, Any] = {} if is_pair else {"digits": self.digits}
        options |= {"confidence": self.confidence} if self.confidence else {}
        if self.iou and (is_pair or "entities" in kind.offers):
            raise ValueError("--iou needs the counts of one model, and not of entities.")
        options |= {"iou": True} if self.iou else {}
        source = target.snapshot() if isinstance(target, DecayWindow) else target
        report: Report | Comparison = source.report(**options)  # type: ignore[union-attr]
        if isinstance(report, Report):
            summary = summary_of(report)
            if self.matrix and len(summary.labels) > _MATRIX_CLASSES:
                raise ValueError(
                    f"--matrix shows up to {_MATRIX_CLASSES:,} classes. Use --confused."
                )
            summary.shows_matrix, summary.n_filtered = self.matrix, n_filtered
            if self.confused:
                summary.tables["most_confused"] = summary.most_confused(self.confused)
        write(report, self.form)
        if self.gates:
            self._judge(target if isinstance(target, BaseAccumulator) else target.snapshot())

    def _judge(self, counts: BaseAccumulator) -> None:
        if counts.n_skipped:
            judged, skipped = counts.n_samples, counts.n_skipped
            say(
                "Warning",
                f"The gate judged only {judged:,} of {judged + skipped:,} rows. The other "
                f"{skipped:,} were skipped for a missing value.",
            )
        failures = [failure for gate in self.gates if (failure := gate.failure(counts))]
        for failure in failures:
            say("Failed", failure)
        if failures:
            raise GateFailed
