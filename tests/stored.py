"""One object of each stored kind, from fixed rows. Run this file to write missing fixtures."""

from pathlib import Path

import streammetrics as sm
from streammetrics.state import VERSION

FIXTURES = Path(__file__).with_name("fixtures")
TRUE, PRED = [*"aabbcc"], [*"abbbca"]
EXTRAS = {"sample_weight": [1, 2, 0.5, 1, 1, 0], "group": [7, 7, 8, 8, 9, 9]}
TIMES = [0, 30, 70, 200, 100, -9000]


def examples():
    alarm = sm.DropAlarm(sm.Accumulator().update(TRUE * 99, TRUE * 99))
    alarm.update(TRUE * 9, PRED * 9, time=range(54))
    join = sm.DelayedTruth(sm.Accumulator()).add_predictions(range(6), PRED, time=TIMES, **EXTRAS)
    scores = [0.1, 0.6, 0.7, 0.2, 0.9, 0.9]
    return [
        sm.Accumulator(missing="skip").update(TRUE, PRED, **EXTRAS).update([None], ["a"]),
        sm.MultilabelAccumulator().update([{1, 2}, {2}, set()], [{1}, {2, 3}, set()]),
        sm.ScoreAccumulator(max_bins=4).update([0, 0, 1, 1, 1, 0], scores, **EXTRAS),
        sm.PairedAccumulator([*"cba"], ignore_index="-").update(TRUE, PRED, TRUE),
        sm.TimeWindow(sm.Accumulator()).update(TRUE, PRED, time=TIMES, **EXTRAS),
        sm.DecayWindow(sm.Accumulator(), "1m").update(TRUE, PRED, time=TIMES),
        sm.CountWindow(sm.Accumulator(), 4).update(TRUE, PRED, **EXTRAS),
        join.add_truth([0, 1, 1, 99], [*"aabc"]),
        alarm,
    ]


if __name__ == "__main__":
    for example in examples():
        if not (path := FIXTURES / f"v{VERSION}" / f"{example._kind}.state").exists():
            path.parent.mkdir(exist_ok=True)
            example.save(path)
