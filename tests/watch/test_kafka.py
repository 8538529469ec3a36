"""Against librdkafka's own cluster, which speaks Kafka's protocol on loopback."""

import contextlib
import itertools
import json
import signal
import sqlite3
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from streammetrics import Accumulator, from_bytes, load
from streammetrics.watch.sources import kafka_fetcher
from tests.command import EAGER, eventually, free_port
from tests.stored import checkpoint_in
from tests.watch.events import address, fetch, halves, last, lines, pair, records, tallies, traffic
from tests.watch.kafka_cluster import FETCH, FIND_COORDINATOR, METADATA, start_cluster

PIPES = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}


@pytest.fixture
def kafka(needs):
    with start_cluster(needs(module="confluent_kafka")) as cluster:
        yield cluster


def numbered(n, label="a"):
    return [pair(label, label, id=key) for key in range(n)]


def counted(path):
    return checkpoint_in(path).counts["tracks"]["measured"]["window"].snapshot()


def wait_for_events(url, n):
    eventually(lambda: f"_events_total {n}.0" in fetch(f"{url}metrics"))


def one_pass(events):
    columns = ([event[name] for event in events] for name in ("y_true", "y_pred"))
    return Accumulator(missing="wrong").update(*columns)


def test_each_event_counts_once_across_kills_and_an_outage(cli, kafka, tmp_path):
    predictions, truths = halves(events := list(traffic(2, per_hour=250)), lambda e: 600)
    (tmp_path / "client").write_text(
        "# quick to give up\nsocket.timeout.ms = 1100\nfetch.wait.max.ms=50\n"
    )
    line = f"watch {kafka.url}/answers --truth {kafka.url}/truths --id id --time at --window 3d"
    line += " --max-wait 3d --checkpoint state --kafka-config client"

    def send(part):
        some = slice(part * 3000, (part + 1) * 3000)
        kafka.send("answers", predictions[some])
        kafka.send("truths", truths[some])

    send(0)
    for part in (1, 2):
        with cli.start(f"{line} --port 0", EAGER, **PIPES) as process:
            url = address(process)
            eventually(
                lambda n=3000 * part, url=url: f"matched_total {n}.0" in fetch(f"{url}metrics")
            )
            if part == 2:
                kafka.process.send_signal(signal.SIGSTOP)
                assert "is tried again" in process.stderr.readline()
                kafka.process.send_signal(signal.SIGCONT)
                send(3)
                eventually(lambda url=url: "matched_total 9000.0" in fetch(f"{url}metrics"))
            send(part)
            time.sleep(0.12)
    found = tallies(cli(f"{line} --no-follow").stdout, "matched", "duplicate", "pending")
    assert found == [len(events), 0, 0]
    assert counted(tmp_path / "state") == one_pass(events)


def test_watchers_share_the_partitions_and_their_histories_merge(run, kafka, tmp_path):
    kafka.send("events", events := list(traffic(0.5)), indent=1)
    for name, some in {"a": "0,3", "b": "1,2"}.items():
        run(f"watch {kafka.url}/events?partitions={some} --time at --history {name} --no-follow")
    run("merge a b --save all")
    assert load(tmp_path / "all").snapshot() == one_pass(events)
    assert "it has 4 partitions" in run(f"watch {kafka.url}/events?partitions=4", code=2).err


def test_messages_that_were_deleted_unread_are_reported_once(run, kafka):
    kafka.send("events", [pair(id=0)])
    run(line := f"watch {kafka.url}/events --no-follow --checkpoint state")
    kafka.send("events", [pair(id=0)] * 12)
    kafka.call("partition_delete_records", "events", 0, 8)
    printed = run(line)
    assert tallies(printed.out, "events", "lost") == [6, 7]
    assert "Kafka deleted 7 messages of events, partition 0" in str(printed)
    assert tallies(run(line).out, "events", "lost") == [6, 7]


def test_settings_reach_the_client_and_no_message_shows_a_password(
    run, kafka, tmp_path, monkeypatch
):
    monkeypatch.setattr("streammetrics.watch.sources.kafka._TIMEOUT", 1)
    kafka.send("events", [pair(id=0)])
    line = f"watch {kafka.url}/events --no-follow --kafka-config client"

    def outcome(settings, code):
        (tmp_path / "client").write_text(settings)
        printed = run(line, code)
        assert "s3cr3t" not in str(printed)
        return printed

    login = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.username=me\n"
    assert "SASL" in outcome(f"{login}sasl.password=s3cr3t", 2).err
    assert "sasl.pasword" in outcome("sasl.pasword=s3cr3t", 2).err
    assert "Line 1" in outcome("s3cr3t", 2).err
    assert last(outcome("auto.offset.reset=latest", 0).out)["n_events"] == 0
    assert "does not answer" in run(f"watch kafka://127.0.0.1:{free_port()}/x", code=2).err


def test_only_the_first_run_starts_at_the_newest_message_even_if_it_got_none(run, kafka, tmp_path):
    (tmp_path / "client").write_text("auto.offset.reset=latest")
    line = f"watch {kafka.url}/events --no-follow --kafka-config client --checkpoint state"
    for n_events in (0, 8):
        kafka.send("events", numbered(8))
        assert last(run(line).out)["n_events"] == n_events


@pytest.mark.slow
@pytest.mark.parametrize(("n_events", "n_partitions"), [(8, 4), (40, 4), (200, 4), (200, 2)])
def test_a_topic_that_was_made_anew_is_read_from_its_start(run, kafka, n_events, n_partitions):
    kafka.send("events", numbered(40))
    run(line := f"watch {kafka.url}/events --no-follow --checkpoint state")
    kafka.make_anew("events", n_partitions)
    kafka.send("events", numbered(n_events, "b"))
    assert "made anew" in str(printed := run(line))
    assert tallies(printed.out, "events") == tallies(run(line).out, "events") == [40 + n_events]


def test_a_topic_that_is_made_anew_while_it_is_followed_counts_each_event_once(
    cli, kafka, tmp_path
):
    kafka.send("events", old := numbered(40))
    with cli.start(f"watch {kafka.url}/events --checkpoint state --port 0", **PIPES) as process:
        wait_for_events(url := address(process), 40)
        # It wakes to a topic that has passed the old offsets, and has more partitions.
        process.send_signal(signal.SIGSTOP)
        kafka.make_anew("events", 6)
        kafka.send("events", new := numbered(300, "b"))
        process.send_signal(signal.SIGCONT)
        wait_for_events(url, 340)
        process.terminate()
        process.wait(60)
    printed = cli(f"watch {kafka.url}/events --checkpoint state --no-follow")
    assert tallies(printed.stdout, "events") == [340]
    assert counted(tmp_path / "state") == one_pass(old + new)


@pytest.mark.parametrize("is_copy", [False, True])
def test_another_cluster_is_read_from_its_start_unless_it_may_be_a_copy(run, kafka, is_copy):
    kafka.send("events", numbered(40), timestamp=5000)
    run(line := f"watch {kafka.url}/events --no-follow --checkpoint state")
    with start_cluster(kafka.kafka, has_controller=False) as other:
        other.send("events", numbered(40), timestamp=5000 if is_copy else 5001)
        other.send("events", numbered(20), timestamp=6000)
        printed = run(line.replace(kafka.url, other.url), 2 if is_copy else 0)
    if is_copy:
        assert "would count twice" in printed.err
        assert tallies(run(line).out, "events") == [40]
    else:
        assert tallies(printed.out, "events") == [100]


def test_a_cluster_is_the_same_through_any_of_its_brokers(run, needs):
    with start_cluster(needs(module="confluent_kafka"), 2) as cluster:
        for n, server in enumerate(cluster.servers.split(","), 1):
            cluster.send("events", numbered(10))
            printed = run(f"watch kafka://{server}/events --no-follow --checkpoint state")
            assert tallies(printed.out, "events") == [10 * n]


def rewrite_positions(path, change):
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        saved = from_bytes(database.execute("select state from checkpoint").fetchone()[0])
        for key, position in saved.position["positions"].items():
            if key.startswith("kafka://"):
                saved.position["positions"][key] = change(position)
        database.execute("update checkpoint set state = ?", [saved.to_bytes()])


def forget_ids(path):
    """Leave only the offsets in a checkpoint, as version 1 saved them."""
    rewrite_positions(path, lambda position: {"offset": position["offset"]})


def test_a_checkpoint_without_ids_continues_and_learns_them(run, kafka, tmp_path):
    kafka.send("events", numbered(40))
    run(line := f"watch {kafka.url}/events --no-follow --checkpoint state")
    forget_ids(tmp_path / "state")
    kafka.send("events", numbered(8))
    assert tallies(run(line).out, "events") == [48]
    kafka.make_anew("events")
    kafka.send("events", numbered(100))
    assert tallies(run(line).out, "events") == [148]
    forget_ids(tmp_path / "state")
    kafka.make_anew("events")
    assert "If the topic was made anew" in run(line, 2).err


def test_lines_in_a_checkpoint_count_though_the_new_topic_lacks_their_partition(
    run, kafka, tmp_path
):
    kafka.send("events", numbered(4))
    run(line := f"watch {kafka.url}/events --no-follow --checkpoint state")
    held = {"held": np.frombuffer(lines(pair()).encode(), np.uint8), "numbers": np.array([0])}
    rewrite_positions(tmp_path / "state", lambda position: position | held)
    kafka.make_anew("events", 1)
    kafka.send("events", numbered(10))
    assert tallies(run(line).out, "events") == tallies(run(line).out, "events") == [18]


def test_a_partition_whose_end_was_cut_off_goes_on_from_there(run, kafka, tmp_path):
    kafka.call("set_controller_id", 1)  # only its ID tells it from a new topic
    kafka.send("events", numbered(4))
    run(line := f"watch {kafka.url}/events --no-follow --checkpoint state")
    rewrite_positions(tmp_path / "state", lambda position: position | {"offset": 9})
    assert "Kafka cut off the end of events" in run(line).err
    kafka.send("events", numbered(8))
    assert tallies(run(line).out, "events") == [12]


def test_a_batch_that_the_client_cannot_decode_is_reported_once(run, kafka):
    kafka.create("events", 1)
    kafka.send("events", numbered(4))
    kafka.fail(FETCH, kafka.kafka.KafkaError._BAD_MSG, 2)
    printed = run(f"watch {kafka.url}/events --no-follow")
    assert sum(x["state"] == "opened" for x in records(printed.out, "health")) == 1
    assert printed.err.count("Warning: Messages of events, partition 0 cannot be decoded") == 1


def test_brokers_that_give_no_topic_ids_are_read(run, kafka):
    kafka.call("set_apiversion", METADATA, 0, 9)
    kafka.call("set_apiversion", FETCH, 0, 11)
    for n in (10, 20):
        kafka.send("events", numbered(10))
        printed = run(f"watch {kafka.url}/events --no-follow --checkpoint state")
        assert tallies(printed.out, "events") == [n]


def write_in_transactions(kafka, n):
    """Each takes two offsets of partition 0: one for its event, and one for its marker."""
    producer = kafka.producer(**{"transactional.id": "writer"})
    producer.init_transactions(30)
    for event in numbered(n):
        producer.begin_transaction()
        producer.produce("events", json.dumps(event), partition=0)
        producer.commit_transaction(30)


@pytest.mark.parametrize("is_busy", [False, True])
def test_no_follow_stops_at_the_high_watermark_of_its_start(run, kafka, monkeypatch, is_busy):
    kafka.create("events", 1)
    write_in_transactions(kafka, 3)
    stop, sent, start = threading.Event(), [], kafka_fetcher.Fetcher.start

    def write():
        while not stop.wait(0.002):
            kafka.send("events", [pair(id=0)])
            sent.append(1)

    def start_late(fetcher):
        writer.start()
        eventually(lambda: sent)
        start(fetcher)

    writer, line = threading.Thread(target=write), f"watch {kafka.url}/events --no-follow"
    with monkeypatch.context() as patch:
        if is_busy:
            patch.setattr(kafka_fetcher.Fetcher, "start", start_late)
        try:
            assert tallies(run(f"{line} --checkpoint state").out, "events") == [3]
        finally:
            stop.set()
    if is_busy:
        writer.join()
    # The last marker was passed too, so that its deletion is no loss.
    kafka.call("partition_delete_records", "events", 0, 6)
    printed = run(f"{line} --checkpoint state")
    assert tallies(printed.out, "events", "lost") == [3 + len(sent), 0]


@pytest.mark.skipif(sys.platform == "win32", reason="it limits the number of descriptors")
@pytest.mark.slow
def test_96_partitions_on_6_brokers_need_few_descriptors_and_are_merged_by_time(needs, tmp_path):
    limited = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100));"
    limited += "from streammetrics.cli import main; main()"
    with start_cluster(needs(module="confluent_kafka"), 6) as cluster:
        cluster.create("events", 96)
        cluster.send("events", events := list(traffic(2, per_hour=100)))
        line = f"watch {cluster.url}/events --time at --window 1m --no-follow"
        printed = subprocess.check_output(
            [sys.executable, "-c", limited, *line.split()], cwd=tmp_path, text=True
        )
    assert tallies(printed, "events", "late") == [len(events), 0]


def test_partitions_that_are_ahead_are_paused_and_lose_nothing(run, kafka, monkeypatch):
    monkeypatch.setattr(kafka_fetcher, "_BUFFER_BYTES", 40_000)
    monkeypatch.setattr(kafka_fetcher, "_MESSAGES", 100)
    monkeypatch.setattr(kafka_fetcher, "_TAKE_BYTES", 1)
    held, read = [], kafka_fetcher.KafkaPartition.read

    def measured_read(partition):
        held.append(sum(x.n_bytes for x in partition._supply.partitions.values()))
        return read(partition)

    monkeypatch.setattr(kafka_fetcher.KafkaPartition, "read", measured_read)
    # Each partition has a stretch of time to itself, the last one the earliest.
    events = [event | {"id": 3 - event["id"] // 1200} for event in traffic(1, per_hour=200)]
    for start in range(0, len(events), 300):
        kafka.send("events", events[start : start + 300])
    printed = run(f"watch {kafka.url}/events --time at --window 1m --no-follow")
    assert tallies(printed.out, "events", "late") == [len(events), 0]
    longest = max(len(json.dumps(event)) for event in events) + 9
    assert 20_000 < max(held) <= 40_000 + 4 * 100 * longest < len(json.dumps(events)) / 3


@pytest.mark.parametrize("follows", ["--follow", "--no-follow"])
@pytest.mark.parametrize("denied", ["describe", "read"])
def test_a_topic_without_permission_is_refused(run, kafka, denied, follows):
    kafka.send("events", numbered(4))
    error = kafka.kafka.KafkaError.TOPIC_AUTHORIZATION_FAILED
    if denied == "describe":
        kafka.call("topic_set_error", "events", error)
    else:
        kafka.fail(FETCH, error, 100)
    assert "no permission to read the topic" in run(f"watch {kafka.url}/events {follows}", 2).err


def test_no_permission_for_the_group_is_needed(run, kafka):
    kafka.send("events", numbered(4))
    kafka.fail(FIND_COORDINATOR, kafka.kafka.KafkaError.GROUP_AUTHORIZATION_FAILED, 100)
    printed = run(f"watch {kafka.url}/events --no-follow")
    assert (tallies(printed.out, "events"), "failed" in printed.err) == ([4], False)


def test_a_permission_that_lapses_for_a_moment_does_not_stop_a_live_run(cli, kafka):
    kafka.send("events", numbered(4))
    with cli.start(f"watch {kafka.url}/events --port 0", **PIPES) as process:
        wait_for_events(url := address(process), 4)
        kafka.fail(FETCH, kafka.kafka.KafkaError.TOPIC_AUTHORIZATION_FAILED, 1)
        assert any("tried again: Kafka gives no permission" in line for line in process.stderr)
        kafka.send("events", numbered(4))
        wait_for_events(url, 8)


def test_a_misspelled_topic_is_refused_and_not_created(run, kafka):
    for _ in range(2):
        assert "has no topic 'evnets'" in run(f"watch {kafka.url}/evnets", 2).err


def test_schema_headers_are_read_and_tombstones_are_no_events(run, kafka):
    text = json.dumps(pair(), indent=1).encode()
    # The IDs 10 and 13 end in the bytes of a line break.
    headers = [b"", b"\0\0\0\0\n", b"\0\0\0\0\r", b"\0\0\1\0{", b"\1" + bytes(range(16))]
    values = [*(header + text for header in headers), None, b"\0\0\0\0\1\2avro", None]
    kafka.send_values("events", [*zip(itertools.repeat(0), values), (1, None)])
    printed = run(f"watch {kafka.url}/events --no-follow")
    assert tallies(printed.out, "events", "malformed") == [5, 1]
    assert "events, partition 0, offset 6: " in printed.err
