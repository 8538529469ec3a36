"""A count of the predictions by class and group, which corrects a biased sample of truths.

The tracks count only the rows that have a truth. Every figure of theirs is read through the census,
which returns them as they are if they are a fair sample, and otherwise as an audit of all rows.
"""

import functools
import itertools
import json
import math
import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from streammetrics.accumulators.audit_kind import AuditKind, place_rows
from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.accumulators.score_kind import ScoreKind
from streammetrics.arrays import Array, Label
from streammetrics.combining.biased_truths import (
    SLOW_CLASSES,
    Auditor,
    AuditSample,
    TruthShares,
    audit_of,
)
from streammetrics.combining.discovery import ALL_PREDICTIONS, UNLABELLED
from streammetrics.core import layers
from streammetrics.core.counts import Counts
from streammetrics.core.export import Export
from streammetrics.core.kind import Additions, Axis, Feature, Input, Kind, Role, Rows, Values
from streammetrics.core.recorder import Recorder, holding
from streammetrics.inputs.batch import Batch, Numbers, Part
from streammetrics.inputs.column import ArrayColumn, Column
from streammetrics.inputs.labels import factorize
from streammetrics.inputs.vocabulary import listed
from streammetrics.kernels.table import Cells
from streammetrics.monitor.history.baseline import WINDOW
from streammetrics.state import State
from streammetrics.storage import replace_file
from streammetrics.undo import Undo
from streammetrics.watch.history import History
from streammetrics.watch.join.coverage import MATCHED, PREDICTED, Coverage
from streammetrics.watch.join.lateness import Lateness
from streammetrics.watch.overflow import fold_new_groups
from streammetrics.watch.parking import N_PANES, ParkedCells
from streammetrics.watch.plan import WatchPlan
from streammetrics.watch.rows import IS_CHALLENGER, EventRows, concatenate
from streammetrics.watch.sample import SAMPLE_ROWS
from streammetrics.watch.track import Track

_STEPS_CACHED = 4096


@dataclass(frozen=True, eq=False)
class _TimedKind(AuditKind):
    """A census with the pane of the window as one more axis.

    The window ends at the latest prediction that has a truth, which may be weeks ago. A recorder
    for each pane since then would make every checkpoint slow.
    """

    inputs = (*AuditKind.inputs[1:], Input("pane", Role.PREDICTION, Values.SCORES))
    optional_inputs = frozenset(x.name for x in AuditKind.inputs[1:])
    tables: ClassVar[dict[str, tuple[Axis, ...]]] = {
        "counts": (*AuditKind.tables["counts"], range(N_PANES)),
        "absent": (range(N_PANES),),
    }
    shortcuts = ()

    def read(self, of: Input, column: Column) -> Part:  # type: ignore[override]
        return Numbers.of(column) if of.values is Values.SCORES else super().read(of, column)

    def cells(self, rows: Rows) -> Additions:
        absent = np.zeros(rows.size, bool) if (x := rows.parts[0].absent) is None else x
        if (some := rows.take(np.flatnonzero(~absent))).size:
            cells = place_rows(some._replace(parts=some.parts[:2]))
            yield "counts", cells.at(*cells.coords, some.parts[2].values.astype(np.int32))
        if (some := rows.take(np.flatnonzero(absent))._replace(weights=None)).size:
            yield "absent", some.at(some.slots(), some.parts[2].values.astype(np.int32))


class Census:
    """With a join it counts all predictions, and without one the lines that have no truth.

    Rows wait until `flush`, which comes before any read. All calls hold the watcher's lock.
    """

    def __init__(
        self, plan: WatchPlan, main: Track, database: sqlite3.Connection, saved: State
    ) -> None:
        self._plan, self._main, self._is_of_all = plan, main, plan.rules is not None
        self._is_audit = Feature.AUDIT in main.kind.offers
        labels = None if isinstance(main.kind, ScoreKind) else main.kind.labels
        self._kind = AuditKind(labels, "skip", slicing=main.kind.slicing)
        self._recent = Recorder(_TimedKind(labels, "skip", slicing=main.kind.slicing))
        self._past = Recorder(self._kind.unsliced)  # what has left the window, in no groups
        for name, recorder in (("recent", self._recent), ("past", self._past)):
            if name in saved:
                recorder.add([Export.from_state(saved[name], recorder.kind)])
        self._parked = ParkedCells(database, self._recent.kind, is_new=not saved)
        self.lateness = Lateness(saved.get("lateness", ()))
        self.coverage: Coverage | None = None  # of the join, which spares reading complete steps
        self._waiting: list[EventRows] = []
        self._pairs: list[tuple[EventRows, Array]] = []  # with the delays of their truths
        self._n_refused = self._n_kept = 0  # the latter in rows, after the last pruning
        self._shares: dict[int, tuple[int, TruthShares]] = {}  # by step, with the step's version
        self._told_slow: list[Label] | None = None
        self._history: History | None = None
        self._folder = plan.history and plan.history / (
            ALL_PREDICTIONS if self._is_of_all else UNLABELLED
        )
        if self._folder and ("history" in saved or self._folder.exists()):
            self._open_history(saved.get("history"))

    def _open_history(self, saved: State | None) -> None:
        if self._folder is not None and self._main.history is not None:
            model, options = audit_of(Counts(self._kind)), self._main.options
            self._history = History(self._folder, model, options, self._plan.calendar, saved)

    def add(self, rows: EventRows) -> None:
        if (rows := rows.take(~np.asarray(rows.columns[IS_CHALLENGER], bool))).size:
            self._waiting.append(rows)
            self._mark_changed(rows)

    def add_delays(self, pairs: EventRows, seconds: Array) -> None:
        """Take new pairs, and how long after each prediction its truth came."""
        self._pairs.append((pairs, seconds))

    def flush(self) -> None:
        """Count the rows that wait. One that cannot be counted is in no other figure either."""
        (waiting, self._waiting), (pairs, self._pairs) = (self._waiting, []), (self._pairs, [])
        if waiting:
            self._count_all(concatenate(waiting))
        if self._parked and (latest := self._main.sink.latest) > -math.inf:
            for block in self._parked.take_until(self._main.sink.calendar.index(latest)):
                self._recent.add([block])
                self._prune_if_grown()
        if pairs:
            rows, main = concatenate([x for x, _ in pairs]), self._main
            seconds = np.concatenate([x for _, x in pairs])

            def add(some: EventRows, numbers: Array) -> None:
                classes = main.predicted_classes(some), main.true_classes(some)
                self.lateness.add(*classes, seconds[numbers])

            rows.try_all(add, lambda *_: None)

    def _count_all(self, rows: EventRows) -> None:
        if self._history is None:
            self._open_history(None)
        is_good = rows.try_all(self._count, lambda *_: None)
        self._n_refused += int(np.count_nonzero(~is_good))
        n_counted = self._recent.counts.about_rows + self._past.counts.about_rows
        has_past = bool(self._parked) or (self._history is not None and self._history.has_past)
        if n_counted < min(self._n_refused, SAMPLE_ROWS) and not has_past:
            # As in the tracks, the first rows must not settle the type of labels against most.
            self._n_refused = 0
            for recorder in (self._recent, self._past):
                recorder.replace(Counts(recorder.kind))
            if self._history is not None:
                self._history.clear()
            rows.take(~is_good).try_all(self._count, lambda *_: None)
        self._prune_if_grown()

    def _prune_if_grown(self) -> None:
        if self._recent.counts.about_rows > 2 * self._n_kept + 100_000:
            self._prune()

    def _batches(self, rows: EventRows) -> tuple[Batch, Batch]:
        """Return rows as a history takes them, and with the pane of each as one more input."""
        batch = rows.weigh(self._main.census_batch(rows))
        batch = fold_new_groups(batch, self._recent.counts, self._plan.fields.groups(), False)
        panes = self._main.sink.calendar.indices(rows.times) % N_PANES
        return batch, Batch((*batch.columns[1:], ArrayColumn("pane", 1.0 * panes)), *batch[1:5])

    def remove(self, rows: EventRows) -> None:
        """Take back rows that were added."""
        self.flush()
        self._prune()
        rows, sink = rows.take(~np.asarray(rows.columns[IS_CHALLENGER], bool)), self._main.sink

        def remove(is_past: bool, some: EventRows, _: Array) -> None:
            (old, timed), (new, void) = self._batches(some), self._batches(some.voided())
            with Undo() as undo:
                if is_past:
                    self._past.correct(old._replace(group=None), new._replace(group=None), undo)
                else:
                    self._recent.correct(timed, void, undo)
                if self._history is not None:
                    with self._history.sink.lock:
                        self._history.correct(old, new, undo)

        if rows.size:
            for block in self._parked.take_until(sink.calendar.index(float(rows.times.max()))):
                self._recent.add([block])
        first = -math.inf if sink.latest == -math.inf else sink.calendar.index(sink.latest)
        is_past = sink.calendar.indices(rows.times) <= first - sink.length
        for flag in (True, False):
            rows.take(is_past == flag).try_all(functools.partial(remove, flag), lambda *_: None)
        self._mark_changed(rows)

    def _mark_changed(self, rows: EventRows) -> None:
        """Have the alarm and the charts read the steps of these rows again."""
        if self._main.history is not None:
            steps = np.unique(self._plan.calendar.indices(rows.times)).astype(int).tolist()
            self._main.history.note_changes(steps)

    def _count(self, rows: EventRows, _: Array) -> None:
        batch, timed = self._batches(rows)
        with Undo() as undo:
            self._recent.feed(timed, undo)
            if self._history is not None:
                with self._history.sink.lock:
                    self._history.count(batch, undo)

    def _split(self) -> tuple[Export, Export, Export]:
        """Return the recent rows that lie before the window, in it, and after it."""
        sink, export = self._main.sink, self._recent.counts.export()
        with sink.lock:
            end = sink.end(None)
        parts: list[dict[str, Cells]] = [{}, {}, {}]
        for name, cells in export.tables.items():
            if layers.plain(name) == "skipped":  # for a missing weight
                continue
            part = np.full(len(cells.rows), 2)
            if end > -math.inf:
                age = (sink.calendar.index(end) - cells.coords[-1].astype(np.int64)) % N_PANES
                part = np.where(age < sink.length, 1, 2 * (age >= N_PANES // 2))
            for number, tables in enumerate(parts):
                if (is_mine := part == number).any():
                    tables[name] = cells.take(is_mine)
        before, within, after = (export._replace(tables=tables) for tables in parts)
        return before, within, after

    def _untimed(self, export: Export) -> Export:
        tables = {
            name.replace("absent", "skipped"): cells.at(*cells.coords[:-1])
            for name, cells in export.tables.items()
        }
        return export._replace(tables=tables, label_axes=self._kind.label_axes)

    def _prune(self) -> None:
        before, within, after = self._split()
        near = self._parked.park(after)
        if before.tables:
            self._past.add([_ungrouped(self._untimed(before))])
        if before.tables or near is not after:
            kept = holding(self._recent.kind, [within, near]).counts.export()
            # Keys may come and go for ever. Those of parked cells must keep their room.
            if not (self._kind.slicing or self._parked):
                slots = np.concatenate([[0], *(x.coords[0] for x in kept.tables.values())])
                used = np.unique(slots)[1:] - 1
                keys = factorize("groups", [None, *kept.groups.take(used).tolist()])
                kept = kept.regrouped(np.append(-1, used), keys)
            self._recent = holding(self._recent.kind, [kept])
        self._n_kept = int(self._recent.counts.about_rows)

    @property
    def _is_idle(self) -> bool:
        """Whether there is nothing to correct, or no row to correct it by."""
        self.flush()
        mine, total = self._recent.counts, self._total()
        if not ((mine.tables or self._past.counts.tables or self._history) and total.n_samples()):
            return True
        # Early on, the census and the tracks may each have begun with an odd row.
        pairs = [(mine.groups, total.groups)]
        pairs += [] if isinstance(total.kind, ScoreKind) else [(mine.labels, total.labels)]
        return any(
            len(a) and len(b) and (a.value_type is str) != (b.value_type is str) for a, b in pairs
        )

    def _total(self) -> Counts[Kind]:
        """Return all labelled rows, or those of the history if a new checkpoint has none yet."""
        total, history = self._main.sink.total.counts, self._main.history
        return total if total.n_samples() or history is None else history.sink.total.counts

    def _sampler(self) -> "Sampler":
        """Return a function that makes a sample of some labelled rows and their census."""
        labels = (x.counts.labels.contents("").tolist() for x in (self._recent, self._past))
        auditor = Auditor(self._total(), itertools.chain(*labels))

        def sample(measured: Sequence[Export], census: Sequence[Export]) -> AuditSample:
            return auditor.sample(measured, *((census, ()) if self._is_of_all else ((), census)))

        return sample

    def _lifetime(self, sampler: "Sampler", recent: Sequence[Export]) -> AuditSample:
        census = [self._past.counts.export(), *(_ungrouped(self._untimed(x)) for x in recent)]
        return sampler([_ungrouped(self._total().export())], census)

    def audit_of_window(self) -> BaseAccumulator | None:
        """Return the window as an audit, or None if its own counts hold as they are."""
        if self._is_idle:
            return None
        sampler, (before, within, _) = self._sampler(), self._split()
        with (sink := self._main.sink).lock:
            panes = [counts.export() for _, counts in sink.live(sink.end(None))]
        sample = sampler([holding(sink.kind, panes).counts.export()], [self._untimed(within)])
        if not self._is_audit:
            lately = self._lifetime(sampler, [before, within]).shares()
            if not (shares := sample.shares()).is_complete():
                lately = TruthShares.sum([lately, self._recent_shares_of_groups()])
            if not shares.needs_correction(lately, self.lateness.slow_classes()):
                return None
        return audit_of(sample.counts())

    def _recent_shares_of_groups(self) -> TruthShares:
        """Only the history remembers the groups of the rows that have left the window."""
        sink = self._main.sink
        if self._history is None or not len(sink.total.counts.groups) or sink.latest == -math.inf:
            return TruthShares.sum([])
        last = self._plan.calendar.index(sink.latest)
        return TruthShares.sum([self._shares_of(last - x) for x in range(WINDOW)]).only(groups=True)

    def audit_of_all(self) -> Counts[Kind] | None:
        """Return the same for all rows up to the window's end, in no groups."""
        if self._is_idle:
            return None
        sample = self._lifetime(self._sampler(), self._split()[:2])
        if self._is_audit or sample.shares().is_biased(self.lateness.slow_classes()):
            return holding(sample.kind.unsliced, [sample.labelled, sample.unlabelled]).counts
        return None

    def audits_of_panes(self) -> dict[int, Counts[Kind]] | None:
        """Return the same for each pane of the window that has a truth."""
        if self.audit_of_window() is None:
            return None
        sampler, within, found = self._sampler(), self._split()[1], {}
        with (sink := self._main.sink).lock:
            for index, counts in sink.live(sink.end(None)):
                tables = {
                    name: cells.take(cells.coords[-1] == index % N_PANES)
                    for name, cells in within.tables.items()
                }
                census = self._untimed(within._replace(tables=tables))
                found[index] = sampler([counts.export()], [census]).counts()
        return found

    def step_of(self, track: Track, index: int) -> Counts[Kind] | None:
        """Return what stands for a step of a track, or None if its own counts hold as they are.

        Nothing can stand for the scores beside the labels, so those counts are empty.
        """
        audit = self._audit_of_step(index)
        return audit if audit is None or track is self._main else Counts(track.kind)

    def leaves_alone(self, start: int | None, stop: int) -> bool:
        """Return whether the steps from `start` to before `stop` are sure to need no correction."""
        if self._history is None and not self._waiting and not self._is_of_all:
            return True
        if self._plan.rules is not None and self._plan.rules.default is not None:
            return self._history is None
        if self.coverage is None or start is None or self._is_audit:
            return False
        rows = map(self.coverage.steps.__getitem__, self.coverage.between(start, stop))
        return not any(0 < row[MATCHED] < row[PREDICTED] for row in rows)

    def _audit_of_step(self, index: int) -> Counts[Kind] | None:
        """Return the same for a step of the history, which is judged with the steps before it."""
        row = self.coverage.steps.get(index) if self.coverage else None
        if (row and row[MATCHED] >= row[PREDICTED]) or self._is_idle or self._history is None:
            return None
        if not self._is_audit:
            if (shares := self._shares_of(index)).is_complete():
                return None
            lately = TruthShares.sum([self._shares_of(index - age) for age in range(WINDOW)])
            if not shares.needs_correction(lately, self.lateness.slow_classes()):
                return None
        return self._sample_of(index).counts()

    def _sample_of(self, index: int) -> AuditSample:
        assert self._main.history is not None
        assert self._history is not None
        return self._sampler()(self._main.history.parts(index), self._history.parts(index))

    def _shares_of(self, index: int) -> TruthShares:
        assert self._main.history is not None
        version = self._main.history.versions[index]
        if index not in self._shares or self._shares[index][0] != version:
            if len(self._shares) >= _STEPS_CACHED:
                del self._shares[next(iter(self._shares))]
            self._shares[index] = version, self._sample_of(index).shares()
        return self._shares[index][1]

    def state(self) -> State:
        self.flush()
        self._prune()
        state: State = {"lateness": self.lateness.state()}
        for name, counts in (("recent", self._recent.counts), ("past", self._past.counts)):
            state[name] = counts.canonical()
        return state | ({"history": self._history.state()} if self._history else {})

    def write(self, is_last: bool) -> None:
        """After a checkpoint, write the steps, and what `merge` must know to judge them."""
        if self._history is None or self._main.history is None:
            return
        self._history.closed = self._main.history.closed
        self._history.write(is_last)
        if (slow := self.lateness.slow_classes()) != self._told_slow:
            path = self._history.folder / SLOW_CLASSES
            if slow:
                replace_file(path, json.dumps(slow).encode())
            else:
                path.unlink(missing_ok=True)
            self._told_slow = slow


Sampler = Callable[[Sequence[Export], Sequence[Export]], AuditSample]


def _ungrouped(export: Export) -> Export:
    tables = {
        name: cells.at(np.zeros_like(cells.coords[0]), *cells.coords[1:])
        for name, cells in export.total().tables.items()
    }
    return export._replace(groups=listed("groups", []), tables=tables)
