"""The texts that the docstrings of windows, joins and alarms share."""

from streammetrics import docstrings

documented = docstrings.documented.extended(
    empty_accumulator="""
accumulator : accumulator
    An empty accumulator of any kind, which says how to count. It is left as it is.
""",
    max_ahead="""
max_ahead : duration or None
    A time that is further than this ahead of the clock is refused, because one wrong time would
    make all real rows look old. None allows any time.
""",
    now="""
now : datetime, str or float, optional
    The time at which the window ends. The default is the time of the latest event, or the present
    if events take their time from the clock.
""",
    columns="""
*columns : array-like
    What the accumulator's own `update` takes: `y_true` and `y_pred` for an `Accumulator`, `y_true`
    and `y_score` for a `ScoreAccumulator`, and so on.
""",
    named_columns="""
**named : array-like
    Those columns by name, as in `y_pred=...`.
""",
    values="""
*values : object
    What the accumulator's own `update_one` takes, such as a true and a predicted label.
""",
    named_values="""
**named : object
    Those values by name, as in `y_pred=...`.
""",
    event_time="""
time : datetime, str or float, optional
    When the event happened: a datetime, ISO 8601 text, or seconds since 1970. A time without a zone
    is read as UTC. The default is now.
""",
    ids="""
ids : array-like of shape (n_rows,)
    The ID of each row, as integers or text. A float that has a fraction, or that is large enough to
    have lost digits, is refused.
""",
    # The first lines of examples.
    drop_alarm="""
>>> from streammetrics import Accumulator, DropAlarm
>>> reference = Accumulator().update([0, 1] * 500, [0, 1] * 450 + [1, 0] * 50)  # 90% right
>>> alarm = DropAlarm(reference)
""",
    history_alarm="""
>>> from streammetrics import Accumulator, HistoryAlarm, TimeWindow
>>> history = TimeWindow(Accumulator(), span=None, step="1d")
>>> for day in range(1, 29):
...     _ = history.update([1, 1], [1, 0], count=[900, 100], time=f"2024-01-{day:02}")
>>> alarm = HistoryAlarm(history, metrics="accuracy")
""",
)
