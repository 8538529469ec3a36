"""Line charts as coordinates in a box of 100 by 100, for the page to draw as SVG."""

import math

import numpy as np

from streammetrics.arrays import Array, Columns
from streammetrics.report import grids, wording
from streammetrics.report.builders import thresholds
from streammetrics.report.document import Chart, ChartLine, ChartPoint
from streammetrics.report.page import ticks
from streammetrics.report.summary import IN_USE, Curve, Summary, records

HINT = "To read a chart's values, point at it, or tab to it and use the arrow keys."
_DASHES = ("none", "7 4", "1 4", "10 4 1 4", "4 4", "12 4")
_GRAIN = 4  # points per unit of the box; closer ones look the same
_DOTS = 62  # a line of up to so many points shows each
_SQUARES = 100  # along each side of a curve's box; one point in each can be read
_FEW_ROWS = 30  # A partial step with fewer does not stretch the axis.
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


def _small(share: float) -> str:
    """With rare positives, the false positive rates that matter are far below 0.001."""
    return f"{share:.{3 if share == 0 else min(max(3, 1 - math.floor(math.log10(share))), 9)}f}"


def _read_points(curve: Curve) -> Array:
    """Choose a point in each square of a grid that the curve crosses, from left to right."""
    is_known = ~np.isnan(curve.x + curve.y)
    if curve.thresholds is not None:
        is_known &= ~np.isnan(curve.thresholds)
    (known,) = is_known.nonzero()
    if len(known) and curve.x[known[0]] > curve.x[known[-1]]:
        known = known[::-1]
    column, row = (np.round(axis[known] * _SQUARES) for axis in (curve.x, curve.y))
    squares = column * 2 * _SQUARES + row
    return np.asarray(known[np.sort(np.unique(squares, return_index=True)[1])])


def of_curves(summary: Summary, kind: str) -> Chart:
    curves, (title, x_name, y_name) = summary.scores.curves[kind], wording.CURVE_TITLES[kind]
    names = grids.short_names([curve.name for curve in curves])
    lines, readings = [], []
    for curve, name, dashes in zip(curves, names, _DASHES, strict=False):
        lines.append(_line(curve, dashes, kind == "calibration"))
        points = _read_points(curve)
        for i, threshold in zip(points, thresholds.of_points(curve, points), strict=True):
            text = f"{name} at threshold {threshold}" if threshold else name
            text = f"Threshold {threshold}" if threshold and len(curves) == 1 else text
            text += (
                f": {x_name.lower()} {_small(curve.x[i])}, {y_name.lower()} {_small(curve.y[i])}"
            )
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


def _gaps(starts: Array, step: float | None) -> Array:
    """Return the places of the steps that follow some time without rows."""
    seconds = np.diff(starts) / np.timedelta64(1, "s")
    if len(seconds) and step is None:
        step = float(np.quantile(seconds, 0.5, method="lower"))
    return np.flatnonzero(seconds > 1.5 * (step or 0)) + 1


def _partial_shade(x: Array, is_partial: Array) -> tuple[tuple[str, str], ...]:
    edges = 100 * np.concatenate([x[:1], (x[1:] + x[:-1]) / 2, x[-1:]])
    path = _columns(np.stack([edges[:-1], edges[1:]], axis=1)[is_partial])
    return (("partial step", path),) if path else ()


def _columns(ends: Array) -> str:
    return "".join(f"M{a:.2f},0H{b:.2f}V100H{a:.2f}z" for a, b in ends)


def of_timeline(
    title: str,
    columns: Columns,
    headings: list[str],
    zone: str | None = None,
    step: float | None = None,
) -> Chart | None:
    """Some columns of a timeline. The first has a band, if it has intervals.

    Steps are placed by the column "start", and named by "local_start" if there is one. Those
    that a column "is_partial" marks are dots apart from the line. Lines break where steps of
    `step` seconds are missing. By default that is the usual distance between two.
    """
    is_partial = columns.get("is_partial", np.zeros(len(columns["start"]), bool))
    shown = {h: columns[h] for h in headings if h in columns}
    shown = {h: values for h, values in shown.items() if not np.isnan(values[~is_partial]).all()}
    if not shown:
        return None
    starts, first = columns["start"], next(iter(shown))
    local = columns.get("local_start", starts)
    x = ticks.positions(starts, starts[0], starts[-1])
    is_noise = is_partial & (columns.get("n_samples", 0) < _FEW_ROWS)
    figures = np.concatenate([values[~is_noise] for values in shown.values()])
    floor, top, y_ticks = ticks.of_figures(np.nanmin(figures), np.nanmax(figures))

    def scaled(values: Array) -> Array:
        return np.clip((values - floor) / (top - floor), 0, 1)

    gaps = _gaps(starts, step)
    drawn_x = np.insert(x, gaps, np.nan)

    def drawn(values: Array) -> Array:
        return np.insert(np.where(is_partial, np.nan, scaled(values)), gaps, np.nan)

    lines = []
    for (name, values), dashes in zip(shown.items(), _DASHES, strict=False):
        line = _line(Curve(name, drawn_x, drawn(values)), dashes, len(x) <= _DOTS)
        is_apart = is_partial & (values >= floor)
        apart = _line(Curve(name, x[is_apart], scaled(values[is_apart])), dashes, True)
        lines.append(line._replace(dots=line.dots + apart.dots))
    band = ""
    if f"{first}_low" in columns:
        low, high = (_points(drawn_x, drawn(columns[f"{first}_{end}"])) for end in ("low", "high"))
        runs = _runs(_points(drawn_x, drawn(shown[first])))
        band = "".join(_through(np.concatenate([low[run], high[run[::-1]]])) + "z" for run in runs)
    # Of steps too close to point at singly, the lowest is the one that is asked about.
    order = np.argsort(shown[first], kind="stable")
    steps = order[np.unique(np.round(x[order] * _READINGS), return_index=True)[1]]
    readings = []
    for place, when in zip(steps, wording.times(local[steps]), strict=True):
        parts = [f"{name} {values[place]:.3f}" for name, values in shown.items()]
        parts = [part.removesuffix("nan") + "undefined" * part.endswith("nan") for part in parts]
        if "caught" in columns:
            caught, cases = (wording.amount(columns[name][place]) for name in ("caught", "support"))
            parts.append(f"caught {caught} of {cases}")
        if "n_samples" in columns:
            parts.append(wording.counted(columns["n_samples"][place], "row"))
        height = float(np.nan_to_num(scaled(shown[first][place])))
        when += " (partial)" * bool(is_partial[place])
        readings.append(_reading(x[place], height, f"{when}: {', '.join(parts)}"))
    span = " to ".join(dict.fromkeys(wording.times(local[[0, -1]])))
    x_name = f"Start of each step, {span} ({zone or 'UTC'})"
    x_ticks = ticks.of_times(starts, local)
    chart = Chart(title, x_name, "", x_ticks, y_ticks, lines, readings, band=band, by_time=True)
    return chart._replace(shades=_partial_shade(x, is_partial))


def shaded(chart: Chart, starts: Array, periods: dict[str, Array]) -> Chart:
    """A timeline with named periods behind it, each a start and an end."""
    shades = []
    for name, ends in periods.items():
        ends = ends[(ends[:, 1] > starts[0]) & (ends[:, 0] <= starts[-1])]
        if len(ends):
            places = 100 * ticks.positions(ends, starts[0], starts[-1]).clip(0, 1)
            shades.append((name, _columns(places)))
    return chart._replace(shades=tuple(shades))
