"""What a gate demands, such as macro-f1=0.9 or recall:spam=0.8."""

import math
import sys
from collections.abc import Sequence
from typing import NamedTuple

from streammetrics.core.kind import Feature, Kind
from streammetrics.errors import show
from streammetrics.metrics import costs, operating_points, registry
from streammetrics.stats.intervals import USUAL_CONFIDENCE

UNDER, OVER, GROUP_UNDER = "--fail-under", "--fail-over", "--fail-group-under"
WORSE = "--fail-if-worse"
# The numbers that each flag takes.
_LIMITS: dict[str, tuple[float, float, str]] = {
    UNDER: (-1, 1, "a bound up to 1, as in macro-f1=0.9"),
    GROUP_UNDER: (-1, 1, "a bound up to 1, as in macro-f1=0.8"),
    OVER: (0, sys.float_info.max, "a bound from 0 on, as in log-loss=0.3"),
    WORSE: (0, sys.float_info.max, "a margin from 0 on, as in macro-f1=0.005"),
}


def is_of_cost(text: str) -> bool:
    """Whether a rule is of the metric that is known only once --cost has been read."""
    return text.rpartition("=")[0].strip().lower() == registry.COST


class Rule(NamedTuple):
    """A metric's name, and its bound or its margin."""

    metric: str
    limit: float
    flag: str

    @classmethod
    def parse(cls, text: str, flag: str) -> "Rule":
        (name, _, number), (low, high, example) = text.rpartition("="), _LIMITS[flag]
        if is_of_cost(text):
            registry.parse(name)  # which says what is lacking, if there are no prices
        operating_points.split_name(name.partition(":")[0])  # which refuses a bad target
        try:
            metric, limit = registry.METRICS[registry.parse(name).metric], float(number)
            if metric.is_custom and flag != WORSE:
                high = sys.float_info.max
                low = max(metric.limits[0], -high)
            if flag in (UNDER, GROUP_UNDER) and metric.limits[1] > high:  # as a lift may be
                high = sys.float_info.max
        except ValueError:
            limit = math.nan
        if not low <= limit <= high:
            raise ValueError(
                f"{show(text)} is no gate. Write a metric and {example}. {registry.listing()}"
            )
        if flag in (OVER, WORSE) and limit >= metric.limits[1] - metric.limits[0]:
            remedy = "The cost is a mean per row." if metric.is_custom else "Write 1% as 0.01."
            raise ValueError(f"{flag} {show(text)} could never fail. {remedy}")
        if flag == WORSE and metric.higher_is_better is None:
            raise ValueError(f"No {name} is worse than another. Use {UNDER} or {OVER}.")
        if flag != WORSE and metric.higher_is_better is (flag == OVER):
            way, other = ("higher", UNDER) if flag == OVER else ("lower", OVER)
            raise ValueError(
                f"A {way} {name} is better, so {flag} would pass a bad model. Use {other}."
            )
        return cls(name, limit, flag)

    @property
    def is_of_coverage(self) -> bool:
        return registry.parse(self.metric).metric == "coverage"

    @property
    def is_of_cost(self) -> bool:
        return registry.parse(self.metric).metric == registry.COST

    def __str__(self) -> str:
        metric, colon, label = (part.strip() for part in self.metric.partition(":"))
        return metric.lower().replace("_", "-") + f" of {show(label)}" * bool(colon)


class Gate(NamedTuple):
    """All rules of one command. With none, a baseline's changes are shown and nothing fails."""

    rules: Sequence[Rule] = ()
    fails_if_unsure: bool = True
    confidence: float = USUAL_CONFIDENCE

    def having(self, *flags: str) -> list[Rule]:
        return [rule for rule in self.rules if rule.flag in flags]

    def bounds_coverage(self, of_groups: bool = False) -> bool:
        """Whether a rule says how many rows may be skipped, of all rows or of each group."""
        flags = [GROUP_UNDER] if of_groups else [UNDER, GROUP_UNDER]
        return any(rule.is_of_coverage for rule in self.having(*flags))

    def require_metrics_of(self, *kinds: Kind) -> None:
        """Refuse a rule whose metric none of these kinds has."""
        if costs.in_force() and not any(Feature.MATRIX in kind.offers for kind in kinds):
            raise ValueError("--cost needs one true and one predicted label in each row.")
        for rule in self.rules:
            if not any(registry.is_of(kind.offers, registry.parse(rule.metric)) for kind in kinds):
                raise ValueError(
                    f"These counts have no {rule}. Metrics of scores need --score, those of sets "
                    "need lists of labels, and those of a confusion matrix need one label per row."
                )

    def require_groups(self, has_groups: bool) -> None:
        if self.having(GROUP_UNDER) and not has_groups:
            raise ValueError(f"{GROUP_UNDER} needs groups. Count the rows with --by.")
