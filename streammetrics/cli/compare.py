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

    against: Annotated[list[str], Flag("COL", "The new model's predictions. Repeat it for more.")]
    confidence: Annotated[float, Flag("LEVEL", "Of the intervals.")] = 0.95
    format: Annotated[ComparisonFormat, FORMAT] = ComparisonFormat.text


def compare(
    files: Files,
    options: ComparisonOptions,
    table: Annotated[
        TableOptions,
        Variant(
            without=("time_format", "naive_times", "judge"),
            help={"pred": "The old model's labels.  [default: y_pred]"},
        ),
    ],
    gates: Annotated[GateOptions, Variant(without=("baseline", "allow_change"))],
    saving: SaveOptions,
) -> None:
    """Say whether models differ by more than noise on the same rows.

    --pred, or --score, is the old model, and --against is the new one. Differences are new minus
    old, and gates judge the new model.

    \b
    Examples:
      streammetrics compare predictions.csv --pred old --against new
      streammetrics compare scores.csv --score old --against a --against b --cluster user
      streammetrics compare predictions.csv --pred old --against new --fail-if-worse macro-f1=0.01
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
