"""Refusals and warnings about a run as a whole, mostly once every row has been read."""

import functools
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np

from streammetrics.accumulators.confidence import CONFIDENCE
from streammetrics.advice import USE_MULTILABEL, Advice, option
from streammetrics.arrays import Label, objects
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind, Role, Values
from streammetrics.errors import show, warn
from streammetrics.inputs.labels import as_text
from streammetrics.inputs.lists import are_tags
from streammetrics.io import spelling
from streammetrics.io.decoding import Decoder
from streammetrics.io.dialect import Dialect
from streammetrics.io.inference import Evidence, Topic
from streammetrics.io.list_cells import are_lists
from streammetrics.io.list_forms import SEQUENCES
from streammetrics.io.pieces import plain_name
from streammetrics.io.relabeling import advise_relabel
from streammetrics.io.spec import ColumnSpec
from streammetrics.metrics import registry, totals

_EXAMPLES = 5
_MANY_LABELS = 100  # among which a first row's own may well not occur again
_AS_WRITTEN = option("text_labels", True)
_DECLARE = Advice("the labels=[...] of the accumulator in into=", "--labels")
_RELABEL = Advice("relabel={old: new}", "--relabel OLD=NEW")


class LabelError(ValueError):
    """The labels of a whole table are in doubt. Its counts are sound, and can be respelled."""


def check_lines(
    evidence: Evidence,
    labels: Sequence[Label],
    is_lone: Callable[[str], bool] = lambda cell: True,
) -> None:
    """Refuse lines that may have been lost or taken for what they are not.

    `is_lone` says whether a cell is in one row at most.
    """
    quoted = {file for file, _ in evidence.on(Topic.QUOTED)}
    for file, seen in evidence.on(Topic.SWALLOWED):
        if file not in quoted:
            raise ValueError(seen.fault)
    check_epoch(evidence)
    names = functools.cache(lambda: {plain_name(as_text(label)) for label in labels})
    for _, seen in evidence.on(Topic.PASSED_OVER):
        if all(names().intersection(line.split("\0")) for line in seen.texts):
            raise ValueError(seen.fault)
    for _, seen in evidence.on(Topic.HEADER):
        if names().intersection(seen.texts):
            raise ValueError(seen.fault)
    for _, seen in evidence.on(Topic.FIRST_ROW):
        if names().intersection(seen.texts) or not 0 < len(labels) < _MANY_LABELS:
            raise ValueError(seen.fault)
    for _, seen in evidence.on(Topic.CUT):
        cell = plain_name(seen.texts[0])
        if any(name != cell and name.startswith(cell) for name in names()) and is_lone(cell):
            raise ValueError(seen.fault)


def check_epoch(evidence: Evidence) -> None:
    """Refuse times that were read as epoch seconds, if all of them look like dates."""
    for _, seen in evidence.on(Topic.NO_EPOCH):
        if not evidence.answer(Topic.EPOCH):
            raise ValueError(seen.fault) from None


def check_lists(evidence: Evidence, labels: Sequence[Label], source: str | None) -> None:
    """Refuse lists that were taken for sets of labels, and seem to be sequences."""
    for _, seen in evidence.on(Topic.REPEATS):
        if are_tags(labels) or not evidence.answer(Topic.UNEVEN):
            raise ValueError(seen.fault)
    if are_tags(labels):
        raise ValueError(str(SEQUENCES) if source is None else f"{source}: {SEQUENCES}")


def check_fractions(evidence: Evidence, labels: Sequence[Label]) -> None:
    """Refuse text labels that are all numbers, some with fractions, and so seem to be scores."""
    for _, seen in evidence.on(Topic.FRACTION):
        texts = list(map(str, labels))
        if spelling.are_scores(texts) and any((spelling.measurement(x) or 0) % 1 for x in texts):
            raise LabelError(seen.fault)


def doubt_spelling(
    counts: Counts[Kind], texts: list[str], known: Collection[Label]
) -> LabelError | None:
    """Return the refusal of labels that seem to be no classes, or one class twice.

    `texts` are the labels that are text. Those that are `known` from earlier rows are classes.
    """
    if are_lists(texts) and not known:
        return LabelError(
            f"The labels are lists written as text, such as {show(max(texts, key=len))}. For sets "
            f"of labels, {USE_MULTILABEL}. If each is one class, pass {_AS_WRITTEN}."
        )
    marks = _missing_truths(counts, texts)
    if not marks and spelling.are_plain(texts):
        return None
    if debris := sorted(marks.union(spelling.find_debris(texts)).difference(known))[:_EXAMPLES]:
        return LabelError(
            f"{_listing(debris)} would count as a class. To make it a missing value, pass "
            f"{advise_relabel(dict.fromkeys(debris))}. If it is a class, pass {_AS_WRITTEN}."
        )
    alike = [names for names in spelling.find_lookalikes(texts) if {*names}.difference(known)]
    if alike := alike[:_EXAMPLES]:
        return LabelError(
            f"These labels look alike: {'; '.join(map(_listing, alike))}. To join them, pass "
            f"{_ways_to_join(alike)}. If they are separate classes, pass {_AS_WRITTEN}."
        )
    return None


def _missing_truths(counts: Counts[Kind], texts: list[str]) -> set[str]:
    """Return NA and its like if all other truths are numbers, whatever the predictions hold."""
    if spelling.NOTHING.isdisjoint(map(str.lower, texts)):
        return set()
    model, *_ = counts.kind.models(counts, [""]).values()
    if (found := registry.class_totals(model)) is None:
        return set()
    return spelling.missing_marks(objects(map(str, found[0]))[found[1].actual > 0].tolist())


def warn_of_near_misses(answers: Iterable[object], declared: Sequence[Label]) -> bool:
    """Warn of an answer that counts as a miss and looks like a declared label. Tell if one does."""
    looks = {spelling.look(label): label for label in declared if isinstance(label, str)}
    for answer in {x for x in answers if isinstance(x, str)}.difference(declared) if looks else ():
        if (label := looks.get(spelling.look(answer))) is not None:
            warn(
                f"The answer {show(answer)} is none of the labels, so it counts as a miss. If it "
                f"means {show(label)}, pass {_ways_to_join([[label, answer]])}."
            )
            return True
    return False


def warn_of_group_spelling(texts: list[str], column: str) -> None:
    """Each figure is right for its group as written, but the user may have meant other groups."""
    if spelling.are_plain(texts):
        return
    if debris := spelling.find_debris(texts)[:_EXAMPLES]:
        remedy = advise_relabel({f"{column}:{text}": None for text in debris})
        warn(f"{_listing(debris)} counts as a group of {show(column)}. For none, pass {remedy}.")
    if alike := spelling.find_lookalikes(texts)[:_EXAMPLES]:
        warn(
            f"These groups of {show(column)} look alike, and stay apart: "
            f"{'; '.join(map(_listing, alike))}. To join them, pass "
            f"{_ways_to_join(alike, f'{column}:')}."
        )


def _ways_to_join(alike: list[list[str]], prefix: str = "") -> str:
    relabel = advise_relabel({prefix + old: names[0] for names in alike for old in names[1:]})
    has_cases = any(len({*map(str.lower, names)}) < len(names) for names in alike)
    return f"{option('ignore_case', True)} or " * has_cases + str(relabel)


def _listing(texts: list[str]) -> str:
    return " and ".join(map(show, texts))


def check_sides(counts: Counts[Kind], spec: ColumnSpec, known: Collection[Label]) -> None:
    """Refuse predictions that are spelled unlike the truth, such as 1 for yes, or -1 for 0."""
    kind = counts.kind
    if CONFIDENCE not in kind.inputs and (kind.takes(Values.SCORES) or counts.width):
        return
    columns = [names[0] for of, names in spec.inputs.items() if of.role is Role.PREDICTION]
    for column, model in zip(columns, kind.models(counts, [""]).values(), strict=False):
        if (found := registry.class_totals(model)) is None:
            continue
        sides = found[1].actual > 0, found[1].predicted > 0
        if (sides[0] == sides[1]).all() or not all(side.any() for side in sides):
            continue
        shares_any = (sides[0] & sides[1]).any()
        if shares_any and (sides[0].sum() != sides[1].sum() or not spec.has_single_labels()):
            continue
        true, predicted = (objects(found[0])[side].tolist() for side in sides)
        remedy = _RELABEL
        if all(label in known for label in (*true, *predicted)):
            continue
        if not shares_any:
            if known and 1 in (len(true), len(predicted)):  # a later chunk of sorted rows
                continue
            problem = "share no label"
        elif _are_off_by_one(model, true, predicted):
            problem = "are numbered from 0 and from 1"
            pairs = zip(predicted, true, strict=True)
            remedy = advise_relabel({f"{column}:{old}": new for old, new in pairs})
        elif len(true) == 2:
            problem = "have two labels each, but not the same two"
        else:
            continue
        has_words = any(" " in str(label).strip() for label in predicted[:_EXAMPLES])
        extract = f", or find them in longer answers with {option('extract')}" * has_words
        raise LabelError(
            f"The truth and the predictions in {show(column)} {problem}: {show(true)} and "
            f"{show(predicted)}. Rename labels with {remedy}{extract}. If they are right as they "
            f"are, declare all classes with {_DECLARE}."
        )


def _are_off_by_one(counts: Counts[Kind], true: list[Label], predicted: list[Label]) -> bool:
    """Whether one side counts from 0 and the other from 1, and a shift makes more rows right."""
    numbers = [*range(len(true) + 1)]
    if [true, predicted] not in ([numbers[1:], numbers[:-1]], [numbers[:-1], numbers[1:]]):
        return False
    cells = totals.confusion(counts)  # whose places are in the order of the numbers
    steps = np.where(cells.pred < cells.size, cells.true - cells.pred, cells.size)
    shifted, as_given = (cells.amounts[steps == x].sum() for x in (1 if true[0] else -1, 0))
    return bool(shifted > as_given)


def check_options(decoder: Decoder) -> None:
    """Refuse options of the dialect that cannot be followed, and warn of those with no effect."""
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
    if dialect.extract is not None and not any(
        of.role is Role.PREDICTION for of in decoder.relabelers
    ):
        raise ValueError(f"{option('extract')} needs the predictions in one column.")
    if dialect.naive_times == "local" and spec.time is not None and decoder.zone is None:
        raise ValueError(
            f"{option('naive_times', 'local')} needs a zone. Name it with {option('tz')}."
        )
    for_text = ("encoding", "quotes", "header", "delimiter")
    if not decoder.is_text and any(
        getattr(dialect, name) != getattr(Dialect, name) for name in for_text
    ):
        warn("Options for text files have no effect, since these columns have types.")
