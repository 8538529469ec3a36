"""The options that commands share."""

import enum
from typing import Annotated, Any

import typer


class Format(enum.StrEnum):
    """How a report is written."""

    text = "text"
    json = "json"
    markdown = "markdown"
    csv = "csv"
    html = "html"


class Task(enum.StrEnum):
    """What the lists in a file's rows are."""

    multilabel = "multilabel"
    spans = "spans"


class Missing(enum.StrEnum):
    """What a missing value does to its row."""

    refuse = "raise"
    skip = "skip"
    wrong = "wrong"


class IfUnsure(enum.StrEnum):
    """What a gate does with an overall drop that the data cannot confirm."""

    fail = "fail"
    accept = "pass"


def option(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text)


Files = Annotated[
    list[str],
    typer.Argument(
        metavar="FILE...",
        help="CSV, TSV, Parquet, Arrow, JSON Lines or Excel, also gzip or zstd: files, URLs, "
        "globs, folders, or - for standard input. With --table, a database.",
    ),
]
Truth = Annotated[str, option("--true", "COL", "The column of true labels.")]
Pred = Annotated[
    str | None, option("--pred", "COL", "The column of predicted labels.  [default: y_pred]")
]
Score = Annotated[
    list[str] | None,
    option(
        "--score", "COL", "Judge scores, not labels: one column, or repeat it for one per class."
    ),
]
PosLabel = Annotated[str, option("--pos-label", "LABEL", "The class that a single --score is for.")]
Logits = Annotated[bool, option("--logits", None, "Scores are logits, not probabilities.")]
Threshold = Annotated[
    float | None,
    option("--threshold", "SCORE", "Predict positive from this score on.  [default: above 0.5]"),
]
Labels = Annotated[
    str | None,
    option("--labels", "A,B,...", "All classes, in the order of the rows and of --score."),
]
Weight = Annotated[str | None, option("--weight", "COL", "The column of weights.")]
Count = Annotated[
    str | None, option("--count", "COL", "The column of how many rows each row stands for.")
]
ByMany = Annotated[
    list[str] | None,
    option("--by", "COL", "Also judge each value of this column. Repeat it to search for slices."),
]
Bins = Annotated[
    list[str] | None, option("--bins", "COL=EDGES", "Slice numbers by range, as in age=30,50.")
]
Cluster = Annotated[
    str | None, option("--cluster", "COL", "The column of users or documents that have many rows.")
]
OfLists = Annotated[
    Task | None, option("--task", None, "Rows are sets of labels, or sequences of tags.")
]
Scheme = Annotated[
    str | None,
    option("--scheme", "NAME", "Count only entities that are valid in IOB2, BILOU or such."),
]
Time = Annotated[str | None, option("--time", "COL", "The column of ISO 8601 or epoch times.")]
Zone = Annotated[
    str | None, option("--tz", "ZONE", "Follow this zone's calendar, as in Europe/Paris.")
]
TimeFormat = Annotated[
    str | None, option("--time-format", "FORMAT", "Another spelling of times, as in '%d/%m/%Y'.")
]
Table = Annotated[str | None, option("--table", "NAME", "The table, if FILE is a database's URL.")]
TruthFile = Annotated[
    list[str] | None, option("--truth", "FILE", "Take the true labels from here, joined by --id.")
]
Id = Annotated[
    str | None,
    option(
        "--id", "COL", "The rows' IDs, which join --truth, or else pair a run with its baseline."
    ),
]
TruthId = Annotated[
    str | None, option("--truth-id", "COL", "The name of the IDs in --truth, if it is not --id.")
]
Where = Annotated[
    list[str] | None,
    option("--where", "COL=VALUE", "Count only such rows. Repeat a column to allow more values."),
]
WhenMissing = Annotated[
    Missing | None, option("--missing", None, "With wrong, a missing prediction is a miss.")
]
SkipMissing = Annotated[
    bool, option("--skip-missing", None, "Drop and count rows with an empty cell.")
]
TextLabels = Annotated[
    bool, option("--text-labels", None, "Keep labels such as 1 and true as text.")
]
IgnoreCase = Annotated[bool, option("--ignore-case", None, "Join labels that differ only in case.")]
Encoding = Annotated[str, option("--encoding", "NAME", "The encoding of text files.")]
Decimal = Annotated[str | None, option("--decimal", "MARK", "The decimal mark, if it is in doubt.")]
Quotes = Annotated[
    bool | None,
    option("--quotes/--no-quotes", None, "Whether quotes wrap cells, if that is in doubt."),
]
Header = Annotated[
    bool, option("--header/--no-header", None, "With no header, columns are 1, 2, ... or -1.")
]
Delimiter = Annotated[
    str | None, option("--delimiter", "CHAR", "What separates cells, if not , ; | or a tab.")
]
Output = Annotated[Format, option("--format", None, "How to write the result.")]
Digits = Annotated[
    int, typer.Option("--digits", metavar="N", min=0, max=17, help="Decimal places.")
]
Confidence = Annotated[
    float | None, option("--confidence", "LEVEL", "Add intervals at this level, as in 0.95.")
]
Iou = Annotated[bool, option("--iou", None, "Add the intersection over union.")]
Matrix = Annotated[bool, option("--matrix", None, "Add the confusion matrix.")]
Confused = Annotated[
    int, typer.Option("--confused", metavar="N", min=0, help="Add the N most confused pairs.")
]
FailUnder = Annotated[
    list[str] | None,
    option(
        "--fail-under", "GATE", "Exit with 1 below a bound, as in macro-f1=0.9 or recall:spam=0.8."
    ),
]
FailOver = Annotated[
    list[str] | None,
    option("--fail-over", "GATE", "Exit with 1 above a bound, as in log-loss=0.3."),
]
FailIfWorse = Annotated[
    list[str] | None,
    option(
        "--fail-if-worse",
        "GATE",
        "Exit with 1 if worse by over a margin, as in macro-f1=0.005.",
    ),
]
FailGroupUnder = Annotated[
    list[str] | None,
    option("--fail-group-under", "GATE", "Exit with 1 if any group of --by is below a bound."),
]
WhenUnsure = Annotated[
    IfUnsure, option("--if-unsure", None, "For an overall drop that the data cannot confirm.")
]
Baseline = Annotated[
    str | None, option("--baseline", "STATE", "Compare with the counts of an earlier --save.")
]
Followed = Annotated[
    list[str] | None,
    option("--metric", "NAME", "Follow only this, as in recall:spam. Repeat it for more."),
]
MinDrop = Annotated[float, option("--min-drop", "SIZE", "Pass over a smaller drop.")]
Save = Annotated[
    str | None, option("--save", "STATE", "Save the counts to a file or URL, for merge or a gate.")
]
Origin = Annotated[
    str | None, option("--origin", "NAME", "Name this unit of work, so that a retry replaces it.")
]
Checkpoint = Annotated[
    str | None, option("--checkpoint", "STATE", "Save progress here, and resume from it.")
]
