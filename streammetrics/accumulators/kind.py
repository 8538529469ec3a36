"""How a batch gets into the tables, for every kind."""

import itertools
from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np

from streammetrics.accumulators.base import Additions, Counts
from streammetrics.arrays import Array
from streammetrics.counting.table import Cells
from streammetrics.counting.threads import shares, spread
from streammetrics.errors import renumbered
from streammetrics.inputs.batch import Batch, Part, first_missing, missing_rows, read_weights
from streammetrics.inputs.column import Column
from streammetrics.inputs.labels import Coded
from streammetrics.inputs.vocabulary import Vocabulary

_PIECE_ROWS = 1 << 19
_PIECE_VALUES = 1 << 21


class Rows:
    """The weights and groups of rows that passed screening."""

    def __init__(
        self, keys: Vocabulary, weights: Array | None, group: Coded | None, segment: Coded | None
    ) -> None:
        self.keys, self.weights, self.group, self.segment = keys, weights, group, segment

    def slots(self, n: int) -> Array:
        """Axis 0 for each of the `n` rows. One whose key is missing is in no group."""
        if self.group is not None and self.group.absent is not None:
            slots, (known,) = np.zeros(n, np.int32), (~self.group.absent).nonzero()
            with renumbered(known):
                slots[known] = self.keys.encode(self.group.take(known)) + 1
            return slots
        if self.group is not None:
            return self.keys.encode(self.group) + 1
        slot = 0 if self.segment is None or not n else self.keys.encode(self.segment)[0] + 1
        return np.broadcast_to(np.int32(slot), n)


class Kind(Counts):
    """A kind of accumulator says how to read its arguments, and which cells they add."""

    _inputs: ClassVar[tuple[str, ...]]  # the names of `update`'s positional arguments

    def _read(self, columns: tuple[Column, ...]) -> list[Any]:
        """Each argument as a `Part`."""
        return [column.labels() for column in columns]

    @abstractmethod
    def _count(self, parts: list[Any], rows: Rows) -> Additions:
        """The cells to add, for parts with nothing missing. Raises only before it returns."""

    def _shaped(self, batch: Batch) -> Batch:
        """Check what can be told from shapes alone."""
        return batch

    def _vet(self, place: int, column: Column) -> Part:
        """Read one argument without the others, and refuse what `update` is sure to refuse."""
        coded = column.as_matrix().labels()
        with self._lock:
            self._labels.vet(coded)
        return coded

    def _label_type(self) -> type | None:
        """The type that labels must have, if that is settled."""
        return self._labels.spelling

    def _ignored(self, parts: list[Any]) -> Array | None:
        """Rows that may be dropped without a word, even if a value is missing."""
        return None

    def _count_whole(self, batch: Batch) -> bool:
        """Count a batch of any size at once, if that takes little memory."""
        return False

    def _piece_rows(self, batch: Batch) -> int:
        widest = max(column.width or 1 for column in batch.columns)
        return max(256, min(_PIECE_ROWS, _PIECE_VALUES // widest))

    def _update(self, arguments: tuple[Any, ...], sample_weight: Any, group: Any) -> Self:
        named = dict(zip(self._inputs, arguments, strict=True))
        return self._absorb(Batch.of(named, sample_weight, group))

    def _update_one(self, values: tuple[Any, ...], sample_weight: Any, group: Any) -> Self:
        weight, key = (None if value is None else [value] for value in (sample_weight, group))
        return self._update(tuple([value] for value in values), weight, key)

    def _absorb(self, batch: Batch) -> Self:
        return self._absorb_shaped(self._shaped(batch)) if batch.size else self

    def _absorb_shaped(self, batch: Batch) -> Self:
        if self._count_whole(batch):
            return self
        longest = self._piece_rows(batch)
        if batch.size <= longest:
            self._absorb_piece(batch)
            return self

        # Pieces bound the memory. They go to scratch accumulators, so all are added or none.
        def fill(scratch: Self, rows: range) -> Self:
            for piece in batch.pieces(rows, longest):
                with renumbered(piece):
                    scratch._absorb_piece(batch.take(slice(piece.start, piece.stop)))
            return scratch

        parts = spread(lambda rows: fill(self.empty(), rows), shares(batch.size, longest // 2))
        try:
            self._add([part._export() for part in parts])
        except ValueError:
            fill(self.copy(), range(batch.size))  # in order, to name the row
            raise
        return self

    def _absorb_piece(self, batch: Batch) -> None:
        parts = self._read(batch.columns)
        weights = None if batch.weights is None else read_weights(batch.weights)
        group = None if batch.group is None else batch.group.as_matrix().labels()
        given: list[Part] = parts if weights is None else [*parts, weights]
        amounts = None if weights is None else weights.values
        dropped = missing_rows(given)
        if dropped is None:
            self._commit(
                lambda: self._count(parts, Rows(self._groups, amounts, group, batch.segment))
            )
            return
        ignored = self._ignored(parts)
        skipped = dropped if ignored is None else dropped & ~ignored
        if self._missing == "raise" and skipped.any():
            raise first_missing(given, skipped)
        (kept,) = (~dropped).nonzero()

        def count_kept() -> Additions:
            skips = [("skipped", self._skipped(skipped, group, batch.segment))]
            if not len(kept):
                return skips
            rows = Rows(
                self._groups,
                None if amounts is None else amounts[kept],
                None if group is None else group.take(kept),
                batch.segment,
            )
            with renumbered(kept):
                counted = self._count([part.take(kept) for part in parts], rows)
            return itertools.chain(skips, counted)

        self._commit(count_kept)

    def _skip(self, batch: Batch) -> None:
        """Count all these rows as skipped."""
        group = None if batch.group is None else batch.group.as_matrix().labels()
        rows = np.ones(batch.size, bool)
        self._commit(lambda: [("skipped", self._skipped(rows, group, batch.segment))])

    def _skipped(self, skipped: Array, group: Coded | None, segment: Coded | None) -> Cells:
        """Skipped rows, each under its group if that is known."""
        (places,) = skipped.nonzero()
        rows = Rows(self._groups, None, None if group is None else group.take(places), segment)
        with renumbered(places):
            return Cells.of_rows((rows.slots(len(places)),), None)
