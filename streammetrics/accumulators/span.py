"""Entities in sequences of tags."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from streammetrics.accumulators.glossary import documented
from streammetrics.accumulators.rates import ClassRates
from streammetrics.advice import Advice
from streammetrics.arrays import Array, Label
from streammetrics.core.counts import Counts
from streammetrics.core.kind import (
    Additions,
    Axis,
    Feature,
    Input,
    Kind,
    Mistakes,
    Role,
    Rows,
    Values,
)
from streammetrics.core.mistakes import of_outcomes
from streammetrics.errors import RowError, show
from streammetrics.inputs import grids, schemes
from streammetrics.inputs.amounts import MAX_ROWS, TOO_MANY_ROWS
from streammetrics.inputs.batch import Batch, choice
from streammetrics.inputs.column import ArrayColumn, Column
from streammetrics.inputs.labels import Coded, checked, is_missing, one
from streammetrics.inputs.lists import SetColumn, Sets, rows_of
from streammetrics.inputs.schemes import SCHEMES
from streammetrics.kernels import spans
from streammetrics.kernels.table import Cells
from streammetrics.metrics import totals
from streammetrics.metrics.classes import Labels, ZeroDivision
from streammetrics.report.builders import summaries
from streammetrics.report.report import Report

_CHUNK_TAGS = 1 << 20
_ONE_SEQUENCE = Advice(
    "Put a single sequence in a list, or use update_one.", "Or leave out --task."
)


class Tagged(NamedTuple):
    """Row `i` holds `codes[offsets[i]:offsets[i + 1]]`, as a `Part`."""

    name: str
    offsets: Array
    codes: Array  # into `tags`; or spans.VOID
    tags: Sequence[tuple[str, str]]  # prefixes and types
    absent: Array | None = None

    def take(self, which: Array) -> "Tagged":
        lists = SetColumn(self.name, Sets(self.offsets, ArrayColumn(self.name, self.codes)))
        offsets, items, *_ = lists.take(which).sets
        return Tagged(self.name, offsets, items.in_numpy().values, self.tags)


@dataclass(frozen=True, eq=False)
class SpanKind(Kind):
    """Its labels are the types of entities, and its rows are sequences."""

    inputs = (
        Input("y_true", Role.TRUTH, Values.TAGS),
        Input("y_pred", Role.PREDICTION, Values.TAGS),
    )
    tables: ClassVar[dict[str, tuple[Axis, ...]]] = {
        "labels": ("label", range(3)),  # entities: whether each was hit, missed or extra
        "counts": (),
        "tokens": (range(2),),  # whether a tag was right
    }
    offers = frozenset({Feature.CLASSES, Feature.ENTITIES})

    tags: list[str] | None = None
    scheme: str | None = None
    ignore_index: Label | None = None

    def correct(self, counts: Counts[Kind]) -> tuple[Cells, Array]:
        return (cells := counts.cells("tokens")), cells.coords[1] == 1

    def __post_init__(self) -> None:
        super().__post_init__()
        for tag in self.tags or ():
            # Stored states may list L- and U- with no scheme, so only their rows are refused.
            is_known = self._parsed(tag) or (self.scheme is None and schemes.parsed(tag, "BILOU"))
            if not is_known and tag not in self._padding:
                raise ValueError(f"tags has {show(tag)}. {schemes.advice(tag, self.scheme)}")

    def _named(self, value: Label) -> str | None:
        """A tag, or the tag of an ID, unless it is not among `tags`."""
        if self.tags is None:
            return value if isinstance(value, str) else None
        if isinstance(value, str) and not value.isdecimal():
            return value if value in self._listed else None
        return self.tags[int(value)] if 0 <= int(value) < len(self.tags) else None

    def _parsed(self, value: Label) -> tuple[str, str] | None:
        """The prefix and type of a tag, or of its ID, if it is known."""
        return None if (tag := self._named(value)) is None else schemes.parsed(tag, self.scheme)

    @functools.cached_property
    def _padding(self) -> set[Label]:
        """What is ignored: as a tag, as its ID, and as that ID in a file's text."""
        values: set[Label] = set() if self.ignore_index is None else {self.ignore_index}
        for number, tag in enumerate(self.tags or ()):
            if self.ignore_index in (number, tag):
                values |= {number, tag}
        return values | set(map(str, values))

    @functools.cached_property
    def _listed(self) -> frozenset[str]:
        return frozenset(self.tags or ())

    @functools.cached_property
    def _by_id(self) -> list[tuple[str, str] | None]:
        return list(map(self._parsed, self.tags or ()))

    def chunk_rows(self, batch: Batch) -> int:
        lists = batch.columns[1]
        assert isinstance(lists, SetColumn)
        n_values = len(lists.sets.items) * (lists.sets.items.width or 1)
        return max(1, _CHUNK_TAGS * batch.size // max(n_values, 1))

    def shape(self, counts: Counts[Kind], of: Input, column: Column) -> Column:
        if isinstance(column, SetColumn) and column.width is None and column.sets.ordered:
            if not isinstance(items := column.sets.items, SetColumn):
                return column
            return SetColumn(column.name, column.sets._replace(items=items.in_numpy()))
        if column.width is not None and not isinstance(column, SetColumn):
            return grids.sequences(grids.flat(column), len(column))
        if all(map(is_missing, column.tolist())):
            return SetColumn.of_missing(column)
        raise ValueError(f"{of.name} needs a list of tags in each row. {_ONE_SEQUENCE}")

    def widened(self, of: Input, column: Column) -> Column:
        lists = self.shape(Counts(self), of, column)
        assert isinstance(lists, SetColumn)
        if lists.sets.items.width is None:
            return lists
        best = lists.sets.items.winners()
        items = ArrayColumn(of.name, best.codes, best.absent)
        return SetColumn(of.name, lists.sets._replace(items=items))

    def read(self, of: Input, column: Column) -> Tagged:
        assert isinstance(column, SetColumn)
        offsets, items, absent, _ = column.sets
        try:
            coded = self._items(of, items)
            codes, tags = self._coded(coded)
        except RowError as error:
            raise _in_sequence(error, offsets) from None
        # Where the truth is ignored, a prediction need not be there.
        if coded.absent is not None and (of.role is Role.TRUTH or self.ignore_index is None):
            absent = np.zeros(len(column), bool) if absent is None else absent.copy()
            absent[rows_of(offsets)[coded.absent]] = True
        return Tagged(of.name, offsets, codes, tags, absent)

    def _items(self, of: Input, items: Column) -> Coded:
        if items.width is None or not len(items):
            return items.labels() if len(items) else Coded(of.name, np.zeros(0, np.int32))
        if of.role is Role.TRUTH or not items.is_float() or items.width != len(self.tags or ()):
            raise ValueError(
                f"{of.name} has {items.width} values for each position. Scores are floats, with "
                f"one for each of tags=[...], of which there are {len(self.tags or ())}. Does "
                "class_axis name their axis?"
            )
        return items.winners()

    def _coded(self, coded: Coded) -> tuple[Array, list[tuple[str, str]]]:
        """Each item's place among the tags. Refuses the first that is none."""
        void = coded.absent
        for value in self._padding:
            if coded.values is not None or not isinstance(value, str):
                void = coded.equals(value) | (False if void is None else void)
        found = self._by_id
        if coded.values is not None:
            found = [None if value is None else self._parsed(value) for value in coded.values]
        is_known = np.array([tag is not None for tag in found], bool)
        codes, place = spans.narrowed(coded.codes, is_known, void)
        if place >= 0:
            (value,) = coded.take(slice(place, place + 1)).tolist()
            raise RowError(coded.name, f"the unknown tag {show(value)}", place, self._advice(value))
        return codes, [tag or ("O", schemes.UNTYPED) for tag in found]

    def _advice(self, value: Label) -> str:
        if value == -100:
            return "If that is padding, pass ignore_index=-100."
        if (tag := self._named(value)) is not None:
            return schemes.advice(tag, self.scheme)
        if self.tags is not None:
            return f"The tags, from ID 0 on, are {show(self.tags)}."
        return f"Name the IDs with {Advice('tags=[...]', '--labels')}."

    def cells(self, rows: Rows) -> Additions:
        if "O" in self._padding:  # here and not in the constructor, so that stored states open
            raise ValueError(
                "ignore_index names the tag O, which would hide false entities and join true ones. "
                "Leave it out: O is no class of the figures in any case."
            )
        true, pred = rows.parts
        _require_pairs(true, pred)
        types = list({schemes.UNTYPED, *(name for _, name in (*true.tags, *pred.tags))})
        place = {name: number for number, name in enumerate(types)}
        true_side, pred_side = (
            (part.codes, schemes.numbered(part.tags, place)) for part in (true, pred)
        )
        moves = schemes.moves(self.scheme)
        tokens, row, found = spans.compare(true.offsets, true_side, pred_side, moves)
        each = rows.at(slots := rows.slots())
        if rows.counts is not None and tokens.sum(axis=0) @ rows.counts.astype(float) > MAX_ROWS:
            raise ValueError(TOO_MANY_ROWS)
        yield "counts", each
        if rows.weights is None and rows.counts is None and rows.group is None:
            (found,) = (n_found := np.bincount(found)).nonzero()
            entities = Cells((slots[:1].repeat(len(found)),), n_found[found])
        else:
            entities = each.take(row)
        kinds, outcomes = np.divmod(found, 3)
        codes = rows.codes(Coded(true.name, kinds, types))
        yield "labels", entities.at(*entities.coords, codes, outcomes)
        for is_right, n_tags in enumerate(tokens):
            weights = None if each.weights is None else each.weights * n_tags
            tags = Cells((slots, np.full(rows.size, is_right)), each.rows * n_tags, weights)
            yield "tokens", tags.take(n_tags > 0)

    def mistakes(self, rows: Rows) -> Mistakes:
        return of_outcomes(self, rows)

    def check(self, counts: Counts[Kind]) -> None:
        if counts.about_rows > 2**32:  # with fewer rows, the number of tags cannot overflow
            tokens = counts.cells("tokens").rows
            if tokens.min(initial=0) < 0 or tokens.sum(dtype=float) > MAX_ROWS:
                raise ValueError(TOO_MANY_ROWS)


def _in_sequence(error: RowError, offsets: Array) -> RowError:
    """An error of an item, as one of its row."""
    row = int(offsets.searchsorted(error.row, "right")) - 1
    problem = f"{error.problem} in position {error.row - offsets[row]}"
    return RowError(error.argument, problem, row, error.remedy)


def _require_pairs(true: Tagged, pred: Tagged) -> None:
    """Refuse a tag that has no prediction, or the reverse."""
    if (uneven := true.offsets[1:] != pred.offsets[1:]).any():
        n_true, n_pred = (np.diff(part.offsets)[uneven.argmax()] for part in (true, pred))
        remedy = f"y_true has {n_true} there; give one prediction for each true tag."
        raise RowError(pred.name, f"{n_pred} tags", uneven.argmax(), remedy)
    if pred.codes.min(initial=0) != spans.VOID:
        return
    if (lacking := (pred.codes == spans.VOID) & (true.codes != spans.VOID)).any():
        remedy = "Predict a tag wherever the truth is not ignore_index."
        raise _in_sequence(RowError(pred.name, "no tag", lacking.argmax(), remedy), pred.offsets)


def _in_order(tags: Iterable[str] | Mapping[int, str]) -> list[str]:
    """A list, or a mapping such as a model's `id2label`."""
    if isinstance(tags, Mapping):
        by_id = {str(key): tag for key, tag in tags.items()}  # from JSON, the IDs are text
        if by_id.keys() != set(map(str, range(len(by_id)))):
            raise ValueError(f"tags must map 0, 1, 2 and on to tags, and not {show(list(tags))}.")
        tags = [by_id[str(number)] for number in range(len(by_id))]
    listed = checked(tags, "tags")
    if isinstance(tags, set | frozenset) or {*map(type, listed)} != {str}:
        raise ValueError(f"tags must list the tags in the order of their IDs, not {show(tags)}.")
    return list(map(str, listed))


@documented
class SpanAccumulator(ClassRates, kind="SpanAccumulator"):
    """Metrics of named entities, by type of entity, as seqeval computes them.

    A row is a sequence of tags, such as "B-PER" and "O". An entity is right if its type and both
    of its ends are. The classes are the types of entity. Entities have no true negatives, so
    `specificity` and `true_negatives` are refused.

    Parameters
    ----------
    tags : list of str or dict of int to str, optional
        The tag that each integer ID or column of scores stands for, such as a model's `id2label`.
        It is not needed for tags that are text.
    scheme : {None, "IOB1", "IOB2", "IOE1", "IOE2", "IOBES", "BILOU"}
        With None, malformed entities are read as conlleval reads them. With a scheme they do not
        count, as in seqeval's strict mode. Tags with L- and U- need "BILOU".
    ignore_index : int or str, optional
        Positions whose true tag is this value, such as -100, are passed over. They do not end an
        entity.
    {missing}

    Examples
    --------
    {entities}
    >>> acc.labels, acc.f1().tolist(), acc.f1("micro")
    (['LOC', 'PER'], [1.0, 0.0], 0.5)
    """

    def __init__(
        self,
        tags: Iterable[str] | Mapping[int, str] | None = None,
        *,
        scheme: str | type | None = None,
        ignore_index: int | str | None = None,
        missing: str = "raise",
    ) -> None:
        name = getattr(scheme, "__name__", scheme)  # seqeval's are classes
        name = name.upper() if isinstance(name, str) else None if name is None else show(name)
        choice("scheme", name, (None, *SCHEMES))
        ignored = None if ignore_index is None else one(ignore_index, "ignore_index")
        listed = None if tags is None else _in_order(tags)
        super().__init__(SpanKind(None, missing, listed, name, ignored))

    def update(
        self,
        y_true: Any,
        y_pred: Any,
        *,
        sample_weight: Any = None,
        group: Any = None,
        count: Any = None,
        cluster: Any = None,
        example: Any = None,
        class_axis: int | None = None,
    ) -> Self:
        """Count a batch of sequences. Each sequence is one row.

        Parameters
        ----------
        y_true : list of sequences, or array-like of shape (n_rows, length)
            The true tags, or the IDs that `tags` names.
        y_pred : list of sequences, or array-like
            The predicted tags or IDs, with the same lengths. With `class_axis`, scores.
        {row_options}
        {example}
        class_axis : int, optional
            The axis of `y_pred` that holds the scores of the tags, such as -1 for logits of the
            shape (batch, length, tags).

        {returns_updated}

        Examples
        --------
        >>> from streammetrics import SpanAccumulator
        >>> acc = SpanAccumulator(["O", "B-PER", "I-PER"], ignore_index=-100)
        >>> acc.update([[1, 2, 0, -100]], [[1, 2, 0, 1]]).f1("micro")
        1.0
        """
        self._sink.update(
            (y_true, y_pred), sample_weight, group, count, cluster, example, class_axis
        )
        return self

    def update_one(
        self,
        y_true: Any,
        y_pred: Any,
        *,
        sample_weight: Any = None,
        group: Any = None,
        cluster: Any = None,
        example: Any = None,
    ) -> Self:
        """Count one sequence.

        Parameters
        ----------
        y_true : sequence
            The true tags, or the IDs that `tags` names.
        y_pred : sequence
            The predicted tags or IDs, of the same length.
        {one_event}
        {event_example}

        {returns_updated}

        Examples
        --------
        >>> from streammetrics import SpanAccumulator
        >>> SpanAccumulator().update_one(["B-PER", "B-LOC"], ["B-PER", "O"]).recall("micro")
        0.5
        """
        self._sink.feed_one((y_true, y_pred), sample_weight, group, cluster, example)
        return self

    def accuracy(self) -> float:
        """Return the share of tokens whose tag is right, those tagged "O" included.

        Returns
        -------
        float
            A value from 0 to 1. With no rows it is NaN.

        Examples
        --------
        {entities}
        >>> acc.accuracy()
        0.75
        """
        return self._sink.read(totals.accuracy)

    def report(
        self,
        labels: Labels = None,
        target_names: Iterable[str] | None = None,
        digits: int = 2,
        zero_division: ZeroDivision = "warn",
        confidence: float | None = None,
    ) -> Report:
        """Return seqeval's report: the rates of each type of entity, and their averages.

        The support is a number of entities. Intervals need rows that were counted with `cluster`.

        Parameters
        ----------
        {report_options}

        {returns_report}

        Examples
        --------
        {entities}
        >>> acc.report().to_dict()["LOC"]
        {'precision': 1.0, 'recall': 1.0, 'f1-score': 1.0, 'support': 1.0}
        """
        options = summaries.ReportOptions(labels, target_names, digits, zero_division, confidence)
        return Report(self._sink.read(summaries.summarize_spans, options))

    def _report_to_show(self) -> Report:
        return self.report(zero_division=0)
