"""Classification metrics over data that never sits in memory at once.

An accumulator counts batches of predictions, and computes every metric from those counts. Counts
add, so the accumulators of several workers merge into the result of one pass.

- `Accumulator` counts labels, and `ScoreAccumulator` counts scores. Start with one of them.
- `evaluate` counts a file, a data frame or a database table.
- `load` and `combine` read the states that accumulators have saved.
- `difference` and `PairedAccumulator` compare two models, and `Slices` finds where one fails.
- `TimeWindow`, `DelayedTruth` and `HistoryAlarm` watch a live model.
- `streammetrics.functional` has scikit-learn's functions, and `streammetrics.plot` draws charts.
- `streammetrics.engines` has adapters for Dask, Spark, torch, Lightning and Hugging Face.

The truth always comes first in a call, except in Lightning's `Metric`.

The names in `__all__` are public, and later releases keep them working. So are the names in the
`__all__` of `functional`, `plot`, `monitor.prometheus` and each module of `engines`. Other modules,
and names that start with an underscore, may change.

Examples
--------
>>> from streammetrics import Accumulator
>>> first = Accumulator().update(["cat", "dog"], ["cat", "cat"])
>>> second = Accumulator().update(["dog", "fox"], ["dog", "fox"])
>>> (first + second).accuracy()
0.75
"""

import lazy_loader as _lazy_loader

from streammetrics.migrations import pickles as _pickles

__version__ = "0.2.0"  # which the build reads too

# `__init__.pyi` lists the names. Each is imported on first use, so `--help` never waits for Numba.
__getattr__, __dir__, _names = _lazy_loader.attach_stub(__name__, __file__)
# Some of these modules need an extra, which `import *` must not demand.
__all__ = [name for name in _names if name not in ("engines", "functional", "monitor", "plot")]

_pickles.install()
