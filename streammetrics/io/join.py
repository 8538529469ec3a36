"""Predictions joined to their truth by ID, on DuckDB, which spills to disk what memory cannot hold.

The SQL here holds no name or value of the user's: columns go by numbers, and files as arguments.
"""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from streammetrics.advice import USE_AUDIT, option, remedy_for_missing
from streammetrics.core.kind import Feature, Kind, Role
from streammetrics.core.where import Where
from streammetrics.errors import show, warn
from streammetrics.extras import require
from streammetrics.io.fields import MissingColumnError
from streammetrics.io.sides import JoinSide, SpooledSide
from streammetrics.io.sources import BatchStream, Opened, Unit
from streammetrics.io.spec import ColumnSpec
from streammetrics.kernels.threads import thread_count

if TYPE_CHECKING:
    import duckdb

_MEMORY = "1200MB"  # DuckDB's share, which keeps the process within about 2 GB
_ROWS = 1 << 17
_EXAMPLES = 5
# pandas writes 7 as 7.0 if its column has a gap. Up to 15 digits, none can have been lost.
_WITHOUT_POINT = r"regexp_replace({}::VARCHAR, '^(-?(?:0|[1-9]\d{{0,14}}))\.0+$', '\1')"
ROWS = "\0rows"  # the column of how many rows each stands for, named like none of the user's


@dataclass
class BatchJoin:
    """The two sides, and what to take from them."""

    predictions: JoinSide
    truths: JoinSide
    id: str
    truth_id: str
    spec: ColumnSpec
    kind: Kind
    n_filtered: int = field(default=0, init=False)  # of the predictions
    truth_conditions: Where = field(default=(), init=False)  # those that apply to the truths
    has_unanswered: bool = field(default=False, init=False)  # whether a truth had no prediction

    def _inputs(self, role: Role) -> list[str]:
        return [name for names in self.spec.only(role).inputs.values() for name in names]

    def shared_names(self) -> set[str]:
        """Return the names that stand both for a column of the truth and for a prediction."""
        return {*self._inputs(Role.TRUTH)} & {*self._inputs(Role.PREDICTION)}

    def _columns(self) -> tuple[list[str], list[str]]:
        """Return the columns to read from the predictions, and those to read from the truths."""
        pred, true = self._inputs(Role.PREDICTION), self._inputs(Role.TRUTH)
        if not true:
            raise ValueError(f"This accumulator takes no true labels. Leave out {option('truth')}.")
        others = (*self.spec.extras().values(), *self.spec.keys)
        if unclear := self.shared_names() & {*others, *dict(self.spec.where)}:
            raise ValueError(
                f"{show(min(unclear))} names both the truth and the prediction, so it cannot also "
                "group or filter the rows. Rename the column in one of the tables."
            )
        for name in others:
            if name not in (*pred, *true):
                (true if self._is_of_truths(name) else pred).append(name)
        if Feature.AUDIT in self.kind.offers:
            for name in filter(self._is_of_truths, [*others, *dict(self.spec.where)]):
                raise ValueError(
                    f"Only {self.truths.name} has the column {show(name)}. An audit also counts "
                    "the rows with no truth, and so needs it beside the predictions."
                )
        return list(dict.fromkeys(pred)), list(dict.fromkeys(true))

    def _is_of_truths(self, name: str) -> bool:
        """A column that both have is the predictions', unless rows count without one of those."""
        if self.kind.missing == "wrong":
            return name == self.id or bool(self.truths.has(name))
        return not self.predictions.has(name) and bool(self.truths.has(name))

    @contextlib.contextmanager
    def opened(self) -> Iterator[tuple[BatchStream, ColumnSpec]]:
        """The joined rows, with the spec that reads them."""
        engine = require("duckdb", "join")
        pred, true = self._columns()
        # A condition applies to each side that has its column.
        of_truths = tuple(c for c in self.spec.where if self.truths.has(c[0]))
        self.truth_conditions = of_truths
        of_predictions = tuple(
            c for c in self.spec.where if c not in of_truths or self.predictions.has(c[0])
        )
        with tempfile.TemporaryDirectory(prefix="streammetrics-") as folder:
            settings = {
                "memory_limit": _MEMORY,
                "temp_directory": folder,
                "threads": thread_count(),
                "preserve_insertion_order": False,
                "autoinstall_known_extensions": False,
            }
            p = self.predictions.spool(self.id, pred, of_predictions, Path(folder, "p"))
            t = self._spool_truths(true, Path(folder, "t"), of_predictions != self.spec.where)
            aliases = {name: f"{name} (truth)" for name in self.shared_names()}
            t.names = [aliases.get(name, name) for name in true]
            inputs = {
                of: tuple(aliases.get(x, x) for x in names) if of.role is Role.TRUTH else names
                for of, names in self.spec.inputs.items()
            }
            with engine.connect(config=settings) as connection:
                connection.execute("SET enable_progress_bar = false")  # it writes to stdout
                spec = self.spec._replace(inputs=inputs, where=())
                may_repeat = spec.cluster in (self.id, self.truth_id)
                try:
                    query = _JoinQuery(connection, p, t, self.kind, self._is_summed(), may_repeat)
                    yield (
                        query.stream(),
                        spec._replace(count=ROWS) if query.is_summed else spec,
                    )
                except engine.Error as error:
                    raise ValueError(f"{p.name} and {t.name} cannot be joined: {error}") from None
                self.n_filtered, self.has_unanswered = p.n_filtered, query.has_unanswered

    def _spool_truths(self, names: list[str], stem: Path, keeps_all: bool) -> SpooledSide:
        in_truth = [self.truth_id if name == self.id else name for name in names]
        try:
            return self.truths.spool(
                self.truth_id, in_truth, self.truth_conditions, stem, keeps_all
            )
        except MissingColumnError as error:
            if replace(self.truths, spec=ColumnSpec({})).has(self.truth_id):
                raise
            hint = f"If the truth has another name for the IDs, give it as {option('truth_id')}."
            raise MissingColumnError(f"{error} {hint}") from None

    def _is_summed(self) -> bool:
        """Whether the joined rows repeat, so that counting them there leaves few."""
        spec = self.spec
        return spec.has_single_labels() and not spec.keys and spec.extras().keys() <= {"group"}


@dataclass(frozen=True)
class _JoinedStream(BatchStream):
    """Its rows have no order, so a message names an ID."""

    ids: Callable[[int], str] = field(kw_only=True)

    @contextlib.contextmanager
    def open(self) -> Iterator[Opened]:
        with super().open() as opened:
            yield opened._replace(unit=Unit(self.is_text, self.ids))


class _JoinQuery:
    """The views `p` and `t`, and what is asked of them."""

    def __init__(
        self,
        connection: "duckdb.DuckDBPyConnection",
        p: SpooledSide,
        t: SpooledSide,
        kind: Kind,
        is_summed: bool,
        may_repeat: bool,  # whether an ID may have several predictions
    ) -> None:
        self._db, self._sides, self._kind = connection, {"p": p, "t": t}, kind
        # The sides whose rows may lack their other half.
        self._may_be_alone = {"skip": {"p", "t"}, "wrong": {"t"}}.get(kind.missing, set())
        self._may_be_alone |= {"p"} if Feature.AUDIT in kind.offers else set()
        self.is_summed, self._may_repeat, self.has_unanswered = is_summed, may_repeat, False
        self._ids: list[tuple[int, pa.Array]] = []  # the latest batches' first rows, and their IDs
        for view, side in self._sides.items():
            side.relation(connection, view).create_view(f"raw_{view}")
        kinds = {view: str(connection.table(f"raw_{view}")["id"].types[0]) for view in "pt"}
        keys = {view: self._key(view, x, {*kinds.values()}) for view, x in kinds.items()}
        if self._has_ids_written_as_floats(keys, kinds):
            keys = {view: _WITHOUT_POINT.format(key) for view, key in keys.items()}
        rows = {
            view: f"(FROM raw_{view} SELECT * REPLACE ({key} AS id), true AS here)"
            for view, key in keys.items()
        }
        if t.keeps_all:  # a prediction whose truth was filtered out is filtered out too
            unwanted = f"(FROM {rows['t']} SELECT id GROUP BY id HAVING count_if(is_wanted) = 0)"
            rows["p"] += f" ANTI JOIN {unwanted} USING (id)"
            rows["t"] += " WHERE is_wanted"
            (n_left,) = connection.execute(f"FROM {rows['p']} SELECT count(*)").fetchone()
            p.n_rows, p.n_filtered = n_left, p.n_filtered + p.n_rows - n_left
        for view, sql in rows.items():
            connection.execute(f"CREATE VIEW {view} AS FROM {sql}")

    def _has_ids_written_as_floats(self, keys: dict[str, str], kinds: dict[str, str]) -> bool:
        """Whether an ID is written like 1.0, and no table has both that and 1 as two IDs."""

        def holds(sql: str) -> bool:
            return bool(self._db.execute(f"{sql} LIMIT 1").fetchone())

        texts = [
            (f"(FROM raw_{view} SELECT {key}::VARCHAR id)", _WITHOUT_POINT.format("id"))
            for view, key in keys.items()
            if kinds[view].startswith(("VARCHAR", "DECIMAL"))
        ]
        return any(
            holds(f"FROM {ids} WHERE contains(id, '.0') AND id != {bare}") for ids, bare in texts
        ) and not any(
            holds(f"FROM {ids} SELECT 1 GROUP BY {bare} HAVING min(id) != max(id)")
            for ids, bare in texts
        )

    def _key(self, view: str, kind: str, kinds: set[str]) -> str:
        """IDs of unlike types match by their text, so 007 is not 7."""
        key = "id"
        if kind in ("FLOAT", "DOUBLE"):
            exact = 2 ** (24 if kind == "FLOAT" else 53)
            is_odd = f"NOT isnan(id) AND (abs(id) >= {exact} OR id != floor(id))"
            sql = f"SELECT id FROM raw_{view} WHERE {is_odd} LIMIT 1"
            if odd := self._db.execute(sql).fetchone():
                raise ValueError(
                    f"{self._sides[view].name} has the ID {odd[0]!r} as a float, which may have "
                    "lost digits. Store IDs as integers or text."
                )
            key = "TRY_CAST(id AS BIGINT)"
        are_whole = all(k in ("FLOAT", "DOUBLE") or k.endswith(("INT", "INTEGER")) for k in kinds)
        return key if len(kinds) == 1 or are_whole else f"CAST({key} AS VARCHAR)"

    def stream(self) -> BatchStream:
        p, t = self._sides.values()
        marks = {p.delimiter, t.delimiter}  # beside a semicolon, fewer numbers are taken on trust
        return _JoinedStream(
            f"{p.name} joined to {t.name}",
            folders=p.folders | t.folders,
            batches=self._batches(),
            is_text=p.is_text or t.is_text,
            delimiter=";" if ";" in marks else p.delimiter or t.delimiter,
            ids=self._named,
        )

    def _named(self, row: int) -> str:
        ids = next(
            (ids[row - first] for first, ids in self._ids if first <= row < first + len(ids)), None
        )
        return "a row" if ids is None else f"ID {show(ids.as_py())}"

    def _batches(self) -> Iterator[pa.RecordBatch]:
        import pyarrow.compute as pc

        p, t = self._sides.values()
        names = [*p.names, *t.names]
        columns = [f"{v}{n}" for v, side in self._sides.items() for n in range(len(side.names))]
        # Without the limit, an ID that repeats on both sides could make the join endless.
        sql = f"""
            SELECT {", ".join(columns)}, coalesce(p.id, t.id) AS id, p.here has_p, t.here has_t
            FROM p FULL JOIN t ON p.id = t.id LIMIT {p.n_rows + t.n_rows + 1}"""
        if self.is_summed:
            sql = f"SELECT * EXCLUDE (id), any_value(id) id, count(*) n FROM ({sql}) GROUP BY ALL"
        found, first = dict.fromkeys(("has_p", "has_t", "all"), 0), 0
        for batch in self._db.sql(sql).to_arrow_reader(_ROWS):
            n_rows = batch["n"] if self.is_summed else pa.repeat(1, len(batch))
            for key in found:
                found[key] += (
                    pc.sum(n_rows if key == "all" else n_rows.filter(batch[key])).as_py() or 0
                )
            # What is to be refused is not counted, or it would be refused for the wrong reason.
            for view, flag in (("t", "has_p"), ("p", "has_t")):
                if view not in self._may_be_alone and batch[flag].null_count:
                    batch = batch.filter(batch[flag])
            self._ids = [*self._ids[-64:], (first, batch["id"])]
            first += len(batch)
            yield batch.select(columns + ["n"] * self.is_summed).rename_columns(
                names + [ROWS] * self.is_summed
            )
        # If each side has kept its number of rows, and none is alone, they pair one to one.
        if not found["all"] == found["has_p"] == found["has_t"] == p.n_rows == t.n_rows:
            self._refuse_repeats()
            self._check_unmatched()

    def _count_ids(self, sql: str) -> tuple[int, str]:
        """The number of IDs that a query gives, and the first few."""
        total, first = self._db.execute(
            f"FROM ({sql}) SELECT count(*), min(id, {_EXAMPLES})"
        ).fetchone()
        return total, ", ".join(map(show, first or ())) or "one with no ID"

    def _refuse_repeats(self) -> None:
        for view, side in self._sides.items():
            if view == "p" and self._may_repeat:
                continue
            total, first = self._count_ids(
                f"FROM {view} SELECT id WHERE id NOTNULL GROUP BY id HAVING count(*) > 1"
            )
            if total:
                several = f" To count them all, also give the IDs as {option('cluster')}."
                raise ValueError(
                    f"IDs that are repeated in {side.name}: {total:,}, such as {first}. Keep one "
                    f"row of each, or pick it with {option('where')}.{several * (view == 'p')}"
                )

    def _check_unmatched(self) -> None:
        faults, is_refused, hint, offers = [], False, "", self._kind.offers
        for view, other, lacking in (("p", "t", "truth"), ("t", "p", "prediction")):
            total, first = self._count_ids(f"FROM {view} ANTI JOIN {other} USING (id) SELECT id")
            if total and (view == "t" or Feature.AUDIT not in offers):
                name = self._sides[view].name
                faults.append(f"Rows of {name} with no {lacking}: {total:,}, such as {first}.")
                is_refused |= view not in self._may_be_alone
                if view == "p" and Feature.MATRIX in offers:
                    hint = f" If only a few rows are labelled, {USE_AUDIT}."
                self.has_unanswered |= view == "t"
        if is_refused:
            raise ValueError(f"{' '.join(faults)} {remedy_for_missing(False)}{hint}")
        fate = "are skipped" if self._kind.missing == "skip" else "count as wrong"
        if faults:
            warn(f"{' '.join(faults)} They {fate}.")
