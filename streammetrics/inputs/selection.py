"""Which columns of a table go to which argument of `update`."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streammetrics.errors import show
from streammetrics.inputs.batch import Batch
from streammetrics.inputs.column import ArrayColumn
from streammetrics.inputs.containers import column

Names = str | Sequence[str]


class Selection(NamedTuple):
    arguments: dict[str, tuple[str, ...]]  # several columns stand side by side, as a matrix
    weight: str | None = None
    group: str | None = None

    @classmethod
    def of(
        cls,
        inputs: tuple[str, ...],
        y_true: Names,
        y_pred: Names,
        weight: str | None,
        group: str | None,
    ) -> "Selection":
        """`y_pred` names a column per model if there are several, and else those of a matrix."""
        true, pred = (tuple(n) if isinstance(n, list | tuple) else (n,) for n in (y_true, y_pred))
        predictions = [pred] if len(inputs) == 2 else [(name,) for name in pred]
        if not (true and pred) or len(predictions) != len(inputs) - 1:
            raise ValueError(f"Name a column for each of {', '.join(inputs)}.")
        for argument, name in {"sample_weight": weight, "group": group}.items():
            if not isinstance(name, Hashable) or isinstance(name, tuple):
                raise ValueError(f"{argument} takes the name of one column, not {show(name)}.")
        return cls(dict(zip(inputs, [true, *predictions], strict=True)), weight, group)

    def names(self) -> list[str]:
        """Each column once, the truth first."""
        names = [name for names in self.arguments.values() for name in names]
        return [
            name for name in dict.fromkeys([*names, self.weight, self.group]) if name is not None
        ]

    def listed(self) -> list[Any]:
        """As JSON values."""
        return [*map(list, self.arguments.values()), self.weight, self.group]

    def batch(self, table: Any) -> Batch:
        def argument(name: str, sources: tuple[str, ...]) -> Any:
            if len(sources) == 1:
                return table[sources[0]]
            vectors = [column(name, table[source]).numbers() for source in sources]
            return ArrayColumn(name, np.stack(vectors, axis=1))

        named = {name: argument(name, sources) for name, sources in self.arguments.items()}
        weight, group = (None if n is None else table[n] for n in (self.weight, self.group))
        return Batch.of(named, weight, group)
