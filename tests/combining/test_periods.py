"""`merge --since --until --where` gives the figures of those rows, and each row counts once."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from streammetrics import Accumulator, DecayWindow, Slices, TimeWindow, combine, load
from streammetrics.combining.periods import Period, combine_selected
from tests.kinds import CASES

FIRST, SECOND = "--since 2024-03-18 --until 2024-03-25", "--since 2024-03-25 --until 2024-04-01"


@pytest.fixture
def rows(run):
    """Three weeks in Paris, whose clocks change in the second. From then on the EU does worse."""
    random, n = np.random.default_rng(0), 3000
    at = pd.date_range("2024-03-18", "2024-04-08", n + 1, tz="Europe/Paris", inclusive="left")
    frame = pd.DataFrame({"at": at.floor("s", ambiguous=True), "y_true": random.integers(0, 3, n)})
    frame["region"], frame["os"] = random.choice(["EU", "US", "IN"], n), random.integers(0, 2, n)
    frame["age"], frame["user"] = random.integers(18, 70, n), random.integers(0, 300, n)
    is_broken = (frame["at"] >= "2024-03-25") & (frame.region == "EU") & (frame.y_true == 2)
    frame["y_pred"] = np.where(is_broken | (random.random(n) < 0.1), 0, frame.y_true)
    frame.to_json("log.jsonl", orient="records", lines=True, date_format="iso")
    return frame


COUNT = "log.jsonl --time at --every 1d --tz Europe/Paris"


@pytest.fixture(params=["history", "window"])
def stored(request, run, rows):
    if request.param == "history":
        run(f"watch {COUNT} --by region --history h --no-follow")
        return "h"
    run(f"report {COUNT} --by region --save w.state")
    return "w.state"


def between(rows, since, until):
    return rows[(rows["at"] >= since) & (rows["at"] < until)]


def assert_figures(printed, rows):
    report = json.loads(printed.out)
    assert report["n_samples"] == len(rows)
    assert report["accuracy"] == pytest.approx(metrics.accuracy_score(rows.y_true, rows.y_pred))
    expected = metrics.f1_score(rows.y_true, rows.y_pred, average="macro")
    assert report["averages"]["macro"]["f1"] == pytest.approx(expected)


def test_any_period_and_group_has_the_figures_of_its_rows(run, rows, stored):
    week = between(rows, "2024-03-25", "2024-04-01")
    for flags, expected in {
        SECOND: week,
        "--since 2024-03-24T23:00Z --until 2024-04-01T00:00+02:00": week,
        "--since 2024-04-07": between(rows, "2024-04-07", "2025"),
        "--until 2024-03-19": between(rows, "2020", "2024-03-19"),
        "--where region=US": rows[rows.region == "US"],
        f"{SECOND} --where Region=EU --where region=IN": week[week.region != "US"],
    }.items():
        assert_figures(run(f"merge {stored} {flags} --format json"), expected)
    for form in "text", "csv", "markdown", "html":
        assert run(f"merge {stored} {SECOND} --where region=EU --format {form}").out


def test_a_week_against_the_last_says_why_it_is_worse(run, stored):
    run(f"merge {stored} {FIRST} --save last.state")
    line = f"merge {stored} {SECOND} --baseline last.state"
    for printed in run(line), run(f"{line} --fail-if-worse accuracy=0.01", code=1):
        assert " fell by " in printed.out
    (cause, *_) = json.loads(run(f"{line} --format json").out)["explanation"]["causes"]
    assert (cause["where"], cause["true"], cause["pred"]) == ({"group": "EU"}, 2, 0)
    assert "--save old.state" in run(f"merge {stored} --baseline .", code=2).err
    assert "without --where" in run(f"{line} --where region=EU", code=2).err
    run(f"merge {stored} {FIRST} --where region=US --save last.state")
    run(f"{line} --where region=US --fail-if-worse accuracy=0.1")


def test_saved_periods_and_groups_add_up_to_each_row_once(run, rows, stored):
    for name, line in {
        "first": f"{stored} {FIRST}",
        "second": f"{stored} {SECOND}",
        "eu": f"{stored} --since 2024-04-01 --where region=EU",
        "rest": f"{stored} --since 2024-04-01 --where region=US --where region=IN",
        "across": f"{stored} --since 2024-03-20 --until 2024-03-27",
        "all": "first second eu rest",
        "early": "all --until 2024-03-20",
        "late": "all --since 2024-03-27",
        "us": "all --where region=US",
        "others": "all --where region=EU --where region=IN",
    }.items():
        run(f"merge {line} --save {name}")
    for parts in "all", "all first eu", "early across late", "us others":
        assert_figures(run(f"merge {parts} --format json"), rows)
    assert load("all").snapshot() == combine(stored).snapshot()
    for parts in "first across", f"eu {stored}", "us first":
        assert "overlap" in run(f"merge {parts}", code=2).err
    if stored == "h":
        assert_figures(printed := run("merge h first second --format json"), rows)
        assert "is left out" in printed.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--since 2024-03-25T00:00Z", "nearest bounds that fit are 2024-03-25 and 2024-03-26."),
        ("--until 2024-03-25T00:00", "Write 2024-03-25T00:00:00+01:00 or 2024-03-25T00:00:00+00"),
        ("--since 25/03/2024", "--since takes a date as in"),
        ("--since 2024-03-25 --until 2024-03-25", "must be earlier than --until"),
        ("--since 2024-04-08", "The steps lie between 2024-03-18 and 2024-04-08."),
        ("--where region=eu", "no rows in which region is eu. These rows have 'EU', 'IN', 'US'."),
        ("--where region=", "no rows in which region is missing"),
        ("--where os=1", "not by 'os'. They have groups by region."),
    ],
)
def test_what_cannot_be_answered_is_refused_with_the_cause(run, rows, flags, message):
    run(f"report {COUNT} --by region --save w.state")
    assert message in run(f"merge w.state {flags} --save new", code=2).err
    assert not Path("new").exists()


def test_states_that_do_not_know_their_period_are_refused(run):
    Accumulator().update([1], [1]).save("plain")
    DecayWindow(Accumulator(), "1h").update([1], [1], time=0).save("decayed")
    hours = TimeWindow(Accumulator(), "2h", "1h")
    hours.update([1, 1, 1], [1, 1, 0], time=[0, 3600, 7200]).save("hours")
    assert "plain has no times" in run("merge plain --since 1970-01-01", code=2).err
    assert "They have no groups" in run("merge plain --where a=1", code=2).err
    assert "by their age" in run("merge decayed --since 1970-01-01", code=2).err
    assert "before 1970-01-01T01:00Z" in run("merge hours --since 1970-01-01", code=2).err
    assert "would overwrite" in run("merge hours --until 1971-01-01 --save hours", code=2).err
    run("merge hours --since 1970-01-01T02:00 --save last")
    assert load("last").snapshot() == Accumulator().update([1], [0])


@pytest.mark.parametrize("naive", ["utc", "local"])
def test_a_time_with_no_zone_is_read_as_the_rows_were(run, naive):
    times = [f"2024-10-26T{hour}:30" for hour in range(10, 16)]
    pd.DataFrame({"y_true": range(6), "y_pred": range(6), "at": times}).to_csv("a.csv")
    run(f"report a.csv --time at --every 1h --tz Europe/Paris --naive-times {naive} --save w")
    run("merge w --since 2024-10-26T12:00 --until 2024-10-26T14:00 --save part")
    assert load("part").snapshot() == Accumulator().update([2, 3], [2, 3])
    said = run("merge w --until 2024-10-27T02:00", code=2 * (naive == "local")).err
    assert ("clocks of Europe/Paris change" in said) == (naive == "local")


def test_only_the_files_of_the_period_are_read(run, rows, monkeypatch):
    run(f"watch {COUNT} --history h --no-follow")
    steps, opened, open_file = sorted(Path("h").glob("*.state")), set(), open
    monkeypatch.setattr("builtins.open", lambda x, *a, **k: opened.add(x) or open_file(x, *a, **k))
    run(f"merge h {SECOND}")
    assert {Path(x) for x in opened if str(x).endswith(".state")} == {*steps[7:14]}
    steps[10].write_text("damaged")
    run(f"merge h {FIRST}")
    assert steps[10].name in run(f"merge h {SECOND}", code=2).err


def test_a_saved_past_and_a_second_history_count_too(run, rows):
    past, later = rows[:1000], rows[1000:]
    past.to_parquet("past.parquet")
    run(f"report {COUNT.replace('log.jsonl', 'past.parquet')} --save past.state")
    for name, part in ("h", later[::2]), ("other", later[1::2]):
        part.to_json("log.jsonl", orient="records", lines=True, date_format="iso")
        run(f"watch {COUNT} --history {name} --no-follow")
    line = "merge h other past.state --since 2024-03-20 --until 2024-03-27 --format json"
    assert_figures(run(line), between(rows, "2024-03-20", "2024-03-27"))
    shutil.copytree("h", "copy")
    assert_figures(run(f"{line} copy"), between(rows, "2024-03-20", "2024-03-27"))


TWO, THREE = "--by region --by os", "--by region --by os --bins age=40"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("by", "where", "query", "depth"),
    [
        ("--by region", "region=EU", "region == 'EU'", None),
        (TWO, "region=EU --where region=US", "region != 'IN'", 2),
        (TWO, "region=EU --where os=1", "region == 'EU' and os == 1", 2),
        (THREE, "os=0", "os == 0", 1),
        (THREE, "os=0 --where 'age=under 40'", "os == 0 and age < 40", 0),
    ],
)
def test_slices_and_clusters_are_those_of_the_selected_rows(run, rows, by, where, query, depth):
    run(f"report {COUNT} {by} --cluster user --examples age --save w.state")
    run(f"merge w.state {SECOND} --where {where} --save part")
    kept = between(rows, "2024-03-25", "2024-04-01").query(query)
    expected, group = Accumulator(), kept.region if depth is None else None
    if depth:
        expected = Slices(expected, depth, {"age": [40]} if "age" in by else None)
        group = kept[["region", "os", "age"][: by.count("--")]]
    expected.update(kept.y_true, kept.y_pred, group=group, cluster=kept.user, example=kept.age)
    found = load("part").snapshot()
    assert found == expected
    assert found.examples(2, 0) == expected.examples(2, 0) != []
    assert found.interval("accuracy") == expected.interval("accuracy")
    if depth == 0:
        three = "--where os=0 --where region=EU --where 'age=under 40'"
        assert "at most 2 columns" in run(f"merge w.state {three}", code=2).err


@pytest.mark.parametrize("name", CASES)
def test_every_kind_gives_the_counts_of_the_selected_rows(run, name):
    case = CASES[name]._replace(grouped=False, weighted=False)
    rows, at = case.rows(0, 240), np.arange(240) * 3600 // 10
    group = np.array(["a", "b", None])[np.arange(240) % 3]
    rows.into(TimeWindow(case.empty(), None, "1h"), time=at, group=group).save("w")
    found, _ = combine_selected(["w"], Period("1970-01-01T02:00", None), ["group=a", "group="])
    kept = (at >= 7200) & (group != "b")
    expected = rows.take(kept).into(case.empty(), group=group[kept])
    assert found.snapshot() == expected
