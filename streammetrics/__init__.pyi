# The public names. `lazy_loader` reads this file too, and imports each name on first use.
from . import engines as engines
from . import functional as functional
from . import monitor as monitor
from . import plot as plot
from .accumulators.audit import AuditAccumulator as AuditAccumulator
from .accumulators.difference import difference as difference
from .accumulators.estimate import EstimateAccumulator as EstimateAccumulator
from .accumulators.explain import explain as explain
from .accumulators.multilabel import MultilabelAccumulator as MultilabelAccumulator
from .accumulators.paired import PairedAccumulator as PairedAccumulator
from .accumulators.score import ScoreAccumulator as ScoreAccumulator
from .accumulators.single import Accumulator as Accumulator
from .accumulators.slices import Slices as Slices
from .accumulators.span import SpanAccumulator as SpanAccumulator
from .combining.combine import combine as combine
from .errors import UndefinedMetricWarning as UndefinedMetricWarning
from .io.evaluate import evaluate as evaluate
from .kernels.threads import set_threads as set_threads
from .loading import from_bytes as from_bytes
from .loading import load as load
from .metrics.custom import register_metric as register_metric
from .monitor.alarm import Alert as Alert
from .monitor.alarm import DropAlarm as DropAlarm
from .monitor.count_window import CountWindow as CountWindow
from .monitor.delayed import DelayedTruth as DelayedTruth
from .monitor.history.alarm import HistoryAlarm as HistoryAlarm
from .monitor.history.incidents import Incident as Incident
from .monitor.time_windows import DecayWindow as DecayWindow
from .monitor.time_windows import TimeWindow as TimeWindow
from .report.explanation.result import Explanation as Explanation
from .report.report import Report as Report
from .stats.attribution.result import Cause as Cause
from .stats.drift import Drift as Drift
from .stats.intervals import Interval as Interval
from .stats.slice_search import Slice as Slice

__version__: str
