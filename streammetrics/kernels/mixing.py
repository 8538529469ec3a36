"""Confusion matrices with one side's mix of rows and the other side's answers."""

import numpy as np

from streammetrics.arrays import Array, frozen
from streammetrics.kernels.jit import kernel, numpy_suffices
from streammetrics.kernels.prefetch import prefetch

_AHEAD = 16  # cells between the one that is added and the one whose pair is fetched


@kernel
def _remix_draw(
    groups: Array,
    strata: Array,
    pairs: Array,
    amounts: Array,
    volumes: Array,
    weights: Array,
    matrices: Array,
    sizes: Array,
    totals: Array,
) -> None:
    in_group, mixes = np.empty(2), np.empty(4)
    for group in range(len(groups) - 1):
        in_group[:] = 0
        for stratum in range(groups[group], groups[group + 1]):
            for side in range(2):
                total = 0.0
                for cell in range(strata[stratum], strata[stratum + 1]):
                    total += amounts[side, cell]
                totals[side, stratum] = total
                in_group[side] += total
        for stratum in range(groups[group], groups[group + 1]):
            for mix in range(4):
                of_groups, of_classes = mix >> 1, mix & 1
                source = of_classes if in_group[of_classes] > 0 else 1 - of_classes
                within = totals[source, stratum] / in_group[source]
                mixes[mix] = in_group[of_groups] / volumes[of_groups] * within
                sizes[stratum] += mixes[mix] * weights[of_groups, of_classes]
            for side in range(2):
                source = side if totals[side, stratum] > 0 else 1 - side
                scale = 1 / totals[source, stratum]
                for cell in range(strata[stratum], strata[stratum + 1]):
                    prefetch(matrices, np.uint64(8 * pairs[min(cell + _AHEAD, len(pairs) - 1)]))
                    share, first = amounts[source, cell] * scale, 8 * pairs[cell] + 4 * side
                    for mix in range(4):
                        matrices[np.uint64(first + mix)] += mixes[mix] * share


def _remix_in_numpy(
    groups: Array,
    strata: Array,
    pairs: Array,
    amounts: Array,
    volumes: Array,
    weights: Array,
    matrices: Array,
    sizes: Array,
    totals: Array,
) -> None:
    """Do what `_remix_draw` does, for all draws, and add in the same order."""
    group, stratum = (np.repeat(np.arange(len(x) - 1), np.diff(x)) for x in (groups, strata))
    in_groups, totals[:] = np.zeros((len(amounts), 2, len(groups) - 1)), 0
    np.add.at(totals.T, stratum, amounts.T)
    np.add.at(in_groups.T, group, totals.T)
    in_group = in_groups[..., group]
    with np.errstate(all="ignore"):
        within, shares = totals / in_group, amounts * (1 / totals)[..., stratum]
        within = np.where(in_group > 0, within, within[:, ::-1])
        shares = np.where(totals[..., stratum] > 0, shares, shares[:, ::-1])
        mixes = (in_group / volumes[..., None])[:, :, None] * within[:, None]
    for mix in np.ndindex(2, 2):
        sizes += mixes[:, *mix] * weights[mix]
    parts = mixes[:, None, :, :, stratum] * shares[:, :, None, None]
    np.add.at(matrices.swapaxes(0, 1), pairs, np.moveaxis(parts, -1, 0))


def remix(
    groups: Array,
    strata: Array,
    pairs: Array,
    n_pairs: int,
    amounts: Array,
    volumes: Array,
    weights: Array,
) -> tuple[Array, Array, Array]:
    """Scale each stratum to its size in each of four mixes, and pool the strata, for both sides.

    `groups` are the bounds between the strata of groups, and `strata` those between their cells.
    `amounts` is by draw, side and cell. A side that lacks a group takes the other side's shares of
    classes, and one that lacks a stratum takes its answers.

    Returns the matrices by draw, the sides of the groups, the classes and the answers, and pair;
    the sizes by draw and stratum, averaged with the `weights` of the mixes; and the totals by draw,
    side and stratum.
    """
    n_draws, n_strata = len(amounts), len(strata) - 1
    matrices = np.zeros((n_draws, n_pairs, 2, 2, 2))  # so that a pair fills one line of the cache
    sizes, totals = np.zeros((n_draws, n_strata)), np.empty((n_draws, 2, n_strata))
    layout = frozen(groups), frozen(strata), frozen(pairs)
    amounts, volumes, weights = frozen(amounts), frozen(volumes), frozen(weights)
    if numpy_suffices(16 * amounts.size):  # Each amount is added to four cells, and slowly.
        _remix_in_numpy(*layout, amounts, volumes, weights, matrices, sizes, totals)
    else:
        for n, flat in enumerate(matrices.reshape(n_draws, -1)):
            _remix_draw(*layout, amounts[n], volumes[n], weights, flat, sizes[n], totals[n])
    return matrices.transpose(0, 3, 4, 2, 1), sizes, totals
