"""The bucket of each row. Those of IDs come first, and then as many for independent rows."""

import contextlib
import decimal
import re
import unicodedata
import uuid
import zlib
from datetime import datetime
from typing import Any

import numpy as np

from streammetrics.arrays import Array
from streammetrics.errors import renumbered, show
from streammetrics.inputs.column import Column
from streammetrics.inputs.containers import column, is_scalar
from streammetrics.inputs.labels import plain
from streammetrics.kernels.buckets import N_BUCKETS, hashed

UNDEALT, NO_ID = 254, 255  # in place of a bucket
_CHUNK_ROWS = 1 << 18
_NUMBER = re.compile(r"[+-]?(?:0|[1-9][0-9]{0,99})(\.[0-9]+|,00?)?(e\+[0-9]{2})?")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(?:[,.\s][0-9]{3}){1,9}")
_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[t ]")
_ESCAPED = re.compile(rb"\\x([89a-f][0-9a-f])")  # what a byte that is no text has become
_BOOLEANS = {"true": 1, "false": 0}


def _number(value: Any) -> int:
    """1, 1.0, True and a file's "1" are one ID. Stored buckets depend on this never changing.

    Two IDs in one bucket do no harm, but one ID in two undoes a pairing. So text goes by what
    is left of it however a file or a database spells it.
    """
    if not isinstance(value, str):
        return int(value or 0) % 2**64
    if "\\x" in value:  # polars, for one, holds a UUID as its bytes
        data = _ESCAPED.sub(lambda x: bytes([int(x[1], 16)]), value.encode(errors="surrogatepass"))
        value = str(uuid.UUID(bytes=data)) if len(data) == 16 else value
    return _spelled(value.strip().lower()) % 2**64


def _spelled(text: str) -> int:
    if found := _NUMBER.fullmatch(text):
        if not found.lastindex:
            return int(text)
        if (number := decimal.Decimal(text.replace(",", "."))) == int(number):
            return int(number)
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    if _THOUSANDS.fullmatch(text):
        return int("".join(filter(str.isdigit, text)))
    if _TIME.match(text):
        with contextlib.suppress(ValueError, OverflowError):
            text = str(plain(datetime.fromisoformat(text.upper()))).removesuffix(" 00:00:00")
    return zlib.crc32(unicodedata.normalize("NFC", text).encode(errors="surrogatepass"))


def of_ids(ids: Column) -> Array:
    if ids.width is not None:
        raise ValueError(f"cluster has {ids.width} columns. Give one ID per row.")
    if (coded := ids.in_place()) is not None and coded.values is None:
        return hashed(coded.codes)
    buckets = np.empty(len(ids), np.uint8)
    for start in range(0, len(ids), _CHUNK_ROWS):
        with renumbered(range(start, len(ids))):
            coded = ids.take(rows := slice(start, start + _CHUNK_ROWS)).labels()
        if coded.values is None:
            buckets[rows] = hashed(coded.codes)
        else:
            numbers = np.fromiter(map(_number, [*coded.values, 0]), np.uint64).view(np.int64)
            buckets[rows] = hashed(numbers).take(coded.codes, mode="clip")
        if coded.absent is not None:
            buckets[rows][coded.absent] = NO_ID
    return buckets


def of_argument(cluster: Any, n_rows: int) -> Array:
    """An ID per row, one for all, or True for independent rows."""
    if cluster is True:
        return np.broadcast_to(np.uint8(UNDEALT), n_rows)
    if isinstance(cluster, bool | np.bool_):
        raise ValueError(f"cluster takes IDs, or True for independent rows, not {show(cluster)}.")
    if is_scalar(cluster):
        return np.broadcast_to(of_ids(column("cluster", [cluster])), n_rows)
    ids = column("cluster", cluster).as_matrix()
    if len(ids) != n_rows:
        raise ValueError(f"cluster has {len(ids):,} rows, not {n_rows:,}. Give one ID per row.")
    return of_ids(ids)


def dealt(buckets: Array, n_before: int) -> Array:
    """Give independent rows their buckets.

    Dealt in turn, sorted rows would make all buckets alike, and so every interval too narrow.
    """
    if buckets.max(initial=0) < UNDEALT:
        return buckets
    at_random = hashed(np.arange(n_before, n_before + len(buckets))) + np.uint8(N_BUCKETS)
    return np.where(buckets == UNDEALT, at_random, buckets)


def dealt_again(buckets: Array, n_before: int) -> Array:
    """For copies of independent rows, which are as independent."""
    is_dealt = (buckets >= N_BUCKETS) & (buckets != NO_ID)
    return dealt(np.where(is_dealt, np.uint8(UNDEALT), buckets), n_before)


def scattered(buckets: Array, counts: Array) -> tuple[Array, Array, Array]:
    """Spread what each independent row stands for over the buckets: new rows, buckets and counts.

    The seed follows the counts, so that two models' like tables are not dealt alike.
    """
    is_many = (counts > 1) & (buckets >= N_BUCKETS)
    (many,), (others,) = is_many.nonzero(), (~is_many).nonzero()
    random = np.random.default_rng(zlib.crc32(counts.tobytes() + buckets.tobytes()))
    parts = random.multinomial(counts[many], np.full(N_BUCKETS, 1 / N_BUCKETS))
    rows, places = parts.nonzero()
    return (
        np.concatenate([others, many[rows]]),
        np.concatenate([buckets[others], (places + N_BUCKETS).astype(np.uint8)]),
        np.concatenate([counts[others], parts[rows, places]]),
    )
