import json

import numpy as np
import pytest

from benchmarks import test_page_findings as simulations
from streammetrics import Accumulator, Report, ScoreAccumulator, Slices, TimeWindow
from streammetrics.report.page import evidence, findings
from streammetrics.stats import shortfalls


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
    assert "Recall of fraud is lower from 1970-01-1" in found
    assert "more like a slow decline" in found


def of_days(recall):
    return [x for x in warnings_of(summary(frauds(recall))) if "group" not in x]


def test_a_lasting_fall_is_named_once_by_its_change_point():
    recall = np.where(np.arange(20) < 14, 0.9, 0.6)
    recall[16] = 0.5
    (found,) = of_days(recall)
    assert found.startswith("Recall of fraud is lower from 1970-01-15 on. The model caught 204 of")
    assert "against 91.4% before." in found
    assert "slow decline" not in found


def test_an_outage_does_not_move_the_change_point():
    recall = np.where(np.arange(20) < 12, 0.9, 0.7)
    recall[8] = 0
    fall, outage = of_days(recall)
    assert "is lower from 1970-01-13 on." in fall
    assert "in the step from 1970-01-09." in outage


def test_a_fall_that_ended_is_not_called_lasting():
    (found,) = of_days(np.where(np.isin(np.arange(20), range(11, 17)), 0.5, 0.9))
    assert "is low from 1970-01-12 to 1970-01-17." in found


def of_cells(acc, **groups):
    """Each group is given by its true positives, misses, false alarms and true negatives."""
    keys = np.repeat(list(groups), 4)
    group = {"region": keys} if isinstance(acc, Slices) else keys
    true, pred = [1, 1, 0, 0] * len(groups), [1, 0, 1, 0] * len(groups)
    return summary(acc.update(true, pred, group=group, count=np.ravel(list(groups.values()))))


USUAL = (900, 100, 90, 8910)


def test_the_largest_harm_comes_first():
    found = of_cells(Accumulator(), a=USUAL, b=(830, 170, 90, 8910), c=(900, 100, 4400, 4600))
    first, second, third = findings.find(found)[:3]
    assert first.lead == "Precision of class 1 is low in the group “c”."
    assert "900 of 5,300 predictions of “1” (17.0%)" in first.rest
    assert second.lead == "Recall of class 1 is low in the group “b”."
    assert third.lead.startswith("The model caught")
    assert first.harm == pytest.approx(5260 / (5630 + 270) - 5260 / (5630 + 4580))  # of F1


def test_more_positives_at_the_same_error_rates_are_a_difference_in_mix():
    found = of_cells(Accumulator(), EU=(4500, 500, 50, 4950), US=USUAL)
    assert warnings_of(found) == []
    mix = str(findings.find(found)[-1])
    assert mix.startswith("The mix of classes lowers accuracy in the group “EU”.")
    assert "“1” is 50.0% of the rows there, and 10.0% elsewhere" in mix


def test_slices_are_ranked_by_harm_and_a_mix_is_not_weak_in_any_format():
    cells = {"a": USUAL, "b": (830, 170, 90, 8910), "c": (900, 100, 900, 8100)}
    found = of_cells(Slices(Accumulator()), **cells)
    assert found.weak_slices["slice"].tolist() == ["region is c", "region is b"]
    assert findings.find(found)[0].lead == "The model is weak where region is c."
    report = Report(of_cells(Slices(Accumulator()), EU=(4500, 500, 50, 4950), US=USUAL))
    assert json.loads(report.to_json())["weak_slices"] == []
    for view in (str(report), report.to_markdown(), report.to_html()):
        assert "The mix of classes lowers accuracy where region is EU." in view
        assert "weak where" not in view


@pytest.mark.parametrize("design", simulations.DESIGNS)
@pytest.mark.parametrize(
    "simulate", [simulations.groups, simulations.days, simulations.calibration]
)
def test_planted_findings_are_named_and_noise_is_not(simulate, design):
    false, true = simulate(design, 3)
    assert not false.misses(high=0)
    assert not true.misses(low=1)


def test_falls_are_seldom_found_in_noise():
    random = np.random.default_rng(0)
    wholes = random.geometric(1 / 100, (300, 40))
    series = map(shortfalls.Shares.plain, random.binomial(wholes, 0.9), wholes)
    assert sum(shortfalls.find_fall(steps, 1) is not None for steps in series) <= 3


@pytest.mark.parametrize(
    ("options", "lead"),
    [
        ({}, "The scores are not calibrated."),
        ({"cluster": np.arange(50_000) // 5}, "The scores are not calibrated."),
        ({"sample_weight": np.arange(50_000) % 3 + 1, "cluster": True}, "The scores are not cal"),
        ({"sample_weight": np.arange(50_000) % 3 + 1}, "Calibration was not tested."),
        ({"cluster": np.arange(50_000) % 4}, "Calibration was not tested."),
    ],
)
def test_rare_scores_that_are_four_times_too_high_get_a_verdict(options, lead):
    true = np.random.default_rng(0).random(50_000) < 0.003
    acc = ScoreAccumulator().update(true, np.full(50_000, 0.012), **options)
    (verdict,) = (x for x in findings.find(summary(acc)) if x.section == "calibration")
    assert verdict.lead.startswith(lead)
    assert "a probability of 1.2%" in verdict.rest


def test_scores_that_are_sure_and_often_wrong_are_not_calibrated():
    acc = ScoreAccumulator().update([1, 0, 0], [1 - 1e-6, 1 - 1e-6, 1e-6], count=[400, 100, 500])
    assert warnings_of(summary(acc))[0].startswith("The scores are not calibrated.")


def test_weighted_rows_are_not_tested():
    weighted = summary(frauds(np.arange(20) != 17, sample_weight=np.full(20_000, 0.5)))
    assert warnings_of(weighted) == []
    assert [x.lead for x in findings.find(weighted) if "may be noise" in x.rest] == [
        "Recall of fraud looks low in the step from 1970-01-18.",
        "Recall of fraud looks lowest in the group “17”.",
    ]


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


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.02, 0.5, 0.9, 0.999])
@pytest.mark.parametrize(("n_groups", "size"), [(2, 20), (2, 5000), (30, 5), (300, 200)])
def test_noise_is_seldom_a_finding(n_groups, size, share):
    random = np.random.default_rng(0)
    wholes = random.geometric(1 / size, (500, n_groups))
    parts = random.binomial(wholes, share)
    groups = map(shortfalls.Shares.plain, parts, wholes)
    found = [len(evidence.clearly_low(shares, None, 0.95)) for shares in groups]
    assert np.count_nonzero(found) <= 2 * shortfalls.RISK * len(found)


def test_only_scores_that_are_off_are_called_uncalibrated():
    random = np.random.default_rng(0)
    scores = random.random(5000)
    true = random.random(5000) < scores
    _, verdict = findings.find(summary(ScoreAccumulator().update(true, scores)))
    assert verdict.lead == "The test found no fault in calibration."
    leads = [f.lead for f in findings.find(summary(ScoreAccumulator().update(true, scores / 2)))]
    assert leads[-1].startswith("Another threshold would raise F1 from 0.00 to 0.7")
    assert leads[-2] == "The scores are not calibrated."


@pytest.mark.parametrize(("options", "is_mean"), [({}, True), ({"pos_label": "fraud"}, False)])
def test_roc_auc_is_called_macro_only_if_it_is_a_mean(options, is_mean):
    acc = ScoreAccumulator(["fraud", "ok"], **options)
    acc.update(["fraud", "ok"], [[0.8, 0.2], [0.3, 0.7]], group="EU")
    assert ("macro roc auc" in acc.report().to_html().lower()) == is_mean
