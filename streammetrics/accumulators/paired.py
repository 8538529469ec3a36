"""Two models on the same rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from streammetrics.accumulators import signatures
from streammetrics.accumulators.base import BaseAccumulator, like
from streammetrics.accumulators.glossary import documented
from streammetrics.accumulators.single import TRUE_LABEL, Accumulator, LabelKind, label_options
from streammetrics.arrays import Columns, Label
from streammetrics.core import layers
from streammetrics.core.counts import Counts
from streammetrics.core.export import Export
from streammetrics.core.kind import Axis, Feature, Input, Kind, Role, Values
from streammetrics.core.recorder import Recorder, counts_of
from streammetrics.kernels.table import Cells, concatenate
from streammetrics.metrics import groups, totals
from streammetrics.metrics.classes import Average, stand_in
from streammetrics.report.builders.comparisons import comparisons
from streammetrics.report.comparison import Comparison
from streammetrics.stats import comparison, pairs
from streammetrics.stats.estimates import Level
from streammetrics.stats.intervals import Interval


@dataclass(frozen=True, eq=False)
class PairKind(LabelKind):
    """A true label, and what each of two models predicted."""

    inputs = (
        TRUE_LABEL,
        *(Input(f"y_pred_{model}", Role.PREDICTION, Values.LABELS) for model in "ab"),
    )
    tables: ClassVar[dict[str, tuple[Axis, ...]]] = {
        "counts": ("label", "label", "label"),
        "unanswered": ("label", "label", "label", range(1, 4)),
    }
    offers = LabelKind.offers | {Feature.PAIR}

    def models(
        self, counts: Counts[Kind], wanted: Sequence[str] = layers.ALL
    ) -> dict[str, Counts[Kind]]:
        return {f"{model}/": self.side(counts, model, wanted) for model in "ab"}

    def side(
        self, pair: Counts[Kind], models: str, wanted: Sequence[str] = layers.ALL
    ) -> Counts[LabelKind]:
        """Return the counts of the model "a" or "b", or with "ab" those of both together."""

        def tables(layer: Counts[Kind]) -> dict[str, Cells]:
            cells = layer.answers()
            cells = concatenate(
                [cells.at(*cells.coords[:2], cells.coords[2 + "ab".index(m)]) for m in models]
            )
            lacking = cells.take(is_lacking := cells.coords[2] == len(pair.labels))
            slots, true, _ = lacking.coords
            return {
                "counts": cells.take(~is_lacking),
                "unanswered": lacking.at(slots, true, true, np.ones_like(true)),
                "skipped": layer.cells("skipped"),
            }

        kind = LabelKind(self.labels, **self.options(), slicing=self.slicing)
        labels, groups = pair.labels.contents("labels"), pair.groups.contents("groups")
        export = Export(labels, groups, None, pair.in_layers(tables, wanted), kind.label_axes)
        return counts_of(kind, export.trimmed())


@documented
class PairedAccumulator(BaseAccumulator, kind="PairedAccumulator"):
    """Two models on the same rows, to tell whether one is better by more than noise.

    It counts the truth and both predictions together. Rows on which the models agree then add no
    noise to their difference. In `metrics` and `interval`, the models are "a/" and "b/" before a
    metric's name.

    Parameters
    ----------
    {label_options}

    Examples
    --------
    {pair}
    >>> pair.metrics("accuracy")
    {'a/accuracy': 0.82, 'b/accuracy': 0.98}
    >>> pair.difference("accuracy").low > 0
    True
    """

    def __init__(
        self,
        labels: Iterable[Label] | None = None,
        *,
        num_classes: int | None = None,
        ignore_index: Label | None = None,
        missing: str = "raise",
    ) -> None:
        super().__init__(PairKind(*label_options(labels, num_classes, ignore_index, missing)))

    def update(
        self,
        y_true: Any,
        y_pred_a: Any,
        y_pred_b: Any,
        *,
        sample_weight: Any = None,
        group: Any = None,
        count: Any = None,
        cluster: Any = None,
        example: Any = None,
        class_axis: int | None = None,
        flatten: bool = False,
    ) -> Self:
        """Count a batch of rows. A row that is skipped is skipped for both models.

        Parameters
        ----------
        {y_true}
        y_pred_a : array-like of shape (n_rows,) or (n_rows, n_classes)
            The labels that the first model predicts, or its scores. This is usually the old model.
        y_pred_b : array-like of shape (n_rows,) or (n_rows, n_classes)
            The same for the second model.
        {row_options}
        {example}
        {class_axis}
        {flatten}

        {returns_updated}

        Examples
        --------
        >>> from streammetrics import PairedAccumulator
        >>> pair = PairedAccumulator().update([0, 1, 1, 0], [0, 0, 0, 0], [0, 1, 1, 1])
        >>> pair.a.accuracy(), pair.b.accuracy()
        (0.5, 0.75)
        """
        self._sink.update(
            (y_true, y_pred_a, y_pred_b),
            sample_weight,
            group,
            count,
            cluster,
            example,
            class_axis,
            flatten,
        )
        return self

    def update_one(
        self,
        y_true: Any,
        y_pred_a: Any,
        y_pred_b: Any,
        *,
        sample_weight: Any = None,
        group: Any = None,
        cluster: Any = None,
        example: Any = None,
    ) -> Self:
        """Count one event.

        Parameters
        ----------
        y_true : int, bool or str
            The true label.
        y_pred_a, y_pred_b : int, bool or str
            The label that the first model predicts, and that of the second.
        {one_event}
        {event_example}

        {returns_updated}

        Examples
        --------
        >>> from streammetrics import PairedAccumulator
        >>> PairedAccumulator().update_one("cat", "dog", "cat").metrics("accuracy")
        {'a/accuracy': 0.0, 'b/accuracy': 1.0}
        """
        self._sink.feed_one((y_true, y_pred_a, y_pred_b), sample_weight, group, cluster, example)
        return self

    def _side(self, model: str) -> Accumulator:
        with self._sink.lock:
            counts, provenance = self._sink.read(totals.side, model), self._sink.provenance()
            examples = self._sink.read(Counts.kept_examples)
            counts.examples = examples and examples.of_model("ab".index(model))
        inherited = provenance.restrict({"(model)": [model]})
        return like(Accumulator(), Recorder(counts.kind, counts), inherited)

    @property
    def a(self) -> Accumulator:
        """The first model's own `Accumulator`, as a snapshot that later updates do not change."""
        return self._side("a")

    @property
    def b(self) -> Accumulator:
        """The second model's own `Accumulator`, as a snapshot that later updates do not change."""
        return self._side("b")

    @signatures.bounds
    def difference(
        self,
        metric: str,
        average: Average | None = "macro",
        confidence: float = 0.95,
        seed: int = 0,
        *,
        sequential: bool = False,
        **options: Any,
    ) -> Interval[Any]:
        """Return a metric of model b minus that of model a, with its confidence interval.

        It uses the pairing: rows on which the models agree add no noise to the difference.

        Parameters
        ----------
        {interval_options}

        Returns
        -------
        Interval
            The difference and its bounds. If they do not include 0, the models differ by more than
            noise explains.

        Examples
        --------
        {pair}
        >>> gain = pair.difference("accuracy")
        >>> round(gain.estimate, 2), gain.low > 0
        (0.16, True)
        """
        # Of a copy, so that resampling keeps no update waiting.
        counts, level = self._sink.copy().counts, Level(confidence, sequential)
        return pairs.difference(counts, metric, average, level, seed, options)

    def mcnemar(self) -> float:
        """Test whether the two models are equally accurate, with McNemar's test.

        It compares the rows that only a got right with those that only b got right. For
        independent rows it is exact up to 10,000 such rows. With `cluster` it uses a jackknife.

        Returns
        -------
        float
            The two-sided p-value. It holds for one look at the data. To look again as rows come in,
            use `difference` with `sequential=True`.

        Examples
        --------
        {pair}
        >>> round(pair.mcnemar(), 4)
        0.0004
        """
        return self._sink.read(pairs.mcnemar)

    def group_metrics(
        self,
        average: groups.GroupAverage = "macro",
        zero_division: float = 0.0,
        *,
        iou: bool = False,
        pos_label: Label = 1,
    ) -> Columns:
        """Return the figures of both models in each group, in columns such as `f1_a` and `f1_b`.

        Parameters
        ----------
        {group_options}
        {pos_label}

        {returns_columns}

        Examples
        --------
        >>> from streammetrics import PairedAccumulator
        >>> pair = PairedAccumulator().update([1, 1], [1, 0], [1, 1], group=["EU", "US"])
        >>> columns = pair.group_metrics()
        >>> columns["accuracy_a"].tolist(), columns["accuracy_b"].tolist()
        ([1.0, 0.0], [1.0, 1.0])
        """
        return self._sink.read(groups.of_pair, average, stand_in(zero_division), iou, pos_label)

    def report(self, confidence: float = 0.95) -> Comparison:
        """Say in words whether the models differ by more than noise, and in which classes.

        The intervals of the classes are not corrected for looking at many classes.

        Parameters
        ----------
        {confidence}

        Returns
        -------
        Comparison
            Print it, or write it with `to_json` or `to_markdown`.

        Examples
        --------
        {pair}
        >>> print(pair.report())  # doctest: +ELLIPSIS
        On accuracy, b is better than a by 0.1600, beyond noise...
        """
        return comparisons([comparison.ModelPair.of(self._sink.copy().counts)], confidence)[0]
