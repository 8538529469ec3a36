"""`streammetrics compare`"""

import enum
from typing import Annotated, ClassVar

from streammetrics.cli.options import FORMAT, Files
from streammetrics.cli.terminal import say
from streammetrics.gating.options import GateOptions
from streammetrics.io.options import Flag, SaveOptions, TableOptions, Variant, options_class


class ComparisonFormat(enum.StrEnum):
    """How a comparison is written."""

    text = "text"
    json = "json"
    markdown = "markdown"
    html = "html"


@options_class
class ComparisonOptions:
    """The candidates, and how their comparison with the old model is written."""

    section: ClassVar[str] = "Comparison"

    against: Annotated[
        list[str],
        Flag(
            "COL",
            "Read the new model's predictions from this column. With --score, it holds scores "
            "too. Repeat the flag to compare several new models.",
        ),
    ]
    confidence: Annotated[float, Flag("LEVEL", "Give the confidence intervals at this level.")] = (
        0.95
    )
    format: Annotated[ComparisonFormat, FORMAT] = ComparisonFormat.text


def compare(
    files: Files,
    options: ComparisonOptions,
    table: Annotated[
        TableOptions,
        Variant(
            without=("time_format", "naive_times", "judge"),
            help={"pred": "Read the old model's labels from this column.  [default: y_pred]"},
        ),
    ],
    gates: Annotated[GateOptions, Variant(without=("baseline", "allow_change"))],
    saving: SaveOptions,
) -> None:
    """Say whether two models differ by more than chance.

    \b
    Examples:
      # The columns old and new hold two models' labels for the same rows
      streammetrics compare predictions.csv --pred old --against new
      # Probabilities, where one user has many rows
      streammetrics compare predictions.csv --score p --against q --pos-label spam --cluster user
      # A gate for CI
      streammetrics compare predictions.csv --pred old --against new --fail-if-worse macro-f1=0.01

    --pred or --score is the old model, and --against is the new one. Each difference is the new
    model's figure minus the old model's, and gates judge the new model.

    --save, --origin and --checkpoint work for predicted labels with a single --against.
    """
    from streammetrics.cli.counting import count_and_save
    from streammetrics.cli.output import conclude, write
    from streammetrics.gating.candidates import PairedComparison

    comparison = PairedComparison(table, options.against, gates, options.confidence, saving)
    counted = comparison.count(files, lambda job: count_and_save(job, saving))
    if comparison.n_filtered:
        say("Note", f"Rows that --where left out: {comparison.n_filtered:,}.")
    results = comparison.judge(counted)
    write(results.reports, options.format)
    conclude({f"With {name}: ": verdict for name, verdict in results.verdicts.items()})
