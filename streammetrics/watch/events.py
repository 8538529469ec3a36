"""Lines of JSON to predictions and truths. A bad line stops nothing."""

import re
import time as clock
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streammetrics.advice import SKIP_MISSING
from streammetrics.arrays import Array
from streammetrics.errors import MixedTypes, RowError, show
from streammetrics.inputs.containers import column
from streammetrics.inputs.times import require_believable
from streammetrics.io.dialect import Dialect
from streammetrics.io.filtering import FilterTally, RowFilter
from streammetrics.io.formats import json_lines
from streammetrics.io.instants import parse_times
from streammetrics.io.pieces import plain_name
from streammetrics.io.sources import binary_format
from streammetrics.kernels.threads import thread_count
from streammetrics.monitor.ids import require_exact_ids
from streammetrics.state import State
from streammetrics.watch.join.entries import as_id
from streammetrics.watch.plan import WatchPlan
from streammetrics.watch.rows import IS_CHALLENGER, KEY, EventRows, ParsedLines

NO_EVENTS = "The input is not JSON Lines, one object per line. For a table, use report."
_BYTES_TO_A_THREAD = 1 << 18


class Faults(dict[int, str]):
    """What is wrong with the line at each place of a micro-batch."""

    def __init__(self, names: dict[str, str]) -> None:
        self._names = names

    def add(self, places: Array, text: str) -> None:
        for place in places.tolist():
            self.setdefault(place, text)

    def set_aside(self, places: Array, error: Exception) -> None:
        if not isinstance(error, RowError):
            self.add(places, str(error))
            return
        name = self._names.get(error.argument) or show(error.argument)
        remedy = "" if error.remedy == SKIP_MISSING else str(error.remedy)  # the line is skipped
        if isinstance(error, MixedTypes) and error.argument in ("y_true", "y_pred"):
            remedy += " Or declare the labels with --labels."
        self.add(places[:1], f"{name} has {error.problem}. {remedy}".strip())
        self.add(places[1:], f"{name} has another such value.")


class Events(NamedTuple):
    """The rows of a micro-batch. Without IDs, each truth stands in its prediction's row."""

    predictions: EventRows | None = None
    truths: EventRows | None = None


class EventReader:
    """Scans and filters events. `filtered` holds the figures of `--where`, and is saved."""

    def __init__(self, plan: WatchPlan, filtered: State) -> None:
        self._plan, self._fields = plan, plan.fields
        where, challenger = plan.fields.where, plan.fields.challenger_where
        self.tally, self._wanted = FilterTally(where, filtered), RowFilter(where, Dialect())
        others = tuple(condition for condition in where if condition[0] not in dict(challenger))
        self._of_challenger = RowFilter((*challenger, *others), Dialect())
        self.has_json = False

    def validate(self, block: bytes) -> None:
        """Before the first object, a bad line may be a banner. A header or a known mark is not."""
        first = block.lstrip().partition(b"\n")[0]
        if not first.startswith(b"{"):
            cells = re.split(rb"[,;\t|\r]", first)
            names = {plain_name(cell.decode(errors="replace")).strip('"') for cell in cells}
            wanted = {*self._fields.of_predictions(), self._fields.true, self._fields.id or ""}
            if binary_format(block) or names & {*map(plain_name, wanted - {""})}:
                raise ValueError(NO_EVENTS)

    def _paths(self, is_truth: bool) -> dict[str, str]:
        """Return the field behind each column, in a source of truths or in one of predictions."""
        fields = self._fields
        paths = {name: name for name in (fields.id, fields.time) if name is not None}
        if not is_truth:
            others = [*dict(fields.where), *dict(fields.challenger_where), *fields.against]
            paths |= {name: name for name in (*fields.of_predictions(), *others)}
        elif fields.id is not None and fields.truth_id is not None:
            paths[fields.id] = fields.truth_id
        if is_truth or not fields.has_truth_apart:
            paths[fields.truth_key] = fields.true
        return paths

    def parse(self, block: bytes, is_truth: bool) -> ParsedLines:
        """Parse a block. Places are the numbers of its lines, and times are not read yet."""
        n_threads = min(thread_count(), 1 + len(block) // _BYTES_TO_A_THREAD)
        columns, lines, unread = json_lines.parse(block, self._paths(is_truth), n_threads)
        places = np.arange(len(lines)) if isinstance(lines, range) else np.array(lines, int)
        faults = {x.place: x.problem for x in unread}
        return ParsedLines(EventRows(columns, np.zeros(len(lines)), places), faults)

    def times_of(self, rows: EventRows) -> Array | None:
        """Return event times, with NaN where a row has no valid one, or None if arrival counts."""
        if (name := self._fields.time) is None:
            return None
        found = np.full(rows.size, np.nan)
        alone = EventRows({name: rows.columns[name]}, found, np.arange(rows.size))
        timed = self._read_times(alone, Faults({}))
        found[timed.places] = timed.times
        return found

    def _read_times(self, rows: EventRows, faults: Faults) -> EventRows:
        if (name := self._fields.time) is None:
            return rows._replace(times=np.full(rows.size, clock.time()))
        found = np.full(rows.size, np.nan)

        def read(some: EventRows, numbers: Array) -> None:
            seconds = parse_times(column("time", some.columns[name]), self._fields.time_format)
            require_believable(seconds, self._plan.max_ahead)
            found[numbers] = seconds

        return rows._replace(times=found).take(rows.try_all(read, faults.set_aside))

    def read(self, rows: EventRows, is_truth: bool, faults: Faults) -> Events:
        """Sort parsed lines into predictions and truths, without the bad and the unwanted."""
        fields, plan = self._fields, self._plan
        self.has_json |= rows.size > 0
        if is_truth:
            if fields.truth_id is not None:
                lacks = ~rows.has(str(fields.id))
                advice = "To name another field, use --truth-id."
                faults.add(rows.places[lacks], f"It has no {show(fields.truth_id)}. {advice}")
            rows = self._require_fields(rows, [fields.id, fields.truth_key], faults)
            return Events(None, self._add_keys(self._read_times(rows, faults), faults))
        if fields.id is None or fields.has_truth_apart:
            predicts = np.ones(rows.size, bool)
        else:
            has_any = np.logical_or.reduce([rows.has(name) for name in fields.answers()])
            predicts = has_any | ~rows.has(fields.truth_key)
        rows, predicts = self._filter(rows, predicts, faults)
        needs_truth = fields.id is None and "estimated" not in plan.models
        needed = [fields.truth_key if needs_truth else None, *fields.answers(), fields.weight]
        rows = self._require_fields(rows, [*needed, fields.count, fields.time], faults, predicts)
        rows = self._read_times(self._require_fields(rows, [fields.id], faults), faults)
        if fields.id is not None:
            rows = self._add_keys(rows, faults)
        predicts = rows.has(fields.answers()[0]) if fields.id else np.ones(rows.size, bool)
        if (untimed := predicts & np.isnan(rows.times)).any():
            faults.add(rows.places[untimed], f"{show(fields.time)} has a missing value.")
            rows, predicts = rows.take(~untimed), predicts[~untimed]
        if fields.id is None or fields.has_truth_apart:
            return Events(rows)
        return Events(rows.take(predicts), rows.take(rows.has(fields.truth_key)))

    def _require_fields(
        self, rows: EventRows, names: list[str | None], faults: Faults, among: Array | bool = True
    ) -> EventRows:
        fields, is_whole = self._fields, np.ones(rows.size, bool)
        for name in names:
            if name is not None and (lacks := among & is_whole & ~rows.has(name)).any():
                field = fields.true if name == fields.truth_key else name
                text = (
                    f"It has no {show(field)}. To name another field, use {fields.flag_of(name)}."
                )
                faults.add(rows.places[lacks], text)
                is_whole &= ~lacks
        return rows.take(is_whole)

    def _filter(self, rows: EventRows, predicts: Array, faults: Faults) -> tuple[EventRows, Array]:
        """Mark a challenger's rows, and drop the predictions that fail --where, but no truth."""
        fields, is_challenger = self._fields, np.zeros(rows.size, bool)
        if fields.challenger_where:
            is_challenger = self._match(rows, predicts, self._of_challenger, faults)
        rows = rows._replace(columns=rows.columns | {IS_CHALLENGER: is_challenger})
        if not (fields.where or fields.challenger_where):
            return rows, predicts
        kept = self._match(rows, predicts & ~is_challenger, self._wanted, faults, self.tally)
        kept = (kept | is_challenger | ~predicts) & ~np.isin(rows.places, [*faults])
        return rows.take(kept), predicts[kept]

    def _match(
        self,
        rows: EventRows,
        among: Array,
        row_filter: RowFilter,
        faults: Faults,
        tally: FilterTally | None = None,
    ) -> Array:
        if not row_filter.conditions:
            return among
        found, (numbers,) = np.zeros(rows.size, bool), among.nonzero()

        def match(some: EventRows, which: Array) -> None:
            result = row_filter.apply(some.columns, text_columns=some.columns)
            found[numbers[which[result.kept]]] = True
            if tally is not None:
                tally.add(result)

        narrow = rows._replace(
            columns={x.name: rows.columns[x.name] for x in row_filter.conditions}
        )
        narrow.take(numbers).try_all(match, faults.set_aside)
        return found

    def _add_keys(self, rows: EventRows, faults: Faults) -> EventRows:
        data = rows.columns[str(self._fields.id)]
        if not isinstance(data, list) and data.type in (pa.string(), pa.int64()):
            return rows._replace(columns=rows.columns | {KEY: data.cast(pa.string()).to_pylist()})
        values = rows.values(str(self._fields.id))
        is_bad = np.array([isinstance(value, list | dict) for value in values], bool)
        faults.add(rows.places[is_bad], f"{show(self._fields.id)} has no single value.")
        try:
            require_exact_ids(str(self._fields.id), values)
        except RowError as error:
            faults.set_aside(rows.places[error.rows], error)
            is_bad[error.rows] = True
        keys = list(map(as_id, values))
        return rows._replace(columns=rows.columns | {KEY: keys}).take(~is_bad)
