import datetime
import json
import zoneinfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streammetrics import Accumulator, DelayedTruth, TimeWindow, from_bytes

# Clocks that change by an hour, by half of one, at midnight, and by a whole day.
ZONES = [
    "America/New_York",
    "Australia/Lord_Howe",
    "America/Havana",
    "Pacific/Apia",
    "Asia/Kathmandu",
]
FIRST_DAY = {
    "1d": lambda day: day,
    "1w": lambda day: day - datetime.timedelta(day.weekday()),
    "1mo": lambda day: day.replace(day=1),
    "3mo": lambda day: day.replace(month=(day.month - 1) // 3 * 3 + 1, day=1),
}
TIMES = 1_310_000_000 // 900 * 900 + 900 * np.arange(32_000)  # from July 2011 to June 2012


def counted(step, tz, time, span=None):
    window = TimeWindow(Accumulator(), span, step, tz=tz)
    return window.update(np.ones(len(time), int), time % 7 > 0, time=time)


@pytest.mark.parametrize("step", FIRST_DAY)
@pytest.mark.parametrize("tz", ZONES)
def test_steps_follow_the_local_calendar(tz, step):
    local = pd.to_datetime(TIMES, unit="s", utc=True).tz_convert(tz)
    expected = pd.Series(TIMES).groupby(list(map(FIRST_DAY[step], local.date))).agg(["min", "size"])
    found = counted(step, tz, TIMES).timeline()
    assert found["n_samples"][found["n_samples"] > 0].tolist() == expected["size"].tolist()
    starts = found["start"][found["n_samples"] > 0].astype("M8[s]").astype(int)
    assert starts[1:].tolist() == expected["min"].tolist()[1:]


@pytest.mark.parametrize("step", ["1h", "6h", "1d", "1mo"])
def test_workers_events_and_states_agree(step):
    time, tz = np.random.default_rng(0).choice(TIMES, 200), "America/Havana"
    whole, single = counted(step, tz, time), counted(step, zoneinfo.ZoneInfo(tz), time[:0])
    for at in time.tolist():
        single.update_one(1, at % 7 > 0, time=at)
    assert counted(step, tz, time[:70]) + counted(step, tz, time[70:]) == whole == single
    assert from_bytes(whole.to_bytes()) == whole


def test_a_span_holds_whole_local_days():
    time = np.arange(
        *(pd.Timestamp(x, tz="Europe/Paris").timestamp() for x in ("2024-10-25", "2024-10-28")),
        3600,
    )
    window = counted("1d", "Europe/Paris", time.astype(int), span="2d")
    assert window.timeline()["n_samples"].tolist() == [24, 25]


def test_unlike_zones_do_not_merge():
    with pytest.raises(ValueError, match="other options"):
        counted("1d", "Asia/Tokyo", TIMES[:9]) + counted("1d", None, TIMES[:9])


@pytest.mark.parametrize("tz", ["Paris", "+02:00", "../etc/passwd", 2, ""])
def test_an_unknown_zone_is_refused(tz):
    with pytest.raises(ValueError, match="no time zone"):
        TimeWindow(Accumulator(), None, "1d", tz=tz)


DAYS = [datetime.date(2024, 3, day) for day in (9, 10, 11)]  # around the start of summer time


@pytest.mark.parametrize("tz", ["America/New_York", "Asia/Tokyo"])
@pytest.mark.parametrize(
    "dates",
    [
        DAYS,
        [*map(str, DAYS)],
        np.array(DAYS, "M8[D]"),
        pa.array(DAYS),
        pd.to_datetime(pd.Series(DAYS)).dt.date,
    ],
    ids=["dates", "text", "NumPy", "Arrow", "pandas"],
)
@pytest.mark.filterwarnings("error")
def test_a_date_is_a_local_day(dates, tz):
    noons = [
        datetime.datetime(*day.timetuple()[:3], 12, tzinfo=zoneinfo.ZoneInfo(tz)) for day in DAYS
    ]
    blank, ones = TimeWindow(Accumulator(), None, "1d", tz=tz), [1, 1, 1]
    expected = blank.empty().update(ones, ones, time=noons).timeline()["start"].tolist()
    singly, join = blank.empty(), DelayedTruth(blank.empty(), "1w")
    for date in dates.to_pylist() if isinstance(dates, pa.Array) else dates:
        singly.update_one(1, 1, time=date)
    join.add_predictions([1, 2, 3], ones, time=dates).add_truth([1, 2, 3], ones)
    for window in (blank.empty().update(ones, ones, time=dates), singly, join.target):
        assert window.timeline()["start"].tolist() == expected
        assert window.snapshot(now=DAYS[1]).n_samples == 2


def test_instants_that_are_all_at_midnight_utc_get_a_warning_west_of_greenwich():
    with pytest.warns(UserWarning, match="the day before"):
        counted("1d", "America/New_York", 86400 * np.arange(19_000, 19_003))


def test_the_command_reports_local_days(run, tmp_path):
    rows = [
        "at,y_true,y_pred",
        "2024-05-01T14:59Z,a,a",
        "2024-05-01T15:00Z,a,b",
        "2024-05-02T03:00Z,b,b",
    ]
    (tmp_path / "log.csv").write_text("\n".join(rows))
    line = "report log.csv --time at --every 1d --tz Asia/Tokyo"
    timeline = json.loads(run(f"{line} --format json").out)["timeline"]
    assert [row["n_samples"] for row in timeline] == [1, 2]
    assert timeline[1]["start"] == "2024-05-02"
    assert "2024-05-02" in run(line).out
