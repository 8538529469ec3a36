"""The option `threshold` of multilabel data, where each label may have its own."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from streammetrics.advice import LABELS, option
from streammetrics.arrays import Label
from streammetrics.errors import show
from streammetrics.inputs.labels import NamedLabels, one

Threshold = float | Iterable[float] | Mapping[Label, float] | Mapping[str, float] | None
Thresholds = tuple[float, ...]  # one for each column, or none

_THRESHOLD = option("threshold")


def split_threshold(
    given: Threshold, labels: Sequence[Label] | None
) -> tuple[float | None, Thresholds]:
    """Return either the one threshold of all labels, or each label's in the order of the labels."""
    if given is None:
        return None, ()
    if isinstance(given, str | set | frozenset) or not isinstance(given, Iterable):
        return _number(given), ()
    if getattr(given, "ndim", 1) == 0:
        return _number(np.asarray(given).item()), ()
    # A pandas Series has names, unless its index only counts the rows.
    is_named = hasattr(given, "items") and type(getattr(given, "index", 0)).__name__ != "RangeIndex"
    if is_named:
        values = _in_order(given.items(), labels)  # type: ignore[union-attr]
    else:
        values = given.tolist() if hasattr(given, "tolist") else list(given)
    if not values or (labels is not None and len(values) != len(labels)):
        raise ValueError(
            f"{_THRESHOLD} has {len(values):,} values for {len(labels or ()) or 'the'} labels. "
            "Give one number, or one for each label."
        )
    return None, tuple(map(_number, values))


def _number(value: object) -> float:
    if not (isinstance(value, int | float | np.number) and math.isfinite(value)):
        raise ValueError(f"threshold must be a number, or one for each label, not {show(value)}.")
    return float(value)


def _in_order(
    items: Iterable[tuple[object, object]], labels: Sequence[Label] | None
) -> list[object]:
    pairs = [(one(key, "threshold"), value) for key, value in items]
    if labels is None and {key for key, _ in pairs} != {*range(len(pairs))}:
        raise ValueError(
            f"{_THRESHOLD} names labels, and the columns stand for 0, 1, 2 and so on. Say which "
            f"label each column stands for, with {LABELS}."
        )
    names = labels.names if isinstance(labels, NamedLabels) else ()
    labels = range(len(pairs)) if labels is None else labels
    places: dict[Label, int] = {x: n for keys in (names, labels) for n, x in enumerate(keys)}
    found: dict[int, object] = {}
    for key, value in pairs:
        if key not in places:
            raise ValueError(
                f"{_THRESHOLD} has {show(key)}, which is none of the labels, "
                f"{show(list(labels[:20]))}."
            )
        if places[key] in found:
            raise ValueError(f"{_THRESHOLD} has {show(key)} twice. Keep one.")
        found[places[key]] = value
    if lacking := [label for place, label in enumerate(labels) if place not in found]:
        raise ValueError(f"{_THRESHOLD} lacks {show(lacking[:20])}. Give one for each label.")
    return [found[place] for place in range(len(labels))]


def require_width(name: str, width: int | None, thresholds: Thresholds) -> None:
    """Refuse a matrix that has not one column for each threshold."""
    if width not in (None, len(thresholds)):
        raise ValueError(
            f"{name} has {width:,} columns, and {_THRESHOLD} has {len(thresholds):,} values. Give "
            "one number, or one for each column."
        )
