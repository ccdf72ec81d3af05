"""Writes the cells that a launch has changed in its columns back into the host's lists and objects."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import repeat
from operator import setitem
from typing import Any

import numpy as np

from spar.kernel import marshal
from spar.kernel.interleaving import Interleaved
from spar.kernel.marshal import Array
from spar.kernel.outcomes import ColumnMaker, Scene

LONG_RUN = 128  # of changed items, on average
_PLAIN: Any = object.__setattr__


def set_fields(holders: list[Any], name: str, values: Iterable[Any]) -> None:
    """As `object.__setattr__` does, which takes twice as long as `setattr`."""
    is_plain = all(kind.__setattr__ is _PLAIN for kind in set(map(type, holders)))
    deque(map(setattr if is_plain else _PLAIN, holders, repeat(name), values), 0)


def cut(whole: Any, sizes: Array) -> Iterator[Any]:
    ends = np.cumsum(sizes).tolist()
    return map(whole.__getitem__, map(slice, [0, *ends], ends))


def _bits(column: Array) -> Array:
    return column.view(f"u{column.itemsize}")


class Changes:
    """Remembers a group's columns as they were, so that only what a launch changes is written back."""

    def __init__(self, holders: list[Any], name: str | None, columns: list[Array] | Interleaved) -> None:
        """`name` is that of a field, or None for the holders' items."""
        self._holders, self._name, self._columns = holders, name, columns
        self._before = columns.flat if isinstance(columns, Interleaved) else [*map(np.copy, columns)]
        self._counts = marshal.lengths(holders) if name is None else None

    def write_back(self, make: ColumnMaker, scene: Scene) -> None:
        after = self._columns.flattened() if isinstance(self._columns, Interleaved) else self._columns
        differs = _bits(self._before[0]) != _bits(after[0])
        for old, new in zip(self._before[1:], after[1:], strict=True):
            differs |= _bits(old) != _bits(new)
        holders, count = self._holders, int(np.count_nonzero(differs))
        if not count:
            return

        def values(rows: Any, count: int) -> list[Any]:
            return make([column[rows] for column in after], count, scene)

        if self._counts is None:
            rows = np.flatnonzero(differs)
            changed = holders if count == len(holders) else [*map(holders.__getitem__, rows.tolist())]
            set_fields(changed, str(self._name), values(rows, count))
            return
        starts = marshal.starts(self._counts)
        firsts, stops = _runs(differs, starts)
        owners = np.searchsorted(starts, firsts, side="right") - 1
        places, sizes = firsts - starts[owners], stops - firsts
        pieces: Iterable[list[Any]]
        if count >= LONG_RUN * len(sizes):  # made one by one, each reuses the memory that the last has freed
            pieces = map(values, map(slice, firsts.tolist(), stops.tolist()), sizes.tolist())
        else:
            pieces = cut(values(differs, count), sizes)
        keys = map(slice, places.tolist(), (places + sizes).tolist())
        deque(map(setitem, map(holders.__getitem__, owners.tolist()), keys, pieces), 0)


def _runs(differs: Array, starts: Array) -> tuple[Array, Array]:
    """Where each run of changed items of one list starts and stops."""
    is_edge = np.ones(len(differs) + 1, bool)
    np.not_equal(differs[1:], differs[:-1], out=is_edge[1:-1])
    is_edge[starts] = True
    edges = np.flatnonzero(is_edge)
    is_changed = differs[edges[:-1]]
    return edges[:-1][is_changed], edges[1:][is_changed]


class ArrayChanges:
    """The same for arrays that were laid end to end."""

    def __init__(self, members: list[Array], after: Array) -> None:
        self._members, self._after, self._before = members, after, after.copy()

    def write_back(self, *_: object) -> None:
        dtype, start = self._members[0].dtype, 0
        bits = f"u{self._after.itemsize}"
        differs = (self._before.view(bits) != self._after.view(bits)).reshape(
            -1, dtype.itemsize // self._after.itemsize
        )
        changed, new = differs.any(axis=1), self._after.view(dtype)
        for array in self._members:
            part = slice(start, start := start + array.size)
            if changed[part].any():
                np.copyto(array, new[part].reshape(array.shape), where=changed[part].reshape(array.shape))
