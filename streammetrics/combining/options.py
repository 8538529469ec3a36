"""The options of `merge`. Like `io/options.py`, this module imports nothing heavy."""

from typing import Annotated, ClassVar

from streammetrics.io.options import Flag, options_class


@options_class
class SelectionOptions:
    """Which of the stored rows to add up."""

    section: ClassVar[str] = "Periods and groups"

    since: Annotated[
        str | None,
        Flag(
            "DATE",
            "Take only the steps from this date or time on, as in 2024-05-13 or "
            "2024-05-13T12:00Z. A date follows the --tz that the states were counted with.",
        ),
    ] = None
    until: Annotated[
        str | None, Flag("DATE", "Take only the steps before this date or time, and not at it.")
    ] = None
    where: Annotated[
        list[str] | None,
        Flag(
            "COL=VALUE",
            "Take only the rows that have this value in a column of --by or --bins. Repeat the "
            "flag to test more columns, or to allow more values of one column.",
        ),
    ] = None
