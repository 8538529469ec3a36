"""Instants as seconds since the epoch, and durations as seconds. Naive times are read as UTC."""

import contextlib
import datetime
import math
import re
import time
import zoneinfo
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streammetrics.advice import Advice
from streammetrics.arrays import Array
from streammetrics.errors import RowError, show
from streammetrics.inputs.batch import same_length
from streammetrics.inputs.column import Column
from streammetrics.inputs.containers import column, is_scalar
from streammetrics.inputs.labels import Coded, is_missing

EARLIEST, LATEST = -62135596800.0, 253402300799.0  # the years 1 to 9999
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_TERM = r"(\d+(?:\.\d+)?)\s*(ms|min|[smhdw])\s*"
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_DAY, _YEAR = r"(?P<day>\d\d?)(?!\d)(?:st|nd|rd|th)?", r"(?P<year>\d{4})"
_NAMED_MONTH = r"(?P<month>[a-z]{3})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DATES = [
    re.compile(form, re.IGNORECASE | re.ASCII)
    for form in (
        rf"{_YEAR}[-/.](?P<month>\d\d?)[-/.]{_DAY}",
        rf"{_WEEKDAY}{_DAY}\.?[- /]{_NAMED_MONTH},?[- /]{_YEAR}",
        rf"{_WEEKDAY}{_NAMED_MONTH} {_DAY},? {_YEAR}",
    )
]
# What `fromisoformat` accepts and misreads: the epoch seconds 1701011234 as a day in 1701, the
# offset in 2024-05-01+02:00 as a time of day, and the time 12.30 as 0.3 seconds after noon.
_MISREAD = re.compile(r"\d{9}|\d{8}..?$|[\d-]{8,10}(?:\+|\D\d\d(?::?\d\d)?[.,])")
_FORMS = "Use datetimes, ISO 8601 text or epoch seconds."


def duration(value: object, argument: str) -> float:
    """Seconds from a number of them, a timedelta, or text such as "90s" and "1h30m"."""
    seconds = math.nan
    if isinstance(value, str) and re.fullmatch(f"(?:{_TERM})+", value.strip()):
        seconds = sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_TERM, value))
    elif isinstance(value, datetime.timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, np.timedelta64):
        seconds = float(value.astype("m8[us]") / np.timedelta64(1, "s"))
    elif isinstance(value, int | float | np.number):
        seconds = float(value)
    if not 0.001 <= seconds <= LATEST:
        raise ValueError(
            f"{argument} must be a duration of at least 1 ms, such as 30s, 5m, 1h, 1d or 1w, "
            f"not {show(value)}."
        )
    return seconds


def seconds_of(value: Any) -> float:
    """One instant, or NaN if it is missing. Raises ValueError or TypeError if it is no time."""
    if type(value) is float:
        return value
    if is_missing(value):
        return math.nan
    if isinstance(value, np.datetime64):
        return float(_from_datetime64(np.array([value]))[0])
    if isinstance(value, str):
        value = from_text(value.strip())
    if isinstance(value, datetime.datetime):
        return (value if value.tzinfo else value.replace(tzinfo=datetime.UTC)).timestamp()
    if isinstance(value, datetime.date):
        return seconds_of(datetime.datetime.combine(value, datetime.time()))
    if isinstance(value, bool | np.bool_ | np.timedelta64):
        raise TypeError
    return float(value)


def usual(value: object) -> float | None:
    """One instant, if it is in a form that needs no explaining should it be wrong."""
    if type(value) is float or type(value) is int or isinstance(value, datetime.datetime):
        with contextlib.suppress(OverflowError):
            return None if math.isnan(seconds := seconds_of(value)) else seconds
    return None


def from_wall_clock(seconds: Array, zone: str) -> Array:
    """Return the instants at which a zone's clock showed these times, which were read as UTC.

    A time that the clock showed twice is taken for the first of the two.
    """
    # Zones change their offsets only on a quarter of an hour.
    known = np.nan_to_num(seconds).clip(EARLIEST, LATEST)
    quarters, places = np.unique(known // 900, return_inverse=True)
    epoch = datetime.datetime(1970, 1, 1, tzinfo=zoneinfo.ZoneInfo(zone))
    offsets = [(epoch + datetime.timedelta(seconds=900 * x)).utcoffset() for x in quarters.tolist()]
    instants: Array = seconds - np.array([x.total_seconds() if x else 0 for x in offsets])[places]
    return instants


def from_text(text: str) -> datetime.date:
    """ISO 8601, or a date whose order is beyond doubt: the year is first, or the month named.

    It is a datetime if the text has a time of day.
    """
    if _MISREAD.match(text):
        raise ValueError
    if len(text) <= len("2024-05-01"):
        with contextlib.suppress(ValueError):
            return datetime.date.fromisoformat(text)
    with contextlib.suppress(ValueError):
        return datetime.datetime.fromisoformat(text)
    if not (date := next(filter(None, (form.match(text) for form in _DATES)), None)):
        raise ValueError
    month = date["month"] if date["month"].isdigit() else _MONTHS.index(date["month"].lower()) + 1
    clock = re.sub(r"\s*(UTC|GMT)$", "Z", text[date.end() :].lstrip(" ,T"))
    if twelve := re.fullmatch(r"(1[0-2]|0?[1-9])(:[\d:.]+)? ?([AP])M(.*)", clock, re.I):
        hour = int(twelve[1]) % 12 + 12 * (twelve[3] in "Pp")
        clock = f"{hour}{twelve[2] or ':00'}{twelve[4]}"
    clock = re.sub(r"^(?=\d:)", "0", clock).replace(" ", "")
    day = f"{date['year']}-{int(month):02}-{int(date['day']):02}"
    if not clock:
        return datetime.date.fromisoformat(day)
    if _MISREAD.match(text := f"{day}T{clock}"):
        raise ValueError
    return datetime.datetime.fromisoformat(text)


def _from_datetime64(values: Array) -> Array:
    seconds: Array = (values.astype("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
    return seconds


def parsed(coded: Coded, parse: Callable[[Any], float], remedy: str | Advice) -> Array:
    """A float for each row, from one call of `parse` per distinct value."""
    assert coded.values is not None
    numbers = np.full(len(coded.values) + 1, np.nan)
    is_bad = np.zeros(len(numbers), bool)
    for code, value in enumerate(coded.values):
        try:
            numbers[code] = parse(value)
        except (ValueError, TypeError, OverflowError):
            is_bad[code] = True
    codes = coded.codes if coded.absent is None else np.where(coded.absent, -1, coded.codes)
    if is_bad.any() and (rows := is_bad[codes]).any():
        value = coded.values[codes[rows.argmax()]]
        raise RowError(coded.name, f"the value {show(value)}", rows, remedy)
    return numbers[codes]


def _from_column(source: Column) -> Array:
    if source.width is not None:
        raise ValueError(f"{source.name} has {source.width} columns. Give one time per row.")
    if (native := source.instants()) is not None:
        return _from_datetime64(native) if native.dtype.kind == "M" else native.astype(np.float64)
    values = source.tolist()
    return parsed(Coded(source.name, np.arange(len(values)), values), seconds_of, _FORMS)


def read_times(data: object, beside: Column) -> Array:
    """An instant for each row of `beside`, from one for all or one each. NaN where missing."""
    if is_scalar(data):
        return np.broadcast_to(_from_column(column("time", [data])), len(beside))
    source = column("time", data)
    same_length([beside, source])
    return _from_column(source)


def instant(value: object, argument: str) -> float:
    """An option that names one instant."""
    try:
        if EARLIEST <= (seconds := seconds_of(value)) <= LATEST:
            return seconds
    except (ValueError, TypeError):
        pass
    raise ValueError(f"{argument} is {show(value)}. {_FORMS}")


def horizon(max_ahead: float | None) -> float:
    """The latest time that is believable now."""
    return LATEST if max_ahead is None else min(LATEST, time.time() + max_ahead)


def require_believable(times: Array, max_ahead: float | None) -> None:
    """Refuse times that are no dates, or so far ahead that they would expire all real ones."""
    odd = (times < EARLIEST) | (times > horizon(max_ahead))
    if not odd.any():
        return
    row = int(odd.argmax())
    if not EARLIEST <= times[row] <= LATEST:
        advice = "Numbers are epoch seconds; divide milliseconds by 1000."
        raise RowError("time", f"the value {times[row]:g}", odd, advice)
    limit = Advice("max_ahead", "--max-ahead")
    remedy = f"That is over {max_ahead:g} s ahead of the clock. Check its zone, or raise {limit}."
    raise RowError("time", f"the value {as_datetime64(times[row]).astype('M8[s]')}Z", odd, remedy)


def as_datetime64(seconds: ArrayLike) -> Array:
    return np.round(np.asarray(seconds, np.float64) * 1e6).astype(np.int64).astype("M8[us]")
