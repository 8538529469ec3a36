"""`relabel`: the options and the counts that the same rows would give under other labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streammetrics.accumulators.confidence import ConfidenceKind, is_one
from streammetrics.accumulators.estimate_kind import EstimateKind
from streammetrics.accumulators.respelling import (
    Renames,
    can_join_labels,
    respell_export,
    warn_of_misspelling,
)
from streammetrics.accumulators.score_kind import ScoreKind
from streammetrics.accumulators.span import SpanKind
from streammetrics.arrays import Label, Respell, sum_by
from streammetrics.core.counts import Counts
from streammetrics.core.export import Export
from streammetrics.core.kind import Feature, Kind, Values
from streammetrics.core.recorder import Recorder, holding
from streammetrics.errors import show
from streammetrics.inputs import schemes
from streammetrics.inputs.labels import NamedLabels
from streammetrics.stats import variance

_RECOUNT = "Count the relabelled rows again."
_UNEVEN_FROM = 3.0  # standard errors between the shares of an audit's rows that have a truth


def relabel_counts(counts: Counts[Kind], renames: Renames) -> Recorder[Kind]:
    """Return a new recorder with the classes renamed or joined, or refuse if counts cannot tell."""
    kind, export, known = counts.kind, counts.export(), _known_labels(counts)
    _require_keys(counts, known, renames)
    _require_ignored_stays(counts, renames)
    warn_of_misspelling(known, renames)
    moves = {label: renames.get(label, label) for label in known}
    if all(old == new and type(old) is type(new) for old, new in moves.items()):
        return Recorder(kind, counts.copy())
    _require_one_type(moves)
    is_unranked = isinstance(kind, ConfidenceKind) and _positive(counts) is None
    if is_unranked and any(is_one(new) and not is_one(old) for old, new in moves.items()):
        raise ValueError(
            f"1 would be taken for the positive class, whose scores were not kept. {_RECOUNT}"
        )
    joins = _joins(moves)
    if not can_join_labels(kind):
        _require_renaming(kind, moves, joins)
    elif Feature.AUDIT in kind.offers:
        _require_even_sampling(counts, joins)

    def rename(label: Label) -> Label | None:
        return moves.get(label, label)

    def refuse_missing(side: int, label: Label) -> ValueError:
        may_be_wrong = side > 0 and "unanswered" in kind.tables
        return ValueError(
            f"relabel makes {show(label)} a missing value in {kind.names[side]}. To drop such "
            'rows, count with missing="skip"'
            + ', or as misses with missing="wrong"' * may_be_wrong
            + "."
        )

    if (ignored := kind.non_class()) is not None:
        export = _without_truths(export, [x for x in known if moves[x] == ignored])
    new_kind = _relabeled_kind(counts, rename)
    export = respell_export(export, kind, [rename] * len(kind.inputs), None, refuse_missing)
    return holding(new_kind, [export._replace(fields=())])  # which may spell the old classes


def _width(counts: Counts[Kind]) -> int:
    """Return the number of columns of scores or indicators, or 0 if there were none."""
    return len(counts.kind.scales) if isinstance(counts.kind, EstimateKind) else counts.width or 0


def _positive(counts: Counts[Kind]) -> Label | None:
    """Return `pos_label` if it names a class, as it does for one column of scores."""
    kind, width = counts.kind, _width(counts)
    if not isinstance(kind, ScoreKind | EstimateKind) or Feature.SETS in kind.offers:
        return None
    if isinstance(kind, ConfidenceKind):
        return None if kind.why_lacking(counts, True) or not width else kind.pos_label
    is_used = kind.has_pos_label if width == 2 else width < 2 and len(kind.labels or ()) <= 2
    may_exist = kind.labels is None or kind.pos_label in kind.labels or width == 1
    return kind.pos_label if is_used and may_exist else None


def _known_labels(counts: Counts[Kind]) -> list[Label]:
    """Return the labels in the counts, and those that only the options name."""
    kind, labels = counts.kind, counts.labels.contents("labels").tolist()
    if kind.declared_labels is not None and not _predicts_non_class(counts):
        labels = [*kind.declared_labels]
    if isinstance(kind, SpanKind):
        labels += filter(None, (_type_of(tag, kind) for tag in kind.tags or ()))
    if (positive := _positive(counts)) is not None:
        labels.append(positive)
    return list(dict.fromkeys(labels))


def _predicts_non_class(counts: Counts[Kind]) -> bool:
    if (ignored := counts.kind.non_class()) is None:
        return False
    return ignored in counts.export().trimmed().labels.tolist() and counts.n_samples() > 0


def _type_of(tag: str, kind: SpanKind) -> str:
    """Return the type of entity that a tag ends with, or "" for one such as "O"."""
    _, name = schemes.parsed(tag, kind.scheme) or schemes.parsed(tag, "BILOU") or ("", "")
    return name if tag.endswith(name) else ""


def _require_keys(counts: Counts[Kind], known: list[Label], renames: Renames) -> None:
    """Refuse a key that no row could have. One that just has not occurred is fine."""
    possible = {*known, counts.kind.non_class()}
    for old in renames if known else ():
        is_unlike = isinstance(old, str) != isinstance(known[0], str)
        if old not in possible and (is_unlike or counts.kind.labels is not None):
            raise ValueError(
                f"relabel has {show(old)}, which is none of the labels, {show(known[:20])}."
            )


def _require_ignored_stays(counts: Counts[Kind], renames: Renames) -> None:
    kind = counts.kind
    is_of_scores = isinstance(kind, ScoreKind) and Feature.SETS not in kind.offers
    ignored = kind.options()["ignore_index"] if is_of_scores else kind.non_class()
    if ignored is None:
        return
    if renames.get(ignored, ignored) != ignored:
        raise ValueError(
            f"{show(ignored)} is no class here, so the counts lack its true rows. {_RECOUNT}"
        )
    has_truths = "unanswered" in kind.tables and not counts.n_skipped()
    for old, new in renames.items():
        if new == ignored != old and not has_truths:
            raise ValueError(
                f"relabel turns {show(old)} into {show(ignored)}, which is ignored, and these "
                f"counts cannot tell all the rows whose truth it is. {_RECOUNT}"
            )


def _require_one_type(moves: Renames) -> None:
    by_type = {isinstance(new, str): new for new in moves.values() if new is not None}
    if len(by_type) > 1:
        raise ValueError(
            f"relabel would leave the number {show(by_type[False])} beside the text "
            f"{show(by_type[True])}. Give every label a new name of the same type."
        )


def _joins(moves: Renames) -> list[list[Label]]:
    """Return each set of labels that become one."""
    sources: dict[Label | None, list[Label]] = {}
    for old, new in moves.items():
        sources.setdefault(new, []).append(old)
    return [labels for new, labels in sources.items() if new is not None and len(labels) > 1]


def _require_renaming(kind: Kind, moves: Renames, joins: list[list[Label]]) -> None:
    """Refuse all but new names, for counts whose cells are not whole rows."""
    if kind.takes(Values.SCORES):
        why = "The counts do not hold a row's scores together"
        if Feature.SETS not in kind.offers and len(moves) <= 2:
            why = "Scores need two classes"
    elif kind.takes(Values.TAGS):
        why = "The counts do not say which entities shared a place"
    else:
        why = "The counts do not say which labels shared a row"
    if joins:
        raise ValueError(f"{why}, so {show(joins[0])} cannot be joined. {_RECOUNT}")
    for old, new in moves.items():
        if new is None:
            raise ValueError(f"{why}, so {show(old)} cannot be dropped. {_RECOUNT}")
        if kind.takes(Values.TAGS) and not (isinstance(new, str) and new):
            raise ValueError(f"The type of an entity must be text, not {show(new)}.")


def _require_even_sampling(counts: Counts[Kind], joins: list[list[Label]]) -> None:
    """An audit takes the labelled rows of a predicted class for a random sample of that class."""
    tables = counts.cells("labelled"), counts.cells("counts")
    labelled, rows = (sum_by(x.coords[1], 1.0 * x.rows, len(counts.labels)) for x in tables)
    for labels in joins:
        codes = counts.labels.find(labels)
        if len(codes := codes[rows[codes] > 0]) < 2:
            continue
        some, every = labelled[codes], rows[codes]
        if np.abs(variance.g_test(some, every, some.sum(), every.sum())).max() > _UNEVEN_FROM:
            shares = ", ".join(f"{share:.1%}" for share in some / every)
            raise ValueError(
                f"The rows predicted as {show(counts.labels.values(codes))} were labelled at "
                f"different rates ({shares}), so joining those classes would bias the estimates. "
                "Label the same share of each."
            )


def _without_truths(export: Export, labels: Sequence[Label]) -> Export:
    """Drop the rows of single labels that have one of these truths, with their examples."""
    if not (dropped := {*labels}):
        return export
    is_kept = np.array([label not in dropped for label in export.labels.tolist()])
    tables = {
        name: cells.take(is_kept[cells.coords[1]]) if name in export.label_axes else cells
        for name, cells in export.tables.items()
    }
    examples = export.examples and export.examples.moved(
        lambda key, mistake: None if mistake[0] in dropped else (key, mistake)
    )
    return export._replace(tables=tables, examples=examples)


def _relabeled_kind(counts: Counts[Kind], rename: Respell) -> Kind:
    kind = counts.kind
    if isinstance(kind, SpanKind):

        def retag(tag: str) -> str:
            name = _type_of(tag, kind)
            return f"{tag.removesuffix(name)}{rename(name)}" if name else tag

        ignored = kind.ignore_index
        ignored = retag(ignored) if isinstance(ignored, str) else ignored
        return replace(kind, tags=kind.tags and list(map(retag, kind.tags)), ignore_index=ignored)
    labels, positive = _declared_labels(counts, rename), _positive(counts)
    positive = None if positive is None else rename(positive)
    if isinstance(kind, EstimateKind):
        positive = kind.pos_label if positive is None else positive
        return replace(kind, labels=labels, pos_label=positive, fields=())
    if isinstance(kind, ScoreKind) and positive is not None:
        return replace(kind, labels=labels, pos_label=positive, has_pos_label=True)
    return replace(kind, labels=labels)


def _declared_labels(counts: Counts[Kind], rename: Respell) -> Sequence[Label] | None:
    """Return the new option `labels`. A matrix's columns keep their order, and so need it."""
    kind, width, old = counts.kind, _width(counts), counts.kind.declared_labels
    if old is None and width > (Feature.SETS not in kind.offers):
        old = list(range(width))
        if list(map(rename, old)) == old:
            return None
        if len(counts.labels) > width:
            raise ValueError(
                f"These rows came both as matrices of {width} columns and as sets with other "
                f"labels, so the columns cannot be renamed. {_RECOUNT}"
            )
    if old is None:
        return None
    places: dict[Label, int] = {}  # of the old label that gives a class its place and its name
    for place, label in enumerate(old):
        if (new := rename(label)) is None or new == kind.non_class() != label:
            continue
        if new not in places or new == label:
            places[new] = place
    labels = sorted(places, key=places.__getitem__)
    if can_join_labels(kind) and places.keys() <= {*old}:  # so that it merges with later counts
        labels = sorted(places, key={label: place for place, label in enumerate(old)}.__getitem__)
    if isinstance(kind.labels, NamedLabels) and str not in map(type, labels):
        return NamedLabels(labels, (kind.labels.names[places[label]] for label in labels))
    return labels
