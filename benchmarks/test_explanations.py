"""`explain`: how often it is right, and how long it takes."""

import time

import numpy as np
import pytest

from streammetrics import Accumulator, Slices, explain
from tests.explanations import DESIGNS, HAVE_A_CAUSE, HAVE_NO_CAUSE, SCENARIOS, simulate

pytestmark = pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")

N_RUNS = 200
LEAST_COVERAGE = 0.95 - 3 * (0.95 * 0.05 / N_RUNS) ** 0.5  # three errors, among 100 such rates
METRICS = ("macro-f1", "accuracy", "mcc", "recall:2")
CASES = [
    *((name, "rows", METRICS[n % 3], 20_000, 20_000) for n, name in enumerate(SCENARIOS)),
    ("noise", "rows", "macro-f1", 200, 200),
    ("noise", "rows", "accuracy", 50_000, 300),
    ("sparse drop", "rows", "macro-f1", 5000, 5000),
    *(
        (name, design, METRICS[(n + m) % 4], 20_000, 20_000)
        for n, name in enumerate(("Simpson", "all three", "new group"))
        for m, design in enumerate(DESIGNS[1:])
    ),
]


@pytest.mark.parametrize(("scenario", "design", "metric", "n_old", "n_new"), CASES)
def test_causes_and_coverage(scenario, design, metric, n_old, n_new):
    rates = simulate(scenario, design, metric, N_RUNS, (n_old, n_new))
    print(
        f"\n{scenario}, {design}, {metric}, {n_old:,} and {n_new:,} rows: coverage "
        f"{rates.covered.round(3)}, any cause {rates.any_cause:.3f}, planted first "
        f"{rates.planted_first:.3f}"
    )
    assert rates.covered.min() >= LEAST_COVERAGE
    assert rates.planted_first >= 0.9 or scenario not in HAVE_A_CAUSE
    assert rates.any_cause <= 0.05 or scenario not in HAVE_NO_CAUSE


def test_choosing_among_columns_finds_no_cause_in_noise():
    random, n_rows = np.random.default_rng(0), 10_000

    def sample():
        columns = {name: random.integers(3, size=n_rows) for name in "abc"}
        true = random.integers(3, size=n_rows)
        is_wrong = random.random(n_rows) < 0.05 + 0.1 * columns["a"]
        return Slices(Accumulator()).update(true, (true + is_wrong) % 3, group=columns)

    runs = [explain(sample(), sample(), "macro-f1") for _ in range(N_RUNS)]
    has_cause = np.mean([bool(why.causes) for why in runs])
    parts = [[x.low <= 0 <= x.high for x in (y.group_mix, y.class_mix, y.model)] for y in runs]
    print(f"\nslices: coverage {np.mean(parts, axis=0).round(3)}, any cause {has_cause:.3f}")
    assert has_cause <= 0.05
    assert np.mean(parts, axis=0).min() >= LEAST_COVERAGE


def seconds_to_explain(n_groups, n_classes, n_rows, accuracy, has_ids=False):
    random = np.random.default_rng(0)

    def side(right):
        true, other = random.integers(n_classes, size=(2, n_rows))
        return Accumulator().update(
            true,
            np.where(random.random(n_rows) < right, true, other),
            group=random.integers(n_groups, size=n_rows),
            cluster=np.arange(n_rows) if has_ids else None,
        )

    sides, times = (side(accuracy), side(accuracy - 0.05)), []
    for _ in range(3):
        start = time.process_time()
        explain(*sides, "macro-f1")
        times.append(time.process_time() - start)
    print(f"\n{n_groups:,} groups, {n_classes:,} classes, {n_rows:,} rows: {min(times):.2f} s")
    return min(times)


@pytest.mark.parametrize(
    ("n_rows", "accuracy", "has_ids"),
    [(1_000_000, 0.85, False), (1_000_000, 0.85, True), (5_000_000, 0.3, False)],
    ids=["usual", "with IDs", "nearly every cell occupied"],
)
def test_100_groups_of_100_classes_take_under_a_second(n_rows, accuracy, has_ids):
    assert seconds_to_explain(100, 100, n_rows, accuracy, has_ids) < 1


def test_time_grows_with_the_occupied_cells_and_not_with_the_possible_ones():
    few, many = (seconds_to_explain(n, n, 100 * n, 0.85) for n in (2000, 8000))
    assert many < 8 * few  # There are 4 times as many rows, and 64 times as many possible cells.
