"""The result of `explain`."""

from streammetrics.public import public
from streammetrics.report import stored
from streammetrics.report.document import Document
from streammetrics.report.explanation import blocks, data
from streammetrics.report.grids import visible
from streammetrics.report.writers import html, json
from streammetrics.state import State
from streammetrics.stats.attribution.result import Attribution, Cause
from streammetrics.stats.intervals import Interval


@public
class Explanation:
    """Why a metric moved, as `explain` returns it. `str` says it in sentences.

    The estimates of `group_mix`, `class_mix` and `model` add up to that of `change`. Where the
    counts allow no interval that holds its level, the bounds are NaN and its `reason` says why.

    Examples
    --------
    >>> from streammetrics import Accumulator, explain
    >>> true, pred = ["cat", "cat", "dog", "dog"], ["cat", "dog", "dog", "cat"]
    >>> old = Accumulator().update(true, pred, count=[8550, 450, 600, 400])
    >>> new = Accumulator().update(true, pred, count=[4750, 250, 3000, 2000])
    >>> why = explain(old, new, "accuracy")
    >>> round(why.change.estimate, 3), round(why.class_mix.estimate, 3), why.model.estimate
    (-0.14, -0.14, 0.0)
    """

    def __init__(self, attribution: Attribution) -> None:
        self._attribution = attribution

    @property
    def change(self) -> Interval[float]:
        """The new side's metric minus the old side's."""
        return self._attribution.change

    @property
    def group_mix(self) -> Interval[float]:
        """The part of the change that comes from each group's share of the rows."""
        return self._attribution.group_mix

    @property
    def class_mix(self) -> Interval[float]:
        """The part of the change that comes from each true class's share of its group."""
        return self._attribution.class_mix

    @property
    def model(self) -> Interval[float]:
        """The part of the change that comes from other predictions for the same group and class."""
        return self._attribution.model

    @property
    def causes(self) -> list[Cause]:
        """The confusions that rose by more than chance explains, the most harmful first."""
        return [Cause(dict(x.where), x.true, x.pred, x.effect) for x in self._attribution.causes]

    @property
    def columns(self) -> list[str]:
        """The columns whose values are the groups: those chosen for `Slices`, or else "group"."""
        return list(self._attribution.columns)

    def to_json(self) -> str:
        """Return the sentences and all figures at full precision, with null for NaN.

        Returns
        -------
        str
            One JSON object, which is the same as `explanation` in the JSON of a failed gate.

        Examples
        --------
        >>> import json
        >>> from streammetrics import Accumulator, explain
        >>> old = Accumulator().update([0, 1, 1], [0, 1, 0], count=[100, 90, 10])
        >>> new = Accumulator().update([0, 1, 1], [0, 1, 0], count=[100, 60, 40])
        >>> json.loads(explain(old, new, "accuracy").to_json())["causes"][0]["new"]
        0.4
        """
        return json.write(blocks.tree(self._attribution))

    def __repr__(self) -> str:
        return visible(blocks.sentences(self._attribution))

    def _repr_html_(self) -> str:
        return html.write_fragment(Document(blocks.blocks(self._attribution, level=0)))

    def __reduce__(self) -> tuple[object, ...]:
        return stored.reduce("Explanation", self._attribution)


def restore(form: State) -> Explanation:
    return Explanation(data.restore(form))
