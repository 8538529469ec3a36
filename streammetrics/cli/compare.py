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
    table: o.Table = None,
    truth: o.TruthFile = None,
    id_column: o.Id = None,
    where: o.Where = None,
    labels: o.Labels = None,
    confidence: Annotated[float, o.option("--confidence", "LEVEL", "Of the intervals.")] = 0.95,
    form: Annotated[Format, o.option("--format", None, "How to write the result.")] = Format.text,
    save: o.Save = None,
    checkpoint: o.Checkpoint = None,
    missing: o.WhenMissing = None,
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
    from streammetrics.cli import counting
    from streammetrics.cli.models import declared, when_missing
    from streammetrics.cli.output import write
    from streammetrics.cli.terminal import say
    from streammetrics.core.selection import Selection
    from streammetrics.core.sink import sink_of
    from streammetrics.files.dialect import Dialect
    from streammetrics.metrics.intervals import tail
    from streammetrics.tables.job import Job

    tail(confidence)
    pair = PairedAccumulator(
        declared(labels, text_labels), missing=when_missing(missing, skip_missing)
    )
    selection = Selection.of(
        sink_of(pair).kind, true, [pred, against], count=count, where=counting.conditions(where)
    )
    dialect = Dialect(encoding, None, None, text_labels, ignore_case, quotes, header, delimiter)
    with counting.opened(files, table, truth) as (rows, true_rows):
        job = Job(rows, selection, pair, None, None, dialect, checkpoint, true_rows, id_column)
        counts = counting.counted(job, save)
    if job.n_filtered:
        say("Note", f"Rows that --where left out: {job.n_filtered:,}.")
    assert isinstance(counts, PairedAccumulator)
    write(dataclasses.replace(counts.report(confidence), _names=(pred, against)), o.Format(form))
