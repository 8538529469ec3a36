"""One pass over files: their pieces are counted in order, so a checkpoint is one position."""

import dataclasses
import signal
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from streammetrics.accumulators.base import BaseAccumulator
from streammetrics.core.counts import Counts
from streammetrics.core.kind import Kind, Values
from streammetrics.core.slicing import Seen, key_of, where
from streammetrics.errors import RowError, show, warn
from streammetrics.inputs.lists import has_lists
from streammetrics.inputs.vocabulary import Vocabulary
from streammetrics.io import filtering, spelling, verdicts
from streammetrics.io.checkpoint import Checkpoint, Saver, interruptions
from streammetrics.io.clues import Clues
from streammetrics.io.dialect import Dialect
from streammetrics.io.loading import Loader, Ready, blamed
from streammetrics.io.pieces import plain_name
from streammetrics.io.reading import Reading
from streammetrics.io.sources import Source
from streammetrics.io.spec import ColumnSpec
from streammetrics.monitor.time_windows import WindowByTime
from streammetrics.state import State
from streammetrics.storage import FilePath

Spell = Callable[[Any], Any]
Target = BaseAccumulator | WindowByTime[Any]


def _counts_of(target: Target) -> Counts[Kind]:
    """Those that say which labels and groups a target takes."""
    with (sink := target._sink).lock:
        sink.flush()
        return sink.model.counts


@dataclasses.dataclass
class Run:
    """What to count, and how."""

    sources: Sequence[Source]
    selection: ColumnSpec
    target: Target  # only its options and the types of its labels are used
    if_lists: Target | None = None  # to use instead if the truth turns out to hold lists
    time: str | None = None
    dialect: Dialect = dataclasses.field(default_factory=Dialect)
    checkpoint: FilePath | None = None
    progress: Callable[[int, int], None] = lambda done_bytes, rows: None
    n_filtered: int = dataclasses.field(default=0, init=False)  # rows that `where` left out

    def counts(self) -> Target:
        """A new accumulator, or window, of all rows."""
        reading = self._plan_reading()
        job = self._job(reading) if self.checkpoint else {}
        state: Checkpoint[Target] = Checkpoint.resumed(self.checkpoint, job)
        at = state.position = state.position or {"file": 0, "end": 0, "place": 0, "clues": []}
        loader = Loader(self.sources, reading, Clues.restored(at["clues"]))
        saver, rows = Saver(lambda: state.save(self.checkpoint) if self.checkpoint else None), 0
        before = np.cumsum([0, *(source.size or 0 for source in self.sources)]).tolist()
        with interruptions(self.checkpoint is not None) as signals:
            for ready in loader.pieces(at["file"], at["end"], at["place"]):
                rows += self._count(ready, loader, state)
                self.progress(before[ready.file] + ready.piece.progress, rows)
                saver.save_if_due()
                if signals:
                    break
            saver.save()
        if signals:
            signal.raise_signal(signals[0])
            raise KeyboardInterrupt  # a handler that returns must not be given half a result
        self.n_filtered = at.get("filtered", 0)
        filtering.warn_of_misses(at, self.selection.where)
        return self._finished(state.counts or self.target.empty(), reading, loader.clues)

    def _plan_reading(self) -> Reading:
        model, group = _counts_of(self.target), self.selection.group
        text = any(map(_is_text, self.sources))
        folders = {plain_name(key) for source in self.sources for key in source.partitions()}
        in_folders = any(
            plain_name(names[0]) in folders for names in self.selection.inputs.values()
        )
        is_open = model.label_type() is None and not model.kind.takes(Values.TAGS)
        labels_wait = (text or in_folders) and is_open
        keys = self.selection.keys or [group or ""]
        is_typed = model.groups.value_type and not model.kind.slicing
        groups_wait = {key for key in keys if (text or plain_name(key) in folders) and not is_typed}
        of_lists = (self.if_lists or self.target)._sink.kind
        reading = Reading(
            self.selection, self.time, self.dialect, model, labels_wait, groups_wait, text, of_lists
        )
        verdicts.warn_of_idle_options(reading, text)
        return reading

    def _job(self, reading: Reading) -> State:
        if once := [source for source in self.sources if source.size is None]:
            raise ValueError(f"{once[0]} cannot be read again, so it cannot have a checkpoint.")
        is_text = _counts_of(self.target).label_type() is str
        return {
            "files": [source.fingerprint() for source in self.sources],
            "columns": self.selection.stored() | {"time": self.time},
            "options": [
                self.target.empty(),
                dataclasses.asdict(self.dialect),
                [reading.labels_wait, bool(reading.groups_wait), is_text],
            ],
        }

    def _count(self, ready: Ready, loader: Loader, state: Checkpoint[Target]) -> int:
        if isinstance(batch := ready.batch, RowError):
            raise ValueError(loader.explained(ready, batch))
        if batch is not None:
            blank = (self.if_lists if has_lists(batch.columns[0]) else None) or self.target
            state.counts = state.counts or blank.empty()
            sink = state.counts._sink
            if self.selection.deals_lists and sink.kind.takes(Values.SETS):
                batch = batch.clustered(True)
            try:
                sink.feed(batch)
            except ValueError as error:
                raise ValueError(loader.explained(ready, error)) from None
        place = ready.start + ready.loaded.extent
        state.position.update(file=ready.file, end=ready.piece.end, place=place)
        if self.checkpoint and loader.clues.found:
            state.position["clues"] = loader.clues.stored()
        n_rows = 0 if batch is None else batch.size
        if self.selection.where:
            filtering.add_up(state.position, ready.left, n_rows)
        return n_rows

    def _finished(self, target: Target, reading: Reading, clues: Clues) -> Target:
        """Now that every label is known, turn those that waited into what they spell."""
        counts = _counts_of(target)
        if clues.found:
            verdicts.judge_rows(clues, counts.classes())
        if type(counts.kind) is not type(self.target._sink.kind):
            verdicts.judge_lists(clues, counts.classes(), str(self.sources[0]))
        if self.selection.group is not None and counts.n_samples() and not len(counts.groups):
            warn(f"No row has a group: the column {reading.name_of('group')} is empty.")
        may_convert = not self.dialect.text_labels
        spells = [_settled(counts.labels, "labels", reading.labels_wait and may_convert)]
        waited = reading.groups_wait if may_convert else ()
        if counts.kind.slicing:
            spells.append(self._settled_slices(counts, waited))
        else:
            spells.append(_settled(counts.groups, "groups", bool(waited)))
        if any(spells):
            target._sink.relabel(*(spell or (lambda value: value) for spell in spells))
        verdicts.warn_if_unbroken(counts)
        verdicts.warn_if_apart(_counts_of(target))
        return target

    def _settled_slices(self, counts: Counts[Kind], waited: Collection[str]) -> Spell | None:
        """Each column's values are settled apart, and stay text where the target's are."""
        texts: dict[str, list[str]] = {name: [] for name in counts.columns}
        for key in sorted(key for key in counts.groups.contents("").tolist() if "\n" not in key):
            ((name, value),) = where(key).items()
            texts[name] += [value] * isinstance(value, str)
        earlier, spells = _counts_of(self.target).columns, {}
        for name, values in texts.items():
            if counts.n_samples() and not counts.columns[name].n_values:
                warn(f"No row has a group: the column {show(name)} is empty.")
            converts = name in waited and earlier.get(name, Seen()).value_type is not str
            if spell := spelling.settled(values, f"groups of {show(name)}", converts):
                spells[name] = spell

        def respelled(key: str) -> str:
            values = where(key)
            return key_of(
                values | {n: spells[n](x) for n, x in values.items() if x and n in spells}
            )

        return respelled if spells else None


def _settled(values: Vocabulary, what: str, may_convert: bool) -> Spell | None:
    texts = values.values(values.order()) if values.value_type is str else []
    return spelling.settled(texts, what, may_convert)


def _is_text(source: Source) -> bool:
    with blamed(source, None):
        return source.holds_text()
