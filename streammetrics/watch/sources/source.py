"""What all sources of events have in common."""

import itertools
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from streammetrics.io.blocks import count_lines, end_last_line
from streammetrics.state import State


class Block(NamedTuple):
    """Whole lines, and the number by which a message names each."""

    data: bytes = b""
    numbers: Sequence[int | str] = ()


def join_lines(blocks: Sequence[bytes]) -> tuple[bytes, list[int]]:
    """Return blocks as one, and the number of lines before each."""
    *others, last = blocks
    ended = [*map(end_last_line, others)]
    return b"".join([*ended, last]), [0, *itertools.accumulate(map(count_lines, ended))]


class Loss(NamedTuple):
    """Lines that a source is known to have had, and that can no longer be read."""

    n_lines: int | None  # None if their number is unknown
    reason: str  # a whole sentence that names the source


def record_loss(stream_state: State, loss: Loss) -> None:
    """Note a loss in the state that all sources share, for the stream to report."""
    stream_state.setdefault("losses", []).append(list(loss))


def take_losses(stream_state: State) -> list[Loss]:
    return [Loss(*fields) for fields in stream_state.pop("losses", ())]


def rewind(stream_state: State) -> State:
    """Return the state from which a stream gives all its lines again, and none from before it.

    Only the first run of a source passes over its rotated files or its old messages.
    """
    return {name: x for name, x in stream_state.items() if name in ("sources", "old", "starts")}


class EventSource(ABC):
    """Lines in order. `position` is always just after the last block, and can be saved."""

    name: str  # as a message puts it before a number
    position: State
    is_idle = False  # whether all that there is so far has been read
    is_done = False
    read_limit = sys.maxsize  # about the most bytes that the next read should give

    @abstractmethod
    def read(self) -> Block:
        """The next lines, or none. It does not wait for them."""

    @abstractmethod
    def close(self) -> None: ...
