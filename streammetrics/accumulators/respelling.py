"""Counts as they would be, had their rows spelled labels or groups otherwise."""

import difflib
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from streammetrics.accumulators.audit_kind import recode_rows
from streammetrics.arrays import Array, Label, Respell
from streammetrics.core import layers
from streammetrics.core.examples import Cell, Mistake, cell_key
from streammetrics.core.export import Export
from streammetrics.core.kind import Feature, Kind
from streammetrics.errors import show, warn
from streammetrics.inputs.labels import Coded, is_missing, one
from streammetrics.inputs.vocabulary import listed
from streammetrics.kernels.table import Cells, concatenate

_MOST_COMPARED = 20_000  # pairs of labels, in the search for a misspelt one
Renames = dict[Label, Label | None]  # None makes a label a missing value
# Makes the error for a label, in the input at this place, that may not become a missing value.
Refusal = Callable[[int, Label], ValueError]


def read_mapping(mapping: object) -> Renames:
    """Check the argument of `relabel`."""
    if not isinstance(mapping, Mapping):
        raise ValueError(f'relabel takes a mapping such as {{"yes": 1}}, not {show(mapping)}.')
    return {
        one(old, "relabel"): None if is_missing(new) else one(new, "relabel")
        for old, new in mapping.items()
    }


def can_join_labels(kind: Kind) -> bool:
    """Whether its cells are whole rows. From those of sets, no join of labels can be counted."""
    return "unanswered" in kind.tables or Feature.AUDIT in kind.offers


def respell_export(
    export: Export, kind: Kind, labels: Sequence[Respell], groups: Respell | None, refusal: Refusal
) -> Export:
    """Respell labels and the keys of groups. `labels` has a function for each input, or none."""
    if export.examples is not None:
        export = _respell_examples(export, kind, labels, groups)
    if groups:
        export = export._replace(groups=_listed("groups", export.groups.tolist(), groups))
    if not labels:
        return export
    if can_join_labels(kind):
        return _respell_rows(export, kind, labels, refusal)
    return export._replace(labels=_listed("labels", export.labels.tolist(), labels[0]))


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


def _respell_rows(
    export: Export, kind: Kind, respells: Sequence[Respell], refusal: Refusal
) -> Export:
    """Recode each input's axis, and move the rows with a missing value as `kind.missing` says."""
    old, new_codes = export.labels.tolist(), dict[Label, int]()

    def recode(respell: Respell) -> Array:
        new = map(respell, old)
        return np.array([-1 if x is None else new_codes.setdefault(x, len(new_codes)) for x in new])

    def refuse_missing(side: int, codes: Array) -> ValueError:
        lost = (old[x] for x in np.unique(codes) if lookups[side][x] < 0)
        return refusal(side, min(lost, key=str))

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


def warn_of_misspelling(known: Sequence[Label], renames: Renames) -> None:
    """Point out a key that no row has, if it looks like a label that the mapping does not name.

    It is no error, since one part of the rows may lack a label that the others have.
    """
    labels, named = {*known}, {*renames, *renames.values()}
    absent = [old for old in renames if isinstance(old, str) and old not in labels]
    if len(absent) * len(known) > _MOST_COMPARED:
        return
    for old in absent:
        stem = re.sub(r"\d+", "", old)  # class_7 is no misspelling of class_1
        others = (str(x) for x in known if x not in named and re.sub(r"\d+", "", str(x)) != stem)
        by_case = {label.casefold(): label for label in others}
        for near in difflib.get_close_matches(old.casefold(), by_case, 1, 0.8):
            warn(f"relabel has {show(old)}, which no row has. Did you mean {show(by_case[near])}?")
