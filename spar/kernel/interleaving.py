"""Lays the k-th items of many lists side by side, where each iteration works through a list of its own.

Neighbouring lanes or threads then use neighbouring cells: one vector load, or one line of a GPU's cache.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from spar.kernel import ir

Array = np.ndarray[Any, Any]
FEWEST_LISTS, SHORTEST = 64, 16
MOST_PADDING = 3  # times the items, to make all lists as long as the longest
LANES, LINE_BYTES = 32, 64
BLOCK_CELLS = 2**16  # that are turned together, within the cache
SPARE_ITEMS = 16  # after the longest list, since a GPU reads this far ahead


def suits(kernel: ir.Kernel, columns: Collection[ir.Buffer]) -> list[ir.Value] | None:
    """Whether the iteration's index picks the list, and loops inside loops go through that.

    If so, gives what is added to the index, as far as that is plain to see.
    """
    statements = [*ir.walk(kernel.body)]
    spans = [s for s in statements if isinstance(s, ir.Span)]
    if spans[1:] or ir.has(ir.Function, kernel.body) or ir.ARENA in ir.buffers_of(ir.Store, kernel.body):
        return None
    terms: dict[ir.Value, list[ir.Value]] = {span.results[0]: [] for span in spans}  # of what follows it
    for s in statements:
        if isinstance(s, ir.Compute) and (own := [arg for arg in s.args if arg in terms]):
            added = [arg for arg in s.args if arg in kernel.params] if s.op in ("add", "exact_add") else []
            terms[s.results[0]] = terms[own[-1]] + added

    def accesses(body: list[ir.Statement]) -> list[ir.Statement]:
        return [s for s in ir.walk(body) if isinstance(s, ir.Load | ir.Store) and s.buffer in columns]

    loops = [s for s in statements if isinstance(s, ir.Loop)]
    picks = {s.args[0] for s in accesses(kernel.body)}
    # One pass over the items would not pay for turning them.
    if len(picks) == 1 and any(accesses([t]) for s in loops for t in ir.walk(s.body) if t in loops):
        return terms.get(picks.pop())
    return None


def _grid(counts: Array, type: ir.Type, first_list: int) -> Array:
    """A vector of spare cells lies before each row, and after it, for lanes that are switched off.

    A row is an odd number of vectors, or a list's items would all fall into a few sets of the cache.
    """
    pitch = (-(-len(counts) // LANES) + 1 | 1) * LANES
    size = (counts.max() + SPARE_ITEMS) * pitch
    cells = np.zeros(LANES + size + LINE_BYTES, type)
    first = LANES + (-cells.ctypes.data // type.itemsize - LANES - first_list) % (LINE_BYTES // type.itemsize)
    return cells[first : first + size].reshape(-1, pitch)


class Interleaved:
    """A group's columns, each by item and then by list. `flat` has them list after list."""

    def __init__(self, flat: list[Array], counts: Array, first_list: int) -> None:
        """The first iteration's list starts a line of the cache: vectors across two take twice as long."""
        self.flat, self._counts, self._ends = flat, counts, np.cumsum(counts)
        self._grids = [_grid(counts, column.dtype, first_list) for column in flat]
        for column, grid in zip(flat, self._grids, strict=True):
            for cells, items, is_item in self._blocks():
                if is_item is None:
                    grid[cells] = column[items].reshape(grid[cells].T.shape).T
                else:
                    (block := np.zeros(is_item.shape, column.dtype))[is_item] = column[items]
                    grid[cells] = block.T

    @staticmethod
    def pays(counts: Array) -> bool:
        longest = counts.max()
        is_even = longest * len(counts) <= MOST_PADDING * counts.sum()
        return bool(len(counts) >= FEWEST_LISTS and longest >= SHORTEST and is_even)

    def __getitem__(self, n: int) -> Array:
        return self._grids[n]

    def flattened(self) -> list[Array]:
        """As they are now."""
        made = [*map(np.empty_like, self.flat)]
        for column, grid in zip(made, self._grids, strict=True):
            for cells, items, is_item in self._blocks():
                block = np.ascontiguousarray(grid[cells]).T
                if is_item is None:
                    column[items].reshape(block.shape)[...] = block
                else:
                    column[items] = block[is_item]
        return made

    def _blocks(self) -> Iterator[tuple[tuple[slice, slice], slice, Array | None]]:
        """Some lists' cells in a grid, their items in a flat column, and which cells hold one, unless all."""
        size = max(FEWEST_LISTS, BLOCK_CELLS // self._counts.max())
        for first in range(0, len(self._counts), size):
            counts = self._counts[first : first + size]
            longest, stop = counts.max(), self._ends[first + len(counts) - 1]
            is_item = None if counts.min() == longest else np.arange(longest) < counts[:, None]
            yield (
                (slice(longest), slice(first, first + len(counts))),
                slice(stop - counts.sum(), stop),
                is_item,
            )
