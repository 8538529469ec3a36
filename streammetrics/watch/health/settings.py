"""The settings of the health checks, from their flags."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from streammetrics.core.kind import Kind
from streammetrics.errors import show
from streammetrics.gating.rules import OVER, UNDER, Gate, Rule
from streammetrics.inputs.times import duration
from streammetrics.metrics import costs
from streammetrics.watch.options import HealthOptions

PREDICTIONS, TRUTH = FEEDS = "predictions", "truth"


class HealthSettings(NamedTuple):
    """A feed that `silent_after` lacks has its longest normal pause learned."""

    silent_after: Mapping[str, float] = {}  # in seconds, by feed
    bounds: Sequence[Rule] = ()

    @classmethod
    def parse(cls, options: HealthOptions, kinds: Sequence[Kind]) -> "HealthSettings":
        """Check the options against the kinds that the run counts with."""
        flags = {UNDER: options.fail_under, OVER: options.fail_over}
        bounds = [Rule.parse(text, flag) for flag, texts in flags.items() for text in texts or ()]
        Gate(bounds).require_metrics_of(*kinds)
        for kind in kinds:
            costs.require_classes(kind.labels or ())
        return cls(_parse_limits(options.silent_after or []), bounds)


def _parse_limits(texts: list[str]) -> dict[str, float]:
    """A limit that names its feed wins over one for both, in whichever order they are given."""
    limits: dict[str, float] = {}
    for text in sorted(texts, key=lambda text: "=" in text):
        feed, _, span = (part.strip() for part in text.rpartition("="))
        if feed not in ("", *FEEDS):
            raise ValueError(
                f"--silent-after has no feed {show(feed)}. Write a span for both feeds, as in 10m, "
                "or for one, as in predictions=10m or truth=2d."
            )
        limits |= dict.fromkeys([feed] if feed else FEEDS, duration(span, "--silent-after"))
    return limits
