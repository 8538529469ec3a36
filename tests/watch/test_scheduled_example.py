"""The commands in examples/scheduled run as cron and systemd would run them."""

import json
import re
import shlex
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing

import pandas as pd
import pytest
from sklearn.metrics import accuracy_score

from tests.command import PROGRAM, ROOT
from tests.watch.events import DAY, START, last
from tests.watch.tables import day_of, write


@pytest.fixture
def site(tmp_path):
    """The example's /srv/monitor."""
    folder = shutil.copytree(ROOT / "examples/scheduled", tmp_path / "monitor")
    for path in folder.iterdir():
        path.write_text(path.read_text().replace("/srv/monitor", str(folder)))
    (folder / "venv/bin").mkdir(parents=True)
    (folder / "venv/bin/streammetrics").symlink_to(shutil.which(PROGRAM))
    return folder


@pytest.mark.slow
def test_cron_and_systemd_open_one_incident_between_them(site, run, receiver, monkeypatch):
    secrets = {"TRUTH_DATABASE": site / "shop.db", "ALERT_WEBHOOK": receiver.url}
    (site / "secrets.env").write_text("".join(f"{x}='{y}'\n" for x, y in secrets.items()))
    first = int(time.time() - START) // DAY - 40  # so that the last day is yesterday
    days = [day_of(first + n, 300, error=0.05) for n in range(40)]
    for day in days[33:]:
        day.loc[day.shop == "web", "y_pred"] = 1 - day.y_true

    def deliver(n_days):
        for n, day in enumerate(days[:n_days]):
            if not (path := site / f"predictions/{n}.parquet").exists():
                write(path, day.drop(columns="y_true"))
        with closing(sqlite3.connect(site / "shop.db")) as database:
            truths = pd.concat(days[: n_days - 2])[["id", "y_true"]]
            truths.to_sql("labels", database, if_exists="replace", index=False)

    deliver(39)
    line = (site / "crontab").read_text().splitlines()[-1].split(maxsplit=5)[-1]
    subprocess.run(["/bin/sh", "-c", line], cwd="/", check=True)
    assert last((site / "monitor.jsonl").read_text())["status"] == "incident"

    deliver(40)
    unit = dict(re.findall(r"(?m)^(\w+)=(.*)", (site / "streammetrics.service").read_text()))
    for setting in shlex.split((site / unit["EnvironmentFile"]).read_text()):
        monkeypatch.setenv(*setting.split("=", 1))
    printed = run(unit["ExecStart"].removeprefix(f"{site}/venv/bin/streammetrics "))
    assert last(printed.out)["status"] == "incident"
    (incident,) = (x for x in receiver.incidents() if x["type"] == "incident")
    assert "web" in json.dumps(incident)
    assert "s3cr" not in printed.out + printed.err + (site / "monitor.jsonl").read_text()
    assert not any(b"s3cr" in x.read_bytes() for x in (site / "history").rglob("*") if x.is_file())

    week = pd.concat(days[28:35])
    since, until = (days[n]["at"].min().date() for n in (28, 35))
    line = f"merge --config {site}/monitor.toml --since {since} --until {until} --format json"
    expected = accuracy_score(week.y_true, week.y_pred)
    assert json.loads(run(line).out)["accuracy"] == pytest.approx(expected)


@pytest.mark.full
def test_systemd_accepts_the_units(site, needs):
    program = needs(program="systemd-analyze")
    units = [site / f"streammetrics.{suffix}" for suffix in ("service", "timer")]
    done = subprocess.run([program, "verify", *units], capture_output=True, text=True, check=True)
    assert "streammetrics" not in done.stderr  # An unknown setting is only a warning.
