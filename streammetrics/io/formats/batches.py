"""Arrow batches that are in memory already."""

import functools
from collections.abc import Iterator
from typing import Any

from streammetrics.io.clues import Clues
from streammetrics.io.formats import columnar
from streammetrics.io.pieces import Loaded, Piece, Request
from streammetrics.io.sources import Opened


def pieces(file: Opened, request: Request) -> Iterator[Piece]:
    batches, delimiter = file.stream

    def load(batch: Any, clues: Clues) -> Loaded:
        loaded = columnar.loaded(
            batch, batch.schema, columnar.located(batch.schema, request), clues
        )
        return loaded._replace(delimiter=delimiter)

    for batch, row in columnar.sliced(batches):
        yield Piece(functools.partial(load, batch), row, 0)
