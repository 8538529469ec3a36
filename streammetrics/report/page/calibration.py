"""The verdict on calibration: whether scores can be read as probabilities."""

from collections.abc import Iterator

import numpy as np

from streammetrics.arrays import Array
from streammetrics.metrics.rates import divide
from streammetrics.report.document import Finding
from streammetrics.report.page.sentences import out_of
from streammetrics.report.summary import Summary
from streammetrics.report.wording import percent
from streammetrics.stats.shortfalls import cutoff

# A probability is off if it misses by this much, or if its odds miss by this factor.
_GAP, _FACTOR = 0.05, 1.25
_FEW_CASES = 10  # expected of the rarer outcome. With fewer, even a gross fault can go unseen.


def _scores_above(said: Array, seen: Array, n_cases: Array) -> Array:
    """Return by how many standard errors outcomes exceed all that the probabilities tolerate.

    It is the root of the likelihood ratio test, which also holds where an outcome is rare.
    """
    limit = np.minimum(said + _GAP, said * _FACTOR / (1 + said * (_FACTOR - 1)))
    limit = limit.clip(1e-12, 1 - 1e-12)
    seen = np.maximum(seen - divide(0.5, n_cases, 1), limit)
    pairs = (seen, limit), (1 - seen, 1 - limit)
    divergence = sum(x * np.log(np.where(x > 0, x / y, 1)) for x, y in pairs)
    return np.asarray(np.sqrt(np.maximum(2 * n_cases * divergence, 0)))


def _why_untested(summary: Summary) -> str:
    if summary.rows.clustered:
        return "There are too few clusters. A test takes about a dozen."
    return "Rows are weighted. For a test, count them with --confidence, or with cluster=True."


def verdict(summary: Summary) -> Iterator[Finding]:
    """Test each bin of the curve, and all bins together."""
    if (bins := summary.scores.calibration) is None:
        return
    if not len(bins["count"]):
        rest = "These scores are not probabilities that the report can read as such."
        yield Finding("Calibration was not tested.", rest, "calibration")
        return
    count = np.append(bins["count"], bins["count"].sum(dtype=float))
    said, seen = (
        np.append(x, np.average(x, weights=count[:-1])).clip(0, 1)
        for x in (bins["predicted"], bins["observed"])
    )

    def outcome(place: int) -> str:
        cases = seen[place] * count[place]
        cases = cases if summary.rows.weighted else round(cases)
        return (
            f"{percent(said[place])}, and that came true in {out_of(cases, count[place], 'cases')}."
        )

    overall = f"On average the model gave a probability of {outcome(-1)}"
    if (n_cases := summary.scores.calibration_cases) is None:
        if summary.rows.weighted or summary.rows.clustered:
            rest = f"{overall} {_why_untested(summary)}"
            yield Finding("Calibration was not tested.", rest, "calibration")
            return
        n_cases = count
    scores = np.maximum(
        _scores_above(said, seen, n_cases), _scores_above(1 - said, 1 - seen, n_cases)
    )
    if scores[place := int(scores.argmax())] <= cutoff(2 * len(scores)):
        rest = f"{overall} No range of scores is off by more than noise and a small margin."
        if n_cases[-1] * min(said[-1], 1 - said[-1]) < _FEW_CASES:
            yield Finding("There are too few cases to judge calibration.", overall, "calibration")
        else:
            yield Finding("The test found no fault in calibration.", rest, "calibration")
        return
    rest = overall
    if place < len(bins["count"]) > 1:
        rest = f"In one range of scores the model gave a probability of about {outcome(place)}"
    if 0 < 1.5 * seen[place] < said[place]:
        rest += f" Those scores are {said[place] / seen[place]:.1f} times too high."
    yield Finding("The scores are not calibrated.", rest, "calibration", True)
