"""A report as HTML. The templates escape everything that they are given."""

import functools
from typing import Any

import jinja2

from streammetrics.arrays import Columns
from streammetrics.report import breakdowns, charts, classes, findings, grids, tables, text, wording
from streammetrics.report.summary import Summary

_NOTEBOOK_ROWS = 30
_PAIRS = 10


@functools.cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("streammetrics.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: grids.visible(value) if type(value) is str else value,
    )


def filled(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(context)


def _trends(summary: Summary, timeline: Columns) -> list[charts.Chart]:
    """The positive class has a chart to itself, since figures of all rows can hide it."""
    of_all = [wording.accuracy_name(summary), "macro F1", "ROC AUC", "macro ROC AUC"]
    drawn = {"All rows": of_all}
    if "caught" in timeline:
        name = "Entities" if summary.classes.positive is None else "The positive class"
        drawn = {name: [wording.lead_name(summary, n) for n in ("recall", "precision")]} | drawn
    found = (
        charts.of_timeline(title, timeline, headings, summary.zone)
        for title, headings in drawn.items()
    )
    return [chart for chart in found if chart]


def _sections(summary: Summary) -> dict[str, Any]:
    """What the page has beyond the notebook's view. A section that does not apply is left out."""
    given, found = summary.tables, dict[str, Any]()
    if summary.confusion is not None:
        found["heat"] = classes.heat(summary)
        if "most_confused" in given or len(summary.classes.labels) > 2:
            pairs = given.get("most_confused") or summary.most_confused(_PAIRS)
            found["pairs"] = tables.table(pairs, summary.digits)
    if summary.scores.thresholds is not None:
        found["thresholds"] = breakdowns.thresholds(summary, summary.scores.thresholds)
    found["curves"] = {kind: charts.of_curves(summary, kind) for kind in summary.scores.curves}
    if summary.scores.calibration is not None:
        bins = {"mean probability": summary.scores.calibration["predicted"]}
        bins |= {
            "came true": summary.scores.calibration["observed"],
            "count": summary.scores.calibration["count"],
        }
        found["bins"] = tables.table(bins, summary.digits, headings={"count": "cases"})
    if summary.groups:
        found["groups"] = breakdowns.groups(summary)
        found["groups_caveat"] = breakdowns.caveat(
            summary, summary.groups.details, summary.rows.clustered
        )
    if summary.timeline and len(given["timeline"]["start"]):
        timeline = breakdowns.named(summary, given["timeline"], summary.timeline.details)
        found["trends"] = _trends(summary, timeline)
        found["timeline"] = breakdowns.timeline(summary, timeline)
        found["timeline_caveat"] = breakdowns.caveat(summary, summary.timeline.details)
    of_slices = breakdowns.weak_slices, breakdowns.gaps, breakdowns.slices
    return found | {
        table.__name__: table(summary) for table in of_slices if table.__name__ in given
    }


def render(summary: Summary, template: str) -> str:
    is_page = template == "page.html"
    # The page says these in its own words.
    said = ("In brackets", "A score of") if is_page else ("In brackets",)
    context: dict[str, Any] = {
        "summary": summary,
        "facts": wording.facts(summary),
        "words": wording.class_words(summary),
        "notes": [note for note in text.notes(summary) if not note.startswith(said)],
    }
    if summary.n_samples:
        context |= {
            "headline": classes.headline(summary),
            "classes": classes.by_class(summary, tables.MAX_ROWS if is_page else _NOTEBOOK_ROWS),
            "averages": classes.averages(summary),
        }
    if summary.annotations.verdict:
        context["checks"] = breakdowns.checks(summary.annotations.verdict)
    if summary.n_samples and is_page:
        context |= {"findings": findings.of(summary), **_sections(summary)}
    return filled(template, **context)
