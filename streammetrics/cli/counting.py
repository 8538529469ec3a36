"""Running a count for a command."""

import os
from pathlib import Path

import pyarrow as pa

from streammetrics.cli.terminal import progress, say
from streammetrics.files.formats import arrow, delimited, parquet
from streammetrics.files.pieces import Request, is_position
from streammetrics.files.run import Run, Target
from streammetrics.files.sources import STDIN, Source

_WITH_POSITIONS = {"csv": delimited.pieces, "parquet": parquet.pieces, "arrow": arrow.pieces}


def require_named_classes(run: Run) -> None:
    """Refuse score columns by position, where their names were to give the classes."""
    true, *_, scores = run.selection.inputs.values()
    numbers = list(filter(is_position, scores)) if len(scores) > 1 else []
    names = [name for name in true if not is_position(name)] + numbers
    problem = "positions, which name no classes. List the classes with --labels, in the same order."
    for source in run.sources if numbers else ():
        request = Request(names, source.partitions(), run.dialect)
        if not run.dialect.header:
            are_positions = True
        elif source.size is None:  # a pipe's names cannot be read ahead of the run
            are_positions = False
            if "0" not in numbers:
                say("Warning", f"--score {','.join(scores)} may be {problem}")
        else:
            by_name = request._replace(by_position=False)
            are_positions = not _has_columns(source, by_name) and _has_columns(source, request)
        if are_positions:
            raise ValueError(f"--score {','.join(scores)} is taken for {problem}")


def _has_columns(source: Source, request: Request) -> bool:
    try:
        with source.open() as file:
            if file.format in _WITH_POSITIONS:
                next(_WITH_POSITIONS[file.format](file, request), None)
    except (ValueError, OSError, pa.ArrowException):  # the run says what else is wrong
        return False
    return True


def counted(run: Run, save: Path | None) -> Target:
    """Run with a progress bar, and save the counts."""
    if save is not None:  # what would go wrong at the end is refused at the start
        kept = [run.checkpoint, *(source.path for source in run.sources if source.path != STDIN)]
        if save.resolve() in (Path(path).resolve() for path in kept if path is not None):
            raise ValueError(f"--save would overwrite {save}, which this run needs.")
        if not os.access(save.resolve().parent, os.W_OK):
            raise ValueError(f"{save} cannot be saved: its folder is missing or read-only.")
    sizes = [source.size for source in run.sources]
    with progress(None if None in sizes else sum(filter(None, sizes))) as run.progress:
        counts = run.counts()
    if save is not None:
        counts.save(save)
    return counts
