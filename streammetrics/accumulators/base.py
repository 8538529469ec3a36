"""What every accumulator can do: copy, merge, split by group, save, and give metrics by name."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from streammetrics.accumulators import signatures
from streammetrics.advice import (
    Advice,
)
from streammetrics.arrays import Label
from streammetrics.core.counts import Counts
from streammetrics.core.export import Export, Groups
from streammetrics.core.kind import Kind
from streammetrics.core.origins import Provenance
from streammetrics.core.recorder import Recorder, holding
from streammetrics.errors import show
from streammetrics.inputs.labels import NamedLabels, checked
from streammetrics.metrics import registry
from streammetrics.metrics.classes import Average
from streammetrics.state import State, Stored
from streammetrics.stats import estimates
from streammetrics.stats.estimates import Level
from streammetrics.stats.intervals import Interval
from streammetrics.stats.subjects import Subject
from streammetrics.undo import Undo

if TYPE_CHECKING:
    import pyarrow as pa

A = TypeVar("A", bound="BaseAccumulator")

MAKE_PARTS_ALIKE = Advice(
    "Make every part from one object, with empty().", "Make all states with the same options."
)
_COMPARED = {"options", "declared", "of", "labels", "groups", "width", "tables"}


class BaseAccumulator(Stored):
    """The public face of a `Recorder`. A subclass adds its options, `update` and its figures."""

    def __init__(self, kind: Kind) -> None:
        self._sink: Recorder[Any] = Recorder(kind)
        self._sink.begin_writing()

    @property
    def n_samples(self) -> int:
        """The number of rows counted, whatever their weights."""
        return self._sink.read(Counts.n_samples)

    @property
    def n_skipped(self) -> int:
        """The number of rows dropped under `missing="skip"`."""
        return self._sink.read(Counts.n_skipped)

    @property
    def labels(self) -> list[Any]:
        """The classes: as declared, or else those seen so far, sorted."""
        return self._sink.read(Counts.classes)

    @property
    def groups(self) -> Mapping[Any, Self]:
        """A read-only snapshot of each group's own accumulator, sorted by key."""
        with self._sink.lock:
            export, provenance = self._contents()
            keys = self._sink.counts.groups.copy()

        return Groups(export, keys, functools.partial(self._group, provenance))

    def _group(self, provenance: Provenance, key: Label, part: Export) -> Self:
        inherited = provenance.restrict({"(group)": [key]}, has_groups=False)
        return like(self, holding(self._sink.kind, [part]), inherited)

    def _contents(self) -> tuple[Export, Provenance]:
        """Return the counts and their origins, as of the same moment."""
        with (sink := self._sink).lock:
            provenance = sink.provenance()  # which also counts the events that wait
            return sink.counts.export(), provenance

    def metrics(self, *names: str, prefix: str = "") -> dict[str, float]:
        """Metrics by name, such as "macro-f1" and "recall:spam"; with none, this kind's usual ones.

        Each key is `prefix` and the name. A rate that is 0/0 counts as 0, without a warning.
        """
        return prefixed(prefix, self._named(checked_names(names)))

    def table(
        self, *names: str, by: str | Sequence[str] | None = None, confidence: float | None = None
    ) -> "pa.Table":
        """Return any metrics by class, group, time or slice, with a row for each figure.

        Parameters
        ----------
        *names : str
            Metrics by name, as for `metrics`. With "class" in `by`, a bare name such as "recall"
            gives a figure for each class. By default, the usual metrics.
        by : str or list of str, optional
            Any of "class", "group", the columns of slices and, for a `TimeWindow`, "time".
        confidence : float, optional
            The level of the intervals, such as 0.95. Without it, the bounds are null.

        Returns
        -------
        pyarrow.Table
            The columns of `by`, and then `metric`, `value`, `low`, `high` and `n_samples`, which
            is the number of rows of that group, time or slice. A rate of 0/0 is null. With
            `confidence`, a last column, `reason`, says why a figure's bounds are withheld.

        Examples
        --------
        >>> from streammetrics import Accumulator
        >>> acc = Accumulator().update(["a", "b", "b"], ["a", "b", "a"], group=["EU", "EU", "US"])
        >>> table = acc.table("recall", by=["group", "class"])
        >>> table.select(["group", "class", "value"]).to_pydict()
        {'group': ['EU', 'EU', 'US', 'US'], 'class': ['a', 'b', 'a', 'b'], 'value': [1.0, 1.0, None, 0.0]}
        """  # noqa: E501
        from streammetrics.stats.table import axes_of, metric_table  # which imports pyarrow

        return metric_table(self._sink.copy().counts, checked_names(names), axes_of(by), confidence)

    def _named(self, names: Sequence[str]) -> dict[str, float]:
        return self._sink.read(registry.named, names)

    @signatures.bounds
    def interval(
        self,
        metric: str,
        average: Average | None = "macro",
        confidence: float = 0.95,
        seed: int = 0,
        *,
        sequential: bool = False,
        **options: Any,
    ) -> Interval[Any]:
        """A confidence interval for a metric by its name, or for a method with its `options`.

        With `average=None` a rate gives arrays in label order. Rows that were counted without
        `cluster` must be independent draws. To look more than once as rows come in, and stop at
        what you see, pass `sequential`. Where no bounds would hold their level, they are NaN, and
        the result's `reason` says why.
        """
        subject = Subject.of(snapshot_of(self), metric, average, options)
        return estimates.interval(subject, Level(confidence, sequential), seed)

    def empty(self) -> Self:
        """A new accumulator with the same options and no counts."""
        return like(self, Recorder(self._sink.kind))

    def copy(self) -> Self:
        """An independent accumulator with the same options and counts."""
        with self._sink.lock:
            return like(self, self._sink.copy(), self._sink.provenance())

    def reset(self) -> Self:
        """Forget all counts, and all labels that were not declared."""
        with (sink := self._sink).lock, Undo() as undo:
            undo.keep(sink, "counts", "log", "writer")
            sink.replace(Counts(sink.kind))
            sink.begin_writing()
        return self

    def merge(self, *others: Self) -> Self:
        """Add the counts of `others`, which stay as they are, and return this accumulator.

        It adds whatever it is given. To count stored states once each, use `combine`.
        """
        for other in others:
            require_alike(self, other)
        self._sink.merge(self._sink.add, [other._contents() for other in others])
        return self

    def __add__(self, other: Self) -> Self:
        return self.copy().merge(other) if isinstance(other, BaseAccumulator) else NotImplemented

    def __radd__(self, zero: int) -> Self:
        return self.copy() if isinstance(zero, int) and zero == 0 else NotImplemented

    def __iadd__(self, other: Self) -> Self:
        return self.merge(other)

    def __copy__(self) -> Self:
        return self.copy()

    def __repr__(self) -> str:
        def describe(counts: Counts[Kind]) -> str:
            groups = f", {len(counts.groups):,} groups" if len(counts.groups) else ""
            return f"{counts.n_samples():,} rows, {len(counts.class_codes()):,} labels{groups}"

        return f"<{self._kind}: {self._sink.read(describe)}>"

    def _state(self) -> State:
        return self._sink.with_origins(self._counts_state)

    def _state_of_unit(self, origin: str) -> State:
        return self._sink.with_origins(self._counts_state, origin)

    def _counts_state(self) -> State:
        """The state without its origins."""
        kind = self._sink.kind

        def contents(counts: Counts[Kind]) -> State:
            export = counts.export()
            return export.canonical(counts.labels.order(), counts.groups.order()) | export.notes()

        options = {"options": kind.options(), "declared": len(kind.labels or ())}
        notes: State = kind.notes()
        return options | self._sink.read(contents) | notes

    def _compared(self) -> State:
        state = {key: value for key, value in self._counts_state().items() if key in _COMPARED}
        for table in state["tables"].values():  # weights of 1 are the same as none
            table.setdefault("weights", table["rows"].astype(np.float64))
        return state

    @classmethod
    def _restore(cls, state: State) -> Self:
        labels = state["labels"][: state["declared"]]
        options = state["options"] | ({"labels": labels} if labels else {})
        restored = cls(**options)
        for name in restored._sink.kind.options().keys() - options.keys():
            raise KeyError(name)  # its default might not be what was counted with
        if (kind := restored._sink.kind.with_notes(state)) is not restored._sink.kind:
            BaseAccumulator.__init__(restored, kind)
        return fill_from_state(restored, state)


def fill_from_state(accumulator: A, state: State) -> A:
    """Give a new accumulator the counts and the origins of a state."""
    recorder = accumulator._sink
    recorder.add([Export.from_state(state, recorder.kind)])
    recorder.take_origins(state["origins"])
    return accumulator


def snapshot_of(accumulator: BaseAccumulator) -> Counts[Kind]:
    """A copy of all its rows' counts, so that a long read keeps no update waiting."""
    recorder = accumulator._sink
    if recorder.kind.slicing:
        return holding(recorder.kind.unsliced, [recorder.read(Counts.export).total()]).counts
    return recorder.read(Counts.copy)


def like(accumulator: A, recorder: Recorder[Kind], inherited: Provenance | None = None) -> A:
    """An accumulator of the same class around another recorder, as a new writer."""
    recorder.begin_writing(inherited)
    twin = object.__new__(type(accumulator))
    for name, value in (vars(accumulator) | {"_sink": recorder}).items():
        setattr(twin, name, value)
    return twin


def declared(labels: Iterable[Label] | None) -> Sequence[Label] | None:
    """The option `labels`, checked."""
    if labels is None or isinstance(labels, range):
        return labels
    if isinstance(labels, int):
        raise ValueError(f"labels must be a list of labels, as in range({labels}), not {labels}.")
    listed = checked(labels, "labels")
    if isinstance(labels, Mapping) and not isinstance(labels, Counter):
        return _by_id(listed, list(labels.values()))
    if isinstance(labels, set | frozenset) and len(listed) > 1:
        if str in map(type, listed):  # which comes out in another order in each process
            raise ValueError(
                "labels is a set, which has no order for the columns of scores to follow. Pass a "
                "list in their order, such as sorted(labels) for a model of scikit-learn."
            )
        return sorted(listed)
    return listed


def _by_id(keys: list[Label], values: list[object]) -> Sequence[Label]:
    """Return the keys of a `label2id` or an `id2label`, in the order of the IDs."""
    places = range(len(keys))
    ids = [int(x) for x in values if isinstance(x, int | np.integer)]
    has_ids, is_by_id = len(set(ids)) == len(keys), set(keys) == set(places)
    if has_ids and is_by_id and set(ids) == set(places) and ids != keys:
        raise ValueError("Either side of labels could be the IDs. Pass a list, in their order.")
    if has_ids and not is_by_id:
        return [keys[place] for place in sorted(places, key=ids.__getitem__)]
    order = places if str in map(type, keys) else sorted(places, key=keys.__getitem__)
    labels, names = [keys[place] for place in order], [values[place] for place in order]
    are_names = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
    return NamedLabels(labels, map(str, names)) if are_names else labels


def require_alike(accumulator: BaseAccumulator, other: object) -> None:
    mine = accumulator._sink.kind
    if not isinstance(other, BaseAccumulator) or other._kind != accumulator._kind:
        raise ValueError(f"Cannot merge {type(other).__name__} into {type(accumulator).__name__}.")
    if (theirs := other._sink.kind) is mine:
        return
    if mine.slicing and type(mine) is not type(theirs):
        raise ValueError("Cannot merge the slices of unlike kinds of accumulator.")
    ours, others = (
        kind.options()
        | {"labels": kind.declared_labels}
        | (kind.slicing._asdict() if kind.slicing else {})
        for kind in (mine, theirs)
    )
    for name in ours | others:
        if ours.get(name) != others.get(name):
            raise ValueError(
                f"Cannot merge {name}={show(others.get(name))} into {name}={show(ours.get(name))}. "
                f"{MAKE_PARTS_ALIKE}"
            )


def in_order(
    names: tuple[str, ...], given: tuple[object, ...], named: dict[str, object]
) -> tuple[object, ...]:
    """The arguments `names`, of which the first were given by position and the rest by name."""
    if len(given) == len(names) and not named:
        return given
    rest = names[len(given) :]
    # An audit's judge may be left out.
    if len(given) > len(names) or not {*rest} - {"judge"} <= named.keys() <= {*rest}:
        raise TypeError(f"This takes the arguments {', '.join(names)}.")
    return (*given, *map(named.get, rest))


def checked_names(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if not isinstance(name, str):
            raise ValueError(
                f"Give each metric's name as an argument of its own, not {show(name)}."
            )
    return names


def prefixed(prefix: str, values: dict[str, float]) -> dict[str, float]:
    return {prefix + name: value for name, value in values.items()} if prefix else values
