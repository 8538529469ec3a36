"""Rows with a missing value: which are counted, which are skipped, and which are refused."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streammetrics.advice import IF_FEW_TRUTHS, SKIP_MISSING, Advice
from streammetrics.arrays import Array
from streammetrics.core.kind import Feature, Kind, Role
from streammetrics.errors import RowError
from streammetrics.inputs.batch import Part

ONLY_PREDICTIONS = "Only a missing prediction can count as wrong. Leave such rows out."


class Screened(NamedTuple):
    """The rows of a chunk in which something is missing or void."""

    kept: Array  # the places of the rows to count
    skipped: Array  # of those to report as skipped; any others are ignored


def screen(kind: Kind, parts: Sequence[Part], void: Array | None = None) -> Screened | None:
    """Sort out rows with a missing value, or refuse the first. None means that all are to count.

    Rows that are `void` are dropped whatever they hold.
    """
    remedy: str | Advice = SKIP_MISSING
    if kind.missing == "wrong":
        optional = [of.name for of in kind.having(Role.PREDICTION)]
        parts, remedy = [part for part in parts if part.name not in optional], ONLY_PREDICTIONS
    if kind.optional_inputs:
        parts = [part for part in parts if part.name not in kind.optional_inputs]
    masks = [part.absent for part in parts if part.absent is not None]
    if not masks and void is None:
        return None
    absent = np.logical_or.reduce(masks) if masks else False
    if not (dropped := absent if void is None else absent | void).any():  # type: ignore[union-attr]
        return None
    skipped = dropped if void is None else dropped & ~void
    if parts and parts[0].name == kind.names[0] and (ignored := kind.ignored(parts[0])) is not None:
        skipped = skipped & ~ignored
    if kind.missing != "skip" and skipped.any():  # type: ignore[union-attr]
        row = int(np.argmax(skipped))
        first = next(part for part in parts if part.absent is not None and part.absent[row])
        error = RowError(first.name, "a missing value", skipped & np.asarray(first.absent), remedy)
        if first.name == "y_true" and Feature.MATRIX in kind.offers:
            error.instead_of_skipping = IF_FEW_TRUTHS
        raise error
    return Screened(np.flatnonzero(~dropped), np.flatnonzero(skipped))
