"""What all sources of events have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from streammetrics.state import State


class Block(NamedTuple):
    """Whole lines, and the number by which a message names each."""

    data: bytes = b""
    numbers: Sequence[int | str] = ()


class Loss(NamedTuple):
    """Lines that a source is known to have had, and that can no longer be read."""

    n_lines: int | None  # None if their number is unknown
    reason: str  # a whole sentence that names the source


def record_loss(stream_state: State, loss: Loss) -> None:
    """Note a loss in the state that all sources share, for the stream to report."""
    stream_state.setdefault("losses", []).append(list(loss))


class EventSource(ABC):
    """Lines in order. `position` is always just after the last block, and can be saved."""

    name: str  # as a message puts it before a number
    position: State
    is_idle = False  # whether all that there is so far has been read
    is_done = False

    @abstractmethod
    def read(self) -> Block:
        """The next lines, or none. It does not wait for them."""

    @abstractmethod
    def close(self) -> None: ...
