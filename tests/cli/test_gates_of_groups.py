"""A gate that judges all groups at once gives the verdict of one that takes each in turn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from streammetrics import Accumulator, Slices
from streammetrics.gating import parts
from streammetrics.gating.checks import ModelComparison, judge
from streammetrics.gating.evaluations import Evaluation
from streammetrics.gating.rules import GROUP_UNDER, WORSE, Gate, Rule
from streammetrics.report.verdict import Status
from streammetrics.stats import part_jackknife
from tests.kinds import CASES

# Groups with many clusters, with too few for a jackknife and with one row, and rows in no group.
GROUPS = np.repeat([0, 1, 2, 3, np.nan], [200, 45, 12, 1, 42])


def run_of(case, seed, same_rows):
    """The new run has the same truth, and is far worse in the group 1."""
    true, pred = CASES[case].columns(np.random.default_rng(0 if same_rows else seed), len(GROUPS))
    if seed:
        pred = np.where((GROUPS == 1).reshape(-1, *[1] * (pred.ndim - 1)), pred[::-1], pred)
    clusters = np.arange(len(GROUPS)) // 3 + (0 if same_rows else 1000 * seed)
    return Evaluation.of(CASES[case].empty().update(true, pred, group=GROUPS, cluster=clusters))


def assert_same_verdict(monkeypatch, make_run, metrics):
    def checks():
        rules = [Rule(x, 0.01, WORSE) for x in metrics] + [Rule(metrics[0], 0.7, GROUP_UNDER)]
        comparison = ModelComparison.of_runs(make_run(0), make_run(1), ("old", "new"))
        return judge(Gate(rules), comparison).checks

    with monkeypatch.context() as patch:
        patch.setattr(part_jackknife, "_BLOCK_CELLS", 2000)
        at_once = checks()
        patch.setattr(parts.GroupFigures, "of", lambda *_: None)
        in_turn = checks()
    for found, expected in zip(at_once, in_turn, strict=True):
        numbers = [(x.value, *(x.change or (0, 0, 0))[:3]) for x in (found, expected)]
        assert_allclose(*numbers, atol=1e-9, err_msg=str(expected))
        assert found._replace(value=0, change=None) == expected._replace(value=0, change=None)
    return at_once


@pytest.mark.parametrize(
    ("case", "metrics", "same_rows"),
    [
        ("integers", ["macro-f1", "specificity:3"], False),
        ("unanswered", ["accuracy", "mcc"], True),
        ("indicators", ["samples-f1"], True),
        ("binned", ["roc-auc", "log-loss"], False),
        ("skipping", ["coverage", "micro-specificity"], False),
    ],
)
def test_each_kind_gets_the_same_checks(monkeypatch, case, metrics, same_rows):
    assert_same_verdict(monkeypatch, lambda seed: run_of(case, seed, same_rows), metrics)


def test_slices_get_the_same_checks_and_a_broken_one_fails(monkeypatch):
    rows = np.arange(600)
    columns = {"shop": rows // 200, "hour": rows // 20 == 0}

    def make_run(seed):
        is_wrong = (rows % 10 == 0) | (seed * (rows < 200) > 0)
        acc = Slices(Accumulator()).update(
            rows % 2, rows % 2 ^ is_wrong, group=columns, cluster=rows
        )
        return Evaluation.of(acc)

    checks = assert_same_verdict(monkeypatch, make_run, ["accuracy"])
    worse = {check.where for check in checks if check.status is Status.WORSE}
    assert "shop is 0" in worse
    assert "shop is 1" not in worse


def test_ordinary_groups_need_no_counts_of_their_own(monkeypatch):
    monkeypatch.delattr(parts, "Groups")
    rows = np.arange(2000)
    acc = Accumulator().update(rows % 3, rows % 7 % 3, group=rows // 100, cluster=rows // 2)
    comparison = ModelComparison.of_runs(Evaluation.of(acc), Evaluation.of(acc), ("old", "new"))
    checks = judge(Gate([Rule("macro-f1", 0.01, WORSE)]), comparison).checks
    assert [check.status for check in checks] == [Status.WITHIN] * 21
