"""The predictions that a run skipped for lack of a truth, and whether that biases its figures."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from streammetrics.accumulators.score_kind import ScoreKind
from streammetrics.accumulators.single import LabelKind
from streammetrics.advice import USE_AUDIT
from streammetrics.arrays import Array, Label
from streammetrics.core import layers
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.core.slicing import keys_in, where
from streammetrics.errors import show
from streammetrics.inputs.amounts import read_counts
from streammetrics.inputs.batch import Batch, Numbers, read_keys
from streammetrics.inputs.column import Column
from streammetrics.inputs.labels import Coded, as_text
from streammetrics.io.spelling import Respell
from streammetrics.state import State
from streammetrics.stats.strata import biased_parts, weights_as_rows

# The column and the value of a group, or nothing for all rows. Groups of one column need no name.
Part = tuple[()] | tuple[str, str | None]
# Rows by part and predicted class. Values are known by their text, whatever their type becomes.
Tally = Counter[tuple[Part, str]]
Tallies = list[Tally]  # one for each model
Division = tuple[Array, Sequence[Part | None]]  # the number of each row's part, and those parts


def may_be_biased(kind: Kind) -> bool:
    """Whether it drops rows that have no truth, and predicts one class for each."""
    is_single = isinstance(kind, LabelKind | ScoreKind) and Feature.MATRIX in kind.offers
    return is_single and kind.missing == "skip"


def tally_unlabelled(kind: Kind, batch: Batch) -> Tallies:
    """Return the predictions of a batch's rows that have no truth."""
    absent = batch.columns[0].labels().absent
    if absent is None or not len(rows := np.flatnonzero(absent)):
        return []
    batch = batch.take(rows)
    times = np.ones(len(rows)) if batch.counts is None else read_counts(batch.counts).values
    answers, _ = kind.arranged(batch.columns[1:], batch.fields)
    answers = answers[:1] if isinstance(kind, ScoreKind) else answers  # and not a confidence
    divisions = [(np.zeros(len(rows), np.intp), [()]), *_divisions(kind, batch.group)]
    return [_tally(_predicted(kind, x.as_matrix()), times, divisions) for x in answers]


def _divisions(kind: Kind, group: Column | None) -> Iterator[Division]:
    """Yield the groups of the rows, or their slices by each column."""
    if group is not None and kind.slicing:
        for keys in keys_in(group):
            yield keys.codes, [_part(kind, line) for line in keys.lines]
    elif group is not None:
        coded = read_keys(group)
        given = slice(None) if coded.absent is None else ~coded.absent
        codes, places = np.unique(coded.codes[given], return_inverse=True)
        slots = np.zeros(len(group), np.intp)
        slots[given] = places + 1
        yield slots, [_part(kind, key) for key in (None, *coded.at(codes).tolist())]


def _part(kind: Kind, key: Label | None) -> Part | None:
    """Return the part that a key stands for, or None for a slice by several columns."""
    values = where(str(key)) if kind.slicing else {"": key}
    (column, value), *others = values.items()
    return None if others else (column, None if value is None else as_text(value))


def _predicted(kind: Kind, column: Column) -> Coded:
    if column.width is not None:
        return column.winners()._replace(values=kind.declared_labels)
    if not isinstance(kind, ScoreKind) or kind.has_predicted_labels:
        return column.labels()
    scores = Numbers.of(column)
    is_positive = kind.predicts(scores.values, scores.rounded).view(np.uint8)
    return Coded(column.name, is_positive, _sides(kind), scores.absent)


def _sides(kind: ScoreKind) -> list[str]:
    return [f"not {kind.pos_label}", str(kind.pos_label)]


def _tally(labels: Coded, amounts: Array, divisions: Sequence[Division]) -> Tally:
    given = slice(None) if labels.absent is None else ~labels.absent
    codes, places = np.unique(labels.codes[given], return_inverse=True)
    names, found = list(map(as_text, labels.at(codes).tolist())), Tally()
    for numbers, parts in divisions:
        cells, within = np.arange(len(names)), places
        if len(parts) > 1:
            joined = numbers[given].astype(np.int64) * len(names) + places
            cells, within = np.unique(joined, return_inverse=True)
        sums = np.bincount(within, amounts[given]).tolist()
        for cell, amount in zip(cells.tolist(), sums, strict=True):
            if (part := parts[cell // len(names)]) is not None:
                found[part, names[cell % len(names)]] += amount
    return found


def as_state(tallies: Tallies) -> list[list[list[object]]]:
    return [[[label, n, *part] for (part, label), n in x.items()] for x in tallies]


def from_state(position: State) -> Tallies:
    saved = position.get("unlabelled", ())
    return [Counter({(tuple(part), label): n for label, n, *part in x}) for x in saved]


def add_tallies(a: Tallies, b: Tallies) -> Tallies:
    return [x + y for x, y in zip(a, b, strict=True)] if a and b else a or b


def tally_counted(counts: Counts[Kind], by_weight: bool = False) -> Tallies:
    """Return the predictions of the rows that were counted."""

    def tallies() -> Iterator[Tally]:
        wanted = ["", layers.SLICES]
        for model in counts.kind.models(counts, wanted).values():
            kind, decided, found = model.kind, model.kind.decisions(model, wanted), Tally()
            keys = decided.groups.contents("").tolist()
            rest = None if kind.slicing else _part(kind, None)
            views: list[tuple[Counts[Kind], list[Part | None]]] = [(decided, [()])]
            if keys:
                view = decided.by_slice() if kind.slicing else decided
                views.append((view, [rest, *(_part(kind, key) for key in keys)]))
            for view, parts in views:
                cells = view.cells("counts")
                labels = decided.labels.contents("").take(cells.coords[2])
                is_binary = isinstance(kind, ScoreKind) and model.width == 1
                if isinstance(kind, ScoreKind) and is_binary and not kind.has_predicted_labels:
                    labels = Coded("", labels.equals(kind.pos_label).view(np.uint8), _sides(kind))
                amounts = 1.0 * (cells.amounts if by_weight else cells.rows)
                found.update(_tally(labels, amounts, [(cells.coords[0], parts)]))
            yield found

    return list(tallies()) if counts.n_samples() else []


def respelled(tally: Tally, respell: Respell, groups: Mapping[str, Respell]) -> Tally:
    """Respell the classes, and the values of the columns in `groups`."""
    found = Tally()
    for (part, text), n_rows in tally.items():
        new = part
        if part and part[1] and groups and (column := part[0] or next(iter(groups))) in groups:
            value = groups[column](part[1])
            new = part[0], None if value is None else as_text(value)
        if (label := respell(text)) is not None:
            found[new, as_text(label)] += n_rows
    return found


def require_fair_sample(counts: Counts[Kind], predictions: Tallies) -> None:
    """Refuse counts whose rows, or those of some group, are a biased sample of `predictions`."""
    sides = zip(predictions, tally_counted(counts), tally_counted(counts, True), strict=False)
    for every, labelled, weighed in sides:
        if not (cells := sorted(every, key=lambda x: (len(x[0]), x[1]))):
            continue
        numbers: dict[Part, int] = {(): 0}
        parts = np.array([numbers.setdefault(part, len(numbers)) for part, _ in cells])
        rows, found, weights = (np.array([x[n] for n in cells]) for x in (every, labelled, weighed))
        # Weights may be the user's own correction, which leaves the classes in proportion.
        weights = weights_as_rows(parts, found, weights)
        if (
            is_biased := biased_parts(parts, rows, found) & biased_parts(parts, rows, weights)
        ).any():
            (mine,) = np.nonzero(parts == parts[first := is_biased.argmax()])
            most, least = (
                f"{found[x]:,.0f} of the {rows[x]:,.0f} rows predicted as {show(cells[x][1])}"
                for x in mine[[*_extremes(rows[mine], found[mine])]]
            )
            part = cells[first][0]
            place = f" where {part[0] or 'the group'} is {show(part[1])}" if part else ""
            raise ValueError(
                f"Only some predictions have a truth, and they are no fair sample{place}: {most} "
                f"have one, and {least}. The figures of those rows alone would not be the model's. "
                f"To estimate the figures of all rows from the predicted labels, {USE_AUDIT}."
            )


def _extremes(rows: Array, found: Array) -> tuple[int, int]:
    """Return the classes whose truths are most clearly above their fair share, and below it."""
    excess = (found - rows * found.sum() / rows.sum()) / np.sqrt(rows)
    return int(excess.argmax()), int(excess.argmin())
