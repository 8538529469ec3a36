"""Metrics for Hugging Face's `Trainer`. This module needs no extra."""

import dataclasses
import sys
from collections.abc import Iterable
from typing import Any, Generic

from streammetrics.accumulators.base import A, checked_names, like
from streammetrics.arrays import Label
from streammetrics.core.axes import squeezed
from streammetrics.core.kind import Feature, Values
from streammetrics.core.recorder import Recorder
from streammetrics.engines.docstrings import documented
from streammetrics.engines.models import blank_of, callers, update
from streammetrics.errors import show
from streammetrics.inputs.masks import PADDING, has_padding
from streammetrics.metrics.selection import read_labels

__all__ = ["compute_metrics"]

_MAX_TAGS = 1000  # more classes for each token are probably a vocabulary
_PASS_SHIFT = (
    "Pass shift=True to compute_metrics if each position predicts the next label, as in GPT. Pass "
    "shift=False if it predicts its own label, as in BERT and T5."
)


class ComputeMetrics(Generic[A]):
    """What `Trainer` calls. `accumulator` holds the counts of the last evaluation that ended."""

    def __init__(
        self, accumulator: A, names: tuple[str, ...], shift: bool | None, labels: list[Label] | None
    ) -> None:
        blank = blank_of(accumulator, names, labels)
        kind = blank._sink.kind
        self._ignored = getattr(kind, "ignore_index", PADDING)
        if self._ignored is None and Feature.SETS not in kind.offers:
            blank = like(blank, Recorder(dataclasses.replace(kind, ignore_index=PADDING)))
        self.accumulator, self._names, self._shift = blank, names, shift
        self._labels = labels
        self._open: A | None = None  # the counts of the evaluation that is going on
        self._loader: object = None  # and where its batches come from

    def __call__(self, evaluated: Any, compute_result: bool = True) -> dict[str, float]:
        counts, self._open = self._open, None  # an error must leave nothing for the next one
        if counts is None or self._loader is not _active_loader():  # the last one was interrupted
            counts = self.accumulator.empty()
        outputs, labels = evaluated[0], evaluated[1]
        # Unless they were joined, these are lists of batches.
        batches = (
            zip(outputs, labels, strict=True) if isinstance(labels, list) else [(outputs, labels)]
        )
        for output, truth in batches:
            self._count(counts, truth, output[0] if isinstance(output, tuple | list) else output)
        if not compute_result:
            self._open, self._loader = counts, _active_loader()
            return {}
        self.accumulator, self._loader = counts, None
        return counts.metrics(*self._names, labels=self._labels)

    def _count(self, counts: A, truth: Any, output: Any) -> None:
        if isinstance(truth, tuple | list):
            raise ValueError("The model has several labels. Set label_names to the one to judge.")
        has_tokens = truth.ndim == 2 and counts._sink.kind.inputs[0].values is not Values.SETS
        has_tokens = has_tokens and (output.ndim == 3 or output.shape == truth.shape)
        if self._shift:
            if not has_tokens:
                raise ValueError("shift=True needs a label and a prediction for each token.")
            truth, output = truth[:, 1:], output[:, :-1]
        elif self._shift is None and has_tokens and truth.shape[1] > 1:
            self._refuse_language_model(truth, output)
        axis = 1 if output.ndim > 3 else output.ndim - 1
        if output.ndim > max(truth.ndim, 2):
            _require_fit(tuple(truth.shape), tuple(output.shape), axis)
        # Padding is recoded as the label that the accumulator ignores.
        if isinstance(self._ignored, int) and self._ignored != PADDING and has_padding(truth):
            truth = truth + (truth == PADDING) * (self._ignored - PADDING)
        update(counts, truth, output, axis)

    def _refuse_language_model(self, truth: Any, output: Any) -> None:
        """Unshifted, a causal model is scored for repeating its input, which is easy to do."""
        if self.accumulator._sink.kind.takes(Values.TAGS):
            return
        if _is_called_for_causal_model():
            raise ValueError(f"The Trainer's model generates text. {_PASS_SHIFT}")
        if output.ndim == 3:
            is_vocabulary = output.shape[-1] > _MAX_TAGS
        else:  # `preprocess_logits_for_metrics` has taken the argmax
            is_large = (truth >= _MAX_TAGS) & (truth != self._ignored)
            is_vocabulary = is_large.any() or (output >= _MAX_TAGS).any()
        if is_vocabulary:
            raise ValueError(
                f"Tokens have over {_MAX_TAGS:,} classes, as in a language model. {_PASS_SHIFT}"
            )


def _require_fit(truth: tuple[int, ...], logits: tuple[int, ...], axis: int) -> None:
    """Refuse logits of another size here, since `update` would advise an option that we lack."""
    needed = logits[:axis] + logits[axis + 1 :]
    if squeezed(truth) != squeezed(needed):
        raise ValueError(
            f"Logits of shape {logits}, with classes on axis {axis}, need labels of shape {needed} "
            f"and not {truth}. Resize or transpose them in preprocess_logits_for_metrics."
        )


def _is_called_for_causal_model() -> bool:
    """Whether a `Trainer` is calling, for a decoder. That tells even if its vocabulary is small."""
    # The outermost frame, since reading the loop's variables would keep its logits in memory.
    frames = [*callers("transformers.trainer")]
    trainer = frames[-1].f_locals.get("self") if frames else None
    model: Any = getattr(trainer, "model", None)
    can_generate = hasattr(model, "can_generate") and model.can_generate()
    return can_generate and not model.config.is_encoder_decoder


def _active_loader() -> object:
    state = sys.modules.get("accelerate.state")
    return None if state is None else state.GradientState().active_dataloader


@documented
def compute_metrics(
    accumulator: A, *names: str, shift: bool | None = None, labels: Iterable[Label] | None = None
) -> ComputeMetrics[A]:
    """Return the argument of that name for `Trainer`, with or without `batch_eval_metrics`.

    It suits sequence and token classification. Labels of -100, which mark padding, are ignored.

    Parameters
    ----------
    accumulator : accumulator
        An empty accumulator of one model, whose kind and options are used. It is left as it is.
    {names}
    shift : bool, optional
        True for a causal language model, in which each position predicts the next label. False if
        each predicts its own. What looks like a language model is refused until this is given.
    {averaged_labels}

    Returns
    -------
    callable
        It takes the trainer's predictions and labels, and returns a dict of the metrics. Its
        attribute `accumulator` holds the counts of the last evaluation, as for a report.

    Examples
    --------
    >>> import numpy as np
    >>> from streammetrics import Accumulator
    >>> from streammetrics.engines.transformers import compute_metrics
    >>> metrics = compute_metrics(Accumulator(), "accuracy")  # Trainer(compute_metrics=metrics)
    >>> logits, labels = np.array([[2.0, 0.5], [1.5, 0.1]]), np.array([0, 1])
    >>> metrics((logits, labels))
    {'accuracy': 0.5}
    >>> metrics.accumulator
    <Accumulator: 2 rows, 2 labels>
    """
    if not isinstance(shift, bool | None):
        raise ValueError(f"shift must be True or False, not {show(shift)}.")
    return ComputeMetrics(accumulator, checked_names(names), shift, read_labels(labels))
