"""What every accumulator can do: copy, merge, split by group, save, and give metrics by name."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

import numpy as np

from streammetrics.accumulators import signatures
from streammetrics.accumulators.glossary import documented
from streammetrics.advice import Advice
from streammetrics.arrays import Label
from streammetrics.core.counts import Counts
from streammetrics.core.export import Export, Groups
from streammetrics.core.kind import JUDGE, Feature, Kind
from streammetrics.core.origins import Origin, Provenance
from streammetrics.core.recorder import Recorder, holding
from streammetrics.errors import show
from streammetrics.inputs.labels import NamedLabels, checked, one
from streammetrics.metrics import registry, selection
from streammetrics.metrics.classes import Average
from streammetrics.report.wording import counted
from streammetrics.state import State, Stored
from streammetrics.stats import estimates
from streammetrics.stats.estimates import Level
from streammetrics.stats.intervals import Interval
from streammetrics.stats.subjects import Subject
from streammetrics.undo import Undo

if TYPE_CHECKING:
    import pyarrow as pa

    from streammetrics.report.report import Report

    class Printer(Protocol):
        """What IPython passes to `_repr_pretty_`."""

        def text(self, text: str) -> None: ...


A = TypeVar("A", bound="BaseAccumulator")

MAKE_PARTS_ALIKE = Advice(
    "Make every part from one object, with empty().", "Make all states with the same options."
)
_COMPARED = {"options", "declared", "of", "labels", "groups", "width", "tables", "examples"}


@documented
class BaseAccumulator(Stored):
    """The public face of a `Recorder`. A subclass adds its options, `update` and its figures."""

    def __init__(self, kind: Kind) -> None:
        self._sink: Recorder[Any] = Recorder(kind)
        self._sink.begin_writing()

    @property
    def n_samples(self) -> int:
        """The number of rows counted, whatever their weights.

        A row that was given with a `count` counts that many times.
        """
        return self._sink.read(Counts.n_samples)

    @property
    def n_skipped(self) -> int:
        """The number of rows dropped under `missing="skip"`."""
        return self._sink.read(Counts.n_skipped)

    @property
    def labels(self) -> list[Any]:
        """The classes: as declared, or else those seen so far, sorted.

        Results with one value per class are in this order.
        """
        return self._sink.read(Counts.classes)

    @property
    def groups(self) -> Mapping[Any, Self]:
        """A read-only mapping from each group's key to its own accumulator, sorted by key.

        The groups are those given to `update` as `group`. Each accumulator is a snapshot, which
        later updates do not change.

        Examples
        --------
        >>> from streammetrics import Accumulator
        >>> acc = Accumulator().update([1, 0, 1], [1, 0, 0], group=["EU", "US", "US"])
        >>> list(acc.groups), acc.groups["US"].accuracy()
        (['EU', 'US'], 0.5)
        """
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
            assert sink.writer is not None
            sink.flush()
            return (export := sink.counts.export()), sink.writer.provenance(export.n_seen())

    def metrics(
        self,
        *names: str,
        prefix: str = "",
        labels: Iterable[Label] | None = None,
        per: selection.Per = None,
    ) -> dict[str, float]:
        """Return metrics by name, as a flat dict that a logger takes.

        Parameters
        ----------
        *names : str
            The metrics, from the list below. With none, they are accuracy and macro precision,
            recall and F1. Scores add ROC AUC and log loss, and entities have micro averages.
        {prefix}
        {averaged_labels}
        {per}

        Returns
        -------
        dict of str to float
            The value of each name. A rate that is 0/0 counts as 0, without a warning. A class that
            has not occurred yet gives NaN. A pair of models has "a/" and "b/" before each name.

        Notes
        -----
        These are the names, in which `_` may stand for `-`. A name that this kind of accumulator
        cannot compute is refused.

        - Of all rows: `accuracy`, `balanced-accuracy`, `mcc`, `kappa`, `linear-kappa`,
          `quadratic-kappa`, and `coverage`, the share of rows neither skipped nor unanswered.
        - An average: `macro-`, `weighted-`, `micro-` or `samples-` before `precision`, `recall`,
          `f1` (or `dice`), `f2` (or any other beta), `jaccard` (or `iou`), `specificity`, `npv`
          or `false-negative-rate`.
        - Of one class: one of those rates, `selection-rate`, `true-positive-rate` or
          `false-positive-rate`, followed by a colon and the class, as in `recall:spam`.
        - Of multilabel data: `exact-match` and `hamming-loss`.
        - Of scores: `roc-auc` and `average-precision` (also with an average or a class),
          `log-loss`, `brier-score`, `calibration-error` and `top-5-accuracy` (or any other k).
        - Operating points of scores, with any share in place of the number, and also with an
          average or a class: `recall-at-precision-0.9`, `precision-at-recall-0.8`,
          `recall-at-fpr-0.01`, `precision-at-top-0.01`, `lift-at-top-0.1` and `ks`. A target that
          no threshold reaches gives a recall of 0, and a top share takes in all ties at its cut.
          `best_threshold` gives the threshold.
        - Your own: any name that was given to `register_metric`.

        Examples
        --------
        {pets}
        >>> acc.metrics("macro-recall", "precision:cat", prefix="val/")
        {'val/macro-recall': 0.75, 'val/precision:cat': 0.5}

        Dice without the background 0, of all pixels together and then as a mean over the images:

        >>> acc = Accumulator().update([0, 1, 1, 1], [1, 1, 1, 1], group=["a", "a", "b", "b"])
        >>> acc.metrics("macro-dice", labels=[1])
        {'macro-dice': 0.8571428571428571}
        >>> acc.metrics("macro-dice", labels=[1], per="group")
        {'macro-dice': 0.8333333333333333}
        """
        if labels is None and per is None:
            return prefixed(prefix, self._named(checked_names(names)))
        options = checked_names(names), selection.read_labels(labels), per
        return prefixed(prefix, self._sink.read(selection.named, *options))

    def table(
        self, *names: str, by: str | Sequence[str] | None = None, confidence: float | None = None
    ) -> "pa.Table":
        """Return any metrics by class, group, time or slice, with a row for each figure.

        Parameters
        ----------
        *names : str
            Metrics by name, as for `metrics`. With "class" in `by`, a bare name such as "recall"
            gives a figure for each class. By default, the usual metrics.
        {by}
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
        >>> for row in table.select(["group", "class", "value"]).to_pylist():
        ...     print(row)
        {'group': 'EU', 'class': 'a', 'value': 1.0}
        {'group': 'EU', 'class': 'b', 'value': 1.0}
        {'group': 'US', 'class': 'a', 'value': None}
        {'group': 'US', 'class': 'b', 'value': 0.0}
        """
        from streammetrics.stats.table import axes_of, metric_table  # which imports pyarrow

        return metric_table(self._sink.copy().counts, checked_names(names), axes_of(by), confidence)

    def examples(self, true: Label | None, pred: Label | None) -> list[str]:
        """Return up to ten IDs or texts of the rows that were mistaken in one way.

        They come from the argument `example` of `update`. The ten distinct values with the
        smallest fixed hash are kept, so they are a uniform sample of the distinct values, and are
        the same for any split, order or merge of the rows. Each group and slice has its own, as in
        `acc.groups["EU"].examples(...)`. For a pair of models, ask `pair.a` or `pair.b`.

        Parameters
        ----------
        true : int, bool, str or None
            The true label. For multilabel data and entities, None asks for the rows in which
            `pred` was predicted and is not true.
        pred : int, bool, str or None
            The label that was predicted in its place. None asks for the rows in which `true` was
            missed, of multilabel data and entities, or that had no answer under `missing="wrong"`.

        Returns
        -------
        list of str
            The values as text, so 7 and "7" are one value. A text of over 300 characters loses its
            middle. The list is empty if no such row had an example.

        Raises
        ------
        ValueError
            If no row was given an `example`, or if the two labels are no mistake.

        Notes
        -----
        Rows that have no example, or a weight of 0, give none. So after a merge with counts that
        have no examples, the sample is one of the other rows.

        An accumulator keeps at most 100,000 values over all groups and mistakes. Beyond that, those
        with the largest hashes leave, so the rarest mistakes are the first to have fewer than ten.

        Examples
        --------
        >>> from streammetrics import Accumulator
        >>> true, pred = ["billing", "billing", "fraud"], ["billing", "fraud", "fraud"]
        >>> acc = Accumulator().update(true, pred, example=["Refund?", "Charged twice", "Stolen"])
        >>> acc.examples("billing", "fraud")
        ['Charged twice']
        """
        true, pred = (
            x if x is None else one(x, name) for name, x in (("true", true), ("pred", pred))
        )
        return self._sink.read(_examples_of, true, pred)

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
        """Return a metric with its confidence interval.

        Rows that were counted without `cluster` must be independent of each other. If one user or
        document has many rows, pass its ID to `update` as `cluster`, or the interval is too narrow.

        Parameters
        ----------
        {interval_options}

        Returns
        -------
        Interval
            The estimate, and its low and high bounds. Where no bounds would hold their level, they
            are NaN, and the result's `reason` says why.

        Raises
        ------
        ValueError
            If the counts cannot tell how much the metric varies. That is so for weighted rows, and
            for most metrics of scores, label sets and entities, unless the rows were counted with
            `cluster`. Use `cluster=True` for independent rows.

        Examples
        --------
        >>> from streammetrics import Accumulator
        >>> acc = Accumulator().update([1, 1, 0], [1, 0, 0], count=[40, 10, 50])
        >>> [round(x, 2) for x in acc.interval("accuracy")]
        [0.9, 0.83, 0.94]
        >>> [round(x, 2) for x in acc.interval("recall:1", confidence=0.9)]
        [0.8, 0.69, 0.88]
        """
        subject = Subject.of(snapshot_of(self), metric, average, options)
        return estimates.interval(subject, Level(confidence, sequential), seed)

    def empty(self) -> Self:
        """Return a new accumulator with the same options and no counts.

        Make each worker's accumulator this way, so that all of them can be merged.

        Returns
        -------
        accumulator
            An object of the same class.

        Examples
        --------
        >>> from streammetrics import Accumulator
        >>> fresh = Accumulator(["cat", "dog"]).update(["cat"], ["dog"]).empty()
        >>> fresh.n_samples, fresh.labels
        (0, ['cat', 'dog'])
        """
        return like(self, Recorder(self._sink.kind))

    def copy(self) -> Self:
        """Return an independent accumulator with the same options and counts.

        Two accumulators are equal under `==` if their options and counts are, whoever counted the
        rows. Sums of weights need only agree to a relative 1e-9.

        Returns
        -------
        accumulator
            An object of the same class. Updates to either do not change the other.

        Examples
        --------
        {pets}
        >>> before = acc.copy()
        >>> before == acc
        True
        >>> acc.update_one("cat", "dog").n_samples, before.n_samples
        (7, 6)
        """
        with self._sink.lock:
            return like(self, self._sink.copy(), self._sink.provenance())

    def relabel(self, mapping: Mapping[Any, Label | None]) -> Self:
        """Return a new accumulator in which some classes are renamed or joined.

        The result is what counting the relabelled rows would have given, in every group, slice and
        cluster. So a stored baseline can follow a change of taxonomy.

        Parameters
        ----------
        mapping : dict
            The new label of each old one. Labels that get the same name are joined, and the others
            stay as they are. Each label is renamed once, so two can swap. None makes a label a
            missing value, which the option `missing` then handles. A label that no row has is
            allowed, unless the labels are declared. It gives a warning if it looks misspelt.

        Returns
        -------
        accumulator
            An object of the same class, with the same origins. Its declared labels, `pos_label` and
            tags are renamed too. Columns of scores keep their order, and stand for the new labels.

        Raises
        ------
        ValueError
            If the counts cannot tell the result. The classes of scores, label sets and entities can
            be renamed, but neither joined nor dropped. An audit cannot join predicted classes that
            were labelled at different rates.

        Examples
        --------
        >>> from streammetrics import Accumulator
        >>> acc = Accumulator().update(["cat", "kitten", "dog"], ["kitten", "kitten", "dog"])
        >>> joined = acc.relabel({"kitten": "cat"})
        >>> joined.labels, joined.accuracy()
        (['cat', 'dog'], 1.0)
        """
        from streammetrics.accumulators import (  # which import the subclasses' kinds
            relabel,
            respelling,
        )

        renames = respelling.read_mapping(mapping)
        with (sink := self._sink).lock:
            return self._around(sink.read(relabel.relabel_counts, renames), sink.provenance())

    def _around(self, recorder: Recorder[Kind], inherited: Provenance) -> Self:
        """Return an accumulator of this class around a recorder, whose options may differ."""
        return like(self, recorder, inherited)

    def reset(self) -> Self:
        """Forget all counts, and all labels that were not declared.

        Returns
        -------
        self
            This accumulator, now empty, with its options unchanged.

        Examples
        --------
        {pets}
        >>> acc.reset().n_samples, acc.labels
        (0, [])
        """
        with (sink := self._sink).lock, Undo() as undo:
            undo.keep(sink, "counts", "log", "writer")
            sink.replace(Counts(sink.kind))
            sink.begin_writing()
        return self

    def merge(self, *others: Self) -> Self:
        """Add the counts of other accumulators to this one.

        The result is what one accumulator would hold had it counted all of the rows. `a += b` does
        the same, while `a + b` and `sum(parts)` give a new accumulator. All of these add whatever
        they are given, even twice. To count stored states once each, use `combine`.

        Parameters
        ----------
        *others : accumulator
            Accumulators of the same class and with the same options. They are not changed.

        Returns
        -------
        self
            This accumulator, with the counts added.

        Raises
        ------
        ValueError
            If an accumulator has another class or other options. Nothing is added.

        Examples
        --------
        >>> from streammetrics import Accumulator
        >>> first = Accumulator().update(["cat", "dog"], ["cat", "cat"])
        >>> second = Accumulator().update(["dog", "bird"], ["dog", "bird"])
        >>> first.merge(second).accuracy()
        0.75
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
            rows, labels = counts.n_samples(), len(counts.class_codes())
            groups = [counted(len(counts.groups), "group")] if len(counts.groups) else []
            return ", ".join([counted(rows, "row"), counted(labels, "label"), *groups])

        return f"<{self._kind}: {self._sink.read(describe)}>"

    def _repr_pretty_(self, printer: "Printer", cycle: bool) -> None:
        """IPython adds figures. `repr` has none, since messages and debuggers call it too."""
        from streammetrics.accumulators import display

        printer.text(self._sink.read(display.as_text, repr(self)[1:-1]))

    def _repr_html_(self) -> str:
        from streammetrics.accumulators import display

        return self._sink.read(display.as_html, repr(self)[1:-1], self._report_to_show)

    def _report_to_show(self) -> "Report | None":
        """Return the report whose tables a notebook shows, if this kind has a quick one."""
        return None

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
        if not state.get("examples", {}).get("cells"):
            state.pop("examples", None)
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


def _examples_of(counts: Counts[Kind], true: Label | None, pred: Label | None) -> list[str]:
    kind = counts.kind
    kind.require_mistakes()
    if Feature.PAIR in kind.offers:
        raise ValueError("Each model has its own mistakes. Use a.examples() or b.examples().")
    if Feature.MATRIX not in kind.offers and (true is None) == (pred is None):
        raise ValueError(
            "Here a mistake is a missed label or an extra one. Use examples(label, None) for the "
            "first, and examples(None, label) for the second."
        )
    if true == pred or (true is None and Feature.MATRIX in kind.offers):
        raise ValueError("Examples are kept only of mistakes. Give a true label, and another one.")
    for label in (x for x in (true, pred) if x is not None):
        is_unlike = counts.label_type() and isinstance(label, str) != (counts.label_type() is str)
        if is_unlike or (counts.labels.declared and not counts.labels.holds(label)):
            raise ValueError(f"{show(label)} is none of the labels, {show(counts.classes()[:20])}.")
    if (examples := kind.examples(counts)) is None and counts.n_samples():
        raise ValueError("No row has an example. Pass IDs or texts to update(), as example=.")
    return [] if examples is None else examples.pooled((true, pred)).texts((true, pred))


def fill_from_state(accumulator: A, state: State) -> A:
    """Give a new accumulator the counts and the origins of a state."""
    recorder = accumulator._sink
    recorder.add([Export.from_state(state, recorder.kind)])
    recorder.take_origins(state["origins"])
    return accumulator


def merge_stored(accumulator: BaseAccumulator, states: list[tuple[State, list[Origin]]]) -> None:
    """Merge states with the options of this accumulator, without making objects of them."""
    recorder, parts = accumulator._sink, []
    for state, origins in states:
        export = Export.from_state(state, recorder.kind)
        parts.append((export, Provenance.of(origins, export.n_seen())))
    recorder.merge(recorder.add, parts)


def snapshot_of(accumulator: BaseAccumulator) -> Counts[Kind]:
    """A copy of all its rows' counts, so that a long read keeps no update waiting."""
    recorder = accumulator._sink
    if recorder.kind.slicing:
        recorder.read(recorder.kind.require_total)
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
    if len(given) > len(names) or not {*rest} - {JUDGE} <= named.keys() <= {*rest}:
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
