"""Charts of accumulators, windows and reports, drawn with Matplotlib.

This needs the `plot` extra. Each function draws on the axes that you pass, or on a new figure, and
returns the axes. Save a chart with ``ax.figure.savefig("chart.png")``.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from streammetrics import docstrings
from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.accumulators.multilabel import MultilabelAccumulator
from streammetrics.accumulators.score import ScoreAccumulator
from streammetrics.accumulators.single import Accumulator
from streammetrics.arrays import Array, Label
from streammetrics.core.kind import Feature
from streammetrics.extras import require
from streammetrics.inputs.batch import choice
from streammetrics.inputs.times import as_datetime64
from streammetrics.monitor.alarm import Alert
from streammetrics.monitor.time_windows import TimeWindow
from streammetrics.report.builders import thresholds
from streammetrics.report.grids import short_amount, short_names
from streammetrics.report.report import Report
from streammetrics.report.summary import IOU, USUAL_RATES, Curve, Summary, partial_steps
from streammetrics.report.wording import CURVE_TITLES, FIGURE_TITLES, capital, heading

__all__ = [
    "calibration_curve",
    "class_metrics",
    "confusion_matrix",
    "group_metrics",
    "precision_recall_curve",
    "roc_curve",
    "timeline",
]

Source = (
    Accumulator | MultilabelAccumulator | ScoreAccumulator | TimeWindow[BaseAccumulator] | Report
)

_pyplot = require("matplotlib.pyplot", "plot")
_LITERAL = {"parse_math": False, "usetex": False}  # or $x_1$ would be typeset
_STYLES = ("-", "--", ":", "-.", (0, (5, 1)), (0, (3, 1, 1, 1, 1, 1)))
# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_OVER_TIME = {"accuracy": "accuracy", "f1": "macro F1", "roc_auc": "ROC AUC"}
_OF_ENTITIES = {"accuracy": "token accuracy", "f1": "micro F1"}

documented = docstrings.documented.extended(
    source="""
source : Report, accumulator or TimeWindow
    What to plot: the counts of one model with its truth, or a report of them.
""",
    scores="""
source : ScoreAccumulator, or a Report or TimeWindow of one
    What to plot. Its `max_bins` must be above 0.
""",
    ax="""
ax : matplotlib.axes.Axes, optional
    The axes to draw on. By default, those of a new figure.
""",
    axes="""
matplotlib.axes.Axes
    The axes that were drawn on. Their `figure` can be saved or shown.
""",
    # The first lines of examples.
    scored="""
>>> from streammetrics import ScoreAccumulator, plot
>>> scores = ScoreAccumulator().update([0, 1, 1, 0], [0.1, 0.9, 0.3, 0.4])
""",
)


def _axes(ax: Any, width: float, height: float) -> Any:
    return _pyplot.subplots(figsize=(width, height), layout="constrained")[1] if ax is None else ax


def _summary(source: Source) -> Summary:
    report = source if isinstance(source, Report) else source.report(zero_division=0)
    if not isinstance(report, Report) or not (summary := report._summary).n_samples:
        raise ValueError("There are no rows to plot.")
    return summary


def _title(ax: Any, title: str, note: str = "") -> None:
    ax.set_title(f"{title}\n{note}".strip(), fontsize="medium")


@documented
def confusion_matrix(source: Source, ax: Any = None, *, max_classes: int = 16) -> Any:
    """Draw the confusion matrix, with each count shaded by its share of the true class.

    Parameters
    ----------
    {source}
        It must have one label per row.
    {ax}
    max_classes : int
        The most classes to show. If there are more, those with the lowest F1 are shown, each with
        the class that it is most often taken for.

    Returns
    -------
    {axes}

    Examples
    --------
    >>> from streammetrics import Accumulator, plot
    >>> ax = plot.confusion_matrix(Accumulator().update(["cat", "dog"], ["cat", "cat"]))
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('Predicted', 'True')
    """
    summary = _summary(source)
    if summary.confusion is None:
        raise ValueError("A confusion matrix needs one label per row. Use class_metrics.")
    places = summary.focus(max_classes)
    (counts, shares), n = summary.matrix(places), len(places)
    names = short_names([summary.classes.name(place) for place in places])
    margin = 0.075 * (longest := max(map(len, names)))
    side = max(3, 0.42 * n)
    ax = _axes(ax, side + margin + 1.8, side + 1.2 + 0.75 * margin * (longest > 4))
    scale = require("matplotlib.colors", "plot").PowerNorm(0.5, 0, 1)  # so that small shares show
    image = ax.imshow(shares, cmap="Blues", norm=scale)
    bar = ax.figure.colorbar(
        image, cax=ax.inset_axes((1.03, 0, 0.04, 1)), ticks=[0, 0.1, 0.25, 0.5, 1]
    )
    bar.set_label("Share of the true class")
    for row, column in zip(*counts.nonzero(), strict=True) if n <= 30 else ():
        colour = "white" if shares[row, column] > 0.35 else "black"
        text = short_amount(float(counts[row, column]))
        ax.text(column, row, text, ha="center", va="center", color=colour, size=8 if n > 6 else 10)
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if longest > 4 else {}
    ax.set_xticks(range(n), names, **_LITERAL, **slant)
    ax.set_yticks(range(n), names, **_LITERAL)
    ax.set(xlabel="Predicted", ylabel="True")
    total = len(summary.classes.labels)
    note = f"{n} of {total:,} classes: the lowest in F1, and what they are taken for"
    _title(ax, "Confusion matrix", note if n < total else "")
    return ax


def _bars(
    ax: Any,
    names: Sequence[Label | None],
    values: Array,
    sizes: Array,
    bounds: tuple[Array, Array] | None = None,
) -> Any:
    labels = [
        f"{name} ({short_amount(size)})"
        for name, size in zip(short_names(names), sizes.tolist(), strict=True)
    ]
    ax = _axes(ax, 5 + 0.075 * max(map(len, labels)), 1.5 + 0.27 * len(labels))
    errors = None if bounds is None else np.abs(np.array(bounds) - values)
    ax.barh(range(len(labels)), values, 0.7, xerr=errors, color=_COLOURS[5], capsize=2)
    for row, value in enumerate(values):
        ax.text(1.02, row, f"{value:.2f}", va="center", transform=ax.get_yaxis_transform())
    ax.set_yticks(range(len(labels)), labels, **_LITERAL)
    ax.set(xlim=(0, 1), ylim=(len(labels) - 0.5, -0.5), axisbelow=True)
    ax.grid(axis="x", alpha=0.3)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


@documented
def class_metrics(
    source: Source,
    ax: Any = None,
    *,
    metric: str = "f1",
    confidence: float | None = 0.95,
    max_classes: int = 25,
) -> Any:
    """Draw a bar for each class, the worst first, with confidence intervals where possible.

    Parameters
    ----------
    {source}
    {ax}
    metric : {"precision", "recall", "f1"}
        What the bars show.
    confidence : float or None
        The level of the intervals, or None for none. They are drawn for an accumulator of
        unweighted rows with one label each. A report shows the intervals that it was made with.
    max_classes : int
        The most classes to show.

    Returns
    -------
    {axes}

    Examples
    --------
    >>> from streammetrics import Accumulator, plot
    >>> acc = Accumulator().update(["cat", "dog", "dog"], ["cat", "dog", "cat"])
    >>> plot.class_metrics(acc, metric="recall").get_xlabel()
    'Recall, with 95% intervals'
    """
    choice("metric", metric, USUAL_RATES)
    summary = _summary(source)
    classes = summary.classes
    values, support = classes.rates[metric], classes.support
    places = np.argsort(np.where(support > 0, values, np.inf), kind="stable")[:max_classes]
    bounds = summary.intervals.classes[metric] if summary.intervals else None
    is_plain = support.dtype.kind == "i" and summary.confusion is not None
    if confidence and is_plain and isinstance(source, Accumulator | ScoreAccumulator):
        bounds = source.interval(metric, None, confidence)
    level = summary.intervals.confidence if summary.intervals else confidence
    ends = None if bounds is None else (bounds.low[places], bounds.high[places])
    ax = _bars(ax, list(map(classes.name, places)), values[places], support[places], ends)
    name = capital(heading(metric))
    ax.set_xlabel(name + (f", with {100 * level:g}% intervals" if ends and level else ""))
    note = (
        f"The lowest {len(places)} of {len(values):,} classes" if len(places) < len(values) else ""
    )
    _title(ax, f"{name} by class (support in brackets)", note)
    return ax


@documented
def group_metrics(
    source: Source, ax: Any = None, *, metric: str = "f1", max_groups: int = 25
) -> Any:
    """Draw a bar for each group, the lowest first.

    Parameters
    ----------
    {source}
        Its rows must have been counted with `group`.
    {ax}
    metric : str
        A column of the report's table of groups, such as "accuracy", "precision", "recall" or "f1".
        The last three are averages over the classes, as the label of the axis says.
    max_groups : int
        The most groups to show.

    Returns
    -------
    {axes}

    Examples
    --------
    >>> from streammetrics import Accumulator, plot
    >>> acc = Accumulator().update([0, 1, 1], [0, 1, 0], group=["app", "app", "web"])
    >>> [x.get_text() for x in plot.group_metrics(acc, metric="accuracy").get_yticklabels()]
    ['web (1)', 'app (2)']
    """
    if (summary := _summary(source)).groups is None:
        raise ValueError("There are no groups. Pass group= to update.")
    table = summary.groups.table
    choice("metric", metric, list(table)[2:])
    places, total = np.argsort(table[metric], kind="stable")[:max_groups], len(table[metric])
    ax = _bars(
        ax, table["group"][places].tolist(), table[metric][places], table["n_samples"][places]
    )
    name = capital(heading(metric))
    ax.set_xlabel(name + f", {summary.average} average" * (metric in (*USUAL_RATES, IOU)))
    note = f"The lowest {len(places)} of {total:,} groups" if len(places) < total else ""
    _title(ax, f"{name} by group (rows in brackets)", note)
    return ax


def _legend(ax: Any, lines: list[Any], names: list[str], below: float) -> None:
    columns = 2 if max(map(len, names)) > 14 else 3
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, below), "ncols": columns}
    # Set afterwards, since a legend leaves out names that start with an underscore.
    legend = ax.legend(lines, ["-"] * len(lines), fontsize="small", frameon=False, **place)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **_LITERAL)


def _label_thresholds(ax: Any, curve: Curve) -> None:
    """Label a few points, at even distances along the curve, with the thresholds that give them."""
    if curve.thresholds is None:
        return
    (known,) = (~np.isnan(curve.thresholds + curve.x + curve.y)).nonzero()
    if not len(known):
        return
    # Where a curve zigzags, only how far it has come counts.
    along = np.maximum.accumulate(sum(np.abs(v[known] - v[known[0]]) for v in (curve.x, curve.y)))
    points = known[np.unique(along.searchsorted(along[-1] * np.linspace(0.1, 0.9, 5)))]
    is_falling = curve.x[0] > curve.x[-1]  # Precision falls with recall, and a ROC curve rises.
    ax.scatter(curve.x[points], curve.y[points], s=14, color="black", zorder=3)
    for point, text in zip(points, thresholds.of_points(curve, points), strict=True):
        x, y = curve.x[point], curve.y[point]
        side = {"ha": "right", "xytext": (-5, -11)} if is_falling else {"xytext": (5, -11)}
        ax.annotate(f"≥ {text}", (x, y), textcoords="offset points", size="small", **side)


def _curves(source: Source, ax: Any, kind: str, figure: str) -> Any:
    summary = _summary(source)
    if kind not in summary.scores.curves:
        raise ValueError(
            "Curves need scores. Count them with ScoreAccumulator, and max_bins above 0."
        )
    curves, (title, x_name, y_name) = summary.scores.curves[kind], CURVE_TITLES[kind]
    ax = _axes(ax, 5.2, 5.6)
    if kind != "precision_recall":
        ax.plot([0, 1], [0, 1], color="0.75", linewidth=1)
    marker = "o" if kind == "calibration" else None
    lines = [
        ax.plot(curve.x, curve.y, color=colour, linestyle=style, marker=marker)[0]
        for curve, colour, style in zip(curves, _COLOURS, _STYLES, strict=False)
    ]
    _legend(ax, lines, short_names([curve.name for curve in curves]), -0.13)
    if len(curves) <= 2:  # More would hide each other's labels.
        _label_thresholds(ax, curves[-1])
    ax.set(xlabel=x_name, ylabel=y_name, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    ax.grid(alpha=0.3)
    n_classes, note = len(summary.classes.labels), ""
    if 1 < len(curves) < n_classes:
        note = f"The {len(curves)} of {n_classes:,} classes with the lowest ROC AUC"
    mean = "macro " * (len(curves) > 1)
    name = FIGURE_TITLES[figure] if figure == "roc_auc" else FIGURE_TITLES[figure].lower()
    _title(ax, f"{title} ({mean}{name} {summary.figures[figure]:.3f})", note)
    return ax


@documented
def roc_curve(source: Source, ax: Any = None) -> Any:
    """Draw the ROC curve: the true positive rate against the false one, at every threshold.

    With more than six classes, it shows the six with the lowest ROC AUC. With two, a few points
    are labelled with their thresholds.

    Parameters
    ----------
    {scores}
    {ax}

    Returns
    -------
    {axes}

    Examples
    --------
    {scored}
    >>> plot.roc_curve(scores).get_title()
    'ROC curve (ROC AUC 0.750)'
    """
    return _curves(source, ax, "roc", "roc_auc")


@documented
def precision_recall_curve(source: Source, ax: Any = None) -> Any:
    """Draw precision against recall, at every threshold.

    With more than six classes, it shows the six with the lowest ROC AUC. With two, a few points
    are labelled with their thresholds.

    Parameters
    ----------
    {scores}
    {ax}

    Returns
    -------
    {axes}

    Examples
    --------
    {scored}
    >>> plot.precision_recall_curve(scores).get_xlabel()
    'Recall'
    """
    return _curves(source, ax, "precision_recall", "average_precision")


@documented
def calibration_curve(source: Source, ax: Any = None) -> Any:
    """Draw how often the model is right at each predicted probability.

    A calibrated model lies on the diagonal. Below it, the probabilities are too high. With one
    column of scores, the curve is that of the positive class. With a column per class, it is that
    of each row's likeliest class.

    Parameters
    ----------
    {scores}
    {ax}

    Returns
    -------
    {axes}

    Examples
    --------
    {scored}
    >>> plot.calibration_curve(scores).get_xlabel()
    'Predicted probability'
    """
    return _curves(source, ax, "calibration", "calibration_error")


@documented
def timeline(
    window: TimeWindow[BaseAccumulator], ax: Any = None, *, alerts: Iterable[Alert] = ()
) -> Any:
    """Draw the usual metrics of a window over time, with a value for each step.

    A first or last step with under half the usual rows is hatched, and its values are rings.

    Parameters
    ----------
    window : TimeWindow
        The rows to plot.
    {ax}
    alerts : iterable of Alert
        Alerts of a `DropAlarm` whose events had times. Each gets a line, and a band that reaches
        back to the likely start of the drop.

    Returns
    -------
    {axes}

    Examples
    --------
    >>> from streammetrics import Accumulator, TimeWindow, plot
    >>> window = TimeWindow(Accumulator(), None, "1h").update([1, 1], [1, 0], time=[0, 3600])
    >>> [text.get_text() for text in plot.timeline(window).get_legend().get_texts()]
    ['accuracy', 'macro F1']
    """
    table, alerts = window.timeline(), list(alerts)
    if not len(table["start"]):
        raise ValueError("There are no rows to plot.")
    if any(alert.time is None for alert in alerts):
        raise ValueError("An alert has no time. Pass time= to DropAlarm.update.")
    ax = _axes(ax, 8, 3.8)
    titles = _OF_ENTITIES if Feature.ENTITIES in window._sink.kind.offers else _OVER_TIME
    keys = [key for key in table if key in titles] or list(table)[2:]
    # Each figure holds for its whole pane, and for no gap between panes.
    calendar, starts = window._sink.calendar, table["start"]
    inside = (starts - np.datetime64(0, "us")) / np.timedelta64(1, "s") + calendar.step / 4
    ends = as_datetime64([calendar.start(calendar.index(at) + 1) for at in inside.tolist()])
    x, joined = np.stack([starts, ends, ends], 1).ravel(), np.append(starts[1:] == ends[:-1], False)
    lines, is_partial = [], partial_steps(table["n_samples"])
    for key, colour, style in zip(keys, _COLOURS, _STYLES, strict=False):
        y = np.stack([table[key], table[key], np.where(joined, table[key], np.nan)], axis=1)
        y[is_partial] = np.nan
        lines += ax.plot(x, y.ravel(), color=colour, linestyle=style)
    for key, colour in zip(keys, _COLOURS, strict=False) if is_partial.any() else ():
        middles = (starts + (ends - starts) / 2)[is_partial]
        ax.scatter(middles, table[key][is_partial], facecolors="none", edgecolors=colour)
    names = [titles.get(key, key) for key in keys]
    spans = zip(starts[is_partial], ends[is_partial], strict=True)
    if shades := [ax.axvspan(*span, color="0.7", fill=False, hatch="//") for span in spans]:
        lines.append(shades[0])
        names.append("partial step")
    labels = list(dict.fromkeys(alert.label for alert in alerts[:4]))
    short = dict(zip(labels, short_names(labels), strict=True))
    for number, alert in enumerate(alerts, 1):
        ax.axvspan(alert.since_time or alert.time, alert.time, color="0.5", alpha=0.12, linewidth=0)
        mark = ax.axvline(
            alert.time, color="black", linewidth=1, linestyle=_STYLES[(number - 1) % 4]
        )
        if number <= 4:
            what = (
                alert.metric if alert.label is None else f"{alert.metric} of {short[alert.label]}"
            )
            lines.append(mark)
            names.append(f"alert: {what}")
    _legend(ax, lines, names, -0.2)
    dates = require("matplotlib.dates", "plot")
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))
    ax.set_xlabel("Time (UTC)")
    ax.grid(alpha=0.3)
    _title(ax, "Over time", f"The first 4 of {len(alerts)} alerts are named" * (len(alerts) > 4))
    return ax
