"""Lines of JSON to predictions and truths. A bad line stops nothing."""

import copy
import re
import time as clock
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streammetrics.advice import SKIP_MISSING, USE_AUDIT
from streammetrics.arrays import Array
from streammetrics.errors import MixedTypes, RowError, show
from streammetrics.inputs.containers import column
from streammetrics.inputs.times import require_believable
from streammetrics.io.dialect import Dialect
from streammetrics.io.fields import IF_TRUTH_IS_APART
from streammetrics.io.filtering import FilterTally, RowFilter
from streammetrics.io.formats import json_lines
from streammetrics.io.instants import Zone, parse_times
from streammetrics.io.pieces import plain_name
from streammetrics.io.sources import binary_format
from streammetrics.kernels.threads import thread_count
from streammetrics.monitor.ids import require_exact_ids
from streammetrics.state import State
from streammetrics.watch.join.entries import as_id
from streammetrics.watch.plan import WatchPlan
from streammetrics.watch.rows import IS_CHALLENGER, KEY, EventRows, ParsedLines, written

NO_EVENTS = (
    "The input is not JSON Lines, one object per line. A table must be a file with the suffix of "
    "its format, such as .csv."
)
_BYTES_TO_A_THREAD = 1 << 18
_PREDICTS = "\0predicts"  # the column that says which lines hold a prediction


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
        self.add(places[1:], f"{name} is as in an earlier line, which has {error.problem}.")


class Events(NamedTuple):
    """The rows of a micro-batch. Without IDs, each truth stands in its prediction's row."""

    predictions: EventRows | None = None
    truths: EventRows | None = None
    unlabelled: EventRows | None = None  # without IDs, the predictions that have no truth


class EventReader:
    """Scans and filters events. It keeps its figures in `saved`, which the checkpoint holds."""

    def __init__(self, plan: WatchPlan, saved: State) -> None:
        self._plan, self._fields, self._saved = plan, plan.fields, saved
        is_optional = "estimated" in plan.models or plan.is_audit
        self._needs_truth = plan.fields.id is None and not is_optional
        self.nullable = self._find_nullable()
        where, challenger = plan.fields.where, plan.fields.challenger_where
        self.tally, self._wanted = FilterTally(where, saved), RowFilter(where, Dialect())
        others = tuple(condition for condition in where if condition[0] not in dict(challenger))
        self._of_challenger = RowFilter((*challenger, *others), Dialect())
        self.has_json, self.has_times = False, plan.fields.time is not None

    def copy(self) -> "EventReader":
        """Return a reader that sorts rows in the same way, and whose figures count for nothing."""
        return EventReader(self._plan, copy.deepcopy(self._saved))

    def _find_nullable(self) -> list[str]:
        """Return the fields in which the policy for missing values allows a null."""
        fields, missing = self._fields, self._plan.missing
        if missing != "skip":
            return fields.answers()[:1] if missing == "wrong" else []
        others = (fields.truth_key if self._needs_truth else None, fields.weight, fields.count)
        return [*fields.answers(), *filter(None, others)]

    def validate(self, block: bytes) -> None:
        """Before the first object, a bad line may be a banner. A header or a known mark is not."""
        first = block.lstrip().partition(b"\n")[0]
        if not first.startswith(b"{"):
            cells = re.split(rb"[,;\t|\r]", first)
            names = {plain_name(cell.decode(errors="replace")).strip('"') for cell in cells}
            wanted = {*self._fields.of_predictions(), self._fields.true, self._fields.id or ""}
            if binary_format(block) or names & {*map(plain_name, wanted - {""})}:
                raise ValueError(NO_EVENTS)

    def paths(self, is_truth: bool) -> dict[str, str]:
        """Return the field behind each column, in a source of truths or in one of predictions."""
        fields = self._fields
        paths = {name: name for name in (fields.id, fields.time) if name is not None}
        if not is_truth:
            others = [*dict(fields.where), *dict(fields.challenger_where), *fields.of_challenger()]
            paths |= {name: name for name in (*fields.of_predictions(), *others)}
        elif fields.id is not None and fields.truth_id is not None:
            paths[fields.id] = fields.truth_id
        if is_truth or not fields.has_truth_apart:
            paths[fields.truth_key] = fields.true
        return paths

    def parse(self, block: bytes, is_truth: bool) -> ParsedLines:
        """Parse a block. Places are the numbers of its lines, and a missing or bad time is NaN."""
        rows, faults = self._parse_fields(block, is_truth)
        if self.has_times:
            rows = rows._replace(times=self.parse_times(rows, Faults({}))[0])
        return ParsedLines(rows, faults)

    def find_events(self, is_truth: bool, block: bytes) -> Array:
        """Return the numbers of the lines that have any field that the run reads."""
        rows = self._parse_fields(block or b"\n", is_truth).rows
        has_field = np.zeros(rows.size, bool)
        for name in rows.columns if rows.size else ():
            has_field |= rows.has(name)
        numbers: Array = rows.places[has_field]
        return numbers

    def _parse_fields(self, block: bytes, is_truth: bool) -> ParsedLines:
        n_threads = min(thread_count(), 1 + len(block) // _BYTES_TO_A_THREAD)
        columns, lines, unread = json_lines.parse(block, self.paths(is_truth), n_threads)
        places = np.arange(len(lines)) if isinstance(lines, range) else np.array(lines, int)
        faults = {x.place: x.problem for x in unread}
        rows = EventRows(columns, np.full(len(lines), np.nan), places)
        for name in () if is_truth else self.nullable:
            if not (has := rows.has(name)).all():
                has[~has] = json_lines.find_nulls(block, places[~has].tolist(), name)
            columns[written(name)] = has
        return ParsedLines(rows, faults)

    def _read_times(self, rows: EventRows, faults: Faults) -> EventRows:
        """Return the rows without those whose time is bad, which are read again to say why."""
        if (name := self._fields.time) is None:
            return rows._replace(times=np.full(rows.size, clock.time()))
        if not (is_bad := np.isnan(rows.times) & rows.has(name)).any():
            return rows
        times, is_good = rows.times.copy(), ~is_bad
        times[is_bad], is_good[is_bad] = self.parse_times(rows.take(is_bad), faults)
        return rows._replace(times=times).take(is_good)

    def parse_times(self, rows: EventRows, faults: Faults) -> tuple[Array, Array]:
        """Return the times, and the mask of those that are good or missing."""
        name = str(self._fields.time)
        found, tz = np.full(rows.size, np.nan), self._plan.calendar.tz
        zone = None if tz is None else Zone(tz, self._fields.dialect.naive_times)

        def read(some: EventRows, numbers: Array) -> None:
            cells = column("time", some.columns[name])
            seconds = parse_times(cells, self._fields.time_format, zone)
            require_believable(seconds, self._plan.max_ahead)
            found[numbers] = seconds

        alone = rows._replace(columns={name: rows.columns[name]})
        return found, alone.try_all(read, faults.set_aside)

    def read(self, rows: EventRows, is_truth: bool, faults: Faults) -> Events:
        """Sort parsed lines into predictions and truths, without the bad and the unwanted."""
        fields = self._fields
        self.has_json |= rows.size > 0
        if is_truth:
            if fields.truth_id is not None:
                lacks = ~rows.has(str(fields.id))
                advice = "To name another field, use --truth-id."
                faults.add(rows.places[lacks], f"It has no {show(fields.truth_id)}. {advice}")
            rows = self._require_fields(rows, [fields.id, fields.truth_key], faults)
            return Events(None, self._add_keys(self._read_times(rows, faults), faults))
        rows, predicts = self._filter(*self._find_predictions(rows), faults)
        rows = rows._replace(columns=rows.columns | {_PREDICTS: predicts})
        # Whether a line needs its score depends on whether its label is an answer at all.
        answers = fields.answers()[: 1 if self._plan.missing == "wrong" else None]
        unlabelled = self._find_unlabelled(rows, answers)
        needed = [fields.truth_key if self._needs_truth else None, *answers, fields.weight]
        rows = self._require_fields(rows, [*needed, fields.count, fields.time], faults, predicts)
        rows = self._read_times(self._require_fields(rows, [fields.id], faults), faults)
        if fields.id is not None:
            rows = self._add_keys(rows, faults)
        predicts = rows.columns[_PREDICTS]
        if (untimed := predicts & np.isnan(rows.times)).any():
            faults.add(rows.places[untimed], f"{show(fields.time)} has a missing value.")
            rows, predicts = rows.take(~untimed), predicts[~untimed]
        if fields.id is None or fields.has_truth_apart:
            return Events(rows, unlabelled=unlabelled)
        return Events(rows.take(predicts), rows.take(rows.has(fields.truth_key)))

    def _find_unlabelled(self, rows: EventRows, answers: list[str]) -> EventRows | None:
        """Return the lines that lack only their truth, and that no truth can be joined to later."""
        fields, unheard = self._fields, Faults({})
        # Until a line has had a truth, the name of its field may be wrong.
        if fields.id is not None or self._plan.is_audit or not self._saved["n_with_truth"]:
            return None
        if (has_truth := rows.has(fields.truth_key)).all():
            return None
        needed = [*answers, fields.weight, fields.count, fields.time]
        rows = self._require_fields(rows.take(~has_truth), needed, unheard)
        rows = self._read_times(rows, unheard)
        return rows.take(~np.isnan(rows.times))

    def _find_predictions(self, rows: EventRows) -> tuple[EventRows, Array]:
        """Return the rows, and which of them hold a prediction, with an answer or without."""
        fields, saved, everywhere = self._fields, self._saved, np.ones(rows.size, bool)
        if fields.has_truth_apart:
            return rows, everywhere
        has_answer = np.logical_or.reduce([rows.has(name) for name in fields.answers()])
        has_truth, answer = rows.has(fields.truth_key), written(fields.answers()[0])
        for name, lines in (("n_with_truth", has_truth), ("n_without_truth", ~has_truth)):
            saved[name] = saved.get(name, 0) + int(np.count_nonzero(has_answer & lines))
        if fields.id is None:
            # Many writers leave out a null. But a field that no line has had is misspelled.
            is_known = saved["n_with_truth"] or (saved["n_without_truth"] and not self._needs_truth)
            if is_known and self._plan.missing == "wrong":
                rows = rows._replace(columns=rows.columns | {answer: everywhere})
            return rows, everywhere
        # A truth beside a null is a request that got no answer if answers come with their truths,
        # and is only a truth if they come apart, in lines that all have the same fields.
        if self.nullable and saved["n_with_truth"] > saved["n_without_truth"]:
            has_answer |= rows.columns[answer]
        return rows, has_answer | ~has_truth

    def _require_fields(
        self, rows: EventRows, names: list[str | None], faults: Faults, among: Array | bool = True
    ) -> EventRows:
        fields, is_whole = self._fields, np.ones(rows.size, bool)
        for name in names:
            if name is None:
                continue
            has = rows.has(written(name) if written(name) in rows.columns else name)
            if (lacks := among & is_whole & ~has).any():
                field = fields.true if name == fields.truth_key else name
                text = (
                    f"It has no {show(field)}. To name another field, use {fields.flag_of(name)}."
                )
                if name == fields.truth_key and fields.id is None:
                    if self._saved["n_with_truth"]:
                        text += f" If only a few events have one, {USE_AUDIT}."
                    else:
                        text += f" {IF_TRUTH_IS_APART}"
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
