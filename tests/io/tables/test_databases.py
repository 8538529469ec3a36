"""The command on SQLite, DuckDB, and real PostgreSQL and MariaDB servers."""

import json
import sqlite3
from contextlib import closing
from urllib.parse import quote

import duckdb
import pytest

from streammetrics import Accumulator, evaluate, load
from streammetrics.io import drivers
from tests.io.tables.conftest import PASSWORD

VALUES = "VALUES ('a', 'a', 'v1'), ('A', 'a', 'v1'), ('a', 'A', 'v1'), ('b\\', 'b\\', 'V1')"
OF_V1 = Accumulator().update([*"aAa"], [*"aaA"])


def sqlite(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def test_sqlite_by_url_and_by_path(run, tmp_path):
    columns = ", ".join(f"{name} TEXT COLLATE NOCASE" for name in ("y_true", "y_pred", "model"))
    sqlite(tmp_path / "a.db", f'CREATE TABLE "my rows" ({columns}); INSERT INTO "my rows" {VALUES}')
    for address in (
        "a.db",
        "sqlite:///a.db",
        f"sqlite:///{tmp_path}/a.db",
        f"sqlite://{tmp_path}/a.db",
    ):
        run(f"report {address} --table 'my rows' --where model=v1 --text-labels --save counts")
        assert load(tmp_path / "counts") == OF_V1
    assert "4 rows" in run("compare a.db --table 'my rows' --against y_true --text-labels").out
    assert "There is no table" in run("report a.db --table 'x; DROP TABLE y'", 2).err
    assert "with --table" in run("report sqlite:///a.db", 2).err
    assert "No such file" in run("report sqlite:///b.db --table t", 2).err
    assert not (tmp_path / "b.db").exists()


def test_the_truth_may_be_in_a_database(run, tmp_path):
    sqlite(
        tmp_path / "a.db", "CREATE TABLE gold (id INT, y TEXT); INSERT INTO gold VALUES (1, 'a')"
    )
    sqlite(tmp_path / "a.db", "INSERT INTO gold VALUES (2, 'b')")
    (tmp_path / "p.csv").write_text("id,y\n2,a\n1,a\n")
    line = "report p.csv --truth a.db --id id --true y --pred y --save counts"
    assert "The truth is a database" in run(line, 2).err
    assert "Its tables are: 'gold'" in run(f"{line} --table t", 2).err
    run(f"{line} --table gold")
    assert load(tmp_path / "counts") == Accumulator().update([*"ab"], [*"aa"])


def test_evaluate_reads_and_joins_tables_of_databases(run, tmp_path):
    for name in ("a.sqlite", "b"):
        script = """CREATE TABLE t (id INT, y INT); INSERT INTO t VALUES (1, 0), (2, 1), (3, 1);
            CREATE TABLE gold (id INT, y INT); INSERT INTO gold VALUES (3, 0), (2, 1), (1, 0)"""
        sqlite(tmp_path / name, script)
    path, joined = tmp_path / "a.sqlite", Accumulator().update([0, 1, 0], [0, 1, 1])
    with pytest.raises(ValueError, match=r"a SQLite database.* with table="):
        evaluate(path, "y", "y")
    assert evaluate(path, "id", "y", table="t") == Accumulator().update([1, 2, 3], [0, 1, 1])
    for truth in (None, path, "b"):
        assert (
            evaluate(path, "y", "y", table="t", truth=truth, truth_table="gold", id="id") == joined
        )
    line = "report a.sqlite --table t --true y --pred y --id id --save counts"
    assert "with --truth-table" in run(f"{line} --truth b", 2).err
    for truth in ("", "--truth a.sqlite", f"--truth {path}"):
        assert "compared with itself" in run(f"{line} {truth} --truth-table t", 2).err
    run(f"{line} --truth b --truth-table gold")
    assert load(tmp_path / "counts") == joined
    with pytest.raises(ValueError, match="table= takes one database"):
        evaluate({"y_true": [1], "y_pred": [1]}, table="t")


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ("(1, 1, 1), (1, 1.5, 1)", "", "the fractional value 1.5"),
        ("(1, 1, 1), (1, 1, 'heavy')", "--weight w", "the value 'heavy'"),
        ("(1, 1, 1), (1, 1, 'high')", "--score w", "the value 'high'"),
        ("(1, 1, 1), (1, 1, 'n/a')", "--score w", "y_score has a missing value"),
    ],
)
def test_sqlite_values_that_are_not_of_their_columns_type_are_refused(
    run, tmp_path, rows, flags, message
):
    sqlite(
        tmp_path / "a.db",
        f"CREATE TABLE t (y_true INT, y_pred INT, w REAL); INSERT INTO t VALUES {rows}",
    )
    assert message in run(f"report a.db --table t {flags}", 2).err


@pytest.mark.full
def test_a_duckdb_file(run, tmp_path):
    with duckdb.connect(tmp_path / "a.db") as connection:
        connection.execute("CREATE TABLE t (y_true TEXT COLLATE NOCASE, y_pred TEXT, model TEXT)")
        connection.execute(f"INSERT INTO t {VALUES}")
    run("report a.db --table t --where model=v1 --text-labels --save counts")
    assert load(tmp_path / "counts") == OF_V1


@pytest.mark.full
@pytest.mark.parametrize("kind", ["text", "text COLLATE loose", "citext", "grade", "varchar(9)"])
def test_postgres_keeps_labels_apart(run, tmp_path, postgres, pg, kind):
    pg.con.execute(f"""
        DROP SCHEMA IF EXISTS s CASCADE; CREATE SCHEMA s; SET search_path = s, public;
        CREATE EXTENSION IF NOT EXISTS citext SCHEMA public;
        CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE TYPE grade AS ENUM ('a', 'A', 'b\\', 'v1', 'V1');
        CREATE TABLE t (y_true {kind}, y_pred {kind}, model {kind}); INSERT INTO t {VALUES};
        SET search_path = public""")
    run(f"report {postgres} --table s.t --where model=v1 --text-labels --save counts")
    assert load(tmp_path / "counts") == OF_V1
    run(f"report {postgres} --table s.t --text-labels --save counts")
    assert load(tmp_path / "counts").labels == ["A", "a", "b\\"]


@pytest.mark.full
def test_postgres_types_and_a_truth_file(run, tmp_path, postgres, pg):
    pg.con.execute("""CREATE TABLE typed AS SELECT md5(n::text)::uuid id, n % 2 = 0 y,
        n / 7::numeric p, md5('g')::uuid g,
        '2024-05-01 12:00+09'::timestamptz + n * '1 day'::interval AS at,
        jsonb_build_object('label', n > 1) j FROM generate_series(0, 3) n""")
    line = f"report {postgres} --table typed --format json"
    found = json.loads(run(f"{line} --true y --score p --weight p --by g --time at").out)
    assert (found["n_samples"], len(found["timeline"]), len(found["groups"][0]["group"])) == (
        4,
        4,
        36,
    )
    assert json.loads(run(f"{line} --true y --pred y --by g --weight p").out)["accuracy"] == 1
    rows = pg.con.execute("SELECT id, y FROM typed").fetchall()
    (tmp_path / "gold.csv").write_text("id,y_true\n" + "".join(f"{key},{y}\n" for key, y in rows))
    assert json.loads(run(f"{line} --pred y --truth gold.csv --id id").out)["accuracy"] == 1


@pytest.mark.full
def test_passwords_reach_no_output_and_no_state(run, tmp_path, postgres, pg):
    pg.con.execute("CREATE TABLE plain AS SELECT 1 y_true, 1 y_pred")
    encoded = postgres.replace(PASSWORD, quote(PASSWORD, safe=""))
    as_option = postgres.replace(f":{PASSWORD}", "") + f"?password={quote(PASSWORD, safe='')}"
    for line, code in [
        (f"{encoded} --table plain --save counts --format html", 0),
        (f"{as_option} --table plain", 0),
        (f"{postgres} --table nothing", 2),
        (f"{postgres} --table plain --true nothing", 2),
        (f"{postgres}x --table plain", 2),
        (f"{postgres.replace('me:', 'me:x')} --table plain", 2),
        (f"{postgres}?sslmode=s3cr --table plain".replace(PASSWORD, "s3cr"), 2),
        (f"{postgres}", 2),
        (f"{postgres} {postgres} --table plain", 2),
        (f"{postgres} --table plain --truth {postgres} --id id", 2),
        (f"{postgres} --table plain --truth {postgres}x --truth-table t --id id", 2),
    ]:
        printed = run(f"report {line}", code)
        assert "s3cr" not in printed.out + printed.err
    assert b"s3cr" not in (tmp_path / "counts").read_bytes()
    assert "s3cr" not in run(f"merge {postgres}", 2).err + run(f"watch {postgres}", 2).err


@pytest.mark.full
@pytest.mark.parametrize("kind", ["TEXT", "TEXT CHARSET latin1", "VARCHAR(3000) CHARSET utf16"])
def test_mariadb_keeps_labels_apart(run, tmp_path, mariadb, kind):
    true = ["a", "A", "a ", "é", "e", "b\\", "x" * 2000 + "1", "x" * 2000 + "2", "a"]
    pred, model = ["a"] * 9, ["é"] * 8 + ["É"]
    with mariadb.begin() as cursor:
        cursor.execute(f"CREATE OR REPLACE TABLE t (y_true {kind}, y_pred {kind}, model {kind})")
        cursor.executemany(
            "INSERT INTO t VALUES (%s, %s, %s)", [*zip(true, pred, model, strict=True)]
        )
    for flags, n in (("", 9), ("--where model=é", 8), ("--where model=é --where model=猫", 8)):
        run(f"report {mariadb.url} --table t --text-labels {flags} --save counts")
        assert load(tmp_path / "counts") == Accumulator().update(true[:n], pred[:n])


@pytest.mark.full
def test_mariadb_types_and_a_join(mariadb, run):
    with mariadb.begin() as cursor:
        cursor.execute("""CREATE TABLE typed (id BIGINT UNSIGNED, y ENUM('cat', 'dog'), ok BOOL,
            w DECIMAL(4, 2), at TIMESTAMP)""")
        cursor.execute(f"""INSERT INTO typed VALUES ({2**63 + 1}, 'cat', 1, 0.5, '2024-05-01'),
            ({2**63 + 2}, 'dog', 0, 1.5, '2024-05-02'), (NULL, 'dog', NULL, 1, '2024-05-02')""")
    truth = {"id": [str(2**63 + 2), str(2**63 + 1)], "y": ["cat", "cat"]}
    with pytest.warns(UserWarning, match="with no truth: 1"):
        found = evaluate(
            mariadb.table("typed"), "y", "y", truth=truth, id="id", into=Accumulator(missing="skip")
        )
    assert (found.n_samples, found.accuracy()) == (2, 0.5)
    line = f"report {mariadb.url} --table typed --true y --pred y --weight w --by ok --format json"
    assert [group["group"] for group in json.loads(run(line).out)["groups"]] == [0, 1, None]
    assert len(json.loads(run(f"{line} --time at").out)["timeline"]) == 2


def test_text_is_streamed_from_an_engine_that_may_not_keep_it_apart(run, tmp_path, monkeypatch):
    columns = ", ".join(f"{name} TEXT COLLATE NOCASE" for name in ("y_true", "y_pred", "model"))
    sqlite(tmp_path / "a.db", f"CREATE TABLE t ({columns}); INSERT INTO t {VALUES}")
    monkeypatch.delitem(drivers._BY_BYTES, "sqlite")
    monkeypatch.delattr(drivers, "group_by")
    run("report a.db --table t --where model=v1 --text-labels --save counts")
    assert load(tmp_path / "counts") == OF_V1
