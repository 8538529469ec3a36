"""Mistakes with their examples, as blocks and as data."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from streammetrics.arrays import Label
from streammetrics.report.document import Block, Finding, Findings, Heading, Tree, abbreviate, note
from streammetrics.report.verdict import Verdict

ANCHOR = "examples"
_LISTED = 10  # mistakes, unless more are asked for
_LISTED_BESIDE_GATE = 3  # so that the figures and the verdict fit on one screen


class SampledMistake(NamedTuple):
    """One kind of mistake, how often it was made, and some of its rows."""

    true: Label | None  # None for an extra label or entity
    predicted: Label | None  # None for a missed one, or for no answer
    count: float  # type: ignore[assignment]
    examples: list[str]


def as_tree(mistakes: Sequence[SampledMistake]) -> list[Tree]:
    return [mistake._asdict() for mistake in mistakes]


def blocks(
    title: str,
    mistakes: Sequence[SampledMistake],
    verdict: Verdict | None,
    n_asked: int | None = None,
    *,
    name: Callable[[Label], str] = str,
    has_sets: bool = False,
    anchor: str = "",
) -> list[Block]:
    """List the most common mistakes. With an `anchor`, the list is a section of a page."""

    def finding(mistake: SampledMistake) -> Finding:
        true, pred = (x if x is None else f"“{abbreviate(name(x))}”" for x in mistake[:2])
        outcome = "missed" if has_sets else "left unanswered"
        lead = f"{true} {outcome}" if pred is None else f"{true} taken for {pred}"
        lead = f"{pred} wrongly predicted" if true is None else lead
        amount = f"{mistake.count:,.0f}" if mistake.count % 1 == 0 else f"{mistake.count:,.2f}"
        size = f"{amount} time{'s' * (mistake.count != 1)}"
        size = f"a weight of {amount}" if isinstance(mistake.count, float) else size
        return Finding(f"{lead}:", f"{size}.", examples=mistake.examples)

    if not mistakes:
        return []
    is_brief = verdict is not None and verdict.is_gate and not anchor
    n_listed = n_asked or (_LISTED_BESIDE_GATE if is_brief else _LISTED)
    found: list[Block] = [Heading(title, 2 if anchor else 3, anchor)]
    if anchor:
        cut = f"These are the {n_listed:,} most common of {len(mistakes):,} kinds of mistake."
        sample = "The examples are a uniform sample, and not the worst cases."
        found.append(note(cut * (len(mistakes) > n_listed), sample))
    return [*found, Findings(list(map(finding, mistakes[:n_listed])))]
