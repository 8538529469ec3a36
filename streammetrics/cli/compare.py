"""`streammetrics compare`"""

import enum
from typing import Annotated, ClassVar

import typer

from streammetrics.cli.options import FORMAT, CostOptions, Files
from streammetrics.cli.terminal import say
from streammetrics.gating.options import GateOptions
from streammetrics.io.options import Flag, SaveOptions, TableOptions, Variant, options_class


class ComparisonFormat(enum.StrEnum):
    """How a comparison is written."""

    text = "text"
    json = "json"
    markdown = "markdown"
    csv = "csv"
    html = "html"


@options_class
class ComparisonOptions:
    """The candidates, and how their comparison with the old model is written."""

    section: ClassVar[str] = "Comparison"

    against: Annotated[
        list[str] | None,
        Flag(
            "COL",
            "Read the new model's predictions from this column. With --score, it holds scores "
            "too. Repeat the flag to compare several new models. Without it, each FILE is one "
            "model.",
        ),
    ] = None
    confidence: Annotated[float, Flag("LEVEL", "Give the confidence intervals at this level.")] = (
        0.95
    )
    format: Annotated[ComparisonFormat, FORMAT] = ComparisonFormat.text


def compare(
    context: typer.Context,
    files: Files,
    options: ComparisonOptions,
    table: Annotated[
        TableOptions,
        Variant(
            without=("time_format", "naive_times", "judge", "pred_score"),
            help={
                "pred": "Read the labels of each file's model from this column. With --against, "
                "it holds the old model's.  [default: y_pred]",
                "id": "Read the ID of each row from this column. The IDs pair the rows of the "
                "models' files, and match them to --truth.",
            },
        ),
    ],
    costs: CostOptions,
    gates: Annotated[GateOptions, Variant(without=("baseline", "allow_change"))],
    saving: SaveOptions,
) -> None:
    """Say whether models differ by more than chance.

    \b
    Examples:
      # One file for each model, the first being the baseline
      streammetrics compare run1.csv run2.csv run3.csv --id id
      # The true labels are in another file, and a row that a model lacks is a miss
      streammetrics compare run1.csv run2.csv --id id --truth gold.csv --missing wrong
      # The columns old and new hold two models' labels for the same rows
      streammetrics compare predictions.csv --pred old --against new
      # Probabilities, where one user has many rows
      streammetrics compare predictions.csv --score p --against q --pos-label spam --cluster user
      # A gate for CI
      streammetrics compare predictions.csv --pred old --against new --fail-if-worse macro-f1=0.01

    Without --against, each file, folder or URL is one model, and the first is the old one. Rows
    are paired by --id, in any order, and the models are ranked. This needs the join extra.

    With --against, the files are parts of one table. --pred or --score is the old model's column,
    and --against is the new one's.

    Each difference is a new model's figure minus the old model's, and gates judge the new models.

    --save, --origin and --checkpoint work for predicted labels with a single --against.
    """
    from streammetrics.cli.counting import count_and_save
    from streammetrics.cli.output import conclude, write
    from streammetrics.gating.candidates import PairedComparison
    from streammetrics.gating.model_files import FileComparison

    costs.apply(context)
    if not options.against:
        is_for_programs = options.format in (ComparisonFormat.json, ComparisonFormat.csv)
        comparison: PairedComparison = FileComparison(
            files, table, gates, options.confidence, saving, has_short_names=not is_for_programs
        )
    elif options.format is ComparisonFormat.csv:
        raise ValueError("--format csv is for models in separate files. With --against, use json.")
    else:
        comparison = PairedComparison(table, options.against, gates, options.confidence, saving)
    counted = comparison.count(files, count_and_save)
    if comparison.n_filtered:
        say("Note", f"Rows that --where left out: {comparison.n_filtered:,}.")
    results = comparison.judge(counted)
    if isinstance(comparison, FileComparison):
        write(comparison.rank(results), options.format)
    else:
        write(results.reports, options.format)
    conclude({f"With {name}: ": verdict for name, verdict in results.verdicts.items()})
