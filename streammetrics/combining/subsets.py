"""The rows of some groups or slices of stored counts, as `merge --where` selects them."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from streammetrics.accumulators.base import BaseAccumulator, like
from streammetrics.accumulators.slices import Slices, unsliced
from streammetrics.arrays import Label
from streammetrics.core import layers
from streammetrics.core.export import Export
from streammetrics.core.origins import Origin, Provenance
from streammetrics.core.recorder import holding
from streammetrics.core.slicing import described, key_of, where
from streammetrics.core.where import as_number, conditions
from streammetrics.errors import show
from streammetrics.inputs.labels import factorize
from streammetrics.io.origins import conditions_of
from streammetrics.io.pieces import plain_name
from streammetrics.io.run import Target
from streammetrics.monitor.time_windows import WindowByTime
from streammetrics.stats.attribution.result import GROUP

Key = Label | None
_NO_KEY = "\0"  # in an origin, where None would be written like the key "None"
_LISTED = 8  # values in a message


def select_groups(counts: Target, wanted: Mapping[str, Sequence[str | None]]) -> Target:
    """Return the counts of the rows that have one of the wanted values in each column."""
    provenance = counts._sink.provenance()
    whole = counts.snapshot() if isinstance(counts, WindowByTime) else counts
    subset = (
        _SliceSubset(whole, wanted) if isinstance(whole, Slices) else _GroupSubset(whole, wanted)
    )
    if not (export := subset.take(whole._sink.counts.export())).has_rows():
        listed = described({x: " or ".join(map(str, keys)) for x, keys in subset.chosen.items()})
        raise ValueError(f"There are no rows in which {listed}.")
    tested = {
        name: [_NO_KEY if key is None else key for key in keys]
        for name, keys in subset.conditions().items()
    }
    provenance = provenance.restrict(tested, subset.has_groups)
    inherited = Provenance.of([_with_filter(x, subset.chosen) for x in provenance.origins()])
    blank = subset.blank
    if not isinstance(counts, WindowByTime):
        return like(blank, holding(blank._sink.kind, [export]), inherited)
    window, contents = type(counts)(blank, **counts._options()), counts._sink.contents()  # noqa: SLF001
    panes = [(index, subset.take(pane)) for index, pane in contents.panes]
    panes = [(index, pane) for index, pane in panes if pane.about_rows()]
    total = subset.take(contents.total)
    window._sink.add([contents._replace(total=total, panes=panes, n_late=0)])
    window._sink.begin_writing(inherited)
    return window


def _with_filter(origin: Origin, chosen: dict[str, list[Key]]) -> Origin:
    """Record the filter as `report --where` does, so that a gate compares like with like."""
    if not origin.options:
        return origin
    added = {name: list(values) for name, values in conditions_of(conditions(chosen))}
    recorded = (origin.option("where") or {}) | added
    return origin._replace(options=origin.options | {"where": recorded})


def _choose(
    wanted: Mapping[str, Sequence[str | None]], held: Mapping[str, Iterable[Key]]
) -> dict[str, list[Key]]:
    """Match the columns and values that were typed with those that the counts have."""
    columns, chosen = {plain_name(name): name for name in held}, dict[str, list[Key]]()
    for given, texts in wanted.items():
        if (column := given if given in held else columns.get(plain_name(given))) is None:
            known = f"They have groups by {', '.join(held)}." if held else "They have no groups."
            raise ValueError(
                f"--where can select only by a column that the states were counted --by, and not "
                f"by {show(given)}. {known}"
            )
        keys = list(held[column])
        for text in texts:
            meant = [x for x in keys if x == (text if isinstance(x, str) else as_number(text))]
            if not (meant := [x for x in meant if (x is None) == (text is None)]):
                listed = ", ".join(map(show, keys[:_LISTED])) + ", …" * (len(keys) > _LISTED)
                raise ValueError(
                    f"There are no rows in which {described({column: text})}. These rows have "
                    f"{listed}."
                )
            chosen[column] = [*dict.fromkeys(chosen.get(column, []) + meant)]
    return chosen


def _regroup(export: Export, new_keys: Mapping[Key, Key]) -> Export:
    """Keep only these groups, each under its new key. None puts its rows in no group."""
    keys = export.groups.tolist()
    kept = np.flatnonzero([key in new_keys for key in keys])
    return export.regrouped(kept, factorize("groups", [new_keys[keys[x]] for x in kept.tolist()]))


class _GroupSubset:
    """Some groups of one column. They stay groups, so that subsets add up to the whole."""

    has_groups = True

    def __init__(self, whole: BaseAccumulator, wanted: Mapping[str, Sequence[str | None]]) -> None:
        self.blank, keys = whole.empty(), list[Key](whole.groups)
        recorded = {tuple(x.option("group") or ()) for x in whole._sink.provenance().origins()}
        names = [x[0] for x in recorded if len(x) == 1] or [GROUP] * bool(keys)
        if whole._sink.counts.export().ungrouped().has_rows():
            keys.append(None)
        self.chosen = _choose(wanted, dict.fromkeys(sorted(names)[:1], keys))
        (self._keys,) = self.chosen.values()

    def conditions(self) -> dict[str, list[Key]]:
        return {"(group)": self._keys}

    def take(self, export: Export) -> Export:
        parts = [_regroup(export, {key: key for key in self._keys})]
        parts += [export.ungrouped()] * (None in self._keys)
        return holding(self.blank._sink.kind, parts).counts.export()


class _SliceSubset:
    """Some slices. What is known within them comes from the slices that have more columns."""

    def __init__(
        self, whole: Slices[BaseAccumulator], wanted: Mapping[str, Sequence[str | None]]
    ) -> None:
        slicing, columns = whole._sink.kind.slicing, whole.columns
        assert slicing is not None
        self.chosen = _choose(wanted, {name: whole[name] for name in columns})
        if len(self.chosen) > slicing.depth:
            raise ValueError(
                f"--where can test at most {slicing.depth} columns here, since the states have no "
                "counts for combinations of more. Use report --where on the rows."
            )
        is_complete = slicing.depth >= len(columns)
        self._depth = slicing.depth - (0 if is_complete else len(self.chosen))
        self._plain, self.has_groups = unsliced(whole), self._depth > 0
        self.blank = Slices(self._plain, self._depth, slicing.bins) if self._depth else self._plain

    def conditions(self) -> dict[str, list[Key]]:
        return {f"(slice {name})": keys for name, keys in self.chosen.items()}

    def take(self, export: Export) -> Export:
        by_slice, tested, kind = export.by_slice(), self.chosen, self._plain._sink.kind
        inside = {
            key: values
            for key in by_slice.groups.tolist()
            if (values := where(key)).keys() >= tested.keys()
            and all(values[name] in keys for name, keys in tested.items())
        }
        exact = dict[Key, Key].fromkeys(x for x in inside if len(inside[x]) == len(tested))
        total = _regroup(by_slice, exact)
        if not self._depth:
            return total
        parts = []
        # A slice of the tested columns and others also counts where some tested ones are ignored.
        for size in range(len(tested) + 1):
            for ignored in itertools.combinations(tested, size):
                new_keys: dict[Key, Key] = {
                    key: key_of({name: x for name, x in values.items() if name not in ignored})
                    for key, values in inside.items()
                    if 0 < len(values) - size <= self._depth
                }
                parts.append(_regroup(by_slice, new_keys))
        # Slices keep examples only under their own keys.
        both = holding(kind, [total._replace(examples=None), *parts]).counts.export()
        tables = {}
        for name, cells in both.tables.items():
            is_total = cells.coords[0] < layers.stride(name)
            tables[name] = cells.take(is_total)
            tables[layers.of(name) + layers.SLICES + layers.plain(name)] = cells.take(~is_total)
        return both._replace(tables={name: x for name, x in tables.items() if len(x.rows)})
