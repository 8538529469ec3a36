"""One way to count the events: by their labels, by their scores, or as estimates."""

from typing import Any

from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind, Role
from streammetrics.core.rows import screen
from streammetrics.core.sink import Sink
from streammetrics.core.slicing import keys_in
from streammetrics.inputs.amounts import read_weights
from streammetrics.inputs.batch import Batch, read_keys
from streammetrics.inputs.labels import Coded
from streammetrics.io.decoding import Decoder
from streammetrics.io.dialect import Dialect
from streammetrics.io.origins import options_of
from streammetrics.io.spec import ColumnSpec
from streammetrics.metrics import registry
from streammetrics.monitor.history.incidents import Incident
from streammetrics.monitor.time_windows import TimeWindow
from streammetrics.state import State
from streammetrics.undo import Undo
from streammetrics.watch.alarm_trainer import AlarmTrainer
from streammetrics.watch.history import History, estimates_folder
from streammetrics.watch.plan import WatchPlan
from streammetrics.watch.rows import EventRows


def _model_of(plan: WatchPlan, name: str) -> Counts[Kind]:
    """With no end of the input to wait for, only options can set the type of labels."""
    if plan.drops and name == "measured":
        return plan.drops._sink.model.counts
    return Counts(plan.models[name]._sink.kind)


def event_decoder(plan: WatchPlan, name: str, spec: ColumnSpec) -> Decoder:
    """Return the decoder of a track's events, which are text as the lines of a JSON file are."""
    return Decoder.of(spec, _model_of(plan, name), Dialect(), is_text=True)


class Track:
    """A window and, if there is a folder for it, a history with its alarm."""

    def __init__(self, plan: WatchPlan, name: str, saved: State) -> None:
        blank = plan.window(name)
        if "window" in saved and saved["window"].empty() != blank:
            saved = {}  # estimates from another reference
        self.window: TimeWindow[Any] = saved.get("window", blank)
        self.sink, self.kind = self.window._sink, blank._sink.kind
        self.sink.clocked |= plan.fields.time is None and plan.rules is None
        spec = plan.fields.column_spec(self.kind)
        self._decoder = event_decoder(plan, name, spec)
        self._side_decoders = {role: event_decoder(plan, name, spec.only(role)) for role in Role}
        self._label_type = _model_of(plan, name).label_type()
        self.history = self.trainer = None
        if plan.history is None:
            return
        folder = plan.history if name == "measured" else plan.history / name
        if name == "estimated":
            folder = estimates_folder(plan.history, plan.models[name])
        options = options_of(spec, ignore_case=False)
        self.history = History(
            folder, plan.models[name], options, plan.calendar, saved.get("history")
        )
        if (metrics := _alarm_metrics(plan, name)) is not None:
            settings = plan.alarm_settings._replace(metrics=metrics)
            self.trainer = AlarmTrainer(self.history, settings, saved.get("sentry"))

    def sinks(self) -> list[Sink]:
        return [self.sink, self.history.sink] if self.history else [self.sink]

    def batch(self, rows: EventRows) -> Batch:
        return self._decoder.decode(rows.columns)._replace(times=rows.times)

    def answers(self, rows: EventRows) -> Coded:
        return self._side_decoders[Role.PREDICTION].decode(rows.columns).columns[0].labels()

    def validate(self, rows: EventRows, role: Role) -> None:
        """Refuse a half that would be refused with its partner, which it must not use up."""
        decoder, model = self._side_decoders[role], self.sink.model
        if not decoder.spec.inputs:
            return
        batch = decoder.decode(rows.columns)
        given = zip(decoder.spec.inputs, batch.columns, strict=True)
        parts = [model.validate(of, source, self._label_type) for of, source in given]
        screen(self.kind, parts if batch.weights is None else [*parts, read_weights(batch.weights)])
        if batch.group is not None and self.kind.slicing:
            keys_in(batch.group)
        elif batch.group is not None:
            with model.lock:
                model.counts.groups.validate(read_keys(batch.group))
        if self._label_type is None and isinstance(first := parts[0], Coded):
            self._label_type = type(first.take(slice(1)).tolist()[0])

    def count(self, rows: EventRows, undo: Undo) -> Batch:
        self.sink.feed(batch := self.batch(rows), undo)
        if self.history:
            self.history.count(batch, undo)
        return batch

    def correct(self, old: EventRows, new: EventRows, undo: Undo) -> None:
        self.sink.correct(*(batches := (self.batch(old), self.batch(new))), undo)
        if self.history:
            self.history.correct(*batches, undo)

    def close_before(self, stop: int) -> list[Incident]:
        if not self.history or (self.history.closed is not None and stop <= self.history.closed):
            return []
        start, self.history.closed = self.history.closed, stop
        return self.trainer.judge(start, stop) if self.trainer else []

    def state(self) -> State:
        parts = {"history": self.history, "sentry": self.trainer}
        return {"window": self.window} | {name: x.state() for name, x in parts.items() if x}


def _alarm_metrics(plan: WatchPlan, name: str) -> list[str] | None:
    """Return the metrics of a track's alarm: [] for the usual ones, and None if it has no alarm."""

    def has(track: str, metric: str) -> bool:
        return registry.is_of(plan.models[track]._sink.kind.offers, registry.parse(metric))

    mine = [metric for metric in plan.alarm_settings.metrics if has(name, metric)]
    if name == "scores":  # only what labels cannot tell, so that one drop is one incident
        return [metric for metric in mine if not has("measured", metric)] or None
    return mine or None if plan.alarm_settings.metrics else []
