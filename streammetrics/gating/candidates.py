"""The paired comparison of candidate models with an old model, all in columns of one table.

Labels are counted in pairs, with one pass over the rows for each candidate. Scores, sets and
entities are counted model by model, with each row in the same bucket on every pass.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.accumulators.paired import PairedAccumulator
from streammetrics.arrays import Label
from streammetrics.errors import show
from streammetrics.gating.checks import ModelComparison, judge
from streammetrics.gating.evaluations import Evaluation
from streammetrics.gating.options import GateOptions
from streammetrics.gating.rules import WORSE
from streammetrics.gating.runs import parse_gate
from streammetrics.io.choices import choose_accumulators, declared_classes
from streammetrics.io.job import Job, TableSource
from streammetrics.io.job_plan import JobPlan, build_job
from streammetrics.io.options import SaveOptions, TableOptions, split_names
from streammetrics.io.pieces import plain_name
from streammetrics.io.planning import Grouping, open_tables, plan_job
from streammetrics.io.run import Target
from streammetrics.report.builders.comparisons import comparisons
from streammetrics.report.comparison import Comparison
from streammetrics.report.output import annotate_comparison
from streammetrics.report.verdict import Verdict


class CandidateResults(NamedTuple):
    """How the candidates did against the old model."""

    reports: list[Comparison]
    verdicts: dict[str, Verdict]  # by candidate; empty with neither a gate nor groups


class PairedComparison:
    """The passes that compare the candidates. Bad options are refused before any row is read."""

    def __init__(
        self,
        options: TableOptions,
        candidates: list[str],
        gates: GateOptions,
        confidence: float,
        saving: SaveOptions,
    ) -> None:
        self._options, self._candidates, self._confidence = options, candidates, confidence
        self._old, self._gate = options.predictions, parse_gate(gates, confidence)
        self._counts_pairs = not (self._old.score or self._old.task)
        self._has_groups = bool(Grouping.parse(options.groups).columns)
        self.n_filtered: int | None = None  # the rows that --where left out, once they are counted
        if self._gate.rules and self._old.pred is None and not self._old.score:
            raise ValueError(
                "A gate must know which model is the old one. Name its column with --pred or "
                "--score; --against is the new model, which the gate judges."
            )
        self._gate.require_groups(self._has_groups)
        self._require_distinct_models()
        self._passes = self._plan_passes(saving.checkpoint)
        self._require_metrics()
        if len(self._passes) > 1 and (saving.save or saving.checkpoint):
            raise ValueError("--save and --checkpoint take labels, and one --against.")

    def count(self, files: list[str], run: Callable[[Job], Target]) -> list[Evaluation]:
        """Have `run` count the job of each pass."""
        counted = []
        with open_tables(files, self._options.sources) as (rows, truth):
            if len(self._passes) > 1:
                _require_rereadable(rows, truth)
            for plan in self._passes:
                job = build_job(plan, rows, truth)
                counted.append(Evaluation.of(run(job)))
                self.n_filtered = job.n_filtered
        return counted

    def judge(self, counted: list[Evaluation]) -> CandidateResults:
        """Compare each candidate with the old model, from the results of `count`."""
        compared = self._match_with_old_model(counted)
        reports = comparisons([comparison.pairs[""] for comparison in compared], self._confidence)
        results = CandidateResults([], {})
        for name, comparison, report in zip(self._candidates, compared, reports, strict=True):
            verdict = (
                judge(self._gate, comparison) if self._gate.rules or self._has_groups else None
            )
            results.reports.append(annotate_comparison(report, comparison.names, verdict))
            if verdict:
                results.verdicts[name] = verdict
        return results

    def _require_distinct_models(self) -> None:
        if len(set(self._candidates)) < len(self._candidates):
            raise ValueError(f"--against names a model twice: {show(self._candidates)}.")
        old_columns = [*map(plain_name, self._old.predicted_columns)]
        for name in self._candidates:
            if [*map(plain_name, split_names([name]))] == old_columns:
                raise ValueError(
                    f"--against {name} is the old model's column too, so it would be compared with "
                    "itself. Both models must be columns of one table. For a model in another "
                    "file, save it with report --id --save, and use that state as --baseline."
                )

    def _require_metrics(self) -> None:
        gates_coverage = any(rule.is_of_coverage for rule in self._gate.having(WORSE))
        if gates_coverage and self._old.missing_policy == "skip":
            raise ValueError(
                "A row that one model lacks is skipped for both, so a gate on coverage could never "
                "fail. Use --missing wrong."
            )
        alone = choose_accumulators(self._old, self._options.text.text_labels)[0]
        self._gate.require_metrics_of(alone._sink.kind)

    def _plan_passes(self, checkpoint: str | None) -> list[JobPlan]:
        accumulator, predicted = self._plan_pairs() if self._counts_pairs else self._plan_models()
        columns = self._options.columns
        if not self._options.sources.truth:
            columns = replace(columns, id=None)  # the models share their rows without IDs
        needs_buckets = columns.weight is not None or not self._counts_pairs
        return [
            replace(
                plan_job(self._options, [accumulator], checkpoint),
                pred=names,
                columns=columns,
                independent_rows=needs_buckets and columns.cluster is None,
            )
            for names in predicted
        ]

    def _plan_pairs(self) -> tuple[BaseAccumulator, list[list[str]]]:
        """Return an empty accumulator of pairs, and both models' columns for each candidate."""
        classes = declared_classes(self._old, self._options.text.text_labels)
        pair = PairedAccumulator(classes, missing=self._old.missing_policy)
        return pair, [[*self._old.predicted_columns, name] for name in self._candidates]

    def _plan_models(self) -> tuple[BaseAccumulator, list[list[str]]]:
        """Return an empty accumulator, and each model's columns with the old model's first."""
        old, text_labels = self._old, self._options.text.text_labels
        accumulator, predicted = choose_accumulators(old, text_labels)[0], [old.predicted_columns]
        for name in self._candidates:
            new = replace(old, score=[name]) if old.score else replace(old, pred=name)
            if len(new.predicted_columns) != len(old.predicted_columns):
                raise ValueError(
                    f"--against {name} must name as many columns as the first model has, "
                    "in the same order and with commas between."
                )
            if _is_reordered(accumulator.labels, choose_accumulators(new, text_labels)[0].labels):
                raise ValueError(
                    f"Put the columns of --against {name} in the order {accumulator.labels}."
                )
            predicted.append(new.predicted_columns)
        return accumulator, predicted

    def _match_with_old_model(self, counted: list[Evaluation]) -> list[ModelComparison]:
        names = [(",".join(self._old.predicted_columns), name) for name in self._candidates]
        if self._counts_pairs:
            compared = list(map(ModelComparison.of_joint_counts, counted, names))
        elif any(run.whole.n_skipped() for run in counted):
            raise ValueError(
                "Some rows lack a value, and skipping them could judge the models on unlike rows. "
                "Keep only the rows that all models have answered."
            )
        else:
            old, *others = counted
            compared = [
                ModelComparison.of_runs(old, new, pair, same_rows=True)
                for new, pair in zip(others, names, strict=True)
            ]
        return [comparison._replace(n_candidates=len(names)) for comparison in compared]


def _is_reordered(old: Sequence[Label], new: Sequence[Label]) -> bool:
    """Whether a class has another place. Numbers may just be shifted, as p0,p1 beside q1,q2."""
    moved = [y for x, y in zip(old, new, strict=False) if x != y and y in old]
    return bool(moved) and (isinstance(moved[0], str) or {*old} == {*new})


def _require_rereadable(*tables: TableSource | None) -> None:
    if any(source.size is None for table in tables if table for source in table.files):
        raise ValueError(
            "This comparison reads the rows once for each model. Give it a file, not a pipe."
        )
