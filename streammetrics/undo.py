"""All or nothing: changes that are taken back if their call is refused or interrupted."""

from collections.abc import Callable
from typing import Self


class Undo:
    """Steps that restore objects, run in reverse if the `with` block ends in any exception.

    Each step is noted before its change. It must therefore be harmless if the change never
    happened, or if it runs twice, and it must need next to no memory. An inner block shares its
    steps with `outer`, which can still take them back after the inner one has succeeded.
    """

    __slots__ = ("_first", "protected", "steps")

    def __init__(self, outer: "Undo | None" = None) -> None:
        self.steps: list[tuple[Callable[..., object], tuple[object, ...]]] = (
            [] if outer is None else outer.steps
        )
        self._first = len(self.steps)
        self.protected: set[object] = set()  # what this block restores, however it is changed

    def add(self, step: Callable[..., object], *arguments: object) -> None:
        self.steps.append((step, arguments))

    def keep(self, owner: object, *names: str) -> None:
        """Note the present values of some attributes."""
        self.steps.append((_assign, (owner, names, [*map(owner.__getattribute__, names)])))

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


def _assign(owner: object, names: tuple[str, ...], values: list[object]) -> None:
    for name, value in zip(names, values, strict=True):
        setattr(owner, name, value)
