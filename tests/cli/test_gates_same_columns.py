"""A gate compares like with like: the same truth, the same sort of rows, and two models."""

import json

import numpy as np
import pandas as pd
import pytest

GATE = "--baseline old.state --fail-if-worse accuracy=0.01"


@pytest.fixture(autouse=True)
def table(run):
    """Both models err in every fifth row, but `worse` in two of five."""
    n = np.arange(600)
    true, wrong = n % 2, n % 5 == 0
    columns = {"y_true": true, "gold": true, "old": true ^ wrong, "y_pred": true ^ wrong}
    columns |= {"worse": true ^ (n % 5 < 2), "n": 1, "m": 1, "row": n}
    columns |= {"region": np.array(["EU", "US", "JP"])[n // 200], "model": 1 + n // 300}
    columns |= {"day": np.array(["2024-05-01", "2024-05-02", "2024-05-03"])[n // 200]}
    pd.DataFrame(columns | {"p": 0.1 + 0.8 * columns["old"]}).to_csv("t.csv", index=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "now", "setting"),
    [
        ("--true gold", "", "true"),
        ("--count n", "", "count"),
        ("", "--count n", "count"),
        ("--count n", "--count m", "count"),
        ("--where region=EU", "", "where"),
        ("", "--where region=EU", "where"),
        ("--where region=EU --where region=US", "--where region=EU", "where"),
        ("--where region=EU --where day=2024-05-01", "--where day=2024-05-02", "where"),
    ],
)
def test_another_truth_count_or_filter_is_refused_unless_it_is_allowed(run, before, now, setting):
    run(f"report t.csv {before} --save old.state")
    run(f"report t.csv {now} --save new.state")
    for line in (f"report t.csv {now} {GATE}", f"merge new.state {GATE}"):
        assert f"the same --{setting} or" in (error := run(line, 2).err)
        assert f"pass --allow-change {setting}." in error
        (change,) = json.loads(run(f"{line} --allow-change {setting} --format json").out)["changes"]
        assert (change["baseline"], change["value"]) == (0.8, 0.8)
        run(f"{line} --allow-change {'true' if setting == 'where' else 'where'}", 2)
    run(f"report t.csv {before} {GATE}")
    run(f"report t.csv {now} --pred worse --allow-change {setting} {GATE}", 1)


@pytest.mark.parametrize(
    ("before", "now"),
    [
        ("--where day=2024-05-01", "--where day=2024-05-02"),
        ("--where day=2024-05-01 --where day=2024-05-02", "--where day=2024-05-02"),
        ("", "--where day=2024-05-02"),
        ("--where model=1", "--where model=2"),
        ("--where region=EU --where region=US", "--where Region=US --where Region=EU"),
        ("--pred old --count n --true Y_TRUE", "--count N"),
    ],
)
def test_other_dates_another_model_and_other_spellings_need_no_flag(run, before, now):
    run(f"report t.csv {before} --save old.state")
    assert "The gate passed" in run(f"report t.csv {now} {GATE}").out


@pytest.mark.parametrize(
    "models",
    [
        "--pred old --against 3",
        "--pred 3 --against old",
        "--against 4",
        "--pred 4 --against -9",
        "--pred old --against worse --against 3",
        "--score p --against 12",
    ],
)
def test_a_column_is_not_compared_with_itself_under_its_position(run, models):
    assert "both may be the same column" in run(f"compare t.csv {models}", 2).err


@pytest.mark.parametrize(
    ("models", "change"),
    [
        ("--pred old --against 5", -0.2),
        ("--pred old --against y_pred", 0),
        ("--pred 3 --against 4", 0),
    ],
)
def test_two_columns_are_compared_however_they_are_named(run, models, change):
    accuracy, _ = json.loads(run(f"compare t.csv {models} --format json").out)["metrics"]
    assert accuracy["difference"] == pytest.approx(change)


@pytest.mark.parametrize("flags", ["", "--confidence 0.9 --by region", "--time day"])
def test_the_ids_of_rows_are_not_called_clusters(run, flags):
    table = pd.read_csv("t.csv")
    table.assign(y_true=table["row"] % 3).to_csv("t.csv", index=False)

    def speaks_of_clusters(line):
        return "cluster" in run(f"{line} --format html").out

    assert not speaks_of_clusters(f"report t.csv --id row {flags} --save ids.state")
    assert not speaks_of_clusters("merge ids.state")
    assert speaks_of_clusters(f"report t.csv --cluster row {flags}")
