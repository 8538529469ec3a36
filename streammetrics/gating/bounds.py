"""The checks of one model by itself: its figures against their bounds, and its skipped rows."""

import math
from collections.abc import Iterator

from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.gating import skipping, vanishing
from streammetrics.gating.parts import RunPart
from streammetrics.gating.rules import GROUP_UNDER, OVER, UNDER, Gate, Rule
from streammetrics.metrics import registry
from streammetrics.metrics.operating_points import PointTask
from streammetrics.report.verdict import Check, Status, in_group

ROUNDING = 1e-12  # 0.90 - 0.89 is a little over 0.01 in floats
TOO_FEW_BINS = (
    "Close scores share a bin, which leaves that open. To settle it, count with a larger "
    "--max-bins."
)
OVERALL = ""  # in place of the description of a group


def value_of(part: RunPart, metric: str) -> float:
    """Return the figure. A rate with no cases at all is NaN, though reports show it as 0."""
    if not math.isnan(value := part.known_value(metric)):
        return value
    counts = part.counts
    is_empty = not counts.n_samples() and registry.parse(metric).metric != "coverage"
    if is_empty or vanishing.n_cases(counts, metric) == 0:
        return math.nan
    return registry.named(counts, [metric])[metric]


def _point_task(part: RunPart, metric: str) -> PointTask | None:
    name = registry.parse(metric)
    return registry.point_task(part.counts, name) if registry.is_point(name) else None


def thresholds_of(part: RunPart, metric: str) -> dict[str, float] | None:
    return task.thresholds() if (task := _point_task(part, metric)) else None


def certain_range(part: RunPart, metric: str, value: float) -> tuple[float, float]:
    """Return what an operating point could be, had close scores not been put in one bin."""
    return task.bounds() if (task := _point_task(part, metric)) else (value, value)


def why_unknown(counts: Counts[Kind]) -> str:
    """Return why a figure is NaN although there are rows, if the kind can say."""
    return counts.kind.why_unknown(counts) if counts.n_samples() else ""


def check_bound(rule: Rule, where: str, part: RunPart) -> Check:
    """Judge one figure against its bound. Only a check that fails has a message."""

    def holds(value: float) -> bool:
        return value <= rule.limit if rule.flag == OVER else value >= rule.limit

    value = value_of(part, rule.metric)
    demand = f"at {'most' if rule.flag == OVER else 'least'} {rule.limit:.15g}"
    check = Check(rule.metric, where, part.n_samples, value, demand, Status.IN_BOUNDS)
    check = check._replace(thresholds=thresholds_of(part, rule.metric))
    place = in_group(where)
    least, most = certain_range(part, rule.metric, value)
    if holds(least) != holds(most):
        found = f"lies between {least:.6g} and {most:.6g}"
        message = f"{rule} {found}{place}, and must be {demand}. {TOO_FEW_BINS}"
        return check.failing(Status.UNSURE, message)
    if holds(value):
        return check
    shown = f"{value:.6g}"
    shown = repr(value) if holds(float(shown)) else shown  # rounding would hide why it failed
    found = "has no rows" if math.isnan(value) else f"is {shown}"
    if cause := why_unknown(part.counts) if math.isnan(value) else "":
        found = "is unknown"
    elif value == 0 and check.threshold == "none":
        cause = "No threshold that catches a positive row meets the target."
    message = f"{rule} {found}{place}, and must be {demand}. {cause}".rstrip()
    return check.failing(Status.UNDEFINED if math.isnan(value) else Status.OUT_OF_BOUNDS, message)


def check_coverage(gate: Gate, whole: RunPart) -> Iterator[Check]:
    """Unless a rule allows more, at most 1% of all rows may be skipped."""
    if not (gate.rules and whole.n_skipped) or gate.bounds_coverage():
        return
    coverage, message = whole.n_samples / whole.n_seen, skipping.describe(OVERALL, whole)
    demand = f"at least {skipping.LEAST_COVERAGE:g}"
    check = Check("rows judged", OVERALL, whole.n_samples, coverage, demand, Status.IN_BOUNDS)
    if coverage >= skipping.LEAST_COVERAGE:
        yield check._replace(message=message)
    else:
        remedy = skipping.remedy(GROUP_UNDER if gate.having(GROUP_UNDER) else UNDER)
        yield check.failing(Status.OUT_OF_BOUNDS, f"{message} {remedy}")


def with_skipped_rows(check: Check, rule: Rule, part: RunPart, whole: RunPart) -> Check:
    """Fail a bound that holds, unless it would hold with every skipped row wrong too."""
    if not (check.passed and part.n_skipped):
        return check
    drop = skipping.hidden_drop(part.counts, rule.metric, check.value, part.n_skipped, whole.counts)
    if drop <= abs(check.value - rule.limit) + ROUNDING:
        return check
    remedy = skipping.remedy(GROUP_UNDER if check.where else UNDER)
    doubt = f"With those rows, {rule} might not be {check.rule}."
    message = f"{skipping.describe(check.where, part)} {doubt} {remedy}"
    return check.failing(Status.VANISHED, message)
