"""Round values along the axes of a chart."""

import math

import numpy as np

from streammetrics.arrays import Array
from streammetrics.report import wording
from streammetrics.report.document import Tick

_MOST = 6  # labels that fit across a phone
_STEPS = {
    "s": (1, 2, 5, 15, 30),
    "m": (1, 2, 5, 15, 30),
    "h": (1, 2, 3, 6, 12),
    "D": (1, 2, 3, 7, 14),
    "M": (1, 2, 3, 6),
    "Y": (1, 2, 5, 10, 20, 50, 100, 1000, 100_000),
}
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


def of_figures(lowest: float = 0, highest: float = 1) -> tuple[float, float, list[Tick]]:
    """Where an axis starts and ends, and its ticks. It ends at 1, unless a loss goes beyond."""
    top = 2.0 ** math.ceil(math.log2(max(highest - 1e-9, 1)))
    reach = 1 - lowest / top
    step = next((s for s in (0.01, 0.02, 0.05, 0.1) if reach <= 6 * s), 0.2)
    n = max(math.ceil(reach / step - 1e-9), 2)
    values = [top * round(1 - (n - i) * step, 2) + 0.0 for i in range(n + 1)]  # never -0
    return values[0], top, [Tick(round(100 * i / n, 2), f"{x:g}") for i, x in enumerate(values)]


def positions(instants: Array, first: np.datetime64, last: np.datetime64) -> Array:
    """From 0 to 1. A lone time stands in the middle."""
    if last > first:
        return np.asarray((instants - first) / (last - first))
    return np.full(len(instants), 0.5)


def of_times(starts: Array, readings: Array | None = None) -> list[Tick]:
    """Return ticks at round times of a clock that shows `readings` at the instants `starts`."""
    # A clock goes back when summer time ends.
    readings = starts if readings is None else np.maximum.accumulate(readings)
    first, last = readings[0], readings[-1]
    for unit, steps in _STEPS.items():
        low, high = (int(end.astype(f"M8[{unit}]").astype(np.int64)) for end in (first, last))
        for step in steps:
            if (high - low) // step > _MOST:
                continue
            offset = 4 * (unit == "D" and step % 7 == 0)  # to Mondays: day 0 was a Thursday
            numbers = np.arange(low - (low - offset) % step, high + 1, step)
            marks = (marks := numbers.astype(f"M8[{unit}]"))[marks >= first]
            if 0 < len(marks) <= _MOST and last > first:
                by_clock, known = (positions(x, first, last) for x in (marks, readings))
                shares = np.interp(by_clock, known, positions(starts, starts[0], starts[-1]))
                places = (100 * shares).round(2).tolist()
                return list(map(Tick, places, (_label(mark, unit) for mark in marks)))
    return [Tick(0 if last > first else 50, wording.times(readings[:1])[0])]


def _label(mark: np.datetime64, unit: str) -> str:
    date, clock = str(mark.astype("M8[s]")).split("T")
    year, month, day = date.rsplit("-", 2)
    if clock != "00:00:00":
        return clock if unit == "s" else clock[:5]
    name = _MONTHS[int(month) - 1]
    return {"Y": year, "M": f"{name} {year}"}.get(unit, f"{int(day)} {name}")
