"""Any metric by class, group, time or slice, as an Arrow table.

The rows are first arranged so that each row of the result is one slot on the first axis of the
tables. Each metric is then computed for all slots in one call.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streammetrics.arrays import Array, Label
from streammetrics.core.counts import Counts
from streammetrics.core.export import Export, Groups, side_by_side
from streammetrics.core.kind import Kind
from streammetrics.core.recorder import counts_of, holding
from streammetrics.core.slicing import where
from streammetrics.errors import show
from streammetrics.inputs.times import as_datetime64
from streammetrics.metrics import registry, totals
from streammetrics.metrics.figures import PartFigures
from streammetrics.metrics.registry import MetricSpec
from streammetrics.stats import estimates, jackknife, uncertainty, variance
from streammetrics.stats.jackknife import MIN_BUCKETS
from streammetrics.stats.part_jackknife import PartJackknife, add_by_slot
from streammetrics.stats.small_samples import Correction
from streammetrics.stats.subjects import Subject, has_own_intervals
from streammetrics.stats.variance import Variance

MAX_TABLE_ROWS = 50_000_000
CLASS, GROUP, TIME = "class", "group", "time"


class PaneTable(NamedTuple):
    """The panes of a window, as one table in which each group of each pane has a slot."""

    starts: pa.Array  # of each pane
    joined: Export
    pane_numbers: Array  # of each group of `joined`

    @classmethod
    def of(cls, seconds: Array, zone: str | None, joined: Export, numbers: Array) -> "PaneTable":
        starts = pa.array(as_datetime64(seconds)).cast(pa.timestamp("us", zone or "UTC"))
        return cls(starts, joined, numbers)


class _Partition(NamedTuple):
    """Counts with a slot for each part of the rows, and the keys of the parts to show."""

    counts: Counts[Kind]
    slots: Array
    keys: dict[str, pa.Array]


class _Block(NamedTuple):
    """One metric's figures, with a row for each part and a column for each class, or else one."""

    value: Array
    low: Array
    high: Array
    reason: Array  # why bounds are withheld, or None

    @classmethod
    def unbounded(cls, value: Array) -> "_Block":
        low, high = np.full((2, *value.shape), np.nan)
        return cls(value, low, high, np.full(value.shape, None, object))


def axes_of(by: str | Sequence[str] | None) -> list[str]:
    """Check the argument `by`."""
    names = [by] if isinstance(by, str) else list(by or ())
    if len({*names}) < len(names) or not all(isinstance(name, str) for name in names):
        raise ValueError(f'by takes names, each once, as in ["group", "class"], not {show(by)}.')
    return names


def metric_table(
    counts: Counts[Kind],
    names: Sequence[str],
    by: list[str],
    confidence: float | None,
    timeline: PaneTable | None = None,
) -> pa.Table:
    """Return a row for each figure. With `timeline`, `counts` is the sum of its panes."""
    z = None if confidence is None else variance.normal_quantile(confidence)
    columns = [name for name in by if name in counts.columns]
    _require_axes(counts, [name for name in by if name not in columns], timeline)
    counts.kind.require_total(counts)
    by_class = CLASS in by and CLASS not in columns
    partition = _partition(counts, columns, GROUP in by and not columns, timeline)
    blocks = [
        (prefix + text, *_figures(model, text, resolved, partition.slots, z))
        for text, name in _metrics(counts.kind, names, by_class)
        for prefix, model in partition.counts.kind.models(partition.counts).items()
        for resolved in [registry.resolved(model, name) if names else name]
    ]
    # Each block has a row for each part. Side by side and flattened, they give the table's rows.
    width = sum(len(labels) for _, labels, _ in blocks)
    part, column = np.divmod(np.arange(len(partition.slots) * width), max(width, 1))
    found = {name: keys.take(part) for name, keys in partition.keys.items()}
    if by_class:
        found[CLASS] = pa.array([x for _, labels, _ in blocks for x in labels]).take(column)
    texts = pa.array([text for text, labels, _ in blocks for _ in labels], pa.string())
    table = {name: found[name] for name in by} | {"metric": texts.take(column)}
    for place, name in enumerate(("value", "low", "high")):
        values = np.hstack([np.empty((len(partition.slots), 0)), *(x[place] for *_, x in blocks)])
        table[name] = pa.array(values.ravel(), from_pandas=True)  # NaN becomes null
    rows = PartFigures(partition.counts).n_samples()
    table["n_samples"] = rows[partition.slots][part]
    if z is not None:
        reasons = np.hstack([np.empty((len(partition.slots), 0)), *(x.reason for *_, x in blocks)])
        table["reason"] = pa.array(reasons.ravel().astype(object), pa.string())
    return pa.table(table)


def _require_axes(counts: Counts[Kind], names: list[str], timeline: PaneTable | None) -> None:
    known = [CLASS, *(counts.columns if counts.kind.slicing else [GROUP])]
    for name in names:
        if name == TIME and timeline is None:
            raise ValueError('by="time" needs the rows to be counted in a TimeWindow.')
        if name not in (*known, TIME):
            raise ValueError(f"by takes {show(known + [TIME] * bool(timeline))}, not {show(name)}.")


def _metrics(kind: Kind, names: Sequence[str], by_class: bool) -> Iterator[tuple[str, MetricSpec]]:
    if by_class and not names:
        names = ["precision", "recall", "f1"]
    for text in names or [text for text, _ in registry.offered(kind.offers, ())]:
        if by_class and (name := registry.parse_by_class(text)) is not None:
            registry.require_offered(kind.offers, text, name)
            yield text, name._replace(places=slice(None))
        else:
            yield registry.offered(kind.offers, (text,))[0]


def _partition(
    counts: Counts[Kind], columns: list[str], by_group: bool, timeline: PaneTable | None
) -> _Partition:
    """Arrange the rows by the columns of slices or by group, and by pane."""
    slicing, kind = counts.kind.slicing, counts.kind.unsliced
    if slicing and len(columns) > slicing.depth:
        raise ValueError(f"These slices keep up to {slicing.depth} columns together. Raise depth.")
    slots, keys = np.zeros(1, np.int64), {}
    if slicing and columns:
        wanted = slicing.in_order(counts.groups.contents("groups").tolist(), columns)
        slots, values = counts.groups.find(wanted) + 1, list(map(where, wanted))
        keys = {name: pa.array([value[name] for value in values]) for name in columns}
    elif by_group:
        order = counts.groups.order()
        slots = np.append(order + 1, 0)
        keys = {GROUP: pa.array([*counts.groups.values(order), None])}
    if timeline is None and keys:  # the slots are already those of the parts
        view = counts.by_slice() if slicing else counts
        view.kind = kind
        return _without_empty_parts(_Partition(view, slots, keys))

    place = np.full(len(counts.groups) + 1, -1 if keys else 0)
    place[slots] = np.arange(len(slots))
    joined, numbers = side_by_side([counts.export()]) if timeline is None else timeline[1:]
    own = place[counts.groups.slots(joined.groups)]
    parts = np.append(-1, np.where(own < 0, -1, numbers * len(slots) + own))
    if slicing:
        joined = joined.by_slice() if columns else joined.total()
    by_part = counts_of(kind, joined.repartitioned(parts))
    order = by_part.groups.order()
    pane_numbers, places = np.divmod(by_part.groups.contents("parts").codes[order], len(slots))
    keys = {name: values.take(places) for name, values in keys.items()}
    if timeline is None:
        return _Partition(by_part, order + 1, keys)
    keys[TIME] = timeline.starts.take(pane_numbers)
    return _without_empty_parts(_Partition(by_part, order + 1, keys))


def _without_empty_parts(partition: _Partition) -> _Partition:
    counts, slots, keys = partition
    has_rows = PartFigures(counts).n_seen()[slots] > 0
    return _Partition(
        counts, slots[has_rows], {name: x.filter(has_rows) for name, x in keys.items()}
    )


def _figures(
    counts: Counts[Kind], text: str, name: MetricSpec, slots: Array, z: float | None
) -> tuple[Sequence[Label | None], _Block]:
    """Return the classes that a metric has a figure for, and arrays by part and by those."""
    subject = Subject.of_name(counts, text, name)
    labels: Sequence[Label | None] = [None]
    if name.places is not None:
        labels = registry.classes_of(subject.counts, name)
        if len(slots) * len(labels) > MAX_TABLE_ROWS:
            raise ValueError(
                f"{text} of {len(labels):,} classes in {len(slots):,} parts would make over "
                f"{MAX_TABLE_ROWS:,} rows. Name the classes that you need, as in {text}:CLASS."
            )
    elif name.label is not None:
        labels = [registry.label_of(subject.counts, name.label)]
    if name.places is not None and not registry.is_rate(name):
        parts = [
            _figures(counts, text, name._replace(places=None, label=str(label)), slots, z)[1]
            for label in labels
        ]
        return labels, _Block(*map(np.hstack, zip(*parts, strict=True)))
    if name.average in (None, "micro"):
        subject = subject._replace(name=name._replace(fill=math.nan))
    figures = PartFigures(subject.counts)
    value = np.reshape(subject.name.evaluate(figures), (figures.n_parts, -1))
    if z is None:
        value = value[slots]
        unknown = np.broadcast_to(np.nan, value.shape)
        return labels, _Block(value, unknown, unknown, unknown)
    block = _bounded(subject, value, slots, z)
    block.low[np.isnan(value)] = block.high[np.isnan(value)] = np.nan
    return labels, _Block(*(column[slots] for column in block))


def _bounded(subject: Subject, value: Array, slots: Array, z: float) -> _Block:
    counts, block = subject.counts, _Block.unbounded(value)
    if not counts.n_samples():
        return block
    is_custom = registry.METRICS[subject.name.metric].is_custom
    if has_own_intervals(counts) or registry.is_point(subject.name) or is_custom:
        return _part_by_part(subject, block, slots, z)
    if counts.is_clustered and totals.has_weights(counts):  # each part has its own weights
        return _part_by_part(subject, block, slots, z)
    if counts.is_clustered:
        return _by_jackknife(subject, block, z)
    uncertainty.require_unweighted(counts)
    may_be_share = subject.of_matrix is not None or subject.is_share
    if may_be_share and (found := uncertainty.wilson_bounds(PartFigures(counts), subject.name, z)):
        block.low[:], block.high[:] = (bound.reshape(value.shape) for bound in found)
        return block
    return _part_by_part(subject, block, slots, z)


def _part_by_part(subject: Subject, block: _Block, slots: Array, z: float) -> _Block:
    """Resample each part in turn. Drawing the resamples takes most of the time in any case."""
    counts, name, value = subject.counts, subject.name._replace(fill=0.0), block.value
    numbered = holding(counts.kind, [counts.export().repartitioned(np.arange(len(value)))]).counts
    parts = Groups(
        numbered.export(), numbered.groups, lambda _, x: holding(counts.kind, [x]).counts
    )
    names = [name]
    if name.places is not None:
        names = [name._replace(places=None, label=str(label)) for label in counts.classes()]
    for slot in slots.tolist():
        # A kind's own intervals also say why a figure is unknown.
        (columns,) = (~np.isnan(value[slot]) | has_own_intervals(counts)).nonzero()
        if not len(columns):
            continue
        part = parts[slot]
        found = estimates.intervals_at([Subject(part, subject.text, names[x]) for x in columns], z)
        _, block.low[slot, columns], block.high[slot, columns] = np.array(found).T
        block.reason[slot, columns] = [bounds.reason or None for bounds in found]
    return block


def _by_jackknife(subject: Subject, block: _Block, z: float) -> _Block:
    """Leave each bucket of clusters out of all parts at once."""
    counts, value = subject.counts, block.value
    resamples = PartJackknife(counts)
    n_buckets = np.bincount(resamples.slots, minlength=len(value))[:, None]
    # As in `Jackknife`, a rate that loses its last case in a resample counts as 0 there.
    name, sums = subject.name._replace(fill=0.0), np.zeros((3, *value.shape))
    for slots, shifts in resamples.shifts(name):
        for total, power in zip(sums, (1, 2, 4), strict=True):
            add_by_slot(total, slots, shifts**power)
    n_clusters = functools.partial(resamples.n_informative, name, value.shape)
    n_enough = np.where(n_buckets < MIN_BUCKETS, np.nan, n_buckets)
    spread = Variance.of_sums(n_enough, sums[1], sums[2])
    found = jackknife.bounds(
        value, spread, z, subject.limits, n_clusters if counts.has_cluster_ids() else None
    )
    bias = sums[0] * (n_enough - 1) / n_enough
    found = Correction(PartFigures(counts), z)(name, found, bias, np.sqrt(spread.variance))
    block.low[:], block.high[:] = (np.where(np.isnan(n_enough), np.nan, x) for x in found[1:])
    block.reason[np.isnan(found.low) & ~np.isnan(value)] = found.reason
    block.reason[np.isnan(n_enough) & ~np.isnan(value)] = jackknife.too_few(counts)
    return block
