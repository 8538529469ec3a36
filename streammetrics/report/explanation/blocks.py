"""The blocks and the JSON of an explanation, which every output shares."""

import math

from streammetrics.report.document import Block, Cell, DataTable, Finding, Findings, Heading, Tree
from streammetrics.report.document import note as as_note
from streammetrics.report.explanation import data, words
from streammetrics.stats.attribution.result import Attribution
from streammetrics.stats.intervals import Interval

CAUSES_SHOWN = 3


def findings(why: Attribution, old_name: str = "") -> list[Finding]:
    """Return the headline, and then what lies behind it. `old_name` names the old side."""
    causes = [words.confusion(why, cause, old_name) for cause in why.causes[:CAUSES_SHOWN]]
    if n_more := len(why.causes) - len(causes):
        causes.append(Finding("", f"Other confusions that rose: {n_more:,}."))
    return [words.headline(why), *words.shifts(why), *words.declines(why, old_name), *causes]


def sentences(why: Attribution) -> str:
    """Return all of it as one paragraph of plain text, which is not yet escaped."""
    return " ".join([*map(str, findings(why)), *words.remarks(why)])


def culprit(why: Attribution, old_name: str = "") -> Finding:
    """Return the one finding to read first: where the model got worse, if it did."""
    if abs(why.model.estimate) < abs(why.group_mix.estimate + why.class_mix.estimate):
        return words.headline(why)
    causes = [words.confusion(why, cause, old_name) for cause in why.causes[:1]]
    first = (*words.declines(why, old_name), *causes, words.headline(why))[0]
    for cause in why.causes[:1]:  # the class alone would not say where
        if cause.where and why.worse_class and why.worse_class.label == cause.true:
            return first._replace(rest=f"{first.rest} Above all, it is {words.outcome(cause)}.")
    return first


def summary(why: Attribution) -> str:
    """Return the headline and the culprit, for one line of a log."""
    said = dict.fromkeys(map(str, (words.headline(why), culprit(why), words.blind_spot(why))))
    return " ".join(filter(None, said))


def parts_table(why: Attribution) -> DataTable:
    places = max(words.digits(why), 4)

    def row(name: str, found: Interval[float]) -> list[Cell]:
        figures = (Cell("" if math.isnan(x) else f"{x:+.{places}f}") for x in found)
        return [Cell(name, is_text=True), *figures]

    rows = [row("mix of groups", why.group_mix)] * bool(why.columns or why.group_mix.estimate)
    rows += [row("mix of classes", why.class_mix), row("model", why.model)]
    return DataTable(["part", "effect", "low", "high"], [*rows, row("whole change", why.change)])


def blocks(
    why: Attribution, old_name: str = "", anchor: str = "", level: int = 2, said: str = ""
) -> list[Block]:
    """Return a heading, the findings and the table of parts. With `level` 0 there is no heading.

    `said` is a finding that the page has already. The headline and the causes stay even so.
    """
    change = why.change.estimate
    title = f"Why {words.metric_name(why)} {'rose' if change > 0 else 'fell' if change else 'held'}"
    found: list[Block] = [Heading(title, 2 if level == 2 else 3, anchor)] if level else []
    headline, *others = findings(why, old_name)
    others = [x for x in others if x.mistake or not said.startswith(str(x))]
    found.append(Findings([headline, *others]))
    if why.group_mix.estimate or why.class_mix.estimate:  # or the table says nothing new
        found.append(parts_table(why))
    if remarks := list(words.remarks(why)):
        found.append(as_note(*remarks))
    return found


def tree(why: Attribution) -> Tree:
    """Return the JSON form. Its numbers may be NaN, which the writers turn into null."""
    return {"text": sentences(why)} | data.as_tree(why)
