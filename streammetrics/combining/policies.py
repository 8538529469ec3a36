"""Counts under another policy for missing values.

Counts that refused missing values hold none, so they are just as right under any other policy.
"""

from dataclasses import replace
from typing import TypeVar, cast

from streammetrics.accumulators.base import BaseAccumulator, like
from streammetrics.accumulators.slices import Slices, unsliced
from streammetrics.core.recorder import Recorder
from streammetrics.io.run import Target
from streammetrics.monitor.time_windows import WindowByTime

T = TypeVar("T", bound=Target)


def widen_policy(counts: T, missing: str) -> T:
    """Return counts that refused missing values under the policy `missing`, and others as given."""
    kind = counts._sink.kind
    is_possible = missing != "wrong" or "unanswered" in kind.tables
    return with_policy(counts, missing) if kind.missing == "raise" and is_possible else counts


def with_policy(counts: T, missing: str) -> T:
    """Return the same rows and origins under a policy. The caller knows that they fit it."""
    if counts._sink.kind.missing == missing:
        return counts
    new: Target
    if isinstance(counts, WindowByTime):
        options = counts._options()  # noqa: SLF001
        new = type(counts)(with_policy(counts.empty().snapshot(), missing), **options)
    elif isinstance(counts, Slices) and (slicing := counts._sink.kind.slicing):
        new = Slices(with_policy(unsliced(counts), missing), *slicing)
    else:
        assert isinstance(counts, BaseAccumulator)
        new = like(counts, Recorder(replace(counts._sink.kind, missing=missing)))
    new._sink.merge(new._sink.add, [counts._contents()])  # type: ignore[arg-type]
    return cast("T", new)
