"""Which columns of a table go to which argument of `update`."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from streammetrics.advice import USE_AUDIT, option
from streammetrics.core.kind import JUDGE, Input, Kind, Role, Values
from streammetrics.core.slicing import Slicing
from streammetrics.core.where import Where, conditions
from streammetrics.errors import show
from streammetrics.state import State

Names = str | Sequence[str]


class ColumnSpec(NamedTuple):
    """The names of the columns behind each argument of `update`. It drives every source.

    An optional column is a field here, named as in `ColumnOptions`, an entry in `extras`, and a
    step in `Decoder.decode`. Scans, queries, joins and messages learn of it through `extras`.
    """

    inputs: dict[Input, tuple[str, ...]]  # several columns stand side by side, as a matrix
    weight: str | None = None
    group: str | None = None
    count: str | None = None  # type: ignore[assignment]
    where: Where = ()
    cluster: str | None = None
    random_buckets: bool = False  # whether rows are independent, and go to buckets at random
    keys: tuple[str, ...] = ()  # the columns of slices, in place of a group
    slicing: Slicing | None = None
    random_buckets_if_lists: bool = False  # whether they do if the truth turns out to hold lists
    time: str | None = None
    examples: str | None = None
    positions: frozenset[str] = frozenset()  # those columns of matrices that have no name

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
        judge: str | None = None,
        **others: str | None,
    ) -> "ColumnSpec":
        """Validate a user's arguments. Several names are one for each input, or form a matrix."""
        inputs: dict[Input, tuple[str, ...]] = {}
        if judge is not None and JUDGE not in kind.names:
            raise ValueError(f"{option('judge')} is for an audit. To make one, {USE_AUDIT}.")
        for role, given in ((Role.TRUTH, y_true), (Role.PREDICTION, y_pred)):
            wanted, names = kind.having(role), given if isinstance(given, list | tuple) else [given]
            if not wanted and given in ("y_true", []):
                continue
            if role is Role.PREDICTION and JUDGE in kind.names:
                names = [*names] if judge is None else [*names, judge]
                wanted = wanted[: max(len(names), 1)]
            columns = [tuple(names)] if len(wanted) == 1 else [(name,) for name in names]
            if not names or len(columns) != len(wanted):
                raise ValueError(f"Name a column for each of {', '.join(kind.names)}, and no more.")
            inputs |= zip(wanted, columns, strict=True)  # type: ignore[arg-type]
        ids = None if isinstance(cluster, bool) else cluster
        spec = cls(inputs, weight, group, count, conditions(where), ids, cluster is True)
        spec = spec._replace(**others)  # type: ignore[arg-type]
        if kind.slicing and group is not None:
            keys = tuple(group) if isinstance(group, list | tuple) else (group,)
            if len({*keys}) < len(keys):
                raise ValueError(f"Name each column of the slices once, not {show(group)}.")
            keys = tuple(kind.slicing.named(dict(zip(keys, keys, strict=True))).values())
            spec = spec._replace(group=None, keys=keys, slicing=kind.slicing)
        elif kind.slicing:
            raise ValueError("Slices need the names of their columns, as group=[...].")
        elif isinstance(group, list):
            raise ValueError("Several columns of groups need slices: pass into=Slices(...).")
        if spec.examples is not None:
            kind.require_mistakes()
        for argument, name in spec.extras().items():
            if not isinstance(name, Hashable) or isinstance(name, tuple):
                raise ValueError(f"{argument} takes the name of one column, not {show(name)}.")
        return spec

    def extras(self) -> dict[str, str]:
        """Return the optional arguments that have a column, with its name."""
        names = {"sample_weight": self.weight, "group": self.group, "count": self.count}
        names |= {"cluster": self.cluster, "time": self.time, "example": self.examples}
        return {argument: name for argument, name in names.items() if name is not None}

    def only(self, role: Role) -> "ColumnSpec":
        """Return the spec of one side of each row. Optional columns go with the prediction."""
        inputs = {of: names for of, names in self.inputs.items() if of.role is role}
        return ColumnSpec(inputs) if role is Role.TRUTH else self._replace(inputs=inputs)

    def names(self) -> list[str]:
        """Return each column once, the truth first."""
        names = [name for names in self.inputs.values() for name in names]
        return list(dict.fromkeys([*names, *self.extras().values(), *self.keys, *dict(self.where)]))

    def label_columns(self) -> list[str]:
        """Return the columns that hold labels, or lists of them."""
        inputs = self.inputs.items()
        return [name for of, (name, *more) in inputs if not more and of.values is not Values.SCORES]

    def group_columns(self) -> tuple[str, ...]:
        return self.keys if self.group is None else (self.group,)

    def has_single_labels(self) -> bool:
        """Whether each input is one label per row, so that an engine can count equal rows."""
        return all(of.values is Values.LABELS and len(x) == 1 for of, x in self.inputs.items())

    def describe(self, argument: str) -> str:
        """Name the column or columns behind an argument, for a message."""
        columns: dict[str, tuple[str, ...]] = {x: (name,) for x, name in self.extras().items()}
        columns |= {name: (name,) for name in self.keys}
        columns |= {of.name: names for of, names in self.inputs.items()}
        return ", ".join(map(show, columns.get(argument, [argument])))

    def stored(self) -> State:
        """Return the names of the columns, as checkpoints and origins hold them."""
        weight, count, cluster = (
            None if name is None else str(name) for name in (self.weight, self.count, self.cluster)
        )
        return {
            "inputs": [list(map(str, names)) for names in self.inputs.values()],
            "sample_weight": weight,
            "group": list(map(str, self.group_columns())),
            "count": count,
            "cluster": True if self.random_buckets else cluster,
            "where": [[name, *values] for name, values in self.where],
        } | ({} if self.examples is None else {"example": str(self.examples)})
