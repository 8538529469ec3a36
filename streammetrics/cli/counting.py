"""Running a job with a progress bar."""

from streammetrics.cli.saving import Destination
from streammetrics.cli.terminal import progress
from streammetrics.core.kind import Role
from streammetrics.io.fields import suggest_truth_table
from streammetrics.io.job import Job
from streammetrics.io.options import SaveOptions
from streammetrics.io.run import Target
from streammetrics.io.sources import STDIN


def count_and_save(job: Job, saving: SaveOptions) -> Target:
    destination = Destination(saving.save, saving.origin)
    sources = [*job.table.files, *(job.truth.files if job.truth else ())]
    destination.check([job.checkpoint, *(x.path for x in sources if x.path != STDIN)])
    sizes = [source.size for source in sources]
    is_measured = sizes and None not in sizes and job.truth is None
    true_columns = [x[0] for of, x in job.spec.inputs.items() if of.role is Role.TRUTH]
    with (
        suggest_truth_table(true_columns if job.truth is None else []),
        progress(sum(filter(None, sizes)) if is_measured else None) as job.progress,
    ):
        counts = job.counts()
    destination.save(counts)
    return counts
