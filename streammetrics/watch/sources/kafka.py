"""The partitions of a Kafka topic. Their offsets are saved with the counts, not in the broker.

An offset means something only in the topic that gave it, and a new topic can take an old name. So
each position is saved with the IDs of its cluster and its topic.
"""

import re
import time
from collections.abc import Iterator
from pathlib import Path

from streammetrics.errors import show
from streammetrics.state import State
from streammetrics.watch.sources.kafka_client import Description, KafkaClient
from streammetrics.watch.sources.kafka_fetcher import Fetcher
from streammetrics.watch.sources.kafka_partition import KafkaPartition
from streammetrics.watch.sources.source import Loss, record_loss

SCHEME = "kafka://"
_ADDRESS = re.compile(rf"{SCHEME}([^/@\s]+)/([\w.-]+)(?:\?partitions=(\d+(?:,\d+)*))?")
_TIMEOUT = 15.0  # at the start
_LOOK_SECONDS = 5.0  # between searches for new partitions, or for a new topic of the same name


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
        self.name, self._state, self._follow = found[2], state, follow
        self._client = KafkaClient(found[1], self.name, settings)
        self._fetcher = Fetcher(self._client, state, follow)
        self._wanted = {*map(int, found[3].split(","))} if found[3] else None
        self._skips_past = settings.get("auto.offset.reset") in ("latest", "largest", "end")
        self._prefix = f"{SCHEME}{self.name}/"  # of the positions' keys; brokers come and go
        self._due = 0.0

    def new(self, is_start: bool) -> Iterator[KafkaPartition]:
        """Yield the partitions that were not yielded before."""
        if not is_start and (time.monotonic() < self._due or not self._follow):
            return
        partitions = self._fetcher.partitions
        n_known = len(partitions)
        try:
            if is_start:
                self._client.connect(_TIMEOUT)
            clusters = {x.get("cluster_id") for x in self._positions().values() if "topic_id" in x}
            self._look(self._client.describe(clusters))
        except self._client.kafka.KafkaException as exception:
            error = exception.args[0]
            if is_start:
                silence = f"Kafka at {self._client.servers} does not answer: {error.str()}"
                raise ValueError(self._client.refusal(error) or silence) from None
            self._fetcher.note(error)
        self._client.is_starting, self._due = False, time.monotonic() + _LOOK_SECONDS
        yield from [*partitions.values()][n_known:]

    def _look(self, topic: Description) -> None:
        """Start to read the partitions that are not being read. Requests come before changes."""
        fetcher = self._fetcher
        if not fetcher.turn_to(topic):
            return
        numbers = self._select(topic) - fetcher.numbers
        ranges = self._client.watermarks(numbers)
        ends = {} if self._follow else self._client.readable_ends(numbers)
        self._update_positions(topic, ranges)
        for number, position in sorted(self._positions().items()):
            if number in numbers:
                fetcher.open(number, position, ranges[number], ends.get(number))
            elif "held" in position and number >= topic.n_partitions:
                fetcher.partition(number, position)  # of the old topic, for the lines that it left
        fetcher.start()

    def _select(self, topic: Description) -> set[int]:
        numbers = {*range(topic.n_partitions)}
        if self._wanted and self._wanted - numbers and self._client.is_starting:
            raise ValueError(
                f"The topic {show(self.name)} cannot be read as asked: "
                f"it has {topic.n_partitions} partitions."
            )
        return numbers & (self._wanted or numbers)

    def _positions(self) -> dict[int, State]:
        return {
            int(key.removeprefix(self._prefix)): position
            for key, position in self._state["positions"].items()
            if key.startswith(self._prefix)
        }

    def _update_positions(self, topic: Description, ranges: dict[int, range]) -> None:
        """Make the saved positions those of this topic, and add any that `ranges` needs."""
        positions = self._positions()
        stale = [x for x in positions.values() if topic.differs_from(x)]
        if stale:
            self._require_no_copy(stale, topic)
            reason = f"The topic {show(self.name)} was made anew, and is read from its start."
            record_loss(self._state, Loss(None, f"{reason} Any unread old messages are lost."))
        for position in stale:
            position["offset"] = 0
            for name in ("cluster_id", "topic_id", "timestamp"):
                position.pop(name, None)
        starts = self._first_ends(topic, ranges) if self._skips_past and not positions else {}
        for number, offsets in ranges.items():
            position = self._state["positions"].setdefault(
                f"{self._prefix}{number}", {"offset": starts.get(str(number), offsets.start)}
            )
            if "topic_id" not in position:
                self._client.require_within(number, position["offset"], offsets)
            position.update(topic.ids())

    def _first_ends(self, topic: Description, ranges: dict[int, range]) -> State:
        """Return where the partitions ended when the topic was first seen, before any `rewind`."""
        ends = {str(number): offsets.stop for number, offsets in ranges.items()}
        starts: dict[str, State] = self._state.setdefault("starts", {})
        return starts.setdefault(f"{self._prefix}{topic.topic_id}", ends)

    def _require_no_copy(self, stale: list[State], topic: Description) -> None:
        """Refuse a mirror in another cluster, which keeps the timestamps and not the offsets."""
        moved = [x for x in stale if x.get("cluster_id") != topic.cluster_id and "timestamp" in x]
        oldest = self._client.first_timestamps(topic.n_partitions) if moved else []
        if oldest and min(oldest) <= max(position["timestamp"] for position in moved):
            raise ValueError(
                f"The topic {show(self.name)} is in another cluster than before, and has messages "
                "as old as those that were counted. If it is a copy, they would count twice. Name "
                "the brokers of the old cluster, or start a new checkpoint."
            )
