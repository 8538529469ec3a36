"""The report on several models, each in a file of its own: a ranking, and then each comparison."""

import enum
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from streammetrics.report import grids
from streammetrics.report.comparison import ComparisonSummary
from streammetrics.report.document import Block, Document, Finding, Findings, Heading, Tree, note
from streammetrics.stats.intervals import Interval


class Outcome(enum.StrEnum):
    """How a model's figure stands to the baseline's."""

    BASELINE = "baseline"
    BETTER = "better"
    WORSE = "worse"
    NOISE = "within noise"
    NO_INTERVAL = "no interval"
    ROWS_MISSING = "rows are missing"  # and those could account for the difference


class Standing(NamedTuple):
    """One figure of one model. The baseline has no `change`."""

    value: float
    outcome: Outcome
    change: Interval[float] = Interval(math.nan, math.nan, math.nan)


class RankedModel(NamedTuple):
    """A model's figures by their titles, and its comparison with the baseline."""

    name: str
    n_samples: int
    n_absent: int  # IDs that its file lacks
    figures: Mapping[str, Standing]
    comparison: ComparisonSummary | None = None
    rank: int | None = None  # None if it was not judged on the same rows as the others

    @property
    def passed(self) -> bool | None:
        verdict = self.comparison and self.comparison.verdict
        return verdict.passed if verdict and verdict.is_gate else None

    def warning(self) -> list[Block]:
        """Return what a reader must know before the comparison, which knows only of noise."""
        doubted = [name for name, x in self.figures.items() if x.outcome is Outcome.ROWS_MISSING]
        text = f"That could account for the difference in {' and '.join(doubted)}."
        return [Findings([Finding("Rows are missing.", text, is_warning=True)])] if doubted else []


class Ranking(NamedTuple):
    """The models from the best to the worst, and their views for `formats.write`."""

    models: Sequence[RankedModel]
    baseline: str
    metrics: Sequence[str]  # the first one ranks the models
    confidence: float
    caveats: Sequence[str]  # about missing rows

    def outline(self) -> Document:
        blocks: list[Block] = []
        for model in self.models:
            if part := model.comparison and model.comparison.outline():
                heading = Heading(f"{model.name} (new) against {self.baseline} (old)")
                blocks += [heading, *model.warning(), *part.blocks, *part.verdict]
        return Document(blocks, self._summary(Heading(self._title)))

    def page(self) -> Document:
        blocks: list[Block] = []
        for model in sorted(self.models, key=lambda model: model.passed is not False):
            if part := model.comparison and model.comparison.page():
                heading, *rest = map(_demote, part.blocks)
                blocks += [heading, *model.warning(), *rest]
        return Document(blocks, self._summary(Heading(self._title, 1)), "Comparison of models")

    def tree(self) -> Tree:
        rows = [
            {"rank": model.rank, "model": model.name, "metric": metric, "value": value}
            | dict(zip(("difference", "low", "high"), change, strict=True))
            | {"verdict": str(outcome), "n_samples": model.n_samples, "n_absent": model.n_absent}
            | ({"passed": model.passed} if self._is_gate else {})
            for metric in self.metrics
            for model in self.models
            for value, outcome, change in [model.figures[metric]]
        ]
        tree: Tree = {"baseline": self.baseline, "ranked_by": self.metrics[0]}
        tree |= {"confidence": self.confidence, "ranking": rows, "caveats": [*self.caveats]}
        tree |= {"gate": {"passed": not self._failed}} if self._is_gate else {}
        return tree | {"comparisons": [x.comparison.tree() for x in self.models if x.comparison]}

    @property
    def _title(self) -> str:
        return f"Models ranked by {self.metrics[0]}"

    @property
    def _is_gate(self) -> bool:
        return any(model.passed is not None for model in self.models)

    @property
    def _failed(self) -> list[str]:
        return [model.name for model in self.models if model.passed is False]

    def _summary(self, heading: Heading) -> list[Block]:
        findings = [Finding("", caveat, is_warning=True) for caveat in self.caveats]
        if self._failed:
            failed = f"The gate failed for {', '.join(self._failed)}."
            findings.insert(0, Finding(failed, "", is_warning=True))
        elif self._is_gate:
            findings.insert(0, Finding("The gate passed for every new model.", ""))
        tables = [grids.table_of(self._grid(metric)) for metric in self.metrics]
        return [heading, *[Findings(findings)] * bool(findings), *tables, note(self._method())]

    def _grid(self, metric: str) -> list[list[str]]:
        grid = [["rank", "model", "rows", metric, "difference", "low", "high", "verdict"]]
        for model in self.models:
            value, outcome, change = model.figures[metric]
            changes = ["" if math.isnan(x) else f"{x:+.4f}" for x in change]
            figures = [f"{model.n_samples:,}", "" if math.isnan(value) else f"{value:.4f}"]
            grid.append([str(model.rank or ""), model.name, *figures, *changes, outcome])
        return grid if metric == self.metrics[0] else [row[1:] for row in grid]

    def _method(self) -> str:
        text = (
            f"Each difference is from {self.baseline} on the same rows, with its "
            f"{100 * self.confidence:g}% interval."
        )
        if (n_new := len(self.models) - 1) > 1:
            text += (
                f" The intervals allow for {n_new} new models being tried, by Holm's method. They "
                "do not compare the new models with each other."
            )
        return text


def _demote(block: Block) -> Block:
    """Make a page's heading that of a section."""
    if isinstance(block, Heading):
        return block._replace(level=2 if block.level == 1 else 3)
    return block
