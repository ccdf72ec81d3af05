"""What generated loops call to find a cell: past a stencil's edge, or by a user's index."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any


class Window:
    """What a stencil's function is given: `window[-1, 0]` is the element one row up."""

    def __init__(self, read: Callable[[Any], Any]) -> None:
        self._read = read

    def __getitem__(self, offset: Any) -> Any:
        return self._read(offset)

    def __iter__(self) -> Iterator[Any]:
        raise TypeError("a stencil's window has no end: index it by offsets, as in `window[-1, 0]`")


def _edge(index: int, size: int) -> int:
    return min(max(index, 0), size - 1)


def _wrap(index: int, size: int) -> int:
    if index < 0 or index >= size:
        index %= size
    return index


def _reflect(index: int, size: int) -> int:
    if index < 0 or index >= size:
        period = max(2 * size - 2, 1)
        index %= period
        index = min(index, period - index)
    return index


def _symmetric(index: int, size: int) -> int:
    if index < 0 or index >= size:
        index %= 2 * size
        index = min(index, 2 * size - 1 - index)
    return index


# By the names that `np.pad` has for them. "constant" reads the edge too, and then prefers its value.
MODES = {"constant": _edge, "edge": _edge, "wrap": _wrap, "reflect": _reflect, "symmetric": _symmetric}


def position(index: Any, size: int, axis: int) -> int:
    """An index as NumPy reads it."""
    whole = int(index)
    if whole < -size or whole >= size:
        raise IndexError(f"index {whole} is out of bounds for axis {axis} with size {size}")
    return whole + size if whole < 0 else whole
