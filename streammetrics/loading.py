"""`load` and `from_bytes`, which tell a type checker what a state can hold."""

from typing import TYPE_CHECKING, Any, TypeVar, overload

from streammetrics.state import Archive, Stored
from streammetrics.storage import FilePath

if TYPE_CHECKING:
    from streammetrics.accumulators.audit import AuditAccumulator
    from streammetrics.accumulators.estimate import EstimateAccumulator
    from streammetrics.accumulators.multilabel import MultilabelAccumulator
    from streammetrics.accumulators.paired import PairedAccumulator
    from streammetrics.accumulators.score import ScoreAccumulator
    from streammetrics.accumulators.single import Accumulator
    from streammetrics.accumulators.slices import Slices
    from streammetrics.accumulators.span import SpanAccumulator
    from streammetrics.monitor.alarm import DropAlarm
    from streammetrics.monitor.count_window import CountWindow
    from streammetrics.monitor.delayed import DelayedTruth
    from streammetrics.monitor.history.alarm import HistoryAlarm
    from streammetrics.monitor.time_windows import DecayWindow, TimeWindow

    Loaded = (
        Accumulator
        | MultilabelAccumulator
        | ScoreAccumulator
        | PairedAccumulator
        | SpanAccumulator
        | EstimateAccumulator
        | AuditAccumulator
        | Slices[Any]
        | TimeWindow[Any]
        | DecayWindow[Any]
        | CountWindow[Any]
        | DelayedTruth[Any]
        | DropAlarm
        | HistoryAlarm
    )

S = TypeVar("S", bound=Stored)


@overload
def load(path: FilePath, expected: None = None) -> "Loaded": ...
@overload
def load(path: FilePath, expected: type[S]) -> S: ...
def load(path: FilePath, expected: type[Stored] | None = None) -> Stored:
    """Read an object that `save` wrote, in this release or an earlier one.

    A state holds only data, so loading one runs no code from it.

    Parameters
    ----------
    path : str or path-like
        A local path, or a URL that fsspec can read, such as "s3://bucket/part-7.state".
    expected : type, optional
        The class that the state must hold. Any other is refused. Type checkers then know the class.

    Returns
    -------
    accumulator, window, DelayedTruth or alarm
        An object that goes on exactly where the saved one was.

    Raises
    ------
    ValueError
        If the file is no state, is damaged, or is of a newer format than this release reads.

    See Also
    --------
    combine : Reads many states, and adds them up.

    Examples
    --------
    >>> from streammetrics import Accumulator, load
    >>> Accumulator().update([1, 0], [1, 1]).save("memory://counts.state")
    >>> load("memory://counts.state", Accumulator).accuracy()
    0.5
    """
    return Archive.read(path).restore(expected)


@overload
def from_bytes(data: bytes, expected: None = None) -> "Loaded": ...
@overload
def from_bytes(data: bytes, expected: type[S]) -> S: ...
def from_bytes(data: bytes, expected: type[Stored] | None = None) -> Stored:
    """Rebuild an object from what `to_bytes` returned, in this release or an earlier one.

    Parameters
    ----------
    data : bytes-like
        The state, such as a message from a queue or a value from a database.
    expected : type, optional
        The class that the state must hold. Any other is refused. Type checkers then know the class.

    Returns
    -------
    accumulator, window, DelayedTruth or alarm
        An object that goes on exactly where the original was.

    Raises
    ------
    ValueError
        If the data is no state, is damaged, or is of a newer format than this release reads.

    Examples
    --------
    >>> from streammetrics import Accumulator, from_bytes
    >>> from_bytes(Accumulator().update([1, 0], [1, 1]).to_bytes())
    <Accumulator: 2 rows, 2 labels>
    """
    data = data if type(data) is bytes else bytes(memoryview(data))
    return Archive.parse(data, "The data").restore(expected)
