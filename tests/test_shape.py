"""What the package promises about its own shape: shallow classes, and real types for users."""

import inspect
import subprocess
import sys

import pytest

import streammetrics
from tests.command import ROOT

USE = """
from typing import assert_type
import numpy as np
from numpy.typing import NDArray
import streammetrics as sm

acc = sm.Accumulator().update([1], [1])
assert_type(acc.f1("macro"), float)
assert_type(acc.f1(), NDArray[np.float64])
assert_type(acc.fbeta(2, average="macro"), float)
assert_type(acc.interval("macro-f1").low, float)
assert_type(acc.metrics(), dict[str, float])
assert_type(acc.groups["a"], sm.Accumulator)
assert_type(sm.TimeWindow(acc).snapshot(), sm.Accumulator)
assert_type(sm.TimeWindow(acc).report(), sm.Report)
assert_type(sm.CountWindow(sm.ScoreAccumulator()).snapshot().roc_auc(), float)
assert_type(sm.DelayedTruth(sm.DecayWindow(acc)).target.snapshot(), sm.Accumulator)
assert_type(sm.evaluate("a.csv"), sm.Accumulator | sm.MultilabelAccumulator)
assert_type(sm.evaluate("a.csv", into=sm.ScoreAccumulator(), group="g"), sm.ScoreAccumulator)
assert_type(sm.load("a.state", sm.DropAlarm), sm.DropAlarm)
sm.load("a.state").no_such_method()  # type: ignore[union-attr]
"""


def test_public_classes_are_at_most_four_deep():
    classes = [getattr(streammetrics, name) for name in streammetrics.__all__]
    for cls in filter(inspect.isclass, classes):
        assert sum(base.__module__.startswith("streammetrics") for base in cls.__mro__) <= 4


@pytest.mark.full
def test_users_get_real_types(needs, tmp_path):
    needs(module="mypy")
    (tmp_path / "use.py").write_text(USE)
    subprocess.run([sys.executable, "-m", "mypy", tmp_path / "use.py"], cwd=ROOT, check=True)


def test_a_state_of_another_class_than_expected_is_refused():
    data = streammetrics.Accumulator().to_bytes()
    assert streammetrics.from_bytes(data, streammetrics.Accumulator).n_samples == 0
    with pytest.raises(ValueError, match="holds Accumulator, not DropAlarm"):
        streammetrics.from_bytes(data, streammetrics.DropAlarm)
