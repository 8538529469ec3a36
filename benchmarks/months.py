"""Many months of `HistoryAlarm` on the traffic of `tests/traffic.py`.

Counting rows takes most of an alarm's time, so this computes each hour's losses straight from the
simulated table. `test_monitoring.py` checks that the public class opens the same incidents.
"""

import numpy as np

from streammetrics import Accumulator
from streammetrics.monitor.calendars import DAY, HOUR, Calendar
from streammetrics.monitor.history.baseline import WINDOW, Seasons
from streammetrics.monitor.history.judge import Judge, Pane
from streammetrics.monitor.history.learning import fit_baseline
from streammetrics.monitor.history.readings import NO_OTHERS
from streammetrics.monitor.history.signals import Signals
from tests.traffic import DAYS, START

METRICS = ["accuracy", "recall:0", "recall:1", "precision:0", "precision:1"]
FIRST, END = START // HOUR, 24 * DAYS


def losses_and_cases(found, grouped):
    """By hour, then the two, then all rows and each segment, and then metric."""
    whole = found.sum(axis=1, keepdims=True)
    cells = np.concatenate([whole, found], axis=1) if grouped else whole
    right, wrong = cells[..., 0], cells[..., 1]
    losses = [wrong.sum(axis=2, keepdims=True), wrong, wrong[..., ::-1]]
    cases = [cells.sum(axis=(2, 3))[..., None], right + wrong, right + wrong[..., ::-1]]
    return np.stack([np.concatenate(x, axis=2) for x in (losses, cases)], axis=1).astype(float)


class SimulatedAlarm:
    """An alarm with the default options, which has learned from the history in `found`."""

    def __init__(self, found, grouped):
        self.grouped, calendar = grouped, Calendar(HOUR)
        signals = Signals(METRICS, list(range(found.shape[1] * grouped)), [0, 1])
        seasons = Seasons.of(calendar, FIRST + np.arange(END))
        baseline = fit_baseline(losses_and_cases(found[:END], grouped), seasons, signals.starts)
        self.judge = Judge(Accumulator()._sink.kind, calendar, signals, baseline, 0.01, 90 * DAY)
        panes = self._panes(found, END - 2 * WINDOW, END)
        self.start = self.judge.start_after(FIRST + END - 1, 2 * WINDOW, panes.get, True)

    def _panes(self, found, start, stop):
        losses, cases = losses_and_cases(found[start:stop], self.grouped).swapaxes(0, 1)
        indices = FIRST + np.arange(start, stop)
        expected = self.judge.baseline.levels_at(Seasons.of(self.judge.calendar, indices)) * cases
        sums = zip(indices.tolist(), np.stack([losses, expected, cases], axis=1), strict=True)
        return {index: Pane(x, NO_OTHERS, x[2, 0, 0]) for index, x in sums if x[2, 0, 0]}

    def openings(self, found):
        """Yield the hour after the history at which each incident opens, and its group."""
        state, panes = self.start, self._panes(found, END, len(found))
        for index in list(panes)[:-1]:  # an hour is judged when a later one begins
            state, records = self.judge.step(state, index, panes.get)
            yield from ((x.pane + 1 - FIRST - END, x.group) for x in records if x.state == "opened")
