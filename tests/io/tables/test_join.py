"""Truth that is joined by ID gives what a merge in pandas does."""

import decimal
import json
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

import streammetrics as sm
from streammetrics import Accumulator, evaluate

RANDOM, N = np.random.default_rng(0), 500
ROWS = pd.DataFrame(
    {
        "id": 2**53 + RANDOM.permutation(N),
        "y_true": RANDOM.integers(0, 2, N),
        "y_pred": RANDOM.integers(0, 2, N),
        "p": RANDOM.random(N).round(3),
        "w": RANDOM.integers(0, 9, N) / 2,
        "shop": RANDOM.choice(["x", "y"], N),
    }
)
PRED, TRUTH = ROWS[["id", "y_pred", "p", "w"]], ROWS[["shop", "y_true", "id"]][::-1]
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


@pytest.fixture
def saved(tmp_path):
    def save(frame, name):
        if (suffix := name.rpartition(".")[2]) not in WRITERS:
            return frame if suffix == "pandas" else pl.from_pandas(frame).lazy()
        WRITERS[suffix](frame, tmp_path / name)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("parquet", "parquet"),
        ("csv", "csv"),
        ("jsonl", "parquet"),
        ("pandas", "csv"),
        ("lazy", "pandas"),
    ],
)
def test_any_two_sources_equal_the_merged_rows(saved, left, right):
    given = {"paths": saved(PRED, f"p[1].{left}"), "truth": saved(TRUTH, f"t.{right}"), "id": "id"}
    assert evaluate(**given, group="shop") == evaluate(ROWS, group="shop")
    options = {"y_pred": "p", "sample_weight": "w", "group": "shop"}
    assert evaluate(**given, **options, into=sm.ScoreAccumulator()) == evaluate(
        ROWS, **options, into=sm.ScoreAccumulator()
    )


def test_folders_and_nested_fields(saved, tmp_path):
    (tmp_path / "parts").mkdir()
    for number, suffix in enumerate(["csv", "parquet", "parquet"]):
        saved(PRED[number::3], f"parts/{number}.{suffix}")
    truth = saved(
        pd.DataFrame({"id": ROWS["id"], "gold": [{"label": y} for y in ROWS["y_true"]]}), "t.jsonl"
    )
    assert evaluate(tmp_path / "parts", "gold.label", truth=truth, id="id") == evaluate(ROWS)
    files = sorted(tmp_path.glob("parts/*.parquet"))
    with pytest.warns(UserWarning, match="with no prediction: 167"):
        assert (
            evaluate(
                files, "gold.label", truth=truth, id="id", into=Accumulator(missing="skip")
            ).n_samples
            == 333
        )


def write(tmp_path, pred, truth):
    (tmp_path / "p.csv").write_text("id,y_pred,model\n" + pred.replace(" ", "\n").replace("_", " "))
    (tmp_path / "t.csv").write_text("id,y_true\n" + truth.replace(" ", "\n"))
    return "report p.csv --truth t.csv --id id --format json"


def test_both_tables_may_call_their_labels_alike(saved, run):
    pred, truth = (x.rename(columns={"y_pred": "y", "y_true": "y"}) for x in (PRED, TRUTH))
    for suffix in (*WRITERS, "pandas", "lazy"):
        given = saved(pred, f"p.{suffix}"), "y", "y"
        assert evaluate(*given, truth=saved(truth, f"t.{suffix}"), id="id") == evaluate(ROWS)
    line = "report p.csv --true y --pred y --id id --format json --truth"
    assert json.loads(run(f"{line} t.csv").out)["accuracy"] == (ROWS.y_true == ROWS.y_pred).mean()
    assert "compared with itself" in run(f"{line} ./p.csv", 2).err
    for flag in ("--by y", "--where y=1 --skip-missing"):
        assert "names both the truth and the prediction" in run(f"{line} t.csv {flag}", 2).err
    with pytest.raises(ValueError, match="compared with itself"):
        evaluate(pred, "y", "y", truth=pred, id="id")


def test_both_tables_may_have_the_same_columns_of_flags():
    true, pred = RANDOM.integers(0, 2, (2, 9, 2))
    truth, answers = (pd.DataFrame(x, columns=[*"ab"]).reset_index() for x in (true, pred))
    into = sm.MultilabelAccumulator(labels=[*"ab"])
    found = evaluate(answers, [*"ab"], [*"ab"], truth=truth[::-1], id="index", into=into.empty())
    assert found == into.update(true, pred)


@pytest.mark.parametrize("left", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("kind", [int, str, lambda n: decimal.Decimal(f"{n}.00")])
def test_whole_numbers_are_the_same_ids_with_a_decimal_point(saved, left, kind):
    ids = ROWS["id"] - 2**53 - 5
    answers, truth = saved(PRED.assign(id=ids * 1.0), f"p.{left}"), ROWS.assign(id=ids.map(kind))
    assert evaluate(answers, truth=truth, id="id") == evaluate(ROWS)


def test_a_float_that_may_have_lost_digits_matches_no_other_id(run, tmp_path):
    line = write(tmp_path, f"1.0,a,m {2**53}.0,a,m 1.10,a,m", f"1,a {2**53},a 1.1,a")
    assert "with no truth: 2" in run(line, 2).err


def test_the_truth_may_have_another_name_for_the_ids(saved, run):
    saved(PRED.rename(columns={"id": "inferenceId"}), "p.jsonl")
    saved(TRUTH.rename(columns={"id": "eventId"}), "t.csv")
    line = "report p.jsonl --truth t.csv --id inferenceId --format json"
    assert "give it as --truth-id" in run(line, 2).err
    assert "--truth-id" not in run(f"{line} --truth-id eventId --true nothing", 2).err
    found = json.loads(run(f"{line} --truth-id eventId").out)
    assert found["accuracy"] == (ROWS.y_true == ROWS.y_pred).mean()


@pytest.mark.parametrize("missing", ["raise", "wrong"])
@pytest.mark.filterwarnings("error")
def test_several_answers_to_an_id_count_as_its_cluster(missing):
    answers = pd.concat([PRED.assign(y_pred=RANDOM.integers(0, 2, N)) for _ in range(3)])
    given = {"id": "id", "truth_id": "key", "into": Accumulator(missing=missing)}
    truth = TRUTH.rename(columns={"id": "key"})
    with pytest.raises(ValueError, match="also give the IDs as cluster="):
        evaluate(answers, truth=truth, **given)
    with pytest.raises(ValueError, match="repeated in the truth: 1,"):
        evaluate(answers, truth=pd.concat([truth, truth[:1]]), cluster="id", **given)
    expected = evaluate(answers.merge(TRUTH), cluster="id", into=given["into"].empty())
    assert evaluate(answers, truth=truth, cluster="id", **given) == expected
    assert expected.n_samples == 3 * N


@pytest.mark.parametrize("policy", ["--skip-missing", "--missing wrong"])
def test_shards_cannot_each_count_the_truths_of_the_others(saved, run, tmp_path, policy):
    rows = PRED.assign(shard=np.arange(N) % 2)
    for name, frame in {"t": TRUTH, "p": rows, "p0": rows[::2], "p1": rows[1::2]}.items():
        saved(frame, f"{name}.csv")
    for shard in ("p{}.csv", "p.csv --where shard={}"):
        for n in (0, 1):
            run(f"report {shard.format(n)} --truth t.csv --id id {policy} --save {n}.state")
        assert "the rows of t.csv" in run("merge 0.state 1.state", 2).err
    for n in (0, 1):
        saved(ROWS[n::2], f"t{n}.csv")
        run(f"report p{n}.csv --truth t{n}.csv --id id {policy} --save {n}.state")
    for line in ("merge 0.state 1.state", f"report p0.csv p1.csv --truth t.csv --id id {policy}"):
        run(f"{line} --save all.state")
        total = sm.load(tmp_path / "all.state")
        assert (total.n_samples, total.n_skipped) == (N, 0)


def test_ids_are_text_as_it_is_written(run, tmp_path):
    line = write(tmp_path, "007,a,m _7_,b,m 7.0,c,m NA,d,m", "7,b 007,a NA,d 7.0,c")
    assert json.loads(run(line).out)["accuracy"] == 1


@pytest.mark.parametrize(
    ("pred", "truth", "flags", "message"),
    [
        (
            "1,a,m 2,a,m 3,a,m",
            "1,a 4,a",
            "",
            "Rows of p.csv with no truth: 2, such as '2', '3'. "
            "Rows of t.csv with no prediction: 1, such as '4'. Pass --skip-missing",
        ),
        ("1,a,m ,a,m", "1,a ,a", "", "no truth: 1, such as one with no ID"),
        ("1,a,m 1,a,n 3,a,m", "1,a 2,a 3,a", "", "repeated in p.csv: 1, such as '1'"),
        ("1,a,m 2,a,m", "1,a 2,a 2,b", "--skip-missing", "repeated in t.csv: 1, such as '2'"),
        ("1,a,m", "1,a 2,a 2,a", "--missing wrong", "repeated in t.csv: 1"),
        ("1,a,m 2,a,m", "1,a", "--missing wrong", "with no truth: 1"),
        ("1,a,m 2,,m", "1,a 2,a", "", "ID '2': Column 'y_pred' has a missing value"),
        ("1,a,m 2,a", "1,a 2,a", "", "p.csv, line 3"),
        ("1,a,m", "1,a", "--by nothing", "There is no column 'nothing'"),
        ("1,a,m", "1,a", "--checkpoint state", "Only files that are read in order"),
        ("1,a,m", "1,a", "--save t.csv", "would overwrite"),
        ("1,a,m", "1,a", "--where model!=m", "COL=VALUE and nothing else"),
    ],
)
def test_what_does_not_pair_is_refused(run, tmp_path, pred, truth, flags, message):
    assert message in run(f"{write(tmp_path, pred, truth)} {flags}", 2).err


def test_unmatched_rows_may_be_skipped_or_count_as_wrong(run, tmp_path):
    line = write(tmp_path, "1,a,m 2,b,m 1,b,n 9,b,n", "1,a 2,a 3,a") + " --labels a,b"
    printed = run(f"{line} --where model=n --skip-missing")
    found = json.loads(printed.out)
    assert [found[key] for key in ("n_samples", "n_skipped", "n_filtered", "accuracy")] == [
        1,
        3,
        2,
        0,
    ]
    assert "no truth: 1, such as '9'" in printed.err
    printed = run(f"{line} --where model=m --missing wrong --fail-under coverage=0.9", 1)
    assert json.loads(printed.out)["accuracy"] == pytest.approx(1 / 3)
    assert "coverage is 0.666667" in printed.err


def test_a_condition_applies_to_each_side_that_has_its_column():
    both = evaluate(ROWS.drop(columns="y_true"), truth=TRUTH, id="id", where={"shop": "x"})
    assert both == evaluate(ROWS[ROWS["shop"] == "x"])


def test_a_condition_on_the_truth_alone_filters_the_predictions_too(saved, run):
    saved(PRED, "p.csv")
    saved(TRUTH, "t.csv")
    line, rows = "report p.csv --truth t.csv --id id --format json --where", ROWS[ROWS.shop == "x"]
    found = json.loads(run(f"{line} shop=x").out)
    assert found["accuracy"] == (rows.y_true == rows.y_pred).mean()
    assert [found[x] for x in ("n_samples", "n_skipped", "n_filtered")] == [
        len(rows),
        0,
        N - len(rows),
    ]
    saved(TRUTH[1:], "t.csv")
    assert "with no truth: 1," in run(f"{line} shop=x", 2).err
    with pytest.warns(UserWarning, match="'shop' holds values such as"):
        assert evaluate(PRED, truth=TRUTH, id="id", where={"shop": "z"}) == Accumulator()
    assert evaluate(PRED[:0], truth=TRUTH[:0], id="id", where={"shop": "x"}) == Accumulator()


@pytest.mark.parametrize("text", [pl.String, pl.Categorical])
def test_lazy_polars_lists_are_filtered_and_joined(text):
    sets = {"y_true": [["a"], ["b", "c"], []], "y_pred": [["a", "b"], [], ["c"]]}
    rows = pl.LazyFrame(
        sets | {"id": [*"pqr"], "shop": [*"xxy"]},
        schema=dict.fromkeys(sets, pl.List(text)) | {"id": text, "shop": text},
    )
    found = evaluate(rows, truth=rows.reverse(), id="id", where={"shop": "x"})
    assert found == sm.MultilabelAccumulator().update(sets["y_true"][:2], sets["y_pred"][:2])


def test_an_id_that_repeats_on_both_sides_is_refused_without_all_its_pairs():
    frame = pd.DataFrame({"id": 0, "y_true": np.zeros(1_000_000, int), "y_pred": 0})
    with pytest.raises(ValueError, match="repeated in the predictions: 1, such as 0"):
        evaluate(frame, truth=frame, id="id")


def test_floats_are_ids_only_while_they_are_exact():
    small = ROWS.assign(id=ROWS["id"] - 2**53)
    assert evaluate(
        small.astype({"id": float}), truth=small.astype({"id": str}), id="id"
    ) == evaluate(ROWS)
    with pytest.raises(ValueError, match="may have lost digits"):
        evaluate(ROWS.astype({"id": float}), truth=ROWS, id="id")


def test_no_rows_and_half_the_options(saved):
    assert evaluate(saved(PRED[:0], "p.csv"), truth=TRUTH[:0], id="id") == Accumulator()
    for options in ({"truth": TRUTH}, {"id": "id", "truth_id": "key"}):
        with pytest.raises(ValueError, match=r"needs \w+= as well"):
            evaluate(PRED, **options)


@pytest.mark.parametrize(
    ("module", "flags", "extra"),
    [("duckdb", "p.csv --truth t.csv --id id", "join"), ("ibis", "a.db --table t", "database")],
)
def test_a_missing_extra_gets_its_install_command(run, tmp_path, monkeypatch, module, flags, extra):
    write(tmp_path, "", "")
    monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install '.[{extra}]'" in run(f"report {flags}", 2).err


def test_a_column_is_sought_past_empty_files_and_not_past_faults(tmp_path):
    pred, true = [tmp_path / "empty.csv", tmp_path / "p.csv"], tmp_path / "t.csv"
    pred[0].touch()
    pred[1].write_text("id,y_pred\n1,a\n")
    true.write_text("id,y_true,shop\n1,a,x\n")
    assert [*evaluate(pred, truth=true, id="id", group="shop").groups] == ["x"]
    true.write_text("id,y_true,shop,shop\n1,a,x,y\n")
    for options in ({"group": "shop"}, {"where": {"shop": "x"}}):
        with pytest.raises(ValueError, match=r"t\.csv: 2 columns are named 'shop'"):
            evaluate(pred, truth=true, id="id", **options)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (pl.Series([1, 2, 3]), pl.Series([1, 2, 4])),
        (pl.Series([1, 2, None]), pl.Series([1, 2, None])),
        (pl.Series([1, 2, -1], dtype=pl.Int32), pl.Series([1, 2, 2**32 - 1])),
    ],
)
def test_tables_of_one_length_lose_no_row_whose_id_does_not_match(left, right):
    predictions = pl.DataFrame({"id": left, "y_pred": [0, 1, 1]})
    truth = pl.DataFrame({"id": right, "y_true": [0, 1, 1]})
    with pytest.raises(ValueError, match="Rows of the predictions with no truth: 1,"):
        evaluate(predictions, truth=truth, id="id")
