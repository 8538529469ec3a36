"""Sixteen days of a service with two workers, in a minute, with `watch` beside it.

    python examples/service/play.py build/service

Truths come one to three hours late, and a few are corrected. After fifteen days the lens of one
scanner smears. Open the page that it prints. It needs fastapi, uvicorn and scikit-learn.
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

import numpy as np

from streammetrics import ScoreAccumulator

sys.path.insert(0, str(Path(__file__).parent))
from app import THRESHOLD, TRAINED_ON, digits, model

HOURS, SMEARS_AT, PER_HOUR = 16 * 24, 15 * 24, 200
SCANNERS = np.array(["front desk", "mail room", "mobile", "depot"])
WATCH = f"""watch logs --truth truth.jsonl --id request.id --time at --max-wait 12h
    --true odd --pred answer.odd --score answer.score --threshold {THRESHOLD} --by request.scanner
    --correct-within 6h --reference reference.state --history history --window 6h --port 0"""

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
    """Plays an hour at each step, and gives its requests with their answers and final truths."""
    random, due = np.random.default_rng(0), []
    start = (time.time() // 3600 - HOURS - 7) * 3600

    def stamp(hour):
        return datetime.datetime.fromtimestamp(start + 3600 * hour, datetime.UTC).isoformat()

    def ask(scans):
        headers = {"Content-Type": "application/json"}
        with direct.open(urllib.request.Request(url, json.dumps(scans).encode(), headers)) as reply:
            return json.load(reply)

    for hour in range(HOURS + 7):
        asked = []
        for at in np.sort(random.uniform(hour, hour + 1, PER_HOUR * (hour < HOURS))):
            row, scanner = random.integers(len(pixels)), random.choice(SCANNERS)
            image = pixels[row].reshape(8, 8)
            if scanner == "mobile" and hour >= SMEARS_AT:
                image = (image + np.roll(image, 2, axis=1)) / 2
            key, truth = str(uuid.UUID(bytes=random.bytes(16))), bool(is_odd[row])
            scan = {"id": key, "at": stamp(at), "scanner": scanner, "pixels": [*image.flat]}
            asked.append(scan | {"truth": truth})
            when = at + random.uniform(1, 3)
            if random.random() < 0.002:  # a slip, which a second look mends
                due.append((when, key, not truth))
                when += 2
            due.append((when, key, truth))
        answers = [
            x
            for half in (asked[::2], asked[1::2])
            if half
            for x in zip(half, ask(half), strict=True)
        ]
        with (folder / "truth.jsonl").open("a") as file:
            for when, key, truth in sorted(x for x in due if x[0] < hour + 1):
                print(
                    json.dumps({"request": {"id": key}, "at": stamp(when), "odd": truth}), file=file
                )
        due = [x for x in due if x[0] >= hour + 1]
        yield [scan | {"answer": answer} for scan, answer in answers]


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else sys.exit(__doc__)
    with service(folder) as url, running("streammetrics", *WATCH.split(), cwd=folder) as watcher:
        for _ in hours(url, folder):
            time.sleep(0.1)
        print("That was all. Ctrl-C stops the watcher.", file=sys.stderr)
        with contextlib.suppress(KeyboardInterrupt):
            watcher.wait()
