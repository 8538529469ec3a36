"""All or nothing: changes that are taken back if their call is refused or interrupted."""

from collections.abc import Callable
from typing import Any, Self


class Undo:
    """Steps that restore objects, run in reverse if the `with` block ends in any exception.

    Each step is noted before its change. It must therefore be harmless if the change never
    happened, or if it runs twice, and it must need next to no memory. An inner block shares its
    steps with `outer`, which can still take them back after the inner one has succeeded.
    """

    __slots__ = ("_first", "_seen", "steps")

    def __init__(self, outer: "Undo | None" = None) -> None:
        self.steps: list[tuple[Callable[..., object], tuple[Any, ...]]] = (
            [] if outer is None else outer.steps
        )
        self._first = len(self.steps)
        self._seen: set[object] = set()

    def add(self, step: Callable[..., object], *arguments: Any) -> None:
        self.steps.append((step, arguments))

    def keep(self, owner: object, *names: str) -> None:
        """Note the present values of some attributes."""
        self.add(_assign, owner, [(name, getattr(owner, name)) for name in names])

    def is_first(self, owner: object) -> bool:
        """Whether this block asks about `owner` for the first time."""
        first = owner not in self._seen
        self._seen.add(owner)
        return first

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is not None:
            self.roll_back()

    def roll_back(self) -> None:
        interruption = None
        while len(self.steps) > self._first:
            try:
                while len(self.steps) > self._first:
                    step, arguments = self.steps[-1]
                    step(*arguments)
                    self.steps.pop()
            except KeyboardInterrupt as again:  # a second Ctrl-C must not leave half of it done
                interruption = again
        if interruption is not None:
            raise interruption


def _assign(owner: object, values: list[tuple[str, object]]) -> None:
    for name, value in values:
        setattr(owner, name, value)
