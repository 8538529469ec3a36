"""What can be judged only once every row has been read."""

from collections.abc import Sequence
from typing import Any

from streammetrics.accumulators.kind import Kind
from streammetrics.accumulators.paired import PairedAccumulator
from streammetrics.accumulators.rates import ClassRates
from streammetrics.arrays import objects
from streammetrics.errors import show, warn
from streammetrics.files import spelling
from streammetrics.files.clues import Clues, Topic
from streammetrics.files.list_forms import SEQUENCES
from streammetrics.files.pieces import plain_name
from streammetrics.inputs.lists import are_tags


def judge_rows(clues: Clues, labels: Sequence[Any]) -> None:
    """Refuse, or warn of, lines that may have been lost or taken for what they are not."""
    quoted = {file for file, _ in clues.on(Topic.QUOTED)}
    for file, clue in clues.on(Topic.SWALLOWED):
        if file not in quoted:
            raise ValueError(clue.fault)
        warn(clue.fault)
    for _, clue in clues.on(Topic.TITLE):
        warn(clue.fault)
    for _, clue in clues.on(Topic.FRACTION):
        if spelling.are_scores(labels):
            raise ValueError(clue.fault)
    for _, clue in clues.on(Topic.HEADER):
        seen = set(clue.answer) & {plain_name(spelling.as_text(label)) for label in labels}
        if seen == set(clue.answer):
            raise ValueError(clue.fault)
        if seen or not labels:
            warn(clue.fault)
    for _, clue in clues.on(Topic.CUT):
        texts = map(spelling.as_text, labels)
        if any(text != clue.answer and text.startswith(clue.answer) for text in texts):
            warn(clue.fault)


def judge_lists(clues: Clues, labels: Sequence[Any], source: str) -> None:
    """Refuse lists that were taken for sets of labels, and seem to be sequences."""
    for _, clue in clues.on(Topic.REPEATS):
        if are_tags(labels) or not clues.answer(Topic.UNEVEN):
            raise ValueError(clue.fault)
        warn(clue.fault)
    if are_tags(labels):
        raise ValueError(f"{source}: {SEQUENCES}")


def warn_if_apart(counts: Kind) -> None:
    """Warn of predictions that are spelled unlike the truth, such as 1 for yes."""
    for model in (counts.a, counts.b) if isinstance(counts, PairedAccumulator) else [counts]:
        if not isinstance(model, ClassRates):
            continue
        totals = model._totals()
        true, predicted = totals.actual > 0, totals.predicted > 0
        if true.any() and predicted.any() and not (true & predicted).any():
            sides = (objects(model.labels)[side].tolist() for side in (true, predicted))
            warn(
                f"The truth and the predictions share no label: {' and '.join(map(show, sides))}. "
                "Check the columns, and spell both alike."
            )
