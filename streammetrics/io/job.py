"""What `evaluate` and the commands share: a source, perhaps its truth, and how to count them."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from streammetrics.advice import Advice, advise, option
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind, Role
from streammetrics.core.origins import Options, Origin
from streammetrics.core.where import Where
from streammetrics.io import databases
from streammetrics.io.confidences import check_scores
from streammetrics.io.dialect import Dialect
from streammetrics.io.discovery import find_sources, identity_of
from streammetrics.io.files import FileRun, holds_text
from streammetrics.io.filtering import Condition
from streammetrics.io.origins import conditions_of, file_origins, options_of, record_origins
from streammetrics.io.run import PipelineRun, Target, counts_of
from streammetrics.io.sources import Source
from streammetrics.io.spec import ColumnSpec
from streammetrics.remote import is_url
from streammetrics.storage import FilePath, identify, normalize, require_local

if TYPE_CHECKING:
    from streammetrics.io.join import BatchJoin
    from streammetrics.io.sides import JoinSide

Paths = list[FilePath] | None

_TRUTH_IS_NO_COLUMN = advise(
    "{} takes files. For a column, use {}.", option("truth"), Advice("y_true=", "--true")
)


class TableSource(NamedTuple):
    """Files, or else a frame."""

    files: Sequence[Source] = ()
    frame: object = None
    table: str | None = None  # the name of the frame in its database

    @classmethod
    def of(cls, source: object) -> "TableSource":
        paths, frame = _split_paths(source)
        if paths is None:
            return cls(frame=frame)
        if _is_database([*filter(is_url, paths)]):  # a database's file says so when it is opened
            raise ValueError(f"That is a database. Name one of its tables with {option('table')}.")
        return cls(find_sources(paths))

    def name(self, otherwise: str) -> str:
        others = f" and {len(self.files) - 1:,} more" * (len(self.files) > 1)
        return f"{self.files[0]}{others}" if self.files else self.table or otherwise

    def has_rows_of(self, other: "TableSource") -> bool:
        """Whether both are the same frame, or share a file."""
        if not self.files:
            return self.frame is other.frame
        return bool({*map(identity_of, self.files)} & {*map(identity_of, other.files)})


@contextmanager
def open_sources(
    source: object, truth: object, table: str | None = None, truth_table: str | None = None
) -> Iterator[tuple[TableSource, TableSource | None]]:
    """Give the table of predictions and, if the truth lies apart, its table.

    `table` and `truth_table` name tables in databases. Without `truth`, the second lies beside
    the first. If only the truth is a database, `table` may name its table.
    """
    paths, frame = _split_paths(source)
    truth_paths, truth_frame = _split_paths(truth)
    if truth is None and truth_table is not None:
        truth_paths = paths
    elif _is_database(truth_paths) and truth_table is None:
        if table is None or _is_database(paths):
            raise ValueError(
                f"The truth is a database. Name one of its tables with {option('truth_table')}."
            )
        table, truth_table = None, table
    with ExitStack() as stack:

        def open_table(paths: Paths, frame: object, name: str | None, argument: str) -> TableSource:
            if name is None:
                return TableSource.of(frame if paths is None else paths)
            if paths is None or len(paths) != 1:
                raise ValueError(f"{option(argument)} takes one database.")
            opened = databases.opened(normalize(paths[0]), name, option(argument))
            return TableSource(frame=stack.enter_context(opened), table=name)

        rows, truths = open_table(paths, frame, table, "table"), None
        if table is not None and table == truth_table and _places(paths) == _places(truth_paths):
            truths = rows
        elif truth is not None or truth_table is not None:
            try:
                truths = open_table(truth_paths, truth_frame, truth_table, "truth_table")
            except FileNotFoundError as error:
                raise FileNotFoundError(f"{error} {_TRUTH_IS_NO_COLUMN}") from None
        yield rows, truths


def _split_paths(source: Any) -> tuple[Paths, object]:
    """Return the paths that a user's source lists, or else None and a source of the same rows."""
    paths = [source]
    if _may_list_paths(source):
        items = iter(source)
        paths = list(itertools.islice(items, 1))
        source = itertools.chain(paths, items)
        paths = list(source) if all(map(_is_path, paths)) else paths
    if paths and not _is_path(paths[0]):
        return None, source
    if not all(map(_is_path, paths)):
        raise ValueError("Pass paths, or else frames or queries, and not both at once.")
    return paths, None


def _places(paths: Paths) -> list[FilePath]:
    return [path if is_url(path) else identify(path) for path in paths or ()]


def _is_database(paths: Paths) -> bool:
    """Of many paths, the first tells. Reading refuses any later one that is a database's file."""
    return any(map(databases.is_database, [*(paths or ())[:1], *filter(is_url, paths or ())]))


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
    _: KW_ONLY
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
            is_joined=self.truth is not None,
            **self.dialect.recorded(),
        )

    def counts(self) -> Target:
        """Return a new accumulator, or window, of all rows."""
        options, truths = self.options(), self.truth.files if self.truth else ()
        is_of_files = self.truth is None or bool(truths)
        origins = file_origins(self.table.files, truths, options) if is_of_files else []
        origins = self._filtered(origins, self.spec.where)
        if self.truth is None:
            counts = self._count()
        else:
            of_truths = file_origins(truths, (), options) if origins else []
            counts, join = self._count_joined(self.truth, str(self.id))
            # Truths with no prediction are misses or skipped rows. A run over another shard of
            # the predictions would count them again, so two such runs must not share their truth.
            if join.has_unanswered:
                origins += self._filtered(of_truths, join.truth_conditions)
        self.check_scores(counts_of(counts))
        record_origins(counts, options, origins)
        return counts

    def _filtered(self, origins: list[Origin], where: Where) -> list[Origin]:
        """Return the origins of the rows of these files that meet some conditions."""
        if not (origins and where):
            return origins
        is_text = all(
            holds_text(x) for side in (self.table, self.truth) if side for x in side.files
        )
        words = (Condition(*tested, self.dialect).describe(is_text) for tested in where)
        text = " and ".join(sorted(words))
        conditions = conditions_of(where, self.dialect.ignore_case)
        return [origin._replace(where=conditions, filter=text) for origin in origins]

    def check_scores(self, counts: Counts[Kind]) -> None:
        """Refuse counts of this table that took confidences for scores, or the reverse."""
        check_scores(counts, self.spec, self._recount if self._can_recount() else None)

    def _can_recount(self) -> bool:
        """Whether its tables can be read twice. A pipe cannot, and a query may give other rows."""
        return all(
            all(file.size is not None for file in table.files)
            if table.files
            else _is_in_memory(table.frame)
            for table in filter(None, (self.table, self.truth))
        )

    def _recount(self, spec: ColumnSpec, target: Target) -> Target:
        """Count the same rows by other columns."""
        truth, key = self.truth, self.id if self.truth else None  # Alone, IDs would make buckets.
        job = Job(
            self.table,
            spec,
            target,
            dialect=self.dialect,
            truth=truth,
            id=key,
            truth_id=self.truth_id,
        )
        return job._count() if truth is None else job._count_joined(truth, str(key))[0]

    def _count(self) -> Target:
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

    def side_of(self, table: TableSource, role: Role, name: str) -> "JoinSide":
        """Return a table as the side of a join that has the inputs of one role."""
        from streammetrics.io.sides import JoinSide

        spec, kind = ColumnSpec(self.spec.only(role).inputs), self.target._sink.kind
        return JoinSide(name, table.files, table.frame, spec, kind, self.dialect)

    def _count_joined(self, truth: TableSource, key: str) -> tuple[Target, "BatchJoin"]:
        from streammetrics.io.join import BatchJoin

        kind = self.target._sink.kind
        predictions = self.side_of(self.table, Role.PREDICTION, self.table.name("the predictions"))
        truths = self.side_of(truth, Role.TRUTH, truth.name("the truth"))
        join = BatchJoin(predictions, truths, key, self.truth_id or key, self.spec, kind)
        if join.shared_names() and truth.has_rows_of(self.table):
            raise ValueError(
                f"The truth and the predictions are the same column of {truth.name('one table')}, "
                "which would be compared with itself. Name another column or another table."
            )
        with join.opened() as (rows, spec):
            counts = self._file_run([rows], spec).counts()
        self.n_filtered = join.n_filtered if self.spec.where else None
        return counts, join


def _is_in_memory(frame: object) -> bool:
    from narwhals.dependencies import is_into_dataframe

    return isinstance(frame, Mapping) or is_into_dataframe(frame)
