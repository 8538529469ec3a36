"""JSON with null for NaN. It is ASCII, so no label can hold a terminal's control codes."""

import json
import math
from collections.abc import Sequence

from streammetrics.report.document import Tree


def write(tree: Tree, indent: int | None = 2) -> str:
    return json.dumps(with_nulls(tree), indent=indent, allow_nan=False)


def write_all(trees: Sequence[Tree]) -> str:
    """Write one tree as an object, and several as a list."""
    objects = ",\n".join(map(write, trees))
    return f"[{objects}]" if len(trees) > 1 else objects


def with_nulls(tree: Tree) -> Tree:
    """Return a copy of a tree, with None for each number that is not finite."""
    return {key: _copy_node(value) for key, value in tree.items()}


def _copy_node(node: object) -> object:
    if isinstance(node, dict):
        return with_nulls(node)
    if isinstance(node, list):
        return list(map(_copy_node, node))
    return None if isinstance(node, float) and not math.isfinite(node) else node
