"""Metrics over time for the page: of the history's steps or, without one, of the window's."""

import math
from typing import Any

import numpy as np

from streammetrics.arrays import Array, Columns
from streammetrics.core.export import Export
from streammetrics.core.recorder import holding
from streammetrics.core.slicing import key_of
from streammetrics.inputs import times
from streammetrics.metrics import registry
from streammetrics.metrics.figures import Figures
from streammetrics.monitor.history.signals import whole_and_groups
from streammetrics.watch.track import Track
from streammetrics.watch.watcher import Watcher

_STEPS = 720  # of each track

Signal = tuple[str, Any]  # a metric, and a group's key or None for all rows


def signal_of(metric: str, group: Any) -> Signal:
    return metric, key_of(group) if isinstance(group, dict) else group


def _values(track: Track, parts: list[Export], signals: list[Signal]) -> dict[Signal, float]:
    kind = track.kind
    whole, groups = whole_and_groups(holding(kind, parts).counts)
    found = {}
    for metric, key in signals:
        part, name = whole if key is None else groups.get(key), registry.parse(metric)
        found[metric, key] = math.nan
        if part is not None and part.n_samples() and registry.is_of(kind.offers, name):
            figures = Figures(part, strict=True)
            found[metric, key] = registry.METRICS[name.metric].function(figures, name)
    return found


class TimeSeriesCache:
    """A step's figures are kept until it changes."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._known: dict[str, dict[int, tuple[int, dict[Signal, float]]]] = {}

    def _by_start(self, name: str, signals: list[Signal]) -> dict[float, dict[Signal, float]]:
        track = self._watcher.tracks[name]
        if (history := track.history) is None:
            with (sink := track.sink).lock:
                panes = [(index, x.export()) for index, x in sink.live(sink.end(None))]
            return {sink.calendar.start(i): _values(track, [x], signals) for i, x in panes}
        with history.sink.lock:
            versions = {index: history.versions[index] for index in history.steps()[-_STEPS:]}
        before, known = self._known.get(name, {}), {}
        for index, version in versions.items():
            known[index] = before.get(index, (-1, {}))
            if known[index][0] != version or not known[index][1].keys() >= {*signals}:
                known[index] = version, _values(track, history.parts(index), signals)
        self._known[name] = known
        return {history.calendar.start(index): values for index, (_, values) in known.items()}

    def columns(self, signals: list[Signal]) -> dict[Signal, Columns]:
        """For each signal, what was measured and estimated in each step."""
        tracks = {name: self._by_start(name, signals) for name in self._watcher.tracks}
        starts = sorted({start for steps in tracks.values() for start in steps})

        def line(name: str, signal: Signal) -> Array:
            return np.array([tracks.get(name, {}).get(x, {}).get(signal, np.nan) for x in starts])

        found = {}
        for signal in signals:
            measured = line("measured", signal)
            found[signal] = {
                "start": times.as_datetime64(starts),
                "measured": line("scores", signal) if np.isnan(measured).all() else measured,
                "estimated": line("estimated", signal),
            }
        return found
