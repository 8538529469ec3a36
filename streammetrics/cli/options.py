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
        help="CSV, TSV, Parquet, Arrow, JSON Lines or Excel, also gzip or zstd: files, URLs, "
        "globs, folders, or - for standard input. With --table, a database.",
    ),
]
FORMAT = Flag(None, "How to write the result.")
_REPORT_FORMAT = FORMAT._replace(type=enum.StrEnum("ReportFormat", list(FORMATS)))


@options_class
class OutputOptions:
    """What a report shows, and how it is written."""

    section: ClassVar[str] = "Output"

    format: Annotated[str, _REPORT_FORMAT] = "text"
    digits: Annotated[int, Flag("N", "Decimal places.", min=0, max=17)] = 2
    confidence: Annotated[
        float | None, Flag("LEVEL", "Add intervals at this level, as in 0.95.")
    ] = None
    matrix: Annotated[bool, Flag(None, "Add the confusion matrix.")] = False
    iou: Annotated[bool, Flag(None, "Add the intersection over union.")] = False
    confused: Annotated[int, Flag("N", "Add the N most confused pairs.", min=0)] = 0
