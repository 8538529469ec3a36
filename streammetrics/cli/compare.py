"""`streammetrics compare`"""

import enum
from typing import Annotated

from streammetrics.cli import options as o


class Format(enum.StrEnum):
    text = "text"
    json = "json"
    markdown = "markdown"


def compare(
    files: o.Files,
    against: Annotated[str, o.option("--against", "COL", "The second model's predictions.")],
    pred: Annotated[str, o.option("--pred", "COL", "The first model's predictions.")] = "y_pred",
    true: o.Truth = "y_true",
    confidence: Annotated[float, o.option("--confidence", "LEVEL", "Of the intervals.")] = 0.95,
    form: Annotated[Format, o.option("--format", None, "How to write the result.")] = Format.text,
    save: o.Save = None,
    checkpoint: o.Checkpoint = None,
    skip_missing: o.SkipMissing = False,
    text_labels: o.TextLabels = False,
    ignore_case: o.IgnoreCase = False,
    encoding: o.Encoding = "utf-8",
) -> None:
    """Say whether two models differ by more than noise on the same rows.

    Differences are those of --against minus --pred.

    \b
    Example:
      streammetrics compare predictions.csv --pred old --against new
    """
    from streammetrics import PairedAccumulator
    from streammetrics.cli.counting import counted
    from streammetrics.cli.output import write
    from streammetrics.files.reading import Dialect
    from streammetrics.files.run import Run
    from streammetrics.files.sources import find_sources
    from streammetrics.inputs.selection import Selection
    from streammetrics.metrics.intervals import tail

    tail(confidence)
    pair = PairedAccumulator(missing="skip" if skip_missing else "raise")
    selection = Selection.of(pair._inputs, true, [pred, against], None, None)
    dialect = Dialect(encoding, text_labels=text_labels, ignore_case=ignore_case)
    run = Run(find_sources(files), selection, pair, dialect=dialect, checkpoint=checkpoint)
    comparison = counted(run, save).report(confidence)
    comparison._names = pred, against
    write(comparison, o.Format(form))
