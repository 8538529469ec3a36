"""The checks of one model by itself: its figures against their bounds, and its skipped rows."""

import math
from collections.abc import Iterator, Mapping

from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.gating import vanishing
from streammetrics.gating.parts import RunPart
from streammetrics.gating.rules import GROUP_UNDER, OVER, UNDER, Gate, Rule
from streammetrics.metrics import registry
from streammetrics.metrics.operating_points import PointTask
from streammetrics.report.verdict import Check, Status

_LEAST_COVERAGE = 0.99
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
    place = _in_group(where)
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


def check_skipped_rows(
    gate: Gate, whole: RunPart, groups: Mapping[str, RunPart]
) -> Iterator[Check]:
    """A model must not pass by answering only the easy rows, of all or of a group with a floor."""
    floors = gate.having(GROUP_UNDER)
    flag = GROUP_UNDER if floors else UNDER
    if gate.rules and whole.n_seen > whole.n_samples and not gate.bounds_coverage:
        yield (overall := _check_coverage(OVERALL, whole, flag))
        if not overall.passed:
            return
    if floors and not any(rule.is_of_coverage for rule in floors):
        for where, part in groups.items():  # One with no judged rows fails its floor already.
            if 0 < part.n_samples / max(part.n_seen, 1) < _LEAST_COVERAGE:
                yield _check_coverage(where, part, flag)


def _check_coverage(where: str, part: RunPart, flag: str) -> Check:
    judged, seen = part.n_samples, part.n_seen
    demand = f"at least {_LEAST_COVERAGE:g}"
    check = Check("rows judged", where, judged, judged / seen, demand, Status.IN_BOUNDS)
    message = (
        f"The gate judged only {judged:,} of {seen:,} rows{_in_group(where)}, since "
        f"{seen - judged:,} were skipped for a missing value."
    )
    if check.value >= _LEAST_COVERAGE:
        return check._replace(message=message)
    remedy = (
        "If it is predictions that are missing, count them as misses with --missing wrong. To "
        f"allow for skipped rows, set a bound such as {flag} coverage=0.9."
    )
    return check.failing(Status.OUT_OF_BOUNDS, f"{message} {remedy}")


def _in_group(where: str) -> str:
    return f" where {where}" if where else ""
