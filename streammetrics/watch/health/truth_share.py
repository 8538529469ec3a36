"""Whether truths still come, but for far fewer of the predictions than they used to."""

import numpy as np

from streammetrics.monitor.calendars import DAY
from streammetrics.report.wording import percent
from streammetrics.state import State
from streammetrics.watch.health.problems import ProblemLog, ProblemType
from streammetrics.watch.join.coverage import MATCHED, PREDICTED, Coverage

_SUBJECT = "share"
_MIN_STEPS, _MIN_EXPECTED = 6, 100  # of a sample, so that chance does not halve its share
_LOW_QUANTILE = 0.1  # The usual share is that of the worst tenth of the earlier steps.
_ACCEPTED_AFTER = 14 * DAY


class TruthShareCheck:
    """Compares the latest steps whose truths have had time to come with the earlier ones.

    Steps without any truth are left out. They wait for a batch, or else the feed is silent.
    """

    def __init__(self, coverage: Coverage, log: ProblemLog, saved: State) -> None:
        self._coverage, self._log = coverage, log
        # While the problem is open: the usual share at its opening, and the time of that.
        self._opened: list[float] | None = saved.get("opened")

    def judge(self, now: float) -> None:
        if (delay := self._coverage.delays.quantile(0.95)) is None:
            return
        stop = self._coverage.calendar.index(now - 2 * delay)
        steps, rows = self._coverage.before(stop)
        places = np.flatnonzero(rows[:, MATCHED])[::-1]  # the latest first
        if len(places) < 2 * _MIN_STEPS:
            return
        sizes, matches = rows[:, PREDICTED][places], rows[:, MATCHED][places]
        shares = (matches / np.maximum(sizes, 1))[_MIN_STEPS:]
        order = np.argsort(shares)
        weights = sizes[_MIN_STEPS:][order].cumsum()
        usual = float(shares[order[weights.searchsorted(_LOW_QUANTILE * weights[-1])]])
        usual, opened_at = self._opened or (usual, now)
        n_steps = max(_MIN_STEPS, 1 + int((usual * sizes.cumsum()).searchsorted(_MIN_EXPECTED)))
        if n_steps > len(places) // 2:
            return
        share = float(matches[:n_steps].sum() / sizes[:n_steps].sum())
        found = f"{percent(share)} of recent predictions got their truth"
        if self._opened is None and share < usual / 2:
            self._opened = [usual, now]
            detail = (
                f"Only {found}, where {percent(usual)} is usual. Check the truths' feed and IDs."
            )
            since = self._coverage.calendar.start(steps[places[n_steps - 1]])
            self._log.open(ProblemType.NO_TRUTH, detail, since, now, _SUBJECT)
        elif self._opened and (share >= 0.75 * usual or now - opened_at >= _ACCEPTED_AFTER):
            self._opened = None
            self._log.resolve(ProblemType.NO_TRUTH, f"{found}, which is usual now.", now, _SUBJECT)

    def state(self) -> State:
        return {"opened": self._opened}
