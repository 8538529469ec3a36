"""Counts of labelled rows to an audit of all rows, where the labelled ones are a biased sample.

`watch` counts the rows that have a truth, and apart from those it takes a census of predictions.
A census is an audit without labels. Of scores it holds the place of the predicted class, and a
missing prediction stands in it as a skipped row.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streammetrics.accumulators.audit import AuditAccumulator
from streammetrics.accumulators.audit_kind import AuditKind
from streammetrics.accumulators.base import BaseAccumulator, like
from streammetrics.accumulators.score_kind import ScoreKind
from streammetrics.accumulators.slices import Slices
from streammetrics.arrays import Array, Label
from streammetrics.combining.discovery import ALL_PREDICTIONS, UNLABELLED
from streammetrics.core import layers
from streammetrics.core.counts import Counts
from streammetrics.core.export import Export
from streammetrics.core.kind import Feature, Kind
from streammetrics.core.recorder import Recorder, holding
from streammetrics.core.slicing import where
from streammetrics.errors import show
from streammetrics.inputs.labels import factorize
from streammetrics.inputs.vocabulary import listed
from streammetrics.kernels.table import Cells, concatenate
from streammetrics.metrics import scores
from streammetrics.monitor.time_windows import TimeWindow
from streammetrics.remote import redacted
from streammetrics.stats.strata import (
    biased_parts,
    is_biased_sample,
    uneven_column,
    weights_as_rows,
)
from streammetrics.storage import open_for_reading

SLOW_CLASSES = "slow-classes.json"  # in a history's folder of all predictions

_RISK = 1e-6  # that a fair sample is taken for a biased one. A monitor looks again and again.
_ALMOST_ALL = 0.95
_PERIODS = 10  # into which a history is cut, to see whether its labelling has changed
_TOLERATED_ERROR = 0.05  # relative, in the estimated errors of a predicted class
_TRACE = 0.005  # of the rows. So few without an answer or a label do not leave all figures unknown.

# Takes the counts of some groups out of an accumulator, or returns None if they have no rows.
Selector = Callable[[BaseAccumulator], BaseAccumulator | None]


# A predicted class among all rows, or else in the group or slice whose key follows it.
ClassInPart = tuple[Label] | tuple[Label, Label | None]


class TruthShares(NamedTuple):
    """By predicted class and part: all rows, those that have a truth, and the weight of those."""

    rows: Counter[ClassInPart]
    labelled: Counter[ClassInPart]
    weight: Counter[ClassInPart]

    @classmethod
    def of(cls, audit: Export, no_answer: Label | None) -> "TruthShares":
        labels, keys = audit.labels.tolist(), [None, *audit.groups.tolist()]
        is_sliced = layers.SLICES + "counts" in audit.tables

        def tally(table: str, by_weight: bool = False) -> Counter[ClassInPart]:
            found = Counter[ClassInPart]()
            for by_group in (False, True) if len(keys) > 1 else (False,):
                cells = audit.tables.get(layers.SLICES * (by_group and is_sliced) + table)
                if cells is None:
                    continue
                slots, pred = cells.coords[0].astype(np.int64) * by_group, cells.coords[1]
                codes, places = np.unique(slots * len(labels) + pred, return_inverse=True)
                sums = np.bincount(places, cells.amounts if by_weight else cells.rows)
                for code, amount in zip(codes.tolist(), sums.tolist(), strict=True):
                    if amount and (label := labels[code % len(labels)]) != no_answer:
                        found[(label, keys[code // len(labels)]) if by_group else (label,)] = amount
            return found

        return cls(tally("counts"), tally("labelled"), tally("labelled", by_weight=True))

    @classmethod
    def sum(cls, parts: Sequence["TruthShares"]) -> "TruthShares":
        total = cls(Counter(), Counter(), Counter())
        for part in parts:
            for mine, theirs in zip(total, part, strict=True):
                mine.update(theirs)
        return total

    def is_complete(self) -> bool:
        """Whether almost all rows of every class and group have their truth."""
        return all(self.labelled[x] >= _ALMOST_ALL * n for x, n in self.rows.items())

    def is_biased(self, slow: Collection[Label]) -> bool:
        """Whether the labelled rows, or those of some group, are no fair sample.

        The truths of `slow` classes come late.
        """
        if not self.rows:
            return False
        numbers: dict[object, int] = {(): 0}
        parts = np.array([numbers.setdefault(x[1:], len(numbers)) for x in self.rows])
        rows, labelled, weight = (np.array([tally[x] for x in self.rows], float) for tally in self)

        def of_part(values: Array) -> Array:
            return np.asarray(np.bincount(parts, values)[parts])

        is_uneven = biased_parts(parts, rows, labelled, _RISK)
        # Weights may be the user's own correction, which leaves the classes in proportion.
        is_uneven &= biased_parts(parts, rows, weights_as_rows(parts, labelled, weight), _RISK)
        # The predictions of a slow class lack more truths because more of them are of that class.
        # Scaling up the others would then bias a recall that is right as it is.
        is_slow = np.array([x[0] in slow for x in self.rows])
        others = rows * ~is_slow, labelled * ~is_slow
        rate = of_part(others[1]) / np.maximum(of_part(others[0]), 1)
        is_unexplained = is_slow & ((labelled == 0) | (labelled > rate * rows))
        is_uneven &= (of_part(is_unexplained) > 0) | biased_parts(parts, *others, _RISK)
        return bool(is_uneven.any())

    def only(self, *, groups: bool) -> "TruthShares":
        """Return either the shares of the groups, or those of all rows."""
        kept = ({x: n for x, n in tally.items() if (len(x) > 1) == groups} for tally in self)
        return TruthShares._make(map(Counter, kept))

    def needs_correction(self, lately: "TruthShares", slow: Collection[Label]) -> bool:
        """Whether these rows are biased. If they are too few to show it, more rows may."""
        return self.is_biased(slow) or (not self.is_complete() and lately.is_biased(slow))


class AuditSample(NamedTuple):
    """Some rows, as the exports of two audits: the rows that have a truth, and the others."""

    kind: AuditKind
    labelled: Export
    unlabelled: Export

    def shares(self) -> TruthShares:
        no_answer = self.kind.no_answer
        return TruthShares.sum(
            [TruthShares.of(x, no_answer) for x in (self.labelled, self.unlabelled)]
        )

    def counts(self) -> Counts[Kind]:
        """Return the audit of all rows."""
        return holding(self.kind, [self.labelled, self.unlabelled]).counts


class Auditor:
    """Makes samples of parts of `total`, whose labels settle what a census's labels stand for."""

    def __init__(self, total: Counts[Kind], predicted: Iterable[Label]) -> None:
        """`predicted` are the labels of the census."""
        self._measured, self._blank = total.kind, total.export()._replace(tables={})
        self._blank = self._blank._replace(groups=listed("groups", []), examples=None)
        self._classes: list[Label] | None = None
        if isinstance(total.kind, ScoreKind):
            of_scores: Counts[ScoreKind] = total  # type: ignore[assignment]
            is_matrix = scores.is_matrix(of_scores)
            self._classes = total.classes() if is_matrix else scores.side_labels(of_scores)
        no_answer: Label | None = None
        if total.kind.missing == "wrong":
            labels = [*self._blank.labels.tolist(), *predicted]
            numbers = [x for x in labels if not isinstance(x, str)]
            no_answer = min(0, *numbers) - 1 if numbers else "(no answer)"
        self.kind = AuditKind(
            total.kind.labels,
            "skip" if total.kind.missing == "skip" else "raise",
            slicing=total.kind.slicing,
            no_answer=no_answer,
        )

    def sample(
        self,
        measured: Sequence[Export],
        predictions: Sequence[Export] = (),
        unlabelled: Sequence[Export] = (),
    ) -> AuditSample:
        """Join the counts of labelled rows with a census of all predictions, or of the others."""
        kind = self.kind
        labelled = holding(kind, [self._as_audit(x) for x in measured]).counts.export()
        parts = [self._of_census(x) for x in unlabelled]
        if predictions:
            counted = {name: x for name, x in labelled.tables.items() if name.endswith("counts")}
            minus = labelled._replace(tables=counted, examples=None).negated()
            rest = holding(kind, [*map(self._of_census, predictions), minus]).counts.export()
            # A census lacks the rows from before it began, so a difference may be negative.
            parts.append(rest._replace(tables={n: _positive(x) for n, x in rest.tables.items()}))
        sample = AuditSample(kind, labelled, holding(kind, parts).counts.export())
        return sample if kind.no_answer is None else _without_trace(sample, kind.no_answer)

    def _as_audit(self, export: Export) -> Export:
        """Return counts of labels or of scores as an audit in which every row is labelled."""
        if Feature.AUDIT in self._measured.offers:
            return export
        if self._classes is not None:
            counts = holding(self._measured, [self._blank, export]).counts
            export = self._measured.decisions(counts, layers.ALL).export()
            export = export._replace(examples=self._measured.examples(counts))
        labels, tables = export.labels.tolist(), dict[str, list[Cells]]()
        for name, cells in export.tables.items():
            if layers.plain(name) != "skipped":
                slots, true, pred = cells.coords[:3]
                if layers.plain(name) == "unanswered":
                    pred = np.full_like(pred, len(labels))
                row = slots, pred, pred, np.zeros_like(pred), np.zeros_like(pred)
                tables.setdefault(layers.of(name) + "counts", []).append(cells.at(*row))
                tables.setdefault(layers.of(name) + "labelled", []).append(cells.at(*row, true))
        return self._export(labels, export, tables)._replace(examples=export.examples)

    def _of_census(self, export: Export) -> Export:
        labels, tables = export.labels.tolist(), dict[str, list[Cells]]()
        is_known = np.ones(len(labels), bool)
        if (classes := self._classes) is not None:  # Scores of another width are in no figure.
            is_known = np.array(labels) < len(classes)
            labels = [classes[x % len(classes)] for x in labels]
        for name, cells in export.tables.items():
            if layers.plain(name) == "counts":
                cells = cells.take(is_known[cells.coords[1]])
            elif self.kind.no_answer is not None:
                none, zeros = (np.full_like(cells.coords[0], x) for x in (len(labels), 0))
                cells = cells.at(cells.coords[0], none, none, zeros, zeros)
                name = layers.of(name) + "counts"
            tables.setdefault(name, []).append(cells)
        return self._export(labels, export, tables)

    def _export(self, labels: list[Label], like: Export, tables: dict[str, list[Cells]]) -> Export:
        joined = {name: concatenate(parts) for name, parts in tables.items()}
        if self.kind.no_answer is not None and any(
            (cells.coords[1] == len(labels)).any() for cells in joined.values()
        ):
            labels = [*labels, self.kind.no_answer]
        return Export(
            listed("labels", labels), like.groups, None, joined, self.kind.label_axes
        ).trimmed()


def _positive(cells: Cells) -> Cells:
    cells = cells.take(cells.rows > 0)
    return cells if cells.weights is None else cells._replace(weights=cells.weights.clip(0))


def _without_trace(sample: AuditSample, no_answer: Label) -> AuditSample:
    """Report the rows without an answer as skipped, if they are very few and none has a truth."""
    _, labelled, rest = sample

    def lacks_answer(export: Export, cells: Cells) -> Array:
        return export.labels.equals(no_answer)[cells.coords[1]]

    n_labelled, n_rest = (
        x.tables["counts"].rows[lacks_answer(x, x.tables["counts"])].sum() if x.has_rows() else 0
        for x in (labelled, rest)
    )
    if n_labelled or not 0 < n_rest <= _TRACE * (labelled.about_rows() + rest.about_rows()):
        return sample
    tables = {}
    for name, cells in rest.tables.items():
        gone = cells.take(is_gone := lacks_answer(rest, cells))
        tables[name] = cells.take(~is_gone)
        tables[layers.of(name) + "skipped"] = Cells(gone.coords[:1], gone.rows, None)
    return sample._replace(unlabelled=rest._replace(tables=tables))


def audit_of(counts: Counts[Kind]) -> BaseAccumulator:
    """Return an accumulator around the counts of an audit."""
    kind = counts.kind
    blank = like(AuditAccumulator(), Recorder(replace(kind, slicing=None)))
    return like(Slices(blank, *kind.slicing) if kind.slicing else blank, Recorder(kind, counts))


def regroup_if_uneven(audit: BaseAccumulator) -> BaseAccumulator:
    """Of slices whose labels went by one column, return the audit with that column as its groups.

    Slices overlap, so their total cannot allow for how each was labelled.
    """
    counts = audit._sink.counts
    if not counts.kind.slicing or (column := uneven_column(counts)) is None:
        return audit
    export = counts.export().by_slice()
    values = [where(key) for key in export.groups.tolist()]
    kept = np.flatnonzero([[*x] == [column] for x in values])
    keys = factorize("groups", [values[code][column] for code in kept.tolist()])
    return audit_of(holding(counts.kind.unsliced, [export.regrouped(kept, keys)]).counts)


def read_slow_classes(location: str) -> list[Label]:
    """Return the classes whose truths come late. A history that has none has no such file."""
    try:
        with open_for_reading(location) as (file, _):
            found = json.load(file)
    except FileNotFoundError:
        return []
    except (json.JSONDecodeError, UnicodeDecodeError):
        found = None
    if not (isinstance(found, list) and all(isinstance(x, str | int | float) for x in found)):
        raise ValueError(
            f"{redacted(location)} is damaged, and without it late truths would be taken for a "
            "biased sample. Start watch on this history again, which writes the file anew."
        )
    return found


def require_steady_labelling(steps: TimeWindow[BaseAccumulator]) -> None:
    """Refuse the total of an audit over time, if its labels favour better or worse periods."""
    panes = steps._sink.contents().panes
    if Feature.AUDIT not in steps._sink.kind.offers or len(panes) < 2:
        return
    periods = np.array_split(np.arange(len(panes)), min(len(panes), _PERIODS))
    tallies = defaultdict[Label, Array](lambda: np.zeros((3, len(periods))))
    for period, numbers in enumerate(periods):
        counts = holding(steps._sink.kind, [panes[x][1] for x in numbers]).counts
        every, some = counts.cells("counts"), counts.cells("labelled")
        wrong = some.take(some.coords[1] != some.coords[-1])
        sums = [np.bincount(x.coords[1], x.rows, len(counts.labels)) for x in (every, some, wrong)]
        for label, found in zip(counts.export().labels.tolist(), np.transpose(sums), strict=True):
            tallies[label][:, period] = found
    for label, tally in tallies.items():
        rows, labelled, errors = tally[:, tally[1] > 0]
        if is_biased_sample(rows, labelled, _RISK) and is_biased_sample(labelled, errors, _RISK):
            pooled, apart = errors.sum() / labelled.sum(), rows @ (errors / labelled) / rows.sum()
            if abs(pooled - apart) > _TOLERATED_ERROR * apart:
                raise ValueError(
                    f"Among the rows predicted as {show(label)}, both the share with a truth and "
                    "the share of errors changed over time, so one figure for all steps would be "
                    "biased. Report on each period apart, with --since and --until."
                )


class HistoryAudit:
    """Some steps of a history together with their census."""

    def __init__(
        self, steps: TimeWindow[BaseAccumulator], censuses: dict[str, TimeWindow[BaseAccumulator]]
    ) -> None:
        """`censuses` has the steps of each side folder."""
        self._steps, (self._contents, self._provenance) = steps, steps._contents()
        sides = {name: dict(x._sink.contents().panes) for name, x in censuses.items()}
        predicted = [label for x in censuses.values() for label in x._sink.lifetime().classes()]
        auditor, measured = Auditor(steps._sink.lifetime(), predicted), dict(self._contents.panes)
        panes = measured, sides.get(ALL_PREDICTIONS, {}), sides.get(UNLABELLED, {})
        self._kind = auditor.kind
        self._samples = {
            index: auditor.sample(*([x[index]] if index in x else [] for x in panes))
            for index in sorted({*measured}.union(*sides.values()))
        }
        parts = [part for _, *both in self._samples.values() for part in both]
        self._total = holding(self._kind, parts).counts

    def shares(self, select: Selector | None = None) -> TruthShares:
        """Return the shares of all rows, or of those that `select` takes."""
        counts = self._total
        if select is not None:
            whole = like(audit_of(counts), Recorder(self._kind, counts), self._provenance)
            if (part := select(whole)) is None:
                return TruthShares.sum([])
            counts = part._sink.counts
        return TruthShares.of(counts.export(), self._kind.no_answer)

    def window(self) -> TimeWindow[BaseAccumulator]:
        """Return the steps as an audit of all rows."""
        panes = [(index, sample.counts().export()) for index, sample in self._samples.items()]
        window = TimeWindow(audit_of(Counts(self._kind)), **self._steps._options())  # noqa: SLF001
        audit = self._contents._replace(total=self._total.export(), panes=panes)
        window._sink.merge(window._sink.add, [(audit, self._provenance)])
        return window
