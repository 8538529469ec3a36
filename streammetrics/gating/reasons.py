"""Why a gate's figure got worse. The explanation is added to a verdict, and never changes it."""

import math
from collections.abc import Iterator, Mapping

from streammetrics.metrics import registry
from streammetrics.report.verdict import Check, Verdict
from streammetrics.stats.attribution.attribute import attribute_or_reason, with_change
from streammetrics.stats.attribution.result import Where
from streammetrics.stats.comparison import ModelPair
from streammetrics.stats.intervals import Interval

_MOST_TRIED = 5  # checks, since each try reads all of the counts


def explain_verdict(
    verdict: Verdict,
    pairs: Mapping[str, ModelPair],
    groups: Mapping[str, Where],
    confidence: float,
) -> Verdict:
    """Add the explanation of the most serious drop that has one, or else why a gate has none.

    `pairs` has the counts that each check is of, and `groups` the values of each group, both under
    the check's `where`. A drop in one group is explained within that group.
    """
    unexplained = ""
    for check in sorted(_drops(verdict), key=_is_of_scores)[:_MOST_TRIED]:
        why = attribute_or_reason(pairs[check.where], check.metric, confidence)
        if isinstance(why, str):
            if verdict.is_gate and not unexplained:
                unexplained = f"There is no explanation for {check.metric}. {why}"
            continue
        if why.sign * why.change.estimate >= 0:
            continue
        if check.change and not math.isnan(check.change.low):
            bounds = check.change.low, check.change.high
            why = with_change(why, Interval(why.change.estimate, *bounds))
        if check.where:
            causes = [x._replace(where=groups[check.where]) for x in why.causes]
            why = why._replace(scope=check.where, causes=causes)
        return verdict._replace(explanation=why)
    return verdict._replace(unexplained=unexplained)


def _drops(verdict: Verdict) -> Iterator[Check]:
    """Yield the failed checks of metrics, or with no gate the overall drops beyond noise."""
    for check in verdict.ranked():
        is_drop = not check.passed if verdict.is_gate else _is_beyond_noise(check)
        if is_drop and not math.isnan(check.value) and _is_metric(check.metric):
            yield check


def _is_beyond_noise(check: Check) -> bool:
    if check.where or not (change := check.change):
        return False
    return change.sign * change.low < 0 and change.sign * change.high < 0


def _is_metric(name: str) -> bool:
    try:
        registry.parse(name)
    except ValueError:  # a check of the number of rows
        return False
    return True


def _is_of_scores(check: Check) -> bool:
    """Whether it can only give the reason why it has no explanation, and so is tried last."""
    return registry.reads_scores(registry.parse(check.metric))
