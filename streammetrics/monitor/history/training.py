"""The panes from which an alarm learns, and the histories that it refuses."""

import math
from collections.abc import Mapping

import numpy as np

from streammetrics.arrays import Array
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.errors import show
from streammetrics.monitor.history.baseline import SeasonalBaseline, Seasons
from streammetrics.monitor.history.learning import fit_baseline
from streammetrics.monitor.history.readings import panes_at_once, read_steps
from streammetrics.monitor.history.signals import MIN_SIGNAL_DAYS, Signals
from streammetrics.monitor.panes import Panes
from streammetrics.monitor.stacks import Stack

_MAX_VALUES = 20_000_000  # the largest history, as panes times groups times ratios


class TrainingPanes:
    """The panes of a history that have rows, as a source. Other counts may stand for some."""

    def __init__(self, window: Panes, replaced: Mapping[int, Counts[Kind]]) -> None:
        self._window, self._replaced = window, replaced
        own = window.within(window.end(None)).stack()
        others = (Stack.of_pane(x.kind, index, x.export()) for index, x in replaced.items())
        stacks = own.select(~np.isin(own.indices, [*replaced])), *others
        self.parts = [stack.with_rows() for stack in stacks]

    def steps(self) -> list[int]:
        return sorted(index for stack in self.parts for index in stack.indices.tolist())

    def counts(self, index: int) -> Counts[Kind]:
        return self._replaced.get(index) or self._window.panes[index].counts

    def stack(self, first: int, last: int) -> Stack | None:
        own = self.parts[0]
        is_wanted = (own.indices >= first) & (own.indices <= last)
        return None if self._replaced else own.select(is_wanted)

    def fit_baseline(self, signals: Signals, are_named: bool) -> SeasonalBaseline:
        """Learn the usual level of each signal. Metrics that the user named must have cases."""
        steps, size = self.steps(), panes_at_once(signals, n_others=0)
        indices = np.arange(steps[0], steps[-1] + 1)
        shape = len(indices), 2, 1 + len(signals.groups), int(signals.starts[-1])
        if math.prod(shape) > 2 * _MAX_VALUES:
            raise ValueError(
                f"{shape[0]:,} steps of {shape[2]:,} groups and {shape[3]:,} rates are more than "
                f"{_MAX_VALUES:,} figures. Use a longer step, or fewer groups or metrics."
            )
        by_pane: Array = np.zeros(shape)
        for some in (steps[start : start + size] for start in range(0, len(steps), size)):
            readings = read_steps(signals, self._window.kind, self, some, with_others=False)
            for index, reading in readings.items():
                by_pane[index - steps[0]] = reading.losses_and_cases
        seasons = Seasons.of(self._window.calendar, indices)
        if are_named:
            _require_cases(signals, by_pane[:, 1, 0], seasons.days)
        return fit_baseline(by_pane, seasons, signals.starts)


def require_known(pane: Counts[Kind]) -> None:
    if cause := pane.kind.why_unknown(pane):
        raise ValueError(
            f"The steps of the history have too few labels to learn from. {cause} Or use a longer "
            "step, or follow only the precision of a class."
        )


def _require_cases(signals: Signals, cases: Array, days: Array) -> None:
    """Refuse a metric of which history cannot tell how it varies, given its ratios' cases."""
    has_cases = np.add.reduceat(cases, signals.starts[:-1], axis=1) > 0
    for name, is_defined in zip(signals.metrics, has_cases.T, strict=True):
        if (n_days := len(np.unique(days[is_defined]))) < MIN_SIGNAL_DAYS:
            raise ValueError(
                f"{show(name)} is defined on {n_days} of the history's days, and it takes "
                f"{MIN_SIGNAL_DAYS} to learn what is usual. Follow another metric, or learn from "
                "steps that have its class."
            )
