"""The comparison of models that each have a file, the first being the baseline.

The files are joined by ID, and then compared like the columns of one table. What is new here is
that a file may lack rows. That must neither pass a gate nor earn a model a rank or a verdict.
"""

import contextlib
import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from streammetrics.gating.candidates import (
    CandidateResults,
    JobBuilder,
    JobRunner,
    PairedComparison,
)
from streammetrics.gating.checks import ModelComparison, missing_rows
from streammetrics.gating.evaluations import Evaluation
from streammetrics.gating.options import GateOptions
from streammetrics.gating.rules import UNDER, WORSE
from streammetrics.io.job import open_sources
from streammetrics.io.job_plan import build_job
from streammetrics.io.model_join import ModelJoin
from streammetrics.io.options import PredictionOptions, SaveOptions, TableOptions
from streammetrics.io.planning import open_tables
from streammetrics.metrics import registry
from streammetrics.remote import redacted
from streammetrics.report.comparison import ComparisonSummary
from streammetrics.report.ranking import Outcome, RankedModel, Ranking, Standing
from streammetrics.report.verdict import Check, Verdict
from streammetrics.stats.comparison import ModelPair
from streammetrics.stats.intervals import leaves_out_zero

_RANKED_BY = ("roc-auc", "micro-f1", "accuracy")  # the first of these that the models have


class _OwnRows(NamedTuple):
    """What is known of one model apart from the others."""

    n_samples: int  # the rows on which it can be judged
    figures: dict[str, float]


class FileComparison(PairedComparison):
    """Like its base, with a file for each model in place of a column."""

    def __init__(
        self,
        files: list[str],
        options: TableOptions,
        gates: GateOptions,
        confidence: float,
        saving: SaveOptions,
        has_short_names: bool,
    ) -> None:
        _require_flags(files, options, saving)
        self._given = _name_models(files)
        short = _without_shared_folder(self._given)
        self._names = short if has_short_names else self._given
        relabel = options.text.relabel
        for name, given in zip(short, self._given, strict=True):  # It may name a model either way.
            if relabel and name not in self._given:
                relabel = [x.replace(f" of {name}:", f" of {given}:") for x in relabel]
        options = replace(options, text=replace(options.text, relabel=relabel))
        self._own: list[_OwnRows] = []  # only if rows were skipped
        super().__init__(options, self._names[1:], gates, confidence, saving)

    def _name_old_model(self) -> str:
        return self._names[0]

    def _require_other_column(self, comparison: ModelComparison) -> None:
        """Two files may well hold the same answers."""

    def _options_of(self, candidate: str) -> PredictionOptions:
        return self._old

    @contextlib.contextmanager
    def _open(self, files: list[str]) -> Iterator[JobBuilder]:
        with contextlib.ExitStack() as stack:
            first, truth = stack.enter_context(open_tables(files[:1], self._options.sources))
            others = [stack.enter_context(open_sources(x, None, first.table))[0] for x in files[1:]]
            models = dict(zip(self._given, [first, *others], strict=True))
            self._tables, self._truth = [first, *others], truth
            job = build_job(self._passes[0], first, truth)
            self._join = join = ModelJoin(models, job, str(self._options.columns.id))
            stack.enter_context(join.opened())
            yield lambda plan, models: join.job_for(build_job(plan, first, truth), models)

    def _count(self, build: JobBuilder, run: JobRunner) -> list[Evaluation]:
        counted = super()._count(build, run)
        if not self._counts_pairs:  # Only each model's own file has its predicted labels.
            for table, own in zip(self._tables, counted, strict=False):
                build_job(self._passes[0], table, self._truth).check_scores(own.whole)
        self.n_filtered, self._n_skipped_by_all = self._join.n_filtered, self._join.n_unjudgeable
        if self._counts_pairs and any(pair.whole.n_skipped() for pair in counted):
            for model in range(len(self._names)):
                pair = ModelPair.of(self._count_alone(model, build, run).whole)
                figures = {registry.title_of(x): pair.values(x)[0] for x in pair.usual_metrics()}
                self._own.append(_OwnRows(pair.a.n_samples(), figures))
        return counted

    def _judge(self, comparison: ModelComparison) -> Verdict:
        verdict = super()._judge(comparison)
        checks = self._check_absent_ids(comparison) if verdict.is_gate else []
        return verdict._replace(checks=[*checks, *verdict.checks])

    def _check_absent_ids(self, comparison: ModelComparison) -> Iterator[Check]:
        """Fail a gate that the absent rows could have helped to pass."""
        (old, new), gate = comparison.names, self._gate
        absent = dict(zip(self._names, self._join.absent, strict=True))
        is_skipped, n_rows = self._old.missing_policy == "skip", comparison.pairs[""].b.n_samples()
        allow = f"set a bound such as {UNDER} coverage=0.9"
        doubts = {}
        if is_skipped and not gate.bounds_coverage():
            doubts[old] = doubts[new] = (
                f"The gate did not judge those rows. Complete the file or, to allow that, {allow}."
            )
        if not is_skipped and gate.having(WORSE):
            doubts[old] = (
                "They count against the baseline, which could hide a drop. Complete the file, or "
                f"pass --skip-missing and {allow}."
            )
        exposed = [rule for rule in gate.rules if _may_gain_from_no_answer(rule.metric)]
        if not is_skipped and exposed and not gate.bounds_coverage():
            doubts[new] = (
                f"A model can raise its {exposed[0]} by leaving out rows that it gets wrong. "
                f"Complete the file or, to allow that, {allow}."
            )
        for name, doubt in doubts.items():
            if absent[name].total:
                yield missing_rows("", n_rows, f"{absent[name].sentence(name)} {doubt}")

    def rank(self, results: CandidateResults) -> Ranking:
        """Rank the models, from the results of `judge`."""
        summaries = [report._summary for report in results.reports]
        titles = [*summaries[0].metrics]
        by = next(title for title in map(registry.title_of, _RANKED_BY) if title in titles)
        models = [self._describe_baseline(summaries[0])]
        models += [self._describe_candidate(n, x) for n, x in enumerate(summaries, 1)]
        values = {
            model.name: model.figures[by].value
            for place, model in enumerate(models)
            if self._has_all_rows(place, model.n_samples)
            and not math.isnan(model.figures[by].value)
        }
        ranks = {x: 1 + sum(other > values[x] for other in values.values()) for x in values}
        if len(ranks) > 1:
            models = [model._replace(rank=ranks.get(model.name)) for model in models]
        caveats = list(self._caveats(models))
        models.sort(key=lambda model: model.rank or math.inf)
        metrics = [by, *(title for title in titles if title != by)]
        return Ranking(models, self._names[0], metrics, self._confidence, caveats)

    def _has_all_rows(self, model: int, n_samples: int) -> bool:
        """Whether skipping left a model as many rows as any, and all those of the baseline."""
        own = [rows.n_samples for rows in self._own]
        return not own or (own[model] == max(own) and n_samples == own[0])

    def _describe_baseline(self, first: ComparisonSummary) -> RankedModel:
        paired = _OwnRows(first.n_samples, {title: x[0] for title, x in first.metrics.items()})
        n_samples, values = self._own[0] if self._own else paired
        figures = {title: Standing(value, Outcome.BASELINE) for title, value in values.items()}
        return RankedModel(self._names[0], n_samples, self._join.absent[0].total, figures)

    def _describe_candidate(self, model: int, summary: ComparisonSummary) -> RankedModel:
        old, new = (self._join.absent[place] for place in (0, model))
        is_fair = not old.n_answered and all(
            self._has_all_rows(place, summary.n_samples) for place in (0, model)
        )
        figures = {}
        for title, (_, value, change) in summary.metrics.items():
            outcome = Outcome.NO_INTERVAL if math.isnan(change.low) else Outcome.NOISE
            if leaves_out_zero(change):
                outcome = Outcome.BETTER if summary.is_gain(title) else Outcome.WORSE
            # Absent rows that count as misses cannot raise the accuracy, but can raise an F1.
            may_have_gained = new.n_answered and title != "accuracy" and outcome != Outcome.WORSE
            if may_have_gained or not is_fair:
                outcome = Outcome.ROWS_MISSING
            figures[title] = Standing(value, outcome, change)
        return RankedModel(self._names[model], summary.n_samples, new.total, figures, summary)

    def _caveats(self, models: Sequence[RankedModel]) -> Iterator[str]:
        is_skipped = self._old.missing_policy == "skip"
        for place, (name, absent) in enumerate(zip(self._names, self._join.absent, strict=True)):
            fate = "They are skipped in its comparisons." if is_skipped else "They count as wrong."
            if absent.n_answered and not (place or is_skipped):
                fate = "They count as wrong, which favours the other models."
            if absent.total:
                yield f"{absent.sentence(name)} {fate}"
        if self._own and (unranked := [model.name for model in models if model.rank is None]):
            yield (
                f"Not ranked: {', '.join(unranked)}. A model could look better for skipping the "
                "hard rows. To rank all models on all rows, pass --missing wrong."
            )


def _may_gain_from_no_answer(metric: str) -> bool:
    """A wrong answer is a false positive of some class, and a missing answer is not."""
    name = registry.parse(metric)
    is_safe = name.metric in ("accuracy", "balanced-accuracy", "coverage", "recall")
    return not is_safe or name.average == "macro"  # its classes include those only predicted


def _require_flags(files: list[str], options: TableOptions, saving: SaveOptions) -> None:
    in_columns = "If the models are columns of one table, name the new one with --against."
    if len(files) < 2:
        raise ValueError(f"Give two or more files, one for each model, and --id. {in_columns}")
    if options.columns.id is None:
        raise ValueError(
            "Each file is taken for one model, and their rows are paired by ID. Name the column of "
            f"IDs with --id. {in_columns}"
        )
    if saving.save or saving.origin or saving.checkpoint:
        raise ValueError(
            "--save, --origin and --checkpoint need both models in one table. To keep the counts "
            "of a model's file, use report --id --save."
        )


def _name_models(files: list[str]) -> list[str]:
    """Name each model as its file was given. URLs may differ only in their secrets."""
    for file, times in Counter(files).items():
        if times > 1:
            raise ValueError(
                f"{redacted(file)} is given twice, so a model would be compared with itself. Give "
                "each model's file once."
            )
    names = ["standard input" if file == "-" else redacted(file) for file in files]
    return [f"{x} (model {n})" if names.count(x) > 1 else x for n, x in enumerate(names, 1)]


def _without_shared_folder(names: list[str]) -> list[str]:
    shared = os.path.commonprefix([name.rstrip("/") for name in names])  # noqa: RUF071
    return [name[shared.rfind("/") + 1 :] for name in names]
