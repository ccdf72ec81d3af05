"""Gives generated code the lines and columns of the user's code that it came from."""

from __future__ import annotations

import ast
from collections.abc import Sequence

# For one generated line: the user's line; how far its text has moved right (None if the text is new);
# and the columns where the user's line starts and ends.
Origin = tuple[int, int | None, int, int]


def located_tree(text: str, origins: Sequence[Origin]) -> ast.Module:
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if hasattr(node, "end_lineno"):
            _relocate(node, origins)  # type: ignore[arg-type]
    return tree


def _relocate(node: ast.stmt, origins: Sequence[Origin]) -> None:
    line, shift, first, _ = origins[node.lineno - 1]
    start = line, first if shift is None else max(0, node.col_offset - shift)
    line, shift, _, last = origins[(node.end_lineno or node.lineno) - 1]
    end = line, last if shift is None else max(0, (node.end_col_offset or 0) - shift)
    node.lineno, node.col_offset = start
    node.end_lineno, node.end_col_offset = max(start, end)
