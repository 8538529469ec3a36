import numpy as np
import pytest

from streammetrics import Accumulator, ScoreAccumulator, TimeWindow
from streammetrics.report.page import evidence, findings


def warnings_of(summary):
    return [f"{found.lead} {found.rest}" for found in findings.find(summary) if found.is_warning]


def summary(acc):
    return acc.report(zero_division=0)._summary


def frauds(recall, **options):
    """Twenty days, which are also the groups, each with 58 frauds in 1,000 rows."""
    day, place = np.divmod(np.arange(20_000), 1000)
    true, pred = place < 58, place < 58 * np.asarray(recall)[day]
    names, days = np.array(["legit", "fraud"]), TimeWindow(Accumulator(), None, "1d")
    return days.update(names[true * 1], names[pred * 1], group=day, time=day * 86400, **options)


def test_a_bad_day_is_named_with_its_counts_and_is_no_decline():
    group, day = warnings_of(summary(frauds(np.where(np.arange(20) == 17, 0, 0.9))))
    assert "in the group “17”. The model caught 0 of 58 cases of “fraud”" in group
    assert "1970-01-18. The model caught 0 of 58 cases of “fraud”" in day


def test_a_slow_decline_is_found_though_no_day_stands_out():
    (found,) = warnings_of(summary(frauds(np.linspace(0.8, 0.6, 20))))
    assert "Recall of fraud is lower in the later half" in found


def test_weighted_rows_are_not_tested():
    weighted = summary(frauds(np.arange(20) != 17, sample_weight=np.full(20_000, 0.5)))
    assert warnings_of(weighted) == []
    assert "group “17”" in next(f.lead for f in findings.find(weighted) if "may be noise" in f.rest)


def test_wider_intervals_of_groups_take_a_finding_back():
    found = summary(frauds(np.where(np.arange(20) == 17, 0.5, 0.9)))
    assert len(warnings_of(found)) == 2
    wide = {"recall_low": np.full(20, 0.1), "recall_high": np.ones(20)}
    found = found._replace(
        rows=found.rows._replace(clustered=True),
        groups=found.groups._replace(details=found.groups.details | wide),
    )
    assert warnings_of(found) == []


def test_the_weak_class_is_not_a_rare_one_that_was_unlucky():
    true = ["a"] * 500 + ["b"] * 100 + ["rare"]
    pred = ["a"] * 495 + ["b"] * 5 + ["b"] * 40 + ["a"] * 61
    (found,) = warnings_of(summary(Accumulator().update(true, pred)))
    assert "“b” is missed more than others. The model caught 40 of 100" in found
    assert "It took 60 for “a”." in found


@pytest.mark.parametrize("share", [0.02, 0.5, 0.9, 0.999])
@pytest.mark.parametrize(("n_groups", "size"), [(2, 20), (2, 5000), (30, 5), (300, 200)])
def test_noise_is_seldom_a_finding(n_groups, size, share):
    random = np.random.default_rng(0)
    wholes = random.geometric(1 / size, (500, n_groups))
    parts = random.binomial(wholes, share)
    found = [
        len(evidence.clearly_low(*pair, None, 0.95)) for pair in zip(parts, wholes, strict=True)
    ]
    assert np.count_nonzero(found) <= 2 * evidence.RISK * len(found)


def test_only_scores_that_are_off_are_called_uncalibrated():
    random = np.random.default_rng(0)
    scores = random.random(5000)
    true = random.random(5000) < scores
    assert len(findings.find(summary(ScoreAccumulator().update(true, scores)))) == 1
    leads = [f.lead for f in findings.find(summary(ScoreAccumulator().update(true, scores / 2)))]
    assert leads[-2].startswith("Another threshold would raise F1 from 0.00 to 0.7")
    assert leads[-1] == "The scores are not calibrated."


@pytest.mark.parametrize(("options", "is_mean"), [({}, True), ({"pos_label": "fraud"}, False)])
def test_roc_auc_is_called_macro_only_if_it_is_a_mean(options, is_mean):
    acc = ScoreAccumulator(["fraud", "ok"], **options)
    acc.update(["fraud", "ok"], [[0.8, 0.2], [0.3, 0.7]], group="EU")
    assert ("macro roc auc" in acc.report().to_html().lower()) == is_mean
