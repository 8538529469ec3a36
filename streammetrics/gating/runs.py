"""The gate on one run: its bounds, and its baseline from an earlier run."""

from collections.abc import Sequence

from streammetrics.core.kind import Feature
from streammetrics.core.origins import Options
from streammetrics.gating.checks import ModelComparison, judge
from streammetrics.gating.evaluations import (
    Evaluation,
    require_comparable,
    require_same_columns,
    whole_of,
)
from streammetrics.gating.options import GateOptions, IfUnsure
from streammetrics.gating.rules import GROUP_UNDER, OVER, UNDER, WORSE, Gate, Rule
from streammetrics.io.run import Target
from streammetrics.metrics import costs
from streammetrics.remote import redacted
from streammetrics.report.verdict import Verdict
from streammetrics.stats.intervals import USUAL_CONFIDENCE, tail
from streammetrics.stats.subjects import decided
from streammetrics.storage import identify


def parse_gate(options: GateOptions, confidence: float | None) -> Gate:
    if confidence is not None:
        tail(confidence)  # refuses a level that is out of range
    given = {
        UNDER: options.fail_under,
        OVER: options.fail_over,
        GROUP_UNDER: options.fail_group_under,
        WORSE: options.fail_if_worse,
    }
    rules = [Rule.parse(text, flag) for flag, texts in given.items() for text in texts or ()]
    return Gate(rules, options.if_unsure is IfUnsure.fail, confidence or USUAL_CONFIDENCE)


class RunGate:
    """A gate with its baseline. Both are loaded and checked at once, before any row is read."""

    def __init__(self, options: GateOptions, confidence: float | None) -> None:
        self._gate = parse_gate(options, confidence)
        self._allowed = options.allow_change or []
        self._location = options.baseline or ""
        self._baseline: Evaluation | None = None
        self._baseline_name = redacted(self._location)
        if options.baseline is not None:
            self._baseline = Evaluation.load_baseline(options.baseline)
            try:
                Gate(self._gate.having(WORSE)).require_metrics_of(self._baseline.kind)
            except ValueError as error:
                raise ValueError(f"{self._baseline_name} cannot be the baseline. {error}") from None
        elif self._gate.having(WORSE):
            raise ValueError(f"{WORSE} needs --baseline, the state of an earlier run with --save.")

    def protect_baseline(self, save: str) -> None:
        """Refuse to save a gated run over its baseline."""
        if self._gate.rules and self._location and identify(save) == identify(self._location):
            raise ValueError(
                f"--save would overwrite the baseline {redacted(save)}, so a model that failed "
                "would pass the next time. Save to another file, and move it once the gate passes."
            )

    def check_plan(self, targets: Sequence[Target], options: Options) -> None:
        """Refuse before a long run what would be refused after it. The `targets` are empty."""
        self.require_metrics_of(*targets)
        self._gate.require_groups(bool(options["group"]))
        self._require_comparable(Evaluation.planned(targets[0], options))

    def require_metrics_of(self, *targets: Target) -> None:
        kinds = [target._sink.kind for target in targets]
        if (self._gate.rules or self._baseline) and Feature.PAIR in kinds[0].offers:
            raise ValueError("--fail-under and the other gates need the counts of one model.")
        self._gate.require_metrics_of(*kinds)

    def judge(self, counts: Target, name: str) -> Verdict | None:
        """Return the verdict on the named run, or None if there is no rule and no baseline."""
        if costs.in_force():
            costs.require_classes(decided(whole_of(counts)).classes())
        if not (self._gate.rules or self._baseline):
            return None
        run = Evaluation.of(counts)
        if self._baseline is None:
            return judge(self._gate, run)
        self._require_comparable(run)
        return judge(
            self._gate, ModelComparison.of_runs(self._baseline, run, (self._baseline_name, name))
        )

    def _require_comparable(self, run: Evaluation) -> None:
        if self._baseline:
            is_gate = bool(self._gate.having(WORSE))
            require_comparable(self._baseline, run, self._baseline_name, is_gate)
            require_same_columns(self._baseline, run, self._baseline_name, self._allowed)
