"""Old steps can be archived and deleted as the manual says, whether or not a watcher runs."""

import json
import signal
from pathlib import Path

import pytest

from streammetrics import combine
from tests.command import EAGER, eventually
from tests.watch.events import DAY, START, append, last, records, traffic
from tests.watch.tables import JOB, day_of, write

LINE = "watch log --time at --by shop --history h --every 12h"
ONCE = f"{LINE} --no-follow"
EVENTS = list(traffic(44, breaks_at=40, per_hour=10))  # from 15 November 2023


def days(first, stop):
    return [x for x in EVENTS if first <= (x["at"] - START) / DAY < stop]


def archive(run, pattern):
    run(f"merge 'h/{pattern}' --save archive.state")
    for path in Path("h").rglob(pattern):
        path.unlink()


def n_rows(*states):
    return combine(states).snapshot().n_samples


def opened(printed):
    return [x["group"] for x in records(printed, "incident") if x["state"] == "opened"]


def test_a_running_watcher_goes_on_judging(cli, run, tmp_path):
    append(tmp_path / "log", *days(0, 35))
    with (tmp_path / "out").open("w") as out, cli.start(LINE, EAGER, stdout=out) as watcher:

        def holds(n, *states):
            return eventually(lambda: [*Path("h").glob("*.state")] and n_rows(*states) == n, 180)

        holds(len(days(0, 35)), "h")
        period = "merge h --since 2023-11-20 --until 2023-11-27 --format json"
        assert json.loads(run(period).out)["n_samples"] == len(days(5, 12))
        archive(run, "2023-11-*.state")  # with all steps that the alarm learned from
        append(tmp_path / "log", *days(35, 44))
        holds(len(EVENTS), "archive.state", "h")
        watcher.send_signal(signal.SIGINT)
        watcher.wait()
    assert "kiosk" in opened((tmp_path / "out").read_text())
    assert last(run(ONCE).out)["status"] == "incident"
    assert n_rows("archive.state", "h") == len(EVENTS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n_days", "flags"), [(20, ""), (20, "--min-drop 0.02"), (35, "--min-drop 0.02")]
)
def test_after_a_restart_the_alarm_works_or_says_that_it_learns(run, tmp_path, n_days, flags):
    append(tmp_path / "log", *days(0, n_days))
    run(ONCE)
    archive(run, "2023-11-*.state")  # which are the first 16 days
    is_too_short = flags and n_days == 20
    assert last(run(f"{ONCE} {flags}").out)["status"] == ("learning" if is_too_short else "healthy")
    assert not [*Path("h").glob("2023-11-*")]
    append(tmp_path / "log", *days(n_days, 44))
    assert "kiosk" in opened(run(f"{ONCE} {flags}").out)
    assert n_rows("archive.state", "h") == len(EVENTS)


@pytest.mark.parametrize("cause", ["late row", "lost checkpoint"])
def test_a_step_that_is_written_again_is_never_added_to_its_archive(run, tmp_path, cause):
    append(tmp_path / "log", *(events := days(14, 18)))
    run(line := f"{ONCE} --id id")
    archive(run, "2023-11-*.state")
    if cause == "late row":
        corrected = events[1] | {"y_true": 1 - events[1]["y_true"]}
        append(tmp_path / "log", events[0] | {"id": -1}, corrected)
    else:
        (tmp_path / "h/checkpoint").unlink()
    run(line)
    assert "hold the same step of a history" in run("merge archive.state h", code=2).err
    for path in Path("h").rglob("2023-11-*.state"):
        path.unlink()
    assert n_rows("archive.state", "h") == len(events)


def test_a_partition_that_is_rewritten_after_its_step_was_archived_stops_nothing(run, tmp_path):
    line = f"watch parts {JOB.replace('--history history', '--history h')}"
    for day in range(14, 18):
        write(tmp_path / f"parts/{day}.parquet", day_of(day))
    run(line)
    archive(run, "2023-11-*.state")
    write(tmp_path / "parts/14.parquet", day_of(14, 70, seed=1))
    write(tmp_path / "parts/18.parquet", day_of(18))
    run(line)
    assert "hold the same step of a history" in run("merge archive.state h", code=2).err
    assert n_rows("archive.state", "h/2023-12-*.state") == 5 * 60
