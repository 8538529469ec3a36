"""--cost, in every command that takes it."""

import json

import numpy as np
import pandas as pd
import pytest

import streammetrics as sm
from streammetrics.metrics import costs, registry
from streammetrics.watch.outputs.figures import LiveFigures
from streammetrics.watch.outputs.series import WatchCollector

PRICES = "--cost fraud:ok=100 --cost ok:fraud=5"


def naive(true, pred):
    prices = {("fraud", "ok"): 100, ("ok", "fraud"): 5}
    return np.array([prices.get(pair, 0) for pair in zip(true, pred, strict=True)])


@pytest.fixture
def rows(tmp_path):
    random, n = np.random.default_rng(0), 2000
    is_fraud = random.random(n) < 0.1
    p = (1 / (1 + np.exp(2 - 4 * is_fraud - 1.5 * random.normal(size=n)))).round(3)
    rows = pd.DataFrame({"id": range(n), "y_true": np.where(is_fraud, "fraud", "ok"), "p": p})
    rows["y_pred"], rows["new"] = (np.where(p > cut, "fraud", "ok") for cut in (0.5, 0.9))
    rows["region"], rows["w"] = random.choice(["EU", "US"], n), random.random(n)
    rows["at"], rows["q"] = 1_700_000_000 + 100 * np.arange(n), p**6
    rows.to_csv(tmp_path / "a.csv", index=False)
    rows.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    return rows.assign(cost=naive(rows.y_true, rows.y_pred), new_cost=naive(rows.y_true, rows.new))


def report(run, line):
    return json.loads(run(f"{line} --format json").out)


def cost_of(run, tmp_path, pairs, flags):
    pd.DataFrame(pairs, columns=["y_true", "y_pred"]).to_csv(tmp_path / "b.csv", index=False)
    return report(run, f"report b.csv {flags}")["cost"] * len(pairs)


def test_the_report_has_the_mean_cost_of_all_rows_and_of_each_part(run, rows):
    found = report(run, f"report a.csv {PRICES} --by region --confidence 0.95 --save a.state")
    assert found["cost"] == pytest.approx(rows.cost.mean())
    width = found["cost_high"] - found["cost_low"]
    assert width == pytest.approx(2 * 1.96 * rows.cost.sem(), rel=0.2)
    parts = found.get("groups") or found["slices"]
    assert [x["cost"] for x in parts] == pytest.approx([*rows.groupby("region").cost.mean()])
    assert report(run, f"merge a.state {PRICES}")["cost"] == found["cost"]
    assert "cost" not in report(run, "merge a.state")  # the prices end with the command
    days = report(run, f"report a.csv {PRICES} --time at --every 1d")["timeline"]
    assert [x["cost"] for x in days] == pytest.approx(
        [*rows.cost.groupby(rows["at"] // 86400).mean()]
    )
    weighted = report(run, f"report a.csv {PRICES} --weight w --confidence 0.9")
    assert weighted["cost"] == pytest.approx(np.average(rows.cost, weights=rows.w))


@pytest.mark.parametrize("form", ["text", "markdown", "html", "csv"])
def test_every_format_shows_it(run, rows, form):
    out = run(f"report a.csv --score p --pos-label fraud {PRICES} --by region --format {form}").out
    assert "cheapest" in out
    assert f"{rows.cost.mean():.2f}"[:3] in out


@pytest.mark.slow
@pytest.mark.parametrize("extra", ["", "--weight w"])
def test_the_cheapest_threshold_is_that_of_a_search_over_all(run, rows, extra):
    def cost_at(threshold):
        paid = naive(rows.y_true, np.where(rows.p >= threshold, "fraud", "ok"))
        return np.average(paid, weights=rows.w if extra else None)

    found = report(run, f"report a.csv --score p --pos-label fraud {PRICES} {extra}")
    assert found["cheapest_cost"] == pytest.approx(min(map(cost_at, rows.p.unique())))
    assert found["cheapest_cost"] == pytest.approx(cost_at(found["cheapest_threshold"]))


def test_with_binned_scores_the_cheapest_threshold_costs_what_is_said(run, rows, tmp_path):
    sm.ScoreAccumulator(pos_label="fraud", max_bins=64).update(rows.y_true, rows.p).save("s.state")
    found = report(run, f"merge s.state {PRICES}")
    paid = naive(rows.y_true, np.where(rows.p >= found["cheapest_threshold"], "fraud", "ok"))
    assert found["cheapest_cost"] == pytest.approx(paid.mean())


def test_it_may_be_cheapest_to_flag_nothing(run, rows):
    out = run("report a.csv --score p --pos-label fraud --cost fraud:ok=0").out
    assert "No threshold is cheaper" in out


def test_unlisted_mistakes_cost_one_and_the_more_exact_price_wins(run, tmp_path):
    pairs = [("a", "b"), ("a", "c"), ("b", "c"), ("b", "a"), ("a", "a")]
    for flags, total in {
        "--cost a:b=100": 103,
        "--cost a:b=100 --cost *:*=0": 100,
        "--cost a:b=100 --cost a:*=20 --cost *:c=7": 128,
        "--cost a:a=0.5": 4.5,
    }.items():
        assert cost_of(run, tmp_path, pairs, flags) == pytest.approx(total)


def test_no_answer_costs_as_much_as_the_worst_one_unless_it_has_a_price(run, tmp_path):
    pairs = [("fraud", None), ("ok", None), ("ok", "ok")]
    for flags, total in {"": 105, "--cost fraud:=30": 35, "--cost *:=2 --cost ok:*=9": 4}.items():
        found = cost_of(run, tmp_path, pairs, f"--missing wrong {PRICES} {flags}")
        assert found == pytest.approx(total)


def test_labels_may_be_numbers_or_hold_colons(run, tmp_path):
    assert cost_of(run, tmp_path, [(1, 0), (0, 1)], "--cost 1:0=7") == 8
    assert cost_of(run, tmp_path, [("a:b", "c=d"), ("a:b", "a:b")], "--cost a:b:c=d=7") == 7
    pairs = [("a:b", "c"), ("a", "b:c"), ("c", "c")]
    assert cost_of(run, tmp_path, pairs, r"--cost 'a\:b:c=7'") == 8
    assert "read in two ways" in run("report b.csv --cost a:b:c=7", 2).err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--cost fruad:ok=100 --fail-over cost=5", "none of ['fraud', 'ok']"),
        ("--cost fraud:okk=100", "none of ['fraud', 'ok']"),
        ("--cost fraud=100", "is no cost"),
        ("--cost fraud:ok=-1", "is no cost"),
        ("--cost fraud:ok=nan", "is no cost"),
        ("--cost fraud:ok=1 --cost fraud:ok=2", "are of one pair"),
        ("--cost *:*=0", "Every --cost is 0"),
        ("--fail-over cost=5", "--cost TRUE:PRED=X"),
        (f"{PRICES} --fail-under cost=5", "Use --fail-over"),
        (f"{PRICES} --fail-over cost=5000", "mean per row"),
        (f"{PRICES} --task multilabel", "one true and one predicted label"),
    ],
)
def test_bad_costs_are_refused(run, rows, flags, message):
    printed = run(f"report a.csv {flags}", 2)
    assert message in printed.err
    assert not printed.out
    assert "cost" not in registry.METRICS


def test_gates_bound_the_cost_and_explain_a_rise(run, rows, tmp_path):
    run(f"report a.csv {PRICES} --fail-over cost={rows.cost.mean() + 0.01} --save old.state")
    run(f"report a.csv {PRICES} --fail-over cost={rows.cost.mean() - 0.01}", 1)
    (tmp_path / "c.toml").write_text('cost = ["fraud:ok=100"]\nfail-over = ["cost=50"]')
    run("report a.csv --config c.toml")
    line = f"report a.csv --pred new {PRICES} --baseline old.state --fail-if-worse cost=0.5"
    printed = run(line, 1)
    assert f"cost rose by {(rows.new_cost - rows.cost).mean():.4f}" in printed.err
    assert "more often taken for “ok”" in printed.out


@pytest.mark.parametrize(
    "models", ["--pred y_pred --against new", "--score p --against q --pos-label fraud"]
)
def test_compare_calls_a_higher_cost_worse(run, rows, models):
    found = report(run, f"compare a.csv {models} {PRICES}")
    new = rows.new if "new" in models else np.where(rows.q > 0.5, "fraud", "ok")
    gaps, cost = naive(rows.y_true, new) - rows.cost, found["metrics"][0]
    assert (cost["metric"], cost["difference"]) == ("cost", pytest.approx(gaps.mean()))
    assert cost["high"] - cost["low"] == pytest.approx(2 * 1.96 * gaps.sem(), rel=0.2)
    assert found["explanation"]["metric"] == "cost"
    run(f"compare a.csv {models} {PRICES} --by region --fail-if-worse cost=0.1", 1)
    run(f"compare a.csv {models} --cost fruad:ok=3", 2)


def test_compare_ranks_files_with_their_cost(run, rows):
    rows.assign(y_pred=rows.new).to_csv("b.csv", index=False)
    found = report(run, f"compare a.csv b.csv --id id {PRICES}")
    assert '"cost"' in json.dumps(found)
    assert "On cost, new is worse" in run(f"compare a.csv --pred y_pred --against new {PRICES}").out


def test_watch_shows_and_bounds_the_cost(run, rows):
    line = "watch a.jsonl --no-follow --time at --window 30d --by region"
    last = json.loads(run(f"{line} {PRICES} --fail-over cost=50").out.splitlines()[-1])
    assert last["window"]["cost"] == pytest.approx(rows.cost.mean())
    assert "must be at most 0.5" in run(f"{line} {PRICES} --fail-over cost=0.5", 1).err
    printed = run(f"{line} --cost fruad:ok=100 --fail-over cost=50", 1)
    assert "cost is unknown" in printed.err
    assert json.loads(printed.out.splitlines()[-1])["window"]["cost"] is None
    run(f"{line} --cost fruad:ok=100 --labels fraud,ok", 2)


def test_prometheus_gets_the_cost(run, rows, monkeypatch):
    series, as_tree = {}, LiveFigures.as_tree

    def scrape(figures):
        series.update((x.name, x.samples) for x in WatchCollector(figures).collect())
        return as_tree(figures)

    monkeypatch.setattr(LiveFigures, "as_tree", scrape)
    run(f"watch a.jsonl --no-follow --time at --window 30d {PRICES}")
    assert series["streammetrics_window_cost"][0].value == pytest.approx(rows.cost.mean())


def test_a_challenger_is_judged_by_its_cost(run, rows):
    line = "watch a.jsonl --no-follow --time at --id id --against new"
    for prices, verdict in ((PRICES, "worse"), ("--cost fruad:ok=100", "unknown")):
        cost = json.loads(run(f"{line} {prices}").out.splitlines()[-1])["challenger"][-1]
        assert (cost["metric"], cost["verdict"].split(",")[0]) == ("cost", verdict)


def test_an_alarm_on_the_cost_learns_again_when_prices_change(run, tmp_path):
    random = np.random.default_rng(0)

    def incidents(days, missed, prices):
        with (tmp_path / "days.jsonl").open("a") as log:
            for day in days:
                counts = random.multinomial(5000, [0.1 - missed, missed, 0.05, 0.85]).tolist()
                for cell, n in enumerate(counts):
                    true, pred = (["fraud", "ok"][x] for x in divmod(cell, 2))
                    event = {"y_true": true, "y_pred": pred, "n": n, "at": 86400 * (19_000 + day)}
                    print(json.dumps(event), file=log)
        line = "watch days.jsonl --no-follow --time at --count n --history h --every 1d"
        lines = map(json.loads, run(f"{line} --metric cost {prices}").out.splitlines())
        return [x for x in lines if x["type"] == "incident"]

    dearer = PRICES.replace("100", "300")
    assert not incidents(range(62), 0.02, PRICES)
    assert not incidents(range(62, 68), 0.02, dearer)
    (found,) = incidents(range(68, 73), 0.05, dearer)
    assert (found["metric"], found["expected"]) == ("cost", pytest.approx(6.25, rel=0.1))


@pytest.mark.slow
@pytest.mark.parametrize("n_rows", [300, 1000])
def test_the_interval_holds_when_a_few_dear_mistakes_make_the_cost(n_rows):
    shares, random, n_held = np.array([0.05, 0.005, 0.03, 0.915]), np.random.default_rng(0), 0
    true, pred = ["fraud", "fraud", "ok", "ok"], ["fraud", "ok", "fraud", "ok"]
    with costs.defined(["fraud:ok=100", "ok:fraud=5"]):
        for counts in random.multinomial(n_rows, shares, 300):
            _, low, high = sm.Accumulator().update(true, pred, count=counts).interval("cost")
            n_held += low <= shares @ naive(true, pred) <= high
    assert n_held / 300 >= 0.93
