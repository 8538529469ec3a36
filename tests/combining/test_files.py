"""States in files: what `merge` counts, and what a command may overwrite."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from streammetrics import Accumulator, DropAlarm, combine, evaluate, load
from streammetrics.combining import parts as combining

pytestmark = pytest.mark.filterwarnings("ignore:.*left out")

TRUE, PRED, SHOP = np.random.default_rng(0).integers(0, 3, (3, 300))
ROWS = pd.DataFrame({"y_true": TRUE, "y_pred": PRED, "shop": SHOP, "w": 2, "at": range(0, 900, 3)})


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for n, name in enumerate("abc"):
        ROWS[100 * n : 100 * n + 100].to_csv(f"{name}.csv", index=False)


def counts_of(rows, **options):
    return Accumulator(**options).update(rows.y_true, rows.y_pred)


@pytest.fixture
def merged(run):
    def call(states):
        run(f"merge {states} --save total")
        return load("total")

    return call


def test_merging_a_folder_into_itself_again_changes_nothing(run):
    for name in "ab":
        run(f"report {name}.csv --save {name}.state")
    shutil.copy("a.state", "copy.state")
    for states in ("*.state", ".", "all.state a.state b.state"):
        run(f"merge {states} --save all.state")
        assert load("all.state") == counts_of(ROWS[:200])
    run("report c.csv --save c.state")
    Path("b.state").unlink()
    assert "a.state is left out, since all.state holds" in run("merge . --save all.state").err
    assert load("all.state") == counts_of(ROWS)


def test_runs_over_the_same_files_count_once(run, merged):
    for number, files in enumerate(["a.csv", "./a.csv", "a.csv b.csv", "c.csv", "b.csv c.csv"]):
        run(f"report {files} --save {number}.state")
    assert merged("0.state 1.state") == counts_of(ROWS[:100])
    assert merged(".") == merged("0.state 2.state 4.state") == counts_of(ROWS)
    assert "both hold the rows of b.csv" in run("merge 2.state 4.state", 2).err
    evaluate("a.csv", into=Accumulator()).save("python.state")
    assert merged("0.state python.state") == counts_of(ROWS[:100])


def test_files_with_equal_rows_both_count(run, merged):
    Path("copy").mkdir()
    shutil.copy2("a.csv", "copy/a.csv")
    run("report a.csv --save 1.state")
    run("report copy/a.csv --save 2.state")
    assert merged(".").n_samples == 200


def test_a_file_that_a_retry_wrote_again_counts_once(run, merged):
    run("report a.csv --save 1.state")
    os.utime("a.csv", (1, 1))
    run("report a.csv --save 2.state")
    assert merged(".") == counts_of(ROWS[:100])


def test_another_days_file_with_equal_counts_is_no_retry(run):
    for day in ("mon", "tue"):
        ROWS.assign(day=day).to_csv("a.csv")
        run(f"report a.csv --save {day}.state")
    assert "changed in between" in run("merge .", 2).err


@pytest.mark.parametrize("names", [("", ""), ("--origin a", "--origin b")])
def test_different_counts_of_the_same_rows_are_refused(run, names):
    ROWS.assign(y_true=TRUE % 2, s=np.linspace(0, 1, 300)).to_csv("a.csv")
    for name, threshold in zip(names, (0.5, 0.7), strict=True):
        run(f"report a.csv --score s --threshold {threshold} --save {threshold}.state {name}")
    assert "different counts of the same rows" in run("merge .", 2).err


def test_workers_cannot_each_count_the_unanswered_rows_of_one_truth(run, merged):
    ROWS[["at", "y_true", "shop"]].to_csv("truth.csv")
    line = "--truth truth.csv --id at --missing wrong"
    for name in "ab":
        run(f"report {name}.csv {line} --save {name}.state")
    assert "both hold the rows of truth.csv" in run("merge a.state b.state", 2).err
    for shop in range(3):
        run(f"report a.csv b.csv {line} --where shop={shop} --save {shop}.state")
    assert merged("0.state 1.state 2.state").n_samples == 300


def test_a_file_that_changed_is_refused_until_its_runs_are_named(run, merged):
    run("report a.csv --save monday.state")
    shutil.copy("b.csv", "a.csv")
    run("report a.csv --save tuesday.state")
    assert "both counted a.csv, which changed in between" in run("merge .", 2).err
    for day in ("monday", "tuesday"):  # as the message advises
        run(f"merge {day}.state --save {day}.state --origin {day}")
    assert merged(".") == counts_of(ROWS[:200])
    run("report c.csv --save retry.state --origin tuesday")
    assert merged(".") == counts_of(pd.concat([ROWS[:100], ROWS[200:]]))


def test_filters_on_one_file_must_exclude_each_other(run, merged):
    filters = ["shop=0", "shop=1 --where shop=2", "shop=0.0", "y_true=1", "shop=2"]
    for number, where in enumerate(filters):
        run(f"report a.csv --where {where} --save {number}.state")
    assert merged("0.state 1.state 2.state") == counts_of(ROWS[:100])
    run("report a.csv --save whole.state")
    assert "whole.state and 0.state may overlap" in run("merge 0.state 1.state whole.state", 2).err
    for states in ("0.state 3.state", "1.state 4.state"):
        assert "do not exclude each other" in run(f"merge {states}", 2).err


def test_a_retry_may_mend_the_options_of_its_first_try(run, merged):
    run("report a.csv --by shop --save 1.state --origin part-a")
    run("report a.csv --save 2.state --origin part-a")
    run("report b.csv --save 3.state --origin part-b")
    assert merged(".") == counts_of(ROWS[:200])


@pytest.mark.parametrize("second", ["a.csv", "b.csv"])
@pytest.mark.parametrize(
    ("flags", "others", "named"),
    [
        ("--weight w", "", "--weight"),
        ("--weight w", "--weight at", "--weight"),
        ("--by shop", "--by y_true", "--by"),
        ("--by shop", "", "--by"),
        ("--ignore-case", "", "--ignore-case"),
        ("--id at", "--cluster shop", "--cluster or --id"),
        ("--id at", "", "--cluster or --id"),
    ],
)
def test_states_that_were_counted_differently_are_refused(run, flags, others, named, second):
    run(f"report a.csv {flags} --save 1.state")
    run(f"report {second} {others} --save 2.state")
    assert f"1.state and 2.state were counted with different {named}" in run("merge .", 2).err


def test_weights_are_told_from_the_counts_where_no_column_is_known():
    plain, ones, weighted = (
        Accumulator().update([1], [1], sample_weight=w).to_bytes() for w in (None, [1], [2])
    )
    assert combine([ones, weighted]).n_samples == combine([ones, plain]).n_samples == 2
    with pytest.raises(ValueError, match=r"state 2 was counted with --weight.*state 1 without"):
        combine([plain, weighted])


def test_the_columns_of_frames_are_recorded_too():
    pile = [evaluate(ROWS, group=name).to_bytes() for name in ("shop", "y_true")]
    with pytest.raises(ValueError, match="different --by"):
        combine(pile)


@pytest.mark.parametrize("flags", ["a.csv --pred shop", "b.csv --pred shop", "b.csv --true shop"])
def test_states_of_different_columns_are_refused(run, flags):
    run("report a.csv --save 1.state")
    run(f"report {flags} --save 2.state")
    assert "from different columns: 'y_true, y_pred' and" in run("merge .", 2).err


def test_parts_of_one_model_may_name_their_columns_otherwise(run, merged):
    ROWS[100:200].rename(columns={"y_pred": "guess"}).to_csv("b.csv", index=False)
    for name, flags in {"a": "", "b": "--pred guess", "c": "--pred Y_PRED"}.items():
        run(f"report {name}.csv {flags} --save {name}.state")
    assert "load(a) + load(b)" in run("merge .", 2).err
    (load("a.state") + load("b.state")).save("ab.state")
    assert merged(".") == counts_of(ROWS)


def test_the_past_of_a_history_may_name_its_columns_otherwise(run, merged):
    Path("h").mkdir()
    past = ROWS[:100].assign(at=1_600_000_000).rename(columns={"y_pred": "guess"})
    past.to_csv("past.csv", index=False)
    run("report past.csv --pred guess --time at --every 1h --save h/past.state")
    ROWS[100:].assign(at=1_700_000_000).to_json("log", orient="records", lines=True)
    run("watch log --time at --history h --no-follow")
    assert merged("h").snapshot() == counts_of(ROWS, missing="wrong")


def test_folders_are_read_at_any_depth(run, merged):
    for folder in ("parts/dt=1/hour=2", "parts/.trash", "parts/scores"):
        Path(folder).mkdir(parents=True)
    Path("parts/dt=1/loop").symlink_to(Path("parts").absolute())
    for name, path in {"a": "a", "b": "dt=1/hour=2/b", "c": "scores/c"}.items():
        run(f"report {name}.csv --save parts/{path}.state")
    counts_of(ROWS).save("parts/.trash/old.state")
    assert merged("parts") == merged("'parts/**/*.state'") == counts_of(ROWS)
    Path("none").mkdir()
    assert "none has no file named *.state" in run("merge parts none", 2).err


def test_states_beyond_the_memory_budget_are_read_again(monkeypatch):
    monkeypatch.setattr(combining, "_MEMORY_BYTES", 0)
    for name in "abc":
        evaluate(f"{name}.csv").save(f"{name}.state")
    assert combine(".") == counts_of(ROWS)
    choose = combining.choose

    def choose_while_a_worker_saves(candidates):
        counts_of(ROWS).save("b.state")
        return choose(candidates)

    monkeypatch.setattr(combining, "choose", choose_while_a_worker_saves)
    with pytest.raises(ValueError, match=r"b\.state changed while"):
        combine(".")


WATCH = "watch log --time at --every 1m --history h --no-follow"


def test_a_past_that_overlaps_its_history_is_refused(run, merged):
    ROWS[100:].to_json("log", orient="records", lines=True)
    run(WATCH)
    run("report a.csv b.csv --time at --every 1m --save h/past.state")
    for line in ("merge h", "backtest h --reference-until 1970-01-02", WATCH):
        assert "h/past.state overlaps the history in its folder" in run(line, 2).err
    run("report a.csv --time at --every 1m --save h/past.state")
    shutil.copy("h/past.state", "h/copy.state")
    run(WATCH)
    assert merged("h").snapshot() == counts_of(ROWS, missing="wrong")
    assert "Keep it elsewhere" in run("merge h --save h/all.state", 2).err
    assert "step of a history" in run(f"report a.csv --save {min(Path('h').glob('1970*'))}", 2).err


@pytest.mark.parametrize("line", ["merge ''", "report a.csv --save -", "report a.csv --save new/"])
def test_what_names_no_file_is_refused(run, line):
    run("report a.csv --save a.state")
    run(line, 2)


def test_a_backup_of_a_history_adds_nothing_and_another_watchers_history_does(run, merged):
    ROWS[:150].to_json("log", orient="records", lines=True)
    run(WATCH)
    shutil.copytree("h", "backup")
    ROWS[150:].to_json("log", orient="records", lines=True, mode="a")
    run(WATCH)
    assert merged("backup h").snapshot() == counts_of(ROWS, missing="wrong")
    run(WATCH.replace("history h", "history other"))
    assert merged("h other").snapshot().n_samples == 600


def others_files():
    """Writes files that no command may replace, and returns their names."""
    with closing(sqlite3.connect("p.db")) as database:
        ROWS.to_sql("t", database)
    ROWS.to_parquet("rows.parquet")
    ROWS.to_excel("rows.xlsx", engine="xlsxwriter")
    np.savez("arrays.npz", TRUE)
    DropAlarm(counts_of(ROWS)).save("alarm.state")
    Path("cut.state").write_bytes(counts_of(ROWS).to_bytes()[:-1])
    return ["a.csv", "p.db", "rows.parquet", "rows.xlsx", "arrays.npz", "alarm.state", "cut.state"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "report --save {} b.csv c.csv",
        "report p.db --table t --save {}",
        "report b.csv --checkpoint {}",
        "merge part --save {}",
        "compare b.csv --against shop --save {}",
        "compare b.csv --against shop --checkpoint {}",
        "watch log --no-follow --checkpoint {}",
        "watch log --no-follow --id at --checkpoint {}",
        "watch log --no-follow --history {}",
    ],
)
def test_no_command_overwrites_a_file_of_another_kind(run, line):
    ROWS.to_json("log", orient="records", lines=True)
    run("report b.csv --save part")
    for name in others_files():
        before = Path(name).read_bytes()
        assert name in run(line.format(name), 2).err
        assert Path(name).read_bytes() == before
    if "--history" not in line:
        Path("empty").touch()
        for _ in range(2):  # an empty file, and then its own
            run(line.format("empty"))


def test_a_state_and_a_checkpoint_do_not_replace_each_other(run):
    run("report a.csv --save counts --checkpoint progress")
    assert "holds a Checkpoint" in run("report b.csv --save progress", 2).err
    assert "not a checkpoint" in run("report b.csv --checkpoint counts", 2).err


def test_watch_leaves_other_files_with_the_names_of_its_own_alone(run):
    ROWS.to_json("log", orient="records", lines=True)
    Path("notes-journal").write_text("Dear diary")
    assert "another program's file" in run("watch log --no-follow --checkpoint notes", 2).err
    assert Path("notes-journal").read_text() == "Dear diary"
    Path("h").mkdir()
    Path("h/1970-01-01T000000Z.state").write_text("mine")
    assert "is kept as" in run(WATCH).err
    assert [x.read_text() for x in Path("h").glob("*.damaged")] == ["mine"]


def test_a_state_says_what_it_was_counted_with_and_keeps_folders_to_itself(run, tmp_path):
    run("report a.csv --by shop --weight w --where y_true=1 --save a.state")
    data = Path("a.state").read_bytes()
    assert str(tmp_path).encode() not in data
    header = json.loads(data[data.index(b'{"format"') : data.rindex(b"}}}") + 3])
    (options,), (origin,) = header["state"]["origins"].values()
    assert (options["group"], options["sample_weight"]) == (["shop"], "w")
    assert (origin["file"], origin["where"]) == ("a.csv", [["y_true", ["1"]]])


@pytest.mark.parametrize("again", ["r=eu", "'r= EU '"])
def test_one_filter_in_two_spellings_counts_once(run, merged, again):
    Path("r.csv").write_text("y_true,y_pred,r\na,a,EU\nb,b,eu\nb,b,US\n")
    for number, where in enumerate(["r=EU", again, "r=us"]):
        run(f"report r.csv --where {where} --ignore-case --save {number}.state")
    assert merged(".").n_samples == 3


@pytest.mark.parametrize(
    ("file", "values"),
    [("r.csv", ["007", "7"]), ("r.csv", ["1.1", "1.10"]), ("r.parquet", ["EU", "EU "])],
)
def test_filters_that_may_be_one_are_refused_and_neither_is_dropped(run, merged, file, values):
    rows = pd.DataFrame({"y_true": 1, "y_pred": 1, "r": values})
    rows.to_csv("r.csv", index=False)
    rows.to_parquet("r.parquet")
    for number, value in enumerate([*values, values[0]]):
        run(f"report {file} --where 'r={value}' --save {number}.state")
    assert f"is {values[0]!r}" in run("merge 0.state 1.state", 2).err
    assert merged("0.state 2.state").n_samples == 1
    run(f"report {file} --where 'r={values[0]}' --where 'r={values[1]}' --save both.state")
    assert load("both.state").n_samples == 2  # as the message advises


@pytest.mark.parametrize("by", ["r", "r --by y_true"])
def test_a_group_named_none_is_not_the_rows_of_no_group(run, merged, by):
    Path("r.csv").write_text("y_true,y_pred,r\n1,1,None\n1,1,\n")
    run(f"report r.csv --by {by} --save all.state")
    for number, where in enumerate(["r=None", "r="]):
        run(f"merge all.state --where {where} --save {number}.state")
    assert merged("0.state 1.state").n_samples == 2
