"""The arguments of the score functions, read whole and checked."""

import sys
from typing import Any, NamedTuple

import numpy as np

from streammetrics.arrays import Array, Label
from streammetrics.errors import RowError, show, warn
from streammetrics.inputs.amounts import read_weights
from streammetrics.inputs.batch import Batch, Numbers
from streammetrics.inputs.column import ArrayColumn, Column
from streammetrics.inputs.indicators import Indicators, read_indicators
from streammetrics.inputs.labels import checked
from streammetrics.inputs.lists import rows_of
from streammetrics.inputs.named_columns import require_order
from streammetrics.inputs.vocabulary import Vocabulary, listed

_MOST_CLASSES = 2**31 - 1  # codes are int32
_LARGEST = sys.float_info.max


class Classes(NamedTuple):
    """Sorted labels, and each row's place among them."""

    labels: list[Label]
    codes: Array

    def rows(self, label: Label) -> Array:
        """Which rows hold `label`."""
        place = self.labels.index(label) if label in self.labels else -1
        return np.asarray(self.codes == place)

    def indicators(self) -> Array:
        """A boolean matrix with a contiguous column for each label."""
        return np.asarray(np.arange(len(self.labels))[:, None] == self.codes).T

    def are_flags(self) -> bool:
        """Whether it goes without saying that 1 is the positive label."""
        return set(self.labels) <= {0, 1} or set(self.labels) <= {-1, 1}


class Scored(NamedTuple):
    """The rows of one call. The truth is left unread, as each function has its own rules for it."""

    truth: Column
    source: ArrayColumn  # the scores as they were given
    numbers: Numbers
    weights: Array | None

    @classmethod
    def of(cls, y_true: Any, name: str, scores: Any, sample_weight: Any) -> "Scored":
        batch = Batch.of({"y_true": y_true, name: scores}, sample_weight)
        if not batch.size:
            raise ValueError(f"y_true and {name} need at least one row.")
        source = batch.columns[1].in_numpy().typed()
        if source.width == 0:
            raise ValueError(f"{name} has no columns. Give each row a score.")
        numbers = Numbers.of(source)
        _require_present(name, numbers.absent)
        numbers.require(-_LARGEST, _LARGEST, "Scores must be finite.")
        weights = None if batch.weights is None else _weights(batch.weights)
        return cls(batch.columns[0].as_matrix(), source, numbers, weights)

    @property
    def scores(self) -> Array:
        """Floats or, where those would round neighbours to a tie, the integers given."""
        large = max(-self.numbers.low, self.numbers.high) >= 2**53
        if large and self.source.values.dtype.kind in "iu":
            return self.source.values.astype(f"{self.source.values.dtype.kind}8")
        return self.numbers.values

    def vector(self) -> Array:
        """The scores of the positive class."""
        if self.source.width is not None:
            name = self.source.name
            raise ValueError(
                f"{name} has {self.source.width} columns, and needs one score per row here. Pass "
                f"the column of the positive class, such as {name}[:, 1]."
            )
        return self.scores

    def require_columns(self, classes: Classes) -> None:
        """Refuse scores that do not have a column for each class, in order."""
        if self.source.width != len(classes.labels):
            raise ValueError(
                f"{self.source.name} has shape {self.scores.shape}, and needs a column for each of "
                f"the classes {show(classes.labels)}. If y_true lacks some, list all in labels, "
                "where the function takes it."
            )
        require_order([self.source], classes.labels)

    def classes(self, labels: list[Label] | None = None) -> Classes:
        """The truth as one of the sorted `labels` per row; by default, of those that occur."""
        if self.truth.width is not None:
            raise ValueError(
                f"y_true has {self.truth.width} columns, and needs one label per row here. If it "
                "is one-hot, pass its argmax(axis=1)."
            )
        coded = self.truth.labels()
        _require_present("y_true", coded.absent)
        vocabulary = Vocabulary(_MOST_CLASSES, "Use fewer classes.")
        if labels is not None:
            vocabulary.declare(listed("labels", labels), "Add it to labels.")
        codes, order = vocabulary.encode(coded), vocabulary.order()
        if (order[1:] < order[:-1]).any():
            codes = order.argsort().astype(codes.dtype).take(codes)
        return Classes(vocabulary.values(order), codes)

    def indicators(self) -> Array:
        """The truth as a boolean matrix of the shape of the scores."""
        if self.truth.width != self.source.width:
            raise ValueError(
                f"y_true has {self.truth.width} columns, but {self.source.name} has shape "
                f"{self.scores.shape}. Give both a column for each label."
            )
        require_order([self.truth, self.source], None)
        found = read_indicators(self.truth, None)
        _require_present("y_true", found.absent)
        if isinstance(found, Indicators):
            return found.matrix
        matrix = np.zeros(self.scores.shape, bool)
        matrix[rows_of(found.offsets), found.items.codes] = True
        return matrix

    def first_off_one(self, tolerance: float) -> RowError | None:
        """The complaint about the first row of a matrix that does not sum to 1, if one does not."""
        # Many times faster than `sum` along rows this short.
        sums = np.einsum("ij->i", self.numbers.values)
        if self.source.values.dtype == np.float16:  # which cannot come closer than it rounds
            sums = sums.astype(np.float16)
        if not (off := abs(sums - 1) > tolerance + 1e-8).any():
            return None
        remedy = "Pass probabilities that sum to 1, such as the softmax of logits."
        return RowError(self.source.name, f"a sum of {sums[off.argmax()]}", off.argmax(), remedy)


def _require_present(name: str, absent: Array | None) -> None:
    if absent is not None and absent.any():
        raise RowError(name, "a missing value", absent.argmax(), "Drop such rows first.")


def _weights(source: Column) -> Array:
    weights = read_weights(source.in_numpy().typed())
    _require_present(weights.name, weights.absent)
    if not weights.high:
        raise ValueError("sample_weight is zero for every row.")
    return weights.values.astype(np.float64, copy=False)


def sorted_labels(labels: Any, strict: bool = True) -> list[Label] | None:
    """The `labels` that name the columns of scores, which always go by their sorted order."""
    if labels is None:
        return None
    given = checked(labels, "labels")
    if len({isinstance(label, str) for label in given}) != 1:
        raise ValueError(f"labels must list either numbers or text, not {show(given)}.")
    if (ordered := sorted(given)) != given:
        message = (
            f"labels is not sorted. The columns of scores are read as {show(ordered)}; put both "
            "in that order."
        )
        if strict:
            raise ValueError(message)
        warn(message)
    return ordered


def require_flag(name: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {show(value)}.")
