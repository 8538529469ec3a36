"""Rewrite the JSON header of an older state in today's format.

These functions see only plain JSON values, so they keep working however the classes change.
"""

import hashlib
import secrets
from typing import Any

Tree = dict[str, Any]


def upgrade(header: Tree, checksum: str, path: str | None) -> None:
    """Bring a header up to date, in place. `path` is that of its file, if it has one."""
    if header["version"] == 1:
        _walk(header["state"])
        _from_version_1(header["kind"], state := header["state"])
        if "origins" in state:
            state["origins"] = _assumed_origins(checksum, path)
        header["version"] = 2


def _walk(node: Any) -> None:
    """Upgrade the objects that are nested in a state, the innermost first."""
    for child in node.values() if isinstance(node, dict) else node:
        if isinstance(child, dict | list):
            _walk(child)
    if isinstance(node, dict) and "$kind" in node:
        _from_version_1(node["$kind"], node["state"])


def _assumed_origins(checksum: str, path: str | None) -> Tree:
    """Version 1 does not say who counted the rows, so each file stands for a writer of its own.

    A total then knows which of these files it holds, and merging them again adds nothing.
    """
    place = secrets.token_bytes() if path is None else path.encode(errors="replace")
    origin = {"source": checksum[:24], "version": hashlib.sha256(place).hexdigest()[:24]}
    return {"options": [], "list": [origin | {"progress": 1, "is_assumed": True}]}


def _from_version_1(kind: str, state: Tree) -> None:
    if "tables" in state or kind in ("TimeWindow", "DecayWindow"):
        state["origins"] = None
    # Version 1 left out some options unless they were set.
    if kind == "ScoreAccumulator":
        state["options"] = {"ignore_index": None, "threshold": None} | state["options"]
    elif kind == "TimeWindow":
        state["options"] = {"tz": None} | state["options"]
    elif kind == "Checkpoint" and "columns" in state["job"]:
        _upgrade_run_checkpoint(state)
    elif kind == "Checkpoint" and "fields" in state["job"]:
        _upgrade_watch_checkpoint(state)


def _split_columns(stored: list[Any]) -> tuple[Tree, list[Any]]:
    """Name the columns that version 1 stored by position. Returns them, and what follows them.

    The list held the names for each input, then the weight and the group, and then a small
    mapping for each further option that was in use.
    """
    n_inputs = next(place for place, item in enumerate(stored) if not isinstance(item, list))
    weight, group, *rest = stored[n_inputs:]
    columns = {
        "inputs": stored[:n_inputs],
        "sample_weight": weight,
        "group": [] if group is None else [group],
        "count": None,
        "cluster": None,
        "where": [],
    }
    while rest and isinstance(rest[0], dict):
        ((name, value),) = rest.pop(0).items()
        if name == "where":
            columns["where"].append(value)
        else:
            columns["group" if name == "keys" else name] = value
    return columns, rest


def _upgrade_run_checkpoint(state: Tree) -> None:
    job, position = state["job"], state["position"]
    columns, (time,) = _split_columns(job["columns"])
    job["columns"] = columns | {"time": time}
    job["options"][1] = {"quotes": None, "header": True, "delimiter": None} | job["options"][1]
    clues = position.setdefault("clues", [])
    if fault := position.pop("fraction"):
        clues.append(["fraction", None, "", True, fault])


def _upgrade_watch_checkpoint(state: Tree) -> None:
    job, position, counts = state["job"], state["position"], state["counts"]
    columns, (key, time, time_format, *scores) = _split_columns(job["fields"])
    job["fields"] = columns | {"id": key, "time": time, "time_format": time_format}
    job["fields"]["scores"] = scores[0] if scores else None
    if "positions" not in position:  # that of a single file or pipe stood alone
        state["position"] = {"left": position.pop("left", []), "positions": {"": position}}
    window = counts.pop("sink")
    if window["$kind"] == "DelayedTruth":  # `migrations.watch` moves its IDs to a database
        counts["delayed_truth"], window = window, window["state"]["target"]
        job["window"] = job["window"]["state"]["target"]
    counts.setdefault("tracks", {}).setdefault("measured", {})["window"] = window
