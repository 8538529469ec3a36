"""librdkafka's mock cluster, which speaks Kafka's protocol on loopback.

It runs in a process of its own, so that it can be frozen. confluent-kafka does not wrap the
functions of `rdkafka_mock.h`, so that process calls them through ctypes.
"""

import ctypes
import json
import subprocess
import sys
from contextlib import contextmanager

import pytest

FETCH, METADATA, FIND_COORDINATOR = 1, 3, 10  # keys of Kafka's requests


class Cluster:
    """A topic that is not created first has four partitions."""

    def __init__(self, kafka, process):
        self.kafka, self.process = kafka, process
        self.servers = process.stdout.readline().strip()
        assert all(server.startswith("127.0.0.1:") for server in self.servers.split(","))
        self.url, self._producer, self._n_partitions = f"kafka://{self.servers}", None, {}

    def try_call(self, function, *arguments):
        """Return the function's result, or None if the mock of an old librdkafka lacks it."""
        print(json.dumps([function, *arguments]), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def call(self, function, *arguments):
        if (result := self.try_call(function, *arguments)) is None:
            pytest.skip(f"this librdkafka's mock cluster has no {function}")
        return result

    def create(self, topic, n_partitions):
        assert not self.call("topic_create", topic, n_partitions, 1)
        self._n_partitions[topic] = n_partitions

    def make_anew(self, topic, n_partitions=4):
        self._producer = None  # which remembers the old topic
        assert not self.call("topic_delete", topic)
        self.create(topic, n_partitions)

    def fail(self, request, error, n_times):
        """Answer the next requests of one kind with an error."""
        self.call("push_request_errors", request, n_times, *[error] * n_times)

    def producer(self, **settings):
        return self.kafka.Producer({"bootstrap.servers": self.servers, "log_level": 0} | settings)

    def send_values(self, topic, partitions_and_values, **options):
        if self._producer is None:
            self._producer = self.producer(**{"queue.buffering.max.messages": 0})
        for partition, value in partitions_and_values:
            self._producer.produce(topic, value, partition=partition, **options)
        assert not self._producer.flush(60)

    def send(self, topic, events, indent=None, **options):
        n = self._n_partitions.get(topic, 4)
        values = ((event["id"] % n, json.dumps(event, indent=indent)) for event in events)
        self.send_values(topic, values, **options)


@contextmanager
def start_cluster(kafka, n_brokers=1, has_controller=True):
    """Without a controller, as by the mock's default, a client cannot ask for a topic's ID."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-P", __file__, str(n_brokers)], **pipes) as process:
        try:
            cluster = Cluster(kafka, process)
            if has_controller:
                cluster.try_call("set_controller_id", 1)
            yield cluster
        finally:
            process.kill()


def _serve(n_brokers):
    from confluent_kafka import cimpl

    library = ctypes.CDLL(cimpl.__file__)  # which finds the symbols of the librdkafka that it links
    for name in ("conf_new", "new", "mock_cluster_new"):
        getattr(library, f"rd_kafka_{name}").restype = ctypes.c_void_p
    library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
    settings = ctypes.c_void_p(library.rd_kafka_conf_new())
    library.rd_kafka_conf_set(settings, b"log_level", b"0", None, ctypes.c_size_t(0))
    host = ctypes.c_void_p(library.rd_kafka_new(0, settings, None, ctypes.c_size_t(0)))
    cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(host, n_brokers))
    print(library.rd_kafka_mock_cluster_bootstraps(cluster).decode(), flush=True)
    for function, *arguments in map(json.loads, sys.stdin):
        values = [x.encode() if isinstance(x, str) else ctypes.c_int64(x) for x in arguments]
        found = getattr(library, f"rd_kafka_mock_{function}", None)
        print(json.dumps(found and found(cluster, *values)), flush=True)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
