"""The reasons of the incidents that were told, which a checkpoint keeps for the live page."""

from collections.abc import Iterable, Sequence

from streammetrics.monitor.history.incidents import RESOLVED, IncidentRecord
from streammetrics.report.backtest import Reasons
from streammetrics.state import State

_ENDED_KEPT = 3


def _identity(record: IncidentRecord) -> tuple[object, ...]:
    return *record.signal, record.since


class KeptReasons:
    """Those of all open incidents, and of the last few that ended, in the order of their news."""

    def __init__(self, saved: Iterable[Sequence[State]] = ()) -> None:
        pairs = ((IncidentRecord(**record), Reasons.restore(x)) for record, x in saved)
        self._kept = {_identity(record): (record, reasons) for record, reasons in pairs}

    def note(self, record: IncidentRecord, reasons: Reasons | None) -> None:
        """Note a change of an incident. One without reasons leaves it those that it had."""
        reasons = reasons or self.of(record)
        self._kept.pop(_identity(record), None)
        if reasons is not None:
            self._kept[_identity(record)] = record, reasons
        for old, _ in self.ended()[_ENDED_KEPT:]:
            del self._kept[_identity(old)]

    def of(self, record: IncidentRecord) -> Reasons | None:
        found = self._kept.get(_identity(record))
        return found[1] if found else None

    def ended(self) -> list[tuple[IncidentRecord, Reasons]]:
        """Return the resolved incidents, the latest first."""
        return [x for x in reversed(self._kept.values()) if x[0].state == RESOLVED]

    def state(self) -> list[list[State]]:
        return [[record._asdict(), reasons.stored()] for record, reasons in self._kept.values()]
