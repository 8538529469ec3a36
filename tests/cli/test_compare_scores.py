"""`compare --score` against paired DeLong, and in any order of the rows."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

N = 4000


def placements(is_positive, score):
    """For each row, the share of the other class that it is in the right order with."""
    ranks, found = stats.rankdata(score), np.empty(len(score))
    for side in (is_positive, ~is_positive):
        found[side] = (ranks[side] - stats.rankdata(score[side])) / (~side).sum()
    return np.where(is_positive, found, 1 - found)


def delong_width(is_positive, old, new):
    gaps = placements(is_positive, new) - placements(is_positive, old)
    return (
        2 * 1.96 * np.sqrt(sum(gaps[x].var(ddof=1) / x.sum() for x in (is_positive, ~is_positive)))
    )


def mean_width(values):
    return 2 * 1.96 * stats.sem(values)


def two_models(share=0.3, signal=1.5, noise=0.5, n=N):
    random = np.random.default_rng(0)
    true = random.random(n) < share
    old = signal * (true - 0.5) + random.normal(size=n)
    rows = {"y_true": true * 1, "old": special.expit(old), "shop": random.integers(0, 2, n)}
    return pd.DataFrame(rows | {"new": special.expit(old + noise * random.normal(size=n))})


def compared(run, tmp_path, rows, flags="--score old --against new"):
    rows.to_csv(tmp_path / "rows.csv", index=False)
    return json.loads(run(f"compare rows.csv --format json {flags}").out)


def widths(found):
    return {x["metric"]: x["high"] - x["low"] for x in found["metrics"]}


def figures(found):
    parts = [*found["metrics"], *found["classes"], *found.get("changes", ())]
    return [x for part in parts for x in part.values() if isinstance(x, float)]


@pytest.mark.parametrize(
    ("options", "digits"),
    [({}, 15), ({}, 1), ({"noise": 0.1}, 15), ({"signal": 3.5, "share": 0.5, "n": 20_000}, 15)],
)
def test_the_width_is_paired_delongs(run, tmp_path, options, digits):
    rows = two_models(**options).round(digits).clip(0.01, 0.99).round({"y_true": 0})
    found, true = widths(compared(run, tmp_path, rows)), rows["y_true"].to_numpy() == 1
    old, new = rows["old"].to_numpy(), rows["new"].to_numpy()
    assert found["ROC AUC"] == pytest.approx(delong_width(true, old, new), rel=0.03)
    losses = [-np.log(np.where(true, x, 1 - x)) for x in (old, new)]
    assert found["log loss"] == pytest.approx(mean_width(losses[1] - losses[0]), rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", "--by shop", "--by shop --by till"])
def test_the_order_of_the_rows_makes_no_difference(run, tmp_path, flags):
    rows = two_models().assign(till=np.arange(N) % 3)
    gates = "--fail-if-worse roc-auc=0.5 --fail-if-worse brier-score=0.5"
    gates += " --fail-if-worse average-precision=0.5 --fail-if-worse recall:1=0.5"
    first, *others = (
        figures(compared(run, tmp_path, x, f"--score old --against new {gates} {flags}"))
        for x in (rows, rows.sample(frac=1, random_state=0), rows.sort_values("new"))
    )
    assert all(other == pytest.approx(first, rel=1e-6) for other in others)


def test_a_group_has_its_own_delong_interval(run, tmp_path):
    rows = two_models()
    rows.loc[rows["shop"] == 1, ["old", "new"]] **= 3
    flags = "--score old --against new --by shop --fail-if-worse roc-auc=0.5"
    change = next(
        x for x in compared(run, tmp_path, rows, flags)["changes"] if x["where"] == "shop is 1"
    )
    true, old, new = rows.loc[rows["shop"] == 1, ["y_true", "old", "new"]].to_numpy().T
    expected = delong_width(true == 1, old, new) * stats.norm.ppf(1 - 0.025 / 2) / 1.96
    assert change["change_high"] - change["change_low"] == pytest.approx(expected, rel=0.03)


def test_logits_counts_and_equal_weights_give_the_same(run, tmp_path):
    rows = two_models().round(1).clip(0.05, 0.95).round({"y_true": 0}).drop(columns="shop")
    plain = widths(compared(run, tmp_path, rows))
    logits = rows.assign(old=special.logit(rows["old"]), new=special.logit(rows["new"]))
    for table, flag in ((logits, "--logits"), (rows.value_counts().reset_index(), "--count count")):
        found = widths(compared(run, tmp_path, table, f"--score old --against new {flag}"))
        assert found == pytest.approx(plain, rel=1e-4)
    found = widths(
        compared(run, tmp_path, rows.assign(w=7), "--score old --against new --weight w")
    )
    assert all(found[x] == pytest.approx(plain[x], rel=1e-4) for x in ("ROC AUC", "log loss"))


@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_column_for_each_class(run, tmp_path, n_classes):
    random, names = np.random.default_rng(0), np.array([*"dcba"][:n_classes])
    true = random.integers(0, n_classes, N)
    logits = 1.5 * np.eye(n_classes)[true] + random.normal(size=(N, n_classes))
    old, new = (special.softmax(logits + x * random.normal(size=logits.shape), 1) for x in (0, 0.5))
    columns = [[f"{model}_{name}" for name in names] for model in ("old", "new")]
    rows = pd.DataFrame(np.c_[old, new], columns=columns[0] + columns[1]).assign(y_true=names[true])
    flags = "--score {} --against {} --labels {}".format(*map(",".join, (*columns, sorted(names))))
    found = compared(run, tmp_path, rows, flags)
    parts = np.zeros(N)
    for k in range(n_classes):
        gaps = placements(true == k, new[:, k]) - placements(true == k, old[:, k])
        parts += (gaps - gaps.mean()) / np.where(true == k, (true == k).sum(), (true != k).sum())
    expected = 2 * 1.96 * np.linalg.norm(parts) / n_classes
    assert widths(found)["ROC AUC"] == pytest.approx(expected, rel=0.03)
    assert found["mcnemar"]["only_a"] == np.sum((old.argmax(1) == true) & (new.argmax(1) != true))
    assert figures(compared(run, tmp_path, rows[::-1], flags)) == pytest.approx(figures(found))
