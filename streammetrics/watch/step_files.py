"""The files in the folder of a history. One that is deleted or damaged stops nothing."""

import contextlib
import datetime
import hashlib
import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.combining.combine import combine
from streammetrics.combining.discovery import is_history_step
from streammetrics.combining.parts import describe_history_overlap
from streammetrics.combining.policies import widen_policy
from streammetrics.core.export import Export
from streammetrics.core.origins import HISTORY, PANE, Options, Origin, new_id, store_origins
from streammetrics.errors import warn
from streammetrics.io.pieces import plain_names
from streammetrics.loading import load
from streammetrics.monitor.calendars import Calendar
from streammetrics.monitor.panes import Contents
from streammetrics.monitor.stacks import Stack
from streammetrics.monitor.time_windows import TimeWindow
from streammetrics.state import Archive, State, pack
from streammetrics.storage import replace_files

Steps = TimeWindow[BaseAccumulator]

_NAME = "%Y-%m-%dT%H%M%SZ.state"
_EPOCH = datetime.datetime(1970, 1, 1)
_DRAFTS = ".????-??-??T??????Z.state.*.tmp"
_CLOSED = ".closed"


class StepFiles:
    """A state for each step, by its index in the calendar. `indices` are those that have one."""

    def __init__(
        self, folder: Path, model: BaseAccumulator, options: Options, calendar: Calendar
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._calendar, self._options = folder, calendar, options
        self.blank: Steps = TimeWindow(model, None, **calendar.options(), max_ahead=None)
        # The fields of a step's state, and of the accumulator in it, before there are any rows.
        empty = Archive.parse(self.blank.to_bytes(), "")
        self._empty = empty.state
        self._empty_part = empty._replace(state=empty.state["total"]["state"]).fields()
        for draft in folder.glob(_DRAFTS):  # which a kill has left, of steps in the checkpoint
            draft.unlink(missing_ok=True)
        found = {path: self._index_of(path) for path in sorted(folder.glob("*.state"))}
        self.indices = {index for index in found.values() if index is not None}
        self._id = HISTORY + new_id()  # until `read_newest` finds the one that the folder has
        self._imported = [path for path, index in found.items() if index is None]

    def path(self, index: int) -> Path:
        start = _EPOCH + datetime.timedelta(seconds=self._calendar.start(index))
        return self._folder / f"{start.isoformat(timespec='seconds').replace(':', '')}Z.state"

    def _index_of(self, path: Path) -> int | None:
        with contextlib.suppress(ValueError):
            start = datetime.datetime.strptime(path.name, _NAME).replace(tzinfo=datetime.UTC)
            if self.path(index := self._calendar.index(start.timestamp())) == path:
                return index
        return None

    def end_of(self, index: int) -> float:
        """Return the last moment of a step."""
        end = self._calendar.start(index + 1)
        return end - max(math.ulp(end), 1e-3)

    def _require_alike(self, found: object, path: Path) -> Steps:
        if isinstance(found, TimeWindow):
            with contextlib.suppress(ValueError):
                return self.blank.empty().merge(widen_policy(found, self.blank._sink.kind.missing))
        raise ValueError(
            f"{path} was not counted as this run counts. It needs the same --score, --labels, "
            "--threshold, --missing, --by, --every and --tz. To change one of them, name a new "
            "folder with --history."
        )

    def read_newest(self) -> Steps | None:
        """Return the latest step that can be read. One with other options is refused."""
        for index in sorted(self.indices, reverse=True):
            try:
                found = load(path := self.path(index))
            except (OSError, ValueError) as error:
                self._give_up(index, error)
            else:
                steps = self._require_alike(found, path)
                self._require_same_columns(steps, path)
                origins = steps._sink.provenance().origins()
                self._id = next((x.source for x in origins if x.is_step), self._id)
                return steps
        return None

    def _require_same_columns(self, steps: Steps, path: Path) -> None:
        """Refuse what `merge` would refuse, before the folder holds steps of both sorts."""
        for origin in steps._sink.provenance().origins():
            for option, flag in {"group": "--by", "sample_weight": "--weight"}.items():
                mine = plain_names(self._options.get(option) or None)
                if origin.options and plain_names(origin.option(option) or None) != mine:
                    raise ValueError(
                        f"{path} was counted with another {flag}. Run it as before, or with a new "
                        "--history."
                    )

    def read_imported(self, own: set[int]) -> dict[int, Export]:
        """Return the steps of the states that others saved into the folder, with each row once."""
        for path in self._imported:
            if shared := own & self._require_alike(load(path), path)._sink.panes.keys():
                raise ValueError(describe_history_overlap(str(path), str(self.path(min(shared)))))
        past = combine(self._imported) if self._imported else self.blank
        assert isinstance(past, TimeWindow)  # as each of them is
        return dict(past._sink.contents().panes)

    def _load(self, index: int) -> Steps:
        step = self._require_alike(load(path := self.path(index)), path)
        if index not in step._sink.panes:
            raise ValueError(f"{path} holds another step.")
        return step

    def read(self, index: int) -> list[Export]:
        """Return the counts of a step, or nothing if it has no file that can be read."""
        if index not in self.indices:
            return []
        try:
            return [self._load(index)._sink.panes[index].counts.export()]
        except (OSError, ValueError) as error:
            self._give_up(index, error)
            return []

    def _give_up(self, index: int, error: Exception) -> None:
        self.indices.discard(index)
        if isinstance(error, FileNotFoundError):
            warn(f"{self.path(index)} was deleted. The history goes on without its rows.")
        else:
            reason = str(error).removesuffix(".")
            warn(f"{reason}. The history goes on without its rows. Restore the file, or delete it.")

    def window(self, panes: Iterable[tuple[int, Export]], latest: float) -> Steps:
        """Return an ordinary window of some steps, which have no row after `latest`."""
        window, contents = self.blank.empty(), []
        for index, part in panes:
            last = self._last_time(index, latest)
            contents.append(Contents(part, [(index, part)], last, 0, False))
        window._sink.add(contents)
        return window

    def _last_time(self, index: int, latest: float) -> float:
        return min(max(latest, self._calendar.start(index)), self.end_of(index))

    def write(self, steps: Stack, latest: float) -> None:
        """Replace the files of some steps. A step with no rows has none."""
        written = []

        def files() -> Iterator[tuple[Path, bytes]]:
            indices, sizes = steps.indices.tolist(), steps.sizes().tolist()
            for index, n_rows, counts in zip(indices, sizes, steps.pane_states(), strict=True):
                origin = self._next_revision(index, path := self.path(index))
                if n_rows:
                    written.append(index)
                    yield path, self._to_bytes(index, counts, latest, origin)
                else:
                    path.unlink(missing_ok=True)
                    self.indices.discard(index)

        self._folder.mkdir(parents=True, exist_ok=True)
        replace_files(files())
        self.indices.update(written)

    def _to_bytes(self, index: int, counts: State, latest: float, origin: Origin) -> bytes:
        """Return the state of a window that has only this step, without building that window."""
        total = pane = self._empty["total"] | {"state": self._empty_part | counts}
        if "examples" in counts:  # They stay only in their step.
            total = pane | {"state": {k: x for k, x in pane["state"].items() if k != "examples"}}
        own = {"total": total, "panes": [[index, pane]], "latest": self._last_time(index, latest)}
        return pack(self.blank, self._empty | own | {"origins": store_origins([origin])}, set())

    def note_closed(self, sizes: dict[int, int]) -> None:
        """Record the numbers of rows of closed steps whose files have just been written.

        The checkpoint holds these steps until its next commit. Without this note, a restart could
        not tell a file that a user has deleted from one that a crash left unwritten.
        """
        if sizes:
            (self._folder / _CLOSED).write_text(json.dumps(sizes))
        else:
            (self._folder / _CLOSED).unlink(missing_ok=True)

    def find_deleted(self, sizes: dict[int, int]) -> list[int]:
        """Return the steps that were written with these numbers of rows, and have no file now."""
        try:
            written = json.loads((self._folder / _CLOSED).read_text())
        except (OSError, ValueError):
            return []
        return [x for x, n in sizes.items() if x not in self.indices and written.get(str(x)) == n]

    def _next_revision(self, index: int, path: Path) -> Origin:
        """Return the origin of a step's new file, which replaces any copy of its old one."""
        origin = Origin(self._id, 0, new_id(), ((PANE, (str(index),)),))
        try:
            if path.exists():
                origin = next(self._load(index)._sink.provenance().origins(), origin)
        except FileNotFoundError:
            pass
        except ValueError:  # Whatever it holds is not ours to destroy.
            aside = path.rename(path.with_suffix(f".{new_id()[:8]}.damaged"))
            warn(f"{path} could not be read, and is kept as {aside.name}.")
        source, revision, version, where, *_ = origin
        return Origin(source, revision + 1, version, where, options=self._options)


def estimates_folder(top: Path, model: BaseAccumulator) -> Path:
    """Return the folder for these estimates. Those of different references do not merge."""
    for folder in sorted(top.glob("estimates-*")):
        for step in (path for path in folder.iterdir() if is_history_step(path.name)):
            with contextlib.suppress(OSError, ValueError):  # then the next step tells
                if load(step, TimeWindow).snapshot().empty() == model:
                    return folder
                break
    return top / f"estimates-{hashlib.sha256(model.to_bytes()).hexdigest()[:8]}"
