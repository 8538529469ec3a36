"""Why an incident's metric fell: its steps, compared with those from which its expectation came.

The alarm expects a level for each time of day, and perhaps for each weekday. So each step of the
incident is matched with normal steps of the same season, and no cycle in the mix is blamed.
"""

import itertools
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from streammetrics.arrays import Label
from streammetrics.core import layers
from streammetrics.core.counts import Counts
from streammetrics.core.export import Export
from streammetrics.core.kind import Feature, Kind
from streammetrics.core.recorder import Recorder
from streammetrics.core.slicing import described, key_of, where
from streammetrics.errors import warn
from streammetrics.inputs.labels import factorize
from streammetrics.monitor.history.alarm import training_steps
from streammetrics.monitor.history.baseline import Seasons
from streammetrics.monitor.history.groups import can_share_rows, conditions_of
from streammetrics.monitor.history.incidents import RESOLVED, IncidentRecord
from streammetrics.monitor.history.readings import PaneSource, panes_at_once, read_panes
from streammetrics.monitor.history.timeline import Timeline
from streammetrics.report.backtest import Reasons
from streammetrics.stats.attribution.attribute import NoExplanation, attribute, describe_fault
from streammetrics.stats.comparison import ModelPair

_MOST_STEPS = 120  # of a reference, which bounds the files that are read
_OUTLIER_Z = 3.5  # A step that is this far above its expected loss is no reference.
_NO_PAST = "These rows have no normal steps of their own, so they are compared with all rows."


def explain_incident(
    record: IncidentRecord, timeline: Timeline, source: PaneSource
) -> Reasons | None:
    """Explain an opening or a worsening. It never raises, since the incident must still be told."""
    if record.state == RESOLVED or timeline.judge.kind.offers & {Feature.AUDIT, Feature.ESTIMATES}:
        return None
    try:
        with np.errstate(all="ignore"):
            return _MatchedSteps(record, timeline, source).explain()
    except NoExplanation:
        return None
    except Exception as error:  # such as a step's file that is damaged
        warn(f"An incident has no explanation. {describe_fault(error)}")
        return None


class _MatchedSteps:
    """The steps behind an incident's figures, and the normal steps that match them."""

    def __init__(self, record: IncidentRecord, timeline: Timeline, source: PaneSource) -> None:
        self._record, self._timeline, self._source = record, timeline, source
        self._judge, self._steps = timeline.judge, source.steps()
        self._own = [x for x in self._steps if record.pane - record.n_panes < x <= record.pane]
        self._conditions = conditions_of(record.group, bool(self._judge.kind.slicing))

    def explain(self) -> Reasons | None:
        group, scope = self._record.group, described(self._conditions)
        if scope and not self._judge.kind.slicing:
            scope = f"the {scope}"  # as in "the group is web"
        new = self._add_up(map(self._source.counts, self._own), group)
        # A group that was never normal, such as a new version, is held to the level of all rows.
        for key in dict.fromkeys([group, None]):
            for steps in self._normal_periods():
                if (old := self._add_up(self._reference(steps, key), key)).n_samples():
                    why = attribute(ModelPair(old, new, same_rows=False), self._record.metric)
                    return Reasons.of(why._replace(scope=scope), *[_NO_PAST] * (key != group))
        return None

    def _normal_periods(self) -> Iterator[Sequence[int]]:
        """Yield the steps that the alarm learned from, and then the latest before the incident.

        The latter serve for a group that came later, or if the former have been deleted.
        """
        calendar, is_sliced = self._judge.calendar, bool(self._judge.kind.slicing)
        learned = training_steps(calendar, self._steps, self._timeline.first)
        for drop in self._timeline.states[-1].accepted:  # whose level is now the expected one
            if can_share_rows(conditions_of(drop.group, is_sliced), self._conditions):
                learned = [x for x in learned if x >= drop.level_since]
        yield learned
        yield training_steps(calendar, self._steps, self._record.since)

    def _seasons(self, steps: Sequence[int]) -> list[tuple[int, int]]:
        seasons = Seasons.of(self._judge.calendar, np.array(steps))
        weekdays = seasons.weekdays * (self._judge.baseline.weekday_factors is not None)
        return list(zip(seasons.slots.tolist(), weekdays.tolist(), strict=True))

    def _matches(self, steps: Sequence[int]) -> list[int]:
        """Choose equally many of `steps` for each step of the incident, from its own season."""
        pools: dict[tuple[int, int], list[int]] = {}
        for index, season in zip(steps, self._seasons(steps), strict=True):
            pools.setdefault(season, []).append(index)
        needed = Counter(x for x in self._seasons(self._own) if x in pools)
        if not needed:
            return _evenly(steps, _MOST_STEPS)
        available = statistics.median_low(len(pools[x]) // n for x, n in needed.items())
        each = max(min(available, _MOST_STEPS // needed.total()), 1)
        return sorted(index for x, n in needed.items() for index in _evenly(pools[x], each * n))

    def _reference(self, steps: Sequence[int], key: Label | None) -> Iterator[Counts[Kind]]:
        """Yield the counts of the matching steps, without outliers, as the alarm left those out."""
        judge, state = self._judge, self._timeline.states[-1]
        matches, size = self._matches(steps) if steps else [], panes_at_once(judge.signals)
        for start in range(0, len(matches), size):
            found = ((x, self._source.counts(x)) for x in matches[start : start + size])
            if some := [(index, counts) for index, counts in found if counts.n_samples()]:
                indices, parts = zip(*some, strict=True)
                panes = judge.panes(indices, [*read_panes(judge.signals, parts)])
                z_scores = judge.z_scores(state, panes, self._record._replace(group=key))
                yield from itertools.compress(parts, z_scores < _OUTLIER_Z)

    def _add_up(self, steps: Iterable[Counts[Kind]], key: Label | None) -> Counts[Kind]:
        total = Recorder(self._judge.kind)
        for counts in steps:
            if Feature.AUDIT in counts.kind.offers:
                raise NoExplanation("This step's truths are a biased sample, so it is an audit.")
            export = counts.export()
            total.add([export if key is None else _within(export, key, bool(total.kind.slicing))])
        return total.counts


def _evenly(steps: Sequence[int], n: int) -> list[int]:
    """Return at most `n` of the steps, spread over all of them."""
    n = min(n, len(steps))
    return [steps[place * len(steps) // n] for place in range(n)]


def _within(export: Export, key: Label, is_sliced: bool) -> Export:
    """Return the rows of one group or slice. The slices inside it stay, to show a change of mix."""
    keys, own = export.groups.tolist(), where(str(key)) if is_sliced else {}
    new_keys: dict[int, Label | None] = {code: None for code, x in enumerate(keys) if x == key}
    for code, values in enumerate(map(where, keys) if is_sliced else ()):
        if own.items() < values.items():
            new_keys[code] = key_of({name: x for name, x in values.items() if name not in own})
    inside = (export.by_slice() if is_sliced else export).regrouped(
        np.array([*new_keys], int), factorize("groups", [*new_keys.values()])
    )
    tables = {}
    for name, cells in inside.tables.items():
        is_total = cells.coords[0] < layers.stride(name)
        tables[name] = cells.take(is_total)
        tables[layers.of(name) + layers.SLICES + layers.plain(name)] = cells.take(~is_total)
    return inside._replace(tables={name: x for name, x in tables.items() if len(x.rows)})
