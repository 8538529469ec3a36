"""`--save`, which replaces only a saved state or an empty file."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from streammetrics.combining.discovery import is_history_step
from streammetrics.io.run import Target
from streammetrics.remote import is_url, redacted
from streammetrics.state import Archive, State
from streammetrics.storage import FilePath, identify, normalize, open_for_reading, replace_file


@dataclass(frozen=True)
class Destination:
    """The values of --save and --origin."""

    location: str | None
    origin: str | None = None

    def check(self, needed: Iterable[FilePath | None] = ()) -> None:
        """Refuse at the start what would go wrong at the end. The run reads the files `needed`."""
        if self.location is None:
            if self.origin is not None:
                raise ValueError("--origin names a saved state, so it needs --save.")
            return
        if self.origin is not None and not self.origin.strip():
            raise ValueError("--origin is empty. Give this unit of work a name, such as part-7.")
        name, identity = redacted(self.location), identify(self.location)
        if name == "-" or name.endswith(("/", os.sep)):
            raise ValueError(f"--save takes the name of a file, such as counts.state, not {name}.")
        if any(path is not None and identify(path) == identity for path in needed):
            raise ValueError(f"--save would overwrite {name}, which this run needs.")
        if not is_url(identity) and not os.access(Path(identity).parent, os.W_OK):
            raise ValueError(f"{name} cannot be saved: its folder is missing or read-only.")
        _require_replaceable(normalize(self.location))

    def save(self, counts: Target, attached: State | None = None) -> None:
        if self.location is not None:
            _require_replaceable(normalize(self.location))  # one may have come during a long run
            replace_file(self.location, counts._bytes_with(attached or {}, self.origin))  # noqa: SLF001


def _require_replaceable(location: str) -> None:
    name = redacted(location)
    if not is_url(location) and Path(location).exists() and not Path(location).is_file():
        raise ValueError(f"{name} is not a regular file. Save the state under another name.")
    try:
        with open_for_reading(location) as (file, _):
            if not file.read(1):
                return
    except FileNotFoundError:
        return
    try:
        archive = Archive.read(location)
    except ValueError as error:
        problem = str(error)
    else:
        if archive.kind == "TimeWindow" and is_history_step(name):
            problem = f"{name} is a step of a history."
        elif archive.state.get("origins") is None:  # only counts that can be merged have origins
            problem = f"{name} holds a {archive.kind}."
        else:
            return
    raise ValueError(
        f"--save would overwrite a file that it did not write. {problem} Give --save a new name, "
        "such as counts.state."
    )
