"""The counts of one run as a gate sees them, and whether two runs can be compared."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from streammetrics.accumulators.base import BaseAccumulator, snapshot_of
from streammetrics.accumulators.slices import Slices
from streammetrics.arrays import Label
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind, Role, Values
from streammetrics.core.origins import Options
from streammetrics.core.sink import HasSink
from streammetrics.core.slicing import described, where
from streammetrics.errors import show
from streammetrics.gating.options import ChangedFlag
from streammetrics.gating.parts import GroupedRun, RunPart
from streammetrics.io.pieces import plain_name, plain_names
from streammetrics.loading import load
from streammetrics.metrics import registry
from streammetrics.metrics.totals import has_weights
from streammetrics.monitor.window import Window
from streammetrics.remote import redacted
from streammetrics.stats.attribution.result import GROUP, Where

_DATE = re.compile(r"\d{4}-\d\d(?!\d)|(19|20)\d\d[01]\d[0-3]\d$")  # as in 2024-05-15 or 20240515

ByKey = dict[Label | None, RunPart]  # None is the key of the rows that are in no group


class Evaluation(NamedTuple):
    """One model's counts of all rows, and of each value of each `--by` column."""

    whole: Counts[Kind]
    groups: dict[str, ByKey]
    options: Options  # those that all of its origins record alike
    kind: Kind  # with the options of its slices
    sliced: Counts[Kind] | None = None  # all rows with their slices, if there are any

    @classmethod
    def of(cls, counts: BaseAccumulator | Window[BaseAccumulator]) -> "Evaluation":
        source = counts.snapshot() if isinstance(counts, Window) else counts
        options, whole = _shared_options(source), snapshot_of(source)
        groups: dict[str, ByKey] = {}
        sliced: Counts[Kind] | None = None
        if isinstance(source, Slices):
            sliced = source._sink.read(Counts.copy)
            groups = _slices(sliced)
        elif len(whole.groups) or options.get("group"):
            run, order = GroupedRun(whole), whole.groups.order()
            slots = zip(whole.groups.values(order), (order + 1).tolist(), strict=True)
            by_key: ByKey = {key: run.part(key, slot) for key, slot in slots}
            if (rest := run.part(None, 0)).n_seen:
                by_key[None] = rest
            groups = {(options.get("group") or [GROUP])[0]: by_key}
        return cls(whole, groups, options, source._sink.kind, sliced)

    @classmethod
    def planned(
        cls, blank: BaseAccumulator | Window[BaseAccumulator], options: Options
    ) -> "Evaluation":
        """A run that has not read a row yet."""
        kind = blank._sink.kind
        groups: dict[str, ByKey] = {name: {} for name in options["group"]}
        return cls(Counts(kind.unsliced), groups, options, kind)

    @classmethod
    def load_baseline(cls, location: str) -> "Evaluation":
        name = redacted(location)
        try:
            saved = load(location)
        except IsADirectoryError:
            raise ValueError(
                f"The baseline {name} is a folder. Save the rows to compare with as one state "
                f"first, as in: streammetrics merge {name} --until DATE --save old.state"
            ) from None
        if not isinstance(saved, BaseAccumulator | Window):
            raise ValueError(f"{name} holds a {type(saved).__name__}, not counts from --save.")
        baseline = cls.of(saved)
        if Feature.PAIR in baseline.kind.offers or not baseline.whole.n_samples():
            raise ValueError(f"{name} must hold the counts of one model, with some rows.")
        return baseline

    def described_groups(self, columns: list[str] | None = None) -> dict[str, RunPart]:
        """Return each group under words such as "region is EU", with these names of columns."""
        names = sorted(columns or self.groups, key=plain_name)
        own = sorted(self.groups, key=plain_name)
        return {
            described({name: value}): part
            for name, column in zip(names, own, strict=False)
            for value, part in self.groups[column].items()
        }

    def group_values(self) -> dict[str, Where]:
        """Return the values of each group under the same words, as an explanation names them."""
        return {
            described({column: value}): {column if self.sliced else GROUP: value}
            for column, by_key in self.groups.items()
            for value in by_key
        }

    @property
    def is_paired_by_row(self) -> bool:
        return self.options.get("id") is not None


def whole_of(counts: BaseAccumulator | Window[BaseAccumulator]) -> Counts[Kind]:
    """Return the counts of all rows."""
    return snapshot_of(counts.snapshot() if isinstance(counts, Window) else counts)


def _slices(sliced: Counts[Kind]) -> dict[str, ByKey]:
    """Return the slices of each single column."""
    view, slicing = sliced.by_slice(), sliced.kind.slicing
    assert slicing is not None
    view.kind, view.is_clustered = sliced.kind.unsliced, sliced.is_clustered
    run, groups, all_keys = GroupedRun(view), {}, sliced.groups.contents("groups").tolist()
    for column in sorted(sliced.columns):
        keys = slicing.in_order(all_keys, [column])
        slots = zip(keys, (sliced.groups.find(keys) + 1).tolist(), strict=True)
        groups[column] = {where(key)[column]: run.part(key, slot) for key, slot in slots}
    return groups


def has_row_ids(counts: HasSink) -> bool:
    """Whether the buckets are those of --id, which pairs rows and does not make them clusters."""
    options = _shared_options(counts)
    if options.get("is_joined"):  # then --id only joins, and buckets are those of --cluster
        return False
    return options.get("id") is not None and options["id"] == options.get("cluster")


def _shared_options(source: HasSink) -> Options:
    origins = source._sink.provenance().origins()
    first, *others = [origin.options for origin in origins if origin.options] or [{}]
    return {
        name: value
        for name, value in first.items()
        if all(plain_names(other.get(name)) == plain_names(value) for other in others)
    }


_UNKNOWN = object()


def _settings(run: Evaluation) -> dict[str, object]:
    """Return each flag's value: falsy if it was not given, or True if only that is known."""
    counts, options, kind = run.whole, run.options, run.kind
    has_rows, weighted = counts.n_samples() > 0, has_weights(counts)
    cluster = options.get("cluster", counts.has_cluster_ids() if has_rows else _UNKNOWN)
    is_binary = kind.takes(Values.SCORES) and counts.width == 1
    return {
        "--by": True if [*run.groups] == [GROUP] else sorted(run.groups, key=plain_name),
        "--bins": kind.slicing and kind.slicing.bins,
        "--weight": options.get("sample_weight", _UNKNOWN if weighted is None else weighted),
        # Independent rows are dealt into buckets too, which `True` stands for.
        "--cluster": None if options.get("cluster") is True else cluster,
        "--task": sorted(kind.offers & {Feature.SETS, Feature.ENTITIES}) if has_rows else _UNKNOWN,
        "--scheme": kind.options().get("scheme", _UNKNOWN),
        "--pos-label": [kind.options().get("pos_label")] if is_binary else _UNKNOWN,
        "--ignore-case": options.get("ignore_case", _UNKNOWN),
    }


def require_comparable(old: Evaluation, new: Evaluation, name: str, is_gate: bool) -> None:
    """Refuse runs that were counted so differently that a change would not be the model's."""

    def refuse(flag: str, difference: str) -> None:
        raise ValueError(
            f"The baseline {name} was counted {difference}. Count both with the same {flag}."
        )

    before, now = _settings(old), _settings(new)
    for flag, was, given in zip(before, before.values(), now.values(), strict=True):
        if _UNKNOWN in (was, given) or (flag in ("--by", "--bins") and not (is_gate or new.groups)):
            continue
        if flag == "--cluster" and (old.is_paired_by_row or new.is_paired_by_row):
            flag = "--id" if before[flag] != now[flag] else flag
        if bool(was) != bool(given):
            refuse(flag, f"with{'out' * (not was)} {flag}, and this run with{'out' * bool(was)}")
        if was and plain_names(was) != plain_names(given) and True not in (was, given):
            refuse(flag, f"with {flag} {_listed(was)}, and this run with {_listed(given)}")
    # A new model may have a threshold of its own, but falling back to the default is a slip.
    was, given = (run.kind.options().get("threshold") for run in (old, new))
    if was is not None and given is None and new.kind.takes(Values.SCORES):
        refuse("--threshold", f"with --threshold {_listed(was)}, and this run without")
    if (old.kind.missing, new.kind.missing) == ("wrong", "skip"):
        refuse("--missing", "with --missing wrong, and this run skips missing predictions")
    if new.whole.n_samples():
        types = [run.whole.labels.value_type for run in (old, new)]
        if None not in types and types.count(str) == 1:
            was, given = ("text" if value_type is str else "numbers" for value_type in types)
            refuse("--text-labels", f"with labels that are {was}, and this run's are {given}")
        if labels := _idle_classes(old, new) or _idle_classes(new, old):
            refuse("--labels", f"with other classes: only one run declares {show(labels[0])}")
    groups = new.described_groups()
    if groups and not groups.keys() & old.described_groups([*new.groups]).keys():
        refuse("--by", "with none of this run's groups")


def require_same_columns(
    old: Evaluation, new: Evaluation, name: str, allowed: Collection[ChangedFlag]
) -> None:
    """Refuse another truth, count or filter. These can be meant, so each can be `allowed`."""
    for setting, was, given in _changed_columns(old, new):
        if setting not in allowed:
            flag = f"--{setting}"
            before, now = (
                f"with {flag} {_listed(x)}" if x else f"without {flag}" for x in (was, given)
            )
            raise ValueError(
                f"The baseline {name} was counted {before}, and this run {now}. Count both with "
                f"the same {flag} or, if the difference is meant, pass --allow-change {setting}."
            )


def _changed_columns(
    old: Evaluation, new: Evaluation
) -> Iterator[tuple[ChangedFlag, object, object]]:
    """Yield each setting that both runs record and that differs, with its old and new value."""
    known = old.options.keys() & new.options.keys()
    if "inputs" in known and all(run.kind.having(Role.TRUTH) for run in (old, new)):
        was, given = (run.options["inputs"][0] for run in (old, new))
        if sorted(plain_names(was)) != sorted(plain_names(given)):
            yield ChangedFlag.true, was, given
    if "count" in known:
        was, given = (run.options["count"] for run in (old, new))
        if bool(was) != bool(given) or plain_names(was) != plain_names(given):
            yield ChangedFlag.row_count, was, given
    if "where" in known:
        was, given = (run.options["where"] for run in (old, new))
        if not all(_selects_alike(was.get(x, []), given.get(x, [])) for x in was | given):
            yield ChangedFlag.where, _as_flags(was), _as_flags(given)


def _selects_alike(was: list[str], given: list[str]) -> bool:
    """Whether two filters on one column select comparable rows. An empty list is no filter.

    Other dates, or wholly other values as for another model, are like another file. But a filter
    that was dropped, added, narrowed or widened changes which sort of rows are judged.
    """
    if all(map(_DATE.match, was + given)):
        return True
    return bool(was and given) and ({*was} == {*given} or {*was}.isdisjoint(given))


def _as_flags(where: dict[str, list[str]]) -> list[str]:
    return [f"{column}={value}" for column, values in where.items() for value in values]


def _idle_classes(run: Evaluation, other: Evaluation) -> list[Label]:
    """Return the classes that lower a run's macro averages only because it declares them."""
    if run.kind.labels is None or (found := registry.class_totals(run.whole)) is None:
        return []
    (labels, totals), known = found, {*other.whole.classes()}
    is_used = totals.actual + totals.predicted > 0
    return [x for x, used in zip(labels, is_used, strict=True) if not used and x not in known]


def _listed(value: object) -> str:
    return ", ".join(map(show, value)) if isinstance(value, list) else show(value)
