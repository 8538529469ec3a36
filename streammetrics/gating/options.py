"""The options of gates. Like `io/options.py`, this module imports nothing heavy."""

import enum
from typing import Annotated, ClassVar

from streammetrics.io.options import Flag, options_class


class IfUnsure(enum.StrEnum):
    """What a gate does with an overall drop that the data cannot confirm."""

    fail = "fail"
    accept = "pass"


class ChangedFlag(enum.StrEnum):
    """A flag in which a run may differ from its baseline on purpose."""

    true = "true"
    row_count = "count"
    where = "where"


@options_class
class GateOptions:
    """The bounds that a run must keep, and the baseline that it must not fall behind."""

    section: ClassVar[str] = "Gates"

    fail_under: Annotated[
        list[str] | None,
        Flag(
            "METRIC=X",
            "Exit with 1 if a metric is below a bound, as in macro-f1=0.9 or recall:spam=0.8. "
            "Each gate's flag may be repeated.",
        ),
    ] = None
    fail_over: Annotated[
        list[str] | None,
        Flag("METRIC=X", "Exit with 1 if a metric is above a bound, as in log-loss=0.3."),
    ] = None
    fail_group_under: Annotated[
        list[str] | None,
        Flag(
            "METRIC=X",
            "Exit with 1 if a metric is below a bound in any group of --by, as in accuracy=0.85.",
        ),
    ] = None
    baseline: Annotated[
        str | None,
        Flag(
            "STATE",
            "Show the changes from an earlier run, whose counts --save wrote to this file or URL.",
        ),
    ] = None
    allow_change: Annotated[
        list[ChangedFlag] | None,
        Flag(
            "<true|count|where>",
            "Accept that this run has another --true, --count or --where than its baseline.",
            needs="--baseline",
        ),
    ] = None
    fail_if_worse: Annotated[
        list[str] | None,
        Flag(
            "METRIC=X",
            "Exit with 1 if a metric is worse than the old model's by more than a margin, as in "
            "macro-f1=0.005. All rows are checked together, and so is each group of --by.",
        ),
    ] = None
    if_unsure: Annotated[
        IfUnsure,
        Flag(
            None,
            "Decide what happens when the drop over all rows exceeds the margin, but could be due "
            "to chance.",
            needs="--fail-if-worse",
        ),
    ] = IfUnsure.fail
