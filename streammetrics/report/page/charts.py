"""Line charts as coordinates in a box of 100 by 100, for the page to draw as SVG."""

import numpy as np

from streammetrics.arrays import Array, Columns
from streammetrics.report import grids, wording
from streammetrics.report.document import Chart, ChartLine, ChartPoint
from streammetrics.report.page import ticks
from streammetrics.report.summary import IN_USE, Curve, Summary, records

HINT = "Point at a chart to read its values."
_DASHES = ("none", "7 4", "1 4", "10 4 1 4", "4 4", "12 4")
_GRAIN = 4  # points per unit of the box; closer ones look the same
_DOTS = 62  # a line of up to so many points shows each
_READINGS = 600  # of a timeline, beyond which each stands for its neighbours too


def _points(x: Array, y: Array) -> Array:
    points: Array = np.round(np.stack([x, 1 - y], axis=1) * 100 * _GRAIN) / _GRAIN
    return points


def _runs(points: Array) -> list[Array]:
    """The stretches between undefined points, over which no line is drawn."""
    known = np.flatnonzero(~np.isnan(points).any(axis=1))
    return [run for run in np.split(known, np.flatnonzero(np.diff(known) > 1) + 1) if len(run)]


def _through(points: Array) -> str:
    moved = np.concatenate([[True], (points[1:] != points[:-1]).any(axis=1)])
    return "M" + " ".join(f"{a:g},{b:g}" for a, b in points[moved].tolist())


def _line(curve: Curve, dashes: str, dotted: bool) -> ChartLine:
    runs = _runs(points := _points(curve.x, curve.y))
    alone = (points[i : i + 1] for run in runs if dotted or len(run) == 1 for i in run)
    # A stroke of no length shows as a dot.
    dots = "".join(dict.fromkeys(_through(point) + "h0" for point in alone))
    return ChartLine(curve.name, "".join(_through(points[run]) for run in runs), dots, dashes)


def _reading(x: float, y: float, text: str) -> ChartPoint:
    return round(100 * float(x), 1), round(100 * (1 - float(y)), 1), grids.visible(text)


def of_curves(summary: Summary, kind: str) -> Chart:
    curves, (title, x_name, y_name) = summary.scores.curves[kind], wording.CURVE_TITLES[kind]
    lines, readings = [], []
    for curve, dashes in zip(curves, _DASHES, strict=False):
        lines.append(_line(curve, dashes, kind == "calibration"))
        (known,) = (~np.isnan(curve.x + curve.y)).nonzero()
        squares = np.round(curve.x[known] * 50) * 64 + np.round(curve.y[known] * 50)
        for i in known[np.unique(squares, return_index=True)[1]]:
            text = f"{grids.short_name(curve.name)}: {x_name.lower()} {curve.x[i]:.3f}, "
            text += f"{y_name.lower()} {curve.y[i]:.3f}"
            if kind == "calibration" and summary.scores.calibration:
                text += f", of {wording.counted(summary.scores.calibration['count'][i], 'case')}"
            readings.append(_reading(curve.x[i], curve.y[i], text))
    marks, mark = ticks.of_figures()[2], _in_use(summary, kind)
    diagonal = kind != "precision_recall"
    return Chart(title, x_name, y_name, marks, marks, lines, readings, diagonal, mark=mark)


def _in_use(summary: Summary, kind: str) -> ChartPoint | None:
    """Where on the positive class's curve the threshold in use lies."""
    if (
        summary.scores.thresholds is None
        or summary.classes.positive is None
        or kind == "calibration"
    ):
        return None
    row = next(row for row in records(summary.scores.thresholds) if IN_USE in row["why"])
    recall, text = row["hits"] / row["actual"], f"threshold {row['threshold']:g}"
    if kind == "precision_recall":
        return _reading(recall, row["hits"] / row["predicted"], text) if row["predicted"] else None
    negatives = float(summary.classes.support.sum(dtype=float)) - row["actual"]
    alarms = row["predicted"] - row["hits"]
    return _reading(alarms / negatives, recall, text) if negatives > 0 else None


def of_timeline(
    title: str, columns: Columns, headings: list[str], zone: str | None = None
) -> Chart | None:
    """Some columns of a timeline. The first has a band, if it has intervals.

    Steps are placed by the column "start", and named by "local_start" if there is one.
    """
    shown = {h: columns[h] for h in headings if h in columns and not np.isnan(columns[h]).all()}
    if not shown:
        return None
    starts, first = columns["start"], next(iter(shown))
    local = columns.get("local_start", starts)
    x = ticks.positions(starts, starts[0], starts[-1])
    figures = np.concatenate(list(shown.values()))
    floor, top, y_ticks = ticks.of_figures(np.nanmin(figures), np.nanmax(figures))

    def scaled(values: Array) -> Array:
        return np.clip((values - floor) / (top - floor), 0, 1)

    lines = [
        _line(Curve(name, x, scaled(values)), dashes, len(x) <= _DOTS)
        for (name, values), dashes in zip(shown.items(), _DASHES, strict=False)
    ]
    band = ""
    if f"{first}_low" in columns:
        low, high = (_points(x, scaled(columns[f"{first}_{end}"])) for end in ("low", "high"))
        runs = _runs(_points(x, shown[first]))
        band = "".join(_through(np.concatenate([low[run], high[run[::-1]]])) + "z" for run in runs)
    # Of steps too close to point at singly, the lowest is the one that is asked about.
    order = np.argsort(shown[first], kind="stable")
    steps = order[np.unique(np.round(x[order] * _READINGS), return_index=True)[1]]
    readings = []
    for step, when in zip(steps, wording.times(local[steps]), strict=True):
        parts = [f"{name} {values[step]:.3f}" for name, values in shown.items()]
        parts = [part.removesuffix("nan") + "undefined" * part.endswith("nan") for part in parts]
        if "caught" in columns:
            caught, cases = (wording.amount(columns[name][step]) for name in ("caught", "support"))
            parts.append(f"caught {caught} of {cases}")
        if "n_samples" in columns:
            parts.append(wording.counted(columns["n_samples"][step], "row"))
        height = float(np.nan_to_num(scaled(shown[first][step])))
        readings.append(_reading(x[step], height, f"{when}: {', '.join(parts)}"))
    span = " to ".join(dict.fromkeys(wording.times(local[[0, -1]])))
    x_name = f"Start of each step, {span} ({zone or 'UTC'})"
    x_ticks = ticks.of_times(starts, local)
    return Chart(title, x_name, "", x_ticks, y_ticks, lines, readings, band=band, by_time=True)


def shaded(chart: Chart, starts: Array, periods: dict[str, Array]) -> Chart:
    """A timeline with named periods behind it, each a start and an end."""
    shades = []
    for name, ends in periods.items():
        ends = ends[(ends[:, 1] > starts[0]) & (ends[:, 0] <= starts[-1])]
        if len(ends):
            places = 100 * ticks.positions(ends, starts[0], starts[-1]).clip(0, 1)
            shades.append((name, "".join(f"M{a:.2f},0H{b:.2f}V100H{a:.2f}z" for a, b in places)))
    return chart._replace(shades=tuple(shades))
