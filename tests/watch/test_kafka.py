"""Against librdkafka's own cluster, which speaks Kafka's protocol on loopback."""

import json
import signal
import subprocess
import sys
import time

import pytest

from streammetrics import Accumulator, load
from tests.command import EAGER, eventually, free_port
from tests.stored import checkpoint_in
from tests.watch.events import address, fetch, halves, last, pair, tallies, traffic

CLUSTER = """
import sys, confluent_kafka
host = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
(broker,) = host.list_topics(timeout=30).brokers.values()
print(f"{broker.host}:{broker.port}", flush=True)
sys.stdin.read()"""
PIPES = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}


@pytest.fixture
def kafka(needs):
    """In a process of its own, so that it can be frozen. Its topics have four partitions."""
    module = needs(module="confluent_kafka")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLUSTER], **pipes) as cluster:
        server = cluster.stdout.readline().strip()
        assert server.startswith("127.0.0.1:")
        producer = module.Producer({"bootstrap.servers": server, "log_level": 0})

        def send(topic, events, indent=None):
            for event in events:
                producer.produce(topic, json.dumps(event, indent=indent), partition=event["id"] % 4)
            assert not producer.flush(30)

        cluster.url, cluster.send = f"kafka://{server}", send
        yield cluster
        cluster.kill()


def one_pass(events):
    return Accumulator().update(*([e[x] for e in events] for x in ("y_true", "y_pred")))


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
                kafka.send_signal(signal.SIGSTOP)
                assert "is tried again" in process.stderr.readline()
                kafka.send_signal(signal.SIGCONT)
                send(3)
                eventually(lambda url=url: "matched_total 9000.0" in fetch(f"{url}metrics"))
            send(part)
            time.sleep(0.12)
    found = tallies(cli(f"{line} --no-follow").stdout, "matched", "duplicate", "pending")
    assert found == [len(events), 0, 0]
    assert checkpoint_in(tmp_path / "state").counts["tracks"]["measured"][
        "window"
    ].snapshot() == one_pass(events)


def test_watchers_share_the_partitions_and_their_histories_merge(run, kafka, tmp_path):
    kafka.send("events", events := list(traffic(0.5)), indent=1)
    for name, some in {"a": "0,3", "b": "1,2"}.items():
        run(f"watch {kafka.url}/events?partitions={some} --time at --history {name} --no-follow")
    run("merge a b --save all")
    assert load(tmp_path / "all").snapshot() == one_pass(events)
    assert "it has 4 partitions" in run(f"watch {kafka.url}/events?partitions=4", code=2).err


def test_messages_that_were_deleted_unread_are_reported(run, kafka):
    kafka.send("events", [pair(id=0)])
    run(line := f"watch {kafka.url}/events --no-follow --checkpoint state")
    for _ in range(12):  # this cluster keeps 5 MB of a partition
        kafka.send("events", [pair(id=0, filler="x" * 900_000)])
    printed = run(line)
    assert f"Kafka deleted {13 - last(printed.out)['n_events']} messages" in printed.err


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
