"""The times of the events of healthy feeds, in many shapes."""

import numpy as np

from tests.watch.events import DAY, HOUR, START


def _by_rate(rate_of):
    """Poisson arrivals at a rate per hour that depends on the hour of the day and on the day."""

    def times(random, days):
        hours = np.arange(days * 24)
        rates = rate_of(random, hours % 24, hours // 24) * np.ones(len(hours))
        starts = np.repeat(hours, random.poisson(rates))
        return START + HOUR * np.sort(starts + random.random(len(starts)))

    return times


def _batches(hours_apart, is_working_day=lambda day: True):
    """A job that runs up to a twentieth of its period late, and writes 50 events in a minute."""

    def times(random, days):
        starts = np.arange(0, days * 24, hours_apart)
        starts = starts[[is_working_day(day) for day in starts // 24]]
        starts = HOUR * (starts + hours_apart * random.uniform(0, 0.05, len(starts)))
        return START + np.sort((starts[:, None] + random.uniform(0, 60, (len(starts), 50))).ravel())

    return times


def _sessions(random, days):
    """Visits of up to hundreds of requests, with pauses between them that have a heavy tail."""
    starts = np.cumsum(random.lognormal(6, 1.2, days * 200))
    starts = starts[starts < days * DAY]
    starts = np.repeat(starts, np.ceil(random.lognormal(1, 1.2, len(starts))).astype(int))
    return START + np.sort(starts + random.uniform(0, 120, len(starts)))


def _office(weekend, shift_on_day=np.inf):
    def rate(random, hour, day):
        hour = hour - (day >= shift_on_day)
        return 100 * (hour >= 9) * (hour < 17) * ~np.isin(day % 7, weekend)

    return _by_rate(rate)


def _daylight(hour):
    return np.sin(np.pi * hour / 24) ** 4


SHAPES = {
    "steady": _by_rate(lambda random, hour, day: 100),
    "ten a day": _by_rate(lambda random, hour, day: 10 / 24),
    "quiet nights": _by_rate(lambda random, hour, day: 1 + 200 * _daylight(hour)),
    "quiet nights and weekends": _by_rate(
        lambda random, hour, day: (2 + 200 * _daylight(hour)) * np.where(day % 7 > 4, 0.2, 1)
    ),
    "days that vary": _by_rate(
        lambda random, hour, day: 30 * random.lognormal(0, 0.5, day[-1] + 1)[day]
    ),
    "office hours": _office(weekend=[5, 6]),
    "office hours with another weekend": _office(weekend=[1, 2]),
    "office hours across summer time": _office(weekend=[3, 4], shift_on_day=40),
    "sessions": _sessions,
    "hourly batches": _batches(1),
    "nightly batches": _batches(24),
    "batches on working days": _batches(24, lambda day: day % 7 < 5),
}
