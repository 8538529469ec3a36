"""Whether the files of several models say the same about a row: its truth, weight or group.

Writers spell one value in many ways, such as 7, "7" and 7.0. So SQL finds the distinct pairs of
cells whose text differs, and only those are read as values.
"""

from collections.abc import Hashable
from typing import NamedTuple

import pyarrow as pa

from streammetrics.advice import option
from streammetrics.core.kind import Kind, Values
from streammetrics.errors import show
from streammetrics.inputs.labels import as_text, is_missing
from streammetrics.io import spelling
from streammetrics.io.cells import as_column
from streammetrics.io.dialect import Dialect
from streammetrics.io.join_views import BATCH_ROWS, JoinViews
from streammetrics.io.list_cells import parse_lists
from streammetrics.io.spec import ColumnSpec

_ROUNDING = 1e-6  # of a weight that one writer kept as float32


class SharedColumn(NamedTuple):
    """A column that describes the row, and not a model's answer."""

    name: str
    is_truth: bool
    places: dict[str, str]  # the views that have it, each with its column in the joined table

    def require_agreement(
        self, views: JoinViews, spec: ColumnSpec, kind: Kind, dialect: Dialect
    ) -> None:
        """Refuse a file that differs from the first one that has the same ID."""
        holders = list(self.places)
        for place, other in enumerate(holders):
            for n_earlier, first in enumerate(holders[:place]):
                lacking = [f"has_{view} ISNULL" for view in holders[:n_earlier]]
                rows = " AND ".join([*lacking, f"has_{first}", f"has_{other}"])
                if not (
                    found := self._find_conflict(views, first, other, rows, spec, kind, dialect)
                ):
                    continue
                (key, a, b), names = found, [views.sides[x].name for x in (first, other)]
                raise ValueError(
                    f"The files disagree about the column {show(self.name)}: ID {show(key)} has "
                    f"{show(a)} in {names[0]}, and {show(b)} in {names[1]}. Check that an ID means "
                    f"the same row in both. If it does, name the file to believe as "
                    f"{option('truth')}, or join two spellings of a label with {option('relabel')}."
                )

    def _find_conflict(
        self,
        views: JoinViews,
        first: str,
        other: str,
        rows: str,
        spec: ColumnSpec,
        kind: Kind,
        dialect: Dialect,
    ) -> tuple[object, object, object] | None:
        """Return an ID among the `rows` whose two cells differ in meaning, with those cells."""
        a, b = self.places[first], self.places[other]
        rows += f" AND {a}::VARCHAR IS DISTINCT FROM {b}::VARCHAR"
        if not self.is_truth:  # these may have as many values as there are rows
            is_measured = self.name in (spec.weight, *(spec.slicing.bins if spec.slicing else ()))
            x, y = (f"TRY_CAST(replace({c}::VARCHAR, ',', '.') AS DOUBLE)" for c in (a, b))
            rows += f" AND (abs({x} - {y}) <= {_ROUNDING * is_measured} * abs({x})) IS NOT TRUE"
        takes_lists = self.is_truth and kind.inputs[0].values is not Values.LABELS
        relabel = dialect.relabeler(self.name, extracts=False, has_labels=self.is_truth)

        def meaning(value: object) -> Hashable:
            if isinstance(value, list):
                items = tuple(map(meaning, value))
                # Lists of 0 and 1 may be the rows of a matrix, whose order matters.
                is_ordered = kind.takes(Values.TAGS) or {*items} <= {0, 1}
                return items if is_ordered else frozenset(items)
            label = None if is_missing(value) else spelling.trim(as_text(value))
            if label is None or (new := relabel(label) if relabel else label) is None:
                return None
            text = as_text(new).lower() if dialect.ignore_case else as_text(new)
            return text if dialect.text_labels else spelling.literal(text)

        def values(cells: pa.Array) -> list[object]:
            if takes_lists and pa.types.is_string(cells.type):
                return list(parse_lists(as_column(self.name, cells)).tolist())
            return list(cells.to_pylist())

        sql = f"FROM joined SELECT min(id) AS id, {a}, {b} WHERE {rows} GROUP BY ALL ORDER BY id"
        for batch in views.db.sql(sql).to_arrow_reader(BATCH_ROWS):
            for key, *cells in zip(batch["id"], values(batch[a]), values(batch[b]), strict=True):
                one, two = map(meaning, cells)
                if one != two and not all(map(_stands_for_nothing, (one, two))):
                    return key.as_py(), cells[0], cells[1]
        return None


def _stands_for_nothing(value: object) -> bool:
    """R writes NA where pandas writes an empty cell."""
    return value is None or (isinstance(value, str) and value.lower() in spelling.NOTHING)
