"""Which times of a source to believe, so that one odd event cannot move event time.

A line is judged by the lines that follow it in its source. The verdict depends on a fixed number
of them, so the size of reads makes no difference. A line that no other follows is judged later,
against the event time of all sources.
"""

import math
import time as clock
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array
from streammetrics.monitor.calendars import DAY
from streammetrics.watch.rows import EventRows

_LOOKAHEAD = 1024  # the lines that a verdict depends on; a power of two
_WITNESSES = 16  # the timed lines among those that a jump is compared with
_OTHER_OUTLIERS = 2  # among the witnesses, who are not enough to confirm a jump
_JUMP = 300.0  # A line that moves its source's time on by more seconds needs to be confirmed.
_LONGEST_GAP = 90 * DAY  # A line with few witnesses or none may jump this far.
_MIN_EARLIER_LINES = 3  # A line with no witness can be outvoted only by this many.


class LineOrder(NamedTuple):
    """The first lines of a block. The others cannot be judged until more of the source is read.

    `times` never fall, and say when each line is merged with other sources. `leads` are the
    seconds by which lines are ahead of their source: 0 if the line's own time is believed, and
    NaN if no later line confirms it.
    """

    times: Array
    leads: Array


def order_events(times: Array, latest: float, has_more: bool) -> LineOrder:
    """Order lines whose time is NaN if they have none. `latest` is the last believed time so far.

    A line goes at the latest time up to it. One that jumps ahead is not believed if the lines after
    it go on from where the source was.
    """
    believed, leads = np.fmax(times, -np.inf), np.zeros(len(times))
    (timed,) = (believed > -np.inf).nonzero()
    values = believed[timed]
    padded = np.append(values, np.full(_OTHER_OUTLIERS + 1, -np.inf))
    lowest = np.minimum.reduce([padded[1 + n :][: len(values)] for n in range(_OTHER_OUTLIERS + 1)])
    is_suspect = values > lowest + _JUMP  # the others are confirmed by the very next lines
    floors = np.maximum.accumulate(np.where(is_suspect, -np.inf, values))
    stop = len(times)
    for number in np.flatnonzero(is_suspect & (values > floors)).tolist():
        time, latest = float(values[number]), max(latest, float(floors[number]))
        if time > latest + _JUMP:
            line, later = int(timed[number]), timed[number + 1 : number + 1 + _WITNESSES]
            witnesses = sorted(times[later[later < line + _LOOKAHEAD]].tolist())
            if has_more and len(witnesses) < _WITNESSES and line + _LOOKAHEAD > len(times):
                stop = line
                break
            leads[line] = lead = _lead_over(witnesses, time, latest)
            if lead > 0:
                believed[line] = -np.inf
            if lead != 0:
                continue
        latest = max(latest, time)
    return LineOrder(np.maximum.accumulate(believed[:stop]), leads[:stop])


def _lead_over(witnesses: list[float], time: float, latest: float) -> float:
    """Return how far a jump is ahead of its sorted witnesses, or 0 if they make it believable."""
    if not witnesses:
        return math.nan
    n_others = math.ceil((len(witnesses) - 1) * _OTHER_OUTLIERS / _WITNESSES)
    level = witnesses[-1 - n_others]
    allowed: float = _LONGEST_GAP
    if len(witnesses) == _WITNESSES and level >= latest:  # and so they are not just late lines
        # Where times lie far apart or in no order, a line may be further from the rest.
        allowed = min(max(2 * (level - witnesses[0]), _JUMP), _LONGEST_GAP)
    lead = time - max(level, latest)
    return lead if lead > allowed else 0


def order_truths(times: Array, has_more: bool) -> LineOrder:
    """Order the lines of a source of truths, which may be a dump in any order.

    A truth that comes early just waits, and one that comes late may find its prediction expired.
    So each line goes at the earliest time among itself and the lines that follow it.
    """
    earliest, width = np.fmin(times, np.inf), 1
    while width < _LOOKAHEAD:
        earliest[:-width] = np.minimum(earliest[:-width], earliest[width:])
        width *= 2
    is_timed = ~np.isnan(times)
    merged = np.maximum.accumulate(np.where(is_timed, earliest, -np.inf))
    leads, (timed,) = np.fmax(times - earliest, 0), is_timed.nonzero()
    leads[timed[np.diff(timed, append=len(times) + _LOOKAHEAD) >= _LOOKAHEAD]] = np.nan
    undecided = timed[timed + _LOOKAHEAD > len(times)] if has_more else timed[:0]
    stop = undecided.min(initial=len(times))
    return LineOrder(merged[:stop], leads[:stop])


class GapJudge:
    """Judges the lines that no later line of their source confirms.

    Such a line is believed unless it is months ahead of all sources. Even then the clock confirms
    it, as does a second such prediction, so a real gap of any length costs one line at most.
    """

    def __init__(self, saved: Sequence[float]) -> None:
        self._doubted = list(saved)  # event time at the last prediction not believed, and its own

    def complete_leads(
        self,
        leads: Array,
        predictions: EventRows | None,
        truths: EventRows | None,
        now: float,
        n_earlier_lines: int,
    ) -> Array:
        """Return the leads of a micro-batch's lines, with a verdict in place of each NaN."""
        times, leads = np.full(len(leads), -np.inf), leads.copy()
        for rows in filter(None, (predictions, truths)):
            times[rows.places] = np.fmax(rows.times, -np.inf)
        believed = np.maximum.accumulate(np.where(leads == 0, times, -np.inf))
        for place in np.flatnonzero(np.isnan(leads)).tolist():
            time, now = float(times[place]), max(now, float(believed[place]))
            is_prediction = predictions is not None and place in predictions.places
            if n_earlier_lines + place < _MIN_EARLIER_LINES or self._believes(time, now):
                leads[place], now = 0, max(now, time)
            else:
                leads[place] = time - now
                self._doubted = [now, time] if is_prediction else self._doubted
        return leads

    def _believes(self, time: float, now: float) -> bool:
        if now == -math.inf or time <= now + _LONGEST_GAP or time > clock.time() - DAY:
            return True
        return self._doubted[:1] == [now] and time > self._doubted[1]

    def state(self) -> list[float]:
        return self._doubted
