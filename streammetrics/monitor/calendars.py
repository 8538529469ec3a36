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

HOUR, DAY, WEEK = 3600, 86400, 604800
_MONTH = 30.436875 * DAY  # on average
_MONDAY = 4 * DAY  # the first after the epoch
_EPOCH = datetime.datetime(1970, 1, 1)
_FAR = times.EARLIEST + 2 * DAY, times.LATEST - 2 * DAY  # beyond which a zone's dates overflow


def length_of(value: Any, argument: str) -> tuple[float, int]:
    """A duration in seconds, and in months if it is given so."""
    found = re.fullmatch(r"\s*([1-9]\d{0,3})\s*mo\s*", value) if isinstance(value, str) else None
    return (
        (int(found[1]) * _MONTH, int(found[1])) if found else (times.duration(value, argument), 0)
    )


@dataclass(frozen=True)
class Calendar:
    """Steps from the epoch or, in a zone, by its wall clock, with weeks from Monday."""

    step: float  # in seconds; a local day or a month is only about so long
    months: int = 0
    tz: str | None = None

    @classmethod
    def of(cls, step: Any, tz: Any) -> "Calendar":
        name = getattr(tz, "key", tz)
        try:
            if name is not None:
                zoneinfo.ZoneInfo(name)
        except (KeyError, TypeError, ValueError, OSError):
            raise ValueError(f"{show(tz)} is no time zone. Name one as in Europe/Paris.") from None
        return cls(*length_of(step, "step"), name)

    def options(self) -> dict[str, Any]:
        step = f"{self.months}mo" if self.months else self.step
        return {"step": step, "tz": self.tz}

    @functools.cached_property
    def _is_even(self) -> bool:
        """A wall clock repeats and skips hours, so it cuts no steps as short as those."""
        return not self.months and (self.tz is None or self.step <= HOUR)

    @property
    def has_days(self) -> bool:
        """Whether steps start at a zone's midnight."""
        return self.tz is not None and bool(self.months or not self.step % DAY)

    def wall_clock(self, seconds: float) -> float:
        """What the zone's clock shows then, as if that were UTC."""
        if self.tz is None:
            return seconds
        moment = _EPOCH + datetime.timedelta(seconds=min(max(seconds, _FAR[0]), _FAR[1]))
        local = moment.replace(tzinfo=datetime.UTC).astimezone(zoneinfo.ZoneInfo(self.tz))
        return seconds + (local.replace(tzinfo=None) - moment).total_seconds()

    def instant(self, text: str, argument: str) -> float:
        """A date or time that a person typed, which is local unless it has an offset."""
        try:
            moment = datetime.datetime.fromisoformat(text.strip())
        except ValueError:
            raise ValueError(
                f"{argument} takes a date as in 2024-05-15 or 2024-05-15T12:00, not {show(text)}."
            ) from None
        zone = moment.tzinfo or (zoneinfo.ZoneInfo(self.tz) if self.tz else datetime.UTC)
        return moment.replace(tzinfo=zone).timestamp()

    def start(self, index: int) -> float:
        if self._is_even:
            return index * self.step
        if self.months:
            wall = float(np.datetime64(index * self.months, "M").astype("M8[s]").astype(int))
        else:
            wall = index * self.step + _MONDAY * (not self.step % WEEK)
        if self.tz is None:
            return wall
        moment = _EPOCH + datetime.timedelta(seconds=min(max(wall, _FAR[0]), _FAR[1]))
        offset = zoneinfo.ZoneInfo(self.tz).utcoffset(moment)
        return wall - (offset or datetime.timedelta()).total_seconds()

    def index(self, seconds: float) -> int:
        if self._is_even:
            return math.floor(seconds / self.step)
        index = math.floor(self.wall_clock(seconds) / self.step)  # which is near
        while self.start(index) > seconds:
            index -= 1
        while self.start(index + 1) <= seconds:
            index += 1
        return index

    def indices(self, at: Array) -> Array:
        """The step of each instant, as floats."""
        if self._is_even:
            return np.asarray(np.floor(at / self.step))
        first, last = self.index(float(at.min())), self.index(float(at.max()))
        if last > first and self.tz is not None and not (at % DAY).any():
            self._warn_of_dates(float(at[0]))
        if last - first > len(at):
            return np.array(list(map(self.index, at.tolist())), float)
        starts = np.array([self.start(index) for index in range(first + 1, last + 1)])
        return np.asarray(starts.searchsorted(at, "right") + float(first))

    def _warn_of_dates(self, midnight: float) -> None:
        if self.wall_clock(midnight) < midnight:
            warn(
                f"These times are dates, which stand for midnight UTC. In {self.tz} that is the "
                "day before. For dates, give UTC as the zone."
            )
