"""`streammetrics report`"""

import typer

from streammetrics.cli.options import CostOptions, Files, OutputOptions
from streammetrics.cli.terminal import say
from streammetrics.gating.options import GateOptions
from streammetrics.io.options import SaveOptions, TableOptions, TimelineOptions


def report(
    context: typer.Context,
    files: Files,
    table: TableOptions,
    timeline: TimelineOptions,
    output: OutputOptions,
    costs: CostOptions,
    gates: GateOptions,
    saving: SaveOptions,
) -> None:
    """Print the classification report of files of any size.

    \b
    Examples:
      # Precision, recall and F1, from the columns y_true and y_pred
      streammetrics report predictions.csv
      # Other columns, with figures for each region and the worst confusions
      streammetrics report 'parts/*.parquet' --true label --pred guess --by region --confused 5
      # Probabilities, as a web page
      streammetrics report predictions.csv --score p --pos-label spam --format html > report.html
      # Where the model is weak, and how it did each day
      streammetrics report predictions.csv --by region --bins age=30,50
      streammetrics report predictions.csv --time at --every 1d
      # True labels in another file, or rows in a database
      streammetrics report answers.jsonl --pred out.label --truth gold.csv --id id
      streammetrics report shop.sqlite --table predictions --where region=EU
      # Entities, and an estimate from a few reviewed rows
      streammetrics report tagged.conll --task spans --scheme IOB2
      streammetrics report answers.jsonl --task audit --pred out.label --truth few.csv --id id
      # Gates for CI: a fixed bound, and no drop from a saved run
      streammetrics report predictions.csv --fail-under macro-f1=0.8 --save old.state
      streammetrics report predictions.csv --baseline old.state --fail-if-worse accuracy=0.01

    Give a column by its name, by its number, or by a path into nested data such as out.label.

    Text, Markdown and HTML shorten a label or group of over 120 characters to its two ends and a
    digest that keeps it distinct. JSON and CSV have it whole.
    """
    from streammetrics.cli.counting import count_and_save
    from streammetrics.cli.output import check_save, print_report
    from streammetrics.gating.runs import RunGate
    from streammetrics.io.confidences import advise_pos_label
    from streammetrics.io.job_plan import build_job
    from streammetrics.io.planning import Grouping, open_tables, plan_report
    from streammetrics.report.builders import point_table

    costs.apply(context)
    gate = RunGate(gates, output.confidence)
    check_save(saving.save, gate)
    needs_intervals = bool(output.confidence or gates.baseline)
    if table.columns.weight and needs_intervals:
        say("Note", "A row is one draw. If its weight is a number of rows, pass it as --count.")
    plan = plan_report(table, timeline, saving.checkpoint, needs_intervals)
    # An operating point that these counts cannot give is refused before any row is read.
    point_table.checked(plan.targets[0]._sink.kind, output.operating_point or ())
    with open_tables(files, table.sources) as (rows, truth):
        job = build_job(plan, rows, truth)
        gate.check_plan(plan.targets, job.options())
        counts = count_and_save(job, saving)
    predictions = table.predictions
    if predictions.pred_score and (advice := advise_pos_label(counts)):
        say("Note", advice)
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
