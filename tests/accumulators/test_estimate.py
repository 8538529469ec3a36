import json
import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics as sk
from sklearn.isotonic import IsotonicRegression

from streammetrics import EstimateAccumulator, ScoreAccumulator, TimeWindow, evaluate
from streammetrics.monitor.prometheus import Collector
from tests.monitor.test_prometheus import scrape
from tests.traffic import shifted_scores

NAMES = "accuracy", "macro-precision", "macro-recall", "macro-f1", "roc-auc"


def measured(true, score, weight=None, threshold=0.5):
    pred = score >= threshold if score.ndim == 1 else score.argmax(axis=1)
    rates = sk.precision_recall_fscore_support(true, pred, average="macro", sample_weight=weight)
    area = sk.roc_auc_score(true, score, multi_class="ovr", sample_weight=weight)
    values = sk.accuracy_score(true, pred, sample_weight=weight), *rates[:3], area
    return dict(zip(NAMES, values, strict=True))


def estimate_of(seed, n=50_000, **options):
    true, score = shifted_scores(np.random.default_rng(seed), n, **options)
    return EstimateAccumulator(ScoreAccumulator().update(true, score))


@pytest.mark.parametrize("threshold", [0.5, 0.23])
def test_estimates_are_those_of_rows_split_by_an_isotonic_fit(threshold):
    random = np.random.default_rng(0)
    (true, old), (_, new) = (shifted_scores(random, 5000, shift=x, temperature=2) for x in (0, 0.3))
    old, new = old.round(2).clip(0.1, 0.9), new.round(2).clip(0.1, 0.9)
    chance = IsotonicRegression().fit(old, true).predict(new)
    expected = measured(
        np.repeat([1, 0], 5000), np.r_[new, new], np.r_[chance, 1 - chance], threshold
    )
    found = EstimateAccumulator(ScoreAccumulator().update(true, old), threshold).update(new)
    assert found.metrics(*NAMES) == pytest.approx(expected)


@pytest.mark.parametrize("shift", [{"shift": 0.5}, {"scale": 0.5}])
@pytest.mark.parametrize("model", [{"temperature": 0.5}, {"n_classes": 4}])
def test_estimates_follow_a_shift_of_the_inputs(model, shift):
    true, score = shifted_scores(np.random.default_rng(1), 100_000, **model, **shift)
    found = estimate_of(0, 100_000, **model).update(score).metrics(*NAMES)
    assert found == pytest.approx(measured(true, score), abs=0.01)


def test_logits_and_named_classes_give_the_same():
    true, score = shifted_scores(np.random.default_rng(0), 5000)
    plain = EstimateAccumulator(ScoreAccumulator().update(true, score)).update(score[:999])
    logits, names = np.log(score / (1 - score)), np.array(["ham", "eggs"])[true]
    reference = ScoreAccumulator(pos_label="eggs", logits=True).update(names, logits)
    found = EstimateAccumulator(reference).update(logits[:999]).metrics("recall:eggs")
    assert found["recall:eggs"] == pytest.approx(plain.metrics("recall:1")["recall:1"], abs=0.002)


@pytest.mark.parametrize("shift", [0, 0.05, 1])
def test_drift_is_kolmogorov_and_smirnovs(shift):
    random = np.random.default_rng(0)
    (true, old), (_, new) = (shifted_scores(random, 4000, shift=x) for x in (0, shift))
    old, new = old.round(2), new.round(2)
    found = EstimateAccumulator(ScoreAccumulator().update(true, old)).update(new).drift()
    distance = stats.ks_2samp(old, new).statistic
    assert found == pytest.approx((distance, stats.kstwobign.sf(distance * 2000**0.5)), abs=1e-9)


def test_drift_has_no_p_value_without_independent_rows():
    assert np.isnan(estimate_of(0).drift()).all()
    for options in ({"sample_weight": [1, 2]}, {"cluster": [1, 1]}):
        distance, p_value = estimate_of(0).update([0.1, 0.2], **options).drift()
        assert distance > 0.5
        assert math.isnan(p_value)


def test_every_output_says_that_it_is_an_estimate():
    window = TimeWindow(estimate_of(0), None, "1d").update([0.2, 0.9], time=[0, 86400], group="a")
    for report in (window.report(), window.snapshot().report()):
        for text in (str(report), report.to_markdown(), report.to_html(), report.to_csv()):
            assert "estimate" in text.lower()
        assert any("estimate" in key for key in json.loads(report.to_json()))
    series = {name for name, *_ in scrape(Collector(window))}
    assert {"window_estimated_accuracy", "window_drift"} <= series
    assert not series & {"window_accuracy", "true_positives_total", "window_group_accuracy"}


def test_california_breaks_the_assumption_and_shows_drift(published):
    rows = pd.read_csv(path := published / "nannyml_california.csv")
    old, new = (rows[rows["partition"] == part] for part in ("reference", "analysis"))
    blank = EstimateAccumulator(
        ScoreAccumulator().update(old["y_true"], old["score"]), threshold=0.8
    )
    found = evaluate(path, y_pred="score", into=blank, where={"partition": "analysis"})
    assert found.metrics("accuracy")["accuracy"] == pytest.approx(0.648, abs=0.002)
    assert sk.accuracy_score(new["y_true"], new["y_pred"]) == pytest.approx(0.589, abs=0.001)
    assert found.drift().p_value < 1e-6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: EstimateAccumulator([0.1]), "must be a ScoreAccumulator"),
        (lambda: EstimateAccumulator(ScoreAccumulator()), "two classes"),
        (lambda: EstimateAccumulator(ScoreAccumulator().update([1], [0.5])), "two classes"),
        (lambda: EstimateAccumulator(ScoreAccumulator(max_bins=0)), "max_bins"),
        (lambda: estimate_of(0).update([[0.2, 0.8]]), "2 columns, and the reference 1"),
        (lambda: estimate_of(0).update([0.2, 3.0]), "row 1"),
        (lambda: estimate_of(0) + estimate_of(1), "Make every part from one"),
        (lambda: estimate_of(0).metrics("log-loss"), "log-loss"),
    ],
)
def test_wrong_calls_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
