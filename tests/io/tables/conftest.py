"""Each sort of source, as a function from an Arrow table to it."""

import functools
import importlib
import itertools
import os
import shutil
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pytest

from tests.command import free_port

PASSWORD = "s3cr@t/pa+ss#1"
_numbers = itertools.count()


@pytest.fixture(scope="session")
def postgres(needs):
    """The URL of a server of our own. It does not run as root, so then it runs as nobody."""
    needs(module="psycopg")
    programs, port = Path(needs(program="initdb")).resolve().parent, free_port()
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)

        def run(program, line):
            command = [programs / program, "-D", "data", *line]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run(
            "initdb",
            ["-U", "me", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale"],
        )
        options = (
            f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c fsync=off"
        )
        run("pg_ctl", ["-o", options, "-l", "log", "start"])
        yield f"postgresql://me:{PASSWORD}@127.0.0.1:{port}/postgres"
        run("pg_ctl", ["-m", "immediate", "stop"])


@pytest.fixture(scope="session")
def pg(postgres):
    import ibis

    port = int(postgres.rpartition(":")[2].partition("/")[0])
    connection = ibis.postgres.connect(
        host="127.0.0.1", port=port, user="me", password=PASSWORD, database="postgres"
    )
    yield connection
    connection.disconnect()


@pytest.fixture(scope="session")
def mariadb(needs):
    """A connection to a server of our own, which has no accounts, with its URL as `url`."""
    import ibis

    driver, program, port = needs(module="MySQLdb"), needs(program="mariadbd"), free_port()
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "ml").mkdir()  # which is a database
        for path in (folder, Path(folder, "ml")) if user else ():
            shutil.chown(path, user)
        command = [program, "--no-defaults", "--skip-grant-tables", "--skip-name-resolve"]
        command += ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/socket"]
        command += [f"--datadir={folder}", "--log-error=log", "--secure-file-priv=."]
        command += ["--character-set-server=utf8mb4", "--innodb-flush-log-at-trx-commit=0"]
        with subprocess.Popen(command, user=user, cwd=folder) as server:
            try:
                connection, deadline = None, time.monotonic() + 120
                while connection is None:
                    is_starting = server.poll() is None and time.monotonic() < deadline
                    assert is_starting, Path(folder, "log.err").read_text()
                    time.sleep(0.1)
                    with suppress(driver.OperationalError):
                        connection = ibis.mysql.connect(host="127.0.0.1", port=port, database="ml")
                connection.url = f"mariadb://me@127.0.0.1:{port}/ml"
                yield connection
            finally:
                server.kill()


@pytest.fixture(scope="session")
def spark_connect(spark):
    from pyspark.sql.connect.session import SparkSession

    port = spark.conf.get("spark.connect.grpc.binding.port")
    session = SparkSession(f"sc://127.0.0.1:{port}")
    yield session
    session.client.close()


def _in_sql(connection, table, mark, quote='"'):
    """Through the driver itself, so that nulls and NaNs arrive as they are."""
    from ibis import Schema

    name, types = f"t{next(_numbers)}", connection.compiler.type_mapper
    columns = (
        f"{quote}{n.replace(quote, quote * 2)}{quote} {types.to_string(t)}"
        for n, t in Schema.from_pyarrow(table.schema).items()
    )
    with closing(connection.con.cursor()) as cursor:
        cursor.execute(f"CREATE TABLE {name} ({', '.join(columns)})")
        rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
        cursor.executemany(
            f"INSERT INTO {name} VALUES ({','.join([mark] * table.num_columns)})", rows
        )
    return connection.table(name)


def _sqlite(table, _):
    import ibis

    if any(pa.types.is_nested(kind) for kind in table.schema.types):
        pytest.skip("SQLite has no nested types")
    return _in_sql(ibis.sqlite.from_connection(sqlite3.connect(":memory:")), table, "?")


def _postgres(table, request):
    if any(pa.types.is_struct(kind) for kind in table.schema.types):
        pytest.skip("PostgreSQL has no unnamed structs")
    return _in_sql(request.getfixturevalue("pg"), table, "%s")


def _mariadb(table, request):
    if any(pa.types.is_nested(kind) for kind in table.schema.types):
        pytest.skip("MariaDB has no nested types")
    for place, cells in enumerate(table.columns):
        if pa.types.is_floating(cells.type):
            if pc.any(pc.is_inf(cells)).as_py():
                pytest.skip("MariaDB has no infinity")
            without_nan = pc.if_else(pc.is_nan(cells), None, cells)  # nor has SQLite
            table = table.set_column(place, table.field(place), without_nan)
    return _in_sql(request.getfixturevalue("mariadb"), table, "%s", quote="`")


def _halves(table):
    return table[: len(table) // 2], table[:0], table[len(table) // 2 :]


def _pandas(table):
    return table.to_pandas(types_mapper=pd.ArrowDtype)


def _dask(table, request):
    dd = request.getfixturevalue("needs")(module="dask.dataframe")
    return dd.from_map(_pandas, _halves(table), meta=_pandas(table[:0]), enforce_metadata=False)


def _dataset(table, request):
    return request.getfixturevalue("needs")(module="datasets").Dataset(table)


def _streamed_dataset(table, request):
    rows = _dataset(table if len(table) else pa.table({"x": [0]}), request)
    return rows.to_iterable_dataset().take(len(table))


def _spark(session, table, request):
    from pyspark.sql.pandas.types import from_arrow_schema

    return request.getfixturevalue(session).createDataFrame(table, from_arrow_schema(table.schema))


QUICK = {
    "pandas": lambda table, _: _pandas(table),
    "polars": lambda table, _: pl.from_arrow(table),
    "lazy polars": lambda table, _: pl.from_arrow(table).lazy(),
    "arrow stream": lambda table, _: table.to_reader(7),
    "arrow dataset": lambda table, _: pyarrow.dataset.dataset(list(_halves(table))),
    "frames": lambda table, _: (
        part.to_pydict() if n else part for n, part in enumerate(_halves(table))
    ),
    "duckdb": lambda table, _: duckdb.connect().from_arrow(table),
    "sqlite": _sqlite,
}
FULL = {
    "postgres": _postgres,
    "mariadb": _mariadb,
    "ibis on duckdb": lambda table, _: importlib.import_module("ibis").memtable(table),
    "dask": _dask,
    "dataset": _dataset,
    "streamed dataset": _streamed_dataset,
    "spark": functools.partial(_spark, "spark"),
    "spark connect": functools.partial(_spark, "spark_connect"),
}


@pytest.fixture(params=[*QUICK, *(pytest.param(name, marks=pytest.mark.full) for name in FULL)])
def source(request):
    return lambda table: (QUICK | FULL)[request.param](pa.table(table), request)
