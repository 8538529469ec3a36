"""One pass over files. Their chunks are counted in order, so a checkpoint is one position."""

import contextlib
import dataclasses
import itertools
import signal
from collections.abc import Callable, Sequence

from streammetrics.io.checkpoint import Checkpoint, Saver, interruptions
from streammetrics.io.dialect import Dialect
from streammetrics.io.filtering import FilterTally
from streammetrics.io.inference import Evidence
from streammetrics.io.pieces import plain_name
from streammetrics.io.run import PipelineRun, Target, counts_of
from streammetrics.io.scan import FileChunk, FileScan, naming_source
from streammetrics.io.sources import Source
from streammetrics.io.spec import ColumnSpec
from streammetrics.state import State
from streammetrics.storage import FilePath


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
        state: Checkpoint[Target] = Checkpoint.resumed(self.checkpoint, job)
        at = state.position = state.position or {"file": 0, "end": 0, "place": 0, "clues": []}
        run.counts, run.evidence = state.counts, Evidence.restored(at["clues"])
        run.tally = FilterTally(self.spec.where, at)
        scan = FileScan(self.sources, self.spec, self.target._sink.kind, self.dialect)
        chunks = scan.chunks(run.pipeline.process, at["file"], at["end"], at["place"])
        saver, n_rows = Saver(lambda: state.save(self.checkpoint) if self.checkpoint else None), 0
        bytes_before = [0, *itertools.accumulate(source.size or 0 for source in self.sources)]
        with interruptions(self.checkpoint is not None) as signals, contextlib.closing(chunks):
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
        return run.finish(str(self.sources[0]))

    def _start_run(self) -> PipelineRun:
        """One text file makes all columns text. Without one, only the names of folders are text."""
        is_text = any(map(_holds_text, self.sources))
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
                dataclasses.asdict(self.dialect),
                [decoder.labels.is_deferred, defers_groups, model.label_type() is str],
            ],
        }

    def _count(self, chunk: FileChunk, run: PipelineRun, state: Checkpoint[Target]) -> int:
        """Count a chunk, move the position past it, and return its number of rows."""
        run.add(chunk)
        state.counts = run.counts
        state.position.update(file=chunk.file, end=chunk.piece.end, place=chunk.stop)
        if self.checkpoint and run.evidence.found:
            state.position["clues"] = run.evidence.stored()
        return 0 if chunk.batch is None else chunk.batch.size


def _holds_text(source: Source) -> bool:
    with naming_source(source):
        return source.holds_text()
