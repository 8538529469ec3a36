"""The predictions that a run skipped for lack of a truth, and whether that biases its figures."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from streammetrics.accumulators.score_kind import ScoreKind
from streammetrics.accumulators.single import LabelKind
from streammetrics.advice import USE_AUDIT
from streammetrics.arrays import Array
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.errors import show
from streammetrics.inputs.amounts import read_counts
from streammetrics.inputs.batch import Batch, Numbers
from streammetrics.inputs.column import Column
from streammetrics.inputs.labels import Coded
from streammetrics.io.spelling import Respell, as_text
from streammetrics.stats.strata import is_biased_sample

# Rows by predicted class, for each model. A class is known by its text, whatever its type becomes.
Tallies = list[Counter[str]]


def may_be_biased(kind: Kind) -> bool:
    """Whether it drops rows that have no truth, and predicts one class for each."""
    is_single = isinstance(kind, LabelKind | ScoreKind) and Feature.MATRIX in kind.offers
    return is_single and kind.missing == "skip"


def tally_unlabelled(kind: Kind, batch: Batch) -> Tallies:
    """Return the predictions of a batch's rows that have no truth."""
    absent = batch.columns[0].labels().absent
    if absent is None or not len(rows := np.flatnonzero(absent)):
        return []
    batch = batch.take(rows)
    times = np.ones(len(rows)) if batch.counts is None else read_counts(batch.counts).values
    answers, _ = kind.arranged(batch.columns[1:], batch.fields)
    answers = answers[:1] if isinstance(kind, ScoreKind) else answers  # and not a confidence
    return [_tally(_predicted(kind, column.as_matrix()), times) for column in answers]


def _predicted(kind: Kind, column: Column) -> Coded:
    if column.width is not None:
        return column.winners()._replace(values=kind.declared_labels)
    if not isinstance(kind, ScoreKind) or kind.has_predicted_labels:
        return column.labels()
    scores = Numbers.of(column)
    is_positive = kind.predicts(scores.values, scores.rounded).view(np.uint8)
    return Coded(column.name, is_positive, _sides(kind), scores.absent)


def _sides(kind: ScoreKind) -> list[str]:
    return [f"not {kind.pos_label}", str(kind.pos_label)]


def _tally(labels: Coded, amounts: Array) -> Counter[str]:
    given = slice(None) if labels.absent is None else ~labels.absent
    codes, places = np.unique(labels.codes[given], return_inverse=True)
    found = Counter[str]()
    sums = np.bincount(places, amounts[given]).tolist()
    for label, amount in zip(labels.at(codes).tolist(), sums, strict=True):
        found[as_text(label)] += amount
    return found


def add_tallies(a: Tallies, b: Tallies) -> Tallies:
    return [x + y for x, y in zip(a, b, strict=True)] if a and b else a or b


def tally_counted(counts: Counts[Kind], by_weight: bool = False) -> Tallies:
    """Return the predictions of the rows that were counted."""

    def tallies() -> Iterator[Counter[str]]:
        for model in counts.kind.models(counts, [""]).values():
            kind, cells = model.kind, (decided := model.kind.decisions(model)).cells("counts")
            labels = decided.labels.contents("").take(cells.coords[2])
            if isinstance(kind, ScoreKind) and model.width == 1 and not kind.has_predicted_labels:
                labels = Coded("", labels.equals(kind.pos_label).view(np.uint8), _sides(kind))
            yield _tally(labels, 1.0 * (cells.amounts if by_weight else cells.rows))

    return list(tallies()) if counts.n_samples() else []


def respelled(tally: Counter[str], respell: Respell) -> Counter[str]:
    found = Counter[str]()
    for text, n_rows in tally.items():
        if (label := respell(text)) is not None:
            found[as_text(label)] += n_rows
    return found


def require_fair_sample(counts: Counts[Kind], predictions: Tallies) -> None:
    """Refuse counts whose rows are a biased sample of all `predictions`."""
    sides = zip(predictions, tally_counted(counts), tally_counted(counts, True), strict=False)
    for every, labelled, weighed in sides:
        names = sorted(every)
        rows, found, weights = (np.array([x[n] for n in names]) for x in (every, labelled, weighed))
        # Weights may be the user's own correction, which leaves the classes in proportion.
        weights = weights * found.sum() / (weights.sum() or 1)
        if is_biased_sample(rows, found) and is_biased_sample(rows, weights):
            most, least = (
                f"{found[x]:,.0f} of the {rows[x]:,.0f} rows predicted as {show(names[x])}"
                for x in _extremes(rows, found)
            )
            raise ValueError(
                f"Only some predictions have a truth, and they are no fair sample: {most} have "
                f"one, and {least}. The figures of those rows alone would not be the model's. To "
                f"estimate the figures of all rows from the predicted labels, {USE_AUDIT}."
            )


def _extremes(rows: Array, found: Array) -> tuple[int, int]:
    """Return the classes whose truths are most clearly above their fair share, and below it."""
    excess = (found - rows * found.sum() / rows.sum()) / np.sqrt(rows)
    return int(excess.argmax()), int(excess.argmin())
