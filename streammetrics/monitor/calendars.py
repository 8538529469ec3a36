"""How time is cut into numbered steps. The numbers depend on no data, so workers merge exactly."""

import datetime
import functools
import math
import re
import zoneinfo
from dataclasses import dataclass
from typing import Any

import numpy as np

from streammetrics.arrays import Array
from streammetrics.errors import show, warn
from streammetrics.inputs import times
from streammetrics.inputs.column import Column
from streammetrics.inputs.containers import column, is_scalar
from streammetrics.state import State

HOUR, DAY, WEEK = 3600, 86400, 604800
_MONTH = 30.436875 * DAY  # on average
_FIRST_MONDAY = 4 * DAY  # after the epoch
_BLOCK = 1 << 14  # instants, whose intermediate arrays stay in the processor's cache
_EPOCH = datetime.datetime(1970, 1, 1)
# Outside these times, converting to a time zone would overflow.
_EARLIEST, _LATEST = times.EARLIEST + 2 * DAY, times.LATEST - 2 * DAY


def length_of(value: object, argument: str) -> tuple[float, int]:
    """Return a duration in seconds, and its number of months if it is given as in "3mo"."""
    if isinstance(value, str) and (match := re.fullmatch(r"\s*([1-9]\d{0,3})\s*mo\s*", value)):
        return int(match[1]) * _MONTH, int(match[1])
    return times.duration(value, argument), 0


def as_utc(seconds: float) -> datetime.datetime:
    """Return epoch seconds as a datetime in UTC."""
    moment: datetime.datetime = times.as_datetime64(seconds).item()
    return moment.replace(tzinfo=datetime.UTC)


def _as_naive(seconds: float) -> datetime.datetime:
    return _EPOCH + datetime.timedelta(seconds=min(max(seconds, _EARLIEST), _LATEST))


@dataclass(frozen=True)
class Calendar:
    """Numbered steps of time, counted from the epoch.

    With a time zone, steps of over an hour follow its wall clock, and weeks start on Monday.
    """

    step: float  # in seconds; for a local day or a month, this is the average
    months: int = 0
    tz: str | None = None

    @classmethod
    def of(cls, step: object, tz: Any) -> "Calendar":
        """Return the calendar for a user's `step` and `tz`."""
        name = getattr(tz, "key", tz)
        try:
            if name is not None:
                zoneinfo.ZoneInfo(name)
        except (KeyError, TypeError, ValueError, OSError):
            raise ValueError(f"{show(tz)} is no time zone. Name one as in Europe/Paris.") from None
        return cls(*length_of(step, "step"), name)

    def options(self) -> State:
        """Return the arguments from which `of` makes this calendar."""
        step = f"{self.months}mo" if self.months else self.step
        return {"step": step, "tz": self.tz}

    @functools.cached_property
    def _is_uniform(self) -> bool:
        """Whether all steps have the same length.

        Steps of up to an hour ignore the zone, because its wall clock repeats and skips hours.
        """
        return not self.months and (self.tz is None or self.step <= HOUR)

    @property
    def has_days(self) -> bool:
        """Whether steps start at a zone's midnight."""
        return self.tz is not None and bool(self.months or not self.step % DAY)

    def wall_clock(self, seconds: float) -> float:
        """Return what the zone's clock shows at an instant, as if that reading were in UTC."""
        if self.tz is None:
            return seconds
        moment = _as_naive(seconds)
        local = moment.replace(tzinfo=datetime.UTC).astimezone(zoneinfo.ZoneInfo(self.tz))
        return seconds + (local.replace(tzinfo=None) - moment).total_seconds()

    def read_time(self, time: object, argument: str) -> float:
        """Like `read_times`, for one value."""
        seconds = times.instant(time, argument)
        if self.tz is None or not _is_date(time):
            return seconds
        return float(times.from_wall_clock(np.array([seconds]), self.tz)[0])

    def instant(self, text: str, argument: str) -> float:
        """Parse a date or time that a person typed. It is local unless it has an offset."""
        try:
            moment = datetime.datetime.fromisoformat(text.strip())
        except ValueError:
            raise ValueError(
                f"{argument} takes a date as in 2024-05-15 or 2024-05-15T12:00, not {show(text)}."
            ) from None
        zone = moment.tzinfo or (zoneinfo.ZoneInfo(self.tz) if self.tz else datetime.UTC)
        return moment.replace(tzinfo=zone).timestamp()

    def start(self, index: int) -> float:
        """Return when a step begins, in epoch seconds."""
        if self._is_uniform:
            return index * self.step
        if self.months:
            wall = float(np.datetime64(index * self.months, "M").astype("M8[s]").astype(int))
        else:
            wall = index * self.step + (0 if self.step % WEEK else _FIRST_MONDAY)
        if self.tz is None:
            return wall
        offset = zoneinfo.ZoneInfo(self.tz).utcoffset(_as_naive(wall))
        return wall - (offset or datetime.timedelta()).total_seconds()

    def starts(self, indices: Array) -> Array:
        """Return when each of some steps begins."""
        if self._is_uniform:
            return indices * self.step
        return np.array(list(map(self.start, indices.tolist())), float)

    def index(self, seconds: float) -> int:
        """Return the step that holds an instant."""
        if self._is_uniform:
            return math.floor(seconds / self.step)
        index = math.floor(self.wall_clock(seconds) / self.step)  # a first guess
        while self.start(index) > seconds:
            index -= 1
        while self.start(index + 1) <= seconds:
            index += 1
        return index

    def indices(self, at: Array) -> Array:
        """Return the step of each instant, as floats."""
        if self._is_uniform:
            return np.asarray(np.floor(at / self.step))
        first, last = self.index(float(at.min())), self.index(float(at.max()))
        if last - first > len(at):
            return np.array(list(map(self.index, at.tolist())), float)
        starts = np.array([self.start(index) for index in range(first + 1, last + 1)])
        return np.asarray(starts.searchsorted(at, "right") + float(first))

    def offsets(self, at: Array, first: int) -> Array:
        """Return how many steps after the step `first` each instant is, as 32-bit integers."""
        offsets = np.empty(len(at), np.int32)
        block = _BLOCK if self._is_uniform else len(at)  # Any other lists its steps in each call.
        for start in range(0, len(at), block):
            rows = slice(start, start + block)
            np.subtract(self.indices(at[rows]), first, offsets[rows], casting="unsafe")
        return offsets

    def read_times(self, time: object, beside: Column) -> Array:
        """Return an instant for each row of `beside`. A date stands for the zone's midnight."""
        seconds = times.read_times(time, beside)
        if self.tz is None or not len(rows := np.flatnonzero(seconds % DAY == 0)):
            return seconds
        given = [time] * len(rows) if is_scalar(time) else column("time", time).take(rows).tolist()
        dates = rows[[*map(_is_date, given)]]
        if len(rows) == len(seconds) and not len(dates):
            self._warn_of_midnights(seconds)
        local = seconds.copy()
        local[dates] = times.from_wall_clock(seconds[dates], self.tz)
        return local

    def _warn_of_midnights(self, seconds: Array) -> None:
        first = float(seconds[0])
        if self.has_days and (seconds != first).any() and self.wall_clock(first) < first:
            warn(
                f"All these times are midnight UTC, which in {self.tz} is on the day before. If "
                "they stand for dates, give them as dates, as with .dt.date in pandas."
            )


def _is_date(value: object) -> bool:
    if isinstance(value, np.datetime64):
        return np.datetime_data(value.dtype)[0] in ("Y", "M", "W", "D")
    value = times.from_text(value.strip()) if isinstance(value, str) else value
    return isinstance(value, datetime.date) and not isinstance(value, datetime.datetime)
