"""Times as tables hold them, to epoch seconds."""

import datetime

import numpy as np
import pyarrow as pa

from streammetrics.advice import advise, option
from streammetrics.arrays import Array
from streammetrics.errors import RowError, warn
from streammetrics.inputs import times
from streammetrics.inputs.arrow import ArrowColumn
from streammetrics.inputs.column import Column
from streammetrics.io.numbers import as_arrow_text, try_cast
from streammetrics.io.spelling import NOTHING, as_text, measurement, trim

_NAME_THE_FORMAT = advise(
    "That is no time, or could be read in two ways. Name its spelling, as in {} if the day is "
    "first, or {} if the month is.",
    option("time_format", "%d/%m/%Y"),
    option("time_format", "%m/%d/%Y"),
)


def parse_times(source: Column, time_format: str | None) -> Array:
    """Return epoch seconds. A number too large for those is in milliseconds, or finer."""
    text = as_arrow_text(source)
    if time_format is not None and (text is not None or not _holds_datetimes(source)):
        return _parse_by_format(source, time_format)
    if text is None:
        native = source.instants()
        seconds = times.read_times(source, source)
        return (
            seconds
            if native is not None and native.dtype.kind == "M"
            else _scale_epoch(source.name, seconds)
        )
    if (direct := try_cast(text, pa.float64())) is not None:
        return _scale_epoch(source.name, direct.numbers())
    if direct := try_cast(text, pa.timestamp("us")) or try_cast(text, pa.timestamp("us", "UTC")):
        return times.read_times(direct, direct)
    return times.parsed(ArrowColumn(source.name, text).labels(), _parse_cell, _NAME_THE_FORMAT)


def _time_text(cell: str) -> str | None:
    return None if cell.strip().lower() in NOTHING else trim(cell)


def _holds_datetimes(source: Column) -> bool:
    values = source.in_numpy().values
    kinds = set(map(type, values)) if values.dtype == object else {values.dtype.type}
    return any(issubclass(kind, datetime.date | np.datetime64) for kind in kinds)


def _parse_by_format(source: Column, time_format: str) -> Array:
    """Parse text, or numbers such as 20240501."""

    def parse(cell: object) -> float:
        text = _time_text(as_text(cell))
        return times.seconds_of(text and datetime.datetime.strptime(text, time_format))

    remedy = f"It does not match {time_format}."
    try:
        coded = source.labels()
    except RowError as error:  # a fraction, say
        error.remedy = remedy
        raise
    if coded.values is None:
        distinct, codes = np.unique(coded.codes, return_inverse=True)
        coded = coded._replace(codes=codes, values=distinct.tolist())
    return times.parsed(coded, parse, remedy)


def _parse_cell(cell: str) -> float:
    text = _time_text(cell)
    if text and (number := measurement(text)) is not None:
        return float(_scale_epoch("time", np.array([number]))[0])
    return times.seconds_of(text and text.removesuffix(" UTC"))


def _scale_epoch(name: str, values: Array) -> Array:
    if ((values > 36_525) & (values < 55_000)).all():
        warn("These times are read as epoch seconds. Save a spreadsheet's dates as ISO 8601 text.")
    if ((values >= 2e9) & (values < 2.1e9)).all():  # asked first, as dividing floats is slow
        months, days, hours = (values // size % 100 for size in (1e4, 100, 1))
        if ((months <= 12) & (days <= 31) & (hours < 24)).all():
            of_hours = option("time_format", "%Y%m%d%H")
            warn(f"These times are read as epoch seconds. For hours, pass {of_hours}.")
    # Dates written as 20240501, with or without a time. As epoch numbers they are far from today.
    dates = np.zeros(len(values), bool)
    for size in (1e7, 1e11, 1e13):
        dates |= (values >= 1.9 * size) & (values < 2.1 * size)
    if dates.any():
        value = f"the value {values[dates.argmax()]:.0f}"
        raise RowError(
            name,
            value,
            dates.argmax(),
            f"For a date, pass {option('time_format', '%Y%m%d')} or such.",
        )
    units = np.searchsorted([1e11, 1e14, 1e17], np.abs(values), "right")
    seconds: Array = values / np.take([1, 1e3, 1e6, 1e9], units)
    return seconds
