"""`streammetrics compare`"""

import enum
from typing import Annotated

from streammetrics.cli import options as o


class Format(enum.StrEnum):
    """How a comparison is written."""

    text = "text"
    json = "json"
    markdown = "markdown"
    html = "html"


def compare(
    files: o.Files,
    against: Annotated[
        list[str], o.option("--against", "COL", "The new model's predictions. Repeat it for more.")
    ],
    pred: Annotated[
        str | None, o.option("--pred", "COL", "The old model's labels.  [default: y_pred]")
    ] = None,
    true: o.Truth = "y_true",
    score: o.Score = None,
    pos_label: o.PosLabel = "1",
    logits: o.Logits = False,
    threshold: o.Threshold = None,
    task: o.OfLists = None,
    scheme: o.Scheme = None,
    weight: o.Weight = None,
    cluster: o.Cluster = None,
    by: o.ByMany = None,
    bins: o.Bins = None,
    fail_if_worse: o.FailIfWorse = None,
    if_unsure: o.WhenUnsure = o.IfUnsure.fail,
    fail_under: o.FailUnder = None,
    fail_over: o.FailOver = None,
    fail_group_under: o.FailGroupUnder = None,
    count: o.Count = None,
    table: o.Table = None,
    truth: o.TruthFile = None,
    id_column: o.Id = None,
    truth_id: o.TruthId = None,
    where: o.Where = None,
    labels: o.Labels = None,
    confidence: Annotated[float, o.option("--confidence", "LEVEL", "Of the intervals.")] = 0.95,
    form: Annotated[Format, o.option("--format", None, "How to write the result.")] = Format.text,
    save: o.Save = None,
    origin: o.Origin = None,
    checkpoint: o.Checkpoint = None,
    missing: o.WhenMissing = None,
    skip_missing: o.SkipMissing = False,
    text_labels: o.TextLabels = False,
    ignore_case: o.IgnoreCase = False,
    encoding: o.Encoding = "utf-8",
    decimal: o.Decimal = None,
    quotes: o.Quotes = None,
    header: o.Header = True,
    delimiter: o.Delimiter = None,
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
    from streammetrics.cli import contest, counting, models
    from streammetrics.cli.output import conclude, parse_gate, write
    from streammetrics.cli.saving import Destination
    from streammetrics.cli.terminal import say
    from streammetrics.gating.checks import judge
    from streammetrics.gating.evaluations import Evaluation
    from streammetrics.io.dialect import Dialect
    from streammetrics.io.job import Job
    from streammetrics.io.spec import ColumnSpec
    from streammetrics.report.builders.comparisons import comparisons
    from streammetrics.report.output import annotate_comparison

    gate = parse_gate(
        under=fail_under,
        over=fail_over,
        group_under=fail_group_under,
        if_worse=fail_if_worse,
        if_unsure=if_unsure,
        confidence=confidence,
    )
    if gate.rules and pred is None and not score:
        raise ValueError(
            "A gate must know which model is the old one. Name its column with --pred or --score; "
            "--against is the new model, which the gate judges."
        )
    grouping = models.Grouping.of(by, bins)
    gate.require_groups(bool(grouping.columns))
    first = models.Flags(
        pred, score, pos_label, logits, threshold, labels, text_labels, task, scheme, true
    )
    when_missing = models.when_missing(missing, skip_missing)
    passes = contest.passes(first, against, when_missing)
    if when_missing == "skip":
        contest.refuse_coverage(gate)
    gate.require_metrics_of(first.accumulators()[0]._sink.kind)
    if len(passes) > 1 and (save or checkpoint):
        raise ValueError("--save and --checkpoint take labels, and one --against.")
    deals = cluster is None and (weight is not None or not contest.is_joint(first))
    dialect = Dialect(encoding, decimal, None, text_labels, ignore_case, quotes, header, delimiter)
    counted = []
    with counting.opened(files, table, truth) as (rows, true_rows):
        if len(passes) > 1:
            contest.require_rereading(rows, true_rows)
        for blank, columns in passes:
            target = grouping.applied(blank)
            selection = ColumnSpec.of(
                target._sink.kind,
                first.truths(),
                columns,
                weight,
                grouping.argument,
                count,
                where=counting.conditions(where),
                cluster=True if deals else cluster,
            )
            # The models share their rows already, so IDs are needed only for a join.
            join = true_rows, id_column if truth else None, truth_id
            job = Job(rows, selection, target, None, None, dialect, checkpoint, *join)
            if score and labels is None:
                counting.require_named_classes(job)
            counted.append(Evaluation.of(counting.counted(job, Destination(save, origin))))
    if job.n_filtered:
        say("Note", f"Rows that --where left out: {job.n_filtered:,}.")
    matchups = contest.matchups(counted, first, against)
    reports, verdicts = comparisons([x.pairs[""] for x in matchups], confidence), {}
    for place, matchup in enumerate(matchups):
        verdict = judge(gate, matchup) if gate.rules or grouping.columns else None
        reports[place] = annotate_comparison(reports[place], matchup.names, verdict)
        if verdict:
            verdicts[f"With {matchup.names[1]}: "] = verdict
    write(reports, o.Format(form))
    conclude(verdicts)
