import json
import os
import random
import re
import socket
import sqlite3
import subprocess
import time
import urllib.parse
from contextlib import closing

import pytest

from streammetrics import Accumulator, from_bytes
from tests.command import EAGER, ROOT, eventually
from tests.watch.events import fetch, lines, pair


def outputs(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_bad_lines_are_counted_and_reported_and_stop_nothing(cli):
    bad = [
        "{oops",
        "[1]",
        pair(true=None),
        pair(pred=0.5),
        pair(pred=3),
        pair(pred={"a": 1}),
        pair(pred=["a", "b"]),
    ]
    done = cli("watch", input=lines(pair(), *bad, "", pair(pred="b")))
    last = outputs(done)[-1]
    assert (last["n_events"], last["n_malformed"], last["window"]["accuracy"]) == (2, 7, 0.5)
    assert re.findall(r"Skipped: line (\d+)", done.stderr) == [*"2345678"]


def test_halves_are_joined_in_the_order_of_the_file(cli):
    events = [{"id": 0, "y_true": "a"}]
    for hour in range(100):
        events += [
            {"id": hour, "y_pred": "a", "at": 3600 * hour, "shop": "x"},
            {"id": str(hour), "y_true": "a"},
        ]
    events += [{"id": "open", "y_pred": "a", "at": 360000, "shop": "y"}, {"y_true": "a"}]
    last = outputs(
        cli("watch --id id --time at --by shop --max-wait 2h --window 10h", input=lines(*events))
    )[-1]
    tallies = [
        last[f"n_{name}"] for name in ("matched", "pending", "expired", "duplicate", "malformed")
    ]
    assert tallies == [100, 1, 0, 1, 1]
    assert [(g["group"], g["n_samples"]) for g in last["window"]["groups"]] == [("x", 10)]


def test_a_drop_is_printed_as_an_alert(cli, tmp_path):
    Accumulator().update([0, 1] * 500, [0, 1] * 500).save(tmp_path / "reference")
    events = [pair("x", "x"), *[pair(0, 0), pair("1", 0)] * 30]
    found = outputs(cli("watch --reference reference", input=lines(*events)))
    assert {(a["metric"], a["label"]) for a in found[:-1]} == {
        ("accuracy", None),
        ("recall", 1),
        ("precision", 0),
    }
    assert (found[-1]["n_events"], found[-1]["n_malformed"]) == (60, 1)


def test_a_label_that_the_reference_does_not_declare_counts_as_wrong(cli, tmp_path):
    Accumulator([0, 1]).update([0, 1] * 500, [0, 1] * 500).save(tmp_path / "reference")
    found = outputs(cli("watch --reference reference", input=lines(*[pair(1, -1)] * 30)))
    assert (found[0]["metric"], found[-1]["window"]["accuracy"]) == ("accuracy", 0)


def test_a_terminal_gets_a_table_in_which_labels_stay_text(cli, tmp_path):
    (tmp_path / "log").write_text(lines(pair("[red]x", "\x1b[31my")))
    screen = cli.on_terminal("watch log --no-follow", "stdout")
    assert all(text in screen for text in ("precision", "[red]x", "\\x1b[31my", "1 events"))
    assert "\x1b[31m" not in screen


def counted(path):
    """What a checkpoint holds. It is read past the watcher's lock, so a read may be torn."""
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
            ((data,),) = database.execute("select state from checkpoint")
        return from_bytes(data).counts["tracks"]["measured"]["window"].snapshot()
    except (sqlite3.Error, ValueError, TypeError) as error:
        raise OSError from error


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def test_a_growing_file_is_followed_through_rotation_and_truncation(cli, tmp_path):
    log, state = tmp_path / "events.log", tmp_path / "state"
    log.write_text(lines(pair("a")) + '{"y_true": "b", ')
    with cli.start("watch events.log --checkpoint state", EAGER, stdout=subprocess.DEVNULL):
        eventually(lambda: counted(state).n_samples == 1)
        log.rename(old := tmp_path / "events.log.1")
        append(old, '"y_pred": "a"}\n')
        log.write_text(lines(pair("c"), pair("d")))
        eventually(lambda: counted(state).n_samples == 4)
        log.write_text(lines(pair("e"), pair("f"), pair("g")))
        eventually(lambda: counted(state).n_samples == 7)
    append(log, lines(pair("h")))
    log.rename(old)
    log.write_text(lines(pair("i")) + '{"y_true": "j"')
    assert outputs(cli("watch events.log --checkpoint state --no-follow"))[-1]["n_malformed"] == 0
    assert counted(state) == Accumulator(missing="wrong").update([*"abcdefghi"], ["a"] * 9)
    assert "window" in cli("watch events.log --checkpoint state --window 2h", code=2).stderr


def test_a_watch_that_is_killed_counts_each_event_once(cli, tmp_path):
    chance, events = random.Random(0), []
    (tmp_path / "log").touch()
    for _ in range(3):
        with cli.start("watch log --checkpoint state", EAGER, stdout=subprocess.DEVNULL):
            for _ in range(3):
                before = len(events)
                events += [(chance.randrange(5), chance.randrange(5)) for _ in range(30_000)]
                append(tmp_path / "log", lines(*(pair(*event) for event in events[before:])))
                eventually(lambda before=before: counted(tmp_path / "state").n_samples >= before)
            time.sleep(chance.uniform(0, 0.1))
    cli("watch log --checkpoint state --no-follow")
    assert counted(tmp_path / "state") == Accumulator(missing="wrong").update(
        *zip(*events, strict=True)
    )


@pytest.mark.full
def test_prometheus_scrapes_two_replicas_and_answers_the_documented_queries(cli, needs, tmp_path):
    server, promtool = needs(program="prometheus"), needs(program="promtool")
    examples = ROOT / "examples/prometheus"
    subprocess.run([promtool, "check", "config", examples / "prometheus.yml"], check=True)
    queries = re.findall(r"```promql\n(.*?)```", (ROOT / "docs/monitoring.md").read_text(), re.S)
    Accumulator().update([*"ab"] * 500, [*"ab"] * 500).save(tmp_path / "reference")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"

    def ask(query):
        answer = json.loads(
            fetch(f"http://{address}/api/v1/query?query={urllib.parse.quote(query)}")
        )
        return {
            r["metric"].get("class"): round(float(r["value"][1]), 1)
            for r in answer["data"]["result"]
        }

    pipes = {
        "stdin": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "stdout": subprocess.DEVNULL,
        "text": True,
        "bufsize": 1,
    }
    watch = "watch --port 0 --reference reference --by shop"
    with cli.start(watch, **pipes) as one, cli.start(watch, **pipes) as two:
        targets = [re.search(r"//(127\.0\.0\.1:\d+)/", p.stderr.readline())[1] for p in (one, two)]
        config = (examples / "prometheus.yml").read_text().replace("15s", "200ms")
        config = config.replace('["127.0.0.1:9464"]', json.dumps(targets))
        (tmp_path / "prometheus.yml").write_text(
            config.replace("rules.yml", str(examples / "rules.yml"))
        )

        def send(times):
            one.stdin.write(
                lines(*[pair("a", "a", shop="x")] * 3, pair("b", "b", shop="x")) * times
            )
            two.stdin.write(lines(pair("a", "b", shop="x"), pair("b", "b", shop="x")) * times)

        send(1)
        paths = "--config.file=prometheus.yml --storage.tsdb.path=data"  # Debian's are the system's
        with cli.start(f"--web.listen-address={address} {paths}", [server]):
            eventually(lambda: ask("sum(streammetrics_events_total)") == {None: 6})
            send(100)
            # Recall, precision and F1 by class; accuracy; the worst replica's macro F1.
            expected = [
                {"a": 0.8, "b": 1},
                {"a": 1, "b": 0.7},
                {"a": 0.9, "b": 0.8},
                {None: 0.8},
                {None: 0.3},
            ]
            expected[0]["a"] = pytest.approx(0.75, abs=0.051)
            eventually(lambda: [ask(query) for query in queries] == expected)
            eventually(
                lambda: "a" in ask('ALERTS{alertname="ModelQualityDropped",metric="recall"}')
            )
        page = fetch(f"http://{targets[1]}/metrics")
    subprocess.run([promtool, "check", "metrics"], input=page, text=True, check=True)


def test_a_list_as_a_weight_is_malformed_and_a_missing_group_is_not(cli):
    events = pair(w=1, g="x"), pair(w=[1], g="x"), pair(w=2)
    last = outputs(cli("watch --weight w --by g", input=lines(*events)))[-1]
    assert (last["n_events"], last["n_malformed"]) == (2, 1)
    assert last["window"]["classes"][0]["support"] == 3


@pytest.mark.parametrize(("header", "flags"), [("y_true,y_pred", ""), ("a,b", "--no-follow")])
def test_a_table_is_refused(run, tmp_path, header, flags):
    (tmp_path / "log").write_text(f"{header}\n1,1\n")
    assert "not JSON Lines" in run(f"watch log {flags}", code=2).err


def test_a_pipe_with_no_writer_does_not_keep_it_from_stopping(cli, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with cli.start("watch pipe --interval 0.1s", stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(30) == 0
