"""The incidents that an alarm would have opened, as text, as JSON and as a page."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from streammetrics.arrays import Array, Columns, objects
from streammetrics.report import charts, grids, page, tables, wording

_DIGITS = 3


def incident_columns(incidents: list[dict[str, Any]]) -> Columns:
    def column(name: str, spelled: Callable[[Any], Any] = str) -> Array:
        return objects([spelled(row[name]) for row in incidents])

    return {
        "time (UTC)": column("time", lambda x: f"{x:%Y-%m-%d %H:%M}"),
        "state": column("state"),
        "metric": objects(["estimated " * x["is_estimate"] + x["metric"] for x in incidents]),
        "group": column("group", lambda x: "(all rows)" if x is None else str(x)),
        "expected": column("expected", float).astype(float),
        "value": column("value", float).astype(float),
        "since": column("since_time", lambda x: f"{x:%Y-%m-%d %H:%M}"),
    }


def title(metric: str, group: Any) -> str:
    where = "of all rows" if group is None else f"in {wording.quoted(group)}"
    return f"{wording.capital(wording.heading(metric))} {where}"


class TimeSeries(NamedTuple):
    """One metric of one group over time, beside what history expects of it."""

    metric: str
    group: Any
    columns: Columns


class Backtest(NamedTuple):
    """Times are UTC."""

    incidents: list[dict[str, Any]]  # the fields of each `Incident`
    edges: Array  # the start of the history, its end, and the end of the rows
    metrics: list[str]
    n_groups: int
    periods: Array  # each incident's start and end
    courses: Callable[[], list[TimeSeries]]

    def _verdict(self) -> str:
        learned, judged = (
            wording.counted(days, "day") for days in np.diff(self.edges) / np.timedelta64(1, "D")
        )
        groups = f" and in {wording.counted(self.n_groups, 'group')}" if self.n_groups else ""
        return (
            f"{wording.counted(len(self.periods), 'incident')} in {judged}, after {learned} of "
            f"history. The alarm follows {wording.counted(len(self.metrics), 'metric')} in all "
            f"rows{groups}."
        )

    def to_text(self) -> str:
        table = grids.as_text(grids.grid_of(incident_columns(self.incidents), _DIGITS))
        return self._verdict() + f"\n\n{table}" * bool(self.incidents)

    def to_json(self) -> str:
        edges = (f"{time}+00:00" for time in self.edges.astype("M8[s]"))
        found = dict(zip(("start", "reference_until", "end"), edges, strict=True))
        more = {"metrics": self.metrics, "n_groups": self.n_groups, "incidents": self.incidents}
        return json.dumps(found | more, indent=2, default=lambda time: time.isoformat())

    def _chart(self, course: TimeSeries) -> charts.Chart | None:
        chart = charts.of_timeline(
            title(course.metric, course.group), course.columns, ["measured", "expected"]
        )
        periods = {"history": self.edges[None, :2], "incident": self.periods}
        return chart and charts.shaded(chart, course.columns["start"], periods)

    def to_html(self, about: dict[str, str]) -> str:
        return page.filled(
            "backtest.html",
            about=about | {"Metrics": ", ".join(map(wording.heading, self.metrics))},
            verdict=self._verdict(),
            incidents=tables.table(incident_columns(self.incidents), _DIGITS),
            trends=[chart for chart in map(self._chart, self.courses()) if chart],
        )
