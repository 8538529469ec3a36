"""What would give a wrong figure for an audit refuses it."""

import numpy as np
import pytest

from streammetrics import AuditAccumulator, DelayedTruth, HistoryAlarm, TimeWindow


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: TimeWindow(x, "1h")])
def test_the_join_in_memory_refuses_an_audit(wrap):
    with pytest.raises(ValueError, match="never get a truth"):
        DelayedTruth(wrap(AuditAccumulator()))


def test_an_alarm_refuses_an_audit():
    rows = np.arange(3000)
    history = TimeWindow(AuditAccumulator(), None, "1d").update(
        rows % 2, rows % 2, time=rows * 1000
    )
    with pytest.raises(ValueError, match="cannot follow an audit"):
        HistoryAlarm(history)
