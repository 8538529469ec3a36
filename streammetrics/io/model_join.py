"""The files of several models, and perhaps their truth, joined by ID into one table on disk.

The table has a row for every ID that any file has, and so a model cannot lose a row unnoticed. The
files are read once. Each pass of a comparison then reads only its own columns of the table.
"""

import contextlib
import glob
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from streammetrics.advice import missing_in_table, option
from streammetrics.core.kind import Role
from streammetrics.core.where import Where
from streammetrics.errors import show, warn
from streammetrics.io.job import Job, TableSource
from streammetrics.io.join import input_columns, spool_truths
from streammetrics.io.join_views import (
    BATCH_ROWS,
    ROWS,
    JoinedStream,
    JoinViews,
    can_be_summed,
    connect,
    scratch_folder,
)
from streammetrics.io.relabeling import warn_of_misspelt_column
from streammetrics.io.shared_columns import SharedColumn
from streammetrics.io.sides import JoinSide, SpooledSide
from streammetrics.io.spec import ColumnSpec

_TRUTH = "t"  # the name of its view


class AbsentIds(NamedTuple):
    """The IDs that a file lacks."""

    total: int = 0
    examples: str = ""
    n_answered: int = 0  # those of them that another model has

    def sentence(self, name: str) -> str:
        return f"IDs that {name} lacks: {self.total:,}, such as {self.examples}."


@dataclass
class ModelJoin:
    """The models by their names, the baseline first. `job` says how to count one of them."""

    models: dict[str, TableSource]
    job: Job
    id: str

    def __post_init__(self) -> None:
        job, self._kind = self.job, self.job.target._sink.kind
        self._views = [f"m{n}_" for n in range(len(self.models))]
        self._pred = list(dict.fromkeys(input_columns(job.spec, Role.PREDICTION)))
        self._true = input_columns(job.spec, Role.TRUTH)
        # The runs know the predicted columns only by their aliases.
        names = job.spec.names()
        olds = [old for old in job.dialect.renames if isinstance(old, str)]
        warn_of_misspelt_column(self._pred, [x for x in olds if x.partition(":")[0] not in names])
        self._truth_id = job.truth_id or self.id
        self._id_names = {self.id, self._truth_id}
        self._is_summed = can_be_summed(job.spec)
        self._sides: dict[str, SpooledSide] = {}
        self._shared: list[SharedColumn] = []
        self._examples: dict[str, str] = {}  # the views that have them, each with its column
        self.absent = [AbsentIds()] * len(self.models)
        self.n_rows = 0
        self.n_unjudgeable = 0  # rows with no truth, or with no model

    @property
    def n_filtered(self) -> int | None:
        """The baseline's rows that `where` left out."""
        return self._sides[self._views[0]].n_filtered if self.job.spec.where else None

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Write and check the table. `job_for` reads it for as long as this context lasts."""
        self._require_distinct_tables()
        with scratch_folder() as folder:
            self._path, filters = str(folder / "joined.parquet"), self._spool(folder)
            with connect(folder, self._sides.values()) as connection:
                views = JoinViews(connection, self._sides, filters)
                connection.sql(self._query(views)).write_parquet(self._path, compression="lz4")
                table = connection.read_parquet(glob.escape(self._path), hive_partitioning=False)
                table.create_view("joined")
                self._check_ids(views)
                for column in self._shared:
                    column.require_agreement(views, self.job.spec, self._kind, self.job.dialect)
            self._report_absent()
            yield

    def _require_distinct_tables(self) -> None:
        tables, truth = list(self.models.items()), self.job.truth
        for place, (name, table) in enumerate(tables):
            for earlier, _ in (x for x in tables[:place] if table.has_rows_of(x[1])):
                raise ValueError(
                    f"{earlier} and {name} are the same file, or share one, so a model would be "
                    "compared with itself. Give each model's file once."
                )
            if {*self._true} & {*self._pred} and (truth is None or truth.has_rows_of(table)):
                raise ValueError(
                    f"The truth and the predictions are the same column of {name}, which would be "
                    "compared with itself. Name another column or another table."
                )

    def _spool(self, folder: Path) -> list[list[str]]:
        """Read each side's columns. Return the `filters` of `JoinViews`."""
        job, spec = self.job, self.job.spec
        sides = {
            view: job.side_of(table, Role.PREDICTION, name)
            for view, (name, table) in zip(self._views, self.models.items(), strict=True)
        }
        names = {view: [*self._pred] for view in sides}
        if job.truth:
            sides[_TRUTH] = job.side_of(job.truth, Role.TRUTH, job.truth.name("the truth"))
            names[_TRUTH] = []
        extras = spec._replace(examples=None).extras().values()
        others = [x for x in (*extras, *spec.keys) if x not in self._id_names]
        for name in dict.fromkeys([*self._true, *others]):
            places = {x: f"{x}{len(names[x])}" for x in self._sources_of(name, sides)}
            self._shared.append(SharedColumn(name, name in self._true, places))
            for view in places:
                names[view].append(name)
        is_read = spec.examples in (*self._id_names, *self._true, *others)
        if spec.examples is not None and not is_read:
            # The files need not agree about examples, which may be each model's own answer.
            for view in self._sources_of(spec.examples, sides):
                names[view] += [spec.examples] * (spec.examples not in names[view])
                self._examples[view] = f"{view}{names[view].index(spec.examples)}"
        tested = {name: _having(name, sides) for name in dict(spec.where)}
        wheres = {view: tuple(c for c in spec.where if view in tested[c[0]]) for view in sides}
        is_uneven = any(where != spec.where for where in wheres.values())
        filters: dict[Where, list[str]] = {}
        for view, where in wheres.items():
            if keeps_all := bool(where) and is_uneven:
                filters.setdefault(where, []).append(view)
            rest = names[view], where, folder / view, keeps_all
            self._sides[view] = (
                spool_truths(sides[view], self._truth_id, *rest)
                if view == _TRUTH
                else sides[view].spool(self.id, *rest)
            )
        return list(filters.values())

    def _sources_of(self, name: str, sides: dict[str, JoinSide]) -> list[str]:
        """Return the views to take a column from: the truth if it has it, and else the models."""
        if _TRUTH in sides and (name in self._true or sides[_TRUTH].has(name)):
            return [_TRUTH]
        bare = (replace(side, spec=ColumnSpec({})) for side in sides.values())
        if name in self._true and all(side.has(name) is False for side in bare):
            raise ValueError(
                f"No file has the column {show(name)}. Name the column of true labels with --true, "
                f"or the file that has them with {option('truth')}."
            )
        holders = _having(name, sides)
        return [view for view in holders if view != _TRUTH] or holders

    def _query(self, views: JoinViews) -> str:
        rows = views.full_join()
        if not self._is_summed:
            # Rows go to random buckets by their position, which must not vary from run to run.
            return f"SELECT *, 1 AS n FROM ({rows})" + " ORDER BY id" * self.job.spec.random_buckets
        is_whole = " AND ".join(f"has_{view}" for view in self._sides)
        own_id = f"CASE WHEN {is_whole} THEN NULL ELSE id END"  # so that each gap can be named
        flags = [f"has_{view}" for view in self._sides]
        keys = ", ".join([*views.columns(), *flags])
        return f"SELECT {keys}, min(id) id, count(*) n FROM ({rows}) GROUP BY {keys}, {own_id}"

    def _check_ids(self, views: JoinViews) -> None:
        """Refuse IDs that cannot pair the rows, and find those that each model lacks."""

        def count(condition: str) -> int:
            sql = f"FROM joined SELECT coalesce(sum(n), 0) WHERE {condition}"
            return int(views.db.execute(sql).fetchall()[0][0])

        def find(condition: str) -> tuple[int, str]:
            return views.count_ids(f"FROM joined SELECT id WHERE {condition}")

        self.n_rows = count("true")
        sizes = {view: side.n_rows for view, side in self._sides.items()}
        if all(count(f"has_{view}") == size == self.n_rows for view, size in sizes.items()):
            return  # each side has kept its number of rows and none is alone: they pair one to one
        for view, side in self._sides.items():
            views.refuse_repeats(view)
            if n_blank := views.count_ids(f"FROM {view} SELECT id WHERE id ISNULL")[0]:
                raise ValueError(
                    f"Rows of {side.name} with no ID: {n_blank:,}. They cannot be paired with the "
                    "rows of another file. Give them their IDs, or remove them."
                )
        first, *others = self._sides
        for view in (view for view in others if not count(f"has_{first} AND has_{view}")):
            a, b = (
                f"{self._sides[x].name} has "
                + (f"IDs such as {find(f'has_{x}')[1]}" if sizes[x] else "no rows")
                for x in (first, view)
            )
            raise ValueError(
                f"Two files share no ID: {a}, and {b}. Check that both hold the same rows, and "
                "that they write the IDs alike."
            )
        any_model = "(" + " OR ".join(f"has_{view} NOTNULL" for view in self._views) + ")"
        labelled = f"has_{_TRUTH} NOTNULL" if self.job.truth else "true"
        self.n_unjudgeable = count(f"NOT ({any_model} AND {labelled})")
        if (no_truth := AbsentIds(*find(f"NOT {labelled}"))).total:
            fault = no_truth.sentence(self._sides[_TRUTH].name)
            if self._kind.missing != "skip":
                raise ValueError(f"{fault} Pass {missing_in_table('skip')} to drop such rows.")
            warn(f"{fault} They have no truth, and are skipped.")
        gaps = (f"has_{view} ISNULL AND {labelled}" for view in self._views)
        self.absent = [AbsentIds(*find(x), count(f"{x} AND {any_model}")) for x in gaps]

    def _report_absent(self) -> None:
        pairs = zip(self.models, self.absent, strict=True)
        faults = " ".join(absent.sentence(name) for name, absent in pairs if absent.total)
        has_labels = "unanswered" in self._kind.tables and self.job.spec.has_single_labels()
        if not has_labels and any(absent.n_answered for absent in self.absent):
            raise ValueError(
                f"{faults} Scores, sets and entities are compared only if all models have the same "
                f"rows. Complete the files, or pick the rows that all have with {option('where')}."
            )
        if faults and self._kind.missing == "raise":
            wrong = f"Pass {missing_in_table('wrong')} to count them as that model's misses. "
            raise ValueError(
                f"{faults} {wrong * has_labels}To compare only the rows that both models of a pair "
                f"have, pass {missing_in_table('skip')}."
            )
        if faults:
            fate = "are skipped" if self._kind.missing == "skip" else "count as wrong"
            warn(f"{faults} They {fate}.")

    def job_for(self, job: Job, models: Sequence[int]) -> Job:
        """Point a job at the table. Its predictions are those of these models, in this order."""
        spec, names = job.spec, list(self.models)
        predicted = input_columns(spec, Role.PREDICTION)
        sources: dict[str, dict[str, str]] = {}  # by name in the job, as in `SharedColumn.places`
        aliases: list[tuple[str, str]] = []
        for place, name in enumerate(predicted):
            model = models[place * len(models) // len(predicted)]
            alias = f"{name} of {names[model]}" if len(models) > 1 else name
            view = self._views[model]
            sources[alias] = {view: f"{view}{self._pred.index(name)}"}
            aliases.append((name, alias))
        of_truths = {x: f"{x} (truth)" if x in sources else x for x in self._true}
        for name, is_truth, places in self._shared:
            if name in sources and not is_truth:
                raise ValueError(
                    f"{show(name)} differs between the models, so it cannot group rows."
                )
            sources[of_truths[name] if is_truth else name] = places
        if self._examples and spec.examples is not None:
            own = self._views[models[-1]]  # The mistakes that are shown are the new model's.
            own_first = sorted(self._examples.items(), key=lambda place: place[0] != own)
            sources.setdefault(spec.examples, dict(own_first))
        for name in self._id_names.intersection(spec.names()):
            sources.setdefault(name, {self._views[0]: "id"})
        unused = (alias for _, alias in aliases)
        inputs = {
            of: tuple(of_truths[x] if of.role is Role.TRUTH else next(unused) for x in columns)
            for of, columns in spec.inputs.items()
        }
        aliases += of_truths.items()
        positions = frozenset(alias for name, alias in aliases if name in spec.positions)
        spec = spec._replace(inputs=inputs, where=(), positions=positions)
        # `relabel` may name a column, as in y_pred:2=1. That holds for the column in every file.
        renames = {
            f"{alias}:{old.removeprefix(f'{name}:')}": new
            for old, new in job.dialect.renames.items()
            for name, alias in aliases
            if isinstance(old, str) and old.startswith(f"{name}:")
        }
        title = " joined to ".join(dict.fromkeys(names[model] for model in models))
        stream = JoinedStream.of(title, self._sides.values(), self._read(sources))
        return replace(
            job,
            table=TableSource([stream]),
            spec=spec._replace(count=ROWS) if self._is_summed else spec,
            dialect=replace(job.dialect, relabel=renames | job.dialect.renames or None),
            truth=None,
            id=None,
            truth_id=None,
        )

    def _read(
        self, sources: dict[str, dict[str, str]]
    ) -> Iterator[tuple[pa.RecordBatch, pa.Array]]:
        """Yield the columns with their IDs. Each comes from the first of its files with the row.

        Files may give one column unlike types, so a batch is split by which files have its rows.
        """
        import pyarrow.parquet as pq

        complete = {view for view, side in self._sides.items() if side.n_rows == self.n_rows}
        choices = {name: _until_complete(places, complete) for name, places in sources.items()}
        stored = {"id", "n", *(x for places in choices.values() for x in places.values())}
        stored.update(f"has_{view}" for x in choices.values() for view in [*x][:-1])
        with pq.ParquetFile(self._path, pre_buffer=False) as file:
            for batch in file.iter_batches(BATCH_ROWS, columns=sorted(stored)):
                for rows, picked in _pick_columns(batch, [*choices.values()]):
                    columns = dict(zip(choices, picked, strict=True))
                    columns |= {ROWS: "n"} if self._is_summed else {}
                    yield pa.record_batch({x: rows[y] for x, y in columns.items()}), rows["id"]


def _having(name: str, sides: dict[str, JoinSide]) -> list[str]:
    """Return the views that may have a column. If none has it, reading the first will say so."""
    return [view for view, side in sides.items() if side.has(name) is not False] or [*sides][:1]


def _until_complete(places: dict[str, str], complete: set[str]) -> dict[str, str]:
    """No file is needed after one that has every row."""
    last = next((n for n, view in enumerate(places) if view in complete), len(places))
    return dict([*places.items()][: last + 1])


def _pick_columns(
    batch: pa.RecordBatch, choices: list[dict[str, str]]
) -> Iterator[tuple[pa.RecordBatch, list[str]]]:
    """Yield parts of a batch, and of each choice the column of the first file that has the part."""
    if not choices:
        yield batch, []
        return
    *earlier, (_, last) = choices[0].items()
    parts = []
    for view, column in earlier:
        has_row = batch[f"has_{view}"].is_valid()
        parts.append((batch.filter(has_row), column))
        batch = batch.filter(batch[f"has_{view}"].is_null())
    for part, column in [*parts, (batch, last)]:
        for rows, picked in _pick_columns(part, choices[1:]) if len(part) else ():
            yield rows, [column, *picked]
