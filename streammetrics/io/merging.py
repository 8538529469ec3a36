"""Adding up the results of workers."""

from typing import Protocol, Self, TypeVar


class Mergeable(Protocol):
    """An accumulator, a window by time, or a run of the pipeline."""

    def empty(self) -> Self: ...

    def merge(self, *others: Self) -> Self: ...


M = TypeVar("M", bound=Mergeable)


def added(*parts: M) -> M:
    """Return a new total. An engine may cache or reuse the parts, so they must not change."""
    return parts[0].empty().merge(*parts)
