"""The options of gates. Like `io/options.py`, this module imports nothing heavy."""

import enum
from typing import Annotated, ClassVar

from streammetrics.io.options import Flag, options_class


class IfUnsure(enum.StrEnum):
    """What a gate does with an overall drop that the data cannot confirm."""

    fail = "fail"
    accept = "pass"


class Setting(enum.StrEnum):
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
        Flag("GATE", "Exit with 1 below a bound, as in macro-f1=0.9 or recall:spam=0.8."),
    ] = None
    fail_over: Annotated[
        list[str] | None, Flag("GATE", "Exit with 1 above a bound, as in log-loss=0.3.")
    ] = None
    fail_group_under: Annotated[
        list[str] | None, Flag("GATE", "Exit with 1 if any group of --by is below a bound.")
    ] = None
    baseline: Annotated[
        str | None, Flag("STATE", "Compare with the counts of an earlier --save.")
    ] = None
    allow_change: Annotated[
        list[Setting] | None,
        Flag(None, "Let this flag differ from the baseline's.", needs="--baseline"),
    ] = None
    fail_if_worse: Annotated[
        list[str] | None,
        Flag("GATE", "Exit with 1 if worse by over a margin, as in macro-f1=0.005."),
    ] = None
    if_unsure: Annotated[
        IfUnsure,
        Flag(None, "For an overall drop that the data cannot confirm.", needs="--fail-if-worse"),
    ] = IfUnsure.fail
