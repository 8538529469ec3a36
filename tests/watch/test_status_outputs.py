"""One status in the JSON lines, on the page, in Prometheus and at `/healthz`."""

import contextlib
import gzip
import html
import json
import os
import re
import signal
import subprocess
import sys
import time
import urllib.error

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.command import PROGRAM, eventually
from tests.watch.events import (
    DAY,
    HOUR,
    START,
    address,
    append,
    fetch,
    halves,
    lines,
    pair,
    traffic,
)

SHOP = "<b>\n&"
HISTORY = "watch log --time at --by shop --every 6h --history h"


def patched(*statements):
    """The command, with a patience of four seconds in place of a minute."""
    start = "from streammetrics.watch.outputs import heartbeat; heartbeat._PATIENCE_SECONDS = 4"
    end = "from streammetrics.cli import main; main()"
    return sys.executable, "-c", "\n".join([start, *statements, end])


class Outputs:
    """All that a running watcher tells."""

    def __init__(self, url, printed):
        self.url, self._printed = url, printed

    def line(self):
        whole = self._printed.read_text().rpartition("\n")[0].splitlines()
        return [x for x in map(json.loads, whole) if x["type"] == "metrics"][-1]

    def healthz(self):
        try:
            return 200, fetch(f"{self.url}healthz").splitlines()
        except urllib.error.HTTPError as reply:
            with reply:
                return reply.code, reply.read().decode().splitlines()

    def series(self):
        families = text_string_to_metric_families(fetch(f"{self.url}metrics"))
        samples = (x for family in families for x in family.samples)
        return {(x.name.partition("_")[2], *x.labels.values()): x.value for x in samples}

    def page(self, anchor):
        """The text of an element, or "" if there is none."""
        found = re.search(rf'<(\w+)[^>]* id="{anchor}".*?>(.*?)</\1>', fetch(self.url), re.S)
        return html.unescape(re.sub("<.*?>", "", found[2])).strip() if found else ""

    def served_statuses(self):
        on = [key[1] for key, value in self.series().items() if key[0] == "status" and value]
        return [*on, self.page("status").split()[0].lower(), self.healthz()[1][0]]

    def expect(self, status, **tallies):
        eventually(lambda: self.line().items() >= (tallies | {"status": status}).items())
        assert self.served_statuses() == [status] * 3
        assert self.healthz()[0] == (503 if status == "blind" else 200)
        assert ("No incident is open." in fetch(self.url)) <= (status == "healthy")


@pytest.fixture
def watch(cli, tmp_path):
    (tmp_path / "log").touch()
    with contextlib.ExitStack() as stack:

        def start(line, program=(PROGRAM,), **pipes):
            out = stack.enter_context((tmp_path / "out").open("w"))
            pipes = {"stdout": out, "stderr": subprocess.PIPE, "text": True} | pipes
            process = stack.enter_context(
                cli.start(f"{line} --port 0 --interval 0.2s", program, **pipes)
            )
            return Outputs(address(process), tmp_path / "out"), process

        yield start


def test_all_outputs_agree_on_each_status(watch, tmp_path):
    append(tmp_path / "truth")
    outputs, process = watch(f"{HISTORY} --truth truth --id id")
    predictions, truths = halves([*traffic(19, 16, per_hour=30, shop=SHOP)], lambda e: HOUR)
    written = []

    def play(first, stop, *feeds):
        process.send_signal(signal.SIGSTOP)  # so that days of both feeds appear at once
        for name, events in feeds:
            part = [x for x in events if first * DAY <= x["at"] - START < stop * DAY]
            append(tmp_path / name, *part)
            written.extend(part)
        process.send_signal(signal.SIGCONT)
        return len(written)

    both = ("log", predictions), ("truth", truths)
    outputs.expect("learning", n_lines=0)
    assert "No row has been counted yet." in outputs.page("status")
    outputs.expect("learning", n_lines=play(0, 10, *both))
    assert "The alarm is learning" in outputs.page("status")
    outputs.expect("healthy", n_lines=play(10, 16, *both))
    assert (outputs.page("status"), outputs.page("state")) == ("Healthy No incident is open.", "")
    outputs.expect("incident", n_lines=play(16, 18, *both))
    assert outputs.healthz()[1] == ["incident", "1 open incident"]

    append(tmp_path / "log", "Traceback")
    outputs.expect("blind", n_lines=play(18, 19, both[0]) + 1)
    _, problem, incidents = outputs.healthz()[1]
    assert (problem.split()[0], incidents) == ("no-truth:", "1 open incident")
    blinding, incident = outputs.page("state").splitlines()
    assert blinding.startswith("No truth since 2023-12-02 23:5")
    assert incident.startswith("Not recovered: accuracy in <b>\\n& is 0.")
    series = outputs.series()
    assert {x[1] for x in series if x[0] == "open_problems" and series[x]} == {"no-truth"}
    n_read, n_counted = len(written) + 1, 2 * sum("y_true" in x for x in written)
    n_waiting = n_read - n_counted - 1
    eventually(lambda: outputs.page("lines").startswith(f"{n_read:,} read"))
    assert outputs.page("lines") == (
        f"{n_read:,} read: {n_counted:,} counted, {n_waiting:,} waiting, 1 set aside; 0 lost"
    )
    names = "read_total", "counted", "waiting", "set_aside", "lost_total"
    assert [series[f"lines_{x}",] for x in names] == [n_read, n_counted, n_waiting, 1, 0]


@pytest.mark.parametrize("flags", ["", "--fail-under accuracy=0.5"])
def test_the_page_says_when_no_alarm_is_set(watch, tmp_path, flags):
    append(tmp_path / "log", *[pair()] * 100)
    outputs, _ = watch(f"watch log {flags}")
    outputs.expect("healthy")
    assert outputs.page("state").startswith("No alarm is set.") == (not flags)
    assert ("No incident is open." in outputs.page("status")) == bool(flags)


def test_a_loss_of_unknown_size_is_not_shown_as_none(watch, tmp_path):
    (tmp_path / "logs").mkdir()
    whole = gzip.compress(lines(*(pair(id=n) for n in range(1000))).encode())
    (cut := tmp_path / "logs/old.jsonl.gz").write_bytes(whole[:-100])
    os.utime(cut, (START, START))
    outputs, _ = watch("watch logs")
    outputs.expect("blind", n_lost=0, n_losses=1)
    assert outputs.page("lines").endswith("; an unknown number lost on 1 occasion")
    assert outputs.series()["losses_total",] == 1


def test_slow_figures_do_not_hold_up_the_status(watch, tmp_path):
    slow = patched(
        "import os, time; from streammetrics.watch.outputs import page_charts",
        "read = page_charts.read_trends",
        "page_charts.read_trends = lambda *x: time.sleep(999 * os.path.exists('slow')) or read(*x)",
    )
    outputs, _ = watch("watch log", slow)
    outputs.expect("learning")
    (tmp_path / "slow").touch()
    append(tmp_path / "log", *["{"] * 50, pair())
    outputs.expect("blind", n_lines=51)


def test_healthz_needs_no_extra_and_keeps_to_a_line_for_each_problem(watch, tmp_path):
    append(tmp_path / "log", *[pair(f"{SHOP}x", "b")] * 100)
    without_extra = patched("import sys; sys.modules['prometheus_client'] = None")
    line = f"watch log --fail-under accuracy=0.5 --fail-under 'recall:{SHOP}x=0.5'"
    outputs, _ = watch(line, without_extra)
    eventually(lambda: len(outputs.healthz()[1]) == 3)
    code, (status, *problems) = outputs.healthz()
    assert (code, status, [x.split()[0] for x in problems]) == (200, "incident", ["bound:"] * 2)
    with pytest.raises(OSError, match="501"):
        fetch(f"{outputs.url}metrics")


def test_a_watcher_whose_output_is_not_read_is_blind_until_it_is(watch, tmp_path):
    append(tmp_path / "log", *(pair(f"class {n}", f"class {n}") for n in range(200)))
    outputs, process = watch("watch log", patched(), stdout=subprocess.PIPE)
    eventually(lambda: outputs.served_statuses() == ["blind"] * 3)
    assert outputs.healthz()[0] == 503
    assert "stopped counting" in outputs.page("state")
    eventually(lambda: process.stdout.readline() and outputs.healthz()[0] == 200)


def test_a_watcher_that_hangs_with_its_lock_held_still_answers(watch, tmp_path):
    hangs = patched(
        "import threading; from streammetrics.watch.health.health import Health",
        "Health.add_predictions = lambda *_: threading.Event().wait()",
    )
    outputs, _ = watch("watch log", hangs)
    outputs.expect("learning")
    append(tmp_path / "log", pair())
    eventually(lambda: outputs.healthz()[0] == 503)
    assert outputs.served_statuses() == ["blind"] * 3


@pytest.mark.parametrize("is_recent", [False, True])
def test_a_watcher_far_behind_its_source_is_blind_until_it_catches_up(watch, tmp_path, is_recent):
    """A source that is never empty is no lag, as long as its events are of this moment."""
    (tmp_path / "busy").touch()
    is_busy = patched(
        "import os; from streammetrics.watch.sources.stream import Stream",
        "Stream.is_caught_up = lambda _: not os.path.exists('busy')",
    )
    outputs, process = watch("watch log --time at", is_busy)

    def write():
        append(tmp_path / "log", pair(at=time.time() - (0 if is_recent else HOUR)))
        time.sleep(0.05)
        return outputs.line()

    n_events = eventually(lambda: write()["n_events"])
    while write()["n_events"] <= n_events + 100:  # which takes over five seconds
        assert process.poll() is None
    assert write()["status"] == ("healthy" if is_recent else "blind")
    if not is_recent:
        outputs.expect("blind")
        assert "far behind" in outputs.healthz()[1][1]
        assert outputs.series()["behind_seconds",] > 4
        (tmp_path / "busy").unlink()
        outputs.expect("healthy", seconds_behind=0)
