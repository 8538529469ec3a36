"""The webhook, the page and the series of a running watcher."""

import re
import signal
import socket
import subprocess
import urllib.parse

import pytest
from prometheus_client.parser import text_string_to_metric_families

from streammetrics import ScoreAccumulator
from streammetrics.watch.outputs import webhook
from tests.command import EAGER, eventually, free_port
from tests.watch.events import DAY, START, address, append, fetch, last, pair, traffic

SHOP = "<!channel> <b>&</b>\x1b"
LINE = "watch log --time at --by shop --every 6h --history h --window 12h"
PIPES = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}


@pytest.fixture
def log(tmp_path):
    append(tmp_path / "log", *(events := list(traffic(16, 15, per_hour=15, shop=SHOP))))
    return events


def test_an_incident_is_posted_as_text_after_failures(run, log, receiver, monkeypatch):
    monkeypatch.setattr(webhook, "_FIRST_PAUSE", 0.01)
    receiver.statuses = [500, 302]
    line = f"{LINE} --no-follow --webhook {receiver.url}"
    printed = [run(line) for _ in range(3)]
    (message,) = receiver.taken
    assert "in &lt;!channel&gt; &lt;b&gt;&amp;&lt;/b&gt;\\x1b is" in message["text"]
    assert message["blocks"][0]["text"] == {
        "type": "plain_text",
        "text": message["text"],
        "emoji": False,
    }
    assert (message["streammetrics"]["group"], receiver.n_tries) == (SHOP, 3)
    assert "status 500" in printed[0].err
    assert "s3cr3t" not in str(printed)


def test_no_message_shows_the_url(run, log, tmp_path, receiver, monkeypatch):
    line = f"{LINE} --no-follow --webhook"
    printed = [
        run(f"{line} '{x}/s3cr3t'", code=2) for x in ("ftp://h", "http://h:port", "http://a b")
    ]
    printed.append(run(f"{line} http://127.0.0.1:{free_port()}/s3cr3t"))
    assert "cannot be reached (ConnectionRefusedError)" in printed[-1].err
    assert "s3cr3t" not in str(printed)
    assert b"s3cr3t" not in (tmp_path / "h/checkpoint").read_bytes()
    monkeypatch.setenv("STREAMMETRICS_WEBHOOK", receiver.url)
    receiver.statuses = [400]
    assert "It is dropped" in run(f"{LINE} --no-follow").err


def test_a_stuck_webhook_and_visitors_hold_up_nothing_and_a_kill_loses_nothing(
    cli, tmp_path, log, receiver
):
    receiver.is_open.clear()
    line = f"{LINE} --webhook {receiver.url}"
    with cli.start(f"{line} --port 0", EAGER, **PIPES) as process:
        url = urllib.parse.urlsplit(address(process))
        assert url.hostname == "127.0.0.1"
        eventually(lambda: receiver.n_tries)
        metrics, page = f"{url.geturl()}metrics", fetch(url.geturl())
        eventually(lambda: f"events_total {len(log)}.0" in fetch(metrics))
        with (
            socket.create_connection((url.hostname, url.port)) as mute,
            socket.create_connection((url.hostname, url.port)) as deaf,
        ):
            mute.sendall(b"GET / HT")
            deaf.sendall(b"GET / HTTP/1.0\r\n\r\n")
            append(tmp_path / "log", pair(1, 1, at=START + 16 * DAY - 1, shop="app"))
            # Before the server or the webhook would give up on them.
            eventually(lambda: f"events_total {len(log) + 1}.0" in fetch(metrics), seconds=9)
        assert "&lt;!channel&gt; &lt;b&gt;" in page
        assert "<!channel>" not in page
        with pytest.raises(OSError, match="404"):
            fetch(f"{url.geturl()}elsewhere")
    receiver.statuses, receiver.taken = [500], []
    receiver.is_open.set()
    assert last(cli(f"{line} --no-follow").stdout)["n_events"] == len(log) + 1
    assert [x["state"] for x in receiver.incidents()] == ["opened"]


def test_the_page_shades_the_incidents_of_two_alarms_that_overlap(cli, tmp_path):
    """Labels are wrong on the 16th day. Scores are from its noon on, and do not recover."""
    events = list(traffic(20, per_hour=15))
    for event in events:
        day = (event["at"] - START) / DAY
        event["p"] = 0.1 + 0.8 * (event["y_pred"] ^ (day >= 15.5))
        event["y_pred"] ^= 15 <= day < 16
    append(tmp_path / "log", *events)
    line = f"{LINE} --pred y_pred --score p --metric accuracy --metric log-loss --port 0"
    with cli.start(line, **PIPES) as process:
        url = address(process)
        page = eventually(lambda: f"{len(events):,} events" in (x := fetch(url)) and x)
    shades = re.search(r'class="band incident" d="(.*?)"', page)[1]
    bands = [float(x) for band in re.findall(r"M(.*?),0H(.*?)V", shades) for x in band]
    assert bands[::2] == pytest.approx([100 * x / 19.75 for x in (15, 15.5)], abs=0.01)
    assert 100 * 16 / 19.75 < bands[1] < bands[3] == 100
    assert re.search(r"Not recovered:</b> log-loss is 2\.\d+, where 0\.\d+ is expected", page)


def test_slices_scores_estimates_and_corrections_reach_prometheus(cli, tmp_path):
    ScoreAccumulator().update([0, 1] * 500, [0.2, 0.8] * 500).save(tmp_path / "reference")
    events = [pair(n % 2, 1, id=n, p=0.6 + n % 2 / 4, new=1, a="x", b=n // 2) for n in range(4)]
    append(tmp_path / "log", *events)
    line = "watch log --id id --pred y_pred --score p --by a --by b --reference reference --port 0"

    def series():
        families = list(text_string_to_metric_families(fetch(f"{url}metrics")))
        assert len({x.name for x in families}) == len(families)
        samples = (x for family in families for x in family.samples)
        return {
            (x.name.removeprefix("streammetrics_"), *x.labels.values()): x.value for x in samples
        }

    with cli.start(f"{line} --against new --correct-within 1h", **PIPES) as process:
        url = address(process)
        eventually(lambda: series()["true_positives_total", "1"] == 2)
        found = series()
        assert found["window_group_accuracy", "a is x and b is 1"] == 0.5
        assert (found["window_group_roc_auc", "b is 0"], found["window_roc_auc",]) == (1, 1)
        assert (found["window_estimated_accuracy",], found["matched_total",]) == (1, 4)
        assert found["challenger_difference", "accuracy"] == 0
        append(tmp_path / "log", {"id": 1, "y_true": 0})
        found = eventually(lambda: (x := series())["window_accuracy",] == 0.25 and x)
        assert (found["true_positives_total", "1"], series()["corrected_total",]) == (2, 1)
        page = fetch(url)
        assert [x in page for x in ("Challenger", "Drift of scores", "P-value")] == [
            True,
            True,
            False,
        ]
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0
        assert "Traceback" not in process.stderr.read()
