"""The partitions of a Kafka topic. Their offsets are saved with the counts, not in the broker."""

import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from streammetrics.errors import show, warn
from streammetrics.extras import require
from streammetrics.state import State
from streammetrics.watch.sources.source import Block, EventSource

SCHEME = "kafka://"
_ADDRESS = re.compile(rf"{SCHEME}([^/@\s]+)/([\w.-]+)(?:\?partitions=(\d+(?:,\d+)*))?")
_MESSAGES = 10_000
_TIMEOUT = 15.0
_LOOK_SECONDS = 60.0  # between searches for new partitions
_DEFAULTS = {"group.id": "streammetrics", "queued.max.messages.kbytes": 8192, "log_level": 0}
_FIXED = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",  # or it would pass over lost messages without a word
}
_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")


def settings_in(path: Path | None) -> dict[str, str]:
    """librdkafka's properties, a KEY=VALUE on each line. No message shows a value."""
    settings = {}
    for number, line in enumerate(path.read_text("utf-8-sig").splitlines() if path else (), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            key, equals, value = line.partition("=")
            if not equals:
                raise ValueError(f"Line {number} of {path} is not KEY=VALUE.")
            settings[key.strip()] = value.strip()
    return settings


class KafkaTopic:
    """Finds the partitions to read, at the start and as they are added."""

    def __init__(self, url: str, settings: dict[str, str], state: State, follow: bool) -> None:
        if not (found := _ADDRESS.fullmatch(url)):
            raise ValueError(
                "Name a topic as in kafka://HOST:PORT/TOPIC, with ?partitions=0,1 for a part. "
                "Passwords go in the file of --kafka-config."
            )
        self.kafka = require("confluent_kafka", "kafka")
        self._servers, self.name = found[1], found[2]
        self._wanted = found[3] and {*map(int, found[3].split(","))}
        self._settings = _DEFAULTS | settings | _FIXED | {"bootstrap.servers": self._servers}
        self._skips_past = settings.get("auto.offset.reset") in ("latest", "largest", "end")
        self._positions: dict[str, State] = state["positions"]
        self.follow = follow
        self._trouble, self._is_reported = "", False
        self._known: set[int] = set()
        self._due = 0.0

    def consumer(self) -> Any:
        try:
            return self.kafka.Consumer(self._settings | {"error_cb": self.note})
        except self.kafka.KafkaException as error:
            raise ValueError(f"Kafka refuses the settings: {error.args[0].str()}") from None

    def note(self, error: Any) -> None:
        """The client reconnects by itself. Say so once, until messages come again."""
        if error is None:
            self._is_reported = False
            return
        if error.code() != self.kafka.KafkaError._ALL_BROKERS_DOWN:  # noqa: SLF001
            self._trouble = error.str()
        if self._known and not self._is_reported:
            self._is_reported = True
            warn(f"Reading the topic {self.name} failed, and is tried again: {error.str()}")

    def new(self, is_start: bool) -> Iterator["Partition"]:
        if time.monotonic() < self._due or (self._wanted and not is_start):
            return
        self._due, consumer = time.monotonic() + _LOOK_SECONDS, self.consumer()
        try:
            found = consumer.list_topics(self.name, _TIMEOUT if is_start else 1).topics[self.name]
            if is_start and (found.error or {*(self._wanted or ())} - found.partitions.keys()):
                cause = (
                    found.error.str()
                    if found.error
                    else f"it has {len(found.partitions)} partitions"
                )
                raise ValueError(f"The topic {show(self.name)} cannot be read as asked: {cause}.")
            is_new = not any(key.startswith(f"{SCHEME}{self.name}/") for key in self._positions)
            for number in sorted((self._wanted or found.partitions.keys()) - self._known):
                place = self.kafka.TopicPartition(self.name, number)
                first, end = consumer.get_watermark_offsets(place, _TIMEOUT)
                # Brokers come and go, so they are no part of the key.
                position = self._positions.setdefault(
                    f"{SCHEME}{self.name}/{number}",
                    {"offset": end if is_new and self._skips_past else first},
                )
                self._known.add(number)
                yield Partition(self, number, position)
        except self.kafka.KafkaException as error:
            consumer.poll(0)  # which hands over the cause
            if is_start:
                cause = self._trouble or error.args[0].str()
                raise ValueError(f"Kafka at {self._servers} does not answer: {cause}") from None
        finally:
            consumer.close()


class Partition(EventSource):
    """Each has a consumer of its own, so that it can wait while the others catch up in time."""

    def __init__(self, topic: KafkaTopic, number: int, position: State) -> None:
        self._topic, self._number, self.position = topic, number, position
        self.name = f"{topic.name}, partition {number}, offset"
        self._consumer = topic.consumer()
        self._consumer.assign([self._place()])

    def _place(self) -> Any:
        return self._topic.kafka.TopicPartition(
            self._topic.name, self._number, self.position["offset"]
        )

    def read(self) -> Block:
        values, offsets, codes = [], [], self._topic.kafka.KafkaError
        is_lost, start = False, self.position["offset"]
        for message in self._consumer.consume(_MESSAGES, 0):
            if (error := message.error()) is None:
                if (offset := message.offset()) >= start:
                    values.append(message.value() or b"null")
                    offsets.append(offset)
                self.is_idle = False
            elif error.code() == codes._PARTITION_EOF:  # noqa: SLF001
                self.is_idle = True
            elif error.code() == codes._AUTO_OFFSET_RESET:  # noqa: SLF001
                is_lost = True
            else:
                self._topic.note(error)
        self.is_done = self.is_idle and not self._topic.follow
        if offsets:
            self.position["offset"] = offsets[-1] + 1
            self._topic.note(None)
        if is_lost:
            self._go_to_first()
        data = b"\n".join([*values, b""])
        if data.count(b"\n") > len(values) or b"\r" in data:
            data = b"\n".join([*(value.translate(_ONE_LINE) for value in values), b""])
        return Block(data, offsets)

    def _go_to_first(self) -> None:
        offset, where = self.position["offset"], self.name.removesuffix(", offset")
        try:
            first, end = self._consumer.get_watermark_offsets(self._place(), _TIMEOUT)
        except self._topic.kafka.KafkaException:
            first = end = offset  # to try again from there
        if offset > end:
            raise ValueError(
                f"{where} ends at offset {end:,}, and {offset:,} were counted. If the topic was "
                "made anew, start a new checkpoint."
            )
        if first > offset:
            warn(f"Kafka deleted {first - offset:,} messages of {where} before they were read.")
            self.position["offset"] = first
        self._consumer.assign([self._place()])

    def close(self) -> None:
        self._consumer.close()
