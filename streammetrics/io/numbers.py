"""Weights and scores that a table holds as text."""

import math

import numpy as np
import pyarrow as pa

from streammetrics.advice import advise, option
from streammetrics.arrays import Array
from streammetrics.errors import RowError, show
from streammetrics.inputs import times
from streammetrics.inputs.arrow import ArrowColumn
from streammetrics.inputs.column import ArrayColumn, CodedColumn, Column
from streammetrics.inputs.labels import is_missing
from streammetrics.io.cells import as_mask
from streammetrics.io.fields import ArrowArray
from streammetrics.io.inference import AmbiguousRowError, Evidence, Topic
from streammetrics.io.spelling import NOTHING, measurement

_GROUPED = r"^[+-]?[1-9]\d{{0,2}}(\{}\d{{3}}){}$"
_SAY_WHICH = advise(
    "Say which mark is the decimal one, with {} or {}.",
    option("decimal", "."),
    option("decimal", ","),
)


def as_arrow_text(source: Column) -> ArrowArray | None:
    """Return the column as Arrow text, or None if it holds something else."""
    if isinstance(source, ArrowColumn):
        kind = getattr(source.data.type, "value_type", source.data.type)
        return source.data.cast(pa.string()) if "string" in str(kind) else None
    if isinstance(source, CodedColumn):
        may_hold_text = str in set(map(type, source.coded.values or ()))
    else:
        may_hold_text = isinstance(source, ArrayColumn) and source.values.dtype.kind in "OUT"
    if may_hold_text and source.width is None and str in set(map(type, values := source.tolist())):
        return pa.array([None if is_missing(value) else str(value) for value in values])
    return None


def try_cast(text: ArrowArray, kind: pa.DataType) -> ArrowColumn | None:
    try:
        return ArrowColumn("", text.cast(kind))
    except pa.ArrowInvalid:
        return None


def parse_integers(source: Column) -> Column | None:
    """Return a column that plainly holds integers with all their digits, and else None."""
    if (text := as_arrow_text(source)) is not None:
        return (whole := try_cast(text, pa.int64())) and ArrowColumn(source.name, whole.data)
    is_typed = isinstance(source, ArrowColumn) and pa.types.is_integer(source.data.type)
    return source if is_typed else None


def parse_numbers(
    source: Column, column: str, delimiter: str | None, decimal: str | None, evidence: Evidence
) -> Column:
    """Parse text as numbers. The rest of the column must show whether 1,234 is over a thousand."""
    text: ArrowArray = as_arrow_text(source)
    if text is None:
        return source
    import pyarrow.compute as pc

    usual, unusual = (",", ".") if decimal == "," or (not decimal and delimiter == ";") else ".,"

    def fault(rows: Array, remedy: str, kind: type[RowError] = RowError) -> RowError:
        value = text[int(rows.argmax())].as_py()
        return kind(source.name, f"the value {show(value)}", rows.argmax(), remedy)

    def note(topic: Topic, answer: str, rows: Array) -> None:
        if rows.any():
            evidence.note(topic, column, answer, fault(rows, f"Other rows differ. {_SAY_WHICH}"))

    def grouped(mark: str, rest: str = "") -> Array:
        return as_mask(pc.match_substring_regex(text, _GROUPED.format(mark, rest)))

    if usual == "." and (direct := try_cast(text, pa.float64())) is not None:
        values = direct.numbers()
        if not decimal and (large := (np.abs(values) >= 1) & (np.abs(values) < 1000)).any():
            # The cells like 1.234, as `grouped(usual)` finds them, without its slow regex.
            size, point = (
                ArrowColumn("", found).in_numpy().values
                for found in (pc.binary_length(text), pc.find_substring(text, "."))
            )
            note(Topic.DECIMAL, usual, large & (point > 0) & (size - point == 4))
        return ArrayColumn(source.name, values)
    # Within a number, a no-break space can only stand between thousands.
    text = pc.replace_substring_regex(pc.utf8_trim_whitespace(text), "[\xa0\u202f]", "")
    marked, thousands = as_mask(pc.match_substring(text, unusual)), bool(decimal)
    if marked.any():
        fitting, doubtful = grouped(unusual, rf"+(\{usual}\d*)?"), grouped(unusual)
        if decimal and (marked & ~fitting).any():
            raise fault(marked & ~fitting, f"Decimals take {usual!r} here.")
        if (both := marked & ~fitting & as_mask(pc.match_substring(text, usual))).any():
            raise fault(both, f"Use numbers. If that is one, pass {option('decimal', unusual)}.")
        if not decimal:
            note(Topic.MARK, "decimal", marked & ~fitting)
            note(Topic.DECIMAL, unusual, marked & ~fitting)
            note(Topic.MARK, "thousands", fitting & ~doubtful)
            if (role := evidence.answer(Topic.MARK, column)) is None:
                raise fault(doubtful, f"Is that thousands? {_SAY_WHICH}", AmbiguousRowError)
            thousands = role == "thousands"
    if not decimal:
        note(Topic.DECIMAL, usual, grouped(usual))
    plain = pc.replace_substring(text, unusual, "") if thousands else text
    if (direct := try_cast(pc.replace_substring(plain, ",", "."), pa.float64())) is not None:
        return ArrayColumn(source.name, direct.numbers())
    coded = ArrowColumn(source.name, plain).labels()
    return ArrayColumn(source.name, times.parsed(coded, parse_number, "Use numbers."))


def parse_number(text: str) -> float:
    text = text.strip()
    if (value := math.nan if text.lower() in NOTHING else measurement(text)) is None:
        raise ValueError
    return value
