"""The report on two models that saw the same rows."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streammetrics import docstrings
from streammetrics.arrays import Columns, take_rows
from streammetrics.report import examples, formats, grids, outline, stored
from streammetrics.report.document import Block, Document, Heading, Paragraph, Tree
from streammetrics.report.explanation import blocks as explanations
from streammetrics.report.summary import records
from streammetrics.report.verdict import Verdict
from streammetrics.report.writers import html
from streammetrics.state import State
from streammetrics.stats.attribution.result import Attribution
from streammetrics.stats.intervals import Interval, leaves_out_zero

_CLASSES_SHOWN = 10

documented = docstrings.documented.extended(
    comparison="""
>>> from streammetrics import PairedAccumulator
>>> true, old, new = [1, 1, 0, 0], [1, 0, 1, 0], [1, 1, 0, 1]
>>> comparison = PairedAccumulator().update(true, old, new, count=[80, 10, 8, 2]).report()
"""
)


class ComparisonSummary(NamedTuple):
    """The figures of model b beside those of model a, and their views for `formats.write`."""

    n_samples: int
    n_skipped: int
    confidence: float
    metrics: Mapping[str, tuple[float, float, Interval[float]]]  # of a, of b, and of b minus a
    only: tuple[int, int] | None  # rows that only a, and only b, got right, if that is known
    p_value: float
    classes: Columns
    names: tuple[str, str] = ("a", "b")
    clustered: bool = False
    n_candidates: int = 1  # models beside a, over which the intervals have Holm's correction
    verdict: Verdict | None = None
    explanation: Attribution | None = None  # of a drop, unless the verdict has its own
    mistakes: Sequence[examples.SampledMistake] = ()  # of b, which a is not known to make too
    mistakes_are_new: bool = False  # whether each row's two predictions were counted together
    losses: Sequence[str] = ()  # those of `metrics` in which lower is better

    def is_gain(self, title: str) -> bool:
        """Whether the change in one of `metrics` is for the better."""
        return (self.metrics[title][2].estimate > 0) != (title in self.losses)

    def outline(self) -> Document:
        why = outline.why_blocks(self.explanation, self.names)
        return Document(
            [*self._differences(), *why, *self._mistakes()], outline.verdict_blocks(self.verdict)
        )

    def page(self) -> Document:
        old, new = self.names
        blocks = [
            Heading(f"{new} (new) against {old} (old)", 1),
            *outline.verdict_blocks(self.verdict, is_whole=True),
            *outline.why_blocks(self.explanation, self.names),
            Heading("Differences"),
            *self._differences(),
            *self._mistakes(examples.ANCHOR),
        ]
        return Document(blocks, title="Comparison of models")

    def tree(self) -> Tree:
        metrics = [
            {"metric": name, "a": a, "b": b}
            | {"difference": change.estimate, "low": change.low, "high": change.high}
            | {"distinguishable": leaves_out_zero(change)}
            | ({"reason": change.reason} if change.reason else {})
            for name, (a, b, change) in self.metrics.items()
        ]
        tree: Tree = {
            "a": self.names[0],
            "b": self.names[1],
            "n_samples": self.n_samples,
            "n_skipped": self.n_skipped,
            "confidence": self.confidence,
            "clustered": self.clustered,
            "metrics": metrics,
        }
        if self.only is not None:
            tree["mcnemar"] = {"only_a": self.only[0], "only_b": self.only[1], "p": self.p_value}
        tree["classes"] = records(self.classes)
        if self.mistakes:
            tree["mistakes"] = examples.as_tree(self.mistakes)
        if self.explanation:
            tree["explanation"] = explanations.tree(self.explanation)
        return tree | outline.verdict_tree(self.verdict)

    def _mistakes(self, anchor: str = "") -> list[Block]:
        old, new = self.names
        title = f"Mistakes of {new}" + f" that {old} does not make" * self.mistakes_are_new
        return examples.blocks(
            title, self.mistakes, self.verdict, has_sets=not self.mistakes_are_new, anchor=anchor
        )

    def _differences(self) -> list[Block]:
        if not self.n_samples:
            return [outline.NO_ROWS]
        figures = [
            [name, f"{a:.4f}", f"{b:.4f}", *("" if math.isnan(x) else f"{x:+.4f}" for x in change)]
            for name, (a, b, change) in self.metrics.items()
        ]
        order = np.argsort(-np.abs(self.classes["difference"]), kind="stable")[:_CLASSES_SHOWN]
        moved = grids.grid_of(take_rows(self.classes, order), 4)
        moved[0][1:3] = self.names
        holm = f" Those above allow for {self.n_candidates} models being tried, by Holm's method."
        return [
            *(Paragraph(self._describe_metric(metric)) for metric in self.metrics),
            grids.table_of([["", *self.names, "difference", "low", "high"], *figures]),
            Paragraph(self._describe_rows()),
            Paragraph(outline.assumption(self.clustered) + holm * (self.n_candidates > 1)),
            Paragraph("The classes whose F1 moved most:"),
            grids.table_of(moved),
        ]

    def _describe_metric(self, metric: str) -> str:
        (a, b), change = self.names, self.metrics[metric][2]
        if change.reason:
            return f"On {metric}, the difference has no interval. {change.reason}"
        bounds = f"{100 * self.confidence:g}% interval {change.low:+.4f} to {change.high:+.4f}"
        if not leaves_out_zero(change):
            return f"On {metric}, the difference is not distinguishable from noise ({bounds})."
        word = "better" if self.is_gain(metric) else "worse"
        finding = f"{b} is {word} than {a} by {abs(change.estimate):.4f}"
        return f"On {metric}, {finding}, beyond noise ({bounds})."

    def _describe_rows(self) -> str:
        a, b = self.names
        skipped = f" ({self.n_skipped:,} more were skipped)" if self.n_skipped else ""
        if self.only is None:
            return f"Both were judged on {self.n_samples:,} rows{skipped}."
        test = "The test over clusters" if self.clustered else "McNemar's test"
        result = "" if math.isnan(self.p_value) else f" {test}: p = {self.p_value:.3g}."
        return (
            f"Of {self.n_samples:,} rows{skipped}, only {a} got {self.only[0]:,} right and only "
            f"{b} got {self.only[1]:,}.{result}"
        )


@documented
class Comparison:
    """Two models on the same rows, and whether they differ by more than noise.

    Get one from `PairedAccumulator.report`. Later updates do not change it. `str(comparison)` gives
    the findings in words, the differences with their intervals, and the classes that moved most.

    Examples
    --------
    {comparison}
    >>> print(comparison)  # doctest: +ELLIPSIS
    On accuracy, b is better than a by 0.1600, beyond noise...
    """

    def __init__(self, summary: ComparisonSummary) -> None:
        self._summary = summary

    def __reduce__(self) -> tuple[object, ...]:
        return stored.reduce("Comparison", self._summary)

    def __repr__(self) -> str:
        return formats.write("text", self._summary)

    def _repr_html_(self) -> str:
        return html.write_fragment(self._summary.outline())

    def to_markdown(self) -> str:
        """Return the comparison as GitHub's Markdown, for a pull request or a job summary.

        Returns
        -------
        str
            The same sentences and tables as the printed text.

        Examples
        --------
        {comparison}
        >>> "| accuracy " in comparison.to_markdown()
        True
        """
        return formats.write("markdown", self._summary)

    def to_json(self) -> str:
        """Return all figures as JSON, at full precision and with null for NaN.

        Returns
        -------
        str
            One JSON object. Each entry of its `metrics` has the values `a` and `b`, their
            `difference` with `low` and `high`, and whether that is `distinguishable` from noise.
            The other keys are `a` and `b` (the models' names), `n_samples`, `n_skipped`,
            `confidence`, `clustered`, `classes` and, where it applies, `mcnemar`.

        Examples
        --------
        {comparison}
        >>> import json
        >>> first = json.loads(comparison.to_json())["metrics"][0]
        >>> first["metric"], first["distinguishable"]
        ('accuracy', True)
        """
        return formats.write("json", self._summary)


def restore(form: State) -> Comparison:
    verdict = stored.restore_verdict(form["verdict"])
    why = stored.restore_explanation(form.get("explanation"))
    return Comparison(
        ComparisonSummary(**form)._replace(
            mistakes=stored.restore_mistakes(form), verdict=verdict, explanation=why
        )
    )
