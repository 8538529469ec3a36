"""Counts and a position in the input, saved as one so that they never disagree."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, Self, TypeVar

from streammetrics.loading import load
from streammetrics.state import State, Stored
from streammetrics.storage import FilePath

C = TypeVar("C")

SECONDS_APART = 3.0


@dataclass(eq=False)
class Checkpoint(Stored, Generic[C], kind="Checkpoint"):
    """How far a job has come, and what it has counted."""

    job: State  # what must be the same to resume, under names that a message can use
    position: State = field(default_factory=dict)
    counts: C | None = None

    @classmethod
    def resumed(
        cls, path: FilePath | None, job: State, also_serves: Callable[[Self, State], bool]
    ) -> Self:
        """The checkpoint at `path`, or a new one. That of another job must serve this one too."""
        if path is None or not Path(path).exists() or not Path(path).stat().st_size:
            return cls(job)
        if isinstance(found := load(path), cls) and also_serves(found, job):
            return found
        return cls.checked(found, path, job)

    @classmethod
    def checked(cls, found: Stored, path: FilePath, job: State) -> Self:
        if not isinstance(found, cls):
            raise ValueError(f"{path} is a saved state, not a checkpoint. Choose another name.")
        if changed := [name for name in job if job[name] != found.job.get(name)]:
            raise ValueError(
                f"{path} is the checkpoint of another run: the {' and the '.join(changed)} "
                "changed. Run it as before, or delete the checkpoint to start again."
            )
        return found

    def _state(self) -> State:
        return {"job": self.job, "position": self.position, "counts": self.counts}

    @classmethod
    def _restore(cls, state: State) -> Self:
        return cls(**state)


class Saver:
    """Saves every few seconds, and less often if saving would take over a tenth of the time."""

    def __init__(self, save: Callable[[], None]) -> None:
        self._save = save
        self.save()  # so that a bad path is found before any work is done

    def save(self) -> None:
        start = time.monotonic()
        self._save()
        self._due = start + max(SECONDS_APART, 10 * (time.monotonic() - start))

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.save()


@contextmanager
def interruptions(held: bool = True) -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM, which could otherwise fall between counts and position."""
    caught: list[int] = []
    main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if held and main else ()
    before = [signal.signal(number, lambda n, _: caught.append(n)) for number in numbers]
    try:
        yield caught
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
