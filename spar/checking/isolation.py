"""Tests a pure loop's `shared=` in a sequential run, where a real race would show only by chance."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from time import perf_counter
from typing import Any

FREE_SECONDS = 2.0  # of copying; after that, it gets half of the run's time


def backwards(items: Iterable[Any]) -> list[Any]:
    """The last stays last, so that the loop leaves the same variables behind."""
    every = list(items)
    return every[-2::-1] + every[-1:]


class Isolation:
    def __init__(self) -> None:
        self._began, self._seconds = perf_counter(), 0.0

    def apart(self, items: Iterable[Any], shared: Any) -> Iterator[Any]:
        """The items, as if all iterations read the arrays at once and the earliest one wrote last.

        That changes nothing if no two use one cell. When time is short, neighbours are kept together.
        """
        np = sys.modules.get("numpy")
        listed = shared if type(shared) in (tuple, list) else (shared,)
        arrays = [each for each in listed if np and isinstance(each, np.ndarray)]
        copies = [_Copies(np, each) for each in arrays if each.flags.writeable and not each.dtype.hasobject]
        try:
            for item in items:
                yield item
                if self._seconds < FREE_SECONDS + ((began := perf_counter()) - self._began) / 2:
                    for each in copies:
                        each.set_aside()
                    self._seconds += perf_counter() - began
        finally:
            for each in copies:
                each.set_aside()
            for each in copies:
                each.merge()


class _Copies:
    def __init__(self, np: Any, array: Any) -> None:
        size = array.dtype.itemsize
        self._np, self._cells = np, np.asarray(array).view(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")
        self._first, self._last = self._cells.copy(), self._cells.copy()
        self._written = np.zeros(array.shape, bool)

    def set_aside(self) -> None:
        changed = self._cells != self._first
        self._np.copyto(self._last, self._cells, where=changed & ~self._written)
        self._np.copyto(self._cells, self._first, where=changed)
        self._written |= changed

    def merge(self) -> None:
        self._np.copyto(self._cells, self._last, where=self._written)
