"""The mistakes that have examples, with how often each was made."""

from collections import Counter
from collections.abc import Collection

import numpy as np

from streammetrics.arrays import Label
from streammetrics.core.counts import Counts
from streammetrics.core.examples import Examples, Mistake
from streammetrics.core.kind import Feature, Kind
from streammetrics.kernels.sets import FN, FP
from streammetrics.kernels.table import Cells
from streammetrics.report.examples import SampledMistake
from streammetrics.stats.comparison import ModelPair


def of_model(counts: Counts[Kind], labels: Collection[Label] | None = None) -> list[SampledMistake]:
    """Return the mistakes, the most common first. With `labels`, only those of these classes."""
    if (examples := counts.kind.examples(counts)) is None:
        return []
    decided = counts.kind.decisions(counts)
    if Feature.AUDIT in counts.kind.offers:
        cells = counts.cells("labelled")
        pred = cells.coords[1]
        if (no_answer := counts.kind.non_class()) is not None:
            pred = np.where(pred == counts.labels.find([no_answer])[0], len(counts.labels), pred)
        cells = cells.at(cells.coords[-1], pred)
    elif Feature.MATRIX in counts.kind.offers:
        cells = (cells := decided.answers()).at(*cells.coords[1:])
    else:
        _, codes, outcomes = (cells := decided.cells("labels")).coords
        sides = (np.where(outcomes == x, len(decided.labels), codes) for x in (FP, FN))
        cells = cells.at(*sides)
    found, wanted = _ranked(decided, cells, examples), None if labels is None else set(labels)
    return [
        x for x in found if wanted is None or (x.predicted if x.true is None else x.true) in wanted
    ]


def of_new_model(pair: ModelPair) -> list[SampledMistake]:
    """Return the mistakes of model b, without those that a is known to make too."""
    if pair.joint is None or pair.of_scores:
        return of_model(pair.b)
    if (examples := pair.new_examples()) is None:
        return []
    _, true, old, new = (cells := pair.joint.answers()).coords
    return _ranked(pair.joint, cells.at(true, new).take(old != new), examples)


def _ranked(counts: Counts[Kind], cells: Cells, examples: Examples) -> list[SampledMistake]:
    """`cells` are by true and predicted code, and the code after the last label stands for none."""
    labels = [*counts.labels.contents("labels").tolist(), None]
    cells, pooled = cells.take(cells.coords[0] != cells.coords[1]), examples.pooled()
    amounts = Counter[Mistake]()
    for true, pred, amount in zip(
        *(x.tolist() for x in (*cells.coords, cells.amounts)), strict=True
    ):
        amounts[labels[true], labels[pred]] += amount
    found = [
        SampledMistake(true, pred, amount, texts)
        for (true, pred), amount in amounts.items()
        if (texts := pooled.texts((true, pred)))
    ]
    return sorted(found, key=lambda x: (-x.count, *((y is None, y) for y in x[:2])))
