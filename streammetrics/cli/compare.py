"""`streammetrics compare`"""

import dataclasses
import enum
from typing import Annotated

from streammetrics.cli import options as o


class Format(enum.StrEnum):
    """How a comparison is written."""

    text = "text"
    json = "json"
    markdown = "markdown"


def compare(
    files: o.Files,
    against: Annotated[str, o.option("--against", "COL", "The second model's predictions.")],
    pred: Annotated[str, o.option("--pred", "COL", "The first model's predictions.")] = "y_pred",
    true: o.Truth = "y_true",
    count: o.Count = None,
    labels: o.Labels = None,
    confidence: Annotated[float, o.option("--confidence", "LEVEL", "Of the intervals.")] = 0.95,
    form: Annotated[Format, o.option("--format", None, "How to write the result.")] = Format.text,
    save: o.Save = None,
    checkpoint: o.Checkpoint = None,
    skip_missing: o.SkipMissing = False,
    text_labels: o.TextLabels = False,
    ignore_case: o.IgnoreCase = False,
    encoding: o.Encoding = "utf-8",
    quotes: o.Quotes = None,
    header: o.Header = True,
    delimiter: o.Delimiter = None,
) -> None:
    """Say whether two models differ by more than noise on the same rows.

    Differences are those of --against minus --pred.

    \b
    Example:
      streammetrics compare predictions.csv --pred old --against new
    """
    from streammetrics import PairedAccumulator
    from streammetrics.cli.counting import counted
    from streammetrics.cli.models import declared
    from streammetrics.cli.output import write
    from streammetrics.core.selection import Selection
    from streammetrics.core.sink import sink_of
    from streammetrics.files.dialect import Dialect
    from streammetrics.files.discovery import find_sources
    from streammetrics.files.run import Run
    from streammetrics.metrics.intervals import tail

    tail(confidence)
    pair = PairedAccumulator(
        declared(labels, text_labels), missing="skip" if skip_missing else "raise"
    )
    selection = Selection.of(sink_of(pair).kind, true, [pred, against], count=count)
    dialect = Dialect(encoding, None, None, text_labels, ignore_case, quotes, header, delimiter)
    run = Run(find_sources(files), selection, pair, dialect=dialect, checkpoint=checkpoint)
    counts = counted(run, save)
    assert isinstance(counts, PairedAccumulator)
    write(dataclasses.replace(counts.report(confidence), _names=(pred, against)), o.Format(form))
