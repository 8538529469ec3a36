"""Incidents are told once each, also when they follow one another closely."""

import numpy as np
import pandas as pd
import pytest

from streammetrics import Accumulator, HistoryAlarm, TimeWindow

DAY, SHOPS, ROWS_A_DAY = 86400, 3, 90


def rough_year(seed):
    """After 60 calm days, the errors of each shop jump to another level every few days."""
    random = np.random.default_rng(seed)
    levels = random.choice([0.1, 0.1, 0.2, 0.4, 0.7], (365, SHOPS))
    stretch = np.cumsum(random.random((365, SHOPS)) < 0.15, axis=0)
    errors = np.where(np.arange(365)[:, None] < 60, 0.1, np.take_along_axis(levels, stretch, 0))
    errors = errors * random.lognormal(0, 0.3, errors.shape)
    day, shop = np.arange(365).repeat(ROWS_A_DAY), random.integers(0, SHOPS, 365 * ROWS_A_DAY)
    true = random.integers(0, 2, len(day))
    pred = true ^ (random.random(len(day)) < errors[day, shop])
    return {"y_true": true, "y_pred": pred, "time": (19_000.5 + day) * DAY, "group": shop}


def require_each_verdict_is_told_once(rows, n_past):
    past, rest = ({k: x[part] for k, x in rows.items()} for part in np.s_[:n_past, n_past:])
    alarm = HistoryAlarm(TimeWindow(Accumulator(), None, "1d").update(**past))
    told = alarm.update(**rest)
    verdicts = [*map(alarm._sink.incident, alarm._sink.timeline._found)]

    def changes(incidents):
        return sorted((x.time, x.state, x.metric, str(x.group)) for x in incidents)

    assert len(verdicts) > 6
    assert changes(told) == changes(verdicts)


@pytest.mark.slow
@pytest.mark.parametrize("has_groups", [False, True])
def test_with_no_late_rows_each_verdict_is_told_once_and_at_once(has_groups):
    rows = {name: x for name, x in rough_year(0).items() if has_groups or name != "group"}
    require_each_verdict_is_told_once(rows, 60 * ROWS_A_DAY)


def test_a_relapse_that_is_dated_to_before_the_recovery_is_told_once(published):
    table = pd.read_csv(published / "nannyml_california.csv", parse_dates=["timestamp"])
    rows = {"y_true": table.y_true, "y_pred": table.y_pred, "time": table.timestamp}
    require_each_verdict_is_told_once(rows, (table.partition == "reference").sum())
