"""Entities in sequences of tags."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from streammetrics.accumulators.rates import ClassRates
from streammetrics.errors import show
from streammetrics.inputs.batch import choice
from streammetrics.inputs.labels import checked, one
from streammetrics.inputs.schemes import SCHEMES
from streammetrics.kinds.spans import SpanKind
from streammetrics.metrics import totals
from streammetrics.metrics.classes import Labels, ZeroDivision
from streammetrics.report.builders import summaries
from streammetrics.report.report import Report, as_notebook


def _in_order(tags: Iterable[str] | Mapping[int, str]) -> list[str]:
    """A list, or a mapping such as a model's `id2label`."""
    if isinstance(tags, Mapping):
        by_id = {str(key): tag for key, tag in tags.items()}  # from JSON, the IDs are text
        if by_id.keys() != set(map(str, range(len(by_id)))):
            raise ValueError(f"tags must map 0, 1, 2 and on to tags, and not {show(list(tags))}.")
        tags = [by_id[str(number)] for number in range(len(by_id))]
    listed = checked(tags, "tags")
    if isinstance(tags, set | frozenset) or {*map(type, listed)} != {str}:
        raise ValueError(f"tags must list the tags in the order of their IDs, not {show(tags)}.")
    return list(map(str, listed))


class SpanAccumulator(ClassRates, kind="SpanAccumulator"):
    """Counts by type of entity, as seqeval's. An entity is right if its type and both ends are.

    A row is a sequence of tags, or of the IDs that `tags` names. Positions whose truth is
    `ignore_index` are passed over. With no `scheme`, malformed entities are read as conlleval reads
    them; under "IOB1", "IOB2", "IOE1", "IOE2", "IOBES" or "BILOU" they do not count.

    >>> acc = SpanAccumulator().update([["B-PER", "I-PER", "B-LOC"]], [["B-PER", "O", "B-LOC"]])
    >>> acc.labels, acc.f1().tolist(), acc.f1("micro")
    (['LOC', 'PER'], [1.0, 0.0], 0.5)
    """

    def __init__(
        self,
        tags: Iterable[str] | Mapping[int, str] | None = None,
        *,
        scheme: str | type | None = None,
        ignore_index: int | str | None = None,
        missing: str = "raise",
    ) -> None:
        name = getattr(scheme, "__name__", scheme)  # seqeval's are classes
        name = name.upper() if isinstance(name, str) else None if name is None else show(name)
        choice("scheme", name, (None, *SCHEMES))
        ignored: Any = None if ignore_index is None else one(ignore_index, "ignore_index")
        listed = None if tags is None else _in_order(tags)
        super().__init__(SpanKind(None, missing, listed, name, ignored))

    def update(
        self,
        y_true: Any,
        y_pred: Any,
        *,
        sample_weight: Any = None,
        group: Any = None,
        count: Any = None,
        cluster: Any = None,
        class_axis: int | None = None,
    ) -> Self:
        """Count a batch of sequences. With `class_axis`, `y_pred` holds a score for each tag."""
        self._sink.update(
            (y_true, y_pred), sample_weight, group, count, class_axis, cluster=cluster
        )
        return self

    def update_one(
        self,
        y_true: Any,
        y_pred: Any,
        *,
        sample_weight: Any = None,
        group: Any = None,
        cluster: Any = None,
    ) -> Self:
        """Count one sequence."""
        self._sink.feed_one((y_true, y_pred), sample_weight, group, cluster=cluster)
        return self

    def accuracy(self) -> float:
        """The share of tags that are right, O included."""
        return self._sink.read(totals.accuracy)

    def report(
        self,
        labels: Labels = None,
        target_names: Iterable[str] | None = None,
        digits: int = 2,
        zero_division: ZeroDivision = "warn",
        confidence: float | None = None,
    ) -> Report:
        """seqeval's report. Support is a number of entities.

        Intervals need rows that were counted with `cluster`.
        """
        options = summaries.ReportOptions(labels, target_names, digits, zero_division, confidence)
        return Report(self._sink.read(summaries.summarize_spans, options))

    def _repr_html_(self) -> str:
        return as_notebook(self.report(zero_division=0))
