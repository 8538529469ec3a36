"""Rows, groups, classes and figures that a baseline had and a run lacks.

On a fresh sample a small group or a rare class is often absent by chance. So something has
vanished only if its share of the rows fell to under a tenth, and chance cannot explain that.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from streammetrics.arrays import Array
from streammetrics.core.counts import Counts
from streammetrics.metrics import rates, registry
from streammetrics.stats import jackknife, variance
from streammetrics.stats.subjects import Subject

_LEAST_SHARE = 0.1  # of its share in the baseline


def missing_rows(old: Counts[Any], new: Counts[Any], is_paired_by_row: bool) -> int:
    """Return how many of the baseline's rows a paired run is sure to lack.

    An ID always falls in the same bucket, so a bucket with fewer rows has lost some. With
    clusters, a run may have other users than the baseline; some bucket then gains rows.
    """
    if not (old.has_cluster_ids() and new.has_cluster_ids()):
        return 0
    lost = jackknife.rows_by_bucket(old) - jackknife.rows_by_bucket(new)
    if not is_paired_by_row and lost.min() < 0:
        return 0
    return max(int(lost.clip(0).sum()) - new.n_skipped(), 0)  # coverage judges skipped rows


def _is_beyond_chance(before: Any, now: Any, all_before: Any, all_now: Any, level: float) -> Array:
    before, now, all_before, all_now = (
        np.asarray(x, float) for x in (before, now, all_before, all_now)
    )
    surprise = variance.g_test(now, all_now, before + now, all_before + all_now)
    has_shrunk = now * all_before < _LEAST_SHARE * before * all_now
    return np.asarray(has_shrunk & (surprise > variance.normal_quantile(level)))


def _has_vanished(
    counts: tuple[float, float, float, float], old: Counts[Any], metric: str | None, level: float
) -> bool:
    """`counts` are the cases before and now, and all rows before and now.

    The rows of a cluster come and go together, so cases then count only as many times as there
    are buckets that hold them: those of `old` in which `metric` is defined.
    """
    if not _is_beyond_chance(*counts, level):
        return False
    if not old.has_cluster_ids():
        return True
    if metric is None:
        n_buckets = int(np.count_nonzero(jackknife.rows_by_bucket(old)))
    else:
        subject = Subject.named(old, metric)
        n_buckets = jackknife.n_informative_buckets(subject.counts, subject.value)
    scale = min(n_buckets / counts[0], 1)
    before, now, all_before, all_now = (scale * count for count in counts)
    return bool(_is_beyond_chance(before, now, all_before, all_now, level))


def group_has_vanished(
    old: Counts[Any], new: Counts[Any], all_before: int, all_now: int, level: float
) -> bool:
    return _has_vanished((old.n_samples(), new.n_samples(), all_before, all_now), old, None, level)


def _class_rows(counts: Counts[Any]) -> tuple[list[Any], rates.Totals] | None:
    """Return each class's totals, scaled so that weights add up to the number of rows."""
    if (found := registry.class_totals(counts)) is None or not found[1].total[0]:
        return None
    scale = 1.0 if "entities" in counts.kind.offers else counts.n_samples() / found[1].total[0]
    return found[0], rates.Totals(*(scale * amounts for amounts in found[1]))


def vanished_classes(
    old: Counts[Any], new: Counts[Any], confidence: float
) -> Iterator[tuple[Any, int, int]]:
    """Yield each class whose true rows have vanished, with their numbers before and now."""
    if (earlier := _class_rows(old)) is None or (later := _class_rows(new)) is None:
        return
    (labels, totals), actual = earlier, dict(zip(later[0], later[1].actual.tolist(), strict=True))
    before, now = totals.actual, np.array([actual.get(label, 0) for label in labels])
    wholes, level = (totals.total[0], later[1].total[0]), 1 - (1 - confidence) / len(labels)
    for place in np.flatnonzero(_is_beyond_chance(before, now, *wholes, level)).tolist():
        label, counts = labels[place], (before[place], now[place], *wholes)
        if _has_vanished(counts, old, f"recall:{label}", level):
            yield label, round(before[place]), round(now[place])


def figure_has_vanished(old: Counts[Any], new: Counts[Any], metric: str, level: float) -> bool:
    """Whether a figure that is no longer defined had too many cases for chance to explain that."""
    name, found = registry.parse(metric), _class_rows(old)
    if found is None or "curves" in registry.METRICS[name.metric].needs or name.label is None:
        # Such a figure, as ROC AUC, is undefined once the rows of a class are gone.
        return any(True for _ in vanished_classes(old, new, level))
    labels, totals = found
    of_class = totals.select(np.array([registry.place_of(name.label, labels)]))
    _, cases = rates.fraction(name.metric.replace("-", "_"), of_class, name.number)
    all_before = float(totals.total[0])
    all_now = all_before * new.n_samples() / old.n_samples()
    before = min(float(cases[0]), all_before)
    return not math.isnan(before) and _has_vanished(
        (before, 0, all_before, all_now), old, metric, level
    )
