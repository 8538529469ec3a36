"""`streammetrics report`"""

from typing import Annotated

from streammetrics.cli import options as o


def report(
    files: o.Files,
    true: o.Truth = "y_true",
    pred: o.Pred = None,
    weight: o.Weight = None,
    count: o.Count = None,
    table: o.Table = None,
    truth: o.TruthFile = None,
    id_column: o.Id = None,
    truth_id: o.TruthId = None,
    where: o.Where = None,
    by: o.ByMany = None,
    bins: o.Bins = None,
    cluster: o.Cluster = None,
    score: o.Score = None,
    pos_label: o.PosLabel = "1",
    logits: o.Logits = False,
    threshold: o.Threshold = None,
    labels: o.Labels = None,
    task: o.OfLists = None,
    scheme: o.Scheme = None,
    time: o.Time = None,
    every: Annotated[
        str | None,
        o.option("--every", "SPAN", "The timeline's step, as 1h, 1w or 1mo.  [default: 1d]"),
    ] = None,
    tz: o.Zone = None,
    form: o.Output = o.Format.text,
    digits: o.Digits = 2,
    confidence: o.Confidence = None,
    matrix: o.Matrix = False,
    iou: o.Iou = False,
    confused: o.Confused = 0,
    fail_under: o.FailUnder = None,
    fail_over: o.FailOver = None,
    fail_group_under: o.FailGroupUnder = None,
    baseline: o.Baseline = None,
    fail_if_worse: o.FailIfWorse = None,
    if_unsure: o.WhenUnsure = o.IfUnsure.fail,
    save: o.Save = None,
    origin: o.Origin = None,
    checkpoint: o.Checkpoint = None,
    missing: o.WhenMissing = None,
    skip_missing: o.SkipMissing = False,
    text_labels: o.TextLabels = False,
    ignore_case: o.IgnoreCase = False,
    encoding: o.Encoding = "utf-8",
    decimal: o.Decimal = None,
    time_format: o.TimeFormat = None,
    quotes: o.Quotes = None,
    header: o.Header = True,
    delimiter: o.Delimiter = None,
) -> None:
    """Print the classification report of files of any size.

    \b
    Examples:
      streammetrics report predictions.csv --confused 5
      streammetrics report 'logs/*.parquet' --true label --pred guess --by region
      streammetrics report scores.csv --score p --pos-label spam --format html > report.html
      streammetrics report logs/ --time timestamp --every 1d --checkpoint run.state
      streammetrics report answers.jsonl --pred out.label --truth gold.csv --id id --missing wrong
      streammetrics report postgresql://me@db/shop --table predictions --where model=v2
      streammetrics report tagged.conll --task spans --scheme IOB2
      streammetrics report predictions.csv --fail-under macro-f1=0.9
      streammetrics report predictions.csv --by region --by device --bins age=30,50
      streammetrics report new.csv --id row --baseline old.state --fail-if-worse accuracy=0.01
    """
    from streammetrics import TimeWindow
    from streammetrics.cli import counting, models
    from streammetrics.cli.output import Output, parse_gate
    from streammetrics.cli.saving import Destination
    from streammetrics.cli.terminal import say
    from streammetrics.io.dialect import Dialect
    from streammetrics.io.job import Job
    from streammetrics.io.run import Target
    from streammetrics.io.spec import ColumnSpec
    from streammetrics.monitor.calendars import length_of

    gate = parse_gate(
        under=fail_under,
        over=fail_over,
        group_under=fail_group_under,
        if_worse=fail_if_worse,
        if_unsure=if_unsure,
        confidence=confidence,
    )
    output = Output(
        form=form,
        digits=digits,
        confidence=confidence,
        matrix=matrix,
        confused=confused,
        iou=iou,
        gate=gate,
        baseline_location=baseline,
    )
    output.check_save(save)
    if weight and (confidence or baseline):
        say("Note", "A row is one draw. If its weight is a number of rows, pass it as --count.")
    if every and not time:
        raise ValueError("--every needs --time, the column of times.")
    described = models.Flags(
        pred, score, pos_label, logits, threshold, labels, text_labels, task, scheme, true
    )
    columns, grouping = described.columns(), models.Grouping.of(by, bins)
    accumulators = described.accumulators(models.when_missing(missing, skip_missing))
    accumulators = list(map(grouping.applied, accumulators))
    # Intervals for weights, sets and entities need the rows dealt into buckets. Unweighted labels
    # and scores give most intervals without, and then stay mergeable with any other plain state.
    kind, is_tested = accumulators[0]._sink.kind, bool(confidence or baseline)
    is_plain = weight is None and "matrix" in kind.offers
    deals = cluster is None and (is_tested or kind.slicing is not None) and not is_plain
    selection = ColumnSpec.of(
        kind,
        described.truths(),
        columns,
        weight,
        grouping.argument,
        count,
        where=counting.conditions(where),
        cluster=True if deals else cluster,
    )._replace(deals_lists=is_tested and cluster is None and len(accumulators) > 1)
    targets: list[Target] = [*accumulators]
    if time:
        length_of(step := every or "1d", "--every")
        targets = [TimeWindow(model, None, step, max_ahead=None, tz=tz) for model in accumulators]
    dialect = Dialect(
        encoding, decimal, time_format, text_labels, ignore_case, quotes, header, delimiter
    )
    if_lists = targets[1] if targets[1:] else None
    with counting.opened(files, table, truth) as (rows, true_rows):
        join = true_rows, id_column, truth_id
        job = Job(rows, selection, targets[0], if_lists, time, dialect, checkpoint, *join)
        output.check_plan(targets, job.options())
        if score and labels is None:
            counting.require_named_classes(job)
        counts = counting.counted(job, Destination(save, origin))
    about = {
        "Source": table or rows.name(""),
        "Truth": true + (f", from {true_rows.name('')}" if true_rows else ""),
        "Scores" if score else "Prediction": ", ".join(columns),
        "Groups": ", ".join(grouping.columns),
        "Clusters": cluster,
        "Weights": weight,
        "Only where": ", ".join(where or ()),
    }
    output.show(counts, {title: text for title, text in about.items() if text}, job.n_filtered)
