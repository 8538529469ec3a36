"""`Slices.gap` as a ratio, and over crossed columns."""

import numpy as np
import pytest

from streammetrics import Accumulator, Slices
from streammetrics.errors import UndefinedMetricWarning

CELLS = {"sex": [*"ffmm"] * 2, "age": [*"yoyo"] * 2}


def selected(hits, sizes):
    """Slices of four crossed groups, in which `hits` of `sizes` rows are predicted as 1."""
    counts = np.append(hits, np.subtract(sizes, hits))
    return Slices(Accumulator([0, 1])).update([1] * 8, [1] * 4 + [0] * 4, count=counts, group=CELLS)


@pytest.mark.parametrize("columns", [["sex"], ["sex", "age"], ["age", "sex", "town"]])
def test_gaps_equal_fairlearn(needs, columns):
    needs(module="fairlearn")
    import pandas as pd
    from fairlearn import metrics as fl

    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers(0, 2, (900, 3)), columns=["sex", "age", "town"])
    frame.loc[frame.sex == 0, "age"] *= 2  # so that some combinations never occur
    true = random.integers(0, 2, 900)
    pred = (random.random(900) < 0.2 + 0.4 * true + 0.1 * frame.age).astype(int)
    slices = Slices(Accumulator(), depth=3).update(true, pred, group=frame)
    theirs = {
        "selection-rate:1": fl.selection_rate,
        "recall:1": fl.true_positive_rate,
        "false-positive-rate:1": fl.false_positive_rate,
    }
    wanted = fl.MetricFrame(
        metrics=theirs, y_true=true, y_pred=pred, sensitive_features=frame[columns]
    )
    for name in theirs:
        assert slices.gap(name, columns).estimate == pytest.approx(wanted.difference()[name])
        ratio = slices.gap(name, columns, ratio=True)
        assert ratio.estimate == pytest.approx(wanted.ratio()[name])
        assert 0 < ratio.low < ratio.estimate < ratio.high <= 1


def coverage(rates, sizes, n_runs):
    random, truth = np.random.default_rng(0), min(rates) / max(rates)
    runs = (selected(random.binomial(sizes, rates), sizes) for _ in range(n_runs))
    found = (x.gap("selection-rate:1", ["sex", "age"], ratio=True) for x in runs)
    return np.mean([not (x.low > truth or x.high < truth) for x in found])


@pytest.mark.slow
@pytest.mark.parametrize("rates", [[0.3] * 4, [0.1, 0.3, 0.3, 0.6]])
def test_the_interval_of_a_ratio_holds(rates):
    assert coverage(rates, [60, 400, 150, 900], 150) >= 0.92  # 0.95, less the noise of 150 runs


def test_ratios_at_the_edges():
    sizes, arguments = [50] * 4, ("selection-rate:1", ["sex", "age"])
    estimate, low, high = selected([0, 25, 25, 25], sizes).gap(*arguments, ratio=True)
    assert estimate == low == 0 < high < 0.5
    assert selected([25] * 4, sizes).gap(*arguments, ratio=True).high == 1
    nobody = selected([0] * 4, sizes).gap(*arguments, ratio=True)
    assert np.isnan(nobody).all()
    assert "0/0" in nobody.reason
    with pytest.warns(UndefinedMetricWarning, match=r"\('sex', 'age'\) is \('f', 'y'\)"):
        assert selected([0, 9, 9, 9], sizes).gap("precision:1", ["sex", "age"]).estimate == 0


def test_gaps_with_no_meaning_are_refused():
    slices = Slices(Accumulator(), depth=1).update([0, 1] * 4, [1] * 8, group=CELLS)
    for message, metric, columns in (
        ("depth=2", "accuracy", ["sex", "age"]),
        ("each once", "accuracy", ["sex", "sex"]),
        ("must be one of", "accuracy", ["sex", "town"]),
        ("may be negative", "mcc", "sex"),
    ):
        with pytest.raises(ValueError, match=message):
            slices.gap(metric, columns, ratio=True)
