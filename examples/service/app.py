"""A model behind FastAPI. Each worker logs its answers to a file of its own, and nothing else.

LOGS=build/service/logs uvicorn app:app --app-dir examples/service --workers 2
"""

import json
import os
from pathlib import Path

import numpy as np
from fastapi import FastAPI
from pydantic import BaseModel
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

THRESHOLD = 0.35
TRAINED_ON = 900

digits = load_digits()
model = LogisticRegression(C=0.01, max_iter=1000)
model.fit(digits.data[:TRAINED_ON], digits.target[:TRAINED_ON] % 2)
app = FastAPI()


class Scan(BaseModel):
    id: str
    at: str  # given by the caller, so that the example can play weeks in a minute
    scanner: str
    pixels: list[float]


def log(folder, events):
    with (Path(folder) / f"worker-{os.getpid()}.jsonl").open("a") as file:
        file.writelines(json.dumps(event) + "\n" for event in events)


@app.post("/is-odd")
async def is_odd(scans: list[Scan]) -> list[bool]:
    scores = model.predict_proba(np.array([scan.pixels for scan in scans]))[:, 1].tolist()
    events = [
        {
            "request": {"id": scan.id, "scanner": scan.scanner},
            "at": scan.at,
            "answer": {"odd": score >= THRESHOLD, "score": score},
        }
        for scan, score in zip(scans, scores, strict=True)
    ]
    log(os.environ["LOGS"], events)
    return [event["answer"]["odd"] for event in events]
