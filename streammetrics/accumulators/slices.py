"""An accumulator for every value of several columns, and for every pair of values."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Generic, NoReturn, Self

import numpy as np

from streammetrics.accumulators.base import (
    A,
    BaseAccumulator,
    fill_from_state,
    in_order,
    like,
)
from streammetrics.arrays import Label
from streammetrics.core.counts import Counts
from streammetrics.core.export import Export, Groups
from streammetrics.core.kind import Kind
from streammetrics.core.origins import Provenance
from streammetrics.core.recorder import holding
from streammetrics.core.slicing import Slicing, key_of, where
from streammetrics.errors import show
from streammetrics.inputs.labels import plain
from streammetrics.report.builders import slice_reports
from streammetrics.report.report import Report
from streammetrics.state import State
from streammetrics.stats import slice_search as read
from streammetrics.stats.intervals import Interval, tail
from streammetrics.stats.slice_search import Slice


class Slices(BaseAccumulator, Generic[A], kind="Slices"):
    """The counts of an empty accumulator of any kind, for up to `depth` columns at a time.

    `bins` cuts columns of numbers at these edges. Rows with no value form the slice None.

    >>> from streammetrics import Accumulator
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
        class_axis: int | None = None,
        flatten: bool = False,
        **named: Any,
    ) -> Self:
        """Count a batch as the accumulator does. `group` maps names to columns, or is a frame."""
        arguments = in_order(self._sink.kind.names, columns, named)
        self._sink.update(
            arguments, sample_weight, group, count, class_axis, flatten, None, cluster
        )
        return self

    def update_one(
        self, *values: Any, group: Any, sample_weight: Any = None, cluster: Any = None, **named: Any
    ) -> Self:
        """Count one event. `group` maps names to its values."""
        row = in_order(self._sink.kind.names, values, named)
        self._sink.feed_one(row, sample_weight, group, None, cluster)
        return self

    def _part(self, export: Export, inherited: Provenance) -> A:
        return like(self._blank, holding(self._blank._sink.kind, [export]), inherited)

    @property
    def total(self) -> A:
        """An ordinary accumulator of all rows, as a snapshot."""
        export, provenance = self._contents()
        return self._part(export.total(), provenance.restrict({}, has_groups=False))

    @property
    def columns(self) -> list[str]:
        """The names of the columns, sorted."""
        return list(self._sink.read(lambda counts: counts.columns))

    @property
    def groups(self) -> NoReturn:
        """Always refused."""
        raise AttributeError('Slices have groups for each column, as in slices["region"].')

    def __getitem__(self, columns: str | tuple[str, ...]) -> Mapping[Any, A]:
        """A snapshot of the accumulator of each value, or tuple of values, that occurs."""
        names = tuple(map(str, columns if isinstance(columns, tuple) else [columns]))
        with self._sink.lock:
            export, provenance = self._contents()
            keys, known = self._sink.counts.groups.copy(), self._sink.counts.columns
        if not 0 < len({*names}) == len(names) <= self._slicing.depth or (
            known and {*names} - {*known}
        ):
            raise KeyError(
                f"Name up to {self._slicing.depth} of {list(known)}, not {show(columns)}."
            )
        found = self._slicing.in_order(export.groups.tolist(), names)

        def build(key: Label, part: Export) -> A:
            values = {f"(slice {name})": [value] for name, value in where(str(key)).items()}
            return self._part(part, provenance.restrict(values, has_groups=False))

        groups = Groups(export.by_slice(), keys, build)
        return _ByValue(groups, names, found, isinstance(columns, tuple))

    def worst(self, metric: str = "accuracy", n: int = 10, fdr: float = 0.05) -> list[Slice]:
        """Up to `n` slices whose metric is worse than noise explains, the surest first.

        On average, at most the share `fdr` of them are no worse than the other rows. A slice is
        left out if another one explains it. Averages are over the classes that occur in a slice.
        """
        if isinstance(n, bool) or not isinstance(n, int | np.integer) or n < 0:
            raise ValueError(f"n must be a whole number of at least 0, not {show(n)}.")
        if not isinstance(fdr, float) or not 0 < fdr < 1:
            raise ValueError(f"fdr must be between 0 and 1, as in 0.05, not {show(fdr)}.")
        return read.worst(self._sink.read(Counts.copy), metric, int(n), fdr)

    def gap(self, metric: str, column: str, confidence: float = 0.95) -> Interval[float]:
        """The highest value of a metric among a column's groups, minus the lowest.

        The interval allows for those two having been picked. A warning names the groups in which
        the metric is undefined; they are left out, as are rows with no value in the column.
        """
        tail(confidence)
        counts: Counts[Kind] = self._sink.read(Counts.copy)
        if counts.columns and str(column) not in counts.columns:
            raise ValueError(f"column must be one of {list(counts.columns)}, not {show(column)}.")
        found = read.gap(read.SliceMetric(counts, metric), str(column), confidence)
        read.warn_of_undefined(found, metric, column)
        return found.interval

    def report(self, *args: object, **options: object) -> Report:
        """The report of `total`, with the weak slices, the gaps, and each column's groups."""
        snapshot = self.copy()
        report: Report = snapshot.total.report(*args, **options)  # type: ignore[attr-defined]
        if isinstance(report, Report):
            report = Report(slice_reports.with_slices(report._summary, snapshot._sink.counts))
        return report

    def __repr__(self) -> str:
        n_rows, n_slices = self._sink.read(lambda counts: (counts.n_samples(), len(counts.groups)))
        return f"<Slices of {type(self._blank).__name__}: {n_rows:,} rows, {n_slices:,} slices>"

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
            return self._groups[key_of(dict(zip(self._names, given, strict=True)))]
        except (KeyError, TypeError, ValueError):
            raise KeyError(values) from None
