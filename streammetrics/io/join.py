"""Predictions joined to their truth by ID, on DuckDB, which spills what memory cannot hold."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from streammetrics.advice import IF_FEW_TRUTHS, option, remedy_for_missing
from streammetrics.core.kind import Feature, Kind, Role
from streammetrics.core.where import Where
from streammetrics.errors import show, warn
from streammetrics.io.fields import MissingColumnError, with_message
from streammetrics.io.join_views import (
    BATCH_ROWS,
    ROWS,
    JoinedStream,
    JoinViews,
    can_be_summed,
    connect,
    scratch_folder,
)
from streammetrics.io.sides import JoinSide, SpooledSide
from streammetrics.io.sources import BatchStream
from streammetrics.io.spec import ColumnSpec


def input_columns(spec: ColumnSpec, role: Role) -> list[str]:
    return [name for names in spec.only(role).inputs.values() for name in names]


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

    def shared_names(self) -> set[str]:
        """Return the names that stand both for a column of the truth and for a prediction."""
        true, pred = (input_columns(self.spec, x) for x in (Role.TRUTH, Role.PREDICTION))
        return {*true} & {*pred}

    def _columns(self) -> tuple[list[str], list[str]]:
        """Return the columns to read from the predictions, and those to read from the truths."""
        pred, true = (input_columns(self.spec, x) for x in (Role.PREDICTION, Role.TRUTH))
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
        pred, true = self._columns()
        # A condition applies to each side that has its column.
        of_truths = tuple(c for c in self.spec.where if self.truths.has(c[0]))
        self.truth_conditions = of_truths
        of_predictions = tuple(
            c for c in self.spec.where if c not in of_truths or self.predictions.has(c[0])
        )
        with scratch_folder() as folder:
            p = self.predictions.spool(self.id, pred, of_predictions, folder / "p")
            in_truth = [self.truth_id if name == self.id else name for name in true]
            keeps_all = of_predictions != self.spec.where
            t = spool_truths(
                self.truths, self.truth_id, in_truth, of_truths, folder / "t", keeps_all
            )
            aliases = {name: f"{name} (truth)" for name in self.shared_names()}
            t.names = [aliases.get(name, name) for name in true]
            inputs = {
                of: tuple(aliases.get(x, x) for x in names) if of.role is Role.TRUTH else names
                for of, names in self.spec.inputs.items()
            }
            with connect(folder, (p, t)) as connection:
                spec = self.spec._replace(inputs=inputs, where=())
                views = JoinViews(connection, {"p": p, "t": t}, [["t"]] * keeps_all)
                may_repeat = spec.cluster in (self.id, self.truth_id)
                query = _JoinQuery(views, self.kind, can_be_summed(spec), may_repeat)
                yield (
                    JoinedStream.of(f"{p.name} joined to {t.name}", (p, t), query.batches()),
                    spec._replace(count=ROWS) if query.is_summed else spec,
                )
                self.n_filtered, self.has_unanswered = p.n_filtered, query.has_unanswered


def spool_truths(
    truths: JoinSide, key: str, names: list[str], where: Where, stem: Path, keeps_all: bool
) -> SpooledSide:
    """Like `JoinSide.spool`, with advice for a truth whose IDs have another name."""
    try:
        return truths.spool(key, names, where, stem, keeps_all)
    except MissingColumnError as error:
        if error.column != key:
            raise
        hint = f"If the truth has another name for the IDs, give it as {option('truth_id')}."
        raise with_message(error, f"{error} {hint}") from None


class _JoinQuery:
    """What is asked of the views `p` and `t`."""

    def __init__(
        self,
        views: JoinViews,
        kind: Kind,
        is_summed: bool,
        may_repeat: bool,  # whether an ID may have several predictions
    ) -> None:
        self._views, self._sides, self._kind = views, views.sides, kind
        # The sides whose rows may lack their other half.
        self._may_be_alone = {"skip": {"p", "t"}, "wrong": {"t"}}.get(kind.missing, set())
        self._may_be_alone |= {"p"} if Feature.AUDIT in kind.offers else set()
        self.is_summed, self._may_repeat, self.has_unanswered = is_summed, may_repeat, False

    def batches(self) -> Iterator[tuple[pa.RecordBatch, pa.Array]]:
        """Yield the joined rows with their IDs, and then check how the IDs matched."""
        import pyarrow.compute as pc

        p, t = self._sides.values()
        names = [*p.names, *t.names]
        columns, sql = self._views.columns(), self._views.full_join()
        if self.is_summed:
            sql = f"SELECT * EXCLUDE (id), any_value(id) id, count(*) n FROM ({sql}) GROUP BY ALL"
        found = dict.fromkeys(("has_p", "has_t", "all"), 0)
        for batch in self._views.db.sql(sql).to_arrow_reader(BATCH_ROWS):
            n_rows = batch["n"] if self.is_summed else pa.repeat(1, len(batch))
            for key in found:
                found[key] += (
                    pc.sum(n_rows if key == "all" else n_rows.filter(batch[key])).as_py() or 0
                )
            # What is to be refused is not counted, or it would be refused for the wrong reason.
            for view, flag in (("t", "has_p"), ("p", "has_t")):
                if view not in self._may_be_alone and batch[flag].null_count:
                    batch = batch.filter(batch[flag])
            rows = batch.select(columns + ["n"] * self.is_summed)
            yield rows.rename_columns(names + [ROWS] * self.is_summed), batch["id"]
        # If each side has kept its number of rows, and none is alone, they pair one to one.
        if not found["all"] == found["has_p"] == found["has_t"] == p.n_rows == t.n_rows:
            if not self._may_repeat:
                several = f"To count them all, also give the IDs as {option('cluster')}."
                self._views.refuse_repeats("p", several)
            self._views.refuse_repeats("t")
            self._check_unmatched()

    def _check_unmatched(self) -> None:
        faults, is_refused, hint, offers = [], False, "", self._kind.offers
        for view, other, lacking in (("p", "t", "truth"), ("t", "p", "prediction")):
            alone = f"FROM {view} ANTI JOIN {other} USING (id) SELECT id"
            total, first = self._views.count_ids(alone)
            if total and (view == "t" or Feature.AUDIT not in offers):
                name = self._sides[view].name
                faults.append(f"Rows of {name} with no {lacking}: {total:,}, such as {first}.")
                is_refused |= view not in self._may_be_alone
                if view == "p" and Feature.MATRIX in offers:
                    hint = str(IF_FEW_TRUTHS)
                self.has_unanswered |= view == "t"
        if is_refused:
            raise ValueError(f"{' '.join(faults)} {remedy_for_missing(False)}{hint}")
        fate = "are skipped" if self._kind.missing == "skip" else "count as wrong"
        if faults:
            warn(f"{' '.join(faults)} They {fate}.")
