"""Where text with quoted fields can be cut between two records."""

import numpy as np

from streammetrics.arrays import Array
from streammetrics.counting.jit import kernel

_QUOTE, _LF, _CR = b'"\n\r'


@kernel
def last_record_end(text: Array, delimiter: int) -> tuple[int, bool]:
    """The byte after the last line break outside quotes, and whether the text ends inside them."""
    end, quoted, may_open = 0, False, True
    for at in range(np.uint64(len(text))):
        byte = text[at]
        if byte == _QUOTE:
            # A quote opens a field only at its start; after a closing one, it is an escaped quote.
            quoted, may_open = may_open and not quoted, may_open or quoted
        elif not quoted:
            breaks = (byte == _LF) | (byte == _CR)
            may_open = breaks or byte == delimiter
            end = np.int64(at) + 1 if breaks else end  # type: ignore[assignment]
    return end, quoted
