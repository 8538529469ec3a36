"""What `evaluate` and the commands share: a source, perhaps its truth, and how to count them."""

import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from streammetrics.advice import option
from streammetrics.core.kind import Role
from streammetrics.core.origins import Options
from streammetrics.io.databases import is_database
from streammetrics.io.dialect import Dialect
from streammetrics.io.discovery import find_sources
from streammetrics.io.files import FileRun
from streammetrics.io.origins import file_origins, options_of, record_origins
from streammetrics.io.run import PipelineRun, Target
from streammetrics.io.sources import Source
from streammetrics.io.spec import ColumnSpec
from streammetrics.storage import FilePath, require_local


class TableSource(NamedTuple):
    """Files, or else a frame."""

    files: Sequence[Source] = ()
    frame: Any = None

    @classmethod
    def of(cls, source: Any) -> "TableSource":
        paths = [source]
        if _may_list_paths(source):
            items = iter(source)
            paths = list(itertools.islice(items, 1))
            source = itertools.chain(paths, items)
            paths = list(source) if all(map(_is_path, paths)) else paths
        if paths and not _is_path(paths[0]):
            return cls(frame=source)
        if not all(map(_is_path, paths)):
            raise ValueError("Pass paths, or else frames or queries, and not both at once.")
        if any(map(is_database, paths)):
            raise ValueError("That is a database. Pass one of its tables, from ibis.connect.")
        return cls(find_sources(paths))

    def name(self, otherwise: str) -> str:
        others = f" and {len(self.files) - 1:,} more" * (len(self.files) > 1)
        return f"{self.files[0]}{others}" if self.files else otherwise


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _may_list_paths(source: object) -> bool:
    """Whether to look at its first item, which in a table would be a name, or would run a query."""
    marks = "columns", "column_names", "schema"
    is_table = isinstance(source, Mapping) or any(hasattr(type(source), name) for name in marks)
    return isinstance(source, Iterable) and not (is_table or _is_path(source))


@dataclass
class Job:
    """A table, the columns to count, and the empty or earlier `target` whose options apply."""

    table: TableSource
    spec: ColumnSpec
    target: Target
    if_lists: Target | None = None
    time: str | None = None
    dialect: Dialect = field(default_factory=Dialect)
    checkpoint: FilePath | None = None
    truth: TableSource | None = None
    id: str | None = None
    truth_id: str | None = None  # if the truth calls its IDs otherwise
    progress: Callable[[int, int], None] = lambda done_bytes, rows: None
    n_filtered: int | None = field(default=None, init=False)  # unknown if an engine filters

    def __post_init__(self) -> None:
        if self.truth is not None and self.id is None:
            raise ValueError(
                f"{option('truth')} needs {option('id')} as well: the column to join the two "
                "tables by."
            )
        if self.truth_id is not None and self.truth is None:
            raise ValueError(
                f"{option('truth_id')} needs {option('truth')} as well: the table that has this "
                "column."
            )
        if self.checkpoint is not None:
            if self.truth or not self.table.files:
                raise ValueError("Only files that are read in order can have a checkpoint.")
            self.checkpoint = require_local(self.checkpoint, "A checkpoint")
        self.spec = self.spec._replace(time=self.time)
        if self.truth is None and self.id is not None and self.spec.cluster is None:
            # Equal IDs fall in the same bucket, which pairs these rows with those of another run.
            self.spec = self.spec._replace(
                cluster=self.id, random_buckets=False, random_buckets_if_lists=False
            )

    def options(self) -> Options:
        """Return what the counts will record of this run."""
        pairs_rows = self.truth is None or self.spec.cluster == self.id
        return options_of(
            self.spec,
            id=self.id if pairs_rows else None,
            time=None if self.time is None else str(self.time),
            ignore_case=self.dialect.ignore_case,
            is_joined=self.truth is not None,
        )

    def counts(self) -> Target:
        """Return a new accumulator, or window, of all rows."""
        options, truths = self.options(), self.truth.files if self.truth else ()
        is_of_files = self.truth is None or bool(truths)
        origins = file_origins(self.table.files, truths, options) if is_of_files else []
        if origins and self.target._sink.kind.missing == "wrong":
            # Truths with no prediction count as misses, so two runs must not share their truth.
            origins += file_origins(truths, (), options)
        counts = self._count()
        record_origins(counts, options, origins)
        return counts

    def _count(self) -> Target:
        if self.truth is not None:
            return self._count_joined(self.truth, str(self.id))
        if not self.table.files:
            from streammetrics.io.frames import count_frames

            run = PipelineRun(self.spec, self.target, self.if_lists, self.dialect)
            return count_frames(self.table.frame, run)
        files = self._file_run(self.table.files, self.spec)
        counts = files.counts()
        self.n_filtered = files.n_filtered if self.spec.where else None
        return counts

    def _file_run(self, sources: Sequence[Source], spec: ColumnSpec) -> FileRun:
        options = self.dialect, self.checkpoint, self.progress
        return FileRun(sources, spec, self.target, self.if_lists, *options)

    def _count_joined(self, truth: TableSource, key: str) -> Target:
        from streammetrics.io.join import BatchJoin
        from streammetrics.io.sides import JoinSide

        kind = self.target._sink.kind

        def side(table: TableSource, role: Role, name: str) -> JoinSide:
            spec = ColumnSpec(self.spec.only(role).inputs)
            return JoinSide(table.name(name), *table, spec, kind, self.dialect)

        predictions = side(self.table, Role.PREDICTION, "the predictions")
        truths = side(truth, Role.TRUTH, "the truth")
        join = BatchJoin(predictions, truths, key, self.truth_id or key, self.spec, kind)
        with join.opened() as (rows, spec):
            counts = self._file_run([rows], spec).counts()
        self.n_filtered = join.n_filtered if self.spec.where else None
        return counts
