"""The choice of an accumulator, from the options that describe the predictions."""

import re
from typing import cast

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.accumulators.multilabel import MultilabelAccumulator
from streammetrics.accumulators.score import ScoreAccumulator
from streammetrics.accumulators.single import Accumulator
from streammetrics.accumulators.span import SpanAccumulator
from streammetrics.arrays import Label
from streammetrics.errors import show, warn
from streammetrics.io import spelling
from streammetrics.io.options import PredictionOptions, Task

_PADDING = -100  # the ID that tokenizers pad tags with


def choose_accumulators(options: PredictionOptions, text_labels: bool) -> list[BaseAccumulator]:
    """Return an empty accumulator, and perhaps a second in case the truth holds lists."""
    classes, missing = _find_classes(options, text_labels), options.missing_policy
    if options.scheme and options.task is Task.multilabel:
        raise ValueError("--scheme is for --task spans.")
    if options.task is Task.spans:
        if options.score or options.threshold is not None:
            raise ValueError("--task spans judges tags, and takes no --score or --threshold.")
        tags = cast("list[str] | None", classes)  # the accumulator checks them
        return [
            SpanAccumulator(tags, scheme=options.scheme, ignore_index=_PADDING, missing=missing)
        ]
    if options.score:
        if len(options.predicted_columns) > 1 and options.pos_label != "1":
            warn("--pos-label has no effect on a column of scores for each class.")
        scores = ScoreAccumulator(
            classes,
            pos_label=_parse_labels([options.pos_label], text_labels)[0],
            logits=options.logits,
            missing=missing,
            multilabel=options.task is Task.multilabel,
            threshold=options.threshold,
        )
        return [scores]
    if missing == "wrong" and not options.task and options.threshold is None:
        return [Accumulator(classes, missing=missing)]
    sets = MultilabelAccumulator(classes, threshold=options.threshold, missing=missing)
    if options.task:
        return [sets]
    if options.threshold is not None:
        raise ValueError("--threshold needs --score, the column of scores.")
    return [Accumulator(classes, missing=missing), sets]


def declared_classes(options: PredictionOptions, text_labels: bool) -> list[Label] | None:
    """Return the classes that --labels lists."""
    if options.labels is None:
        return None
    return _parse_labels([*filter(str.strip, options.labels.split(","))], text_labels)


def _parse_labels(texts: list[str], text_labels: bool) -> list[Label]:
    """Read labels from the command line by the rule for labels in files."""
    texts = [text.strip() for text in texts]
    are_literals = not text_labels and spelling.common_type(texts) in (bool, int)
    return [spelling.literal(text) if are_literals else text for text in texts]


def _find_classes(options: PredictionOptions, text_labels: bool) -> list[Label] | None:
    """Return the declared classes, or else the classes that several columns are named after."""
    named = [
        _parse_labels(_strip_shared_parts(columns), text_labels)
        for columns in (options.true_columns, options.predicted_columns)
        if len(columns) > 1
    ]
    classes = declared_classes(options, text_labels) or next(iter(named), None)
    for other in named:  # a number in a name may be a position, so only text is checked
        if other != classes and set(other) == set(classes or ()) and isinstance(other[0], str):
            raise ValueError(
                f"Columns go by their order, and these are named after {show(other)}. Put "
                f"them in the order {show(classes)}."
            )
    return classes


def _strip_shared_parts(columns: list[str]) -> list[str]:
    """Turn p0 and p1 into 0 and 1, and cat_score and dog_score into cat and dog."""
    if len({name.rstrip("0123456789") for name in columns}) == 1:
        return [name[len(name.rstrip("0123456789")) :] for name in columns]
    words = [re.split(r"([_.: -])", name) for name in columns]
    for end in (0, -1):
        while min(map(len, words)) > 1 and len({parts[end] for parts in words}) == 1:
            words = [parts[2:] if end == 0 else parts[:-2] for parts in words]
    return list(map("".join, words))
