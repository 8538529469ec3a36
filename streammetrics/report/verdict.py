"""The verdict of a gate, as plain data that every format and the exit code are read from."""

import enum
import math
from collections.abc import Mapping
from typing import NamedTuple

from streammetrics.report.document import Tree, abbreviate
from streammetrics.stats.attribution.result import Attribution

_ROWS_SHOWN = 25
_FAILURES_SHOWN = 5


class Status(enum.StrEnum):
    """What a check found, from the most serious to the least."""

    VANISHED = "vanished"
    OUT_OF_BOUNDS = "out of bounds"
    WORSE = "worse"
    UNDEFINED = "undefined"
    UNSURE = "too few to tell"
    BETTER = "better"
    WITHIN = "within margin"
    IN_BOUNDS = "within bounds"


def in_group(where: str) -> str:
    """Return the words that end a message about a group. A very long name is cut as in tables."""
    return f" where {abbreviate(where)}" if where else ""


class Change(NamedTuple):
    """The old model's figure, and the interval of the new one minus the old."""

    baseline: float
    low: float
    high: float
    sign: int  # 1 if higher is better, and else -1
    margin: float | None = None


class Check(NamedTuple):
    """One figure, of all rows or of a group. Without a `status`, it is shown and not judged."""

    metric: str
    where: str  # empty for all rows
    n_samples: int
    value: float
    rule: str = ""  # in words, such as "at least 0.9"
    status: Status | None = None
    change: Change | None = None
    passed: bool = True
    message: str = ""  # why it failed, or what doubt remains
    # Those that give an operating point's value, by class. If there is only one, its key is empty.
    thresholds: Mapping[str, float] | None = None

    def failing(self, status: Status, message: str) -> "Check":
        return self._replace(status=status, message=message, passed=False)

    @property
    def threshold(self) -> str:
        """The threshold in full, since a rounded one may give another figure."""
        if not self.thresholds:
            return ""
        if len(self.thresholds) > 1:
            return "one per class"
        return "none" if math.isnan(only := self.thresholds[""]) else repr(only)

    def record(self) -> Tree:
        record: Tree = {
            "metric": self.metric,
            "where": self.where or None,
            "n_samples": self.n_samples,
        }
        if change := self.change:
            record |= {"baseline": change.baseline, "value": self.value}
            record |= {"change": self.value - change.baseline}
            record |= {"change_low": change.low, "change_high": change.high}
            record |= {} if change.margin is None else {"margin": change.margin}
        else:
            record["value"] = self.value
        if cuts := self.thresholds:
            record |= {"threshold": cuts[""]} if len(cuts) == 1 else {"thresholds": dict(cuts)}
        if self.status:
            record |= {"rule": self.rule, "verdict": str(self.status), "passed": self.passed}
        return record


class Verdict(NamedTuple):
    """All checks of one model. It is no gate if a baseline was given with no rule."""

    checks: list[Check]
    is_gate: bool
    names: tuple[str, str] | None = None  # of the old model and the new, if there are two
    method: str = ""  # what the intervals assume
    explanation: Attribution | None = None  # of the most serious drop
    unexplained: str = ""  # why a failed gate with an old model has no explanation

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def ranked(self) -> list[Check]:
        """Return the failures first, then the checks of all rows, then the worst groups."""
        order = {status: place for place, status in enumerate([*Status, None])}

        def rank(check: Check) -> tuple[bool, bool, int, float]:
            change = check.change
            gain = change.sign * (check.value - change.baseline) if change else check.value
            return check.passed, bool(check.where), order[check.status], math.isnan(gain) or gain

        return sorted(self.checks, key=rank)

    def failures(self) -> list[str]:
        return [check.message for check in self.ranked() if not check.passed]

    def doubts(self) -> list[str]:
        """Return what the checks that passed leave open. One group speaks for all."""
        unsure = [check for check in self.ranked() if check.passed and check.message]
        in_groups = [check.message for check in unsure if check.where]
        if len(in_groups) > 1:
            in_groups[0] += f" Other checks of groups that are left open: {len(in_groups) - 1:,}."
        return [check.message for check in unsure if not check.where] + in_groups[:1]

    def headline(self) -> str:
        if not self.is_gate:
            return "Changes from the baseline"
        if self.passed:
            return "The gate passed"
        n_failed, n_judged = len(self.failures()), sum(bool(x.status) for x in self.checks)
        return "The gate failed" + f" {n_failed:,} of {n_judged:,} checks" * (n_judged > 1)

    def sentences(self) -> list[str]:
        failures = self.failures()
        if (n_more := len(failures) - _FAILURES_SHOWN) > 0:
            failures[_FAILURES_SHOWN:] = [f"Other checks that failed: {n_more:,}."]
        roles = (
            ["The old model is {}, and the new one is {}.".format(*self.names)]
            if self.names
            else []
        )
        return [*roles, *failures, *self.doubts()]

    def note(self, is_whole: bool = False) -> str:
        is_cut = len(self.checks) > _ROWS_SHOWN and not is_whole
        cut = f" The table shows {_ROWS_SHOWN} of {len(self.checks):,} checks; JSON has all."
        return (self.method + cut * is_cut).strip()

    def grid(self, is_whole: bool = False) -> list[list[str]]:
        """Return the table of checks, with its header first."""

        def figure(value: float, sign: str = "") -> str:
            return "" if math.isnan(value) else f"{value:{sign}.4f}"

        figures = ["old", "new", "change", "low", "high"] if self.names else ["value"]
        has_thresholds = any(check.thresholds for check in self.checks)
        figures += ["new threshold" if self.names else "threshold"] * has_thresholds
        grid = [["metric", "where", "rows", *figures, *["rule", "verdict"] * self.is_gate]]
        for check in self.ranked()[: None if is_whole else _ROWS_SHOWN]:
            old, low, high, *_ = check.change or [math.nan] * 3
            cells = [figure(check.value)]
            if self.names:
                cells = [
                    figure(old),
                    *cells,
                    *(figure(x, "+") for x in (check.value - old, low, high)),
                ]
            cells += [check.threshold] * has_thresholds
            outcome = f"{'' if check.passed else 'FAILED: '}{check.status or ''}"
            row = [check.metric, check.where or "all rows", f"{check.n_samples:,}", *cells]
            grid.append(row + [check.rule, outcome] * self.is_gate)
        return grid

    def tree(self) -> Tree:
        """Return the keys that it adds to a report's JSON."""
        tree: Tree = {}
        if self.names:
            tree["changes"] = [check.record() for check in self.ranked() if check.change]
        if self.is_gate:
            tree["gate"] = {
                "passed": self.passed,
                **dict(zip(("old", "new"), self.names or (), strict=False)),
                "failures": self.failures(),
                "doubts": self.doubts(),
                **({"unexplained": self.unexplained} if self.unexplained else {}),
                "checks": [check.record() for check in self.ranked() if check.status],
            }
        return tree
