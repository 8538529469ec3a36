"""The census that an archive of a history carries, since the history's own may be deleted."""

from typing import NamedTuple

import numpy as np

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.arrays import Label
from streammetrics.monitor.time_windows import TimeWindow
from streammetrics.state import Archive, State, explain_damage

_FIELD = "census"


class HistoryCensus(NamedTuple):
    """The steps of each side folder of a history, and the classes whose truths come late."""

    sides: dict[str, TimeWindow[BaseAccumulator]]
    slow: list[Label]

    def as_attachment(self) -> State:
        """Each side stays a state of its own, whose origins let it be counted once."""
        sides = {name: np.frombuffer(x.to_bytes(), np.uint8) for name, x in self.sides.items()}
        return {_FIELD: {"sides": sides, "slow": self.slow}}


class SavedCensus(NamedTuple):
    """The same as it was found in a state."""

    sides: dict[str, Archive]
    slow: list[Label]

    @classmethod
    def of(cls, archive: Archive) -> "SavedCensus | None":
        with explain_damage(archive.name):
            if (saved := archive.attached(_FIELD)) is None:
                return None
            name = f"the census in {archive.name}"
            sides = {side: Archive.parse(x.tobytes(), name) for side, x in saved["sides"].items()}
            return cls(sides, list(saved["slow"]))
