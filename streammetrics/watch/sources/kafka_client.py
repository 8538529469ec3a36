"""The requests that one topic needs of Kafka, and what their errors mean."""

import time
from collections.abc import Collection, Mapping, Sized
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from streammetrics.errors import show
from streammetrics.extras import require

if TYPE_CHECKING:
    from confluent_kafka import Consumer, KafkaError, TopicPartition

T = TypeVar("T")
Settings = Mapping[str, str | int | bool]

_DEFAULTS: Settings = {
    "group.id": "streammetrics",  # which the client demands, though it joins no group
    "log_level": 0,
    "queued.max.messages.kbytes": 8192,
    "fetch.queue.backoff.ms": 10,  # by default, a full queue stops fetching for a whole second
    "fetch.wait.max.ms": 100,  # a partition that resumes waits for the fetch of quiet ones
}
_FIXED: Settings = {
    "allow.auto.create.topics": False,
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",  # or it would pass over lost messages without a word
}
_NO_ID = "A" * 22  # 16 bytes of zeros, in Base64
_POLL_SECONDS = 0.05
_SHORT_TIMEOUT = 1.0  # once the run is under way, when other sources and signals wait meanwhile


class _TopicDescription(Protocol):
    """The part of the client's answer that is used. The client does not export its class."""

    topic_id: object
    partitions: Sized


class Description(NamedTuple):
    """What a topic is now. Brokers before Kafka 2.8 give it no ID."""

    cluster_id: str | None
    topic_id: str | None
    n_partitions: int

    def ids(self) -> dict[str, str]:
        ids = {"cluster_id": self.cluster_id, "topic_id": self.topic_id}
        return {name: value for name, value in ids.items() if value}

    def differs_from(self, known: Mapping[str, object]) -> bool:
        """Return whether `known` has another topic's IDs. An ID that either lacks tells nothing."""
        return any(known.get(name, value) != value for name, value in self.ids().items())


class KafkaClient:
    """Makes consumers of one topic, and asks about it. A failed request raises `KafkaException`."""

    def __init__(self, servers: str, topic: str, settings: Settings) -> None:
        self.kafka = require("confluent_kafka", "kafka")
        self._admin_module = require("confluent_kafka.admin", "kafka")
        self.servers, self.topic = servers, topic
        self.is_starting, self._timeout = True, _SHORT_TIMEOUT
        self._errors: list[KafkaError] = []
        self._settings = {**_DEFAULTS, **settings, **_FIXED, "bootstrap.servers": servers}
        self._options = {"error_cb": self._errors.append}
        self._is_uncommitted = settings.get("isolation.level") == "read_uncommitted"
        self._description: Future[_TopicDescription] | None = None
        try:
            self._admin = self._admin_module.AdminClient(self._settings | self._options)
        except self.kafka.KafkaException as error:
            raise ValueError(f"Kafka refuses the settings: {error.args[0].str()}") from None

    def consumer(self, fetch_bytes: int) -> "Consumer":
        """Return a new consumer that asks for so many bytes of a partition at a time."""
        is_set = "fetch.message.max.bytes" in self._settings  # the setting's other name
        limit = {} if is_set else {"max.partition.fetch.bytes": fetch_bytes}
        try:
            consumer: Consumer = self.kafka.Consumer(limit | self._settings | self._options)
        except self.kafka.KafkaException as error:
            raise ValueError(f"Kafka refuses the settings: {error.args[0].str()}") from None
        return consumer

    def partition(self, number: int, offset: int = -1) -> "TopicPartition":
        place: TopicPartition = self.kafka.TopicPartition(self.topic, number, offset)
        return place

    def take_errors(self) -> list["KafkaError"]:
        """Return the errors of connections since the last call."""
        self._admin.poll(0)
        errors = [error for error in self._errors if error.name() != "_ALL_BROKERS_DOWN"]
        self._errors.clear()
        return errors

    def refusal(self, error: "KafkaError") -> str | None:
        """Return a message for an error that waiting does not mend, or else None."""
        match error.name():
            case "TOPIC_AUTHORIZATION_FAILED" | "CLUSTER_AUTHORIZATION_FAILED":
                return (
                    f"Kafka gives no permission to read the topic {show(self.topic)}. Grant Read "
                    "and Describe on it, or log in as another user with --kafka-config."
                )
            case "_AUTHENTICATION" | "SASL_AUTHENTICATION_FAILED":
                return f"Kafka refuses the login. Check the file of --kafka-config: {error.str()}"
            case "UNKNOWN_TOPIC_OR_PART" | "TOPIC_EXCEPTION":
                return f"Kafka at {self.servers} has no topic {show(self.topic)}."
        return None

    @property
    def _seconds(self) -> float:
        """How long to wait for an answer."""
        return self._timeout if self.is_starting else _SHORT_TIMEOUT

    def connect(self, seconds: float) -> None:
        """Wait until a broker answers. A wrong login is refused as soon as it is known."""
        self._timeout = seconds
        deadline, cause, patience = time.monotonic() + seconds, "", 0.25
        while True:
            try:
                self._admin.list_topics(self.topic, patience)
            except self.kafka.KafkaException as timeout:
                cause = cause or timeout.args[0].str()
            else:
                return
            for error in self.take_errors():
                if refusal := self.refusal(error):
                    raise ValueError(refusal)
                cause = error.str()
            if (left := deadline - time.monotonic()) <= 0:
                raise ValueError(f"Kafka at {self.servers} does not answer: {cause}")
            patience = min(2 * patience, left)

    def describe(self, clusters_with_ids: Collection[str | None]) -> Description:
        """The ID needs a controller, which is waited for only in a cluster that gave one before."""
        metadata = self._admin.list_topics(self.topic, self._seconds)
        if error := metadata.topics[self.topic].error:
            raise self.kafka.KafkaException(error)
        topic_id, n_partitions = None, len(metadata.topics[self.topic].partitions)
        if metadata.controller_id in metadata.brokers or metadata.cluster_id in clusters_with_ids:
            found = self._result(self._request_description())
            topic_id, n_partitions = _id_of(found), len(found.partitions)
        return Description(metadata.cluster_id, topic_id, n_partitions)

    def poll_topic_id(self) -> str | None:
        """Ask for the topic's ID. If that takes long, return None, and go on at the next call."""
        request = self._description = self._description or self._request_description()
        if not wait([request], _POLL_SECONDS).done:
            return None
        self._description = None
        return _id_of(request.result()) or ""

    def _request_description(self) -> Future[_TopicDescription]:
        topics = self.kafka.TopicCollection([self.topic])
        requests = self._admin.describe_topics(topics, request_timeout=self._timeout)
        request: Future[_TopicDescription] = requests[self.topic]
        return request

    def watermarks(self, numbers: Collection[int]) -> dict[int, range]:
        """Return the offsets that each partition holds."""
        first = self._offsets(numbers, self._admin_module.OffsetSpec.earliest())
        end = self._offsets(numbers, self._admin_module.OffsetSpec.latest())
        return {number: range(first[number], end[number]) for number in numbers}

    def readable_ends(self, numbers: Collection[int]) -> dict[int, int]:
        """Return each partition's high watermark, or the start of its first open transaction."""
        latest = self._admin_module.OffsetSpec.latest()
        return self._offsets(numbers, latest, is_committed=not self._is_uncommitted)

    def _offsets(
        self, numbers: Collection[int], spec: object, is_committed: bool = False
    ) -> dict[int, int]:
        if not numbers:
            return {}
        levels = self.kafka.IsolationLevel
        requests = self._admin.list_offsets(
            {self.partition(number): spec for number in numbers},
            isolation_level=levels.READ_COMMITTED if is_committed else levels.READ_UNCOMMITTED,
            request_timeout=self._seconds,
        )
        return {place.partition: self._result(x).offset for place, x in requests.items()}

    def require_within(self, number: int, offset: int, offsets: range) -> None:
        """Refuse an offset past the end, where no ID tells a new topic from one that was cut."""
        if offset > offsets.stop:
            raise ValueError(
                f"{self.topic}, partition {number} ends at offset {offsets.stop:,}, and {offset:,} "
                "were counted. If the topic was made anew, start a new checkpoint."
            )

    def first_timestamps(self, n_partitions: int) -> list[int]:
        """Return the timestamp of the oldest message in each partition that has one."""
        consumer, left, found = self.consumer(1 << 16), {*range(n_partitions)}, []
        try:
            consumer.assign([self.partition(x, self.kafka.OFFSET_BEGINNING) for x in left])
            while left:
                if (message := consumer.poll(self._timeout)) is None:
                    raise self._timeout_error()
                error, number = message.error(), message.partition() or 0
                if error is not None and self.refusal(error):
                    raise self.kafka.KafkaException(error)
                if number in left and (error is None or error.name() == "_PARTITION_EOF"):
                    left.remove(number)
                    consumer.pause([self.partition(number)])
                    found += [message.timestamp()[1]] if error is None else []
        finally:
            consumer.close()
        return found

    def _result(self, request: Future[T]) -> T:
        if not wait([request], self._seconds).done:
            raise self._timeout_error()
        return request.result()

    def _timeout_error(self) -> Exception:
        codes = self.kafka.KafkaError
        error: Exception = self.kafka.KafkaException(codes(codes.REQUEST_TIMED_OUT))
        return error

    def close(self) -> None:
        vars(self).pop("_admin", None)  # which ends its threads; old clients have no `close`


def _id_of(topic: _TopicDescription) -> str | None:
    return None if str(topic.topic_id) == _NO_ID else str(topic.topic_id)
