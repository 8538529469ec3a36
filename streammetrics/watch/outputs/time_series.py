"""Metrics over time for the page: of the history's steps or, without one, of the window's."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array, Columns, Label
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind
from streammetrics.core.recorder import holding
from streammetrics.core.slicing import key_of
from streammetrics.inputs import times
from streammetrics.metrics import registry
from streammetrics.metrics.figures import Figures
from streammetrics.monitor.history.alarm import HistoryAlarm
from streammetrics.monitor.history.incidents import Group
from streammetrics.monitor.history.signals import whole_and_groups
from streammetrics.report.summary import partial_steps
from streammetrics.watch.track import Track
from streammetrics.watch.watcher import Watcher

_STEPS = 720  # of each track

Signal = tuple[str, Label | None]  # a metric, and a group's key or None for all rows


def signal_of(metric: str, group: Group | None) -> Signal:
    return metric, key_of(group) if isinstance(group, dict) else group


def spread_out(indices: Collection[int], latest: int) -> list[int]:
    """Add both ends of each run of missing steps up to `latest`, so that a chart shows a gap."""
    first = min(indices, default=latest + 1)
    near = {x + side for x in indices for side in (-1, 1)} | {latest}
    return sorted({*indices, *(x for x in near if first <= x <= latest)})


class _Step(NamedTuple):
    """A step's figures, and what they were read from."""

    values: dict[Signal, float]
    n_rows: Mapping[Signal, int] = {}  # of the signal's group
    expected: Mapping[Signal, float] = {}
    version: int = -1
    alarm: HistoryAlarm | None = None


def _read_step(counts: Counts[Kind], signals: list[Signal]) -> _Step:
    kind, (whole, groups) = counts.kind, whole_and_groups(counts)
    found, n_rows = {}, {}
    for metric, key in signals:
        part, name = whole if key is None else groups.get(key), registry.parse(metric)
        found[metric, key] = math.nan
        if part is not None and part.n_samples() and registry.is_of(kind.offers, name):
            figures = Figures(part, strict=True)
            found[metric, key] = float(name.evaluate(figures))
            n_rows[metric, key] = part.n_samples()
    return _Step(found, n_rows)


class TimeSeriesCache:
    """A step's figures are kept until it changes, or its alarm is trained again."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher, measured = watcher, watcher.tracks["measured"]
        self.calendar = (measured.history or measured.sink).calendar
        self._known: dict[str, dict[int, _Step]] = {}

    def _steps(self, name: str, signals: list[Signal]) -> dict[int, _Step]:
        watcher, is_estimate = self._watcher, name == "estimated"
        track = watcher.tracks[name]
        if (history := track.history) is None:
            with watcher.lock:
                panes = None if is_estimate else watcher.census.audits_of_panes()
                if panes is not None and name == "scores":  # which cannot be corrected
                    return {}
                with (sink := track.sink).lock:
                    panes = panes or {index: x.copy() for index, x in sink.live(sink.end(None))}
            return {index: _read_step(x, signals) for index, x in panes.items()}
        with history.sink.lock:
            versions = {index: history.versions[index] for index in history.steps()[-_STEPS:]}
        before, known = self._known.get(name, {}), {}
        alarm = track.trainer.alarm if track.trainer else None
        for index, version in versions.items():
            step = before.get(index, _Step({}))
            if step.version != version or step.alarm is not alarm or {*signals} - {*step.values}:
                with watcher.lock:
                    audit = None if is_estimate else watcher.census.step_of(track, index)
                counts = audit or holding(track.kind, history.parts(index)).counts
                step = _read_step(counts, signals)._replace(
                    expected=self._expected(track, index, signals), version=version, alarm=alarm
                )
            known[index] = step
        self._known[name] = known
        return known

    def _expected(self, track: Track, index: int, signals: list[Signal]) -> dict[Signal, float]:
        """Estimates have an alarm of their own, but a chart shows only what measures should be."""
        if track.trainer is None or track is self._watcher.tracks.get("estimated"):
            return {}
        with self._watcher.lock:
            levels = track.trainer.expected(index, [(key, metric) for metric, key in signals])
        return dict(zip(signals, levels, strict=True))

    def columns(self, signals: list[Signal], now: float) -> dict[Signal, Columns]:
        """For each signal, what was measured, estimated and expected in each step up to `now`."""
        tracks = {name: self._steps(name, signals) for name in self._watcher.tracks}
        indices = sorted({index for steps in tracks.values() for index in steps})
        if now > -math.inf:
            latest = self.calendar.index(now)  # Later steps came in while these were being read.
            indices = spread_out([x for x in indices if x <= latest], latest)
        starts = times.as_datetime64([*map(self.calendar.start, indices)])

        def lines(name: str, signal: Signal) -> tuple[Array, Array, Array]:
            steps = [tracks.get(name, {}).get(index, _Step({})) for index in indices]
            return (
                np.array([x.values.get(signal, np.nan) for x in steps]),
                np.array([x.expected.get(signal, np.nan) for x in steps]),
                np.array([x.n_rows.get(signal, 0) for x in steps], int),
            )

        found = {}
        for signal in signals:
            measured, expected, n_rows = lines("measured", signal)
            if np.isnan(measured).all():
                measured, expected, n_rows = lines("scores", signal)
            estimated, _, n_estimated = lines("estimated", signal)
            n_rows = np.where(n_rows > 0, n_rows, n_estimated)
            is_partial = np.zeros(len(indices), bool)
            is_partial[n_rows > 0] = partial_steps(n_rows[n_rows > 0])
            found[signal] = {
                "start": starts,
                "measured": measured,
                "estimated": estimated,
                "expected": expected,
                "n_samples": n_rows,
                "is_partial": is_partial,
            }
        return found
