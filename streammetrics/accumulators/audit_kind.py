"""The counts of an audit: every prediction with its judge's label, and the few with a truth."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from streammetrics.accumulators.shortcuts import TALLY_FROM, is_like
from streammetrics.accumulators.single import TRUE_LABEL
from streammetrics.advice import Advice, option
from streammetrics.arrays import Array, Figure, Label
from streammetrics.core import layers
from streammetrics.core.counts import Counts
from streammetrics.core.export import Export
from streammetrics.core.kind import (
    JUDGE,
    Additions,
    Axis,
    Feature,
    Input,
    Kind,
    Mistakes,
    Role,
    Rows,
    Shortcut,
    Values,
)
from streammetrics.core.mistakes import confused
from streammetrics.core.recorder import Recorder
from streammetrics.errors import RowError, renumbered, show
from streammetrics.inputs.batch import Batch, read_keys
from streammetrics.inputs.column import DIRECT, Column, MissingColumn
from streammetrics.inputs.labels import Coded
from streammetrics.kernels.audit import count_audited
from streammetrics.kernels.table import Cells, Table
from streammetrics.kernels.tally import tally
from streammetrics.metrics.registry import MetricSpec
from streammetrics.state import State
from streammetrics.stats import audit_bounds
from streammetrics.stats.intervals import Interval
from streammetrics.stats.strata import Strata, uneven_column
from streammetrics.undo import Undo

# The prediction; the judge's label, or else the prediction again; whether there was a judge's; and
# the group that the row was in before a reader pooled the groups, which is 0 in all other counts.
_OF_A_ROW: tuple[Axis, ...] = ("label", "label", range(2), range(1))
_SOURCE = 4
_ONE_BY_ONE = 1 << 18  # rows of a batch, beyond which summing them first is quicker
_NONE_LABELLED = Table(6)  # It has no room, and so stays empty.


def count_seen(
    counts: Counts[Kind], true: object, pred: object, judge: object, group: object
) -> bool:
    """Add a few labels that have all been seen before. One kernel call does, so it is atomic."""
    if not (
        type(true) is type(pred) is np.ndarray and true.dtype == float and pred.dtype in DIRECT
    ):
        return False
    if true.ndim != 1 or true.shape != pred.shape or len(true) > _ONE_BY_ONE:
        return False
    if judge is not None and not is_like(judge, true, DIRECT):
        return False
    every, some = counts.tables.get("counts"), counts.tables.get("labelled", _NONE_LABELLED)
    if type(every) is not Table or type(some) is not Table or counts.is_clustered:
        return False
    if every.dense is None or some.dense is None or every.weights is not None:
        return False
    index = counts.labels.index
    lookup = None if index is None or counts.labels.value_type is bool else index.lookup()
    keys, codes = counts.groups.index, None
    if group is not None:
        if keys is None or counts.groups.value_type is bool or not is_like(group, true, DIRECT):
            return False
        codes = keys.find(group)
    tables = every.dense, some.dense
    return lookup is not None and count_audited(true, pred, judge, codes, lookup, *tables)


def _in_place(recorder: Recorder[Kind], batch: Batch, outer: Undo | None) -> bool:
    """Sum a large batch's predictions where they lie, and convert only the rows with a truth."""
    true, *others = batch.columns
    if batch.size < TALLY_FROM or batch.weights is not None:
        return False
    others = [x for x in (*others, batch.group) if x is not None and type(x) is not MissingColumn]
    coded = [found for column in others if (found := column.in_place()) is not None]
    if len(coded) < len(others) or (given := true.present_rows()) is None:
        return False
    group = None if batch.group is None else coded.pop()
    pred, judge = coded if len(coded) == 2 else (coded[0], None)
    if (summed := _summed(Rows(recorder.counts, (pred, judge), batch.size, group=group))) is None:
        return False
    some, kind = batch.take(given), recorder.kind

    def additions(into: Counts[Kind]) -> Additions:
        yield "counts", place_rows(summed._replace(into=into, segment=batch.segment))
        if some.size:
            parts = list(map(kind.read, kind.inputs, some.columns))
            keys = None if some.group is None else read_keys(some.group)
            yield from _labelled(Rows(into, parts, some.size, None, None, keys, batch.segment))

    try:
        recorder.commit(additions, batch.size, outer)
    except RowError:  # it numbers a cell, so the ordinary path must find the row
        return False
    return True


def _summed(rows: Rows) -> Rows | None:
    """Return rows of a prediction and perhaps a judge's label as fewer rows with counts."""
    (pred, judge), group = rows.parts, rows.group
    if rows.counts is not None or (group is not None and group.absent is not None):
        return None
    columns = [pred.codes, pred.codes if judge is None else judge.codes]
    if has_gaps := judge is not None and judge.absent is not None:
        columns[1:] = np.where(judge.absent, pred.codes, judge.codes), judge.absent.view(np.uint8)
    if (cells := tally(columns + ([] if group is None else [group.codes]), rows.weights)) is None:
        return None
    if judge is not None:
        judge = judge.at(cells.coords[1])._replace(absent=cells.coords[2] > 0 if has_gaps else None)
    return rows._replace(
        parts=(pred.at(cells.coords[0]), judge),
        size=len(cells.rows),
        weights=cells.weights,
        counts=cells.rows,
        group=None if group is None else group.at(cells.coords[-1]),
    )


def place_rows(rows: Rows) -> Cells:
    """Return the cells of rows of a prediction, perhaps a judge's label, and perhaps a truth."""
    pred, judge, *true = rows.parts
    codes, has_judge = rows.codes(pred), np.zeros(rows.size, np.int32)
    judged = codes.copy()
    if judge is not None:
        absent, declared = judge.absent, rows.into.kind.declared
        # An answer that is none of the declared labels, such as "unsure", is as good as no answer.
        absent = declared.lacks(judge) if declared else absent
        given = np.arange(rows.size) if absent is None else np.flatnonzero(~absent)
        with renumbered(given):
            judged[given], has_judge[given] = rows.codes(judge.take(given)), 1
    truths = map(rows.codes, true)
    return rows.at(rows.slots(), codes, judged, has_judge, np.zeros_like(has_judge), *truths)


def _labelled(rows: Rows) -> Additions:
    true, pred, judge = rows.parts
    given = np.arange(rows.size) if true.absent is None else np.flatnonzero(~true.absent)
    with renumbered(given):
        yield "labelled", place_rows(rows._replace(parts=(pred, judge, true)).take(given))


@dataclass(frozen=True, eq=False)
class AuditKind(Kind):
    """A prediction in every row, and in some a truth or a judge's label."""

    inputs = (
        TRUE_LABEL,
        Input("y_pred", Role.PREDICTION, Values.LABELS),
        Input(JUDGE, Role.PREDICTION, Values.LABELS),
    )
    optional_inputs = frozenset({"y_true", JUDGE})
    tables: ClassVar[dict[str, tuple[Axis, ...]]] = {
        "counts": _OF_A_ROW,
        "labelled": (*_OF_A_ROW, "label"),  # those that have a truth are counted here again
    }
    class_axes: ClassVar[dict[str, list[int]]] = {"counts": [1], "labelled": [5]}
    shortcuts: ClassVar[tuple[Shortcut, ...]] = (_in_place,)
    offers = frozenset({Feature.CLASSES, Feature.NEGATIVES, Feature.MATRIX, Feature.AUDIT})

    # The label that `watch` gives to missing predictions. It is no class, so they are all misses.
    no_answer: Label | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.missing == "wrong":
            skip = Advice('missing="skip"', "--skip-missing")
            raise ValueError(
                f"An audit goes by predicted class, and so takes no {option('missing', 'wrong')}. "
                f"Give the missing predictions a label of their own, or drop them with {skip}."
            )
        super().__post_init__()

    def non_class(self) -> Label | None:
        return self.no_answer

    def notes(self) -> State:
        return super().notes() | ({} if self.no_answer is None else {"no_answer": self.no_answer})

    def with_notes(self, state: State) -> Self:
        kind = super().with_notes(state)
        return replace(kind, no_answer=state["no_answer"]) if "no_answer" in state else kind

    def read(self, of: Input, column: Column) -> Coded:
        if column.width is not None:
            raise ValueError(
                f"{of.name} has {column.width} columns, and an audit needs one label per row. Of "
                "scores, pass the class that they predict."
            )
        labels = column.labels()
        if of.name not in self.optional_inputs:
            return labels
        # A column of integers becomes one of floats where it has gaps. Its labels do not.
        if labels.values is None:
            return labels._replace(value_type=int) if labels.value_type is float else labels
        if float not in set(map(type, labels.values)):
            return labels
        return labels._replace(values=[int(x) if type(x) is float else x for x in labels.values])

    def cells(self, rows: Rows) -> Additions:
        _, pred, judge = rows.parts
        has_none = judge.absent is not None and judge.absent.all()
        every = rows._replace(parts=(pred, None if has_none else judge))
        summed = _summed(every) if rows.size >= TALLY_FROM else None
        try:
            cells = place_rows(summed or every)
        except RowError:  # it may number a cell, so the rows go one by one to find theirs
            cells = place_rows(every)
        yield "counts", cells
        yield from _labelled(rows)

    def mistakes(self, rows: Rows) -> Mistakes:
        return confused(*rows.parts[:2])  # Only the rows with a truth are known to be wrong.

    def why_biased(self, counts: Counts[Kind], fixed: Sequence[str] = ()) -> str:
        # Slices overlap, so neither their total nor another column's can allow for this one.
        if (column := uneven_column(counts, fixed)) is None:
            return ""
        return (
            f"Some values of {show(column)} were labelled more often than others, and an audit of "
            "slices cannot correct for that. Group by this column alone, or choose one of its "
            "values with --where."
        )

    def before_pooling(self, export: Export) -> Export:
        tables = dict(export.tables)
        for name, cells in tables.items():
            if layers.plain(name) != "skipped":
                coords = list(cells.coords)
                coords[_SOURCE] = coords[0] // layers.stride(name)
                tables[name] = cells.at(*coords)
        return export._replace(tables=tables)

    def estimated(self, counts: Counts[Kind], by_group: bool) -> Cells:
        return Strata.of(counts, by_group).confusion()

    def why_unknown(self, counts: Counts[Kind]) -> str:
        return audit_bounds.why_unknown(counts)

    def intervals(
        self, counts: Counts[Kind], names: Sequence[MetricSpec], z: float, seed: int
    ) -> list[Interval[Figure]]:
        return audit_bounds.intervals(counts, names, z, seed)


def recode_rows(cells: Cells, lookups: Sequence[Array]) -> tuple[Cells, Array]:
    """Give a table's labels the codes in each input's lookup, where -1 makes one missing.

    Return the cells that remain in the table, and which cells have lost their prediction.
    """
    slots, old, judge, has_judge, source, *true = cells.coords
    pred, judge = lookups[1][old], lookups[-1][judge]
    has_judge = has_judge * (judge >= 0)
    true = [lookups[0][axis] for axis in true]
    moved = cells.at(slots, pred, np.where(has_judge, judge, pred), has_judge, source, *true)
    return moved.take(np.min([pred, *true], axis=0) >= 0), pred < 0
