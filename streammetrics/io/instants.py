"""Times as tables hold them, to epoch seconds."""

import datetime
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streammetrics.advice import Advice, advise, option
from streammetrics.arrays import Array
from streammetrics.errors import RowError, show_number
from streammetrics.inputs import times
from streammetrics.inputs.arrow import ArrowColumn
from streammetrics.inputs.column import ArrayColumn, Column
from streammetrics.inputs.labels import Coded, as_text
from streammetrics.io.inference import Evidence, Topic
from streammetrics.io.numbers import as_arrow_text, parse_number, try_cast
from streammetrics.io.spelling import NOTHING, measurement, trim

_NAME_THE_FORMAT = advise(
    "That is no time, or could be read in two ways. Name its spelling, as in {} if the day is "
    "first, or {} if the month is.",
    option("time_format", "%d/%m/%Y"),
    option("time_format", "%m/%d/%Y"),
)
_EPOCH, _SERIAL = "%s", "excel"  # formats of numbers: seconds, and a spreadsheet's days
_SERIAL_OF_EPOCH, _DAY = 25_569, 86_400
_HAS_CLOCK = re.compile("%[HIMSfTRXc]")

# How much a time says about its place on the time line.
_INSTANT, _NAIVE, _DATE = range(3)


class Zone(NamedTuple):
    """The zone whose calendar the rows are counted by, and what times with no zone are."""

    name: str
    naive_times: str | None


class _Times(NamedTuple):
    """Seconds, with all that has no zone read as UTC. `forms` is called only if that matters."""

    seconds: Array
    forms: Callable[[], Array | int] = lambda: _INSTANT


def parse_times(
    source: Column,
    time_format: str | None,
    zone: Zone | None = None,
    evidence: Evidence | None = None,
) -> Array:
    """Return epoch seconds. A number too large for those is in milliseconds, or finer.

    Without a `zone`, dates and times with no zone are in UTC.
    """
    seconds, find_forms = _read(source, time_format, evidence or Evidence())
    if zone is None:
        return seconds
    forms = np.where(np.isnan(seconds), _INSTANT, find_forms())
    is_local = forms == _DATE if zone.naive_times == "utc" else forms != _INSTANT
    if not is_local.any():
        return seconds
    local = np.where(is_local, times.from_wall_clock(seconds, zone.name), seconds)
    if zone.naive_times is None and (doubtful := (forms == _NAIVE) & (local != seconds)).any():
        remedy = (
            f"Pass {option('naive_times', 'local')} if such times are those of {zone.name}, or "
            f"{option('naive_times', 'utc')} if they are in UTC."
        )
        raise RowError(source.name, "a time with no zone", doubtful, remedy)
    return local


def _read(source: Column, time_format: str | None, evidence: Evidence) -> _Times:
    text = as_arrow_text(source)
    if time_format is not None and (text is not None or not _holds_datetimes(source)):
        return _parse_by_format(source, time_format)
    if text is None:
        native = source.instants()
        seconds = times.read_times(source, source)
        if native is not None and native.dtype.kind == "M":
            return _Times(seconds, lambda: _form_of_type(source, native))
        seconds = _read_epoch(source.name, seconds, evidence)
        if native is not None:
            return _Times(seconds)
        return _Times(seconds, lambda: np.array([*map(_form_of, source.tolist())]))
    if (direct := try_cast(text, pa.float64())) is not None:
        return _Times(_read_epoch(source.name, direct.numbers(), evidence))
    if naive := try_cast(text, pa.timestamp("us")):
        return _Times(times.read_times(naive, naive), lambda: _forms_of_iso(text))
    if zoned := try_cast(text, pa.timestamp("us", "UTC")):
        return _Times(times.read_times(zoned, zoned))
    coded = ArrowColumn(source.name, text).labels()
    # Numbers beside other cells, such as NA, are judged as a column of numbers is.
    numbers = times.parsed(coded, _number_in, "")
    numbers = _read_epoch(source.name, numbers, evidence)
    seconds, forms = _parse_cells(coded, _parse_cell, _NAME_THE_FORMAT)
    return _Times(np.where(np.isnan(numbers), seconds, numbers), forms)


def _form_of(value: object) -> int:
    if isinstance(value, np.datetime64):
        return _form_of_unit(value.dtype)
    if isinstance(value, datetime.datetime):
        return _NAIVE if value.tzinfo is None else _INSTANT
    return _DATE if isinstance(value, datetime.date) else _INSTANT


def _form_of_type(source: Column, values: Array) -> int:
    if isinstance(source, ArrowColumn) and getattr(source.data.type, "tz", None):
        return _INSTANT
    return _form_of_unit(values.dtype)


def _form_of_unit(dtype: np.dtype[np.datetime64]) -> int:
    return _DATE if np.datetime_data(dtype)[0] in ("Y", "M", "W", "D") else _NAIVE


def _forms_of_iso(text: pa.Array | pa.ChunkedArray) -> Array:
    import pyarrow.compute as pc

    sizes = ArrowColumn("", pc.binary_length(text)).numbers()
    return np.where(sizes > len("2024-05-01"), _NAIVE, _DATE)


def _parse_cells(coded: Coded, parse: Callable[[str], object], remedy: str | Advice) -> _Times:
    """Parse each distinct cell, to a date, a datetime or None."""

    def value_of(cell: object) -> object:
        text = as_text(cell)
        return None if text.strip().lower() in NOTHING else parse(trim(text) or "")

    seconds = times.parsed(coded, lambda cell: times.seconds_of(value_of(cell)), remedy)
    return _Times(seconds, lambda: times.parsed(coded, lambda x: _form_of(value_of(x)), remedy))


def _number_in(cell: str) -> float:
    return np.nan if (number := measurement(cell.strip())) is None else number


def _parse_cell(text: str) -> datetime.date | None:
    if measurement(text) is not None:
        return None
    return times.from_text(text.replace(" UTC", "Z") if ":" in text else text.removesuffix(" UTC"))


def _holds_datetimes(source: Column) -> bool:
    values = source.in_numpy().values
    kinds = set(map(type, values)) if values.dtype == object else {values.dtype.type}
    return any(issubclass(kind, datetime.date | np.datetime64) for kind in kinds)


def _parse_by_format(source: Column, time_format: str) -> _Times:
    """Parse text, or numbers such as 20240501."""
    remedy = f"It does not match {time_format}."
    if time_format in (_EPOCH, _SERIAL):
        # No such number has thousands, so a comma is its decimal mark.
        if (text := as_arrow_text(source)) is not None:
            coded = ArrowColumn(source.name, text).labels()
            source = ArrayColumn(source.name, times.parsed(coded, parse_number, remedy))
        numbers = source.numbers().astype(float)
        if time_format == _EPOCH:
            return _Times(numbers)
        seconds = np.round((numbers - _SERIAL_OF_EPOCH) * _DAY, 3)
        return _Times(seconds, lambda: np.where(numbers % 1, _NAIVE, _DATE))

    def parse(text: str) -> datetime.date:
        moment = datetime.datetime.strptime(text, time_format)
        return moment if moment.tzinfo or _HAS_CLOCK.search(time_format) else moment.date()

    try:
        coded = source.labels()
    except RowError as error:  # a fraction, say
        error.remedy = remedy
        raise
    if coded.values is None:
        distinct, codes = np.unique(coded.codes, return_inverse=True)
        coded = coded._replace(codes=codes, values=distinct.tolist())
    return _parse_cells(coded, parse, remedy)


def _read_epoch(name: str, values: Array, evidence: Evidence) -> Array:
    """Scale epoch numbers to seconds, and refuse or note those that seem to be something else."""
    if not np.isnan(lowest := np.fmin.reduce(values, initial=np.nan)):
        if (other := _guess_format(values, lowest, np.fmax.reduce(values))) is None:
            evidence.note(Topic.EPOCH)
        else:
            row = np.isnan(values).argmin()
            remedy = (
                f"All times look like {other[1]}. If they are, pass "
                f"{option('time_format', other[0])}, and for epoch seconds "
                f"{option('time_format', _EPOCH)}."
            )
            fault = RowError(name, f"the value {show_number(values[row])}", row, remedy)
            evidence.note(Topic.NO_EPOCH, fault=fault)
    # Dates written as 20240501, with or without a time. As epoch numbers they are far from today.
    dates = np.zeros(len(values), bool)
    for size in (1e7, 1e11, 1e13):
        dates |= (values >= 1.9 * size) & (values < 2.1 * size)
    if dates.any():
        remedy = f"For a date, pass {option('time_format', '%Y%m%d')} or such."
        raise RowError(name, f"the value {values[dates.argmax()]:.0f}", dates.argmax(), remedy)
    units = np.searchsorted([1e11, 1e14, 1e17], np.abs(values), "right")
    seconds: Array = values / np.take([1, 1e3, 1e6, 1e9], units)
    return seconds


def _guess_format(values: Array, lowest: float, highest: float) -> tuple[str, str] | None:
    """Return the format that all these numbers seem to have, with its description."""
    if lowest > _SERIAL_OF_EPOCH and highest < 73_051:  # the years 1970 to 2099
        return _SERIAL, "the serial numbers that a spreadsheet has for dates"
    if lowest >= 2e9 and highest < 2.1e9:  # asked first, as dividing floats is slow
        months, days, hours = (values // size % 100 for size in (1e4, 100, 1))
        if not ((months > 12) | (days > 31) | (hours > 23)).any():
            return "%Y%m%d%H", "dates with an hour"
    return None
