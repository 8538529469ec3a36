"""The files of states behind paths, folders, globs and URLs."""

import contextlib
import glob
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePath

from streammetrics.io.sources import HISTORY_STEP
from streammetrics.io.stores import Bucket
from streammetrics.remote import is_url, is_web, redacted
from streammetrics.storage import FilePath, normalize, open_for_reading

DOWNLOADS = 16  # at a time

# The folders of a history that hold a census: of all predictions, if truths are joined to them
# later, and otherwise of the lines that had no truth.
ALL_PREDICTIONS, UNLABELLED = "predictions", "unlabelled"
_SIDE_FOLDER = re.compile(rf"scores|{ALL_PREDICTIONS}|{UNLABELLED}|estimates-[0-9a-f]{{8}}")


def is_history_step(location: str) -> bool:
    return HISTORY_STEP.fullmatch(PurePath(location).name) is not None


def find_states(location: FilePath) -> list[str]:
    """Return the file that is named, or the states in a folder or behind a glob."""
    text = normalize(location)
    found = list(_in_store(text) if is_url(text) else _on_disk(text))
    if not found:
        raise ValueError(f"{redacted(text)} has no file named *.state.")
    return found


def beside(step: str, name: str) -> str:
    """Return the location of a file below the folder of a step. A URL keeps its query."""
    path, mark, query = step.partition("?") if is_web(step) else (step, "", "")
    return path.removesuffix(PurePath(path).name) + name + mark + query


def find_censuses(states: Sequence[str]) -> dict[str, list[str]]:
    """Return the steps of each census that go with these steps of a history.

    A step between them that got no truth at all has no file of its own, and goes with them too,
    except on a web server, which has no folders to list.
    """
    found = defaultdict[str, list[str]](list)
    on_web = {x: PurePath(redacted(x)).name for x in states if is_web(x)}
    for side in (ALL_PREDICTIONS, UNLABELLED) if on_web else ():
        urls = [beside(step, f"{side}/{name}") for step, name in on_web.items()]
        with ThreadPoolExecutor(DOWNLOADS) as pool:
            if served := [*itertools.compress(urls, pool.map(_is_served, urls))]:
                found[side] += served
    for folder, names in _steps_by_folder(states).items():
        first, last = min(names), max(names)
        for side in (ALL_PREDICTIONS, UNLABELLED):
            if steps := _steps_in(folder + side):
                left_out = {PurePath(x).name for x in _steps_in(folder or ".")} - names
                for step in steps:
                    if first <= (name := PurePath(step).name) <= last and name not in left_out:
                        found[side].append(step)
    return found


def _is_served(url: str) -> bool:
    """Only "not found" shows that a step has no census."""
    try:
        with open_for_reading(url):
            return True
    except FileNotFoundError:
        return False
    except OSError as error:
        raise OSError(
            f"{str(error).rstrip('.')}. That file would tell whether the truths of this history "
            "are a fair sample. Copy the history with its subfolders, or give its s3:// address."
        ) from None


def find_neighbours(states: Iterable[str], n_steps: int) -> list[str]:
    """Return the steps of a history just before and after these, up to `n_steps` on each side."""
    found = []
    for folder, names in _steps_by_folder(states).items():
        first, last = min(names), max(names)
        steps = sorted(_steps_in(folder or "."))
        found += [x for x in steps if PurePath(x).name < first][-n_steps:]
        found += [x for x in steps if PurePath(x).name > last][:n_steps]
    return found


def _steps_by_folder(states: Iterable[str]) -> dict[str, set[str]]:
    """Return the file names of the steps, for each folder that can be listed."""
    by_folder = defaultdict[str, set[str]](set)
    for state in filter(is_history_step, states):
        if not is_web(state):
            by_folder[state.removesuffix(name := PurePath(state).name)].add(name)
    return by_folder


def _steps_in(folder: str) -> list[str]:
    with contextlib.suppress(FileNotFoundError):
        found = _in_store(folder) if is_url(folder) else _on_disk(glob.escape(folder))
        return list(filter(is_history_step, found))
    return []


def _is_wanted(below: PurePath) -> bool:
    """Judge a file by its path below the folder that was named."""
    # A history keeps the same rows again, as scores, estimates or a census, in other folders.
    is_counted_again = is_history_step(below.name) and _SIDE_FOLDER.fullmatch(below.parent.name)
    is_hidden = any(part.startswith(".") for part in below.parts)
    return below.suffix == ".state" and not is_hidden and not is_counted_again


def _on_disk(pattern: str) -> Iterator[str]:
    exists = os.path.lexists(pattern)
    matches = [pattern] if exists else sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
    if not matches:
        raise FileNotFoundError(f"{pattern}: No such file or folder.")
    for match in matches:
        if Path(match).is_dir():
            below = (path for path in _walk(match) if _is_wanted(path.relative_to(match)))
            yield from map(str, sorted(below))
        else:
            yield match


def _walk(top: str) -> Iterator[Path]:
    """List files at any depth. Unlike `glob`, this fails on a folder that it cannot read."""

    def fail(error: OSError) -> None:
        raise error

    seen: set[str] = set()
    for folder, subfolders, names in os.walk(top, onerror=fail, followlinks=True):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        if (real := os.path.realpath(folder)) in seen:  # a link leads back to it
            subfolders.clear()
        else:
            seen.add(real)
            yield from (Path(folder, name) for name in names)


def _in_store(url: str) -> Iterator[str]:
    if is_web(url):  # a web server has no folders to list
        yield url
        return
    bucket = Bucket(url, {})
    matches = [found] if (found := bucket.find()) else bucket.matches()
    if not matches:
        raise FileNotFoundError(f"{redacted(url)}: No such file or folder.")
    for match in matches:
        if bucket.is_file(match):
            yield bucket.address(match)
        else:
            below = (path for path in bucket.below(match) if _is_wanted(path.relative_to(match)))
            yield from map(bucket.address, below)
