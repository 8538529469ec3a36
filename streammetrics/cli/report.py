"""`streammetrics report`"""

from streammetrics.cli.options import Files, OutputOptions
from streammetrics.cli.terminal import say
from streammetrics.gating.options import GateOptions
from streammetrics.io.options import SaveOptions, TableOptions, TimelineOptions


def report(
    files: Files,
    table: TableOptions,
    timeline: TimelineOptions,
    output: OutputOptions,
    gates: GateOptions,
    saving: SaveOptions,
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
      streammetrics report predictions.csv --task audit --truth reviewed.csv --id id --judge llm
      streammetrics report predictions.csv --fail-under macro-f1=0.9
      streammetrics report predictions.csv --by region --by device --bins age=30,50
      streammetrics report new.csv --id row --baseline old.state --fail-if-worse accuracy=0.01
    """
    from streammetrics.cli.counting import count_and_save
    from streammetrics.cli.output import check_save, print_report
    from streammetrics.gating.runs import RunGate
    from streammetrics.io.job_plan import build_job
    from streammetrics.io.planning import Grouping, open_tables, plan_report

    gate = RunGate(gates, output.confidence)
    check_save(saving.save, gate)
    needs_intervals = bool(output.confidence or gates.baseline)
    if table.columns.weight and needs_intervals:
        say("Note", "A row is one draw. If its weight is a number of rows, pass it as --count.")
    plan = plan_report(table, timeline, saving.checkpoint, needs_intervals)
    with open_tables(files, table.sources) as (rows, truth):
        job = build_job(plan, rows, truth)
        gate.check_plan(plan.targets, job.options())
        counts = count_and_save(job, saving)
    predictions = table.predictions
    about = {
        "Source": table.sources.table or rows.name(""),
        "Truth": predictions.true + (f", from {truth.name('')}" if truth else ""),
        "Scores" if predictions.score else "Prediction": ", ".join(predictions.predicted_columns),
        "Judge": table.columns.judge,
        "Groups": ", ".join(Grouping.parse(table.groups).columns),
        "Clusters": table.columns.cluster,
        "Weights": table.columns.weight,
        "Only where": ", ".join(table.groups.where or ()),
    }
    facts = {title: text for title, text in about.items() if text}
    print_report(counts, output, gate, facts, job.n_filtered)
