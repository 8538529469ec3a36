"""The texts that several docstrings share, each written once.

A line of a docstring that holds only a placeholder, such as `{average}`, is replaced by the text of
that name, at the line's indentation. `@documented` does so for a function, or for a class and all
of its own methods. A module adds or overrides texts with `documented.extended(name="...")`.
"""

import re
from typing import TypeVar

T = TypeVar("T")

PLACEHOLDER = re.compile(r"^( *)\{([a-z][a-z0-9_]*)\}$", re.MULTILINE)


class Glossary:
    """A decorator that fills in placeholders, and returns the very object that it was given."""

    def __init__(self, **texts: str) -> None:
        self._texts = texts

    def extended(self, **texts: str) -> "Glossary":
        """Return a glossary with more texts. A text may itself hold placeholders."""
        return Glossary(**self._texts | texts)

    def __call__(self, target: T) -> T:
        members = vars(target).values() if isinstance(target, type) else ()
        for each in (target, *members):
            if each is target or callable(each) or isinstance(each, property):
                text = each.__doc__  # which is None under `python -OO`
                if text and "}\n" in text and (filled := self._fill(text)) != text:
                    each.__doc__ = filled
        return target

    def _fill(self, text: str) -> str:
        return PLACEHOLDER.sub(self._expand, text)

    def _expand(self, match: re.Match[str]) -> str:
        indent, name = match.groups()
        if name not in self._texts:
            return match[0]  # for tests/test_docstrings.py to find
        lines = self._fill(self._texts[name].strip("\n")).split("\n")
        return "\n".join(line and indent + line for line in lines)


# No text names a default, because the signatures differ in theirs.
documented = Glossary(
    y_true="""
y_true : array-like of shape (n_rows,)
    The true label of each row. Labels are integers, booleans or text, in a list or in a column of
    NumPy, pandas, polars, torch or Arrow.
""",
    y_pred="""
y_pred : array-like of shape (n_rows,) or (n_rows, n_classes)
    The predicted label of each row. It may also be a matrix of float scores with one column per
    label, in which case the highest score of each row wins.
""",
    y_score="""
y_score : array-like of shape (n_rows,) or (n_rows, n_classes)
    The model's scores: one column for the positive class, or one column per label.
""",
    sample_weight="""
sample_weight : array-like of shape (n_rows,), optional
    The weight of each row, which must be finite and not negative. By default each row weighs 1.
""",
    group="""
group : array-like of shape (n_rows,) or a single key, optional
    The group of each row, such as its region, or one key for the whole batch. Counts are then also
    kept for each group. A row whose key is missing counts in the total only.
""",
    count="""
count : array-like of shape (n_rows,), optional
    How many rows each row stands for, as in the result of a SQL `GROUP BY`. It is a whole number
    from 0. Unlike a weight, it also counts towards `n_samples` and narrows the intervals.
""",
    cluster="""
cluster : array-like of shape (n_rows,) or True, optional
    The ID of the user, document or image that each row comes from, so that intervals allow for
    rows that are alike. True says that the rows are independent. Pass it for all rows or for none.
""",
    example="""
example : array-like of shape (n_rows,), optional
    An ID or a text for each row. Up to ten are kept for each kind of mistake, for `examples` and
    for reports. Saved states and pages then hold that data, so treat them as you treat the rows.
""",
    event_example="""
example : int or str, optional
    The event's ID or text, which may be kept if the event is a mistake, as in `update`. Saved
    states and pages then hold that data.
""",
    class_axis="""
class_axis : int, optional
    The axis of the scores that holds the classes, for masks and padded sequences. For example, it
    is 1 for scores of shape (batch, classes, height, width). Each pixel or token is then a row.
""",
    flatten="""
flatten : bool
    Whether to take arrays of labels that have equal shapes, such as two masks, and count each
    element as a row.
""",
    time="""
time : array-like of shape (n_rows,) or a single time, optional
    When each row happened, or one time for the whole batch: datetimes, ISO 8601 text, or seconds
    since 1970. A time without a zone is read as UTC. The default is now.
""",
    event_weight="""
sample_weight : float, optional
    The weight of the event, which must be finite and not negative. By default it weighs 1.
""",
    event_cluster="""
cluster : int, str or True, optional
    The ID of the user, document or image that the event comes from, as in `update`.
""",
    one_event="""
{event_weight}
group : int or str, optional
    The group of the event, such as its region.
{event_cluster}
""",
    labels="""
labels : list, optional
    The classes to include, in this order. By default, all classes.
""",
    average="""
average : {None, "binary", "micro", "macro", "weighted", "samples"}
    How to combine the classes into one figure.

    - None gives one value per class, in the order of `labels`.
    - "binary" gives the value of the class `pos_label`, for data with two classes.
    - "micro" adds up the counts of all classes first, so common classes matter most.
    - "macro" is the plain mean over the classes, so rare classes matter as much as common ones.
    - "weighted" weighs each class by its support, which is the number of its true rows.
    - "samples" is the mean over the rows, for multilabel data. It always covers all labels.
""",
    pos_label="""
pos_label : int, bool or str
    The class that `average="binary"` reports.
""",
    zero_division="""
zero_division : {"warn", 0, 1, nan}
    The value of a rate that is 0/0, such as the precision of a class that was never predicted.
    "warn" gives 0 with an `UndefinedMetricWarning`. With NaN, averages leave that class out.
""",
    confidence="""
confidence : float
    The level of the interval, between 0 and 1. At 0.95, the interval holds the true value in 95 of
    100 samples.
""",
    sequential="""
sequential : bool
    Whether the bounds must hold however often you look as rows come in. Pass True if you will stop
    as soon as you see a result. The interval is then wider.
""",
    missing="""
missing : {"raise", "skip"}
    What to do with a row that has a missing value, such as None, NaN or a null. "raise" refuses
    the batch. "skip" drops the row, and counts it in `n_skipped`.
""",
    origin="""
origin : str, optional
    A name for this unit of work, such as "part-7". Of the states that were saved under one name,
    `combine` counts only the latest attempt, so a retry replaces the first try.
""",
    names="""
*names : str
    Metrics by name, such as "accuracy", "macro-f1" or "recall:spam". `Accumulator.metrics` lists
    the names. With none, the usual metrics of that kind of accumulator.
""",
    prefix="""
prefix : str
    Text to put before each name in the result, such as "val/".
""",
    averaged_labels="""
labels : list, optional
    The classes that averages such as "macro-dice" run over, as in scikit-learn. Rows of the other
    classes still count as false positives. Metrics that are no averages are not affected.
""",
    per="""
per : {None, "group"}
    With "group", each metric is the plain mean of its values in the groups, such as images or
    users. A group in which it is undefined is left out, and a group's averages are over the
    classes that occur in it.
""",
    by="""
by : str or list of str, optional
    Any of "class", "group", the columns of slices and, for a `TimeWindow`, "time".
""",
    target_names="""
target_names : list of str, optional
    The names to show for the classes, with one name for each label.
""",
    digits="""
digits : int
    The number of decimals to show. Dicts, JSON and CSV are not rounded.
""",
    report_options="""
{labels}
{target_names}
{digits}
{zero_division}
confidence : float, optional
    The level of the intervals, such as 0.95. Without it, the report has no intervals.
""",
    iou="""
iou : bool
    Whether to add the intersection over union (the Jaccard index) of each class.
""",
)
