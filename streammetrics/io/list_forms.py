"""Whether the lists of a table are sets of labels or rows of a matrix. All chunks must agree."""

import numpy as np

from streammetrics.advice import Advice, advise
from streammetrics.core.kind import Kind, Values
from streammetrics.errors import RowError
from streammetrics.inputs.column import Column
from streammetrics.inputs.indicators import is_matrix
from streammetrics.inputs.lists import FLATTEN, SetColumn
from streammetrics.io.inference import AmbiguousRowError, Evidence, Topic

_IN_DOUBT = (
    "Those could be indicators, or sets of the labels 0 and 1. Write indicators as true and "
    "false, or labels as text."
)
SEQUENCES = advise(
    "The lists look like sequences of tags, which as sets would hide every misplaced tag. If they "
    "are sets of labels, pass {}. {}",
    Advice("into=MultilabelAccumulator()", "--task multilabel"),
    FLATTEN,
)


def infer_forms(
    columns: list[Column], kind: Kind, evidence: Evidence, may_be_sequences: bool
) -> list[Column]:
    """Return the truth and the prediction, each as a matrix or as unordered sets.

    If the lists `may_be_sequences`, note a label that one of them holds twice, as no set does.
    """
    if kind.takes(Values.SCORES):
        # Scores are always a matrix, which says nothing of the truth's form.
        is_marked = getattr(kind, "ignore_index", None) is not None
        true = columns[0].as_matrix() if is_marked else columns[0]
        if (form := is_matrix(true, False)) is not None:
            _note_form(true, form, evidence)
        return [
            _apply_form(true, [_known_form(true, evidence)], evidence, may_be_sequences),
            columns[1].as_matrix(),
        ]
    lists = [c for c in columns if isinstance(c, SetColumn)]
    has_threshold = kind.options().get("threshold") is not None
    for column in columns:
        if (form := is_matrix(column, has_threshold and column is columns[1])) is not None:
            _note_form(column, form, evidence)
    if len(lists) == 2:
        sizes = [np.diff(column.sets.offsets) for column in lists]
        known = [True if c.sets.absent is None else ~c.sets.absent for c in lists]
        if ((sizes[0] != sizes[1]) & known[0] & known[1]).any():
            evidence.note(Topic.UNEVEN)
    forms = [_known_form(column, evidence) for column in columns]
    return [
        _apply_form(c, [form, *forms], evidence, may_be_sequences)
        for c, form in zip(columns, forms, strict=True)
    ]


def _known_form(column: Column, evidence: Evidence) -> bool | None:
    return None if (form := evidence.answer(Topic.FORM, column.name)) is None else bool(form)


def _note_form(column: Column, as_matrix: bool, evidence: Evidence) -> None:
    if column.width is not None or isinstance(column, SetColumn):
        this, others = ("indicators or scores", "sets of labels")[:: 1 if as_matrix else -1]
        fault = RowError(column.name, this, 0, f"Other rows have {others}. Write all in one form.")
        evidence.note(Topic.FORM, column.name, as_matrix, fault)


def _apply_form(
    column: Column, forms: list[bool | None], evidence: Evidence, may_be_sequences: bool
) -> Column:
    if not isinstance(column, SetColumn) or not len(column.sets.items):
        return column
    if (as_matrix := next((form for form in forms if form is not None), None)) is None:
        raise AmbiguousRowError(column.name, "only lists of one 0 and one 1", 0, _IN_DOUBT)
    _note_form(column, as_matrix, evidence)
    if as_matrix:
        return column.as_matrix()
    may_repeat = may_be_sequences and column.sets.ordered
    if may_repeat and len(repeating := column.repeating(column.item_labels())):
        fault = RowError(column.name, "a label twice in one list", repeating[0], SEQUENCES)
        evidence.note(Topic.REPEATS, fault=fault)
    return SetColumn(column.name, column.sets._replace(ordered=False))
