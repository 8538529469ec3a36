"""Columns as files hold them, to labels, numbers and times."""

import datetime
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from streammetrics.arrays import Array
from streammetrics.errors import RowError, renumbered, show, warn
from streammetrics.files.spelling import NOTHING, measurement, trimmed
from streammetrics.inputs import times
from streammetrics.inputs.arrow import ArrowColumn
from streammetrics.inputs.column import ArrayColumn, CodedColumn, Column, SetColumn
from streammetrics.inputs.indicators import is_matrix, rows_of
from streammetrics.inputs.labels import Coded, factorize

_THOUSANDS = r"-?[1-9]\d{{0,2}}(\{}\d{{3}})+"
_NAME_THE_FORMAT = (
    'Times are ISO 8601 or epoch numbers. Name any other spelling, as in time_format="%d/%m/%Y".'
)


def respelled(source: Column, spell: Callable[[Any], Any]) -> Column:
    """Labels, or sets of them, with `spell` applied to each distinct one."""
    if isinstance(source, SetColumn):
        try:
            items = respelled(source.sets.items, spell)
        except RowError as error:
            if isinstance(source.as_matrix(), ArrayColumn):  # rows of scores
                return source
            with renumbered(rows_of(source.sets.offsets)):
                raise error
        return (
            source
            if is_matrix(source, True)
            else SetColumn(source.name, source.sets._replace(items=items))
        )
    if source.width is not None:
        return source
    coded = source.labels()
    if coded.values is None and spell(1) == 1:  # numbers that stay numbers
        return CodedColumn(coded)
    if coded.values is None:
        distinct, codes = np.unique(coded.codes, return_inverse=True)
        coded = coded._replace(codes=codes, values=coded.at(distinct).tolist())
    values = [None if value is None else spell(value) for value in coded.values or ()]
    return CodedColumn(Coded.of(source.name, coded.codes, values, coded.absent))


def _text_of(source: Column) -> Any:
    """The column as Arrow text, or None if it holds something else."""
    if isinstance(source, ArrowColumn):
        kind = getattr(source.data.type, "value_type", source.data.type)
        return source.data.cast(pa.string()) if "string" in str(kind) else None
    if isinstance(source, CodedColumn) or (
        isinstance(source, ArrayColumn) and source.width is None
    ):
        values = source.tolist()
        if str in set(map(type, values)):
            return pa.array([None if value is None else str(value) for value in values])
    return None


def _cast(text: Any, kind: Any) -> ArrowColumn | None:
    try:
        return ArrowColumn("", text.cast(kind))
    except pa.ArrowInvalid:
        return None


def numbers(source: Column, delimiter: str | None, decimal: str | None) -> Column:
    """Weights or scores. Where a mark could be a decimal one or separate thousands, it refuses."""
    if (text := _text_of(source)) is None:
        return source
    usual, unusual = (",", ".") if decimal == "," or (not decimal and delimiter == ";") else ".,"
    import pyarrow.compute as pc

    direct = _cast(text, pa.float64()) if usual == "." else None
    if direct is None:
        text = pc.utf8_trim(text, ' \t"\xa0')
        marked = text.filter(pc.match_substring(text, unusual))
        pattern = f"^{_THOUSANDS.format(unusual)}(\\{usual}\\d*)?$"
        grouped = pc.match_substring_regex(marked, pattern)
        if decimal or pc.any(pc.and_(grouped, pc.match_substring(marked, usual))).as_py():
            _refuse(
                source.name,
                text,
                marked.filter(pc.invert(grouped)),
                f"Decimals take {usual!r} here.",
            )
            text = pc.replace_substring(text, unusual, "")
        elif pc.all(grouped).as_py():
            remedy = 'Say which mark is the decimal one, with decimal="." or decimal=",".'
            _refuse(source.name, text, marked, f"Is that thousands? {remedy}")
        direct = _cast(pc.replace_substring(text, ",", "."), pa.float64())
    if direct is not None:
        return ArrayColumn(source.name, direct.numbers())
    coded = ArrowColumn(source.name, text).labels()
    return ArrayColumn(source.name, times.parsed(coded, _float, "Use numbers."))


def _refuse(name: str, text: Any, culprits: Any, remedy: str) -> None:
    if len(culprits):
        value = culprits[0].as_py()
        raise RowError(name, f"the value {show(value)}", text.to_pylist().index(value), remedy)


def _float(text: str) -> float:
    if (value := math.nan if text.lower() in NOTHING else measurement(text)) is None:
        raise ValueError
    return value


def instants(source: Column, time_format: str | None) -> Array:
    """Epoch seconds. A number too large for those is in milliseconds, or finer."""
    text = _text_of(source)
    if time_format is not None and (text is not None or source.integers() is not None):
        coded = factorize(source.name, source.tolist())
        coded = factorize(source.name, [None if v is None else str(v) for v in coded.tolist()])
        return times.parsed(
            coded, lambda cell: _formatted(cell, time_format), f"It does not match {time_format}."
        )
    if text is None:
        native = source.instants()
        seconds = times.read_times(source, source)
        return (
            seconds
            if native is not None and native.dtype.kind == "M"
            else _epoch(source.name, seconds)
        )
    if (direct := _cast(text, pa.float64())) is not None:
        return _epoch(source.name, direct.numbers())
    if direct := _cast(text, pa.timestamp("us")) or _cast(text, pa.timestamp("us", "UTC")):
        return times.read_times(direct, direct)
    return times.parsed(ArrowColumn(source.name, text).labels(), _instant, _NAME_THE_FORMAT)


def _time_text(cell: str) -> str | None:
    return None if cell.strip().lower() in NOTHING else trimmed(cell)


def _formatted(cell: str, time_format: str) -> float:
    text = _time_text(cell)
    return times.seconds_of(text and datetime.datetime.strptime(text, time_format))


def _instant(cell: str) -> float:
    text = _time_text(cell)
    if text and (number := measurement(text)) is not None:
        return float(_epoch("time", np.array([number]))[0])
    return times.seconds_of(text and text.removesuffix(" UTC"))


def _epoch(name: str, values: Array) -> Array:
    if ((values > 36_525) & (values < 55_000)).all():
        warn("These times are read as epoch seconds. Save a spreadsheet's dates as ISO 8601 text.")
    # Dates written as 20240501, with or without a time. As epoch numbers they are far from today.
    dates = np.zeros(len(values), bool)
    for size in (1e7, 1e11, 1e13):
        dates |= (values >= 1.9 * size) & (values < 2.1 * size)
    if dates.any():
        value = f"the value {values[dates.argmax()]:.0f}"
        raise RowError(
            name, value, dates.argmax(), 'For a date, pass time_format="%Y%m%d" or such.'
        )
    scale = 1000.0 ** np.searchsorted([1e11, 1e14, 1e17], np.nan_to_num(np.abs(values)), "right")
    seconds: Array = values / scale
    return seconds
