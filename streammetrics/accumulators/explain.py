"""Why a metric differs between two accumulators."""

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.accumulators.difference import require_side
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.report.explanation.result import Explanation
from streammetrics.stats.attribution.attribute import attribute
from streammetrics.stats.comparison import ModelPair


def explain(
    old: BaseAccumulator,
    new: BaseAccumulator | None = None,
    metric: str = "accuracy",
    confidence: float = 0.95,
) -> Explanation:
    """Say why a metric moved: the mix of groups, the mix of classes, or the model.

    The three parts add up to the change. The result also names the confusions that did the harm.
    A group or a class that only one side has counts as mix.

    Parameters
    ----------
    old, new : Accumulator, ScoreAccumulator or Slices
        The counts before and after, with groups or without. Labels and groups are matched by
        value, and scores count as the labels that they predict. Of `Slices`, the column or pair of
        columns that explains most is used. Rows that were counted with the same `cluster` IDs are
        paired. For two models on the same rows, pass a `PairedAccumulator` alone.
    metric : str
        The name of any metric of a confusion matrix, such as "macro-f1" or "recall:spam".
    confidence : float
        The level of the intervals. At 0.95, on average at most 5% of the causes are noise.

    Returns
    -------
    Explanation
        It has `change`, `group_mix`, `class_mix` and `model`, each an `Interval`, and `causes`.

    Raises
    ------
    ValueError
        If the metric is no function of a confusion matrix, as ROC AUC is not; if the counts have no
        such matrix, as those of sets, entities, audits and estimates do not; or if the two sides
        cannot be compared.

    See Also
    --------
    difference : The change in any metric, with its interval.

    Examples
    --------
    >>> from streammetrics import Accumulator
    >>> true, pred, device = [1, 1, 1, 1], [1, 0, 1, 0], ["web", "web", "mobile", "mobile"]
    >>> old = Accumulator().update(true, pred, group=device, count=[42_750, 2250, 3500, 1500])
    >>> new = Accumulator().update(true, pred, group=device, count=[33_250, 1750, 10_500, 4500])
    >>> print(explain(old, new, "accuracy"))  # doctest: +NORMALIZE_WHITESPACE
    Accuracy fell by 0.050. Of that, 0.050 is more traffic from “mobile”; the model itself did not
    change (to within 0.004). “mobile” went from 10.0% to 30.0% of the rows.
    """
    before = _counts("old", old)
    if Feature.PAIR in before.kind.offers and new is None:
        return Explanation(attribute(ModelPair.of(before), metric, confidence))
    after = before if Feature.PAIR in before.kind.offers else _counts("new", new)
    if Feature.PAIR in after.kind.offers:
        raise ValueError(
            'A pair holds both models, so pass it alone, as in explain(pair, metric="macro-f1"). '
            "To compare one of its models with other counts, pass pair.a or pair.b."
        )
    return Explanation(attribute(ModelPair(before, after, same_rows=False), metric, confidence))


def _counts(name: str, given: object) -> Counts[Kind]:
    counts: Counts[Kind] = require_side(name, given)._sink.read(Counts.copy)
    return counts
