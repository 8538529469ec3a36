"""Fitting a baseline to history: outliers, the daily and the weekly cycle, and the variance."""

from typing import NamedTuple

import numpy as np

from streammetrics.arrays import Array
from streammetrics.kernels.runs import rows_by_key, run_bounds
from streammetrics.metrics.rates import divide
from streammetrics.monitor.history.baseline import SPANS, SeasonalBaseline, Seasons, Sums

_MIN_SPANS_IN_HISTORY = 10  # A length of span is used only if the history holds this many of it.
_PRIOR_LOSSES = 20  # the strength of the prior that pulls an hour's level towards the overall one
# An outlier is this many robust standard deviations from the usual day, and this factor.
_OUTLIER_Z, _OUTLIER_FACTOR = 5.0, 1.3
_RELATED_OUTLIER_Z = 2.0  # for the other signals, on a day that is an outlier in the first one
_MAX_UNCONFIRMED_FACTOR = 2.0  # of a weekday that the history holds only once
_WEEKLY_F = 6.0  # the F statistic of a weekly cycle; chance passes it in 2% of 14-day histories


def fit_baseline(panes: Array, seasons: Seasons, starts: Array) -> SeasonalBaseline:
    """Learn from the losses and cases of consecutive panes, the empty ones included.

    `starts` is `Signals.starts`. The outliers in `panes` are set to zero.
    """
    cycles, slots, n_slots, *_ = seasons
    day_of_pane = seasons.days - seasons.days[0]
    panes *= ~_find_outliers(_sum_by_day(panes, seasons))[day_of_pane, None]
    losses, cases = panes[:, 0], panes[:, 1]
    weekday_factors, held_out_factors = None, np.ones_like(cases[: day_of_pane[-1] + 1])
    adjusted = panes
    has_daily_cycles = np.array_equal(cycles, seasons.days) and seasons.weekdays.any()
    if has_daily_cycles and (weekly := _fit_weekly_cycle(_sum_by_day(panes, seasons))):
        weekday_factors, held_out_factors = weekly
        adjusted = np.stack([losses, cases * weekday_factors[seasons.weekdays]], axis=1)
    by_slot = _sum_by(adjusted, slots, n_slots)
    # Leave-one-out cross-validation: each cycle is compared with the levels of the others.
    # Its errors are then as large as those of a future cycle, which had no part in the levels.
    expected = cases * held_out_factors[day_of_pane]
    for cycle in np.unique(cycles):
        held_out = cycles == cycle
        others = (by_slot - _sum_by(adjusted[held_out], slots[held_out], n_slots)).clip(0)
        expected[held_out] *= _estimate_levels(others)[slots[held_out]]
    running = [np.cumsum(np.insert(x, 0, 0, axis=0), axis=0) for x in (losses, expected, cases)]
    by_span = []
    for span in (x for x in SPANS if x == 1 or x * _MIN_SPANS_IN_HISTORY <= len(panes)):
        sums = Sums(*((x[span:] - x[:-span]).round(6) for x in running)).by_signal(starts)
        by_span.append(_estimate_variance(sums, cycles[span - 1 :] - cycles[0], span))
    variance, usual_cases, degrees_of_freedom = map(np.array, zip(*by_span, strict=True))
    levels = _estimate_levels(by_slot)
    return SeasonalBaseline(levels, variance, usual_cases, degrees_of_freedom, weekday_factors)


def _sum_by(values: Array, keys: Array, n_keys: int) -> Array:
    sums = np.zeros((n_keys, *values.shape[1:]))
    for key, rows in rows_by_key(keys, n_keys):
        sums[key] = values[rows].sum(axis=0)
    return sums


class _Days(NamedTuple):
    """Each day's losses, and those that its hours would usually have, by group and ratio."""

    observed: Array
    expected: Array
    weekdays: Array


def _sum_by_day(panes: Array, seasons: Seasons) -> _Days:
    is_daily = not np.array_equal(seasons.cycles, seasons.days)  # so the slots are weekdays
    slots = np.zeros_like(seasons.slots) if is_daily else seasons.slots
    expected = _estimate_levels(_sum_by(panes, slots, seasons.n_slots))[slots] * panes[:, 1]
    days = seasons.days - seasons.days[0]
    weekdays = np.zeros(days[-1] + 1, int)
    weekdays[days] = seasons.weekdays
    observed, expected = (_sum_by(x, days, len(weekdays)) for x in (panes[:, 0], expected))
    return _Days(observed, expected, weekdays)


def _lower_median(values: Array, is_valid: Array) -> Array:
    """Return the lower median along the first axis, or 0 where no value is valid."""
    n_valid = is_valid.sum(axis=0, keepdims=True)
    ordered = np.sort(np.where(is_valid, values, np.inf), axis=0)
    middle = np.take_along_axis(ordered, ((n_valid - 1) // 2).clip(0), axis=0)
    return np.asarray(np.where(n_valid, middle, 0)[0])


def _find_outliers(days: _Days) -> Array:
    """Return for each day, group and ratio whether its losses are far from the usual.

    A day must differ both from the median day and from the like weekdays, so that a weekly cycle
    is no outlier. The scale comes from the differences between consecutive days, which a lasting
    change of level leaves as they are. Counts are compared by Anscombe's (1948) square root.
    """
    observed, expected, weekdays = days
    has_cases = expected > 0

    def residuals(factor: Array) -> Array:
        return np.asarray(2 * (np.sqrt(observed + 3 / 8) - np.sqrt(factor * expected + 3 / 8)))

    usual = _lower_median(divide(observed, expected, 0), has_cases)
    jumps = np.abs(np.diff(residuals(usual), axis=0))
    # For normal noise, the median jump is 0.954 standard deviations.
    scale = np.maximum(_lower_median(jumps, has_cases[1:] & has_cases[:-1]) / 0.954, 1)
    # A day with few cases says little of its weekday, so each stands for the range that it allows.
    margin = 2 * np.sqrt(observed + 1)
    most, least = (divide(observed + x, expected, 0) for x in (margin, -margin))
    high, low = np.empty_like(expected), np.empty_like(expected)
    for weekday in np.unique(weekdays):
        alike = weekdays == weekday
        is_valid = has_cases[alike]
        limit = np.where(is_valid.sum(axis=0) > 1, 1e6, _MAX_UNCONFIRMED_FACTOR)
        high[alike] = _lower_median(most[alike], is_valid).clip(usual, usual * limit)
        low[alike] = (-_lower_median(-least[alike], is_valid)).clip(usual / limit, usual)
    rise = residuals(high) * (observed > _OUTLIER_FACTOR * high * expected)
    fall = -residuals(low) * (observed * _OUTLIER_FACTOR < low * expected)
    z_scores = np.maximum(rise, fall) / scale
    is_odd_day = z_scores[:, :1, :1] > _OUTLIER_Z
    return np.asarray(z_scores > np.where(is_odd_day, _RELATED_OUTLIER_Z, _OUTLIER_Z))


def _fit_weekly_cycle(days: _Days) -> tuple[Array, Array] | None:
    """Return each weekday's factor, and each day's factor as the other days estimate it.

    Groups take the cycle of all rows, and then their own where it clearly differs. The result is
    None if nothing has a weekly cycle.
    """
    observed, expected, weekdays = days
    of_all = _Days(observed[:, :1], expected[:, :1], weekdays)
    f_statistics = _weekly_f_statistics(of_all)
    has_cycle = np.maximum(f_statistics, f_statistics[0, 0]) > _WEEKLY_F
    factors, held_out = _weekday_factors(of_all, f_statistics * has_cycle)
    of_groups = _Days(observed, expected * factors[weekdays], weekdays)
    f_statistics = _weekly_f_statistics(of_groups)
    f_statistics[0] = 0
    own, own_held_out = _weekday_factors(of_groups, f_statistics * (f_statistics > _WEEKLY_F))
    return None if (factors * own == 1).all() else (factors * own, held_out * own_held_out)


def _weekly_f_statistics(days: _Days) -> Array:
    """Return the F statistic of a one-way analysis of variance by weekday, on Pearson residuals."""
    observed, expected, weekdays = days
    losses, usual = (_sum_by(x, weekdays, 7) for x in (observed, expected))
    overall = divide(losses.sum(axis=0), usual.sum(axis=0), 0) * usual
    fitted = divide(losses, usual, 0)[weekdays] * expected
    n_days, n_weekdays = (np.count_nonzero(x, axis=0) for x in (expected, usual))
    between = divide(divide((losses - overall) ** 2, overall, 0).sum(axis=0), n_weekdays - 1, 0)
    within = divide(divide((observed - fitted) ** 2, fitted, 0).sum(axis=0), n_days - n_weekdays, 0)
    # Most weekdays must have come twice, and days vary at least by sampling.
    return np.asarray(between / np.maximum(within, 1) * (2 * n_days >= 3 * n_weekdays))


def _weekday_factors(days: _Days, f_statistics: Array) -> tuple[Array, Array]:
    """Return factors by weekday and held-out factors by day, with James-Stein shrinkage to 1."""
    observed, expected, weekdays = days
    weight = (1 - divide(1, f_statistics, 1)).clip(0)
    losses, usual = (_sum_by(x, weekdays, 7) for x in (observed, expected))

    def factors(losses: Array, usual: Array) -> Array:
        return np.asarray(1 + weight * ((losses + 1) / (usual + 1) - 1))

    return factors(losses, usual), factors(losses[weekdays] - observed, usual[weekdays] - expected)


def _estimate_levels(by_slot: Array) -> Array:
    """Return each slot's loss per case: a gamma-Poisson posterior mean around the overall rate."""
    losses, cases = by_slot[:, 0], by_slot[:, 1]
    overall = (losses.sum(axis=0) + 0.5) / (cases.sum(axis=0) + 1)
    return np.asarray(overall * (losses + _PRIOR_LOSSES) / (overall * cases + _PRIOR_LOSSES))


def _estimate_variance(sums: Sums, cycles: Array, span: int) -> tuple[Array, Array, Array]:
    """Return the variance, usual cases and degrees of freedom, from all spans of one length.

    The variance is the mean squared Pearson residual, with less weight on spans of few cases. The
    degrees of freedom follow Satterthwaite (1946), from how that variance differs between cycles.
    """
    observed, expected, cases = sums
    n_spans = np.count_nonzero(cases, axis=0)
    usual_cases = divide(cases.sum(axis=0), n_spans, 0)
    weights = np.minimum(divide(cases, usual_cases, 0), 1)
    squares = divide((observed - expected) ** 2, expected, 0) * weights
    variance = divide(squares.sum(axis=0), n_spans, np.inf)
    cycle_starts = run_bounds(cycles)[:-1]
    deviations = squares - np.nan_to_num(variance, posinf=0) * (cases > 0)
    by_cycle = np.add.reduceat(deviations, cycle_starts, axis=0)
    satterthwaite = divide(2 * squares.sum(axis=0) ** 2, np.square(by_cycle).sum(axis=0), np.inf)
    # Whole cycles count as independent, and no more spans do than fit in without overlapping.
    fewest, most = min(len(cycle_starts), len(cases) // span) - 1, n_spans / span
    degrees_of_freedom = np.maximum(np.minimum(np.maximum(satterthwaite, fewest), most), 1)
    return np.nan_to_num(variance, posinf=1e12), usual_cases, degrees_of_freedom
