"""The password in a URL reaches no output and no file, wherever the URL is given."""

import functools
import http.server
import threading
from pathlib import Path

import pytest
import typer

from streammetrics.cli.app import build_app
from streammetrics.state import Archive
from tests.cli.test_help import write_inputs
from tests.io.tables.conftest import PASSWORD

LINES = {
    "report": "predictions.csv",
    "merge": "states",
    "compare": "predictions.csv --against old",
    "backtest": "predictions.csv --time at --reference-until 2024-05-15",
    "watch": "events.jsonl --time at --no-follow",
}


def assert_no_secret(printed):
    assert "s3cr" not in printed.out + printed.err
    for path in Path().rglob("*"):
        assert "s3cr" not in str(path)
        if path.is_file():
            assert b"s3cr" not in path.read_bytes(), path
            if path.suffix == ".state":
                assert "s3cr" not in str(Archive.read(path).state), path


@pytest.fixture
def attempt(run):
    """Like `run`, for a command that may succeed or be refused."""

    def call(line):
        try:
            return run(line, 2)
        except AssertionError:
            return run(line)

    write_inputs()
    return call


@pytest.mark.full
@pytest.mark.parametrize("name", LINES)
@pytest.mark.parametrize("password", [PASSWORD, "a b?c='s3cr' s3cr"], ids=["right", "with spaces"])
def test_a_url_in_the_wrong_place_is_refused_without_its_password(
    attempt, postgres, name, password
):
    url = '"' + postgres.replace(PASSWORD, password) + '"'
    command = typer.main.get_command(build_app([name])).commands[name]
    places = {"FILE", "STATE", "DIR", "SOURCE", "URL", "N"}
    flags = [x.opts[0] for x in command.params if x.metavar in places]
    for line in (f"{name} {url}", *(f"{name} {LINES[name]} {flag} {url}" for flag in flags)):
        assert_no_secret(attempt(line + " --no-follow" * (line == f"watch {url}")))
    for line in (url, f"demo {url}", f"{name} {LINES[name]} --format {url}"):
        assert_no_secret(attempt(line))


@pytest.mark.full
def test_a_password_from_the_environment_opens_the_database(run, postgres, pg, monkeypatch):
    pg.con.execute(
        "CREATE TABLE configured AS SELECT n id, n % 2 y_true, n % 2 y_pred, n % 3 % 2 old, "
        "timestamptz '2024-04-01Z' + n * interval '1 hour' AS at FROM generate_series(1, 1200) n"
    )
    url = postgres.replace(PASSWORD, "${DATABASE_PASSWORD}")
    Path("c.toml").write_text(
        f"""
        files = "{url}"
        table = "configured"
        [report]
        time = "at"
        save = "counts.state"
        [watch]
        time = "at"
        history = "kept"
        every = "1w"
        follow = false
        [compare]
        against = "old"
        [backtest]
        time = "at"
        reference-until = 2024-05-10
        """
    )
    monkeypatch.setenv("DATABASE_PASSWORD", PASSWORD)
    for name in "report", "compare", "backtest":
        for form in "json", "html":
            assert_no_secret(run(f"{name} --config c.toml --format {form}"))
    assert_no_secret(run("watch --config c.toml"))
    assert_no_secret(run("merge kept --format html"))
    assert_no_secret(run("merge counts.state --baseline counts.state --format html"))
    monkeypatch.setenv("DATABASE_PASSWORD", "s3cr%41 'wrong'")
    for name in "report", "watch --history new", "watch":
        assert_no_secret(refused := run(f"{name} --config c.toml", 2))
        assert "password authentication failed" in refused.err
    monkeypatch.delenv("DATABASE_PASSWORD")
    assert "DATABASE_PASSWORD is not set" in run("report --config c.toml", 2).err


def test_the_password_of_a_web_server_stays_out_of_results(run, tmp_path, monkeypatch):
    class Files(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    write_inputs()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(Files, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        site = f"http://me:s3cr@127.0.0.1:{server.server_port}"
        try:
            for line in (
                f"report {site}/run1.csv?token=s3cr --save a.state --checkpoint progress",
                f"report run1.csv --truth {site}/gold.csv --id id --save b.state",
                f"merge {site}/a.state --baseline {site}/a.state?token=s3cr --save c.state",
                f"compare {site}/run1.csv {site}/run2.csv?token=s3cr --id id",
                f"backtest {site}/history/0.state --reference-until 2024-05-15",
            ):
                for form in "json", "html":
                    assert_no_secret(run(f"{line} --format {form}"))
            assert_no_secret(
                run(f"watch events.jsonl --reference {site}/a.state --checkpoint w --no-follow")
            )
        finally:
            server.shutdown()


@pytest.mark.full
def test_a_traceback_holds_no_password(run, postgres, monkeypatch):
    def fail(locations):
        raise KeyError(locations)

    monkeypatch.setattr("streammetrics.combining.discovery.find_states", fail)
    assert_no_secret(printed := run(f"merge {postgres}", 70))
    assert "KeyError" in printed.err
