"""What an alarm would have said of rows that are already counted."""

import math
from collections.abc import Callable
from itertools import dropwhile

import numpy as np

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.inputs import times
from streammetrics.kernels.runs import run_bounds
from streammetrics.monitor.history.alarm import HistoryAlarm, training_steps
from streammetrics.monitor.history.baseline import Sums
from streammetrics.monitor.history.causes import explain_incident
from streammetrics.monitor.history.detector import HeldPanes, group_of, incident_of
from streammetrics.monitor.history.incidents import IncidentRecord, group_name, periods
from streammetrics.monitor.history.signals import value_of
from streammetrics.monitor.history.timeline import Timeline
from streammetrics.monitor.panes import Panes
from streammetrics.monitor.time_windows import TimeWindow
from streammetrics.report.backtest import Backtest, TimeSeries

_CHARTS = 8
_POINTS = 500  # of a chart, beyond which each stands for several panes


def replay(
    window: TimeWindow[BaseAccumulator],
    until: float,
    learn: Callable[[TimeWindow[BaseAccumulator]], HistoryAlarm],
) -> Backtest:
    """Learn from the last panes that end by `until`, as `watch` does, and judge the later ones."""
    sink, calendar = window._sink, window._sink.calendar
    first, indices = calendar.index(until), _from_first_rows(sink)
    if not indices or not indices[0] < first <= indices[-1]:
        ends = times.as_datetime64([calendar.start(x) for x in indices[:1] + indices[-1:]])
        extent = " to ".join(np.datetime_as_string(ends, "m").tolist())
        raise ValueError(
            "--reference-until must leave steps on both sides. "
            + (f"They start from {extent} UTC." if indices else "There are no rows.")
        )
    learned, history = training_steps(calendar, indices, first), window.empty()
    panes = sink.panes.between(learned[0], learned[-1])
    history._sink.add([sink.contents()._replace(panes=panes)])
    detector = learn(history)._sink
    timeline = detector.timeline
    records = timeline.advance(indices[-1] + 1, source := HeldPanes(sink))
    incidents, end = list(map(detector.incident, records)), calendar.start(indices[-1] + 1)
    edges = times.as_datetime64([calendar.start(learned[0]), calendar.start(first), end])
    return Backtest(
        [x._replace(group=group_name(x.group))._asdict() for x in incidents],
        [explain_incident(x, timeline, source) for x in records],
        edges,
        timeline.judge.signals.metrics,
        len(timeline.judge.signals.groups) + len(timeline.states[-1].new_groups),
        periods(incidents, end),
        lambda: _read_series(window, timeline, records, end),
    )


def _from_first_rows(sink: Panes) -> list[int]:
    """Rows that were skipped before any had a time sit in a pane of 1970, which is no history."""
    indices = sink.within(sink.end(None)).indices
    return list(dropwhile(lambda index: not sink.panes[index].counts.n_samples(), indices))


def _read_series(
    window: TimeWindow[BaseAccumulator],
    timeline: Timeline,
    records: list[IncidentRecord],
    end: float,
) -> list[TimeSeries]:
    """Follow the first metric in all rows, and the signals that incidents name."""
    judge, sink = timeline.judge, window._sink
    metrics = judge.signals.metrics
    panes = {index: sink.panes[index].counts for index in _from_first_rows(sink)}
    shown = list(dict.fromkeys([(None, metrics[0]), *(x.signal for x in records)]))[:_CHARTS]
    indices = np.array([*panes])
    by_pane = timeline.sums_of([*panes], panes.values(), [key for key, _ in shown])
    points = (indices - indices[0]) // math.ceil((indices[-1] + 1 - indices[0]) / _POINTS)
    firsts = run_bounds(points)[:-1]
    sums = Sums(*np.add.reduceat(by_pane, firsts, axis=1))
    found, expected, cases = sums.by_signal(judge.signals.starts)
    starts = times.as_datetime64([sink.calendar.start(x) for x in indices[firsts].tolist()])
    sizes = np.add.reduceat([counts.n_samples() for counts in panes.values()], firsts)
    series = []
    for place, (key, metric) in enumerate(shown):
        which = slice(None), place, metrics.index(metric)
        measured, normal = (
            np.where(cases[which], value_of(metric, x[which]), np.nan) for x in (found, expected)
        )
        columns = {"start": starts, "measured": measured, "expected": normal}
        columns |= {"n_samples": sizes} if key is None else {}
        own = (x for x in records if not place or x.signal == (key, metric))
        shaded = periods((incident_of(x, sink.kind, sink.calendar) for x in own), end)
        series.append(TimeSeries(metric, group_name(group_of(key, sink.kind)), columns, shaded))
    return series
