"""`--fail-under` and `--fail-over`, judged on the window as it moves."""

import math

import numpy as np

from streammetrics.accumulators.base import BaseAccumulator, snapshot_of
from streammetrics.combining.biased_truths import regroup_if_uneven
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.gating import vanishing
from streammetrics.gating.bounds import check_bound, with_skipped_rows
from streammetrics.gating.parts import RunPart
from streammetrics.gating.rules import Rule
from streammetrics.io.confidences import why_untrusted
from streammetrics.metrics import costs, registry, scores, totals
from streammetrics.monitor.time_windows import TimeWindow
from streammetrics.state import State
from streammetrics.stats.subjects import decided
from streammetrics.stats.uncertainty import NoInterval
from streammetrics.watch.census import Census
from streammetrics.watch.health.problems import ProblemLog, ProblemType

_ENOUGH_CASES = 1000  # for a figure to be taken as it is
_CHANCE = 0.001  # that a figure which truly lies on its bound is taken to be on one side of it
_ROWS_WITHOUT_A_FIGURE = 100_000  # after which a metric that is still undefined breaks its bound
_NARROW = 0.1  # the width of the widest interval that `_ENOUGH_CASES` give a share
_OF_BOTH_CLASSES = ("balanced-accuracy", "mcc", "kappa", "linear-kappa", "quadratic-kappa")
_LOG_SCORES = "Log the score of the positive class, which is 1 minus a negative label's confidence."


class BoundCheck:
    """Opens a problem when the window's figure is beyond a bound, and resolves it when it is back.

    A quiet window may cross a bound by chance. So one that is too small to decide is pooled with
    the following ones, until together they can.
    """

    def __init__(
        self,
        rule: Rule,
        window: TimeWindow[BaseAccumulator],
        census: Census,
        log: ProblemLog,
        saved: State,
        minds_skipped_rows: bool,
    ) -> None:
        self._rule, self._window, self._log = rule, window, log
        self._minds_skipped_rows = minds_skipped_rows
        self._census = None if rule.is_of_coverage else census
        self.name = f"{rule.flag} {rule.metric}={rule.limit:.15g}"
        saved = saved.get(self.name, {})
        self._pool: BaseAccumulator | None = saved.get("pool")
        self._pooled_until: float | None = saved.get("pooled_until")
        self._has_decided: bool = saved.get("has_decided", False)
        self.has_figure: bool = saved.get("has_figure", False)

    def judge(self, now: float, is_tick: bool) -> None:
        """Judge the window. Between ticks, a figure near its bound cannot resolve the problem."""
        counts, panes = self._window.snapshot(), self._window._sink
        if not (counts.n_samples or counts.n_skipped):
            return
        counts = (self._census and self._census.audit_of_window()) or counts
        if self._pool is not None and not _is_alike(self._pool, counts):
            self._pool = None
        if self._decide(counts, now, is_tick):
            self._pool = None
        elif is_tick and panes.latest - panes.length * panes.step >= (
            self._pooled_until or -math.inf
        ):
            self._pool = counts if self._pool is None else self._pool.merge(counts)
            self._pooled_until = panes.latest
            if self._decide(self._pool, now, is_tick):
                self._pool = None

    def finish(self, now: float) -> None:
        """At the end of the input, judge all rows as a gate would, if no window could decide."""
        self.judge(now, is_tick=True)
        if not self._has_decided or self._doubt():
            audit = self._census and self._census.audit_of_all()
            self._report(self._check(audit or self._window._sink.lifetime())[1], now)

    def _doubt(self) -> str:
        """Say why the scores cannot be trusted, if the figure is of scores or of their labels."""
        return "" if self._rule.is_of_coverage else doubt_of_scores(self._window)

    def _check(self, counts: Counts[Kind]) -> tuple[float, str]:
        """Return the figure, and why it breaks the bound if it does."""
        if not registry.is_of(counts.kind.offers, registry.parse(self._rule.metric)):
            return math.nan, (
                f"{self._rule} is unknown. The share of predictions that get a truth differs by "
                "predicted class, and only figures of predicted labels can be corrected for that."
            )
        if self._rule.is_of_cost and (problem := cost_mismatch(self._window)):
            return math.nan, f"cost is unknown. {problem}"
        if doubt := self._doubt():
            return math.nan, f"{self._rule.metric} is unknown. {doubt}"
        check = check_bound(self._rule, "", part := RunPart.of(counts))
        if self._minds_skipped_rows and counts.kind.missing == "skip":
            check = with_skipped_rows(check, self._rule, part, part)
        return check.value, check.message

    def _decide(self, accumulator: BaseAccumulator, now: float, is_tick: bool) -> bool:
        """Report on these rows if they are enough, and return whether they were."""
        if Feature.AUDIT in accumulator._sink.kind.offers:
            accumulator = regroup_if_uneven(accumulator)
        counts, rule = snapshot_of(accumulator), self._rule
        value, failure = self._check(counts)
        is_audit = Feature.AUDIT in counts.kind.offers and not rule.is_of_coverage
        n_cases = counts.n_seen() if rule.is_of_coverage else counts.n_samples()
        if math.isnan(value):
            is_enough = n_cases >= _ROWS_WITHOUT_A_FIGURE
            if is_audit:  # The figure may have been known before.
                is_enough |= counts.n_rows("labelled") >= _ENOUGH_CASES
                self.has_figure = False
        elif is_audit and not totals.has_weights(counts):
            self.has_figure = True
            _, low, high = accumulator.interval(rule.metric, confidence=1 - 2 * _CHANCE)
            is_sure = bool(low > rule.limit or high < rule.limit)
            is_narrow = high - low <= _NARROW or (
                math.isnan(low) and counts.n_rows("labelled") >= _ENOUGH_CASES
            )
            is_enough = is_sure or (bool(is_narrow) and (is_tick or bool(failure)))
        else:
            n_rows = counts.n_rows("labelled") if is_audit else n_cases
            self.has_figure = True
            n_cases = int(min(n_rows, _n_cases(counts, rule.metric)))
            is_large = n_cases >= _ENOUGH_CASES if n_cases else n_rows >= _ROWS_WITHOUT_A_FIGURE
            if registry.is_point(registry.parse(rule.metric)):
                # A few rows can put its target out of reach, so it varies more than a share.
                low, high = _bounds_of_point(accumulator, rule.metric)
                is_sure = low > rule.limit or high < rule.limit
                is_large &= not (n_cases and high - low > _NARROW * max(value, 1))
            else:
                # A cost is at most its highest price, so as a share of that it obeys this bound.
                scale = prices.highest if rule.is_of_cost and (prices := costs.in_force()) else 1
                surprise = n_cases * _divergence(value / scale, rule.limit / scale)
                is_sure = surprise > -math.log(_CHANCE)
            is_enough = is_sure or (is_large and (is_tick or bool(failure)))
        if is_enough:
            self._has_decided = True
            self._report(failure, now)
        return is_enough

    def _report(self, failure: str, now: float) -> None:
        if failure:
            self._log.open(ProblemType.BOUND, failure, now, now, self.name)
        else:
            self._log.resolve(ProblemType.BOUND, f"{self.name} holds again.", now, self.name)

    def state(self) -> State:
        return {
            "pool": self._pool,
            "pooled_until": self._pooled_until,
            "has_decided": self._has_decided,
            "has_figure": self.has_figure,
        }


def cost_mismatch(window: TimeWindow[BaseAccumulator]) -> str:
    """Say why --cost does not fit the classes so far. A class may yet come, or be a typo."""
    prices = costs.in_force()
    return prices.mismatch(decided(window._sink.lifetime()).classes()) if prices else ""


def doubt_of_scores(window: TimeWindow[BaseAccumulator]) -> str:
    """Say why all the scores so far seem to be confidences of the predicted label, if they do."""
    with (sink := window._sink).lock:
        sink.flush()
        return sink.total.read(why_untrusted, _LOG_SCORES)


def _n_cases(counts: Counts[Kind], metric: str) -> float:
    """Return the number of rows that a figure's noise depends on, or infinity if that is all.

    A figure that weighs two classes alike is only as sure as the rarer class makes it. For ROC AUC,
    that is Hoeffding's bound for two-sample U-statistics (1963).
    """
    name = registry.parse(metric)
    if Feature.CURVES in registry.METRICS[name.metric].needs:
        columns = scores.averaged_columns(counts)
        if name.label is not None:
            columns = [scores.column_of(counts, registry.label_of(counts, name.label))]
        sides = np.array([counts.cells(f"bins{column}").rows.sum(axis=0) for column in columns])
        if name.average in ("micro", "weighted"):  # which a rare class hardly moves
            sides = sides.sum(axis=0)
        return float(sides.min())
    if name.metric in _OF_BOTH_CLASSES or name.average == "macro":
        found = registry.class_totals(counts)
        if found and len(found[0]) <= 2 and Feature.MATRIX in counts.kind.offers:
            shares = found[1].actual / found[1].actual.sum()
            return round(counts.n_samples() * float(shares.min())) if shares[1:].size else 0
    return vanishing.n_cases(counts, metric) or math.inf


def _bounds_of_point(accumulator: BaseAccumulator, metric: str) -> tuple[float, float]:
    """Return the interval of an operating point, or NaN if these counts give none."""
    try:
        _, low, high = accumulator.interval(metric, confidence=1 - 2 * _CHANCE)
    except NoInterval:
        return math.nan, math.nan
    return float(low), float(high)


def _is_alike(a: BaseAccumulator, b: BaseAccumulator) -> bool:
    """Whether two windows can be pooled. Only one of them may have needed correcting."""
    return a.empty() == b.empty() and a._sink.kind.non_class() == b._sink.kind.non_class()


def _divergence(value: float, limit: float) -> float:
    """Return the Kullback-Leibler divergence of two shares, for the Chernoff bound; else 0."""
    if not (0 <= value <= 1 and 0 < limit < 1):
        return 0
    return sum(p * math.log(p / q) for p, q in ((value, limit), (1 - value, 1 - limit)) if p)
