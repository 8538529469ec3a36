"""One partition of a Kafka topic: its messages as lines, which wait until the stream reads them."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from streammetrics.arrays import Array
from streammetrics.state import State
from streammetrics.watch.sources.source import Block, EventSource

_BLOCK_BYTES = 1 << 20
_CHUNK_OVERHEAD = 500  # the bytes of its objects, which matter where each holds one message
_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")
# Schema Registry's serializers begin with 0 and an ID of 4 bytes, or with 1 and a GUID of 16.
_HEADER_BYTES = {0: 5, 1: 17}


class MessageChunk(NamedTuple):
    """The lines of consecutive messages."""

    data: bytes
    offsets: Array
    position: State  # what changes in the partition's position once the chunk is read

    @property
    def n_bytes(self) -> int:
        return len(self.data) + self.offsets.nbytes + _CHUNK_OVERHEAD


class MessageSupply(Protocol):
    """What a partition needs of the consumer that it shares with the others."""

    def refill(self, partition: "KafkaPartition") -> None: ...
    def pause_or_resume(self, partition: "KafkaPartition") -> None: ...
    def close(self) -> None: ...


class KafkaPartition(EventSource):
    """Its position is after the lines that were read. Those that wait can be fetched again."""

    def __init__(self, topic: str, number: int, position: State, supply: MessageSupply) -> None:
        self.number, self.position, self._supply = number, position, supply
        self.title = f"{topic}, partition {number}"
        self.name = f"{self.title}, offset"
        self.next_offset: int = position["offset"]  # of the next message to fetch
        self.end: int | None = None  # the offset at which to stop, unless it is followed
        self.last_undecodable: int | None = None  # where a damaged batch was last reported
        self.n_bytes = 0  # that wait to be read
        self.is_out_of_range = self._is_caught_up = False
        self._chunks: deque[MessageChunk] = deque()

    @property
    def is_empty(self) -> bool:
        return not self._chunks

    @property
    def wants_more(self) -> bool:
        return not self.is_out_of_range and self.next_offset != self.end

    def make_chunk(
        self, values: Sequence[bytes | None], offsets: Sequence[int], timestamp: int
    ) -> MessageChunk:
        """Turn messages into lines, up to the end. `timestamp` is that of the last message."""
        numbers = np.array(offsets)
        # Compaction and transactions leave gaps, so no message need be just before the end.
        stop = offsets[-1] + 1 if self.end is None else min(offsets[-1] + 1, self.end)
        kept = slice(*numbers.searchsorted([self.next_offset, stop]))
        data, numbers = _as_lines(values[kept], numbers[kept])
        return MessageChunk(data, numbers, {"offset": stop, "timestamp": timestamp})

    def add(self, chunk: MessageChunk) -> None:
        if chunk.position["offset"] > self.next_offset:
            self._chunks.append(chunk)
            self.next_offset = chunk.position["offset"]
            self.n_bytes += chunk.n_bytes

    def skip_to(self, offset: int) -> None:
        """Pass over offsets that hold no messages, such as the markers of transactions."""
        offset = offset if self.end is None else min(offset, self.end)
        self.add(MessageChunk(b"", np.zeros(0, int), {"offset": offset}))

    def restart_at(self, offset: int) -> None:
        """Go on from another offset. Nothing may be waiting to be read."""
        self.position["offset"] = self.next_offset = offset
        self.is_out_of_range = False
        self.set_caught_up(False)

    def set_caught_up(self, is_caught_up: bool) -> None:
        """Note whether all that the broker has so far was fetched."""
        self._is_caught_up = is_caught_up
        self.is_done = self.is_empty and self.end is not None and self.next_offset == self.end
        self.is_idle = self.is_done or (self.is_empty and is_caught_up and self.end is None)

    def read(self) -> Block:
        if self.is_empty:
            self._supply.refill(self)
        chunks, size = [], 0
        while self._chunks and size < min(_BLOCK_BYTES, self.read_limit):
            chunks.append(chunk := self._chunks.popleft())
            self.position.update(chunk.position)
            size += chunk.n_bytes
        self.n_bytes -= size
        self._supply.pause_or_resume(self)
        if not chunks:
            return Block()
        self.set_caught_up(self._is_caught_up)
        offsets = np.concatenate([chunk.offsets for chunk in chunks])
        return Block(b"".join(chunk.data for chunk in chunks), offsets.tolist())

    def close(self) -> None:
        self._supply.close()


def _as_lines(values: Sequence[bytes | None], offsets: Array) -> tuple[bytes, Array]:
    """Return a line for each message, and their offsets. A tombstone has no value, and no line."""
    lines = [*filter(None, values)]
    if len(lines) < len(values):
        offsets = offsets[[*map(bool, values)]]
    data = b"\n".join([*lines, b""])
    if any(magic in data for magic in _HEADER_BYTES):
        # A header with nothing after it stays, to be reported as a line that is not JSON.
        lines = [line[_HEADER_BYTES.get(line[0], 0) :] or line for line in lines]
        data = b"\n".join([*lines, b""])
    if data.count(b"\n") > len(lines) or b"\r" in data:
        data = b"\n".join([*(line.translate(_ONE_LINE) for line in lines), b""])
    return data, offsets
