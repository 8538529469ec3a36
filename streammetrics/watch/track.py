"""One way to count the events: by their labels, by their scores, or as estimates."""

from collections import Counter

import numpy as np

from streammetrics.accumulators.audit_kind import AuditKind
from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.accumulators.estimate_kind import EstimateKind
from streammetrics.accumulators.score_kind import ScoreKind
from streammetrics.advice import SKIP_MISSING
from streammetrics.arrays import Array
from streammetrics.combining.policies import widen_policy
from streammetrics.core.counts import Counts
from streammetrics.core.kind import JUDGE, Input, Kind, Role, Values
from streammetrics.core.missing import screen
from streammetrics.core.recorder import Recorder
from streammetrics.core.sink import Sink
from streammetrics.core.slicing import keys_in
from streammetrics.errors import RowError, show
from streammetrics.inputs.amounts import read_weights
from streammetrics.inputs.batch import Batch, Part, read_keys
from streammetrics.inputs.column import CodedColumn, Column
from streammetrics.inputs.labels import Coded
from streammetrics.io.decoding import Decoder
from streammetrics.io.inference import Evidence, Topic
from streammetrics.io.origins import options_of
from streammetrics.io.run import check_renames
from streammetrics.io.spec import ColumnSpec
from streammetrics.metrics import registry
from streammetrics.monitor.history.incidents import Incident
from streammetrics.monitor.time_windows import TimeWindow
from streammetrics.state import State
from streammetrics.undo import Undo
from streammetrics.watch.alarm_trainer import AlarmTrainer
from streammetrics.watch.examples import ExampleField
from streammetrics.watch.history import History
from streammetrics.watch.overflow import fold_new_groups
from streammetrics.watch.plan import WatchPlan
from streammetrics.watch.rows import EventRows
from streammetrics.watch.sample import VOTING_ROWS
from streammetrics.watch.step_files import estimates_folder


def _model_of(plan: WatchPlan, name: str) -> Counts[Kind]:
    """With no end of the input to wait for, only options can set the type of labels."""
    if plan.drops and name == "measured":
        return plan.drops._sink.model.counts
    return Counts(plan.models[name]._sink.kind)


def event_decoder(plan: WatchPlan, name: str, spec: ColumnSpec) -> Decoder:
    """Return the decoder of a track's events, which are text as the lines of a JSON file are."""
    return Decoder.of(spec, _model_of(plan, name), plan.fields.dialect, is_text=True)


class _LoggedDecisions:
    """The labels that were logged beside the scores. An estimate is of those decisions."""

    def __init__(self, plan: WatchPlan) -> None:
        kind, scores = (plan.models[name]._sink.kind for name in ("estimated", "scores"))
        assert isinstance(kind, EstimateKind)
        self._kind, self._missing = kind, plan.missing
        # This run may name the columns of a reference that only numbered them.
        is_named = len(scores.labels or ()) == len(kind.scales) > 1
        self._labels = list((scores if is_named else kind).labels or ())
        spec = plan.fields.column_spec(plan.models["measured"]._sink.kind).only(Role.PREDICTION)
        self._decoder = event_decoder(
            plan, "scores" if is_named else "estimated", ColumnSpec(spec.inputs)
        )

    def add_to(self, batch: Batch, rows: EventRows) -> Batch:
        (column,) = self._decoder.decode(rows.columns).columns
        found = column.winners()._replace(values=self._labels) if column.width else column.labels()
        if self._missing != "wrong" and found.absent is not None and found.absent.any():
            raise RowError(found.name, "a missing value", found.absent, SKIP_MISSING)
        return self._kind.with_decisions(batch, found, self._labels)


class Track:
    """A window and, if there is a folder for it, a history with its alarm."""

    def __init__(self, plan: WatchPlan, name: str, saved: State) -> None:
        blank = plan.window(name)
        self.kind = blank._sink.kind
        window = widen_policy(saved.get("window", blank), self.kind.missing)
        if (missing := window._sink.kind.missing) != self.kind.missing:
            raise ValueError(
                f"The checkpoint was counted with --missing {missing}. Pass that, or start again "
                "with another checkpoint and another --history."
            )
        if window.empty() != blank:
            saved, window = {}, blank  # estimates from another reference
        self.window: TimeWindow[BaseAccumulator] = window
        self.sink, self._groups = window._sink, plan.fields.groups()
        self.sink.clocked |= plan.fields.time is None and plan.rules is None
        spec = plan.fields.column_spec(self.kind)
        self._decoder = event_decoder(plan, name, spec)
        self._renamed, self._n_decoded = set[str](), 0  # in this run
        self._checked_with: tuple[int, int] | None = None
        self._side_decoders = {role: event_decoder(plan, name, spec.only(role)) for role in Role}
        self._label_type = _model_of(plan, name).label_type()
        has_decisions = name == "estimated" and "scores" in plan.models
        self._decisions = _LoggedDecisions(plan) if has_decisions else None
        field = plan.fields.examples if self.kind.having(Role.TRUTH) else None
        self._examples = None if field is None else ExampleField(field)
        self.history = self.trainer = None
        self.options = options_of(
            plan.fields.named_spec(self.kind), **plan.fields.dialect.recorded()
        )
        if plan.history is None:
            return
        folder = plan.history if name == "measured" else plan.history / name
        if name == "estimated":
            folder = estimates_folder(plan.history, plan.models[name])
        self.history = History(
            folder, plan.models[name], self.options, plan.calendar, saved.get("history")
        )
        if (metrics := _alarm_metrics(plan, name)) is not None:
            settings = plan.alarm_settings._replace(metrics=metrics)
            self.trainer = AlarmTrainer(self.history, settings, saved.get("sentry"))

    def sinks(self) -> list[Sink]:
        return [self.sink, self.history.sink] if self.history else [self.sink]

    def clear(self) -> None:
        """Take back all rows. The track was empty when its checkpoint began."""
        with self.sink.lock:
            is_clocked = self.sink.clocked
            self.sink.reset()
            self.sink.clocked = is_clocked
        if self.history:
            self.history.clear()

    def batch(self, rows: EventRows) -> Batch:
        batch = self._decoder.decode(rows.columns, seen := Evidence())._replace(times=rows.times)
        self._renamed |= seen.subjects(Topic.RENAMED)
        self._n_decoded += rows.size
        if self._examples:
            batch = batch.with_examples(self._examples.read(rows))
        if self._decisions:
            batch = self._decisions.add_to(batch, rows)
        for sink in self.sinks():
            batch = fold_new_groups(batch, sink.model.counts, self._groups)
        return rows.weigh(batch)

    def check_renames(self, enough: int) -> None:
        """After `enough` rows, warn of a misspelt `--relabel`, and again if new labels come."""
        if self._decoder.dialect.renames and self._n_decoded >= enough:
            with self.sink.lock:
                counts = self.sink.model.counts
                # Groups may keep coming, so they call for another look only when they have doubled.
                sizes = len(counts.labels), len(counts.groups).bit_length()
                if sizes != self._checked_with:
                    self._checked_with = sizes
                    check_renames(self._decoder, counts, self._renamed)

    def predictions(self, rows: EventRows) -> Column:
        return self._side_decoders[Role.PREDICTION].decode(rows.columns).columns[0]

    def predicted_classes(self, rows: EventRows) -> Coded:
        """Return each row's label or, for scores, the best column or the side of the threshold."""
        if not isinstance(kind := self.kind, ScoreKind):
            return self.kind.read(self.kind.inputs[1], self.predictions(rows))  # type: ignore[return-value]
        classes = np.full(rows.size, -1)

        def decide(some: EventRows, numbers: Array) -> None:
            values = (scores := self.predictions(some)).numbers()
            decided = scores.winners().codes if scores.width else kind.predicts(values)
            classes[numbers] = decided if scores.width else np.where(np.isnan(values), -1, decided)

        # Until the form of events is settled, scores of several widths may stand side by side.
        rows.try_all(decide, lambda *_: None)
        found = Coded.of_winners("y_score", classes)
        return found if (self.sink.model.counts.width or 1) > 1 else found._replace(value_type=bool)

    def census_batch(self, rows: EventRows) -> Batch:
        """Return predictions as rows of an audit with no truth. Scores give their class's place."""
        batch = self._side_decoders[Role.PREDICTION].decode(rows.columns)
        if isinstance(self.kind, ScoreKind):
            classes = self.predicted_classes(rows)._replace(name="y_pred", value_type=int)
        else:
            classes = self.kind.read(self.kind.inputs[1], batch.columns[0])  # type: ignore[assignment]
        batch = batch._replace(columns=(CodedColumn(classes), *batch.columns[1:]), times=rows.times)
        return batch.completed(AuditKind().names)

    def true_classes(self, rows: EventRows) -> Coded:
        return self._side_decoders[Role.TRUTH].decode(rows.columns).columns[0].labels()

    def lacks_answer(self, rows: EventRows) -> Array:
        """Return which rows have no predicted label, or none of the declared ones."""
        absent = self.predicted_classes(rows).absent
        return np.zeros(rows.size, bool) if absent is None else absent

    def label_types(self, rows: EventRows, role: Role) -> Counter[type]:
        """Count the labels of the first rows by whether they are text or numbers."""
        decoder, found = self._side_decoders[role], Counter[type]()

        def count(some: EventRows, _: Array) -> None:
            labels = decoder.decode(some.columns).columns[0].labels().tolist()
            found.update(str if isinstance(x, str) else int for x in labels if x is not None)

        if self._label_type is None:
            rows.take(np.arange(min(rows.size, VOTING_ROWS))).try_all(count, lambda *_: None)
        return found

    def validate(
        self, rows: EventRows, role: Role, is_settled: bool = True, likely: type | None = None
    ) -> None:
        """Refuse a half that would be refused with its partner, which it must not use up.

        Until the form of events `is_settled`, the rows so far rule out nothing, and labels need
        only be of the `likely` type, if there is one.
        """
        decoder = self._side_decoders[role]
        if not decoder.spec.inputs:
            return
        model = self.sink.model if is_settled else Recorder(self.kind)
        batch, label_type = decoder.decode(rows.columns), self._label_type or likely
        given = zip(decoder.spec.inputs, batch.columns, strict=False)
        parts = [_read_half(model, *x, label_type) for x in given if x[0].name != JUDGE]
        if role is Role.TRUTH and (absent := parts[0].absent) is not None and absent.any():
            # Even if the kind would skip it: the real truth may still come.
            raise RowError(parts[0].name, "a missing value", absent, SKIP_MISSING)
        screen(self.kind, parts if batch.weights is None else [*parts, read_weights(batch.weights)])
        with model.lock:
            group = fold_new_groups(batch, model.counts, self._groups, warns=False).group
            if group is not None and self.kind.slicing:
                keys_in(group)
            elif group is not None:
                model.counts.groups.validate(read_keys(group))

    def count(self, rows: EventRows, undo: Undo) -> Batch:
        self.sink.feed(batch := self.batch(rows), undo)
        if self.history:
            self.history.count(batch, undo)
        return batch

    def correct(self, old: EventRows, new: EventRows, undo: Undo) -> None:
        self.sink.correct(*(batches := (self.batch(old), self.batch(new))), undo)
        if self.history:
            self.history.correct(*batches, undo)

    def close_before(self, stop: int, at_once: bool = False) -> list[Incident]:
        """At a tick, close the steps before `stop`. The alarm is asked even if none is new."""
        if not self.history:
            return []
        start = self.history.closed
        self.history.closed = stop = stop if start is None else max(start, stop)
        return self.trainer.judge(start, stop, at_once) if self.trainer else []

    def state(self) -> State:
        parts = {"history": self.history, "sentry": self.trainer}
        return {"window": self.window} | {name: x.state() for name, x in parts.items() if x}


def _read_half(model: Recorder[Kind], of: Input, column: Column, label_type: type | None) -> Part:
    """Read one input, and refuse what the rows so far rule out."""
    kind, counts = model.kind, model.counts
    if of.values is Values.LABELS and not (label_type or counts.label_type()):
        return kind.read(of, kind.shape(counts, of, column))
    part, width = model.validate(of, column, label_type), counts.width
    if width and of.values is Values.SCORES and (column.width or 1) != width:
        if part.absent is None or not part.absent.all():
            remedy = f"Earlier events had {width}."
            is_given = np.ones(len(column), bool) if part.absent is None else ~part.absent
            raise RowError(of.name, f"{column.width or 1} values", is_given, remedy)
    elif width and isinstance(part, Coded) and len(counts.labels) >= max(width, 2):
        strays = counts.labels.lacks(part) & (True if part.absent is None else ~part.absent)
        if strays.any():
            label = show(part.take(np.flatnonzero(strays)[:1]).tolist()[0])
            remedy = f"The scores are for {show(counts.classes())}."
            raise RowError(of.name, f"the label {label}", strays, remedy)
    return part


def _alarm_metrics(plan: WatchPlan, name: str) -> list[str] | None:
    """Return the metrics of a track's alarm: [] for the usual ones, and None if it has no alarm."""

    def has(track: str, metric: str) -> bool:
        return registry.is_of(plan.models[track]._sink.kind.offers, registry.parse(metric))

    mine = [metric for metric in plan.alarm_settings.metrics if has(name, metric)]
    if name == "scores":  # only what labels cannot tell, so that one drop is one incident
        return [metric for metric in mine if not has("measured", metric)] or None
    return mine or None if plan.alarm_settings.metrics else []
