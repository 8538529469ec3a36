"""The steps of stored windows that lie in a period of time."""

import bisect
import contextlib
import datetime
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import NamedTuple, cast
from zoneinfo import ZoneInfo

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.combining.biased_truths import Selector
from streammetrics.combining.combine import combine_for
from streammetrics.combining.discovery import is_history_step
from streammetrics.combining.saved_census import HistoryCensus
from streammetrics.combining.subsets import select_groups
from streammetrics.core.origins import PANE
from streammetrics.io.planning import parse_where
from streammetrics.io.run import Target
from streammetrics.loading import load
from streammetrics.monitor.calendars import Calendar, as_utc
from streammetrics.monitor.panes import Contents
from streammetrics.monitor.time_windows import DecayWindow, TimeWindow
from streammetrics.remote import redacted

Steps = TimeWindow[BaseAccumulator]


class Period(NamedTuple):
    """The values of --since, which is inclusive, and of --until, which is not."""

    since: str | None
    until: str | None

    def __str__(self) -> str:
        words = {"from": self.since, "before": self.until}
        return ", ".join(f"{word} {text}" for word, text in words.items() if text is not None)

    def bounds(self) -> Iterator[tuple[str, str | None, float]]:
        """Yield each flag, its value, and the time that it stands for if it has none."""
        yield "--since", self.since, -math.inf
        yield "--until", self.until, math.inf

    def times(self, window: Steps) -> tuple[float, float]:
        """Return the bounds in epoch seconds. Each must be the start of one of its steps."""
        start, stop = (
            endless if text is None else _read_bound(text, flag, window)
            for flag, text, endless in self.bounds()
        )
        if start >= stop:
            raise ValueError(
                f"--since {self.since} must be earlier than --until {self.until}. The period "
                "includes --since, and ends just before --until."
            )
        return start, stop


def combine_selected(
    states: Sequence[str], period: Period, where: list[str] | None
) -> tuple[Target, HistoryCensus | None]:
    """Add up the rows of some states that lie in a period, and that meet the flags of --where.

    The census of those rows comes with them, if an archive would need it.
    """
    wanted = parse_where(where)

    def select_if_any(whole: BaseAccumulator) -> BaseAccumulator | None:
        with contextlib.suppress(ValueError):  # The selection below gives the reason.
            return cast("BaseAccumulator", select_groups(whole, wanted))
        return None

    select = select_if_any if wanted else None
    if period == (None, None):
        total, census = combine_for(states, select)
    else:
        total, census = _combine_period(states, period, select)
    if not wanted:
        return total, census
    return select_groups(total, wanted), census and _select_census(census, wanted)


def _select_census(
    census: HistoryCensus, wanted: Mapping[str, Sequence[str | None]]
) -> HistoryCensus | None:
    sides = {}
    for name, steps in census.sides.items():
        try:
            sides[name] = cast("Steps", select_groups(steps, wanted))
        except ValueError:  # It lacks a value. If there are others, it may still have their rows.
            if any(len(values) > 1 for values in wanted.values()):
                return None
    return census._replace(sides=sides)


def _combine_period(
    states: Sequence[str], period: Period, select: Selector | None
) -> tuple[Steps, HistoryCensus | None]:
    """Add up the rows of a period. Of a history, this reads only the files in and around it."""
    by_folder, needed, spans = defaultdict[PurePath, list[str]](list), [], list[float]()
    calendar = Calendar(1)
    for state in states:
        if is_history_step(state):
            by_folder[PurePath(state).parent].append(state)
            continue
        window = _require_steps(load(state), state)
        calendar, (start, stop) = window._sink.calendar, period.times(window)
        spans += (starts := [calendar.start(index) for index in window._sink.panes])
        if any(start <= at < stop for at in starts) or _may_replace_rows(window):
            needed.append(state)
    for steps in by_folder.values():
        window = _read_nearest(steps, period)
        calendar, (start, stop) = window._sink.calendar, period.times(window)
        spans += (starts := list(map(_start_of, steps)))
        needed += [step for step, at in zip(steps, starts, strict=True) if start <= at < stop]
    if needed:
        total, census = combine_for(needed, select)
        bounds = period.times(window := _require_steps(total, needed[0]))
        if found := _cut(window, *bounds):
            if census:
                cut = {name: _cut(x, *bounds) for name, x in census.sides.items()}
                census = census._replace(sides={name: x for name, x in cut.items() if x})
            return found, census
    held = "The states have no rows at all."
    if spans:
        first, end = min(spans), calendar.start(calendar.index(max(spans)) + 1)
        held = f"The steps lie between {_spell(first, calendar)} and {_spell(end, calendar)}."
    raise ValueError(f"There are no rows in the period {period}. {held}")


def _start_of(step: str) -> float:
    return datetime.datetime.fromisoformat(PurePath(step).stem).timestamp()


def _may_replace_rows(window: Steps) -> bool:
    """Whether a state can change which rows count in a period in which it has none itself."""
    sink = window._sink
    return sink.length < math.inf or any(x.attempts for x in sink.provenance().origins())


def _require_steps(found: object, location: str) -> Steps:
    if isinstance(found, TimeWindow):
        return found
    cause = "weighs its rows by their age" if isinstance(found, DecayWindow) else "has no times"
    raise ValueError(
        f"--since and --until need counts by time, and {redacted(location)} {cause}. Give the "
        "--history of watch, or a state that report --time --save wrote."
    )


def _read_nearest(steps: list[str], period: Period) -> Steps:
    """Read a step for its calendar: one in the period, as far as that is known without the zone."""
    start, stop = (
        endless if text is None else Calendar(1).instant(text, flag)
        for flag, text, endless in period.bounds()
    )
    steps = sorted(steps, key=_start_of)
    place = max(bisect.bisect(steps, start / 2 + stop / 2, key=_start_of) - 1, 0)
    for step in (steps[place], *steps[max(place - 1, 0) : place + 2]):
        with contextlib.suppress(OSError, ValueError):  # The period may not need this one.
            return _require_steps(load(step), step)
    return _require_steps(load(steps[place]), steps[place])


def _cut(window: Steps, start: float, stop: float) -> Steps | None:
    """Return a window of the steps in the period, or None if they have no rows."""
    sink = window._sink
    contents, provenance = window._contents()
    calendar = sink.calendar
    has_lost_rows = sink.total.counts.n_seen() > sum(x.counts.n_seen() for x in sink.panes.values())
    if has_lost_rows and sink.length < math.inf:
        oldest = calendar.start(calendar.index(sink.latest) - int(sink.length) + 1)
        if -math.inf < start < oldest or stop <= oldest:
            raise ValueError(
                f"The window has moved on, and holds no rows from before "
                f"{_spell(oldest, calendar)}. Choose a period from then on."
            )
    panes = [(index, x) for index, x in contents.panes if start <= calendar.start(index) < stop]
    if not any(part.has_rows() for _, part in panes):
        return None
    blank = window.empty().snapshot()
    found = TimeWindow(blank, None, **calendar.options(), max_ahead=sink.max_ahead)
    latest = min(contents.latest, calendar.start(panes[-1][0] + 1) - min(calendar.step / 2, 1e-3))
    found._sink.add([Contents(part, [(index, part)], latest, 0, False) for index, part in panes])
    if has_lost_rows or len(panes) < len(contents.panes):
        provenance = provenance.restrict({PANE: [index for index, _ in panes]})
    found._sink.begin_writing(provenance)
    return found


def _read_bound(text: str, flag: str, window: Steps) -> float:
    """Read a date or time as the window's own rows were read."""
    calendar = window._sink.calendar
    at = calendar.instant(text, flag)
    moment = datetime.datetime.fromisoformat(text.strip())
    if calendar.tz and not moment.tzinfo and not _is_date(text):
        at = _read_naive(moment, calendar.tz, f"{flag} {text}", window)
    index = calendar.index(at)
    # Steps of under a second have starts that floats do not hold exactly.
    for start in (nearest := [calendar.start(index), calendar.start(index + 1)]):
        if abs(start - at) < 1e-6:
            return start
    before, after = (_spell(start, calendar) for start in nearest)
    raise ValueError(
        f"{flag} {text} cuts through a step, whose rows were counted together. The nearest bounds "
        f"that fit are {before} and {after}."
    )


def _read_naive(moment: datetime.datetime, tz: str, given: str, window: Steps) -> float:
    recorded = {x.option("naive_times") for x in window._sink.provenance().origins()} - {None}
    in_utc = [moment.replace(tzinfo=datetime.UTC)]
    # A change of the clocks makes a local time ambiguous, or skips it.
    local = [moment.replace(tzinfo=ZoneInfo(tz), fold=fold) for fold in (0, 1)]
    meanings = in_utc if recorded == {"utc"} else local if recorded == {"local"} else local + in_utc
    spellings = {x.timestamp(): x.isoformat() for x in meanings}
    if len(spellings) > 1:
        cause = f"the clocks of {tz} change at that time"
        if len(recorded) != 1:
            cause = f"the states were counted with --tz {tz} and no one --naive-times"
        raise ValueError(
            f"{given} names no zone, and {cause}. Write {' or '.join(spellings.values())}."
        )
    return next(iter(spellings))


def _is_date(text: str) -> bool:
    with contextlib.suppress(ValueError):
        return bool(datetime.date.fromisoformat(text.strip()))
    return False


def _spell(seconds: float, calendar: Calendar) -> str:
    """Write a time as --since takes it, with no doubt about its zone."""
    moment = as_utc(seconds).astimezone(ZoneInfo(calendar.tz) if calendar.tz else datetime.UTC)
    if moment.time() == datetime.time() and not moment.fold:
        return moment.date().isoformat()
    is_whole = not (moment.second or moment.microsecond)
    return moment.isoformat(timespec="minutes" if is_whole else "auto").replace("+00:00", "Z")
