"""An accumulator for every value of several columns, and for every pair of values."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Generic, NoReturn, Self

import numpy as np

from streammetrics.accumulators.base import A, BaseAccumulator, fill_from_state, in_order, like
from streammetrics.accumulators.glossary import documented
from streammetrics.arrays import Label
from streammetrics.core.counts import Counts
from streammetrics.core.export import Export, Groups
from streammetrics.core.kind import Kind
from streammetrics.core.origins import Provenance
from streammetrics.core.recorder import Recorder, holding
from streammetrics.core.slicing import Slicing, key_of, where
from streammetrics.errors import show
from streammetrics.inputs.labels import plain
from streammetrics.report.builders import slice_reports
from streammetrics.report.report import Report
from streammetrics.report.wording import counted
from streammetrics.state import State
from streammetrics.stats import gaps, slice_search
from streammetrics.stats.intervals import Interval, tail
from streammetrics.stats.slice_search import Slice


@documented
class Slices(BaseAccumulator, Generic[A], kind="Slices"):
    """An accumulator for each value of several columns, and for each pair of values.

    Use it to find where a model fails. `slices["region"]` maps each value of that column to an
    ordinary accumulator, and `slices["region", "age"]` does so for each pair of values that occurs.
    Those are snapshots, which later updates do not change. Rows with no value form the slice None.

    `metrics`, `interval` and `report` are those of all rows, and `table` takes the names of the
    columns in `by`. There is no `groups` or `group_metrics`.

    Parameters
    ----------
    accumulator : accumulator
        An empty accumulator of any kind, whose options each slice has.
    depth : int
        The most columns that one slice combines. 1 leaves out the pairs, and 3 adds triples.
    bins : dict of str to list of float, optional
        For columns of numbers, the edges at which to cut them into ranges. A column with over
        10,000 values is refused.

    Examples
    --------
    >>> from streammetrics import Accumulator, Slices
    >>> slices = Slices(Accumulator(), bins={"age": [30]})
    >>> slices.update([1, 1, 0], [1, 0, 0], group={"area": ["EU", "EU", "US"], "age": [20, 40, 40]})
    <Slices of Accumulator: 3 rows, 7 slices>
    >>> slices["area"]["EU"].accuracy(), slices["area", "age"]["EU", "under 30"].accuracy()
    (0.5, 1.0)
    """

    __iter__ = None  # or `in` and loops would ask for the columns 0, 1, 2

    def __init__(
        self, accumulator: A, depth: int = 2, bins: Mapping[str, Sequence[float]] | None = None
    ) -> None:
        is_plain = isinstance(accumulator, BaseAccumulator) and not isinstance(accumulator, Slices)
        if not is_plain or accumulator.n_samples or accumulator.n_skipped:
            raise ValueError(
                f"Slices wrap an empty accumulator, not {show(accumulator)}. Use its empty(). "
                "A window goes around the slices."
            )
        self._blank, self._slicing = accumulator.empty(), Slicing.of(depth, bins)
        super().__init__(dataclasses.replace(accumulator._sink.kind, slicing=self._slicing))

    def update(
        self,
        *columns: Any,
        group: Any,
        sample_weight: Any = None,
        count: Any = None,
        cluster: Any = None,
        example: Any = None,
        class_axis: int | None = None,
        flatten: bool = False,
        **named: Any,
    ) -> Self:
        """Count a batch of rows, in the total and in each of their slices.

        Parameters
        ----------
        *columns : array-like
            What the wrapped accumulator's `update` takes, such as `y_true` and `y_pred`.
        group : dict of str to array-like, or data frame
            The columns to slice by, by name, with a value for each row.
        {sample_weight}
        {count}
        {cluster}
        {example}
        {class_axis}
        {flatten}
        **named : array-like
            The same as `columns`, but given by name, as in `y_pred=...`.

        {returns_updated}

        Examples
        --------
        >>> from streammetrics import Accumulator, Slices
        >>> slices = Slices(Accumulator()).update([1, 1], [1, 0], group={"region": ["EU", "US"]})
        >>> list(slices["region"])
        ['EU', 'US']
        """
        arguments = in_order(self._sink.kind.names, columns, named)
        self._sink.update(
            arguments, sample_weight, group, count, cluster, example, class_axis, flatten
        )
        return self

    def update_one(
        self,
        *values: Any,
        group: Any,
        sample_weight: Any = None,
        cluster: Any = None,
        example: Any = None,
        **named: Any,
    ) -> Self:
        """Count one event.

        Parameters
        ----------
        *values : object
            What the wrapped accumulator's `update_one` takes, such as `y_true` and `y_pred`.
        group : dict
            The event's value in each column to slice by.
        {event_weight}
        {event_cluster}
        {event_example}
        **named : object
            The same as `values`, but given by name, as in `y_pred=...`.

        {returns_updated}

        Examples
        --------
        >>> from streammetrics import Accumulator, Slices
        >>> slices = Slices(Accumulator()).update_one(1, 1, group={"region": "EU", "os": "iOS"})
        >>> slices.columns
        ['os', 'region']
        """
        row = in_order(self._sink.kind.names, values, named)
        self._sink.feed_one(row, sample_weight, group, cluster, example)
        return self

    def _around(self, recorder: Recorder[Kind], inherited: Provenance) -> Self:
        twin = super()._around(recorder, inherited)
        twin._blank = like(self._blank, Recorder(recorder.kind.unsliced))  # noqa: SLF001
        return twin

    def _part(self, export: Export, inherited: Provenance) -> A:
        return like(self._blank, holding(self._blank._sink.kind, [export]), inherited)

    @property
    def total(self) -> A:
        """An ordinary accumulator of all rows, as a snapshot that later updates do not change."""
        self._sink.read(self._sink.kind.require_total)
        export, provenance = self._contents()
        return self._part(export.total(), provenance.restrict({}, has_groups=False))

    @property
    def columns(self) -> list[str]:
        """The names of the columns that the rows are sliced by, sorted."""
        return list(self._sink.read(lambda counts: counts.columns))

    @property
    def groups(self) -> NoReturn:
        """Not available. Ask for the groups of one column, as in `slices["region"]`."""
        raise AttributeError('Slices have groups for each column, as in slices["region"].')

    def __getitem__(self, columns: str | tuple[str, ...]) -> Mapping[Any, A]:
        """A snapshot of the accumulator of each value, or tuple of values, that occurs."""
        names = tuple(map(str, columns if isinstance(columns, tuple) else [columns]))
        with self._sink.lock:
            export, provenance = self._contents()
            keys, known = self._sink.counts.groups.copy(), self._sink.counts.columns
            bias = self._sink.kind.why_biased(self._sink.counts, names)
        if not 0 < len({*names}) == len(names) <= self._slicing.depth or (
            known and {*names} - {*known}
        ):
            raise KeyError(
                f"Name up to {self._slicing.depth} of {list(known)}, not {show(columns)}."
            )
        found = self._slicing.in_order(export.groups.tolist(), names)

        def build(key: Label, part: Export) -> A:
            if bias:  # The values can still be listed.
                raise ValueError(bias)
            values = {f"(slice {name})": [value] for name, value in where(str(key)).items()}
            return self._part(part, provenance.restrict(values, has_groups=False))

        groups = Groups(export.by_slice(), keys, build)
        return _ByValue(groups, names, found, isinstance(columns, tuple))

    def worst(self, metric: str = "accuracy", n: int = 10, fdr: float = 0.05) -> list[Slice]:
        """Find the slices whose metric is worse than noise explains.

        Each slice is tested against all other rows. A slice is left out if another one explains it.
        If one user has many rows, count them with `cluster`, or that user can skew a slice.

        Parameters
        ----------
        metric : str
            A name that `metrics` takes. Averages are over the classes that occur in a slice.
        n : int
            The largest number of slices to return.
        fdr : float
            The false discovery rate. On average, at most this share of the slices that are found
            are really no worse than the other rows.

        Returns
        -------
        list of Slice
            The weak slices, the surest first. The list is empty if none is clearly worse.

        Examples
        --------
        {regions}
        >>> (weak,) = slices.worst("accuracy")
        >>> weak.where, weak.value, weak.rest
        ({'region': 'EU'}, 0.7, 0.95)
        """
        if isinstance(n, bool) or not isinstance(n, int | np.integer) or n < 0:
            raise ValueError(f"n must be a whole number of at least 0, not {show(n)}.")
        if not isinstance(fdr, float) or not 0 < fdr < 1:
            raise ValueError(f"fdr must be between 0 and 1, as in 0.05, not {show(fdr)}.")
        return slice_search.worst(self._sink.read(Counts.copy), metric, int(n), fdr)

    def gap(
        self,
        metric: str,
        column: str | Sequence[str],
        confidence: float = 0.95,
        *,
        ratio: bool = False,
    ) -> Interval[float]:
        """Return the highest value of a metric among a column's groups, minus the lowest.

        The gap in "selection-rate:1" is the demographic parity difference, and the gap in
        "true-positive-rate:1" is the equal opportunity difference. Rows with no value in the column
        are left out. So are groups in which the metric is undefined, which a warning names.

        Parameters
        ----------
        metric : str
            A name that `metrics` takes.
        column : str or list of str
            The column whose values are the groups. With several columns, up to `depth`, each
            combination of their values is a group.
        {confidence}
        ratio : bool
            Whether to return the lowest value divided by the highest instead. The ratio of
            "selection-rate:1" is the demographic parity ratio, or disparate impact.

        Returns
        -------
        Interval
            The gap and its bounds, which allow for the two extremes having been picked. If the low
            bound is 0, or the high bound of a ratio is 1, the gap may be noise.

        Examples
        --------
        {regions}
        >>> gap = slices.gap("recall:1", "region")
        >>> round(gap.estimate, 2), gap.low > 0
        (0.25, True)
        >>> round(slices.gap("recall:1", "region", ratio=True).estimate, 2)
        0.74
        """
        tail(confidence)
        counts: Counts[Kind] = self._sink.read(Counts.copy)
        names = list(map(str, column if isinstance(column, list | tuple) else [column]))
        for name in names if counts.columns else ():
            if name not in counts.columns:
                raise ValueError(f"column must be one of {list(counts.columns)}, not {show(name)}.")
        if not 0 < len({*names}) == len(names):
            raise ValueError(f"Name one column or more, each once, not {show(column)}.")
        if len(names) > (depth := self._slicing.depth):
            raise ValueError(
                f"These slices combine at most {counted(depth, 'column')}. To cross {show(names)}, "
                f"count with Slices(..., depth={len(names)})."
            )
        found = gaps.gap(slice_search.SliceMetric(counts, metric), names, confidence, bool(ratio))
        gaps.warn_of_undefined(found, metric, names)
        return found.interval

    def report(self, *args: object, **options: object) -> Report:
        """Return the report of all rows, with the weak slices, the gaps and each column's groups.

        Parameters
        ----------
        *args, **options
            The arguments of the wrapped accumulator's `report`, such as `digits` or `confidence`.

        Returns
        -------
        Report
            Print it, or write it with a method such as `to_html`. Slices of a `PairedAccumulator`
            give the comparison of all rows instead.

        Examples
        --------
        {regions}
        >>> import json
        >>> len(json.loads(slices.report(zero_division=0).to_json())["weak_slices"])
        1
        """
        snapshot = self.copy()
        report: Report = snapshot.total.report(*args, **options)  # type: ignore[attr-defined]
        if isinstance(report, Report):
            report = Report(slice_reports.with_slices(report._summary, snapshot._sink.counts))
        return report

    def __repr__(self) -> str:
        n_rows, n_slices = self._sink.read(lambda counts: (counts.n_samples(), len(counts.groups)))
        sizes = f"{counted(n_rows, 'row')}, {counted(n_slices, 'slice')}"
        return f"<Slices of {type(self._blank).__name__}: {sizes}>"

    def _report_to_show(self) -> Report | None:
        return self.total._report_to_show()  # noqa: SLF001

    def _counts_state(self) -> State:
        state = super()._counts_state() | {"options": self._slicing._asdict(), "of": self._blank}
        del state["declared"]  # `of` has those
        return state

    @classmethod
    def _restore(cls, state: State) -> Self:
        depth, bins = (state["options"][name] for name in Slicing._fields)
        return fill_from_state(cls(state["of"], depth, bins), state)


def for_groups(accumulator: BaseAccumulator, names: object) -> BaseAccumulator:
    """Slices of it, if the columns of groups are named in a list."""
    return Slices(accumulator) if isinstance(names, list) else accumulator


def unsliced(accumulator: BaseAccumulator) -> BaseAccumulator:
    """An empty accumulator of the kind that slices wrap."""
    return accumulator.empty().total if isinstance(accumulator, Slices) else accumulator.empty()


class _ByValue(Mapping[Any, A]):
    """The slices of some columns, by their values."""

    def __init__(
        self, groups: Groups[A], names: tuple[str, ...], keys: list[str], as_tuples: bool
    ) -> None:
        self._groups, self._names, self._keys, self._as_tuples = groups, names, keys, as_tuples

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[Any]:
        values = (tuple(map(where(key).get, self._names)) for key in self._keys)
        return values if self._as_tuples else (value for (value,) in values)

    def __repr__(self) -> str:
        return f"<{len(self):,} slices>"

    def __getitem__(self, values: Any) -> A:
        try:
            given = map(plain, values if self._as_tuples else [values])
            key = key_of(dict(zip(self._names, given, strict=True)))
        except (TypeError, ValueError):
            raise KeyError(values) from None
        try:
            return self._groups[key]
        except KeyError:
            raise KeyError(values) from None
