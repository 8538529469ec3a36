"""`watch` over daily partitions: what one more day costs after a week, and after a year."""

import json
import resource
import sqlite3
from contextlib import closing

import pytest

from benchmarks import workloads as w
from tests.watch.tables import day_of, write

ROWS_A_DAY = 5000


def _cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


@pytest.mark.parametrize("truths", ["beside", "in a database"])
def test_one_more_day(note, tmp_path, truths):
    def cost_after(n_days):
        folder = tmp_path / str(n_days)
        folder.mkdir()
        flags = ["--time", "at", "--by", "shop", "--every", "1d", "--no-follow"]
        if truths != "beside":
            flags += ["--id", "id", "--truth", folder / "labels.db", "--truth-table", "labels"]
        command = w.command("watch", folder / "p", "--history", folder / "history", *flags)
        costs = []
        for days in (range(n_days), [n_days], [n_days + 1]):
            with closing(sqlite3.connect(folder / "labels.db")) as database:
                for day in days:
                    write(folder / f"p/day={day}/a.parquet", rows := day_of(day, ROWS_A_DAY))
                    rows[["id", "y_true"]].to_sql(
                        "labels", database, if_exists="append", index=False
                    )
            start, (printed, peak) = _cpu_seconds(), w.in_new_process(command)
            costs.append((_cpu_seconds() - start, peak))
            assert json.loads(printed.splitlines()[-1])["n_events"] == (days[-1] + 1) * ROWS_A_DAY
        (first, first_peak), (spent, peak) = costs[0], min(costs[1:])
        size = (folder / "history/checkpoint").stat().st_size / (n_days + 2) / ROWS_A_DAY
        note(
            f"watch, truths {truths}, {n_days} days: first run {first:.1f} s of CPU and "
            f"{first_peak:.0f} MB; one more day {spent:.2f} s and {peak:.0f} MB; checkpoint "
            f"{size:.0f} bytes a row"
        )
        return spent

    assert cost_after(365) <= 2 * cost_after(7)
