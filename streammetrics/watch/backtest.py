"""A backtest: the alarm of `watch`, replayed over a table or over saved states."""

from collections.abc import Sequence

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.combining.discovery import find_states
from streammetrics.io.job_plan import JobPlan
from streammetrics.io.options import TableOptions, TimelineOptions
from streammetrics.io.planning import add_timeline, plan_one_model
from streammetrics.io.run import Target
from streammetrics.monitor.history.alarm import HistoryAlarm, validate_options
from streammetrics.monitor.history.replay import replay
from streammetrics.monitor.time_windows import TimeWindow
from streammetrics.remote import redacted
from streammetrics.report.backtest import Backtest
from streammetrics.watch.options import BACKTEST_STEP, BacktestOptions


def are_states(names: list[str]) -> bool:
    """Whether each name is a state, or a folder or a glob of states."""
    try:
        return all(redacted(x).endswith(".state") for name in names for x in find_states(name))
    except ValueError:
        return False


def plan_backtest(
    options: TableOptions, timeline: TimelineOptions, alarm: BacktestOptions
) -> JobPlan:
    """Plan to count a table by time. Bad options of the alarm are refused before the count."""
    if options.columns.id is not None and not options.sources.truth:
        raise ValueError("--id needs --truth here: the table that it joins.")
    step = BACKTEST_STEP if timeline.every is None else timeline.every
    plan = add_timeline(plan_one_model(options, None), timeline, step)
    _parse_alarm(alarm, require_times(plan.targets[0]))
    return plan


def require_times(counts: Target) -> TimeWindow[BaseAccumulator]:
    if not isinstance(counts, TimeWindow):
        raise ValueError("These states have no times. Save them with --time and --every.")
    return counts


def replay_alarm(window: TimeWindow[BaseAccumulator], alarm: BacktestOptions) -> Backtest:
    """Learn from the window's earlier steps, and judge its later steps."""
    until, settings = _parse_alarm(alarm, window)
    return replay(window, until, lambda history: HistoryAlarm(history, *settings))


def _parse_alarm(
    alarm: BacktestOptions, window: TimeWindow[BaseAccumulator]
) -> tuple[float, tuple[Sequence[str], float, float]]:
    """Return the end of the reference period, and the other arguments of `HistoryAlarm`."""
    calendar, classes = window._sink.calendar, window._sink.model.counts.classes()
    options = alarm.metric, alarm.min_drop, alarm.false_alarm_every
    return (
        calendar.instant(alarm.reference_until, "--reference-until"),
        validate_options(*options, calendar.step, classes),
    )
