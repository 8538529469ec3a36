"""The incidents that an alarm would have opened, as text, as JSON and as a page."""

import datetime
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, Self

import numpy as np

from streammetrics.arrays import Array, Columns, Label, objects
from streammetrics.report import formats, grids, wording
from streammetrics.report.document import (
    Block,
    Chart,
    DataTable,
    Document,
    Fact,
    Facts,
    Finding,
    Findings,
    Heading,
    Paragraph,
    TextBlock,
    Tree,
    note,
)
from streammetrics.report.explanation import blocks as explanations
from streammetrics.report.explanation.words import remarks
from streammetrics.report.page import charts, tables
from streammetrics.report.writers.json import with_nulls
from streammetrics.state import State
from streammetrics.stats.attribution.result import Attribution

_DIGITS = 3
_TIME_FORMAT = "%Y-%m-%d %H:%M"
COMPARED = (
    "These figures compare the steps in which an incident opened or worsened with normal steps at "
    "the same times of day."
)


class Reasons(NamedTuple):
    """The explanation of an incident as it was told, in words and as JSON."""

    findings: Sequence[Finding]
    tree: Tree

    @classmethod
    def of(cls, why: Attribution, *notes: str) -> Self:
        found = [*explanations.findings(why), *(Finding("", x) for x in (*remarks(why), *notes))]
        return cls(found, with_nulls(explanations.tree(why) | {"text": " ".join(map(str, found))}))

    def stored(self) -> State:
        findings = [[x.lead, x.rest, x.is_warning, [*x.examples]] for x in self.findings]
        return {"findings": findings, "tree": self.tree}

    @classmethod
    def restore(cls, stored: State) -> Self:
        findings = [
            Finding(lead, rest, is_warning=is_warning, examples=examples)
            for lead, rest, is_warning, examples in stored["findings"]
        ]
        return cls(findings, stored["tree"])


def incident_columns(incidents: list[Tree]) -> Columns:
    def column(name: str, spec: str = "") -> Array:
        return objects(format(row[name], spec) for row in incidents)

    return {
        "time (UTC)": column("time", _TIME_FORMAT),
        "state": column("state"),
        "metric": objects(["estimated " * x["is_estimate"] + x["metric"] for x in incidents]),
        "group": objects(
            "(all rows)" if x["group"] is None else str(x["group"]) for x in incidents
        ),
        "expected": np.array([x["expected"] for x in incidents], float),
        "value": np.array([x["value"] for x in incidents], float),
        "since": column("since_time", _TIME_FORMAT),
    }


def with_iso_times(fields: Tree) -> Tree:
    """Return the fields of an incident or an alert, with its times as ISO 8601 text."""
    return {
        name: value.isoformat() if isinstance(value, datetime.datetime) else value
        for name, value in fields.items()
    }


def title(metric: str, group: Label | None) -> str:
    where = "of all rows" if group is None else f"in {wording.quoted(group)}"
    return f"{wording.capital(wording.heading(metric))} {where}"


class TimeSeries(NamedTuple):
    """One metric of one group over time, beside what history expects of it."""

    metric: str
    group: Label | None
    columns: Columns
    periods: Array  # the start and the end of each incident that the chart shows


class Backtest(NamedTuple):
    """What an alarm found, and its views for `formats.write`. Times are UTC."""

    incidents: list[Tree]  # the fields of each `Incident`
    reasons: list[Reasons | None]  # of each of those
    edges: Array  # the start of the history, its end, and the end of the rows
    metrics: list[str]
    n_groups: int
    periods: Array  # each incident's start and end
    read_series: Callable[[], list[TimeSeries]]  # Only the page needs them.
    about: Mapping[str, str] = MappingProxyType({})

    def _conclusion(self) -> str:
        learned, judged = (
            wording.counted(days, "day") for days in np.diff(self.edges) / np.timedelta64(1, "D")
        )
        groups = f" and in {wording.counted(self.n_groups, 'group')}" if self.n_groups else ""
        return (
            f"{wording.counted(len(self.periods), 'incident')} in {judged}, after {learned} of "
            f"history. The alarm follows {wording.counted(len(self.metrics), 'metric')} in all "
            f"rows{groups}."
        )

    def outline(self) -> Document:
        head, *rows = grids.grid_of(incident_columns(self.incidents), _DIGITS)
        table = [DataTable(head, rows)] * bool(rows)
        return Document([Paragraph(self._conclusion()), *table, *self._explanations()])

    def _explanations(self) -> Iterator[TextBlock]:
        for x, reasons in zip(self.incidents, self.reasons, strict=True):
            if reasons is not None:
                name = title(x["metric"], x["group"])
                yield Heading(f"{name}, {x['state']} at {x['time']:{_TIME_FORMAT}}", 3)
                yield Findings(reasons.findings)

    def tree(self) -> Tree:
        edges = (f"{time}+00:00" for time in self.edges.astype("M8[s]"))
        incidents = [
            with_iso_times(incident) | {"explanation": reasons and reasons.tree}
            for incident, reasons in zip(self.incidents, self.reasons, strict=True)
        ]
        found = dict(zip(("start", "reference_until", "end"), edges, strict=True))
        return found | {"metrics": self.metrics, "n_groups": self.n_groups, "incidents": incidents}

    def page(self) -> Document:
        about = {**self.about, "Metrics": ", ".join(map(wording.heading, self.metrics))}
        blocks: list[Block] = [
            Heading("What the alarm would have said", 1),
            Facts([Fact(*fact) for fact in about.items()]),
            Paragraph(self._conclusion()),
            Heading("Over time"),
            note(
                "The alarm learned what to expect from the history. An incident is shaded from "
                "when its drop began until it was resolved. The first chart shows all incidents, "
                "and the others their own.",
                hint=charts.HINT,
            ),
            *filter(None, map(self._chart, self.read_series())),
        ]
        if self.incidents:
            table = tables.tabulate(incident_columns(self.incidents), _DIGITS)
            blocks += [
                Heading("Incidents"),
                note(
                    "One drop is one incident, named after the metric and group that explain it "
                    "best. Several can be open. For fewer of them, raise --min-drop or "
                    "--false-alarm-every."
                ),
                table._replace(anchor="incidents", things="changes"),
            ]
        if any(self.reasons):
            blocks += [Heading("Why they fell"), note(COMPARED), *self._explanations()]
        return Document(blocks, title=f"Backtest: {about['Source']}")

    def _chart(self, series: TimeSeries) -> Chart | None:
        chart = charts.of_timeline(
            title(series.metric, series.group), series.columns, ["measured", "expected"]
        )
        periods = {"history": self.edges[None, :2], "incident": series.periods}
        return chart and charts.shaded(chart, series.columns["start"], periods)

    def to_text(self) -> str:
        return formats.write("text", self)

    def to_json(self) -> str:
        return formats.write("json", self)

    def to_html(self, about: dict[str, str]) -> str:
        return formats.write("html", self._replace(about=about))
