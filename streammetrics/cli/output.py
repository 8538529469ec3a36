"""From counts to standard output and an exit code."""

import sys
from collections.abc import Sequence
from pathlib import PurePath

from streammetrics.cli.options import OutputOptions
from streammetrics.cli.terminal import GateFailed, say
from streammetrics.core.kind import Feature
from streammetrics.gating.evaluations import has_row_ids, whole_of
from streammetrics.gating.runs import RunGate
from streammetrics.io.run import Target
from streammetrics.monitor.time_windows import DecayWindow
from streammetrics.remote import redacted
from streammetrics.report.builders import point_table
from streammetrics.report.comparison import Comparison
from streammetrics.report.explanation import blocks as explanations
from streammetrics.report.output import annotate_report, render
from streammetrics.report.ranking import Ranking
from streammetrics.report.report import Report
from streammetrics.report.verdict import Verdict


def check_save(save: str | None, gate: RunGate) -> None:
    """Warn of a --save that looks like the name of a report, and refuse the baseline's name."""
    if save is None:
        return
    if PurePath(name := redacted(save)).suffix in (".html", ".json", ".md"):
        say("Warning", f"--save writes counts, not a report. For one, use --format and > {name}.")
    gate.protect_baseline(save)


def print_report(
    counts: Target,
    options: OutputOptions,
    gate: RunGate,
    about: dict[str, str],
    n_filtered: int | None = None,
) -> None:
    """Print the report of the counts with the gate's verdict. `about` says what was counted."""
    gate.require_metrics_of(counts)
    arguments = _report_arguments(counts, options)
    source = counts.snapshot() if isinstance(counts, DecayWindow) else counts
    report: Report | Comparison = source.report(**arguments)  # type: ignore[union-attr]
    verdict = gate.judge(source, about["Source"])
    if isinstance(report, Report):
        if names := options.operating_point:
            report = Report(point_table.with_points(report._summary, whole_of(source), names))
        report = annotate_report(
            report,
            about=about,
            n_filtered=n_filtered,
            verdict=verdict,
            has_row_ids=has_row_ids(source),
            matrix=options.matrix,
            confused=options.confused,
        )
    write([report], options.format)
    conclude({"": verdict} if verdict else {})


def _report_arguments(counts: Target, options: OutputOptions) -> dict[str, float]:
    """Return the arguments of `counts.report`, and refuse flags that these counts cannot show."""
    kind, shows_confusion = counts._sink.kind, options.matrix or options.confused
    is_pair = Feature.PAIR in kind.offers
    if shows_confusion and Feature.MATRIX not in kind.offers:
        raise ValueError("--matrix and --confused need one label per row.")
    if shows_confusion and (is_pair or options.format == "csv"):
        where = "a comparison" if is_pair else "CSV"
        say("Warning", f"--matrix and --confused have no effect on {where}.")
    point_table.checked(kind, options.operating_point or ())
    if options.iou and (is_pair or Feature.ENTITIES in kind.offers):
        raise ValueError("--iou needs the counts of one model, and not of entities.")
    if Feature.ESTIMATES in kind.offers and (options.confidence or options.iou):
        raise ValueError("Estimates take no --confidence or --iou.")
    arguments: dict[str, float] = {} if is_pair else {"digits": options.digits}
    if options.confidence:
        arguments["confidence"] = options.confidence
    if options.iou:
        arguments["iou"] = True
    return arguments


def write(reports: Sequence[Report | Comparison] | Ranking, form: str) -> None:
    sys.stdout.write(render(reports, form))
    sys.stdout.flush()


def conclude(verdicts: dict[str, Verdict]) -> None:
    """Repeat the verdicts on standard error, each after its prefix, and exit if one has failed."""
    for prefix, verdict in verdicts.items():
        for doubt in verdict.doubts():
            say("Warning", prefix + doubt)
        for failure in verdict.failures():
            say("Failed", prefix + failure)
        if verdict.explanation and not verdict.passed:
            say("Why", prefix + explanations.summary(verdict.explanation))
        if verdict.unexplained:
            say("Note", prefix + verdict.unexplained)
    if not all(verdict.passed for verdict in verdicts.values()):
        raise GateFailed
