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
    needs: str | None = None  # another flag, without which this one has no effect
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

    true: Annotated[str, Flag("COL", "The column of true labels.")] = "y_true"
    pred: Annotated[
        str | None, Flag("COL", "The column of predicted labels.  [default: y_pred]")
    ] = None
    score: Annotated[
        list[str] | None,
        Flag("COL", "Judge scores, not labels: one column, or repeat it for one per class."),
    ] = None
    pos_label: Annotated[
        str | None, Flag("LABEL", "The class that --score is for.  [default: 1]", needs="--score")
    ] = None
    logits: Annotated[
        bool, Flag(None, "Scores are logits, not probabilities.", needs="--score")
    ] = False
    threshold: Annotated[
        float | None, Flag("SCORE", "Predict positive from this score on.  [default: above 0.5]")
    ] = None
    labels: Annotated[
        str | None, Flag("A,B,...", "All classes, in order. Named --score columns match by name.")
    ] = None
    task: Annotated[
        Task | None,
        Flag(None, "Rows are sets of labels or sequences of tags, or few have a truth."),
    ] = None
    scheme: Annotated[
        str | None,
        Flag("NAME", "Count only entities that are valid in IOB2, BILOU or such.", needs="--task"),
    ] = None
    missing: Annotated[
        Missing | None, Flag(None, "With wrong, a missing prediction is a miss.")
    ] = None
    skip_missing: Annotated[bool, Flag(None, "Drop and count rows with an empty cell.")] = False

    @property
    def true_columns(self) -> list[str]:
        return split_names([self.true]) if self.task is Task.multilabel else [self.true]

    @property
    def predicted_columns(self) -> list[str]:
        if self.pred is not None and self.score:
            raise ValueError(
                "Give --pred or --score, not both: scores predict their likeliest class."
            )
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

    weight: Annotated[str | None, Flag("COL", "The column of weights.")] = None
    count: Annotated[
        str | None, Flag("COL", "The column of how many rows each row stands for.")
    ] = None
    cluster: Annotated[
        str | None, Flag("COL", "The column of users or documents that have many rows.")
    ] = None
    judge: Annotated[
        str | None, Flag("COL", "With --task audit, a cheap second opinion on each row's label.")
    ] = None
    id: Annotated[
        str | None,
        Flag("COL", "The rows' IDs, which join --truth, or else pair a run with its baseline."),
    ] = None
    truth_id: Annotated[
        str | None, Flag("COL", "The name of the IDs in --truth, if it is not --id.")
    ] = None


@options_class
class GroupOptions:
    """Which rows to count, and how to break them down."""

    section: ClassVar[str] = "Groups and filters"

    by: Annotated[
        list[str] | None,
        Flag("COL", "Also judge each value of this column. Repeat it to search for slices."),
    ] = None
    bins: Annotated[
        list[str] | None, Flag("COL=EDGES", "Slice numbers by range, as in age=30,50.")
    ] = None
    where: Annotated[
        list[str] | None,
        Flag("COL=VALUE", "Count only such rows. Repeat a column to allow more values."),
    ] = None


@options_class
class SourceOptions:
    """The tables to read, beyond the files that a command names."""

    section: ClassVar[str] = "Sources"

    table: Annotated[str | None, Flag("NAME", "The table, if FILE is a database or its URL.")] = (
        None
    )
    truth: Annotated[
        list[str] | None, Flag("FILE", "Take the true labels from here, joined by --id.")
    ] = None
    truth_table: Annotated[
        str | None, Flag("NAME", "The table of true labels, in --truth or else in FILE's database.")
    ] = None


@options_class
class TextOptions:
    """How tables spell things. A `Dialect` checks the values."""

    section: ClassVar[str] = "Reading text"

    extract: Annotated[
        str | None, Flag("REGEX", "Take each prediction from this pattern's group, or its match.")
    ] = None
    relabel: Annotated[
        Mapping[Any, object] | list[str] | None,
        Flag("OLD=NEW,...", "Rename labels. With no NEW, they are missing.", type=list[str] | None),
    ] = None
    text_labels: Annotated[
        bool, Flag(None, "Take labels as written: 1, true, NA and those that look alike.")
    ] = False
    ignore_case: Annotated[bool, Flag(None, "Join labels that differ only in case.")] = False
    encoding: Annotated[str, Flag("NAME", "The encoding of text files.")] = "utf-8"
    decimal: Annotated[str | None, Flag("MARK", "The decimal mark, if it is in doubt.")] = None
    time_format: Annotated[
        str | None, Flag("FORMAT", "Another spelling of times, as in '%d/%m/%Y'.")
    ] = None
    naive_times: Annotated[
        str | None, Flag("utc|local", "What times with no zone are, given --tz.", needs="--time")
    ] = None
    quotes: Annotated[
        bool | None,
        Flag(None, "Whether quotes wrap cells, if that is in doubt.", "--quotes/--no-quotes"),
    ] = None
    header: Annotated[
        bool, Flag(None, "With no header, columns are 1, 2, ... or -1.", "--header/--no-header")
    ] = True
    delimiter: Annotated[
        str | None, Flag("CHAR", "What separates cells, if not , ; | or a tab.")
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

    time: Annotated[str | None, Flag("COL", "The column of ISO 8601 or epoch times.")] = None
    every: Annotated[
        str | None, Flag("SPAN", "The timeline's step, as 1h, 1w or 1mo.  [default: 1d]")
    ] = None
    tz: Annotated[
        str | None, Flag("ZONE", "Follow this zone's calendar, as in Europe/Paris.", needs="--time")
    ] = None


@options_class
class SaveOptions:
    """Where the counts are kept, at the end of a run and during it."""

    section: ClassVar[str] = "Saving"

    save: Annotated[
        str | None, Flag("STATE", "Save the counts to a file or URL, for merge or a gate.")
    ] = None
    origin: Annotated[
        str | None, Flag("NAME", "Name this unit of work, so that a retry replaces it.")
    ] = None
    checkpoint: Annotated[str | None, Flag("STATE", "Save progress here, and resume from it.")] = (
        None
    )
