"""One pass over files. Their chunks are counted in order, so a checkpoint is one position."""

import contextlib
import dataclasses
import itertools
import signal
from collections.abc import Callable, Sequence

from streammetrics.accumulators.respelling import can_join_labels
from streammetrics.io import spelling, unlabelled
from streammetrics.io.checkpoint import Checkpoint, Saver, interruptions
from streammetrics.io.diagnostics import LabelError
from streammetrics.io.dialect import Dialect
from streammetrics.io.filtering import FilterTally
from streammetrics.io.inference import Evidence
from streammetrics.io.pieces import plain_name
from streammetrics.io.run import PipelineRun, Target, counts_of
from streammetrics.io.scan import FileChunk, FileScan, naming_source
from streammetrics.io.sharing import SharedChunk, process_apart, share_batches
from streammetrics.io.sources import Source
from streammetrics.io.spec import ColumnSpec
from streammetrics.monitor.time_windows import WindowByTime
from streammetrics.state import State
from streammetrics.storage import FilePath

_OF_ALL_COLUMNS = {"ignore_case", "text_labels"}  # options that also change what `where` keeps


@dataclasses.dataclass
class FileRun:
    """A `PipelineRun` over files, which can be stopped and resumed."""

    sources: Sequence[Source]
    spec: ColumnSpec
    target: Target
    if_lists: Target | None = None
    dialect: Dialect = dataclasses.field(default_factory=Dialect)
    checkpoint: FilePath | None = None
    progress: Callable[[int, int], None] = lambda done_bytes, rows: None
    n_filtered: int = dataclasses.field(default=0, init=False)  # rows that `where` left out

    def counts(self) -> Target:
        """Return a new accumulator, or window, of all rows."""
        run = self._start_run()
        job = self._describe_job(run) if self.checkpoint else {}
        state: Checkpoint[Target] = Checkpoint.resumed(self.checkpoint, job, _can_respell)
        at = state.position = state.position or {"file": 0, "end": 0, "place": 0, "clues": []}
        run.evidence, run.tally = Evidence.restored(at["clues"]), FilterTally(self.spec.where, at)
        run.unlabelled = unlabelled.from_state(at)
        if state.job != job:
            return self._finish_refused(state, run)
        run.counts = state.counts
        scan = FileScan(self.sources, self.spec, self.target._sink.kind, self.dialect)
        scanned = scan.chunks(run.pipeline.process, at["file"], at["end"], at["place"])
        chunks = share_batches(scanned, run.pipeline.process)
        saver, n_rows = Saver(lambda: state.save(self.checkpoint) if self.checkpoint else None), 0
        bytes_before = [0, *itertools.accumulate(source.size or 0 for source in self.sources)]
        with interruptions(self.checkpoint is not None) as signals, contextlib.closing(scanned):
            for chunk in run.pipeline.resolve(chunks, run.evidence):
                n_rows += self._count(chunk, run, state)
                self.progress(bytes_before[chunk.file] + chunk.piece.progress, n_rows)
                saver.save_if_due()
                if signals:
                    break
            saver.save()
        if signals:
            signal.raise_signal(signals[0])
            raise KeyboardInterrupt  # a handler that returns must not be given half a result
        self.n_filtered = run.tally.n_dropped
        try:
            return run.finish(str(self.sources[0]))
        except LabelError:
            state.position["is_refused"] = True
            saver.save()
            raise

    def _finish_refused(self, state: Checkpoint[Target], run: PipelineRun) -> Target:
        """Apply new options to the counts of a refused run, whose checkpoint stays as it is."""
        assert state.counts is not None
        run.adopt(state.counts, is_extracted="extract" in state.job["options"][1])
        self.n_filtered = run.tally.n_dropped
        return run.finish(str(self.sources[0]))

    def _start_run(self) -> PipelineRun:
        """One text file makes all columns text. Without one, only the names of folders are text."""
        is_text = any(map(holds_text, self.sources))
        folders = {plain_name(key) for source in self.sources for key in source.partitions()}
        untyped = {name for name in self.spec.names() if is_text or plain_name(name) in folders}
        return PipelineRun(
            self.spec,
            self.target,
            self.if_lists,
            self.dialect,
            is_text=is_text,
            untyped=untyped,
            in_place=False,  # the threads of the scan code the labels, in parallel
        )

    def _describe_job(self, run: PipelineRun) -> State:
        """Return what must be unchanged for a checkpoint to resume."""
        if once := [source for source in self.sources if source.size is None]:
            raise ValueError(f"{once[0]} cannot be read again, so it cannot have a checkpoint.")
        decoder, model = run.pipeline.decoder, counts_of(self.target)
        defers_groups = any(speller.is_deferred for speller in decoder.groups.values())
        if not decoder.groups:  # stored checkpoints say what a column of groups would have done
            defers_groups = decoder.is_text and model.groups.value_type is None
        return {
            "files": [source.fingerprint() for source in self.sources],
            "columns": self.spec.stored() | {"time": self.spec.time},
            "options": [
                self.target.empty(),
                _stored(self.dialect),
                [decoder.labels.is_deferred, defers_groups, model.label_type() is str],
            ],
        }

    def _count(self, chunk: FileChunk, run: PipelineRun, state: Checkpoint[Target]) -> int:
        """Count a chunk, move the position past it, and return its number of rows."""
        try:
            run.add(chunk)
        except ValueError:
            if not isinstance(chunk, SharedChunk):
                raise
            # Nothing was counted. Now the first file that is at fault gives the refusal.
            parts = process_apart(chunk.parts, run.pipeline.process)
            return sum(
                self._count(x, run, state) for x in run.pipeline.resolve(parts, run.evidence)
            )
        state.counts = run.counts
        state.position.update(file=chunk.file, end=chunk.piece.end, place=chunk.stop)
        if self.checkpoint and run.evidence.found:
            state.position["clues"] = run.evidence.stored()
        if self.checkpoint and run.unlabelled:
            state.position["unlabelled"] = unlabelled.as_state(run.unlabelled)
        return 0 if chunk.batch is None else chunk.batch.size


def _stored(dialect: Dialect) -> State:
    """Checkpoints have always listed these options, and list later ones only if they are set."""
    names = "encoding decimal time_format text_labels ignore_case quotes header delimiter"
    return {name: getattr(dialect, name) for name in names.split()} | dialect.stored()


def _can_respell(found: Checkpoint[Target], job: State) -> bool:
    """Whether the run was refused for its labels, and `job` only adds ways out of that.

    Those must give the same labels from the old counts as they would from the rows.
    """
    if not found.position.get("is_refused") or found.counts is None:
        return False
    if any(found.job[name] != job[name] for name in ("files", "columns")):
        return False
    (_, old, _), (new_blank, new, _) = found.job["options"], job["options"]
    changed = {name for name in old | new if old.get(name) != new.get(name)}
    ways_out = {"extract", "relabel"} | (set() if job["columns"]["where"] else _OF_ALL_COLUMNS)
    if changed - ways_out or any(old.get(name) for name in changed - {"relabel"}):
        return False
    if "extract" in changed and (old.get("relabel") or old["ignore_case"]):
        return False
    of_groups = tuple(f"{name}:" for name in job["columns"]["group"])
    if "relabel" in changed and any(x.startswith(of_groups) for x, _ in new.get("relabel", [])):
        return False
    # A label that was renamed must not be renamed again. Names may start with a column.
    earlier, pairs = old.get("relabel", []), new.get("relabel", [])
    names = [name.rpartition(":")[2] for name, _ in pairs] + [*{str(x) for _, x in earlier}]
    if earlier and (any(x not in pairs for x in earlier) or spelling.find_lookalikes(names)):
        return False
    return _only_settles_labels(found.counts.empty(), new_blank)


def _only_settles_labels(old: Target, new: Target) -> bool:
    """Whether two empty targets differ at most in new declared labels or a new `missing`."""
    was, now = old._sink.kind, new._sink.kind
    if type(old) is not type(new) or not can_join_labels(was) or was.named_labels():
        return False
    if isinstance(old, WindowByTime) and isinstance(new, WindowByTime):
        calendars = {(x._sink.calendar, x._sink.length, x._sink.max_ahead) for x in (old, new)}
        if len(calendars) > 1:
            return False
    is_alike = type(was) is type(now) and was.slicing == now.slicing and not now.named_labels()
    return is_alike and was.labels is None and was.missing in ("raise", now.missing)


def holds_text(source: Source) -> bool:
    with naming_source(source):
        return source.holds_text()
