"""The kernel that finds entities in a true and a predicted sequence of tags, and matches them."""

from typing import Any

import numpy as np

from streammetrics.arrays import Array, frozen
from streammetrics.counting.jit import inline, kernel
from streammetrics.counting.sets import EXTRA, HIT, MISSED

VOID = -1  # the code of a position that is passed over
# Between two tags: the open entity counts; it stays open; or, unless it does, a new one opens.
ENDS, KEEPS, STARTS = 1, 2, 4

Side = tuple[Array, Array]  # codes, and the prefix and type of each code, with those of O last


@inline
def _step(tags: Array, moves: Array, last: Any, code: Any, start: int, at: int) -> tuple[int, int]:
    """The start of the entity that ends here, and of the one that is then open; -1 for none."""
    is_same = np.uint8(tags[last, 1] == tags[code, 1])
    move = moves[np.uint8(tags[last, 0]), np.uint8(tags[code, 0]), is_same]
    opened = at if move & STARTS else -1
    return start if move & ENDS else -1, start if (start >= 0) & (move & KEEPS != 0) else opened


@inline
def _note(entities: Array, found: int, row: int, kind: int, outcome: int, counts: bool) -> int:
    # It is written in any case, which costs less than a branch that cannot be predicted.
    entities[0, np.uint64(found)], entities[1, np.uint64(found)] = row, kind
    entities[2, np.uint64(found)] = outcome
    return found + counts


@kernel
def _compare(
    ends: Array, true: Side, pred: Side, moves: Array, tokens: Array, entities: Array
) -> int:
    (true_codes, true_tags), (pred_codes, pred_tags) = true, pred
    true_o, pred_o, found = np.uint32(len(true_tags) - 1), np.uint32(len(pred_tags) - 1), 0
    for row in range(len(ends) - 1):
        last_t, last_p, open_t, open_p, n_tags, n_right = true_o, pred_o, -1, -1, 0, 0
        for at in range(ends[row], ends[row + 1] + 1):
            t, p = true_o, pred_o  # an O after the last tag ends what is open
            if at < ends[row + 1]:
                if true_codes[at] == VOID:
                    continue
                t, p = np.uint32(true_codes[at]), np.uint32(pred_codes[at])
                n_tags += 1
                n_right += (true_tags[t, 0] == pred_tags[p, 0]) & (
                    true_tags[t, 1] == pred_tags[p, 1]
                )
            ended_t, open_t = _step(true_tags, moves, last_t, t, open_t, at)
            ended_p, open_p = _step(pred_tags, moves, last_p, p, open_p, at)
            type_t, type_p = true_tags[last_t, 1], pred_tags[last_p, 1]
            is_hit = (ended_t == ended_p) & (type_t == type_p)
            found = _note(entities, found, row, type_t, HIT if is_hit else MISSED, ended_t >= 0)
            found = _note(entities, found, row, type_p, EXTRA, (ended_p >= 0) & ~is_hit)
            last_t, last_p = t, p
        tokens[0, row], tokens[1, row] = n_tags - n_right, n_right
    return found


def compare(offsets: Array, true: Side, pred: Side, moves: Array) -> tuple[Array, Array]:
    """The wrong and the right tags of each row; and the row, type and outcome of each entity."""
    tokens = np.empty((2, len(offsets) - 1), np.int64)
    entities = np.empty((3, 2 * len(true[0]) + 1), np.int32)
    found = _compare(frozen(offsets.astype(np.int64)), true, pred, moves, tokens, entities)
    return tokens, entities[:, :found]
