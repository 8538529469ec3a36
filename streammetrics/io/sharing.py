"""Small files share a batch, since setting one up takes longer than counting a few hundred rows.

Each file is still opened alone, and keeps its own header or names of fields. The rest is done for
many at once. If anything comes of it that concerns one file, they go through it again one by one.
"""

import bisect
import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from streammetrics.errors import RowError
from streammetrics.io import blocks
from streammetrics.io.cells import Columns
from streammetrics.io.formats import json_lines
from streammetrics.io.inference import Evidence, Topic
from streammetrics.io.scan import FileChunk, Process, naming_source

_MAX_PARTS = 256  # so that progress, checkpoints and Ctrl-C do not wait long
_SEVERAL_FILES = -1  # in place of the number of a file


@dataclass(eq=False, kw_only=True)
class SharedChunk(FileChunk):
    """The rows of several small chunks. Its file and its position are those of the last."""

    parts: Sequence[FileChunk]

    @property
    def stop(self) -> int:
        return self.parts[-1].stop

    def explain(self, error: ValueError) -> ValueError:
        if not isinstance(error, RowError):
            return self.parts[0].explain(error)
        row = self.scanned_row(error)
        for part in self.parts:
            if row < part.n_rows:
                break
            row -= part.n_rows
        if part.piece.lines is not None:
            part.load()  # which finds the lines of its rows
        return part.explain(RowError(error.argument, error.problem, row, error.remedy))


def share_batches(chunks: Iterable[FileChunk], process: Process) -> Iterator[FileChunk]:
    """Process the small chunks of a scan, joining those that follow one another and are alike."""
    for parts in _group_alike(chunks):
        if not parts[0].is_small:
            yield from parts
        elif len(parts) > 1 and (shared := _share(parts, process)):
            yield shared
        else:
            yield from process_apart(parts, process)


def process_apart(parts: Iterable[FileChunk], process: Process) -> Iterator[FileChunk]:
    for part in parts:
        with naming_source(part.source, unit=part.unit, start=part.start):
            if part.piece.lines is not None:
                part.load()
            process(part)
        yield part


def _group_alike(chunks: Iterable[FileChunk]) -> Iterator[list[FileChunk]]:
    """Yield runs of small chunks that have one form, and each other chunk alone."""
    parts: list[FileChunk] = []
    form, n_bytes = None, 0
    try:
        for chunk in chunks:
            new_form = _form_of(chunk) or form
            if parts and new_form != form:
                yield parts
                parts, n_bytes = [], 0
            parts.append(chunk)
            form, n_bytes = new_form, n_bytes + (chunk.piece.size or 0)
            if not chunk.is_small or len(parts) == _MAX_PARTS or n_bytes >= blocks.BLOCK_BYTES:
                yield parts
                parts, n_bytes = [], 0
    except (ValueError, OSError):
        if parts:  # so that a fault in an earlier file is the one reported
            yield parts
        raise
    if parts:
        yield parts


def _form_of(chunk: FileChunk) -> object:
    """Return what is equal for chunks that can be joined, or None for one that has no rows."""
    if not chunk.is_small:
        return object()
    if chunk.piece.lines is not None:
        return chunk.piece.lines.fields, chunk.constants.keys()
    if not chunk.columns:
        return None
    stored = {name: x for name, x in chunk.columns.items() if name not in chunk.text_columns}
    return {name: x.type for name, x in stored.items()}, chunk.constants.keys(), chunk.delimiter


def _share(parts: Sequence[FileChunk], process: Process) -> SharedChunk | None:
    """Return one processed chunk for all parts, or None if they must go one by one."""
    filled, last = [x for x in parts if x.columns or x.piece.lines], parts[-1]
    if len(filled) < 2:
        return None
    shared = SharedChunk(
        {},
        sum(part.extent for part in parts),
        evidence=Evidence(_SEVERAL_FILES),
        delimiter=filled[0].delimiter,
        constants=filled[0].constants,
        file=last.file,
        source=last.source,
        unit=last.unit,
        piece=last.piece,
        spec=last.spec,
        parts=parts,
    )
    with contextlib.suppress(ValueError, pa.ArrowException):
        stored = _parse_together(filled) if filled[0].piece.lines else _concatenate(filled)
        shared.n_rows = sum(part.n_rows for part in filled)
        shared.set_columns(stored, filled)
        for part in parts:
            shared.evidence.merge(part.evidence, part.explain)
        process(shared)
        # Some questions, such as which mark is the decimal one, have an answer for each file.
        is_of_one_file = any(file == _SEVERAL_FILES for _, file, _ in shared.evidence.found)
        # Among sets of labels, a file of indicators would pass for sets of 0 and 1.
        has_sets = any(not seen.answer for _, seen in shared.evidence.on(Topic.FORM))
        if shared.error is None and not (is_of_one_file or has_sets):
            return shared
    return None


def _concatenate(parts: Sequence[FileChunk]) -> Columns:
    def join(name: str) -> pa.ChunkedArray:
        columns = (part.columns[name] for part in parts)
        return pa.chunked_array([array for x in columns for array in getattr(x, "chunks", [x])])

    return {name: join(name) for name in parts[0].columns if name not in parts[0].text_columns}


def _parse_together(parts: Sequence[FileChunk]) -> Columns:
    """Parse the JSON Lines of all parts at once, and give each part its number of rows."""
    texts = [part.piece.lines for part in parts if part.piece.lines]
    columns, lines, faults = json_lines.parse(b"".join(x.block for x in texts), texts[0].fields)
    if faults:
        raise faults[0]
    start = n_lines = 0
    for part in parts:
        n_lines += part.extent
        stop = bisect.bisect_left(lines, n_lines)
        part.n_rows, start = stop - start, stop
    return columns
