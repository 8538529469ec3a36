"""Rows, groups, classes and figures that a baseline had and a run lacks.

On a fresh sample a small group or a rare class is often absent by chance. So something has
vanished only if its share of the rows fell to under a tenth, and chance cannot explain that.
"""

from collections.abc import Iterator

import numpy as np

from streammetrics.arrays import Array, Figure, Label
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Feature, Kind
from streammetrics.gating.parts import RunPart
from streammetrics.metrics import rates, registry
from streammetrics.metrics.figures import place_of
from streammetrics.stats import jackknife, variance
from streammetrics.stats.subjects import Subject

_LEAST_SHARE = 0.1  # of its share in the baseline


def lost_and_gained_rows(old: Counts[Kind], new: Counts[Kind]) -> tuple[int, int]:
    """Return how many of the baseline's rows a run is sure to lack, and to have beyond them.

    An ID always falls in the same bucket, so the same rows fill each bucket alike. A row that
    only one run skipped is neither lost nor gained: the check of coverage judges those.
    """
    judged_before, judged_now = map(jackknife.rows_by_bucket, (old, new))
    skipped_before, skipped_now = (jackknife.rows_by_bucket(x, ["skipped"]) for x in (old, new))
    surplus, more_skipped = judged_now - judged_before, skipped_now - skipped_before
    lost, gained = -surplus - more_skipped.clip(0), surplus - (-more_skipped).clip(0)
    return int(lost.clip(0).sum()), int(gained.clip(0).sum())


def has_shrunk(before: Figure, now: Figure) -> bool | Array:
    return now < _LEAST_SHARE * before


def _is_beyond_chance(
    before: Figure, now: Figure, all_before: Figure, all_now: Figure, level: float
) -> Array:
    before, now, all_before, all_now = (
        np.asarray(x, float) for x in (before, now, all_before, all_now)
    )
    surprise = variance.g_test(now, all_now, before + now, all_before + all_now)
    return np.asarray(
        has_shrunk(before * all_now, now * all_before)
        & (surprise > variance.normal_quantile(level))
    )


def _has_vanished(
    counts: tuple[float, float, float, float], old: Counts[Kind], metric: str | None, level: float
) -> bool:
    """`counts` are the cases before and now, and all rows before and now.

    The rows of a cluster come and go together, so cases then count only as many times as there
    are buckets that hold them: those of `old` in which `metric` is defined.
    """
    if not _is_beyond_chance(*counts, level):
        return False
    if not (old.has_cluster_ids() and old.n_samples()):
        return True
    if metric is None:
        n_buckets = int(np.count_nonzero(jackknife.rows_by_bucket(old)))
    else:
        subject = Subject.named(old, metric)
        n_buckets = jackknife.n_informative_buckets(subject.counts, subject.value)
    scale = min(n_buckets / counts[0], 1)
    before, now, all_before, all_now = (scale * count for count in counts)
    return bool(_is_beyond_chance(before, now, all_before, all_now, level))


def group_has_vanished(rows: tuple[int, int, int, int], old: RunPart, level: float) -> bool:
    """`rows` are the group's before and now, and all rows before and now."""
    before, now, all_before, all_now = rows
    if not has_shrunk(before * all_now, now * all_before):  # as for nearly all, so spare the test
        return False
    return _has_vanished(rows, old.counts, None, level)


def class_rows(counts: Counts[Kind]) -> tuple[list[Label], rates.Totals] | None:
    """Return each class's totals, scaled so that weights add up to the number of rows."""
    if (found := registry.class_totals(counts)) is None or not found[1].total[0]:
        return None
    scale = (
        1.0 if Feature.ENTITIES in counts.kind.offers else counts.n_samples() / found[1].total[0]
    )
    return found[0], rates.Totals(*(scale * amounts for amounts in found[1]))


def vanished_classes(
    old: Counts[Kind], new: Counts[Kind], confidence: float
) -> Iterator[tuple[Label, int, int]]:
    """Yield each class whose true rows have vanished, with their numbers before and now."""
    if (earlier := class_rows(old)) is None or (later := class_rows(new)) is None:
        return
    (labels, totals), actual = earlier, dict(zip(later[0], later[1].actual.tolist(), strict=True))
    before, now = totals.actual, np.array([actual.get(label, 0) for label in labels])
    wholes, level = (totals.total[0], later[1].total[0]), 1 - (1 - confidence) / len(labels)
    for place in np.flatnonzero(_is_beyond_chance(before, now, *wholes, level)).tolist():
        label, counts = labels[place], (before[place], now[place], *wholes)
        if _has_vanished(counts, old, f"recall:{label}", level):
            yield label, round(before[place]), round(now[place])


def n_cases(counts: Counts[Kind], metric: str) -> float | None:
    """Return the denominator of a rate in rows, or None if the metric is no rate of classes."""
    name = registry.parse(metric)
    if not registry.is_rate(name) or name.average == "samples":
        return None
    if (found := class_rows(counts)) is None:
        return 0.0
    labels, totals = found
    if name.label is not None:
        totals = totals.select(np.array([place_of(name.label, labels)]))
    cases = rates.fraction(name.metric, totals, name.number)[1].sum()
    return float(cases)


def figure_has_vanished(old: Counts[Kind], new: Counts[Kind], metric: str, level: float) -> bool:
    """Whether a figure that is no longer defined had too many cases for chance to explain that."""
    if (before := n_cases(old, metric)) is None:
        # Such a figure, as ROC AUC, is undefined once the rows of a class are gone.
        return any(True for _ in vanished_classes(old, new, level))
    rows = old.n_samples(), new.n_samples()
    return _has_vanished((min(before, rows[0]), 0, *rows), old, metric, level)
