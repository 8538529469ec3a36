"""What other thresholds would catch, and at what price."""

import math

import numpy as np

from streammetrics.arrays import Array, Columns, objects
from streammetrics.metrics.ranking import Histogram
from streammetrics.metrics.rates import divide
from streammetrics.report.summary import BEST_F1, IN_USE, Curve

PROBABILITIES, LOGITS = np.arange(1, 10) / 10, np.arange(-4.0, 5.0)  # round thresholds to list
_RECALLS, _PRECISIONS = (0.8, 0.9, 0.99), (0.5, 0.8, 0.9, 0.99)


def counts_at(found: Histogram, thresholds: Array) -> Array:
    """The hits, and then the predictions, from each threshold on."""
    # float32's 0.7 reaches 0.7.
    cuts = np.minimum(thresholds, thresholds.astype(np.float32))
    return _running(found)[:, np.searchsorted(-found.edges, -cuts, "right")]


def _running(found: Histogram) -> Array:
    sums = np.zeros((2, len(found.edges) + 1))
    np.cumsum([found.positives, found.positives + found.negatives], axis=1, out=sums[:, 1:])
    return sums


def shortest(edges: Array, place: int) -> float:
    """A threshold of few digits that takes in the falling `edges` up to `place`, and no more."""
    edge = float(edges[place])
    below = float(edges[place + 1]) if place + 1 < len(edges) else -math.inf
    for digits in range(2, 13) if abs(edge) < 1e15 else ():
        for short in (math.floor(edge * 10**digits) / 10**digits, round(edge, digits)):
            narrow = float(np.float32(short))  # float32's 0.7 reaches 0.7
            if below < min(short, narrow) and (short <= edge or narrow == edge):
                return float(short)
    return edge


def of_points(curve: Curve, points: Array) -> list[str]:
    """Spell the threshold that gives each of these points. It is empty if the curve has none."""
    if curve.thresholds is None:
        return [""] * len(points)
    edges = np.unique(curve.thresholds[~np.isnan(curve.thresholds)])[::-1]
    places = np.searchsorted(-edges, -curve.thresholds[points])
    return [str(shortest(edges, place)) for place in places.tolist()]


def notable(found: Histogram) -> list[tuple[float, float, float, str]]:
    """The threshold with the best F1, and those that just meet usual aims."""
    is_cut = found.can_cut()
    edges, (hits, predicted) = found.edges[is_cut], _running(found)[:, 1:][:, is_cut]
    actual, precisions = hits[-1], divide(hits, predicted, 0)
    places = [(int(divide(hits, actual + predicted, 0).argmax()), BEST_F1)]
    for aim in _RECALLS:
        places.append((int((hits / actual >= aim).argmax()), f"recall of {aim:.0%}"))
    for aim in _PRECISIONS:
        if (met := precisions >= aim).any():
            places.append((int(np.where(met, hits, -1).argmax()), f"precision of {aim:.0%}"))
    return [(shortest(edges, at), hits[at], predicted[at], why) for at, why in places]


def table(
    in_use: tuple[float, float, float],
    others: list[tuple[float, float, float, str]],
    actual: float,
) -> Columns:
    """Rows of a threshold, its hits and its predictions. Those that predict alike are joined."""
    rows: dict[str, tuple[float, float, float, list[str]]] = {}
    for threshold, hits, predicted, why in [(*in_use, IN_USE), *others]:
        if why or (predicted and threshold != in_use[0]):
            alike = f"{hits:.12g} {predicted:.12g}"  # sums of weights differ in their last digits
            rows.setdefault(alike, (threshold, hits, predicted, []))[3].extend([why] * bool(why))
    ordered = sorted(rows.values(), key=lambda row: (row[0], -row[2]))
    numbers = np.array([row[:3] for row in ordered], float).T
    return {
        **dict(zip(("threshold", "hits", "predicted"), numbers, strict=True)),
        "actual": np.full(len(ordered), actual),
        "why": objects(", ".join(row[3]) for row in ordered),
    }
