"""The one group or class that accounts for most of a part of the change."""

from collections.abc import Callable

import numpy as np

from streammetrics.arrays import Array, Label, ranges
from streammetrics.metrics.rates import divide
from streammetrics.stats import variance
from streammetrics.stats.attribution.causes import CaseCounts
from streammetrics.stats.attribution.result import Driver
from streammetrics.stats.attribution.split import CLASS_MIX, GROUP_MIX, MODEL, Split
from streammetrics.stats.attribution.tables import Columns

_TRIED = 12  # groups or classes: those that changed most clearly
_GROWTH_FIRST = 1.25  # one that shrank is named only if it did so much more than any that grew
_NEARLY_AS_MUCH = 0.85
_MOST = 0.6  # the share of the model's part that one group or class must account for


def of_groups(split: Split, find: Callable[["Drivers"], Driver | None]) -> Driver | None:
    """Find a group. Of groups by several columns, prefer one column's value if it does as much."""
    columns = split.tables.grouping.columns
    ways = [(x,) for x in columns if len(columns) > 1] + [columns] * bool(columns)
    found = list(filter(None, (find(Drivers(split, way)) for way in ways)))
    most = max((abs(x.effect) for x in found), default=0)
    found = [x for x in found if abs(x.effect) >= _NEARLY_AS_MUCH * most]
    return max(found, key=lambda x: (-len(x.where), abs(x.effect)), default=None)


class Drivers:
    """Tries the change of each group by these columns, or with none of each class, by itself."""

    def __init__(self, split: Split, columns: Columns = ()) -> None:
        self._split, self._columns, self._of_groups = split, columns, bool(columns)
        self._tables = tables = split.tables
        self._sizes = split.corners.sizes[0] * split.volume
        self._keys, self._size = tables.true, tables.n_classes  # the first is by stratum
        if columns:
            wheres = map(tables.where, range(len(tables.groups)))
            places: dict[tuple[Label | None, ...], int] = {}
            keys = [places.setdefault(tuple(map(x.get, columns)), len(places)) for x in wheres]
            self._keys, self._size = np.array(keys)[tables.group], len(places)
            self._values = [*places]

    def _sum(self, of_strata: Array) -> Array:
        return np.array([np.bincount(self._keys, x, self._size) for x in of_strata])

    def _own_rows(self, key: int) -> Array:
        """Return the old and the new model's matrix of one group or class, on the average mix."""
        tables = self._tables
        if not self._of_groups:
            return np.asarray(self._split.models * (tables.pair_true == key))
        (own,) = (self._keys == key).nonzero()
        strata = tables.stratum[cells := ranges(tables.starts[own], tables.starts[own + 1])]
        totals = tables.stratum_amounts[:, strata]
        rates = divide(tables.amounts[:, cells], totals, 0)
        rates = np.where(totals > 0, rates, rates[::-1]) * self._sizes[strata]
        return np.array([np.bincount(tables.pair[cells], x, len(tables.pair_true)) for x in rates])

    def _effects(self, keys: Array, matrices: Callable[[int], Array]) -> Array:
        """Return the metric of each key's second matrix, less that of its first."""
        tried = np.array([matrices(key) for key in keys])
        tried[tried < 1e-12 * self._split.volume] = 0  # or rounding keeps a class
        old, new = (self._split.measure.of_each(tried[:, side], side) for side in (0, 1))
        return np.asarray(np.nan_to_num(new - old))

    def _driver(self, key: int, figures: Array, effect: float) -> Driver:
        where = dict(zip(self._columns, self._values[key], strict=True)) if self._columns else {}
        label = None if self._of_groups else self._split.measure.labels[key]
        return Driver(where, label, float(figures[0]), float(figures[1]), float(effect))

    def of_mix(self) -> Driver | None:
        """Return the one whose share of the rows moved the metric most."""
        split, tables = self._split, self._tables
        part = split.parts[GROUP_MIX if self._of_groups else CLASS_MIX]
        seen = shares = self._sum(tables.stratum_amounts) / split.corners.volumes[0, :, None]
        if not self._of_groups:  # without what the mix of groups did to them
            matrices = split.corners.matrices[0].mean(axis=(0, 2))
            shares = np.array([np.bincount(tables.pair_true, x, self._size) for x in matrices])
        gaps = shares[1] - shares[0]
        clarity = divide(np.abs(gaps), np.sqrt(shares.sum(axis=0)), 0)
        clarity *= gaps * (seen[1] - seen[0]) > 0
        keys = np.argsort(-clarity, kind="stable")[: min(_TRIED, np.count_nonzero(clarity))]
        if not (part and len(keys)):
            return None
        whole = split.models.mean(axis=0)

        def matrices_at(key: int) -> Array:
            own, share = self._own_rows(key).mean(axis=0), shares[:, key, None]
            own, rest = (divide(x * split.volume, x.sum(), 0) for x in (own, whole - own))
            return np.asarray(share * own + (1 - share) * rest)

        effects = self._effects(keys, matrices_at)
        best = np.argmax(ranks := np.sign(part) * effects * _GROWTH_FIRST ** (gaps[keys] > 0))
        is_named = ranks[best] > 0
        return self._driver(keys[best], seen[:, keys[best]], effects[best]) if is_named else None

    def of_model(self, risk: float) -> Driver | None:
        """Return the one in which the model errs clearly more, if that is most of its part.

        `risk` is the chance of naming one where nothing changed, if rows are independent.
        """
        split, tables = self._split, self._tables
        is_right = tables.pred == tables.true[tables.stratum]
        right, (strata,) = tables.by_stratum(tables.amounts * is_right), tables.is_matched.nonzero()
        wrong = (1 - right[:, strata] / tables.stratum_amounts[:, strata]).clip(0)
        evidence = CaseCounts.of_rates(wrong, tables.stratum_rows[:, strata])
        scores = evidence.summed(self._keys[strata], self._size).scores()
        least = variance.normal_quantile(1 - risk / self._size) if risk < 1 else 0
        keys = np.argsort(-scores, kind="stable")[: min(_TRIED, int((scores > least).sum()))]
        if self._size < 2 or not (split.parts[MODEL] and len(keys)):
            return None
        new = split.models[1]

        def matrices_at(key: int) -> Array:
            own = self._own_rows(key)
            return np.array([new - own[1] + own[0], new])

        effects = self._effects(keys, matrices_at)
        best = np.argmax(shares := effects / split.parts[MODEL])
        # The largest group has most of any change, even one that is the same everywhere.
        of_rows = self._sum(self._sizes[None])[0, keys[best]] / split.volume
        if shares[best] < max(_MOST, (1 + of_rows) / 2):
            return None
        hits, rows = (self._sum(x)[:, keys[best]] for x in (right, tables.stratum_amounts))
        if hits[1] * rows[0] >= hits[0] * rows[1]:  # the mix hides it, so these would mislead
            return None
        return self._driver(keys[best], hits / rows, effects[best])
