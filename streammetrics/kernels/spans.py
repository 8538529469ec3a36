"""The kernel that finds entities in a true and a predicted sequence of tags, and matches them."""

import numpy as np

from streammetrics.arrays import Array, frozen
from streammetrics.kernels.jit import inline, kernel
from streammetrics.kernels.sets import FN, FP, TP

VOID = -1  # the code of a position that is passed over
# Between two tags: the open entity counts; it stays open; or, unless it does, a new one opens.
ENDS, KEEPS, STARTS = 1, 2, 4

PREFIX_BITS = 3  # a tag is its type's number, and below that its prefix's; 0 is O

Side = tuple[Array, Array]  # codes, and the tag of each code, with that of O last


@kernel
def _narrow(codes: Array, is_known: Array, void: Array | None, narrow: Array) -> int:
    for place in range(len(codes)):
        code = np.uint64(np.int64(codes[place]))
        if void is not None and void[place]:
            narrow[place] = VOID
        elif code < np.uint64(len(is_known)) and is_known[code]:
            narrow[place] = code
        else:
            return place
    return -1


def narrowed(codes: Array, is_known: Array, void: Array | None) -> tuple[Array, int]:
    """Codes as `compare` takes them, and the place of the first unknown one, or -1."""
    narrow = np.empty(len(codes), np.int32)
    return narrow, _narrow(frozen(codes), is_known, void, narrow)


@inline
def _step(moves: Array, last: np.uint64, tag: np.uint64, start: int, at: int) -> tuple[int, int]:
    """The start of the entity that ends here, and of the one that is then open; -1 for none."""
    is_same = (last ^ tag) >> PREFIX_BITS == 0
    move = moves[np.uint8(((last & 7) << PREFIX_BITS | tag & 7) << 1 | is_same)]
    opened = at if move & STARTS else -1
    return start if move & ENDS else -1, start if (start >= 0) & (move & KEEPS != 0) else opened


@kernel
def _compare(ends: Array, true: Side, pred: Side, moves: Array, tokens: Array, found: Array) -> int:
    (true_codes, true_tags), (pred_codes, pred_tags) = true, pred
    outside, n_found = true_tags[-1], 0
    for row in range(len(ends) - 1):
        last_t, last_p, open_t, open_p, n_tags, n_right = outside, outside, -1, -1, 0, 0
        end = ends[row + 1]
        for at in range(ends[row], end + 1):
            t = p = outside  # an O after the last tag ends what is open
            if at < end:
                code = true_codes[np.uint64(at)]
                if code == VOID:
                    continue
                t, p = true_tags[np.uint32(code)], pred_tags[np.uint32(pred_codes[np.uint64(at)])]
                n_tags, n_right = n_tags + 1, n_right + (t == p)
            ended_t, open_t = _step(moves, last_t, t, open_t, at)
            ended_p, open_p = _step(moves, last_p, p, open_p, at)
            type_t, type_p = last_t >> PREFIX_BITS, last_p >> PREFIX_BITS
            is_hit = (ended_t == ended_p) & (type_t == type_p)
            # Both are written in any case, which costs less than branches that cannot be predicted.
            found[np.uint64(n_found)] = row << 32 | 3 * type_t + (TP if is_hit else FN)
            n_found += ended_t >= 0
            found[np.uint64(n_found)] = row << 32 | 3 * type_p + FP
            n_found += (ended_p >= 0) & ~is_hit
            last_t, last_p = t, p
        tokens[0, row], tokens[1, row] = n_tags - n_right, n_right
    return n_found


def compare(offsets: Array, true: Side, pred: Side, moves: Array) -> tuple[Array, Array, Array]:
    """The wrong and the right tags of each row; each entity's row; and 3 * its type + outcome."""
    tokens = np.empty((2, len(offsets) - 1), np.int64)
    found = np.empty(2 * len(true[0]) + 1, np.int64)
    found = found[: _compare(frozen(offsets.astype(np.int64)), true, pred, moves, tokens, found)]
    return tokens, found >> 32, found & 0xFFFFFFFF
