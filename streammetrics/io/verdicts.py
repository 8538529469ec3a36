"""Refusals and warnings about a run as a whole, mostly once every row has been read."""

from collections.abc import Collection, Sequence
from typing import Any

from streammetrics.accumulators.paired import PairKind
from streammetrics.accumulators.score_kind import ScoreKind
from streammetrics.arrays import objects
from streammetrics.core.counts import Counts
from streammetrics.errors import show, warn
from streammetrics.inputs.lists import are_tags
from streammetrics.io import spelling
from streammetrics.io.clues import Clues, Topic
from streammetrics.io.dialect import Dialect
from streammetrics.io.list_forms import SEQUENCES
from streammetrics.io.pieces import plain_name
from streammetrics.io.reading import Reading
from streammetrics.io.spec import ColumnSpec
from streammetrics.metrics import registry, totals

_LONG_SEQUENCE = 100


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
        is_hit = len(clue.answer) > 1 == len(set(clue.answer))  # headers seldom repeat a name
        if seen or is_hit or not labels:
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


def warn_if_unbroken(counts: Counts[Any]) -> None:
    """Warn of a table of tokens whose sequences only a column tells apart."""
    is_one = "entities" in counts.kind.offers and counts.n_samples() == 1
    if is_one and (n_tags := counts.store("tokens").n_rows()) > _LONG_SEQUENCE:
        warn(f"All {n_tags:,} tags are read as one sequence. Put an empty line after each.")


def warn_if_apart(counts: Counts[Any]) -> None:
    """Warn of predictions that are spelled unlike the truth, such as 1 for yes."""
    is_pair = isinstance(counts.kind, PairKind)
    for model in [totals.side(counts, side) for side in "ab"] if is_pair else [counts]:
        if isinstance(model.kind, ScoreKind) or (found := registry.class_totals(model)) is None:
            continue
        true, predicted = found[1].actual > 0, found[1].predicted > 0
        if true.any() and predicted.any() and not (true & predicted).any():
            sides = (objects(found[0])[side].tolist() for side in (true, predicted))
            warn(
                f"The truth and the predictions share no label: {' and '.join(map(show, sides))}. "
                "Check the columns, and spell both alike."
            )


def _reads_numbers(selection: ColumnSpec, of_labels: Collection[str]) -> bool:
    inputs = (name for names in selection.inputs.values() for name in names)
    others = selection.weight, selection.count, selection.slicing and selection.slicing.bins
    return any(others) or any(name not in of_labels for name in inputs)


def warn_of_idle_options(reading: Reading, has_text: bool) -> None:
    dialect, request = reading.dialect, reading.request((), 0)
    of_labels = request.of_labels
    has_groups = reading.selection.group is not None or reading.selection.keys
    if request.of_tags and dialect.ignore_case and not has_groups:
        warn("ignore_case=True has no effect on tags.")
    if dialect.decimal and not _reads_numbers(reading.selection, of_labels):
        warn(f'decimal="{dialect.decimal}" has no effect, since no weights or scores are read.')
    if dialect.time_format and reading.time is None:
        warn(f'time_format="{dialect.time_format}" has no effect, since no times are read.')
    for_text = ("encoding", "quotes", "header", "delimiter")
    if not has_text and any(getattr(dialect, name) != getattr(Dialect, name) for name in for_text):
        warn("Options for text files have no effect, since these are Parquet or Arrow.")
