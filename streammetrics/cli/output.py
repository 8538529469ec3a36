"""From counts to standard output and an exit code."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from streammetrics.cli.options import Format, IfUnsure
from streammetrics.cli.terminal import GateFailed, say
from streammetrics.core.origins import Options
from streammetrics.gating.checks import Matchup, judge
from streammetrics.gating.evaluations import Evaluation, require_comparable
from streammetrics.gating.rules import GROUP_UNDER, OVER, UNDER, WORSE, Gate, Rule
from streammetrics.io.run import Target
from streammetrics.kinds.labels import PairKind
from streammetrics.monitor.time_windows import DecayWindow
from streammetrics.remote import redacted
from streammetrics.report.comparison import Comparison
from streammetrics.report.output import annotate_report, render
from streammetrics.report.report import Report
from streammetrics.report.verdict import Verdict
from streammetrics.stats.intervals import USUAL_CONFIDENCE, tail
from streammetrics.storage import identify


def write(reports: Sequence[Report | Comparison], form: Format) -> None:
    sys.stdout.write(render(reports, form))
    sys.stdout.flush()


def parse_gate(
    *,
    under: list[str] | None,
    over: list[str] | None,
    group_under: list[str] | None,
    if_worse: list[str] | None,
    if_unsure: IfUnsure,
    confidence: float | None,
) -> Gate:
    if confidence is not None:
        tail(confidence)
    given = {UNDER: under, OVER: over, GROUP_UNDER: group_under, WORSE: if_worse}
    rules = [Rule.parse(text, flag) for flag, texts in given.items() for text in texts or ()]
    return Gate(rules, if_unsure is IfUnsure.fail, confidence or USUAL_CONFIDENCE)


def conclude(verdicts: dict[str, Verdict]) -> None:
    """Repeat the verdicts on standard error, each after its prefix, and exit if one has failed."""
    for prefix, verdict in verdicts.items():
        for doubt in verdict.doubts():
            say("Warning", prefix + doubt)
        for failure in verdict.failures():
            say("Failed", prefix + failure)
    if not all(verdict.passed for verdict in verdicts.values()):
        raise GateFailed


@dataclass(kw_only=True)
class Output:
    """The options that shape a report. They are checked at once, before any row is read."""

    form: Format
    digits: int
    confidence: float | None
    matrix: bool
    confused: int
    iou: bool
    gate: Gate
    baseline_location: str | None

    def __post_init__(self) -> None:
        self.baseline, self.baseline_name = None, redacted(self.baseline_location or "")
        if self.baseline_location is not None:
            self.baseline = Evaluation.load_baseline(self.baseline_location)
            try:
                Gate(self.gate.having(WORSE)).require_metrics_of(self.baseline.kind)
            except ValueError as error:
                raise ValueError(f"{self.baseline_name} cannot be the baseline. {error}") from None
        elif self.gate.having(WORSE):
            raise ValueError(f"{WORSE} needs --baseline, the state of an earlier run with --save.")

    def check_save(self, save: str | None) -> None:
        if save is None:
            return
        if PurePath(name := redacted(save)).suffix in (".html", ".json", ".md"):
            say(
                "Warning",
                f"--save writes counts, not a report. For one, use --format and > {name}.",
            )
        if self.gate.rules and identify(save) == identify(self.baseline_location or ""):
            raise ValueError(
                f"--save would overwrite the baseline {name}, so a model that failed would "
                "pass the next time. Save to another file, and move it once the gate passes."
            )

    def check_plan(self, blanks: Sequence[Target], options: Options) -> None:
        """Refuse, before a long run, what would be refused after it."""
        self._require_metrics(*blanks)
        self.gate.require_groups(bool(options["group"]))
        self._require_comparable(Evaluation.planned(blanks[0], options))

    def _require_metrics(self, *targets: Target) -> None:
        kinds = [target._sink.kind for target in targets]
        if (self.gate.rules or self.baseline) and isinstance(kinds[0], PairKind):
            raise ValueError("--fail-under and the other gates need the counts of one model.")
        self.gate.require_metrics_of(*kinds)

    def _require_comparable(self, run: Evaluation) -> None:
        if self.baseline:
            is_gate = bool(self.gate.having(WORSE))
            require_comparable(self.baseline, run, self.baseline_name, is_gate)

    def _judge(self, target: Target, about: dict[str, str]) -> Verdict | None:
        if not (self.gate.rules or self.baseline):
            return None
        run = Evaluation.of(target)
        if self.baseline is None:
            return judge(self.gate, run)
        self._require_comparable(run)
        names = self.baseline_name, about["Source"]
        return judge(self.gate, Matchup.of_runs(self.baseline, run, names))

    def show(self, target: Target, about: dict[str, str], n_filtered: int | None = None) -> None:
        kind = target._sink.kind
        if "matrix" not in kind.offers and (self.matrix or self.confused):
            raise ValueError("--matrix and --confused need one label per row.")
        self._require_metrics(target)
        is_pair = isinstance(kind, PairKind)
        if (self.matrix or self.confused) and (is_pair or self.form is Format.csv):
            where = "a comparison" if is_pair else "CSV"
            say("Warning", f"--matrix and --confused have no effect on {where}.")
        options: dict[str, Any] = {} if is_pair else {"digits": self.digits}
        options |= {"confidence": self.confidence} if self.confidence else {}
        if self.iou and (is_pair or "entities" in kind.offers):
            raise ValueError("--iou needs the counts of one model, and not of entities.")
        options |= {"iou": True} if self.iou else {}
        if "estimates" in kind.offers and (self.confidence or self.iou):
            raise ValueError("Estimates take no --confidence or --iou.")
        source = target.snapshot() if isinstance(target, DecayWindow) else target
        report: Report | Comparison = source.report(**options)  # type: ignore[union-attr]
        verdict = self._judge(source, about)
        if isinstance(report, Report):
            report = annotate_report(
                report,
                about=about,
                n_filtered=n_filtered,
                verdict=verdict,
                matrix=self.matrix,
                confused=self.confused,
            )
        write([report], self.form)
        conclude({"": verdict} if verdict else {})
