"""The paired comparison of candidate models with an old model, all in columns of one table.

Labels are counted in pairs, with one pass over the rows for each candidate. Scores, sets and
entities are counted model by model, with each row in the same bucket on every pass. The scores of
independent rows then get a joint pass, so that the verdict does not depend on those buckets.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.accumulators.paired import PairedAccumulator
from streammetrics.accumulators.score_pairs import JointScores, ScorePairKind, StackedScorePairKind
from streammetrics.arrays import Label
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.errors import show
from streammetrics.gating.checks import ModelComparison, judge
from streammetrics.gating.evaluations import Evaluation
from streammetrics.gating.options import GateOptions
from streammetrics.gating.rules import WORSE
from streammetrics.gating.runs import parse_gate
from streammetrics.io.choices import choose_accumulators, declared_classes
from streammetrics.io.job import Job
from streammetrics.io.job_plan import JobPlan, build_job
from streammetrics.io.options import PredictionOptions, SaveOptions, TableOptions, split_names
from streammetrics.io.pieces import is_position, plain_name
from streammetrics.io.planning import Grouping, open_tables, plan_job
from streammetrics.io.run import Target
from streammetrics.io.spec import Names
from streammetrics.metrics import costs, totals
from streammetrics.report.builders.comparisons import comparisons
from streammetrics.report.comparison import Comparison
from streammetrics.report.output import annotate_comparison
from streammetrics.report.verdict import Verdict
from streammetrics.stats.comparison import ModelPair
from streammetrics.stats.subjects import decided

# Makes the job of a pass over these models, of which 0 is the old one.
JobBuilder = Callable[[JobPlan, Sequence[int]], Job]
JobRunner = Callable[[Job, SaveOptions], Target]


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
        self._n_skipped_by_all = 0  # rows that are known to be skipped for every model
        self._saving, self._reads_pipe = saving, False
        self._skipped_by_old: dict[str, int] = {}  # by group, if a gate needs to know
        self._old_name = self._name_old_model()
        self._gate.require_groups(self._has_groups)
        self._passes = self._plan_passes(saving.checkpoint)
        self._require_metrics()
        if len(self._passes) > 1 and (saving.save or saving.checkpoint):
            raise ValueError("--save and --checkpoint take labels, and one --against.")

    def count(self, files: list[str], run: JobRunner) -> list[Evaluation]:
        """Have `run` count the job of each pass."""
        with self._open(files) as build:
            return self._count(build, run)

    @contextlib.contextmanager
    def _open(self, files: list[str]) -> Iterator[JobBuilder]:
        with open_tables(files, self._options.sources) as (rows, truth):
            sources = [*rows.files, *(truth.files if truth else ())]
            self._reads_pipe = any(source.size is None for source in sources)
            if self._reads_pipe and len(self._passes) > 1:
                raise ValueError(
                    "This comparison reads the rows once for each model. Give it a file, not a "
                    "pipe."
                )
            yield lambda plan, models: build_job(plan, rows, truth)

    def _count(self, build: JobBuilder, run: JobRunner) -> list[Evaluation]:
        counted = []
        for place, plan in enumerate(self._passes):
            job = build(plan, [0, place + 1] if self._counts_pairs else [place])
            counted.append(Evaluation.of(run(job, self._saving)))
            self.n_filtered = job.n_filtered
        for place, plan in enumerate(self._passes[1:], 1):
            if joint := self._plan_joint_scores(plan, counted[0].whole, counted[place].whole):
                counted.append(Evaluation.of(run(build(joint, [0, place]), SaveOptions())))
        if (
            self._counts_pairs
            and self._gate.having(WORSE)
            and any(x.whole.n_skipped() for x in counted)
        ):
            self._skipped_by_old = self._count_skipped_by_old(build, run)
        return counted

    def _count_skipped_by_old(self, build: JobBuilder, run: JobRunner) -> dict[str, int]:
        """A pipe cannot be read again, so all its skipped rows count against the new model."""
        if self._reads_pipe:
            return {}
        alone = self._count_alone(0, build, run)
        groups = {where: part.n_skipped for where, part in alone.described_groups().items()}
        return {"": alone.whole.n_skipped()} | groups

    def _count_alone(self, model: int, build: JobBuilder, run: JobRunner) -> Evaluation:
        """Pair a model with itself, so that only the rows that it lacks are skipped."""
        plan = self._passes[max(model - 1, 0)]
        plan = replace(plan, pred=[plan.pred[min(model, 1)]] * 2, checkpoint=None)
        return Evaluation.of(run(build(plan, [model, model]), SaveOptions()))

    def _plan_joint_scores(
        self, plan: JobPlan, old: Counts[Kind], new: Counts[Kind]
    ) -> JobPlan | None:
        """Plan the pass over the old model's scores and those of `plan`, if it is of any use."""
        is_plain = {Feature.CURVES, Feature.MATRIX} <= old.kind.offers and plan.independent_rows
        has_same_rows = old.n_samples() and not (old.n_skipped() or new.n_skipped())
        if not (is_plain and has_same_rows and old.width == new.width):
            return None
        columns = [*_in_class_order(self._passes[0].pred, old), *_in_class_order(plan.pred, new)]
        kind = (ScorePairKind if len(columns) == 2 else StackedScorePairKind).of(old, new)
        joint = plan_job(self._options, [JointScores(kind)], None)
        return replace(joint, pred=columns, columns=plan.columns, scores_name_classes=False)

    def judge(self, counted: list[Evaluation]) -> CandidateResults:
        """Compare each candidate with the old model, from the results of `count`."""
        compared = self._match_with_old_model(counted)
        for comparison in compared:
            self._require_other_column(comparison)
        if costs.in_force():
            sides = (decided(side) for x in compared for side in x.pairs[""][:2])
            costs.require_classes([*dict.fromkeys(x for side in sides for x in side.classes())])
        reports = comparisons([comparison.pairs[""] for comparison in compared], self._confidence)
        results = CandidateResults([], {})
        for name, comparison, report in zip(self._candidates, compared, reports, strict=True):
            verdict = self._judge(comparison) if self._gate.rules or self._has_groups else None
            results.reports.append(annotate_comparison(report, comparison.names, verdict))
            if verdict:
                results.verdicts[name] = verdict
        return results

    def _judge(self, comparison: ModelComparison) -> Verdict:
        return judge(self._gate, comparison)

    def _name_old_model(self) -> str:
        """Return its name, and refuse options that do not tell it from the candidates."""
        if self._gate.rules and self._old.pred is None and not self._old.score:
            raise ValueError(
                "A gate must know which model is the old one. Name its column with --pred or "
                "--score; --against is the new model, which the gate judges."
            )
        if len(set(self._candidates)) < len(self._candidates):
            raise ValueError(f"--against names a model twice: {show(self._candidates)}.")
        old_columns = [*map(plain_name, self._old.predicted_columns)]
        for name in self._candidates:
            if [*map(plain_name, split_names([name]))] == old_columns:
                raise ValueError(
                    f"--against {name} is the old model's column too, so it would be compared with "
                    "itself. If each model has its own file, give both files and --id, and leave "
                    "out --against."
                )
        return ",".join(self._old.predicted_columns)

    def _options_of(self, candidate: str) -> PredictionOptions:
        old = self._old
        return replace(old, score=[candidate]) if old.score else replace(old, pred=candidate)

    def _require_other_column(self, comparison: ModelComparison) -> None:
        """A position and a name may be one column. That shows only as models that never differ."""
        old, new = comparison.names
        ways = [[_way_of_naming(x) for x in split_names([names])] for names in (old, new)]
        if ways[0] != ways[1] and comparison.pairs[""].is_identical():
            raise ValueError(
                f"--against {new} agrees with {old} in every row, so both may be the same column. "
                "Give both models by name, or both by their position from the left."
            )

    def _require_metrics(self) -> None:
        gates_coverage = any(rule.is_of_coverage for rule in self._gate.having(WORSE))
        if gates_coverage and self._old.missing_policy == "skip":
            raise ValueError(
                "A row that one model lacks is skipped for both, so a gate on coverage could never "
                "fail. Use --missing wrong."
            )
        self._gate.require_metrics_of(self._accumulator_for(self._old)._sink.kind)

    def _accumulator_for(self, model: PredictionOptions) -> BaseAccumulator:
        text = self._options.text
        return choose_accumulators(model, text.text_labels, text.relabel)[0]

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
        new = (self._options_of(name).predicted_columns for name in self._candidates)
        return pair, [[*self._old.predicted_columns, *columns] for columns in new]

    def _plan_models(self) -> tuple[BaseAccumulator, list[list[str]]]:
        """Return an empty accumulator, and each model's columns with the old model's first."""
        old = self._old
        accumulator, predicted = self._accumulator_for(old), [old.predicted_columns]
        for name in self._candidates:
            new = self._options_of(name)
            if len(new.predicted_columns) != len(old.predicted_columns):
                raise ValueError(
                    f"--against {name} must name as many columns as the first model has, "
                    "in the same order and with commas between."
                )
            if _is_reordered(accumulator.labels, self._accumulator_for(new).labels):
                raise ValueError(
                    f"Put the columns of --against {name} in the order {accumulator.labels}."
                )
            predicted.append(new.predicted_columns)
        return accumulator, predicted

    def _match_with_old_model(self, counted: list[Evaluation]) -> list[ModelComparison]:
        names = [(self._old_name, name) for name in self._candidates]
        if self._counts_pairs:
            compared = list(map(ModelComparison.of_joint_counts, counted, names))
        elif any(run.whole.n_skipped() > self._n_skipped_by_all for run in counted):
            raise ValueError(
                "Some rows lack a value, and skipping them could judge the models on unlike rows. "
                "Keep only the rows that all models have answered."
            )
        else:
            old, *others = counted[: len(self._passes)]
            compared = [
                ModelComparison.of_runs(old, new, pair, same_rows=True)
                for new, pair in zip(others, names, strict=True)
            ]
            if len(joints := counted[len(self._passes) :]) == len(compared):
                compared = list(map(_with_joint_counts, compared, joints))
        return [
            x._replace(n_candidates=len(names), skipped_by_old=self._skipped_by_old)
            for x in compared
        ]


def _in_class_order(columns: Names, counts: Counts[Kind]) -> list[str]:
    """Return a model's columns in the order in which its own pass matched them with the classes."""
    return list(counts.fields if {*counts.fields} == {*columns} else columns)


def _with_joint_counts(comparison: ModelComparison, joint: Evaluation) -> ModelComparison:
    """Add the joint counts of the scores, unless they took columns for other classes."""
    whole, groups = comparison.pairs[""], joint.described_groups().items()
    own = [totals.accuracy(decided(side)) for side in (whole.a, whole.b)]
    if not np.allclose(own, ModelPair.of(joint.whole).values("accuracy"), rtol=1e-9, atol=0):
        return comparison
    parts = {"": joint.whole} | {where: part.counts for where, part in groups}
    pairs = {where: x._replace(joint=parts.get(where)) for where, x in comparison.pairs.items()}
    return comparison._replace(pairs=pairs, parts={})


def _way_of_naming(column: str) -> str:
    if not is_position(column):
        return "name"
    return "position from the right" if column.startswith("-") else "position from the left"


def _is_reordered(old: Sequence[Label], new: Sequence[Label]) -> bool:
    """Whether a class has another place. Numbers may just be shifted, as p0,p1 beside q1,q2."""
    moved = [y for x, y in zip(old, new, strict=False) if x != y and y in old]
    return bool(moved) and (isinstance(moved[0], str) or {*old} == {*new})
