"""A small, seeded slice of the coverage simulation, which runs in full in `benchmarks/`."""

import numpy as np
import pytest

from benchmarks import interval_coverage as simulation
from benchmarks.interval_coverage import EVERYWHERE, ORDINARY, SCENARIOS, misses, simulate
from streammetrics.metrics import registry
from streammetrics.stats import uncertainty

SIZE = 100_000  # of the sample that gives the true values


def test_every_metric_of_the_registry_is_simulated():
    results = simulate(SCENARIOS["3 classes, 1,000 rows"], 1, size=SIZE)
    own = registry.METRICS.keys() - {"slow-share"}  # which tests/toy.py may have added
    assert {registry.parse(name).metric for name in results} == own
    assert all(result.n_given == 1 for result in results.values())


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["2 classes, 500 rows", "a class of two rows", "2 errors in 500 rows"]
)
def test_metrics_of_labels_are_covered(name):
    results = simulate(SCENARIOS[name], 100, ("labels",), size=SIZE)
    target = ORDINARY if SCENARIOS[name].is_ordinary else EVERYWHERE
    assert not misses(results, target, len(results))
    assert all(result.n_given == 100 for result in results.values())


@pytest.mark.slow
def test_the_simulation_fails_intervals_that_are_too_narrow(monkeypatch):
    monkeypatch.setattr(uncertainty, "_RESAMPLES", 200)
    results = simulate(SCENARIOS["2 classes, 500 rows"], 200, ("labels",), 0.8, SIZE)
    assert {"accuracy", "macro-f1"} <= misses(results, ORDINARY, len(results)).keys()


def test_the_simulation_fails_intervals_that_are_too_wide():
    results = {"wide": simulation.Result(2400, 2400, 2376, np.nan, False)}
    assert misses(results, ORDINARY, 2500)
    assert not misses(results, EVERYWHERE, 2500)
