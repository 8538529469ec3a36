"""Differences between two models that differ in few rows."""

import json

import numpy as np
import pytest
from scipy import stats

from streammetrics import Accumulator, PairedAccumulator, difference


def models(n_lost, n_won=0, n=100):
    """Both are wrong in the last tenth of the rows. The second loses and wins some others."""
    true, rows = np.arange(n) % 2, np.arange(n)
    is_hard = rows >= 0.9 * n
    return (
        true,
        true ^ (is_hard | (rows >= n_lost) & (rows < n_lost + n_won)),
        true ^ (is_hard | (rows < n_lost)),
    )


def by_ids(true, old, new, ids, metric="accuracy"):
    return difference(*(Accumulator().update(true, x, cluster=ids) for x in (old, new)), metric)


def write_rows(path, *columns):
    lines = (",".join(map(str, row)) for row in zip(range(100), *columns, strict=True))
    path.write_text("\n".join(["id,y_true,old,new", *lines, ""]))


@pytest.mark.slow
@pytest.mark.parametrize(("n_lost", "is_worse"), [(4, False), (5, False), (6, True), (9, True)])
def test_every_verdict_agrees_with_the_exact_test(run, tmp_path, n_lost, is_worse):
    write_rows(tmp_path / "rows.csv", *models(n_lost))
    line = "compare rows.csv --pred old --against new"
    found = json.loads(run(f"{line} --format json").out)
    assert found["mcnemar"]["p"] == pytest.approx(stats.binomtest(0, n_lost).pvalue)
    assert [x["distinguishable"] for x in found["metrics"]] == [is_worse] * 2
    for form in ("text", "markdown", "html"):
        assert ("beyond noise" in run(f"{line} --format {form}").out) == is_worse
    run("report rows.csv --pred old --id id --save old.state")
    for gate in (line, "report rows.csv --pred new --id id --baseline old.state"):
        for metric in ("accuracy", "macro-f1"):
            flags = f"--fail-if-worse {metric}=0 --format json"
            (change,) = json.loads(run(f"{gate} {flags}", code=1).out)["changes"]
            assert change["verdict"] == ("worse" if is_worse else "too few to tell"), (gate, metric)


@pytest.mark.parametrize("confidence", [0.8, 0.95, 0.9999])
def test_the_interval_of_accuracy_holds_0_exactly_when_mcnemars_test_does(confidence):
    for n_lost in range(0, 36, 2):
        for n_won in (0, 1, 5, 15):
            pair = PairedAccumulator().update(*models(n_lost, n_won))
            _, low, high = pair.difference("accuracy", confidence=confidence)
            p_value = stats.binomtest(n_won, n_lost + n_won).pvalue if n_lost + n_won else 1
            assert (low <= 0 <= high) == (p_value > 1 - confidence), (n_lost, n_won)


def test_with_clusters_the_interval_agrees_with_its_test_too():
    for n_lost in range(0, 60, 5):
        pair = PairedAccumulator().update(*models(n_lost, n=400), cluster=np.arange(400) // 5)
        _, low, high = pair.difference("accuracy")
        assert (low <= 0 <= high) == (pair.mcnemar() > 0.05)
        assert n_lost > 25 or pair.mcnemar() >= 2 / 2**5  # up to five users differ
    assert high < 0


@pytest.mark.parametrize("n", [100, 10_000])
@pytest.mark.parametrize("n_lost", [0, 1, 2])
def test_rows_that_are_paired_by_id_get_the_width_of_a_pair(n, n_lost):
    columns = models(n_lost, n=n)
    for metric in ("accuracy", "macro-f1"):
        _, low, high = by_ids(*columns, np.arange(n), metric)
        of_pair = PairedAccumulator().update(*columns).difference(metric)
        assert 5 / n < high - low < 8.2 / n
        assert high - low == pytest.approx(of_pair.high - of_pair.low, rel=0.25)


def test_a_whole_user_may_differ_though_none_of_these_does():
    _, low, high = by_ids(*models(0, n=5000), np.arange(5000) // 50)
    assert -0.05 < low < -0.02 < 0.02 < high < 0.05  # 3 of 100 users


@pytest.mark.slow
@pytest.mark.parametrize("n_expected", [1, 3, 4.5, 8])
def test_few_rows_that_differ_are_covered(n_expected):
    """The number of lost rows is binomial, so coverage is a sum and needs no draws."""
    covered, truth = np.zeros(2), -n_expected / 200
    for n_lost in range(18):
        columns = models(n_lost, n=200)
        found = (
            PairedAccumulator().update(*columns).difference("accuracy"),
            by_ids(*columns, np.arange(200)),
        )
        covered += stats.binom.pmf(n_lost, 200, -truth) * np.array(
            [x.low <= truth <= x.high for x in found]
        )
    assert (covered >= 0.9).all()


def test_a_difference_over_many_tiny_classes_is_withheld_with_the_reason():
    random = np.random.default_rng(0)
    true = random.integers(0, 1000, 1500)
    old, new = (
        np.where(random.random(1500) < x, true, random.integers(0, 1000, 1500)) for x in (0.6, 0.8)
    )
    pair = PairedAccumulator().update(true, old, new)
    for found in (pair.difference("macro-f1"), by_ids(true, old, new, np.arange(1500), "macro-f1")):
        assert found.estimate > 0.1
        assert np.isnan(found[1:]).all()
        assert "Too many classes" in found.reason
    report = pair.report()
    assert "On macro F1, the difference has no interval. Too many" in str(report)
    accuracy, f1 = json.loads(report.to_json())["metrics"]
    assert (accuracy["distinguishable"], f1["distinguishable"], f1["low"]) == (True, False, None)
