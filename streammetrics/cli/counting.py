"""Running a count for a command."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from streammetrics.cli.saving import Destination
from streammetrics.cli.terminal import progress, say
from streammetrics.combining.discovery import find_states
from streammetrics.errors import show
from streammetrics.io import databases
from streammetrics.io.formats import arrow, delimited, parquet
from streammetrics.io.job import Job, Table
from streammetrics.io.pieces import Request, is_position
from streammetrics.io.run import Target
from streammetrics.io.sources import STDIN, Source
from streammetrics.remote import redacted

_WITH_POSITIONS = {"csv": delimited.pieces, "parquet": parquet.pieces, "arrow": arrow.pieces}


def require_named_classes(job: Job) -> None:
    """Refuse score columns by position, where their names were to give the classes."""
    true, *_, scores = job.selection.inputs.values()
    numbers = list(filter(is_position, scores)) if len(scores) > 1 else []
    names = [name for name in true if not is_position(name)] + numbers
    problem = "positions, which name no classes. List the classes with --labels, in the same order."
    for source in job.table.files if numbers else ():
        request = Request(names, source.partitions(), job.dialect)
        if not job.dialect.header:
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


def conditions(flags: list[str] | None) -> dict[str, list[str | None]]:
    """The allowed values of each --where column. An empty value stands for a missing one."""
    where: dict[str, list[str | None]] = {}
    for flag in flags or ():
        name, equals, value = flag.partition("=")
        if not (name and equals) or name[-1] in "!<>~" or value.startswith("="):
            raise ValueError(f"--where takes COL=VALUE and nothing else, not {show(flag)}.")
        where.setdefault(name.strip(), []).append(value or None)
    return where


@contextmanager
def opened(
    files: list[str], table: str | None, truth: list[str] | None
) -> Iterator[tuple[Table, Table | None]]:
    """The tables of the predictions and of the truth."""
    if any(map(databases.is_database, truth or ())):
        raise ValueError("--truth takes files. Join two tables of a database there, in a view.")
    if table is None and any(map(databases.is_database, files)):
        raise ValueError("That is a database. Name one of its tables with --table.")
    if table is not None and len(files) > 1:
        raise ValueError("--table takes one database.")
    try:
        truths = Table.of(truth) if truth else None
    except FileNotFoundError as error:
        raise ValueError(f"{error} --truth takes files. For a column, use --true.") from None
    if table is None:
        yield Table.of(files), truths
        return
    with databases.opened(files[0], table) as frame:
        yield Table(frame=frame), truths


def are_states(names: list[str]) -> bool:
    """Whether each is a state, or a folder or a glob that has some."""
    try:
        return all(redacted(x).endswith(".state") for name in names for x in find_states(name))
    except ValueError:
        return False


def counted(job: Job, destination: Destination) -> Target:
    """Run with a progress bar, and save the counts."""
    sources = [*job.table.files, *(job.truth.files if job.truth else ())]
    destination.check([job.checkpoint, *(x.path for x in sources if x.path != STDIN)])
    sizes = [source.size for source in sources]
    is_measured = sizes and None not in sizes and job.truth is None
    with progress(sum(filter(None, sizes)) if is_measured else None) as job.progress:
        counts = job.counts()
    destination.save(counts)
    return counts
