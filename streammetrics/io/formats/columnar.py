"""What the readers of Parquet, of Arrow files and of Arrow batches in memory share."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator

import pyarrow as pa

from streammetrics.errors import show
from streammetrics.inputs.arrow import with_extension
from streammetrics.io.fields import MissingColumnError, arrow_field
from streammetrics.io.inference import Evidence
from streammetrics.io.pieces import Loaded, Piece, Request
from streammetrics.io.sources import Opened

PIECE_VALUES = 1 << 21
_PIECE_ROWS = 1 << 20
_SEARCH_BYTES = 1 << 22
JOINED = "It holds several files, one after another. Give each a name of its own."

Places = dict[str, tuple[int, tuple[str, ...]]]  # a column's place, and the steps into it


def locate_columns(schema: pa.Schema, request: Request) -> Places:
    """Find where each wanted name lies. A path that the schema does not have is refused."""
    places = request.paths(schema.names)
    for name, (place, steps) in places.items():
        try:
            if steps:
                arrow_field(pa.nulls(0, schema.field(place).type), steps)
        except ValueError as error:
            raise MissingColumnError(f"There is no column {show(name)}. {error}", name) from None
    return places


def load_columns(
    table: pa.Table | pa.RecordBatch, schema: pa.Schema, places: Places, _: Evidence
) -> Loaded:
    """Take the columns at `places` of `schema`, from a table with all columns of their names."""
    seen: Counter[str] = Counter()
    ranks = []  # among the columns of the same name
    for name in schema.names:
        ranks.append(seen[name])
        seen[name] += 1
    columns = {}
    for name, (place, steps) in places.items():
        field = schema.field(place)
        found = sorted(table.schema.get_all_field_indices(field.name))[ranks[place]]
        columns[name] = arrow_field(with_extension(field, table.column(found)), steps)
    return Loaded(columns, len(table), n_rows=len(table))


def slice_batches(
    batches: Iterable[pa.RecordBatch], row: int = 0, start: int = 0, rows: int = _PIECE_ROWS
) -> Iterator[tuple[pa.RecordBatch, int]]:
    """Yield batches of at most `rows`, from the file's row `start` on, each with the row after it.

    The first of `batches` begins at the file's row `row`.
    """
    for batch in batches:
        for first in range(max(start - row, 0), len(batch), rows):
            yield batch.slice(first, rows), row + min(first + rows, len(batch))
        row += len(batch)


def pieces_in_memory(file: Opened, request: Request) -> Iterator[Piece]:
    """Cut up the batches that another library reads."""
    assert file.entry.batches is not None
    read, known, delimiter = file.entry.batches

    def load(batch: pa.RecordBatch, evidence: Evidence) -> Loaded:
        schema = batch.schema if known is None else known
        loaded = load_columns(batch, schema, locate_columns(schema, request), evidence)
        return loaded._replace(delimiter=delimiter)

    names = []
    if known is not None:  # with no column at all, the rows could not be counted
        places = {place for place, _ in locate_columns(known, request).values()} or {0}
        names = [known.field(place).name for place in places]
    for batch, row in slice_batches(read(names), start=request.start):
        yield Piece(functools.partial(load, batch), row, 0)


def refuse_joined(native: pa.NativeFile, unexplained: int, start: re.Pattern[bytes]) -> None:
    """Refuse files that were joined, of which a reader would see one footer and part of the rows.

    That footer leaves at least as many bytes unexplained as stand before its own file's start.
    """
    end = min(max(unexplained, 0) + 16, native.size())
    for at in range(1, end, _SEARCH_BYTES):
        if start.search(native.read_at(min(_SEARCH_BYTES + 16, end - at), at)):
            raise ValueError(JOINED)
