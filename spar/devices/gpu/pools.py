"""Memory on a device, and pinned memory, cut from a few large allocations: the driver's are slow."""

from __future__ import annotations

import bisect
import math
import threading
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from typing import Any
from weakref import ref

from spar.devices.driver import OutOfMemory

ALIGNMENT = 256
FIRST_SLAB = 2**23


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


@lru_cache(maxsize=1024)
def packed_strides(shape: tuple[int, ...], itemsize: int = 1) -> tuple[int, ...]:
    return tuple([itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


class _Slab:
    def __init__(self, memory: Any, address: int, nbytes: int) -> None:
        self.memory, self.nbytes = memory, nbytes
        self.gaps = [(address, nbytes)]  # in order, and never adjacent

    @property
    def is_empty(self) -> bool:
        return bool(self.gaps) and self.gaps[0][1] == self.nbytes

    def cut(self, nbytes: int) -> int | None:
        for n, (start, size) in enumerate(self.gaps):
            if size >= nbytes:
                self.gaps[n : n + 1] = [(start + nbytes, size - nbytes)] * (size > nbytes)
                return start
        return None

    def mend(self, start: int, size: int) -> None:
        gaps = self.gaps
        first = last = bisect.bisect(gaps, (start, 0))
        if last < len(gaps) and gaps[last][0] == start + size:
            size, last = size + gaps[last][1], last + 1
        if first and sum(gaps[first - 1]) == start:
            first -= 1
            start, size = gaps[first][0], size + gaps[first][1]
        gaps[first:last] = [(start, size)]


class Block:
    """It goes back to its pool with the last reference, so hold it while a queue may use it."""

    __slots__ = ("__weakref__", "address", "nbytes")

    def __init__(self, address: int, nbytes: int) -> None:
        self.address, self.nbytes = address, nbytes


class Pool:
    def __init__(
        self, name: str, allocate: Callable[[int], tuple[Any, int]], limit: int, largest_slab: int
    ) -> None:
        """`allocate` gives an allocation and its address. Slabs double until they reach `largest_slab`."""
        self.name, self.limit, self.reserved = name, limit, 0
        self._allocate, self._largest_slab, self._used = allocate, largest_slab, 0
        self._slabs: list[_Slab] = []
        # A `__del__` could swallow a Ctrl-C, or run on a thread that holds the lock.
        self._taken: dict[ref[Block], tuple[_Slab, int, int]] = {}
        self._returned: deque[ref[Block]] = deque()
        self._lock = threading.RLock()

    @property
    def used(self) -> int:
        with self._lock:
            self._collect()
            return self._used

    def take(self, nbytes: int) -> Block:
        nbytes = aligned(nbytes or 1)
        with self._lock:
            self._collect()
            for slab in self._slabs:
                if (address := slab.cut(nbytes)) is not None:
                    break
            else:
                self._slabs.append(slab := self._grow(nbytes))
                address = slab.cut(nbytes)
                assert address is not None
            self._used += nbytes
            self._taken[ref(block := Block(address, nbytes), self._returned.append)] = slab, address, nbytes
            return block

    def trim(self, spare: int) -> None:
        """Gives empty slabs back to the driver, until no more than so many bytes lie in them."""
        with self._lock:
            self._collect()
            for slab in [slab for slab in self._slabs if slab.is_empty]:
                if (spare := spare - slab.nbytes) < 0:
                    self._slabs.remove(slab)
                    self.reserved, slab.memory = self.reserved - slab.nbytes, None

    def _collect(self) -> None:
        while self._returned:
            slab, address, nbytes = self._taken.pop(self._returned.popleft())
            slab.mend(address, nbytes)
            self._used -= nbytes

    def _grow(self, nbytes: int) -> _Slab:
        usual = aligned(min(max(self.reserved, FIRST_SLAB), self._largest_slab))
        for size in (max(nbytes, usual), nbytes):
            if self.reserved + size <= self.limit:
                try:
                    slab = _Slab(*self._allocate(size), size)
                except OutOfMemory:
                    pass
                else:
                    self.reserved += size
                    return slab
            self.trim(0)
        raise OutOfMemory(f"{self.name} has no room for {nbytes / 2**20:,.0f} MiB more")
