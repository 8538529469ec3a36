"""Eighteen days of a service with two workers, in a few minutes, with `watch` beside it.

    python examples/service/play.py build/service

Open the page that it prints, which shows each status in turn. Truths come one to three hours late,
and a few are corrected. It needs fastapi, uvicorn and scikit-learn.
"""

import contextlib
import datetime
import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
import uuid
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streammetrics import ScoreAccumulator

sys.path.insert(0, str(Path(__file__).parent))
from app import THRESHOLD, TRAINED_ON, digits, model


class Act(NamedTuple):
    """A stretch of the story, and the status that `watch` has at its end."""

    status: str
    story: str
    n_hours: int
    is_smeared: bool = False
    has_truths: bool = True


ACTS = [
    Act("learning", "The first week passes. The alarm needs two.", 7 * 24),
    Act("healthy", "The alarm has learned what is normal.", 8 * 24),
    Act("incident", "The lens of the mobile scanner smears.", 16, is_smeared=True),
    Act("blind", "The feed of truths stops too.", 8, is_smeared=True, has_truths=False),
    Act("healthy", "The lens is cleaned, and the feed delivers what it held back.", 48),
]
PER_HOUR, PAUSE_SECONDS = 200, 15
SCANNERS = np.array(["front desk", "mail room", "mobile", "depot"])
# An hour is played at once, so its truths may be read an hour after its predictions. Only by chance
# would `watch` see such gaps in its first week and learn them, so it is given a limit.
WATCH = f"""watch logs --truth truth.jsonl --id request.id --time at
    --true odd --pred answer.odd --score answer.score --threshold {THRESHOLD} --by request.scanner
    --correct-within 6h --reference reference.state --history history --window 6h --port 0
    --silent-after truth=4h"""

pixels, is_odd = digits.data[TRAINED_ON:], digits.target[TRAINED_ON:] % 2 == 1
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen([sys.executable, "-m", *command], **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def service(folder):
    """Gives the service's URL, once it answers."""
    (folder / "logs").mkdir(parents=True)
    (folder / "truth.jsonl").touch()
    scores = model.predict_proba(pixels)[:, 1]
    ScoreAccumulator().update(is_odd, scores).save(folder / "reference.state")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = f"app:app --host 127.0.0.1 --port {port} --workers 2 --log-level warning".split()
    environment = os.environ | {"LOGS": str(folder.resolve() / "logs"), "OMP_NUM_THREADS": "1"}
    with running("uvicorn", *flags, cwd=Path(__file__).parent, env=environment) as server:
        while server.poll() is None:
            with contextlib.suppress(OSError):
                direct.open(f"http://127.0.0.1:{port}/openapi.json").close()
                break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/is-odd"


def hours(url, folder):
    """Plays an hour at each step, and gives its requests with their answers."""
    random, due = np.random.default_rng(0), []
    acts = [act for act in ACTS for _ in range(act.n_hours)]
    start = (time.time() // 3600 - len(acts)) * 3600

    def stamp(hour):
        return datetime.datetime.fromtimestamp(start + 3600 * hour, datetime.UTC).isoformat()

    def ask(scans):
        headers = {"Content-Type": "application/json"}
        with direct.open(urllib.request.Request(url, json.dumps(scans).encode(), headers)) as reply:
            return json.load(reply)

    for hour, act in enumerate(acts):
        asked = []
        for at in np.sort(random.uniform(hour, hour + 1, PER_HOUR)):
            row, scanner = random.integers(len(pixels)), random.choice(SCANNERS)
            image = pixels[row].reshape(8, 8)
            if scanner == "mobile" and act.is_smeared:
                image = (image + np.roll(image, 2, axis=1)) / 2
            key, truth = str(uuid.UUID(bytes=random.bytes(16))), bool(is_odd[row])
            asked.append({"id": key, "at": stamp(at), "scanner": scanner, "pixels": [*image.flat]})
            when = at + random.uniform(1, 3)
            if random.random() < 0.002:  # a slip, which a second look mends
                due.append((when, key, not truth))
                when += 2
            due.append((when, key, truth))
        halves = asked[::2], asked[1::2]
        answers = [x for half in halves for x in zip(half, ask(half), strict=True)]
        if act.has_truths:
            with (folder / "truth.jsonl").open("a") as file:
                for when, key, truth in sorted(x for x in due if x[0] < hour + 1):
                    event = {"request": {"id": key}, "at": stamp(max(when, hour)), "odd": truth}
                    print(json.dumps(event), file=file)
            due = [x for x in due if x[0] >= hour + 1]
        yield [scan | {"answer": answer} for scan, answer in answers]


def wait_for(watcher, folder):
    """Days are played faster than they are counted, and a watcher far behind would be blind."""
    sources = [folder / "truth.jsonl", *(folder / "logs").iterdir()]
    n_lines = sum(path.read_bytes().count(b"\n") for path in sources)
    while f'"n_lines": {n_lines},' not in (folder / "watch.jsonl").read_text():
        if watcher.poll() is not None:
            sys.exit("The watcher has stopped.")
        time.sleep(0.2)


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else sys.exit(__doc__)
    if (folder / "logs").exists():
        sys.exit(f"{folder} holds an earlier play. Delete it, or name another folder.")
    command = "streammetrics", *WATCH.split(), "--interval", "1s"
    with (
        service(folder) as url,
        (folder / "watch.jsonl").open("w") as output,
        running(*command, cwd=folder, stdout=output) as watcher,
    ):
        played = hours(url, folder)
        for act in ACTS:
            print(f"{act.story} The page will say: {act.status}.", file=sys.stderr)
            for hours_left in reversed(range(act.n_hours)):
                next(played)
                if hours_left % 48 == 0:
                    wait_for(watcher, folder)
            time.sleep(PAUSE_SECONDS)
        print("That was all. Ctrl-C stops the watcher.", file=sys.stderr)
        with contextlib.suppress(KeyboardInterrupt):
            watcher.wait()
