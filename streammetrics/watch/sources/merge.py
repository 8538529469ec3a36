"""The held lines of several sources in the order of time, cut into micro-batches."""

import math

import numpy as np

from streammetrics.arrays import Array, ranges
from streammetrics.kernels.runs import run_bounds
from streammetrics.watch.rows import EventRows, ParsedLines, interleave
from streammetrics.watch.sources.buffers import EventGroup, HeldBlock, MicroBatch, SourceBuffer

# A tick in a micro-batch may take milliseconds, however few lines it has, and a signal is heard
# only between micro-batches.
_MAX_TICKS = 128
_MAX_LINES = 1 << 17  # since a join makes several Python objects of each line


class Merge:
    """The held lines up to the watermark, which no unread line can come before.

    At equal times, the lines of an earlier buffer come first. `tick` is the number of seconds
    between the moments at which the watcher closes steps, or 0 if it has no such moments.

    A micro-batch costs nothing for each source: the buffers learn only from `commit` which of their
    lines were handed out. Until the last commit, they must not be filled.
    """

    def __init__(self, buffers: list[SourceBuffer], watermark: float, tick: float) -> None:
        holding = [(buffer, buffer.held) for buffer in buffers if buffer.held]
        self._buffers, blocks = [x[0] for x in holding], [x[1] for x in holding]
        self._origins = [(buffer.source.name, held.numbers) for buffer, held in holding]
        sizes = np.array([held.times.searchsorted(watermark, "right") for held in blocks])
        times = np.concatenate([x.times[:size] for x, size in zip(blocks, sizes, strict=True)])
        leads = np.concatenate([x.leads[:size] for x, size in zip(blocks, sizes, strict=True)])
        # The lines are first numbered block by block, and `order` has those numbers by place.
        self._firsts, self._order = sizes.cumsum() - sizes, np.argsort(times, kind="stable")
        self._owners = np.arange(len(blocks)).repeat(sizes)[self._order]
        self._leads = leads[self._order] if leads.any() else None
        self._is_truth = np.array([buffer.is_truth for buffer in self._buffers])
        self._faults: dict[int, str] = {}
        self._groups = self._gather(blocks, sizes)
        ticks = np.floor(times[self._order] / tick) if tick else times[:0]
        self._tick_starts = run_bounds(ticks)[1:-1]
        self._n_given = self._n_committed = 0

    def _gather(self, blocks: list[HeldBlock], sizes: Array) -> list[EventGroup]:
        """Return the rows of each role, at their places. Blocks of one parse are taken at once."""
        places = np.empty_like(self._order)
        places[self._order] = np.arange(len(places))
        starts = np.array([held.next_place for held in blocks])
        by_parse: dict[int, list[int]] = {}
        for number in starts.argsort().tolist():
            by_parse.setdefault(id(blocks[number].parsed), []).append(number)
        by_role: dict[bool, list[EventRows]] = {False: [], True: []}
        for some in by_parse.values():
            rows, faults = _select(
                blocks[some[0]].parsed, starts[some], sizes[some], self._firsts[some], places
            )
            by_role[self._buffers[some[0]].is_truth].append(rows)
            self._faults |= faults
        return [EventGroup(interleave(rows), role) for role, rows in by_role.items() if rows]

    @property
    def is_finished(self) -> bool:
        return self._n_given == len(self._order)

    def next_micro_batch(self) -> MicroBatch:
        start = self._n_given
        later_ticks = self._tick_starts[self._tick_starts.searchsorted(start, "right") :]
        last = later_ticks[_MAX_TICKS - 1] if len(later_ticks) >= _MAX_TICKS else math.inf
        stop = self._n_given = int(min(start + _MAX_LINES, last, len(self._order)))
        parts, roles = [], self._is_truth[self._owners[start:stop]]
        for rows, is_truth in self._groups:
            if is_truth in roles:
                some = rows.take(np.arange(*rows.places.searchsorted([start, stop])))
                parts.append(EventGroup(some._replace(places=some.places - start), is_truth))
        faults = {x - start: text for x, text in self._faults.items() if start <= x < stop}
        leads = None if self._leads is None else self._leads[start:stop]
        if leads is not None and not leads.any():
            leads = None
        return MicroBatch(parts, faults, lambda place: self._name_of(start + place), leads)

    def _name_of(self, place: int) -> str:
        name, numbers = self._origins[owner := self._owners[place]]
        return f"{name} {numbers[self._order[place] - self._firsts[owner]]}"

    def commit(self) -> None:
        """Have the buffers let go of the lines that were handed out."""
        counts = np.bincount(self._owners[self._n_committed : self._n_given]).tolist()
        for buffer, n_lines in zip(self._buffers, counts, strict=False):
            if n_lines:
                buffer.advance(n_lines)
        self._n_committed = self._n_given


def _select(
    parsed: ParsedLines, starts: Array, sizes: Array, firsts: Array, places: Array
) -> ParsedLines:
    """Return the runs of lines at the rising `starts`, each with `places` from its `firsts` on."""
    rows, shifts = parsed.rows, firsts - starts
    first_rows = rows.places.searchsorted(starts)
    n_rows = rows.places.searchsorted(starts + sizes) - first_rows
    rows = rows.take(ranges(first_rows, first_rows + n_rows))
    lines = np.fromiter(parsed.faults, int)
    runs = starts.searchsorted(lines, "right") - 1
    is_in_run = (runs >= 0) & (lines < (starts + sizes)[runs])
    lines, runs = lines[is_in_run], runs[is_in_run]
    texts = map(parsed.faults.__getitem__, lines.tolist())
    return ParsedLines(
        rows._replace(places=places[rows.places + shifts.repeat(n_rows)]),
        dict(zip(places[lines + shifts[runs]].tolist(), texts, strict=True)),
    )
