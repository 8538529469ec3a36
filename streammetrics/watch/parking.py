"""The cells of a census that lie far ahead of the window, which wait on disk until it comes near.

While truths are a month late, the census has cells for each group in a month of short panes.
Nothing reads them yet, and in memory they would outweigh all else and slow every checkpoint.
"""

import sqlite3
from collections.abc import Iterator

import numpy as np

from streammetrics.arrays import Array
from streammetrics.core.export import Export
from streammetrics.core.kind import Kind
from streammetrics.core.recorder import holding
from streammetrics.io.checkpoint import Checkpoint
from streammetrics.state import State, from_bytes

N_PANES = 1 << 30  # after which their numbers begin again
BLOCK_CELLS = 1 << 17


class ParkedCells:
    """Blocks of cells whose last axis is the pane. The owner of the connection commits them."""

    def __init__(self, database: sqlite3.Connection, kind: Kind, is_new: bool) -> None:
        self._database, self._kind = database, kind
        database.execute(
            "create table if not exists parked"
            " (serial integer primary key, pane integer, cells blob)"
        )
        if is_new:
            database.execute("delete from parked")
        self._first_panes: dict[int, int] = dict(
            database.execute("select serial, pane from parked")
        )

    def __len__(self) -> int:
        return len(self._first_panes)

    def park(self, ahead: Export) -> Export:
        """Store all blocks but the earliest, and return that. Few cells are returned whole."""
        if sum(len(cells.rows) for cells in ahead.tables.values()) <= 2 * BLOCK_CELLS:
            return ahead
        origin = int(next(iter(ahead.tables.values())).coords[-1][0]) - N_PANES // 2
        ranks: dict[str, Array] = {
            name: (cells.coords[-1].astype(np.int64) - origin) % N_PANES
            for name, cells in ahead.tables.items()
        }
        starts = np.unique(np.sort(np.concatenate([*ranks.values()]))[::BLOCK_CELLS]).tolist()

        def between(start: int, stop: int) -> Export:
            masks = {name: (x >= start) & (x < stop) for name, x in ranks.items()}
            tables = {name: ahead.tables[name].take(x) for name, x in masks.items() if x.any()}
            return ahead._replace(tables=tables)

        stops = [*starts[1:], N_PANES]
        for start, stop in zip(starts[1:], stops[1:], strict=True):
            self._store((start + origin) % N_PANES, between(start, stop))
        return between(starts[0], stops[0])

    def _store(self, first_pane: int, block: Export) -> None:
        state = holding(self._kind, [block]).counts.canonical()
        serial = max(self._first_panes, default=0) + 1
        row = serial, first_pane, Checkpoint[State]({}, counts=state).to_bytes()
        self._database.execute("insert into parked values (?, ?, ?)", row)
        self._first_panes[serial] = first_pane

    def take_until(self, pane: int) -> Iterator[Export]:
        """Remove and yield each block that has cells of this pane or of an earlier one."""
        for serial, first_pane in [*self._first_panes.items()]:
            if (pane - first_pane) % N_PANES < N_PANES // 2:
                query = "select cells from parked where serial = ?"
                stored = from_bytes(self._database.execute(query, [serial]).fetchone()[0])
                assert isinstance(stored, Checkpoint)
                self._database.execute("delete from parked where serial = ?", [serial])
                del self._first_panes[serial]
                yield Export.from_state(stored.counts or {}, self._kind)
