"""Rows of a table as records: lines of JSON that are equal exactly if they count alike.

A record is a list of the row's time, what is wrong with that time, and the values of its fields.
"""

import contextlib
import decimal
import itertools
import json
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streammetrics.core.kind import Role
from streammetrics.errors import RowError, show
from streammetrics.inputs.labels import as_text
from streammetrics.io import spelling
from streammetrics.io.cells import RawColumn, as_column, is_text
from streammetrics.io.inference import Evidence
from streammetrics.io.numbers import parse_numbers
from streammetrics.io.spec import ColumnSpec
from streammetrics.state import State
from streammetrics.watch.events import EventReader, Faults
from streammetrics.watch.options import IfRewritten
from streammetrics.watch.plan import WatchPlan
from streammetrics.watch.rows import EventRows, ParsedLines, written
from streammetrics.watch.tables.scans import RawRows, Wanted

# pandas writes 7 as 7.0 if its column has a gap. Up to 15 digits, none can have been lost.
_WHOLE_FLOAT = re.compile(r"(-?(?:0|[1-9]\d{0,14}))\.0+")


class Record(NamedTuple):
    """A record, with the parts of it that its changes are sorted and matched by."""

    time: float | None
    id: str | None
    is_blank: bool  # whether it is a truth with no label
    text: str


def _plain(value: object) -> object:
    """Return what stands in JSON for a value of another type, such as a date."""
    if isinstance(value, decimal.Decimal):
        return int(value) if value.is_finite() and value == int(value) else float(value)
    return str(value)


_to_json = json.JSONEncoder(default=_plain, separators=(",", ":"), check_circular=False).encode


class RecordFormat:
    """The fields of one feed's records. `shared` is a state that all feeds of a run hold."""

    def __init__(self, plan: WatchPlan, reader: EventReader, is_truth: bool, shared: State) -> None:
        self._plan, self._reader, self.is_truth, self._shared = plan, reader, is_truth, shared
        fields = self._fields = plan.fields
        # A truth that is written again corrects the old one by its ID, whatever its time.
        self.if_rewritten = IfRewritten.keep if is_truth else plan.if_rewritten
        self._paths = reader.paths(is_truth)
        # A challenger may come and go, so its fields stand last.
        core = {*fields.of_predictions(), *dict(fields.where), fields.id, fields.truth_key}
        self._names = sorted(self._paths.keys() - {fields.time}, key=lambda x: (x not in core, x))
        self._id = None if fields.id is None else self._names.index(fields.id)
        self._truth = self._names.index(fields.truth_key) if is_truth else None
        answers = () if fields.pred is None else fields.against
        labels = [fields.truth_key, *([] if fields.dialect.extract else [fields.pred, *answers])]
        self._labels = [name for name in self._names if name in labels]
        self._numbers = {*fields.score, fields.weight, fields.count, *fields.against} - {*answers}

    @property
    def has_ids(self) -> bool:
        return self._id is not None

    def wanted(self) -> Wanted:
        """Return what a scan has to read."""
        fields, kind = self._fields, self._plan.models["measured"]._sink.kind
        optional = fields.time if self.is_truth else None
        spec = fields.named_spec(kind).only(Role.TRUTH if self.is_truth else Role.PREDICTION)
        if not (self.is_truth or fields.has_truth_apart):
            if "estimated" in self._plan.models:
                optional = fields.true
            else:
                spec = fields.named_spec(kind)
        others = [name for name in self._paths.values() if name != optional]
        dialect = fields.dialect
        key = None if fields.id is None else self._paths[fields.id]
        return Wanted(ColumnSpec(spec.inputs), others, optional, kind, dialect, fields.time, key)

    def encode(self, cells: RawRows) -> list[Record]:
        """Return the records of some rows."""
        size = len(next(iter(cells.columns.values())))
        data = {name: cells.columns.get(path, [None] * size) for name, path in self._paths.items()}
        times, faults = self._read_times(data, size)
        values = {name: self._read_values(name, data[name], cells) for name in self._names}
        if cells.is_text:
            values |= self._type_labels({name: values[name] for name in self._labels})
        rows = list(zip(times, map(faults.get, range(size)), *values.values(), strict=True))
        return self._index(rows, list(map(_to_json, rows)))

    def restore(self, texts: list[str]) -> list[Record]:
        """Return the records that have these texts."""
        return self._index(_parse(texts), texts)

    def _index(self, rows: Sequence[Sequence[object]], texts: list[str]) -> list[Record]:
        ids: list[str | None] = [None] * len(rows)
        blanks = [False] * len(rows)
        if (place := self._id) is not None:
            ids = [None if row[2 + place] is None else as_text(row[2 + place]) for row in rows]
        if (place := self._truth) is not None:
            blanks = [row[2 + place] is None for row in rows]
        return list(map(Record._make, zip((x[0] for x in rows), ids, blanks, texts, strict=True)))

    def _read_times(self, data: dict[str, RawColumn], size: int) -> tuple[list[object], Faults]:
        faults = Faults(self._fields.by_argument())
        if (name := self._fields.time) is None:
            return [None] * size, faults
        column = list(data[name]) if isinstance(data[name], tuple) else data[name]
        rows = EventRows({name: column}, np.full(size, np.nan), np.arange(size))
        times, _ = self._reader.parse_times(rows, faults)
        return _without_nan(times.tolist()), faults

    def _read_values(self, name: str, data: RawColumn, cells: RawRows) -> list[object]:
        """Return a column's values. In text, padding is dropped and an empty cell is missing."""
        if isinstance(data, list | tuple):
            return list(data)
        if cells.is_text and is_text(data) and name in self._numbers:
            with contextlib.suppress(RowError):  # then each row is judged when it is counted
                marks = cells.delimiter, self._fields.dialect.decimal
                numbers = parse_numbers(as_column(name, data), name, *marks, Evidence()).numbers()
                return _without_nan(numbers.tolist())
        values: list[object] = data.to_pylist()
        if pa.types.is_floating(data.type):
            return _without_nan(values)
        if not (cells.is_text and is_text(data)):
            return values
        trimmed = {text: spelling.trim(str(text)) for text in {*values} - {None}}
        if name == self._fields.id:
            found = ((text, _WHOLE_FLOAT.fullmatch(x or "")) for text, x in trimmed.items())
            trimmed |= {text: match[1] for text, match in found if match}
        return list(map(trimmed.get, values))

    def _type_labels(self, columns: dict[str, list[object]]) -> dict[str, list[object]]:
        """Make numbers of labels in text, if the first that any table had were all numbers."""
        kind, dialect = self._plan.models["measured"]._sink.kind, self._fields.dialect
        if kind.declared_labels:  # whose type the decoder applies
            return columns
        texts = {x for values in columns.values() for x in values if isinstance(x, str)}
        renamed = {as_text(old): new for old, new in dialect.renames.items()}
        seen = {as_text(renamed.get(x, x)) for x in texts if renamed.get(x, x) is not None}
        if seen and "are_numbers" not in self._shared:
            numbers = seen - spelling.missing_marks(seen)
            self._shared["are_numbers"] = spelling.common_type(numbers) is not str
        if not self._shared.get("are_numbers"):
            if alike := spelling.find_lookalikes(seen):
                raise ValueError(
                    f"The labels {show(alike[0])} seem to be spellings of one. Mend them, join "
                    "them with --relabel, or declare the labels with --labels."
                )
            return columns
        meanings = {
            x: None if x.lower() in spelling.NOTHING else spelling.literal(x) for x in texts
        }
        return {
            name: [meanings[x] if isinstance(x, str) else x for x in values]
            for name, values in columns.items()
        }

    def decode(self, texts: list[str]) -> ParsedLines:
        """Return records as the lines of a log would be parsed, at the places 0, 1, 2 and on."""
        times, faults, *values = map(list, itertools.zip_longest(*_parse(texts)))
        columns: dict[str, RawColumn] = {name: [None] * len(texts) for name in self._paths}
        columns |= zip(self._names, values, strict=False)
        if self._fields.time is not None:
            columns[self._fields.time] = times
        for name in () if self.is_truth else self._reader.nullable:  # a table has all its columns
            columns[written(name)] = np.ones(len(texts), bool)
        rows = EventRows(columns, np.array(times, float), np.arange(len(texts)))
        bad = {place: str(fault) for place, fault in enumerate(faults) if fault is not None}
        return ParsedLines(rows.take(~np.isin(rows.places, [*bad])), bad)


def _without_nan(values: list[object]) -> list[object]:
    return [None if value != value else value for value in values]


def _parse(texts: list[str]) -> list[list[object]]:
    rows: list[list[object]] = json.loads(f"[{','.join(texts)}]")
    return rows
