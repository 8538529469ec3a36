"""Classification metrics over data that never sits in memory at once.

The names in `__all__` are public, as are the modules `functional`, `plot`, `monitor.prometheus`
and those of `engines` that have an `__all__`. `docs/api.md` describes them.
"""

import lazy_loader as _lazy_loader

from streammetrics.migrations import pickles as _pickles

# `__init__.pyi` lists the names. Each is imported on first use, so `--help` never waits for Numba.
__getattr__, __dir__, _names = _lazy_loader.attach_stub(__name__, __file__)
# Some of these modules need an extra, which `import *` must not demand.
__all__ = [name for name in _names if name not in ("engines", "functional", "monitor", "plot")]

_pickles.install()
