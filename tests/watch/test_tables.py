"""Tables as sources. After each run, the history holds what the tables have said last."""

import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score

from streammetrics import ScoreAccumulator, combine
from streammetrics.watch import parking
from tests.command import eventually
from tests.watch.events import DAY, HOUR, START, address, append, fetch, last, records
from tests.watch.tables import JOB, age, counted, day_of, expected, write

KEEP = "--if-rewritten keep"


@pytest.fixture
def set_clock(monkeypatch):
    return lambda days: monkeypatch.setattr(time, "time", lambda: START + days * DAY)


@pytest.fixture
def check(run, tmp_path):
    """Runs the job, and compares the history with some rows."""

    def call(line, *frames, code=0):
        printed = run(f"watch {line} {JOB}", code=code)
        assert counted(tmp_path / "history") == expected(*frames)
        figures = last(printed.out)
        assert figures["n_lines"] == sum(
            figures[f"n_{x}"] for x in ("counted", "waiting", "set_aside")
        )
        assert figures["n_events"] == expected(*frames).total()
        return printed

    return call


def without_truth(frame):
    return frame.drop(columns="y_true")


def leaves(tree, path=""):
    if not isinstance(tree, dict | list):
        yield path, tree
        return
    for key, part in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield from leaves(part, f"{path}/{key}")


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("flags", ["--by shop", "--id id", "--id id --truth truth"])
def test_a_rewritten_partition_replaces_what_it_gave(check, tmp_path, suffix, flags):
    days = [day_of(day) for day in range(4)]

    def put(day, name, frame):
        write(tmp_path / f"p/day={day}/{name}.{suffix}", frame)
        write(tmp_path / f"truth/{day}.csv", days[day][["id", "y_true"]])

    for day, frame in enumerate(days):
        put(day, "a", frame)
    check(f"p {flags}", *days)
    before = {path: path.read_bytes() for path in (tmp_path / "history").rglob("*.state")}
    again = check(f"p {flags}", *days)
    assert {path: path.read_bytes() for path in before} == before
    assert not records(again.out, "health")

    # Rows change, come and go in the same file, and others move to two files with new names.
    days[0] = days[0].sort_values("at")[10:].assign(y_pred=lambda x: 1 - x.y_pred)
    put(0, "a", days[0])
    days[1] = pd.concat([days[1][:20], day_of(1, 90, seed=1)[40:]])
    shutil.rmtree(tmp_path / "p/day=1")
    put(1, "b", days[1][::2])
    put(1, "c", days[1][1::2])
    # Spark has deleted a partition, and has not yet written it again.
    shutil.rmtree(tmp_path / "p/day=2")
    assert last(check(f"p {flags}", *days).out)["n_removed"] >= 100

    days[2] = day_of(2, 7, seed=2)
    put(2, "d", days[2])
    shutil.rmtree(tmp_path / "p/day=0")  # retention
    days.append(day_of(4))
    put(4, "a", days[4])
    check(f"p {flags}", *days)

    write(tmp_path / f"p/day=3/a.{suffix}", days.pop(3)[:0])
    check(f"p {flags}", *days)


@pytest.mark.parametrize("flags", ["", "--id id"])
def test_compaction_counts_each_row_once_even_if_a_run_falls_within_it(run, check, tmp_path, flags):
    days = [day_of(day) for day in range(5)]
    for day, frame in enumerate(days):
        write(tmp_path / f"p/{day}.parquet", frame)
    check(f"p {flags}", *days)
    write(tmp_path / "p/all.parquet", pd.concat(days[:4]))
    run(f"watch p {flags} {JOB}")
    for day in range(4):
        (tmp_path / f"p/{day}.parquet").unlink()
    check(f"p {flags}", *days)


@pytest.mark.parametrize(("n_days", "flags"), [(1, KEEP), (2, KEEP), (4, "")])
def test_a_file_with_only_the_latest_days_keeps_the_earlier_counts(check, tmp_path, n_days, flags):
    days = [day_of(day, 20 + 30 * (day % 2)) for day in range(6)]
    for stop in range(4, 7):
        days[stop - 2] = day_of(stop - 2, 25, seed=1) if n_days > 2 else days[stop - 2]
        write(tmp_path / "latest.csv", pd.concat(days[stop - n_days : stop]))
        check(f"latest.csv {flags}", *days[4 - n_days : stop])


@pytest.mark.parametrize("flags", ["", "--id id"])
@pytest.mark.parametrize("partition_by", [None, "day"])
def test_retention_that_cuts_through_a_day_keeps_its_counts(
    check, tmp_path, needs, partition_by, flags
):
    deltalake = needs(module="deltalake")
    days = [day_of(day).assign(day=day) for day in range(3)]
    for part in (x for frame in days for x in (frame[:30], frame[30:])):
        deltalake.write_deltalake(tmp_path / "p", part, mode="append", partition_by=partition_by)
    table = deltalake.DeltaTable(tmp_path / "p")
    for hours in (0, 5, 9, 9, 42):
        table.delete(f"at < '{pd.Timestamp(START + hours * HOUR, unit='s')}'")
        if hours > 5:
            table.optimize.compact()
        age(*(tmp_path / "p").rglob("*.parquet"))
        check(f"p {flags}", *days)


@pytest.mark.parametrize("flags", ["", "--id id"])
def test_a_file_of_the_latest_hours_keeps_the_earlier_counts(check, tmp_path, flags):
    rows = day_of(0, 240)
    hours = (rows["at"] - pd.Timestamp(START, unit="s")) / pd.Timedelta(hours=1)
    for start, stop in [(0, 12), (2, 14), (2, 15), (5, 17)]:
        if start == 5:  # Rows may change and go while the file moves on.
            is_kept = ~hours.between(10, 11)
            rows, hours = rows[is_kept].copy(), hours[is_kept]
            rows.loc[hours.between(5, 9), "y_true"] ^= 1
        write(tmp_path / "latest.csv", rows[hours.between(start, stop)])
        check(f"latest.csv {flags}", rows[hours <= stop])


def test_a_folder_that_loses_no_row_in_one_export_keeps_what_it_lost_before(check, tmp_path):
    rows = day_of(0, 8).sort_values("at").assign(shop=["app", "web", "web", "web"] * 2)
    for start in range(3):
        shutil.rmtree(tmp_path / "p", ignore_errors=True)
        for shop, part in rows[start:].groupby("shop"):
            write(tmp_path / f"p/{shop}/{start}.csv", part)
        check("p", rows)


def test_late_rows_with_only_a_date_are_not_taken_for_what_retention_left(check, tmp_path):
    def delivery(day):
        rows = pd.concat([day_of(day - 1, 20, seed=1, error=0.5), day_of(day, 100)])
        return rows.assign(at=rows["at"].dt.floor("D"))

    for day in (1, 2):
        shutil.rmtree(tmp_path / "p", ignore_errors=True)
        write(tmp_path / f"p/{day}.csv", delivery(day))
        check(f"p {KEEP}", *map(delivery, range(1, day + 1)))


def test_a_file_of_the_latest_rows_may_keep_a_few_of_many_rows_that_are_alike(check, tmp_path):
    rows = pd.concat(map(day_of, range(6)))
    rows["at"] = rows["at"].dt.floor("D")
    for start, stop in ((0, 180), (175, 360)):
        write(tmp_path / "latest.csv", rows[start:stop])
        check(f"latest.csv {KEEP}", rows[:stop])


def test_an_export_of_the_latest_days_that_cuts_through_a_file_doubles_no_row(check, tmp_path):
    rows = pd.concat(map(day_of, range(8))).sort_values("at")
    for start in (0, 100):
        shutil.rmtree(tmp_path / "p", ignore_errors=True)
        for at in range(start, start + 360, 120):
            write(tmp_path / f"p/part-{at}.parquet", rows[at : at + 120])
        check("p", rows[: start + 360])


@pytest.mark.slow
@pytest.mark.parametrize("answer", ["keep", "replace"])
@pytest.mark.parametrize(
    ("old", "new", "flags"),
    [
        ("b.csv", "b.csv", ""),
        ("b.csv", "b.csv", "--id id"),
        ("run1.csv", "run2.csv", ""),
        ("2023-11-16.csv", "2023-11-16.csv", ""),
        ("2023/11/16/a.csv", "2023/11/16/b.csv", ""),
        ("dt=2023-11-16/a.csv", "dt=2023-11-16/b.csv", "--id id"),
        ("model=2023-11-16/latest.csv", "model=2023-11-16/latest.csv", ""),
    ],
)
def test_rows_that_give_way_to_others_with_other_times_are_refused_until_the_user_decides(
    check, tmp_path, old, new, flags, answer
):
    write(tmp_path / "p/a.csv", other := day_of(0))
    write(tmp_path / "p" / old, first := day_of(1))
    check(f"p {flags}", other, first)
    (tmp_path / "p" / old).unlink()
    # These may be the next rows, or the same ones again with the time of a second run.
    write(tmp_path / "p" / new, second := day_of(2))
    printed = check(f"p {flags}", other, first, code=2)
    assert old in printed.err
    assert "--if-rewritten replace" in printed.err
    kept = [first] * (answer == "keep")
    check(f"p {flags} --if-rewritten {answer}", other, *kept, second)
    check(f"p {flags}", other, *kept, second)


@pytest.mark.parametrize("name", ["a", "b"])
def test_a_day_that_was_deleted_and_comes_back_with_other_times_is_not_counted_twice(
    check, tmp_path, name
):
    write(tmp_path / "p/day=0/a.csv", other := day_of(0))
    write(tmp_path / "p/day=1/a.csv", first := day_of(1))
    check("p", other, first)
    shutil.rmtree(tmp_path / "p/day=1")
    check("p", other, first)
    write(tmp_path / f"p/day=1/{name}.csv", second := day_of(5))
    check("p", other, first, code=2)
    check("p --if-rewritten replace", other, second)


@pytest.mark.parametrize(
    ("gone", "come"), [("shop=eu/day=0/a.csv", "shop=us/day=0/a.csv"), ("eu.csv", "us.csv")]
)
def test_other_rows_of_the_same_day_do_not_replace_those_that_retention_deleted(
    check, tmp_path, gone, come
):
    write(tmp_path / "p" / gone, first := day_of(0))
    check("p", first)
    (tmp_path / "p" / gone).unlink()
    check("p", first)
    write(tmp_path / "p" / come, second := day_of(0, seed=1))
    check("p", first, code=2)
    check(f"p {KEEP}", first, second)


def test_files_of_the_latest_rows_that_are_a_day_apart_do_not_replace_each_other(check, tmp_path):
    early, late = ([day_of(day + seed, seed=seed) for day in (0, 1)] for seed in (0, 1))
    for stop in (1, 2):
        write(tmp_path / "p/eu.csv", early[stop - 1])
        write(tmp_path / "p/us.csv", late[stop - 1])
        check(f"p {KEEP}", *early[:stop], *late[:stop])


@pytest.mark.parametrize("flags", ["", "--id id"])
def test_rows_that_move_to_other_folders_count_once(check, tmp_path, flags):
    write(tmp_path / "p/old/a.csv", rows := day_of(0))
    check(f"p {flags}", rows)
    shutil.rmtree(tmp_path / "p/old")
    rows.loc[:5, "y_pred"] ^= 1
    for shop, part in rows.groupby("shop"):
        write(tmp_path / f"p/{shop}/a.csv", part)
    check(f"p {flags}", rows)


def test_a_file_of_the_latest_rows_keeps_its_counts_on_a_day_with_none(check, tmp_path):
    write(path := tmp_path / "p/shop=web/latest.csv", rows := day_of(0))
    check("p", rows)
    write(path, rows[:0])
    check("p", rows, code=2)
    check(f"p {KEEP}", rows)


def test_a_file_of_the_latest_truths_withdraws_none(check, tmp_path):
    write(tmp_path / "p.csv", without_truth(rows := day_of(0)))
    for stop in (30, 60):
        write(tmp_path / "t/source=crowd/latest.csv", rows[["id", "y_true"]][stop - 30 : stop])
        check("p.csv --id id --truth t", rows[:stop])


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y"])
def test_a_day_that_leaves_a_database_before_older_ones_is_not_taken_for_retention(
    check, tmp_path, form
):
    def put(*days):
        rows = pd.concat(days)
        rows["at"] = rows["at"].dt.strftime(f"{form}T%H:%M:%S")
        with closing(sqlite3.connect(tmp_path / "p.db")) as database:
            rows.to_sql("p", database, index=False, if_exists="replace")
        return days

    line, days = f"p.db --table p --time-format {form}T%H:%M:%S", put(*map(day_of, range(4)))
    check(line, *days)
    put(*days[1:])
    check(line, *days)
    put(days[1], days[3], again := day_of(5))
    check(line, *days, code=2)
    check(f"{line} --if-rewritten replace", *days[:2], days[3], again)


def test_a_fresh_file_without_a_last_line_break_is_counted(check, tmp_path):
    rows, path = day_of(0), tmp_path / "p.csv"
    path.write_text(rows.to_csv(index=False).rstrip())
    os.utime(path, (time.time() - 3.8,) * 2)
    check("p.csv", rows)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("p --truth t.csv", "p"),
        ("'p/*.csv' --truth t.csv", "p"),
        ("p --truth t.csv", "t.csv"),
        ("p --truth t.db --truth-table t", "t.db"),
    ],
)
def test_a_run_fails_while_a_source_is_gone_and_loses_nothing(check, tmp_path, line, name):
    def put(day):
        write(tmp_path / f"p/{day}.csv", without_truth(days[day]))
        write(tmp_path / "t.csv", truths := pd.concat(days[: day + 1])[["id", "y_true"]])
        with closing(sqlite3.connect(tmp_path / "t.db")) as database:
            truths.to_sql("t", database, index=False, if_exists="replace")

    days, line = [day_of(0), day_of(1)], f"{line} --id id"
    put(0)
    check(line, days[0])
    put(1)
    (tmp_path / name).rename(tmp_path / "away")
    for _ in range(2):
        printed = check(line, days[0], code=2)
        assert "Error: A table cannot be counted" in printed.err
        assert "unusable-lines" in last(printed.out)["problems"]
    (tmp_path / "away").rename(tmp_path / name)
    assert "unusable-lines" not in last(check(line, *days).out)["problems"]


def test_a_glob_that_retention_has_emptied_is_no_failure(check, tmp_path):
    write(tmp_path / "p/0.csv", rows := day_of(0))
    check("'p/*.csv'", rows)
    (tmp_path / "p/0.csv").unlink()
    check("'p/*.csv'", rows)


def test_an_unread_file_outranks_a_broken_bound_and_the_rest_is_counted(check, tmp_path):
    write(tmp_path / "p/0.csv", rows := day_of(0, 2000, error=0.3))
    write(tmp_path / "p/1.csv", day_of(1).rename(columns={"y_pred": "guess"}))
    error = check("p --fail-under accuracy=0.8", rows, code=2).err
    assert "no column 'y_pred'" in error
    assert "A bound is broken too" in error


def test_deleted_days_keep_their_counts_beside_late_rows_of_theirs(check, tmp_path):
    days = [day_of(day) for day in range(3)]
    late = [day_of(0, 2, seed=n) for n in (1, 2)]
    write(tmp_path / "p/0.csv", days[0])
    write(tmp_path / "p/1.csv", pd.concat([days[1], late[0]]))
    check("p", *days[:2], late[0])
    (tmp_path / "p/0.csv").unlink()
    write(tmp_path / "p/2.csv", pd.concat([days[2], late[1]]))
    check("p", *days, *late)
    for path in (tmp_path / "p").iterdir():
        path.unlink()
    check("p", *days, *late)


def test_rows_with_only_a_date_and_no_id_are_counted_as_often_as_they_stand(check, tmp_path):
    def put(frame):
        write(tmp_path / "p/at=2023-11-15/a.parquet", frame[["y_true", "y_pred"]])
        return frame

    check("p", put(day_of(0)))
    check("p", put(day_of(0, 45, seed=1)))


def test_removing_one_of_two_rows_of_an_id_leaves_the_other(run, check, tmp_path):
    rows = day_of(0)
    retries = rows[:5].assign(at=lambda x: x["at"].dt.floor("D"))  # which come first, and so count
    write(tmp_path / "p/a.csv", pd.concat([rows, rows[5:10]]))
    write(tmp_path / "p/b.csv", pd.concat([retries, rows[-1:]]))
    check("p --id id", rows)
    write(tmp_path / "p/a.csv", rows)
    write(tmp_path / "p/b.csv", rows[-30:])
    check("p --id id", rows)


@pytest.mark.parametrize("name", ["truth/all.csv", "truth/{}.csv"])
def test_truths_that_are_exported_whole_count_once_and_can_be_mended(check, tmp_path, name):
    rows = pd.concat([day_of(day) for day in range(3)], ignore_index=True)
    write(tmp_path / "p.parquet", without_truth(rows))
    for number, n_known in enumerate([60, 120, 180]):
        rows.loc[number, "y_true"] ^= 1
        export = rows[["id", "y_true"]][:n_known].sample(frac=1, random_state=number)
        write(tmp_path / name.format(number), export)
        check("p.parquet --id id --truth truth", rows[:n_known])


def test_a_deleted_truth_keeps_its_counts_and_a_blank_one_is_withdrawn(check, tmp_path):
    rows = day_of(0).astype({"y_true": "Int64"})
    write(tmp_path / "p.csv", without_truth(rows))
    write(tmp_path / "t.csv", rows[["id", "y_true"]].rename(columns={"id": "key"}))
    line = "p.csv --id id --truth t.csv --truth-id key"
    check(line, rows)
    for label in (None, 1):
        rows.loc[30:35, "y_true"] = label
        write(tmp_path / "t.csv", rows[["id", "y_true"]][20:].rename(columns={"id": "key"}))
        assert last(check(line, rows).out)["n_malformed"] == 0


def test_two_truths_for_one_id_in_a_file_are_reported(run, tmp_path):
    rows = day_of(0)
    write(tmp_path / "p.csv", without_truth(rows))
    write(tmp_path / "t.csv", pd.concat([rows, rows.assign(y_true=7)])[["id", "y_true"]])
    printed = run(f"watch p.csv --id id --truth t.csv {JOB}")
    assert "60 IDs have two different truths" in printed.err
    assert "unusable-lines" in [x["problem"] for x in records(printed.out, "health")]


def test_of_two_truths_in_a_database_the_later_holds_or_else_that_is_reported(check, run, tmp_path):
    rows = day_of(0)
    write(tmp_path / "p.csv", without_truth(rows))
    wrong = rows.assign(y_true=1 - rows.y_true, made="2023-11-20 09:00:00")
    both = pd.concat([rows.assign(made="2023-11-20 10:00:00"), wrong])[["id", "y_true", "made"]]
    with closing(sqlite3.connect(tmp_path / "l.db")) as database:
        both.to_sql("timed", database, index=False, dtype={"made": "timestamp"})
        both.drop(columns="made").to_sql("untimed", database, index=False)
    assert "two different" not in check("p.csv --id id --truth l.db --table timed", rows).err
    line = "watch p.csv --time at --id id --truth l.db --table untimed --no-follow"
    assert "60 IDs have two different truths" in run(line).err


def test_predictions_in_a_log_get_their_truths_from_a_database(check, tmp_path):
    rows = day_of(0).sort_values("at")
    append(
        tmp_path / "log",
        *json.loads(without_truth(rows).to_json(orient="records", date_format="iso")),
    )
    with closing(sqlite3.connect(tmp_path / "labels.db", isolation_level=None)) as database:
        rows[["id", "y_true"]].to_sql("labels", database, index=False)
        check("log --id id --truth labels.db --truth-table labels", rows)
        database.execute("update labels set y_true = 1 - y_true where id < 10")
    rows.loc[rows.id < 10, "y_true"] ^= 1
    check("log --id id --truth labels.db --table labels", rows)


def test_a_rewrite_after_the_ids_were_forgotten_is_reported(run, tmp_path):
    for day in (0, 5):
        write(tmp_path / f"p/{day}.csv", day_of(day))
    run(f"watch p --id id --max-wait 1d {JOB}")
    write(tmp_path / "p/0.csv", day_of(0)[:30])
    problems = records(run(f"watch p --id id --max-wait 1d {JOB}").out, "health")
    assert any("no longer remembered" in x["detail"] for x in problems)


def test_a_file_that_is_being_written_waits_and_a_damaged_one_is_a_problem(check, tmp_path):
    days = [day_of(day) for day in range(3)]
    paths = [tmp_path / "p" / name for name in ("0.csv", "1.csv", "2.parquet")]
    for path, frame in zip(paths, days, strict=True):
        write(path, frame)
    whole = [path.read_bytes() for path in paths]
    for path, data in zip(paths[1:], whole[1:], strict=True):
        path.write_bytes(data[:-3])
        os.utime(path, (time.time() - 5,) * 2)
    printed = check("p", days[0])
    assert printed.err.count("left for the next run") == 2
    assert "unusable-lines" not in last(printed.out)["problems"]

    paths[1].write_bytes(whole[1])
    age(*paths)
    printed = check("p", *days[:2], code=2)
    assert "2.parquet" in printed.err
    assert "unusable-lines" in last(printed.out)["problems"]
    write(paths[2], days[2])
    assert "unusable-lines" not in last(check("p", *days).out)["problems"]


def test_a_bad_row_is_set_aside_by_its_place_and_can_be_mended(run, check, tmp_path):
    rows = day_of(0)
    bad = rows.astype({"at": str, "y_true": str})
    bad.loc[4, "at"], bad.loc[6, "y_true"] = "soon", "7"
    write(tmp_path / "p.csv", bad)
    printed = check("p.csv --labels 0,1", rows.drop([4, 6]))
    assert all(f"Row {n} of {tmp_path / 'p.csv'}" in printed.err for n in (5, 7))
    write(tmp_path / "p.csv", rows)
    check("p.csv --labels 0,1", rows)


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        "--score p --pred y_pred --by shop --weight w --reference scores.state",
        "--id id --truth t.csv --against other --by shop --by y_pred",
        "--id id --truth few.csv --task audit",
        "--id id --truth few.csv --by shop --examples id",
        "--id id --truth few.csv --default-truth 0 --max-wait 1d --correct-within 30d",
    ],
)
def test_a_rewrite_leaves_all_figures_as_a_first_reading_gives_them(run, tmp_path, flags):
    def put(seed):
        rows = pd.concat([day_of(0, 200 - 20 * seed, seed), day_of(1, 200 + seed, seed), day_of(2)])
        rows = rows.assign(p=0.2 + rows.y_pred / 2 + rows.id % 8 / 32, w=1 + rows.id % 2)
        rows = rows.assign(other=rows.id % 2)
        for day, frame in rows.groupby(rows.id // 1_000_000):
            write(tmp_path / f"p/day={day}/a.parquet", frame)
        return rows

    def figures(history):
        line = f"watch p {flags} --time at --every 1d --window 2d --no-follow --history {history}"
        found = last(run(line).out)
        steps = {
            str(path.relative_to(tmp_path / history)): combine([path]).snapshot().n_samples
            for path in (tmp_path / history).rglob("*.state")
        }
        names = "window scores estimated challenger n_events n_estimated n_pending"
        return steps | dict(leaves({name: found.get(name) for name in names.split()}))

    rows = put(0)
    write(tmp_path / "t.csv", rows[["id", "y_true"]])
    write(tmp_path / "few.csv", rows[["id", "y_true"]][rows.id % 3 == 0])
    ScoreAccumulator().update(rows.y_true, rows.p).save(tmp_path / "scores.state")
    before = figures("old")
    rows = put(1)
    assert before != (after := figures("old"))
    assert after == pytest.approx(figures("new"))
    if "--score" in flags:
        found = combine([tmp_path / "old/scores"]).snapshot().metrics("roc-auc")["roc-auc"]
        assert found == pytest.approx(roc_auc_score(rows.y_true, rows.p, sample_weight=rows.w))


def test_a_rewrite_reaches_predictions_whose_counts_wait_on_disk(run, tmp_path, monkeypatch):
    monkeypatch.setattr(parking, "BLOCK_CELLS", 4)
    line = "watch p --id id --truth t.csv --task audit --time at --window 1d --no-follow"
    days = [day_of(day) for day in range(4)]
    for last_day, n_labelled in ((days[3], 1), (day_of(3, 150, 1), 1), (day_of(3, 150, 1), 4)):
        days[3] = last_day
        for day, frame in enumerate(days):
            write(tmp_path / f"p/day={day}/a.parquet", without_truth(frame))
        truths = pd.concat(days[:n_labelled])[["id", "y_true"]][::2]
        write(tmp_path / "t.csv", truths)
        window = last(run(f"{line} --checkpoint run").out)["window"]
    rows = pd.concat(days)
    panes = (rows["at"] - pd.Timestamp(0)) // pd.Timedelta(minutes=24)
    n_back = panes[rows.id.isin(truths.id)].max() - panes
    assert window["n_samples"] == n_back.between(0, 59).sum()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("p.csv", "A table needs --time"),
        ("p.csv --time at --pred label", "label"),
        ("p.csv --time at --against shop", "--against needs --id"),
        ("p.csv --time at --id id --truth p.csv", "its own --truth"),
        ("p.csv --time at --table t", "needs the URL of a database"),
        ("postgresql://me:s3cr3t@127.0.0.1:1/x --time at", "Name one of its tables with --table"),
        ("q.csv --time at", "No such file"),
    ],
)
def test_a_wrong_call_is_refused_and_does_not_hinder_the_right_one(
    run, check, tmp_path, line, words
):
    write(tmp_path / "p.csv", rows := day_of(0))
    error = run(f"watch {line} --history history --every 1d --no-follow", code=2).err
    assert words in error
    assert "s3cr3t" not in error
    check("p.csv", rows)


def test_text_that_needs_a_flag_is_refused_with_its_name(run, tmp_path):
    rows = pd.DataFrame({"at": "01/02/2024", "y_true": ["ham", "ham", "HAM"], "y_pred": "ham"})
    write(tmp_path / "p.csv", rows)
    assert "p.csv: The labels ['ham', 'HAM'] seem" in run(f"watch p.csv {JOB}", code=2).err
    assert (
        "--time-format" in run(f"watch p.csv {JOB} --relabel HAM=ham", code=2).err.splitlines()[-1]
    )
    run(f"watch p.csv {JOB} --relabel HAM=ham --time-format %d/%m/%Y")
    assert counted(tmp_path / "history") == {("2024-02-01", "ham", "ham"): 3}


@pytest.mark.parametrize("has_clock", [True, False])
def test_a_run_whose_newest_partition_never_came_is_blind(run, tmp_path, set_clock, has_clock):
    def statuses(days, missing=()):
        for day in days:
            if day not in missing:
                rows = day_of(day, 300)
                write(
                    tmp_path / f"p/{day}.csv",
                    rows if has_clock else rows.assign(at=rows["at"].dt.date),
                )
            set_clock(day + 1.25 + day % 3 / 100)
            yield last(run("watch p --time at --checkpoint c --no-follow").out)["status"]

    assert {*statuses(range(4))} == {"healthy"}
    assert [*statuses([4, 4, 5], missing=[4, 5])] == ["blind"] * 3
    assert [*statuses([4, 5, 6])][-1] == "healthy"


def test_a_daily_table_that_is_checked_often_is_blind_only_once_it_is_overdue(
    run, tmp_path, set_clock
):
    found = {}
    for hour in range(30, 96 + 24, 4):
        if (hour - 30) % 24 == 0 and hour < 96:
            write(tmp_path / f"p/{hour}.csv", day_of(hour // 24 - 1, 300))
        set_clock(hour / 24)
        found[hour] = last(run("watch p --time at --checkpoint c --no-follow").out)["status"]
    assert {x for hour, x in found.items() if hour < 102} == {"healthy"}
    assert [found[102], found[110]] == ["learning", "blind"]


@pytest.mark.parametrize("days", [[38], range(30, 33)])
def test_the_newest_step_and_rewritten_ones_are_judged_at_once(run, tmp_path, set_clock, days):
    def put(days, error):
        for day in days:
            write(tmp_path / f"p/{day}.parquet", day_of(day, 300, error=error))
        set_clock(max(38, max(days) + 1) + 0.25)

    def incidents():
        return [x["state"] for x in records(run(f"watch p {JOB}").out, "incident")]

    put(range(38), 0.1)
    assert incidents() == []
    put(days, 0.5)
    assert incidents()[:1] == ["opened"]
    assert incidents() == []


@pytest.mark.slow
def test_truths_that_are_a_week_late_are_healthy_until_they_stop(run, tmp_path, set_clock):
    def status_after(days, has_truths=True):
        for day in days:
            write(tmp_path / f"p/{day}.csv", without_truth(day_of(day)))
            if has_truths and day >= 7:
                write(tmp_path / f"t/{day}.csv", day_of(day - 7)[["id", "y_true"]])
        set_clock(days[-1] + 1.25)
        return last(run("watch p --time at --id id --truth t --checkpoint c --no-follow").out)

    assert status_after(range(40))["status"] == "learning"
    assert [status_after([day])["status"] for day in (40, 41)] == ["healthy"] * 2
    assert status_after(range(42, 48), has_truths=False)["problems"] == ["no-truth"]


def test_a_bound_fails_the_run(run, tmp_path):
    write(tmp_path / "p.csv", day_of(0, 2000, error=0.3))
    assert "accuracy" in run(f"watch p.csv {JOB} --fail-under accuracy=0.8", code=1).err
    write(tmp_path / "p.csv", day_of(0, 2000, error=0.1))
    run(f"watch p.csv {JOB} --fail-under accuracy=0.8")


def test_without_no_follow_it_polls_and_no_counter_falls(cli, tmp_path):
    write(tmp_path / "p/0.csv", day_of(0))
    line = "watch p --time at --history history --every 1d --poll-every 0.1s --interval 0.1s"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with cli.start(f"{line} --port 0", **pipes) as process:
        home = address(process)

        def await_events(n):
            eventually(lambda: json.loads(process.stdout.readline()).get("n_events") == n)
            return re.search(r"(?m)^streammetrics_events_total (\d+)", fetch(f"{home}metrics"))[1]

        assert await_events(60) == "60"
        write(tmp_path / "p/0.csv", day_of(0, 25, seed=1))
        assert await_events(25) == "60"
        write(tmp_path / "p/1.csv", day_of(1))
        assert await_events(85) == "85"
        process.send_signal(signal.SIGTERM)
        process.communicate(timeout=60)
    assert counted(tmp_path / "history") == expected(day_of(0, 25, seed=1), day_of(1))


# It runs the job in one child after another, and kills each at a later write than the last.
_KILLER = """
import contextlib, itertools, os, signal, sys
from streammetrics.cli import main
from streammetrics.io.checkpoint import Saver
from streammetrics.watch import loop, store
from streammetrics.watch.tables import changes

arguments, sys.argv = sys.argv, ["unbroken" if x == "history" else x for x in sys.argv]
with contextlib.suppress(SystemExit):
    main()  # which also spares each child the imports
sys.argv = arguments
changes.BLOCK_ROWS, Saver.save_if_due = 40, Saver.save
loop.WatchLoop._progress = lambda self: object()
prepare = store._lock_and_prepare

def doom(database, path):
    prepare(database, path)
    writes = itertools.count()
    def trace(sql):
        if ("COMMIT" in sql or "changes" in sql or "partitions v" in sql) and next(writes) == limit:
            os.kill(os.getpid(), signal.SIGKILL)
    database.set_trace_callback(trace)

store._lock_and_prepare = doom
for limit in range(3, 1000, 4):
    if not (child := os.fork()):
        main()
    if (status := os.waitpid(child, 0)[1]) != signal.SIGKILL:
        print("kills:", (limit - 3) // 4)
        sys.exit(os.waitstatus_to_exitcode(status))
"""


@pytest.mark.slow
def test_runs_that_are_killed_end_with_the_counts_of_an_unbroken_one(run, tmp_path):
    line = f"watch p --id id --truth t.csv {JOB}"
    for seed in (0, 1):
        days = [day_of(day, 100 - 10 * seed, seed) for day in range(3 + seed)]
        for day, frame in enumerate(days):
            write(tmp_path / f"p/day={day}/a.csv", without_truth(frame))
        write(tmp_path / "t.csv", pd.concat(days)[["id", "y_true"]])
        if not seed:
            run(line)
    command = [sys.executable, "-c", _KILLER, *line.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert int(done.stdout.rpartition("kills:")[2]) >= 6
    assert counted(tmp_path / "history") == counted(tmp_path / "unbroken") == expected(*days)
    assert last(run(line).out)["n_events"] == 360


@pytest.mark.slow
def test_a_nightly_job_opens_one_incident_and_any_week_has_the_figures_of_sklearn(
    run, tmp_path, set_clock, receiver
):
    """30 partitions, truths three days late in a database, a rewrite, and a drop on day 25."""
    days, notices = [], []
    line = (
        "watch p --time at --by shop --id id --truth labels.db --truth-table labels "
        f"--history history --every 6h --window 1d --no-follow --webhook {receiver.url}"
    )
    with closing(sqlite3.connect(tmp_path / "labels.db", isolation_level=None)) as database:
        database.execute("create table labels (id integer, y_true integer)")
        for day in range(30):
            days.append(rows := day_of(day, 400))
            if day >= 24:
                rows.loc[
                    (rows.shop == "web") & (rows.y_true == 1) & (rows.id % 4 > 0), "y_pred"
                ] = 0
            write(tmp_path / f"p/day={day}/a.parquet", without_truth(rows))
            if day == 25:
                days[9] = days[9][:380].assign(y_pred=lambda x: x.y_pred ^ (x.id % 90 == 0))
                shutil.rmtree(tmp_path / "p/day=9")
                write(tmp_path / "p/day=9/b.parquet", without_truth(days[9]))
            if day >= 3:
                days[day - 3][["id", "y_true"]].to_sql(
                    "labels", database, if_exists="append", index=False
                )
            if day < 23:  # the job's first run finds these days
                continue
            set_clock(day + 1 + 6 * HOUR / DAY)
            printed = run(line).out
            notices += [
                (day, x) for x in map(json.loads, printed.splitlines()) if x["type"] != "metrics"
            ]
            if 24 <= day < 27:
                assert last(printed)["status"] == "healthy"
    ((day, incident),) = notices
    assert (day, incident["state"], incident["group"]) == (27, "opened", "web")
    assert [(x["true"], x["pred"]) for x in incident["explanation"]["causes"]] == [(1, 0)]
    assert [x["state"] for x in receiver.incidents()] == ["opened"]
    assert last(printed)["status"] == "incident"
    for first in (0, 7, 20):
        week = pd.concat(days[first : first + 7])
        since, until = (
            np.datetime64(START + x * DAY, "s").astype("M8[D]") for x in (first, first + 7)
        )
        report = json.loads(run(f"merge history --since {since} --until {until} --format json").out)
        assert report["accuracy"] == pytest.approx(accuracy_score(week.y_true, week.y_pred))
        assert report["averages"]["macro"]["f1"] == pytest.approx(
            f1_score(week.y_true, week.y_pred, average="macro")
        )
