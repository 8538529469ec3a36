"""Which columns of a table go to which argument of `update`."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streammetrics.core.kind import Input, Kind, Role
from streammetrics.core.slicing import Slicing
from streammetrics.core.where import Where, conditions
from streammetrics.errors import show
from streammetrics.inputs.batch import Batch
from streammetrics.inputs.column import ArrayColumn
from streammetrics.inputs.containers import column
from streammetrics.state import State

Names = str | Sequence[str]


class ColumnSpec(NamedTuple):
    """The names of the columns behind each argument."""

    inputs: dict[Input, tuple[str, ...]]  # several columns stand side by side, as a matrix
    weight: str | None = None
    group: str | None = None
    count: str | None = None  # type: ignore[assignment]
    where: Where = ()
    cluster: str | None = None
    deals: bool = False  # whether the rows are independent, and go to buckets as such
    keys: tuple[str, ...] = ()  # the columns of slices, in place of a group
    slicing: Slicing | None = None
    deals_lists: bool = False  # the same as `deals`, if the truth turns out to hold lists

    @classmethod
    def of(
        cls,
        kind: Kind,
        y_true: Names,
        y_pred: Names,
        weight: str | None = None,
        group: Any = None,
        count: str | None = None,
        *,
        where: Any = None,
        cluster: Any = None,
    ) -> "ColumnSpec":
        """Several names are a column for each input of that role, or else those of one matrix."""
        inputs: dict[Input, tuple[str, ...]] = {}
        for role, given in ((Role.TRUTH, y_true), (Role.PREDICTION, y_pred)):
            wanted, names = kind.having(role), given if isinstance(given, list | tuple) else [given]
            if not wanted and given in ("y_true", []):
                continue
            columns = [tuple(names)] if len(wanted) == 1 else [(name,) for name in names]
            if not names or len(columns) != len(wanted):
                raise ValueError(f"Name a column for each of {', '.join(kind.names)}, and no more.")
            inputs |= zip(wanted, columns, strict=True)  # type: ignore[arg-type]
        ids = None if isinstance(cluster, bool) else cluster
        selection = cls(inputs, weight, group, count, conditions(where), ids, cluster is True)
        if kind.slicing and group is not None:
            keys = tuple(group) if isinstance(group, list | tuple) else (group,)
            if len({*keys}) < len(keys):
                raise ValueError(f"Name each column of the slices once, not {show(group)}.")
            keys = tuple(kind.slicing.named(dict(zip(keys, keys, strict=True))).values())
            selection = selection._replace(group=None, keys=keys, slicing=kind.slicing)
        elif kind.slicing:
            raise ValueError("Slices need the names of their columns, as group=[...].")
        elif isinstance(group, list):
            raise ValueError("Several columns of groups need slices: pass into=Slices(...).")
        for argument, name in selection.extras().items():
            if not isinstance(name, Hashable) or isinstance(name, tuple):
                raise ValueError(f"{argument} takes the name of one column, not {show(name)}.")
        return selection

    def extras(self) -> dict[str, str]:
        """The keyword arguments that have a column."""
        names = {"sample_weight": self.weight, "group": self.group, "count": self.count}
        names["cluster"] = self.cluster
        return {argument: name for argument, name in names.items() if name is not None}

    def only(self, role: Role) -> "ColumnSpec":
        """One side of each row. Weight and group go with the prediction."""
        inputs = {of: names for of, names in self.inputs.items() if of.role is role}
        return ColumnSpec(inputs) if role is Role.TRUTH else self._replace(inputs=inputs)

    def names(self) -> list[str]:
        """Each column once, the truth first."""
        names = [name for names in self.inputs.values() for name in names]
        return list(dict.fromkeys([*names, *self.extras().values(), *self.keys, *dict(self.where)]))

    def stored(self) -> State:
        """The names of the columns, as checkpoints and origins hold them."""
        weight, count, cluster = (
            None if name is None else str(name) for name in (self.weight, self.count, self.cluster)
        )
        groups = self.keys if self.group is None else [self.group]
        return {
            "inputs": [list(map(str, names)) for names in self.inputs.values()],
            "sample_weight": weight,
            "group": list(map(str, groups)),
            "count": count,
            "cluster": True if self.deals else cluster,
            "where": [[name, *values] for name, values in self.where],
        }

    def batch(self, table: Any) -> Batch:
        def argument(name: str, sources: tuple[str, ...]) -> Any:
            if len(sources) == 1:
                return table[sources[0]]
            vectors = [column(name, table[source]).numbers() for source in sources]
            return ArrayColumn(name, np.stack(vectors, axis=1))

        named = {of.name: argument(of.name, sources) for of, sources in self.inputs.items()}
        batch = Batch.of(named, **{key: table[name] for key, name in self.extras().items()})
        return self.completed(batch, {str(name): table[name] for name in self.keys})

    def completed(self, batch: Batch, keys: dict[str, Any]) -> Batch:
        """With the columns of its slices, and as independent rows if they are."""
        if self.slicing:
            batch = batch._replace(group=self.slicing.columns(keys, batch.size))
        return batch.clustered(True) if self.deals else batch
