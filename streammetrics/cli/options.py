"""The files that commands read, and the options of what they print."""

import enum
from typing import Annotated, ClassVar

import typer

from streammetrics.io.options import Flag, options_class
from streammetrics.report.formats import FORMATS

Files = Annotated[
    list[str],
    typer.Argument(
        metavar="FILE...",
        help="Read the rows from these files, folders, globs or URLs, or from standard input with "
        "-. They may be CSV, TSV, Parquet, Arrow, JSON or Excel, and text may be compressed. "
        "With --table, give a database file or its URL.",
    ),
]
FORMAT = Flag(None, "Print the result in this format.")
_REPORT_FORMAT = FORMAT._replace(type=enum.StrEnum("ReportFormat", list(FORMATS)))


@options_class
class CostOptions:
    """What the model's mistakes cost."""

    section: ClassVar[str] = "Costs"

    cost: Annotated[
        list[str] | None,
        Flag(
            "TRUE:PRED=X",
            "Put a price on predicting one class for another, as in fraud:ok=100, and add the "
            "metric cost, a mean per row. Repeat the flag for each pair; * stands for any class. "
            "Other mistakes cost 1.",
        ),
    ] = None

    def apply(self, context: typer.Context) -> None:
        """Define the metric until the command ends."""
        from streammetrics.metrics import costs

        context.with_resource(costs.defined(self.cost))


@options_class
class OutputOptions:
    """What a report shows, and how it is written."""

    section: ClassVar[str] = "Output"

    format: Annotated[str, _REPORT_FORMAT] = "text"
    digits: Annotated[
        int, Flag("N", "Show figures with this many decimal places.", min=0, max=17)
    ] = 2
    confidence: Annotated[
        float | None, Flag("LEVEL", "Add confidence intervals at this level, as in 0.95.")
    ] = None
    matrix: Annotated[bool, Flag(None, "Add the confusion matrix, for up to 1,000 classes.")] = (
        False
    )
    iou: Annotated[
        bool, Flag(None, "Add each class's intersection over union (the Jaccard index).")
    ] = False
    operating_point: Annotated[
        list[str] | None,
        Flag(
            "METRIC",
            "Add an operating point of the scores with its threshold, as in "
            "recall-at-precision-0.9 or ks. It may be repeated.",
        ),
    ] = None
    confused: Annotated[
        int, Flag("N", "List the N pairs of classes that the model confuses most often.", min=0)
    ] = 0
