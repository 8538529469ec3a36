"""The options that say how to count a table, which `evaluate` and the commands share.

Each dataclass is a section of `--help`, and each of its fields is a flag of every command that
takes the class. The options of gates and of `watch` are declared in the same way, in their own
packages. These modules import nothing heavy, so that `--help` stays quick.
"""

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, kw_only_default=True)
def options_class(cls: type[T]) -> type[T]:
    """Make a frozen dataclass. It gets no `==` or `repr`, whose generation would slow `--help`."""
    return dataclass(frozen=True, kw_only=True, eq=False, repr=False)(cls)


class Flag(NamedTuple):
    """How a field appears on the command line."""

    metavar: str | None
    help: str
    name: str | None = None  # by default the field's name, with dashes
    needs: str | None = None  # another flag, or "A or B", without which this one has no effect
    min: int | None = None
    max: int | None = None
    envvar: str | None = None
    type: object = None  # what the command parses, if that is narrower than the field's type


class Variant(NamedTuple):
    """How one command departs from a class of options: fields that it lacks or words otherwise."""

    without: tuple[str, ...] = ()
    only: tuple[str, ...] = ()  # if it has no others
    help: Mapping[str, str] = {}


class Task(enum.StrEnum):
    """What a file's rows hold, if not one true and one predicted label each."""

    multilabel = "multilabel"
    spans = "spans"
    audit = "audit"


class Missing(enum.StrEnum):
    """What a missing value does to its row."""

    refuse = "raise"
    skip = "skip"
    wrong = "wrong"


def split_names(flags: list[str]) -> list[str]:
    """Return the names in flags that may each hold several, with commas between."""
    return [name.strip() for names in flags for name in names.split(",")]


@options_class
class PredictionOptions:
    """Where the truth and the predictions are, and of what kind."""

    section: ClassVar[str] = "Truth and predictions"

    true: Annotated[str, Flag("COL", "Read the true labels from this column.")] = "y_true"
    pred: Annotated[
        str | None, Flag("COL", "Read the predicted labels from this column.  [default: y_pred]")
    ] = None
    score: Annotated[
        list[str] | None,
        Flag(
            "COL",
            "Judge the scores in this column, such as probabilities, instead of predicted labels. "
            "Give one column for the positive class, or repeat the flag with one column for each "
            "class.",
        ),
    ] = None
    pred_score: Annotated[
        str | None,
        Flag(
            "COL",
            "Read the confidence of each predicted label from this column. It gives calibration "
            "and, with two classes and --pos-label, all that --score gives.",
        ),
    ] = None
    pos_label: Annotated[
        str | None,
        Flag(
            "LABEL",
            "Name the positive class, which a single --score column is the score of.  [default: 1]",
            needs="--score or --pred-score",
        ),
    ] = None
    logits: Annotated[
        bool, Flag(None, "Read the scores as logits instead of probabilities.", needs="--score")
    ] = False
    max_bins: Annotated[
        int | None,
        Flag(
            "N",
            "Keep this many distinct scores exactly. Beyond that, close scores share a bin.  "
            "[default: 16384]",
            min=2,
            needs="--score",
        ),
    ] = None
    threshold: Annotated[
        str | None,
        Flag(
            "SCORES",
            "Predict the positive class when the score is at least this. It applies to a single "
            "--score column, or to multilabel scores. For those, each label may have its own, as "
            "in news=0.3,sport=0.6 or, in the order of the labels, 0.3,0.6.  [default: above 0.5]",
        ),
    ] = None
    labels: Annotated[
        str | None,
        Flag(
            "A,B,...",
            "Declare all classes, in the order to show them. Score columns that are named after "
            "classes are matched by name.",
        ),
    ] = None
    task: Annotated[
        Task | None,
        Flag(
            None,
            "Choose another task than one label per row. With multilabel, a row has a set of "
            "labels, as a list or in one column per label (--true a,b --score p_a,p_b). With "
            "spans, rows are tags that mark entities, in CoNLL files or lists. With audit, only a "
            "few rows have a true label, and the figures of all rows are estimated.",
        ),
    ] = None
    scheme: Annotated[
        str | None,
        Flag(
            "NAME",
            "With --task spans, count only entities that are valid in this tagging scheme, such "
            "as IOB2 or BILOU.",
            needs="--task",
        ),
    ] = None
    missing: Annotated[
        Missing | None,
        Flag(
            None,
            "Refuse a missing value (raise), leave out its row (skip), or count a missing "
            "prediction as a miss (wrong). With --labels, wrong also counts any other answer as a "
            "miss.  [default: raise]",
        ),
    ] = None
    skip_missing: Annotated[
        bool,
        Flag(
            None,
            "Leave out rows with a missing value, and report their number. This is short for "
            "--missing skip.",
        ),
    ] = False

    @property
    def true_columns(self) -> list[str]:
        return split_names([self.true]) if self.task is Task.multilabel else [self.true]

    @property
    def predicted_columns(self) -> list[str]:
        if self.pred is not None and self.score:
            raise ValueError(
                "Give --pred or --score, not both: scores predict their likeliest class. The "
                "confidence of a predicted label goes to --pred-score."
            )
        if self.pred_score is not None:
            return [self.pred or "y_pred", self.pred_score]
        names = self.score or [self.pred or "y_pred"]
        return split_names(names) if self.score or self.task is Task.multilabel else names

    @property
    def missing_policy(self) -> str:
        """The `missing` argument of an accumulator."""
        if self.skip_missing and self.missing not in (None, Missing.skip):
            raise ValueError(f"Give --skip-missing or --missing {self.missing}, not both.")
        return "skip" if self.skip_missing else str(self.missing or "raise")


@options_class
class ColumnOptions:
    """The columns that go with a row's truth and prediction."""

    section: ClassVar[str] = "Other columns"

    weight: Annotated[str | None, Flag("COL", "Weight each row by the number in this column.")] = (
        None
    )
    count: Annotated[
        str | None,
        Flag(
            "COL",
            "Count each row as many times as this column says. Use it for a table of totals, such "
            "as the result of a GROUP BY.",
        ),
    ] = None
    cluster: Annotated[
        str | None,
        Flag(
            "COL",
            "Name the column of users or documents that have many rows each, so that confidence "
            "intervals allow for rows that are alike.",
        ),
    ] = None
    examples: Annotated[
        str | None,
        Flag(
            "COL",
            "Keep up to ten IDs or texts from this column for each kind of mistake, to show beside "
            "it. Reports, pages and saved states then hold that data, so treat them as you treat "
            "the rows.",
        ),
    ] = None
    judge: Annotated[
        str | None,
        Flag(
            "COL",
            "With --task audit, read a cheap second opinion on each row's label from this column, "
            "such as a language model's. A good one narrows the intervals.",
        ),
    ] = None
    id: Annotated[
        str | None,
        Flag(
            "COL",
            "Read the ID of each row from this column. With --truth, the IDs match predictions to "
            "true labels. Without it, pass --id to a run and to its baseline, so that a gate "
            "compares the same rows.",
        ),
    ] = None
    truth_id: Annotated[
        str | None,
        Flag("COL", "Read the IDs of --truth from this column, if it has another name than --id."),
    ] = None


@options_class
class GroupOptions:
    """Which rows to count, and how to break them down."""

    section: ClassVar[str] = "Groups and filters"

    by: Annotated[
        list[str] | None,
        Flag(
            "COL",
            "Also show the figures for each value of this column. Repeat the flag to search for "
            "the combinations of values where the model is weak.",
        ),
    ] = None
    bins: Annotated[
        list[str] | None,
        Flag(
            "COL=EDGES",
            "Cut a column of numbers into ranges at these edges, as in age=30,50, and search the "
            "ranges for weak spots.",
        ),
    ] = None
    where: Annotated[
        list[str] | None,
        Flag(
            "COL=VALUE",
            "Count only the rows that have this value in this column. Repeat the flag to test "
            "more columns, or to allow more values of one column.",
        ),
    ] = None


TRUTH_TABLE = Flag(
    "NAME",
    "Read the true labels from this table. It is in the database that --truth names, or else in "
    "the same one as the predictions.",
)


@options_class
class SourceOptions:
    """The tables to read, beyond the files that a command names."""

    section: ClassVar[str] = "Sources"

    table: Annotated[
        str | None,
        Flag("NAME", "Read this table, when FILE is a database file or the URL of a database."),
    ] = None
    truth: Annotated[
        list[str] | None,
        Flag(
            "FILE",
            "Read the true labels from this file, and match them to the predictions by --id. It "
            "needs the join extra.",
        ),
    ] = None
    truth_table: Annotated[str | None, TRUTH_TABLE] = None


@options_class
class TextOptions:
    """How tables spell things. A `Dialect` checks the values."""

    section: ClassVar[str] = "Reading text"

    extract: Annotated[
        str | None,
        Flag(
            "REGEX",
            "Cut each prediction out of a longer answer with this regular expression. Its first "
            "group is used, or else the whole match. An answer with no match is a missing "
            "prediction.",
        ),
    ] = None
    relabel: Annotated[
        Mapping[Any, object] | list[str] | None,
        Flag(
            "OLD=NEW,...",
            "Rename labels before counting, as in yes=1,no=0. Labels that get the same name are "
            "joined, and an empty NEW makes a label missing.",
            type=list[str] | None,
        ),
    ] = None
    text_labels: Annotated[
        bool,
        Flag(
            None,
            "Take labels exactly as they are written. Then 1, true and NA are plain text, and "
            "labels that look alike stay apart.",
        ),
    ] = False
    ignore_case: Annotated[
        bool, Flag(None, "Treat labels that differ only in upper and lower case as one label.")
    ] = False
    encoding: Annotated[str, Flag("NAME", "Read text files in this encoding, such as cp1252.")] = (
        "utf-8"
    )
    decimal: Annotated[
        str | None,
        Flag(
            "MARK",
            "Take this character, a comma or a full stop, as the decimal mark. It is needed only "
            "if the file leaves that in doubt.",
        ),
    ] = None
    time_format: Annotated[
        str | None,
        Flag(
            "FORMAT",
            "Read times in this format, as in '%d/%m/%Y'. The format excel reads the serial "
            "numbers of a spreadsheet.",
        ),
    ] = None
    naive_times: Annotated[
        str | None,
        Flag(
            "utc|local",
            "With --tz, say whether times that name no zone are in UTC or in that zone's local "
            "time.",
            needs="--time",
        ),
    ] = None
    quotes: Annotated[
        bool | None,
        Flag(
            None,
            "Say whether quotation marks wrap cells or are plain text. It is needed only if the "
            "file leaves that in doubt.",
            "--quotes/--no-quotes",
        ),
    ] = None
    header: Annotated[
        bool,
        Flag(
            None,
            "Say whether the first line names the columns. If it does not, give columns by "
            "number: 1 is the first, and -1 is the last.",
            "--header/--no-header",
        ),
    ] = True
    delimiter: Annotated[
        str | None,
        Flag(
            "CHAR",
            "Split cells at this character. Commas, semicolons, bars and tabs are found without "
            "it.",
        ),
    ] = None


@options_class
class TableOptions:
    """All that `report`, `compare` and `backtest` need to know about a table."""

    predictions: PredictionOptions
    columns: ColumnOptions
    groups: GroupOptions
    sources: SourceOptions
    text: TextOptions


@options_class
class TimelineOptions:
    """How to count rows by their time."""

    section: ClassVar[str] = "Time"

    time: Annotated[
        str | None,
        Flag(
            "COL", "Count the rows by the time in this column, which holds ISO 8601 or epoch times."
        ),
    ] = None
    every: Annotated[
        str | None,
        Flag(
            "SPAN", "Make each step of the timeline this long, as in 1h, 1w or 1mo.  [default: 1d]"
        ),
    ] = None
    tz: Annotated[
        str | None,
        Flag(
            "ZONE",
            "Start days, weeks and months by the calendar of this time zone, as in Europe/Paris.",
            needs="--time",
        ),
    ] = None


@options_class
class SaveOptions:
    """Where the counts are kept, at the end of a run and during it."""

    section: ClassVar[str] = "Saving"

    save: Annotated[
        str | None,
        Flag(
            "STATE",
            "Save the counts to this file or URL, for use with merge or --baseline. It replaces "
            "only an empty file or another saved state.",
        ),
    ] = None
    origin: Annotated[
        str | None,
        Flag(
            "NAME",
            "Name the piece of work that --save holds, as in part-7. When states are merged, a "
            "retry with the same name replaces the first try.",
        ),
    ] = None
    checkpoint: Annotated[
        str | None,
        Flag(
            "STATE",
            "Save progress in this file, so that the same command resumes after a crash. It "
            "replaces only an empty file or its own checkpoint.",
        ),
    ] = None
