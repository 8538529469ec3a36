"""The field of `--examples`. Whatever it holds or lacks, its event is counted."""

import json

import pyarrow as pa

from streammetrics.errors import show, warn
from streammetrics.io.cells import RawColumn
from streammetrics.watch.rows import EventRows

_ROWS_TO_WARN = 100


class ExampleField:
    """Reads the field, and warns once if events seem not to have it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._n_without: int | None = 0  # the rows so far, until one has the field

    def read(self, rows: EventRows) -> RawColumn:
        """Return the values, with lists and objects as their JSON."""
        if self._n_without is not None:
            self._n_without = None if rows.has(self._name).any() else self._n_without + rows.size
            if (self._n_without or 0) >= _ROWS_TO_WARN:
                warn(f"No event so far has {show(self._name)}, which --examples names.")
                self._n_without = None
        data = rows.columns[self._name]
        if not isinstance(data, list) and not pa.types.is_nested(data.type):
            return data
        return [
            json.dumps(x, ensure_ascii=False, default=str) if isinstance(x, list | dict) else x
            for x in rows.values(self._name)
        ]
