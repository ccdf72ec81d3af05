"""Takes back what a launch wrote, and nothing else: other items may own the cells in between."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from spar.devices.base import Array, address
from spar.kernel.independence import Use


class Snapshot(NamedTuple):
    """For a box in which no other item writes."""

    part: Array
    before: Array

    def commit(self) -> None:
        pass

    def restore(self) -> None:
        self.part[...] = self.before


class Draft:
    """A stand-in that the launch writes to. Only the cells that it has changed reach the array."""

    def __init__(self, array: Array, use: Use, item: int) -> None:
        assert use.written
        low, high = byte_bounds(array)
        memory = np.empty(high - low, np.uint8)  # only the pages of the box are ever touched
        self.array: Array = np.ndarray(array.shape, array.dtype, memory, address(array) - low, array.strides)
        self.array[use.touched.at(item)] = array[use.touched.at(item)]
        bits, box = f"u{array.itemsize}", use.written.at(item)
        self._part, self._after = array[box].view(bits), self.array[box].view(bits)
        self._before = self._after.copy()
        self._changed: Array | bool = False

    def commit(self) -> None:
        self._changed = self._after != self._before
        np.copyto(self._part, self._after, where=self._changed)

    def restore(self) -> None:
        np.copyto(self._part, self._before, where=self._changed)
