"""New counts from old ones, as if their rows had been spelled otherwise.

Only a whole column shows what some labels mean, and by then its rows have been counted.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streammetrics.accumulators.audit_kind import recode_rows
from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.advice import option, remedy_for_missing
from streammetrics.arrays import Array, Label
from streammetrics.core import layers
from streammetrics.core.counts import Counts
from streammetrics.core.examples import Cell, Mistake, cell_key
from streammetrics.core.export import Export
from streammetrics.core.kind import Feature, Kind
from streammetrics.core.rows import ONLY_PREDICTIONS
from streammetrics.core.slicing import key_of, where
from streammetrics.errors import show
from streammetrics.inputs.labels import Coded
from streammetrics.inputs.vocabulary import listed
from streammetrics.io.diagnostics import LabelError
from streammetrics.io.spelling import Respell
from streammetrics.kernels.table import Cells, concatenate
from streammetrics.monitor.time_windows import WindowByTime

Target = BaseAccumulator | WindowByTime[Any]  # of any accumulator, and windows are invariant


def can_join_labels(kind: Kind) -> bool:
    """Whether its cells are whole rows. From those of sets, no join of labels can be counted."""
    return "unanswered" in kind.tables or Feature.AUDIT in kind.offers


def recount(
    counts: Target, blank: Target, labels: Sequence[Respell], groups: Mapping[str, Respell]
) -> Target:
    """Return the counts with the options of `blank`, and with their values respelled.

    `labels` has a function for each input, or none, and `groups` one for some columns. A label
    that becomes None is a missing value.
    """
    kind = blank._sink.kind

    def respell_group(key: Label) -> Label | None:
        if not kind.slicing:
            return next(iter(groups.values()))(key)
        values = where(str(key))
        return key_of(values | {n: groups[n](x) for n, x in values.items() if x and n in groups})

    def respell(export: Export) -> Export:
        if export.examples is not None:
            export = _respell_examples(export, kind, labels, respell_group if groups else None)
        if groups:
            export = export._replace(
                groups=_listed("groups", export.groups.tolist(), respell_group)
            )
        if not labels:
            return export
        if can_join_labels(kind):
            return _respell_rows(export, kind, labels)
        return export._replace(labels=_listed("labels", export.labels.tolist(), labels[0]))

    new = blank.empty()
    if isinstance(counts, WindowByTime) and isinstance(new, WindowByTime):
        old = counts._sink.contents()
        panes = [(index, respell(pane)) for index, pane in old.panes]
        new._sink.add([old._replace(total=respell(old.total), panes=panes)])
    elif isinstance(counts, BaseAccumulator) and isinstance(new, BaseAccumulator):
        new._sink.add([respell(counts._sink.read(Counts.export))])
    return new


def _listed(name: str, values: list[Label], respell: Respell) -> Coded:
    return listed(name, [x if (new := respell(x)) is None else new for x in values])


def _respell_examples(
    export: Export, kind: Kind, labels: Sequence[Respell], groups: Respell | None
) -> Export:
    """Move examples with their rows. Those that are now right, or are skipped, leave."""
    assert export.examples is not None
    old, old_keys, can_join = export.labels.tolist(), export.groups.tolist(), can_join_labels(kind)
    new_keys = old_keys if groups is None else _listed("groups", old_keys, groups).tolist()
    keys = dict(zip(old_keys, map(cell_key, new_keys), strict=True))
    if can_join and labels:
        sides = [list(map(respell, old)) for respell in labels]
    else:
        sides = [_listed("labels", old, labels[0]).tolist() if labels else old] * 3
    names = [dict(zip(old, map(cell_key, new), strict=True)) for new in sides]

    def move(key: Label | None, mistake: Mistake) -> Cell | None:
        true, *answers = new = tuple(map(dict.get, names, mistake))
        is_lost = can_join and (true is None or (None in answers and kind.missing != "wrong"))
        return None if is_lost or {*answers} == {true} else (keys.get(key), new)

    return export._replace(examples=export.examples.moved(move))


def _respell_rows(export: Export, kind: Kind, respells: Sequence[Respell]) -> Export:
    """Recode each input's axis, and move the rows with a missing value as `kind.missing` says."""
    old, new_codes = export.labels.tolist(), dict[Label, int]()

    def recode(respell: Respell) -> Array:
        new = map(respell, old)
        return np.array([-1 if x is None else new_codes.setdefault(x, len(new_codes)) for x in new])

    def refuse_missing(side: int, codes: Array) -> LabelError:
        value = min((old[x] for x in np.unique(codes) if lookups[side][x] < 0), key=str)
        may_be_wrong = side > 0 and "unanswered" in kind.tables
        remedy = ONLY_PREDICTIONS if kind.missing == "wrong" else remedy_for_missing(may_be_wrong)
        return LabelError(
            f"{kind.names[side]} has {show(value)}, which stands for a missing "
            f"value here. {remedy} If it is a class, pass {option('text_labels', True)}."
        )

    lookups, parts = list(map(recode, respells)), defaultdict[str, list[Cells]](list)
    for name, cells in export.tables.items():
        if layers.plain(name) == "skipped":
            parts[name].append(cells)
            continue
        slots, *axes = cells.coords
        if Feature.AUDIT in kind.offers:
            kept, is_lost = recode_rows(cells, lookups)
            if is_lost.any() and kind.missing != "skip":
                raise refuse_missing(1, axes[0])
            parts[name].append(kept)
            if layers.plain(name) == "counts":
                parts[layers.of(name) + "skipped"].append(Cells((slots,), cells.rows).take(is_lost))
            continue
        # A bit for each missing prediction, in whose place the truth stands.
        gaps = axes.pop() if layers.plain(name) == "unanswered" else np.zeros(len(slots), np.int32)
        true, *answers = (x[axis].astype(np.int32) for x, axis in zip(lookups, axes, strict=True))
        for number, answer in enumerate(answers):
            gaps = gaps | (answer < 0).astype(np.int32) << number
        answers = [np.where(gaps >> number & 1, true, x) for number, x in enumerate(answers)]
        is_lost = (true < 0) | ((gaps > 0) & (kind.missing != "wrong"))
        if is_lost.any() and kind.missing != "skip":
            side = next(n for n, axis in enumerate(axes) if (lookups[n][axis] < 0).any())
            raise refuse_missing(side, axes[side])
        layer, is_whole = layers.of(name), ~is_lost & (gaps == 0)
        parts[layer + "skipped"].append(Cells((slots,), cells.rows).take(is_lost))
        parts[layer + "counts"].append(cells.at(slots, true, *answers).take(is_whole))
        unanswered = cells.at(slots, true, *answers, gaps)
        parts[layer + "unanswered"].append(unanswered.take(~is_lost & ~is_whole))
    filled = {name: [x for x in cells if len(x.rows)] for name, cells in parts.items()}
    tables = {name: concatenate(cells) for name, cells in filled.items() if cells}
    labels = [*new_codes] if tables.keys() & export.label_axes else []
    return export._replace(labels=listed("labels", labels), tables=tables).trimmed()
