"""Arrays with more axes than a table has, such as masks and their scores, as columns."""

import math
from typing import Any

import numpy as np

from streammetrics.arrays import Array
from streammetrics.inputs import tensors
from streammetrics.inputs.column import ArrayColumn, CodedColumn, Column
from streammetrics.inputs.containers import column
from streammetrics.inputs.labels import Coded
from streammetrics.inputs.lists import SetColumn, Sets
from streammetrics.kernels import strided


def as_array(name: str, data: Any) -> Any:
    """A tensor or a NumPy array. Only what is neither is copied."""
    if tensors.is_tensor(data):
        return tensors.dense(name, data).detach()
    if isinstance(data, np.ndarray) or getattr(data, "ndim", 0) > 2:
        return np.asanyarray(data)
    if isinstance(source := column(name, data), SetColumn) and source.width is None:
        if (length := source.common_length()) is None or source.sets.absent is not None:
            raise ValueError(
                f"{name} has lists of unlike lengths. Pad them with ignore_index, or join them."
            )
        items = as_array(name, source.sets.items)
        return items.reshape(len(source), length, *items.shape[1:])
    held = source.in_numpy().typed()
    return held.values if held.absent is None else np.ma.array(held.values, mask=held.absent)


def by_class(name: str, array: Any, axis: int) -> Column:
    """A row for each place along all axes but `axis`, which holds the columns."""
    moved = array.movedim(axis, -1) if tensors.is_tensor(array) else np.moveaxis(array, axis, -1)
    if moved.ndim == 2 or moved.shape[-1] == 1 or not math.prod(moved.shape):
        return column(name, moved.reshape(math.prod(moved.shape[:-1]), moved.shape[-1]))
    return GridColumn(name, moved, range(math.prod(moved.shape[:-1])))


def repeated(name: str, data: Any, times: int, as_labels: bool) -> Column:
    """Each row `times` in a row."""
    if tensors.is_tensor(data):
        return column(name, data.repeat_interleave(times, dim=0))
    source = column(name, data).as_matrix()
    if as_labels:  # coded first, so that text is not hashed for every repeat
        source = CodedColumn(source.labels())
    return source.take(np.repeat(np.arange(len(source), dtype=np.int32), times))


def flat(matrix: Column) -> Column:
    held = matrix.in_numpy()
    absent = None if held.absent is None else held.absent.ravel()
    return ArrayColumn(held.name, held.values.ravel(), absent)


def sequences(items: Column, n_rows: int) -> SetColumn:
    """Items cut into rows of one length."""
    return SetColumn(
        items.name, Sets(np.arange(n_rows + 1) * (len(items) // max(n_rows, 1)), items)
    )


class GridColumn(Column):
    """A matrix whose rows run over several axes. Only a chunk at a time is ever copied."""

    width: int

    def __init__(self, name: str, array: Any, rows: range) -> None:
        self.name, self.array, self.rows, self.width = name, array, rows, array.shape[-1]

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, which: Array | slice) -> Column:
        if isinstance(which, slice) and which.step is None:
            return GridColumn(self.name, self.array, self.rows[which])
        places = np.arange(self.rows.start, self.rows.stop)[which]
        return column(self.name, self.array[np.unravel_index(places, self.array.shape[:-1])])

    def _copied(self, n_rows: int | None = None) -> Column:
        return self.take(slice(0, n_rows, 1))

    def labels(self) -> Coded:
        return self._copied(0).labels()

    def is_float(self) -> bool:
        is_tensor = tensors.is_tensor(self.array)
        return self.array.is_floating_point() if is_tensor else self._copied(0).is_float()

    def rounded(self, number: float) -> float:
        return self._copied(0).rounded(number)

    def in_numpy(self) -> ArrayColumn:
        return self._copied().in_numpy()

    def tolist(self) -> list[Any]:
        return self._copied().tolist()

    def on_device(self) -> Any:
        is_remote = tensors.is_tensor(self.array) and tensors.on_device(self.array)
        return self.array if is_remote and self.is_whole() else None

    def is_whole(self) -> bool:
        return len(self.rows) == math.prod(self.array.shape[:-1])

    def strided(self) -> strided.Strided | None:
        """The scores for a kernel, if it can read them where they lie."""
        array = self.array
        if (infinity := strided.INFINITY.get(str(array.dtype).removeprefix("torch."))) is None:
            return None
        if type(array) is np.ndarray and array.flags.aligned:
            return strided.Strided.of(array.view(f"i{array.itemsize}"), infinity)
        if tensors.is_tensor(array) and not tensors.on_device(array):
            return strided.Strided.of(tensors.bits(array), infinity)
        return None

    def winners(self) -> Coded:
        if (scores := self.strided()) is None:
            return self._copied().winners()
        return Coded.of_winners(self.name, strided.winners(scores, self.rows))
