"""`compare` with a file for each model, against pandas, scikit-learn and McNemar's test."""

import csv
import json
import re
import sqlite3
import sys
from math import comb
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score

N = 600
ALL = "a.csv b.csv c.csv --id id"


@pytest.fixture(autouse=True)
def duckdb(needs):
    return needs(module="duckdb")


@pytest.fixture
def models(run):
    """Three models, right in about 70%, 85% and 60% of the rows. Each file has its own order."""
    random = np.random.default_rng(0)
    true = random.integers(3, size=N)
    rows = pd.DataFrame({"id": range(N), "y_true": true, "user": np.arange(N) // 6})
    rows = rows.assign(region=random.choice(["EU", "US"], N), w=random.uniform(0.5, 2, N))
    frames = {}
    for seed, (name, rate) in enumerate({"a": 0.7, "b": 0.85, "c": 0.6}.items()):
        pred = np.where(random.random(N) < rate, true, (true + random.integers(1, 3, N)) % 3)
        frames[name] = rows.assign(y_pred=pred).sample(frac=1, random_state=seed)
    save(**frames)
    return frames


def save(**frames):
    for name, frame in frames.items():
        frame.to_csv(f"{name}.csv", index=False)


def result(run, line, code=0):
    return json.loads(run(f"compare {line} --format json", code).out)


def standings(found, metric="accuracy"):
    return {row["model"]: row for row in found["ranking"] if row["metric"] == metric}


def without_hard_rows(frame, n):
    return frame.drop(frame.index[frame.y_true != frame.y_pred][:n])


def figures(comparison):
    """All numbers of a comparison, without the names of its models."""
    tables = comparison["metrics"], comparison["classes"], comparison.get("changes", [])
    rows = [row for table in tables for row in sorted(table, key=lambda x: str(x.get("where")))]
    return [x for row in rows for x in row.values() if not isinstance(x, str)]


def test_models_are_ranked_with_the_figures_of_a_pandas_merge(run, models):
    found = result(run, ALL)
    ranked = standings(found)
    assert [(x["rank"], name, x["verdict"]) for name, x in ranked.items()] == [
        (1, "b.csv", "better"),
        (2, "a.csv", "baseline"),
        (3, "c.csv", "worse"),
    ]
    p_values = []
    for name, comparison in zip("bc", found["comparisons"], strict=True):
        both = models["a"].merge(models[name], on=["id", "y_true"])
        old, new = (both[x] == both.y_true for x in ("y_pred_x", "y_pred_y"))
        assert ranked[f"{name}.csv"]["difference"] == pytest.approx(new.mean() - old.mean())
        f1 = f1_score(both.y_true, both.y_pred_y, average="macro")
        assert standings(found, "macro F1")[f"{name}.csv"]["value"] == pytest.approx(f1)
        only = int((old & ~new).sum()), int((new & ~old).sum())
        assert (comparison["mcnemar"]["only_a"], comparison["mcnemar"]["only_b"]) == only
        p_values.append(
            min(1, 2 * sum(comb(sum(only), k) for k in range(min(only) + 1)) / 2 ** sum(only))
        )
    assert p_values[0] < p_values[1]  # so Holm's method doubles the first, and keeps the second
    reported = [x["mcnemar"]["p"] for x in found["comparisons"]]
    assert reported == pytest.approx([2 * p_values[0], p_values[1]], rel=1e-6, abs=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--by region --bins w=1",
        "--weight w",
        "--cluster user",
        "--cluster id",
        "--where region=EU",
        "--count user",
        "--relabel 2=1",
    ],
)
def test_files_give_what_columns_of_one_table_give(run, models, flags):
    by_id = {name: frame.set_index("id").sort_index() for name, frame in models.items()}
    wide = by_id["a"].assign(b=by_id["b"].y_pred, c=by_id["c"].y_pred).reset_index()
    wide.to_parquet("wide.parquet")
    for name, frame in models.items():
        frame.to_parquet(f"{name}.parquet")
    expected = result(run, f"wide.parquet --pred y_pred --against b --against c {flags}")
    found = result(run, f"{ALL.replace('csv', 'parquet')} {flags}")["comparisons"]
    for ours, theirs in zip(found, expected, strict=True):
        assert ours["n_samples"] == theirs["n_samples"]
        assert figures(ours) == pytest.approx(figures(theirs))


def test_weighted_intervals_do_not_depend_on_the_order_of_rows(run, models):
    first = result(run, f"{ALL} --weight w")
    b = models["b"]
    expected = accuracy_score(b.y_true, b.y_pred, sample_weight=b.w)
    assert standings(first)["b.csv"]["value"] == pytest.approx(expected)
    save(**{name: frame[::-1] for name, frame in models.items()})
    assert result(run, f"{ALL} --weight w") == first


@pytest.mark.slow
def test_the_published_accuracies_on_mmlu_pro(run, published):
    files = [published / f"mmlu_pro_llama2_{size}.jsonl.gz" for size in ("7b", "13b")]
    line = f"{files[0]} {files[1]} --id question_id --true answer --pred pred --missing wrong"
    best, baseline = standings(result(run, f"{line} --by category")).values()
    assert (baseline["value"], best["value"]) == pytest.approx((0.183428, 0.235206), abs=5e-7)
    assert (best["model"], best["verdict"], best["n_samples"]) == (str(files[1]), "better", 12032)


def test_ids_and_labels_match_across_writers_and_formats(run, models):
    expected = result(run, f"{ALL} --by region --weight w")
    a, b, c = models.values()
    a.astype({"id": float, "y_true": float, "y_pred": float}).to_csv("a.txt", index=False)
    Path("b").mkdir()
    for n, part in enumerate([b[:100], b[100:]]):
        part.astype({"w": "float32"}).to_parquet(f"b/{n}.parquet")
    c.astype({"id": str, "y_true": str}).to_json("c.jsonl.gz", orient="records", lines=True)
    found = result(run, "a.txt b c.jsonl.gz --id id --by region --weight w")
    for key in ("value", "difference", "rank"):
        values = [[row[key] for row in x["ranking"]] for x in (found, expected)]
        assert values[0] == pytest.approx(values[1])


@pytest.mark.slow
def test_the_truth_may_be_apart_or_in_the_baseline_alone(run, models):
    expected = result(run, f"{ALL} --by region --where region=EU")
    models["a"].rename(columns={"id": "key"}).drop(columns="y_pred").to_parquet("gold.parquet")
    save(**{name: models[name][["id", "y_pred"]] for name in "bc"})
    assert result(run, f"{ALL} --by region --where region=EU") == expected
    save(a=models["a"][["id", "y_pred"]])
    assert "No file has the column 'y_true'" in run(f"compare {ALL}", 2).err
    apart = f"{ALL} --truth gold.parquet --by region --where region=EU"
    assert result(run, f"{apart} --truth-id key") == expected
    assert "--truth-id" in run(f"compare {apart}", 2).err


def test_each_database_is_a_model(run, models, needs):
    needs(module="ibis")
    for name, frame in models.items():
        connection = sqlite3.connect(f"{name}.sqlite")
        frame.to_sql("answers", connection, index=False)
        connection.close()
    found = result(run, "a.sqlite b.sqlite --table answers --id id")["comparisons"][0]
    assert figures(found) == figures(result(run, "a.csv b.csv --id id")["comparisons"][0])


def test_files_with_like_names_stay_apart(run, models):
    names = ["run-1/preds.csv", "run_1/preds.csv", "RUN-1/preds.csv"]
    for name, frame in zip(names, models.values(), strict=True):
        Path(name).parent.mkdir()
        frame.to_csv(name, index=False)
    ranked = standings(result(run, f"{' '.join(names)} --id id"))
    for name, frame in zip(names, models.values(), strict=True):
        assert ranked[name]["value"] == pytest.approx(accuracy_score(frame.y_true, frame.y_pred))


def test_extract_and_relabel_apply_to_every_file(run, models):
    expected = result(run, ALL)["ranking"]
    words = {0: "zero", 1: "1", 2: "2"}
    save(**{x: y.assign(y_pred="It is " + y.y_pred.map(words)) for x, y in models.items()})
    assert (
        result(run, rf"{ALL} --extract 'is (\w+)' --relabel y_pred:zero=0")["ranking"] == expected
    )


@pytest.mark.parametrize("flags", ["--score p1", "--score p1,p0"])
def test_scores_are_ranked_by_roc_auc(run, flags):
    random = np.random.default_rng(1)
    true, wide = random.integers(2, size=N), {}
    for name, skill in (("a", 1), ("b", 2)):
        p = wide[f"{name}1"] = 1 / (1 + np.exp(-skill * (true - 0.5) - random.normal(size=N)))
        wide[f"{name}0"] = 1 - p
        frame = pd.DataFrame({"id": range(N), "y_true": true, "p1": p, "p0": 1 - p})
        save(**{name: frame.sample(frac=1, random_state=skill)})
    save(wide=pd.DataFrame(wide).assign(y_true=true), gold=frame[frame.id < 400])
    found = result(run, f"a.csv b.csv --id id {flags}")
    best = found["ranking"][0]
    assert (best["model"], best["metric"], best["verdict"]) == ("b.csv", "ROC AUC", "better")
    assert best["value"] == pytest.approx(roc_auc_score(true, wide["b1"]), abs=1e-4)
    assert standings(found, "log loss")["b.csv"]["verdict"] == "better"
    against = flags.replace("--score", "--against").replace("p", "b")
    expected = result(run, f"wide.csv {flags.replace('p', 'a')} {against}")
    assert figures(found["comparisons"][0]) == pytest.approx(figures(expected))
    partly = result(run, f"a.csv b.csv --id id {flags} --truth gold.csv --skip-missing")
    auc = roc_auc_score(true[:400], wide["b1"][:400])
    assert partly["ranking"][0]["value"] == pytest.approx(auc, abs=1e-4)
    save(b=frame[5:])
    refusal = run(f"compare a.csv b.csv --id id {flags} --skip-missing", 2).err
    assert "IDs that b.csv lacks: 5" in refusal
    assert "only if all models have the same rows" in refusal


def test_sets_of_labels_and_entities(run):
    true = [["x", "y"], ["y"], [], ["x"]] * 10
    rows = pd.DataFrame({"id": range(40), "y_true": true})
    rows.assign(y_pred=[["y"]] * 40).to_parquet("a.parquet")
    save(b=rows.assign(y_pred=true, y_true=[x[::-1] for x in true])[::-1])
    ranked = standings(result(run, "a.parquet b.csv --id id --task multilabel"))
    assert {name: x["value"] for name, x in ranked.items()} == {"b.csv": 1, "a.parquet": 0.25}
    rows["y_true"] = [["B-X", "O", "B-Y"]] * 40
    for name, tags in (("a", ["B-X", "O", "O"]), ("b", ["B-X", "O", "B-Y"])):
        rows.assign(y_pred=[tags] * 40).to_json(f"{name}.jsonl", orient="records", lines=True)
    found = result(run, "a.jsonl b.jsonl --id id --task spans")
    assert found["ranked_by"] == "micro F1"
    assert [x["value"] for x in found["ranking"][:2]] == pytest.approx([1, 2 / 3])


def test_dropping_hard_rows_earns_a_model_nothing(run, models):
    save(c=(kept := without_hard_rows(models["c"], 200)))
    assert accuracy_score(kept.y_true, kept.y_pred) > 0.85  # which would be the first place
    refusal, absent = run(f"compare {ALL}", 2).err, {*range(N)} - {*kept.id}
    assert f"IDs that c.csv lacks: 200, such as '{min(map(str, absent))}', " in refusal
    assert "--missing wrong" in refusal
    wrong = result(run, f"{ALL} --missing wrong")
    c = standings(wrong)["c.csv"]
    assert (c["rank"], c["n_absent"], c["verdict"]) == (3, 200, "worse")
    assert c["value"] == pytest.approx(accuracy_score(models["c"].y_true, models["c"].y_pred))
    assert standings(wrong, "macro F1")["c.csv"]["verdict"] == "rows are missing"
    skipped = standings(result(run, f"{ALL} --skip-missing"))
    assert [(name, x["rank"], x["verdict"], x["n_samples"]) for name, x in skipped.items()] == [
        ("b.csv", 1, "better", N),
        ("a.csv", 2, "baseline", N),
        ("c.csv", None, "rows are missing", N - 200),
    ]


def test_blank_answers_earn_no_rank_either(run, models):
    c = models["c"]
    save(c=c.assign(y_pred=c.y_pred.where(c.y_pred == c.y_true)))
    assert "'y_pred of c.csv' has a missing" in run(f"compare {ALL}", 2).err
    found = result(run, f"{ALL} --skip-missing")
    assert [x["rank"] for x in standings(found).values()] == [1, 2, None]
    assert found["caveats"][0].startswith("Not ranked: c.csv.")


@pytest.mark.parametrize(
    "flags", ["--skip-missing", "--missing wrong", "--skip-missing --weight w"]
)
def test_a_model_that_lacks_rows_does_not_change_the_other_comparisons(run, models, flags):
    alone = result(run, f"a.csv b.csv --id id {flags} --confidence 0.975")["comparisons"][0]
    save(c=without_hard_rows(models["c"], 50))
    beside = result(run, f"{ALL} {flags}")["comparisons"][0]
    assert (beside["n_samples"], beside["n_skipped"]) == (N, 0)
    for ours, theirs in zip(beside["metrics"], alone["metrics"], strict=True):
        assert ours == pytest.approx(theirs)  # at half the risk, since there are two new models


def test_a_gate_fails_if_absent_rows_could_have_helped(run, models):
    gate = "a.csv b.csv --id id --fail-if-worse accuracy=0.01"
    assert result(run, gate)["gate"] == {"passed": True}
    save(b=without_hard_rows(models["b"], 1))
    run(f"compare {gate} --missing wrong")  # the accuracy cannot have gained
    for flags in ("--skip-missing", "--missing wrong --fail-under macro-precision=0.5"):
        assert (
            "Failed: With b.csv: IDs that b.csv lacks: 1" in run(f"compare {gate} {flags}", 1).err
        )
        run(f"compare {gate} {flags} --fail-under coverage=0.99")


def test_a_baseline_that_lacks_rows_does_not_let_a_worse_model_pass(run, models):
    models["a"][:300].to_parquet("half.parquet")
    gate = "half.parquet c.csv --id id --fail-if-worse accuracy=0.01 --by region"
    found = result(run, f"{gate} --missing wrong --fail-under coverage=0.1", 1)
    c = standings(found)["c.csv"]
    assert c["value"] == pytest.approx(accuracy_score(models["c"].y_true, models["c"].y_pred))
    assert (c["difference"] > 0.2, c["verdict"], c["passed"]) == (True, "rows are missing", False)
    assert "could hide a drop" in found["comparisons"][0]["gate"]["failures"][0]
    by_region = {x["where"]: x["n_samples"] for x in found["comparisons"][0]["changes"]}
    assert by_region["region is EU"] == (models["c"].region == "EU").sum()
    skipped = standings(result(run, f"{gate} --skip-missing", 1))
    assert [(x["rank"], x["n_samples"]) for x in skipped.values()] == [(None, 300)] * 2


def test_rows_that_only_the_truth_has_are_misses_of_all(run, models):
    save(gold=models["a"], **{name: frame[frame.id < 300] for name, frame in models.items()})
    b = models["b"][models["b"].id < 300]
    found = standings(result(run, f"{ALL} --truth gold.csv --missing wrong"))["b.csv"]
    assert found["value"] == pytest.approx((b.y_true == b.y_pred).sum() / N)
    assert (found["n_absent"], found["verdict"]) == (300, "better")


def test_where_picks_one_of_the_rows_of_an_id(run, models):
    expected = result(run, ALL)
    save(b=pd.concat([models["b"].assign(seed=1), models["c"].assign(seed=2)]))
    assert f"IDs that are repeated in b.csv: {N}" in run(f"compare {ALL}", 2).err
    assert result(run, f"{ALL} --where seed=1") == expected


CHANGES = {
    "disagree about the column 'y_true': ID '5'": lambda x: x.assign(y_true=x.y_true + (x.id == 5)),
    "disagree about the column 'y_true': ID '7'": lambda x: x.assign(y_true=x.y_true[x.id != 7]),
    "disagree about the column 'w'": lambda x: x.assign(w=x.w * 1.001),
    "Rows of b.csv with no ID: 2": lambda x: x.assign(id=x.id[x.id > 1]),
    "Two files share no ID: a.csv has IDs such as '0'": lambda x: x.assign(id="q" + x.id.map(str)),
    "b.csv has no rows": lambda x: x[:0],
    "IDs that are repeated in b.csv: 1": lambda x: x.assign(id=x.id.replace(3, 4)),
    "b.csv: There is no column 'y_pred'": lambda x: x.drop(columns="y_pred"),
    "b.csv: There is no column 'id'": lambda x: x.drop(columns="id"),
}


@pytest.mark.parametrize("message", CHANGES)
def test_a_file_that_cannot_be_paired_is_refused(run, models, message):
    save(b=CHANGES[message](models["b"]))
    assert message in run(f"compare {ALL} --missing wrong --weight w", 2).err


def test_truth_settles_a_disagreement(run, models):
    expected = result(run, ALL)
    save(b=models["b"].assign(y_true=models["b"].y_pred))
    assert "--truth" in run(f"compare {ALL}", 2).err
    assert result(run, f"{ALL} --truth a.csv") == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a.csv b.csv", "Name the column of IDs with --id"),
        ("a.csv --id id", "name the new one with --against"),
        ("a.csv b.csv a.csv --id id", "a.csv is given twice"),
        ("a.csv ./a.csv --id id", "a.csv and ./a.csv are the same file"),
        ("a.csv b.csv --id id --pred y_true", "compared with itself"),
        ("a.csv b.csv --id id --save pair.state", "report --id --save"),
        ("a.csv b.csv --id id --task audit", "--task audit is for `report`"),
        ("a.csv --against user --format csv", "With --against, use json"),
        ("a.csv b.csv --id id --by nowhere", "There is no column 'nowhere'"),
    ],
)
def test_wrong_calls_name_the_way_out(run, models, line, message):
    assert message in run(f"compare {line}", 2).err


def test_without_duckdb_the_extra_is_named(run, models, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    assert "pip install '.[join]'" in run(f"compare {ALL}", 2).err


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_each_format_has_the_ranking_and_the_verdict(run, models, form):
    Path("c.csv").rename("<i>.csv")
    line = f"compare a.csv b.csv <i>.csv --id id --fail-if-worse accuracy=0.01 --format {form}"
    printed = run(line, 1).out
    name = {"text": "<i>", "markdown": r"\<i\>", "html": "&lt;i&gt;"}[form]
    assert f"The gate failed for {name}.csv." in printed
    assert "Models ranked by accuracy" in printed
    assert f"{accuracy_score(models['b'].y_true, models['b'].y_pred):.4f}" in printed


def test_csv_is_the_ranking_with_inert_names(run, models):
    Path("c.csv").rename("=c.csv")
    line = "a.csv b.csv =c.csv --id id --fail-if-worse accuracy=0.01"
    rows = list(csv.DictReader(run(f"compare {line} --format csv", 1).out.splitlines()))
    assert [(x["rank"], x["model"], x["passed"]) for x in rows[:3]] == [
        ("1", "b.csv", "True"),
        ("2", "a.csv", ""),
        ("3", "'=c.csv", "False"),
    ]
    assert [float(x["value"]) for x in rows] == [
        x["value"] for x in result(run, line, 1)["ranking"]
    ]


def test_many_files_are_joined_in_stages(run, models):
    b = models["b"]
    save(**{f"m{n}": b[b.id % 7 != n] for n in range(5)})
    line = f"a.csv {' '.join(f'm{n}.csv' for n in range(5))} --id id --missing wrong"
    ranked = standings(result(run, line))
    for n in range(5):
        is_right = (b.y_true == b.y_pred) & (b.id % 7 != n)
        assert ranked[f"m{n}.csv"]["value"] == pytest.approx(is_right.mean())
    save(m1=b.assign(id=1), m2=b.assign(id=1))
    assert "IDs that are repeated in m1.csv: 1" in run(f"compare {line}", 2).err


def test_each_model_that_fails_links_to_an_explanation_of_its_own(run, models):
    page = run(
        "compare b.csv a.csv c.csv --id id --fail-if-worse accuracy=0.01 --format html", 1
    ).out
    ids = re.findall(r' id="(.*?)"', page)
    assert len(ids) == len({*ids})
    marks = re.findall(r'(href="#|id=")(why.*?)"', page)
    assert marks == [(mark, x) for x in ("why", "why-2") for mark in ('href="#', 'id="')]


def test_only_programs_get_the_folder_that_all_models_share(run, models, tmp_path):
    files = f"{tmp_path}/a.csv {tmp_path}/b.csv --id id"
    text = run(f"compare {files} --fail-under accuracy=0.99", 1)
    assert "b.csv (new) against a.csv (old)" in text.out
    assert str(tmp_path) not in text.out + text.err
    for name in ("b.csv", f"{tmp_path}/b.csv"):
        found = standings(result(run, f"{files} --relabel 'y_pred of {name}:2=1'"))
        expected = accuracy_score(models["b"].y_true, models["b"].y_pred.clip(upper=1))
        assert found[f"{tmp_path}/b.csv"]["value"] == pytest.approx(expected)
