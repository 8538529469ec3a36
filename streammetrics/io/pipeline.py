"""The one way from a table to batches: scan, filter, decode.

Files, frames, queries and events differ only in how they are scanned into chunks. A bad row either
refuses the run, with the place that `Chunk.explain` gives it, or is set aside by `find_bad_rows`.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import pyarrow as pa

from streammetrics.arrays import Array
from streammetrics.errors import RowError
from streammetrics.inputs.batch import Batch
from streammetrics.io.cells import Columns, take_rows
from streammetrics.io.decoding import Decoder
from streammetrics.io.filtering import FilterResult, RowFilter
from streammetrics.io.inference import AmbiguousRowError, Evidence

_MAX_HELD_ROWS = 1 << 20  # of chunks that wait for a later one to show how to read them


@dataclass(eq=False)
class Chunk:
    """Some rows on their way through the pipeline. A scan sets the fields above `filtered`."""

    columns: Columns  # empty if there are no rows, or none is left
    extent: int  # the rows or lines that it covers in its source
    start: int | None = None  # its first row there, or None if rows come in no known order
    evidence: Evidence = field(default_factory=Evidence)
    text_columns: Collection[str] = ()  # those that hold text even in a typed source
    delimiter: str | None = None  # of its CSV, which says what a comma in a number is
    filtered: FilterResult | None = None
    batch: Batch | None = None
    error: RowError | None = None  # in place of the batch

    def batches(self) -> Iterable[Batch]:
        """Return what is to be counted."""
        return () if self.batch is None else (self.batch,)

    def scanned_row(self, error: RowError) -> int:
        """Return the number that the row of an error had before the filter."""
        return error.row if self.filtered is None else int(self.filtered.kept[error.row])

    def explain(self, error: ValueError) -> ValueError:
        """Return the error for the user, with its place in the source."""
        if not isinstance(error, RowError):
            return error
        if self.start is None:  # a row number in a query or a partition would only mislead
            return ValueError(f"{error.argument} has {error.problem}. {error.remedy}")
        row = self.start + self.scanned_row(error)
        return RowError(error.argument, error.problem, row, error.remedy)


C = TypeVar("C", bound=Chunk)


class Pipeline:
    """Filters and decodes chunks. It holds no state, so threads and workers can share it."""

    def __init__(self, decoder: Decoder) -> None:
        self.decoder, self.spec = decoder, decoder.spec
        self.filter = RowFilter(decoder.spec.where, decoder.dialect)

    def process(self, chunk: Chunk) -> Chunk:
        """Drop the chunk's unwanted rows and decode the others. Return the same chunk."""
        if chunk.columns and self.filter.conditions:
            columns = chunk.columns
            text_columns = columns if self.decoder.is_text else chunk.text_columns
            result = chunk.filtered = self.filter.apply(columns, text_columns)
            if not len(result.kept):
                chunk.columns = {}
            elif result.n_dropped:
                chunk.columns = {name: take_rows(x, result.kept) for name, x in columns.items()}
        if chunk.columns:
            self._decode(chunk)
        return chunk

    def _decode(self, chunk: Chunk) -> None:
        try:
            chunk.batch = self.decoder.decode(chunk.columns, chunk.evidence, chunk.delimiter)
            chunk.error = None
        except RowError as error:  # kept, so that a fault in an earlier chunk is reported first
            chunk.error = error

    def resolve(self, chunks: Iterable[C], evidence: Evidence) -> Iterator[C]:
        """Yield processed chunks in order, and gather their evidence in `evidence`.

        A chunk that can be read in two ways holds back those after it, and is decoded again
        whenever they bring new evidence. If none decides the matter, the chunk keeps its error.
        """
        held: deque[C] = deque()
        n_held = 0
        for chunk in chunks:
            n_known = len(evidence.found)
            evidence.merge(chunk.evidence, chunk.explain)
            is_stuck = bool(held) and len(evidence.found) == n_known
            held.append(chunk)
            n_held += chunk.extent
            while held and (not is_stuck or n_held > _MAX_HELD_ROWS):
                if isinstance((first := held[0]).error, AmbiguousRowError):
                    first.evidence = Evidence(first.evidence.file, evidence.found)
                    self._decode(first)
                    evidence.merge(first.evidence, first.explain)
                is_stuck = isinstance(first.error, AmbiguousRowError)
                if not is_stuck or n_held > _MAX_HELD_ROWS:
                    n_held -= held.popleft().extent
                    yield first
        yield from held


def find_bad_rows(
    n_rows: int,
    attempt: Callable[[Array], object],
    set_aside: Callable[[Array, Exception], None],
    similar_to: Callable[[int], Array],
) -> Array:
    """Give `attempt`, which takes all of some rows or none, every row that it will take.

    The others go to `set_aside` with their error. An error that names no row is traced by
    bisection, and then also stands for the rows `similar_to` that one. Return a mask of good rows.
    """
    is_good = np.ones(n_rows, bool)
    pending = [np.arange(n_rows)]
    while pending:
        rows = pending.pop()
        if not len(rows := rows[is_good[rows]]):
            continue
        try:
            attempt(rows)
        except (ValueError, pa.ArrowException) as error:
            if isinstance(error, RowError) and error.row:
                # It may clash only with an earlier row that is bad itself, so those go first.
                pending += np.split(rows, [error.row])[::-1]
                continue
            if isinstance(error, RowError) or len(rows) == 1:
                bad = rows[error.rows] if isinstance(error, RowError) else similar_to(rows[0])
                set_aside(bad, error)
                is_good[bad] = False
            pending += np.array_split(rows, 2)[::-1]
    return is_good
