"""Silent feeds, in simulated traffic and by a simulated clock."""

import json

import numpy as np
import pytest

from streammetrics.watch.health.problems import ProblemLog, ProblemType
from streammetrics.watch.health.silence import SilenceCheck
from tests.watch.events import DAY, HOUR, START
from tests.watch.health.traffic import SHAPES


def new_check(limit=None, saved=({}, [])):
    log = ProblemLog(saved[1])
    return SilenceCheck(ProblemType.NO_PREDICTIONS, log, limit, saved[0]), log


def changes(times, limit=None):
    check, log = new_check(limit)
    check.add(times, clock=0)
    return [(x.state, x.time.timestamp()) for x in log.take_changes()]


def without(times, start, stop):
    return times[(times < START + start) | (times >= START + stop)]


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
def test_healthy_traffic_opens_a_problem_in_under_one_month_of_ten(shape):
    runs = [changes(SHAPES[shape](np.random.default_rng(seed), 90)) for seed in range(12)]
    n_opened = sum(state == "opened" for run in runs for state, _ in run)
    assert n_opened / (12 * 3) <= 0.1
    if "office" in shape or "batches" in shape:
        assert n_opened == 0


@pytest.mark.parametrize(
    ("shape", "stops_at", "found_within"),
    [
        ("steady", 2 * DAY, 6.1 * HOUR),
        ("steady", 20 * DAY, HOUR / 2),
        ("quiet nights and weekends", 21.5 * DAY, DAY),
        ("office hours", 22 * DAY + 12 * HOUR, HOUR / 2),
        ("office hours", 25 * DAY + 17 * HOUR, 2 * DAY + 19 * HOUR),  # by Monday's noon
        ("hourly batches", 20 * DAY, 3.2 * HOUR),
        ("nightly batches", 20.1 * DAY, 2.7 * DAY),
    ],
)
def test_an_outage_is_found_and_ends_with_the_next_event(shape, stops_at, found_within):
    times = without(SHAPES[shape](np.random.default_rng(0), 35), stops_at, stops_at + 4 * DAY)
    (opened, found), (resolved, ended) = changes(times)
    assert (opened, resolved) == ("opened", "resolved")
    assert 0 < found - START - stops_at < found_within
    assert ended == pytest.approx(times[times > START + stops_at][0], abs=1e-3)


def test_an_outage_does_not_teach_it_to_overlook_the_next():
    times = SHAPES["steady"](np.random.default_rng(0), 30)
    for day in (10, 12, 15, 20):
        times = without(times, day * DAY, day * DAY + 3 * HOUR)
    assert [state for state, _ in changes(times)] == ["opened", "resolved"] * 4


@pytest.mark.parametrize("n_early", [1, 100])
def test_events_long_before_the_others_do_not_excuse_later_outages(n_early):
    times = without(SHAPES["steady"](np.random.default_rng(0), 20), 15 * DAY, 16 * DAY)
    found = changes(np.append(START - 400 * DAY + np.arange(n_early), times))
    assert found[-2:] == changes(times) != []
    assert n_early > 1 or len(found) == 2


def test_a_pause_that_returns_each_week_becomes_normal():
    times = SHAPES["steady"](np.random.default_rng(0), 70)
    for day in range(20, 70, 7):
        times = without(times, day * DAY, (day + 1) * DAY)
    assert [state for state, _ in changes(times)] == ["opened", "resolved"] * 2


def test_a_fixed_limit_reports_exactly_the_longer_gaps():
    times = SHAPES["ten a day"](np.random.default_rng(0), 30)
    expected = [
        change
        for start, end in zip(times, times[1:], strict=False)  # noqa: RUF007
        if end - start > 6 * HOUR
        for change in (start + 6 * HOUR, end)
    ]
    assert len(expected) > 10
    assert [at for _, at in changes(times, 6 * HOUR)] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("shape", ["sessions", "office hours"])
def test_batches_and_restarts_change_nothing(shape):
    random = np.random.default_rng(1)
    times = without(SHAPES[shape](random, 30), 15.5 * DAY, 17.5 * DAY)
    (check, log), found = new_check(), []
    for part in np.split(times, np.sort(random.integers(1, len(times), 200))):
        if len(part):
            check.check(part[0] - 1)
        check.add(part, clock=0)
        found += [(x.state, x.time.timestamp()) for x in log.take_changes()]
        check, log = new_check(saved=json.loads(json.dumps([check.state(), log.state()])))
    assert found == changes(times) != []


def play_live(uploads, until):
    """Deliver each array of times at its moment of the clock, and look once a minute between."""
    (check, log), uploads = new_check(), sorted(uploads, key=lambda upload: -upload[0])
    for clock in range(int(uploads[-1][0]), int(until), 60):
        while uploads and uploads[-1][0] <= clock:
            check.add(uploads.pop()[1], clock)
        check.check_clock(clock)
    return [x.state for x in log.take_changes()]


def test_the_clock_finds_a_silence_that_no_later_event_shows():
    times = SHAPES["steady"](np.random.default_rng(0), 10)
    assert play_live([(times[-1], times)], times[-1] + 300) == []
    assert play_live([(times[-1], times)], times[-1] + HOUR) == ["opened"]


def test_a_log_that_was_old_at_the_start_is_silent_within_minutes():
    times = SHAPES["office hours"](np.random.default_rng(0), 12)
    now = times[-1] + 30 * DAY
    assert play_live([(now, times)], now + 300) == ["opened"]


def test_logs_that_are_uploaded_each_hour_become_normal():
    times = SHAPES["steady"](np.random.default_rng(0), 12)
    ends = START + 10 * DAY + HOUR * np.arange(48)
    uploads = [*zip(ends, np.split(times, times.searchsorted(ends)), strict=False)]
    assert play_live(uploads, ends[-1]) == ["opened", "resolved"] * 2
    assert play_live(uploads, ends[-1] + 4 * HOUR)[4:] == ["opened"]
