"""The checks of unusable lines and of the mix of predictions, in simulated streams."""

import json

import numpy as np
import pytest

from streammetrics.inputs.labels import Coded
from streammetrics.watch.health.mix import PredictionMixCheck
from streammetrics.watch.health.problems import ProblemLog
from streammetrics.watch.health.unusable import UnusableLinesCheck
from tests.watch.events import DAY, HOUR, START
from tests.watch.health.traffic import SHAPES


def in_pieces(make, feed, n_rows, n_pieces):
    """Feed a check some slices of the rows, with a restart after each. Returns its changes."""
    cuts = np.unique([0, n_rows, *np.random.default_rng(0).integers(0, n_rows, n_pieces - 1)])
    saved, problems, found = {}, [], []
    for rows in map(slice, cuts, cuts[1:]):
        feed(check := make(log := ProblemLog(problems), saved), rows)
        found += log.take_changes()
        saved, problems = json.loads(json.dumps([check.state(), log.state()]))
    return found


def of_lines(is_bad, n_pieces=1):
    def feed(check, rows):
        positions = np.flatnonzero(is_bad[rows]).tolist()
        check.add_lines(len(is_bad[rows]), positions, ["It is odd."] * len(positions), float)

    return [x.state for x in in_pieces(UnusableLinesCheck, feed, len(is_bad), n_pieces)]


def lines_with(*stretches):
    random = np.random.default_rng(0)
    return np.concatenate([random.random(n) < share for n, share in stretches])


@pytest.mark.parametrize("n_pieces", [1, 300])
@pytest.mark.parametrize(
    ("stretches", "expected"),
    [
        ([(1_000_000, 0.003)], []),
        ([(5, 1), (1000, 0)], []),  # a banner
        ([(20_000, 0), (60, 1), (20_000, 0), (60, 1)], []),  # stack traces
        ([(100_000, 0), (100_000, 0.02)], ["opened"]),
        ([(100_000, 0), (120, 1)], ["opened"]),
        ([(1000, 0), (500, 0.6), (200, 0)], ["opened", "resolved"]),
        ([(5000, 0.02), (3000, 0), (50, 1)], ["opened", "resolved", "opened"]),
    ],
)
def test_only_more_than_a_trace_of_unusable_lines_is_a_problem(stretches, expected, n_pieces):
    assert of_lines(lines_with(*stretches), n_pieces) == expected


def of_answers(times, answers, n_pieces=1):
    def feed(check, rows):
        check.add(times[rows], Coded("y_pred", answers[rows], None, answers[rows] < 0))

    return in_pieces(PredictionMixCheck, feed, len(times), n_pieces)


def drifting_answers(random, times, usual):
    """The share of the positive class varies with the hour of the day, and from day to day."""
    days = ((times - START) // DAY).astype(int)
    odds = np.exp(0.7 * np.sin(2 * np.pi * times / DAY) + random.normal(0, 0.3, days[-1] + 1)[days])
    return (random.random(len(times)) < odds / (odds + 1 / usual - 1)).astype(int)


@pytest.mark.parametrize("usual", [0.003, 0.05, 0.3])
def test_a_mix_that_only_varies_opens_nothing(usual):
    for seed, shape in enumerate(["steady", "quiet nights and weekends", "office hours"]):
        times = SHAPES[shape](random := np.random.default_rng(seed), 120)
        assert of_answers(times, drifting_answers(random, times, usual)) == []


@pytest.mark.parametrize("constant", [0, 1, -1])
def test_a_model_that_gives_one_answer_is_found_within_hours(constant):
    times = SHAPES["steady"](random := np.random.default_rng(0), 8)
    answers = drifting_answers(random, times, 0.3)
    answers[(times > START + 4.02 * DAY) & (times < START + 6 * DAY)] = constant
    opened, resolved = found = of_answers(times, answers)
    assert 0 < opened.time.timestamp() - START - 4 * DAY <= 8 * HOUR
    assert ("no answer" if constant < 0 else f"the answer {constant}") in opened.detail
    assert 0 < resolved.time.timestamp() - START - 6 * DAY <= 8 * HOUR
    assert of_answers(times, answers, 50) == found


def test_a_model_that_has_only_ever_had_one_answer_is_found():
    times = SHAPES["steady"](np.random.default_rng(0), 5)
    (opened,) = of_answers(times, np.zeros(len(times), int))
    assert "100%" in opened.detail
