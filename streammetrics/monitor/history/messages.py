"""What to tell of the incidents that were found, given what has been told already.

Late rows and new settings make the alarm judge panes again, and it may then find an incident a pane
earlier, under a related name, or not at all. The user must hear only of what is new.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from streammetrics.monitor.history.baseline import WINDOW
from streammetrics.monitor.history.groups import can_share_rows, conditions_of
from streammetrics.monitor.history.incidents import OPENED, RESOLVED, WORSENED, IncidentRecord
from streammetrics.state import State, tally_in

RECORDS_KEPT = 1000
_TOLERANCE = 3  # panes by which late rows may move a transition without that being news


class Episode(NamedTuple):
    """The transitions of one incident."""

    records: list[IncidentRecord]

    @property
    def start(self) -> int:
        return self.records[0].pane

    @property
    def end(self) -> float:
        return self.records[-1].pane if self.records[-1].state == RESOLVED else math.inf

    def overlaps(self, other: "Episode") -> bool:
        return self.start < other.end and self.end > other.records[0].since


def episodes_of(records: Iterable[IncidentRecord]) -> list[Episode]:
    episodes: list[Episode] = []
    unresolved: dict[object, Episode] = {}
    for record in records:
        if record.signal not in unresolved:
            episodes.append(unresolved.setdefault(record.signal, Episode([])))
        unresolved[record.signal].records.append(record)
        if record.state == RESOLVED:
            del unresolved[record.signal]
    return episodes


class OpenIncident(NamedTuple):
    """An incident of which the user has heard, and not yet of its end."""

    latest: IncidentRecord  # with its latest figures
    start: int  # the pane that opened it
    last_told: int  # the pane of its last message
    n_worsened: int
    # If late rows revealed it, the newest panes may look well only because they lack such rows.
    wait: int  # how old its recovery must be before that is told
    held_end: int | None  # the pane of a recovery that waits


class Verdicts(NamedTuple):
    """What the alarm has found in the panes up to `now`."""

    now: int
    is_revised: bool  # whether pane `now` had been judged before
    records: Sequence[IncidentRecord]
    open: Sequence[IncidentRecord]  # with their latest figures
    # Returns a record with its figures up to a pane, or None if its signal is not followed.
    measure: Callable[[IncidentRecord, int], IncidentRecord | None]


def _wait_for(age: float) -> int:
    """Return how old a recovery must be, if late rows have overturned a verdict of this age."""
    return int(age + min(age, WINDOW))


class Messages:
    """All that was told. Its attributes are replaced and never changed, so a copy is cheap."""

    def __init__(self, is_sliced: bool, saved: State | None = None) -> None:
        self._is_sliced = is_sliced
        self.records = [IncidentRecord(*x) for x in saved["incidents"]] if saved else []
        self.open = [
            OpenIncident(IncidentRecord(*record), *rest)
            for record, *rest in (saved["open"] if saved else ())
        ]
        self.n_opened = tally_in(saved, "n_opened") if saved else 0

    def state(self) -> State:
        return {
            "incidents": [*map(list, self.records)],
            "open": [[list(record), *rest] for record, *rest in self.open],
            "n_opened": self.n_opened,
        }

    def update(self, found: Verdicts, first: int, is_afresh: bool = False) -> list[IncidentRecord]:
        """Return the news, now that the panes from `first` on have been judged.

        After a change of settings, `is_afresh`, incidents that are over already are no news.
        """
        if not self.open and not (found.records and found.records[-1].pane >= first):
            return []
        episodes = episodes_of(found.records)
        signals = {x.records[0].signal for x in episodes if x.end == math.inf}
        episodes += [Episode([x]) for x in found.open if x.signal not in signals]  # opened long ago
        news, still_open = list[IncidentRecord](), list[OpenIncident]()
        for incident, matches in zip(self.open, self._match(episodes), strict=False):
            kept, told = self._follow(incident, matches, found, is_afresh)
            still_open += [kept] if kept else []
            news += told
        self._note(news, still_open)
        first = min([first, *(x.pane for x in news)])
        for episode in self._untold(episodes, first):
            kept, told = self._announce(episode, found, is_afresh)
            self._note(told, [*self.open, kept] if kept else self.open)
            if kept or not is_afresh:
                news += told[: 1 if is_afresh else None]
                self.n_opened += 1
        return news

    def resolve_all(self, now: int) -> list[IncidentRecord]:
        """End the open incidents with their last figures."""
        news = [x.latest._replace(state=RESOLVED, pane=max(now, x.last_told)) for x in self.open]
        self._note(news, [])
        return news

    def _note(self, records: list[IncidentRecord], still_open: list[OpenIncident]) -> None:
        self.open = still_open
        if records:
            self.records = [*self.records, *records][-RECORDS_KEPT:]

    def _told(self) -> list[Episode]:
        """Return the incidents that were told, the open ones first."""
        unresolved = [Episode([x.latest._replace(pane=x.start)]) for x in self.open]
        return unresolved + [Episode([x]) for x in self.records if x.state == RESOLVED]

    def _match(self, episodes: list[Episode]) -> list[list[Episode]]:
        """Return for each incident that was told the episodes that it stands for.

        Those are of its own signal and time or, if there is none, one other that shares its rows.
        """
        by_signal: dict[object, list[Episode]] = {}
        for episode in episodes:
            by_signal.setdefault(episode.records[0].signal, []).append(episode)
        told = self._told()
        matches = [
            [x for x in by_signal.get(own.records[0].signal, ()) if x.overlaps(own)] for own in told
        ]
        pairs = list(zip(told, matches, strict=True))
        taken = {id(x) for own, found in pairs for x in found if x.end <= own.end + _TOLERANCE}
        for own, found in pairs:
            others = () if found else (x for x in episodes if id(x) not in taken)
            if related := next((x for x in others if self._is_related(x, own)), None):
                found.append(related)
                taken.add(id(related))
        return matches

    def _is_related(self, episode: Episode, told: Episode) -> bool:
        if not episode.overlaps(told) or episode.records[0].since > told.start:
            return False
        groups = (conditions_of(x.records[0].group, self._is_sliced) for x in (episode, told))
        return can_share_rows(*groups)

    def _untold(self, episodes: list[Episode], first: int) -> list[Episode]:
        """Return the episodes that reach pane `first`, and are new or outlast their told end."""
        if not (recent := [x for x in episodes if x.end >= first]):
            return []
        told_ends: dict[int, float] = {}
        for told, matches in zip(self._told(), self._match(episodes), strict=True):
            for episode in matches:
                told_ends[id(episode)] = max(told.end, told_ends.get(id(episode), told.end))
        untold = []
        for episode in recent:
            if (end := told_ends.get(id(episode))) is None:
                untold.append(episode)
            elif episode.end > end + _TOLERANCE:
                later = [x for x in episode.records if x.pane > end]
                untold.append(Episode([episode.records[0]._replace(pane=int(end)), *later]))
        return untold

    def _announce(
        self, episode: Episode, found: Verdicts, is_afresh: bool
    ) -> tuple[OpenIncident | None, list[IncidentRecord]]:
        opening = episode.records[0]._replace(state=OPENED)
        age = found.now - max(opening.pane, min(episode.end, found.now) - WINDOW)
        wait = 0 if is_afresh else _wait_for(age + found.is_revised)
        incident = OpenIncident(opening, opening.pane, opening.pane, 0, wait, None)
        kept, told = self._follow(incident, [episode], found, is_afresh)
        return kept, [opening, *told]

    def _follow(
        self, incident: OpenIncident, matches: list[Episode], found: Verdicts, is_afresh: bool
    ) -> tuple[OpenIncident | None, list[IncidentRecord]]:
        """Return an open incident as it now stands, or None if it is over, and its messages."""
        latest, now = incident.latest, found.now
        if not matches:  # the evidence for it is gone
            if not is_afresh and now - incident.start < max(incident.wait, _TOLERANCE):
                return incident, []
            return None, [(found.measure(latest, now) or latest)._replace(state=RESOLVED, pane=now)]
        # A relapse may be dated to before the end of the last incident, which then matches too.
        episode, told = next((x for x in matches if x.end > incident.start), matches[-1]), []

        def as_told(record: IncidentRecord) -> IncidentRecord:
            if record.signal != latest.signal:
                renamed = record._replace(group=latest.group, metric=latest.metric)
                record = found.measure(renamed, record.pane) or record
            return record._replace(since=latest.since)

        worsenings = [x for x in episode.records[1:] if x.state == WORSENED]
        for record in worsenings[incident.n_worsened :]:
            if record.pane > incident.last_told and not is_afresh:
                told.append(as_told(record))
                incident = incident._replace(latest=told[-1], last_told=record.pane)
        wait = incident.wait
        if incident.held_end is not None and episode.end > incident.held_end and not is_afresh:
            wait = max(wait, _wait_for(now - incident.held_end + 1))
        if now - episode.end >= wait:
            ending = as_told(episode.records[-1])
            return None, [*told, ending._replace(pane=max(ending.pane, incident.last_told))]
        current = next((x for x in found.open if x.signal == episode.records[0].signal), None)
        if wait or current is None:  # the figures are of panes that have had their late rows
            complete = max(min(now - wait // 2, episode.end - WINDOW // 4), incident.last_told)
            current = found.measure(incident.latest, int(complete)) or incident.latest
        held_end = None if episode.end == math.inf else int(episode.end)
        n_worsened = max(len(worsenings), incident.n_worsened)
        return OpenIncident(as_told(current), *incident[1:3], n_worsened, wait, held_end), told
