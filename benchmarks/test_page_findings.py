"""Simulations: how often a page names a finding that is not there, and one that is."""

import numpy as np
import pytest
from scipy.special import expit

from benchmarks.simulated import Tally, trials, users
from streammetrics import Accumulator, ScoreAccumulator, Slices, TimeWindow
from streammetrics.report.page import findings

DESIGNS = ["plain", "weights", "clusters"]
DAY, N_DAYS, FALL = 86_400, 30, 18  # The fall is on 1970-01-19.


class Traffic:
    """About 20,000 rows. Clusters are users, who differ in hardness and keep to one part."""

    def __init__(self, random, design):
        self.random = random
        self.user = users(random, 2000, 7, 0.75) if design == "clusters" else np.arange(20_000)
        self.n = len(self.user)
        self.hardness = self.of_user(random.gamma, 2, 0.5) if design == "clusters" else 1
        self.options = {
            "plain": {},
            "weights": {"sample_weight": random.lognormal(0, 1, self.n), "cluster": True},
            "clusters": {"cluster": self.user + random.integers(2**40)},
        }[design]

    def of_user(self, draw, *arguments):
        return draw(*arguments, size=self.user[-1] + 1)[self.user]

    def parts(self, n_parts):
        return self.of_user(self.random.integers, n_parts)

    def binary(self, positives=0.1, misses=0.2, alarms=0.02):
        true = self.random.random(self.n) < positives
        is_wrong = self.random.random(self.n) < np.where(true, misses, alarms) * self.hardness
        return 1 * true, 1 * (true ^ is_wrong)

    def three_classes(self, hard_share, factor=1):
        true = np.where(self.random.random(self.n) < hard_share, 2, np.arange(self.n) % 2)
        chance = np.where(true == 2, 0.25, 0.04) * factor * self.hardness
        return true, np.where(self.random.random(self.n) < chance, (true + 1) % 3, true)

    def by_group(self, labels, group):
        return found(Accumulator().update(*labels, group=group, **self.options), "by-group")

    def by_slice(self, labels, group):
        columns = {"region": group, "os": self.parts(3)}
        slices = Slices(Accumulator()).update(*labels, group=columns, **self.options)
        return found(slices, "weak-slices")

    def by_day(self, labels, day):
        window = TimeWindow(Accumulator(), None, "1d")
        return found(window.update(*labels, time=day * DAY, **self.options), "over-time")

    def calibration(self, chance, factor=1):
        """Users' outcomes go together, but each row's chance is still as given."""
        luck = self.random.random(self.n)
        luck = np.where(self.random.random(self.n) < 0.5, self.of_user(self.random.random), luck)
        scores = ScoreAccumulator(max_bins=0)
        scores.update(1 * (luck < chance), np.minimum(chance * factor, 1), **self.options)
        return found(scores, "calibration")[0]


def found(acc, section):
    return [x for x in findings.find(acc.report(zero_division=0)._summary) if x.section == section]


def warns(items):
    return any(x.is_warning for x in items)


def names_a_fall(items):
    return any(x.harm for x in items)


def groups(design, n_trials):
    false, true = Tally(), Tally()
    for random in trials(n_trials, "groups", design):
        rows = Traffic(random, design)
        group = rows.parts(8)
        false.add("noise", warns(items := rows.by_group(rows.binary(), group)))
        false.add("mix in noise", "mix" in items[0].lead)
        for name, labels in {
            "binary": rows.binary(np.where(group == 3, 0.5, 0.1)),
            "three": rows.three_classes(np.where(group == 3, 0.7, 0.1)),
        }.items():
            false.add(f"{name} mix as weak", warns(items := rows.by_group(labels, group)))
            if design != "weights":
                true.add(f"{name} mix", any("mix" in x.lead and "“3”" in x.lead for x in items))
        both = rows.binary(0.1, np.where(group == 1, 0.32, 0.2), np.where(group == 5, 0.4, 0.02))
        first = rows.by_group(both, group)[0].lead
        true.add("largest harm", first.startswith("Precision") and "“5”" in first)
        hidden = rows.three_classes(np.where(group == 3, 0.02, 0.3), np.where(group == 3, 2.5, 1))
        true.add("weak with an easy mix", "“3”" in rows.by_group(hidden, group)[0].lead)
    return false, true


def slices(design, n_trials):
    false, true = Tally(), Tally()
    for random in trials(n_trials, "slices", design):
        rows = Traffic(random, design)
        group = rows.parts(4)
        items = rows.by_slice(rows.binary(np.where(group == 3, 0.5, 0.1)), group)
        false.add("mix as weak", warns(items))
        true.add("mix", any("mix" in x.lead and "region is 3" in x.lead for x in items))
        both = rows.binary(0.1, np.where(group == 1, 0.32, 0.2), np.where(group == 2, 0.3, 0.02))
        true.add("largest harm", "weak where region is 2." in rows.by_slice(both, group)[0].lead)
    return false, true


def days(design, n_trials):
    false, true = Tally(), Tally()
    for random in trials(n_trials, "days", design):
        rows = Traffic(random, design)
        day = rows.parts(N_DAYS)
        false.add("noise", names_a_fall(rows.by_day(rows.binary(), day)))
        mixed = rows.three_classes(np.where(day >= FALL, 0.5, 0.1))
        false.add("a new mix", names_a_fall(rows.by_day(mixed, day)))
        uneven = rows.binary(misses=0.2 * random.lognormal(0, 0.4, N_DAYS)[day])
        false.add("uneven days as lasting", " on." in rows.by_day(uneven, day)[0].lead)
        first = rows.by_day(rows.binary(0.2, np.where(day >= FALL, 0.45, 0.15)), day)[0].lead
        true.add("within a day", any(f"from 1970-01-{n} on" in first for n in (18, 19, 20)))
        if design == "plain":
            true.add("to the day", "from 1970-01-19 on" in first)
        dip = rows.binary(0.2, np.where((day >= FALL) & (day < FALL + 6), 0.55, 0.15))
        true.add("a period", " to 1970-01-2" in rows.by_day(dip, day)[0].lead)
    return false, true


def calibration(design, n_trials):
    false, true = Tally(), Tally()
    for random in trials(n_trials, "calibration", design):
        rows = Traffic(random, design)
        usual, rare = (expit(rows.of_user(random.normal, mean)) for mean in (0, -6.3))
        false.add("usual", rows.calibration(usual).is_warning)
        false.add("rare", rows.calibration(rare).is_warning)
        true.add("a third too low", rows.calibration(usual, 0.67).is_warning)
        verdict = rows.calibration(rare, 4)
        true.add("a verdict", "not tested" not in verdict.lead)
        if design == "plain":  # The others have too few independent positives to be sure.
            true.add("rare, four times too high", verdict.is_warning)
    return false, true


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(
    ("simulate", "n_trials", "risk"),
    [(groups, 300, 0.01), (days, 300, 0.01), (calibration, 300, 0.01), (slices, 100, 0.05)],
)
def test_findings_are_seldom_false_and_seldom_missed(simulate, n_trials, risk, design):
    false, true = simulate(design, n_trials)
    print(f"\n{simulate.__name__}, {design}. False: {false}. Found: {true}")
    assert not false.misses(high=risk)
    assert not true.misses(low=0.9)
