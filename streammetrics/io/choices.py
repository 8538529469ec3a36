"""The choice of an accumulator, from the options that describe the predictions."""

from dataclasses import replace
from typing import cast

from streammetrics.accumulators.audit import AuditAccumulator
from streammetrics.accumulators.base import BaseAccumulator, like
from streammetrics.accumulators.confidence import ConfidenceAccumulator
from streammetrics.accumulators.multilabel import MultilabelAccumulator
from streammetrics.accumulators.score import USUAL_BINS, ScoreAccumulator
from streammetrics.accumulators.single import Accumulator
from streammetrics.accumulators.span import SpanAccumulator
from streammetrics.arrays import Label
from streammetrics.core.recorder import Recorder
from streammetrics.errors import show
from streammetrics.inputs.masks import PADDING
from streammetrics.inputs.named_columns import class_names
from streammetrics.inputs.thresholds import Threshold
from streammetrics.io import spelling
from streammetrics.io.options import PredictionOptions, Task
from streammetrics.io.relabeling import read_renames, relabel_columns


def choose_accumulators(
    options: PredictionOptions, text_labels: bool, relabel: object = None
) -> list[BaseAccumulator]:
    """Return an empty accumulator, and perhaps a second in case the truth holds lists."""
    if options.pred_score is not None:
        return [_choose_confidences(options, text_labels)]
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
        return [SpanAccumulator(tags, scheme=options.scheme, ignore_index=PADDING, missing=missing)]
    if options.score:
        (positive,) = _parse_labels([options.pos_label or "1"], text_labels)
        scores = ScoreAccumulator(
            classes,
            pos_label=positive,
            logits=options.logits,
            max_bins=options.max_bins or USUAL_BINS,
            missing=missing,
            multilabel=options.task is Task.multilabel,
            threshold=parse_threshold(options.threshold, text_labels),
        )
        # The default may be the text "1", so leaving out the argument would not do.
        kind = replace(scores._sink.kind, has_pos_label=options.pos_label is not None)
        return [like(scores, Recorder(kind))]
    if missing == "wrong" and not options.task and options.threshold is None:
        return [Accumulator(classes, missing=missing)]
    threshold = parse_threshold(options.threshold, text_labels)
    sets = MultilabelAccumulator(classes, threshold=threshold, missing=missing)
    if options.task:
        return [sets]
    if options.threshold is not None:
        raise ValueError("--threshold needs --score, the column of scores.")
    return [Accumulator(classes, missing=missing), sets]


def _choose_confidences(options: PredictionOptions, text_labels: bool) -> BaseAccumulator:
    if options.score:
        raise ValueError("Give --score or --pred-score, not both.")
    if options.task or options.logits or options.threshold is not None:
        raise ValueError(
            "--pred-score is the probability of one predicted label, and takes no --task, --logits "
            "or --threshold."
        )
    if options.missing_policy == "wrong":
        raise ValueError(
            "--pred-score takes no --missing wrong, since a missing prediction has no confidence. "
            "Drop such rows with --skip-missing."
        )
    return ConfidenceAccumulator(
        declared_classes(options, text_labels),
        missing=options.missing_policy,
        pos_label=_parse_labels([options.pos_label or "1"], text_labels)[0],
        has_pos_label=options.pos_label is not None,
    )


def choose_audit(options: PredictionOptions, text_labels: bool) -> AuditAccumulator:
    """Return the empty accumulator of --task audit."""
    if options.pred_score is not None:
        raise ValueError("--task audit judges predicted labels alone, and takes no --pred-score.")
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


def parse_threshold(flag: str | None, text_labels: bool) -> Threshold:
    """Read --threshold: one number, a number for each label, or pairs of a label and a number."""
    if flag is None:
        return None
    names, signs, texts = zip(*(part.rpartition("=") for part in flag.split(",")), strict=True)
    numbers = [x for x in map(spelling.measurement, map(str.strip, texts)) if x is not None]
    labels = _parse_labels([*names], text_labels)
    is_named = all(signs) and len({*labels}) == len(labels)
    if len(numbers) < len(texts) or (any(signs) and not is_named):
        raise ValueError(
            "--threshold takes a number, or one for each label as in 0.3,0.6 or "
            f"news=0.3,sport=0.6, not {show(flag)}."
        )
    if is_named:
        return dict(zip(labels, numbers, strict=True))
    return numbers if numbers[1:] else numbers[0]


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
