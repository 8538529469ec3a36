"""The fast paths for columns of labels. Each counts all rows of a batch, or declines."""

from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np

from streammetrics.accumulators.device import tally_on_device
from streammetrics.advice import LABELS, Advice
from streammetrics.arrays import Array
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Additions, Kind, Rows, Shortcut
from streammetrics.core.recorder import Recorder
from streammetrics.errors import RowError, renumbered, show
from streammetrics.inputs.batch import Batch
from streammetrics.inputs.column import DIRECT, FLOATS, ArrayColumn, Column
from streammetrics.inputs.grids import GridColumn
from streammetrics.inputs.labels import INT64, Coded
from streammetrics.kernels.argmax import argmax
from streammetrics.kernels.keys import count_known, count_plain
from streammetrics.kernels.strided import count_winners
from streammetrics.kernels.table import Cells, Table
from streammetrics.kernels.tally import tally
from streammetrics.undo import Undo

TALLY_FROM = 1 << 13  # rows; fewer are quicker to add as they are
_SMALL = 1 << 14  # rows of a batch, or cells of a table
_FEW_SCORES = 1 << 19
_FUSED_CLASSES = 1 << 9


def count_seen(counts: Counts[Any], true: Array, pred: Array, weights: Any, group: Any) -> bool:
    """Add a few labels that have all been seen before. One kernel call does, so it is atomic."""
    table, index = counts.tables.get("counts"), counts.labels.index
    if type(table) is not Table or table.dense is None or index is None:
        return False
    if not (true.ndim == 1 and pred.ndim in (1, 2) and len(true) == len(pred) <= _SMALL):
        return False
    if counts.is_clustered:
        return False
    lookup = index.lookup()
    if are_scores := pred.ndim == 2:
        is_few = pred.dtype in FLOATS and 0 < pred.size <= _FEW_SCORES
        if not (is_few and _labels_are_columns(counts.kind, pred.shape[1])):
            return False
        if counts.kind.labels is None and (lookup is None or len(lookup) > pred.shape[1] + 1):
            return False  # an earlier label may have no column, and must not pass for having one
        pred = argmax(pred)
    if true.dtype not in DIRECT or pred.dtype not in DIRECT:
        return False
    if counts.labels.value_type is bool and not true.dtype == pred.dtype == bool:
        return False
    ignored = counts.kind.ignore_index
    if weights is group is ignored is table.weights is None and lookup is not None:
        return count_plain(true, pred, lookup, table.dense)  # which declines the -1 of a NaN
    if are_scores and pred[pred.argmin()] < 0:
        return False
    if ignored is not None and (type(ignored) is not int or ignored not in INT64):
        return False
    groups = weighted = None
    if group is not None:
        keys = counts.groups.index
        if keys is None or counts.groups.value_type is bool or not is_like(group, true, DIRECT):
            return False
        groups = group, keys.store, keys.slots
    if weights is not None or table.weights is not None:
        if table.weights is None or not is_like(weights, true, FLOATS):
            return False
        weighted = weights, table.weights
    return count_known(true, pred, index.store, index.slots, ignored, table.dense, groups, weighted)


def _labels_are_columns(kind: Kind, width: int) -> bool:
    """Whether the columns of scores stand for 0, 1, 2 and on."""
    return width > 1 and (kind.labels is None or kind.n_numbered == width)


def refuse_strays(rows: Rows) -> None:
    """Refuse a truth that no column of scores stands for, such as padding or a class from 1 on."""
    kind, true = rows.into.kind, rows.parts[0]
    n_scores = rows.parts[1].n_scores or rows.parts[-1].n_scores  # of either model of a pair
    if not n_scores or kind.labels is not None:
        return
    if true.values is None:
        is_stray = (true.codes < 0) | (true.codes >= n_scores)
    else:
        is_stray = np.array([x not in range(n_scores) for x in true.values]).take(true.codes)
    if not is_stray.any():
        return
    if (ignored := kind.ignored(true)) is not None:
        is_stray &= ~ignored
    if rows.weights is not None:
        is_stray &= rows.weights > 0
    if is_stray.any():
        (label,) = true.take(is_stray.nonzero()[0][:1]).tolist()
        raise RowError(true.name, f"the label {show(label)}", is_stray, no_column(n_scores))


def no_column(width: int) -> str:
    """Say what to do about a truth that is none of the default classes of a matrix."""
    padding = Advice(" If it marks rows to leave out, pass it as ignore_index.", "")
    return f"The columns of scores stand for 0 to {width - 1}; name others with {LABELS}.{padding}"


def is_like(array: object, column: Array, dtypes: frozenset[object]) -> TypeGuard[Array]:
    return type(array) is np.ndarray and array.shape == column.shape and array.dtype in dtypes


def _seen_before(recorder: Recorder[Kind], batch: Batch, outer: Undo | None) -> bool:
    if not recorder.counts.tables or len(batch.columns) > 2 or batch.segment is not None:
        return False
    arrays = [c.values for c in batch.given() if type(c) is ArrayColumn and c.absent is None]
    if len(arrays) < len(batch.given()):
        return False
    weights, group = (
        None if c is None else c.in_numpy().values for c in (batch.weights, batch.group)
    )
    with recorder.lock:
        table = recorder.counts.tables.get("counts")
        if not isinstance(table, Table) or table.rows.size > _SMALL:
            return False
        if outer is not None:
            table.protect(outer)
        recorder.log.running = None
        return count_seen(recorder.counts, arrays[0], arrays[1], weights, group)


def _on_device(recorder: Recorder[Kind], batch: Batch, outer: Undo | None) -> bool:
    if (found := tally_on_device(_coded_columns(batch), batch.weights)) is None:
        return False
    (coded, cells), declared = found, recorder.kind.declared_labels
    if (ignored := recorder.kind.ignored(coded[0])) is not None:
        coded, cells = [part.take(~ignored) for part in coded], cells.take(~ignored)
    for place, column in enumerate(batch.columns):
        if column.width is not None:  # the winning columns stand for the declared labels
            if coded[place].codes.min(initial=0) < 0:
                return False
            coded[place] = coded[place]._replace(values=declared, n_scores=column.width)
    return _commit(recorder, batch, coded, cells, outer)


def _fused(recorder: Recorder[Kind], batch: Batch, outer: Undo | None) -> bool:
    """Find the winners of a model's scores and count them, in one pass over its memory."""
    true, scores, ignored = *batch.columns[:2], recorder.kind.non_class()
    if not (isinstance(scores, GridColumn) and scores.is_whole() and len(batch.given()) == 2):
        return False
    if scores.width > _FUSED_CLASSES or not _labels_are_columns(recorder.kind, scores.width):
        return False
    if ignored is not None and (type(ignored) is not int or ignored not in INT64):
        return False
    if (labels := true.in_place()) is None or labels.values or not (memory := scores.strided()):
        return False
    cells = count_winners(memory, labels.codes, ignored)
    coded = [labels, Coded(scores.name, labels.codes)]
    return cells is not None and _commit(recorder, batch, coded, cells, outer)


def _in_place(recorder: Recorder[Kind], batch: Batch, outer: Undo | None) -> bool:
    if batch.size < TALLY_FROM:
        return False
    columns = _coded_columns(batch)
    coded = [found for column in columns if (found := column.in_place()) is not None]
    if len(coded) < len(columns):
        return False
    weights = None if batch.weights is None else batch.weights.numbers()
    cells = tally([part.codes for part in coded], weights)
    return cells is not None and _commit(recorder, batch, coded, cells, outer)


IN_ORDER: tuple[Shortcut, ...] = (_seen_before, _fused, _on_device, _in_place)


def _coded_columns(batch: Batch) -> list[Column]:
    return [*batch.columns] if batch.group is None else [*batch.columns, batch.group]


def _commit(
    recorder: Recorder[Kind], batch: Batch, coded: Sequence[Coded], cells: Cells, outer: Undo | None
) -> bool:
    n_inputs = len(batch.columns)
    group = coded[n_inputs] if batch.group is not None else None

    def additions(into: Counts[Kind]) -> Additions:
        rows = Rows(into, coded[:n_inputs], batch.size, group=group, segment=batch.segment)
        return placed(as_rows(rows, cells))

    try:
        recorder.commit(additions, batch.size, outer)
    except RowError:  # it numbers a cell, so the ordinary path must find the row
        return False
    return True


def as_rows(rows: Rows, summed: Cells) -> Rows:
    """Cells over the codes of these rows' columns, as fewer rows with counts."""
    parts = [part.at(axis) for part, axis in zip(rows.parts, summed.coords, strict=False)]
    group = None if rows.group is None else rows.group.at(summed.coords[-1])
    return Rows(
        rows.into, parts, len(summed.rows), summed.weights, summed.rows, group, rows.segment
    )


def placed(rows: Rows) -> Additions:
    """Rows of labels as cells of the table "counts", without those that are ignored."""
    refuse_strays(rows)  # here, since a large batch has been summed to a few rows by now
    kept: Array | range = range(rows.size)
    if (ignored := rows.into.kind.ignored(rows.parts[0])) is not None:
        (kept,) = (~ignored).nonzero()
        rows = rows.take(kept)
    with renumbered(kept):
        codes = [rows.codes(part) for part in rows.parts]
        slots = rows.slots()
    # Labels or keys that lay too far apart to be tallied are close together as codes.
    if rows.counts is None and rows.size >= TALLY_FROM:
        columns = codes if rows.group is None else [*codes, slots]
        if summed := tally(columns, rows.weights):
            slots = slots[: len(summed.rows)] if rows.group is None else summed.coords[-1]
            return [("counts", summed.at(slots, *summed.coords[: len(codes)]))]
    return [("counts", rows.at(slots, *codes))]
