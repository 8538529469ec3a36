"""Telling the score of the positive class from the confidence of the predicted label.

Either one gives a wrong ROC AUC when it is taken for the other. Both checks read the counts of the
whole table, so no order or split of its rows can change their verdict.
"""

import dataclasses
import warnings
from collections.abc import Callable, Iterator

import pyarrow as pa

from streammetrics.accumulators.base import like
from streammetrics.accumulators.confidence import ConfidenceKind
from streammetrics.accumulators.score import USUAL_BINS, ScoreAccumulator
from streammetrics.accumulators.score_kind import ScoreKind
from streammetrics.advice import Advice, option
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.core.recorder import Recorder
from streammetrics.errors import show
from streammetrics.io.run import Target, counts_of
from streammetrics.io.spec import ColumnSpec
from streammetrics.kernels.losses import CALIBRATION_BINS
from streammetrics.metrics import scores
from streammetrics.metrics.ranking import Histogram

Recount = Callable[[ColumnSpec, Target], Target]  # counts the same table once more

_PREDICTIONS = ("y_pred", "pred", "prediction", "predicted", "pred_label", "predicted_label")
_FEW = 10  # predicted negatives, all of which an honest model may doubt by chance
_MANY = 30  # true negatives, of which an honest model gives some a score below 0.5


def check_scores(counts: Counts[Kind], spec: ColumnSpec, recount: Recount | None) -> None:
    """Refuse a column of scores that the predicted labels show to be of the other sort."""
    if isinstance(counts.kind, ConfidenceKind):
        _require_confidences(counts, spec)
    elif recount is None:
        remedy = Advice(
            "Count where(predicted == positive, confidence, 1 - confidence) instead.",
            "`report` takes such a column as --pred-score.",
        )
        if doubt := why_untrusted(counts, remedy):
            raise ValueError(doubt)
    elif _may_be_confidences(counts):
        _require_scores(counts, spec, recount)


def why_untrusted(counts: Counts[Kind], remedy: str | Advice) -> str:
    """Say why scores seem to be confidences, for rows that cannot be read again to make sure.

    Honest scores that never go below 0.5 need a threshold, or else all rows are predicted alike.
    """
    if not _may_be_confidences(counts) or counts.kind.options()["threshold"] is not None:
        return ""
    cells = counts.cells("calibration")
    if (n_negatives := int(cells.rows[cells.coords[2] == 0].sum())) < _MANY:
        return ""
    return (
        f"No score is below 0.5, though {n_negatives:,} rows are negative. So the scores seem to "
        f"be the confidence of the predicted label, which gives wrong figures. {remedy} If they "
        f"are the scores of the positive class, say from which score on a row is positive, with "
        f"{option('threshold')}."
    )


def advise_pos_label(target: Target) -> str:
    """Say how two classes of confidences would get their curves, if they have none."""
    counts: scores.Scores = counts_of(target)
    return "" if len(counts.labels) > 2 else counts.kind.why_lacking(counts, True)


def _require_confidences(counts: scores.Scores, spec: ColumnSpec) -> None:
    if len(counts.labels) > 2 or not counts.kind.knows_positive(counts):
        return
    cells, (positive,) = counts.cells("counts"), counts.labels.find([counts.kind.pos_label])
    n_negatives = int(cells.rows[cells.coords[2] != positive].sum())
    if counts.n_rows("doubtful") == n_negatives >= _FEW:
        raise ValueError(
            f"{spec.describe('confidence')} is at most 0.5 in all {n_negatives:,} rows that are "
            "predicted as negative. So it is the score of the positive class, and not the "
            "confidence of the predicted label. Pass it as --score, without --pred."
        )


def _may_be_confidences(counts: Counts[Kind]) -> bool:
    """Whether one column of probabilities is never below 0.5, as the larger of two never is."""
    if type(counts.kind) is not ScoreKind or counts.kind.logits or counts.width != 1:
        return False
    cells = counts.cells("calibration")
    sums = counts.cells("sums")
    # The bin below one half ends with 0.5 itself, so its mean tells whether it holds any other.
    last = CALIBRATION_BINS // 2 - 1
    weight, total = (x.amounts[x.coords[1] == last].sum() for x in (cells, sums))
    return bool((cells.coords[1] >= last).all() and total >= weight * (0.5 - 1e-12))


def _require_scores(counts: scores.Scores, spec: ColumnSpec, recount: Recount) -> None:
    """Some threshold on honest scores gives the predicted labels. None does on confidences."""
    for column, (first, second) in _by_predicted_label(counts, spec, recount):
        if _reaches_above(first, second) and _reaches_above(second, first):
            _, (name,) = spec.inputs.values()
            remedy = Advice(
                "Count where(predicted == positive, confidence, 1 - confidence) instead, or use "
                "the command's --pred-score.",
                f"`report` takes it as --pred {column} --pred-score {name}.",
            )
            raise ValueError(
                f"{show(name)} is never below 0.5, and no threshold on it gives the labels in "
                f"{show(column)}. So it is the confidence of the predicted label, and not the "
                f"score of the positive class. {remedy} If those labels are another model's, "
                "rename their column."
            )


def _by_predicted_label(
    counts: scores.Scores, spec: ColumnSpec, recount: Recount
) -> Iterator[tuple[str, list[Histogram]]]:
    """Yield each column that holds two predicted labels, with the scores of each label's rows."""
    truth, _ = spec.inputs.values()
    kind = dataclasses.replace(counts.kind.unsliced, max_bins=USUAL_BINS)
    for column in (name for name in _PREDICTIONS if name not in truth):
        by_label = ColumnSpec(spec.inputs, group=column, count=spec.count, where=spec.where)
        try:
            with warnings.catch_warnings(action="ignore"):  # The first pass has given them.
                found = recount(by_label, like(ScoreAccumulator(), Recorder(kind)))
        except (ValueError, pa.ArrowException):  # The table has no such column of labels.
            continue
        assert isinstance(found, ScoreAccumulator)
        if len(groups := found.groups) == 2:
            yield column, [scores.histogram_of(x._sink.counts, 0) for x in groups.values()]


def _reaches_above(first: Histogram, second: Histogram) -> bool:
    """Whether some score of the first is certain to exceed some score of the second."""
    # The scores in a bin may lie anywhere below the next bin's edge.
    ceilings = second.edges if second.exact else second.edges[:-1]
    return bool(len(first.edges) and len(ceilings) and first.edges[0] > ceilings[-1])
