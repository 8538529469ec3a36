"""From counts to standard output and an exit code."""

import sys
from dataclasses import dataclass
from typing import Any

from streammetrics.accumulators.multilabel import MultilabelAccumulator
from streammetrics.cli.options import Format
from streammetrics.cli.terminal import GateFailed, say
from streammetrics.metrics.intervals import tail
from streammetrics.reports.comparison import Comparison
from streammetrics.reports.gates import Gate

_MATRIX_CLASSES = 1000


def write(report: Any, form: Format) -> None:
    render = getattr(report, "_to_text" if form is Format.text else f"to_{form}", None)
    if render is None:
        raise ValueError("A comparison is written as text, json or markdown.")
    sys.stdout.write(render().rstrip("\n") + "\n")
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

    def __post_init__(self) -> None:
        self.gates = list(map(Gate.parse, self.fail_under or ()))
        if self.confidence is not None:
            tail(self.confidence)

    def show(self, counts: Any) -> None:
        model = getattr(counts, "_total", counts)
        if isinstance(model, MultilabelAccumulator) and (
            self.confidence or self.matrix or self.confused
        ):
            raise ValueError("--confidence, --matrix and --confused need one label per row.")
        options = {"confidence": self.confidence} if self.confidence else {}
        if len(model._inputs) == 2:
            options["digits"] = self.digits
        elif self.gates:
            raise ValueError("--fail-under needs the counts of one model.")
        report = counts.report(**options)
        is_pair = isinstance(report, Comparison)
        if (self.matrix or self.confused) and (is_pair or self.form is Format.csv):
            where = "a comparison" if is_pair else "CSV"
            say("Warning", f"--matrix and --confused have no effect on {where}.")
        if is_pair:
            write(report, self.form)
            return
        summary = report._summary
        if self.matrix and len(summary.labels) > _MATRIX_CLASSES:
            raise ValueError(f"--matrix shows up to {_MATRIX_CLASSES:,} classes. Use --confused.")
        summary.shows_matrix = self.matrix
        if self.confused:
            summary.tables["most_confused"] = summary.most_confused(self.confused)
        write(report, self.form)
        failures = [failure for gate in self.gates if (failure := gate.failure(summary))]
        if self.gates and summary.n_skipped:
            total = summary.n_samples + summary.n_skipped
            say(
                "Warning",
                f"The gate judged only {summary.n_samples:,} of {total:,} rows. The other "
                f"{summary.n_skipped:,} were skipped for a missing value.",
            )
        for failure in failures:
            say("Failed", failure)
        if failures:
            raise GateFailed
