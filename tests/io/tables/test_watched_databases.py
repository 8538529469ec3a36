"""`watch` finds every change in a database's table, and fetches only the days that have one."""

import sqlite3
from contextlib import closing

import duckdb
import pandas as pd
import pytest

from streammetrics.watch.tables.records import RecordFormat
from tests.watch.events import last
from tests.watch.tables import JOB, counted, day_of, expected


@pytest.fixture(
    params=[
        "sqlite",
        "duckdb",
        *(pytest.param(x, marks=pytest.mark.full) for x in ("pg", "mariadb")),
    ]
)
def database(request, tmp_path):
    """The address of a database, and a function that runs a statement in it."""
    if request.param in ("sqlite", "duckdb"):
        engine = {"sqlite": sqlite3, "duckdb": duckdb}[request.param]

        def execute(sql):
            with closing(engine.connect(tmp_path / "ml.db")) as connection:
                connection.execute(sql)
                connection.commit()

        return "ml.db", execute
    connection = request.getfixturevalue(request.param)
    url = request.getfixturevalue("postgres") if request.param == "pg" else connection.url
    return url, lambda sql: connection.raw_sql(sql).close()


def test_new_late_changed_and_deleted_rows_are_all_found(run, tmp_path, database, monkeypatch):
    (address, execute), fetched, encode = database, [], RecordFormat.encode
    monkeypatch.setattr(
        RecordFormat, "encode", lambda *args: fetched.extend(found := encode(*args)) or found
    )

    def insert(rows):
        values = ", ".join(f"({x.id}, '{x.made}', {x.y_pred})" for x in rows.itertuples())
        execute(f"insert into scored values {values}")
        values = ", ".join(f"({x.id}, {x.y_true})" for x in rows.itertuples())
        execute(f"insert into labelled values {values}")
        return rows

    def check(rows):
        fetched.clear()
        flags = JOB.replace("--time at", "--time made")
        printed = run(f"watch {address} --table scored --truth-table labelled --id id {flags}")
        assert counted(tmp_path / "history") == expected(rows)
        assert "unusable-lines" not in last(printed.out)["problems"]
        assert "s3cr" not in printed.out + printed.err
        assert b"s3cr" not in (tmp_path / "history/checkpoint").read_bytes()
        return len(fetched)

    execute("create table scored (id bigint, made timestamp, y_pred integer)")
    execute("create table labelled (id bigint, y_true integer)")
    days = pd.concat([day_of(day) for day in range(5)]).assign(made=lambda x: x["at"])
    days = days.set_index("id", drop=False)
    assert check(insert(days[5:240])) == 2 * 235
    assert check(days[5:240]) == 0
    insert(days[240:])
    assert check(days[5:]) == 2 * 60

    insert(days[:5])  # which commit late, with old times and low IDs
    execute("update labelled set y_true = 1 - y_true where id = 1000007")
    execute("update scored set y_pred = 1 - y_pred where id = 2000007")
    execute("delete from scored where id = 3000007")
    days.loc[1000007, "y_true"] ^= 1
    days.loc[2000007, "y_pred"] ^= 1
    check(days := days.drop(3000007))

    execute("delete from scored where made < '2023-11-16 12:00:00'")  # retention
    execute("delete from labelled where id < 1000030")
    check(days)
