"""A challenger that does not answer, and one whose requests come from few users."""

import numpy as np
import pytest

from streammetrics import Accumulator, difference
from tests.watch.events import append, halves, last, pair

LINE = "watch log --time at --no-follow --metric accuracy"


def ahead(n):
    """The champion is right in 80% of these events, and the challenger in all."""
    return [
        pair(k % 2, k % 2 ^ (k % 5 == 0), new=k % 2, p=k % 2 ^ (k % 5 == 0), id=k, at=k)
        for k in range(n)
    ]


def standing(run, flags):
    (found,) = last(run(f"{LINE} {flags}").out)["challenger"]
    return found


def counted(found):
    return found["verdict"], found["n_compared"], found["n_unanswered"]


@pytest.mark.parametrize("silence", [{"new": None}, {"new": 0.5}, {"new": "ERROR"}], ids=str)
def test_no_answer_of_a_challenger_is_a_miss(run, tmp_path, silence):
    events, flags = ahead(2000), "--against new --checkpoint state"
    append(tmp_path / "log", *events[:1000])
    assert counted(standing(run, flags)) == ("better", 1000, 0)
    append(tmp_path / "log", *(event | silence for event in events[1000:]))
    found = standing(run, flags)
    assert (*counted(found), found["challenger"]) == ("worse", 2000, 1000, 0.5)


@pytest.mark.parametrize(
    ("flags", "n_compared"), [("", 5200), ("--missing skip", 5000), ("--score p", 5000)]
)
def test_a_lead_does_not_outlast_the_answers(run, tmp_path, flags, n_compared):
    append(tmp_path / "log", *(x if x["id"] < 5000 else x | {"new": None} for x in ahead(5200)))
    found = standing(run, f"--against new {flags}")
    assert counted(found) == ("stopped answering", n_compared, 200)


def test_a_challenger_with_its_own_events_may_get_a_share_but_not_stop(run, tmp_path):
    events, flags = ahead(9000), "--against model=new --checkpoint state"
    own = [x | {"model": "new", "y_pred": x["new"]} if x["id"] % 11 == 0 else x for x in events]
    append(tmp_path / "log", *own[:8000])
    assert counted(standing(run, flags)) == ("better", 728, 0)
    append(tmp_path / "log", *events[8000:])
    assert counted(standing(run, flags)) == ("stopped answering", 728, 0)


def test_scores_that_often_fail_are_not_better_unless_those_are_skipped(run, tmp_path):
    append(tmp_path / "log", *(x | {"new": None} if x["id"] % 7 == 3 else x for x in ahead(1400)))
    flags = "--score p --against new"
    assert counted(standing(run, flags)) == ("too many unanswered", 1200, 200)
    assert counted(standing(run, f"{flags} --missing skip")) == ("better", 1200, 200)


def test_the_comparison_begins_at_the_first_answer(run, tmp_path):
    append(tmp_path / "log", *(x | {"new": None} if x["id"] < 1000 else x for x in ahead(2000)))
    assert counted(standing(run, "--against new")) == ("better", 1000, 0)


def equal_models(seed, n_users=200, n_requests=6000):
    """Each model suits some users better than others, and neither is better over all users."""
    random = np.random.default_rng(seed)
    users, true = random.integers(n_users, size=n_requests), random.integers(2, size=n_requests)
    is_wrong = random.random((2, n_requests)) < random.beta(0.5, 2, (2, n_users))[:, users]
    rows = np.transpose([true, *true ^ is_wrong, users]).tolist()
    return [
        pair(true, old, new=new, user=f"u{user}", id=key, at=key)
        for key, (true, old, new, user) in enumerate(rows)
    ]


@pytest.mark.parametrize("is_joined", [False, True])
def test_clusters_give_the_interval_of_the_library(run, tmp_path, is_joined):
    events = equal_models(0, n_requests=1000)
    predictions, truths = halves(events, lambda _: 1)
    append(tmp_path / "log", *(predictions if is_joined else events))
    append(tmp_path / "truth", *truths)
    flags = "--against new" + " --id id --truth truth" * is_joined
    found = standing(run, f"{flags} --cluster user")
    true, users = ([event[name] for event in events] for name in ("y_true", "user"))
    old, new = (
        Accumulator().update(true, [event[name] for event in events], cluster=users)
        for name in ("y_pred", "new")
    )
    interval = [found[name] for name in ("difference", "low", "high")]
    assert interval == pytest.approx(difference(old, new, "accuracy", sequential=True))
    assert "'user'" in found["assumes"]
    assert "--cluster" in standing(run, flags)["assumes"]


def test_a_misspelled_or_idle_cluster_gives_no_verdict(run, tmp_path):
    append(tmp_path / "log", *ahead(1000))
    printed = run(f"{LINE} --against new --cluster typo")
    assert counted(last(printed.out)["challenger"][0]) == ("too few to tell", 0, 0)
    assert "have no 'typo' for --cluster" in printed.err
    assert "no effect without --against" in run("watch log --no-follow --cluster id").err


@pytest.mark.slow
def test_equal_models_have_a_winner_in_5_percent_of_runs_at_most(run, tmp_path):
    """A run is read four times as its log grows. Without clusters, the same logs must mislead."""
    n_runs, n_winners = 60, {"": 0, "--cluster user": 0}
    for seed in range(n_runs):
        events, verdicts = equal_models(seed), {flags: set() for flags in n_winners}
        (tmp_path / "log").write_text("")
        for start, stop in ((0, 300), (300, 1000), (1000, 3000), (3000, 6000)):
            append(tmp_path / "log", *events[start:stop])
            for flags, seen in verdicts.items():
                seen.add(standing(run, f"--against new {flags}")["verdict"])
        for flags, seen in verdicts.items():
            n_winners[flags] += bool(seen & {"better", "worse"})
    assert n_winners["--cluster user"] <= 0.05 * n_runs < n_winners[""] / 2
