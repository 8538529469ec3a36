"""What `evaluate` and the commands share: a source, perhaps its truth, and how to count them."""

import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from streammetrics.core.kind import Role
from streammetrics.core.origins import Options
from streammetrics.errors import warn
from streammetrics.io.databases import is_database
from streammetrics.io.dialect import Dialect
from streammetrics.io.discovery import find_sources
from streammetrics.io.origins import file_origins, options_of, record_origins
from streammetrics.io.run import Run, Target
from streammetrics.io.sources import Source
from streammetrics.io.spec import ColumnSpec
from streammetrics.storage import FilePath, require_local


class Table(NamedTuple):
    """Files, or else a frame."""

    files: Sequence[Source] = ()
    frame: Any = None

    @classmethod
    def of(cls, source: Any) -> "Table":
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


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _may_list_paths(source: Any) -> bool:
    """Whether to look at its first item, which in a table would be a name, or would run a query."""
    marks = "columns", "column_names", "schema"
    is_table = isinstance(source, Mapping) or any(hasattr(type(source), name) for name in marks)
    return isinstance(source, Iterable) and not (is_table or _is_path(source))


@dataclass
class Job:
    """The fields from `selection` to `checkpoint` are those of a `Run`."""

    table: Table
    selection: ColumnSpec
    target: Target
    if_lists: Target | None = None
    time: str | None = None
    dialect: Dialect = field(default_factory=Dialect)
    checkpoint: FilePath | None = None
    truth: Table | None = None
    id: str | None = None
    truth_id: str | None = None  # if the truth calls its IDs otherwise
    progress: Callable[[int, int], None] = lambda done_bytes, rows: None
    n_filtered: int | None = field(default=None, init=False)  # unknown if an engine filters

    def __post_init__(self) -> None:
        if self.truth is not None and self.id is None:
            raise ValueError("truth= needs id= as well: the column to join the two tables by.")
        if self.truth_id is not None and self.truth is None:
            raise ValueError("truth_id= needs truth= as well: the table that has this column.")
        if self.checkpoint is not None:
            if self.truth or not self.table.files:
                raise ValueError("Only files that are read in order can have a checkpoint.")
            self.checkpoint = require_local(self.checkpoint, "A checkpoint")
        if self.truth is None and self.id is not None and self.selection.cluster is None:
            # Equal IDs fall in the same bucket, which pairs these rows with those of another run.
            self.selection = self.selection._replace(
                cluster=self.id, deals=False, deals_lists=False
            )

    def options(self) -> Options:
        """Return what the counts will record of this run."""
        pairs_rows = self.truth is None or self.selection.cluster == self.id
        return options_of(
            self.selection,
            id=self.id if pairs_rows else None,
            time=None if self.time is None else str(self.time),
            ignore_case=self.dialect.ignore_case,
            is_joined=self.truth is not None,
        )

    def counts(self) -> Target:
        """A new accumulator, or window, of all rows."""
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
            return self._joined(self.truth, str(self.id))
        if not self.table.files:
            return self._of_frames()
        counts = (run := self._run(self.table.files, self.selection)).counts()
        self.n_filtered = run.n_filtered if self.selection.where else None
        return counts

    def _run(self, sources: Sequence[Source], selection: ColumnSpec) -> Run:
        options = self.time, self.dialect, self.checkpoint, self.progress
        return Run(sources, selection, self.target, self.if_lists, *options)

    def _of_frames(self) -> Target:
        from streammetrics.io import frames
        from streammetrics.io.plan import Plan

        if self.dialect != Dialect(time_format=self.dialect.time_format):
            warn("Options for the text of files have no effect, since these columns have types.")
        plan = Plan(self.selection, self.target.empty(), self.time, self.dialect.time_format)
        if_lists = None
        if self.if_lists is not None:
            inputs = zip(
                self.if_lists._sink.kind.inputs, self.selection.inputs.values(), strict=True
            )
            deals = self.selection.deals or self.selection.deals_lists
            selection = self.selection._replace(inputs=dict(inputs), deals=deals)
            if_lists = plan._replace(selection=selection, blank=self.if_lists.empty())
        counts = frames.counted(self.table.frame, plan, if_lists)
        if self.selection.where and counts == counts.empty():
            warn("No row meets the conditions of where=.")
        return counts

    def _joined(self, truth: Table, key: str) -> Target:
        from streammetrics.io.join import Join
        from streammetrics.io.sides import Side

        kind = self.target._sink.kind

        def side(table: Table, role: Role, name: str) -> Side:
            selection = ColumnSpec(self.selection.only(role).inputs)
            return Side(table.name(name), *table, selection, kind, self.dialect)

        sides = (
            side(self.table, Role.PREDICTION, "the predictions"),
            side(truth, Role.TRUTH, "the truth"),
        )
        join = Join(*sides, key, self.truth_id or key, self.selection, self.time, kind)
        with join.opened() as (rows, selection):
            counts = self._run([rows], selection).counts()
        self.n_filtered = join.n_filtered if self.selection.where else None
        return counts
