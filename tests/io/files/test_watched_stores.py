"""`watch` over Delta tables and buckets."""

import pandas as pd
import pytest

from tests.watch.events import last
from tests.watch.tables import JOB, age, counted, day_of, expected


@pytest.mark.parametrize("partition_by", [["day"], None])
def test_a_delta_table_is_followed_through_all_its_operations(run, tmp_path, needs, partition_by):
    deltalake, path = needs(module="deltalake"), tmp_path / "delta"
    days = [day_of(day).assign(day=day) for day in range(5)]

    def check():
        age(*path.rglob("*.parquet"))
        printed = run(f"watch delta {JOB}").out
        assert counted(tmp_path / "history") == expected(*days)
        return last(printed).get("n_removed", 0)

    for rows in days:
        for half in (rows[:30], rows[30:]):
            half = half.reset_index(drop=True)
            deltalake.write_deltalake(path, half, mode="append", partition_by=partition_by)
    assert check() == 0
    days[2] = day_of(2, 40, seed=1).assign(day=2)
    deltalake.write_deltalake(path, days[2], mode="overwrite", predicate="day = 2")
    assert check() == 60
    deltalake.DeltaTable(path).optimize.compact()
    assert check() == 60
    deltalake.DeltaTable(path).delete("day < 2 or id = 3000007")
    days[3] = days[3].drop(7)
    deltalake.DeltaTable(path).vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert check() == 61


@pytest.mark.full
def test_a_bucket_is_followed(run, tmp_path, s3):
    days = [day_of(day) for day in range(3)]

    def put(name, rows):
        s3.store.pipe(f"{s3.url}/{name}", rows.to_parquet(index=False))

    def check():
        run(f"watch {s3.url}/p --id id --truth {s3.url}/t.parquet {JOB}")
        assert counted(tmp_path / "history") == expected(*days)

    for day, rows in enumerate(days):
        put(f"p/day={day}/a.parquet", rows.drop(columns="y_true"))
    put("t.parquet", pd.concat(days)[["id", "y_true"]])
    check()
    days[1] = day_of(1, 50, seed=1)
    s3.store.rm([f"{s3.url}/p/day={day}/a.parquet" for day in (0, 1)])
    put("p/day=1/b.parquet", days[1].drop(columns="y_true"))
    put("t.parquet", pd.concat(days[1:])[["id", "y_true"]])
    check()
