"""Live traffic in many shapes: hours of a model that errs in 10% of 20,000 events a day."""

import numpy as np

from streammetrics import Accumulator, TimeWindow

DAYS, SEGMENTS = 14, 50  # of history; each segment has 2% of the rows
START = 1_700_006_400  # a midnight


def _daily(hours, peak=15):
    return np.cos(2 * np.pi * (hours - peak) / 24)


def _wander(random, hours, memory, size):
    steps, keep = random.normal(size=len(hours)), np.exp(-1 / memory)
    for hour in range(1, len(steps)):
        steps[hour] = keep * steps[hour - 1] + np.sqrt(1 - keep**2) * steps[hour]
    return np.exp(size * steps)


def _everything(random, hours):
    parts = ("daily mix", "daily errors", "bursts", "day to day", "quiet nights")
    shapes = [SHAPES[name](random, hours) for name in parts]
    errors = shapes[1]["errors"] * shapes[3]["errors"]
    return {key: x for shape in shapes for key, x in shape.items()} | {"errors": errors}


# Each gives factors for `errors` and `volume`, the share of `positives`, or that of `bursts`.
SHAPES = {
    "independent": lambda r, h: {},
    "daily mix": lambda r, h: {"positives": 0.3 + 0.15 * _daily(h)},
    "daily errors": lambda r, h: {"errors": 1 + 0.3 * _daily(h, 3)},
    "bursts": lambda r, h: {"bursts": 0.001},
    "day to day": lambda r, h: {"errors": r.normal(1, 0.08, len(h))[h // 24]},
    "quiet nights": lambda r, h: {"volume": (1 + _daily(h)) ** 2 / 1.5},
    "weekends": lambda r, h: {
        "errors": 1 + 0.25 * (h // 24 % 7 > 4),
        "volume": 1 - 0.6 * (h // 24 % 7 > 4),
    },
    "slow wander": lambda r, h: {"errors": _wander(r, h, 36, 0.08)},
    "outages": lambda r, h: {"volume": np.where((h > 24 * DAYS) & (h // 24 % 9 == 0), 0.01, 1)},
    "five at once": _everything,
    "rare floods": lambda r, h: {"bursts": 2e-5, "repeats": 300},
    "a steady rise": lambda r, h: {"errors": 1 + 0.01 * np.maximum(h / 24 - DAYS, 0)},
}


def counts(shape, seed, days, worse=1.0, coin=False):
    """Events by hour, segment, truth and whether wrong. The model changes after the history."""
    random, hours = np.random.default_rng(seed), np.arange(24 * (DAYS + days))
    of = {"errors": 1, "volume": 1, "positives": 0.3, "bursts": 0, "repeats": 20}
    of = {k: np.broadcast_to(x, len(hours)) for k, x in (of | SHAPES[shape](random, hours)).items()}
    is_later = hours >= 24 * DAYS
    wrong = np.ones((len(hours), SEGMENTS, 2)) * [0.07, 0.17]
    wrong *= (of["errors"] * np.where(is_later, worse, 1))[:, None, None]
    if coin:
        wrong[is_later, 7] = 0.5
    rows = 20_000 / 24 / SEGMENTS * of["volume"] * [1 - of["positives"], of["positives"]]
    means = rows.T[:, None, :, None] * np.stack([1 - wrong, wrong], axis=-1)
    found = random.poisson(means)
    return found + (of["repeats"][0] - 1) * random.binomial(found, of["bursts"][0])


def feed(target, found, first_hour, grouped):
    hour, segment, true, wrong = (found if grouped else found.sum(1, keepdims=True)).nonzero()
    count = (found if grouped else found.sum(1, keepdims=True))[hour, segment, true, wrong]
    time, group = START + 3600 * (hour + first_hour), segment if grouped else None
    return target.update(true, true ^ wrong, time=time, group=group, count=count)


def history(found, grouped=False):
    return feed(TimeWindow(Accumulator(), None, "1h"), found[: 24 * DAYS], 0, grouped)


def later(alarm, found, grouped=False):
    return feed(alarm, found[24 * DAYS :], 24 * DAYS, grouped)


def hours_in(time):
    """Since the history ended."""
    return (time.timestamp() - START) / 3600 - 24 * DAYS


def events(found, seed=0):
    """The truth, prediction, time and segment of each event, in order. Hours count from START."""
    cells, random = found.nonzero(), np.random.default_rng(seed)
    hour, segment, true, wrong = np.repeat(cells, found[cells], axis=1)
    order = (time := START + 3600 * (hour + random.random(len(hour)))).argsort()
    return true[order], (true ^ wrong)[order], time[order], segment[order]


def shifted_scores(random, n, n_classes=2, shift=0.0, scale=1.0, temperature=1.0, flipped=0.0):
    """The truth, and a model's probabilities. Only `flipped` changes what an input means."""
    logits = random.normal(shift, scale, (n, 1 if n_classes == 2 else n_classes)) * 2
    logits = np.c_[np.zeros(n), logits] if n_classes == 2 else logits + shift * np.arange(n_classes)
    true = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    true = np.where(random.random(n) < flipped, (true + 1) % n_classes, true)
    scores = np.exp((logits - logits.max(axis=1, keepdims=True)) / temperature)
    scores /= scores.sum(axis=1, keepdims=True)
    return true, scores[:, 1] if n_classes == 2 else scores
