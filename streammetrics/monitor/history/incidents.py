"""An incident as users see it, and as it is stored."""

import datetime
from collections.abc import Iterable
from typing import Any, NamedTuple

from streammetrics.arrays import Array, Label
from streammetrics.core.slicing import described
from streammetrics.inputs import times
from streammetrics.monitor.docstrings import documented
from streammetrics.public import public
from streammetrics.report.backtest import Reasons
from streammetrics.report.document import abbreviate

Group = Label | dict[str, Label | None]  # a group's key, or a slice's values by column

OPENED, WORSENED, RESOLVED = "opened", "worsened", "resolved"
_TIME_FORMAT = "%Y-%m-%d %H:%M %Z"


@documented
@public
class Incident(NamedTuple):
    """A change in the state of a drop, as `HistoryAlarm` reports it.

    This is a named tuple, and `str` gives it as a sentence. Several incidents can be open. All
    changes of one incident have the same `metric`, `group` and `since_time`.

    Attributes
    ----------
    state : {"opened", "worsened", "resolved"}
        What has changed.
    metric : str
        The name of the metric that explains the drop best, such as "recall:spam".
    group : int, str, dict or None
        The group that explains the drop best, or None for all rows. A slice is a dict of its
        values by column.
    expected : float
        The value that history expects of that metric.
    value : float
        The metric's value over the latest steps.
    since_time : datetime
        About when the drop began, in UTC.
    time : datetime
        The end of the step that showed this change, in UTC.
    is_estimate : bool
        Whether the metric is estimated from scores, without the truth.

    Examples
    --------
    {history_alarm}
    >>> _ = alarm.update([1, 1], [1, 0], count=[500, 500], time="2024-01-29")
    >>> incident = alarm.update_one(1, 1, time="2024-01-30")[0]
    >>> incident.state, incident.metric, round(incident.expected, 2), incident.value
    ('opened', 'accuracy', 0.9, 0.5)
    """

    state: str
    metric: str
    group: Any  # as the user gave it
    expected: float
    value: float
    since_time: datetime.datetime
    time: datetime.datetime
    is_estimate: bool = False

    def __str__(self) -> str:
        return f"{self.state} at {self.time:{_TIME_FORMAT}}: {finding(self)}"


class ExplainedIncident(Incident):
    """An incident of `watch` with its reasons. Those are no field, so `_replace` drops them."""

    reasons: Reasons


def with_reasons(incident: Incident, reasons: Reasons | None) -> Incident:
    if reasons is None:
        return incident
    explained = ExplainedIncident(*incident)
    explained.reasons = reasons
    return explained


def reasons_of(notice: object) -> Reasons | None:
    return notice.reasons if isinstance(notice, ExplainedIncident) else None


class IncidentRecord(NamedTuple):
    """An `Incident` as it is stored, with panes for times, and losses for metrics."""

    state: str
    group: Label | None  # the key of a group or a slice, or None for all rows
    metric: str
    expected: float
    value: float
    since: int  # the first pane of the drop
    pane: int  # the pane that was judged
    level_since: int  # the first pane at the drop's present level
    n_panes: int  # how many panes `expected` and `value` cover

    @property
    def signal(self) -> tuple[Label | None, str]:
        return self.group, self.metric


def finding(incident: Incident) -> str:
    """Say what is wrong, and since when."""
    signal = "estimated " * incident.is_estimate + abbreviate(incident.metric)
    if incident.group is not None:
        signal += f" in {abbreviate(str(group_name(incident.group)))}"
    return (
        f"{signal} is {incident.value:.3f}, where {incident.expected:.3f} is expected; "
        f"began near {incident.since_time:{_TIME_FORMAT}}"
    )


def periods(incidents: Iterable[Incident], end: float) -> Array:
    """Return when each incident of one alarm began and ended, in the order of their openings.

    The periods may overlap. That of an open incident lasts until `end`.
    """
    bounds: list[list[float]] = []
    unresolved: dict[int, Incident] = {}
    for incident in incidents:
        if incident.state == OPENED:
            unresolved[len(bounds)] = incident
            bounds.append([incident.since_time.timestamp(), end])
        elif incident.state == RESOLVED:
            # Its opening may be too old to be kept. In format version 1 it may name another signal.
            alike = [
                place for place, x in unresolved.items() if x.since_time == incident.since_time
            ]
            signal = incident.metric, incident.group
            same = [x for x in alike if (unresolved[x].metric, unresolved[x].group) == signal]
            for place in (same or alike)[:1]:
                bounds[place][1] = incident.time.timestamp()
                del unresolved[place]
    return times.as_datetime64(bounds).reshape(-1, 2)


def group_name(group: Group | None) -> Label | None:
    """Return a slice in words, and any other group as it is."""
    return described(group) if isinstance(group, dict) else group
