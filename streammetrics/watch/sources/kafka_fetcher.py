"""One consumer for all partitions of a topic.

The stream merges partitions by event time, so one that is ahead of the others is paused once it
holds its share of a fixed amount of memory.
"""

import itertools
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from streammetrics.errors import show, warn
from streammetrics.state import State
from streammetrics.watch.sources.kafka_client import Description, KafkaClient
from streammetrics.watch.sources.kafka_partition import KafkaPartition, MessageChunk
from streammetrics.watch.sources.source import Loss, record_loss

if TYPE_CHECKING:
    from confluent_kafka import Consumer, KafkaError, Message

_BUFFER_BYTES = 64 << 20  # of messages that wait to be read, in all partitions together
_FETCH_BYTES = 1 << 20  # of one partition at a time, as by librdkafka's default
_TAKE_BYTES = 8 << 20  # that are taken from the client before any is handed out
_MESSAGES = 500  # that are Python objects at once; more would set off the garbage collector
_BUSY_SECONDS, _IDLE_SECONDS = 0.05, 0.25  # between takes, as each costs a request for the ID
_RETRY_SECONDS = 5.0
_UNDECODABLE = ("_BAD_MSG", "_NOT_IMPLEMENTED")  # the client skips a damaged or unknown batch


class Fetcher:
    """Hands each partition its messages. `state` is the stream's, which takes the losses."""

    def __init__(self, client: KafkaClient, state: State, follow: bool) -> None:
        self._client, self._state, self._follow = client, state, follow
        self.partitions: dict[int, KafkaPartition] = {}  # also those that only an old topic had
        self.numbers: set[int] = set()  # of the partitions that are read from the present topic
        self._assigned: set[int] = set()  # those that are neither paused nor at their end
        self._ids: dict[str, str] = {}  # of the present topic
        self._old_ids: set[str | None] = set()  # of topics, which a broker that lags may still give
        self._consumer: Consumer | None = None
        # What was taken from the client, and is not yet known to be of this topic.
        self._unconfirmed: list[tuple[KafkaPartition, MessageChunk] | Message] = []
        self._last_take = self._last_confirmed = self._next_recovery = 0.0
        self._has_fetched = self._has_warned = False

    def turn_to(self, topic: Description) -> bool:
        """Note what the topic is now, and return whether its partitions can be opened."""
        if topic.topic_id is not None and topic.topic_id in self._old_ids:
            return False
        if topic.differs_from(self._ids):
            self._leave_topic()
        if not self.numbers and not all(x.is_empty for x in self.partitions.values()):
            return False  # what was fetched of the old topic is counted first
        self._ids |= topic.ids()
        return True

    def _leave_topic(self) -> None:
        """Stop fetching, as the client would go on in the new topic at the offsets of the old."""
        if not self._follow:
            name = show(self._client.topic)
            raise ValueError(f"The topic {name} was made anew while it was read. Run again.")
        self._old_ids.add(self._ids.get("topic_id"))
        self._ids = {}
        self._close_consumer()
        for partition in self.partitions.values():
            partition.is_out_of_range = False
            partition.set_caught_up(True)

    def partition(self, number: int, position: State) -> KafkaPartition:
        """Return a partition. Until it is opened, it has nothing to fetch."""
        if number not in self.partitions:
            partition = KafkaPartition(self._client.topic, number, position, self)
            partition.end = None if self._follow else position["offset"]
            partition.set_caught_up(True)
            self.partitions[number] = partition
        return self.partitions[number]

    def open(self, number: int, position: State, offsets: range, end: int | None) -> None:
        """Read a partition, which holds `offsets`, from its position and up to any `end`."""
        partition, offset = self.partition(number, position), position["offset"]
        partition.end = None if end is None else max(end, min(offset, offsets.stop))
        partition.restart_at(offset)
        self.numbers.add(number)

    def start(self) -> None:
        """Begin to fetch for the partitions that were opened."""
        if self._consumer is None:
            self._consumer = self._client.consumer(min(self._share // 2, _FETCH_BYTES))
        for number in self.numbers:
            self.pause_or_resume(self.partitions[number])

    @property
    def _share(self) -> int:
        """The bytes that may wait in one partition."""
        return _BUFFER_BYTES // max(len(self.numbers), 1)

    def pause_or_resume(self, partition: KafkaPartition) -> None:
        """Pause a partition that is full, and resume it when half of that was read.

        The client's own `resume` takes up to a second to wake the fetcher, and its `pause` may
        discard the error that has stopped a partition. Changing the assignment does neither.
        """
        if self._consumer is None or partition.number not in self.numbers:
            return
        is_assigned = partition.number in self._assigned
        limit = self._share if is_assigned else self._share // 2
        if is_assigned == (partition.wants_more and partition.n_bytes <= limit):
            return
        place = self._client.partition(partition.number, partition.next_offset)
        if is_assigned:
            self._consumer.incremental_unassign([place])
        else:
            self._consumer.incremental_assign([place])
        self._assigned ^= {partition.number}
        partition.set_caught_up(False)

    def refill(self, partition: KafkaPartition) -> None:
        """Fetch for a partition that has run empty. The others get their messages too."""
        try:
            if partition.is_out_of_range:
                self._recover(partition)
            self._take(_IDLE_SECONDS if partition.is_idle else _BUSY_SECONDS)
        except self._client.kafka.KafkaException as exception:
            self.note(exception.args[0])

    def _take(self, interval: float) -> None:
        """Take messages from the client, and hand them out once the topic's ID is confirmed."""
        if (consumer := self._consumer) is None or time.monotonic() < self._last_take + interval:
            return
        self._last_take = time.monotonic()
        self._unconfirmed = self._unconfirmed or [*self._consume(consumer)]
        for error in self._client.take_errors():
            self.note(error)
        # It is also asked now and then, since the client may be silent about a deleted topic.
        is_due = self._unconfirmed or self._last_take > self._last_confirmed + _RETRY_SECONDS
        if not (is_due and self._confirm_topic()):
            return
        taken, self._unconfirmed, self._last_confirmed = self._unconfirmed, [], self._last_take
        for item in taken:
            if isinstance(item, tuple):
                self._hand_out(*item, consumer)
            else:
                self._handle_event(item)
        for number in self.numbers:
            self.pause_or_resume(self.partitions[number])

    def _consume(
        self, consumer: "Consumer"
    ) -> Iterator["tuple[KafkaPartition, MessageChunk] | Message"]:
        """Yield what the client has: the messages as chunks of lines, and its events between."""
        kind, n_bytes = self._client.kafka.Message, 0
        while n_bytes < _TAKE_BYTES and (messages := consumer.consume(_MESSAGES, 0)):
            errors = enumerate(map(kind.error, messages))
            events = [place for place, error in errors if error is not None]
            for before, stop in itertools.pairwise([-1, *events, len(messages)]):
                for number, group in itertools.groupby(messages[before + 1 : stop], kind.partition):
                    partition, run = self.partitions[number], [*group]
                    values, offsets = [*map(kind.value, run)], [*map(kind.offset, run)]
                    chunk = partition.make_chunk(values, offsets, run[-1].timestamp()[1])
                    n_bytes += chunk.n_bytes
                    yield partition, chunk
                yield from messages[stop : stop + 1]
            if len(messages) < _MESSAGES:
                return

    def _confirm_topic(self) -> bool:
        """Return whether the topic is known to be the same one as when it was opened."""
        if "topic_id" not in self._ids:
            return True
        if (found := self._client.poll_topic_id()) is None or found in self._old_ids:
            return False
        if found != self._ids["topic_id"]:
            self._leave_topic()
            return False
        return True

    def _hand_out(
        self, partition: KafkaPartition, chunk: MessageChunk, consumer: "Consumer"
    ) -> None:
        partition.add(chunk)
        # The client signals the end only when a fetch finds nothing, which on a busy topic may be
        # never. The high watermark of the latest fetch tells it too.
        place = self._client.partition(partition.number)
        _, end = consumer.get_watermark_offsets(place, cached=True)
        partition.set_caught_up(0 <= end <= partition.next_offset)
        self._has_fetched, self._has_warned = True, False

    def _handle_event(self, message: "Message") -> None:
        number, error = message.partition(), message.error()
        assert error is not None
        partition = None if number is None else self.partitions.get(number)
        if partition is not None and error.name() == "_PARTITION_EOF":
            self._has_fetched = True
            partition.skip_to(message.offset() or 0)
            partition.set_caught_up(True)
        elif partition is not None and error.name() == "_AUTO_OFFSET_RESET":
            partition.is_out_of_range = partition.wants_more
            partition.set_caught_up(False)
        elif partition is not None and error.name() in _UNDECODABLE:
            if partition.last_undecodable != partition.next_offset:  # it may be fetched again
                partition.last_undecodable = partition.next_offset
                reason = f"Messages of {partition.title} cannot be decoded: {error.str()}."
                record_loss(self._state, Loss(None, reason))
        elif error.name() != "GROUP_AUTHORIZATION_FAILED":  # reading needs no group
            self.note(error)

    def _recover(self, partition: KafkaPartition) -> None:
        """Go on in a partition that does not have the next offset, and record what is lost."""
        if time.monotonic() < self._next_recovery:
            return
        self._next_recovery = time.monotonic() + _RETRY_SECONDS  # unless the request succeeds
        (offsets,) = self._client.watermarks([partition.number]).values()
        self._next_recovery, offset = 0.0, partition.next_offset
        if offset < offsets.start:
            start, where = offsets.start, partition.title
            reason = f"Kafka deleted {start - offset:,} messages of {where} before they were read."
            record_loss(self._state, Loss(start - offset, reason))
        else:
            if "topic_id" not in self._ids:
                self._client.require_within(partition.number, offset, offsets)
            start = min(offset, offsets.stop)
            reason = f"Kafka cut off the end of {partition.title}. Any messages that took its place"
            record_loss(self._state, Loss(None, f"{reason} before offset {start:,} are lost."))
        partition.end = None if partition.end is None else max(partition.end, start)
        partition.restart_at(start)

    def note(self, error: "KafkaError") -> None:
        """Refuse what cannot work. Otherwise the client tries again, and that is said once."""
        refusal = self._client.refusal(error)
        if refusal and not (self._follow and self._has_fetched):
            raise ValueError(refusal)
        if not self._has_warned:
            self._has_warned, cause = True, refusal or error.str()
            warn(f"Reading the topic {self._client.topic} failed, and is tried again: {cause}")

    def _close_consumer(self) -> None:
        consumer, self._consumer, self._unconfirmed = self._consumer, None, []
        self.numbers, self._assigned = set(), set()
        if consumer is not None:
            consumer.close()

    def close(self) -> None:
        self._close_consumer()
        self._client.close()
