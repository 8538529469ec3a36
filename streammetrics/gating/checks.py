"""The verdict of a gate. Every format, and the exit code, show what `judge` returns.

A gate fails closed: it passes only what it has judged.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from streammetrics.core.counts import Counts
from streammetrics.errors import show
from streammetrics.gating import bounds, skipping, small_groups, vanishing
from streammetrics.gating.bounds import OVERALL, ROUNDING, TOO_FEW_BINS, check_bound
from streammetrics.gating.evaluations import Evaluation
from streammetrics.gating.parts import GroupChanges, LazyMapping, RunPart
from streammetrics.gating.reasons import explain_verdict
from streammetrics.gating.rules import GROUP_UNDER, OVER, UNDER, WORSE, Gate, Rule
from streammetrics.report.document import abbreviate
from streammetrics.report.outline import assumption
from streammetrics.report.verdict import Change, Check, Status, Verdict, in_group
from streammetrics.stats.attribution.result import Where
from streammetrics.stats.comparison import ModelPair
from streammetrics.stats.intervals import Interval
from streammetrics.stats.subjects import Subject
from streammetrics.stats.uncertainty import NoInterval


class ModelComparison(NamedTuple):
    """An old model beside a new one, in all rows and in each group."""

    pairs: Mapping[str, ModelPair]
    names: tuple[str, str]  # of the old model and the new
    is_paired_by_row: bool = False
    pairing_flag: str = "--id"  # what to advise for runs that are not paired
    n_candidates: int = 1  # new models that are judged alike, and share the risk
    sliced: ModelPair | None = None  # all rows with their slices, if there are any
    group_values: Mapping[str, Where] = {}  # under the same keys as `pairs`
    parts: Mapping[str, tuple[RunPart, RunPart]] = {}  # the same, unless there are joint counts
    # Joint counts skip a row for both models. These are the rows that the old one skips by itself.
    skipped_by_old: Mapping[str, int] = {}

    def sides(self, where: str) -> tuple[RunPart, RunPart]:
        if where in self.parts:
            return self.parts[where]
        return RunPart.of(self.pairs[where].a), RunPart.of(self.pairs[where].b)

    def n_newly_skipped(self, where: str) -> float:
        """Return how many rows were skipped for the new model, and not for the old one too."""
        old, new = self.sides(where)
        if self.parts:
            return skipping.n_newly_skipped(old, new, self.is_paired_by_row)
        return new.n_skipped - self.skipped_by_old.get(where, 0)

    @classmethod
    def of_runs(
        cls, old: Evaluation, new: Evaluation, names: tuple[str, str], same_rows: bool = False
    ) -> "ModelComparison":
        """Match the groups of two runs. A group that one run lacks is empty there."""
        parts = {OVERALL: (RunPart.of(old.whole), RunPart.of(new.whole))}
        if new.groups:
            before, now = old.described_groups([*new.groups]), new.described_groups()
            no_old, no_new = RunPart.of(Counts(old.whole.kind)), RunPart.of(Counts(new.whole.kind))
            for where in now | before:
                parts[where] = before.get(where, no_old), now.get(where, no_new)
        pairs = LazyMapping(
            parts, lambda x: ModelPair(parts[x][0].counts, parts[x][1].counts, None, same_rows)
        )
        # With --truth, --id only joins the two tables.
        flag = "--cluster with the column of IDs" if new.options.get("is_joined") else "--id"
        sliced = old.sliced and new.sliced and ModelPair(old.sliced, new.sliced, None, same_rows)
        is_paired = old.is_paired_by_row or new.is_paired_by_row
        return cls(pairs, names, is_paired, flag, 1, sliced, new.group_values(), parts)

    @classmethod
    def of_joint_counts(cls, both: Evaluation, names: tuple[str, str]) -> "ModelComparison":
        parts = {OVERALL: RunPart.of(both.whole)} | both.described_groups()
        pairs = {where: ModelPair.of(joint.counts) for where, joint in parts.items()}
        sliced = both.sliced and ModelPair.of(both.sliced)
        return cls(pairs, names, sliced=sliced, group_values=both.group_values())


def judge(gate: Gate, run: Evaluation | ModelComparison) -> Verdict:
    """Apply all rules to a run, or to the new model of a comparison."""
    if isinstance(run, ModelComparison):
        now = {where: run.sides(where)[1] for where in run.pairs}
        parts = {where: part for where, part in now.items() if part.n_seen or not where}
    else:
        parts = {OVERALL: RunPart.of(run.whole)} | run.described_groups()
    whole = parts.pop(OVERALL)
    gate.require_groups(bool(parts) or not whole.n_samples)
    coverage = [*bounds.check_coverage(gate, whole)]
    is_covered = all(check.passed for check in coverage)

    def minds_skipped_rows(where: str) -> bool:
        return is_covered and not gate.bounds_coverage(of_groups=bool(where))

    def check(rule: Rule, where: str, part: RunPart) -> Check:
        found = check_bound(rule, where, part)
        if part.n_skipped and minds_skipped_rows(where):
            return bounds.with_skipped_rows(found, rule, part, whole)
        return found

    checks = [check(rule, OVERALL, whole) for rule in gate.having(UNDER, OVER)]
    for rule in gate.having(GROUP_UNDER):  # a run with no rows has no groups, and must still fail
        checks += [check(rule, *part) for part in (parts or {OVERALL: whole}).items()]
    checks += coverage
    if not isinstance(run, ModelComparison):
        return Verdict(checks, is_gate=True)
    comparison = _ChangeChecks(gate, run, minds_skipped_rows)
    checks += comparison.checks()
    verdict = Verdict(checks, bool(gate.rules), run.names, comparison.method())
    pairs = LazyMapping(run.pairs, lambda x: run.pairs[x] if x or not run.sliced else run.sliced)
    return explain_verdict(verdict, pairs, run.group_values, gate.confidence)


def missing_rows(where: str, n_rows: int, message: str) -> Check:
    """Return the failed check of rows that the new model was not judged on."""
    return Check("rows", where, n_rows, math.nan, "none missing").failing(Status.VANISHED, message)


def _place(where: str) -> str:
    return in_group(where) or " overall"


def _harm(value: float, change: Change) -> tuple[float, float, float]:
    """Return a change and its two bounds, with the sign that makes a drop positive."""
    least, most = sorted((-change.sign * change.low, -change.sign * change.high))
    return change.sign * (change.baseline - value), least, most


@dataclass
class _ChangeChecks:
    """The checks of a new model against an old one.

    The overall checks share one risk, and those of the groups share another, each by Bonferroni's
    correction. So the number of groups never weakens an overall check.
    """

    gate: Gate
    comparison: ModelComparison
    minds_skipped_rows: Callable[[str], bool]  # in a group, or overall

    def __post_init__(self) -> None:
        self.whole = self.comparison.pairs[OVERALL]
        self.margins = self.gate.having(WORSE)
        self.is_paired = self.whole.same_rows or self.whole.b.has_cluster_ids()
        self._changes: dict[str, GroupChanges] = {}
        self._signs: dict[str, int] = {}

    def _level(self, where: str, n_metrics: int) -> float:
        n_places = len(self.comparison.pairs) - 1 if where else 1
        return 1 - (1 - self.gate.confidence) / (
            n_metrics * n_places * self.comparison.n_candidates
        )

    def checks(self) -> Iterator[Check]:
        if self.gate.rules:
            yield from self._check_rows()
            yield from self._check_classes()
        shown = [] if self.margins else self.whole.usual_metrics()[:2]
        for where in self.comparison.pairs:
            level = self._level(where, len(self.margins or shown))
            if where and self.gate.rules and (gone := self._check_vanished_group(where, level)):
                yield gone
            else:
                yield from (self._check_margin(rule, where, level) for rule in self.margins)
                yield from (self._measure(metric, where, level)[0] for metric in shown)

    def method(self) -> str:
        """Say what the intervals assume."""
        text = f"Intervals are at {100 * self.gate.confidence:g}%"
        if len(self.comparison.pairs) > 1:
            text += ", for the overall checks together and for those of all groups together"
        elif len(self.margins) != 1 or self.comparison.n_candidates > 1:
            text += ", for all checks together"
        if self.comparison.is_paired_by_row:
            return f"{text}. The runs are paired by their IDs."
        text += f". {assumption(self.whole.b.has_cluster_ids())}"
        if self.whole.same_rows:
            return text
        if self.is_paired:
            return f"{text} They are paired as far as both runs have the same clusters."
        flag = self.comparison.pairing_flag
        return f"{text} The runs are not paired: for narrower intervals, pass {flag} to both."

    def _check_rows(self) -> Iterator[Check]:
        old, new, _, same_rows = self.whole
        if same_rows:
            return
        before, now = old.n_samples(), new.n_samples()
        lost = gained = 0
        if old.has_cluster_ids() and new.has_cluster_ids():
            lost, gained = vanishing.lost_and_gained_rows(old, new)
        remedy = "Evaluate the same rows, or save the baseline again on these."
        # With clusters, a run may have other users than the baseline. Some bucket then gains rows.
        if lost and (self.comparison.is_paired_by_row or not gained):
            missing = f"At least {lost:,} of the baseline's {before:,} rows are missing"
            yield missing_rows(OVERALL, now, f"{missing} from this run. {remedy}")
        elif gained and self.comparison.is_paired_by_row:
            extra = f"This run has at least {gained:,} rows that the baseline lacks"
            yield missing_rows(OVERALL, now, f"{extra}, which could hide missing ones. {remedy}")
        elif self.gate.fails_if_unsure and vanishing.has_shrunk(before, now):
            yield missing_rows(
                OVERALL,
                now,
                f"This run has {now:,} rows, and the baseline has {before:,}. If it is meant to be "
                "so small a sample, pass --if-unsure pass.",
            )

    def _check_classes(self) -> Iterator[Check]:
        old, new, *_ = self.whole
        for label, before, now in vanishing.vanished_classes(old, new, self.gate.confidence):
            yield missing_rows(
                f"the truth is {label}",
                now,
                f"The class {show(label)} had {before:,} true cases in the baseline and has "
                f"{now:,} now, so the model was not judged on it. If it was renamed or joined, "
                "give the baseline the new classes with relabel() in Python.",
            )

    def _rows_of(self, where: str) -> tuple[int, int]:
        """Return the rows that each model answered. Joint counts hold fewer of the old model's."""
        old, new = self.comparison.sides(where)
        only_old = self.comparison.n_newly_skipped(where) if self.whole.same_rows else 0
        return old.n_samples + round(only_old), new.n_samples

    @functools.cached_property
    def _all_rows(self) -> tuple[int, int]:
        return self._rows_of(OVERALL)

    def _check_vanished_group(self, where: str, level: float) -> Check | None:
        old, (before, now) = self.comparison.sides(where)[0], self._rows_of(where)
        rows = before, now, *self._all_rows
        is_gone = self.comparison.is_paired_by_row and before and not now
        if not (is_gone or vanishing.group_has_vanished(rows, old, level)):
            return None
        had = "The table has" if self.whole.same_rows else "The baseline has"
        message = (
            f"{had} {before:,} rows{in_group(where)}, and the new model was judged on {now:,}."
        )
        return missing_rows(where, now, message)

    def _measure(self, metric: str, where: str, level: float) -> tuple[Check, str]:
        """Return the change with its interval, and the reason if its bounds are withheld.

        The bounds are also NaN if the rows were not counted in a way that gives any.
        """
        before, now = self.comparison.sides(where)
        old, new = bounds.value_of(before, metric), bounds.value_of(now, metric)
        found = Interval(new - old, math.nan, math.nan)
        if where and where in (changes := self._of_all_groups(metric, level)):
            found = changes.interval(where)
        elif not math.isnan(old + new):
            pair = self.comparison.pairs[where]
            with contextlib.suppress(NoInterval):
                found = pair.difference(metric, level)
            if found.reason and small_groups.has_few_clusters(pair):
                found = small_groups.cautious_difference(pair, metric, level)
        if metric not in self._signs:
            self._signs[metric] = Subject.named(self.whole.b, metric).sign
        change = Change(old, found.low, found.high, self._signs[metric])
        has_message = found.reason and not where
        message = f"{abbreviate(metric)} has no interval. {found.reason}" if has_message else ""
        check = Check(metric, where, now.n_samples, new, change=change, message=message)
        return check._replace(thresholds=bounds.thresholds_of(now, metric)), found.reason

    def _of_all_groups(self, metric: str, level: float) -> GroupChanges:
        if metric not in self._changes:  # All groups have the same level.
            parts, same_rows = self.comparison.parts, self.whole.same_rows
            self._changes[metric] = GroupChanges(parts, metric, level, same_rows)
        return self._changes[metric]

    def _is_drop_confirmed(self, metric: str, where: str, level: float) -> bool:
        if where in (changes := self._of_all_groups(metric, level)):
            return changes.is_drop_confirmed(where)
        return small_groups.is_drop_confirmed(self.comparison.pairs[where], metric, level)

    def _check_margin(self, rule: Rule, where: str, level: float) -> Check:
        (check, reason), margin = self._measure(rule.metric, where, level), rule.limit
        assert check.change is not None
        change = check.change._replace(margin=margin)
        check = check._replace(rule=f"margin {margin:g}", change=change)
        if math.isnan(check.value + change.baseline):
            return self._judge_undefined(check, level)
        check = self._judge_drop(check, change, margin, reason, level)
        if check.passed and (n_skipped := self.comparison.n_newly_skipped(where)) > 0:
            return self._judge_skipped_rows(check, change, margin, n_skipped, level)
        return check

    def _judge_skipped_rows(
        self, check: Check, change: Change, margin: float, n_skipped: float, level: float
    ) -> Check:
        """Judge the drop that there would be if the newly skipped rows were all wrong."""
        where, (old, new) = check.where, self.comparison.sides(check.where)
        if not self.minds_skipped_rows(where):
            return check
        hidden = skipping.hidden_drop(
            new.counts, check.metric, check.value, n_skipped, self.whole.b
        )
        if hidden and self.whole.same_rows:  # The old model lost them too, and may have been right.
            room = 1 - change.baseline
            hidden += skipping.hidden_drop(old.counts, check.metric, room, n_skipped, self.whole.a)
        harm, least, _ = _harm(check.value, change)
        if not hidden or harm + hidden <= margin + ROUNDING:
            return check
        message = (
            f"{skipping.describe(where, new)} Those that the old model would have answered could "
            f"hide a drop in {abbreviate(check.metric)} beyond the margin of {margin:g}. "
            f"{skipping.remedy(GROUP_UNDER if where else UNDER)}"
        )
        # On a fresh sample the number of extra skips is noisy, which the interval does not allow
        # for. So there it confirms only a known harm, in a group where the baseline skipped none.
        has_same_rows = self.whole.same_rows or self.comparison.is_paired_by_row
        is_exact = has_same_rows or (math.isfinite(hidden) and not old.n_skipped)
        is_confirmed = is_exact and least + hidden > margin
        if is_confirmed or skipping.is_beyond_chance(n_skipped, old, new, level):
            return check.failing(Status.VANISHED, message)
        return self._unsure(check, message)

    def _judge_drop(
        self, check: Check, change: Change, margin: float, reason: str, level: float
    ) -> Check:
        where, metric = check.where, abbreviate(check.metric)
        harm, least, most = _harm(check.value, change)
        if harm <= margin + ROUNDING:
            if (at_most := self._greatest_drop(check, change.baseline)) > margin + ROUNDING:
                fell = f"{metric} may have fallen by up to {at_most:.4g}{_place(where)}"
                message = f"{fell}, which is beyond the margin of {margin:g}. {TOO_FEW_BINS}"
                return self._unsure(check, message)
            doubt = check.message
            if most > margin and not where:
                doubt = (
                    f"{metric} is within its margin, but these rows cannot rule out that it "
                    f"is worse by up to {most:.4f}."
                )
            return check._replace(
                status=Status.BETTER if most < 0 else Status.WITHIN, message=doubt
            )
        moved = (
            f"{metric} {'fell' if change.sign > 0 else 'rose'} by {harm:.4f}{_place(where)}, "
            f"from {change.baseline:.4f} to {check.value:.4f}, which is beyond the margin of "
            f"{margin:g}."
        )
        if reason:
            return self._unsure(check, f"{moved} No interval can confirm it. {reason}")
        if math.isnan(least):
            return check.failing(
                Status.UNSURE,
                f"{moved} These counts do not say how much of that is noise. To settle it, pass "
                f"{self.comparison.pairing_flag} to both runs.",
            )
        interval = f"between {change.low:+.4f} and {change.high:+.4f}"
        if least > margin:
            if where and not self._is_drop_confirmed(check.metric, where, level):
                message = f"{moved} So few rows can differ that much by chance."
                return check._replace(status=Status.UNSURE, message=message)
            return check.failing(Status.WORSE, f"{moved} The change lies {interval}.")
        message = f"{moved} The data are too few to confirm it: the change lies {interval}."
        if not where:
            message += f" {self._what_would_settle((harm - least) / (harm - margin))}"
        return self._unsure(check, message)

    def _greatest_drop(self, check: Check, baseline: float) -> float:
        """Return the drop of an operating point that binned scores cannot rule out."""
        if not check.thresholds:
            return 0.0
        old, new = self.comparison.sides(check.where)
        most = bounds.certain_range(old, check.metric, baseline)[1]
        return most - bounds.certain_range(new, check.metric, check.value)[0]

    def _unsure(self, check: Check, message: str) -> Check:
        """Judge a drop that the data cannot confirm. Among many groups, some fall by chance."""
        if check.where or not self.gate.fails_if_unsure:
            return check._replace(status=Status.UNSURE, message=message)
        return check.failing(Status.UNSURE, f"{message} To accept it, pass --if-unsure pass.")

    def _what_would_settle(self, too_wide: float) -> str:
        """`too_wide` is the factor by which the interval must shrink to leave out the margin."""
        rows = "more clusters"
        if math.isfinite(too_wide):  # an interval shrinks with the root of the number of rows
            needed = min(self.whole.a.n_samples(), self.whole.b.n_samples()) * too_wide**2
            step = 10 ** max(math.floor(math.log10(needed)) - 1, 0)
            rows = f"about {math.ceil(needed / step) * step:,} rows"
        if self.is_paired:
            is_clustered = self.whole.b.has_cluster_ids() and not self.comparison.is_paired_by_row
            clusters = ", from more clusters" * (is_clustered and math.isfinite(too_wide))
            return f"To settle it, evaluate both models on {rows}{clusters}."
        return (
            f"To settle it, pass {self.comparison.pairing_flag} to both runs, so that they are "
            f"compared on the same rows, or evaluate each model on {rows}."
        )

    def _judge_undefined(self, check: Check, level: float) -> Check:
        old, new, *_ = self.comparison.pairs[check.where]
        assert check.change is not None
        was_defined = not math.isnan(check.change.baseline)
        side = "now" if math.isnan(check.value) else "in the baseline"
        cause = bounds.why_unknown(new if math.isnan(check.value) else old)
        found = "is unknown" if cause else "has no rows to be computed from"
        message = f"{abbreviate(check.metric)} {found} {side}{in_group(check.where)}"
        if not check.where:  # a misspelled class has no figure, and must not pass for that
            return check.failing(Status.UNDEFINED, f"{message}. {cause}".rstrip())
        has_rows = new.n_samples() > 0  # or else the group as a whole has been judged
        if (
            was_defined
            and has_rows
            and vanishing.figure_has_vanished(old, new, check.metric, level)
        ):
            message += f". It was {check.change.baseline:.4f}."
            return check.failing(Status.VANISHED, message)
        message += f", so that group is not judged. {cause}"
        return check._replace(status=Status.UNDEFINED, message=message.rstrip())
