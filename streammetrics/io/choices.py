"""The choice of an accumulator, from the options that describe the predictions."""

from dataclasses import replace
from typing import cast

from streammetrics.accumulators.audit import AuditAccumulator
from streammetrics.accumulators.base import BaseAccumulator, like
from streammetrics.accumulators.multilabel import MultilabelAccumulator
from streammetrics.accumulators.score import USUAL_BINS, ScoreAccumulator
from streammetrics.accumulators.single import Accumulator
from streammetrics.accumulators.span import SpanAccumulator
from streammetrics.arrays import Label
from streammetrics.core.recorder import Recorder
from streammetrics.inputs.named_columns import class_names
from streammetrics.io import spelling
from streammetrics.io.options import PredictionOptions, Task
from streammetrics.io.relabeling import read_renames, relabel_columns

_PADDING = -100  # the ID that tokenizers pad tags with


def choose_accumulators(
    options: PredictionOptions, text_labels: bool, relabel: object = None
) -> list[BaseAccumulator]:
    """Return an empty accumulator, and perhaps a second in case the truth holds lists."""
    classes, missing = _find_classes(options, text_labels, relabel), options.missing_policy
    if options.scheme and options.task is Task.multilabel:
        raise ValueError("--scheme is for --task spans.")
    if options.task is Task.audit:
        raise ValueError(
            "--task audit is for `report` and `watch`, since it needs the labels to be a random "
            "sample of one model's predictions of each class."
        )
    if options.task is Task.spans:
        if options.score or options.threshold is not None:
            raise ValueError("--task spans judges tags, and takes no --score or --threshold.")
        tags = cast("list[str] | None", classes)  # the accumulator checks them
        return [
            SpanAccumulator(tags, scheme=options.scheme, ignore_index=_PADDING, missing=missing)
        ]
    if options.score:
        (positive,) = _parse_labels([options.pos_label or "1"], text_labels)
        scores = ScoreAccumulator(
            classes,
            pos_label=positive,
            logits=options.logits,
            max_bins=options.max_bins or USUAL_BINS,
            missing=missing,
            multilabel=options.task is Task.multilabel,
            threshold=options.threshold,
        )
        # The default may be the text "1", so leaving out the argument would not do.
        kind = replace(scores._sink.kind, has_pos_label=options.pos_label is not None)
        return [like(scores, Recorder(kind))]
    if missing == "wrong" and not options.task and options.threshold is None:
        return [Accumulator(classes, missing=missing)]
    sets = MultilabelAccumulator(classes, threshold=options.threshold, missing=missing)
    if options.task:
        return [sets]
    if options.threshold is not None:
        raise ValueError("--threshold needs --score, the column of scores.")
    return [Accumulator(classes, missing=missing), sets]


def choose_audit(options: PredictionOptions, text_labels: bool) -> AuditAccumulator:
    """Return the empty accumulator of --task audit."""
    if options.score or options.threshold is not None or options.scheme:
        raise ValueError(
            "--task audit judges predicted labels, and takes no --score, --threshold or --scheme. "
            "Name the column of labels with --pred."
        )
    return AuditAccumulator(declared_classes(options, text_labels), missing=options.missing_policy)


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


def _find_classes(
    options: PredictionOptions, text_labels: bool, relabel: object
) -> list[Label] | None:
    """Return the declared classes, or else the classes that several columns are named after."""
    if classes := declared_classes(options, text_labels):
        return classes
    for columns in (options.true_columns, options.predicted_columns):
        if len(columns) > 1:
            is_relabeled = relabel and len(options.true_columns) == 1  # indicators are not
            renames = read_renames(relabel, text_labels) if is_relabeled else {}
            new = relabel_columns(columns, renames, options.true)
            return _parse_labels(new or class_names(columns), text_labels)
    return None
