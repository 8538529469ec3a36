"""Line charts as coordinates in a box of 100 by 100, for the page to draw as SVG."""

from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array
from streammetrics.reports.summary import COLOURS, CURVES, Columns, Curve, records

_DASHES = ("none", "7 3", "2 3", "10 3 2 3", "4 4", "12 4")
_GRAIN = 4  # points per unit of the box; closer ones look the same
TIMELINE = {"accuracy": "accuracy", "f1": "macro F1", "roc_auc": "ROC AUC"}


class Line(NamedTuple):
    """A curve as an SVG path, with its style."""

    name: str
    path: str
    colour: str
    dashes: str


class Chart(NamedTuple):
    """Lines, and the words around them."""

    title: str
    x_name: str
    y_name: str
    x_ticks: list[str]  # evenly spaced, from one end to the other
    y_ticks: list[str]
    lines: list[Line]
    diagonal: bool = False


def _lines(curves: list[Curve]) -> list[Line]:
    styles = zip(curves, COLOURS, _DASHES, strict=False)
    return [Line(curve.name, _path(curve.x, curve.y), *style) for curve, *style in styles]


def _path(x: Array, y: Array) -> str:
    points = np.round(np.stack([x, 1 - y], axis=1) * 100 * _GRAIN) / _GRAIN
    points = points[~np.isnan(points).any(axis=1)]
    if not len(points):
        return ""
    moved = np.concatenate([[True], (points[1:] != points[:-1]).any(axis=1)])
    # The closing stroke of no length makes a lone point show as a dot.
    return "M" + " ".join(f"{a:g},{b:g}" for a, b in points[moved].tolist()) + "h0"


def of_curves(kind: str, curves: list[Curve]) -> Chart:
    ticks = ["0", "0.25", "0.5", "0.75", "1"]
    return Chart(*CURVES[kind], ticks, ticks, _lines(curves), kind != "precision_recall")


def of_timeline(timeline: Columns) -> Chart:
    shown = {name: timeline[key] for key, name in TIMELINE.items() if key in timeline}
    shown = {name: values for name, values in shown.items() if not np.isnan(values).all()}
    lowest = min((np.nanmin(values) for values in shown.values()), default=0)
    low = min(np.floor(lowest * 5) / 5, 0.8)
    elapsed = (timeline["start"] - timeline["start"][0]).astype(np.float64)
    x = elapsed / elapsed[-1] if elapsed[-1] else elapsed + 0.5
    curves = [Curve(name, x, (values - low) / (1 - low)) for name, values in shown.items()]
    ends = [row["start"] for row in records({"start": timeline["start"][[0, -1]]})]
    y_ticks = [f"{tick:.3g}" for tick in np.linspace(low, 1, 5)]
    return Chart("Over time", "Start of each step (UTC)", "", ends, y_ticks, _lines(curves))
