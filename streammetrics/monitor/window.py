"""What all windows share."""

import copy
from abc import abstractmethod
from typing import Any, ClassVar, Self

from streammetrics.accumulators.kind import Kind
from streammetrics.errors import show
from streammetrics.inputs.batch import Batch
from streammetrics.state import State, Stored

_TOTAL_GROUPS = 1 << 16


def in_order(names: tuple[str, ...], given: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
    """The arguments `names`, of which the first were given by position and the rest by name."""
    if len(given) > len(names) or named.keys() != set(names[len(given) :]):
        raise TypeError(f"This takes the arguments {', '.join(names)}.")
    return [*given, *(named[name] for name in names[len(given) :])]


class Window(Stored):
    """The recent rows of a stream, for an accumulator of any kind.

    Every row first goes to `_total`, which holds all rows ever seen. What it accepts, no part of
    the window refuses, so updates are all or nothing and parts can always be merged.
    """

    _rank: ClassVar[int] = 1

    def __init__(self, accumulator: Kind) -> None:
        if not isinstance(accumulator, Kind) or accumulator.n_samples or accumulator.n_skipped:
            raise ValueError(
                f"A window wraps an empty accumulator, not {show(accumulator)}. Use its empty()."
            )
        self._total: Any = accumulator.empty()
        self._create_lock()
        self._clear()

    @abstractmethod
    def _clear(self) -> None: ...

    @abstractmethod
    def _options(self) -> State:
        """The constructor's keyword arguments."""

    @abstractmethod
    def _absorb(self, batch: Batch) -> Self: ...

    @abstractmethod
    def snapshot(self) -> Any:
        """An ordinary accumulator of the rows in the window."""

    def _lifetime(self) -> Any:
        """The accumulator of all rows ever seen."""
        return self._total

    def _batch(self, given: tuple[Any, ...], named: State, sample_weight: Any, group: Any) -> Batch:
        names = self._total._inputs
        arguments = dict(zip(names, in_order(names, given, named), strict=True))
        return Batch.of(arguments, sample_weight, group)

    def _forget_old_groups(self) -> None:
        # The total needs only the type of its keys, and must not grow with keys that come and go.
        if len(self._total._groups) > _TOTAL_GROUPS:
            key = next(iter(self._total.groups))
            self._total = self._total._relabelled(lambda label: label, lambda _: key)

    def empty(self) -> Self:
        """A new window with the same options and no rows."""
        return type(self)(self._total.empty(), **self._options())

    def copy(self) -> Self:
        """An independent window with the same options and rows."""
        return copy.deepcopy(self)

    def reset(self) -> Self:
        """Forget all rows."""
        with self._lock:
            self._total.reset()
            self._clear()
        return self

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value}" for name, value in self._options().items())
        return f"<{self._kind}({options}) of {self.snapshot()!r}>"
