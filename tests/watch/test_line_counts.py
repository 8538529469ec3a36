"""Every line is counted, waits or is set aside, as a naive model says."""

import math
import random
import shutil
from collections import Counter

import pytest

from streammetrics import ScoreAccumulator
from streammetrics.watch.sources import follow
from tests.stored import COMMANDS, FIXTURES, write_inputs
from tests.watch.events import START, append, last, records, tallies

FATES = "counted", "waiting", "set_aside"


def random_lines(chance, n, has_ids):
    """Predictions of two models, truths, both in one line, bad lines and blank ones."""
    for now in range(n):
        key = now // 3 + chance.randrange(12)
        model = chance.choice(["old", "old", "new"])
        common = {"id": key, "at": START + now}
        answer = {"model": model, "y_pred": key % 2, "p": 0.2 + key % 2 / 2, "n": 1 + key % 3}
        truth = {"y_true": chance.randrange(2)}
        good = [common | answer | truth] * 3 + [common | answer] * 3
        yield chance.choice([*good, *[common | truth] * 4 * has_ids, "oops", "", {"at": "?"}])


class NaiveJoin:
    """Keeps the fate of each line by its number, and looks at every ID after every event."""

    def __init__(self, max_wait=math.inf, correct_within=math.inf, has_default=False):
        self.max_wait, self.correct_within, self.has_default = max_wait, correct_within, has_default
        self.reuse_after = max(max_wait, correct_within if correct_within < math.inf else 0)
        self.fates, self.known = {}, {}

    def settle(self, entry, fate, since):
        self.fates |= dict.fromkeys(entry["lines"], fate)
        entry |= {"waits": False, "since": since, "lines": []}

    def pass_time(self, now):
        for key, entry in list(self.known.items()):
            if entry["waits"] and entry["since"] < now - self.max_wait:
                counts = self.has_default and entry["models"]
                self.settle(entry, FATES[0 if counts else 2], entry["since"] + self.max_wait)
                if not counts:
                    del self.known[key]
            elif not self.has_default and entry["since"] < now - self.reuse_after:
                del self.known[key]

    def add(self, number, event, model):
        self.pass_time(now := event["at"])
        new = {"models": set(), "truth": None, "since": now, "waits": True, "lines": []}
        entry, is_used = self.known.setdefault(event["id"], new), False
        if "y_pred" in event and not entry["waits"] and entry["since"] < now - self.reuse_after:
            entry = self.known[event["id"]] = new
        if "y_pred" in event and model not in entry["models"]:
            entry["since"] = now if entry["waits"] and not entry["models"] else entry["since"]
            entry["models"].add(model)
            is_used = True
        is_in_time = now <= entry.get("told", now) + self.correct_within
        if "y_true" in event and event["y_true"] != entry["truth"] and is_in_time:
            is_correction = entry["truth"] is not None
            entry |= {"truth": event["y_true"], "told": entry.get("told", now)}
            if is_correction and not is_used:
                self.fates[number] = "counted"
                return
            is_used = True
        self.fates[number] = "waiting" if entry["waits"] else "counted"
        if not is_used:
            self.fates[number] = "set_aside"
        elif entry["waits"]:
            entry["lines"].append(number)
            if entry["models"] and entry["truth"] is not None and not self.has_default:
                self.settle(entry, "counted", now)


def naive_counts(lines, flags, rules):
    join = NaiveJoin(**rules or {})
    for number, line in enumerate(lines):
        if line == "":
            continue
        if "id" not in line or ("--where" in flags and line.get("model") == "new"):
            join.fates[number] = "set_aside"
        elif rules is None:
            is_usable = "y_true" in line or "--reference" in flags
            join.fates[number] = "counted" if is_usable else "set_aside"
        else:
            tells_apart = "--by" in flags or "--against" in flags
            join.add(number, line, line.get("model") if tells_apart else None)
    fates = Counter(join.fates.values())
    return [len(join.fates), *(fates[name] for name in FATES)]


RUNS = {
    "": None,
    "--count n --where model=old": None,
    "--against model=new": None,
    "--score p --reference scores": None,
    "--id id": {},
    "--id id --by model --max-wait 9s": {"max_wait": 9},
    "--id id --where model=old --correct-within 5s": {"correct_within": 5},
    "--id id --against model=new --max-wait 6s --correct-within 12s": {
        "max_wait": 6,
        "correct_within": 12,
    },
    "--id id --score p --reference scores --max-wait 9s": {"max_wait": 9},
    "--id id --by model --max-wait 5s --default-truth 0": {"max_wait": 5, "has_default": True},
}


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
@pytest.mark.parametrize("flags", RUNS)
def test_lines_have_the_fates_of_a_naive_model_across_restarts(
    run, tmp_path, monkeypatch, flags, seed
):
    chance, rules = random.Random(f"{flags}{seed}"), RUNS[flags]
    monkeypatch.setattr(follow, "_READ_BYTES", chance.choice([1500, 1 << 20]))
    ScoreAccumulator().update([0, 1, 0, 1], [0.2, 0.7, 0.7, 0.2], count=[800, 800, 200, 200]).save(
        tmp_path / "scores"
    )
    lines, start = list(random_lines(chance, 300, rules is not None)), 0
    for stop in [*sorted(chance.sample(range(30, 290, 30), 2)), 300]:
        append(tmp_path / "log", *lines[start:stop])
        printed = run(f"watch log --time at --checkpoint state --no-follow {flags}").out
        assert tallies(printed, "lines", *FATES) == naive_counts(lines[:stop], flags, rules)
        for shown in records(printed):
            assert shown["n_lines"] == sum(shown[f"n_{name}"] for name in FATES)
        start = stop


def test_evicted_lines_are_set_aside(run, tmp_path):
    append(tmp_path / "log", *({"id": key, "y_pred": 1, "at": START + key} for key in range(50)))
    printed = run("watch log --id id --time at --max-pending 20 --no-follow").out
    assert tallies(printed, "lines", *FATES, "evicted") == [50, 0, 20, 30, 30]


@pytest.mark.parametrize("name", ["watch", "join", "database"])
def test_a_checkpoint_of_version_1_accounts_for_its_lines(run, tmp_path, name):
    write_inputs(tmp_path)
    shutil.copy(FIXTURES / f"v1/checkpoints/{name}.state", tmp_path / "state")
    found = last(run(f"{COMMANDS[name]} --checkpoint state").out)
    n_lines = len((tmp_path / COMMANDS[name].split()[1]).read_text().splitlines())
    assert found["n_lines"] == sum(found[f"n_{fate}"] for fate in FATES) == n_lines
    assert found["n_waiting"] == found.get("n_pending", 0)
