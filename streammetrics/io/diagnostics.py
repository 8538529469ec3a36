"""Refusals and warnings about a run as a whole, mostly once every row has been read."""

from collections.abc import Sequence

from streammetrics.advice import option
from streammetrics.arrays import Label, objects
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind, Values
from streammetrics.errors import show, warn
from streammetrics.inputs.lists import are_tags
from streammetrics.io import spelling
from streammetrics.io.decoding import Decoder
from streammetrics.io.dialect import Dialect
from streammetrics.io.inference import Evidence, Topic
from streammetrics.io.list_forms import SEQUENCES
from streammetrics.io.pieces import plain_name
from streammetrics.metrics import registry

_LONG_SEQUENCE = 100


def check_lines(evidence: Evidence, labels: Sequence[Label]) -> None:
    """Refuse or warn of lines that may have been lost or taken for what they are not."""
    quoted = {file for file, _ in evidence.on(Topic.QUOTED)}
    for file, seen in evidence.on(Topic.SWALLOWED):
        if file not in quoted:
            raise ValueError(seen.fault)
        warn(seen.fault)
    for _, seen in evidence.on(Topic.TITLE):
        warn(seen.fault)
    for _, seen in evidence.on(Topic.FRACTION):
        if spelling.are_scores(map(str, labels)):
            raise ValueError(seen.fault)
    for _, seen in evidence.on(Topic.HEADER):
        shared = set(seen.answer) & {plain_name(spelling.as_text(label)) for label in labels}
        if shared == set(seen.answer):
            raise ValueError(seen.fault)
        is_hit = len(seen.answer) > 1 == len(set(seen.answer))  # headers seldom repeat a name
        if shared or is_hit or not labels:
            warn(seen.fault)
    for _, seen in evidence.on(Topic.CUT):
        texts = map(spelling.as_text, labels)
        if any(text != seen.answer and text.startswith(seen.answer) for text in texts):
            warn(seen.fault)


def check_lists(evidence: Evidence, labels: Sequence[Label], source: str | None) -> None:
    """Refuse lists that were taken for sets of labels, and seem to be sequences."""
    for _, seen in evidence.on(Topic.REPEATS):
        if are_tags(labels) or not evidence.answer(Topic.UNEVEN):
            raise ValueError(seen.fault)
        warn(seen.fault)
    if are_tags(labels):
        raise ValueError(str(SEQUENCES) if source is None else f"{source}: {SEQUENCES}")


def warn_of_one_long_sequence(counts: Counts[Kind]) -> None:
    """Warn of a table of tokens whose sequences only a column tells apart."""
    is_one = Feature.ENTITIES in counts.kind.offers and counts.n_samples() == 1
    if is_one and (n_tags := counts.store("tokens").n_rows()) > _LONG_SEQUENCE:
        warn(f"All {n_tags:,} tags are read as one sequence. Put an empty line after each.")


def warn_of_disjoint_labels(counts: Counts[Kind]) -> None:
    """Warn of predictions that are spelled unlike the truth, such as 1 for yes."""
    if Feature.LOSSES in counts.kind.offers:
        return
    for model in counts.kind.models(counts, [""]).values():
        if (found := registry.class_totals(model)) is None:
            continue
        true, predicted = found[1].actual > 0, found[1].predicted > 0
        if true.any() and predicted.any() and not (true & predicted).any():
            sides = (objects(found[0])[side].tolist() for side in (true, predicted))
            warn(
                f"The truth and the predictions share no label: {' and '.join(map(show, sides))}. "
                "Check the columns, and spell both alike."
            )


def warn_of_idle_options(decoder: Decoder) -> None:
    """Warn of options of the dialect that cannot matter for these columns."""
    spec, dialect, of_labels = decoder.spec, decoder.dialect, decoder.spec.label_columns()
    if decoder.kind.takes(Values.TAGS) and dialect.ignore_case and not spec.group_columns():
        warn(f"{option('ignore_case', True)} has no effect on tags.")
    has_scores = any(name not in of_labels for names in spec.inputs.values() for name in names)
    has_bins = spec.slicing and spec.slicing.bins
    if dialect.decimal and not (has_scores or has_bins or spec.weight or spec.count):
        given = option("decimal", dialect.decimal)
        warn(f"{given} has no effect, since no weights or scores are read.")
    if dialect.time_format and spec.time is None:
        given = option("time_format", dialect.time_format)
        warn(f"{given} has no effect, since no times are read.")
    for_text = ("encoding", "quotes", "header", "delimiter")
    if not decoder.is_text and any(
        getattr(dialect, name) != getattr(Dialect, name) for name in for_text
    ):
        warn("Options for text files have no effect, since these columns have types.")
