"""The groups of a run, whose own counts are made only where figures of all groups cannot tell."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

import numpy as np

from streammetrics.arrays import Label
from streammetrics.core.counts import Counts
from streammetrics.core.export import Groups
from streammetrics.core.kind import Kind
from streammetrics.core.recorder import holding
from streammetrics.gating import small_groups
from streammetrics.metrics.figures import PartFigures
from streammetrics.stats.group_differences import GroupDifferences, GroupFigures
from streammetrics.stats.intervals import Interval

T = TypeVar("T")


class GroupedRun:
    """Counts with a slot for each group or slice."""

    def __init__(self, counts: Counts[Kind]) -> None:
        self.counts, figures = counts, PartFigures(counts)
        self.n_samples: list[int] = figures.n_samples().tolist()
        self.n_skipped: list[int] = figures.n_rows("skipped").tolist()
        self._figures: dict[str, GroupFigures | None] = {}

    def figures(self, metric: str) -> GroupFigures | None:
        if metric not in self._figures:
            self._figures[metric] = GroupFigures.of(self.counts, metric)
        return self._figures[metric]

    @functools.cached_property
    def _groups(self) -> Groups[Counts[Kind]]:
        counts = self.counts
        return Groups(counts.export(), counts.groups, lambda _, x: holding(counts.kind, [x]).counts)

    def part(self, key: Label | None, slot: int) -> "RunPart":
        """Return the group with this key and slot. None stands for the rows in no group."""

        def build() -> Counts[Kind]:
            if key is None:
                return holding(self.counts.kind, [self.counts.export().ungrouped()]).counts
            return self._groups[key]

        return RunPart(self.n_samples[slot], self.n_skipped[slot], build, self, slot)


class RunPart:
    """All rows of a run, or those of one group."""

    def __init__(
        self,
        n_samples: int,
        n_skipped: int,
        build: Callable[[], Counts[Kind]],
        run: GroupedRun | None = None,
        slot: int = 0,
    ) -> None:
        self.n_samples, self.n_skipped, self.n_seen = n_samples, n_skipped, n_samples + n_skipped
        self._build, self.run, self.slot = build, run, slot

    @classmethod
    def of(cls, counts: Counts[Kind]) -> "RunPart":
        return cls(counts.n_samples(), counts.n_skipped(), lambda: counts)

    @functools.cached_property
    def counts(self) -> Counts[Kind]:
        return self._build()

    def known_value(self, metric: str) -> float:
        """Return a figure that is no operating point, or NaN if it takes `counts` to tell."""
        figures = self.run and self.run.figures(metric)
        return float(figures.values[self.slot]) if figures else math.nan


class GroupChanges:
    """The intervals of one metric, in those groups of two runs that can be compared all at once."""

    def __init__(
        self,
        parts: Mapping[str, tuple[RunPart, RunPart]],
        metric: str,
        level: float,
        same_rows: bool,
    ) -> None:
        self._places: dict[str, int] = {}
        in_both = {where: sides for where, sides in parts.items() if sides[0].run and sides[1].run}
        runs = [part.run for part in next(iter(in_both.values()), ())]
        sides = [run.figures(metric) for run in runs if run and run.counts.is_clustered]
        if len(sides) < 2 or sides[0] is None or sides[1] is None:
            return
        slots = np.array([(old.slot, new.slot) for old, new in in_both.values()]).T
        self._subject = sides[1].subject
        self._differences = GroupDifferences((sides[0], sides[1]), slots, level)
        self._bounds = np.array(self._differences.intervals(same_rows)).T.tolist()
        self._places = {
            where: place
            for place, where in enumerate(in_both)
            if not any(map(math.isnan, self._bounds[place]))
        }

    def __contains__(self, where: str) -> bool:
        return where in self._places

    def interval(self, where: str) -> Interval[float]:
        return Interval(*self._bounds[self._places[where]])

    def is_drop_confirmed(self, where: str) -> bool:
        place = np.array([self._places[where]])
        n_cases = float(np.min(self._differences.n_cases(place)))
        cautious = functools.partial(self._differences.cautious, place)
        return small_groups.is_confirmed_by_cases(self._subject, n_cases, cautious)


class LazyMapping(Mapping[str, T]):
    """Makes the value of a key each time that it is asked for."""

    def __init__(self, keys: Mapping[str, object], build: Callable[[str], T]) -> None:
        self._keys, self._build = keys, build

    def __getitem__(self, key: str) -> T:
        return self._build(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)
