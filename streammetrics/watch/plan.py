"""What a run of `watch` is to do."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.combining.policies import with_policy
from streammetrics.core.kind import Feature, Kind, Role, Values
from streammetrics.core.where import Where
from streammetrics.errors import show
from streammetrics.io.dialect import Dialect
from streammetrics.io.spec import ColumnSpec
from streammetrics.monitor.alarm import DropAlarm
from streammetrics.monitor.calendars import Calendar
from streammetrics.monitor.time_windows import TimeWindow
from streammetrics.state import State
from streammetrics.watch.health.settings import HealthSettings
from streammetrics.watch.join.pairing import JoinRules
from streammetrics.watch.options import IfRewritten


class Fields(NamedTuple):
    """Where events hold what."""

    true: str
    pred: str | None
    score: list[str]
    weight: str | None = None
    count: str | None = None  # type: ignore[assignment]
    group: list[str] | str | None = None
    where: Where = ()
    id: str | None = None
    time: str | None = None
    time_format: str | None = None
    has_truth_apart: bool = False
    against: tuple[str, ...] = ()  # a challenger's answers in the champion's events
    challenger_where: Where = ()  # or what marks the challenger's own events
    truth_id: str | None = None  # if the truths call their IDs otherwise
    dialect: Dialect = Dialect()
    cluster: str | None = None  # of the rows that a challenger is compared on
    judge: str | None = None  # an audit's second opinion
    examples: str | None = None

    def answers(self) -> list[str]:
        return [name for name in (self.pred, *self.score) if name is not None]

    def groups(self) -> list[str]:
        return [self.group] if isinstance(self.group, str) else [*(self.group or ())]

    def of_predictions(self) -> list[str]:
        """The fields that a prediction is counted by, its groups first."""
        others = [x for x in (self.weight, self.count, self.judge, self.examples) if x is not None]
        return list(dict.fromkeys([*self.groups(), *self.answers(), *others]))

    def of_challenger(self) -> list[str]:
        """The fields that only the comparison with a challenger reads."""
        return [*self.against, *([] if self.cluster is None else [self.cluster])]

    @property
    def truth_key(self) -> str:
        """The name of the truth's column. Another source may call it as predictions are called."""
        is_taken = self.has_truth_apart and self.true in (*self.of_predictions(), *self.against)
        return f"{self.true} of the truth" if is_taken else self.true

    def column_spec(self, kind: Kind) -> ColumnSpec:
        answers = self.score if kind.takes(Values.SCORES) else self.answers()[:1]
        true = [self.truth_key] * len(kind.having(Role.TRUTH))
        extras = self.weight, self.group, self.count
        return ColumnSpec.of(kind, true, answers, *extras, judge=self.judge)

    def named_spec(self, kind: Kind) -> ColumnSpec:
        """The same under the user's own names and with --where, as states record it."""
        return (
            self._replace(has_truth_apart=False)
            .column_spec(kind)
            ._replace(where=self.where, examples=self.examples)
        )

    def flag_of(self, name: str) -> str:
        """For messages, the flag that names a field which events need."""
        flags = {self.truth_key: "--true", self.pred: "--pred", self.weight: "--weight"}
        flags |= {self.count: "--count", self.time: "--time", self.id: "--id"}
        return flags.get(name, "--score")

    def by_argument(self) -> dict[str, str]:
        """For messages, the fields behind each argument of `update`."""
        names: dict[str, Sequence[str | None]] = {
            "y_true": [self.true],
            "y_pred": [self.pred],
            "y_score": self.score,
            "judge": [self.judge],
            "sample_weight": [self.weight],
            "count": [self.count],
            "group": self.groups(),
            "time": [self.time],
        }
        return {argument: ", ".join(map(show, fields)) for argument, fields in names.items()}


class AlarmSettings(NamedTuple):
    """The settings of the alarm that learns from the history."""

    metrics: list[str]
    min_drop: float
    false_alarm_every: float
    until: float | None  # the end of what it learns from
    prices: str = ""  # of a cost that it follows, which it must learn again if they change


class WatchPlan(NamedTuple):
    """`models` has an empty accumulator by track: "measured", perhaps "scores" and "estimated"."""

    fields: Fields
    models: dict[str, BaseAccumulator]
    span: float
    max_ahead: float
    calendar: Calendar  # of the history, and of the share of predictions that have their truth
    rules: JoinRules | None = None
    drops: DropAlarm | None = None
    history: Path | None = None
    alarm_settings: AlarmSettings = AlarmSettings([], 0.01, 0, None)
    judge_after: float | None = None
    health: HealthSettings = HealthSettings()
    has_table: bool = False  # whether predictions come from a table
    has_truth_table: bool = False
    if_rewritten: IfRewritten | None = None

    @property
    def has_challenger(self) -> bool:
        return bool(self.fields.against or self.fields.challenger_where)

    def with_tables(self, of_predictions: bool, of_truths: bool) -> "WatchPlan":
        rules = self.rules and self.rules._replace(may_rewrite=of_predictions)
        of_truths = of_truths if self.fields.has_truth_apart else of_predictions
        return self._replace(rules=rules, has_table=of_predictions, has_truth_table=of_truths)

    @property
    def missing(self) -> str:
        """What a missing value does to its event: "wrong", "skip" or "raise"."""
        return str(self.models["measured"]._sink.kind.missing)

    @property
    def is_audit(self) -> bool:
        return Feature.AUDIT in self.models["measured"]._sink.kind.offers

    def window(self, name: str) -> TimeWindow[BaseAccumulator]:
        return TimeWindow(self.models[name], self.span, self.span / 60, max_ahead=self.max_ahead)

    def job(self) -> State:
        """What must stay as it is, for the counts to go on."""
        fields, kind = self.fields, self.models["measured"]._sink.kind
        stored = fields.named_spec(kind).stored() | {
            "id": fields.id,
            "time": fields.time,
            "time_format": fields.time_format,
            "scores": fields.score if "scores" in self.models else None,
        }
        # Whether the counts can go on under another policy for missing values, their track knows.
        window = with_policy(self.window("measured"), "raise")
        job: State = {"fields": stored | fields.dialect.stored(), "window": window}
        if "scores" in self.models:
            job["scores"] = self.models["scores"]
        return job
