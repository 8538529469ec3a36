"""Monitor a digit reader whose scanner gets dirty at noon. `digits.py` credits the data.

    python examples/monitor.py

The model and its mistakes are real. The traffic is simulated: it draws from held-out images.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from streammetrics import Accumulator, DelayedTruth, DropAlarm, TimeWindow

MIDNIGHT = np.datetime64("2024-05-01T00:00:00")
PER_HOUR = 400
TRUTH_DELAY = 2  # hours


def one_day() -> tuple[TimeWindow, DropAlarm]:
    random = np.random.default_rng(0)
    pixels, digits = load_digits(return_X_y=True)
    x_train, x, y_train, y = train_test_split(pixels / 16, digits, train_size=0.4, random_state=0)
    model = LogisticRegression(max_iter=500).fit(x_train, y_train)

    window = TimeWindow(Accumulator(), span="1d", step="1h")
    alarm = DropAlarm(reference=Accumulator().update(y, model.predict(x)))
    joins = [DelayedTruth(window, max_wait="6h"), DelayedTruth(alarm, max_wait="6h")]

    unanswered = []
    for hour in range(24):
        ids, drawn = np.arange(PER_HOUR) + hour * PER_HOUR, random.integers(len(y), size=PER_HOUR)
        times = MIDNIGHT + ids * 3600 // PER_HOUR
        dirt = random.random((PER_HOUR, 64)) < (0.15 if hour >= 12 else 0)
        predicted = model.predict(np.maximum(x[drawn], dirt))
        unanswered.append((ids, y[drawn]))
        for join in joins:
            join.add_predictions(ids, predicted, time=times)
            if hour >= TRUTH_DELAY:
                join.add_truth(*unanswered[hour - TRUTH_DELAY])
    print(joins[0])
    return window, alarm


if __name__ == "__main__":
    window, alarm = one_day()
    timeline = window.timeline()
    for start, accuracy in zip(timeline["start"], timeline["accuracy"], strict=True):
        print(f"{start.item():%H:%M}  accuracy {accuracy:.3f}")
    print(*alarm.alerts, sep="\n")
