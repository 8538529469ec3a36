"""What an alarm would have said of rows that are already counted."""

import math
from collections.abc import Callable
from itertools import dropwhile
from typing import Any

import numpy as np

from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.inputs import times
from streammetrics.monitor.history.alarm import HistoryAlarm
from streammetrics.monitor.history.baseline import Sums, seasons
from streammetrics.monitor.history.detector import IncidentRecord, SeasonalDetector
from streammetrics.monitor.history.incidents import group_name, periods
from streammetrics.monitor.panes import Panes
from streammetrics.monitor.time_windows import TimeWindow
from streammetrics.report.backtest import Backtest, TimeSeries

_CHARTS = 8
_POINTS = 500  # of a chart, beyond which each stands for several panes


def replay(
    window: TimeWindow[Any], until: float, learn: Callable[[TimeWindow[Any]], HistoryAlarm]
) -> Backtest:
    """Learn from the panes that end by `until`, and judge the others."""
    contents, calendar = window._sink.contents(), window._sink.calendar
    panes = _from_first_rows(window._sink)
    contents = contents._replace(panes=[x for x in contents.panes if panes and x[0] >= panes[0][0]])
    first, indices = calendar.index(until), [index for index, _ in contents.panes]
    if not indices or not indices[0] < first <= indices[-1]:
        ends = times.as_datetime64([calendar.start(x) for x in indices[:1] + indices[-1:]])
        extent = " to ".join(np.datetime_as_string(ends, "m").tolist())
        raise ValueError(
            "--reference-until must leave steps on both sides. "
            + (f"They start from {extent} UTC." if indices else "There are no rows.")
        )
    earlier = [pane for pane in contents.panes if pane[0] < first]
    history = window.empty()
    history._sink.add([contents._replace(panes=earlier)])
    detector = learn(history)._sink
    notices = [x for pane in contents.panes[len(earlier) :] for x in detector.judge_whole(*pane)]
    incidents, end = list(map(detector.incident, notices)), calendar.start(indices[-1] + 1)
    edges = times.as_datetime64([calendar.start(indices[0]), calendar.start(first), end])
    return Backtest(
        [x._replace(group=group_name(x.group))._asdict() for x in incidents],
        edges,
        detector.signals.metrics,
        len(detector.signals.groups),
        periods(incidents, end),
        lambda: _read_series(window, detector, notices),
    )


def _from_first_rows(sink: Panes) -> list[tuple[int, Counts[Kind]]]:
    """Rows that were skipped before any had a time sit in a pane of 1970, which is no history."""
    return list(dropwhile(lambda pane: not pane[1].n_samples(), sink.live(sink.end(None))))


def _read_series(
    window: TimeWindow[Any], detector: SeasonalDetector, notices: list[IncidentRecord]
) -> list[TimeSeries]:
    """Follow the first metric in all rows, and the signals that incidents name."""
    signals, sink = detector.signals, window._sink
    shown = list(dict.fromkeys([(0, 0), *((x.row, x.metric) for x in notices)]))[:_CHARTS]
    rows, panes = [row for row, _ in shown], _from_first_rows(sink)
    indices = np.array([index for index, _ in panes])
    losses, cases = np.stack([signals.read(counts)[:, rows] for _, counts in panes], axis=1)
    levels = detector.tests.baseline.levels[:, rows][seasons(sink.calendar, indices)[1]]
    points = (indices - indices[0]) // math.ceil((indices[-1] + 1 - indices[0]) / _POINTS)
    (firsts,) = np.diff(points, prepend=-1).nonzero()
    sums = Sums(*(np.add.reduceat(x, firsts) for x in (losses, levels * cases, cases)))
    found, expected, cases = sums.by_signal(signals.starts)
    starts = times.as_datetime64([sink.calendar.start(x) for x in indices[firsts].tolist()])
    sizes = np.add.reduceat([counts.n_samples() for _, counts in panes], firsts)
    series = []
    for place, (row, metric) in enumerate(shown):
        measured, normal = (
            np.where(cases[:, place, metric], signals.value(metric, x[:, place, metric]), np.nan)
            for x in (found, expected)
        )
        columns = {"start": starts, "measured": measured, "expected": normal}
        columns |= {} if row else {"n_samples": sizes}
        series.append(TimeSeries(signals.metrics[metric], group_name(detector.group(row)), columns))
    return series
