"""Logs to watch, and what a watcher made of them."""

import json
import re
import urllib.request

import numpy as np

START, HOUR, DAY = 1_700_006_400, 3600, 86400


def lines(*events):
    return "".join((e if isinstance(e, str) else json.dumps(e)) + "\n" for e in events)


def append(path, *events):
    with path.open("a") as file:
        file.write(lines(*events))


def pair(true="a", pred="a", **more):
    return {"y_true": true, "y_pred": pred, **more}


def records(printed, sort="metrics"):
    return [x for x in map(json.loads, printed.splitlines()) if x["type"] == sort]


def last(printed):
    return records(printed)[-1]


def tallies(printed, *names):
    return [last(printed)[f"n_{name}"] for name in names]


def fetch(url, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, headers=headers), timeout=60) as reply:
        return reply.read().decode()


def address(process):
    """Of a watcher whose standard error is a pipe of text."""
    return next(found[0] for x in process.stderr if (found := re.search(r"http://\S+:\d+/", x)))


def traffic(days, breaks_at=None, per_hour=40, shop="kiosk"):
    """Events of a model that errs in 5%, until it gets all of one shop wrong."""
    random = np.random.default_rng(0)
    times = np.sort(random.uniform(0, days * DAY, int(days * 24 * per_hour)))
    for key, at in enumerate(times.tolist()):
        where, true = ("app", "web", shop)[key % 3], int(random.integers(2))
        is_broken = breaks_at is not None and where == shop and at >= breaks_at * DAY
        is_wrong = int(random.random() < 0.05 or is_broken)
        yield pair(true, true ^ is_wrong, id=key, at=START + at, shop=where)


def halves(events, delay):
    """The predictions, and their truths in the order in which they come."""
    predictions = [{k: v for k, v in event.items() if k != "y_true"} for event in events]
    truths = [{"id": e["id"], "y_true": e["y_true"], "at": e["at"] + delay(e)} for e in events]
    return predictions, sorted(truths, key=lambda truth: truth["at"])
