"""Which way is better comes from a metric, whatever its name or its classes' names look like."""

import pickle

import pytest

from streammetrics import PairedAccumulator, register_metric
from streammetrics.stats.comparison import ModelPair


@pytest.mark.parametrize(
    ("metric", "better", "word"),
    [
        ("saved-cost", "higher", "better"),
        ("regret", "lower", "worse"),
        ("recall:total loss", None, "better"),
        ("false-negative-rate:total loss", None, "better"),
    ],
)
def test_a_comparison_takes_the_direction_from_the_metric(monkeypatch, metric, better, word):
    if better:
        register_metric(metric, lambda matrix, labels: matrix.trace() / matrix.sum(), better=better)
    monkeypatch.setattr(ModelPair, "usual_metrics", lambda _: [metric])
    true = ["total loss", "repair"] * 100
    report = PairedAccumulator().update(true, ["repair"] * 60 + true[60:], true).report()
    for shown in (report, pickle.loads(pickle.dumps(report))):
        assert f"b is {word} than a" in str(shown)
